"""Which average of the effect is meant, and when an additive regression misses it."""

from dataclasses import replace
from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.association import association
from proxsurr.core.estimate import Estimate
from proxsurr.core.rank import orthonormal
from proxsurr.core.regression import LinearIV
from proxsurr.core.rows import CONSTANT
from proxsurr.core.stage import Stage, stack
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.effect import EffectRegression
from proxsurr.formula.design import Design

# Where the arms differ on the covariates, or the two estimates do, the interval covers both.
_CHANCES_VARY_BELOW, _GAP_OVER_ERRORS = 0.1, 0.25
# Where both differ plainly, no interval around the additive estimate would be of use.
_PLAIN_BELOW, _PLAIN_OVER_ERRORS = 1e-4, 2
_UNITS_PER_TERM, _FEW_TERMS, _MOST_TERMS = 5, 12, 400
_LEAST_CHANCE = 0.002


def interacted_regression(
    additive: EffectRegression, outcome: Floats, effects: Estimate, variance: Variance
) -> EffectRegression | None:
    """Give the regression with the arms' own slopes, if the interval must cover its estimate too.

    An additive regression weights each row's effect by the variance of its treatment. That is the
    average effect only if the chances, or the effects, do not vary with the covariates. `effects`
    are its estimates for the `outcome` (K, 1). A conventional `variance` is never widened, but a
    plain gap is refused under it too.
    """
    design, rows = additive.design, additive.rows
    if additive.estimand == "regression" or not len(design["additive"]):
        return None
    covariates, arms = (rows.centred(design.combination(part)) for part in ("additive", "arms"))
    vary = association(rows, covariates, arms, _CHANCES_VARY_BELOW)
    # The weight p (1 - p) is flat at one half, so slight differences in chance do not move it.
    even = arms.shape[1] == 1 and abs(rows.means[design["arms"][0]] - 0.5) < 0.05
    if not vary and (even or not variance.corrected):
        return None
    wider, old = _with_interactions(design, by_chance=_too_many(design))
    if len(wider["effect"]) >= rows.nobs:
        return None
    interacted = EffectRegression(wider, additive.estimand, strict=False)
    if len(interacted.omitted) > len(additive.omitted):  # An arm lacks a level.
        wider, old = _with_interactions(design, by_chance=True)
        interacted = EffectRegression(wider, additive.estimand, strict=False)
    same_outcome = wider.rows.combination(old, outcome)
    theirs = interacted.effects(interacted.of_outcomes(same_outcome))
    sizes = np.abs(theirs.values - effects.values) / (effects.errors + 1e-300)
    if vary and sizes.max() > _PLAIN_OVER_ERRORS:
        # On the same rows object, so that one pass gives the covariance of the two estimates.
        narrow = wider.recast(effect=old[design["effect"]])
        narrow = replace(narrow, under=[old[columns] for columns in design.under])
        own = EffectRegression(narrow, additive.estimand)
        _check_gap(additive, own.effects(own.of_outcomes(same_outcome)), theirs, sizes)
    return interacted if variance.corrected and (vary or sizes.max() > _GAP_OVER_ERRORS) else None


def _check_gap(additive: EffectRegression, ours: Stage, theirs: Stage, sizes: Floats) -> None:
    """Refuse additive effects that plainly differ from the interacted, by `sizes` of their SEs."""
    differences = stack([ours, theirs]).combine(np.kron([-1, 1], np.eye(len(sizes))))
    pvalues = Variance("robust").estimate(differences).table()["pvalue"] * len(sizes)
    plain = (pvalues < _PLAIN_BELOW) & (sizes > _PLAIN_OVER_ERRORS)
    if plain.any():
        worst = np.argmax(sizes * plain)
        meant = "effect on the treated" if additive.estimand == "att" else "effect"
        raise ProxsurrError(
            f"In {additive.rows.label}, the chance of treatment and the effect both vary with the "
            f"covariates, so the additive regression's {ours.values[worst]:.4g} is not the "
            f"average {meant}, which is about {theirs.values[worst]:.4g}. For the average, "
            'interact the treatment A with those covariates X, as in effect="A * (X)". For the '
            'additive coefficient as it is, pass estimand="regression".'
        )


def _too_many(design: Design) -> bool:
    """Say whether the arms' own slopes are more than the rows or clusters can carry."""
    labels = design.sample.cluster_labels
    units = design.rows.nobs if labels is None else len(labels)
    affordable = min(max(units / _UNITS_PER_TERM, _FEW_TERMS), _MOST_TERMS)
    return len(design["additive"]) * len(design.under) > affordable


def _with_interactions(design: Design, by_chance: bool) -> tuple[Design, Floats]:
    """Add each arm's own terms to the effect regression. Also give the old columns' new places.

    Those terms are the covariates. Or else each arm gets one, `by_chance`: the inverse of its
    chance, fitted linearly, which gives the same average for any number of strata.
    """
    rows, arms = design.rows, design.combination("arms")
    members = np.hstack([rows.constant - arms.sum(axis=1, keepdims=True), arms])
    if not by_chance:
        modifiers = rows.centred(design.combination("additive"))
        owners = np.repeat(np.arange(1, len(members.T)), modifiers.shape[1])
        columns = partial(_covariates, np.tile(modifiers, arms.shape[1]))
    else:
        terms = rows.combination(np.r_[CONSTANT, design["additive"]])
        terms = terms @ orthonormal(rows, terms)
        chances = terms @ LinearIV(rows, terms).coefficients(members)
        owners, columns = (
            np.arange(len(members.T)),
            partial(_inverse_chances, chances, rows.means @ members),
        )
    # The products go among the factored columns. Their values in their arm, and zero, go last.
    count, factored = len(owners), rows.factored
    old = np.arange(len(rows.names)) + count * (np.arange(len(rows.names)) >= factored)
    names = [
        *rows.names[:factored],
        *["interaction"] * count,
        *rows.names[factored:],
        *[""] * (count + 1),
    ]
    wider = rows.mapped(
        partial(_widened, columns, members[:, owners], factored), names, factored + count
    )
    in_arm, zero = len(rows.names) + count + np.arange(count), len(names) - 1
    parts = {name: old[positions] for name, positions in design.parts.items()}
    parts["effect"] = np.r_[parts["effect"], factored + np.arange(count)]
    under = [
        np.r_[old[own], np.where(owners == arm, in_arm, zero)]
        for arm, own in enumerate(design.under)
    ]
    return replace(design, rows=wider, parts=parts, under=under, in_memory=None), old


def _widened(columns: partial[Floats], members: Floats, factored: int, values: Floats) -> Floats:
    added = columns(values)
    products = added * (members.T @ values / values[CONSTANT])
    return np.vstack([values[:factored], products, values[factored:], added, 0 * values[:1]])


def _covariates(modifiers: Floats, values: Floats) -> Floats:
    return modifiers.T @ values


def _inverse_chances(chances: Floats, shares: Floats, values: Floats) -> Floats:
    """Give one over each arm's chance, or over its share in a level that it lacks."""
    fitted = chances.T @ values / values[CONSTANT]
    fitted = np.where(
        fitted > _LEAST_CHANCE, np.maximum(fitted, shares[:, None] / 100), shares[:, None]
    )
    return values[CONSTANT] / fitted
