"""The floor for noise that grows along a long tail of the fitted mean."""

from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.noise_bins import (
    BINS,
    TINY,
    NoiseBins,
    Scale,
    Standardised,
    binned,
    gamma_regression,
)
from proxsurr.core.plan import Plan
from proxsurr.core.rows import Rows
from proxsurr.core.working import Modelled

HEAVY_KURTOSIS = 8  # Of the fitted mean. Below it, no few rows have much of the leverage.
_ROWS_PER_KURTOSIS = 2000  # With more, the sample has enough of its tail to speak for it.
_FEWEST_IN_TAIL, _MOSTLY = 10, 0.5
# Noise that grows more slowly needs no model, and none is trusted to grow faster.
_LEAST_POWER, _MOST_POWER = 0.5, 3.0
_FEW_CARRYING, _MOST_RAISED = 8, 0.6  # Simulations of sparse revenue set these.
_FEW_IN_TAIL, _FULL_ASYMMETRY = 8, 5
_MOST_LOST, _PLAIN_LOSSES, _PLAIN_TREND = 3, 0.875, 6
_OFFSETS = np.geomspace(1e-3, 1e4, 57)  # In variances of the fitted mean.


class _Law(NamedTuple):
    """The variance `level` times a `power` of the distance of z from an `origin`.

    `skew` runs from -1 to 1, as a few negative or positive residuals carry that variance.
    """

    level: float
    power: float
    origin: float
    skew: float

    def at(self, z: Floats) -> Floats:
        return self.level * np.abs(z - self.origin) ** self.power

    def highest(self, bins: NoiseBins) -> float:
        return float(self.at(bins.z).max())


def _relative_mean(unit: float, block: Block) -> Floats:
    """Give the mean of a log link's working rows, which is their weight, in some `unit`."""
    weights = block.copies if block.weights is None else block.copies * block.weights
    return block.values[CONSTANT] ** 2 / weights / unit


def modelled_variances(
    rows: Rows, plan: Plan, spread: Floats, trust: Floats, asymmetry: Floats, together: Floats
) -> Modelled | None:
    """Give sum(v a a'), (r, d, d), for loadings a, where the fitted mean has a long tail.

    `spread` (2, r) has the fitted means' second and fourth central moments. Beyond one SD from the
    centre, v is the larger of two `_Law`s. Nearer rows keep their own. A residual that needs no
    model gets zeros, and if none does, None. `trust` (r,) is that of `QuietWeights`, and weights
    the laws by w^(1 + trust). So many of a cluster's rows err `together` (r,).
    The `sides` are sum(v a |z|) / sqrt(sum(v z^2)), times the skew of the law that reaches highest.
    """
    second, fourth = spread
    size, loadings = len(plan.directions), plan.directions @ plan.terms
    long = (fourth > HEAVY_KURTOSIS * second**2) & (
        rows.nobs * second**2 < _ROWS_PER_KURTOSIS * fourth
    )
    if plan.held_out and long.any():
        # A small arm's fit can have a long tail by noise alone, which its residuals then undo.
        undone = -np.sum(plan.residuals @ rows.cross_product * plan.fitted, axis=1)
        long &= undone < _MOSTLY * second * rows.total_weight
    if rows.log_link_mean is not None and len(long):
        # The outcome's noise is then judged against a count's, over all but the smallest means.
        long = np.arange(len(long)) == 0
    variances, sides = np.zeros((len(long), size, size)), np.zeros((len(long), size))
    growing = np.zeros(len(long), dtype=bool)
    for which in np.flatnonzero(long):
        residual = plan.residuals[which]
        linear = Scale(plan.fitted[which], 0.0, second[which] ** 0.5)
        scale: Standardised = linear.standardised
        if rows.log_link_mean is not None:
            scale = partial(_relative_mean, rows.log_link_mean / 4)
        bins = binned(rows, scale, residual, trust[which])
        laws = _law_of_tail(bins, asymmetry[which])
        growing[which] = bool(laws)
        if rows.log_link_mean is None and len(bins.z) > 2:  # Two bins are only two arms.
            explained = second[which] * rows.total_weight / bins.weights.sum()
            laws += _law_of_losses(bins, explained, together[which], laws)
        if laws:
            statistic = partial(_modelled, scale, laws, residual, loadings)
            sums = rows.total(statistic, np.zeros((size + 1, size + 1)))
            skew = max(laws, key=lambda law: law.highest(bins)).skew
            variances[which] = sums[:-1, :-1]
            sides[which] = skew * sums[-1, :-1] / np.sqrt(sums[-1, -1] + TINY)
    return Modelled(variances, sides, growing) if variances.any() else None


