"""The conditional likelihood ratio test of linear functions of a bridge with weak proxies.

The proxies' coefficients b enter as a direction a = (1, -b), so that their range is compact.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from proxsurr.core.arrays import Floats, Mask, block_diagonal
from proxsurr.core.continuous_updating import Criterion
from proxsurr.core.estimate import Estimate, Wald, tail
from proxsurr.core.inversion import Intervals, invert
from proxsurr.core.stage import each

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(64)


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
        moments, joint = (
            means @ direction,
            np.einsum("a,b,abkl->kl", direction, direction, covariance),
        )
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
        count, (means, covariance, whiten) = self.instruments, self._whitened
        values, slope_df, spare = self._at_fit.take(slice(count, None)), self._slope_df, self._spare
        if nulls.shape[1] == 1:
            value_df = np.where(weights[:, 0] != 0, values.dfs, np.inf).min(axis=1)
        else:
            value_df = np.array([values.combine(restrictions).joint_df for restrictions in weights])
        if slope_df - spare < 1:
            return np.ones(len(nulls))
        # Each restriction is measured in its own standard deviations.
        noise = np.einsum("aakl->kl", covariance)[count:, count:] / self.equations
        spread = np.sqrt(np.einsum("nqk,kl,nql->nq", weights, noise, weights)) + 1e-300
        chosen = np.zeros((len(nulls), count + nulls.shape[1], len(means)))
        chosen[:, :count, :count], chosen[:, count:, count:] = (
            np.eye(count),
            weights / spread[..., None],
        )
        moments = chosen @ means
        moments[:, count:, 0] -= whiten[0, 0] * nulls / spread
        # Shrinking the outcome's entry of a as the null runs off keeps infinity regular.
        scales = np.ones((len(nulls), self.equations))
        sizes = np.sum(moments[:, count:] ** 2, axis=1)
        scales[:, 0] = (1 + sizes[:, 0] / (1 + sizes[:, 1:].sum(axis=1))) ** -0.5
        variances = chosen[:, None, None] @ covariance @ chosen.swapaxes(1, 2)[:, None, None]
        variances *= (scales[:, :, None] * scales[:, None])[..., None, None]
        start, least = self._fit
        statistic, found = Criterion(moments * scales[:, None], variances).minimise(start / scales)
        of_slopes, rank = self._slopes.statistics(found * scales)
        ratio = np.maximum(statistic - least, 0)
        share = np.clip((of_slopes - least) / np.maximum(ratio, 1e-300), 0, 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            df = (share / np.sqrt(slope_df - spare) + (1 - share) / np.sqrt(value_df)) ** -2.0
        # The covariance of the spare moments is estimated too, as in Rao's test of added variables.
        shrink = 1 - spare / slope_df
        adjusted = shrink * ratio / (1 + least / slope_df)
        return _conditional_tail(
            adjusted, shrink * rank, nulls.shape[1], spare, np.nan_to_num(df, posinf=np.inf)
        )

    def intervals(self, which: int, alpha: float, hints: Floats) -> Intervals:
        """Collect what the test does not reject of one value."""
        (means, covariance, whiten), row = self._whitened, self.instruments + which
        reach = np.sqrt(
            np.sum(means[row, 1:] ** 2) + np.trace(covariance[:, :, row, row]) / self.equations
        )
        weights = np.eye(len(means) - self.instruments)[None, [which]]
        return invert(
            lambda nulls: self.pvalues(weights.repeat(len(nulls), axis=0), nulls[:, None]),
            alpha,
            means[row, 0] / whiten[0, 0],
            reach / whiten[0, 0],
            np.r_[self.best[which], hints],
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
        (least,), (direction,) = self._slopes.minimise()
        return direction, least

    @cached_property
    def _at_fit(self) -> Estimate:
        """The slopes and values at that a, which the degrees of freedom are taken from."""
        means, _, whiten = self._whitened
        return self.joint.combine(np.kron(whiten @ self._fit[0], np.eye(len(means))))

    @cached_property
    def _slope_df(self) -> float:
        return self._at_fit.take(slice(self.instruments)).joint_df

    @property
    def _spare(self) -> int:
        return self.instruments - self.equations + 1


def _conditional_tail(
    statistic: Floats, rank: Floats, restrictions: int, spare: int, df: Floats
) -> Floats:
    """Give P(x + y m / (m + r) > m), for x ~ chi^2(restrictions) and y ~ chi^2(spare).

    That is the tail of (x + y - r + sqrt((x + y + r)^2 - 4 r y)) / 2 at m. The sum x + y is
    independent of the angle between its parts, so this is an average of its tails over the
    angle. With finite degrees of freedom, x and y share one estimated scale.
    """
    if not spare:
        return tail(statistic, restrictions, df)
    angles = (_NODES + 1) * np.pi / 4
    density = _NODE_WEIGHTS * np.cos(angles) ** (restrictions - 1) * np.sin(angles) ** (spare - 1)
    m, r, df = statistic[:, None], rank[:, None], df[:, None]
    total = m / (np.cos(angles) ** 2 + np.sin(angles) ** 2 * m / np.maximum(m + r, 1e-300))
    tails = tail(total * (1 + spare / np.maximum(df, 1e-300)), restrictions + spare, df + spare)
    return tails @ density / density.sum()
