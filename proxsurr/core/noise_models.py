"""The floor for noise that grows along a long tail of the fitted mean."""

from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.event_sizes import while_growing
from proxsurr.core.noise_bins import TINY, Scale, Standardised, binned
from proxsurr.core.noise_laws import Law, law_of_events, law_of_losses, law_of_tail
from proxsurr.core.plan import Plan
from proxsurr.core.rows import Rows
from proxsurr.core.working import Modelled

HEAVY_KURTOSIS = 8  # Of the fitted mean. Below it, no few rows have much of the leverage.
ROWS_PER_KURTOSIS = 2000  # With more, the sample has enough of its tail to speak for it.
_MOST_UNDONE = 0.5


def _relative_mean(unit: float, block: Block) -> Floats:
    """Give the mean of a log link's working rows, which is their weight, in some `unit`."""
    return block.values[CONSTANT] ** 2 / block.given_weights / unit


def modelled_variances(
    rows: Rows, plan: Plan, spread: Floats, trust: Floats, asymmetry: Floats, design_effect: Floats
) -> Modelled | None:
    """Give sum(v a a'), (r, d, d), for loadings a, where the fitted mean has a long tail.

    `spread` (2, r) has the fitted means' second and fourth central moments. Beyond one SD from the
    centre, v is the largest of some `Law`s. Nearer rows keep their own. A residual that needs no
    model gets zeros, and if none does, None. `trust` (r,) is that of `QuietWeights`, and weights
    the laws by w^(1 + trust). `design_effect` (r,) is that of the residuals' clusters.
    The `sides` are sum(v a |z|) / sqrt(sum(v z^2)), times the skew of the law that reaches highest.
    """
    if rows.bounded:  # The noise of an outcome from 0 to 1 cannot grow along any tail.
        return None
    second, fourth = spread
    size, loadings = len(plan.directions), plan.directions @ plan.terms
    long = (fourth > HEAVY_KURTOSIS * second**2) & (
        rows.nobs * second**2 < ROWS_PER_KURTOSIS * fourth
    )
    if plan.held_out and long.any():
        # A small arm's fit can have a long tail by noise alone, which its residuals then undo.
        undone = -np.sum(plan.residuals @ rows.cross_product * plan.fitted, axis=1)
        long &= undone < _MOST_UNDONE * second * rows.total_weight
    if rows.log_link_mean is not None and len(long):
        # The outcome's noise is then judged against a count's, over all but the smallest means.
        long = np.arange(len(long)) == 0
    variances, sides = np.zeros((len(long), size, size)), np.zeros((len(long), size))
    growing = np.zeros(len(long), dtype=bool)
    for which in np.flatnonzero(long):
        residual = plan.residuals[which]
        linear = Scale(plan.fitted[which], 0.0, second[which] ** 0.5)
        scale: Standardised = linear.standardised
        if rows.log_link_mean is not None:
            scale = partial(_relative_mean, rows.log_link_mean / 4)
        bins = binned(rows, scale, residual, trust[which])
        laws = law_of_tail(bins, asymmetry[which], design_effect[which])
        growing[which] = bool(laws)
        if rows.log_link_mean is None and len(bins.z) > 2:  # Two bins are only two arms.
            explained = second[which] * rows.total_weight / bins.weights.sum()
            laws += law_of_losses(bins, explained, design_effect[which], laws)
            for law in law_of_events(bins, design_effect[which], laws):
                laws += while_growing(rows, scale, residual, bins, law)
        if laws:
            statistic = partial(_modelled, scale, laws, residual, loadings)
            sums = rows.total(statistic, np.zeros((size + 1, size + 1)))
            skew = max(laws, key=lambda law: law.highest(bins)).skew
            variances[which] = sums[:-1, :-1]
            sides[which] = skew * sums[-1, :-1] / np.sqrt(sums[-1, -1] + TINY)
    return Modelled(variances, sides, growing) if variances.any() else None


def _modelled(
    scale: Standardised, laws: list[Law], residual: Floats, loadings: Floats, block: Block
) -> Floats:
    values, weights = block.values, 1.0 if block.weights is None else block.weights
    distance = np.abs(z := scale(block))
    rotated = np.vstack([loadings @ values, distance * values[CONSTANT]])
    model = weights * np.max([law.at(z) for law in laws], axis=0)
    variances = np.where(distance > 1, model, (residual @ values) ** 2 / block.copies)
    return (rotated * variances) @ rotated.T
