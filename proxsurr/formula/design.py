"""Lay learned terms out as the columns of one matrix, and build it a block at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.matrix import Matrix
from proxsurr.core.rows import Block, Rows
from proxsurr.formula.labels import Level
from proxsurr.formula.sample import Chunk, Partition, Sample
from proxsurr.formula.terms import Product, Terms, check_width

_BLOCK_CELLS = 2**18  # Two megabytes, which stay in the processor's cache.
_FEWEST_ROWS = 4096


class Setting(NamedTuple):
    """A column set to one level in every row."""

    column: str
    level: Level


class _Slot(NamedTuple):
    product: Product
    setting: Setting | None
    columns: slice


@dataclass(frozen=True, eq=False)
class Design:
    """The columns of some named parts on a sample. `design[name, ...]` gives their positions.

    `under` has, for each arm, the positions of the part "effect" as it would be in that arm.
    """

    sample: Sample
    rows: Rows
    parts: Mapping[str, Positions]
    under: list[Positions]
    in_memory: Matrix | None = None

    def __getitem__(self, names: str | tuple[str, ...]) -> Positions:
        wanted = [names] if isinstance(names, str) else names
        return np.concatenate([self.parts[name] for name in wanted])

    @property
    def matrix(self) -> Matrix:
        """The rows of a design that is `loaded`."""
        assert self.in_memory is not None
        return self.in_memory

    def combination(self, *names: str) -> Floats:
        """Give the combination that picks some parts' columns."""
        return self.rows.combination(self[names])

    def recast(self, **parts: Positions) -> "Design":
        """Give some parts other columns."""
        return replace(self, parts={**self.parts, **parts})

    def without_proxies(self) -> "Design":
        """Give the design of the standard index."""
        none = np.zeros(0, dtype=int)
        return self.recast(proxies=none, instruments=none)

    def loaded(self, purpose: str) -> "Design":
        """Build the whole matrix, with weights that add up to one."""
        partition, rows = self.sample.in_memory(purpose), self.rows
        builder = cast(_BlockBuilder, rows.parts.only)
        values, start = np.empty((len(rows.names), rows.nobs)), 0
        for _, block in builder.unweighted():
            values[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        given, clusters, labels = partition.row_weights(), None, partition.cluster_labels
        weights = np.ones(rows.nobs) if given is None else given
        if labels is not None:
            clusters, used = pd.factorize(partition.kept(partition.clusters))
            labels = labels[used]
        shares = weights / weights.sum()
        matrix = Matrix(rows.label, rows.names, rows.factored, values, shares, clusters, labels)
        return self._on(matrix)

    def where(self, chosen: Mask, label: str) -> "Design":
        """Keep some rows of a loaded design."""
        return self._on(replace(self.matrix.where(chosen), label=label))

    def extended(self, columns: Floats) -> "Design":
        """Add columns (n, m) to a loaded design."""
        return self._on(self.matrix.extended(columns))

    def _on(self, matrix: Matrix) -> "Design":
        return replace(self, rows=matrix.rows, in_memory=matrix)


def lay_out(sample: Sample, parts: Mapping[str, Terms], settings: Sequence[Setting] = ()) -> Design:
    """Place the parts in one matrix, and "effect" again under each setting."""
    for factor in dict.fromkeys(f for terms in parts.values() for f in terms.factors):
        factor.check(sample)
    layout = _Layout()
    layout.place([Product((), ("Intercept",))])
    positions = {name: layout.place(terms.products) for name, terms in parts.items()}
    check_width([(len(s.product.names), s.product.names[0]) for s in layout.slots.values()])
    factored = len(layout.names)
    under = [layout.place(parts["effect"].products, setting) for setting in settings]
    builder = partial(_BlockBuilder, list(layout.slots.values()), len(layout.names))
    rows = Rows(sample.label, layout.names, factored, sample.nobs, sample.parts.map(builder))
    return Design(sample, rows, positions, under)


class _Layout:
    """The columns placed so far. One that parts share is built once."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.slots: dict[Any, _Slot] = {}

    def place(self, products: Sequence[Product], setting: Setting | None = None) -> Positions:
        positions: list[int] = []
        for product in products:
            applied = setting if setting and product.reads(setting.column) else None
            key = (
                applied,
                *((f.key, None if c is None else c.tobytes()) for f, c in product.factors),
            )
            if key not in self.slots:
                columns = slice(len(self.names), len(self.names) + len(product.names))
                self.slots[key] = _Slot(product, applied, columns)
                self.names += product.names
            positions += range(len(self.names))[self.slots[key].columns]
        return np.array(positions, dtype=int)


@dataclass(frozen=True)
class _BlockBuilder:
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
            yield Block(
                values, None if clusters is None else partition.kept(clusters, rows), weights
            )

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
                    inputs = chunk if setting is None else _under(chunk, setting)
                    computed[factor, setting] = factor.evaluate(inputs, self.partition)
            _multiply([(computed[f, setting], c) for f, c in product.factors], values[columns])


def _under(chunk: Chunk, setting: Setting) -> Chunk:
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
    result: Any = 1.0
    for position, (values, coding) in enumerate(factors):
        columns = np.atleast_2d(values.T) if coding is None else coding.T[:, values]
        result = (columns[:, None] * result).reshape(-1, out.shape[1]) if position else columns
    out[...] = result
