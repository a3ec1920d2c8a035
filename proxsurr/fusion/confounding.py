"""The confounding-function estimator (Yang, Zeng and Wang, 2020)."""

from __future__ import annotations

from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.crossfit.folds import FoldPlan, Outputs
from proxsurr.crossfit.held import effective_size
from proxsurr.crossfit.repeats import Split
from proxsurr.crossfit.solvers import exponential_balance, spanned
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL, ColumnChoice, Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.terms import learn
from proxsurr.fusion.conditional import ConditionalResults, LinearPart, TwoSampleModel
from proxsurr.fusion.one_sample import OneSample, learner_name, rows_of
from proxsurr.gmm.covariance import sandwich
from proxsurr.gmm.regression import LinearIV, find_collinear
from proxsurr.inference.hypothesis import HypothesisTest
from proxsurr.report.sections import note_section
from proxsurr.report.table import Table

_PRIOR_ROWS_PER_TERM = 10  # How hard an arm's variance is pulled towards the pooled one.
_VARIANCE_RANGE = 5  # Fitted variances stay within this factor of their arm's mean.


class ConfoundingFunction(TwoSampleModel):
    """A parametric CATE from an experiment and confounded records together.

    Build it with `from_formula`, then call `fit`.
    """

    def __init__(
        self,
        formula: str,
        treatment: str,
        functions: dict[str, str],
        frames: list[Frame],
        weights: ColumnChoice,
        control: Any,
    ) -> None:
        super().__init__(formula, treatment, frames, weights, control)
        namespace = Namespace(frames)
        self._functions = [
            self._parts.parse_function(t, role, namespace) for role, t in functions.items()
        ]

    @classmethod
    def from_formula(
        cls,
        formula: str,
        *,
        treatment: str,
        modifiers: str,
        confounding: str,
        experimental: Any,
        observational: Any,
        weights: ColumnChoice = None,
        control: Any = None,
    ) -> ConfoundingFunction:
        """Describe the model.

        Parameters
        ----------
        formula : str
            ``"Y ~ X"``: the outcome on the covariates, for the nuisance models.
        modifiers : str
            The terms of the CATE, which both samples share.
        confounding : str
            The terms of the hidden bias in the observational sample; ``"1"`` for a constant. The
            records sharpen the CATE only as far as these are fewer than `modifiers`.
        experimental, observational : DataFrame
            Rows with Y, A and X.
        treatment, weights, control
            As for `ProximalSurrogateIndex.from_formula`, with two arms.

        Returns
        -------
        ConfoundingFunction
        """
        frames = [Frame(experimental, EXPERIMENTAL), Frame(observational, OBSERVATIONAL)]
        functions = {"modifiers": modifiers, "confounding": confounding}
        return cls(formula, treatment, functions, frames, weights, control)

    def fit(
        self,
        *,
        folds: int | str = 5,
        repeats: int | None = None,
        seed: int = 0,
        propensity: Any = None,
        observational_propensity: Any = None,
        outcome_learner: Any = None,
        clip: float = 0.01,
        cov_type: str = "HC0",
        groups: ColumnChoice = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> ConfoundingResults:
        """Solve the efficient estimating equation with cross-fitted nuisances.

        Parameters
        ----------
        propensity, observational_propensity : optional
            The experiment's and the other sample's, as for `ProximalSurrogateIndex.fit_crossfit`.
        outcome_learner : regressor, optional
            As for `TreatmentEffect.fit`, in both samples.
        folds, repeats, seed, clip, cov_type, groups, n_jobs, progress
            As for `ProximalSurrogateIndex.fit_crossfit`.

        Returns
        -------
        ConfoundingResults
        """
        chances = [
            self._propensity(option, clip) for option in (propensity, observational_propensity)
        ]
        samples = self._read(cov_type, groups, [(option, folds) for option in chances])
        modifiers, confounding = learn(samples[1], self._functions)
        parts, control = self._parts, self.control
        trial = OneSample(samples[0], parts, control, chances[0], outcome_learner, effect=modifiers)
        records = OneSample(
            samples[1],
            parts,
            control,
            chances[1],
            outcome_learner,
            effect=modifiers,
            confounding=confounding,
        )
        effect = LinearPart.of("effect", modifiers, records.held)
        bias = LinearPart.of("confounding", confounding, records.held)
        parametric = trial.data.parametric and records.data.parametric
        plan = FoldPlan.of([trial.folded, records.folded], folds, repeats, seed, not parametric)
        repeated = plan.run(trial.task + records.task, n_jobs, progress)
        splits = [_split([trial, records], effect, bias, *repeat) for repeat in repeated]
        roles = {
            "Outcome model": learner_name(outcome_learner),
            "Propensity": trial.data.propensity_description,
            "Observational propensity": records.data.propensity_description,
        }
        return ConfoundingResults(
            "Confounding function", self, samples, splits, [effect], roles, [bias]
        )


class ConfoundingResults(ConditionalResults):
    """The CATE and the confounding function. The attributes of `ConditionalResults` apply."""

    def confounding_test(self) -> HypothesisTest:
        """Test that the confounding function is zero."""
        which = slice(len(self._effect[0].names), None)
        null = "the observational sample has no hidden confounding along these terms."
        table = self.coefficients.summary_frame().iloc[which]
        return HypothesisTest.wald(
            "Hidden confounding", null, self._coefficients.take(which), table
        )

    def _sections(self, alpha: float) -> list[Table]:
        test = self.confounding_test()
        note = (
            f"Wald = {test.statistic:.2f}, df = {test.df}, p = {test.pvalue:.3f}. H0: {test.null}"
        )
        return [*super()._sections(alpha), note_section(note if test.df else test.null)]


def _split(
    samples: list[OneSample],
    effect: LinearPart,
    bias: LinearPart,
    folds: list[Positions],
    outputs: Outputs,
) -> Split:
    """Solve the equation, which is linear IV since H - E[H | X] = Y - E[Y | X] - f(X)(A - e)."""
    trial, records = samples
    modifiers = effect.values(trial.held)
    terms = [
        np.pad(modifiers, ((0, 0), (0, len(bias.names)))),
        np.hstack([effect.values(records.held), bias.values(records.held)]),
    ]
    pieces = [_equation(*each) for each in zip(samples, terms, outputs, folds, strict=True)]
    weights = np.concatenate([one.units.weights * one.sample.nobs for one in samples])
    names = [f"{part.name}:{name}" for part in (effect, bias) for name in part.names]
    rows = rows_of(
        "the two samples", names, weights, *map(np.concatenate, zip(*pieces, strict=True))
    )
    columns = 1 + np.arange(len(names))
    if not (kept := find_collinear(rows, columns).kept).all():
        raise ProxsurrError(
            f"The experimental sample cannot tell {listing(rows.named(columns[~kept]))} from the "
            "effect, because the term does not vary there. Remove it from confounding=."
        )
    iv = LinearIV(rows, columns, columns + len(names))
    coefficients = iv.coefficients(np.eye(len(rows.names))[-1])
    bread, means = iv.basis[columns + len(names)] @ iv.bread.T, trial.units.mean(terms[0])
    deviations = []
    for one, (regressors, instruments, outcome) in zip(samples, pieces, strict=True):
        scores = (
            one.sample.nobs * instruments @ bread * (outcome - regressors @ coefficients)[:, None]
        )
        deviations.append(np.column_stack([scores @ means, scores]))
    deviations[0][:, 0] += (terms[0] - means) @ coefficients
    both = list(zip(samples, deviations, outputs, strict=True))
    return Split(
        sandwich(
            np.r_[means @ coefficients, coefficients], [o.units.influence(d) for o, d, _ in both]
        ),
        folds,
        [one.predictions(found) for one, _, found in both],
        [{one.arms.column: one.units.weights * part[:, 0]} for one, part, _ in both],
        sum(int(found["clipped"].sum()) for found in outputs),
    )


def _equation(
    one: OneSample, terms: Floats, found: dict[str, Floats], folds: Positions
) -> tuple[Floats, Floats, Floats]:
    """Give one sample's regressors, instruments and outcome."""
    chances, arm = found["propensity"], one.data.arm
    squares = (one.outcome - one.data.own(found["fitted"])) ** 2
    modifiers, precision = one.held.mapped(one.held.design["effect"]), np.zeros_like(chances)
    # Out of fold, since a weight that depends on the row's own outcome biases the estimate.
    for held_out in np.unique(folds)[:, None] == folds:
        weights = one.units.weights * ~held_out
        pooled = weights @ squares / weights.sum()
        for position in (0, 1):
            own = ~held_out & (arm == position)
            given = modifiers[own], squares[own], weights[own] / weights[own].sum()
            precision[held_out, position] = 1 / _variance(*given, pooled, modifiers[held_out])
    centre = chances[:, 1] * precision[:, 1] / np.sum(chances * precision, axis=1)
    instrument = (arm - centre) * one.data.own(precision)
    outcome = one.outcome - np.sum(chances * found["fitted"], axis=1)
    return terms * (arm - chances[:, 1])[:, None], terms * instrument[:, None], outcome


def _variance(terms: Floats, squares: Floats, weights: Floats, pooled: float, at: Floats) -> Floats:
    """Fit one arm's variance as log-linear in some terms, and evaluate it `at` other rows."""
    # A rare or skewed outcome has few rows that say anything about its variance.
    informative = effective_size(weights * (squares + 1e-6 * pooled))
    trust = informative / (informative + _PRIOR_ROWS_PER_TERM * terms.shape[1])
    shrunk, basis = trust * squares + (1 - trust) * pooled, spanned(terms, weights)
    features, mean = terms @ basis, weights @ shrunk
    failure = "The model of the outcome's variance did not converge. Use fewer modifiers."
    slopes = exponential_balance(
        features, features, weights, (weights * shrunk) @ features / mean, failure
    )
    limit = np.log(_VARIANCE_RANGE)
    return mean * np.exp(np.clip(at @ basis @ slopes, -limit, limit))
