"""What a test of some values offers, and the tests that are made from others."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.estimate import Estimate, Marginals, critical_value
from proxsurr.core.inversion import WHOLE_LINE, Intervals, union

_LEAST_FACTOR = 0.1
_PROBE = 6  # In standard errors. No weak-proxy test with an F under 36 reaches that.


class Test(Protocol):
    """A test of linear restrictions on p values. An `Estimate` is its own Wald test."""

    @property
    def best(self) -> Floats:
        """The values (p,) that it favours most."""

    def combine(self, weights: Floats) -> Test:
        """Give the test of linear combinations (q, p) of the values."""

    def pvalues(self, weights: Floats, nulls: Floats) -> Floats:
        """Test n nulls, each that `weights` (q, p) @ values equals its `nulls` (q,)."""

    def sets(self, alpha: float, hints: Floats) -> list[Intervals]:
        """Collect what it does not reject of each value. `hints` (p, 2) are Wald's intervals."""


@dataclass(frozen=True, eq=False)
class Unbounded:
    """The test that rejects nothing, where the data support no other."""

    best: Floats

    def combine(self, weights: Floats) -> Test:  # noqa: D102
        return Unbounded(weights @ self.best)

    def pvalues(self, weights: Floats, nulls: Floats) -> Floats:  # noqa: D102
        return np.ones(len(nulls))

    def sets(self, alpha: float, hints: Floats) -> list[Intervals]:  # noqa: D102
        return [WHOLE_LINE] * len(hints)


@dataclass(frozen=True, eq=False)
class Borrowed:
    """The shape of another estimator's test, in standard errors around an `estimate` of our own."""

    estimate: Estimate
    other: Estimate
    test: Test

    @property
    def best(self) -> Floats:  # noqa: D102
        return self.estimate.values

    def combine(self, weights: Floats) -> Test:  # noqa: D102
        parts = self.estimate.combine(weights), self.other.combine(weights)
        return Borrowed(*parts, self.test.combine(weights))

    def pvalues(self, weights: Floats, nulls: Floats) -> Floats:  # noqa: D102
        flat = weights.reshape(nulls.size, -1)
        ours, theirs = self.estimate.combine(flat), self.other.combine(flat)
        moved = theirs.values + (nulls.ravel() - ours.values) / _ratios(ours, theirs)
        return self.test.pvalues(weights, moved.reshape(nulls.shape))

    def sets(self, alpha: float, hints: Floats) -> list[Intervals]:  # noqa: D102
        ours, theirs = self.estimate.values, self.other.values
        ratios = _ratios(self.estimate, self.other)
        found = self.test.sets(alpha, theirs[:, None] + (hints - ours[:, None]) / ratios[:, None])
        return [
            tuple(map(tuple, (centre + (np.array(pieces) - other) * scale).tolist()))
            for pieces, centre, other, scale in zip(found, ours, theirs, ratios, strict=True)
        ]


def _ratios(ours: Estimate, theirs: Estimate) -> Floats:
    """Give our standard errors over theirs, (p,).

    A floor that only they have found would make that ratio small, and shorten our sets. So it is
    at least the ratio before any floors, or one if that is less.
    """
    own, other = (np.maximum(each.errors**2 - each.raised, 0) for each in (ours, theirs))
    return np.maximum(ours.errors / theirs.errors, np.sqrt(np.minimum(ratio(own, other, 0), 1)))


