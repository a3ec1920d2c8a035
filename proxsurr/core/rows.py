"""A sample as a stream of numeric blocks, and the first pass over it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import scipy

from proxsurr.core.absorbed import Absorbed, LevelSums, UnitSums
from proxsurr.core.arrays import Floats, Positions, add_by_code, inner, ratio, squared_norms
from proxsurr.core.blocks import CONSTANT, Block, BlockSource, Category
from proxsurr.core.cached import cached_property
from proxsurr.core.parallel import on_threads, one_blas_thread
from proxsurr.core.partitions import Partitions
from proxsurr.core.rounding import OF_SIZE, OF_SPREAD, negligible
from proxsurr.errors import ProxsurrError, listing

R = TypeVar("R")

_MAX_CONDITION = 1e5  # Up to this condition number, a cross-product keeps about eleven digits.
_CANCELLED = 1e-10  # A sum that is this small beside its terms has few digits left.
_NARROW = 100
_NEARLY_ONE_ROW = 1.05
_PIECE_ROWS, _MOST_HALVINGS = 100_000, 3
_NEVER_THREADED = 2**18  # BLAS does fewer multiplications than this on one thread by itself.


@dataclass(frozen=True, eq=False)
class Rows:
    """The K numeric columns of one sample.

    A combination is a vector (K,) of weights on them, or a matrix (K, m) of m such vectors.
    Regressions may use the first `factored` columns; the rest are only averaged. `strata` are the
    positions of the widest set of dummies. The rows `within` the absorbed `categories` have what
    was `absorbed`.
    """

    label: str
    names: list[str]
    factored: int
    nobs: int
    parts: Partitions[BlockSource]
    cluster_labels: pd.Index | None  # Those of the clusters that have rows.
    strata: Positions = field(default_factory=lambda: np.zeros(0, dtype=int))
    categories: tuple[Category, ...] = ()
    absorbed: Absorbed | None = None
    log_link_mean: float | None = None  # The outcome's, if these are a log link's working rows.
    bounded: bool = False  # Whether they are a logit link's, whose outcome has no tail to lack.
    weighted: bool = True  # False if it is known that no row has a sampling weight.
    product: Floats | None = None  # The cross-product, if it is known without a pass.

    @property
    def _threaded(self) -> bool:
        """Whether threads go to pieces of the rows, since BLAS gains little on narrow blocks."""
        width = len(self.names)
        return self.parts.whole and width <= _NARROW and self.nobs * width**2 > _NEVER_THREADED

    @property
    def units(self) -> int:
        """The clusters, or without any the rows."""
        return self.nobs if self.cluster_labels is None else len(self.cluster_labels)

    @property
    def independent(self) -> bool:
        """Whether next to no rows share a cluster, as when a user's id only links two samples."""
        return self.nobs <= _NEARLY_ONE_ROW * self.units

    @property
    def linearised(self) -> bool:
        """Whether these are the working rows of a logit or a log link."""
        return self.bounded or self.log_link_mean is not None

    def passing(self) -> AbstractContextManager[None]:
        """Keep BLAS's threads asleep between passes too. Once woken, they spin on the cores."""
        return one_blas_thread(lend=True) if self._threaded else nullcontext()

    def reduce(self, function: Callable[[BlockSource], R], combine: Callable[[list[R]], R]) -> R:
        """Pass over the sample for one result."""
        if not self._threaded:
            return self.parts.reduce(function, combine)
        # The count rests on the rows alone, so that the machine's cores change no digit.
        count = 2 ** int(np.clip(np.log2(self.nobs / _PIECE_ROWS), 0, _MOST_HALVINGS))
        pieces = self.parts.only.pieces(count) if count > 1 else [self.parts.only]
        found = on_threads(function, pieces)
        return combine(found) if count > 1 else found[0]

    def total(self, statistic: Callable[[Block], Floats], zero: Floats) -> Floats:
        """Pass over the sample for the sum of a statistic of its blocks."""
        return self.reduce(partial(_total, statistic, zero), added)

    def mapped(self, function: Callable[[Block], Floats], **changes: Any) -> Rows:
        """Give the same rows with the values that `function` makes of each block."""
        parts: Partitions[BlockSource] = self.parts.map(partial(_Mapped, function))
        return replace(self, parts=parts, product=None, **changes)

    def derived(self, function: Callable[[Block], Floats], width: int, factored: int) -> Rows:
        """Give `mapped` rows of so many new columns, without the strata and the levels."""
        bare = {"strata": self.strata[:0], "categories": (), "absorbed": None}
        return self.mapped(function, names=[""] * width, factored=factored, **bare)

    def values(self, combination: Floats) -> Floats:
        """Evaluate a combination (K, m) in each row of a sample in memory, (n, m)."""
        blocks = self.parts.only.blocks()
        return np.vstack([(combination.T @ b.values / b.values[CONSTANT]).T for b in blocks])

    def extremes(self, columns: Positions) -> Floats:
        """Give the least and the greatest value of some columns, (2, columns)."""
        return self.reduce(partial(_ends, columns), _outermost)

    def count_outside(self, combination: Floats, low: Floats, high: Floats) -> Floats:
        """Give the rows, and their weight, outside a range of each combination: (2, m)."""
        slack = 1e-12 * np.nan_to_num(np.maximum(np.abs(low), np.abs(high)), posinf=0)
        statistic = partial(_outside, combination.T, low - slack, high + slack)
        return self.total(statistic, np.zeros((2, len(low))))

    def level_sums(self, category: int, combination: Floats | None = None) -> Floats:
        """Sum a combination (K, m), or every column, in each level of a category: (levels, m)."""
        if self.absorbed and category in self.absorbed.which:
            chosen = np.eye(len(self.names)) if combination is None else combination
            return self.absorbed.level_sums(list(self.absorbed.which).index(category), chosen)
        width = len(self.names) if combination is None else combination.shape[1]
        shape = len(self.categories[category].labels), width
        return self.reduce(partial(_level_sums, category, shape, combination), added)

    def cells(self, category: int, column: Floats) -> UnitSums:
        """Sum a combination (K,) by cluster or row, and by level."""
        size, labels = len(self.categories[category].labels), self.cluster_labels
        tabulate = partial(_cells, category, size, column, labels)
        return self.reduce(tabulate, _stacked if labels is None else _summed)

    @property
    def within(self) -> Rows:
        """These rows with the absorbed categories taken out, in the layout of `Absorbed`."""
        if not self._absorbs:
            return self
        with self.passing():
            return self._within

    @property
    def _absorbs(self) -> bool:
        return self.absorbed is None and any(c.absorbed for c in self.categories)

    @cached_property
    def _by_level(self) -> tuple[Positions, Positions, LevelSums]:
        which = np.flatnonzero([category.absorbed for category in self.categories])
        edges = np.cumsum([0, *(len(self.categories[number].labels) for number in which)])
        summing = partial(LevelSums.of, which, edges, len(self.names))
        return which, edges, self.reduce(summing, LevelSums.merged)

    @cached_property
    def _within(self) -> Rows:
        (which, edges, sums), before = self._by_level, self.cross_product
        shares = np.ones(1)  # One category needs its share only to see whether it is nested.
        if self.cluster_labels is not None:
            ones = self.constant[:, 0]
            shares = np.array([self.cells(number, ones).own_share for number in which.tolist()])
        elif len(which) > 1:
            shares = sums.own_shares(edges)
        absorbed = Absorbed.solve(which, edges, sums, self.factored, shares)
        names = [*self.names, *self.names[: self.factored], self.names[CONSTANT]]
        rows = self.mapped(absorbed.residuals, names=names, absorbed=absorbed)
        product, own = absorbed.cross_product(before), slice(self.factored)
        if _scaled(product[own, own], np.diag(before)[own]):
            return replace(rows, product=product)
        # What is left of a column that is constant within the levels is rounding.
        squares, raw = np.diag(rows.cross_product), absorbed.raw(len(names))
        spread = np.maximum(squares[raw] - rows.means[raw] ** 2 * rows.total_weight, 0)
        lost = (squares > 0) & (squares <= OF_SPREAD**2 * spread + OF_SIZE**2 * squares[raw])
        return rows.mapped(partial(_zeroed, lost)) if lost.any() else rows

    @property
    def absorbed_count(self) -> int:
        """The degrees of freedom that absorbing took."""
        return 0 if self.absorbed is None else self.absorbed.count

    def raw(self, combination: Floats) -> Floats:
        """Give a combination as it was before absorbing."""
        if self.absorbed is None:
            return combination
        moved = np.zeros(combination.shape)
        np.add.at(moved, self.absorbed.raw(len(self.names)), combination)
        return moved

    @cached_property
    def cross_product(self) -> Floats:
        """X'WX, (K, K)."""
        if self.product is not None:
            return self.product
        if self._absorbs:
            product = self._by_level[2].product
        else:
            product = self.total(Block.cross_product, np.zeros((len(self.names),) * 2))
        if len(huge := np.flatnonzero(np.diag(product) > 1e140)):
            raise ProxsurrError(
                f"{listing(self.named(huge))} in {self.label} is too large to compute with. "
                "Change its units."
            )
        return product

    def squares(self, combination: Floats) -> Floats:
        """Give the weighted sum of squares (k,) of each column of a combination (K, k).

        That takes a pass where it would cancel in X'WX, as for a centred column far from zero.
        """
        product = self.cross_product
        found = np.sum(combination * (product @ combination), axis=0)
        most = (np.sqrt(np.abs(np.diag(product))) @ np.abs(combination)) ** 2
        if (found >= _CANCELLED * most).all():
            return found
        return self.total(partial(_block_squares, combination.T), 0 * found)

    @property
    def total_weight(self) -> float:
        """The sum of the weights."""
        return float(self.cross_product[CONSTANT, CONSTANT])

    @property
    def means(self) -> Floats:
        """The weighted mean of each column."""
        return self.cross_product[CONSTANT] / self.total_weight

    @property
    def deviations(self) -> Floats:
        """The weighted standard deviation of each factored column."""
        return np.linalg.norm(self.factor[1:], axis=0) / np.sqrt(self.total_weight)

    @cached_property
    def _cholesky(self) -> Floats | None:
        product = self.cross_product[: self.factored, : self.factored]
        if (found := _scaled(product, np.diag(product))) is None:
            return None
        (present, scaled), factor = found, np.zeros_like(product)
        norms = np.sqrt(np.diag(product)[present])
        factor[np.ix_(present, present)] = np.linalg.cholesky(scaled).T * norms
        return factor

    @property
    def well_conditioned(self) -> bool:
        """Whether products of the raw columns are accurate enough to work with."""
        return self._cholesky is not None

    @cached_property
    def factor(self) -> Floats:
        """The triangle R with R'R = X'WX, (factored, K). Regressions on it equal the sample's."""
        factor = self._refined_factor() if self._cholesky is None else self._cholesky
        return np.hstack([factor, np.zeros((len(factor), len(self.names) - self.factored))])

    def _refined_factor(self) -> Floats:
        """Pass again for R where columns are nearly collinear, and X'WX has lost their gaps.

        With the norms D and the eigenvectors V of the scaled X'WX, each gap is a column of its own
        in Y = X inv(D) V. A root B of Y'WY keeps each column's digits, and R is that of B V' D.
        This is as accurate as Householder's QR of the rows, and several times as fast.
        """
        own = slice(self.factored)
        norms, _, axes = _unit_free_axes(self.cross_product[own, own])
        rotation = axes.T * ratio(np.ones(len(norms)), norms, 0)
        rotated = self.total(partial(_rotated_product, rotation), np.zeros(rotation.shape))
        sizes, squares, among = _unit_free_axes(rotated)
        root = np.sqrt(np.maximum(squares, 0))[:, None] * among.T * sizes
        return triangle([root @ axes.T * norms])

    @cached_property
    def negligible(self) -> Floats:
        """The norm below which a part of each column counts as zero, (K,)."""
        return negligible(self.factor)

    @property
    def constant(self) -> Floats:
        """The combination that is one in every row, (K, 1)."""
        return np.eye(len(self.names), 1)

    def combination(self, columns: Positions, weights: Floats | None = None) -> Floats:
        """Express weights on some columns (by default, each column alone) over all columns."""
        selection = np.zeros((len(self.names), len(columns)))
        selection[columns, np.arange(len(columns))] = 1
        return selection if weights is None else selection @ weights

    def centred(self, combination: Floats) -> Floats:
        """Take the mean out of each column of a combination."""
        return combination - self.constant * (self.means @ combination)

    def named(self, columns: Positions) -> list[str]:
        """Give the names of some columns."""
        return [self.names[column] for column in columns]


