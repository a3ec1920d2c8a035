"""Whether the chance of treatment varies with the covariates."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.association import PLAIN_BELOW, VARY_BELOW, association
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.estimate import tail
from proxsurr.core.lockstep import in_step
from proxsurr.core.rounding import OF_SHARE
from proxsurr.core.variance import Variance
from proxsurr.estimators.bends import Bends
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.products import Products

_EVEN_WITHIN = 0.05 - OF_SHARE


class Imbalance(NamedTuple):
    """Why a regression may miss the average effect.

    Its additive covariates are some `sloped` ones, and strata if it is `stratified`. The arms may
    differ on those, so that the chances `vary`, or on the terms of the `bends` or the covariates'
    products, which the `bent` regression adds. They differ `plainly` where a second regression
    needs the chance's shape.
    """

    sloped: Positions
    stratified: bool
    vary: bool
    plainly: bool
    bends: Bends | None = None
    bent: EffectRegression | None = None

    @property
    def additive(self) -> bool:
        """Whether any covariate is not interacted with the treatment."""
        return self.stratified or len(self.sloped) > 0

    @property
    def curved(self) -> bool:
        """Whether the regression may also err where the treatment has no effect at all."""
        return self.bends is not None or self.bent is not None or self.plainly


def imbalances(
    each: Sequence[EffectRegression], outcomes: Floats, variance: Variance
) -> list[Imbalance | None]:
    """Test the arms against the covariates, for some outcomes (K, r) and `each` one's regression.

    Those have the same rows and terms, but their own index. None says that a regression needs no
    second one.
    """
    given = each[0]
    design, rows = given.design, given.rows
    none: list[Imbalance | None] = [None] * outcomes.shape[1]
    if not given.adjusts:
        return none
    additive = np.intersect1d(design["additive"], given.covariates)
    sloped = np.setdiff1d(additive, rows.strata)
    stratified = len(sloped) < len(additive) or rows.absorbed is not None
    can_miss = stratified or len(sloped) > 0
    if given.estimand == "regression" or not (can_miss or variance.corrected):
        return none
    others = np.setdiff1d(given.covariates, np.r_[CONSTANT, rows.strata])
    vary = arms_differ_on(given, sloped, VARY_BELOW)
    settled = not vary and np.array_equal(others, sloped)  # A stricter test would not reject.
    plainly = not settled and arms_differ_on(given, others, PLAIN_BELOW)
    vary = vary or plainly or (stratified and arms_differ_by_stratum(given))
    even = _is_even(rows.means @ rows.raw(design.combination("arms")))
    straight = None
    if vary or (not even and variance.corrected and can_miss):
        straight = Imbalance(sloped, stratified, vary, plainly)
    if not variance.corrected:
        return [straight] * len(none)
    linear = Imbalance(sloped, stratified, vary, plainly)
    found = _with_curves(linear, each, others, outcomes)
    return [own if own.bends or own.bent else straight for own in found]


def _with_curves(
    linear: Imbalance, each: Sequence[EffectRegression], columns: Positions, outcomes: Floats
) -> Iterator[Imbalance]:
    """Add to a `linear` imbalance any bends in some columns, and then their products."""
    given = each[0]
    searches = [partial(own.find, given, columns, outcomes) for own in (Bends, Products)]
    bends, by_outcome = in_step(searches, given.rows.parts.lazy)
    if len(bends.skewed):  # Skewed columns need their scores, which the first search lacked.
        by_outcome = Products.find(given, columns, outcomes, bends.skewed)
    for number, (own, products) in enumerate(zip(each, by_outcome, strict=True)):
        outcome = outcomes[:, [number]]
        found = _with_bends(linear, own, bends.profiled(own, outcome), bends.affected[number])
        if bent := found.bent:  # Two thresholds may set the chance together.
            stepped = np.r_[columns, np.intersect1d(bent.design["steps"], bent.covariates)]
            (products,) = Products.find(
                bent, stepped, bent.same_outcome(own, outcome), bends.skewed
            )
        yield _with_products(found, own, outcome, products) if products else found


def _with_bends(
    found: Imbalance, given: EffectRegression, bends: Bends, affected: bool
) -> Imbalance:
    """Add the profiles' terms, and the squares if the outcome is `affected` by a gap on those."""
    terms = bends if affected else bends.without_squares
    if terms is None:
        return found
    return found._replace(
        vary=found.vary or bends.plainly or bends.without_squares is not None,
        plainly=found.plainly or bends.plainly or bool(bends.stepped),
        bends=terms,
        bent=terms.added_to(given),
    )


def _with_products(
    found: Imbalance, given: EffectRegression, outcome: Floats, products: Products
) -> Imbalance:
    """Add the products' terms, and any steps in those, as a threshold among their factors makes."""
    crossed = products.added_to(found.bent or given)
    outcome = crossed.same_outcome(given, outcome)
    terms = np.intersect1d(crossed.design["added"], crossed.covariates)
    steps = Bends.find(crossed, terms, outcome).profiled(crossed, outcome).without_squares
    return found._replace(
        vary=found.vary or products.plainly,
        plainly=found.plainly or products.plainly,
        bent=(steps and steps.added_to(crossed)) or crossed,
    )


def _is_even(treated: Floats) -> bool:
    """Say whether the `treated` arms' shares are those of an even split in two.

    The weight p (1 - p) is flat at one half, so slight differences in chance do not move it.
    """
    return len(treated) == 1 and bool(abs(treated[0] - 0.5) < _EVEN_WITHIN)


def _strata_count(regression: EffectRegression) -> int:
    rows = regression.rows
    return rows.absorbed_count or 1 + int(np.isin(regression.covariates, rows.strata).sum())


def arms_differ_on(regression: EffectRegression, columns: Positions, below: float) -> bool:
    """Test the arms against some columns within any strata, at a level."""
    if not len(columns):
        return False
    both = regression.rows.combination(columns), regression.design.combination("arms")
    left, arms = map(regression.within_strata, both)
    return association(regression.rows, left, arms, below, _strata_count(regression))


def arms_differ_by_stratum(regression: EffectRegression) -> bool:
    """Test that by Pearson's statistic, n times what the strata explain of the whitened arms."""
    rows, arms = regression.rows, regression.design["arms"]
    centred = rows.centred(rows.raw(rows.combination(arms)))
    left = rows.factor @ regression.within_strata(rows.combination(arms))
    unexplained = np.trace(np.linalg.solve(centred.T @ rows.cross_product @ centred, left.T @ left))
    restrictions = max(_strata_count(regression) - 1, 1) * len(arms)
    explained = len(arms) - unexplained
    return bool(tail(rows.nobs * explained, restrictions, np.inf) < VARY_BELOW)
