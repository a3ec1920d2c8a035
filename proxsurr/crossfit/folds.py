"""Draw folds, and run a function on every fold of every repeat."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.parallel import run_tasks
from proxsurr.crossfit.held import PURPOSE, Units
from proxsurr.crossfit.solvers import ranks
from proxsurr.crossfit.support import Folded
from proxsurr.errors import ProxsurrError, check_count, counted
from proxsurr.formula.labels import as_level, check_spellings, id_codes, sort_levels
from proxsurr.formula.sample import Sample

# For each sample, named arrays with one row for each of its rows.
Outputs = list[dict[str, Floats]]

INNER_FOLDS = 3
_MOST_REPEATS = 25
_MOST_REPEATS_WITH_LEARNERS = 5
_FEWEST_REPEATS = 3
_ROWS_OVER_ALL_REPEATS = 500_000


class Fold(NamedTuple):
    """For each sample, the rows held out, and finer folds for tuning within the others."""

    name: str
    held_out: list[Mask]
    inner: list[Positions]
    seed: int


@dataclass(frozen=True)
class FoldPlan:
    """How to split some samples."""

    parts: Sequence[Folded]
    folds: int | str
    repeats: int
    seed: int

    @classmethod
    def of(
        cls,
        parts: Sequence[Folded],
        folds: int | str,
        repeats: int | None,
        seed: int,
        learners: bool,
    ) -> FoldPlan:
        """Check the options. Fold noise fades with the rows, and so does the default `repeats`."""
        check_count("seed", seed, 0)
        if isinstance(folds, str):
            if repeats not in (None, 1):
                raise ProxsurrError("Folds given in a column cannot be repeated. Drop repeats=.")
            return cls(parts, folds, 1, seed)
        check_count("folds", folds, 2)
        if repeats is None:
            most = _MOST_REPEATS_WITH_LEARNERS if learners else _MOST_REPEATS
            affordable = _ROWS_OVER_ALL_REPEATS // sum(len(part.held.matrix) for part in parts)
            repeats = min(max(affordable, _FEWEST_REPEATS), most) | 1
        check_count("repeats", repeats, 1)
        return cls(parts, folds, repeats, seed)

    @property
    def samples(self) -> list[Sample]:
        """The samples."""
        return [part.held.design.sample for part in self.parts]

    @property
    def arms(self) -> list[Positions | None]:
        """Each row's arm, or None for a sample without."""
        return [part.arm for part in self.parts]

    def run(
        self, fit_fold: Callable[[Fold], Outputs], n_jobs: int | None, progress: bool
    ) -> Iterator[tuple[list[Positions], Outputs]]:
        """Yield each repeat's folds and its out-of-fold outputs."""
        dealer = Dealer([Units.of(sample) for sample in self.samples], self.arms)
        streams = [np.random.default_rng([self.seed, repeat]) for repeat in range(self.repeats)]
        assignments = [self._assign(dealer, rng) for rng in streams]
        for part, *dealt in zip(self.parts, *assignments, strict=True):
            part.check_support(dealt)
        count = 1 + max(int(part.max()) for part in assignments[0])

        def tasks() -> Iterator[tuple[Callable[[Fold], Outputs], Fold]]:
            for repeat, (assignment, rng) in enumerate(zip(assignments, streams, strict=True)):
                inner = dealer.deal(INNER_FOLDS, rng)
                for fold in range(count):
                    held_out = [part == fold for part in assignment]
                    name = f"fold {fold} of repeat {repeat}"
                    yield fit_fold, Fold(name, held_out, inner, int(rng.integers(2**31)))

        sizes = [1] * (self.repeats * count)
        results = run_tasks(_fit_fold, tasks(), sizes, "fold", n_jobs, progress)
        for assignment in assignments:
            yield assignment, _assemble(assignment, list(islice(results, count)))
        next(results, None)  # Lets the workers and the progress bar close.

    def _assign(self, dealer: Dealer, rng: np.random.Generator) -> list[Positions]:
        if isinstance(self.folds, str):
            assignment = self._given(self.folds)
            dealer.check_whole(assignment, self.folds)
        else:
            assignment = dealer.deal(self.folds, rng)
        count = self.folds if not isinstance(self.folds, str) else 1 + max(map(np.max, assignment))
        for sample, arm, part in zip(self.samples, self.arms, assignment, strict=True):
            filled = np.zeros((count, 1 if arm is None else arm.max() + 1), dtype=bool)
            filled[part, 0 if arm is None else arm] = True
            if not filled.any(axis=1).all() or filled.sum(axis=0).min() < 2:
                raise ProxsurrError(
                    f"With {counted(int(count), 'fold')}, {sample.label} has an empty fold or an "
                    "arm in one fold only. Use fewer folds, or more rows or clusters."
                )
        return assignment

    def _given(self, column: str) -> list[Positions]:
        coded = {}
        for sample in self.samples:
            values = pd.Series(sample.in_memory(PURPOSE).chunk([column])[column])
            where = f"{column!r} of {sample.label}"
            coded[f"column {where}"] = id_codes(values, f"Column {where}")
        check_spellings("fold", {where: labels for where, (_, labels) in coded.items()})
        levels = [[as_level(label) for label in labels] for _, labels in coded.values()]
        folds = pd.Index(sort_levels(set().union(*levels)), dtype=object)
        return [
            folds.get_indexer(own)[codes]
            for own, (codes, _) in zip(levels, coded.values(), strict=True)
        ]