def _law_of_tail(bins: NoiseBins, asymmetry: float) -> list[_Law]:
    """Fit a power of |z| to the rows beyond one SD, if they are enough and it is steep enough.

    If a few rows carry the squares, as buyers do, the furthest bins mostly have none of those, and
    the power is too low. It is then moved towards that of the residuals' shorter side, which all
    the other rows show, and the level is raised.
    """
    tail = NoiseBins._make(own[np.abs(bins.z) > 1] for own in bins)
    if tail.counts.sum() < _FEWEST_IN_TAIL or len(tail.z) < 2:  # One bin has no slope.
        return []
    weights, squares, distances = tail.weights, tail.squares, np.abs(tail.z)
    longer = np.sign(weights @ (tail.signed / distances**2))
    power, of_shorter = (
        gamma_regression(np.log(distances)[:, None], weights, own)[1]
        for own in (squares, squares - longer * tail.signed)
    )
    higher = min(max(power, min(of_shorter, 2)), _MOST_POWER)
    doubt = 1 / (1 + (_carrying(tail, distances**higher) / _FEW_CARRYING) ** 2)
    power = min(power + doubt * max(higher - power, 0), _MOST_POWER)
    level = np.average(squares / distances**power, weights=weights) * (1 + _MOST_RAISED * doubt)
    skew = doubt * np.clip(asymmetry / _FULL_ASYMMETRY, -1, 1)
    return [_Law(float(level), power, 0, float(skew))] if power > _LEAST_POWER else []


def _law_of_losses(
    bins: NoiseBins, explained: float, together: float, others: list[_Law]
) -> list[_Law]:
    """Give the largest accounts the losses that smaller ones show, if they may lack those.

    The squares of the residuals that point against the tail of z are fitted as level (offset +
    d^2), for the distance d from the short end of z. The law counts in full if it expects hardly
    any unit of the tail to carry the squares. It must reach far above the mean square, and is
    skewed as far as it exceeds the `others`.
    """
    weights, side = bins.weights, np.sign(bins.weights @ bins.z**3) or 1
    origin = side * (np.min(side * bins.z) - BINS.width)
    squared, losses = (bins.z - origin) ** 2, (bins.squares - side * bins.signed) / 2
    offset = _OFFSETS[0]
    if not _lost_whole(bins, losses, squared, explained):
        losses = _without_outliers(bins, losses, explained * squared)
        offset = _likeliest_offset(weights, losses, squared)
    law = _Law(np.average(losses / (offset + squared), weights=weights), 2, origin, 0)
    share_in_tail = np.average(side * bins.z > 1, weights=weights)
    in_tail = _carrying(bins, offset + squared) * share_in_tail / together
    plain = law.highest(bins) > _PLAIN_TREND * np.average(bins.squares, weights=weights)
    doubt = 1 / (1 + (in_tail / _FEW_IN_TAIL) ** 4)
    law = law._replace(level=doubt * together * law.level)
    reached = max((other.highest(bins) for other in others), default=0)
    if not plain or in_tail >= 2 * _FEW_IN_TAIL or law.highest(bins) <= reached:
        return []
    return [law._replace(skew=-side * doubt * (1 - reached / law.highest(bins)))]


def _lost_whole(bins: NoiseBins, losses: Floats, squared: Floats, explained: float) -> bool:
    """Say whether the noise is all but only losses, each of about its account's whole size.

    That is d times the fit's standard deviation. A few small accounts show that, and no trend.
    """
    sums = np.array([bins.squares, losses, bins.fourths / squared]) / squared @ bins.weights
    squares, lost, fourths = sums
    size = fourths / (squares + TINY) * bins.counts.sum() / bins.weights.sum()
    return bool(lost > _PLAIN_LOSSES * squares and size < _MOST_LOST**2 * explained)


def _without_outliers(bins: NoiseBins, losses: Floats, whole: Floats) -> Floats:
    """Take a row out of each bin whose largest loss is beyond the square of a `whole` account."""
    largest = ratio(bins.fourths, bins.squares, 0) * (losses > bins.squares / 2)
    outlying = largest * bins.counts / bins.weights > _MOST_LOST**2 * whole
    return np.maximum(losses - outlying * largest / bins.weights, 0)


def _likeliest_offset(weights: Floats, losses: Floats, squared: Floats) -> float:
    """Minimise the gamma deviance, log mean(losses / v) + mean(log v), for v = offset + d^2."""
    scales = squared + _OFFSETS[:, None]
    levels, logs = np.average([losses / scales, np.log(scales)], axis=2, weights=weights)
    return float(_OFFSETS[np.argmin(np.log(levels + TINY) + logs)])


def _carrying(bins: NoiseBins, scales: Floats) -> float:
    """Count the rows that carry the squares over their `scales`, as Kish's effective size."""
    weights = bins.weights
    return (weights @ (bins.squares / scales)) ** 2 / (weights @ (bins.fourths / scales**2) + TINY)


def _modelled(
    scale: Standardised, laws: list[_Law], residual: Floats, loadings: Floats, block: Block
) -> Floats:
    values, weights = block.values, 1.0 if block.weights is None else block.weights
    distance = np.abs(z := scale(block))
    rotated = np.vstack([loadings @ values, distance * values[CONSTANT]])
    model = weights * np.max([law.at(z) for law in laws], axis=0)
    variances = np.where(distance > 1, model, (residual @ values) ** 2 / block.copies)
    return (rotated * variances) @ rotated.T
