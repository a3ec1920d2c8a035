"""The results of the joint GMM estimator."""

import warnings
from functools import cached_property
from typing import Any

import pandas as pd

from proxsurr.analysis import checks, sensitivity
from proxsurr.analysis.bounds import bounds_frame
from proxsurr.analysis.caveats import Caveats
from proxsurr.analysis.compliers import complier_effects
from proxsurr.analysis.decomposition import decompose
from proxsurr.analysis.lee import lee_bounds
from proxsurr.analysis.subgroups import subgroup_effects
from proxsurr.analysis.surrogacy import surrogacy_bounds
from proxsurr.api.bridge_results import BridgeResults
from proxsurr.api.checks import HypothesisTest, Sensitivity
from proxsurr.api.estimates import Estimates
from proxsurr.api.index_results import IndexResults
from proxsurr.api.seen_outcome_results import SeenOutcomeResults
from proxsurr.core.arrays import Floats
from proxsurr.core.inference import Inference
from proxsurr.core.measured_stages import variance_shares
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.bridge import FittedBridge
from proxsurr.estimators.levels import with_control_mean
from proxsurr.estimators.linear import LinearFit
from proxsurr.estimators.seen_outcomes import SeenOutcomes
from proxsurr.estimators.stacked import fit_stacked
from proxsurr.estimators.unabsorbed import unabsorbed_skews, with_least_skews
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import own_columns
from proxsurr.nuisance.response import Response
from proxsurr.report.design_notes import layout_roles, range_notes, seen_outcome_notes
from proxsurr.report.notes import (
    ESTIMANDS,
    UNBOUNDED_COMPLIERS,
    effect_notes,
    index_notes,
    moved_subgroups_note,
    second_notes,
    take_up_note,
)
from proxsurr.report.numbers import set_text
from proxsurr.report.programme import share_notes
from proxsurr.report.sections import wald_section
from proxsurr.report.table import Table


