"""Tell an outcome with two values, such as an event, from its rows or from its arms' sums."""

import numpy as np

from proxsurr.core.arrays import Floats, Mask, ratio
from proxsurr.core.blocks import CONSTANT, Block

_APART = 1e-6  # Values that differ by less than this share of their range are one.
_FIRST_ROWS = 32


def three_values(values: Floats) -> Floats:
    """Give the least, the most central and the greatest (r, 3) of some values (r, n)."""
    low, high = values.min(axis=1), values.max(axis=1)
    central = np.abs(values - (low + high)[:, None] / 2).argmin(axis=1)
    return np.column_stack([low, values[np.arange(len(values)), central], high])


def has_two_values(three: Floats) -> Mask:
    """Say which rows of `three_values` have nothing between their ends."""
    low, central, high = three.T
    return np.minimum(central - low, high - central) <= _APART * (high - low)


def outcome_values(outcomes: Floats, block: Block) -> Floats:
    """Give `three_values` of centred outcomes (r, K), from a block's first rows if those differ."""
    if not len(outcomes):
        return np.zeros((0, 3))
    for rows in slice(_FIRST_ROWS), slice(None):
        found = three_values(outcomes @ block.values[:, rows] / block.values[CONSTANT, rows])
        # Sorted rows can start with one value, whose rounding would pass for three.
        alike = np.ptp(found, axis=1) <= _APART * np.abs(found[:, 0])
        if not (alike | has_two_values(found)).any():
            break
    return found


def event_tails(counts: Floats, shares: Floats, steps: Floats) -> Floats:
    """Give the `power_sums` (arms, 3, r) if some `shares` of the rows are `steps` (r,) higher."""
    powers = [np.ones(shares.shape), 1 - 2 * shares, 1 - 3 * shares * (1 - shares)]
    sums = np.stack(powers, axis=1) * (counts[:, None] * shares * (1 - shares))[:, None]
    return sums * np.array([steps**2, steps * np.abs(steps), steps**4])


def are_events(counts: Floats, means: Floats, tails: Floats) -> Mask:
    """Say which of r outcomes have the same two values in all arms, from means (arms, r).

    If the share p of n rows is d higher, sum(e^2) is n p (1 - p) d^2, and sum(e |e|) is 1 - 2 p
    times that. So the noisiest arm's `tails` (arms, 3, r) give its p and d, the means give the
    other arms' shares, and those must reproduce all the tails.
    """
    noisiest, each = tails[:, 0].argmax(axis=0), np.arange(means.shape[1])
    second, signed, _ = tails[noisiest, :, each].T
    share = (1 - ratio(signed, second, 0)) / 2
    steps = np.sqrt(ratio(second, counts[noisiest] * share * (1 - share)))
    shares = share + ratio(means - means[noisiest, each], steps, 0)
    gaps = np.abs(event_tails(counts, shares, steps) - tails).max(axis=0)
    return (second > 0) & (gaps <= _APART * tails[:, [0, 0, 2]].max(axis=0)).all(axis=0)
