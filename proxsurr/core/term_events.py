"""Rare events in proportion to one term, which may be only a small part of the fit."""

from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.event_law import law_of_events, while_growing
from proxsurr.core.noise_bins import Scale, binned_each
from proxsurr.core.noise_laws import HEAVY_KURTOSIS, NoiseModel, Residual
from proxsurr.core.rows import Rows

_ALIKE = 0.9  # A squared correlation.
_FEW_COLUMNS, _PER_LOG_COLUMNS = 3, 0.4  # Among more, some show a trend by chance.


def events_along_a_term(
    rows: Rows, terms: Floats, fitted: Floats, residual: Residual
) -> list[NoiseModel]:
    """Pass over the rows for a residual's bins in each numeric column of some terms (m, K).

    Of those with a long tail, the one whose `law_of_events` is least in doubt gives the model.
    """
    scales, errors = _long_tailed(rows, terms, fitted), residual.combination
    each = binned_each(rows, [own.standardised for own in scales], errors, residual.trust)
    for_many = _PER_LOG_COLUMNS * np.log(max(len(scales) / _FEW_COLUMNS, 1))
    found = [
        (scale, bins, law)
        for scale, bins in zip(scales, each, strict=True)
        if len(bins.z) > 2
        for law in law_of_events(bins, residual, for_many)
    ]
    if not found:
        return []
    scale, bins, law = max(found, key=lambda own: abs(own[2].skew))
    laws = while_growing(rows, scale.standardised, errors, bins, law)
    return [NoiseModel(scale.standardised, laws, laws[0].skew)] if laws else []


def _long_tailed(rows: Rows, terms: Floats, fitted: Floats) -> list[Scale]:
    """Standardise the terms' columns that have a long tail, but for dummies and any like the fit.

    That takes a pass, since the cross-product has lost the spread of a column far from zero.
    """
    used = np.setdiff1d(np.flatnonzero(terms.any(axis=0)), np.r_[CONSTANT, rows.strata])
    columns, product = rows.raw(rows.combination(used)), rows.cross_product
    sums = product[CONSTANT] @ columns
    dummies = np.isclose(np.sum(columns * (product @ columns), axis=0), sums, atol=0)
    centred = np.vstack([fitted, rows.centred(columns[:, ~dummies]).T])
    sums = rows.total(partial(_moments, centred), np.zeros((3, len(centred))))
    shared, second, fourth = sums / rows.total_weight
    chosen = (shared**2 < _ALIKE * second * second[0]) & (fourth > HEAVY_KURTOSIS * second**2)
    return [Scale(centred[j], 0.0, np.sqrt(second[j])) for j in np.flatnonzero(chosen)]


def _moments(centred: Floats, block: Block) -> Floats:
    """Give the sums (3, k) of x times the first x, of x^2 and of x^4, for k combinations x."""
    values = centred @ block.values
    squares = np.square(values)
    fourths = np.square(squares / block.values[CONSTANT])
    return np.array([values @ values[0], squares.sum(axis=1), fourths.sum(axis=1)])
