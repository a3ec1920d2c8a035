"""A sample whose rows are all in memory, as learners need it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.blocks import Block, Category, searchable, stretches
from proxsurr.core.cached import cached_property
from proxsurr.core.partitions import Partitions
from proxsurr.core.rows import Rows

BLOCK_ROWS = 8192  # Keeps a block's weighted copy in the processor's cache.


@dataclass(frozen=True, eq=False)
class Matrix:
    """Unweighted `values`, (K, n) with the constant first, and each row's weight.

    A row with `counts` stands for so many copies, and has the weight of them all.
    """

    label: str
    names: list[str]
    factored: int
    values: Floats
    weights: Floats
    clusters: Positions | None = None
    cluster_labels: pd.Index | None = None
    strata: Positions = field(default_factory=lambda: np.zeros(0, dtype=int))
    categories: tuple[Category, ...] = ()
    levels: Positions | None = None
    places: Positions | None = None
    counts: Floats | None = None
    weighted: bool = False  # Set on a piece, whose own weights may happen to be equal.

    @cached_property
    def rows(self) -> Rows:
        """The same sample, for regressions and variances."""
        # A copy, so that the two objects do not keep each other alive.
        parts: Partitions = Partitions([replace(self)])
        nobs = len(self.weights) if self.counts is None else int(self.counts.sum())
        shape = self.names, self.factored, nobs
        labels = self.cluster_labels
        if labels is not None and self.clusters is not None:
            labels = searchable(labels[np.flatnonzero(np.bincount(self.clusters))])
        return Rows(self.label, *shape, parts, labels, self.strata, self.categories)

    @cached_property
    def positions(self) -> Positions:
        """The rows' `places` in their frame, or else their numbers."""
        return np.arange(len(self.weights)) if self.places is None else self.places

    def blocks(self) -> Iterator[Block]:
        """Yield the weighted rows."""
        each = self.weights if self.counts is None else self.weights / self.counts
        equal = not self._is_weighted
        levels = np.zeros((0, len(self.weights)), int) if self.levels is None else self.levels
        for start in range(0, len(self.weights), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            clusters = None if self.clusters is None else self.clusters[rows]
            values = self.values[:, rows] * np.sqrt(self.weights[rows])
            counts = None if self.counts is None else self.counts[rows]
            yield Block(values, clusters, None if equal else each[rows], levels[:, rows], counts)

    def pieces(self, count: int) -> list[Matrix]:
        """Cut the rows into so many stretches."""
        whole = stretches(len(self.weights), count)
        return [replace(self._taken(rows), weighted=self._is_weighted) for rows in whole]

    def at(self, combination: Floats) -> Floats:
        """Evaluate a combination (K, m) in each row, (n, m)."""
        return (combination.T @ self.values).T

    def where(self, chosen: Mask) -> Matrix:
        """Keep some rows, with weights that add up to one."""
        kept = self._taken(np.flatnonzero(chosen))
        return replace(kept, weights=kept.weights / kept.weights.sum())

    @cached_property
    def _is_weighted(self) -> bool:
        each = self.weights if self.counts is None else self.weights / self.counts
        return self.weighted or (len(each) > 0 and bool(np.ptp(each) > 1e-14 * each[0]))

    def _taken(self, rows: slice | Positions) -> Matrix:
        return replace(
            self,
            values=self.values[:, rows] if isinstance(rows, slice) else self.values.take(rows, 1),
            weights=self.weights[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
            levels=None if self.levels is None else self.levels[:, rows],
            places=self.positions[rows],
            counts=None if self.counts is None else self.counts[rows],
        )

    def extended(self, *arrays: Floats) -> Matrix:
        """Add columns, each array (n, m), after the other factored ones."""
        count, end = sum(array.shape[1] for array in arrays), self.factored
        values = np.vstack([self.values[:end], *(array.T for array in arrays), self.values[end:]])
        names = [f"column {number}" for number in range(end, end + count)]
        names = [*self.names[:end], *names, *self.names[end:]]
        return replace(self, names=names, factored=end + count, values=values)

    def holding(self, *arrays: Floats) -> tuple[Matrix, list[Floats]]:
        """Give these rows with other columns, each array (n, m), and the arrays' combinations."""
        bare = replace(
            self, names=self.names[:1], factored=1, values=self.values[:1], strata=self.strata[:0]
        )
        edges = np.cumsum([1, *(array.shape[1] for array in arrays)])
        return bare.extended(*arrays), np.split(np.eye(edges[-1]), edges, axis=1)[1:-1]


def cross(left: Floats, weights: Floats, right: Floats) -> Floats:
    """Give left' diag(weights) right, for left (n, a) and right (n, b)."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for start in range(0, len(weights), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        total += left[rows].T @ (weights[rows, None] * right[rows])
    return total


def effective_size(weights: Floats) -> Floats:
    """Give Kish's effective sample size, (sum w)^2 / sum w^2, for each column of weights."""
    return weights.sum(axis=0) ** 2 / np.sum(weights**2, axis=0)
