"""The variance that skewed residuals may hide, on each side of a value."""

from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, ratio
from proxsurr.core.tails import ENOUGH_PER_SKEW, Tails

# Simulations of two arms set these. docs/method.md has the formulas.
_MOST_FOR_SKEW, _FEW_DFS, _ONE_SIDED = 18, 6, 3
_POOLED_ROWS, _TWO_EVENTS, _PER_KURTOSIS = 12, 16, 4
_SLIGHT, _SLIGHT_FOR_SPARSE, _FOR_ONE_MORE = 0.05, 0.2, 2
_FOR_UNSEEN, _KURTOSIS_PER_ROW, _POOLED_OVER_OWN, _OF_WEIGHTS = 16, (0.07, 0.57), (0.8, 2), 3
_PLAIN_ASYMMETRY, _AGREEING = 2, (-0.6, 0.3)
FEW_ROWS, _FOR_OWN_SKEW = 400, 2.3
_CLUSTERS_BY_CHANCE = 1.0  # Uneven sizes and leverage make their tilt vary more than rows' does.
_DFS_TO_SEE_SKEW, _ENOUGH_FOR_MILD_SKEW = (6, 12), 25
_LEAST_TILT, _TILT_BY_CHANCE, _MORE_TILT = 0.2, 0.7, 0.1


class Contrast(NamedTuple):
    """The `weights` (p, r, d) of p values on r residuals' scores, and what those give them (p, r).

    That is their `own` variance, the `true` one for errors of variance one, the `pooled` one, and
    their degrees of freedom. `rows_per_unit` is the mean size of a cluster, or one without any.
    The residuals' correlation within clusters multiplies a pooled variance by `for_clusters`.
    """

    weights: Floats
    own: Floats
    true: Floats
    pooled: Floats
    dfs: Floats
    rows_per_unit: float | Floats
    for_clusters: Floats

    @property
    def behind(self) -> Floats:
        """The effective number of rows that each value rests on."""
        return self.dfs * self.rows_per_unit

    @property
    def design_effect(self) -> Floats:
        """How much the clusters raise each variance."""
        return np.clip(ratio(self.own, self.pooled), 1, self.rows_per_unit)


