"""Values with their covariance, and their Wald tests."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Positions
from proxsurr.errors import check_share


class Wald(NamedTuple):
    """A test of some `restrictions`, with NaN where it cannot be made."""

    statistic: float = np.nan
    restrictions: int = 0
    pvalue: float = np.nan


@dataclass(frozen=True, eq=False)
class Estimate:
    """Values (p,), their covariance, and each one's degrees of freedom (infinite if normal)."""

    values: Floats
    covariance: Floats
    dfs: Floats

    @property
    def errors(self) -> Floats:
        """The standard errors."""
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))

    def combine(self, weights: Floats) -> Estimate:
        """Take linear combinations (q, p). One that uses a value with no error gets none."""
        used, unknown = weights != 0, np.isnan(np.diag(self.covariance))
        covariance = weights @ np.nan_to_num(self.covariance) @ weights.T
        dfs = np.where(used, self.dfs, self.dfs.max()).min(axis=1)
        combined = Estimate(weights @ self.values, covariance, dfs)
        return combined.without_errors(used[:, unknown].any(axis=1))

    def take(self, which: slice | Positions) -> Estimate:
        """Keep some of the values."""
        return Estimate(self.values[which], self.covariance[which][:, which], self.dfs[which])

    def without_errors(self, which: slice | Floats) -> Estimate:
        """Mark the standard errors of some values as unknown."""
        covariance = self.covariance.copy()
        covariance[which], covariance[:, which] = np.nan, np.nan
        return Estimate(self.values, covariance, self.dfs)

    def table(self, alpha: float = 0.05) -> dict[str, Floats]:
        """Give the columns of every results table."""
        return _table(self.values, self.errors, self.dfs, alpha)

    def table_at(self, terms: Floats, offset: Floats | float, alpha: float) -> dict[str, Floats]:
        """Give the `table` of terms (n, p) @ values + offset, without their joint covariance."""
        errors = np.sqrt(np.maximum(np.sum((terms @ self.covariance) * terms, axis=1), 0))
        return _table(terms @ self.values + offset, errors, self.dfs.min(), alpha)

    def wald(self, null: Floats | float = 0.0) -> Wald:
        """Test all the values at once. Restrictions that repeat others count once."""
        statistic, rank = quadratic_form(self.values - null, self.covariance)
        df = self.dfs.min()
        if not 0 < rank < df + 1:
            return Wald()
        return Wald(statistic, rank, float(tail(statistic, rank, df)))


def _table(values: Floats, errors: Floats, dfs: Floats, alpha: float) -> dict[str, Floats]:
    """Give each value's t statistic, two-sided p-value and interval."""
    check_share("alpha", alpha)
    with np.errstate(divide="ignore", invalid="ignore"):
        tvalues = values / errors
    margin = np.sqrt(critical_value(alpha, 1, dfs)) * errors
    return {
        "estimate": values,
        "se": errors,
        "tvalue": tvalues,
        "pvalue": tail(tvalues**2, 1, dfs),
        "ci_lower": values - margin,
        "ci_upper": values + margin,
    }


def quadratic_form(values: Floats, covariance: Floats) -> tuple[float, int]:
    """Give values' pinv(covariance) values, and the covariance's rank."""
    varies = np.diag(covariance) > 0
    scale = np.sqrt(np.diag(covariance)[varies])
    spectrum, axes = np.linalg.eigh(covariance[np.ix_(varies, varies)] / np.outer(scale, scale))
    kept = spectrum > 1e-10
    rotated = (values[varies] / scale) @ axes[:, kept]
    return float(np.sum(rotated**2 / spectrum[kept])), int(kept.sum())


def tail(statistic: float | Floats, restrictions: int, df: float | Floats) -> Floats:
    """Give the p-value of Hotelling's T^2 = F(q, df - q + 1) q df / (df - q + 1), or chi^2(q)."""
    statistic, left = np.maximum(statistic, 0), df - restrictions + 1
    with np.errstate(invalid="ignore"):
        hotelling = scipy.special.fdtrc(restrictions, left, statistic * left / (df * restrictions))
    return np.where(np.isinf(df), scipy.special.chdtrc(restrictions, statistic), hotelling)


def critical_value(alpha: float, restrictions: int, df: float | Floats) -> Floats:
    """Give the statistic whose `tail` is `alpha`."""
    left = df - restrictions + 1
    with np.errstate(invalid="ignore"):
        hotelling = scipy.special.fdtri(restrictions, left, 1 - alpha) * df * restrictions / left
    return np.where(np.isinf(df), scipy.special.chdtri(restrictions, alpha), hotelling)
