"""An estimate together with the tests that give its p-values and intervals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.cached import cached_property
from proxsurr.core.estimate import Estimate, Wald, quadratic_form
from proxsurr.core.inversion import Intervals, hulls, union
from proxsurr.core.testing import BesideProduct, Stretched, Test
from proxsurr.errors import check_share

_FEWEST_SPARE_DF = 2


@dataclass(frozen=True, eq=False)
class Inference:
    """An estimate whose sets hold whatever any of `tests` accepts; with none, the Wald test.

    The sets are stretched for the estimate's skew, unless the tests have `allowed_for_skew`.
    """

    estimate: Estimate
    tests: Sequence[Test] = ()
    allowed_for_skew: bool = False

    @classmethod
    def covering(cls, estimates: Sequence[Estimate]) -> Inference:
        """Report the first estimate, with a set that holds every estimate's Wald interval."""
        return cls(estimates[0], estimates if len(estimates) > 1 else [])

    @classmethod
    def joined(cls, each: Sequence[Inference]) -> Inference:
        """Report the first one's estimate, with a set that holds what any of their tests accept."""
        tests = [test for own in each for test in own.stretched]
        return each[0] if len(each) == 1 else cls(each[0].estimate, tests, allowed_for_skew=True)

    def beside_product(self, like: Inference) -> Inference:
        """Stretch the sets as far as those of `like` values are, if their index is imprecise."""
        borrowed = (test.product for test in like.tests if isinstance(test, BesideProduct))
        test = BesideProduct(self.estimate, next(borrowed, like.estimate))
        if not (test.factors > 1).any():
            return self
        return Inference(self.estimate, [*self.stretched, test], allowed_for_skew=True)

    @property
    def stretched(self) -> Sequence[Test]:
        """The tests that give the sets, or the Wald test. They hold for any combination."""
        tests: Sequence[Test] = self.tests or [self.estimate]
        if self.allowed_for_skew or self.estimate.skews is None:
            return tests
        return [Stretched(test, self.estimate) for test in tests]

    @property
    def skewed(self) -> Mask:
        """Which values have sets that are stretched."""
        found = np.zeros(len(self.estimate.values), dtype=bool)
        for test in self.stretched:
            if isinstance(test, Stretched | BesideProduct):
                found |= (test.factors != 1).any(axis=1)
        return found

    def combine(self, weights: Floats) -> Inference:
        """Take linear combinations (q, p) of the values."""
        if np.array_equal(weights, np.eye(len(self.estimate.values))):
            return self
        tests = [test.combine(weights) for test in self.tests]
        return replace(self, estimate=self.estimate.combine(weights), tests=tests)

    def take(self, which: slice | Positions) -> Inference:
        """Keep some of the values."""
        identity = np.eye(len(self.estimate.values))
        if np.array_equal(chosen := identity[which], identity):
            return self
        tests = [test.combine(chosen) for test in self.tests]
        return replace(self, estimate=self.estimate.take(which), tests=tests)

    def embedded(self, known: Mask) -> Inference:
        """Put the values where `known` is true, and NaN with no test elsewhere."""
        found = self.combine(np.eye(len(known))[:, known])
        estimate = found.estimate.without_errors(~known)
        values, dfs = (np.where(known, part, np.nan) for part in (estimate.values, estimate.dfs))
        return replace(found, estimate=replace(estimate, values=values, dfs=dfs))

    def pvalues_at(self, which: int, nulls: Floats) -> Floats:
        """Test that one value equals each of some nulls."""
        weights, alone = np.ones((len(nulls), 1, 1)), self.take(np.array([which]))
        tests = alone.stretched if alone.estimate.errors[0] > 0 else [alone.estimate]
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
        if self._plain:
            return table
        low, high = hulls(self.sets(alpha)).T
        return table | {"pvalue": self.pvalues, "ci_lower": low, "ci_upper": high}

    @property
    def by_bonferroni(self) -> bool:
        """Whether Hotelling's test of all the values has next to no degrees of freedom left."""
        estimate, size = self.estimate, len(self.estimate.values)
        if size == 1 or not estimate.corrected:
            return False
        if not 0 < estimate.joint_df < size + _FEWEST_SPARE_DF:
            return False
        return quadratic_form(estimate.values, estimate.covariance)[1] == size

    def wald(self, null: Floats | float = 0.0) -> Wald:
        """Give the Wald statistic of all the values at once, with the tests' p-value."""
        size = len(self.estimate.values)
        nulls = null + np.zeros(size)
        if self.by_bonferroni:
            statistic, _ = quadratic_form(self.estimate.values - nulls, self.estimate.covariance)
            least = min(self.pvalues_at(which, nulls[[which]])[0] for which in range(size))
            return Wald(statistic, size, float(min(size * least, 1)))
        wald = self.estimate.wald(null)
        if self._plain or not wald.restrictions:
            return wald
        # Restrictions that repeat others are left out.
        scale = self.estimate.errors + 1e-300
        correlations = self.estimate.covariance / scale / scale[:, None]
        kept = scipy.linalg.qr(correlations, pivoting=True)[2][: wald.restrictions]
        given = np.eye(size)[None, kept], nulls[None, kept]
        # A test with too few degrees of freedom for so many restrictions rejects nothing.
        pvalues = np.nan_to_num([test.pvalues(*given) for test in self.stretched], nan=1)
        return wald._replace(pvalue=float(pvalues.max()))

    @property
    def _plain(self) -> bool:
        return not self.tests and not self.skewed.any()

    @cached_property
    def _sets(self) -> dict[float, list[Intervals]]:
        return {}

    @cached_property
    def _tested(self) -> Positions:
        """The values that the tests are for. One with no standard error has only its Wald test."""
        return np.arange(0) if self._plain else np.flatnonzero(self.estimate.errors > 0)

    @cached_property
    def _tests(self) -> Sequence[Test]:
        return self.take(self._tested).stretched if len(self._tested) else ()
