"""A chance of treatment that depends on two covariates together, and not on each alone.

Let w (k,) be the whitened covariates, and r and e what they leave of an arm and of the outcome, all
with variance one. M = sum(r w w') / sqrt(n) then has the arm's gaps on all products, in standard
errors, and N = sum(e w w') / sqrt(n) the outcome's slopes on them. Together those move the estimate
by about <M, N> / (2 sqrt(n)) standard errors. The one term w'Mw takes that bias out, and does not
depend on how the covariates are coded.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions, inner, ratio
from proxsurr.core.association import PLAIN_BELOW, VARY_BELOW, association
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.estimate import tail
from proxsurr.core.lockstep import in_step
from proxsurr.core.rank import orthonormal
from proxsurr.core.rows import Rows
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.profiles import Profile

_FURTHEST = 3  # In standard deviations, so that a long tail does not get all the leverage.
_UNITS_PER_PRODUCT = 10
_MOST_SUMS = 1000  # For each row. More would take about as long as the rest of the fit.
_LEAST_SHIFT = 0.1
_PRESENT = 1e-9
_NONE = np.zeros(0, dtype=int)


class _Covariates(NamedTuple):
    """Some `standardised` (K, m) columns, and the dummies of some `absorbed` categories.

    Each of those is given by its position among the rows' categories, and its number of levels.
    A skewed column also has the scores of one of the `profiles`, which tell its small values apart.
    """

    standardised: Floats
    absorbed: list[tuple[int, int]]
    profiles: list[Profile]

    @classmethod
    def of(
        cls, given: EffectRegression, columns: Positions, skewed: Positions
    ) -> "_Covariates | None":
        """Take some columns, and as far as there is room the strata and then the scores."""
        rows, before = given.rows, given.design.raw.rows
        strata = np.intersect1d(given.covariates, rows.strata)
        absorbed = [(i, len(own.labels)) for i, own in enumerate(rows.categories) if own.absorbed]
        sizes = [len(strata), *(levels - 1 for _, levels in absorbed)]
        if not _has_room(given, len(columns), sizes):
            strata, absorbed, sizes = strata[:0], [], []
            if not _has_room(given, len(columns), sizes):
                return None
        numbers = rows.centred(rows.raw(rows.combination(columns))) / before.deviations[columns]
        scored = np.isin(columns, skewed) & _has_room(given, len(columns) + len(skewed), sizes)
        pairs = zip(columns[scored], numbers.T[scored], strict=True)
        calls = [partial(Profile.of_quantiles, rows, *own) for own in pairs]
        profiles = [own for own in in_step(calls, rows.parts.lazy) if own.skewed]
        return cls(np.hstack([numbers, rows.combination(strata)]), absorbed, profiles)

    @property
    def width(self) -> int:
        """The number of their `values`."""
        dummies = sum(levels - 1 for _, levels in self.absorbed)
        return 1 + self.standardised.shape[1] + dummies + len(self.profiles)

    def values(self, block: Block) -> Floats:
        """Give a constant and the covariates (width, n), unweighted."""
        numbers = self.standardised.T @ block.values / block.values[CONSTANT]
        numbers = np.clip(numbers, -_FURTHEST, _FURTHEST)
        dummies = (np.arange(1, count)[:, None] == block.levels[i] for i, count in self.absorbed)
        scores = (own.terms(block.values) / block.values[CONSTANT] for own in self.profiles)
        return np.vstack([np.ones(numbers.shape[1]), numbers, *dummies, *scores])


class Products(NamedTuple):
    """A term x'Qx for each treated arm, in the values x of some `covariates`.

    The `forms` Q (arms, width, width) give each a variance of about one. The arms may differ on
    them `plainly`.
    """

    covariates: _Covariates
    forms: Floats
    plainly: bool

    @classmethod
    def find(
        cls,
        given: EffectRegression,
        columns: Positions,
        outcomes: Floats,
        skewed: Positions = _NONE,
    ) -> "list[Products | None]":
        """Give the terms that each outcome (K, r) needs, among the products of some columns."""
        if (covariates := _Covariates.of(given, columns, skewed)) is None:
            return [None] * outcomes.shape[1]
        rows, arms = given.rows, given.beyond_covariates(given.design.combination("arms"))
        factors = np.hstack([rows.constant, arms, given.solver.residuals(outcomes)])
        zero = np.zeros((factors.shape[1], covariates.width, covariates.width))
        plain, *sums = rows.total(partial(_sums, covariates, factors.T), zero) / rows.total_weight
        whitening = _whitening(plain)
        gaps = np.sqrt(rows.nobs) * whitening.T @ np.array(sums) @ whitening
        of_arms, of_outcomes = np.split(gaps, [arms.shape[1]])
        of_contrasts = np.tensordot(_unit_free(rows, arms), of_arms, 1)
        spreads = np.linalg.norm(rows.factor @ factors[:, 1 + len(of_arms) :], axis=0)

        def needed(slopes: Floats, spread: float) -> Products | None:
            if not _may_shift(of_contrasts, ratio(slopes, np.array(spread), 0), rows.nobs):
                return None
            tested = cls(covariates, _forms(slopes[None], whitening), False)
            differ = tested._test_against(rows, arms)
            if not differ(VARY_BELOW):
                return None
            return cls(covariates, _forms(of_arms, whitening), differ(PLAIN_BELOW))

        return list(map(needed, of_outcomes, spreads / np.sqrt(rows.total_weight)))

    def terms(self, block: Block) -> Floats:
        """Give a block's terms (arms, n), each within three standard deviations of zero."""
        values = self.covariates.values(block)
        terms = np.sum(self.forms @ values * values, axis=1)
        return np.clip(terms, -_FURTHEST, _FURTHEST) * block.values[CONSTANT]

    def added_to(self, given: EffectRegression) -> EffectRegression:
        """Give the regression that they were found for these terms, as "smooth" ones."""
        count = len(self.forms)
        return given.with_covariates(self.terms, count, smooth=np.arange(count))

    def _test_against(self, rows: Rows, arms: Floats) -> Callable[[float], bool]:
        """Give the test, at any level, that some arms (K, a) differ on the one term."""
        width = 2 + arms.shape[1]
        narrow = rows.derived(partial(_beside, arms.T, self), width, width)
        _, own, term = np.split(np.eye(width), [1, -1], axis=1)
        return partial(association, narrow, narrow.centred(term), own)


