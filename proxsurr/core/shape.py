"""The shape of a regression's residuals, and the variance that their skew may hide."""

from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, ratio
from proxsurr.core.matrix import effective_size

_ROUNDING = 1e-9
# Simulations of two arms set these. docs/method.md has the formula.
_MOST_FOR_SKEW, _FEW_DFS, _ONE_SIDED, _RARE_EVENT = 18, 6, 3, 1.2
_ENOUGH_PER_SKEW, _FEW_PER_SKEW, _BY_CHANCE = 100, 5, 3
_FINE_FROM, _COARSE_BELOW, _POOLED_ROWS, _SLIGHT = 0.7, 0.4, 12, 0.05
_TWO_EVENTS, _PER_KURTOSIS = 16, 4
_FEW_EVENTS, _UNSEEN_EVENTS, _SLIGHT_FOR_SPARSE, _EVENTS_OF_ARMS = 40, 3, 0.2, 0.4
_PLAIN_ASYMMETRY, _FLATTEST = 2, 4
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

    def event_size(self, noise: Floats, explained: Floats | None) -> Floats:
        """Give about E(e^3) / E(e^2), (r,), if e is mostly small beside a few events. Else zero.

        That is sqrt(kurtosis * noise) q / (2 + |q|), for the asymmetry q. It is raised if the
        events' effective number, units / (2 + |q|), is a handful, which mostly lack their largest.
        It fades as that number grows, since enough events show their own trend.

        The rows without an event have about the variance noise / (2 + |q|). Let f^2 be that over
        the variance that an index has `explained`. If f is under one, events make up only a part
        of the fit, and the size is multiplied by f. If it is over one, they show little trend, and
        their number is divided by f, or by 4 at most. Arms take a fixed part.
        """
        size = np.abs(self.asymmetry)
        events, flat = self.units / (2 + size), np.full(size.shape, _EVENTS_OF_ARMS)
        if explained is not None:
            flat = np.sqrt(ratio(noise / (2 + size), explained))
        sparse = np.clip((size - _SPARSE_FROM) / (_FULLY_SPARSE - _SPARSE_FROM), 0, 1)
        sparse *= np.minimum(flat, 1) * (1 + _UNSEEN_EVENTS / events)
        sparse /= 1 + (events / np.clip(flat, 1, _FLATTEST) / _FEW_EVENTS) ** 2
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

    def lacking(
        self, behind: Floats, noisier: float | Floats, design_effect: float | Floats = 1
    ) -> Floats:
        """Give from 0 to 1 how much of their tail the units `behind` a contrast may lack, (p, r).

        The more other units show that tail, the less is unknown, unless these are `noisier`.
        """
        per_unit = self.skew(design_effect) * design_effect / behind
        few = np.clip(_FEW_PER_SKEW * (per_unit - 1 / _ENOUGH_PER_SKEW), 0, 1)
        return few * np.minimum(2 * behind * noisier / self.units, 1) ** 0.25

    def by_side(self, share: Floats) -> Floats:
        """Weigh a null below a value and one above it, (2, p, r), from 1/9 to 1.

        `share` (p, r) runs from -1 to 1, as the variance is on negative or on positive loadings.
        The arm that looks the noisier may not be, so the other side gets some too.
        """
        above = share * np.sign(self.asymmetry)
        return (np.array([2 - above, 2 + above]) / 3) ** 2


class Contrast(NamedTuple):
    """The `weights` (p, r, d) of p values on r residuals' scores, and what those give them (p, r).

    That is their `own` variance, the `true` one for errors of variance one, the `pooled` one, and
    their degrees of freedom.
    """

    weights: Floats
    own: Floats
    true: Floats
    pooled: Floats
    dfs: Floats


