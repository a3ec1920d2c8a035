"""A sample as a stream of numeric blocks, and the first pass over it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.parallel import one_blas_thread
from proxsurr.core.partitions import Partitions
from proxsurr.errors import ProxsurrError, listing

R = TypeVar("R")

CONSTANT = 0  # Every block starts with a column of ones, whatever the formula says.

_MAX_CONDITION = 1e5  # Up to this condition number, a cross-product keeps about eleven digits.
_NARROW = 100
_NEVER_THREADED = 2**18  # BLAS does fewer multiplications than this on one thread by itself.


class Block(NamedTuple):
    """Some rows: `values` is (columns, rows), times the root of each row's weight.

    `weights` are the sampling weights among those, if they differ.
    """

    values: Floats
    clusters: Positions | None
    weights: Floats | None


class BlockSource(Protocol):
    """One partition of a sample."""

    @property
    def cluster_labels(self) -> pd.Index | None:
        """The labels that the blocks' cluster codes stand for."""

    def blocks(self) -> Iterator[Block]:
        """Yield the rows. A block is valid only until the next one."""


@dataclass(frozen=True, eq=False)
class Rows:
    """The K numeric columns of one sample.

    A combination is a vector (K,) of weights on them, or a matrix (K, m) of m such vectors.
    Regressions may use the first `factored` columns; the rest are only averaged.
    """

    label: str
    names: list[str]
    factored: int
    nobs: int
    parts: Partitions[BlockSource]

    def reduce(self, function: Callable[[BlockSource], R], combine: Callable[[list[R]], R]) -> R:
        """Pass over the sample for one result."""
        # Threads gain little on narrow blocks, and on a busy machine wait for each other at each.
        narrow = len(self.names) <= _NARROW and not self.parts.lazy
        threaded = self.nobs * len(self.names) ** 2 > _NEVER_THREADED
        with one_blas_thread() if narrow and threaded else nullcontext():
            return self.parts.reduce(function, combine)

    def total(self, statistic: Callable[[Block], Floats], zero: Floats) -> Floats:
        """Pass over the sample for the sum of a statistic of its blocks."""
        return self.reduce(partial(_total, statistic, zero), added)

    def mapped(self, function: Callable[[Floats], Floats], names: list[str], factored: int) -> Rows:
        """Give the same rows with other columns, which `function` makes of each block's values."""
        return Rows(
            self.label, names, factored, self.nobs, self.parts.map(partial(_Mapped, function))
        )

    @cached_property
    def cross_product(self) -> Floats:
        """X'WX, (K, K)."""
        product = self.total(_cross_product, np.zeros((len(self.names), len(self.names))))
        if len(huge := np.flatnonzero(np.diag(product) > 1e140)):
            raise ProxsurrError(
                f"{listing(self.named(huge))} in {self.label} is too large to compute with. "
                "Change its units."
            )
        return product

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
        present = np.flatnonzero(np.diag(product))
        norms = np.sqrt(np.diag(product)[present])
        scaled = product[np.ix_(present, present)] / np.outer(norms, norms)
        eigenvalues = np.linalg.eigvalsh(scaled)
        if eigenvalues[0] * _MAX_CONDITION < eigenvalues[-1]:
            return None
        factor = np.zeros_like(product)
        factor[np.ix_(present, present)] = np.linalg.cholesky(scaled).T * norms
        return factor

    @property
    def well_conditioned(self) -> bool:
        """Whether products of the raw columns are accurate enough to work with."""
        return self._cholesky is not None

    @cached_property
    def factor(self) -> Floats:
        """The triangle R with R'R = X'WX, (factored, K). Regressions on it equal the sample's."""
        factor = self._cholesky
        if factor is None:
            factor = self.reduce(partial(_householder, self.factored), triangle)
        return np.hstack([factor, np.zeros((len(factor), len(self.names) - self.factored))])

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
    return np.sum(arrays, axis=0)


def triangle(matrices: list[Floats]) -> Floats:
    """Give the R of the QR decomposition of some matrices, one above the other."""
    return np.asarray(np.linalg.qr(np.vstack(matrices), mode="r"))


class _Mapped(NamedTuple):
    function: Callable[[Floats], Floats]
    source: BlockSource

    @property
    def cluster_labels(self) -> pd.Index | None:
        return self.source.cluster_labels

    def blocks(self) -> Iterator[Block]:
        return (
            block._replace(values=self.function(block.values)) for block in self.source.blocks()
        )


def _total(statistic: Callable[[Block], Floats], zero: Floats, source: BlockSource) -> Floats:
    return sum(map(statistic, source.blocks()), zero)


def _cross_product(block: Block) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        return block.values @ block.values.T


def _householder(width: int, source: BlockSource) -> Floats:
    factor: Floats = np.zeros((width, width))
    for values, *_ in source.blocks():
        factor = triangle([factor, triangle([values[:width].T])])
    return factor
