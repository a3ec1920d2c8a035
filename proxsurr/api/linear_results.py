"""The results of the joint GMM estimator."""

from functools import cached_property
from typing import Any

import pandas as pd

from proxsurr.analysis import checks, sensitivity
from proxsurr.analysis.subgroups import subgroup_effects
from proxsurr.api.bridge_results import BridgeResults
from proxsurr.api.checks import HypothesisTest, Sensitivity
from proxsurr.api.confidence_set import ConfidenceSet
from proxsurr.api.estimates import Estimates
from proxsurr.api.index_results import IndexResults
from proxsurr.core.inference import Inference
from proxsurr.estimators.linear import LinearFit
from proxsurr.estimators.stacked import fit_stacked
from proxsurr.formula.sample import Sample
from proxsurr.report.notes import ESTIMANDS, conventional_index_note, effect_notes
from proxsurr.report.sections import wald_section
from proxsurr.report.table import Table


class LinearResults(IndexResults):
    """The long-term effects from the linear bridge, with joint GMM standard errors.

    `params` has one row for each treated arm. The other attributes of `Estimates`, `Results`,
    `ArmResults` and `IndexResults` apply.
    """

    def __init__(self, fit: LinearFit, bridge: BridgeResults, model: Any = None) -> None:
        super().__init__("joint GMM", fit.effects.estimate, fit, bridge, model)

    @property
    def j_stat(self) -> HypothesisTest:
        """Hansen's J test, which needs more instruments than proxies."""
        return self._bridge.j_stat

    def to_linearmodels(self) -> Any:
        """Fit the stacked equations of both samples with linearmodels alone, as a check.

        Returns
        -------
        linearmodels.iv.results.IVResults
            Each effect is under its name in `params`, with the HC0 standard error. With G
            clusters it has the clustered one, without the factor G / (G - 1).
        """
        return fit_stacked(self._require_rows("to_linearmodels").effects, self._names)

    def subgroup_effects(self, by: str) -> Estimates:
        """Estimate the effects within subgroups, with their joint covariance.

        Parameters
        ----------
        by : str
            A pre-treatment column of the experiment. Rows where it is missing are left out.

        Returns
        -------
        Estimates
            Rows such as ``"assignment:female[1]"``. The effect regression is fitted in each
            subgroup; the bridge is common to all.
        """
        names, inference, rows = subgroup_effects(self._require_rows("subgroup_effects"), by)
        counts = [rows, self._bridge.nobs]
        return self._derived(names, inference, title=f"Effects by {by}", counts=counts)

    def confounding_test(self) -> HypothesisTest:
        """Test that the proximal and the standard index estimate the same effect."""
        effects = self._require_rows("confounding_test").effects
        return HypothesisTest(checks.confounding_test(effects, self._names))

    def balance_test(self) -> HypothesisTest:
        """Test that the treatment does not move the proxies, given the effect's covariates."""
        effects = self._require_rows("balance_test").effects
        return HypothesisTest(checks.balance_test(effects, self._names))

    def overlap_test(self) -> HypothesisTest:
        """Compare the samples' surrogates, covariates and proxies.

        Returns
        -------
        HypothesisTest
            A test of equal means. Its `table` has each term's standardised difference, ratio of
            standard deviations, and share of the experiment outside the observational range.
        """
        return HypothesisTest(checks.overlap_test(self._require_rows("overlap_test").effects))

    def instrument_sensitivity(
        self,
        instrument: str | None = None,
        sizes: Any = None,
        alpha: float = 0.05,
        arm: Any = None,
        response: float = 0.0,
    ) -> Sensitivity:
        """Trace the effect as an instrument gets a direct effect on the outcome.

        Parameters
        ----------
        instrument : str, optional
            The instrument's design column, where there are several.
        sizes : array_like, optional
            Direct effects, in units of the outcome per unit of the instrument. By default, a
            range around zero that holds the tipping points.
        alpha : float
            One minus the level of the intervals.
        arm : optional
            The treated arm, where there are several.
        response : float
            The treatment's effect on the instrument, which a direct effect passes on to the
            outcome. Zero is right for an instrument that is fixed before treatment.

        Returns
        -------
        Sensitivity
        """
        effects, position = (
            self._require_rows("instrument_sensitivity").effects,
            self._arms.treated(arm),
        )
        given = self._heading.outcome, position, instrument, response
        return self._sensitivity(sensitivity.instrument_violation(effects, *given), sizes, alpha)

    def treatment_sensitivity(
        self, sizes: Any = None, alpha: float = 0.05, arm: Any = None
    ) -> Sensitivity:
        """Trace the total effect as the treatment gets a direct effect that bypasses S.

        Parameters
        ----------
        sizes : array_like, optional
            Direct effects, in units of the outcome. By default, a range around zero that holds
            the tipping points.
        alpha : float
            One minus the level of the intervals.
        arm : optional
            The treated arm, where there are several.

        Returns
        -------
        Sensitivity
        """
        effects, position = (
            self._require_rows("treatment_sensitivity").effects,
            self._arms.treated(arm),
        )
        given = self._heading.outcome, position, self._names[position]
        return self._sensitivity(sensitivity.treatment_violation(effects, *given), sizes, alpha)

    def _sensitivity(
        self, violation: sensitivity.Violation, sizes: Any, alpha: float
    ) -> Sensitivity:
        outcome = self._heading.outcome
        words = f"direct effect of {violation.cause} on {outcome}"
        traced = sensitivity.trace(violation, sizes, alpha, self._variance.weak_robust)
        return Sensitivity(words, outcome, alpha, *traced)

    def _describe(self, fit: LinearFit) -> tuple[dict[str, Any], list[str]]:
        notes = fit.experiment.extrapolation_notes()
        if not isinstance(fit.index.sample, Sample):
            notes.append(
                "The index holds no rows, as after load_index() or remove_data(), so the samples "
                "count as independent, even if they share clusters."
            )
        if self._variance.corrected and not fit.index.bridge.variance.corrected:
            notes.append(conventional_index_note(fit.index.bridge.variance.cov_type))
        roles = {"Effect regression": fit.experiment.effect.formula}
        if fit.experiment.estimand != "ate":
            roles["Estimand"] = ESTIMANDS[fit.experiment.estimand]
        return fit.experiment.roles() | roles, notes

    @cached_property
    def _with_baseline(self) -> Inference:
        return self._require_rows("the intervals").effects.inference

    @cached_property
    def _notes(self) -> list[str]:
        return effect_notes(self._require_rows("the summary").effects)

    def _sections(self, alpha: float) -> list[Table]:
        sections = [*self._opening, self._table(alpha, "Long-term effect", self._notes)]
        if self._proximal or self._inference.tests:
            others = (
                self._inference
                if isinstance(self._robust, str) or self.weak_robust
                else self._robust
            )
            sets = [
                str(ConfidenceSet.of(others, which, alpha)) for which in range(len(self._names))
            ]
            wald = pd.DataFrame(
                self._estimate.table(alpha) | {"df": self._estimate.dfs}, self._names
            )
            compared = self._heading.outcome, wald, sets, others.pvalues, alpha
            sections.append(wald_section(*compared, self._proximal, self.weak_robust))
        return [*sections, *self._bridge.sections(alpha), self._diagnostic_section(alpha)]
