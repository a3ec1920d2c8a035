"""Whether the events that the larger rows show still grow with those rows' size."""

from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import Block
from proxsurr.core.noise_bins import NoiseBins, Standardised
from proxsurr.core.noise_laws import Law
from proxsurr.core.rounding import OF_SHARE
from proxsurr.core.rows import Rows

# Simulations of proportional and of capped purchases set these.
_GROWING, _ERRORS, _FROM_Z = (0.5, 0.8), 2, 0.3
_FEWEST_EVENTS, _OVER_NOISE = 4, 9


def while_growing(
    rows: Rows, scale: Standardised, residual: Floats, bins: NoiseBins, law: Law
) -> list[Law]:
    """Pass over the rows, and let a `law_of_events` fade if the larger rows' events stop growing.

    An event is a residual (K,) on the longer side that is beyond one SD, and beyond three SDs of
    the shorter side. Under the law, log |e| has the slope one on the log of the distance from its
    origin. The upper confidence limit of that slope decides.
    """
    square, signed = np.average([bins.squares, bins.signed], axis=1, weights=bins.weights)
    least = np.sign(signed) * np.sqrt(max(_OVER_NOISE * (square - abs(signed)), square))
    sums = rows.total(partial(_products, scale, residual / least, law.origin), np.zeros((3, 3)))
    if (events := sums[0, 0]) < _FEWEST_EVENTS:
        return [law]
    (xx, xy), (_, yy) = sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:]) / events
    if xx < OF_SHARE * events:
        return [law]
    error = np.sqrt(max(yy - xy**2 / xx, 0) / (events - 2) / xx)
    share = np.interp(xy / xx + _ERRORS * error, _GROWING, (0, 1))
    return [law._replace(level=share * law.level, skew=share * law.skew)] if share else []


def _products(scale: Standardised, residual: Floats, origin: float, block: Block) -> Floats:
    """Give the cross-product of 1, log distance and log e, where e is over one."""
    e, z = residual @ block.values / np.sqrt(block.given_weights), scale(block)
    events = (e > 1) & (-np.sign(origin) * z > _FROM_Z)
    logs = np.log([np.abs(z[events] - origin), e[events]])
    columns = np.vstack([np.ones(events.sum()), logs])
    return (columns * block.copies[events]) @ columns.T
