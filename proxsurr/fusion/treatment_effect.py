"""The average treatment effect in one sample, by AIPW or TMLE."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy

from proxsurr.core.arrays import Floats, Positions
from proxsurr.crossfit.folds import FoldPlan, Outputs, fold_columns
from proxsurr.crossfit.propensity import Propensity
from proxsurr.crossfit.repeats import CrossFitted, Split, against_control, by_arm, median_estimate
from proxsurr.crossfit.solvers import newton
from proxsurr.errors import check_choice
from proxsurr.formula.frames import Frame, cluster_columns
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.sample import read_sample
from proxsurr.fusion.one_sample import OneSample, OutcomeFormula, learner_name
from proxsurr.gmm.covariance import sandwich
from proxsurr.inference.model import Model
from proxsurr.inference.results import ArmResults
from proxsurr.report.sections import propensity_section
from proxsurr.report.table import Table


class TreatmentEffect(Model):
    """The average effect in one sample, where the covariates hold all confounders.

    Build it with `from_formula`, then call `fit`.
    """

    def __init__(
        self, formula: str, parts: OutcomeFormula, frame: Frame, weights: str | None, control: Any
    ) -> None:
        super().__init__(formula, parts.outcome, parts.treatment, control, [frame], weights)
        frame.require(parts.columns)
        frame.require_memory("TreatmentEffect")
        self._parts = parts

    @classmethod
    def from_formula(
        cls,
        formula: str,
        *,
        treatment: str,
        data: Any,
        weights: str | None = None,
        control: Any = None,
    ) -> TreatmentEffect:
        """Describe the model.

        Parameters
        ----------
        formula : str
            ``"Y ~ X"``: the outcome on the pre-treatment covariates.
        treatment, weights, control
            As for `ProximalSurrogateIndex.from_formula`.
        data : DataFrame
            Rows with Y, A and X.

        Returns
        -------
        TreatmentEffect
        """
        frame = Frame(data, "data")
        parts = OutcomeFormula.parse(formula, treatment, Namespace([frame]))
        return cls(formula, parts, frame, weights, control)

    def fit(
        self,
        method: str = "aipw",
        *,
        folds: int | str = 5,
        repeats: int | None = None,
        seed: int = 0,
        propensity: Any = None,
        outcome_learner: Any = None,
        clip: float = 0.01,
        cov_type: str = "HC0",
        groups: str | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> TreatmentEffectResults:
        """Estimate the effects with cross-fitted nuisances.

        Parameters
        ----------
        method : {"aipw", "tmle"}
            Augmented inverse-probability weighting, or targeted maximum likelihood, whose
            logistic fluctuation keeps each arm's mean inside the outcome's observed range.
        outcome_learner : regressor, optional
            A scikit-learn model of the outcome, fitted in each arm; for a 0/1 outcome it may be a
            classifier. By default, a linear regression on the formula's terms.
        folds, repeats, seed, propensity, clip, cov_type, groups, n_jobs, progress
            As for `ProximalSurrogateIndex.fit_crossfit`.

        Returns
        -------
        TreatmentEffectResults
        """
        check_choice("method", method, ["aipw", "tmle"])
        (frame,), parts = self._frames, self._parts
        (clusters,) = cluster_columns(cov_type, groups, [frame])
        chances = Propensity.parse(propensity, clip, Namespace([frame]), parts.later)
        columns = parts.columns + chances.columns + fold_columns(folds)
        sample = read_sample(frame, columns, self._weights[0], clusters)
        one = OneSample(sample, parts, self.control, chances, outcome_learner)
        plan = FoldPlan.of([one.folded], folds, repeats, seed, not one.data.parametric)
        return TreatmentEffectResults(self, one, method, plan.run(one.task, n_jobs, progress))


class TreatmentEffectResults(ArmResults, CrossFitted):
    """The average effects, with influence-function standard errors.

    The attributes of `Estimates`, `Results`, `ArmResults` and `CrossFitted` apply.
    """

    def __init__(
        self,
        model: TreatmentEffect,
        one: OneSample,
        method: str,
        repeats: Iterable[tuple[list[Positions], Outputs]],
    ) -> None:
        self._one, self._splits, self._split_samples = one, [], [one.sample]
        self._chances: Floats = np.zeros((one.sample.nobs, len(one.arms.levels)))
        for folds, (found,) in repeats:
            self._splits.append(_split(one, method, folds, found))
            self._chances += found["propensity"]
        self._chances /= len(self._splits)
        title = f"Average treatment effect (cross-fitted {method.upper()})"
        estimate = median_estimate(self._splits)
        super().__init__(title, model.endog_names, one.arms, estimate, [one.sample], model)

    @property
    def overlap(self) -> pd.DataFrame:
        """For each arm, its `rows`, their `effective_rows` once weighted, and its propensities."""
        return self._one.overlap(self._chances)

    def overlap_data(self, term: str | None = None) -> pd.DataFrame:
        """Give the rows behind an overlap plot: each arm's chances of the treated arm `term`."""
        arms, one = self._arms, self._one
        labels = np.array([f"{arms.column} = {level}" for level in arms.levels])
        chances = self._chances[:, 1 + self._arm_position(term)]
        rows = pd.DataFrame(
            {"sample": labels[one.data.arm], "value": chances, "weight": one.units.weights}
        )
        rows.attrs["label"] = "Propensity"
        return rows.sort_values("sample", kind="stable")

    def _sections(self, alpha: float) -> list[Table]:
        data = self._one.data
        roles = {
            "Treatment": self._arms.description,
            "Covariates": self._model._parts.covariates.columns,
            "Outcome model": learner_name(data.regressor),
            "Propensity": data.propensity_description,
            **self._splitting(),
        }
        effects = self._effect_table(alpha, "Average effect")
        return [*self._opening(roles), effects, propensity_section(self.overlap)]


