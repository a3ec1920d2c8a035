"""Values with their covariance, and their Wald tests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.cached import cached_property
from proxsurr.core.inversion import Intervals
from proxsurr.core.sandwich import Sandwich, welch
from proxsurr.errors import check_share


class Wald(NamedTuple):
    """A test of some `restrictions`, with NaN where it cannot be made."""

    statistic: float = np.nan
    restrictions: int = 0
    pvalue: float = np.nan


class Marginals(NamedTuple):
    """What an `Estimate` says of each value alone."""

    values: Floats
    errors: Floats
    dfs: Floats

    def table(self, alpha: float = 0.05) -> dict[str, Floats]:
        """Give the columns of every results table."""
        return _table(*self, alpha)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Values (p,), their covariance, and each one's degrees of freedom.

    Those are infinite for the normal, and zero where the data support no finite interval. With a
    `sandwich`, each combination gets its own correction. For skewed errors or products, `skews`
    (p, 2) has the variance to add for a null below each value, and for one above it.

    A cross-fit's estimate keeps its corrected `repeats`, so that each combination can be `pooled`
    anew by their `middle`, the median or the mean. A repeat's values are its gaps to these.
    """

    values: Floats
    covariance: Floats
    dfs: Floats
    sandwich: Sandwich | None = None
    skews: Floats | None = None
    repeats: Sequence[Estimate] = ()
    middle: Callable[..., Floats] = np.median

    @classmethod
    def of(cls, values: Floats, sandwich: Sandwich) -> Estimate:
        """Take the covariance and degrees of freedom from a corrected sandwich."""
        return cls(values, sandwich.covariance, sandwich.dfs, sandwich, sandwich.skews)

    @classmethod
    def pooled(
        cls, values: Floats, repeats: Sequence[Estimate], middle: Callable[..., Floats]
    ) -> Estimate:
        """Give each value the middle of the repeats' variances plus their squared gaps."""
        gaps = np.array([own.values for own in repeats])
        covariances = np.array([own.covariance for own in repeats])
        covariances += gaps[:, :, None] * gaps[:, None, :]
        # Medians entry by entry need not make a covariance matrix, so correlations are averaged.
        mean = covariances.mean(axis=0)
        with np.errstate(invalid="ignore"):
            ratio = middle(np.diagonal(covariances, axis1=1, axis2=2), axis=0) / np.diag(mean)
        scale = np.sqrt(np.where(np.diag(mean) == 0, 0, ratio))
        dfs = np.quantile([own.dfs for own in repeats], 0.5, axis=0, method="lower")
        skews, none = None, np.zeros((len(values), 2))
        if any(own.skews is not None for own in repeats):
            skews = middle([none if own.skews is None else own.skews for own in repeats], axis=0)
        corrected = [own for own in repeats if own.sandwich is not None]
        return cls(values, mean * np.outer(scale, scale), dfs, None, skews, corrected, middle)

    @property
    def best(self) -> Floats:
        """The values that the Wald test favours most."""
        return self.values

    @property
    def corrected(self) -> bool:
        """Whether each combination gets its own correction and degrees of freedom."""
        return self.sandwich is not None or bool(self.repeats)

    @property
    def errors(self) -> Floats:
        """The standard errors."""
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))

    @property
    def raised(self) -> Floats:
        """What the floors add to each value's variance."""
        if self.repeats:
            return self.middle([own.raised for own in self.repeats], axis=0)
        return np.zeros(len(self.values)) if self.sandwich is None else self.sandwich.raised

    def combine(self, weights: Floats) -> Estimate:
        """Take linear combinations (q, p). One that uses a value with no error gets none."""
        used, unknown = weights != 0, np.isnan(np.diag(self.covariance))
        if weights.size and (used.sum(axis=1) == 1).all() and (weights[used] == 1).all():
            return self.take(used.argmax(axis=1))
        values = weights @ np.nan_to_num(self.values)
        values[used[:, np.isnan(self.values)].any(axis=1)] = np.nan
        if self.sandwich is not None:
            combined = Estimate.of(values, self.sandwich.combine(weights))
        elif self.repeats:
            repeats = [own.combine(weights) for own in self.repeats]
            combined = Estimate.pooled(values, repeats, self.middle)
        else:
            covariance = weights @ np.nan_to_num(self.covariance) @ weights.T
            dfs = np.where(used, self.dfs, self.dfs.max()).min(axis=1)
            combined = Estimate(values, covariance, dfs)
        return combined.without_errors(used[:, unknown].any(axis=1)) if unknown.any() else combined

    def take(self, which: slice | Positions) -> Estimate:
        """Keep some of the values."""
        covariance = self.covariance[which][:, which]
        sandwich = self.sandwich and self.sandwich.take(which)
        skews = None if self.skews is None else self.skews[which]
        repeats = [own.take(which) for own in self.repeats]
        values, dfs = self.values[which], self.dfs[which]
        return Estimate(values, covariance, dfs, sandwich, skews, repeats, self.middle)

    def without_errors(self, which: slice | Floats) -> Estimate:
        """Mark the standard errors of some values as unknown."""
        covariance = self.covariance.copy()
        covariance[which], covariance[:, which] = np.nan, np.nan
        return replace(self, covariance=covariance)

    def pvalues(self, weights: Floats, nulls: Floats) -> Floats:
        """Test n nulls, each that `weights` (q, p) @ values equals its `nulls` (q,)."""
        if nulls.shape[1] > 1:
            return np.array(
                [self.combine(w).wald(q).pvalue for w, q in zip(weights, nulls, strict=True)]
            )
        combined = self.combine(weights[:, 0])
        return _table(combined.values - nulls[:, 0], combined.errors, combined.dfs, 0.05)["pvalue"]

    def sets(self, alpha: float, hints: Floats) -> list[Intervals]:
        """Give each value's Wald interval."""
        return [((low, high),) for low, high in self.ends(alpha).tolist()]

    def ends(self, alpha: float) -> Floats:
        """Give the ends of those intervals, (p, 2)."""
        table = self.table(alpha)
        return np.column_stack([table["ci_lower"], table["ci_upper"]])

    def table(self, alpha: float = 0.05) -> dict[str, Floats]:
        """Give the columns of every results table."""
        return _table(self.values, self.errors, self.dfs, alpha)

    @cached_property
    def joint_df(self) -> float:
        """The degrees of freedom of Hotelling's test of all the values."""
        if not self.corrected or len(self.values) == 1 or not self.dfs.all():
            return float(self.dfs.min())
        if self.sandwich is None:
            return float(np.quantile([own.joint_df for own in self.repeats], 0.5, method="lower"))
        contrasts = _whitening(self.covariance)
        dfs = replace(self.sandwich.combine(contrasts), jointly=len(contrasts)).dfs
        with np.errstate(divide="ignore"):
            return float(len(dfs) / np.sum(1 / np.maximum(dfs, 1))) if len(dfs) else np.inf

    def can_test(self, null: Floats) -> bool:
        """Say whether the values differ from a null only in directions in which they vary."""
        gaps, whitening = self.values - null, _whitening(self.covariance)
        explained = self.covariance @ whitening.T @ whitening @ gaps
        return bool((np.abs(gaps - explained) <= 1e-4 * (self.errors + np.abs(gaps))).all())

    def wald(self, null: Floats | float = 0.0) -> Wald:
        """Test all the values at once. Restrictions that repeat others count once."""
        statistic, rank = quadratic_form(self.values - null, self.covariance)
        df = self.joint_df
        if not rank or 0 < df <= rank - 1:
            return Wald()
        return Wald(statistic, rank, float(tail(statistic, rank, df)))


