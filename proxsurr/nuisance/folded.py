"""A sample to split, and whether its training rows can speak for the rows held out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.cached import cached_property
from proxsurr.core.partitions import Partitions
from proxsurr.core.rank import orthonormal
from proxsurr.core.rounding import OF_SHARE
from proxsurr.core.rows import Rows
from proxsurr.core.split import Batch, Split
from proxsurr.core.training import NO_FOLD, FoldSums, Training, Whitening
from proxsurr.errors import ProxsurrError, counted, listing
from proxsurr.formula.design import Design
from proxsurr.formula.partition import Partition
from proxsurr.formula.treatment import Arms

_LEAST_OUTSIDE = 0.2 - OF_SHARE
_MOST_UNADJUSTED = 0.4


class Fold(NamedTuple):
    """One fold of a repeat. For learners, `inner` splits each sample again, for tuning."""

    number: int
    repeat: int
    inner: list[Split]
    seed: int

    def message(self, text: object) -> str:
        """Say where something went wrong."""
        return f"In fold {self.number} of repeat {self.repeat}: {text}"

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Add this fold to any refusal, or to a model's failure."""
        try:
            yield
        except ProxsurrError as error:
            raise ProxsurrError(self.message(error)) from error.__cause__
        except ValueError as error:
            raise ProxsurrError(self.message(f"a nuisance model failed: {error}")) from error


class Trainings(NamedTuple):
    """Each fold's training rows, for models of an outcome and for the logit of the arms.

    The sums `by_fold` are given if one fold holds most of some term's variation in an arm.
    """

    for_outcomes: list[Training]
    for_chances: list[Training]
    by_fold: FoldSums | None = None


