"""A sample: the normalised columns that a model needs, under one positional row mask."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Mask, Positions
from proxsurr.core.blocks import Category, united
from proxsurr.core.cached import cached_property
from proxsurr.core.lockstep import in_step
from proxsurr.core.partitions import Partitions, zipped
from proxsurr.errors import ProxsurrError, counted, listing
from proxsurr.formula.columns import Description, normalise, surely_finite
from proxsurr.formula.dates import DATE_TEXT, TimeScale
from proxsurr.formula.frames import Frame
from proxsurr.formula.impossible import Faults, impossible_values
from proxsurr.formula.labels import Level, check_spellings, id_codes
from proxsurr.formula.partition import Partition
from proxsurr.formula.sources import without_arrow

_MOST_REPEATED = 20_000_000
_GROUP = "the number of its group"
_INTEGERS, _LABELS = "integers", "labels"


class _Facts(NamedTuple):
    length: int
    nobs: int
    dropped: Counter[str]
    faults: Faults
    descriptions: dict[str, Description]
    cluster_kinds: set[str]
    counts: dict[str, Counter[Level]]


class SampleRecord(NamedTuple):
    """What a summary says of a sample."""

    name: str
    nobs: int
    total: int
    dropped: Mapping[str, int]
    weights: str | None
    groups: str | None
    clusters: int | None
    absorbed: Mapping[str, int]  # Each absorbed column's number of levels.

    @property
    def rows_per_unit(self) -> float:
        """The mean size of a cluster, which is one without any."""
        return self.nobs / (self.clusters or self.nobs)


class Filter(NamedTuple):
    """A rule that `keeps` some of the complete rows, from these `columns`, and why it drops any."""

    reason: str
    columns: Sequence[str]
    keeps: Callable[[Partition], Mask]


class Input(NamedTuple):
    """A frame with the columns that go with its rows: where every sample is read from.

    Regressions `absorb` some columns. The levels of the `tracked` ones are only kept at hand.
    Those of the `counted` ones, and of text, are counted as the frame is read, which saves a pass.
    """

    frame: Frame
    weights: str | None = None
    groups: str | None = None
    absorb: tuple[str, ...] = ()
    tracked: tuple[str, ...] = ()
    filters: tuple[Filter, ...] = ()
    freq_weights: str | None = None
    counted: tuple[str, ...] = ()
    allow_infinite: bool = False  # For a caller that looks for them itself.

    def read(self, columns: Iterable[str], allow_empty: bool = False) -> "Sample":
        """Keep the rows that have some columns."""
        return _read_sample(self, columns, allow_empty)

    @property
    def bare(self) -> "Input":
        """The frame with its counts alone."""
        return Input(self.frame, freq_weights=self.freq_weights)

    def repeated(self, purpose: str) -> "Input":
        """Write each row out as often as its count says, for what treats the copies differently."""
        if self.freq_weights is None:
            return self
        sample = self.bare.read([])
        if sample.nobs > _MOST_REPEATED:
            raise ProxsurrError(
                f"{purpose} repeats each row by its freq_weights, for up to {_MOST_REPEATED:,} "
                f"rows, and {sample.label} would have {sample.nobs:,}. Draw a sample of them."
            )
        counts = sample.in_memory(f"{purpose} with freq_weights").counts()
        assert counts is not None
        frame = self.frame.taken(np.flatnonzero(sample.mask).repeat(counts.astype(int)))
        return self._replace(frame=frame, freq_weights=None)

    def tracking(self, columns: Iterable[str]) -> "Input":
        """Keep the levels of those of some columns that the frame has."""
        present = [name for name in columns if name in self.frame.columns]
        return self._replace(tracked=tuple(name for name in present if name not in self.absorb))


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows of a frame that a model uses."""

    source: Input
    parts: Partitions[Partition]
    nobs: int
    total: int
    dropped: Mapping[str, int]  # Rows by reason; a row can have several.
    descriptions: Mapping[str, Description]
    cluster_kinds: frozenset[str]  # Over the partitions: "integers", "labels" or a kind of dates.
    numbered: Category | None = None  # Groups of its rows, as the last of the `categories`.

    @property
    def frame(self) -> Frame:
        """The frame that it was read from."""
        return self.source.frame

    @property
    def groups(self) -> str | None:
        """The cluster column."""
        return self.source.groups

    @property
    def label(self) -> str:
        """The sample's name in a sentence."""
        return self.frame.label

    def in_memory(self, purpose: str) -> Partition:
        """Give all the rows, which Dask input cannot."""
        self.frame.require_memory(purpose)
        return self.parts.only

    @property
    def mask(self) -> Mask:
        """Which rows of the frame are used, by position."""
        partition = self.in_memory("a row mask")
        return np.ones(partition.length, bool) if partition.keep is None else partition.keep.copy()

    def count_levels(self, column: str) -> Counter[Level]:
        """Count the rows of each level of a column."""
        if column not in self.counted_levels:
            found = self.parts.collect(methodcaller("count_levels", column))
            self.counted_levels[column] = sum(found, Counter())
        return self.counted_levels[column]

    @cached_property
    def counted_levels(self) -> dict[str, Counter[Level]]:
        """The rows of each level, for the columns counted so far."""
        return {}

    @cached_property
    def used_labels(self) -> dict[str, pd.Index]:
        """The labels that have rows, of the cluster column and of each category."""
        return _used_labels(self.source, self.parts)

    @property
    def cluster_labels(self) -> pd.Index | None:
        """The labels of the clusters that have rows."""
        return None if self.groups is None else self.used_labels[self.groups]

    @cached_property
    def categories(self) -> tuple[Category, ...]:
        """The absorbed columns and then the tracked ones, with the labels that have rows."""
        found = []
        for name in (*self.source.absorb, *self.source.tracked):
            labels = self.used_labels[name]
            if labels.dtype.kind not in "iM":
                check_spellings("level", {f"column {name!r} of {self.label}": labels})
            found.append(Category(name, labels, name in self.source.absorb))
        return tuple(found if self.numbered is None else [*found, self.numbered])

    @property
    def record(self) -> SampleRecord:
        """The counts, without the rows."""
        return SampleRecord(
            name=self.frame.name,
            nobs=self.nobs,
            total=self.total,
            dropped=dict(self.dropped),
            weights=self.source.weights,
            groups=self.groups,
            clusters=None if self.cluster_labels is None else len(self.cluster_labels),
            absorbed={c.name: len(c.labels) for c in self.categories if c.absorbed},
        )

    def drops_for(self, column: str) -> bool:
        """Say whether any row of the frame lacks one of the sample's columns."""
        return _missing(column) in self.dropped

    def filtered(self, rule: Filter) -> "Sample":
        """Apply one more rule. If it drops any row, it also applies whenever this is read again."""
        parts = self.parts.map(partial(_filtered, rule))
        if (nobs := sum(parts.collect(attrgetter("nobs")))) == self.nobs:
            return self
        source = self.source._replace(filters=(*self.source.filters, rule))
        dropped = Counter(self.dropped) + Counter({rule.reason: self.nobs - nobs})
        _check_left(nobs, dropped, self.label)
        return replace(self, source=source, parts=parts, nobs=nobs, dropped=dropped)

    def marking(self, name: str, other: "Sample") -> "Sample":
        """Add a column that is one in the rows that another sample of the frame uses."""
        parts = zipped([self.parts, other.parts]).map(partial(_marked, name))
        descriptions = {**self.descriptions, name: Description("numbers")}
        return replace(self, parts=parts, descriptions=descriptions)

    def among(self, chosen: Mask) -> "Sample":
        """Keep those of the rows, in memory, that a mask over the whole frame chooses."""
        partition = replace(self.in_memory("a row mask"), keep=self.mask & chosen)
        return replace(self, parts=Partitions([partition]), nobs=partition.nobs)

    def numbering(self, coder: Callable[[Partition], Positions], count: int) -> "Sample":
        """Add a category of so many levels, by the number that a `coder` gives each row."""
        category = Category(_GROUP, pd.RangeIndex(count), False)
        parts = self.parts.map(partial(_numbered, coder, category.labels))
        return replace(self, parts=parts, numbered=category)

    def split(self, coder: Callable[[Partition], Positions], count: int) -> "list[Sample]":
        """Divide the rows into so many groups, by the number that a `coder` gives each."""
        names = *self.source.absorb, *self.source.tracked
        divided = self.parts.map(partial(_divided, coder, count, names))
        pieces = [divided.map(itemgetter(group)) for group in range(count)]
        sizes = np.sum(divided.collect(_sizes), axis=0).tolist()
        return [
            replace(self, parts=parts, nobs=size, total=size, dropped={})
            for parts, size in zip(pieces, sizes, strict=True)
        ]


