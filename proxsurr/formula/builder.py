"""Build a design's columns from one partition, a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.blocks import Block, Category, stretches
from proxsurr.core.cached import cached_property
from proxsurr.formula.labels import Level
from proxsurr.formula.partition import Chunk, Partition
from proxsurr.formula.terms import Product

_BLOCK_CELLS = 2**18  # Two megabytes, which stay in the processor's cache.
_FEWEST_ROWS = 2048
_KEPT_CELLS = 2**16  # A sample this small is built once, and not again for each pass.


class Setting(NamedTuple):
    """A column set to one level in every row."""

    column: str
    level: Level


class Slot(NamedTuple):
    """The `columns` of a design that hold a product, under any setting."""

    product: Product | None  # None gives zeros.
    setting: Setting | None
    columns: slice


@dataclass(frozen=True)
class BlockBuilder:
    """The `BlockSource` of a partition, or of a `stretch` of its rows."""

    slots: list[Slot]
    width: int
    categories: tuple[Category, ...]
    partition: Partition
    stretch: slice | None = None

    @property
    def cluster_labels(self) -> pd.Index | None:
        """The labels that the blocks' cluster codes stand for."""
        return self.partition.cluster_labels

    @property
    def positions(self) -> Positions:
        """Where the kept rows are in the partition."""
        rows = self._rows
        positions, keep = np.arange(rows.start, rows.stop), self.partition.keep
        return positions if keep is None else positions[keep[rows]]

    def pieces(self, count: int) -> "list[BlockBuilder]":
        """Cut the rows into so many stretches."""
        return [replace(self, stretch=rows) for rows in stretches(self.partition.length, count)]

    @property
    def _rows(self) -> slice:
        return self.stretch or slice(0, self.partition.length)

    def blocks(self) -> Iterator[Block]:
        """Yield the weighted rows. A block is valid only until the next one."""
        small = self.width * self.partition.length <= _KEPT_CELLS
        return iter(self._kept_blocks) if small else self._blocks()

    @cached_property
    def _kept_blocks(self) -> list[Block]:
        return [block._replace(values=block.values.copy()) for block in self._blocks()]

    def _blocks(self) -> Iterator[Block]:
        partition = self.partition
        for rows, values in self.unweighted():
            weights, counts = partition.row_weights(rows), partition.counts(rows)
            for factor in (weights, counts):
                if factor is not None:
                    values *= np.sqrt(factor)
            clusters = partition.clusters
            clusters = None if clusters is None else partition.kept(clusters, rows)
            yield Block(values, clusters, weights, self.levels(rows, values.shape[1]), counts)

    def levels(self, rows: slice, count: int) -> Positions:
        """Give the `count` kept rows' positions among the whole sample's labels."""
        levels = np.empty((len(self.categories), count), dtype=int)
        for own, category, places in zip(levels, self.categories, self._places, strict=True):
            own[:] = places[self.partition.kept(self.partition.levels[category.name][0], rows)]
        return levels

    @cached_property
    def _places(self) -> list[Positions]:
        found = self.partition.levels
        return [np.r_[c.labels.get_indexer(found[c.name][1]), -1] for c in self.categories]

    def unweighted(self) -> Iterator[tuple[slice, Floats]]:
        """Yield each block's range of positions and its values, in one reused buffer."""
        partition = self.partition
        factors = [f for product, _, _ in self.slots if product for f, _ in product.factors]
        names = {column for factor in factors for column in factor.expression.columns}
        computed = [f for f in factors if f.expression.column is None or f.levels is not None]
        plain = names.difference(*(factor.expression.columns for factor in computed))
        size = max(_BLOCK_CELLS // self.width, _FEWEST_ROWS)
        buffer = np.empty(self.width * min(size, partition.length))
        for start in range(self._rows.start, self._rows.stop, size):
            rows = slice(start, min(start + size, self._rows.stop))
            count = rows.stop - start if partition.keep is None else partition.keep[rows].sum()
            if count:
                values = buffer[: self.width * count].reshape(self.width, count)
                self._fill(values, partition.chunk(names, rows, plain))
                yield rows, values

    def _fill(self, values: Floats, chunk: Chunk) -> None:
        computed: dict[Any, Any] = {}
        for product, setting, columns in self.slots:
            if product is None:
                values[columns] = 0
                continue
            for factor, _ in product.factors:
                if (factor, setting) not in computed:
                    inputs = chunk if setting is None else with_setting(chunk, setting)
                    computed[factor, setting] = factor.evaluate(inputs, self.partition)
            _multiply([(computed[f, setting], c) for f, c in product.factors], values[columns])


def with_setting(chunk: Chunk, setting: Setting) -> Chunk:
    """Put the setting's level in every row of its column."""
    column, level = setting
    length = len(chunk[column])
    if isinstance(level, str):
        constant = pd.Categorical.from_codes(np.zeros(length, dtype=np.int8), [level])
        return chunk | {column: constant}
    return chunk | {column: np.full(length, float(level))}


def _multiply(factors: list[tuple[Any, Floats | None]], out: Floats) -> None:
    """Write all products of the factors' columns, the first factor's varying fastest.

    A factor is numbers (n,) or (n, k), or codes (n,) with a coding (levels, k). `out` is (K, n).
    """
    if len(factors) == 1 and (coding := factors[0][1]) is not None:
        np.take(coding.T, factors[0][0], axis=1, out=out, mode="clip")
        return
    if len(factors) == 1:
        out[...] = factors[0][0].T
        return
    result: Any = 1.0
    for position, (values, coding) in enumerate(factors):
        columns = np.atleast_2d(values.T) if coding is None else coding.T[:, values]
        result = (columns[:, None] * result).reshape(-1, out.shape[1]) if position else columns
    out[...] = result
