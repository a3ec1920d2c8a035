"""Tests that state their null."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from proxsurr.arrays import Floats
from proxsurr.gmm.covariance import Estimate

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class HypothesisTest:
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
    table : pandas.DataFrame or None
        The estimates behind the test.
    """

    name: str
    null: str
    statistic: float = np.nan
    pvalue: float = np.nan
    df: int = 0
    table: pd.DataFrame | None = None

    @classmethod
    def wald(
        cls, name: str, null: str, estimate: Estimate, table: pd.DataFrame | None = None
    ) -> HypothesisTest:
        """Test that all the values of an estimate are zero."""
        statistic, rank = quadratic_form(estimate.values, estimate.covariance)
        if not rank or rank >= estimate.df:
            reason = "Does not apply: too few clusters, or nothing that varies, to test."
            return cls(name, reason, table=table)
        return cls(name, null, statistic, float(tail(statistic, rank, estimate.df)), rank, table)

    def __repr__(self) -> str:
        if np.isnan(self.statistic):
            lines = [self.name, textwrap.fill(self.null, 78)]
        else:
            result = f"Statistic = {self.statistic:.3f}, df = {self.df}, p = {self.pvalue:.4f}"
            lines = [self.name, textwrap.fill(f"H0: {self.null}", 78), result]
        if self.table is not None:
            lines += ["", self.table.to_string(float_format="{:.4g}".format)]
        return "\n".join(lines)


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
        return special.chdtrc(restrictions, statistic)
    denominator = df - restrictions + 1
    return special.fdtrc(restrictions, denominator, statistic * denominator / (df * restrictions))


def critical_value(alpha: float, restrictions: int, df: float) -> float:
    """Give the Wald statistic whose p-value is `alpha`."""
    if np.isinf(df):
        return float(special.chdtri(restrictions, alpha))
    denominator = df - restrictions + 1
    return float(
        special.fdtri(restrictions, denominator, 1 - alpha) * df * restrictions / denominator
    )
