"""An estimate together with the tests that give its p-values and intervals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.cached import cached_property
from proxsurr.core.estimate import Estimate, Wald
from proxsurr.core.inversion import WHOLE_LINE, Intervals, hulls, union
from proxsurr.errors import check_share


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
class Inference:
    """An estimate whose sets hold whatever any of `tests` accepts; with none, the Wald test."""

    estimate: Estimate
    tests: Sequence[Test] = ()

    def combine(self, weights: Floats) -> Inference:
        """Take linear combinations (q, p) of the values."""
        if np.array_equal(weights, np.eye(len(self.estimate.values))):
            return self
        return Inference(
            self.estimate.combine(weights), [test.combine(weights) for test in self.tests]
        )

    def take(self, which: slice | Positions) -> Inference:
        """Keep some of the values."""
        identity = np.eye(len(self.estimate.values))
        if np.array_equal(chosen := identity[which], identity):
            return self
        return Inference(self.estimate.take(which), [test.combine(chosen) for test in self.tests])

    def embedded(self, known: Mask) -> Inference:
        """Put the values where `known` is true, and NaN with no test elsewhere."""
        found = self.combine(np.eye(len(known))[:, known])
        estimate = found.estimate.without_errors(~known)
        values, dfs = (np.where(known, part, np.nan) for part in (estimate.values, estimate.dfs))
        return Inference(replace(estimate, values=values, dfs=dfs), found.tests)

    def pvalues_at(self, which: int, nulls: Floats) -> Floats:
        """Test that one value equals each of some nulls."""
        weights, alone = np.ones((len(nulls), 1, 1)), self.take(np.array([which]))
        tests = alone.tests if self.tests and alone.estimate.errors[0] > 0 else [alone.estimate]
        return np.max([test.pvalues(weights, nulls[:, None]) for test in tests], axis=0)

    @cached_property
    def pvalues(self) -> Floats:
        """Each value's p-value for zero."""
        pvalues, count = self.estimate.table()["pvalue"], len(self._tested)
        if count:
            nulls = np.eye(count)[:, None], np.zeros((count, 1))
            pvalues[self._tested] = np.max([test.pvalues(*nulls) for test in self._tests], axis=0)
        return pvalues

    def sets(self, alpha: float) -> list[Intervals]:
        """Give each value's confidence set."""
        check_share("alpha", alpha)
        if alpha not in self._sets:
            hints = self.estimate.ends(alpha)
            sets: list[Intervals] = [((low, high),) for low, high in hints.tolist()]
            by_test = [test.sets(alpha, hints[self._tested]) for test in self._tests]
            for which, *found in zip(self._tested, *by_test, strict=True):
                sets[which] = union(found)
            self._sets[alpha] = sets
        return self._sets[alpha]

    def table(self, alpha: float = 0.05) -> dict[str, Floats]:
        """Give the columns of every results table. The interval is the set's hull."""
        table = self.estimate.table(alpha)
        if not self.tests:
            return table
        low, high = hulls(self.sets(alpha)).T
        return table | {"pvalue": self.pvalues, "ci_lower": low, "ci_upper": high}

    def wald(self, null: Floats | float = 0.0) -> Wald:
        """Give the Wald statistic of all the values at once, with the tests' p-value."""
        wald, size = self.estimate.wald(null), len(self.estimate.values)
        if not self.tests or not wald.restrictions:
            return wald
        # Restrictions that repeat others are left out.
        scale = self.estimate.errors + 1e-300
        correlations = self.estimate.covariance / scale / scale[:, None]
        kept = scipy.linalg.qr(correlations, pivoting=True)[2][: wald.restrictions]
        given = np.eye(size)[None, kept], (null + np.zeros(size))[None, kept]
        return wald._replace(pvalue=float(np.max([test.pvalues(*given) for test in self.tests])))

    @cached_property
    def _sets(self) -> dict[float, list[Intervals]]:
        return {}

    @cached_property
    def _tested(self) -> Positions:
        """The values that the tests are for. One with no standard error has only its Wald test."""
        return np.flatnonzero(self.estimate.errors > 0) if self.tests else np.arange(0)

    @cached_property
    def _tests(self) -> Sequence[Test]:
        return self.take(self._tested).tests if len(self._tested) else ()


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
        moved = theirs.values + (nulls.ravel() - ours.values) * theirs.errors / ours.errors
        return self.test.pvalues(weights, moved.reshape(nulls.shape))

    def sets(self, alpha: float, hints: Floats) -> list[Intervals]:  # noqa: D102
        ours, theirs = self.estimate.values, self.other.values
        ratios = self.estimate.errors / self.other.errors
        found = self.test.sets(alpha, theirs[:, None] + (hints - ours[:, None]) / ratios[:, None])
        return [
            tuple(map(tuple, (centre + (np.array(pieces) - other) * ratio).tolist()))
            for pieces, centre, other, ratio in zip(found, ours, theirs, ratios, strict=True)
        ]
