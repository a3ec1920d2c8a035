"""The model and the results of the average treatment effect in one sample."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.api.cross_fitted import CrossFitted
from proxsurr.api.estimates import Heading
from proxsurr.api.model import OutcomeModel, resolve_inputs
from proxsurr.api.results import ArmResults
from proxsurr.errors import check_choice
from proxsurr.estimators.average import AverageFit, fit_average
from proxsurr.formula.absorb import Absorb
from proxsurr.formula.frames import Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import own_columns
from proxsurr.nuisance.folds import Folding
from proxsurr.nuisance.one_sample import OneSample
from proxsurr.nuisance.response import Response
from proxsurr.report.design_notes import response_roles
from proxsurr.report.footer import dummy_controls
from proxsurr.report.notes import curves_note, one_sample_roles
from proxsurr.report.sections import propensity_section
from proxsurr.report.table import Table

_COVERS_AIPW = "The interval also covers AIPW's, on which TMLE's standard error rests."


class TreatmentEffect(OutcomeModel):
    """The average effect in one sample, where the covariates hold all confounders.

    Build it with `from_formula`, then call `fit`.
    """

    @classmethod
    def from_formula(
        cls,
        formula: str,
        *,
        treatment: str,
        data: Any,
        weights: str | None = None,
        freq_weights: str | None = None,
        control: Any = None,
        absorb: Absorb = None,
        unsupported: str = "raise",
    ) -> "TreatmentEffect":
        """Describe the model.

        Parameters
        ----------
        formula : str
            ``"Y ~ X"``: the outcome on the pre-treatment covariates.
        treatment, weights, freq_weights, control
            As for `ProximalSurrogateIndex.from_formula`.
        data : DataFrame
            Rows with Y, A and X. A Dask frame takes no learner, and no row that lacks only Y.
        absorb, unsupported
            As for `ProximalSurrogateIndex.from_formula`. The nuisances get absorbed columns as
            dummies, so those count towards the limit on design columns.

        Returns
        -------
        TreatmentEffect
        """
        return cls(
            formula,
            treatment,
            control,
            [Frame(data, "data")],
            weights,
            absorb,
            unsupported,
            freq_weights,
        )

    def fit(
        self,
        method: str = "aipw",
        *,
        folds: int | str = 5,
        repeats: int | None = None,
        seed: int = 0,
        propensity: Any = None,
        outcome_learner: Any = None,
        response: str | None = None,
        response_chance: float | str | None = None,
        clip: float = 0.01,
        cov_type: str = "robust",
        groups: str | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> "TreatmentEffectResults":
        """Estimate the effects with cross-fitted nuisances.

        Parameters
        ----------
        method : {"aipw", "tmle"}
            Augmented inverse-probability weighting, or targeted maximum likelihood, whose
            logistic fluctuation keeps each arm's mean inside the outcome's observed range.
        outcome_learner : regressor, optional
            A scikit-learn model of the outcome, fitted in each arm; for a 0/1 outcome it may be a
            classifier. By default, a linear regression on the formula's terms.
        response, response_chance
            As for `LinearResults.with_outcomes`, for the rows that lack only the outcome. The
            default is a logit on the treatment and the covariates.
        folds, repeats, seed, propensity, clip, cov_type, groups, n_jobs, progress
            As for `ProximalSurrogateIndex.fit_crossfit`.

        Returns
        -------
        TreatmentEffectResults
        """
        check_choice("method", method, ["aipw", "tmle"])
        (data,), variance = resolve_inputs(self._frames, self._weights, cov_type, groups)
        chances = self._propensity(propensity, clip).under(variance)
        folding = Folding(folds, repeats, seed, n_jobs, progress)
        parsed = self._parsed
        options = Response.parse(
            response,
            response_chance,
            Namespace(self._frames),
            own_columns(parsed.outcome, parsed.covariates),
        )
        also = chances.columns + folding.columns + options.columns
        sample, seen = parsed.read(data, self._unsupported, also)
        one = OneSample(sample, parsed, chances, outcome_learner, (seen, options))
        return TreatmentEffectResults(fit_average(one, method, folding, variance), self)


class TreatmentEffectResults(CrossFitted, ArmResults[AverageFit]):
    """The average effects, with influence-function standard errors.

    The attributes of `Estimates`, `Results`, `ArmResults` and `CrossFitted` apply.
    """

    def __init__(self, fit: AverageFit, model: TreatmentEffect) -> None:
        title = f"Average treatment effect (cross-fitted {fit.method.upper()})"
        controls = dummy_controls(fit.one.terms, fit.one.sample.frame.name)
        heading = Heading(title, model.endog_names, arms=fit.one.arms, controls=controls)
        found = fit.crossfit.estimate, fit.crossfit.variance, fit, [fit.one.observed]
        super().__init__(heading, *found, model, fit.one.effect)
        self._keep(fit.crossfit, [fit.one.sample])
        self._with_baseline = fit.inference
        covers_aipw = fit.method == "tmle" and fit.crossfit.variance.corrected
        self._interval_notes = [_COVERS_AIPW] if covers_aipw else []
        if fit.second is not None:
            self._interval_notes.append(curves_note("the", fit.second.values[1:]))

    @property
    def overlap(self) -> pd.DataFrame:
        """For each arm, its `rows`, their `effective_rows` once weighted, and its propensities."""
        return self._overlap.copy()

    def overlap_data(self, term: str | None = None) -> pd.DataFrame:
        """Give the rows behind an overlap plot: each arm's chances of the treated arm `term`."""
        fit = self._require_rows("an overlap plot")
        one, weights = fit.one, fit.one.sample.in_memory("an overlap plot").row_weights()
        weights = np.ones(one.sample.nobs) if weights is None else weights
        labels = np.array([f"{one.arms.column} = {level}" for level in one.arms.levels])
        chances = fit.chances()[:, 1 + self._arms.treated(term, "term")]
        columns = {"sample": labels[one.arm], "value": chances, "weight": weights / weights.sum()}
        rows = pd.DataFrame(columns)
        rows.attrs["label"] = "Propensity"
        return rows.sort_values("sample", kind="stable")

    @cached_property
    def _overlap(self) -> pd.DataFrame:
        return self._require_rows("overlap").overlap()

    def _describe(self, fit: AverageFit) -> tuple[dict[str, Any], list[str]]:
        one, default = fit.one, "the treatment and the covariates"
        response = response_roles(one.response, one.options, default) if one.response else {}
        note = (
            "Rows that lack only the outcome count as dropped, but the others are weighted to "
            "stand for them, and the effect is their average too."
        )
        notes = [note] if response else []
        if one.extrapolation.any():
            notes.append(
                "An arm lacks some rare levels or values of the covariates, as can happen by "
                "chance. Rows with those may get the effect that the others have, unless you pass "
                "known chances in propensity=."
            )
        return one_sample_roles([fit.one], fit.crossfit) | response, notes

    def _sections(self, alpha: float) -> list[Table]:
        effects = self._table(alpha, "Average effect", self._interval_notes)
        return [*self.opening_sections(), effects, propensity_section(self._overlap)]
