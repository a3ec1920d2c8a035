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


def stretched_as_unabsorbed(means: Inference, fit: IndexEffects) -> Inference:
    """Give the arms' `means` at least the stretch of a regression on the arms alone."""
    rows, design, own = fit.regression.rows, fit.design, means.estimate
    models = [source.working for source in own.sandwich.sources] if own.sandwich else []
    if not rows.absorbed or not any(m and m.of_arms and m.lopsided for m in models):
        return means
    index = index_combination(design, fit.bridge.coefficients.values)
    combination = rows.raw(np.hstack([rows.constant, design.combination("arms"), index]))
    width = combination.shape[1]
    arms, outcome = np.split(np.eye(width), [-1], axis=1)
    solver = LinearIV(rows.derived(partial(_evaluated, combination.T), width, width), arms)
    plain = fit.variance.estimate(solver.stage(outcome, np.eye(width - 1), of_arms=True))
    if (skews := plain.combine(each_mean(width - 1)).skews) is None or own.skews is None:
        return means
    return replace(means, estimate=replace(own, skews=np.maximum(own.skews, skews)))


def _evaluated(combinations: Floats, block: Block) -> Floats:
    return combinations @ block.values
