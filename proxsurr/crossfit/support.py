"""Make sure that the training rows can speak for the rows held out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.crossfit.held import Held, Units, with_constant
from proxsurr.crossfit.solvers import cross, spanned
from proxsurr.errors import ProxsurrError, counted, listing

_FIRST_ROWS = 20_000
_FAR = 50
_MOST_STRAY = 0.02
_FEWEST_TO_JUDGE = 20


class Folded(NamedTuple):
    """A sample to split: its design, the columns that its nuisances use, and any arms."""

    held: Held
    columns: Positions
    arm: Positions | None

    def check_support(self, assignments: Sequence[Positions]) -> None:
        """Refuse folds whose held-out rows the other folds cannot predict."""
        self._check_stray_values(assignments[0])
        self._check_levels(assignments)

    def _check_stray_values(self, folds: Positions) -> None:
        """Refuse a few values so far from the rest that they would decide the estimate."""
        rows = self.held.design.rows
        for column in np.unique(self.columns):
            values = self.held.matrix[:, column]
            stray = _stray_rows(values)
            if not stray.any() or (np.ptp(folds[stray]) > 0 and self._has_indicator(stray)):
                continue
            rest = values[~stray]
            raise ProxsurrError(
                f"In {rows.label}, {rows.names[column]!r} has the value {values[stray][0]:g}, "
                f"while all but {counted(int(stray.sum()))} lie between {rest.min():.3g} and "
                f"{rest.max():.3g}. Values so far out would decide the cross-fitted estimate. Set "
                "a code for a missing value to NaN. If the value is real, take logs or cap it."
            )

    def _has_indicator(self, marked: Mask) -> bool:
        """Whether the terms single out some rows, as a dummy for a missing value does."""
        terms, weights = self.held.mapped(np.unique(self.columns)), np.ones(len(marked))
        basis = terms @ spanned(terms, weights)
        return bool(np.allclose(basis @ (marked @ basis), marked, rtol=0, atol=1e-7))

    def _check_levels(self, assignments: Sequence[Positions]) -> None:
        """Refuse folds in which many held-out rows need a term that no training row has.

        Such rows go unadjusted. A few are harmless: under the root of the fold's rows, as with
        rare levels, they shift the estimate by less than the order of its standard error.
        """
        held, columns = self.held, np.unique(self.columns)
        weights, whitening = Units.of(held.design.sample).weights, held.whitening(columns)
        # A direction that the first rows span is spanned by all rows, which saves a full pass.
        first = held.mapped(columns, whitening, slice(_FIRST_ROWS))
        doubtful = [
            folds
            for folds in assignments
            if any(axes.size for _, axes in _unseen(first, weights, folds))
        ]
        if not doubtful:
            return
        terms = held.mapped(columns, whitening)
        for folds in doubtful:
            for rows, axes in _unseen(terms, weights, folds):
                lost = (np.abs(terms[rows] @ axes) > 1e-3).any(axis=1)
                share = weights[rows] @ lost / weights[rows].sum()
                if share > len(rows) ** -0.5:
                    raise self._refusal(share, columns, np.abs(whitening @ axes).sum(axis=1))

    def _refusal(self, share: float, columns: Positions, loadings: Floats) -> ProxsurrError:
        rows, columns = self.held.design.rows, with_constant(columns)
        involved = rows.named(columns[loadings * rows.deviations[columns] > 1e-3])
        return ProxsurrError(
            f"In {rows.label}, {share:.0%} of a fold's rows cannot be adjusted for "
            f"{listing(involved, 3)}, because no other fold has their level. Folds keep clusters "
            "whole, so this happens with dummies for the clusters, and for pairs or rare levels. "
            "Replace the term by coarser covariates, and if the chance of treatment depends on "
            'it, pass the known chances, as in propensity={1: "p"}. '
            "ProximalSurrogateIndex.fit() takes such dummies as they are."
        )


def _stray_rows(values: Floats) -> Mask:
    """Mark the few rows, if any, that lie beyond a wide gap in the distances from the median.

    The distance must jump by a factor of `_FAR`, and by more than the factor from the median
    distance up to the gap. The second bound grows with the tail, so skewed columns pass.
    """
    distances = np.abs(values - np.median(values[:_FIRST_ROWS]))
    varying = distances[distances > 0]
    first = max(len(varying) - 2 - int(_MOST_STRAY * len(values)), _FEWEST_TO_JUDGE)
    if first < len(varying):
        tail = np.sort(np.partition(varying, first)[first:])
        jumps = tail[1:] / tail[:-1]
        for gap in np.flatnonzero(jumps > _FAR):
            if jumps[gap] > tail[gap] / np.median(varying[varying <= tail[gap]]):
                return distances > tail[gap]
    return np.zeros(len(values), dtype=bool)


def _unseen(terms: Floats, weights: Floats, folds: Positions) -> Iterator[tuple[Positions, Floats]]:
    """Yield each fold's rows, and the directions of whitened terms that the other folds lack."""
    members = [np.flatnonzero(folds[: len(terms)] == fold) for fold in range(folds.max() + 1)]
    grams = np.array([cross(terms[rows], weights[rows], terms[rows]) for rows in members])
    for rows, training in zip(members, grams.sum(axis=0) - grams, strict=True):
        spectrum, axes = np.linalg.eigh(training)
        yield rows, axes[:, spectrum < 1e-10]
