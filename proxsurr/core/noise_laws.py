"""Powers of the standardised fitted mean z that the noise may follow, from its bins."""

from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.noise_bins import BINS, TINY, NoiseBins, gamma_regression

# Noise that grows more slowly needs no model, and none is trusted to grow faster.
_LEAST_POWER, _MOST_POWER = 0.5, 3.0
# Simulations of sparse revenue and of lost accounts set these.
_FEWEST_IN_TAIL, _FEW_CARRYING, _MOST_RAISED, _FULL_ASYMMETRY = 10, 8, 0.6, 5
_FEW_IN_TAIL, _MOST_LOST, _PLAIN_LOSSES, _PLAIN_TREND = 8, 3, 0.875, 6
_PLAIN_EVENTS, _FEW_EXPECTED, _STEADY_FROM = (1.25, 2.25), 4, np.array([0.5, 3])
_OFFSETS = np.geomspace(1e-3, 1e4, 57)  # In variances of the fitted mean.


class Law(NamedTuple):
    """The variance `least`, plus `level` times a `power` of the distance of z from an `origin`.

    `skew` runs from -1 to 1, as a few negative or positive residuals carry that variance.
    """

    level: float
    power: float
    origin: float
    skew: float
    least: float = 0.0

    def at(self, z: Floats) -> Floats:
        """Give the variance at each z."""
        return self.least + self.level * np.abs(z - self.origin) ** self.power

    def highest(self, bins: NoiseBins) -> float:
        """Give the largest variance in any of some bins."""
        return float(self.at(bins.z).max())


def law_of_tail(bins: NoiseBins, asymmetry: float, design_effect: float) -> list[Law]:
    """Fit a power of |z| to the rows beyond one SD, if they are enough and it is steep enough.

    If a few rows carry the squares, as buyers do, the furthest bins mostly have none of those, and
    the power is too low. It is then moved towards that of the residuals' shorter side, which all
    the other rows show, and the level is raised. Where the residuals are as lopsided as
    buyers make them, clusters divide those rows by their `design_effect`.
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
    shared = design_effect if abs(asymmetry) > _FULL_ASYMMETRY else 1
    carrying = _carrying(tail, distances**higher) / shared
    doubt = 1 / (1 + (carrying / _FEW_CARRYING) ** 2)
    power = min(power + doubt * max(higher - power, 0), _MOST_POWER)
    level = np.average(squares / distances**power, weights=weights) * (1 + _MOST_RAISED * doubt)
    skew = doubt * np.clip(asymmetry / _FULL_ASYMMETRY, -1, 1)
    return [Law(float(level), power, 0, float(skew))] if power > _LEAST_POWER else []


def law_of_losses(
    bins: NoiseBins, explained: float, design_effect: float, others: list[Law]
) -> list[Law]:
    """Give the largest accounts the losses that smaller ones show, if they may lack those.

    The squares of the residuals that point against the tail of z are fitted as level (offset +
    d^2), for the distance d from the short end of z. The law counts in full if it expects hardly
    any unit of the tail to carry the squares. It must reach far above the mean square, and is
    skewed as far as it exceeds the `others`. Clusters divide the units by their `design_effect`.
    """
    weights, (side, origin, d_squared) = bins.weights, _from_short_end(bins)
    losses = (bins.squares - side * bins.signed) / 2
    offset = _OFFSETS[0]
    if not _lost_whole(bins, losses, d_squared, explained):
        losses = _without_outliers(bins, losses, explained * d_squared)
        offset = _likeliest_offset(weights, losses, d_squared)
    law = Law(np.average(losses / (offset + d_squared), weights=weights), 2, origin, 0)
    share_in_tail = np.average(side * bins.z > 1, weights=weights)
    in_tail = _carrying(bins, offset + d_squared) * share_in_tail / design_effect
    plain = law.highest(bins) > _PLAIN_TREND * np.average(bins.squares, weights=weights)
    doubt = 1 / (1 + (in_tail / _FEW_IN_TAIL) ** 4)
    law = law._replace(level=doubt * law.level)
    reached = _reached(bins, others)
    if not plain or in_tail >= 2 * _FEW_IN_TAIL or law.highest(bins) <= reached:
        return []
    return [law._replace(skew=-side * doubt * (1 - reached / law.highest(bins)))]


def law_of_events(bins: NoiseBins, design_effect: float, others: list[Law]) -> list[Law]:
    """Give the largest rows the events in proportion to size that others show, over any noise.

    Symmetric noise drops out of e |e|, which is regressed on d^2, for the distance d from the short
    end of z. The weights 1 / (c + d^2)^2 favour the many rows that have their share of events. The
    slope counts if it is on the residuals' longer side, less one standard error. It fades as the
    few rows that carry sum(z^2) expect more events. The events' chance is slope^2 over the level
    of e^4 / d^4.
    """
    weights, longer = bins.weights, np.sign(bins.weights @ bins.signed)
    _, origin, d_squared = _from_short_end(bins)
    second, fourth = np.average([bins.z**2, bins.z**4], axis=1, weights=weights)
    steady = 1 / (_STEADY_FROM[:, None] * second + d_squared) ** 2
    centred = d_squared - (steady @ (weights * d_squared) / (steady @ weights))[:, None]
    loadings = steady * centred / ((steady * centred**2) @ weights)[:, None]
    slopes = longer * loadings @ (weights * bins.signed)
    errors = np.sqrt(design_effect * loadings**2 @ (weights * bins.fourths) + TINY)
    best = np.argmax(slopes / errors)
    if (t := slopes[best] / errors[best]) <= _PLAIN_EVENTS[0]:
        return []
    chance = t**2 * weights @ (loadings[best] * d_squared) ** 2
    # The second moment is one, unless "fgls" has spread the leverage over more rows.
    expected = chance * weights.sum() * second**2 / fourth * max(second, 1)
    doubt = np.interp(t, _PLAIN_EVENTS, (0, 1)) / (1 + (expected / _FEW_EXPECTED) ** 2)
    level = doubt * (slopes[best] - errors[best])
    least = max(np.average(bins.squares - level * d_squared, weights=weights * steady[best]), 0)
    law = Law(level, 2, origin, longer * doubt, least)
    return [law] if doubt > 0 and law.highest(bins) > _reached(bins, others) else []


def _from_short_end(bins: NoiseBins) -> tuple[float, float, Floats]:
    """Give the side of the tail of z, its other end, and each bin's squared distance from that."""
    side = np.sign(bins.weights @ bins.z**3) or 1
    origin = side * (np.min(side * bins.z) - BINS.width)
    return side, origin, (bins.z - origin) ** 2


