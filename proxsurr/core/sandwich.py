"""The corrected sandwich, in which each contrast has its own scale and degrees of freedom."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions, ratio
from proxsurr.core.cached import cached_property
from proxsurr.core.meat import Meat, Source
from proxsurr.core.working import Jointly, WorkingModel, by_residual, quadratic

_LEANS_ON = 0.25  # The share of the variance from which a thin level leaves no finite interval.
_ROUNDING = 1e-9
# Simulations of a product of two normal estimates set these.
_PRODUCTS, _SLIGHT, _MOST_FOR_PRODUCT = 2.5, 0.05, 2
_WITH_LEVEL, _OF_LEVEL, _MOST_FOR_LEVEL, _NEAR_ZERO = 2.5, 5, 5, 1.5
_STACKED_FROM, _MOST_STACKED = 4, 2**22  # Sources, and cells of their meats.


class _Place(NamedTuple):
    """A `source`, the number of its `meat`, its block of that `matrix`, and its first loading."""

    source: Source
    meat: int
    matrix: Floats
    start: int


class _Terms(NamedTuple):
    """What a source gives n values: each array is (n, r), for its r residuals.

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


class _Part(NamedTuple):
    """The `terms` of n pairs of a value and one of a `sample`'s sources.

    For each pair, there is the number of the value and of the meat, and the source's `columns`.
    """

    sample: str
    values: Positions
    meats: Positions
    columns: Positions
    terms: _Terms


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
        unscaled = np.zeros(len(self.loadings))
        for _, values, _, _, (scales, variances, *_) in self._parts:
            # A jackknife of zero, as in an arm without events, cannot be scaled up to its floor.
            np.add.at(unscaled, values, np.sum(variances * (scales == 0), axis=1))
        return self._scaled([part.terms.scales for part in self._parts]) + np.diag(unscaled)

    @property
    def unbiased(self) -> Floats:
        """The covariance without its floors."""
        terms = [part.terms for part in self._parts]
        return self._scaled(
            [own.scales * (1 - ratio(own.raised, own.variances, 0)) for own in terms]
        )

    @property
    def dfs(self) -> Floats:
        """Welch's degrees of freedom, or zero for a value that leans on a thin level.

        The errors of two parts' variances add in quadrature, or in full if they share units.
        """
        variances, errors = np.zeros((2, len(self.meats), len(self.loadings)))
        unseen = np.zeros(len(self.loadings))
        for _, values, meats, _, terms in self._parts:
            np.add.at(variances, (meats, values), terms.variances.sum(axis=1))
            np.add.at(errors, (meats, values), np.sum(terms.variances * np.sqrt(2 / terms.dfs), 1))
            np.maximum.at(unseen, values, terms.unseen.max(axis=1))
        thin = unseen > _LEANS_ON * np.minimum(variances.sum(axis=0), self._total("even"))
        return np.where(thin, 0, welch(variances, errors))

    @property
    def skews(self) -> Floats | None:
        """What to add to each variance below the value and above it, if there may be any."""
        skewed = any(source.working and source.working.lopsided for source in self.sources)
        if not (skewed or self.for_product.any()):
            return None
        return np.column_stack([self._total("below"), self._total("above")]) + self.for_product

    @cached_property
    def for_product(self) -> Floats:
        """What to add to each variance (p, 2), on the side away from zero, for an imprecise index.

        An effect is l'b, for an experiment's gaps l and an index's coefficients b. If both are
        imprecise, a product that is too small has too small a variance as well. The product of
        their variances makes up for that. It is V_E V_O / (sum(l^2 s^2) sum(b^2 / s^2)), for the
        samples' parts V_E and V_O and the standard errors s of b, over the terms with a gap.
        A logit's level is one more factor of that product, and adds `_for_logit`.
        """
        sources, parts = self.sources, np.zeros((3, len(self.loadings)))
        indices = {source.sample for source in sources if source.coefficients is not None}
        if len(indices) in (0, len({source.sample for source in sources})):
            return parts[:2].T
        kinds = [2 if source.beside_index else int(source.sample in indices) for source in sources]
        by_column = np.repeat(kinds, [source.size for source in sources])
        for _, values, _, columns, terms in self._parts:
            np.add.at(parts, (by_column[columns[:, 0]], values), terms.variances.sum(axis=1))
        (of_experiment, of_index, _), total = parts, parts.sum(axis=0)
        loadings, coefficients, noises = self._index_terms()
        by_term = loadings**2 * noises
        plain = by_term.sum(axis=1)
        # A covariate of the effect regression has no gap, and so no part in the product.
        strength = (by_term > _ROUNDING**2 * plain[:, None]) @ ratio(coefficients**2, noises, 0)
        product = of_experiment * ratio(of_index, plain * strength, 0)
        added = np.clip(_PRODUCTS * product - _SLIGHT * total, 0, _MOST_FOR_PRODUCT * total)
        sides = np.outer(loadings @ coefficients, [-1, 1])
        for_logit = total[:, None] * self._for_logit(np.sqrt(total))
        return added[:, None] * (sides > _ROUNDING * np.sqrt(total)[:, None]) + for_logit

    @property
    def raised(self) -> Floats:
        """What the floors add to each value's variance."""
        return self._total("raised")

    @property
    def widened(self) -> list[str]:
        """The samples whose floors add a tenth or more to some value's variance."""
        least = np.diag(self.covariance) / 10
        found = (p for p in self._parts if (p.terms.raised.sum(axis=1) > least[p.values]).any())
        return list(dict.fromkeys(part.sample for part in found))

    @property
    def uneven(self) -> list[str]:
        """The samples whose noise grows along a long tail of the fitted mean."""
        models = ((s.sample, s.working and s.working.modelled) for s in self.sources)
        return [sample for sample, modelled in models if modelled and modelled.growing.any()]

    @property
    def sparse(self) -> bool:
        """Whether an index rests on a few events, of which its furthest rows may have none."""
        models = (source.working for source in self.sources if source.working)
        of_index = (own for own in models if not own.of_arms)
        return any(own.shape.event_size.any() or own.modelled is not None for own in of_index)

    def _scaled(self, scales: list[Floats]) -> Floats:
        """Give the jackknife with each of the `_parts` multiplied by its scales (n, r)."""
        scaled = self.loadings.copy()
        for part, own in zip(self._parts, scales, strict=True):
            each = part.columns.shape[1] // own.shape[1]
            scaled[part.values[:, None], part.columns] *= np.sqrt(own).repeat(each, axis=1)
        return sandwiched(scaled, self.meats)

    def _for_logit(self, errors: Floats) -> Floats:
        """Give the share (p, 2) to add to each variance, where a logit's level is imprecise.

        An error in the centred intercept b multiplies a rare event's chance, its effects and their
        `errors` (p,) by about exp(x), for x = 1 - 2 expit(b) times that error. With s the standard
        deviation of x, a value whose correlation with x is c gets 2.5 |c| s + 5 s^2 on that side.
        An effect's t statistic is about c / s. Under 1.5, its sign is open, and the other side gets
        part of the 5 s^2.
        """
        shares = np.zeros((len(errors), 2))
        for source, _, matrix, start in self._places:
            if source.logit:
                assert source.centred_intercept is not None
                error = np.sqrt(max(source.centred_intercept @ matrix[0], 0))
                growth = -np.tanh(source.centred_intercept @ source.coefficients / 2)
                moved = np.clip(ratio(self.loadings[:, start] * error, errors, 0), -1, 1)
                c, s = np.outer(np.sign(growth) * moved, [-1, 1]), abs(growth) * error
                open_side = np.clip(1 + c / (_NEAR_ZERO * s + _ROUNDING), 0, 1)
                share = _WITH_LEVEL * np.maximum(c, 0) * s + _OF_LEVEL * s**2 * open_side
                shares = np.maximum(shares, share - 2 * _SLIGHT)
        return np.minimum(shares, _MOST_FOR_LEVEL)

    def _index_terms(self) -> tuple[Floats, Floats, Floats]:
        """Give the loadings (p, m), and the indices' coefficients and their variances (m,).

        A nonlinear index's effects also load on its intercept, whose size depends on the terms'
        origins and the outcome's unit. So it is centred, and then counts only as noise.
        """
        loadings = self.loadings.copy()
        coefficients, noises = np.zeros((2, loadings.shape[1]))
        for source, _, matrix, start in self._places:
            if source.coefficients is None:
                continue
            own = slice(start, start + source.size)
            coefficients[own] = source.coefficients
            noises[own] = np.diag(matrix) * (source.coefficients != 0)
            if (centred := source.centred_intercept) is not None:
                loadings[:, start + 1 : own.stop] -= np.outer(loadings[:, start], centred[1:])
                coefficients[start], noises[start] = 0, centred @ matrix[0]
        return loadings, coefficients, noises

    def _total(self, field: str) -> Floats:
        """Add up one of the `_Terms` for each value."""
        total = np.zeros(len(self.loadings))
        for part in self._parts:
            np.add.at(total, part.values, getattr(part.terms, field).sum(axis=1))
        return total

    @cached_property
    def _places(self) -> list[_Place]:
        places, start = [], 0
        for number, meat in enumerate(self.meats):
            first = start
            for source in meat.sources:
                own = slice(start - first, start - first + source.size)
                places.append(_Place(source, number, meat.matrix[own, own], start))
                start += source.size
        return places

    @cached_property
    def _parts(self) -> list[_Part]:
        alike = defaultdict(list)
        for place in self._places:
            source = place.source
            kind = (source.sample, source.working.layout) if source.working else place.start
            alike[kind].append(place)
        return [part for places in alike.values() for part in self._of_alike(places)]

    def _of_alike(self, places: list[_Place]) -> Iterable[_Part]:
        """Take many groups' sources at once, each with the few values that load on it."""
        if len(places) < _STACKED_FROM:
            return map(self._alone, places)
        sources, meats, matrices, starts = zip(*places, strict=True)
        columns = np.add.outer(starts, np.arange(sources[0].size))
        values, owners = np.nonzero((self.loadings != 0)[:, columns].any(axis=2))
        if len(values) * matrices[0].size > _MOST_STACKED:
            return map(self._alone, places)
        working = WorkingModel.stacked([source.working for source in sources], owners)
        rows_per_unit = np.array([[source.nobs / source.units] for source in sources])[owners]
        loadings, each_meat = self.loadings[values[:, None], columns[owners]], np.array(matrices)
        residuals = np.array([[self._jointly(place).residuals] for place in places])
        jointly = Jointly(self.jointly, residuals[owners])
        terms = _terms(working, loadings, each_meat[owners], jointly, rows_per_unit)
        return [_Part(sources[0].sample, values, np.array(meats)[owners], columns[owners], terms)]

    def _alone(self, place: _Place) -> _Part:
        source, meat, matrix, start = place
        columns = start + np.arange(source.size)[None]
        loadings = self.loadings[:, start : start + source.size]
        values = np.flatnonzero(loadings.any(axis=1))
        loadings = loadings[values]
        if source.working is None:
            terms = _conventional_terms(source, loadings, matrix)
        else:
            jointly, rows_per_unit = self._jointly(place), source.nobs / source.units
            terms = _terms(source.working, loadings, matrix, jointly, rows_per_unit)
        return _Part(source.sample, values, np.full(1, meat), columns, terms)

    def _jointly(self, place: _Place) -> Jointly:
        if self.jointly == 1:
            return Jointly()
        return Jointly(self.jointly, max(self._residuals[_kind(place)], 1))

    @cached_property
    def _residuals(self) -> Counter[tuple[int, bool]]:
        """Count the independent residuals that the values load on, for each `_kind` of source."""
        counts: Counter[tuple[int, bool]] = Counter()
        for place in self._places:
            if (working := place.source.working) is None:
                continue
            own = self.loadings[:, place.start : place.start + place.source.size]
            each = np.array([part.ravel() for part in np.hsplit(own, len(working.noise))])
            scaled = ratio(each, np.linalg.norm(each, axis=1, keepdims=True), 0)
            counts[_kind(place)] += int(np.linalg.matrix_rank(scaled, _ROUNDING))
        return counts