@dataclass(frozen=True, eq=False)
class Folded:
    """A design, the whitened `terms` (K, k) that its nuisances use, and any arms.

    Any column `response` is one over the chance that a row's outcome is seen, or zero where it
    is not.
    """

    design: Design
    terms: Floats
    arms: Arms | None = None
    response: int | None = None

    @cached_property
    def arm_codes(self) -> Partitions[Positions]:
        """The arm at each place of each partition."""
        return self.design.sample.parts.map(partial(_arm_codes, self.arms))

    @cached_property
    def whole(self) -> Split:
        """The sample as one fold."""
        return self.split(self.arm_codes.map(np.zeros_like), 1)

    def split(self, folds: Partitions[Positions], count: int) -> Split:
        """Attach the fold at each place of each partition."""
        return Split.of(self.design.rows, folds, self.arm_codes, count)

    def training(self, split: Split, folds: Sequence[Fold]) -> Trainings:
        """Give the rows outside each fold.

        A fold that holds most of a term's variation, as the end of a long tail does, gets all the
        rows, or else its predictions would be wild. A logit, which hides none of the outcome's
        noise, gets them in the smallest samples too, and where the fold has an arm's rare level.
        """
        by_fold = self.fold_sums(split)
        filled = by_fold.counts > 0
        if not filled.any(axis=1).all() or filled.sum(axis=0).min() < 2:
            raise ProxsurrError(
                f"With {counted(split.count, 'fold')}, {split.rows.label} has an empty fold or an "
                "arm in one fold only. Use fewer folds, or more rows or clusters."
            )
        each = [by_fold.training(number) for number in range(split.count)]
        self._check_adjusted(split, each)
        found = [each[fold.number] for fold in folds]
        if folds[0].inner:  # Only learners have those, and they must not see the rows held out.
            return Trainings(found, found)
        of_all, of_present = by_fold.least_outside(self.terms) >= _LEAST_OUTSIDE
        of_present |= not self._has_units_to_spare(by_fold)
        for_outcomes, for_chances = (
            [own if reached[own.left_out] else by_fold.training(NO_FOLD) for own in found]
            for reached in (of_present, of_all)
        )
        return Trainings(for_outcomes, for_chances, None if of_all.all() else by_fold)

    def loaded(self, split: Split) -> Batch:
        """Give all the rows of a loaded design, as learners need them."""
        matrix = self.design.matrix
        arms = self.arm_codes.only[matrix.positions].astype(int)
        return Batch(matrix.values, matrix.weights, split.folds, arms, matrix.positions)

    def fold_sums(self, split: Split) -> FoldSums:
        """Pass over the sample for the sums of each fold and arm."""
        arms = 1 if self.arms is None else len(self.arms.levels)
        return FoldSums.of(split, self._whitening, arms, self.response)

    def unseen(self, rows: Rows) -> Floats:
        """Give the combinations (K, d) of the terms that are zero in all of some rows."""
        seen = orthonormal(rows, self.terms)
        if seen.shape[1] == len(seen):
            return self.terms[:, :0]
        return self.terms @ np.linalg.qr(seen, mode="complete")[0][:, seen.shape[1] :]

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening.of(self.design.rows)

    def _has_units_to_spare(self, by_fold: FoldSums) -> bool:
        """Say whether each arm has more rows or clusters than terms, so that a fit leaves noise."""
        smallest = by_fold.counts.sum(axis=0).min() / self.design.rows.nobs
        return bool(smallest * self.design.rows.units > self.terms.shape[1])

    def _check_adjusted(self, split: Split, each: list[Training]) -> None:
        """Refuse folds if many rows need a term that the rows outside their fold lack.

        Such rows go unadjusted. Up to the share sqrt(folds / units), as with rare levels, they
        shift the estimate by no more than the order of its standard error.
        """
        lacking = {own.left_out: unseen for own in each if (unseen := self.unseen(own.rows)).size}
        if not lacking:
            return
        rows, share = self.design.rows, share_unseen(split, lacking)
        most = min(np.sqrt(len(each) / rows.units), _MOST_UNADJUSTED)
        if rows.units <= 2 * self.terms.shape[1]:
            most = rows.nobs**-0.5  # Unadjusted pairs would triple the interval.
        if share <= most:
            return
        sizes = np.abs(np.hstack(list(lacking.values()))).sum(axis=1) * rows.deviations
        raise ProxsurrError(
            f"In {rows.label}, {share:.0%} of the rows cannot be adjusted for "
            f"{listing(rows.named(np.flatnonzero(sizes > 1e-3)), 3)}, because no other fold has "
            "their level. Folds keep clusters whole, so this happens with dummies for the "
            "clusters, and for pairs or rare levels. Replace the term by coarser covariates, and "
            "if the chance of treatment depends on it, pass the known chances, as in "
            'propensity={1: "p"}. ProximalSurrogateIndex.fit() takes such dummies as they are.'
        )


def in_places(partition: Partition, codes: Positions) -> Positions:
    """Spread the kept rows' codes over all places of a partition, as small integers."""
    keep: Mask | slice = slice(None) if partition.keep is None else partition.keep
    full = np.zeros(partition.length, dtype=np.min_scalar_type(codes.max(initial=0)))
    full[keep] = codes
    return full


def share_unseen(split: Split, lacking: dict[int, Floats]) -> float:
    """Give the share of the rows in which any of their fold's combinations (K, d) is not zero."""
    (weight,) = split.total(partial(_weight_unseen, lacking))
    return float(weight / split.rows.total_weight)


def _arm_codes(arms: Arms | None, partition: Partition) -> Positions:
    if arms is None or not partition.size:
        return np.zeros(partition.length, dtype=np.uint8)
    return in_places(partition, arms.codes(partition))


def _weight_unseen(lacking: dict[int, Floats], batch: Batch) -> list[Floats]:
    weight = np.zeros(())
    for fold, own in batch.by(batch.folds):
        if fold in lacking:
            weight += own.weights @ (np.abs(lacking[fold].T @ own.values) > 1e-3).any(axis=0)
    return [weight]
