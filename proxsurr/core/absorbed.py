"""Take the levels of some categories out of a sample's columns, as their dummies would."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Positions, add_by_code, ratio
from proxsurr.core.blocks import CONSTANT, Block, BlockSource
from proxsurr.core.cached import cached_property
from proxsurr.core.parallel import on_threads
from proxsurr.errors import ProxsurrError

_TOLERANCE = 1e-13
_MOST_ITERATIONS = 100_000
_LEAST_LEFT = 0.05
_ALL = slice(None)
_NESTED = 1 - 1e-9  # A cluster with this share of a level has all of it.


class UnitSums(NamedTuple):
    """A sparse `table` (units, levels) of sums. Each unit stands for so many `copies`."""

    table: Any
    copies: Floats

    @property
    def totals(self) -> Floats:
        """Each level's sum."""
        return self.copies @ self.table

    @property
    def squares(self) -> Floats:
        """Each level's sum of its units' squares."""
        return self.copies @ (self.table * self.table)

    @property
    def own_share(self) -> float:
        """The mean share of its level that a unit has, if these are sums of the weights.

        A level that lies within one unit counts as zero, since deleting the unit deletes it too.
        """
        entries = self.table.tocoo()
        shares = entries.data / self.totals[entries.col]
        return _mean_share(shares, entries.data * self.copies[entries.row])


class LevelSums(NamedTuple):
    """For the dummies D (n, L) of some categories, `sums` is D'WX (L, K), and `product` X'WX.

    `squares` (L,) has each level's sum of its rows' squared weights. `overlaps` is the sparse
    D'WD above its diagonal, or None for one category.
    """

    sums: Floats
    product: Floats
    squares: Floats
    overlaps: Any

    @classmethod
    def of(cls, which: Positions, edges: Positions, width: int, source: BlockSource) -> LevelSums:
        """Sum a partition's K columns. Category `which[i]` has the levels from `edges[i]`."""
        sums, product = np.zeros((width + 1, edges[-1])), np.zeros((width, width))
        codes, weights = [], []
        for block in source.blocks():
            levels, columns = block.levels[which] + edges[:-1, None], block.weighted(block.values)
            squares = np.square(columns[CONSTANT]) / block.copies
            for own in levels:
                add_by_code(sums, own, [*columns, squares])
            product += block.cross_product()
            if len(which) > 1:
                codes.append(levels)
                weights.append(columns[CONSTANT].copy())
        if len(which) == 1:
            return cls(sums[:-1].T, product, sums[-1], None)
        every = np.hstack([np.zeros((len(which), 0), dtype=int), *codes])
        first, second = np.triu_indices(len(which), 1)
        places = every[first].ravel(), every[second].ravel()
        entries = np.tile(np.concatenate([np.zeros(0), *weights]), len(first)), places
        overlaps = scipy.sparse.csr_array(entries, (edges[-1], edges[-1]))
        return cls(sums[:-1].T, product, sums[-1], overlaps)

    @classmethod
    def merged(cls, parts: list[LevelSums]) -> LevelSums:
        """Add up the partitions."""
        sums, product, squares, overlaps = zip(*parts, strict=True)
        linked = None if overlaps[0] is None else sum(overlaps)
        return cls(np.sum(sums, axis=0), np.sum(product, axis=0), np.sum(squares, axis=0), linked)

    def own_shares(self, edges: Positions) -> Floats:
        """Give each category's `UnitSums.own_share`, where the units are single rows."""
        weights = self.sums[:, CONSTANT]
        shares = ratio(self.squares, weights**2, 0)
        return np.array([_mean_share(shares[a:b], weights[a:b]) for a, b in pairwise(edges)])


