"""Powers of the standardised fitted mean z that the noise may follow, from its bins."""

from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.noise_bins import BINS, TINY, NoiseBins, Standardised, gamma_regression

HEAVY_KURTOSIS = 8  # Of z. Below it, no few rows have much of the leverage.
# Noise that grows more slowly needs no model, and none is trusted to grow faster.
_LEAST_POWER, _MOST_POWER = 0.5, 3.0
# Simulations of sparse revenue and of lost accounts set these.
_FEWEST_IN_TAIL, _FEW_CARRYING, _MOST_RAISED, _FULL_ASYMMETRY = 10, 8, 0.6, 5
_FEW_IN_TAIL, _MOST_LOST, _PLAIN_LOSSES, _PLAIN_TREND = 8, 3, 0.875, 6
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


class Residual(NamedTuple):
    """A residual as a `combination` (K,), and what is known of it before any law.

    That is the errors' variance `noise`, their `asymmetry`, their clusters' `design_effect`, and
    the `trust` of `QuietWeights`, which weights the laws by w^(1 + trust).
    """

    combination: Floats
    noise: float
    asymmetry: float
    design_effect: float
    trust: float


class NoiseModel(NamedTuple):
    """Some `laws` of the z that a `scale` gives, and the `skew` of the one that reaches highest."""

    scale: Standardised
    laws: list[Law]
    skew: float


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
    weights, (side, origin, d_squared) = bins.weights, from_short_end(bins)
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
    reached = highest_of(bins, others)
    if not plain or in_tail >= 2 * _FEW_IN_TAIL or law.highest(bins) <= reached:
        return []
    return [law._replace(skew=-side * doubt * (1 - reached / law.highest(bins)))]


def from_short_end(bins: NoiseBins) -> tuple[float, float, Floats]:
    """Give the side of the tail of z, its other end, and each bin's squared distance from that."""
    side = np.sign(bins.weights @ bins.z**3) or 1
    origin = side * (np.min(side * bins.z) - BINS.width)
    return side, origin, (bins.z - origin) ** 2


def highest_of(bins: NoiseBins, laws: list[Law]) -> float:
    """Give the largest variance that any of some laws has in any bin."""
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
