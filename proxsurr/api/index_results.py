"""What the results of the joint GMM and of the cross-fitted estimators share."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.analysis.balance import covariate_balance
from proxsurr.analysis.checks import Check, balance_test
from proxsurr.analysis.diagnostic import diagnose, diagnostic_design, lacking_columns
from proxsurr.analysis.overlap import index_by_row
from proxsurr.api.bridge_results import BridgeResults
from proxsurr.api.checks import IVDiagnostic
from proxsurr.api.confidence_set import ConfidenceSet
from proxsurr.api.estimates import Heading
from proxsurr.api.results import ArmResults
from proxsurr.core.estimate import Estimate
from proxsurr.core.family import GAUSSIAN
from proxsurr.core.inference import Inference
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.linear import LinearFit
from proxsurr.formula.frames import EXPERIMENTAL, Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.prediction import own_frame
from proxsurr.formula.terms import Part
from proxsurr.report.design_notes import UNBOUNDED_NONLINEAR, design_name, link_notes
from proxsurr.report.footer import BALANCE, STRENGTH, dummy_controls, experiment_controls
from proxsurr.report.options import checked_labels
from proxsurr.report.sections import note_section
from proxsurr.report.studies import balance_table, proxy_balance_section
from proxsurr.report.table import Table


class IndexResults(ArmResults[LinearFit]):
    """Long-term effects, with the formula's bridge that was fitted on the same rows."""

    def __init__(
        self, method: str, estimate: Estimate, fit: LinearFit, bridge: BridgeResults, model: Any
    ) -> None:
        self._bridge, self._proximal = copy.copy(bridge), bool(fit.index.terms.proxies.terms)
        variance, self._treatment_in_bridge = fit.effects.variance, fit.effects.treatment_in_bridge
        title = f"{'Proximal' if self._proximal else 'Standard'} surrogate index ({method})"
        if self._treatment_in_bridge:
            title = f"{design_name(self._proximal)} ({method})"
        robust = self._proximal and variance.weak_robust
        unbounded = UNBOUNDED_NONLINEAR if robust and bridge.family != GAUSSIAN else None
        arms, outcome = fit.experiment.arms, fit.index.terms.outcome_name
        controls = [*experiment_controls(fit.experiment), *(bridge.controls or [])]
        heading = Heading(
            title, outcome, arms=arms, weak_robust=robust, controls=controls, unbounded=unbounded
        )
        samples = [fit.experiment.sample, fit.index.sample]
        super().__init__(heading, estimate, variance, fit, samples, model, fit.experiment.formula)

    @property
    def bridge(self) -> Any:
        """The formula's outcome bridge, a `FittedIndex`."""
        return self._bridge

    @property
    def first_stage(self) -> pd.DataFrame:
        """The instruments' strength for each proxy; see `BridgeResults.first_stage`."""
        return self._bridge.first_stage

    @property
    def statistics(self) -> dict[str, float]:
        """Those of `ArmResults`, and the p-value of `balance_test` where it applies."""
        pvalue = np.nan if self._proxy_balance is None else self._proxy_balance.test.pvalue
        return super().statistics | ({} if np.isnan(pvalue) else {BALANCE: pvalue})

    def predict(self, data: Any = None) -> pd.Series:
        """Compute the index for a frame, by default the experiment; see `BridgeResults.predict`."""
        return self._bridge.predict(self._or_experiment(data))

    def weak_robust_set(self, alpha: float = 0.05, arm: Any = None) -> ConfidenceSet:
        """Give a confidence set for the effect that stays valid when the proxies are weak.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.
        arm : optional
            The treated arm, where there are several.

        Returns
        -------
        ConfidenceSet
            Unbounded if the data cannot bound the effect. It is never empty.
        """
        if isinstance(self._robust, str):
            raise ProxsurrError(self._robust)
        return ConfidenceSet.of(self._robust, self._arms.treated(arm), alpha)

    def iv_diagnostic(self, data: Any = None) -> IVDiagnostic:
        """Check surrogacy, with and without the proxies, where the outcome is known (Table 4).

        Parameters
        ----------
        data : DataFrame, optional
            Experimental rows that also have the outcome and the instruments. By default, those
            rows of the experimental frame that have them.

        Returns
        -------
        IVDiagnostic
            With the fit's covariance. Under a conventional one, that is HC1, as in the paper, with
            the fit's clusters.
        """
        experiment = self._require_rows("iv_diagnostic").experiment
        frame = experiment.sample.frame if data is None else Frame(data, "data")
        design = diagnostic_design(experiment, frame, self._bridge.family)
        shared = dummy_controls(experiment.bridge.shared, EXPERIMENTAL)
        heading = self._heading._replace(
            counts=[design.rows.nobs],
            clusters=[design.sample.record.clusters],
            controls=shared + experiment_controls(experiment),
            cov_type=self.cov_type if self._variance.corrected else "HC1",
            unbounded=None,
            notes=link_notes(self._bridge.family),
        )
        return IVDiagnostic(heading, diagnose(design, self._variance, self._bridge.family))

    def balance_table(
        self,
        covariates: str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        digits: int | None = None,
        title: str = "Balance between the arms",
        alpha: float = 0.05,
    ) -> Table:
        """Compare the arms on pre-treatment columns, with the fit's weights and clusters.

        Differences are within the strata: absorbed columns, and dummies in `effect` for over ten
        levels.

        Parameters
        ----------
        covariates : str, optional
            Terms such as ``"age + C(region)"``, each on the rows used that have it. By default,
            the other covariates of `effect`, and the proxies.
        labels, digits, title, alpha
            As for `compare`.

        Returns
        -------
        Table
            `as_frame` has the unrounded figures, with intervals.
        """
        experiment = self._require_rows("balance_table").experiment
        namespace = Namespace([experiment.sample.frame])
        part = (
            None if covariates is None else Part.parse(covariates, "covariates", namespace, False)
        )
        balance = covariate_balance(experiment, part, self._variance, alpha)
        control = str(self._arms.levels[0])
        return balance_table(balance, control, checked_labels(labels), digits, title)

    def overlap_data(self, term: str | None = None) -> pd.DataFrame:
        """Give the rows behind an overlap plot.

        Parameters
        ----------
        term : str, optional
            A name in ``bridge.params``. By default, the index itself.

        Returns
        -------
        pandas.DataFrame
            The columns `sample`, `value` and `weight`, for the rows used.
        """
        params = self._bridge.params
        if term is not None and term not in params.index:
            raise ProxsurrError(
                f"The bridge has no term {term!r}, only {listing(params.index, 8)}."
            )
        weights = params.to_numpy() if term is None else (params.index == term).astype(float)
        fit = self._require_rows("an overlap plot")
        weights = np.r_[np.zeros(len(fit.index.bridge.collinearity.kept) - len(weights)), weights]
        rows = index_by_row(fit.effects, weights)
        rows.attrs["label"] = term or f"Linear index of {self._heading.outcome}"
        return rows

    def remove_data(self) -> None:
        """Drop the rows from these results and their bridge; see `Results.remove_data`."""
        _ = self._robust, self._with_baseline, self.statistics  # Cached while there are rows.
        super().remove_data()
        self._bridge = copy.copy(self._bridge)
        self._bridge.remove_data()

    def _or_experiment(self, data: Any) -> Any:
        if data is None:
            return own_frame(self._require_rows("predict without a frame").experiment.sample)
        return data

    @property
    def _strength(self) -> float | None:
        return self._bridge.statistics.get(STRENGTH)

    def _linear(self, purpose: str) -> LinearFit:
        return self._require_rows(purpose)

    @cached_property
    def _robust(self) -> Inference | str:
        """The linear model's effects with their weak-proxy tests, or why there are none."""
        if not self._proximal:
            return "This model has no proxies that could be weak. Use conf_int()."
        try:
            return self._linear("weak_robust_set").effects.robust.take(slice(1, None))
        except ProxsurrError as error:
            return str(error)

    @cached_property
    def _proxy_balance(self) -> Check | None:
        """The test of `balance_test`, if there are proxies and a linear model."""
        if not self._proximal or self._treatment_in_bridge:
            return None
        try:
            return balance_test(self._linear("balance_test").effects, self._names)
        except ProxsurrError:
            return None

    def _balance_sections(self) -> list[Table]:
        return [] if self._proxy_balance is None else [proxy_balance_section(self._proxy_balance)]

    @cached_property
    def _diagnostic(self) -> IVDiagnostic | str:
        """The diagnostic on the experiment, or why there is none."""
        experiment = self._require_rows("the summary").experiment
        if lacking := lacking_columns(experiment, experiment.sample.frame):
            return f"IV diagnostic: needs {' and '.join(lacking)} in the experiment."
        try:
            return self.iv_diagnostic()
        except ProxsurrError as error:
            return f"IV diagnostic: not available. {error}"

    def _diagnostic_sections(self, alpha: float) -> list[Table]:
        if self._treatment_in_bridge:
            return []
        found = self._diagnostic
        return [note_section(found) if isinstance(found, str) else found.section(alpha)]
