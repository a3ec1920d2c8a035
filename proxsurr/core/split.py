"""A sample dealt into folds, and passes over it in which each fold has its own model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions, order_of
from proxsurr.core.blocks import CONSTANT, Block, BlockSource, stretches
from proxsurr.core.partitions import Partitions, zipped
from proxsurr.core.rows import Rows, each_added

R = TypeVar("R")

_MOST_ROWS = 12_000  # A model makes dozens of columns, however few the design has.


class Batch(NamedTuple):
    """A block's unweighted `values` (K, n), with each row's fold, arm and place in its frame."""

    values: Floats
    weights: Floats
    folds: Positions
    arms: Positions
    places: Positions

    @classmethod
    def of(cls, block: Block) -> Batch:
        """Read a block of a `Split`."""
        root = block.values[CONSTANT]
        unweighted = block.weights is None and root[0] == 1
        return cls(block.values if unweighted else block.values / root, root**2, *block.levels)

    def take(self, rows: Positions) -> Batch:
        """Keep some rows."""
        return Batch._make(part.take(rows, axis=-1) for part in self)

    def by(self, codes: Positions) -> Iterator[tuple[int, Batch]]:
        """Yield each code that occurs, with its rows."""
        return self.take(order_of(codes)).runs(np.bincount(codes))

    def runs(self, sizes: Positions) -> Iterator[tuple[int, Batch]]:
        """Cut the rows into runs of some sizes, and yield those that are not empty by number."""
        for number, (start, stop) in enumerate(pairwise([0, *np.cumsum(sizes).tolist()])):
            if start < stop:
                yield number, Batch._make(part[..., start:stop] for part in self)

    def training_weights(self, fold: int) -> Floats:
        """Give the weights, with zero for a fold's rows."""
        return self.weights * (self.folds != fold)


Outputs = dict[str, Floats]  # Named arrays whose last axis is the rows.
Model = Callable[[Batch], Outputs]
Predictor = Callable[[Batch], Floats]


@dataclass(frozen=True, eq=False)
class Linear:
    """The predictor that is a combination (K, m)."""

    combination: Floats

    def __call__(self, batch: Batch) -> Floats:
        """Give its values (m, n)."""
        return self.combination.T @ batch.values


@dataclass(frozen=True, eq=False)
class Given:
    """The predictor whose `values` (m, n) were computed in memory, for the rows in some places."""

    places: Positions
    values: Floats

    def __call__(self, batch: Batch) -> Floats:
        """Look the rows up."""
        return self.values[:, np.searchsorted(self.places, batch.places)]


@dataclass(frozen=True, eq=False)
class Split:
    """Rows whose blocks have each row's fold, arm and place as their `levels`."""

    rows: Rows
    count: int

    @classmethod
    def of(
        cls, rows: Rows, folds: Partitions[Positions], arms: Partitions[Positions], count: int
    ) -> Split:
        """Attach folds and arms, which are given for every place in each partition."""
        pieces: list[Partitions[Any]] = [rows.parts, folds, arms]
        parts: Partitions[Any] = zipped(pieces).map(_Labelled._make)
        return cls(replace(rows, parts=parts, categories=()), count)

    @property
    def folds(self) -> Positions:
        """Each row's fold, in a sample in memory."""
        source = cast(_Labelled, self.rows.parts.only)
        return source.folds[source.positions].astype(int)

    def reduce(self, statistic: Callable[[Batch], R], combine: Callable[[list[R]], R]) -> R:
        """Pass over the sample, and combine a statistic of its batches in their order."""
        merge = partial(_merged, combine)
        return self.rows.reduce(partial(_reduced, statistic, merge), merge)[0]

    def total(self, statistic: Callable[[Batch], Sequence[Floats]]) -> Sequence[Floats]:
        """Pass over the sample for the sums of some statistics."""
        return self.reduce(statistic, each_added)

    def gather(self, columns: Model) -> Outputs:
        """Pass over the sample for some arrays, which are given with the rows first."""
        found = self.rows.reduce(partial(_listed, columns), partial(sum, start=[]))
        return {name: values.T for name, values in _joined(found).items()}

    def first_rows(self, columns: Positions, count: int) -> Floats:
        """Give some columns of the first so many rows, (columns, rows)."""
        return self.rows.reduce(partial(_first_rows, columns, count), partial(_first, count))

    def mapped(self, columns: Predictor, width: int) -> Rows:
        """Give the rows with so many other columns, the constant first."""
        return self.rows.derived(partial(_weighted, columns), width, width)