class Shape(NamedTuple):
    """What r residuals e show of their tails, in a sample's `rows` and in any few `clusters`.

    For a row's loadings a along d directions, and its leverage h within any strata:

    - `leaning` (r, d) is sum(a h e^2), and says whether the variance is on positive loadings.
    - `tilt` (r, d) is sum(a h e |e|), and says which way the large residuals move a value.
    - `reach` (d,) is sum(a h). Times the `event_size` (r,), that is how far one more event would
      move a value, in a row like those that carry its variance.
    - `leverage` is the mean h of the terms beyond a constant or the strata.
    - `two_valued` (r,) marks the outcomes with two values in independent rows. One event shows all
      their tail, though their residuals around unlike means take many values.

    A linear bridge has `shift` (d,), which is sum(a): one for the mean of all rows, and zero for a
    slope. Only an experiment needs the following, so index files hold none of them:

    - `for_strata` is the share of the degrees of freedom that strata take, a half in pairs. They
      also take the constant's part of h, and `leverage` is less by that.
    - `cluster_tilt` (r, d) is sum(s |s|) for the scores s of any few clusters.
    - `for_weights` is the number of rows over Kish's effective number.
    """

    rows: Tails
    clusters: Tails | None
    leaning: Floats
    tilt: Floats
    reach: Floats
    event_size: Floats
    leverage: float
    two_valued: Mask
    for_strata: float = 0.0
    cluster_tilt: Floats | None = None
    shift: Floats | None = None
    for_weights: float = 1.0

    @property
    def skewed(self) -> Mask:
        """Which residuals may stretch some interval."""
        skews = [tails.skew() for tails in (self.rows, self.clusters) if tails]
        return (
            (np.max(skews, axis=0) > 1 / ENOUGH_PER_SKEW) | self.two_valued | (self.rows.coarse > 0)
        )

    def short_by(self, contrast: Contrast) -> Floats:
        """Give what the own variance may lack for a null below the value and above it, (2, p, r).

        Units that lack their tail have too low a mean and too low a variance at once. That matters
        most in one arm's mean, or where one arm is the smaller or the noisier.
        """
        own, pooled, dfs = contrast.own, contrast.pooled, contrast.dfs
        behind, design_effect = contrast.behind, contrast.design_effect
        relative = ratio(own, pooled)
        share = self._on_positive(contrast)
        lacking = self.rows.lacking(behind, np.maximum(relative / design_effect, 1), design_effect)
        # Rows that look quieter than the rest have most of what they lack from the pooled floor.
        lacking = lacking * np.minimum(relative, 1) * self.rows.by_side(share) * ~self.two_valued
        if self.clusters is not None:
            between = self.clusters.lacking(dfs, 1) * (1 - 1 / design_effect)
            lacking = np.maximum(lacking, between * self.clusters.by_side(share))
        for_skew = _MOST_FOR_SKEW * _beyond_student(dfs) * own * lacking
        return np.maximum(for_skew, self._for_events(contrast))

    def for_sparse(self, contrast: Contrast) -> Floats:
        """Give the least variance for a null below the value and above it, (2, p, r).

        Where a long-tailed term's furthest rows have no event, its slope looks flat and precise. A
        steeper one would have events there. So this is `_wilson` for the `pooled` variance P and
        the move of one more event. P / 5 is taken off, so that a slight move does nothing.
        """
        sizes = self.event_size * ~self.two_valued * contrast.for_clusters
        moves = np.maximum(np.multiply.outer([-1, 1], sizes * self._reach(contrast.weights)), 0)
        pooled = contrast.pooled * contrast.for_clusters
        return _wilson(moves, pooled) * (moves > 0) - _SLIGHT_FOR_SPARSE * pooled

    def for_unseen_events(self, contrast: Contrast) -> Floats:
        """Give what to add for a null below the value and above it, (2, p, r).

        The treatment may multiply a few large purchases, which ordinary noise hides from the
        asymmetry but not from the kurtosis k. An arm that lacks them then looks like the others.
        So a value that rests on m of the n rows gets 16 (k / m - 0.07) sqrt(2 m / n) times its
        pooled variance, which is first kept between 0.8 and 2 times its own.
        """
        uneven = self._loadings_skew(contrast)
        # The smaller arm matters more than the one that happens to look the noisier.
        above = np.clip(self._on_positive(contrast) + 2 * uneven, -1, 1)
        above *= np.sign(self.rows.asymmetry)
        limits = np.multiply.outer(_POOLED_OVER_OWN, contrast.own)
        pooled = np.clip(contrast.pooled * contrast.for_clusters, *limits)
        added = _FOR_UNSEEN * self._unseen(contrast, uneven) * _beyond_student(contrast.dfs)
        return added * pooled * np.array([3 - above, 3 + above]) / 3

    def for_level(self, contrast: Contrast) -> Floats:
        """Give what to add for a null below the value and above it, (2, p, r).

        An index's level may lack a few huge outcomes, as an arm's mean may. One more, of the size
        sqrt(kurtosis * noise) q / (2 + |q|), would move a value by that times sum(a) / units.
        A sample that lacks events also understates their size, so twice that goes into `_wilson`.
        """
        if self.shift is None:
            return np.zeros((2, *contrast.own.shape))
        kurtosis, asymmetry, units = self.rows
        noise = ratio(contrast.pooled, contrast.true, 0)
        sizes = np.sqrt(kurtosis * noise) * asymmetry / (2 + np.abs(asymmetry))
        moved = sizes * np.sum(contrast.weights * self.shift[..., None, :], axis=-1) / units
        moved = _FOR_ONE_MORE * ratio(moved, np.sqrt(np.abs(contrast.own)), 0)
        return contrast.own * (_wilson(np.maximum(np.array([-moved, moved]) - _SLIGHT, 0), 1) - 1)

    def for_own_skew(self, contrast: Contrast, held_out: bool) -> Floats:
        """Give what to add for a null below the value and above it, (2, p, r).

        A small arm may be skewed where the others are not, which all the residuals together hardly
        show. The value's own scores s do, through their tilt t = sum(s |s|) / sum(s^2). That is
        read from the rows, and from any few clusters, and the larger allowance holds.

        Chance alone gives a tilt of the order 1 / sqrt(dfs), and `held_out` residuals twice that.
        So a smaller one counts for nothing, and a handful of units get no allowance at all.
        """
        weights, own, dfs = contrast.weights, contrast.own, contrast.dfs
        least = np.maximum(_LEAST_TILT, (1 + held_out) * _TILT_BY_CHANCE / np.sqrt(dfs))
        factors = _for_tilt(self._tilted(contrast), least, contrast.behind, self.rows)
        if self.cluster_tilt is not None and self.clusters is not None:
            signed = np.sum(weights * np.abs(weights) * self.cluster_tilt, axis=-1)
            least = np.maximum(least, _CLUSTERS_BY_CHANCE / np.sqrt(dfs))
            of_clusters = _for_tilt(ratio(signed, own, 0), least, dfs, self.clusters)
            factors = np.maximum(factors, of_clusters)
        return own * factors * np.interp(dfs, _DFS_TO_SEE_SKEW, (0, 1)) * _beyond_student(dfs)

    def spared(self, contrast: Contrast) -> Floats:
        """Give the share (2, p, r) of the floors that a null below the value, or above, is spared.

        Rows that lack a long upper tail have too low a mean. Those whose mean is too high have
        that tail, and show it in their own variance. So if a few rows with loadings of one sign
        carry a value, the other side needs little, unless the value's own rows `tilt` that way.
        """
        too_low = self._loadings_skew(contrast) * ~self.two_valued
        too_low *= np.clip(self.rows.asymmetry / _PLAIN_ASYMMETRY, -1, 1)
        too_low *= np.interp(np.sign(too_low) * self._share(self.tilt, contrast), _AGREEING, (0, 1))
        return np.maximum([too_low, -too_low], 0)

    def _unseen(self, contrast: Contrast, uneven: Floats) -> Floats:
        """Give (k / m - 0.07) sqrt(2 m / n), for loadings whose skew is `uneven`."""
        least, most = _KURTOSIS_PER_ROW
        # In even arms, only weights make m small, and few of the events meet the largest of them.
        behind = contrast.behind * self.for_weights ** (_OF_WEIGHTS * (1 - np.abs(uneven)))
        per_row = self.rows.kurtosis * contrast.design_effect / behind
        of_all = np.minimum(2 * contrast.behind / (self.rows.units * self.for_weights), 1)
        sizes_vary = (1 - self.rows.coarse) * ~self.two_valued
        return (np.clip(per_row, least, most) - least) * of_all**0.5 * sizes_vary * self._has_arms

    def _loadings_skew(self, contrast: Contrast) -> Floats:
        """Give sum(a^3) / sqrt(sum(a^2) sum(a^4)), from -1 to 1, for a^2 in proportion to h."""
        scale = np.sqrt(ratio(contrast.behind, contrast.true, 0))
        return np.clip(self._reach(contrast.weights) * scale, -1, 1)

    def _on_positive(self, contrast: Contrast) -> Floats:
        """Say from -1 to 1 whether the variance is on negative or on positive loadings."""
        return np.clip(_ONE_SIDED * self._share(self.leaning, contrast), -1, 1)

    @property
    def _has_arms(self) -> bool:
        """Whether there is more than a constant, which is all that a plain mean has."""
        return self.leverage + self.for_strata > 0

    def _tilted(self, contrast: Contrast) -> Floats:
        return self._share(self.tilt, contrast) * ~self.two_valued * self._has_arms

    def _share(self, sums: Floats, contrast: Contrast) -> Floats:
        """Turn some `sums` of a h x into sum(a |a| x) over the variance, from -1 to 1.

        That takes |a| to be in proportion to the leverage.
        """
        left = 1 - self.for_strata  # Strata shrink the squares, and the degrees of freedom.
        signed, behind = np.sum(contrast.weights * sums, axis=-1) / left, contrast.behind / left
        signed = signed * np.sqrt(contrast.true / behind) / (1 / behind + self.leverage)
        return np.clip(ratio(signed * contrast.design_effect, contrast.own, 0), -1, 1)

    def _reach(self, weights: Floats) -> Floats:
        return np.sum(weights * self.reach[..., None, :], axis=-1)

    def _for_events(self, contrast: Contrast) -> Floats:
        """Give what to add, if it is positive, to a mean of few yeses and noes.

        They may be quieter than the rest only for lack of a few events. If the outcome has two
        values, this adds about two, each of which weighs more the rarer they are in all the rows.
        The events may also be whole clusters.
        """
        own, pooled = contrast.own, contrast.pooled
        kurtosis, behind = self.rows.kurtosis, contrast.behind
        two_events = np.maximum(_TWO_EVENTS, _PER_KURTOSIS * kurtosis)
        rows = np.maximum(_POOLED_ROWS * self.rows.lumpy, two_events * self.two_valued)
        clusters = _POOLED_ROWS * (self.clusters or self.rows).lumpy
        each = [
            np.minimum(rows / behind, 1) * (pooled - own),
            np.minimum(clusters / contrast.dfs, 1) * (pooled * contrast.for_clusters - own),
            self.two_valued * 2 * kurtosis / behind * pooled,
        ]
        return np.max(each, axis=0) - _SLIGHT * own


