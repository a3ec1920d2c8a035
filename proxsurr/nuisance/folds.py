"""Draw folds, and run a function on every fold of every repeat."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.parallel import run_tasks
from proxsurr.errors import ProxsurrError, check_count, counted
from proxsurr.formula.labels import as_level, check_spellings, id_codes, sort_levels
from proxsurr.formula.sample import Sample
from proxsurr.nuisance.support import Folded

# For each sample, named arrays with one row for each of its rows.
Outputs = list[dict[str, Floats]]

INNER_FOLDS = 3
PURPOSE = "cross-fitting"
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
class Folding:
    """The options that choose the folds, and how to run them."""

    folds: int | str = 5
    repeats: int | None = None
    seed: int = 0
    n_jobs: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0)
        if not isinstance(self.folds, str):
            check_count("folds", self.folds, 2)
        elif self.repeats not in (None, 1):
            raise ProxsurrError("Folds given in a column cannot be repeated. Drop repeats=.")
        if self.repeats is not None:
            check_count("repeats", self.repeats, 1)

    @property
    def columns(self) -> list[str]:
        """The column that `folds` names, if it names one."""
        return [self.folds] if isinstance(self.folds, str) else []

    def run(
        self,
        samples: Sequence[Sample],
        parts: Sequence[Folded],
        fit_fold: Callable[[Fold], Outputs],
        learners: bool,
    ) -> Iterator[tuple[list[Positions], Outputs]]:
        """Yield each repeat's folds and its out-of-fold outputs."""
        dealer, repeats = Dealer(parts), self._repeats(samples, learners)
        streams = [np.random.default_rng([self.seed, repeat]) for repeat in range(repeats)]
        if isinstance(self.folds, str):
            assignments = [_given_folds(samples, self.folds)]
            dealer.check_whole(assignments[0], self.folds)
            count = 1 + max(int(folds.max()) for folds in assignments[0])
        else:
            assignments, count = [dealer.deal(self.folds, rng) for rng in streams], self.folds
        for part, *dealt in zip(parts, *assignments, strict=True):
            for folds in dealt:
                _check_filled(part, folds, count)
            part.check_stray_values(dealt[0])

        def tasks() -> Iterator[tuple[Callable[[Fold], Outputs], Fold]]:
            for repeat, (assignment, rng) in enumerate(zip(assignments, streams, strict=True)):
                inner = dealer.deal(INNER_FOLDS, rng)
                for fold in range(count):
                    held_out = [part == fold for part in assignment]
                    name = f"fold {fold} of repeat {repeat}"
                    yield fit_fold, Fold(name, held_out, inner, int(rng.integers(2**31)))

        sizes = [1] * (repeats * count)
        results = run_tasks(_fit_fold, tasks(), sizes, "fold", self.n_jobs, self.progress)
        for assignment in assignments:
            yield assignment, _assemble(assignment, list(islice(results, count)))
        next(results, None)  # Lets the workers and the progress bar close.

    def _repeats(self, samples: Sequence[Sample], learners: bool) -> int:
        """Fold noise fades with the rows, and so does the default, which is always odd."""
        if self.repeats is not None or self.columns:
            return self.repeats or 1
        most = _MOST_REPEATS_WITH_LEARNERS if learners else _MOST_REPEATS
        affordable = _ROWS_OVER_ALL_REPEATS // sum(sample.nobs for sample in samples)
        count = min(max(affordable, _FEWEST_REPEATS), most)
        return count if count % 2 else count + 1


class Dealer:
    """Deal rows, or whole clusters, into folds that are balanced by sample and arm."""

    def __init__(self, parts: Sequence[Folded]) -> None:
        self._members: list[Positions] = []
        known, numbers, count = pd.Index([]), np.array([], dtype=int), 0
        for matrix, _, _ in parts:
            labels = matrix.cluster_labels
            own = count + np.arange(len(matrix.weights if labels is None else labels))
            count += len(own)
            if labels is not None:
                match = known.get_indexer(labels)
                own[match >= 0] = numbers[match[match >= 0]]
                known, numbers = labels, own
            self._members.append(own if matrix.clusters is None else own[matrix.clusters])
        # A unit's stratum is its mean arm in each sample, or -1 where it has no rows.
        self._strata = np.full((len(parts), count), -1, dtype=np.int16)  # Sorts in linear time.
        for stratum, members, (_, _, arm) in zip(self._strata, self._members, parts, strict=True):
            sizes = np.bincount(members, minlength=count)
            totals = np.bincount(members, np.zeros_like(members) if arm is None else arm, count)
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


def ranks(groups: Positions) -> Positions:
    """Give each row's place when the rows are put in order of their group."""
    small = groups.astype(np.min_scalar_type(groups.max()))  # NumPy sorts these in linear time.
    places = np.empty(len(groups), dtype=int)
    places[np.argsort(small, kind="stable")] = np.arange(len(groups))
    return places


def _given_folds(samples: Sequence[Sample], column: str) -> list[Positions]:
    coded = {}
    for sample in samples:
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


def _check_filled(part: Folded, folds: Positions, count: int) -> None:
    arm = np.zeros_like(folds) if part.arm is None else part.arm
    filled = np.zeros((count, arm.max() + 1), dtype=bool)
    filled[folds, arm] = True
    if not filled.any(axis=1).all() or filled.sum(axis=0).min() < 2:
        raise ProxsurrError(
            f"With {counted(count, 'fold')}, {part.matrix.label} has an empty fold or an arm in "
            "one fold only. Use fewer folds, or more rows or clusters."
        )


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
