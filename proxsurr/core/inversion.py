"""Collect the values that a test does not reject, over the whole real line.

A trial value is centre + scale * tan(angle). The angles' range is compact and holds infinity, so
no result depends on the range of a grid.
"""

from collections.abc import Callable, Iterable

import numpy as np
import scipy

from proxsurr.core.arrays import Floats

Intervals = tuple[tuple[float, float], ...]

WHOLE_LINE: Intervals = ((-np.inf, np.inf),)

_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 25)
_REFINEMENTS = 8


def invert(
    pvalues: Callable[[Floats], Floats], alpha: float, centre: float, scale: float, hints: Floats
) -> Intervals:
    """Give the set where `pvalues` is at least alpha. `hints` are values in it or near its ends."""

    def excess(angles: Floats) -> Floats:
        # On the normal scale, the p-value of a regular problem is linear in the trial value.
        found = np.maximum(pvalues(centre + scale * np.tan(angles)), 1e-300)
        return scipy.special.ndtri(alpha / 2) - scipy.special.ndtri(found / 2)

    angles = np.unique(np.r_[_ANGLES, np.arctan((hints[~np.isnan(hints)] - centre) / scale)])
    angles, found = _scan(excess, angles)
    accepted = found <= 0
    left = np.flatnonzero(accepted[:-1] != accepted[1:])
    crossings = _roots(excess, angles[left], angles[left + 1], found[left], found[left + 1])
    ends = (centre + scale * np.tan(crossings)).tolist()
    ends = [-np.inf, *ends, np.inf] if accepted[0] else ends
    return tuple(zip(ends[::2], ends[1::2], strict=True))


def united(sets: Iterable[Intervals]) -> Intervals:
    """Give the union of some sets."""
    pieces: list[tuple[float, float]] = []
    for low, high in sorted(piece for found in sets for piece in found):
        if pieces and low <= pieces[-1][1]:
            low, high = pieces[-1][0], max(high, pieces.pop()[1])
        pieces.append((low, high))
    return tuple(pieces)


def _scan(excess: Callable[[Floats], Floats], angles: Floats) -> tuple[Floats, Floats]:
    """Evaluate angles, closing in on every peak and dip that might cross zero."""
    found = excess(angles)
    found[0] = found[-1] = min(found[0], found[-1])  # Both ends are the point at infinity.
    for _ in range(_REFINEMENTS):
        distance, side = np.abs(found[:-1]), found[:-1] <= 0
        beside = [np.roll(distance, shift) for shift in (1, -1)]
        turning = (
            (side == np.roll(side, 1))
            & (side == np.roll(side, -1))
            & (distance <= np.minimum(*beside))
            & (distance < 4 * (np.maximum(*beside) - distance))
        )
        if not turning.any():
            break
        cells = np.flatnonzero(turning | np.roll(turning, -1))
        extra = (angles[cells, None] + np.diff(angles)[cells, None] * [0.25, 0.5, 0.75]).ravel()
        order = np.argsort(np.r_[angles, extra])
        angles, found = np.r_[angles, extra][order], np.r_[found, excess(extra)][order]
    return angles, found


def _roots(
    function: Callable[[Floats], Floats], old: Floats, new: Floats, at_old: Floats, at_new: Floats
) -> Floats:
    """Find a root in every bracket at once, by Anderson and Bjorck's false position."""
    for _ in range(100):
        open_ = (np.abs(at_new) > 1e-11) & (np.abs(new - old) > 1e-15)
        if not open_.any():
            break
        trial = new - np.where(open_, at_new * (new - old) / (at_new - at_old + ~open_), 0)
        found = function(trial)
        crossed = (found > 0) != (at_new > 0)
        shrink = 1 - found / np.where(open_, at_new, np.inf)
        at_old = np.where(crossed, at_new, at_old * np.where(shrink > 0.1, shrink, 0.5))
        old, new, at_new = np.where(crossed, new, old), trial, found
    return new
