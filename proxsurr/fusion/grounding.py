"""Experimental grounding (Kallus, Puli and Shalit, 2018)."""

from __future__ import annotations

from typing import Any

import numpy as np

from proxsurr.arrays import Floats, Positions
from proxsurr.crossfit.folds import FoldPlan
from proxsurr.crossfit.held import PURPOSE, Held, Units
from proxsurr.crossfit.learners import fit_regressor
from proxsurr.crossfit.repeats import Split
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.design import Design
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL, ColumnChoice, Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.terms import as_outcome, learn
from proxsurr.fusion.conditional import (
    ConditionalResults,
    LearnedContrast,
    LinearPart,
    TwoSampleModel,
    rows_of,
)
from proxsurr.fusion.one_sample import OneSample, learner_name
from proxsurr.gmm.covariance import Scores, sandwich
from proxsurr.gmm.regression import LinearIV, find_collinear
from proxsurr.gmm.rows import CONSTANT


class ExperimentalGrounding(TwoSampleModel):
    """A CATE learned on confounded records, and corrected by a small experiment.

    Build it with `from_formula`, then call `fit`.
    """

    def __init__(
        self,
        formula: str,
        treatment: str,
        bias: str,
        frames: list[Frame],
        weights: ColumnChoice,
        control: Any,
    ) -> None:
        super().__init__(formula, treatment, frames, weights, control)
        self._bias = self._parts.parse_function(bias, "bias", Namespace(frames))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        *,
        treatment: str,
        bias: str,
        experimental: Any,
        observational: Any,
        weights: ColumnChoice = None,
        control: Any = None,
    ) -> ExperimentalGrounding:
        """Describe the model.

        Parameters
        ----------
        formula : str
            ``"Y ~ X"``: the outcome on the covariates, fitted in each arm.
        bias : str
            The terms of the gap between the true and the observational CATE; ``"1"`` for a
            constant. They are extrapolated beyond the experiment, so keep them few.
        experimental, observational : DataFrame
            Rows with Y, A and X.
        treatment, weights, control
            As for `ProximalSurrogateIndex.from_formula`, with two arms.

        Returns
        -------
        ExperimentalGrounding
        """
        frames = [Frame(experimental, EXPERIMENTAL), Frame(observational, OBSERVATIONAL)]
        return cls(formula, treatment, bias, frames, weights, control)

    def fit(
        self,
        *,
        folds: int | str = 5,
        repeats: int | None = None,
        seed: int = 0,
        propensity: Any = None,
        outcome_learner: Any = None,
        clip: float = 0.01,
        cov_type: str = "HC0",
        groups: ColumnChoice = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> ConditionalResults:
        """Fit the observational CATE, then its bias against the experiment's AIPW scores.

        Parameters
        ----------
        propensity : optional
            The experiment's, as for `ProximalSurrogateIndex.fit_crossfit`.
        outcome_learner : regressor, optional
            As for `TreatmentEffect.fit`, in both samples. The CATE then has no standard error.
        folds, repeats, seed, clip, cov_type, groups, n_jobs, progress
            As for `ProximalSurrogateIndex.fit_crossfit`. Only the experiment is split.

        Returns
        -------
        ConditionalResults
            The coefficients are those of the "observational" CATE and of its "bias", which add up.
        """
        chances = self._propensity(propensity, clip)
        samples = trial, records = self._read(cov_type, groups, [(chances, folds), None])
        outcome, terms = learn(records, [self._parts.outcome, self._parts.covariates])
        (bias_terms,) = learn(trial, [self._bias])
        one = OneSample(
            trial,
            self._parts,
            self.control,
            chances,
            outcome_learner,
            observational=terms,
            bias=bias_terms,
        )
        plan = FoldPlan.of([trial], [one.data.arm], folds, repeats, seed, not one.data.parametric)
        held = Held(
            Design(records, {"outcome": as_outcome(outcome, records), "observational": terms})
        )
        confounded, bias = (
            LinearPart.of("observational", terms, held),
            LinearPart.of("bias", bias_terms, one.held),
        )
        arm, units = one.arms.codes(records.in_memory(PURPOSE)), Units.of(records)
        effect, learned = [bias], None
        if outcome_learner is None:
            effect.insert(0, confounded)
            grounding = _Grounding(
                one, bias, *_linear_contrast(held, confounded, arm, units, one.held)
            )
        else:
            varying = np.flatnonzero(
                held.design["observational"][confounded.collinearity.kept] != CONSTANT
            )
            features, y = confounded.values(held)[:, varying], held["outcome"][:, 0]
            models = [
                fit_regressor(outcome_learner, features[own], y[own], units.weights[own], seed)
                for own in (arm == 0, arm == 1)
            ]
            learned = LearnedContrast(confounded, varying, models)
            grounding = _Grounding(
                one,
                bias,
                learned.values(one.held)[:, None],
                np.ones(1),
                units.influence(np.zeros((len(y), 1))),
            )
        splits = [
            grounding.split(f, found, learned is None)
            for f, (found,) in plan.run(one.task, n_jobs, progress)
        ]
        roles = {"Outcome model": learner_name(outcome_learner), "Propensity": chances.description}
        return ConditionalResults(
            "Experimental grounding", self, samples, splits, effect, roles, learned=learned
        )


def _linear_contrast(
    held: Held, part: LinearPart, arm: Positions, units: Units, trial: Held
) -> tuple[Floats, Floats, Scores]:
    """Give the observational CATE's terms in the experiment, its coefficients and their error."""
    terms, outcome = part.values(held), held["outcome"][:, 0]
    regressors = np.hstack([terms, terms * arm[:, None]])
    rows = rows_of(held.design.sample.label, part.names * 2, units.weights, regressors, outcome)
    columns = 1 + np.arange(regressors.shape[1])
    if not (kept := find_collinear(rows, columns).kept).all():
        raise ProxsurrError(
            f"In {rows.label}, {listing(rows.named(columns[~kept]))} does not vary within one of "
            "the arms, so its CATE is not identified. Remove the term, or merge its levels."
        )
    ols = LinearIV(rows, columns, columns)
    coefficients = ols.coefficients(np.eye(len(rows.names))[-1])
    leverage = regressors @ ols.basis[columns] @ ols.bread[terms.shape[1] :].T
    influence = units.influence(leverage * (outcome - regressors @ coefficients)[:, None])
    return part.values(trial), coefficients[terms.shape[1] :], influence


class _Grounding:
    """The regression, in the experiment, of what the observational CATE gets wrong."""

    def __init__(
        self,
        one: OneSample,
        bias: LinearPart,
        terms: Floats,
        coefficients: Floats,
        influence: Scores,
    ) -> None:
        self.one, self.terms, self.coefficients, self.influence = (
            one,
            terms,
            coefficients,
            influence,
        )
        self.bias = bias.values(one.held)
        rows = rows_of(one.sample.label, bias.names, one.units.weights, self.bias)
        columns = 1 + np.arange(self.bias.shape[1])
        ols = LinearIV(rows, columns, columns)
        self.leverage = self.bias @ ols.basis[columns] @ ols.bread.T
        self.has_intercept = not find_collinear(rows, np.r_[columns, CONSTANT]).kept[-1]

    def split(self, folds: list[Positions], found: dict[str, Floats], linear: bool) -> Split:
        """Estimate the mean effect, the observational coefficients if `linear`, and the bias's."""
        units, project = self.one.units, self.leverage.T * self.one.units.weights
        confounded = self.terms @ self.coefficients
        gap = found["scores"][:, 1] - found["scores"][:, 0] - confounded
        bias = project @ gap
        effects = confounded + self.bias @ bias
        through_bias = self.leverage * (gap - self.bias @ bias)[:, None]
        on_mean = effects - units.mean(effects) + through_bias @ units.mean(self.bias)
        in_trial = np.column_stack([on_mean, np.zeros_like(self.terms), through_bias])
        # An error in the observational coefficients moves the bias's by minus its projection.
        passed_on = np.vstack([np.eye(len(self.coefficients)), -project @ self.terms])
        means = units.mean(np.hstack([self.terms, self.bias]))
        in_records = self.influence.times(np.vstack([means @ passed_on, passed_on]))
        values = np.r_[units.mean(effects), self.coefficients, bias]
        estimate = sandwich(values, [units.influence(in_trial), in_records])
        if not linear:
            estimate = estimate.take(np.delete(np.arange(len(values)), 1))
            unknown = slice(int(self.has_intercept), None)
            estimate.covariance[unknown], estimate.covariance[:, unknown] = np.nan, np.nan
        influence = {self.one.arms.column: units.weights * on_mean}
        return Split(
            estimate, folds, [self.one.predictions(found)], [influence], int(found["clipped"].sum())
        )
