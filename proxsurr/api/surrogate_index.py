"""The proximal surrogate index model."""

from dataclasses import replace
from typing import Any

from proxsurr.api.crossfit_results import CrossfitResults
from proxsurr.api.index import FittedIndex
from proxsurr.api.linear_results import LinearResults
from proxsurr.api.model import Model, repeated, resolve_inputs
from proxsurr.api.outcomes import MultipleOutcomeResults
from proxsurr.core.family import GAUSSIAN
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.linear import fit_each, fit_linear
from proxsurr.estimators.outcomes import Indices
from proxsurr.estimators.proximal import fit_proximal, with_smooth_bridge
from proxsurr.formula.absorb import Absorb, absorbed_columns, with_dummies
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL, ColumnChoice, Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.specification import Family, Specification
from proxsurr.nuisance.folds import Folding
from proxsurr.nuisance.options import (
    Nuisances,
    parse_bridges,
    parse_propensity,
    parse_surrogate_bridge,
)


class ProximalSurrogateIndex(Model):
    """The long-term effect of a treatment, from an experiment and an observational sample.

    Build it with `from_formula`, then call `fit` or `fit_crossfit`.
    """

    def __init__(
        self,
        formula: str,
        parsed: list[Specification],
        frames: list[Frame],
        weights: ColumnChoice,
        absorb: Absorb,
        freq_weights: ColumnChoice,
    ) -> None:
        (bridge, effect, _), *_ = self._parsed = parsed
        super().__init__(formula, bridge.outcome, effect.treatment, frames, weights, freq_weights)
        names = [frame.name for frame in frames]
        self._absorb = dict(zip(names, absorbed_columns(absorb, frames), strict=True))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        *,
        instruments: str | None = None,
        treatment: str,
        effect: str | None = None,
        experimental: Any,
        observational: Any,
        weights: ColumnChoice = None,
        freq_weights: ColumnChoice = None,
        control: Any = None,
        estimand: str = "ate",
        absorb: Absorb = None,
        unsupported: str = "raise",
        family: Family = "gaussian",
    ) -> "ProximalSurrogateIndex":
        """Describe the model. Formulas are Python code, so use only ones that you trust.

        Parameters
        ----------
        formula : str
            The outcome bridge, ``"Y ~ S + X | W"``: the long-term outcome on the surrogates and
            covariates, with the outcome proxies after the bar. Without a bar, the model is the
            standard surrogate index. Several outcomes are joined by plus: ``"Y1 + Y2 ~ ..."``.
            If the observational sample has the treatment, it can be among the terms, and then the
            surrogates need not carry the whole effect.
        instruments : str, optional
            The other proxies, ``"Z"``, with at least as many columns as W.
        treatment : str
            The column that holds each experimental row's arm.
        effect : str, optional
            The regression of the index in the experiment, such as ``"A + X"`` or ``"A * (X)"``.
            The effect is its average contrast. The default is the treatment alone, which is
            right only if every row had the same chance of treatment.
        experimental : DataFrame
            Rows with A, S, X and W, in pandas, Polars, Arrow or Dask.
        observational : DataFrame
            Rows with Y, S, X, W and Z.
        weights : str or mapping, optional
            The column of sampling weights in both frames, or a mapping such as
            ``{"observational": "w"}``. A zero weight drops the row.
        freq_weights : str or mapping, optional
            The column that says how many identical rows each one stands for, likewise. The
            results are those of the repeated rows.
        control : optional
            The control arm, unless the treatment is 0/1 or boolean.
        estimand : {"ate", "att", "regression"}
            The average effect over the experiment, or over its treated rows. An additive `effect`
            keeps its coefficient as the estimate, and the default interval covers that average as
            well. "regression" takes the coefficient as it is.
        absorb : str or mapping, optional
            Fixed effects with any number of levels, such as ``"school + cohort"``, in both frames,
            or a mapping such as ``{"experimental": "block"}``. They must be fixed before treatment.
        unsupported : {"raise", "drop"}
            "drop" leaves out, and counts, the experiment's rows in any level that an arm or the
            bridge lacks. It looks only at the categories in `effect`, and the absorbed ones.
        family : {"gaussian", "binomial", "poisson"}
            The bridge is linear, a logit for an outcome between 0 and 1, or exponential for one
            of at least 0. The effect is always on the outcome's own scale. Several outcomes can
            each have their own, as in ``{"retained": "binomial"}``.

        Returns
        -------
        ProximalSurrogateIndex

        Raises
        ------
        ProxsurrError
            If a formula is malformed or names a column that a frame lacks.
        """
        frames = [Frame(experimental, EXPERIMENTAL), Frame(observational, OBSERVATIONAL)]
        options = treatment, effect, control, estimand, unsupported, family
        parsed = Specification.parse_each(formula, instruments, *options, frames)
        return cls(formula, parsed, frames, weights, absorb, freq_weights)

    def fit(
        self,
        *,
        method: str = "2sls",
        cov_type: str = "robust",
        groups: ColumnChoice = None,
        weak_robust: bool = True,
    ) -> Any:
        """Estimate the outcome bridge and the effects by joint GMM.

        Parameters
        ----------
        method : {"2sls", "gmm", "fgls"}
            How the bridge is fitted: by two-stage least squares, by efficient two-step GMM, which
            weights spare instruments, or with rows weighted by a model of their variance, which
            suits skewed outcomes such as revenue.
        cov_type : {"robust", "cluster", "HC0", "HC1", "CR1"}
            The first two correct the sandwich for leverage and heavy tails, and give each contrast
            its degrees of freedom. The others are the conventional ones, to match a paper or Stata.
        groups : str or mapping, optional
            The cluster column in both frames, or a mapping such as ``{"experimental": "school"}``.
            A label found in both samples is one cluster. Giving it is enough to cluster.
        weak_robust : bool
            Whether, with proxies, p-values and intervals survive weak ones. False gives Wald's.

        Returns
        -------
        LinearResults or MultipleOutcomeResults

        Raises
        ------
        ProxsurrError
            If the data are ambiguous, or do not identify the effect.
        """
        inputs, variance = resolve_inputs(
            self._frames,
            self._weights,
            cov_type,
            groups,
            weak_robust,
            self._absorb,
            self._freq_weights,
        )
        fit, *others = fit_each(self._parsed, inputs, variance, method)
        if others:
            return MultipleOutcomeResults(
                [fit, *others], Indices([f.index for f in (fit, *others)]), self
            )
        return LinearResults(fit, FittedIndex(fit.index), self)

    def fit_crossfit(
        self,
        *,
        folds: int | str = 5,
        repeats: int | None = None,
        seed: int = 0,
        surrogate_link: str = "linear",
        surrogate_formula: str | None = None,
        surrogate_instruments: str | None = None,
        bridges: Any = None,
        propensity: Any = None,
        effect_learner: Any = None,
        clip: float = 0.01,
        cov_type: str = "robust",
        groups: ColumnChoice = None,
        weak_robust: bool = True,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> CrossfitResults:
        """Estimate the effects by the paper's four cross-fitted estimators.

        It takes one outcome. Its nuisances get absorbed columns as dummies.

        Parameters
        ----------
        folds : int or str
            The number of folds, or a column of both frames that gives each row's fold.
        repeats : int, optional
            How many splits to take the median over. The default is 25, or 5 with a learner, and
            falls to 3 as the rows grow from 20,000 to 125,000.
        seed : int
            Seeds the folds, and any learner whose ``random_state`` is unset.
        surrogate_link : {"linear", "log"}
            The link of the surrogate bridges q. The log link keeps their weights positive.
        surrogate_formula : str, optional
            The terms of q, as ``"S + X | Z"``. By default, the outcome bridge's with its
            instruments in the proxies' place.
        surrogate_instruments : str, optional
            The terms in W that q must balance. By default, the outcome bridge's proxies.
        bridges : BridgeLearner or regressor, optional
            A learner for both h and q, such as ``KernelBridge()``. Without proxies, it can be a
            scikit-learn regressor for h, and q is then a `KernelBridge`.
        propensity : str, float, mapping or classifier, optional
            A formula for a logit; the known chance of treatment; a mapping from each treated arm
            to its known chance, or to the column that holds it; or a scikit-learn classifier. By
            default, a logit on the covariates of `effect`, which a classifier also gets.
        effect_learner : regressor, optional
            A scikit-learn regressor of the index on those covariates, fitted in each arm. By
            default, the `effect` regression.
        clip : float
            The floor on estimated propensities. For a rare arm it is a tenth of the arm's share.
        cov_type, groups
            As for `fit`. Folds keep clusters whole.
        weak_robust : bool
            Whether intervals are infinite where the first-stage F is under 10, and elsewhere
            stretched as the linear model's are. False gives Wald's.
        n_jobs : int, optional
            The number of processes that fit learners, or -1 for all cores. It does not change the
            result.
        progress : bool
            Whether a run that takes over two seconds shows a progress bar.

        Returns
        -------
        CrossfitResults

        Raises
        ------
        ProxsurrError
            As for `fit`, and if a solver does not converge, naming the fold.
        """
        frames = repeated(self._frames, self._freq_weights, "fit_crossfit")
        inputs, variance = resolve_inputs(frames, self._weights, cov_type, groups, weak_robust)
        ((h, effect, family), *others), treatment = self._parsed, self.treatment
        if others:
            raise ProxsurrError(
                "fit_crossfit takes one outcome. Build a model for each, or use fit()."
            )
        if treatment in h.columns or family != GAUSSIAN:
            raise ProxsurrError(
                "fit_crossfit takes neither the treatment in the bridge nor family=. Use fit(), or "
                "for a flexible bridge drop family= and pass bridges=."
            )
        namespace = Namespace(self._frames)
        h = h.with_shared(with_dummies(h.shared, self._absorb[OBSERVATIONAL]))
        effect = effect._replace(part=with_dummies(effect.part, self._absorb[EXPERIMENTAL]))
        q = parse_surrogate_bridge(
            surrogate_formula, surrogate_instruments, h, treatment, namespace
        )
        chances = parse_propensity(propensity, clip, h, effect.part, treatment, namespace)
        learners = parse_bridges(bridges, proximal=bool(h.proxies.terms or q.proxies.terms))
        options = Nuisances(q, surrogate_link, *learners, chances.under(variance), effect_learner)
        folding = Folding(folds, repeats, seed, n_jobs, progress)
        also = q.index_columns + chances.columns + folding.columns, q.columns + folding.columns
        if effect.estimand == "att":
            raise ProxsurrError(
                "fit_crossfit estimates the average effect over the whole experiment. For "
                'estimand="att", use fit().'
            )
        # The weights make these estimators average effects, whatever the regression's estimand.
        linear = fit_linear(
            Specification(h, effect._replace(estimand="regression")), inputs, variance, also=also
        )
        linear = replace(linear, index=replace(linear.index, dummies=self._absorb[OBSERVATIONAL]))
        fit = fit_proximal(linear, options, folding, variance)
        smooth = with_smooth_bridge(linear, options, folding, variance)
        return CrossfitResults(
            fit, smooth, options, linear, FittedIndex(linear.index), self, effect.estimand
        )
