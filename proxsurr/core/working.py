"""What the jackknife of a regression would give under simple models of its errors."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions, ratio
from proxsurr.core.cached import cached_property
from proxsurr.core.shape import FEW_ROWS, Contrast, Shape

_HIDDEN = 1e-9  # A jackknife this small beside the true variance is rounding.
HEAVY_ERRORS = 5  # A kurtosis. That of normal errors is 3.
_ROWS_PER_KURTOSIS = 50  # With fewer, the rows behind a contrast may well lack the tail.
_MOST_ADDED = 0.5, 4
_EXCESS_UNSEEN = 3  # Rows that lack their tail show about a third of their variance.
_FEWEST_EVENTS, _MOST_EVENTS, _KEPT_BY_ARMS = 2, 3, 0.5
_TOWARDS_TAIL, _AWAY_FROM_TAIL = 1.2, 0.45  # Simulations of sparse revenue set these.
_FEWEST_DF_FOR_TAILS = 20  # Beyond that, the floors carry the tails.
# Held-out residuals are a jackknife's only roughly, and least so where one unit dominates.
_LEAST_HELD_OUT_SCALE = 2 / 3


class Jointly(NamedTuple):
    """How many `values` are tested at once, and on how many `residuals` of the same units."""

    values: int = 1
    residuals: int | Floats = 1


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

    def shrunk(self, share: float) -> Moments:
        """Give the moments if the residuals keep only some `share` of the errors' variance."""
        bounds = [bound._replace(quartic=share * bound.quartic) for bound in self.bounds]
        return Moments(self.true, share * self.expected, share * self.squares, bounds)

    def any_df_under(self, limit: float) -> Mask:
        """Say whether some direction by itself has fewer degrees of freedom than a limit."""
        expected = np.einsum("...dd->...d", self.expected)
        return (expected**2 < limit * self.squares).any(axis=-1, keepdims=True)

    def dfs(self, weights: Floats, jointly: Jointly, mixing: bool) -> Floats:
        """Give Bell and McCaffrey's (tr M)^2 / tr M^2, exact for one direction and else less.

        For uncorrelated contrasts tested `jointly`, the harmonic mean is Hotelling's degrees of
        freedom. They are more where the contrasts rest on different units, so that each unit moves
        only a few. That is so of several arms, but not of several outcomes.

        The fourth root of tr M^2 is a norm of the weights, so the directions' own figures bound
        that of a mix of them. Such `mixing` would make a bridge's depend on how terms are coded.
        """
        expected, true = quadratic(weights, self.expected), quadratic(weights, self.true)
        sizes = weights**2 * np.einsum("...dd->...d", self.true)[..., None, :]
        rounding = _HIDDEN * sizes.max(axis=-1)
        alone = sizes.sum(axis=-1) - sizes.max(axis=-1) < rounding
        if mixing:
            squares = _dot(np.abs(weights), self.squares**0.25) ** 4
        else:
            squares = _dot(weights**4, self.squares)
        dfs = np.maximum((alone | mixing) * ratio(expected**2, squares), 1)
        for among, quartic, rank in self.bounds:
            moved = np.minimum(rank * jointly.residuals, jointly.values)
            share = (1 + moved) / (1 + jointly.values)
            bound = true * quadratic(weights, quartic) * share
            dfs = np.maximum(dfs, ratio(expected**2, bound) * (_dot(sizes, ~among) <= rounding))
        return dfs


class Modelled(NamedTuple):
    """The `variances` (r, d, d) if the noise is a power of the fitted mean, and their `sides`.

    For weights w, w' sides (r, d) over the modelled standard error runs from -1 to 1. It is one if
    a few skewed rows with positive loadings carry that error, so that the value is mostly too low.
    A residual's noise is `growing` (r,) if the tail's own rows show that, and not only some losses.
    """

    variances: Floats
    sides: Floats
    growing: Mask

    def by_side(self, weights: Floats) -> Floats:
        """Give the variance (2, p, r) for a null below each value, and for one above it."""
        variances = by_residual(weights, self.variances)
        above = ratio(np.sum(weights * self.sides, axis=-1), np.sqrt(variances), 0)
        towards = np.clip([-above, above], -1, 1)
        return variances * (1 + towards * np.where(towards > 0, _TOWARDS_TAIL, _AWAY_FROM_TAIL))