class Dealer:
    """Deal rows, or whole clusters, into folds that are balanced by sample and arm."""

    def __init__(self, samples: Sequence[Units], arms: Sequence[Positions | None]) -> None:
        self._members: list[Positions] = []
        known, numbers, count = pd.Index([]), np.array([], dtype=int), 0
        for units in samples:
            own = count + np.arange(len(units.weights if units.labels is None else units.labels))
            count += len(own)
            if units.labels is not None:
                match = known.get_indexer(units.labels)
                own[match >= 0] = numbers[match[match >= 0]]
                known, numbers = units.labels, own
            self._members.append(own if units.clusters is None else own[units.clusters])
        # A unit's stratum is its mean arm in each sample, or -1 where it has no rows.
        self._strata = np.full((len(samples), count), -1, dtype=np.int16)  # Sorts in linear time.
        for stratum, members, arm in zip(self._strata, self._members, arms, strict=True):
            sizes = np.bincount(members, minlength=count)
            totals = np.bincount(members, 0 * members if arm is None else arm, count)
            stratum[sizes > 0] = np.round(totals[sizes > 0] / sizes[sizes > 0])
        # Shared units go between the others, so that each sample's units are dealt in one run.
        self._side = (self._strata[-1] >= 0).astype(np.int16) - (self._strata[0] >= 0)
        self._present = np.flatnonzero((self._strata >= 0).any(axis=0))

    def deal(self, folds: int, rng: np.random.Generator) -> list[Positions]:
        """Give each sample's rows their fold."""
        shuffled = rng.permutation(self._present)
        order = shuffled[np.lexsort([*self._strata[::-1, shuffled], self._side[shuffled]])]
        fold = np.zeros(self._strata.shape[1], dtype=np.int32)
        fold[order] = np.arange(len(order)) % folds
        return [fold[members] for members in self._members]

    def check_whole(self, assignment: list[Positions], column: str) -> None:
        """Refuse folds that cut a cluster."""
        members, folds = np.concatenate(self._members), np.concatenate(assignment)
        last = np.zeros(self._strata.shape[1], dtype=folds.dtype)
        last[members] = folds
        if (last[members] != folds).any():
            raise ProxsurrError(
                f"The folds in {column!r} split a cluster. Give all rows of a cluster one fold."
            )


def fold_columns(folds: object) -> list[str]:
    """List the column that the `folds` option names, if it names one."""
    return [folds] if isinstance(folds, str) else []


def _fit_fold(fit_fold: Callable[[Fold], Outputs], fold: Fold) -> Outputs:
    try:
        return fit_fold(fold)
    except ProxsurrError as error:
        raise ProxsurrError(f"In {fold.name}: {error}") from error.__cause__
    except ValueError as error:
        raise ProxsurrError(f"In {fold.name}, a nuisance model failed: {error}") from error


def _assemble(assignment: list[Positions], folds: list[Outputs]) -> Outputs:
    outputs = []
    for part, *pieces in zip(assignment, *folds, strict=True):
        places = ranks(part)
        outputs.append({key: np.concatenate([p[key] for p in pieces])[places] for key in pieces[0]})
    return outputs
