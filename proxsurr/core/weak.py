"""The subvector Anderson-Rubin test of the effect, and the set that inverts it.

The proxies' coefficients b enter as a direction a = (1, -b), and a trial effect as an angle.
Both ranges are then compact and hold infinity, so no result depends on the range of a grid.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.continuous_updating import Criterion
from proxsurr.core.estimate import Estimate, critical_value, tail
from proxsurr.errors import ProxsurrError, check_share

_ANGLES = 25


class RobustTest:
    """The test, from each equation's instrument slopes followed by its effect."""

    def __init__(self, estimate: Estimate, equations: int) -> None:
        self._estimate = estimate
        means = estimate.values.reshape(equations, -1).T
        size = len(means)
        self.restrictions, self.df = size - equations + 1, estimate.dfs.min()
        if self.df < size:
            raise ProxsurrError(
                f"The weak-proxy set needs more than {size} clusters in each sample, and one has "
                f"{self.df + 1:g}. Cluster on a finer column, or use fewer instruments."
            )
        covariance = estimate.covariance.reshape(equations, size, equations, size)
        # Whitening the equations removes the units of the outcome and the proxies.
        noise = np.einsum("ikjk->ij", covariance[:, :-1, :, :-1]) / (size - 1)
        noise += 1e-14 * np.diag(np.diag(noise) + np.sum(means[:-1] ** 2, axis=0))
        spread = np.sqrt(np.diag(noise))
        whiten = (
            np.linalg.cholesky(np.linalg.inv(noise / np.outer(spread, spread))) / spread[:, None]
        )
        means = means @ whiten
        covariance = np.einsum("ia,ikjl,jb->abkl", whiten, covariance, whiten)
        variance = np.trace(covariance[:, :, -1, -1]) / equations
        reach = np.sqrt(np.sum(means[-1, 1:] ** 2) + variance)
        self._centre, self._scale = means[-1, 0] / whiten[0, 0], reach / whiten[0, 0]
        units = np.r_[np.ones(size - 1), variance**-0.5]
        self._means, self._reach = means * units[:, None], reach * units[-1]
        self._covariance = covariance * np.outer(units, units)
        self._criterion = Criterion(self._covariance)

    def shifted(self, change: Floats) -> RobustTest:
        """Give the test with a change to the outcome's instrument slopes."""
        values = self._estimate.values.copy()
        values[: len(change)] += change
        return RobustTest(replace(self._estimate, values=values), self._means.shape[1])

    def pvalues(self, effects: Floats) -> Floats:
        """Test each trial effect."""
        angles = np.arctan((effects - self._centre) / self._scale)
        return tail(self._statistics(angles)[0], self.restrictions, self.df)

    def intervals(self, alpha: float) -> tuple[tuple[float, float], ...]:
        """Collect the effects that the test does not reject."""
        check_share("alpha", alpha)
        critical = float(critical_value(alpha, self.restrictions, self.df))
        angles, statistics, directions = self._scan(critical)
        accepted = statistics <= critical
        ends = [-np.inf] if accepted[0] else []
        for left, right in pairwise(range(len(angles))):
            if accepted[left] != accepted[right]:
                pair = [left, right]
                crossing = self._crossing(
                    angles[pair], statistics[pair], directions[pair], critical
                )
                ends.append(float(self._centre + self._scale * np.tan(crossing)))
        ends += [np.inf] if accepted[-1] else []
        return tuple(zip(ends[::2], ends[1::2], strict=True))

    def _statistics(self, angles: Floats, starts: Floats | None = None) -> tuple[Floats, Floats]:
        """Minimise over directions, whose first entry is rescaled to keep infinity regular."""
        scales = np.ones((len(angles), self._means.shape[1]))
        scales[:, 0] = np.cos(angles)
        means = self._means * scales[:, None, :]
        means[:, -1, 0] = -np.sin(angles) * self._reach
        return self._criterion.minimise(means, scales, starts)

    @cached_property
    def _best_angle(self) -> float:
        """The trial effect that fits best. The set holds it unless the set is empty."""
        slopes_only = Criterion(self._covariance[:, :, :-1, :-1])
        scales = np.ones((1, self._means.shape[1]))
        (direction,) = slopes_only.minimise(self._means[None, :-1], scales)[1]
        moments = self._means @ direction
        joint = np.einsum("a,b,abkl->kl", direction, direction, self._covariance)
        explained = joint[-1, :-1] @ np.linalg.lstsq(joint[:-1, :-1], moments[:-1], rcond=None)[0]
        gap = self._means[-1, 1:] @ direction[1:] - explained
        return float(np.arctan2(gap * np.sign(direction[0]), self._reach * abs(direction[0])))

    def _scan(self, critical: float) -> tuple[Floats, Floats, Floats]:
        """Evaluate angles, closing in on every peak and dip that might cross the threshold."""
        angles = np.unique(np.r_[np.linspace(-np.pi / 2, np.pi / 2, _ANGLES), self._best_angle])
        statistics, directions = self._statistics(angles)
        for _ in range(8):
            # Both ends are the point at infinity.
            statistics[0] = statistics[-1] = min(statistics[0], statistics[-1])
            distance = np.abs(statistics - critical)[:-1]
            side = (statistics <= critical)[:-1]
            beside = [np.roll(distance, shift) for shift in (1, -1)]
            turning = (
                (side == np.roll(side, 1))
                & (side == np.roll(side, -1))
                & (distance <= np.minimum(*beside))
                & (distance < 4 * (np.maximum(*beside) - distance))
            )
            if not turning.any():
                break
            cells = np.flatnonzero(turning | np.roll(turning, -1))
            extra = (angles[cells, None] + np.diff(angles)[cells, None] * [0.25, 0.5, 0.75]).ravel()
            found = self._statistics(extra)
            order = np.argsort(np.r_[angles, extra])
            angles, statistics = np.r_[angles, extra][order], np.r_[statistics, found[0]][order]
            directions = np.vstack([directions, found[1]])[order]
        return angles, statistics, directions

    def _crossing(self, ends: Floats, statistics: Floats, starts: Floats, critical: float) -> float:
        from scipy.optimize import brentq

        known = dict(zip(ends, statistics, strict=True))

        def excess(angle: float) -> float:
            if angle not in known:
                known[angle] = self._statistics(np.array([angle]), starts[None])[0][0]
            return np.sqrt(max(known[angle], 0)) - np.sqrt(critical)

        return brentq(excess, *ends, xtol=1e-13)