def _split(one: OneSample, method: str, folds: list[Positions], found: dict[str, Floats]) -> Split:
    units, predictions = one.units, one.predictions(found)
    if method == "aipw":
        means, scores = units.mean(found["scores"]), found["scores"] + found["correction"]
    else:
        inverse = np.eye(len(one.arms.levels))[one.data.arm] / found["propensity"]
        targeted = _target(one, found["fitted"], found["propensity"])
        means, scores = units.mean(targeted), targeted + inverse * (one.outcome[:, None] - targeted)
        predictions |= by_arm("targeted", one.arms.levels, targeted)
    deviations = against_control(scores - units.mean(scores))
    estimate = sandwich(against_control(means), [units.influence(deviations)])
    influence = dict(zip(one.arms.names, units.weights * deviations[:, 1:].T, strict=True))
    return Split(estimate, folds, [predictions], [influence], int(found["clipped"].sum()))


def _target(one: OneSample, fitted: Floats, chances: Floats) -> Floats:
    """Shift each arm's predictions on the logit scale until its score equation holds."""
    low, span = one.outcome.min(), np.ptp(one.outcome)
    scaled = (one.outcome - low) / span
    mean = one.units.mean(scaled)
    margin = 0.005 * min(mean, 1 - mean)  # Relative, so that a skewed outcome is not flattened.
    offset = scipy.special.logit(np.clip((fitted - low) / span, margin, 1 - margin))
    weights = one.units.weights[:, None] * np.eye(fitted.shape[1])[one.data.arm] / chances

    def shifted(steps: Floats) -> Floats:
        return scipy.special.expit(offset + steps / chances)

    steps = newton(
        lambda s: np.sum(weights * (shifted(s) - scaled[:, None]), axis=0),
        lambda s: np.diag(np.sum(weights * shifted(s) * (1 - shifted(s)) / chances, axis=0)),
        fitted.shape[1],
        'The TMLE fluctuation did not converge. Check the overlap, or use method="aipw".',
    )
    return low + span * shifted(steps)
