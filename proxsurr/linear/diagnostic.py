"""The IV diagnostic: whether the treatment predicts the outcome beyond the surrogates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.design import Design
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import Frame
from proxsurr.formula.treatment import Arms, level_counts
from proxsurr.gmm.covariance import Estimate, sandwich, score
from proxsurr.gmm.regression import LinearIV, find_collinear
from proxsurr.gmm.rows import CONSTANT, Rows
from proxsurr.inference.estimates import Estimates, stacked_frames
from proxsurr.linear.bridge import BridgeProblem
from proxsurr.report.sections import DIAGNOSTIC_NOTE, coefficient_table
from proxsurr.report.table import Displayed, Table

if TYPE_CHECKING:
    from proxsurr.report.summary import Summary


class IVDiagnostic(Displayed):
    """The treatment's coefficient in regressions of the outcome on the surrogates and covariates.

    If the surrogates carry the whole effect and nothing is confounded, the OLS coefficient is
    zero. If the proxies remove the confounding, the IV coefficient is.

    Attributes
    ----------
    nobs : int
        The rows that had the outcome and the instruments.
    """

    def __init__(self, outcome: str, arms: Arms, fits: Mapping[str, Estimate], nobs: int) -> None:
        self.nobs, self._outcome = nobs, outcome
        self._fits = {
            name: Estimates(name, outcome, arms.names, fit, nobs) for name, fit in fits.items()
        }

    @property
    def fits(self) -> dict[str, Estimates]:
        """The "OLS" and "IV" coefficients, as results of their own."""
        return dict(self._fits)

    @property
    def table(self) -> pd.DataFrame:
        """Rows "OLS" and "IV", with 95% intervals. Several arms add an index level."""
        return self.summary_frame()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give `table` with intervals at level ``1 - alpha``."""
        return stacked_frames(self._fits, alpha)

    def section(self, alpha: float = 0.05) -> Table:
        """Give the table that summaries print."""
        title = f"IV diagnostic: coefficient on the treatment ({self.nobs:,} rows)"
        frame = self.summary_frame(alpha)
        return coefficient_table(title, self._outcome, frame, alpha, True, [DIAGNOSTIC_NOTE])

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the diagnostic, with intervals at level ``1 - alpha``."""
        from proxsurr.report.summary import Summary

        return Summary([self.section(alpha)])


def lacking_columns(experiment: Experiment, frame: Frame) -> list[str]:
    """List the columns that the diagnostic needs and a frame does not have."""
    needed = experiment.bridge.outcome.columns + experiment.bridge.instruments.columns
    return [column for column in needed if column not in frame.columns]


def run_diagnostic(experiment: Experiment, frame: Frame) -> IVDiagnostic:
    """Run the diagnostic on the rows of a frame that have every column."""
    bridge, arms = experiment.bridge, experiment.arms
    if lacking := lacking_columns(experiment, frame):
        raise ProxsurrError(
            f"The IV diagnostic needs {listing(lacking)} beside the treatment, and {frame.label} "
            "has no such column. Pass a frame that does, as iv_diagnostic(data)."
        )
    sample = experiment.reread(bridge.outcome.columns + bridge.instruments.columns, frame)
    counts = level_counts(sample, arms.column, "treatment")
    if set(counts) != set(arms.levels):
        raise ProxsurrError(
            f"The rows of {frame.label} that have the outcome are in the arms {listing(counts)}, "
            f"but the IV diagnostic needs those of the model: {listing(arms.levels)}."
        )
    arms.check_replicated(sample, counts)
    parts = {**bridge.parts, "covariates": experiment.covariates, "arms": arms.indicators}
    design = Design(sample, parts)
    return IVDiagnostic(bridge.outcome_name, arms, diagnose(design.rows, design), sample.nobs)


def diagnose(rows: Rows, design: Design) -> dict[str, Estimate]:
    """Fit the OLS and IV regressions on some rows of a design."""
    arms, proxies, instruments = design["arms"], design["proxies"], design["instruments"]
    controls = pd.unique(np.r_[CONSTANT, design["shared", "covariates"]])
    controls = controls[~np.isin(controls, proxies)]
    shared = np.r_[controls, arms]
    if not find_collinear(rows, shared).kept[len(controls) :].all():
        raise ProxsurrError(
            f"In {rows.label}, the treatment is collinear with the surrogates and covariates, so "
            "the IV diagnostic cannot separate them."
        )

    def fit(proxies: Positions, instruments: Positions) -> Estimate:
        problem = BridgeProblem(rows, design["outcome"], shared, proxies, instruments)
        which = np.arange(len(problem.shared))[-len(arms) :]
        return _as_stata_regress(problem.iv, problem.outcome, which)

    ols = {"OLS": fit(proxies[:0], instruments[:0])}
    return ols | {"IV": fit(proxies, instruments)} if len(proxies) else ols


def _as_stata_regress(iv: LinearIV, outcome: Floats, which: Positions) -> Estimate:
    """Estimate the treatment's coefficients with the small-sample corrections of HC1."""
    rows, values = iv.rows, iv.coefficients(outcome)[which]
    residual_df = rows.nobs - len(iv.regressors)
    if iv.fits_exactly(outcome):  # Any test would be of rounding noise.
        values[np.abs(values) <= 1e-7 * (rows.deviations @ outcome)] = 0
        return Estimate(values, np.zeros((len(which), len(which))), residual_df)
    scores = score(rows, [iv.influence(outcome, np.eye(len(iv.regressors))[which])])
    _, covariance, df = sandwich(values, [scores])
    correction = (rows.nobs - scores.clustered) / residual_df
    return Estimate(values, covariance * correction, df if scores.clustered else residual_df)
