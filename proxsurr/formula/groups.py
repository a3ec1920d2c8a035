"""Divide a frame of many experiments, or of their segments, by the columns that name them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Mask, Positions
from proxsurr.core.blocks import searchable, united
from proxsurr.core.cached import cached_property
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.columns import surely_finite
from proxsurr.formula.frames import check_column_name
from proxsurr.formula.labels import Level, LevelFinder, as_level, check_spellings
from proxsurr.formula.partition import Partition
from proxsurr.formula.sample import Filter, Input, Sample
from proxsurr.formula.treatment import level_codes

Group = tuple[Level, ...]  # A label from each column.

MOST_GROUPS = 100_000
_INFINITE = "its group has an infinite value"


def group_columns(by: Any, barred: Iterable[str]) -> tuple[str, ...]:
    """Read the option `by`, which may name none of the `barred` columns."""
    names = by if isinstance(by, list | tuple) else [by]
    if not names:
        raise ProxsurrError("by= is empty. Name the column of the experiments.")
    columns = tuple(dict.fromkeys(check_column_name("by", name) for name in names))
    if misplaced := sorted(set(barred).intersection(columns)):
        raise ProxsurrError(
            f"by= must name columns that are fixed before treatment, and {listing(misplaced)} is "
            "not. Name the experiment, and any segment."
        )
    return columns


class Groups:
    """The rows of a `sample` that have some columns, and the `labels` of its groups.

    A group may have no rows left. One with an infinite value has none, and is among the `faults`.
    `columns` has the same labels by column, in the types that the frame gave them.
    """

    def __init__(self, data: Input, columns: Iterable[str], by: tuple[str, ...]) -> None:
        rules = [Filter(f"{name} is missing", (), partial(_has_label, name)) for name in by]
        self._not_of_rows = {_INFINITE, *(rule.reason for rule in rules)}
        tracked = tuple(dict.fromkeys([*data.tracked, *(n for n in by if n not in data.absorb)]))
        filters = (*data.filters, *rules)
        sample = data._replace(tracked=tracked, filters=filters, allow_infinite=True).read(columns)
        labels = {name: _sorted_labels(sample, name) for name in by}
        shape, keys = [len(own) for own in labels.values()], None
        if math.prod(shape) < 2**62:
            keys = sample.parts.reduce(partial(_used_keys, labels), united).sort_values()
        if keys is None or len(keys) > MOST_GROUPS:
            raise ProxsurrError(
                f"by={listing(by)} makes over {MOST_GROUPS:,} groups of {sample.label}. Name the "
                "experiment and its segments, not an id of the rows."
            )
        places = zip(labels.items(), np.unravel_index(keys.to_numpy(), shape), strict=True)
        found_labels = [_typed(sample, name, own[chosen]) for (name, own), chosen in places]
        self.labels: list[Group] = list(
            zip(*(map(as_level, own) for own in found_labels), strict=True)
        )
        self.columns = list(map(partial(_as_given, sample), by, found_labels))
        self._coder = partial(_numbers, labels, searchable(keys))
        found = sample.parts.collect(partial(_infinite, self._coder))
        self.faults = {
            number: f"Column {name!r} has infinite values. Correct them, or set them to NaN."
            for part in found
            for number, name in part.items()
        }
        if self.faults:
            sound = partial(_outside, self._coder, list(self.faults))
            sample = sample.filtered(Filter(_INFINITE, (), sound))
        self.sample = replace(sample, source=data)

    @cached_property
    def samples(self) -> list[Sample]:
        """Each group's rows."""
        return self.sample.split(self._coder, len(self.labels))

    def marked(self, name: str, other: Sample) -> list[Sample]:
        """Give `samples` with a column that is one in the rows that another sample uses."""
        return self.sample.marking(name, other).split(self._coder, len(self.labels))

    def why_empty(self, number: int) -> str:
        """Say why a group has no rows left, as far as the whole sample's counts tell."""
        counts = self.sample.source.freq_weights
        causes = [why for why in self.sample.dropped if why not in self._not_of_rows]
        causes += [f"{counts} is zero"] if counts else []
        return self.faults.get(
            number, f"None of its rows can be used, because {' or '.join(causes)}."
        )

    def cells(self, column: str, levels: Sequence[Level]) -> Sample:
        """Number each group's rows in each of a column's levels."""
        coder = partial(_cells, self._coder, column, levels)
        return self.sample.numbering(coder, len(self.labels) * len(levels))


