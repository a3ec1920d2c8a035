"""Make sure that the training rows can speak for the rows held out."""

from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.matrix import Matrix
from proxsurr.core.rank import orthonormal
from proxsurr.errors import ProxsurrError, counted, listing

_FIRST_ROWS = 20_000
_FAR = 50
_MOST_STRAY = 0.02
_FEWEST_TO_JUDGE = 20


class Folded(NamedTuple):
    """A sample to split, the whitened `terms` (K, k) that its nuisances use, and any arms."""

    matrix: Matrix
    terms: Floats
    arm: Positions | None = None

    def split(self, held_out: Mask) -> tuple[Matrix, Matrix]:
        """Give the training rows and the others, unless many need a term that training lacks.

        Such rows go unadjusted. A few are harmless: under the root of the fold's rows, as with
        rare levels, they shift the estimate by less than the order of its standard error.
        """
        train, test = self.matrix.where(~held_out), self.matrix.where(held_out)
        seen = orthonormal(train.rows, self.terms)
        if seen.shape[1] < len(seen):
            unseen = self.terms @ np.linalg.qr(seen, mode="complete")[0][:, seen.shape[1] :]
            share = test.weights @ (np.abs(test.at(unseen)) > 1e-3).any(axis=1)
            if share > len(test.weights) ** -0.5:
                raise self._refusal(float(share), unseen)
        return train, test

    def check_stray_values(self, folds: Positions) -> None:
        """Refuse a few values so far from the rest that they would decide the estimate."""
        matrix = self.matrix
        for column in np.flatnonzero(self.terms.any(axis=1))[1:]:
            values = matrix.values[column]
            stray = _stray_rows(values)
            if not stray.any() or (np.ptp(folds[stray]) > 0 and self._has_indicator(stray)):
                continue
            rest = values[~stray]
            raise ProxsurrError(
                f"In {matrix.label}, {matrix.names[column]!r} has the value {values[stray][0]:g}, "
                f"while all but {counted(int(stray.sum()))} lie between {rest.min():.3g} and "
                f"{rest.max():.3g}. Values so far out would decide the cross-fitted estimate. Set "
                "a code for a missing value to NaN. If the value is real, take logs or cap it."
            )

    def _has_indicator(self, marked: Mask) -> bool:
        """Whether the terms single out some rows, as a dummy for a missing value does.

        That is so if B B' W d = d, for the whitened terms B (n, k) and the rows' indicator d (n,).
        """
        basis = self.matrix.at(self.terms)
        return bool(np.allclose(basis @ (marked * self.matrix.weights @ basis), marked, atol=1e-7))

    def _refusal(self, share: float, unseen: Floats) -> ProxsurrError:
        rows = self.matrix.rows
        involved = rows.named(np.flatnonzero(np.abs(unseen).sum(axis=1) * rows.deviations > 1e-3))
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
