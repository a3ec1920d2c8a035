"""The piece of a sample that one process holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Mask, Positions, order_of
from proxsurr.core.parallel import on_threads
from proxsurr.formula.columns import Values
from proxsurr.formula.decimals import widened
from proxsurr.formula.labels import Level, as_level
from proxsurr.formula.syntax import MAX_COLUMNS

Chunk = dict[str, Values]

_ALL = slice(None)


@dataclass(frozen=True)
class Partition:
    """The columns of one partition. `keep` is None where every row is used.

    `levels` has the codes and labels of each column that is absorbed or tracked. `weights` and
    `freq_weights` name columns.
    """

    label: str
    length: int
    columns: Chunk
    keep: Mask | None
    weights: str | None
    clusters: Positions | None
    cluster_labels: pd.Index | None
    levels: Mapping[str, tuple[Positions, pd.Index]]
    freq_weights: str | None = None

    @property
    def size(self) -> int:
        """The number of the frame's rows that are kept."""
        return self.length if self.keep is None else int(np.count_nonzero(self.keep))

    @property
    def nobs(self) -> int:
        """The number of rows that those stand for."""
        return self.size if (counts := self.counts()) is None else int(counts.sum())

    def kept(self, values: Any, rows: slice = _ALL) -> Any:
        """Select the kept rows of an array, within a range of positions."""
        return values[rows] if self.keep is None else values[rows][self.keep[rows]]

    def chunk(self, names: Iterable[str], rows: slice = _ALL, plain: Collection[str] = ()) -> Chunk:
        """Give the kept rows of some columns, with all numbers as float64.

        `plain` columns are never compared with a value, so a faster cast of float32 does for them.
        """
        chunk = {name: self.kept(self.columns[name], rows) for name in names}
        for name, values in chunk.items():
            if isinstance(values, np.ndarray):
                chunk[name] = values.astype(float, copy=False) if name in plain else widened(values)
        return chunk

    def row_weights(self, rows: slice = _ALL) -> Floats | None:
        """Give the kept rows' weights, if there are any."""
        return self._numbers(self.weights, rows)

    def counts(self, rows: slice = _ALL) -> Floats | None:
        """Give the kept rows' frequency weights, if there are any."""
        return self._numbers(self.freq_weights, rows)

    def count_codes(self, codes: Positions, labels: Any) -> Counter[Level]:
        """Count the kept rows by their codes, stopping just past the limit on design columns."""
        counts = np.bincount(codes, self.counts()).astype(int)
        used = np.flatnonzero(counts)[: MAX_COLUMNS + 1]
        return Counter(dict(zip(map(as_level, labels[used]), counts[used].tolist(), strict=True)))

    def count_levels(self, column: str) -> Counter[Level]:
        """Count the kept rows by their values in a column, likewise."""
        values = self.kept(self.columns[column])
        if isinstance(values, pd.Categorical):
            return self.count_codes(values.codes, values.categories.to_numpy())
        if values.dtype.kind in "bi" and 0 <= values.min(initial=0) <= values.max(initial=0) < 100:
            return self.count_codes(values, np.arange(100))  # Far faster than hashing.
        return self.count_codes(*pd.factorize(self.chunk([column])[column]))

    def keeping(self, chosen: Mask) -> Partition:
        """Keep some of the kept rows."""
        if chosen.all():
            return self
        keep = np.zeros(self.length, dtype=bool)
        keep[self.kept(np.arange(self.length))] = chosen
        return replace(self, keep=keep)

    def split(self, groups: Positions, count: int) -> list[Partition]:
        """Give each group a partition of its own, from each kept row's number of one."""
        order: Any = _ALL if self.keep is None else self.keep
        if (groups[1:] < groups[:-1]).any():
            order = self.kept(np.arange(self.length))[order_of(groups)]
        whole, sizes = _taken(self, order, len(groups)), np.bincount(groups, minlength=count)
        edges = pairwise([0, *np.cumsum(sizes).tolist()])
        return [_taken(whole, slice(start, stop), stop - start) for start, stop in edges]

    def _numbers(self, column: str | None, rows: slice) -> Floats | None:
        if column is None:
            return None
        return np.asarray(self.kept(self.columns[column], rows), dtype=float)


def _taken(partition: Partition, rows: Any, length: int) -> Partition:
    """Keep only some rows, and the labels that they use."""

    def recoded(codes: Positions, labels: pd.Index) -> tuple[Positions, pd.Index]:
        codes, used = pd.factorize(codes[rows], sort=True)
        lacking = int((used[:1] < 0).sum())
        return codes - lacking, labels[used[lacking:]]

    given = list(partition.columns.values())
    # A slice is a view, but gathering rows waits on memory, which threads can do side by side.
    taken = (
        map(itemgetter(rows), given)
        if isinstance(rows, slice)
        else on_threads(itemgetter(rows), given)
    )
    columns = dict(zip(partition.columns, taken, strict=True))
    levels = {name: recoded(*coded) for name, coded in partition.levels.items()}
    clusters, labels = partition.clusters, partition.cluster_labels
    if clusters is not None:
        clusters, labels = recoded(clusters, labels)
    return replace(
        partition,
        length=length,
        columns=columns,
        keep=None,
        clusters=clusters,
        cluster_labels=labels,
        levels=levels,
    )
