"""The stretch of skewed arms' means in an experiment with absorbed levels.

There an arm's mean is that of all rows plus a share of the effect. Neither part shows that the
arm's own rows carry it, so each gets too little for the tail that those rows may lack.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from proxsurr.core.arm_means import each_mean
from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import Block
from proxsurr.core.inference import Inference
from proxsurr.core.regression import LinearIV
from proxsurr.estimators.index_effects import IndexEffects
from proxsurr.estimators.index_values import index_combination


def unabsorbed_skews(fit: IndexEffects) -> Floats | None:
    """Give the skews (arms, 2) of the means in a regression on the arms alone, if needed."""
    rows, design, sandwich = fit.regression.rows, fit.design, fit.estimate.sandwich
    models = [source.working for source in sandwich.sources] if sandwich else []
    if not rows.absorbed or not any(m and m.of_arms and m.long_tailed for m in models):
        return None
    index = index_combination(design, fit.bridge.coefficients.values)
    combination = rows.raw(np.hstack([rows.constant, design.combination("arms"), index]))
    width = combination.shape[1]
    arms, outcome = np.split(np.eye(width), [-1], axis=1)
    solver = LinearIV(rows.derived(partial(_evaluated, combination.T), width, width), arms)
    plain = fit.variance.estimate(solver.stage(outcome, np.eye(width - 1), of_arms=True))
    return plain.combine(each_mean(width - 1)).skews


def with_least_skews(means: Inference, skews: Floats | None) -> Inference:
    """Stretch the arms' means by at least some `skews`."""
    own = means.estimate
    if skews is None or own.skews is None:
        return means
    return replace(means, estimate=replace(own, skews=np.maximum(own.skews, skews)))


def _evaluated(combinations: Floats, block: Block) -> Floats:
    return combinations @ block.values
