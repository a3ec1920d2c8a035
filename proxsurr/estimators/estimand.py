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
from proxsurr.core.stage import stack
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.effect import EffectRegression
from proxsurr.formula.design import Design

# Where the arms differ on the covariates, or the two estimates do, the interval covers both.
_CHANCES_VARY_BELOW, _GAP_BELOW, _GAP_OVER_ERRORS = 0.1, 0.05, 0.25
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
    wider, old = _with_interactions(design)
    if len(wider["effect"]) >= rows.nobs:
        return None
    interacted = EffectRegression(wider, additive.estimand, strict=False)
    same_outcome = wider.rows.combination(old, outcome)
    theirs = interacted.effects(interacted.of_outcomes(same_outcome))
    sizes = np.abs(theirs.values - effects.values) / (effects.errors + 1e-300)
    if sizes.max() <= (_PLAIN_OVER_ERRORS if vary else _GAP_OVER_ERRORS):
        return interacted if vary and variance.corrected else None
    # On the same rows object, so that one pass gives the covariance of the two estimates.
    narrow = replace(
        wider.recast(effect=old[design["effect"]]), under=[old[u] for u in design.under]
    )
    own = EffectRegression(narrow, additive.estimand)
    both = stack([own.effects(own.of_outcomes(same_outcome)), theirs])
    gaps = Variance("robust").estimate(both.combine(np.kron([-1, 1], np.eye(len(sizes)))))
    pvalues = np.nan_to_num(gaps.table()["pvalue"], nan=1) * len(sizes)
    plain = vary & (pvalues < _PLAIN_BELOW) & (sizes > _PLAIN_OVER_ERRORS)
    if plain.any():
        worst = np.argmax(sizes * plain)
        meant = "effect on the treated" if additive.estimand == "att" else "effect"
        raise ProxsurrError(
            f"In {rows.label}, the chance of treatment and the effect both vary with the "
            f"covariates, so the additive regression's {effects.values[worst]:.4g} is not the "
            f"average {meant}, which is about {theirs.values[worst]:.4g}. For the average, "
            'interact the treatment A with those covariates X, as in effect="A * (X)". For the '
            'additive coefficient as it is, pass estimand="regression".'
        )
    return interacted if variance.corrected and (vary or pvalues.min() < _GAP_BELOW) else None


def _with_interactions(design: Design) -> tuple[Design, Floats]:
    """Add each arm's own terms to the effect regression. Also give the old columns' new places.

    Those terms are the covariates. If they are too many, each arm gets one: the inverse of its
    chance, fitted linearly, which gives the same average for any number of strata.
    """
    rows, sample, arms = design.rows, design.sample, design.combination("arms")
    members = np.hstack([rows.constant - arms.sum(axis=1, keepdims=True), arms])
    units = rows.nobs if sample.cluster_labels is None else len(sample.cluster_labels)
    affordable = min(max(units / _UNITS_PER_TERM, _FEW_TERMS), _MOST_TERMS)
    if len(design["additive"]) * len(members.T) <= affordable:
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
