"""Tests that state their null."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy

from proxsurr.core.arrays import Floats
from proxsurr.gmm.covariance import Estimate
from proxsurr.report.sections import frame_table
from proxsurr.report.table import Displayed, Table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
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

    name: str
    null: str
    statistic: float = np.nan
    pvalue: float = np.nan
    df: int = 0
    _table: pd.DataFrame | None = None

    @classmethod
    def wald(
        cls, name: str, null: str, estimate: Estimate, table: pd.DataFrame | None = None
    ) -> HypothesisTest:
        """Test that all the values of an estimate are zero."""
        statistic, rank = quadratic_form(estimate.values, estimate.covariance)
        if not rank or rank >= estimate.df:
            reason = "Does not apply: too few clusters, or nothing that varies, to test."
            return cls(name, reason, _table=table)
        return cls(name, null, statistic, float(tail(statistic, rank, estimate.df)), rank, table)

    @property
    def table(self) -> pd.DataFrame | None:
        """The estimates behind the test, if it has any."""
        return None if self._table is None else self._table.copy()

    def summary(self) -> Table:
        """Give the test and its estimates as a table."""
        notes = [self.null]
        if self.df:
            result = f"Statistic = {self.statistic:.2f}, df = {self.df}, p = {self.pvalue:.3f}."
            notes = [f"H0: {self.null}", result]
        return frame_table(self.name, self._table, notes)


def quadratic_form(values: Floats, covariance: Floats) -> tuple[float, int]:
    """Give the Wald statistic and its rank. Restrictions that repeat others count once."""
    varies = np.diag(covariance) > 0
    scale = np.sqrt(np.diag(covariance)[varies])
    spectrum, axes = np.linalg.eigh(covariance[np.ix_(varies, varies)] / np.outer(scale, scale))
    kept = spectrum > 1e-10
    rotated = (values[varies] / scale) @ axes[:, kept]
    return float(np.sum(rotated**2 / spectrum[kept])), int(kept.sum())


def tail(statistic: float | Floats, restrictions: int, df: float) -> Floats:
    """Give a Wald statistic's p-value: chi-squared or, with df + 1 clusters, Hotelling's."""
    statistic = np.maximum(statistic, 0)
    if np.isinf(df):
        return scipy.special.chdtrc(restrictions, statistic)
    denominator = df - restrictions + 1
    return scipy.special.fdtrc(
        restrictions, denominator, statistic * denominator / (df * restrictions)
    )


def critical_value(alpha: float, restrictions: int, df: float) -> float:
    """Give the Wald statistic whose p-value is `alpha`."""
    if np.isinf(df):
        return float(scipy.special.chdtri(restrictions, alpha))
    denominator = df - restrictions + 1
    return float(
        scipy.special.fdtri(restrictions, denominator, 1 - alpha) * df * restrictions / denominator
    )
