"""Curved terms in the covariates, for a chance of treatment that falls and rises along one."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.association import PLAIN_BELOW, VARY_BELOW, association
from proxsurr.core.bins import AsinhBins
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.rank import orthonormal
from proxsurr.core.regression import residuals
from proxsurr.estimators.effect import EffectRegression

_FURTHEST = 3  # In standard deviations, so that a long tail does not get all the leverage.
_CLEAR_BELOW = 0.01
_BINS = AsinhBins(width=0.01, per_side=300)
_KNOT_SHARES = np.array([0.04, 0.2, 0.5, 0.8, 0.96])
_ROWS_PER_SQUARE, _ROWS_PER_HINGE = 10, 100


class Bends(NamedTuple):
    """Some `columns`, also as `standardised` (K, m), whose squares the arms may differ on.

    That may bias the estimates for the outcomes that are `affected` (r,). The arms may differ
    `plainly`, and then do so clearly on the squares of those `alone` (m,).
    """

    columns: Positions
    standardised: Floats
    affected: Mask
    plainly: bool
    alone: Mask

    @classmethod
    def find(cls, given: EffectRegression, columns: Positions, outcomes: Floats) -> "Bends":
        """Test the squares of some covariates, for some outcomes (K, r), in one pass if all pass.

        A test of all the squares has little power among many covariates. What biases an estimate
        is the arms' gap on the outcome's own regression on them, so that is tested too.
        """
        columns, standardised = _standardised(given, columns)
        count, none = standardised.shape[1], np.zeros(outcomes.shape[1], dtype=bool)
        if not count:
            return cls(columns, standardised, none, False, none[:0])
        arms = given.beyond_covariates(given.design.combination("arms"))
        linear = np.hstack([given.rows.constant, standardised, arms])
        factored = linear.shape[1] + count
        rows = given.rows.mapped(
            partial(
                _narrow, np.hstack([linear, given.solver.residuals(outcomes)]).T, count, factored
            ),
            names=[""] * (factored + len(none)),
            factored=factored,
            strata=columns[:0],
            categories=(),
            absorbed=None,
        )
        edges = [1 + count, factored - count, factored]
        first, arms, squares, left = np.split(np.eye(len(rows.names)), edges, axis=1)
        squares = residuals(rows, first, squares)

        def differ(part: Floats, below: float) -> bool:
            return association(rows, part, arms, below)

        if count > 1 and differ(squares, _CLEAR_BELOW):
            affected = ~none
        elif count > 1:
            basis = squares @ orthonormal(rows, squares)
            fitted = basis @ (basis.T @ rows.cross_product @ left)
            affected = np.array([differ(own, VARY_BELOW) for own in fitted.T[:, :, None]])
        else:
            affected = none | differ(squares, VARY_BELOW)
        plainly = bool(affected.all()) and differ(squares, PLAIN_BELOW)
        alone = [plainly and differ(own, _CLEAR_BELOW) for own in squares.T[:, :, None]]
        return cls(columns, standardised, affected, plainly, np.array(alone))

    @property
    def curved(self) -> Positions:
        """The columns along which the chance plainly bends, as far as that can be told."""
        return self.columns[self.alone if self.alone.any() else self.alone | self.plainly]

    def added_to(self, given: EffectRegression) -> EffectRegression | None:
        """Give the regression the part "added", if there are rows enough.

        That is the squares and, for a plain bend, hinges at some quantiles, which can follow any
        smooth shape, as that of a skewed covariate's logarithm.
        """
        rows, count = given.rows, len(self.alone)
        room = rows.nobs - rows.absorbed_count - len(given.design["effect"])
        if room <= _ROWS_PER_SQUARE * count:
            return None
        hinged = self.standardised[:, :0]
        if 0 < _ROWS_PER_HINGE * len(_KNOT_SHARES) * self.alone.sum() < room:
            hinged = np.hstack([_at_knots(given, own) for own in self.standardised.T[self.alone]])
        make = partial(_curved, self.standardised.T, hinged.T)
        wider = given.design.with_columns(make, count + hinged.shape[1], 0)
        added = wider["added"]
        wider = replace(
            wider.recast(effect=np.r_[wider["effect"], added]),
            under=[np.r_[own, added] for own in wider.under],
        )
        return EffectRegression(wider, given.estimand, strict=False)


def _standardised(given: EffectRegression, columns: Positions) -> tuple[Positions, Floats]:
    """Give those that are not dummies, and standardise them as they were before absorbing."""
    rows, before = given.rows, given.design.raw.rows
    squares, sums = np.diag(before.cross_product)[columns], before.cross_product[CONSTANT, columns]
    numbers = columns[np.abs(squares - sums) > 1e-12 * squares]
    return numbers, rows.centred(rows.raw(rows.combination(numbers))) / before.deviations[numbers]


def _at_knots(given: EffectRegression, standardised: Floats) -> Floats:
    """Give a covariate (K,) less each of its knots, (K, knots)."""
    rows = given.rows
    weights, sums = rows.total(partial(_bin_sums, standardised), np.zeros((2, _BINS.size)))
    bins = np.unique(np.searchsorted(np.cumsum(weights), (_KNOT_SHARES + 1e-9) * weights.sum()))
    inner = bins[~np.isin(bins, np.flatnonzero(weights)[[0, -1]])]
    return standardised[:, None] - rows.constant * sums[inner] / weights[inner]


def _bin_sums(standardised: Floats, block: Block) -> Floats:
    root = block.values[CONSTANT]
    z = standardised @ block.values / root
    return _BINS.sums(z, [root**2, root**2 * z])


def _squares(standardised: Floats, root: Floats) -> Floats:
    return np.minimum(np.square(standardised / root), _FURTHEST**2) * root


def _curved(standardised: Floats, hinged: Floats, block: Block) -> Floats:
    values = block.values
    squares = _squares(standardised @ values, values[CONSTANT])
    return np.vstack([squares, np.maximum(hinged @ values, 0)])


def _narrow(linear: Floats, count: int, factored: int, block: Block) -> Floats:
    """Give the constant, `count` covariates and the arms, then the squares, then the outcomes."""
    values, end = linear @ block.values, factored - count
    return np.vstack(
        [values[:end], _squares(values[1 : 1 + count], values[CONSTANT]), values[end:]]
    )
