"""Which average of the effect is meant, and when an additive regression misses it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.association import PLAIN_BELOW
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.estimate import Estimate
from proxsurr.core.rows import Rows
from proxsurr.core.stage import Stage, stack
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.chances import Chances
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.imbalance import Imbalance, arms_differ_by_stratum, imbalances

# Where the arms differ on the covariates, or the two estimates do, the interval covers both.
# Where both differ plainly, no interval around the additive estimate would be of use.
GAP_OVER_ERRORS, _PLAIN_OVER_ERRORS = 0.25, 2
_LONGEST = 3
_UNITS_PER_TERM, _FEW_TERMS, _MOST_TERMS = 5, 12, 400


def covered_regressions(
    given: EffectRegression, outcome: Floats, variance: Variance, refuse_on: str | None
) -> list[EffectRegression]:
    """Give the regressions whose estimates an interval must cover, for any outcome (K, 1)."""
    return _with_second(given, _imbalance(given, outcome, variance), outcome, variance, refuse_on)


def regressions_for_curves(
    given: EffectRegression, outcome: Floats, variance: Variance
) -> list[EffectRegression]:
    """Give `covered_regressions`, but a second one only for a chance that bends or jumps.

    That suits a test of no effect, and an estimator that already weights by a logit.
    """
    found = _imbalance(given, outcome, variance)
    return _with_second(given, found if found and found.curved else None, outcome, variance, None)


def _imbalance(given: EffectRegression, outcome: Floats, variance: Variance) -> Imbalance | None:
    exact = given.solver.fits_exactly(outcome).all()
    return None if exact else imbalances([given], outcome, variance)[0]


def _with_second(
    given: EffectRegression,
    found: Imbalance | None,
    outcome: Floats,
    variance: Variance,
    refuse_on: str | None,
) -> list[EffectRegression]:
    effects_of = partial(_effects_on, outcome, given)
    second = interacted_regression(given, found, outcome, variance, effects_of, refuse_on)
    return [given] if second is None else [given, second]


def interacted_regression(
    given: EffectRegression,
    found: Imbalance | None,
    outcome: Floats,
    variance: Variance,
    effects_of: Callable[[EffectRegression], Stage],
    refuse_on: str | None = "",
) -> EffectRegression | None:
    """Give a regression for the average effect, if the interval must cover its estimate too.

    An additive regression weights each row's effect by the variance of its treatment. That is the
    average effect only if the chances, or the effects, do not vary with the covariates. Where the
    chances do vary, any regression also errs by the curvature that it lacks. `effects_of` gives
    any regression's effects on the `outcome` (K, 1), with their error. A conventional `variance` is
    never widened, but under it too a plain gap is an error, whose message names the effect with
    `refuse_on`, unless that is None.
    """
    if found is None:
        return None
    ours = variance.estimate(effects_of(given))
    for second, needed in _second_regressions(given, found):
        theirs = _effects_on(outcome, given, second)
        sizes = np.abs(theirs.values - ours.values) / (ours.errors + 1e-300)
        far = found.additive and found.vary and sizes.max() > _PLAIN_OVER_ERRORS
        if far and refuse_on is not None:
            narrow = _effects_on(outcome, given, _narrowed(second, given))
            _check_gap(given, narrow, theirs, sizes, found, refuse_on)
        if not (variance.corrected and (found.vary or sizes.max() > GAP_OVER_ERRORS)):
            return None
        if needed and not found.plainly:
            return second
        own = variance.estimate(effects_of(second))
        if found.plainly and not own.dfs.all():
            straight = _with_straight_slopes(given, found)
            if straight and _is_near(own, variance.estimate(effects_of(straight))):
                return straight
        if needed or _is_short_enough(own, ours):
            return second
    return None


def _is_short_enough(second: Estimate, first: Estimate) -> bool:
    """Say whether a second regression's intervals count, where the arms differ only slightly.

    Such arms overlap, so a far longer interval rests on a few odd rows.
    """
    return bool((np.diff(second.ends(0.05)) <= _LONGEST * np.diff(first.ends(0.05))).all())


def _with_straight_slopes(given: EffectRegression, found: Imbalance) -> EffectRegression | None:
    """Let the arms share all curved terms, since an arm's own can fit one of its rows exactly."""
    if not found.additive:
        return found.bent
    by_stratum = found.stratified and arms_differ_by_stratum(given)
    return _with_interactions(
        found.bent or given, found.stratified, False, by_stratum, found.sloped
    )


def _is_near(curved: Estimate, straight: Estimate) -> bool:
    """Say whether the rows that a curve fits exactly move no estimate by a standard error."""
    return bool((np.abs(curved.values - straight.values) <= straight.errors).all())


def _second_regressions(
    given: EffectRegression, found: Imbalance
) -> Iterator[tuple[EffectRegression, bool]]:
    """Yield the regressions to try, the most flexible first, and if each counts however long."""
    sloped, bent = found.sloped, found.bent
    if bent:  # An arm may have only a row or two beyond a hinge or a step, so all arms share those.
        sloped = np.r_[sloped, np.intersect1d(bent.design["smooth"], bent.covariates)]
    by_stratum = found.stratified and arms_differ_by_stratum(given)
    extend = partial(_with_interactions, bent or given, found.stratified, found.plainly, by_stratum)
    needed = found.plainly or (by_stratum and not len(sloped))
    if second := extend(sloped):
        yield second, needed
    if by_stratum and not needed and (second := extend(sloped[:0])):
        yield second, True
    if bent:
        yield bent, found.plainly or by_stratum


