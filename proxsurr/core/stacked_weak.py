"""The weak-proxy test of restrictions that span several outcomes' bridges.

Each bridge has its own coefficients for the proxies. Stacked, they are one bridge whose proxies and
instruments are all of theirs, in which a proxy's equation is zero for the other outcomes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.estimate import Estimate
from proxsurr.core.inversion import Intervals
from proxsurr.core.testing import Test, Unbounded
from proxsurr.core.weak import WeakProxyTest


class Member(NamedTuple):
    """Where one outcome's `slopes` (equations, L) and `values` (equations, p) are in an estimate.

    It has no slopes if they support no test.
    """

    slopes: Positions | None
    values: Positions


@dataclass(frozen=True, eq=False)
class StackedTest:
    """The test of `weights` @ (each member's values in turn), from the members that it involves."""

    joint: Estimate
    members: list[Member]
    weights: Floats

    @property
    def best(self) -> Floats:  # noqa: D102
        return self._test(self.weights).best

    def combine(self, weights: Floats) -> Test:  # noqa: D102
        return replace(self, weights=weights @ self.weights)

    def pvalues(self, weights: Floats, nulls: Floats) -> Floats:  # noqa: D102
        found, mixed = np.zeros(len(nulls)), weights @ self.weights
        for rows in self._alike(mixed):
            used = weights[rows].any(axis=(0, 1))
            test = self._test(self.weights[used])
            found[rows] = test.pvalues(weights[rows][:, :, used], nulls[rows])
        return found

    def sets(self, alpha: float, hints: Floats) -> list[Intervals]:  # noqa: D102
        found: dict[int, Intervals] = {}
        for rows in self._alike(self.weights[:, None]):
            found.update(
                zip(rows, self._test(self.weights[rows]).sets(alpha, hints[rows]), strict=True)
            )
        return [found[row] for row in range(len(found))]

    def _alike(self, weights: Floats) -> list[Positions]:
        """Group n sets of restrictions, (n, q, values), by the members that they involve."""
        starts = np.cumsum([0, *(member.values.shape[1] for member in self.members[:-1])])
        involved = np.logical_or.reduceat(weights.any(axis=1), starts, axis=1)
        return [
            np.flatnonzero((involved == row).all(axis=1)) for row in np.unique(involved, axis=0)
        ]

    def _test(self, weights: Floats) -> Test:
        edges = np.cumsum([member.values.shape[1] for member in self.members])
        pairs = zip(self.members, np.split(weights, edges[:-1], axis=1), strict=True)
        involved = [(member, own) for member, own in pairs if own.any()]
        if any(member.slopes is None for member, _ in involved):
            return Unbounded(
                np.sum([own @ self.joint.values[m.values[0]] for m, own in involved], 0)
            )
        count = sum(len(m.slopes.T) for m, _ in involved if m.slopes is not None)
        equations = 1 + sum(len(member.values) - 1 for member, _ in involved)
        stacked = np.zeros((equations, count + len(weights), len(self.joint.values)))
        first_proxy = first_slope = 0
        for (slopes, values), own in involved:
            assert slopes is not None
            places = first_slope + np.arange(slopes.shape[1])
            unit = self.joint.errors[slopes[0]].mean() or 1.0  # The outcomes' units differ.
            for number, equation in enumerate([0, *(first_proxy + np.arange(1, len(values)))]):
                stacked[equation, places, slopes[number]] = 1 / unit
                stacked[equation, count:, values[number]] = own.T
            first_proxy, first_slope = first_proxy + len(values) - 1, first_slope + len(places)
        estimate = self.joint.combine(stacked.reshape(-1, stacked.shape[2]))
        return WeakProxyTest(estimate, equations, np.ones(count, dtype=bool))
