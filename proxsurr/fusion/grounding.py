"""Experimental grounding (Kallus, Puli and Shalit, 2018)."""

from __future__ import annotations

from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.crossfit.folds import FoldPlan
from proxsurr.crossfit.held import PURPOSE, Held, Units
from proxsurr.crossfit.learners import TrainingRows, fit_mean
from proxsurr.crossfit.repeats import Split
from proxsurr.formula.design import Design
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL, ColumnChoice, Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.sample import Sample
from proxsurr.formula.terms import Terms, as_outcome, learn
from proxsurr.formula.treatment import Arms
from proxsurr.fusion.conditional import (
    ConditionalResults,
    LearnedContrast,
    LinearPart,
    TwoSampleModel,
)
from proxsurr.fusion.one_sample import OneSample, check_overlap, learner_name, rows_of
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
        parts = {"observational": terms, "bias": learn(trial, [self._bias])[0]}
        one = OneSample(trial, self._parts, self.control, chances, outcome_learner, **parts)
        plan = FoldPlan.of([one.folded], folds, repeats, seed, not one.data.parametric)
        confounded = _Confounded(records, as_outcome(outcome, records), terms, one.arms)
        bias = LinearPart.of("bias", parts["bias"], one.held)
        learned = None if outcome_learner is None else confounded.learn(outcome_learner, seed)
        grounding = _Grounding(one, bias, *confounded.contrast(one.held, learned))
        repeated = plan.run(one.task, n_jobs, progress)
        splits = [grounding.split(split, found, learned is None) for split, (found,) in repeated]
        effect = [confounded.part, bias] if learned is None else [bias]
        roles = {
            "Outcome model": learner_name(outcome_learner),
            "Propensity": one.data.propensity_description,
        }
        title = "Experimental grounding"
        return ConditionalResults(title, self, samples, splits, effect, roles, learned=learned)


class _Confounded:
    """The observational sample, and the difference between its arms given the covariates."""

    def __init__(self, sample: Sample, outcome: Terms, terms: Terms, arms: Arms) -> None:
        self.held = held = Held(Design(sample, {"outcome": outcome, "observational": terms}))
        self.part, self.units = LinearPart.of("observational", terms, held), Units.of(sample)
        self.arm, self.outcome = arms.codes(sample.in_memory(PURPOSE)), held["outcome"][:, 0]
        check_overlap(held, "observational", self.arm, self.units.weights)

    def learn(self, learner: Any, seed: int) -> LearnedContrast:
        """Fit a regressor in each arm."""
        columns = self.held.design["observational"][self.part.collinearity.kept]
        varying = np.flatnonzero(columns != CONSTANT)
        features, names = (
            self.part.values(self.held)[:, varying],
            self.held.design.rows.named(columns[varying]),
        )
        rows = TrainingRows(features, names, self.units.weights, self.units.clusters)
        models = [
            fit_mean(learner, rows.take(own), self.outcome[own], seed)
            for own in map(np.flatnonzero, (self.arm == 0, self.arm == 1))
        ]
        return LearnedContrast(self.part, varying, models)

    def contrast(
        self, trial: Held, learned: LearnedContrast | None
    ) -> tuple[Floats, Floats, Scores]:
        """Give the CATE's terms in the experiment, their coefficients and the error of those.

        A learned CATE is one term with coefficient one, and no error that can be estimated.
        """
        if learned is not None:
            no_error = self.units.influence(np.zeros((len(self.arm), 1)))
            return learned.values(trial)[:, None], np.ones(1), no_error
        terms = self.part.values(self.held)
        regressors, width = np.hstack([terms, terms * self.arm[:, None]]), terms.shape[1]
        label, columns = self.held.design.sample.label, 1 + np.arange(2 * width)
        rows = rows_of(label, self.part.names * 2, self.units.weights, regressors, self.outcome)
        ols = LinearIV(rows, columns, columns)
        coefficients = ols.coefficients(np.eye(len(rows.names))[-1])
        leverage = regressors @ ols.basis[columns] @ ols.bread[width:].T
        influence = self.units.influence(
            leverage * (self.outcome - regressors @ coefficients)[:, None]
        )
        return self.part.values(trial), coefficients[width:], influence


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
