"""Tests that state their null."""

import pandas as pd

from proxsurr.analysis.checks import Check
from proxsurr.report.sections import check_section
from proxsurr.report.table import Displayed, Table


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