def added(arrays: list[Floats]) -> Floats:
    """Combine the partitions' sums."""
    return sum(arrays[1:], arrays[0])


def each_added(parts: list[Sequence[Floats]]) -> Sequence[Floats]:
    """Add up the first arrays of some lists, the second ones, and so on."""
    return [sum(others, first) for first, *others in zip(*parts, strict=True)]


def triangle(matrices: list[Floats]) -> Floats:
    """Give the R of the QR decomposition of some matrices, one above the other."""
    return np.asarray(np.linalg.qr(np.concatenate(matrices), mode="r"))


class _Mapped(NamedTuple):
    function: Callable[[Block], Floats]
    source: BlockSource

    @property
    def cluster_labels(self) -> pd.Index | None:
        return self.source.cluster_labels

    @property
    def positions(self) -> Positions:
        return self.source.positions

    def blocks(self) -> Iterator[Block]:
        return (block._replace(values=self.function(block)) for block in self.source.blocks())

    def pieces(self, count: int) -> list[_Mapped]:
        return [self._replace(source=piece) for piece in self.source.pieces(count)]


def _ends(columns: Positions, source: BlockSource) -> Floats:
    low, high = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
    for values, *_ in source.blocks():
        unweighted = values[columns] / values[CONSTANT]
        low = np.minimum(low, unweighted.min(axis=1))
        high = np.maximum(high, unweighted.max(axis=1))
    return np.array([low, high])


