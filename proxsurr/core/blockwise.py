"""Thousands of estimates, whose joint covariance is made only for those that are asked about."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.cached import cached_property
from proxsurr.core.estimate import Estimate, Marginals
from proxsurr.core.inference import Inference
from proxsurr.core.inversion import Intervals
from proxsurr.core.testing import Test

Cases = tuple[int, ...]


class Blockwise:
    """What an `Inference` offers, for values that each belong to one of many cases.

    `owners` has each value's case, in order, or -1 for a value that is NaN. `joint` gives the
    values of any cases in turn. Each value's own figures come from the one of `batches` that has
    its case.
    """

    def __init__(
        self, owners: Positions, joint: Callable[[Cases], Inference], batches: Sequence[Cases]
    ) -> None:
        self._owners, self._joint, self._known = owners, joint, owners >= 0
        self._blocks = list(map(joint, batches))
        parts = [block.estimate for block in self._blocks]
        self.estimate = Marginals(
            self._spread([part.values for part in parts]),
            self._spread([part.errors for part in parts]),
            self._spread([part.dfs for part in parts]),
        )

    @property
    def tests(self) -> list[Test]:
        """The tests of all batches."""
        return [test for block in self._blocks for test in block.tests]

    @property
    def skewed(self) -> Mask:
        """Which values have sets that are stretched."""
        return self._spread([block.skewed for block in self._blocks]) == 1

    @cached_property
    def pvalues(self) -> Floats:
        """Each value's p-value for zero."""
        return self._spread([block.pvalues for block in self._blocks])

    def sets(self, alpha: float) -> list[Intervals]:
        """Give each value's confidence set."""
        found = (pieces for block in self._blocks for pieces in block.sets(alpha))
        return [next(found) if known else ((np.nan, np.nan),) for known in self._known]

    def table(self, alpha: float = 0.05) -> dict[str, Floats]:
        """Give the columns of every results table."""
        tables = [block.table(alpha) for block in self._blocks]
        return {name: self._spread([table[name] for table in tables]) for name in tables[0]}

    def take(self, which: Positions) -> Inference:
        """Give some of the values jointly."""
        known = self._known[which]
        if not known.any():
            nothing = np.full(len(which), np.nan)
            return Inference(Estimate(nothing, np.outer(nothing, nothing), nothing))
        cases = np.unique(self._owners[which[known]])
        places = np.searchsorted(np.flatnonzero(np.isin(self._owners, cases)), which[known])
        found = self._joint(tuple(cases.tolist())).take(places)
        return found if known.all() else found.embedded(known)

    def combine(self, weights: Floats) -> Inference:
        """Take linear combinations (q, p) of the values."""
        used = np.flatnonzero(weights.any(axis=0)) if weights.any() else np.arange(1)
        return self.take(used).combine(weights[:, used])

    def _spread(self, parts: list[Floats]) -> Floats:
        whole = np.full(len(self._owners), np.nan)
        whole[self._known] = np.concatenate(parts)
        return whole


Tested = Inference | Blockwise