@dataclass(frozen=True, eq=False)
class Predictions:
    """The model that is each row's own fold's."""

    models: Sequence[Model]

    def __call__(self, batch: Batch) -> Outputs:
        """Give the outputs in the rows' order."""
        places = ranks(batch.folds)
        return {name: own.take(places, axis=-1) for name, own in self.by_fold(batch)[1].items()}

    def by_fold(self, batch: Batch) -> tuple[Batch, Outputs]:
        """Give the rows in order of their fold, and their outputs."""
        batch = batch.take(order_of(batch.folds))
        runs = batch.runs(np.bincount(batch.folds))
        return batch, _joined([self.models[fold](own) for fold, own in runs])


class HeldOut(NamedTuple):
    """A split sample, with the model that was fitted without each fold."""

    split: Split
    models: Sequence[Any]

    def outputs(self) -> Outputs:
        """Give every row's outputs, with the rows first."""
        return self.split.gather(Predictions(self.models))


def ranks(codes: Positions) -> Positions:
    """Give each row's place when the rows are put in order of their code."""
    places = np.empty(len(codes), dtype=int)
    places[order_of(codes)] = np.arange(len(codes))
    return places


class _Labelled(NamedTuple):
    source: Any
    folds: Positions
    arms: Positions

    @property
    def cluster_labels(self) -> pd.Index | None:
        return self.source.cluster_labels

    @property
    def positions(self) -> Positions:
        return self.source.positions

    def pieces(self, count: int) -> list[_Labelled]:
        return [self._replace(source=piece) for piece in self.source.pieces(count)]

    def blocks(self) -> Iterator[Block]:
        left = self.positions
        for block in chain.from_iterable(map(_shortened, self.source.blocks())):
            places, left = left[: block.values.shape[1]], left[block.values.shape[1] :]
            yield block._replace(levels=np.array([self.folds[places], self.arms[places], places]))


def _shortened(block: Block) -> Iterator[Block]:
    size = block.values.shape[1]
    for rows in stretches(size, math.ceil(size / _MOST_ROWS)):
        yield Block._make(None if part is None else part[..., rows] for part in block)


def _reduced(
    statistic: Callable[[Batch], R], merge: Callable[[list[list[R]]], list[R]], source: BlockSource
) -> list[R]:
    """Give a partition's result in a list, which is empty if it has no rows."""
    found: list[R] = []
    for block in source.blocks():
        found = merge([found, [statistic(Batch.of(block))]])
    return found


def _merged(combine: Callable[[list[R]], R], parts: list[list[R]]) -> list[R]:
    results = [result for part in parts for result in part]
    return [combine(results)] if len(results) > 1 else results


def _first_rows(columns: Positions, count: int, source: BlockSource) -> Floats:
    found = np.zeros((len(columns), 0))
    for block in source.blocks():
        found = _first(count, [found, Batch.of(block).values[columns]])
        if found.shape[1] == count:
            break
    return found


def _first(count: int, parts: list[Floats]) -> Floats:
    return np.hstack(parts)[:, :count]


def _listed(columns: Model, source: BlockSource) -> list[Outputs]:
    return [columns(Batch.of(block)) for block in source.blocks()]


def _joined(parts: list[Outputs]) -> Outputs:
    return {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}


def _weighted(columns: Predictor, block: Block) -> Floats:
    batch = Batch.of(block)
    values = columns(batch)
    return values if batch.values is block.values else values * block.values[CONSTANT]