def _effects_on(outcome: Floats, given: EffectRegression, regression: EffectRegression) -> Stage:
    """Give a regression's effects on an outcome (K, 1) of the `given` one's rows."""
    return regression.effects(regression.of_outcomes(regression.same_outcome(given, outcome)))


def _narrowed(second: EffectRegression, given: EffectRegression) -> EffectRegression:
    """Fit the given terms on the second's rows, so that one pass gives the covariance of both."""
    wider, count = second.design.raw, len(given.design["effect"])
    narrow = wider.recast(effect=wider["effect"][:count])
    narrow = replace(narrow, under=[columns[:count] for columns in wider.under])
    return EffectRegression(narrow, given.estimand)


def _check_gap(
    additive: EffectRegression,
    ours: Stage,
    theirs: Stage,
    sizes: Floats,
    found: Imbalance,
    on: str,
) -> None:
    """Refuse additive effects that plainly differ from the interacted, by `sizes` of their SEs."""
    differences = stack([ours, theirs]).combine(np.kron([-1, 1], np.eye(len(sizes))))
    pvalues = Variance("robust").estimate(differences).table()["pvalue"] * len(sizes)
    plain = (pvalues < PLAIN_BELOW) & (sizes > _PLAIN_OVER_ERRORS)
    if plain.any():
        worst = np.argmax(sizes * plain)
        meant = f"effect {on}" if on else "effect"
        if additive.estimand == "att":
            meant += " among the treated" if on else " on the treated"
        cause, remedy = _cause_and_remedy(additive.rows, found)
        raise ProxsurrError(
            f"In {additive.rows.label}, {cause}, so the additive regression's "
            f"{ours.values[worst]:.4g} is not the average {meant}, which is about "
            f"{theirs.values[worst]:.4g}. For the average, {remedy}. For the additive "
            'coefficient as it is, pass estimand="regression".'
        )


def _cause_and_remedy(rows: Rows, found: Imbalance) -> tuple[str, str]:
    bends = found.bends
    if bends and (coded := rows.named(bends.coded)):
        return (
            f"the arms differ on {listing(coded)}, whose slope rests on values far from all others",
            "set any codes for a missing value to NaN, or give such values a dummy of their own",
        )
    if bends and (curved := rows.named(bends.curved)):
        x = curved[0]
        return (
            f"the chance of treatment is curved in {listing(curved)}, as the outcome may be",
            f"keep the terms of effect=, add the one that set the chance, such as I({x} > 0), "
            f"np.log({x}) or I({x}**2), and interact the treatment with them all",
        )
    if found.bent and not bends:
        return (
            "the chance of treatment depends on two covariates together, as the outcome may",
            'add their product, and interact the treatment A with it all, as in effect="A * x * z"',
        )
    return (
        "the chance of treatment and the effect both vary with the covariates",
        'interact the treatment A with those covariates X, as in effect="A * (X)", or "A * C(x)" '
        "for strata. For small strata, interact it with whatever set their chances",
    )


def _with_interactions(
    given: EffectRegression, stratified: bool, curved: bool, uneven: bool, sloped: Positions
) -> EffectRegression | None:
    """Give each arm its own slopes on some covariates, and its own term for all the others.

    That term is the inverse of the arm's chance. It gives the same average as any number of
    strata would, and a right one wherever the chance is right (Bang and Robins, 2005).
    """
    labels = given.design.sample.cluster_labels
    units = given.rows.nobs if labels is None else len(labels)
    affordable = min(max(units / _UNITS_PER_TERM, _FEW_TERMS), _MOST_TERMS)
    room = given.rows.nobs - given.rows.absorbed_count - len(given.design["effect"]) - given.arms
    if room <= 0:
        return None
    chances = Chances.fit(given, curved, uneven)
    if len(sloped) * given.arms <= affordable and len(sloped) * (given.arms - 1) < room:
        found = _extended(given, sloped, chances, stratified or curved)
        slopes = found.kept[len(given.kept) :][: len(sloped) * (given.arms - 1)]
        if slopes.all():  # Or else an arm lacks a level.
            return found if found.kept.sum() > given.kept.sum() else None
    return _extended(given, sloped[:0], chances, True)


def _extended(
    given: EffectRegression, sloped: Positions, chances: Chances, by_chance: bool
) -> EffectRegression:
    rows, treated = given.rows, np.arange(1, given.arms)
    modifiers = np.tile(rows.centred(rows.raw(rows.combination(sloped))), len(treated))
    owners = np.r_[treated.repeat(len(sloped)), np.arange(given.arms if by_chance else 0)]
    make = partial(_interactions, modifiers, chances, by_chance, owners)
    wider = given.design.with_columns(make, len(owners), len(owners) + 1)
    products, in_arm, (zero,) = np.split(wider["added"], [len(owners), -1])
    under = [
        np.r_[own, np.where(owners == arm, in_arm, zero)] for arm, own in enumerate(wider.under)
    ]
    wider = replace(wider.recast(effect=np.r_[wider["effect"], products]), under=under)
    return EffectRegression(wider, given.estimand, strict=False)


def _interactions(
    modifiers: Floats, chances: Chances, by_chance: bool, owners: Positions, block: Block
) -> Floats:
    """Give the products with their owners' indicators, their values in that arm, and a zero."""
    values, root = block.values, block.values[CONSTANT]
    added = modifiers.T @ values
    if by_chance:
        added = np.vstack([added, root * chances.inverses(values)])
    members = np.rint(chances.members.T @ values / root)
    return np.vstack([added * members[owners], added, 0 * root])