def may_look_skewed(tilt: float, rows: float) -> bool:
    """Say whether `for_own_skew` could often apply to so many rows of a law with this tilt."""
    return rows < FEW_ROWS and abs(tilt) + 2 * _TILT_BY_CHANCE / np.sqrt(rows) > _LEAST_TILT


def _for_tilt(tilted: Floats, least: Floats, behind: Floats, sample: Tails) -> Floats:
    """Give the share (2, p, r) to add to a variance, on the side to which its units are `tilted`.

    That is 2.3 (sqrt(400 / m) - 1) for m units `behind` the value. They show the least skew just
    when they lack their tail, so a tilt that is only a little over the `least` gets all of it.

    An arm also shows any mild skew that the whole `sample` has, which is harmless with a few dozen
    units. So the more units an arm has beyond that, the larger the tilt that it needs.
    """
    part = behind * (1 - behind / sample.units)
    tilted = tilted / np.cbrt(np.maximum(part / _ENOUGH_FOR_MILD_SKEW, 1))
    shown = np.clip((np.array([-tilted, tilted]) - least) / _MORE_TILT, 0, 1)
    return _FOR_OWN_SKEW * np.maximum(np.sqrt(FEW_ROWS / behind) - 1, 0) * shown


def _beyond_student(dfs: Floats) -> Floats:
    """Give the share of an allowance that is needed, since Student's t does part of the work."""
    return dfs / (dfs + _FEW_DFS)


def _wilson(moves: Floats, variance: float | Floats) -> Floats:
    """Give (s + sqrt(s^2 + V))^2, for a `variance` V and the `moves` s that one more event makes.

    As in Wilson's interval, a null that is x away has the variance V + s x. This is that variance
    where x is two of its own standard errors.
    """
    return (moves + np.sqrt(moves**2 + variance)) ** 2
