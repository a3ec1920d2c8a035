"""What the checks on a fit return: the IV diagnostic, a test or a sensitivity analysis."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from proxsurr.analysis.checks import Check
from proxsurr.api.estimates import Estimates, Heading, stacked_frames
from proxsurr.core.inference import Inference
from proxsurr.report.numbers import significant
from proxsurr.report.sections import (
    CURVED_DIAGNOSTIC_NOTE,
    DIAGNOSTIC_NOTE,
    WIDTH,
    check_section,
    coefficient_table,
)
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

    def __init__(self, heading: Heading, fits: Mapping[str, Inference]) -> None:
        assert heading.arms is not None
        (self.nobs,), self._outcome, names = heading.counts, heading.outcome, heading.arms.names
        self._notes = [DIAGNOSTIC_NOTE, *heading.notes]
        if len(fits["OLS"].tests) > 1:
            self._notes.append(CURVED_DIAGNOSTIC_NOTE)
        robust = {"OLS": False, "IV": heading.weak_robust}
        self._fits = {
            name: Estimates(heading._replace(title=name, weak_robust=robust[name]), names, fit)
            for name, fit in fits.items()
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
        frame, notes = self.summary_frame(alpha), list(self._notes)
        if any(fit.weak_robust for fit in self._fits.values()):
            notes.append("The IV p-values and intervals are robust to weak proxies.")
        return coefficient_table(title, self._outcome, frame, alpha, use_t=True, notes=notes)

    def summary(self, alpha: float = 0.05) -> "Summary":
        """Summarise the diagnostic, with intervals at level ``1 - alpha``."""
        from proxsurr.report.summary import Summary

        return Summary([self.section(alpha)])


class HypothesisTest(Displayed):
    """The outcome of a specification test.

    Attributes
    ----------
    name : str
        What the test is called.
    null : str
        The null hypothesis in words, or why the test does not apply.
    statistic, pvalue : float
        Both are NaN where the test does not apply.
    df : int
        The number of restrictions.
    """

    def __init__(self, check: Check) -> None:
        self._check, self.name, self.null = check, check.name, check.null
        self.statistic, self.df, self.pvalue = check.test

    @property
    def table(self) -> pd.DataFrame | None:
        """The estimates behind the test, if it has any."""
        return None if self._check.table is None else self._check.table.copy()

    def summary(self) -> Table:
        """Give the test and its estimates as a table."""
        return check_section(self._check)


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Displayed):
    """The effect as a function of the size of one violation.

    Attributes
    ----------
    violation : str
        What is allowed to fail.
    outcome : str
        The outcome's name.
    alpha : float
        One minus the level of the intervals.
    robust_pvalue : float
        The weak-proxy p-value for no effect when nothing is violated; NaN without proxies.
    """

    violation: str
    outcome: str
    alpha: float
    _table: pd.DataFrame
    _tipping_points: pd.DataFrame
    robust_pvalue: float

    @property
    def table(self) -> pd.DataFrame:
        """The effect and its interval, by the direct effect in units of the outcome.

        With proxies, `robust_pvalue` is the weak-proxy p-value for no effect.
        """
        return self._table.copy()

    @property
    def tipping_points(self) -> pd.DataFrame:
        """The smallest direct effects at which the "estimate" is zero and "significance" changes.

        Each column is one unit. NaN means that no size has that consequence.
        """
        return self._tipping_points.copy()

    def summary(self) -> Table:
        """Give the tipping points as a table."""
        level = f"{100 * self.alpha:g}%"
        labels = {
            "estimate": "Estimate reaches zero",
            "significance": f"Significance at {level} changes",
        }
        rows = [
            [unit, *(significant(value, 4) or "never" for value in column)]
            for unit, column in self.tipping_points.items()
        ]
        notes = ["Significance is that of the fit's own interval."]
        if self.robust_pvalue > self.alpha:
            notes.append(
                f"With no violation at all, the weak-proxy test gives p = {self.robust_pvalue:.3f}."
            )
        header = ["Size of the direct effect", *(labels[row] for row in self.tipping_points.index)]
        return Table(header, rows, f"Sensitivity to a {self.violation}", notes, width=WIDTH)