def _has_room(given: EffectRegression, numbers: int, dummies: list[int]) -> bool:
    """Say whether some numbers and sets of dummies have any product, and not too many."""
    width, treated = numbers + sum(dummies), given.arms - 1
    products = (width**2 - numbers - sum(size**2 for size in dummies)) // 2
    needed = _UNITS_PER_PRODUCT * (products + numbers) * treated
    return products > 0 and needed <= given.rows.units and width**2 * treated <= _MOST_SUMS


def _unit_free(rows: Rows, arms: Floats) -> Floats:
    """Give the weights (rank, a) that make some arms (K, a) uncorrelated, with variance one."""
    return orthonormal(rows, arms).T * np.sqrt(rows.total_weight)


def _whitening(moments: Floats) -> Floats:
    """Give T (width, k), such that T'x has mean zero and the covariance I, from the mean of xx'."""
    means = moments[0, 1:]
    sizes, axes = np.linalg.eigh(moments[1:, 1:] - np.outer(means, means))
    present = sizes > _PRESENT * sizes[-1]
    slopes = axes[:, present] / np.sqrt(sizes[present])
    return np.vstack([-means @ slopes, slopes])


def _may_shift(of_arms: Floats, of_outcome: Floats, nobs: int) -> bool:
    """Say whether the gaps M (arms, k, k) may bias an outcome with the slopes N (k, k)."""
    shifts = np.sum(of_arms * of_outcome, axis=(1, 2)) / 2
    if np.linalg.norm(shifts) <= _LEAST_SHIFT * np.sqrt(nobs):
        return False
    statistic = shifts @ shifts / (np.sum(of_outcome**2) / 2)
    return bool(tail(statistic, len(shifts), np.inf) < VARY_BELOW)


def _forms(gaps: Floats, whitening: Floats) -> Floats:
    """Give the Q of (w'Mw - tr M) / sqrt(2 <M, M>), for each M of some `gaps` (any, k, k)."""
    scaled = gaps / np.sqrt(2 * np.sum(gaps**2, axis=(1, 2), keepdims=True) + 1e-300)
    forms = whitening @ scaled @ whitening.T
    forms[:, 0, 0] -= np.trace(scaled, axis1=1, axis2=2)
    return forms


def _sums(covariates: _Covariates, factors: Floats, block: Block) -> Floats:
    """Give the weighted sum of f x x' for each of some factors f (m, K)."""
    values = covariates.values(block)
    weights = factors @ block.values * block.values[CONSTANT]
    return np.array([inner(values * own, values) for own in weights])


def _beside(arms: Floats, products: Products, block: Block) -> Floats:
    return np.vstack([block.values[CONSTANT], arms @ block.values, products.terms(block)])