def _outermost(parts: list[Floats]) -> Floats:
    lows, highs = zip(*parts, strict=True)
    return np.array([np.min(lows, axis=0), np.max(highs, axis=0)])


def _outside(combinations: Floats, low: Floats, high: Floats, block: Block) -> Floats:
    root = block.values[CONSTANT]
    unweighted = (combinations @ block.values / root).T
    return np.array([block.copies, root**2]) @ ((unweighted < low) | (unweighted > high))


def _zeroed(columns: Floats, block: Block) -> Floats:
    return np.where(columns[:, None], 0, block.values)


def _cells(
    category: int, size: int, column: Floats, labels: pd.Index | None, source: BlockSource
) -> UnitSums:
    places = None if labels is None else labels.get_indexer(source.cluster_labels)
    found = [(np.zeros(0), np.zeros(0), np.zeros(0, dtype=int), np.zeros(0, dtype=int))]
    for block in source.blocks():
        values, levels = block.values, block.levels[category]
        units = levels if places is None else places[block.clusters]
        parts = column @ values * values[CONSTANT], block.copies, units, levels
        found.append(tuple(part[levels >= 0] for part in parts))
    sums, copies, units, codes = map(np.concatenate, zip(*found, strict=True))
    if labels is None:
        entries = sums / copies, codes, np.arange(len(sums) + 1)
        return UnitSums(scipy.sparse.csr_array(entries, (len(sums), size)), copies)
    table = scipy.sparse.csr_array((sums, (units, codes)), (len(labels), size))
    return UnitSums(table, np.ones(len(labels)))