def _table(values: Floats, errors: Floats, dfs: Floats, alpha: float) -> dict[str, Floats]:
    """Give each value's t statistic, two-sided p-value and interval."""
    check_share("alpha", alpha)
    with np.errstate(divide="ignore", invalid="ignore"):
        tvalues = values / errors
        margin = critical_value(alpha, dfs) * errors
    margin[(dfs == 0) & (errors == 0)] = np.inf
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
    whitened = _whitening(covariance) @ values
    return float(whitened @ whitened), len(whitened)


def _whitening(covariance: Floats) -> Floats:
    """Give (rank, p) combinations whose covariance is the identity."""
    varies = np.diag(covariance) > 0
    scale = np.sqrt(np.diag(covariance)[varies])
    spectrum, axes = np.linalg.eigh(covariance[np.ix_(varies, varies)] / np.outer(scale, scale))
    kept = spectrum > 1e-10
    return (axes[:, kept] / np.sqrt(spectrum[kept])).T / scale @ np.eye(len(varies))[varies]


def hotelling_f(
    statistic: float | Floats, restrictions: int | Floats, df: float | Floats
) -> tuple[Floats, Floats]:
    """Give Hotelling's T^2 as F(q, df - q + 1), and those last degrees of freedom."""
    left = np.maximum(df - restrictions + 1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return statistic * np.where(df, left / df, 1) / restrictions, left


def tail(statistic: float | Floats, restrictions: int | Floats, df: float | Floats) -> Floats:
    """Give the p-value of Hotelling's T^2, which is chi^2(q) for infinite degrees of freedom."""
    statistic = np.maximum(statistic, 0)
    if np.isinf(df).all():
        return scipy.special.chdtrc(restrictions, statistic)
    scaled, left = hotelling_f(statistic, restrictions, df)
    hotelling = scipy.special.fdtrc(restrictions, left, scaled)
    found = np.where(np.isinf(df), scipy.special.chdtrc(restrictions, statistic), hotelling)
    return np.where((left <= 0) & ~np.isnan(statistic), 1.0, found)


def critical_value(alpha: float | Floats, df: float | Floats) -> Floats:
    """Give the two-sided critical value of Student's t."""
    student = np.where(np.equal(df, 0), np.inf, -scipy.special.stdtrit(df, alpha / 2))
    return np.where(np.isinf(df), -scipy.special.ndtri(alpha / 2), student)


def critical_of_sum(alpha: float, variances: Sequence[Any], dfs: Sequence[Any]) -> Floats:
    """Give t's critical value, with Welch's degrees of freedom for a sum of `variances` (n,)."""
    parts, each_df = (
        np.array(np.broadcast_arrays(*np.atleast_1d(*own))) for own in (variances, dfs)
    )
    return critical_value(alpha, welch(parts, parts * np.sqrt(2 / np.maximum(each_df, 1))))
