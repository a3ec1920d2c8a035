"""The unit in which a sample's numbers are streamed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions, inner

CONSTANT = 0  # Every block starts with a column of ones, whatever the formula says.


class Block(NamedTuple):
    """Some rows: `values` is (columns, rows), times the root of each row's weight.

    `weights` are the sampling weights among those, if they differ. `levels` (categories, rows)
    has each row's position among the labels of each category, or -1 where it has none. A row
    with `counts` stands for so many copies, which multiplies its weight in `values`.
    """

    values: Floats
    clusters: Positions | None
    weights: Floats | None
    levels: Positions
    counts: Floats | None = None

    @property
    def copies(self) -> Floats:
        """How many rows each one stands for."""
        return np.ones(self.values.shape[1]) if self.counts is None else self.counts

    @property
    def given_weights(self) -> Floats:
        """Each row's sampling weight times its copies, without any weight that a fit has added."""
        return self.copies if self.weights is None else self.copies * self.weights

    def weighted(self, columns: Floats) -> Floats:
        """Give columns of these values times each row's whole weight, in place of its root."""
        root = self.values[CONSTANT]
        return columns if (root == 1).all() else columns * root

    def cross_product(self) -> Floats:
        """Give X'WX. Values that overflow it are refused later."""
        with np.errstate(over="ignore", invalid="ignore"):
            return inner(self.values, self.values)

    def per_copy(self) -> "Block":
        """Give the values of one copy of each row. Sums over these must use the `counts`."""
        if self.counts is None:
            return self
        return self._replace(values=self.values / np.sqrt(self.counts))


class BlockSource(Protocol):
    """One partition of a sample."""

    @property
    def cluster_labels(self) -> pd.Index | None:
        """The labels that the blocks' cluster codes stand for."""

    @property
    def positions(self) -> Positions:
        """Where the rows are in the frame's partition."""

    def blocks(self) -> Iterator[Block]:
        """Yield the rows. A block is valid only until the next one."""

    def pieces(self, count: int) -> "Sequence[BlockSource]":
        """Cut the rows into so many stretches, each with the same labels and positions as here."""


class Category(NamedTuple):
    """A column whose levels go with the rows as codes. Regressions absorb it, or only track it."""

    name: str
    labels: pd.Index
    absorbed: bool


def stretches(length: int, count: int) -> list[slice]:
    """Cut a range into so many."""
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def united(labels: list[pd.Index]) -> pd.Index:
    """Join the partitions' labels."""
    filled = [part for part in labels if len(part)] or labels
    return searchable(filled[0].append(filled[1:]).unique())


def searchable(labels: pd.Index) -> pd.Index:
    """Build the labels' hash table now. In pandas 2.2, threads that race to build it fail."""
    labels.get_indexer(labels[:1])
    return labels
