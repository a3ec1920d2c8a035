"""The floor for noise that grows along a long tail of the fitted mean."""

from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats, Mask
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.event_law import law_of_events, while_growing
from proxsurr.core.noise_bins import TINY, Scale, Standardised, binned
from proxsurr.core.noise_laws import (
    HEAVY_KURTOSIS,
    NoiseModel,
    Residual,
    highest_of,
    law_of_losses,
    law_of_tail,
)
from proxsurr.core.plan import Plan
from proxsurr.core.rows import Rows
from proxsurr.core.term_events import events_along_a_term
from proxsurr.core.working import Modelled

ROWS_PER_KURTOSIS = 2000  # With more, the sample has enough of its tail to speak for it.
_MOST_UNDONE = 0.5


def _relative_mean(unit: float, block: Block) -> Floats:
    """Give the mean of a log link's working rows, which is their weight, in some `unit`."""
    return block.values[CONSTANT] ** 2 / block.given_weights / unit


def modelled_variances(
    rows: Rows, plan: Plan, spread: Floats, residuals: list[Residual], by_term: bool
) -> Modelled | None:
    """Give sum(v a a'), (r, d, d), for loadings a, where the fitted mean has a long tail.

    `spread` (2, r) has the fitted means' second and fourth central moments. Beyond one SD from the
    centre, v is the largest of some `Law`s. Nearer rows keep their own. Events are also looked for
    `by_term`. A residual that needs no model gets zeros, and if none does, None.
    The `sides` are sum(v a |z|) / sqrt(sum(v z^2)), times the skew, added over the models.
    """
    if rows.bounded:  # The noise of an outcome from 0 to 1 cannot grow along any tail.
        return None
    long, size = _has_long_tail(rows, plan, *spread), len(plan.directions)
    variances, sides = np.zeros((len(long), size, size)), np.zeros((len(long), size))
    growing = np.zeros(len(long), dtype=bool)
    for which, (fitted, residual) in enumerate(zip(plan.fitted, residuals, strict=False)):
        models: list[NoiseModel] = []
        if long[which]:
            linear = Scale(fitted, 0.0, spread[0, which] ** 0.5)
            models, growing[which] = _along_the_fit(rows, linear, residual, plan.held_out)
        if by_term:
            models += events_along_a_term(rows, plan.terms, fitted, residual)
        if models:
            loadings = plan.directions @ plan.terms
            statistic = partial(_modelled, models, residual.combination, loadings)
            sums = rows.total(statistic, np.zeros((size + len(models),) * 2))
            skews = np.array([own.skew for own in models]) / np.sqrt(np.diag(sums)[size:] + TINY)
            variances[which], sides[which] = sums[:size, :size], skews @ sums[size:, :size]
    return Modelled(variances, sides, growing) if variances.any() else None


def _has_long_tail(rows: Rows, plan: Plan, second: Floats, fourth: Floats) -> Mask:
    if rows.log_link_mean is not None:
        # The outcome's noise is then judged against a count's, over all but the smallest means.
        return np.arange(len(second)) == 0
    long = fourth > HEAVY_KURTOSIS * second**2
    long &= rows.nobs * second**2 < ROWS_PER_KURTOSIS * fourth
    if plan.held_out and long.any():
        # A small arm's fit can have a long tail by noise alone, which its residuals then undo.
        undone = -np.sum(plan.residuals @ rows.cross_product * plan.fitted, axis=1)
        long &= undone < _MOST_UNDONE * second * rows.total_weight
    return long


def _along_the_fit(
    rows: Rows, linear: Scale, residual: Residual, held_out: bool
) -> tuple[list[NoiseModel], bool]:
    """Give any model of a residual's noise in its fitted mean, and whether the tail shows it."""
    scale: Standardised = linear.standardised
    if rows.log_link_mean is not None:
        scale = partial(_relative_mean, rows.log_link_mean / 4)
    bins = binned(rows, scale, residual.combination, residual.trust)
    laws = law_of_tail(bins, residual.asymmetry, residual.design_effect)
    growing = bool(laws)
    if rows.log_link_mean is None and len(bins.z) > 2:  # Two bins are only two arms.
        explained = linear.spread**2 * rows.total_weight / bins.weights.sum()
        laws += law_of_losses(bins, explained, residual.design_effect, laws)
        # A cross-fit borrows this law from the linear bridge, whose residuals are less noisy.
        for law in [] if held_out else law_of_events(bins, residual):
            if law.highest(bins) > highest_of(bins, laws):
                laws += while_growing(rows, scale, residual.combination, bins, law)
    if not laws:
        return [], growing
    return [NoiseModel(scale, laws, max(laws, key=lambda law: law.highest(bins)).skew)], growing


def _modelled(models: list[NoiseModel], residual: Floats, loadings: Floats, block: Block) -> Floats:
    """Give sum(v x x'), for x the loadings and then each model's |z| in the rows that it sets."""
    values, weights = block.values, 1.0 if block.weights is None else block.weights
    z = np.array([own.scale(block) for own in models])
    each = [np.max([law.at(x) for law in own.laws], 0) for own, x in zip(models, z, strict=True)]
    in_tail = np.abs(z) > 1
    modelled = weights * np.where(in_tail, each, 0)
    sets = np.arange(len(models))[:, None] == modelled.argmax(axis=0)
    rotated = np.vstack([loadings @ values, sets * np.abs(z) * values[CONSTANT]])
    own = (residual @ values) ** 2 / block.copies
    variances = np.where(in_tail.any(axis=0), modelled.max(axis=0), own)
    return (rotated * variances) @ rotated.T
