"""Rare events in proportion to one term, which may be only a small part of the fit."""

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.event_law import law_of_events, while_growing
from proxsurr.core.noise_bins import Scale, binned_each
from proxsurr.core.noise_laws import HEAVY_KURTOSIS, NoiseModel, Residual
from proxsurr.core.rows import Rows

_ALIKE = 0.9  # A squared correlation.


def events_along_a_term(
    rows: Rows, terms: Floats, fitted: Floats, residual: Residual
) -> list[NoiseModel]:
    """Pass over the rows for a residual's bins in each numeric column of some terms (m, K).

    Of those with a long tail, the one whose `law_of_events` is least in doubt gives the model.
    """
    scales, errors = _scales(rows, terms, fitted), residual.combination
    each = binned_each(rows, [own.standardised for own in scales], errors, residual.trust)
    found = [
        (scale, bins, law)
        for scale, bins in zip(scales, each, strict=True)
        if len(bins.z) > 2 and bins.kurtosis > HEAVY_KURTOSIS
        for law in law_of_events(bins, residual)
    ]
    if not found:
        return []
    scale, bins, law = max(found, key=lambda own: abs(own[2].skew))
    laws = while_growing(rows, scale.standardised, errors, bins, law)
    return [NoiseModel(scale.standardised, laws, laws[0].skew)] if laws else []


def _scales(rows: Rows, terms: Floats, fitted: Floats) -> list[Scale]:
    """Standardise the columns that the terms use, but for dummies and any like the fit."""
    used = np.setdiff1d(np.flatnonzero(terms.any(axis=0)), np.r_[CONSTANT, rows.strata])
    columns, product = rows.raw(rows.combination(used)), rows.cross_product
    sums = product[CONSTANT] @ columns
    dummies = np.isclose(np.sum(columns * (product @ columns), axis=0), sums, atol=0)
    columns = rows.centred(columns)
    squares = np.sum(columns * (product @ columns), axis=0)
    unlike = (fitted @ product @ columns) ** 2 < _ALIKE * squares * (fitted @ product @ fitted)
    chosen = np.flatnonzero(unlike & ~dummies)
    return [Scale(columns[:, j], 0.0, np.sqrt(squares[j] / rows.total_weight)) for j in chosen]