def record_of(sample: Sample | SampleRecord) -> SampleRecord:
    """Give the counts of a sample that may have let go of its rows."""
    return sample.record if isinstance(sample, Sample) else sample


def shared_clusters(samples: Iterable[Sample | SampleRecord]) -> int:
    """Count the clusters that two samples are known to have in common."""
    found = [sample.cluster_labels for sample in samples if isinstance(sample, Sample)]
    labels = [clusters for clusters in found if clusters is not None]
    return len(labels[0].intersection(labels[1])) if len(labels) == 2 else 0


def _read_sample(source: Input, columns: Iterable[str], allow_empty: bool) -> Sample:
    """Normalise columns, drop the rows that lack one, and refuse impossible values."""
    frame = source.frame
    columns = [*columns, *(column for rule in source.filters for column in rule.columns)]
    names = list(dict.fromkeys([*columns, *filter(None, [source.weights, source.freq_weights])]))
    needed = dict.fromkeys([*names, *_ids(source)])
    frame.require(needed)
    label = f"a partition of {frame.label}" if frame.lazy else frame.label
    # The frame stays behind, since a worker needs only its partition.
    options = source._replace(frame=None)  # type: ignore[arg-type]
    pairs = frame.partitions(needed).map(partial(_read, label, names, options))
    parts = pairs.map(itemgetter(0))
    passes = partial(pairs.collect, itemgetter(1)), partial(_used_labels, source, parts)
    facts, labels = in_step(passes, frame.lazy)

    faults: Faults = sum((own.faults for own in facts), Counter())
    if faults:
        (column, fault), count = next(iter(faults.items()))
        raise ProxsurrError(
            f"Column {column!r} of {frame.label} has {fault} in {counted(count)}. "
            "Correct those values, or set them to NaN to drop the rows."
        )
    nobs, total = sum(own.nobs for own in facts), sum(own.length for own in facts)
    dropped: Counter[str] = sum((own.dropped for own in facts), Counter())
    if not allow_empty:
        _check_left(nobs, dropped, frame.label)
    descriptions = {
        name: Description.merge(
            [own.descriptions[name] for own in facts], f"Column {name!r} of {frame.label}"
        )
        for name in names
    }
    kinds = frozenset(kind for own in facts for kind in own.cluster_kinds)
    sample = Sample(source, parts, nobs, total, dropped, descriptions, kinds)
    vars(sample).update(used_labels=labels)
    for name in names:
        found = [own.counts.get(name) for own in facts if own.nobs]
        if found and None not in found:
            sample.counted_levels[name] = sum(filter(None, found), Counter())
    check_cluster_types([sample])
    return sample


