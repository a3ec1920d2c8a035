"""Collect the values that a test does not reject, over the whole real line.

A trial value is centre + scale * tan(angle). The angles' range is compact and holds infinity, so
no result depends on the range of a grid.
"""

from collections.abc import Callable, Iterable

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Mask, Positions

Intervals = tuple[tuple[float, float], ...]

WHOLE_LINE: Intervals = ((-np.inf, np.inf),)

_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 25)
_REFINEMENTS = 8
_AROUND = np.array([0.9, 1.1])  # A regular set ends near the hints, so these mostly bracket it.
_REJECTED = 10.0

_AtTrials = Callable[[Positions, Floats], Floats]  # Of which estimate, and at what, for n nulls.


def invert(
    pvalues: _AtTrials,
    alpha: float,
    centres: Floats,
    scales: Floats,
    hints: Floats,
    regular: Mask | None = None,
) -> list[Intervals]:
    """Give, for each of p estimates, the set where `pvalues` is at least alpha.

    `hints` (p, any number) are values in a set or near its ends. A `regular` set is known to be
    one interval, around its first hint.
    """
    least, count = scipy.special.ndtri(alpha / 2), len(centres)

    def excess(which: Positions, angles: Floats) -> Floats:
        # On the normal scale, the p-value of a regular problem is linear in the trial value.
        found = pvalues(which, centres[which] + scales[which] * np.tan(angles))
        return least - scipy.special.ndtri(np.maximum(found, 1e-300) / 2)

    def angles_of(which: int, values: Floats) -> Floats:
        return np.arctan((values[~np.isnan(values)] - centres[which]) / scales[which])

    regular = np.zeros(count, dtype=bool) if regular is None else regular
    regular, starts = regular & np.isfinite(hints).all(axis=1), []
    for which, own in enumerate(hints):
        if regular[which]:
            own = np.append(own[0] + np.outer(own[1:] - own[1:].mean(), _AROUND), own[0])
        grid = _ANGLES[[0, -1]] if regular[which] else _ANGLES
        starts.append(np.unique(np.append(grid, angles_of(which, own))))
    owners: Positions = np.arange(count).repeat([len(own) for own in starts])
    angles = np.concatenate(starts)
    found, tested = np.full(len(angles), _REJECTED), ~regular[owners] | (np.abs(angles) < np.pi / 2)
    found[tested] = excess(owners[tested], angles[tested])
    if not regular.all():
        owners, angles, found = _scan(excess, owners, angles, found, regular)
    accepted = found <= 0
    left = np.flatnonzero((accepted[:-1] != accepted[1:]) & (owners[:-1] == owners[1:]))
    crossed, brackets = owners[left], (angles[left], angles[left + 1], found[left], found[left + 1])
    ends = centres[crossed] + scales[crossed] * np.tan(_roots(excess, crossed, *brackets))
    sets = []
    for owner, unbounded in enumerate(accepted[angles == _ANGLES[0]]):
        points = ends[crossed == owner].tolist()
        points = [-np.inf, *points, np.inf] if unbounded else points
        sets.append(tuple(zip(points[::2], points[1::2], strict=True)))
    return sets


def hulls(sets: Iterable[Intervals]) -> Floats:
    """Give each set's least and greatest value, (p, 2)."""
    return np.array([(pieces[0][0], pieces[-1][1]) for pieces in sets]).reshape(-1, 2)


def union(sets: Iterable[Intervals]) -> Intervals:
    """Join some sets, merging the intervals that touch."""
    pieces: list[tuple[float, float]] = []
    for low, high in sorted(piece for found in sets for piece in found):
        if pieces and low <= pieces[-1][1]:
            low, high = pieces[-1][0], max(high, pieces.pop()[1])
        pieces.append((low, high))
    return tuple(pieces)


def _scan(
    excess: _AtTrials, owners: Positions, angles: Floats, found: Floats, regular: Mask
) -> tuple[Positions, Floats, Floats]:
    """Add angles, closing in on every peak and dip that might cross zero."""
    first, last = angles == _ANGLES[0], angles == _ANGLES[-1]
    found[first] = found[last] = np.minimum(found[first], found[last])  # Both are at infinity.
    for _ in range(_REFINEMENTS):
        first, last, places = angles == _ANGLES[0], angles == _ANGLES[-1], np.arange(len(angles))
        before, after = places - 1, places + 1
        before[first], after[last] = places[last] - 1, places[first] + 1
        distance, side = np.abs(found), found <= 0
        turning = (
            ~regular[owners]
            & (side == side[before])
            & (side == side[after])
            & (distance <= np.minimum(distance[before], distance[after]))
            & (distance < 4 * (np.maximum(distance[before], distance[after]) - distance))
        )
        if not turning.any():
            break
        cells = np.flatnonzero((turning | turning[after]) & ~last)
        extra = (angles[cells, None] + np.diff(angles)[cells, None] * [0.25, 0.5, 0.75]).ravel()
        found = np.append(found, excess(owners[cells].repeat(3), extra))
        owners, angles = np.append(owners, owners[cells].repeat(3)), np.append(angles, extra)
        order = np.lexsort([angles, owners])
        owners, angles, found = owners[order], angles[order], found[order]
    return owners, angles, found


def _roots(
    function: _AtTrials, which: Positions, old: Floats, new: Floats, at_old: Floats, at_new: Floats
) -> Floats:
    """Find a root in every bracket at once, by Anderson and Bjorck's false position."""
    roots, places = new.copy(), np.arange(len(new))
    for _ in range(100):
        trial = new - at_new * (new - old) / (at_new - at_old)
        # From so near the root, one more step along the secant leaves only rounding.
        roots[places], open_ = trial, (np.abs(at_new) > 1e-7) & (np.abs(new - old) > 1e-15)
        if not open_.any():
            break
        state = places, trial, old, new, at_old, at_new
        places, trial, old, new, at_old, at_new = (part[open_] for part in state)
        found = function(which[places], trial)
        crossed, shrink = (found > 0) != (at_new > 0), 1 - found / at_new
        at_old = np.where(crossed, at_new, at_old * np.where(shrink > 0.1, shrink, 0.5))
        old, new, at_new = np.where(crossed, new, old), trial, found
    return roots


def first_reaching(function: Callable[[float], float], level: float) -> float:
    """Give the least positive argument at which a function that starts below a level reaches it."""
    for upper in 2.0 ** np.arange(30):
        if function(upper) >= level:
            return float(scipy.optimize.brentq(lambda x: function(x) - level, 0, upper))
    return np.inf
