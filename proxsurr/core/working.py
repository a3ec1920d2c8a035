"""What the jackknife of a regression would give under simple models of its errors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, ratio
from proxsurr.core.shape import Shape

_HIDDEN = 1e-9  # A jackknife this small beside the true variance is rounding.
_HEAVY_KURTOSIS = 5  # That of normal errors is 3.
_ROWS_PER_KURTOSIS = 50  # With fewer, the rows behind a contrast may well lack the tail.
_MOST_ADDED = 0.5, 4
_EXCESS_UNSEEN = 3  # Rows that lack their tail show about a third of their variance.
# For skewed rows on one side of a contrast. Simulations of two arms set these.
_ROWS_PER_SKEW, _MOST_FOR_SKEW, _ONE_SIDED = 150, 12, 1.7
_FEWEST_DF_FOR_TAILS = 20  # Beyond that, the floors carry the tails.
# Held-out residuals are a jackknife's only roughly, and least so where one unit dominates.
_LEAST_HELD_OUT_SCALE = 2 / 3


class Bound(NamedTuple):
    """For weights w on the directions `among`, tr M^2 is at most (w' true w) (w' quartic w).

    `rank` is how many of those directions a unit moves at once, on average: one for a row.
    """

    among: Mask
    quartic: Floats
    rank: float


class Moments(NamedTuple):
    """Moments of the jackknife along d directions, under one covariance of the errors.

    For weights w (d,) on the directions, w' true w is the estimate's variance and w' expected w
    the jackknife's mean, tr M. Half the jackknife's variance, tr M^2, is `squares` (d,) for each
    direction alone. For other w it has `bounds`: one for any w, and a closer one for the slopes
    within strata, if there are strata.
    """

    true: Floats
    expected: Floats
    squares: Floats
    bounds: list[Bound]

    def dfs(self, weights: Floats, jointly: int) -> Floats:
        """Give Bell and McCaffrey's (tr M)^2 / tr M^2, exact for one direction and else less.

        For uncorrelated contrasts tested `jointly`, the harmonic mean is Hotelling's degrees of
        freedom, which are more where the contrasts rest on different units.
        """
        expected, true = quadratic(weights, self.expected), quadratic(weights, self.true)
        # Mixing the directions' own figures would make the result depend on how terms are coded.
        sizes = weights**2 * np.diag(self.true)
        rounding = _HIDDEN * sizes.max(axis=-1)
        alone = sizes.sum(axis=-1) - sizes.max(axis=-1) < rounding
        dfs = np.maximum(alone * ratio(expected**2, weights**4 @ self.squares), 1)
        for among, quartic, rank in self.bounds:
            bound = true * quadratic(weights, quartic) * (1 + min(rank, jointly)) / (1 + jointly)
            dfs = np.maximum(dfs, ratio(expected**2, bound) * (sizes @ ~among <= rounding))
        return dfs


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """What corrects the jackknife along d directions of a regression with r residuals.

    The moments are for `independent` errors of variance one and, with clusters, for errors that
    are `correlated` through a shock of the same size to each cluster, as if none had leverage.
    `thin` (levels, d) has the loadings on each level that only a row or two determine.

    `noise` (r,) is each residual's variance over all rows.
    `modelled` (r, d, d), or None, is the variance if the noise is a power of the fitted mean.
    """

    independent: Moments
    correlated: Moments | None
    thin: Floats
    noise: Floats
    shape: Shape
    modelled: Floats | None
    held_out: bool

    def scales(self, weights: Floats) -> Floats:
        """Give the factor (p, r) that makes the jackknife unbiased, for weights (p, r, d)."""
        true, expected = self._true_and_expected(weights)
        scales = np.where(expected < _HIDDEN * true, 1, ratio(true, expected))
        return np.maximum(scales, _LEAST_HELD_OUT_SCALE) if self.held_out else scales

    def dfs(self, weights: Floats, jointly: int) -> Floats:
        """Give the degrees of freedom (p, r).

        Correlation lets large clusters dominate more. Its strength is unknown, and cannot be read
        from a few of them, so this takes the geometric mean of the two cases.
        """
        dfs = self.independent.dfs(weights, jointly)
        if self.correlated is None:
            return dfs
        return np.sqrt(dfs * np.minimum(dfs, self.correlated.dfs(weights, jointly)))

    def supported(
        self, weights: Floats, unbiased: Floats, jointly: int, rows_per_unit: float
    ) -> tuple[Floats, Floats, Floats]:
        """Give the variances and degrees of freedom (p, r) that the tails support, and the skew.

        That is what to add to a variance for a null above the value or, if negative, below it.
        """
        dfs = self.dfs(weights, jointly)
        variances, skew = np.maximum(unbiased, self.floors(weights, dfs, unbiased)), 0 * unbiased
        if self.heavy.any():
            signed = self._short_by(weights, dfs, unbiased, rows_per_unit)
            skew = np.sign(signed) * np.maximum(unbiased + np.abs(signed) - variances, 0)
        return variances, self.under_tails(dfs, rows_per_unit), skew

    @property
    def heavy(self) -> Mask:
        """Which residuals have heavy tails."""
        return self.shape.kurtosis > _HEAVY_KURTOSIS

    def under_tails(self, dfs: Floats, rows_per_unit: float) -> Floats:
        """Lower the degrees of freedom (p, r) for heavy tails, which make a variance noisier.

        A unit with excess kurtosis k has a square whose variance is 2 + k, not 2.
        """
        excess = np.where(self.heavy, self.shape.kurtosis - 3, 0) / rows_per_unit
        return np.maximum(dfs * 2 / (2 + excess), np.minimum(dfs, _FEWEST_DF_FOR_TAILS))

    def even(self, weights: Floats) -> Floats:
        """Give the variance (p, r) if every row had the sample's average noise."""
        return self.noise * quadratic(weights, self.independent.true)

    def floors(self, weights: Floats, dfs: Floats, own: Floats) -> Floats:
        """Give the variance (p, r) that heavy tails support, where a few rows would carry it.

        That is the pooled variance, or the rows' `own` with two more rows from the tail, as in
        Agresti and Coull's interval. Such a row's squared residual is kurtosis times the noise.
        They add at most half the pooled variance, or more the less tail the rows show at all.
        Rows that are noisier than the rest have a tail of their own, which the pooled variance
        does not show, and of which their own shows only a part.
        """
        kurtosis, floor = self.shape.kurtosis, np.zeros(own.shape)
        lacking = np.maximum(kurtosis / dfs - 1 / _ROWS_PER_KURTOSIS, 0)
        if (heavy := self.heavy & (lacking > 0)).any():
            even = self.even(weights)
            most = np.clip(ratio(even / 10, own, np.inf), *_MOST_ADDED)
            full = np.maximum(even, even + _EXCESS_UNSEEN * (own - even))
            floor = heavy * np.maximum(even, own + np.minimum(2 * lacking, most) * full)
        if self.modelled is None:
            return floor
        return np.maximum(floor, quadratic(weights.swapaxes(0, 1), self.modelled).T)

    def _short_by(self, weights: Floats, dfs: Floats, own: Floats, rows_per_unit: float) -> Floats:
        """Give what the `own` variance (p, r) may lack, with the sign of the side that it is on.

        Rows that lack their tail have too low a mean and too low a variance at once. Between
        equal arms that cancels. It does not in one arm's mean, or where one arm is the smaller or
        the noisier: where the loadings of one sign have most of the variance.
        """
        kurtosis, asymmetry, leaning, leverage = self.shape
        true = quadratic(weights, self.independent.true)
        relative = ratio(own, self.noise * true)
        design_effect = np.clip(relative, 1, rows_per_unit)
        rows = dfs * rows_per_unit / design_effect
        # A rare event's kurtosis is near its asymmetry, and one event shows all its tail.
        tail = np.minimum(asymmetry, (kurtosis - 1.6 * asymmetry) / 2) * self.heavy
        if self.modelled is not None:  # That model speaks for the tail.
            tail = tail * ~self.modelled.any(axis=(1, 2))
        lacking = np.clip(tail / rows - 1 / _ROWS_PER_SKEW, 0, 1)
        # sum(a |a| e^2), where |a| is taken to be in proportion to the leverage.
        signed = np.sum(weights * leaning, axis=-1) * np.sqrt(true / rows) / (1 / rows + leverage)
        share = np.clip(_ONE_SIDED * ratio(signed * design_effect, own, 0), -1, 1)
        factor = _MOST_FOR_SKEW * np.sqrt(lacking)
        # Rows that look quieter than the rest have most of what they lack from the pooled floor.
        return factor * own * np.minimum(relative, 1) * share * np.abs(share)

    def unseen(self, weights: Floats) -> Floats:
        """Give the variance (p, r) of one thin level, or all of it if no residual shows any."""
        true, expected = self._true_and_expected(weights)
        hidden = true * (expected < _HIDDEN * true)
        return self.noise * np.maximum(hidden, np.max((weights @ self.thin.T) ** 2, 2, initial=0))

    def _true_and_expected(self, weights: Floats) -> tuple[Floats, Floats]:
        moments = self.independent
        return quadratic(weights, moments.true), quadratic(weights, moments.expected)


def quadratic(weights: Floats, matrix: Floats) -> Floats:
    """Give w' matrix w along the last axis of `weights`."""
    return ((weights @ matrix) * weights).sum(axis=-1)