def _ids(source: Input) -> list[str]:
    return list(dict.fromkeys([*filter(None, [source.groups]), *source.absorb, *source.tracked]))


def _check_left(nobs: int, dropped: Counter[str], label: str) -> None:
    if not nobs:
        causes = ", ".join(f"{why} in {counted(n)}" for why, n in dropped.most_common(3))
        raise ProxsurrError(
            f"No rows are left in {label}: {causes or 'the frame is empty'}. "
            "Check the data, or leave out the columns that it lacks."
        )


def check_cluster_types(samples: Sequence[Sample]) -> None:
    """Refuse cluster ids that may be meant as one and do not match, in or across samples."""
    clustered = {f"column {s.groups!r} of {s.label}": s for s in samples if s.cluster_kinds}
    kinds = {kind for sample in clustered.values() for kind in sample.cluster_kinds}
    if len(kinds) <= 1 and _LABELS not in kinds:
        return
    labels = {where: sample.cluster_labels for where, sample in clustered.items()}
    dates = kinds - {_INTEGERS, _LABELS}
    if not dates:
        check_spellings("cluster", labels)
    elif (
        len(dates) > 1
        or len({sample.groups for sample in clustered.values()}) == 1
        or any(map(_has_dates_as_text, labels.values()))
    ):
        found = " and ".join(
            f"{where} holds {' and '.join(sorted(sample.cluster_kinds))}"
            for where, sample in clustered.items()
        )
        raise ProxsurrError(
            f"The clusters cannot be matched: {found}. Give all ids the same type and time zone, "
            "for example with pd.to_datetime."
        )


def _has_dates_as_text(labels: Any) -> bool:
    return any(isinstance(label, str) and DATE_TEXT.fullmatch(label) for label in labels)


def _cluster_kinds(labels: pd.Index | None) -> set[str]:
    if labels is None or not len(labels):
        return set()
    if scale := TimeScale.of(labels):
        return {scale.meaning}
    return {_INTEGERS if labels.dtype.kind == "i" else _LABELS}