class LinearResults(IndexResults):
    """The long-term effects from the outcome bridge, with joint GMM standard errors.

    `params` has one row for each treated arm. The other attributes of `Estimates`, `Results`,
    `ArmResults` and `IndexResults` apply.
    """

    def __init__(self, fit: LinearFit, bridge: BridgeResults, model: Any = None) -> None:
        super().__init__("joint GMM", fit.effects.estimate, fit, bridge, model)

    @property
    def j_stat(self) -> HypothesisTest:
        """Hansen's J test, which needs more instruments than proxies."""
        return self._bridge.j_stat

    @property
    def variance_shares(self) -> pd.DataFrame:
        """The shares of each effect's variance that are "experimental" and "observational".

        A larger experiment shrinks the first, and only more history the second.
        """
        return self._shares.copy()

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
            subgroup; the bridge is common to all. A subgroup that cannot be estimated has NaN,
            and its cause in `reasons`.

        Warns
        -----
        UserWarning
            If the column differs between the arms, as one that the treatment moves would.
        """
        found = subgroup_effects(self._require_rows("subgroup_effects"), by)
        notes = [moved_subgroups_note(by)] if found.moved else []
        for note in notes:
            warnings.warn(note, stacklevel=2)
        notes += second_notes(len(found.inference.tests) > 1)
        about = {"counts": [found.nobs, self._bridge.nobs], "reasons": found.reasons}
        title = f"Effects by {by}"
        return self._derived(found.names, found.inference, title=title, notes=notes, **about)

    def late(self, took_up: str) -> Estimates:
        """Estimate the effect on compliers: that on the index, over that on take-up.

        It needs that assignment acts only through take-up, and puts nobody off it. With several
        treated arms, each is compared with the control.

        Parameters
        ----------
        took_up : str
            The experiment's 0/1 column of who took the treatment. Rows without it are left out.

        Returns
        -------
        Estimates
            With the delta method's standard error. The default interval is Fieller's, which
            survives weak take-up as well as weak proxies.
        """
        effects, take_up, rows = complier_effects(self._require_rows("late"), took_up)
        return self._derived(
            self._names,
            effects,
            title=f"Effect on compliers ({took_up})",
            counts=[rows, self._bridge.nobs],
            unbounded=UNBOUNDED_COMPLIERS,
            notes=[take_up_note(took_up, take_up), *second_notes(len(effects.tests) > 1)],
        )

    def with_outcomes(
        self, response: str | None = None, response_chance: float | str | None = None
    ) -> SeenOutcomeResults:
        """Also use the outcome where the experiment has it, so that the index need not be right.

        It needs that whether a row's outcome is seen does not depend on that outcome, given the
        terms of `response`, and that every row had some chance.

        Parameters
        ----------
        response : str, optional
            The terms of a logit for the chance that the outcome is seen. By default, the
            treatment, the index's terms and the covariates of `effect`.
        response_chance : float or str, optional
            That chance if it is known by design, or the column that holds it.

        Returns
        -------
        SeenOutcomeResults
        """
        fit = self._require_rows("with_outcomes")
        namespace, terms = Namespace([fit.experiment.sample.frame]), fit.index.terms
        options = Response.parse(
            response, response_chance, namespace, own_columns(terms.outcome, terms.shared)
        )
        return SeenOutcomeResults(SeenOutcomes(fit, options), options, self._heading, self._model)

    def decomposition(self, alpha: float = 0.05) -> pd.DataFrame:
        """Split the effect by the bridge's terms.

        Parameters
        ----------
        alpha : float
            One minus the level of the intervals.

        Returns
        -------
        pandas.DataFrame
            A row for each term, and with several arms for each arm and term. `contribution` adds
            up to the effect, and has `se`, `pvalue`, `ci_lower` and `ci_upper`. For a term of one
            column, it is the bridge's `coefficient` times the `gap` between the arms.
        """
        fit = self._require_rows("decomposition")
        fit.effects.require_linear("decomposition")
        table = decompose(fit, alpha)
        table.attrs["outcome"] = self._heading.outcome
        return table

    def attrition_bounds(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give Lee's bounds on the effect among those who would be observed under either arm.

        They need that the treatment moves everyone's chance of being observed the same way. Keep
        the rows that dropped out in the experiment's frame, with their surrogates missing.

        Parameters
        ----------
        alpha : float
            One minus the level of the interval.

        Returns
        -------
        pandas.DataFrame
            For each effect, `lower` and `upper`, and `ci_lower` and `ci_upper` for the effect.
        """
        bounds = lee_bounds(self._require_rows("attrition_bounds"))
        return bounds_frame(bounds, self._names, alpha, self._strength)

    def bias_bounds(self, r2: float = 0.01, alpha: float = 0.05) -> pd.DataFrame:
        """Bound the standard index's effect where the surrogates carry only part of it.

        The bounds do not allow for confounding of the surrogates and the outcome.

        Parameters
        ----------
        r2 : float
            The largest share that the treatment may explain of what the surrogates and covariates
            leave of the outcome's variance.
        alpha : float
            One minus the level of the interval.

        Returns
        -------
        pandas.DataFrame
            The columns of `attrition_bounds`.
        """
        if self._treatment_in_bridge:
            raise ProxsurrError(
                "bias_bounds() does not apply: the bridge has the treatment itself."
            )
        bounds = surrogacy_bounds(self._require_rows("bias_bounds"), r2)
        return bounds_frame(bounds, self._names, alpha, None)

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
        effects = self._require_rows("instrument_sensitivity").effects
        position = self._arms.treated(arm)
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
        effects = self._require_rows("treatment_sensitivity").effects
        position = self._arms.treated(arm)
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
        notes = [*fit.experiment.extrapolation_notes(), *index_notes(fit.index, self._variance)]
        absorbed, seen = fit.index.bridge.absorbed, fit.experiment.sample.frame.columns
        if unchecked := [name for name in absorbed if name not in seen]:
            notes.append(
                f"The experiment has no {' or '.join(unchecked)}, so nothing shows that the "
                "treatment leaves it alone."
            )
        roles = {"Effect regression": fit.experiment.effect.formula}
        if fit.experiment.estimand != "ate":
            roles["Estimand"] = ESTIMANDS[fit.experiment.estimand]
        return fit.experiment.roles() | roles | layout_roles(fit.effects), notes

    @cached_property
    def _with_baseline(self) -> Inference:
        return self._require_rows("the intervals").effects.inference

    def remove_data(self) -> None:
        """Drop the rows from these results and their bridge; see `Results.remove_data`."""
        super().remove_data()
        if isinstance(self._levelled, str):  # The reason can name levels.
            self._levelled = (
                "needs the absorbed levels' values, and remove_data() dropped the rows."
            )

    def _stretched(self, means: Inference) -> Inference:
        return with_least_skews(means, self._unabsorbed_skews)

    @cached_property
    def _unabsorbed_skews(self) -> Floats | None:
        return unabsorbed_skews(self._require_rows("arm_means").effects)

    def _with_control_mean(self, purpose: str) -> Inference:
        if isinstance(self._levelled, str):
            raise ProxsurrError(f"{purpose} {self._levelled}")
        return self._levelled

    @cached_property
    def _levelled(self) -> Inference | str:
        """The control mean and the effects, or the end of a sentence on why there is no mean."""
        try:
            return with_control_mean(self._require_rows("arm_means").effects, "")
        except ProxsurrError as error:
            return str(error).strip()

    @cached_property
    def _shares(self) -> pd.DataFrame:
        stage = self._require_rows("variance_shares").effects.each_measured[0].own
        shares = variance_shares(stage, self._variance)[1:]
        return pd.DataFrame(shares, self._names, [EXPERIMENTAL, OBSERVATIONAL])

    @cached_property
    def _notes(self) -> list[str]:
        fit = self._require_rows("the summary")
        caveats = Caveats.of(fit.effects)
        notes = [*effect_notes(fit.effects, caveats), *share_notes(self._shares)]
        return [*notes, *range_notes(fit.effects, caveats.outside), *seen_outcome_notes(fit)]

    def _sections(self, alpha: float) -> list[Table]:
        if self._with_rows and isinstance(bridge := self._with_rows.index.bridge, FittedBridge):
            bridge.catch_up()
        sections = [*self.opening_sections(), self._table(alpha, "Long-term effect", self._notes)]
        if self._proximal or self._inference.tests:
            others = (
                self._inference
                if isinstance(self._robust, str) or self.weak_robust
                else self._robust
            )
            sets = [set_text(found) for found in others.sets(alpha)]
            wald = pd.DataFrame(
                self._estimate.table(alpha) | {"df": self._estimate.dfs}, self._names
            )
            compared = self._heading.outcome, wald, sets, others.pvalues, alpha
            sections.append(wald_section(*compared, self._proximal, self.weak_robust))
        sections += [*self._bridge.sections(alpha), *self._balance_sections()]
        return [*sections, *self._diagnostic_sections(alpha)]
