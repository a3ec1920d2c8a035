"""Lay learned terms out as the columns of one matrix, and build it a block at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.partitions import Partitions
from proxsurr.formula.labels import Level
from proxsurr.formula.sample import Chunk, Partition, Sample
from proxsurr.formula.terms import Product, Terms, check_width
from proxsurr.gmm.rows import Block, BlockSource, Rows

_BLOCK_CELLS = 2**18  # Two megabytes, which stay in the processor's cache.
_FEWEST_ROWS = 4096


class Setting(NamedTuple):
    """A column held at one level in every row."""

    column: str
    level: Level


class _Slot(NamedTuple):
    product: Product
    setting: Setting | None
    columns: slice


class Design:
    """The matrix of some named parts on a sample. A column that parts share is built once.

    `design[name, ...]` gives the parts' positions in the matrix. `under` gives, for each of
    `settings`, the positions of the part named `varied` as it would be under that setting.
    """

    def __init__(
        self,
        sample: Sample,
        parts: Mapping[str, Terms],
        varied: str | None = None,
        settings: Sequence[Setting] = (),
    ) -> None:
        self.sample = sample
        for factor in dict.fromkeys(f for terms in parts.values() for f in terms.factors):
            factor.check(sample)
        self.names: list[str] = []
        self._slots: dict[Any, _Slot] = {}
        self._place([Product((), ("Intercept",))])
        self._positions = {name: self._place(terms.products) for name, terms in parts.items()}
        check_width([(len(s.product.names), s.product.names[0]) for s in self._slots.values()])
        factored = len(self.names)
        self.under = [self._place(parts[varied].products, s) for s in settings if varied]
        self._source = partial(_Source, list(self._slots.values()), len(self.names))
        sources: Partitions[BlockSource] = sample.parts.map(self._source)
        self.rows = Rows(sample.label, self.names, factored, sample.nobs, sources)

    def __getitem__(self, names: str | tuple[str, ...]) -> Positions:
        wanted = [names] if isinstance(names, str) else names
        return np.concatenate([self._positions[name] for name in wanted])

    def matrix(self, purpose: str) -> Floats:
        """Build the whole unweighted matrix, rows by columns."""
        partition = self.sample.in_memory(purpose)
        matrix, start = np.empty((len(self.names), partition.nobs)), 0
        for _, values in self._source(partition).unweighted():
            matrix[:, start : start + values.shape[1]] = values
            start += values.shape[1]
        return matrix.T

    def _place(self, products: Sequence[Product], setting: Setting | None = None) -> Positions:
        positions: list[int] = []
        for product in products:
            held = setting if setting and product.reads(setting.column) else None
            key = held, *((f.key, c is None or c.tobytes()) for f, c in product.factors)
            if key not in self._slots:
                columns = slice(len(self.names), len(self.names) + len(product.names))
                self._slots[key] = _Slot(product, held, columns)
                self.names += product.names
            positions += range(len(self.names))[self._slots[key].columns]
        return np.array(positions, dtype=int)


@dataclass(frozen=True)
class _Source:
    slots: list[_Slot]
    width: int
    partition: Partition

    @property
    def cluster_labels(self) -> pd.Index | None:
        return self.partition.cluster_labels

    def blocks(self) -> Iterator[Block]:
        partition = self.partition
        for rows, values in self.unweighted():
            weights = partition.row_weights(rows)
            if weights is not None:
                values *= np.sqrt(weights)
            clusters = partition.clusters
            yield Block(values, None if clusters is None else partition.kept(clusters, rows))

    def unweighted(self) -> Iterator[tuple[slice, Floats]]:
        partition = self.partition
        factors = [factor for slot in self.slots for factor, _ in slot.product.factors]
        names = {column for factor in factors for column in factor.expression.columns}
        computed = [f for f in factors if f.expression.column is None or f.levels is not None]
        plain = names.difference(*(factor.expression.columns for factor in computed))
        size = max(_BLOCK_CELLS // self.width, _FEWEST_ROWS)
        buffer = np.empty(self.width * min(size, partition.length))
        for start in range(0, partition.length, size):
            rows = slice(start, min(start + size, partition.length))
            count = rows.stop - start if partition.keep is None else partition.keep[rows].sum()
            if count:
                values = buffer[: self.width * count].reshape(self.width, count)
                self._fill(values, partition.chunk(names, rows, plain))
                yield rows, values

    def _fill(self, values: Floats, chunk: Chunk) -> None:
        computed: dict[Any, Any] = {}
        for product, setting, columns in self.slots:
            for factor, _ in product.factors:
                if (factor, setting) not in computed:
                    inputs = chunk if setting is None else _held(chunk, setting)
                    computed[factor, setting] = factor.evaluate(inputs, self.partition)
            _multiply([(computed[f, setting], c) for f, c in product.factors], values[columns])


def _held(chunk: Chunk, setting: Setting) -> Chunk:
    column, level = setting
    length = len(chunk[column])
    if isinstance(level, str):
        constant = pd.Categorical.from_codes(np.zeros(length, dtype=np.int8), [level])
        return chunk | {column: constant}
    return chunk | {column: np.full(length, float(level))}


def _multiply(factors: list[tuple[Any, Floats | None]], out: Floats) -> None:
    """Write all products of the factors' columns, the first factor's varying fastest."""
    if len(factors) == 1 and (coding := factors[0][1]) is not None:
        np.take(coding.T, factors[0][0], axis=1, out=out, mode="clip")
        return
    result: Any = 1.0
    for position, (values, coding) in enumerate(factors):
        columns = np.atleast_2d(values.T) if coding is None else coding.T[:, values]
        result = (columns[:, None] * result).reshape(-1, out.shape[1]) if position else columns
    out[...] = result