def _read(
    label: str, names: list[str], source: Input, frame: pd.DataFrame
) -> tuple[Partition, _Facts]:
    raw = {name: without_arrow(frame[name]) for name in names}
    columns = {name: normalise(raw[name], f"Column {name!r} of {label}") for name in names}
    suspect = [name for name, values in columns.items() if not surely_finite(values)]
    reasons = {_missing(name): np.asarray(pd.isna(columns[name])) for name in suspect}
    coded = {
        name: id_codes(without_arrow(frame[name]), f"Column {name!r} of {label}")
        for name in _ids(source)
    }
    weights, groups, counts = source.weights, source.groups, source.freq_weights
    clusters, labels = coded[groups] if groups else (None, None)
    required = [name for name in coded if name == groups or name in source.absorb]
    reasons |= {_missing(name): coded[name][0] < 0 for name in required}
    for name in filter(None, [weights, counts] if len(frame) else []):
        if not isinstance(columns[name], np.ndarray):
            given = raw[name].dropna()
            unread = given[pd.to_numeric(given.astype(str), errors="coerce").isna()]
            raise ProxsurrError(
                f"The weights {name!r} of {label} are not plain numbers "
                f"({listing((unread if len(unread) else given)[:3])}). Correct any text, and "
                "convert the column with pd.to_numeric."
            )
        reasons[f"{name} is zero"] = columns[name] == 0
    reasons = {reason: rows for reason, rows in reasons.items() if rows.any()}
    keep = ~np.logical_or.reduce(list(reasons.values())) if reasons else None
    levels = {name: coded[name] for name in (*source.absorb, *source.tracked)}
    partition = Partition(
        label, len(frame), columns, keep, weights, clusters, labels, levels, counts
    )
    if faults := impossible_values(partition, raw, suspect, source.allow_infinite):
        return partition, _Facts(0, 0, Counter(), faults, {}, set(), {})
    # A row whose count is missing or impossible is dropped, and counts as one.
    copies = None if counts is None else np.asarray(columns[counts], dtype=float)
    copies = None if copies is None else np.where((copies >= 0) & (copies < np.inf), copies, 1)
    dropped = +Counter(
        {why: int(rows.sum() if copies is None else copies @ rows) for why, rows in reasons.items()}
    )
    for rule in source.filters:
        before, partition = partition.nobs, _filtered(rule, partition)
        dropped += Counter({rule.reason: before - partition.nobs})
    descriptions = {n: Description.of(raw[n], columns[n], partition.keep) for n in names}
    found = {
        name: partition.count_levels(name)
        for name in names
        if name in source.counted or descriptions[name].labels
    }
    length, kinds = len(frame) if copies is None else int(copies.sum()), _cluster_kinds(labels)
    return partition, _Facts(length, partition.nobs, dropped, faults, descriptions, kinds, found)


def _filtered(rule: Filter, partition: Partition) -> Partition:
    return partition.keeping(rule.keeps(partition)) if partition.size else partition


def _missing(column: str) -> str:
    return f"{column} is missing"


def _marked(name: str, partitions: list[Partition]) -> Partition:
    ours, theirs = partitions
    used = np.ones(theirs.length, dtype=bool) if theirs.keep is None else theirs.keep
    return replace(ours, columns=ours.columns | {name: used})


def _numbered(
    coder: Callable[[Partition], Positions], labels: pd.Index, partition: Partition
) -> Partition:
    if partition.keep is None and partition.size:
        codes = coder(partition)
    else:
        codes = np.full(partition.length, -1)
        if partition.size:
            codes[partition.keep] = coder(partition)
    return replace(partition, levels={**partition.levels, _GROUP: (codes, labels)})


def _divided(
    coder: Callable[[Partition], Positions], count: int, names: Sequence[str], partition: Partition
) -> list[Partition]:
    groups = coder(partition) if partition.size else np.zeros(0, dtype=int)
    levels = {name: partition.levels[name] for name in names}  # Only the coder reads others.
    return replace(partition, levels=levels).split(groups, count)


def _sizes(partitions: list[Partition]) -> list[int]:
    return [partition.nobs for partition in partitions]


def _used_labels(source: Input, parts: Partitions[Partition]) -> dict[str, pd.Index]:
    if not (names := _ids(source)):
        return {}
    found = parts.reduce(partial(_partition_labels, names, source.groups), _each_united)
    return dict(zip(names, _each_united([found]), strict=True))


def _partition_labels(names: list[str], groups: str | None, partition: Partition) -> list[pd.Index]:
    clusters: Any = partition.clusters, partition.cluster_labels
    coded = (clusters if name == groups else partition.levels[name] for name in names)
    return [own[np.flatnonzero(np.bincount(partition.kept(codes) + 1)[1:])] for codes, own in coded]


def _each_united(parts: list[list[pd.Index]]) -> list[pd.Index]:
    return [united(list(own)) for own in zip(*parts, strict=True)]