def _summed(parts: list[UnitSums]) -> UnitSums:
    return parts[0]._replace(table=sum((part.table for part in parts[1:]), parts[0].table))


def _stacked(parts: list[UnitSums]) -> UnitSums:
    tables, copies = zip(*parts, strict=True)
    return UnitSums(scipy.sparse.vstack(tables, format="csr"), np.concatenate(copies))


def _total(statistic: Callable[[Block], Floats], zero: Floats, source: BlockSource) -> Floats:
    return sum(map(statistic, source.blocks()), zero)


def _scaled(product: Floats, squares: Floats) -> tuple[Positions, Floats] | None:
    """Give the positions of the nonzero columns, and their `product` (k, k) in unit-free form.

    Each column is divided by the root of its `squares` (k,), the sum of squares that set its
    rounding error. If the result is too ill-conditioned to keep its digits, this gives None.
    """
    present = np.flatnonzero(squares)
    norms = np.sqrt(squares[present])
    scaled = product[np.ix_(present, present)] / np.outer(norms, norms)
    eigenvalues = np.linalg.eigvalsh(scaled)
    return None if eigenvalues[0] * _MAX_CONDITION < eigenvalues[-1] else (present, scaled)


def _level_sums(
    category: int, shape: tuple[int, int], combination: Floats | None, source: BlockSource
) -> Floats:
    sums = np.zeros((shape[1], shape[0] + 1))  # The last is for the rows without a level.
    for block in source.blocks():
        columns = block.values if combination is None else combination.T @ block.values
        add_by_code(sums, block.levels[category], block.weighted(columns))
    return sums[:, :-1].T


def _unit_free_axes(product: Floats) -> tuple[Floats, Floats, Floats]:
    """Give the columns' norms, and the eigenvalues and eigenvectors of their scaled `product`."""
    norms = np.sqrt(np.diag(product))
    return norms, *np.linalg.eigh(ratio(product, np.outer(norms, norms), 0))


def _block_squares(combination: Floats, block: Block) -> Floats:
    return squared_norms((combination @ block.values).T)


def _rotated_product(rotation: Floats, block: Block) -> Floats:
    rotated = rotation @ block.values[: len(rotation)]
    return inner(rotated, rotated)
