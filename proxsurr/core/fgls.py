"""The weights of feasible generalised least squares, from a model of the noise."""

from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import Block
from proxsurr.core.noise_bins import (
    TINY,
    NoiseBins,
    Scale,
    binned,
    gamma_regression,
)
from proxsurr.core.regression import LinearIV
from proxsurr.core.rows import Rows

_QUIETEST = 0.7
_REWEIGHTINGS = 4
_LEAST_DISPERSION, _CLEAR_EVIDENCE = 0.1, 10
_NO_EVENT, _UNSEEN_EVENTS = 0.05, 4


def reweighted(rows: Rows, terms: Floats, outcome: Floats) -> Rows:
    """Weight rows by one over the variance of an outcome (K, 1) around its regression on `terms`.

    With u = asinh(z), the log of the deviation is linear in u and log cosh u: flat near the rows
    with the least noise, and a power of the fitted mean in either tail. The regression, the
    centre and scale of z, and the model are fitted in turn. The combinations are of the rows
    `within` any absorbed levels, whose values stay out of z: a small level's follows its noise.
    """
    weighted, within, width = rows, rows.within, len(rows.names)
    for _ in range(_REWEIGHTINGS):
        fitted = terms @ LinearIV(weighted.within, terms).coefficients(outcome)[:, 0]
        deviations = (weighted.factor @ fitted[:width])[1:] / np.sqrt(weighted.total_weight)
        centre, spread = weighted.means @ fitted[:width], np.linalg.norm(deviations)
        scale = Scale(within.raw(fitted), float(centre), float(spread))
        bins = binned(within, scale.standardised, outcome[:, 0] - fitted)
        model = _log_deviation(_with_unseen_events(bins))
        scale = scale._replace(fitted=fitted[:width])
        weighted = rows.mapped(partial(_over_deviation, scale, model))
    return weighted


def _with_unseen_events(bins: NoiseBins) -> NoiseBins:
    """Give the fullest bin a few events like the next fullest's, if it shows none.

    Otherwise its weight would grow in each round, as its fit nears its one outcome. An event's
    square is taken as sum(e^4) / sum(e^2). It adds twice its size to sum(|e|), half by the fit.
    """
    if len(bins.counts) < 2:
        return bins
    other, fullest = np.lexsort([-bins.fourths, bins.counts])[-2:]  # A tie goes to the quieter.
    one_event = bins.fourths[other] / (bins.squares[other] + TINY) / bins.weights[fullest]
    if bins.squares[fullest] >= _NO_EVENT * one_event:
        return bins
    sizes, squares = bins.sizes.copy(), bins.squares.copy()
    squares[fullest] += _UNSEEN_EVENTS * one_event
    sizes[fullest] += 2 * _UNSEEN_EVENTS * np.sqrt(one_event / bins.counts[fullest])
    return bins._replace(sizes=sizes, squares=squares)


def _log_deviation(bins: NoiseBins) -> Floats:
    """Give b, with mean zero for b0 + `_shape`(z) @ b[1:], the log of the noise's relative size.

    It is fitted to |e|, since a fit to e^2 follows the few largest rows and weights them down. But
    for rare events |e| falls twice as fast as their deviation, so the slopes shrink by the square
    of any ratio by which that fit is the flatter. They also shrink unless their quasi-likelihood
    ratio is clear.
    """
    features, shares = _shape(bins.z), bins.weights / bins.weights.sum()
    of_sizes, of_squares = (
        gamma_regression(features, bins.weights, own) for own in (bins.sizes, bins.squares)
    )
    logs = of_sizes[0] + features @ of_sizes[1:]
    dispersion = max(shares @ (bins.squares * np.exp(-2 * logs)) - 1, _LEAST_DISPERSION)
    units = bins.weights.sum() ** 2 / np.sum(bins.weights**2 / bins.counts)
    evidence = 2 * units * (np.log(shares @ bins.sizes + TINY) - shares @ logs) / dispersion
    centres = shares @ features
    ours, theirs = shares @ ((features - centres) @ np.c_[of_sizes, of_squares / 2][1:]) ** 2
    slopes = of_sizes[1:] * min(theirs / (ours + TINY), 1)
    slopes *= evidence**2 / (evidence**2 + _CLEAR_EVIDENCE**2)
    return np.r_[-centres @ slopes, slopes]


def _shape(z: Floats) -> Floats:
    return np.column_stack([np.arcsinh(z), np.log1p(z**2) / 2])


def _over_deviation(scale: Scale, model: Floats, block: Block) -> Floats:
    # Rows that look far quieter than most may only lack their events, so their weight is bounded.
    deviations = np.exp(model[0] + _shape(scale.standardised(block)) @ model[1:])
    return block.values / np.hypot(deviations, _QUIETEST)
