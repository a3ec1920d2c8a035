"""Curved terms in the covariates, for a chance of treatment that is not linear in them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions, ratio
from proxsurr.core.association import CLEAR_BELOW, FURTHEST, PLAIN_BELOW, VARY_BELOW, association
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.estimate import tail
from proxsurr.core.lockstep import in_step
from proxsurr.core.rank import orthonormal
from proxsurr.core.regression import residuals
from proxsurr.core.rows import Rows
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.profiles import KNOT_SHARES, Profile

_MOST_UNEVEN, _MOST_SWAMPED = 3, 10
_STRAIGHT = 1e-13
_SKEWED_FROM = 0.5  # An exponential covariate has about 0.75.
_SWAMPED_BELOW = 0.01  # A normal covariate has a `_detail` of 0.08.
_ROWS_PER_TERM, _ROWS_PER_HINGE = 10, 100


class Bends(NamedTuple):
    """Nonlinear terms in m numeric covariates, on which the arms may differ.

    The covariates are in some `columns`, and `standardised` (K, m). A gap between the arms on
    their squares may bias the outcomes that are `affected` (r,). If the arms differ `plainly` on
    the squares together, `alone` (m,) marks each square that shows a gap by itself.

    `uneven` has the places, among the m, of the covariates that need a closer look: those whose
    squares may show a gap, those that the arms differ on most, and those that outliers swamp.
    `profiled` gives each its entry in `profiles`. The columns that are `skewed` correlate with
    their squares, or are swamped.
    """

    columns: Positions
    standardised: Floats
    affected: Mask
    plainly: bool
    alone: Mask
    uneven: Positions
    skewed: Positions
    profiles: Sequence[Profile] = ()

    @classmethod
    def find(cls, given: EffectRegression, columns: Positions, outcomes: Floats) -> "Bends":
        """Test the squares of some covariates, for some outcomes (K, r), in one pass if all pass.

        A test of all the squares has little power among many covariates. What biases an estimate
        is the arms' gap on the outcome's own regression on them, so that is tested too.
        """
        columns, standardised = _standardised(given, columns)
        count, none = standardised.shape[1], np.zeros(outcomes.shape[1], dtype=bool)
        if not count:
            return cls(columns, standardised, none, False, none[:0], columns, columns)
        arms = given.beyond_covariates(given.design.combination("arms"))
        linear = np.hstack([given.rows.constant, standardised, arms])
        factored = linear.shape[1] + count
        combinations = np.hstack([linear, given.solver.residuals(outcomes)]).T
        narrow = partial(_narrow, combinations, count, factored)
        rows = given.rows.derived(narrow, factored + count + len(none), factored)
        edges = [1 + count, factored - count, factored, factored + count]
        first, arms, squares, near, left = np.split(np.eye(len(rows.names)), edges, axis=1)
        straight = columns[_bend(rows, first[:, 1:], squares) < _STRAIGHT]
        if len(straight) and len(dummies := straight[_two_valued(given.design.raw.rows, straight)]):
            return cls.find(given, np.setdiff1d(columns, dummies), outcomes)
        detail = _detail(rows, first[:, 1:], squares, near)
        swamped = np.argsort(detail)[: min(np.sum(detail < _SWAMPED_BELOW), _MOST_SWAMPED)]
        skewed = columns[np.abs(_correlations(rows, first[:, 1:], squares)) > _SKEWED_FROM]
        squares = residuals(rows, first, squares)

        def differ(part: Floats, below: float) -> bool:
            return association(rows, part, arms, below)

        if count > 1 and differ(squares, CLEAR_BELOW):
            affected = ~none
        elif count > 1:
            basis = squares @ orthonormal(rows, squares)
            fitted = basis @ (basis.T @ rows.cross_product @ left)
            affected = np.array([differ(own, VARY_BELOW) for own in fitted.T[:, :, None]])
        else:
            affected = none | differ(squares, VARY_BELOW)
        plainly = bool(affected.all()) and differ(squares, PLAIN_BELOW)
        each = squares.T[:, :, None]
        possible = np.array([affected.any() and differ(own, VARY_BELOW) for own in each])
        alone = np.array([plainly and differ(own, CLEAR_BELOW) for own in each])
        uneven = np.unique(np.r_[np.flatnonzero(possible), swamped, _most_uneven(given, columns)])
        return cls(
            columns,
            standardised,
            affected,
            plainly,
            alone,
            uneven,
            np.union1d(skewed, columns[swamped]),
        )

    def profiled(self, given: EffectRegression, outcome: Floats) -> "Bends":
        """Find the profiles for an outcome (K, 1)."""
        chosen = zip(self.columns[self.uneven], self.standardised.T[self.uneven], strict=True)
        calls = [partial(Profile.of, given, *own, outcome) for own in chosen]
        return self._replace(profiles=in_step(calls, given.rows.parts.lazy))

    @property
    def without_squares(self) -> "Bends | None":
        """The terms of the profiles alone, if they have any."""
        if not any(profile.width for profile in self.profiles):
            return None
        none, standardised = self.columns[:0], self.standardised[:, :0]
        return self._replace(
            columns=none, standardised=standardised, alone=self.alone[:0], uneven=none
        )

    @property
    def stepped(self) -> list[int]:
        """The columns along which the chance plainly jumps."""
        return [profile.column for profile in self.profiles if profile.plainly]

    @property
    def coded(self) -> Positions:
        """The columns whose far codes hide that the arms differ."""
        return np.array([profile.column for profile in self.profiles if profile.coded], dtype=int)

    @property
    def curved(self) -> Positions:
        """The columns along which the chance plainly jumps or bends, as far as that can be told."""
        bent = self.columns[self.alone if self.alone.any() else self.alone | self.plainly]
        return np.union1d(bent, self.stepped).astype(int)

    def added_to(self, given: EffectRegression) -> EffectRegression | None:
        """Add the terms to a regression, if there are rows enough.

        That is the squares and the profiles' terms. A plain jump or bend also gets hinges at the
        knots, which can follow any smooth shape. The part "smooth" is the squares and the scores,
        and "steps" the steps.
        """
        smooth = [True] * len(self.columns)
        for profile in self.profiles:
            smooth += [True] * profile.skewed + [False] * len(profile.steps)
        room = given.rows.nobs - given.rows.absorbed_count - len(given.design["effect"])
        if room <= _ROWS_PER_TERM * len(smooth):
            return None
        hinged = [own for own in self.profiles if own.column in self.curved]
        if _ROWS_PER_HINGE * len(KNOT_SHARES) * len(hinged) >= room:
            hinged = []
        count = len(smooth) + sum(len(own.knots) for own in hinged)
        kinds = np.array(smooth, dtype=bool)
        parts = {"smooth": np.flatnonzero(kinds), "steps": np.flatnonzero(~kinds)}
        return given.with_covariates(partial(_curved, self, hinged), count, **parts)


def _standardised(given: EffectRegression, columns: Positions) -> tuple[Positions, Floats]:
    """Give those that are not dummies, and standardise them as they were before absorbing."""
    rows, before = given.rows, given.design.raw.rows
    squares, sums = np.diag(before.cross_product)[columns], before.cross_product[CONSTANT, columns]
    numbers = columns[np.abs(squares - sums) > 1e-12 * squares]
    return numbers, rows.centred(rows.raw(rows.combination(numbers))) / before.deviations[numbers]


def _bend(rows: Rows, covariates: Floats, squares: Floats) -> Floats:
    """Give each square's variance around a line in its covariate, which is zero for a dummy."""
    z, curved = (rows.factor[1:] @ own for own in (covariates, squares))
    slopes = np.sum(z * curved, axis=0) / np.sum(z * z, axis=0)
    return np.sum((curved - slopes * z) ** 2, axis=0) / rows.total_weight


