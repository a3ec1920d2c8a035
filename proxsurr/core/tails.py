"""What some residuals' power sums show of their tails."""

from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.matrix import effective_size
from proxsurr.core.rows import Rows

_ROUNDING = 1e-9
# Simulations of two arms and of sparse revenue set these. docs/method.md has the formulas.
ENOUGH_PER_SKEW, _FEW_PER_SKEW, _BY_CHANCE, _RARE_EVENT = 100, 5, 3, 1.2
_FINE_FROM, _COARSE_BELOW = 0.7, 0.4
_FEW_EVENTS, _UNSEEN_EVENTS, _EVENTS_OF_ARMS, _FLAT, _FLATTEST = 40, 3, 0.4, 2, 4
_SPARSE_FROM, _FULLY_SPARSE = 5, 15  # Asymmetries. A lognormal's with a sigma of one is near 5.


class Tails(NamedTuple):
    """The `kurtosis` (r,) of r residuals e, and their `asymmetry` (r,).

    That is sum(e^2) on the longer side of zero over that on the other, less one, with the sign of
    the longer side. The rows count as so many `units` of equal weight.
    """

    kurtosis: Floats
    asymmetry: Floats
    units: float

    @classmethod
    def of(cls, weight: float, sums: Floats, units: float) -> "Tails":
        """Take the `power_sums` (3, r) of rows with this `weight`."""
        second, signed, fourth = sums
        longer = np.clip(ratio(signed, second, 0), _ROUNDING - 1, 1 - _ROUNDING)
        return cls(ratio(weight * fourth, second**2, 0), 2 * longer / (1 - np.abs(longer)), units)

    @classmethod
    def of_clusters(cls, sums: Floats, squares: Floats) -> "Tails":
        """Give the tails of the clusters' totals of e, each over the root of its weight.

        `sums` (1 + r, clusters) has each one's weight and totals. A total is mere rounding if its
        cluster has a dummy, which shows beside the rows' sums of `squares` (r,).
        """
        weights, totals = sums[0, sums[0] > 0], sums[1:, sums[0] > 0]
        found = power_sums(totals / np.sqrt(weights), None)
        found *= found[0] > _ROUNDING * squares
        return cls.of(len(weights), found, float(effective_size(weights)))

    def skew(self, design_effect: float | Floats = 1) -> Floats:
        """Give the size of the asymmetry, beyond what symmetric noise may have by chance.

        A rare event has none: its kurtosis is near its asymmetry, and one event shows all its tail.
        """
        size = np.abs(self.asymmetry)
        by_chance = _BY_CHANCE * np.sqrt(design_effect / self.units)
        return np.minimum(size - by_chance, self.kurtosis - _RARE_EVENT * size)

    def event_size(
        self, noise: Floats, explained: Floats | None, design_effect: float | Floats = 1
    ) -> Floats:
        """Give about E(e^3) / E(e^2), (r,), if e is mostly small beside a few events. Else zero.

        That is sqrt(kurtosis * noise) q / (2 + |q|), for the asymmetry q. It is raised if the
        events' effective number, units / (2 + |q|), is a handful, which mostly lack their largest.
        It fades as that number grows, since enough events show their own trend. Clusters divide the
        number by their `design_effect`.

        The rows without an event have about the variance noise / (2 + |q|). Let f^2 be that over
        the variance that an index has `explained`. If f is under one, events make up only a part
        of the fit, and the size is multiplied by f. If it is over two, they show little trend, and
        their number is divided by f / 2, or by 4 at most. Arms pass None, and get f = 0.4.
        """
        size = np.abs(self.asymmetry)
        events = self.units / design_effect / (2 + size)
        flat = np.full(size.shape, _EVENTS_OF_ARMS)
        if explained is not None:
            flat = np.sqrt(ratio(noise / (2 + size), explained))
        sparse = np.clip((size - _SPARSE_FROM) / (_FULLY_SPARSE - _SPARSE_FROM), 0, 1)
        sparse *= np.minimum(flat, 1) * (1 + _UNSEEN_EVENTS / events)
        sparse /= 1 + (events / np.clip(flat / _FLAT, 1, _FLATTEST) / _FEW_EVENTS) ** 2
        return sparse * np.sqrt(self.kurtosis * noise) * self.asymmetry / (2 + size)

    @property
    def coarse(self) -> Floats:
        """Say from 0 to 1 how much the residuals are like those of a yes or no.

        With the asymmetry q, two values have the kurtosis q + 1 / (1 + q). A uniform's is 0.8 more.
        """
        size = np.abs(self.asymmetry)
        finer = self.kurtosis - size - 1 / (1 + size) + _BY_CHANCE / np.sqrt(4 * self.units)
        share = (_FINE_FROM - finer) / (_FINE_FROM - _COARSE_BELOW)
        return np.clip(share, 0, 1) * (self.kurtosis > 0)

    @property
    def lumpy(self) -> Floats:
        """Say from 0 to 1 how much a few units may be quiet only for lack of the rarer values.

        That is so of a yes or no, and of one that some noise has blurred, which is still lopsided.
        """
        beyond_chance = np.abs(self.asymmetry) - _BY_CHANCE / np.sqrt(self.units)
        return np.maximum(self.coarse, np.clip(beyond_chance, 0, 1))

    def lacking(
        self, behind: Floats, noisier: float | Floats, design_effect: float | Floats = 1
    ) -> Floats:
        """Give from 0 to 1 how much of their tail the units `behind` a contrast may lack, (p, r).

        The more other units show that tail, the less is unknown, unless these are `noisier`.
        """
        per_unit = self.skew(design_effect) * design_effect / behind
        few = np.clip(_FEW_PER_SKEW * (per_unit - 1 / ENOUGH_PER_SKEW), 0, 1)
        return few * np.minimum(2 * behind * noisier / self.units, 1) ** 0.25

    def by_side(self, share: Floats) -> Floats:
        """Weigh a null below a value and one above it, (2, p, r), from 1/9 to 1.

        `share` (p, r) runs from -1 to 1, as the variance is on negative or on positive loadings.
        The arm that looks the noisier may not be, so the other side gets some too.
        """
        above = share * np.sign(self.asymmetry)
        return (np.array([2 - above, 2 + above]) / 3) ** 2


