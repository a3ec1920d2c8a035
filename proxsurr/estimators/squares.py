"""The covariates' squares, for a chance of treatment that falls and then rises, or the reverse."""

from dataclasses import replace
from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.association import association
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.regression import residuals
from proxsurr.estimators.effect import EffectRegression

_FURTHEST = 3  # In standard deviations, so that a long tail does not get all the leverage.
_ROWS_PER_TERM = 10


def arms_differ_on_squares(given: EffectRegression, columns: Positions, below: float) -> bool:
    """Test whether the squares of some covariates tell the arms apart, beyond all covariates."""
    standardised = _standardised(given, columns)
    if not (count := standardised.shape[1]):
        return False
    arms = given.beyond_covariates(given.design.combination("arms"))
    linear = np.hstack([given.rows.constant, standardised, arms])
    width = linear.shape[1] + count
    shape = {"names": [""] * width, "factored": width, "strata": columns[:0], "categories": ()}
    rows = given.rows.mapped(partial(_beside_squares, linear.T, count), absorbed=None, **shape)
    first, arms, squares = np.split(np.eye(width), [1 + count, -count], axis=1)
    return association(rows, residuals(rows, first, squares), arms, below)


def with_squares(given: EffectRegression, columns: Positions) -> EffectRegression | None:
    """Add them to the regression as the part "added", if there are any and rows enough."""
    standardised, rows = _standardised(given, columns), given.rows
    count = standardised.shape[1]
    room = rows.nobs - rows.absorbed_count - len(given.design["effect"])
    if not 0 < _ROWS_PER_TERM * count < room:
        return None
    wider = given.design.with_columns(partial(_squares_of, standardised.T), count, 0)
    added = wider["added"]
    wider = replace(
        wider.recast(effect=np.r_[wider["effect"], added]),
        under=[np.r_[own, added] for own in wider.under],
    )
    return EffectRegression(wider, given.estimand, strict=False)


def _standardised(given: EffectRegression, columns: Positions) -> Floats:
    """Standardise those that are not dummies, as they were before any absorbing: (K, m)."""
    rows, before = given.rows, given.design.raw.rows
    squares, sums = np.diag(before.cross_product)[columns], before.cross_product[CONSTANT, columns]
    numbers = columns[np.abs(squares - sums) > 1e-12 * squares]
    return rows.centred(rows.raw(rows.combination(numbers))) / before.deviations[numbers]


def _squares(standardised: Floats, root: Floats) -> Floats:
    return np.minimum(np.square(standardised / root), _FURTHEST**2) * root


def _squares_of(standardised: Floats, block: Block) -> Floats:
    return _squares(standardised @ block.values, block.values[CONSTANT])


def _beside_squares(linear: Floats, count: int, block: Block) -> Floats:
    values = linear @ block.values
    return np.vstack([values, _squares(values[1 : 1 + count], values[CONSTANT])])
