"""The law of rare events whose size is in proportion to their row's, under any other noise."""

from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import Block
from proxsurr.core.noise_bins import TINY, NoiseBins, Standardised
from proxsurr.core.noise_laws import Law, Residual, from_short_end
from proxsurr.core.rounding import OF_SHARE
from proxsurr.core.rows import Rows

# Simulations of proportional and of capped purchases set these.
_STEADY_FROM = np.array([0.5, 3])  # Each c to try, in variances of z.
_PLAIN_T, _FEW_EXPECTED = (1.25, 2.25), 4
_EVEN_SIDES, _FOR_EITHER_SIDE = 0.1, 0.3
_FOR_FEW, _FEW_CARRYING, _KURTOSIS_OF_EVENTS = 0.6, (5, 25), (5, 20)
_LEFT_BY_PAIRS = 0.5
_GROWING, _ERRORS = (0.5, 0.8), 2
_FEWEST_EVENTS, _OVER_NOISE, _FROM_Z = 4, 9, 0.3


def law_of_events(bins: NoiseBins, residual: Residual, for_many: float = 0) -> list[Law]:
    """Give the largest rows the events in proportion to size that the others show.

    Symmetric noise drops out of e |e|, which is regressed on d^2, for the distance d from the short
    end of z. The weights 1 / (c + d^2)^2 favour the many rows that have their share of events. The
    slope counts less one standard error. It fades as the few rows that carry sum(z^2) expect more
    events, whose chance is slope^2 over the level of e^4 / d^4. If several z are tried, its
    t statistic loses `for_many`.
    """
    weights, (_, origin, d_squared) = bins.weights, from_short_end(bins)
    second, squares = np.average([bins.z**2, bins.squares], axis=1, weights=weights)
    design_effect = residual.design_effect
    steady = 1 / (_STEADY_FROM[:, None] * second + d_squared) ** 2
    centred = d_squared - (steady @ (weights * d_squared) / (steady @ weights))[:, None]
    loadings = steady * centred / ((steady * centred**2) @ weights)[:, None]
    errors = np.sqrt(design_effect * loadings**2 @ (weights * bins.fourths) + TINY)
    side, each = _evidence(bins, loadings @ (weights * bins.signed) / errors, design_effect)
    best = np.argmax(each)
    if (t := each[best] - for_many) <= _PLAIN_T[0]:
        return []
    chance = t**2 * weights @ (loadings[best] * d_squared) ** 2
    # The second moment is one, unless "fgls" has spread the leverage over more rows.
    expected = chance * weights.sum() / bins.kurtosis * max(second, 1)
    doubt = np.interp(t, _PLAIN_T, (0, 1)) / (1 + (expected / _FEW_EXPECTED) ** 2)
    level = doubt * (t - 1) * errors[best]
    least = max(np.average(bins.squares - level * d_squared, weights=weights * steady[best]), 0)
    # A small level's mean takes as large a share of each event as it does of the noise.
    left = np.clip(squares / (residual.noise + TINY), _LEFT_BY_PAIRS, 1)
    return [Law(level / left**2, 2, origin, side * doubt, least)]


def _evidence(bins: NoiseBins, statistics: Floats, design_effect: float) -> tuple[float, Floats]:
    """Give the events' side, and some slopes' t `statistics` on that side.

    That is the residuals' longer side or, at a cost, either one if none is plainly longer. The
    largest of a handful of events keeps any t small, so those get a head start. A single
    outlier gives a t of one, and gets none.
    """
    squares, signed, fourths = np.array([bins.squares, bins.signed, bins.fourths]) @ bins.weights
    if abs(signed) < _EVEN_SIDES * squares:
        side = np.sign(statistics[np.argmax(np.abs(statistics))])
        return side, side * statistics - _FOR_EITHER_SIDE
    carrying = squares**2 / (fourths + TINY) + TINY
    few = np.interp(carrying / design_effect, _FEW_CARRYING, (1, 0))
    few *= np.interp(bins.weights.sum() / carrying, _KURTOSIS_OF_EVENTS, (0, 1))
    side = np.sign(signed)
    return side, side * statistics + few * np.clip(2 * (side * statistics - 1), 0, _FOR_FEW)


def while_growing(
    rows: Rows, scale: Standardised, residual: Floats, bins: NoiseBins, law: Law
) -> list[Law]:
    """Pass over the rows, and let a `law_of_events` fade if the larger rows' events stop growing.

    An event is a residual (K,) on the law's side that is beyond one SD, and beyond three SDs of
    the shorter side. Under the law, log |e| has the slope one on the log of the distance from its
    origin. The upper confidence limit of that slope decides.
    """
    square, signed = np.average([bins.squares, bins.signed], axis=1, weights=bins.weights)
    least = np.sign(law.skew) * np.sqrt(max(_OVER_NOISE * (square - abs(signed)), square))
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
