"""A sample as a stream of numeric blocks, and the first pass over it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.parallel import one_blas_thread
from proxsurr.core.partitions import Partitions
from proxsurr.errors import ProxsurrError, listing

if TYPE_CHECKING:
    import pandas as pd

R = TypeVar("R")

CONSTANT = 0  # Every block starts with a column of ones, whatever the formula says.

# Up to this condition number, a cross-product keeps about eleven digits.
_MAX_CONDITION = 1e5
_NARROW = 100


class Block(NamedTuple):
    """Some rows: `values` is columns by rows, times the root of each row's weight."""

    values: Floats
    clusters: Positions | None


class BlockSource(Protocol):
    """One partition of a sample."""

    @property
    def cluster_labels(self) -> pd.Index | None:
        """The labels that the blocks' cluster codes stand for."""

    def blocks(self) -> Iterator[Block]:
        """Yield the rows. A block is valid only until the next one."""


@dataclass(frozen=True)
class _HeldBlock:
    """A partition that is one block in memory."""

    block: Block
    cluster_labels: pd.Index | None

    def blocks(self) -> Iterator[Block]:
        """Yield the block."""
        yield self.block


@dataclass(frozen=True, eq=False)
class Rows:
    """The numeric columns of one sample.

    Any linear combination of the columns is written as a vector with one entry for each name.
    Regressions may use the first `factored` columns; the rest are only averaged.
    """

    label: str
    names: list[str]
    factored: int
    nobs: int
    parts: Partitions[BlockSource]

    @classmethod
    def held(
        cls,
        label: str,
        names: list[str],
        block: Block,
        cluster_labels: pd.Index | None = None,
        factored: int | None = None,
    ) -> Rows:
        """Make a sample of one block in memory."""
        parts: Partitions[BlockSource] = Partitions([_HeldBlock(block, cluster_labels)])
        return cls(label, names, factored or len(names), block.values.shape[1], parts)

    def reduce(self, function: Callable[[BlockSource], R], combine: Callable[[list[R]], R]) -> R:
        """Pass over the sample for one result."""
        # Threads gain little on narrow blocks, and on a busy machine wait for each other at each.
        narrow = len(self.names) <= _NARROW and not self.parts.lazy
        with one_blas_thread() if narrow else nullcontext():
            return self.parts.reduce(function, combine)

    @cached_property
    def _cross_product(self) -> Floats:
        product = self.reduce(partial(_cross_product, len(self.names)), _added)
        huge = [n for n, square in zip(self.names, np.diag(product), strict=True) if square > 1e140]
        if huge:
            raise ProxsurrError(
                f"{listing(huge)} in {self.label} is too large to compute with. Change its units."
            )
        return product

    @property
    def total_weight(self) -> float:
        """The sum of the weights."""
        return float(self._cross_product[CONSTANT, CONSTANT])

    @property
    def means(self) -> Floats:
        """The weighted mean of each column."""
        return self._cross_product[CONSTANT] / self.total_weight

    @property
    def deviations(self) -> Floats:
        """The weighted standard deviation of each factored column."""
        return np.linalg.norm(self.factor[1:], axis=0) / np.sqrt(self.total_weight)

    @cached_property
    def _cholesky(self) -> Floats | None:
        product = self._cross_product[: self.factored, : self.factored]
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
        """A triangular stand-in for the rows: regressions on it equal those on the sample."""
        factor = self._cholesky
        if factor is None:
            factor = self.reduce(partial(_householder, self.factored), _triangle)
        return np.pad(factor, ((0, 0), (0, len(self.names) - self.factored)))

    def combination(self, columns: Positions, weights: Floats | None = None) -> Floats:
        """Express weights on some columns (by default, each column alone) over all columns."""
        weights = np.eye(len(columns)) if weights is None else weights
        full = np.zeros((len(self.names), *weights.shape[1:]))
        np.add.at(full, columns, weights)
        return full

    def named(self, columns: Positions) -> list[str]:
        """Give the names of some columns."""
        return [self.names[column] for column in columns]


def _cross_product(width: int, source: BlockSource) -> Floats:
    product = np.zeros((width, width))
    with np.errstate(over="ignore", invalid="ignore"):
        for values, _ in source.blocks():
            product += values @ values.T
    return product


def _added(matrices: list[Floats]) -> Floats:
    return np.sum(matrices, axis=0)


def _householder(width: int, source: BlockSource) -> Floats:
    factor: Floats = np.zeros((width, width))
    for values, _ in source.blocks():
        factor = _triangle([factor, _triangle([values[:width].T])])
    return factor


def _triangle(factors: list[Floats]) -> Floats:
    return np.asarray(np.linalg.qr(np.vstack(factors), mode="r"))