@dataclass(frozen=True, eq=False)
class Stretched:
    """A `test` whose sets are stretched away from the `estimate`, or drawn towards it.

    On each side, the factor is sqrt(1 + s / V), for the estimate's variance V and its `skews` s.
    A stretched set also keeps what it held. A test of several restrictions is left as it is.
    """

    test: Test
    estimate: Estimate

    @property
    def best(self) -> Floats:  # noqa: D102
        return self.test.best

    def combine(self, weights: Floats) -> Test:  # noqa: D102
        estimate = self.estimate.combine(weights)
        test = estimate if self.test is self.estimate else self.test.combine(weights)
        return Stretched(test, estimate)

    def pvalues(self, weights: Floats, nulls: Floats) -> Floats:  # noqa: D102
        if nulls.shape[1] > 1:
            return self.test.pvalues(weights, nulls)
        estimate = self.estimate.combine(weights[:, 0])
        gaps = nulls[:, 0] - estimate.values
        factors = self._allowed(weights, estimate)[np.arange(len(gaps)), 1 * (gaps > 0)]
        if self.test is self.estimate:  # Wald's test accepts the nearer null if it does either.
            return Marginals(gaps / factors, estimate.errors, estimate.dfs).table()["pvalue"]
        moved, longer = (estimate.values + gaps / factors)[:, None], factors > 1
        both = self.test.pvalues(np.r_[weights, weights[longer]], np.r_[moved, nulls[longer]])
        found, unmoved = np.split(both, [len(nulls)])
        found[longer] = np.maximum(found[longer], unmoved)
        return found

    def sets(self, alpha: float, hints: Floats) -> list[Intervals]:  # noqa: D102
        sets = self.test.sets(alpha, hints)
        for which, factors in enumerate(self._allowed(np.eye(len(sets))[:, None], self.estimate)):
            if (factors != 1).any():
                centre = self.estimate.values[which]
                gaps = np.array(sets[which]) - centre
                by_end = factors[1 * (gaps > 0)]
                both = centre + gaps * np.array([by_end, np.minimum(by_end, 1)])
                sets[which] = union(tuple(map(tuple, ends)) for ends in both.tolist())
        return sets

    @property
    def factors(self) -> Floats:
        """The estimate's factor below each value and above it, (p, 2)."""
        return _factors(self.estimate)

    def _allowed(self, weights: Floats, estimate: Estimate) -> Floats:
        """Give the factors (n, 2) of the `estimate` of some `weights` (n, 1, p), for this test.

        Those under one come from Wald's variance. So they rise by half of any gap between this
        test's t statistic and Wald's, far out on either side. Weak proxies and a second regression
        leave such a gap.
        """
        factors = _factors(estimate)
        which = np.flatnonzero((factors < 1).any(axis=1))
        if self.test is self.estimate or not len(which):
            return factors
        nulls = estimate.values[which] + np.outer([-_PROBE, _PROBE], estimate.errors[which])
        found = self.test.pvalues(np.tile(weights[which], (2, 1, 1)), nulls.reshape(-1, 1))
        statistics = critical_value(found.reshape(2, -1), estimate.dfs[which])
        gaps = np.abs(statistics - _PROBE).max(axis=0)
        raised = np.fmin(factors[which] + gaps[:, None] / 2, 1)
        factors[which] = np.maximum(factors[which], raised)
        return factors


@dataclass(frozen=True, eq=False)
class BesideProduct:
    """Wald's test of an `estimate`, stretched as that of a like `product` is for its index.

    It accepts nothing on a side that has no such stretch, which is left to the other tests.
    """

    estimate: Estimate
    product: Estimate

    @property
    def best(self) -> Floats:  # noqa: D102
        return self.estimate.values

    def combine(self, weights: Floats) -> BesideProduct:  # noqa: D102
        return BesideProduct(self.estimate.combine(weights), self.product.combine(weights))

    def pvalues(self, weights: Floats, nulls: Floats) -> Floats:  # noqa: D102
        if nulls.shape[1] > 1:
            return np.zeros(len(nulls))
        own = self.combine(weights[:, 0])
        gaps = nulls[:, 0] - own.estimate.values
        factors = own.factors[np.arange(len(gaps)), 1 * (gaps > 0)]
        table = Marginals(gaps / factors, own.estimate.errors, own.estimate.dfs).table()
        return np.where(factors > 1, table["pvalue"], 0)

    def sets(self, alpha: float, hints: Floats) -> list[Intervals]:  # noqa: D102
        centres, factors = self.estimate.values[:, None], self.factors
        ends = np.where(factors > 1, centres + (hints - centres) * factors, centres).tolist()
        return [((low, high),) if low < high else () for low, high in ends]

    @property
    def factors(self) -> Floats:
        """The stretch below each value and above it, (p, 2)."""
        sandwich = self.product.sandwich
        added = np.zeros((len(self.best), 2)) if sandwich is None else sandwich.for_product
        return _factors(replace(self.product, skews=added))


def _factors(estimate: Estimate) -> Floats:
    """Give each value's factor below it and above it, (p, 2)."""
    skews = np.zeros((len(estimate.values), 2)) if estimate.skews is None else estimate.skews
    return stretch(skews, estimate.errors)


def stretch(skews: Floats, errors: Floats) -> Floats:
    """Give sqrt(1 + s / V), (p, 2), for the `skews` s and standard `errors` (p,)."""
    return np.sqrt(np.maximum(1 + ratio(skews, errors[:, None] ** 2, 0), _LEAST_FACTOR**2))