def _reached(bins: NoiseBins, laws: list[Law]) -> float:
    return max((law.highest(bins) for law in laws), default=0)


def _lost_whole(bins: NoiseBins, losses: Floats, d_squared: Floats, explained: float) -> bool:
    """Say whether nearly all the noise is losses, each of about its account's whole size.

    That size is d sqrt(`explained`). A few small accounts can show this, though not a trend.
    """
    sums = np.array([bins.squares, losses, bins.fourths / d_squared]) / d_squared @ bins.weights
    squares, lost, fourths = sums
    size = fourths / (squares + TINY) * bins.counts.sum() / bins.weights.sum()
    return bool(lost > _PLAIN_LOSSES * squares and size < _MOST_LOST**2 * explained)


def _without_outliers(bins: NoiseBins, losses: Floats, whole: Floats) -> Floats:
    """Take a row out of each bin whose largest loss is beyond the square of a `whole` account."""
    largest = ratio(bins.fourths, bins.squares, 0) * (losses > bins.squares / 2)
    outlying = largest * bins.counts / bins.weights > _MOST_LOST**2 * whole
    return np.maximum(losses - outlying * largest / bins.weights, 0)


def _likeliest_offset(weights: Floats, losses: Floats, d_squared: Floats) -> float:
    """Minimise the gamma deviance, log mean(losses / v) + mean(log v), for v = offset + d^2."""
    scales = d_squared + _OFFSETS[:, None]
    levels, logs = np.average([losses / scales, np.log(scales)], axis=2, weights=weights)
    return float(_OFFSETS[np.argmin(np.log(levels + TINY) + logs)])


def _carrying(bins: NoiseBins, scales: Floats) -> float:
    """Count the rows that carry the squares over their `scales`, as Kish's effective size."""
    weights = bins.weights
    return (weights @ (bins.squares / scales)) ** 2 / (weights @ (bins.fourths / scales**2) + TINY)
