"""Join, strip and split the meats of stages whose rows have been passed over."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from proxsurr.core.arrays import Floats, block_diagonal, ratio
from proxsurr.core.family import BINOMIAL, GAUSSIAN
from proxsurr.core.linked import linked
from proxsurr.core.meat import Meat, together
from proxsurr.core.stage import Stage, unstack
from proxsurr.core.variance import Variance, unmeasured


def is_corrected(stage: Stage) -> bool:
    """Say whether a stage can have the correction, which an index may have been fitted without."""
    return all(noise.corrected for noise in stage.loadings if isinstance(noise, Meat))


def without_clusters(stage: Stage) -> Stage:
    """Drop a measured stage's sums by cluster, so that it holds nothing of single units."""
    meats = [(meat, loadings) for meat, loadings in stage.inputs if isinstance(meat, Meat)]
    return Stage(stage.values, [(meat.without_clusters(), loadings) for meat, loadings in meats])


def meat_of_stage(stage: Stage) -> Meat:
    """Give the meat of a stage that was measured on one sample."""
    (meat,) = stage.loadings
    assert isinstance(meat, Meat)
    return meat


def as_index(stage: Stage, family: str = GAUSSIAN, has_intercept: bool = True) -> Stage:
    """Tell a measured stage's meat that it is an index's, whose values multiply other estimates.

    If a nonlinear index `has_intercept`, that is its first value. Its effects depend on that
    too, which `Sandwich.for_product` must allow for.
    """
    meat = meat_of_stage(stage)
    if meat.corrected is None:
        return stage
    loadings, (source,) = stage.loadings[meat], meat.corrected.sources
    estimated = loadings.any(axis=1)
    along_directions = np.linalg.solve(loadings[estimated], stage.values[estimated])
    source = source._replace(coefficients=along_directions)
    if family != GAUSSIAN and has_intercept:
        weights = _centred_intercept(meat.corrected.matrix)
        source = source._replace(centred_intercept=weights, logit=family == BINOMIAL)
    meat = replace(meat, corrected=replace(meat.corrected, sources=[source]))
    return Stage(stage.values, [(meat, loadings)])


def _centred_intercept(covariance: Floats) -> Floats:
    """Give the weights of the first value, less its regression on the others."""
    sizes = np.sqrt(np.diag(covariance)[1:]) + 1e-300
    correlations = covariance[1:, 1:] / sizes / sizes[:, None]
    return np.r_[1, -np.linalg.lstsq(correlations, covariance[1:, 0] / sizes, 1e-12)[0] / sizes]


def joint_meat(stages: list[Stage], measured: list[Stage]) -> Meat:
    """Give the meat of some stages in turn, each on rows of one frame and `measured` alone."""
    own = list(map(meat_of_stage, measured))
    if own[0].sums is None:
        wanted = [(rows, found) for s in stages for rows, (found, _) in unmeasured(s).items()]
        return linked(wanted, own)
    corrections = [meat.corrected for meat in own if meat.corrected]
    return replace(together(own), corrected=together(corrections) if corrections else None)


def on_one_meat(measured: list[Stage], joint: Meat) -> list[Stage]:
    """Give some stages the meat that holds each of theirs in turn."""
    loadings = block_diagonal(*(stage.loadings[meat_of_stage(stage)] for stage in measured))
    whole = Stage(np.concatenate([stage.values for stage in measured]), [(joint, loadings)])
    return unstack(whole, [len(stage.values) for stage in measured])


def variance_shares(stage: Stage, variance: Variance) -> Floats:
    """Split a measured stage's variances between its two samples, (p, 2), by their names' order."""
    inputs = defaultdict(list)
    for meat, loadings in stage.loadings.items():
        assert isinstance(meat, Meat)
        inputs[meat.sources[0].sample].append((meat, loadings))
    parts = np.column_stack(
        [
            variance.estimate(Stage(stage.values, inputs[name])).errors ** 2
            for name in sorted(inputs)
        ]
    )
    return ratio(parts, parts.sum(axis=1, keepdims=True), np.nan)
