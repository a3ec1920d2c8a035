"""The proximal surrogate index model."""

from __future__ import annotations

from typing import Any

from proxsurr.crossfit.bridges import BridgeLearner
from proxsurr.crossfit.folds import FoldPlan, fold_columns
from proxsurr.crossfit.options import Nuisances, parse_propensity, parse_surrogate_bridge
from proxsurr.crossfit.proximal import ProximalRun
from proxsurr.crossfit.results import CrossfitResults
from proxsurr.formula.frames import (
    EXPERIMENTAL,
    OBSERVATIONAL,
    ColumnChoice,
    Frame,
    cluster_columns,
)
from proxsurr.formula.namespace import Namespace
from proxsurr.inference.model import Model
from proxsurr.linear.index import FittedIndex
from proxsurr.linear.results import LinearResults
from proxsurr.linear.specification import Specification


class ProximalSurrogateIndex(Model):
    """The long-term effect of a treatment, from an experiment and an observational sample.

    Build it with `from_formula`, then call `fit` or `fit_crossfit`.
    """

    def __init__(self, specification: Specification, weights: ColumnChoice) -> None:
        self._specification = given = specification
        outcome = given.bridge.outcome
        super().__init__(
            given.formula, outcome, given.treatment, given.control, given.frames, weights
        )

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
        control: Any = None,
    ) -> ProximalSurrogateIndex:
        """Describe the model. Formulas are Python code, so use only ones that you trust.

        Parameters
        ----------
        formula : str
            The outcome bridge, ``"Y ~ S + X | W"``: the long-term outcome on the surrogates and
            covariates, with the outcome proxies after the bar. Without a bar, the model is the
            standard surrogate index.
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
        control : optional
            The control arm, unless the treatment is 0/1 or boolean.

        Returns
        -------
        ProximalSurrogateIndex

        Raises
        ------
        ProxsurrError
            If a formula is malformed or names a column that a frame lacks.
        """
        frames = [Frame(experimental, EXPERIMENTAL), Frame(observational, OBSERVATIONAL)]
        return cls(
            Specification(formula, instruments, treatment, effect, frames, weights, control),
            weights,
        )

    def fit(
        self, *, method: str = "2sls", cov_type: str = "HC0", groups: ColumnChoice = None
    ) -> LinearResults:
        """Estimate the linear bridge and the effects by joint GMM.

        Parameters
        ----------
        method : {"2sls", "gmm"}
            How the bridge weights more instruments than proxies: as two-stage least squares, or
            by efficient two-step GMM.
        cov_type : {"HC0", "cluster"}
            Heteroskedasticity-robust or clustered standard errors.
        groups : str or mapping, optional
            The cluster column in both frames, or a mapping such as ``{"experimental": "school"}``.
            A label found in both samples is one cluster.

        Returns
        -------
        LinearResults

        Raises
        ------
        ProxsurrError
            If the data are ambiguous, or do not identify the effect.
        """
        clusters = cluster_columns(cov_type, groups, self._frames)
        observed, experiment = self._specification.read(method, clusters)
        return LinearResults(FittedIndex(observed), experiment, self)

    def fit_crossfit(
        self,
        *,
        folds: int | str = 5,
        repeats: int | None = None,
        seed: int = 0,
        surrogate_link: str = "linear",
        surrogate_formula: str | None = None,
        surrogate_instruments: str | None = None,
        bridges: BridgeLearner | None = None,
        propensity: Any = None,
        effect_learner: Any = None,
        clip: float = 0.01,
        cov_type: str = "HC0",
        groups: ColumnChoice = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> CrossfitResults:
        """Estimate the effects by the paper's four cross-fitted estimators.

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
        bridges : BridgeLearner, optional
            A learner for both h and q, such as ``KernelBridge()``.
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
        n_jobs : int, optional
            The number of processes, or -1 for all cores. It does not change the result.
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
        for frame in self._frames:
            frame.require_memory("fit_crossfit")
        clusters, namespace = (
            cluster_columns(cov_type, groups, self._frames),
            Namespace(self._frames),
        )
        h, treatment = self._specification.bridge, self.treatment
        q = parse_surrogate_bridge(
            surrogate_formula, surrogate_instruments, h, treatment, namespace
        )
        chances = parse_propensity(
            propensity, clip, h, self._specification.effect, treatment, namespace
        )
        options = Nuisances(q, surrogate_link, bridges, chances, effect_learner)
        also = [c + fold_columns(folds) for c in (q.index_columns + chances.columns, q.columns)]
        observed, experiment = self._specification.read("2sls", clusters, also)
        linear = LinearResults(FittedIndex(observed), experiment, self)
        run = ProximalRun(experiment, observed.sample, options)
        plan = FoldPlan.of(run.folded, folds, repeats, seed, options.has_learners)
        return CrossfitResults(linear, experiment, options, run, plan, n_jobs, progress)