def _infinite(coder: Callable[[Partition], Positions], partition: Partition) -> dict[int, str]:
    """Give the groups that have an infinite value, each with a column that does."""
    found: dict[int, str] = {}
    for name, values in partition.columns.items():
        suspect = isinstance(values, np.ndarray) and not surely_finite(values)
        if suspect and (infinite := np.isinf(partition.kept(values))).any():
            found |= dict.fromkeys(coder(partition)[infinite].tolist(), name)
    return found


def _outside(
    coder: Callable[[Partition], Positions], groups: list[int], partition: Partition
) -> Mask:
    return ~np.isin(coder(partition), groups)


def _cells(
    coder: Callable[[Partition], Positions],
    column: str,
    levels: Sequence[Level],
    partition: Partition,
) -> Positions:
    return coder(partition) * len(levels) + level_codes(column, levels, partition)


def _has_label(name: str, partition: Partition) -> Mask:
    return partition.kept(partition.levels[name][0]) >= 0


def _labels(name: str, partition: Partition) -> pd.Index:
    return partition.levels[name][1]


def _sorted_labels(sample: Sample, name: str) -> pd.Index:
    labels = sample.parts.reduce(partial(_labels, name), united).dropna()
    if labels.dtype.kind not in "iM":
        check_spellings("group", {f"column {name!r} of {sample.label}": labels})
    typed = _typed(sample, name, labels)
    if isinstance(typed, pd.CategoricalIndex):
        return searchable(labels[typed.argsort()])
    order = [(isinstance(label, str), label) for label in labels]
    return searchable(labels[sorted(range(len(order)), key=order.__getitem__)])


def _typed(sample: Sample, name: str, labels: pd.Index) -> pd.Index:
    """Give labels their column's order, if it is an ordered categorical."""
    dtype = sample.frame.data.dtypes.get(name)
    if not (isinstance(dtype, pd.CategoricalDtype) and dtype.ordered):
        return labels
    finder = LevelFinder(list(map(as_level, dtype.categories)))
    codes = [finder.position(label) for label in labels]
    if -1 in codes:
        return labels
    # Unused labels come from other rows, which a pickle must not reveal.
    return pd.CategoricalIndex(
        pd.Categorical.from_codes(codes, dtype=dtype).remove_unused_categories()
    )


def _as_given(sample: Sample, name: str, labels: pd.Index) -> pd.Index:
    """Give labels that are not text in their column's own type, so that they match its rows."""
    column = None if sample.frame.lazy else sample.frame.data.get(name)
    if column is None or isinstance(labels, pd.CategoricalIndex) or isinstance(column.iloc[0], str):
        return labels
    if column.dtype == labels.dtype != object or column.dtype == np.float16:
        return labels
    distinct = column.dropna().drop_duplicates()
    finder = LevelFinder(list(map(as_level, distinct)))
    places = [finder.position(label) for label in labels]
    if -1 in places:
        return labels
    given = pd.Index(distinct.iloc[places], tupleize_cols=False)
    return given.remove_unused_categories() if isinstance(given, pd.CategoricalIndex) else given


def _keys(labels: dict[str, pd.Index], partition: Partition) -> Positions:
    """Number every row's combination of labels, or give a negative number if it lacks one."""
    keys: Any = None
    for name, known in labels.items():
        codes, own = partition.levels[name]
        places = np.append(known.get_indexer(own), -1)[codes]
        keys = places if keys is None else np.where(places < 0, -1, keys * len(known) + places)
    return keys


def _used_keys(labels: dict[str, pd.Index], partition: Partition) -> pd.Index:
    if len(labels) == 1:
        return pd.RangeIndex(*map(len, labels.values()))
    keys = pd.unique(_keys(labels, partition))
    return pd.Index(keys[keys >= 0])


def _numbers(labels: dict[str, pd.Index], used: pd.Index, partition: Partition) -> Positions:
    keys = partition.kept(_keys(labels, partition))
    return keys if len(labels) == 1 else used.get_indexer(keys)


def label(by: Sequence[str], group: Group) -> str:
    """Name a group, as in "experiment[7]:country[DE]"."""
    return ":".join(f"{name}[{level}]" for name, level in zip(by, group, strict=True))
