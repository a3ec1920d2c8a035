"""The statistic Q - J of the weak-proxy test and its p-value, for many nulls at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.continuous_updating import Criterion, mirrored
from proxsurr.core.estimate import tail

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(64)
_BATCH_CELLS = 2**21
_LOWER_BY = 0.01
_NEAR = 0.2  # A statistic under this share of the strength has its one minimum near the fit.


class SlopeFit(NamedTuple):
    """The `direction` (e,) that fits the slopes' `criterion` best, and its value J there.

    `strength` is about how much worse any infinite coefficient of the proxies fits.
    """

    criterion: Criterion
    direction: Floats
    least: float
    strength: float
    spare: int
    df: float


class Restrictions(NamedTuple):
    """n sets of q restrictions, each after the L slopes, in the unit-free equations.

    `means` is (n, L + q, e) and the symmetrised `covariance` (n, e, e, L + q, L + q).
    A null of one is `units` (n, q) in the outcome's equation, and `dfs` (n,) are the
    restrictions' degrees of freedom.
    """

    fit: SlopeFit
    means: Floats
    covariance: Floats
    units: Floats
    dfs: Floats

    def pvalues(self, which: Positions, nulls: Floats, enough: float = 0.0) -> Floats:
        """Test that set `which[i]` equals `nulls[i]`. A statistic under `enough` counts as that."""
        if self.fit.df - self.fit.spare < 1:
            return np.ones(len(nulls))
        size = max(_BATCH_CELLS // self.covariance[0].size, 1)
        batches = (slice(start, start + size) for start in range(0, len(nulls), size))
        return np.concatenate([self._pvalues(which[b], nulls[b], enough) for b in batches])

    def _pvalues(self, which: Positions, nulls: Floats, enough: float) -> Floats:
        fit, count = self.fit, nulls.shape[1]
        statistic, directions = self._minimise(which, nulls, fit.least + enough)
        of_slopes, rank = fit.criterion.statistics(directions)
        ratio = np.maximum(statistic - fit.least, enough)
        share = np.clip((of_slopes - fit.least) / np.maximum(ratio, 1e-300), 0, 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            roots = share / np.sqrt(fit.df - fit.spare) + (1 - share) / np.sqrt(self.dfs[which])
            df = np.where(np.isnan(roots), 0, roots**-2.0)
        # The covariance of the spare moments is estimated too, as in Rao's test of added variables.
        shrink = 1 - fit.spare / fit.df
        adjusted = shrink * ratio / (1 + fit.least / fit.df)
        found = _conditional_tail(adjusted, shrink * rank, count, fit.spare, df)
        return np.where(ratio > enough, found, tail(enough, count, np.inf)) if enough else found

    def _minimise(self, which: Positions, nulls: Floats, enough: float) -> tuple[Floats, Floats]:
        """Give each Q and its direction. Only a Q that is large for the strength needs a search."""
        fit, moments, values = self.fit, self.means[which], slice(-nulls.shape[1], None)
        moments[:, values, 0] -= self.units[which] * nulls
        # Shrinking the outcome's entry of a as the null runs off keeps infinity regular.
        scales = np.ones((len(nulls), len(fit.direction)))
        sizes = (moments[:, values] ** 2).sum(axis=1)
        scales[:, 0] = (1 + sizes[:, 0] / (1 + sizes[:, 1:].sum(axis=1))) ** -0.5
        variances, shrinking = self.covariance[which], scales[:, 0, None, None, None]
        variances[:, 0] *= shrinking
        variances[:, :, 0] *= shrinking
        starts = _starts(moments, fit.direction, nulls.shape[1]) / scales[:, None]
        moments *= scales[:, None]
        near = Criterion(moments, variances, True)
        statistic, found = near.descend(starts, enough)
        # A value that is far less noisy at the fit than beside it has a minimum on either side.
        opposite = mirrored(found, starts[:, 0])[:, None]
        missed = near.at(opposite)[:, 0] < statistic - _LOWER_BY
        large = statistic > fit.least + _NEAR * fit.strength
        if (far := (missed | large) & (statistic > enough)).any():
            criterion = Criterion(moments[far], variances[far], True)
            statistic[far], found[far] = criterion.search(
                np.hstack([starts, opposite])[far], enough
            )
        return statistic, found * scales


def _starts(moments: Floats, fit: Floats, count: int) -> Floats:
    """Give the `fit` and the nearest direction at which the last `count` moments vanish, (n, 2, e).

    A value with little noise there, as a proxy's coefficient times anything has at zero, makes a
    valley too narrow to find otherwise.
    """
    slopes, values = moments[0, :-count], moments[:, -count:]
    steps = values @ np.linalg.inv(slopes.T @ slopes + np.eye(len(fit)) + 1e6 * np.outer(fit, fit))
    products = steps @ values.swapaxes(1, 2) + 1e-300 * np.eye(count)
    sizes = np.linalg.pinv(products, 1e-14) if count > 1 else 1 / products
    nearest = fit - (steps.swapaxes(1, 2) @ sizes @ (values @ fit)[..., None])[..., 0]
    nearest[np.abs(nearest).max(axis=1) < 1e-9] = fit
    return np.stack([np.broadcast_to(fit, nearest.shape), nearest], axis=1)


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