class Clustering(NamedTuple):
    """The `correlation` (r,) of two rows' residuals in a cluster, and the variance of a `shock`.

    That is (d, d), for a shock of variance one to each cluster.
    """

    correlation: Floats
    shock: Floats


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """What corrects the jackknife along d directions of a regression with r residuals.

    The moments are for `independent` errors of variance one and, with clusters, for errors that
    are `correlated` through a shock of the same size to each cluster, as if none had leverage.
    `thin` (levels, d) has the loadings on each level that only a row or two determine.

    `noise` (r,) is each residual's variance over all rows.
    It is also `modelled` if it grows along a long tail of the fitted mean.
    The directions are `of_arms` if they are the arms' means and effects.
    Clusters that may lack a tail or an event have their `clustering`.
    """

    independent: Moments
    correlated: Moments | None
    thin: Floats
    noise: Floats
    shape: Shape
    modelled: Modelled | None
    held_out: bool
    of_arms: bool = False
    clustering: Clustering | None = None

    @cached_property
    def layout(self) -> Hashable:
        """What models must share to be `stacked`."""
        optional = self.correlated, self.modelled, self.shape.clusters, self.shape.cluster_tilt
        lacking = (part is None for part in (*optional, self.shape.shift, self.clustering))
        sizes = len(self.noise), self.thin.shape, len(self.independent.bounds)
        return *sizes, *lacking, self.held_out, self.of_arms

    @staticmethod
    def stacked(models: Sequence[WorkingModel], owners: Positions) -> WorkingModel:
        """Give each of p values its own of some models, as a first axis of every array.

        Hundreds of groups then take the steps of one.
        """
        names = "independent", "correlated", "thin", "noise", "shape", "modelled", "clustering"
        parts = {name: _stacked([getattr(own, name) for own in models], owners) for name in names}
        return replace(models[0], **parts)

    def scales(self, weights: Floats) -> Floats:
        """Give the factor (p, r) that makes the jackknife unbiased, for weights (p, r, d)."""
        true, expected = self._true_and_expected(weights)
        scales = np.where(expected < _HIDDEN * true, 1, ratio(true, expected))
        return np.maximum(scales, _LEAST_HELD_OUT_SCALE) if self.held_out else scales

    def dfs(self, weights: Floats, jointly: Jointly) -> Floats:
        """Give the degrees of freedom (p, r).

        Correlation lets large clusters dominate more. Its strength is unknown, and cannot be read
        from a few of them, so this takes the geometric mean of the two cases.
        """
        dfs = self.independent.dfs(weights, jointly, self.of_arms)
        if self.correlated is None:
            return dfs
        return np.sqrt(dfs * np.minimum(dfs, self.correlated.dfs(weights, jointly, self.of_arms)))

    def supported(
        self, weights: Floats, unbiased: Floats, jointly: Jointly, rows_per_unit: float | Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Give the variances and degrees of freedom (p, r) that the tails support, and the skews.

        Those (2, p, r) are what to add to a variance for a null below the value, and above it.
        They are negative on a side that needs less than the floors.
        """
        dfs, for_clusters = self.dfs(weights, jointly), self._for_clusters(weights)
        variances = np.maximum(unbiased, self.floors(weights, dfs, unbiased, for_clusters))
        by_side = np.array([variances, variances])
        if self.modelled is not None:
            by_side = np.maximum(by_side, self.modelled.by_side(weights) * for_clusters)
            variances = by_side.min(axis=0)
        if self.lopsided:
            true = quadratic(weights, self.independent.true)
            sizes = rows_per_unit, for_clusters
            contrast = Contrast(weights, unbiased, true, self.noise * true, dfs, *sizes)
            by_side = np.maximum(by_side, self.shape.for_sparse(contrast))
            added = np.maximum(by_side - unbiased, self.skewed * self.shape.short_by(contrast))
            added = np.maximum(added, self.heavy * self.shape.for_level(contrast))
            kept = 0 * unbiased
            if self.of_arms_or_held_out:  # An arm can have a tail that the others lack.
                added = np.maximum(added, self.heavy * self.shape.for_unseen_events(contrast))
                for_skew = self._few_rows * self.shape.for_own_skew(contrast, self.held_out)
                added = np.maximum(added, for_skew)
                kept = _KEPT_BY_ARMS * unbiased
            spared = self.shape.spared(contrast) * (added <= added[::-1])
            by_side = unbiased + added - spared * np.maximum(added - kept, 0)
        return variances, self.under_tails(dfs, rows_per_unit), by_side - variances

    @cached_property
    def skewed(self) -> Mask:
        """Which residuals are skewed, and have no model that speaks for their tail.

        None does for an arm's rows, which can lack their tail anywhere along the covariates.
        """
        if self.modelled is None or self.of_arms_or_held_out:
            return self.shape.skewed
        return self.shape.skewed & ~self.modelled.growing

    @property
    def of_arms_or_held_out(self) -> bool:
        """Whether the values rest on the arms' rows, or on a cross-fit's weights for them."""
        return self.of_arms or self.held_out

    @property
    def lopsided(self) -> bool:
        """Whether any interval may be longer on one side."""
        return self.long_tailed or (self.of_arms_or_held_out and bool(self._few_rows.any()))

    @property
    def long_tailed(self) -> bool:
        """Whether all the rows together show a tail or a skew."""
        return self.modelled is not None or bool((self.skewed | self.heavy).any())

    @cached_property
    def _few_rows(self) -> Mask:
        """Whether some direction rests on so few units that a skew of their own would matter."""
        return self.independent.any_df_under(FEW_ROWS)

    @property
    def heavy(self) -> Mask:
        """Which residuals have heavy tails."""
        return self.shape.rows.kurtosis > HEAVY_ERRORS

    def under_tails(self, dfs: Floats, rows_per_unit: float | Floats) -> Floats:
        """Lower the degrees of freedom (p, r) for heavy tails, which make a variance noisier.

        A unit with excess kurtosis k has a square whose variance is 2 + k, not 2.
        """
        excess = np.where(self.heavy, self.shape.rows.kurtosis - 3, 0) / rows_per_unit
        return np.maximum(dfs * 2 / (2 + excess), np.minimum(dfs, _FEWEST_DF_FOR_TAILS))

    def even(self, weights: Floats) -> Floats:
        """Give the variance (p, r) if every row had the sample's average noise."""
        return self.noise * quadratic(weights, self.independent.true)

    def floors(self, weights: Floats, dfs: Floats, own: Floats, for_clusters: Floats) -> Floats:
        """Give the variance (p, r) that heavy tails support, where a few rows would carry it.

        That is the pooled variance, or the rows' `own` with two more rows from the tail, as in
        Agresti and Coull's interval. Such a row's squared residual is kurtosis times the noise.
        They add at most half the pooled variance, or more the less tail the rows show at all.
        Rows that are noisier than the rest have a tail of their own, which the pooled variance
        does not show, and of which their own shows only a part.

        If the outcome has two values, each event is such a row, and no tail is hidden. The rows
        then get two or three more, however few the other rows have.
        """
        kurtosis, floor = self.shape.rows.kurtosis, np.zeros(own.shape)
        lacking = np.maximum(kurtosis / dfs - 1 / _ROWS_PER_KURTOSIS, 0)
        if (heavy := self.heavy & (lacking > 0)).any():
            even = self.even(weights) * for_clusters
            most = np.clip(ratio(even / 10, own, np.inf), *_MOST_ADDED)
            full = np.maximum(even, even + _EXCESS_UNSEEN * (own - even))
            added = np.minimum(2 * lacking, most) * full
            event = lacking * even
            of_events = own + np.clip(added, _FEWEST_EVENTS * event, _MOST_EVENTS * event)
            floor = heavy * np.maximum(
                even, np.where(self.shape.two_valued, of_events, own + added)
            )
        return floor

    def unseen(self, weights: Floats) -> Floats:
        """Give the variance (p, r) of one thin level, or all of it if no residual shows any."""
        true, expected = self._true_and_expected(weights)
        hidden = true * (expected < _HIDDEN * true)
        on_levels = weights @ self.thin.swapaxes(-2, -1)
        return self.noise * np.maximum(hidden, np.max(on_levels**2, 2, initial=0))

    def _for_clusters(self, weights: Floats) -> Floats:
        """Give the factor 1 + c (k - 1) on a pooled variance, (p, r), for the correlation c.

        k rows of a cluster move a value as one: all of them, if whole clusters were treated.
        """
        if self.clustering is None:
            return np.ones(weights.shape[:2])
        correlation, shock = self.clustering
        together = ratio(quadratic(weights, shock), quadratic(weights, self.independent.true))
        return 1 + correlation * np.maximum(together - 1, 0)

    def _true_and_expected(self, weights: Floats) -> tuple[Floats, Floats]:
        moments = self.independent
        return quadratic(weights, moments.true), quadratic(weights, moments.expected)


def quadratic(weights: Floats, matrix: Floats) -> Floats:
    """Give w' matrix w along the last axis of `weights`. Only rounding could make it negative."""
    return np.maximum(((weights @ matrix) * weights).sum(axis=-1), 0)


def by_residual(weights: Floats, matrices: Floats) -> Floats:
    """Give that (p, r), for weights (p, r, d) and matrices (r, d, d) or (p, r, d, d)."""
    if matrices.ndim == 3:
        return quadratic(weights.swapaxes(0, 1), matrices).T
    return quadratic(weights[:, :, None], matrices)[:, :, 0]


def _dot(weights: Floats, vector: Floats) -> Floats:
    return (weights @ vector[..., None])[..., 0]


def _stacked(parts: Sequence[Any], owners: Positions) -> Any:
    """Stack arrays, numbers as columns, or the like fields of tuples and lists."""
    first = parts[0]
    if first is None:
        return None
    if isinstance(first, list | tuple):
        fields = [_stacked(own, owners) for own in zip(*parts, strict=True)]
        return fields if isinstance(first, list) else type(first)(*fields)
    return np.array(parts)[owners] if np.ndim(first) else np.array(parts)[owners, None]