class Shape(NamedTuple):
    """What r residuals e show of their tails, in a sample's `rows` and in any few `clusters`.

    `leaning` (r, d) is sum(a h e^2), for the loadings a and the leverage h within any strata.
    `reach` (d,) is sum(a h). Times the `event_size` (r,), that is how far one more event would
    move a value, in a row like those that carry its variance.
    `leverage` is the mean h of the terms beyond a constant or the strata. An outcome can be
    `two_valued` (r,) in independent rows, though its residuals around unlike means are not coarse.
    Then one event shows all its tail.
    """

    rows: Tails
    clusters: Tails | None
    leaning: Floats
    reach: Floats
    event_size: Floats
    leverage: float
    two_valued: Mask

    @property
    def skewed(self) -> Mask:
        """Which residuals may stretch some interval."""
        skews = [tails.skew() for tails in (self.rows, self.clusters) if tails]
        return (
            (np.max(skews, axis=0) > 1 / _ENOUGH_PER_SKEW)
            | self.two_valued
            | (self.rows.coarse > 0)
        )

    def short_by(self, contrast: Contrast, rows_per_unit: float | Floats) -> Floats:
        """Give what the own variance may lack for a null below the value and above it, (2, p, r).

        Units that lack their tail have too low a mean and too low a variance at once. That matters
        most in one arm's mean, or where one arm is the smaller or the noisier.
        """
        weights, own, true, pooled, dfs = contrast
        relative = ratio(own, pooled)
        design_effect = np.clip(relative, 1, rows_per_unit)
        behind = dfs * rows_per_unit
        # sum(a |a| e^2), where |a| is taken to be in proportion to the leverage.
        signed = np.sum(weights * self.leaning, axis=-1) * np.sqrt(true / behind)
        signed /= 1 / behind + self.leverage
        share = np.clip(_ONE_SIDED * ratio(signed * design_effect, own, 0), -1, 1)
        lacking = self.rows.lacking(behind, np.maximum(relative / design_effect, 1), design_effect)
        # Rows that look quieter than the rest have most of what they lack from the pooled floor.
        lacking = lacking * np.minimum(relative, 1) * self.rows.by_side(share) * ~self.two_valued
        if self.clusters is not None:
            between = self.clusters.lacking(dfs, 1) * (1 - 1 / design_effect)
            lacking = np.maximum(lacking, between * self.clusters.by_side(share))
        # With few degrees of freedom, Student's t does part of the work.
        for_skew = _MOST_FOR_SKEW * dfs / (dfs + _FEW_DFS) * own * lacking
        return np.maximum(for_skew, self._for_events(own, pooled, behind))

    def for_sparse(self, weights: Floats, pooled: Floats) -> Floats:
        """Give the least variance for a null below the value and above it, (2, p, r).

        Where a long-tailed term's furthest rows have no event, its slope looks flat and precise. A
        steeper one would have events there. So, as in Wilson's interval, a null that is x away has
        the variance P + s x, for the pooled P and the move s of one more event. At two standard
        errors, that is (s + sqrt(s^2 + P))^2. P / 5 is taken off, so that a slight s does nothing.
        """
        sizes = self.event_size * ~self.two_valued
        moves = np.maximum(np.multiply.outer([-1, 1], sizes * self._reach(weights)), 0)
        return (moves + np.sqrt(moves**2 + pooled)) ** 2 * (moves > 0) - _SLIGHT_FOR_SPARSE * pooled

    def at_risk(self, contrast: Contrast, rows_per_unit: float | Floats) -> Floats:
        """Give from 0 to 1 how much a lacking tail matters below the value and above it, (2, p, r).

        Rows that lack a long upper tail have too low a mean. Those whose mean is too high have
        that tail, and show it in their own variance. So if a few rows with loadings of one sign
        carry a value, only one side needs more. The loadings' skew, from -1 to 1, is
        sum(a^3) / sqrt(sum(a^2) sum(a^4)), where a^2 is taken to be in proportion to the leverage.
        """
        behind = contrast.dfs * rows_per_unit
        of_loadings = self._reach(contrast.weights) * np.sqrt(ratio(behind, contrast.true, 0))
        of_residuals = self.rows.asymmetry / _PLAIN_ASYMMETRY
        too_low = np.clip(of_loadings, -1, 1) * np.clip(of_residuals, -1, 1)
        return np.minimum([1 - too_low, 1 + too_low], 1)

    def _reach(self, weights: Floats) -> Floats:
        return np.sum(weights * self.reach[..., None, :], axis=-1)

    def _for_events(self, own: Floats, pooled: Floats, behind: Floats) -> Floats:
        """Give what to add, if it is positive, for so many rows `behind` a mean of yeses and noes.

        They may be quieter than the rest only for lack of a few events. If the outcome has two
        values, this adds about two, each of which weighs more the rarer they are in all the rows.
        """
        two_events = np.maximum(_TWO_EVENTS, _PER_KURTOSIS * self.rows.kurtosis)
        rows = np.maximum(_POOLED_ROWS * self.rows.coarse, two_events * self.two_valued)
        return np.minimum(rows / behind, 1) * (pooled - own) - _SLIGHT * own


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
