"""The results of a sensitivity analysis."""

from dataclasses import dataclass

import pandas as pd

from proxsurr.report.numbers import significant
from proxsurr.report.sections import WIDTH
from proxsurr.report.table import Displayed, Table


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
        """The effect and its Wald interval, by the direct effect in units of the outcome.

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
        notes = ["Significance is that of the Wald interval."]
        if self.robust_pvalue > self.alpha:
            notes.append(
                f"With no violation at all, the weak-proxy test gives p = {self.robust_pvalue:.3f}."
            )
        header = ["Size of the direct effect", *(labels[row] for row in self.tipping_points.index)]
        return Table(header, rows, f"Sensitivity to a {self.violation}", notes, width=WIDTH)