def _correlations(rows: Rows, covariates: Floats, squares: Floats) -> Floats:
    z, curved = (rows.factor[1:] @ own for own in (covariates, squares))
    sizes = np.linalg.norm(z, axis=0) * np.linalg.norm(curved, axis=0)
    return ratio(np.sum(z * curved, axis=0), sizes, 0)


def _detail(rows: Rows, covariates: Floats, squares: Floats, near: Floats) -> Floats:
    """Give the variance of min(z^2, 1) that each covariate z and its square leave, (m,).

    Next to none is left if outliers or far codes squeeze the other values into a clump, where
    neither term can see an imbalance.
    """
    each = np.stack([covariates, squares, near]).transpose(2, 1, 0)
    product = rows.cross_product / rows.total_weight - np.outer(rows.means, rows.means)
    covariances = each.swapaxes(1, 2) @ product @ each
    slopes = np.linalg.pinv(covariances[:, :2, :2], 1e-10, hermitian=True) @ covariances[:, :2, 2:]
    return covariances[:, 2, 2] - (covariances[:, 2:, :2] @ slopes).ravel()


def _two_valued(rows: Rows, columns: Positions) -> Mask:
    """Pass over the rows to say which columns have no value between their least and greatest."""
    (low, high), product = rows.extremes(columns), rows.cross_product
    sums, squares = product[CONSTANT, columns], product[columns, columns]
    between = (low + high) * sums - squares - low * high * rows.total_weight
    return between <= _STRAIGHT * squares


def _most_uneven(given: EffectRegression, columns: Positions) -> Positions:
    """Give the places of the few columns that the arms may differ on, each taken by itself."""
    rows = given.rows
    both = np.hstack([rows.combination(columns), given.design.combination("arms")])
    left, arms = np.split(rows.factor @ given.within_strata(both), [len(columns)], axis=1)
    explained = np.sum((np.linalg.qr(arms)[0].T @ left) ** 2, axis=0) / np.sum(left**2, axis=0)
    uneven = tail(rows.nobs * explained, arms.shape[1], np.inf) < VARY_BELOW / len(columns)
    return np.argsort(-explained)[: min(uneven.sum(), _MOST_UNEVEN)]


def _squares(standardised: Floats, root: Floats) -> Floats:
    return np.minimum(np.square(standardised / root), FURTHEST**2) * root


def _curved(bends: Bends, hinged: list[Profile], block: Block) -> Floats:
    values, root = block.values, block.values[CONSTANT]
    return np.vstack(
        [
            _squares(bends.standardised.T @ values, root),
            *(profile.terms(values) for profile in bends.profiles),
            *(profile.hinges(values) for profile in hinged),
        ]
    )


def _narrow(linear: Floats, count: int, factored: int, block: Block) -> Floats:
    """Give the constant, `count` covariates z and the arms; squares; min(z^2, 1); the outcomes."""
    values, end = linear @ block.values, factored - count
    root = values[CONSTANT]
    squares = _squares(values[1 : 1 + count], root)
    return np.vstack([values[:end], squares, np.minimum(squares, root), values[end:]])