def _kind(place: _Place) -> tuple[int, bool]:
    """Give what sources share if the same few units can carry them: the meat, and any arms."""
    return place.meat, bool(place.source.working and place.source.working.of_arms)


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


def _conventional_terms(source: Source, loadings: Floats, meat: Floats) -> _Terms:
    """Take a source as it is, such as an index that holds the conventional covariance alone."""
    df, ones = source.clusters - 1 if source.clusters else np.inf, np.ones((len(loadings), 1))
    variances = (1 + 1 / df) * quadratic(loadings, meat)[:, None]
    return _Terms((1 + 1 / df) * ones, variances, df * ones, variances, *[0 * ones] * 4)


def _terms(
    working: WorkingModel,
    loadings: Floats,
    meat: Floats,
    jointly: Jointly,
    rows_per_unit: float | Floats,
) -> _Terms:
    """Correct n values, with one `meat` (r d, r d) for all or one for each."""
    shape = working.noise.shape[-1], working.thin.shape[-1]
    weights = loadings.reshape(-1, *shape)
    blocks = np.einsum("...rirj->...rij", meat.reshape(*meat.shape[:-2], *shape, *shape))
    jackknife = by_residual(weights, blocks)
    unbiased = working.scales(weights) * jackknife
    variances, dfs, skews = working.supported(weights, unbiased, jointly, rows_per_unit)
    if shape[0] > 1:  # Nothing is known of the skew of a difference between residuals.
        several = weights.any(axis=2).sum(axis=1, keepdims=True) > 1
        skews = np.where(several, np.maximum(skews, 0), skews)
    scales = ratio(variances, jackknife) * (jackknife >= _ROUNDING * variances)
    even, unseen = working.even(weights), working.unseen(weights)
    return _Terms(scales, variances, dfs, even, unseen, variances - unbiased, *skews)
