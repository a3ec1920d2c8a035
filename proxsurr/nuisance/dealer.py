"""Deal rows, or whole clusters, into folds that are balanced by sample and arm."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Positions, order_of
from proxsurr.core.blocks import searchable, united
from proxsurr.core.partitions import Partitions, zipped
from proxsurr.core.split import Split
from proxsurr.errors import ProxsurrError
from proxsurr.formula.labels import as_level, check_spellings, id_codes, sort_levels
from proxsurr.formula.partition import Partition
from proxsurr.nuisance.folded import Folded, in_places


class Dealer:
    """The units of some samples: their clusters, or else their rows.

    Rows on Dask are too many to list here, so each partition deals its own.
    """

    def __init__(self, parts: Sequence[Folded]) -> None:
        self._parts, self._labels, arms = parts, [], []
        self._members: list[Positions | slice] = []
        known, numbers, count = pd.Index([]), np.array([], dtype=int), 0
        for labels, arm in map(_units, parts):
            own: Positions | slice = slice(count, count + len(arm))
            if labels is not None:
                match, own = known.get_indexer(labels), count + np.arange(len(arm))
                own[match >= 0] = numbers[match[match >= 0]]
                known, numbers = labels, own
            count += len(arm)
            self._members.append(own)
            self._labels.append(labels)
            arms.append(arm)
        # A unit's stratum is its mean arm in each sample, or -1 where it has no rows.
        strata = np.full((len(parts), count), -1, dtype=np.int16)
        for stratum, members, arm in zip(strata, self._members, arms, strict=True):
            stratum[members] = arm
        # Shared units go between the others, so that each sample's units are dealt in one run.
        keys = 1 + (strata[-1] >= 0).astype(np.int32) - (strata[0] >= 0)
        for stratum in strata:
            keys = keys * (2 + int(stratum.max(initial=0))) + stratum + 1
        self._keys = keys.astype(np.min_scalar_type(keys.max(initial=0)))
        self._present = np.flatnonzero((strata >= 0).any(axis=0))

    def deal(self, count: int, rng: np.random.Generator) -> list[Split]:
        """Split each sample into so many folds."""
        fold, splits = _dealt(self._keys, self._present, count, rng), []
        for part, members, labels in zip(self._parts, self._members, self._labels, strict=True):
            pieces = part.design.sample.parts
            if labels is not None:
                folds = pieces.map(partial(_of_clusters, labels, fold[members]))
            elif not pieces.whole:
                seeds = Partitions[int](rng.integers(2**63, size=len(pieces.parts)).tolist())
                folds = _with(part, part.arm_codes, seeds).map(partial(_within_partition, count))
            else:
                folds = Partitions([in_places(pieces.only, fold[members])])
            splits.append(part.split(folds, count))
        return splits

    def given(self, column: str) -> list[Split]:
        """Split each sample by a column, which must keep clusters whole."""
        samples, found = [part.design.sample for part in self._parts], {}
        coded = [s.parts.map(partial(_fold_codes, column, s.label)) for s in samples]
        for sample, codes in zip(samples, coded, strict=True):
            found[f"column {column!r} of {sample.label}"] = codes.reduce(_labels, united)
        check_spellings("fold", found)
        levels = {as_level(label) for labels in found.values() for label in labels}
        order = searchable(pd.Index(sort_levels(levels), dtype=object))
        folds = [
            _with(part, codes).map(partial(_numbered, order))
            for part, codes in zip(self._parts, coded, strict=True)
        ]
        self._check_whole(folds, column)
        return [part.split(own, len(order)) for part, own in zip(self._parts, folds, strict=True)]

    def _check_whole(self, folds: list[Partitions[Positions]], column: str) -> None:
        tables = []
        for part, own, members, labels in zip(
            self._parts, folds, self._members, self._labels, strict=True
        ):
            if labels is not None:
                tables += _with(part, own).collect(partial(_folds_of_units, labels, members))
        if tables and pd.concat(tables).drop_duplicates()["unit"].duplicated().any():
            raise ProxsurrError(
                f"The folds in {column!r} split a cluster. Give all rows of a cluster one fold."
            )


def _with(part: Folded, *others: Partitions[Any]) -> Partitions[list[Any]]:
    return zipped([part.design.sample.parts, *others])


def _units(part: Folded) -> tuple[pd.Index | None, Positions]:
    """Give any clusters' labels, in order of their first row, and each unit's arm."""
    sample = part.design.sample
    if sample.groups:
        table = _with(part, part.arm_codes).reduce(_cluster_arms, _merged_clusters)
        return searchable(table.index), np.round(table["arms"] / table["rows"]).to_numpy(int)
    if not sample.parts.whole:
        return None, np.zeros(0, dtype=int)
    return None, sample.parts.only.kept(part.arm_codes.only)


def _cluster_arms(pair: list[Any]) -> pd.DataFrame:
    partition, arms = pair
    codes, used = pd.factorize(partition.kept(partition.clusters))
    sums = {"rows": np.bincount(codes), "arms": np.bincount(codes, partition.kept(arms))}
    return pd.DataFrame(sums, partition.cluster_labels[used])


def _merged_clusters(tables: list[pd.DataFrame]) -> pd.DataFrame:
    filled = [table for table in tables if len(table)]
    return pd.concat(filled).groupby(level=0, sort=False).sum() if filled else tables[0]


def _dealt(keys: Positions, units: Positions, count: int, rng: np.random.Generator) -> Positions:
    """Shuffle some units, sort them by their keys, and give them the folds in turn."""
    shuffled, folds = rng.permutation(units), np.zeros(len(keys), np.min_scalar_type(count))
    in_turn = np.tile(np.arange(count, dtype=folds.dtype), len(units) // count + 1)
    folds[shuffled[order_of(keys[shuffled])]] = in_turn[: len(units)]
    return folds


def _within_partition(count: int, given: list[Any]) -> Positions:
    partition, arms, seed = given
    rng = np.random.default_rng(seed)
    folds = _dealt(arms, partition.kept(np.arange(partition.length)), count, rng)
    # Or else every partition's spare rows would go to the first folds.
    return rng.permutation(count).astype(folds.dtype)[folds]


def _cluster_places(labels: pd.Index, partition: Partition) -> Positions:
    return labels.get_indexer(partition.cluster_labels)[partition.kept(partition.clusters)]


def _of_clusters(labels: pd.Index, folds: Positions, partition: Partition) -> Positions:
    return in_places(partition, folds[_cluster_places(labels, partition)])


def _fold_codes(column: str, label: str, partition: Partition) -> tuple[Positions, pd.Index]:
    values = pd.Series(partition.chunk([column])[column])
    return id_codes(values, f"Column {column!r} of {label}")


def _labels(coded: tuple[Positions, pd.Index]) -> pd.Index:
    return coded[1]


def _numbered(order: pd.Index, pair: list[Any]) -> Positions:
    partition, (codes, labels) = pair
    return in_places(partition, order.get_indexer([as_level(label) for label in labels])[codes])


def _folds_of_units(labels: pd.Index, members: Any, pair: list[Any]) -> pd.DataFrame:
    partition, folds = pair
    units = members[_cluster_places(labels, partition)]
    return pd.DataFrame({"unit": units, "fold": partition.kept(folds)}).drop_duplicates()
