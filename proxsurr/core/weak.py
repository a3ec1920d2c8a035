"""The conditional likelihood ratio test of linear functions of a bridge with weak proxies.

The proxies' coefficients b enter as a direction a = (1, -b), so that their range is compact.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from proxsurr.core.arrays import Floats, Mask, block_diagonal
from proxsurr.core.cached import cached_property
from proxsurr.core.continuous_updating import Criterion, symmetrised
from proxsurr.core.estimate import Estimate, Wald, critical_value, tail
from proxsurr.core.inversion import Intervals, invert
from proxsurr.core.likelihood_ratio import Restrictions, SlopeFit
from proxsurr.core.stage import each

_REGULAR = 10  # With a strength of so many critical values, a set is one interval.


@dataclass(frozen=True, eq=False)
class WeakProxyTest:
    """The test, from each equation's slopes on L instruments and then its p values.

    `joint` has the outcome's equation first, then each proxy's. At the true a, the slopes
    rho(a) are zero and the values are tau(a). For a null on the values, Q is the least of
    g' inv(S) g over a, with g = (rho, tau - null) and S its covariance. J is the least for rho
    alone. The statistic is Q - J, given the rank statistic r of the proxies' slopes.
    """

    joint: Estimate
    equations: int
    used: Mask  # Which of the instruments have their slopes in the test.

    @property
    def instruments(self) -> int:
        """Their number, L."""
        return int(self.used.sum())

    def combine(self, weights: Floats) -> WeakProxyTest:
        """Give the test of linear combinations (q, p) of the values."""
        kept = block_diagonal(np.eye(self.instruments), weights)
        return replace(self, joint=self.joint.combine(each(self.equations, kept)))

    def shifted(self, slopes: Floats, value: float) -> WeakProxyTest:
        """Give the test of one value, with changes to it and to the outcome's slopes (L,)."""
        values = self.joint.values.copy()
        values[: self.instruments + 1] += np.r_[slopes[self.used], value]
        return replace(self, joint=replace(self.joint, values=values))

    @property
    def best(self) -> Floats:
        """The values that fit best, at which Q = J, so that no set is empty."""
        slopes, (means, covariance, whiten) = slice(self.instruments), self._whitened
        direction, _ = self._fit
        moments = means @ direction
        joint = np.einsum("a,b,abkl->kl", direction, direction, covariance)
        explained = (
            joint[:, slopes] @ np.linalg.lstsq(joint[slopes, slopes], moments[slopes], None)[0]
        )
        return (moments - explained)[self.instruments :] / (whiten[0, 0] * (direction[0] or 1e-300))

    @property
    def hansen(self) -> Wald:
        """The test of the spare instruments, by J."""
        if not 0 < self._spare <= self._slope_df:
            return Wald()
        return Wald(
            self._fit[1], self._spare, float(tail(self._fit[1], self._spare, self._slope_df))
        )

    def pvalues(self, weights: Floats, nulls: Floats) -> Floats:
        """Test n nulls, each that `weights` (q, p) @ values equals its `nulls` (q,)."""
        return self._restricted(weights).pvalues(np.arange(len(nulls)), nulls)

    def sets(self, alpha: float, hints: Floats) -> list[Intervals]:
        """Collect what the test does not reject of each value."""
        (means, covariance, whiten), values = self._whitened, slice(self.instruments, None)
        noise = np.einsum("abkk->abk", covariance)[..., values].trace() / self.equations
        reach = np.sqrt((means[values, 1:] ** 2).sum(axis=1) + noise)
        alone = self._restricted(np.eye(len(reach))[:, None])
        fewest = np.minimum(alone.dfs, max(alone.fit.df - self._spare, 0))
        critical = critical_value(alpha, fewest) ** 2 + self._spare
        enough = float(critical_value(min(2 * alpha, 1), np.inf)) ** 2
        return invert(
            lambda which, nulls: alone.pvalues(which, nulls[:, None], enough),
            alpha,
            means[values, 0] / whiten[0, 0],
            reach / whiten[0, 0],
            np.column_stack([self.best, hints]),
            regular=alone.fit.strength > _REGULAR * critical,
        )

    def _restricted(self, weights: Floats) -> Restrictions:
        """Give the restrictions `weights` (n, q, p), each in its own standard deviations."""
        count, (means, covariance, whiten) = self.instruments, self._whitened
        values = self._at_fit.take(slice(count, None))
        if weights.shape[1] == 1:
            dfs = np.where(weights[:, 0] != 0, values.dfs, np.inf).min(axis=1)
        else:
            dfs = np.array([values.combine(restrictions).joint_df for restrictions in weights])
        noise = np.einsum("aakl->kl", covariance)[count:, count:] / self.equations
        spread = np.sqrt(((weights @ noise) * weights).sum(axis=2)) + 1e-300
        weights, size = weights / spread[..., None], count + weights.shape[1]
        moments = np.empty((len(weights), size, self.equations))
        moments[:, :count], moments[:, count:] = means[:count], weights @ means[count:]
        variances = np.empty((len(weights), self.equations, self.equations, size, size))
        with_all = np.tensordot(weights, covariance[:, :, count:], (2, 2)).transpose(0, 2, 3, 1, 4)
        variances[..., :count, :count] = covariance[..., :count, :count]
        variances[..., count:, :count] = with_all[..., :count]
        variances[..., :count, count:] = with_all[..., :count].transpose(0, 2, 1, 4, 3)
        variances[..., count:, count:] = (
            with_all[..., count:] @ weights.swapaxes(1, 2)[:, None, None]
        )
        return Restrictions(
            self._slope_fit, moments, symmetrised(variances), whiten[0, 0] / spread, dfs
        )

    @cached_property
    def _whitened(self) -> tuple[Floats, Floats, Floats]:
        """Unit-free means (L + p, e), their covariance (e, e, L + p, L + p), and the map to a."""
        means, slopes = self.joint.values.reshape(self.equations, -1).T, slice(self.instruments)
        covariance = self.joint.covariance.reshape(*means.T.shape, *means.T.shape)
        noise = np.einsum("ikjk->ij", covariance[:, slopes, :, slopes]) / self.instruments
        noise += 1e-14 * np.diag(np.diag(noise) + np.sum(means[slopes] ** 2, axis=0))
        spread = np.sqrt(np.diag(noise))
        whiten = (
            np.linalg.cholesky(np.linalg.inv(noise / np.outer(spread, spread))) / spread[:, None]
        )
        rotated = np.tensordot(whiten, np.tensordot(whiten, covariance, (0, 2)), (0, 1))
        means = means @ whiten
        # A proxy's own coefficient has no noise at a given a. A trace of it keeps S invertible.
        exact = np.flatnonzero(np.einsum("aakk->k", rotated) == 0)
        sizes = np.sum(means[:, 1:] ** 2, axis=1)
        rotated[:, :, exact, exact] += (
            np.eye(self.equations)[..., None] * 1e-8 * sizes[exact] / (1 + sizes[slopes].sum())
        )
        return means, rotated, whiten

    @cached_property
    def _slopes(self) -> Criterion:
        (means, covariance, _), slopes = self._whitened, slice(self.instruments)
        return Criterion(means[None, slopes], covariance[None, :, :, slopes, slopes])

    @cached_property
    def _fit(self) -> tuple[Floats, float]:
        """The a that fits the slopes best, and J."""
        if not self._spare:
            return np.linalg.svd(self._whitened[0][: self.instruments])[2][-1], 0.0
        (least,), (direction,) = self._slopes.search()
        return direction, least

    @cached_property
    def _slope_fit(self) -> SlopeFit:
        (means, covariance, _), slopes = self._whitened, slice(self.instruments)
        infinite = Criterion(means[None, slopes, 1:], covariance[None, 1:, 1:, slopes, slopes])
        strength = infinite.rough().item() - self._fit[1]
        return SlopeFit(self._slopes, *self._fit, strength, self._spare, self._slope_df)

    @cached_property
    def _at_fit(self) -> Estimate:
        """The slopes and values at that a, which the degrees of freedom are taken from."""
        means, _, whiten = self._whitened
        return self.joint.combine(
            np.hstack([entry * np.eye(len(means)) for entry in whiten @ self._fit[0]])
        )

    @cached_property
    def _slope_df(self) -> float:
        return self._at_fit.take(slice(self.instruments)).joint_df

    @property
    def _spare(self) -> int:
        return self.instruments - self.equations + 1
