"""Plans with the same terms, which share the work of evaluating a block."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from proxsurr.core.arrays import Floats, Positions, squared_norms
from proxsurr.core.blocks import Block
from proxsurr.core.jackknife import FITS_ITSELF
from proxsurr.core.meat import Factors, products
from proxsurr.core.plan import Plan

T = TypeVar("T")


class Evaluated(NamedTuple):
    """A block's `terms` (m, n), and the plans' distinct `residuals` and `fitted`.

    `leverage` (n,) adds that of the absorbed levels to that `of_terms`. `loadings` has a
    (d, n) array for each of the bundle's `directions`, or the terms if it is summed on those.
    """

    terms: Floats
    residuals: Floats
    fitted: Floats
    of_terms: Floats
    leverage: Floats
    loadings: list[Floats]


class Bundle:
    """Some `plans`, of which the `first` speaks for the terms.

    Plan i has the rows `residuals[i]` and `fitted[i]` of what is evaluated, and the directions
    numbered `along[i]` among the distinct `directions`. It has the rows `outcomes[i]` of the
    `stacked_outcomes`.
    """

    def __init__(self, plans: Sequence[Plan]) -> None:
        self.plans, self.first = plans, plans[0]
        residuals, self.residuals = _distinct_rows([plan.residuals for plan in plans])
        fitted, self.fitted = _distinct_rows([plan.fitted for plan in plans])
        outcomes, self.outcomes = _distinct_rows([plan.outcomes for plan in plans])
        self.stacked_outcomes = np.reshape(outcomes, (-1, self.first.terms.shape[1]))
        self.directions, self.along = distinct([plan.directions for plan in plans])
        self.on_terms = [plans[self.along.index(i)].on_terms for i in range(len(self.directions))]
        self.residual_count = len(residuals)
        stacked = np.vstack([self.first.terms, *residuals, *fitted])
        used = 1 + np.flatnonzero(stacked.any(axis=0)).max(initial=0)
        self._combinations = stacked[:, :used].copy()

    def evaluate(self, block: Block) -> Evaluated:
        """Apply all the combinations in one product, which reads the block once."""
        values = self._combinations @ block.values[: self._combinations.shape[1]]
        width = len(self.first.terms)
        terms, end = values[:width], width + self.residual_count
        of_terms = squared_norms(terms)
        leverage = self.first.leverage(block, of_terms)
        pairs = zip(self.directions, self.on_terms, strict=True)
        loadings = [terms if on_terms else directions @ terms for directions, on_terms in pairs]
        return Evaluated(terms, values[width:end], values[end:], of_terms, leverage, loadings)


class Bundles:
    """Some sets of plans, as one bundle for `each` of their terms.

    A set's `places` are, for each of its plans, the number of the bundle and its number there.
    """

    def __init__(self, sets: Sequence[Sequence[Plan]]) -> None:
        self.sets = sets
        members: dict[Hashable, list[Plan]] = {}
        self.places: list[list[tuple[int, int]]] = [[] for _ in sets]
        for plans, places in zip(sets, self.places, strict=True):
            for plan in plans:
                key = plan.terms_key
                alike = members.setdefault(key, [])
                places.append((list(members).index(key), len(alike)))
                alike.append(plan)
        self.each = [Bundle(plans) for plans in members.values()]
        self.sizes = [sum(len(p.residuals) * len(p.directions) for p in plans) for plans in sets]

    def evaluate(self, block: Block) -> list[Evaluated]:
        """Evaluate each bundle."""
        return [bundle.evaluate(block) for bundle in self.each]

    def residuals(self, evaluated: list[Evaluated], deleted: bool) -> list[Floats]:
        """Give each bundle's residuals e, or e / (1 - h) if `deleted`."""
        found = []
        for bundle, own in zip(self.each, evaluated, strict=True):
            if deleted and not bundle.first.held_out:
                left = 1 - own.leverage
                found.append(own.residuals / np.where(left > FITS_ITSELF, left, np.inf))
            else:
                found.append(own.residuals)
        return found

    def factors(self, number: int, evaluated: list[Evaluated], residuals: list[Floats]) -> Factors:
        """Give one set's part of the bundles' `residuals`, with its evaluated loadings."""
        found = []
        for which, plan in self.places[number]:
            rows, along = self.each[which].residuals[plan], self.each[which].along[plan]
            found.append((residuals[which][rows], evaluated[which].loadings[along]))
        return found

    def by_set(self, by_bundle: Sequence[Sequence[T]]) -> list[list[T]]:
        """Put something of each bundle's plans back in the order of the sets."""
        return [[by_bundle[bundle][plan] for bundle, plan in own] for own in self.places]

    def scores(self, deleted: bool, block: Block) -> list[Floats]:
        """Give each set's scores (size, n), times the root of each row's count."""
        evaluated, roots = self.evaluate(block.per_copy()), np.sqrt(block.copies)
        residuals, scores = self.residuals(evaluated, deleted), []
        for number, plans in enumerate(self.sets):
            pairs = zip(plans, self.factors(number, evaluated, residuals), strict=True)
            turned = [(e * roots, p.directions @ a if p.on_terms else a) for p, (e, a) in pairs]
            scores.append(products(turned))
        return scores


def bundled(sets: Sequence[Sequence[Plan]]) -> dict[tuple[int, ...], Bundles]:
    """Bundle the sets that have the same terms, under their numbers."""
    alike: dict[Hashable, list[int]] = {}
    for number, plans in enumerate(sets):
        alike.setdefault(frozenset(plan.terms_key for plan in plans), []).append(number)
    return {tuple(own): Bundles([sets[number] for number in own]) for own in alike.values()}


def distinct(arrays: Sequence[Floats]) -> tuple[list[Floats], list[int]]:
    """Give the distinct ones of some arrays, and each array's place among them."""
    by_content = {array.tobytes(): array for array in arrays}
    places = {content: place for place, content in enumerate(by_content)}
    return list(by_content.values()), [places[array.tobytes()] for array in arrays]


def _distinct_rows(matrices: list[Floats]) -> tuple[list[Floats], list[Positions]]:
    """Give the distinct rows of some matrices, and the places of each one's rows among those."""
    rows, places = distinct([row for matrix in matrices for row in matrix])
    edges = pairwise(accumulate(map(len, matrices), initial=0))
    return rows, [np.array(places[start:stop], dtype=int) for start, stop in edges]
