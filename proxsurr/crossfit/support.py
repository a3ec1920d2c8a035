"""Make sure that the training rows can speak for the rows held out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from proxsurr.arrays import Floats, Positions
from proxsurr.crossfit.held import Held, Units, with_constant
from proxsurr.crossfit.solvers import cross
from proxsurr.errors import ProxsurrError, listing

_FIRST_ROWS = 20_000


class Folded(NamedTuple):
    """A sample to split: its design, the columns that its nuisances use, and any arms."""

    held: Held
    columns: Positions
    arm: Positions | None

    def check_support(self, assignments: Iterable[Positions]) -> None:
        """Refuse folds in which many held-out rows need a term that no training row has.

        Such rows go unadjusted. A few are harmless: under the root of the fold's rows, as with
        rare levels, they shift the estimate by less than the order of its standard error.
        """
        held, columns = self.held, np.unique(self.columns)
        weights, whitening = Units.of(held.design.sample).weights, held.whitening(columns)
        # What the first rows teach, all rows do.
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


def _unseen(terms: Floats, weights: Floats, folds: Positions) -> Iterator[tuple[Positions, Floats]]:
    """Yield each fold's rows, and the directions of whitened terms that the other folds lack."""
    members = [np.flatnonzero(folds[: len(terms)] == fold) for fold in range(folds.max() + 1)]
    grams = np.array([cross(terms[rows], weights[rows], terms[rows]) for rows in members])
    for rows, training in zip(members, grams.sum(axis=0) - grams, strict=True):
        spectrum, axes = np.linalg.eigh(training)
        yield rows, axes[:, spectrum < 1e-10]
