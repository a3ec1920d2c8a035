"""A chance of treatment that depends on two covariates together, and not on each alone.

Let w (k,) be the whitened covariates, and r and e what they leave of an arm and of the outcome, all
with variance one. M = sum(r w w') / sqrt(n) then has the arm's gaps on all products, in standard
errors, and N = sum(e w w') / sqrt(n) the outcome's slopes on them. Together those move the estimate
by about <M, N> / (2 sqrt(n)) standard errors, which is quick to find. Where that matters, the arm's
regression on all the products is one more term. It takes that bias out, and does not depend on how
the covariates are coded.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Positions, inner, ratio
from proxsurr.core.association import FURTHEST, PLAIN_BELOW, VARY_BELOW, association
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.estimate import tail
from proxsurr.core.lockstep import in_step
from proxsurr.core.rank import orthonormal
from proxsurr.core.rounding import OF_SPREAD
from proxsurr.core.rows import Rows
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.profiles import Profile

_ROWS_PER_PRODUCT = 10
_MOST_EXPLAINED = 0.5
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
        numbers = np.clip(numbers, -FURTHEST, FURTHEST)
        dummies = (np.arange(1, count)[:, None] == block.levels[i] for i, count in self.absorbed)
        scores = (own.terms(block.values) / block.values[CONSTANT] for own in self.profiles)
        return np.vstack([np.ones(numbers.shape[1]), numbers, *dummies, *scores])


class Products(NamedTuple):
    """A term x'Qx for each treated arm, in the values x of some `covariates`.

    The `forms` Q (arms, width, width) give each a variance of one. The arms may differ on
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
        left = given.solver.residuals(outcomes)
        factors = np.hstack([rows.constant, arms, left])
        zero = np.zeros((factors.shape[1], covariates.width, covariates.width))
        plain, *sums = rows.total(partial(_sums, covariates, factors.T), zero) / rows.total_weight
        whitening = _whitening(plain)
        gaps = np.sqrt(rows.nobs) * whitening.T @ np.array(sums) @ whitening
        of_arms, of_outcomes = np.split(gaps, [arms.shape[1]])
        of_contrasts = np.tensordot(_unit_free(rows, arms), of_arms, 1)
        spreads = np.linalg.norm(rows.factor @ left, axis=0)
        slopes = ratio(of_outcomes, spreads[:, None, None] / np.sqrt(rows.total_weight), 0)
        return [
            cls._fitted(rows, covariates, whitening, np.hstack([arms, outcome[:, None]]))
            if _may_shift(of_contrasts, own, rows.nobs)
            else None
            for outcome, own in zip(left.T, slopes, strict=True)
        ]

    @classmethod
    def _fitted(
        cls, rows: Rows, covariates: _Covariates, whitening: Floats, left: Floats
    ) -> "Products | None":
        """Regress what is `left` (K, a + 1) of the arms and of an outcome on all the products.

        They are needed if the arms differ on the outcome's fit, by a test that allows for clusters.
        """
        basis = np.hstack([np.eye(len(whitening), 1), whitening])
        first, second = np.triu_indices(basis.shape[1])
        width = len(first) + left.shape[1]
        wide = rows.derived(partial(_all_products, covariates, basis.T, left.T), width, width)
        terms, targets = np.split(np.eye(width), [len(first)], axis=1)
        # A product of two dummies can be all rounding, which shows only beside the others.
        # With hundreds of those the SVD may not converge, so this takes pivoted QR.
        columns = wide.factor @ terms, wide.factor @ targets
        fits = terms @ scipy.linalg.lstsq(*columns, OF_SPREAD, lapack_driver="gelsy")[0]
        differ = partial(association, wide, fits[:, -1:], targets[:, :-1])
        if not differ(VARY_BELOW):
            return None
        spreads, whole = (
            np.linalg.norm(wide.factor @ own[:, :-1], axis=0) / np.sqrt(wide.total_weight)
            for own in (fits, targets)
        )
        # Products of the clusters' own covariates can fit the arms of a few clusters by chance.
        few_clusters = rows.units < min(_ROWS_PER_PRODUCT * len(first), rows.nobs)
        if few_clusters and (spreads**2 > _MOST_EXPLAINED * whole**2).any():
            return None
        forms = np.zeros((len(spreads), basis.shape[1], basis.shape[1]))
        forms[:, first, second] = ratio(fits[: len(first), :-1], spreads, 0).T
        return cls(covariates, basis @ forms @ basis.T, differ(PLAIN_BELOW))

    def terms(self, block: Block) -> Floats:
        """Give a block's terms (arms, n), each within three standard deviations of zero."""
        values = self.covariates.values(block)
        terms = np.sum(self.forms @ values * values, axis=1)
        return np.clip(terms, -FURTHEST, FURTHEST) * block.values[CONSTANT]

    def added_to(self, given: EffectRegression) -> EffectRegression:
        """Give the regression that they were found for these terms, as "smooth" ones."""
        count = len(self.forms)
        return given.with_covariates(self.terms, count, smooth=np.arange(count))


def _has_room(given: EffectRegression, numbers: int, dummies: list[int]) -> bool:
    """Say whether some numbers and sets of dummies have any product, and not too many."""
    width, treated = numbers + sum(dummies), given.arms - 1
    products = (width**2 - numbers - sum(size**2 for size in dummies)) // 2
    needed = _ROWS_PER_PRODUCT * (products + numbers) * treated
    return products > 0 and needed <= given.rows.nobs and width**2 * treated <= _MOST_SUMS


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


def _sums(covariates: _Covariates, factors: Floats, block: Block) -> Floats:
    """Give the weighted sum of f x x' for each of some factors f (m, K)."""
    values = covariates.values(block)
    weights = factors @ block.values * block.values[CONSTANT]
    return np.array([inner(values * own, values) for own in weights])


def _all_products(covariates: _Covariates, basis: Floats, others: Floats, block: Block) -> Floats:
    """Give the product of each pair in a `basis` that starts with the constant, and `others`."""
    values = basis @ covariates.values(block)
    first, second = np.triu_indices(len(values))
    products = values[first] * (values * block.values[CONSTANT])[second]
    return np.vstack([products, others @ block.values])
