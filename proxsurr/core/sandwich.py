"""The corrected sandwich, in which each contrast has its own scale and degrees of freedom."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions, ratio
from proxsurr.core.cached import cached_property
from proxsurr.core.meat import Meat, Source
from proxsurr.core.working import quadratic

_LEANS_ON = 0.25  # The share of the variance from which a thin level leaves no finite interval.
_ROUNDING = 1e-9
_MANY = 20


class _Part(NamedTuple):
    """What one source gives p values: each array is (p, r), for its r residuals.

    `even` is the variance if all rows were equally noisy, of which a thin level has `unseen`.
    The floors have `raised` the variances by so much. The last two are what to add to them for a
    null `below` the value, and for one `above` it.
    """

    scales: Floats
    variances: Floats
    dfs: Floats
    even: Floats
    unseen: Floats
    raised: Floats
    below: Floats
    above: Floats


@dataclass(frozen=True, eq=False)
class Sandwich:
    """Values with `loadings` (p, m) on the scores of some independent `meats` in turn.

    The sources of one meat have rows or clusters in common. `jointly` counts the values that are
    tested at once.
    """

    loadings: Floats
    meats: list[Meat]
    jointly: int = 1

    @property
    def sources(self) -> list[Source]:
        """Where the scores come from."""
        return [source for meat in self.meats for source in meat.sources]

    def combine(self, weights: Floats) -> Sandwich:
        """Take linear combinations (q, p) of the values."""
        return replace(self, loadings=weights @ self.loadings)

    def take(self, which: slice | Positions) -> Sandwich:
        """Keep some of the values."""
        return replace(self, loadings=self.loadings[which])

    @property
    def covariance(self) -> Floats:
        """The jackknife, with each source's part made unbiased and then at least its floor."""
        scales = [
            np.repeat(np.sqrt(part.scales), source.size // part.scales.shape[1], axis=1)
            for source, part in zip(self.sources, self._parts, strict=True)
        ]
        scaled = self.loadings * np.hstack(scales)
        # A jackknife of zero, as in an arm without events, cannot be scaled up to its floor.
        unscaled = sum(np.sum(p.variances * (p.scales == 0), axis=1) for p in self._parts)
        return sandwiched(scaled, self.meats) + np.diag(unscaled)

    @property
    def dfs(self) -> Floats:
        """Welch's degrees of freedom, or zero for a value that leans on a thin level.

        The errors of two parts' variances add in quadrature, or in full if they share units.
        """
        variances, errors = np.zeros((2, len(self.meats), len(self.loadings)))
        groups = [group for group, meat in enumerate(self.meats) for _ in meat.sources]
        for group, part in zip(groups, self._parts, strict=True):
            variances[group] += part.variances.sum(axis=1)
            errors[group] += np.sum(part.variances * np.sqrt(2 / part.dfs), axis=1)
        unseen = np.hstack([part.unseen for part in self._parts]).max(axis=1)
        even = sum(part.even.sum(axis=1) for part in self._parts)
        thin = unseen > _LEANS_ON * np.minimum(variances.sum(axis=0), even)
        return np.where(thin, 0, welch(variances, errors))

    @property
    def skews(self) -> Floats | None:
        """What to add to each variance below the value and above it, if any errors are skewed."""
        if not any(source.working and source.working.skewed.any() for source in self.sources):
            return None
        return np.sum(
            [(part.below.sum(axis=1), part.above.sum(axis=1)) for part in self._parts], 0
        ).T

    @property
    def raised(self) -> Floats:
        """What the floors add to each value's variance."""
        return np.sum([part.raised.sum(axis=1) for part in self._parts], axis=0)

    @property
    def widened(self) -> list[str]:
        """The samples whose floors add a tenth or more to some value's variance."""
        least, pairs = np.diag(self.covariance) / 10, zip(self.sources, self._parts, strict=True)
        return list(
            {s.sample: None for s, part in pairs if (part.raised.sum(axis=1) > least).any()}
        )

    @property
    def uneven(self) -> list[str]:
        """The samples whose noise grows along a long tail of the fitted mean."""
        return [s.sample for s in self.sources if s.working and s.working.modelled is not None]

    @cached_property
    def _parts(self) -> list[_Part]:
        parts, first = [], 0
        for meat in self.meats:
            start = 0
            for source in meat.sources:
                own, loadings = slice(start, start + source.size), self.loadings[:, first:]
                parts.append(_part(source, loadings[:, own], meat.matrix[own, own], self.jointly))
                start += source.size
            first += start
        return parts


def welch(variances: Floats, errors: Floats) -> Floats:
    """Give the degrees of freedom (p,) of a sum of `variances` (parts, p) with these `errors`.

    A part with few degrees of freedom is mostly too small just when the interval misses, so each
    part's share of the sum is taken one standard error higher.
    """
    total = variances.sum(axis=0)
    shares = ratio(variances + errors, total + errors)
    relative = np.sum((shares * ratio(errors, variances, 0)) ** 2, axis=0)
    return ratio(np.full(len(total), 2.0), relative, np.inf)


def sandwiched(loadings: Floats, meats: list[Meat]) -> Floats:
    """Give L M L', where M has the meats along its diagonal."""
    left, start = np.empty(loadings.shape), 0
    for meat in meats:
        own = slice(start, start + len(meat.matrix))
        left[:, own], start = loadings[:, own] @ meat.matrix, own.stop
    return left @ loadings.T


def _part(source: Source, loadings: Floats, meat: Floats, jointly: int) -> _Part:
    working, ones = source.working, np.ones((len(loadings), 1))
    if len(loadings) > _MANY and not (used := loadings.any(axis=1)).all():
        # Of many groups' values, few load on any one group's rows.
        own = np.array(_part(source, loadings[used], meat, jointly))
        whole = np.zeros((len(own), len(loadings), own.shape[2]))
        whole[_Part._fields.index("dfs")], whole[:, used] = 1, own
        return _Part(*whole)
    if working is None:  # Such as an index that holds the conventional covariance alone.
        df = source.clusters - 1 if source.clusters else np.inf
        variances = (1 + 1 / df) * quadratic(loadings, meat)[:, None]
        return _Part((1 + 1 / df) * ones, variances, df * ones, variances, *[0 * ones] * 4)
    shape = len(working.noise), len(working.independent.true)
    weights = loadings.reshape(-1, *shape)
    blocks = np.einsum("rirj->rij", meat.reshape(*shape, *shape))
    jackknife = np.maximum(quadratic(weights.swapaxes(0, 1), blocks).T, 0)
    unbiased = working.scales(weights) * jackknife
    variances, dfs, skews = working.supported(
        weights, unbiased, jointly, source.nobs / source.units
    )
    scales = ratio(variances, jackknife) * (jackknife >= _ROUNDING * variances)
    even, unseen = working.even(weights), working.unseen(weights)
    return _Part(scales, variances, dfs, even, unseen, variances - unbiased, *skews)
