"""The shape of a regression's residuals, from sums that one pass gives."""

from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, ratio

_ALL_ON_ONE_SIDE = 1 - 1e-9


class Shape(NamedTuple):
    """What r residuals e show of their tails, over all rows.

    `asymmetry` (r,) is sum(e^2) on the longer side of zero over that on the other, less one.
    `leaning` (r, d) is sum(a h e^2) for the loadings a and the leverage h, with the sign of that
    side. `leverage` is the mean h of the terms beyond a constant.
    """

    kurtosis: Floats
    asymmetry: Floats
    leaning: Floats
    leverage: float

    @classmethod
    def of(cls, weight: float, sums: Floats, leaning: Floats, leverage: float) -> "Shape":
        """Take the `power_sums` (3, r) of rows with this `weight`, and the unsigned `leaning`."""
        second, signed, fourth = sums
        longer = np.minimum(ratio(np.abs(signed), second, 0), _ALL_ON_ONE_SIDE)
        kurtosis, asymmetry = ratio(weight * fourth, second**2, 0), 2 * longer / (1 - longer)
        return cls(kurtosis, asymmetry, leaning * np.sign(signed)[:, None], leverage)


def power_sums(residuals: Floats, weights: Floats | None) -> Floats:
    """Give the weighted sums (3, r) of e^2, e |e| and e^4, for residuals (r, n)."""
    sizes = np.abs(residuals)
    weighted = sizes if weights is None else sizes * weights
    second, signed = _dots(weighted, sizes), _dots(weighted, residuals)
    if weights is not None:
        weighted *= sizes
    sizes *= sizes  # In place, since a new array for each power would double the time.
    return np.array([second, signed, _dots(weighted, sizes)])


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("rn,rn->r", left, right)