class Skew(NamedTuple):
    """The `tilt` sum(e |e|) / sum(e^2) of some deviations e, from -1 to 1, and their `kurtosis`."""

    tilt: float = 0.0
    kurtosis: float = 0.0

    @classmethod
    def of(cls, rows: Rows, combination: Floats) -> "Skew":
        """Pass over some rows for the skew of a combination (K, 1) around its mean."""
        statistic = partial(_block_powers, rows.centred(combination).T)
        second, signed, fourth = rows.total(statistic, np.zeros((3, 1))).ravel().tolist()
        if not second**2 > 0:
            return cls()
        return cls(min(max(signed / second, -1), 1), rows.total_weight * fourth / second**2)


def _block_powers(centred: Floats, block: Block) -> Floats:
    root = block.values[CONSTANT]
    return power_sums(centred @ block.values / root, root**2)


def power_sums(residuals: Floats, weights: Floats | None) -> Floats:
    """Give the weighted sums (3, r) of e^2, e |e| and e^4, for residuals (r, n)."""
    sizes = np.abs(residuals)
    weighted = sizes if weights is None else sizes * weights
    second, signed = _dots(weighted, sizes), _dots(weighted, residuals)
    if weights is not None:
        weighted *= sizes
    sizes *= sizes  # In place, since a new array for each power would double the time.
    return np.array([second, signed, _dots(weighted, sizes)])


def _dots(left: Floats, right: Floats) -> Floats:
    """Give each residual's sum of products. BLAS does that in half the time of `einsum`."""
    return (left[:, None] @ right[:, :, None])[:, 0, 0]