def _mean_share(shares: Floats, weights: Floats) -> float:
    return float(np.average(shares * (shares < _NESTED), weights=weights))


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The regression of a sample's first f columns on the dummies of the categories `which`.

    Each category has its levels' `values` (L, f) and `sums` (L, K), and together they take
    `count` degrees of freedom. The leverage of the `main` one is corrected for exactly, unless it
    is `nested` in the clusters and so needs none. The others shrink a variance to `left` of it.

    The rows that this gives have the f residuals, the other columns as they were, the f columns
    again as they were, and a zero. The constant stays, and the zero stands for its residual.
    """

    which: Positions
    values: list[Floats]
    sums: list[Floats]
    count: int
    main: int
    nested: bool
    left: float

    @classmethod
    def solve(
        cls, which: Positions, edges: Positions, found: LevelSums, width: int, shares: Floats
    ) -> Absorbed:
        """Solve D'WD values = D'WX for `width` columns, given each category's `own_share`."""
        sums = np.split(found.sums, edges[1:-1])
        filled = np.array([np.count_nonzero(own[:, CONSTANT]) for own in sums])
        main = int(np.lexsort([filled, shares > 0])[-1])
        count, left = int(filled[main]), 1.0
        for other in np.delete(np.arange(len(which)), main):
            first, second = (slice(edges[i], edges[i + 1]) for i in sorted([main, int(other)]))
            links = found.overlaps[first, second]
            # Each connected set of levels repeats one dummy. With three categories, more may.
            empty = sum(links.shape) - filled[main] - filled[other]
            if added := filled[other] - (_components(links) - empty):
                # Its levels come out of what the main category leaves.
                count, left = count + int(added), left - shares[other] / (1 - shares[main])
        norms = np.sqrt(np.diag(found.product)[:width])
        solved = _level_values(found.sums[:, :width], norms, found.overlaps, edges[1])
        values = np.split(solved, edges[1:-1])
        return cls(which, values, sums, count, main, shares[main] == 0, max(left, _LEAST_LEFT))

    @cached_property
    def weights(self) -> list[Floats]:
        """Each category's levels' weights (L,)."""
        return [own[:, CONSTANT].copy() for own in self.sums]

    def cross_product(self, raw: Floats) -> Floats:
        """Give the cross-product of the columns of `residuals`, from the `raw` X'WX (K, K).

        For the levels' values V, the residuals R = X - DV have R'WX = R'WR = X'WX - V'D'WX.
        """
        regressed = self.values[0].shape[1]
        sources, residuals = np.r_[: len(raw), :regressed, CONSTANT], slice(1, regressed)
        explained = sum(own.T @ sums for own, sums in zip(self.values, self.sums, strict=True))
        product = raw[np.ix_(sources, sources)]
        product[residuals] -= np.asarray(explained)[residuals, sources]
        product[residuals, CONSTANT] = product[residuals, len(raw) + CONSTANT] = 0
        product[:, residuals] = product[residuals].T
        product[-1] = product[:, -1] = 0
        return (product + product.T) / 2

    def level_sums(self, number: int, combination: Floats) -> Floats:
        """Sum a combination of the new columns in the levels of the `number`th category."""
        sums, regressed = self.sums[number], self.values[0].shape[1]
        of_raw = combination[: sums.shape[1]].copy()
        of_raw[1:regressed] = 0  # A residual adds up to zero in each level.
        of_raw[:regressed] += combination[len(of_raw) : -1]
        return sums @ of_raw

    def raw(self, width: int) -> Positions:
        """Give the position of each column as it was, for rows of this `width`."""
        regressed, places = self.values[0].shape[1], np.arange(width)
        places[1:regressed] += width - 1 - regressed
        places[-1] = CONSTANT
        return places

    def residuals(self, block: Block) -> Floats:
        """Give a block's new columns."""
        values, regressed = block.values, self.values[0].shape[1]
        result = np.empty((len(values) + regressed + 1, values.shape[1]))
        result[regressed : len(values)] = values[regressed:]
        result[len(values) : -1] = values[:regressed]
        fitted, root = result[:regressed], values[CONSTANT]
        (first, table), *others = zip(block.levels[self.which], self._by_column, strict=True)
        np.take(table, first, axis=1, out=fitted, mode="clip")
        for levels, table in others:
            fitted += table.take(levels, axis=1, mode="clip")
        if (root != 1).any():
            fitted *= root
        np.subtract(values[:regressed], fitted, out=fitted)
        result[CONSTANT], result[-1] = root, 0
        return result

    @cached_property
    def _by_column(self) -> list[Floats]:
        return [table.T.copy() for table in self.values]

    def dummies(self, block: Block, rows: Positions | slice = _ALL) -> tuple[Positions, Floats]:
        """Give each row's level of the main category, and its entry in that level's unit vector."""
        levels = block.levels[self.which[self.main], rows]
        return levels, block.values[CONSTANT, rows] / np.sqrt(self.weights[self.main][levels])


def _level_values(sums: Floats, norms: Floats, overlaps: Any, first: int) -> Floats:
    """Give the levels' means or, for several categories, solve by conjugate gradients.

    Scaled to a unit diagonal, the `first` category's x and the others' y solve x + U y = s and
    U'x + (I + R + R') y = t. Eliminating x halves the iterations. The columns' `norms` set
    the least tolerance, since the sums of one that the levels do not explain are all rounding.
    """
    weights = sums[:, [CONSTANT]]
    means = ratio(sums, weights, 0)
    if overlaps is None:
        return means
    # The first category takes the columns' means, which would swamp the rest in the tolerance.
    centre = sums[:first].sum(axis=0) / weights[:first].sum()
    scale = ratio(np.ones(weights.shape), np.sqrt(weights), 0)
    upper = scipy.sparse.csr_array(overlaps * scale * scale.T)
    across, among = upper[:first, first:], upper[first:, first:]
    back, lower, targets = across.T, among.T, (means - centre) * weights * scale
    system = scipy.sparse.linalg.LinearOperator(
        among.shape, lambda y: y + among @ y + lower @ y - back @ (across @ y), dtype=float
    )

    def solve(column: int) -> Floats:
        own, others = np.split(targets[:, column], [first])
        size = max(np.linalg.norm(targets[:, column]), norms[column] / 10)
        solution, failed = scipy.sparse.linalg.cg(
            system, others - back @ own, rtol=0, atol=_TOLERANCE * size, maxiter=_MOST_ITERATIONS
        )
        if failed:
            raise ProxsurrError(
                "The absorbed columns could not be told apart: few rows link their levels. Absorb "
                "fewer of them."
            )
        return np.r_[own - across @ solution, solution]

    values = np.column_stack(on_threads(solve, range(len(centre))))
    values *= scale
    values[:first] += centre
    return values


def _components(links: Any) -> int:
    graph = scipy.sparse.block_array(
        [[None, links], [scipy.sparse.csr_array(links.shape[::-1]), None]]
    )
    return int(scipy.sparse.csgraph.connected_components(graph, directed=False)[0])
