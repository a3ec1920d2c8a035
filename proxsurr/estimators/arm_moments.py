"""The effects on an index from each arm's moments, which is all that they need without covariates.

The moments are a user's own, or those of many groups from two passes over their rows.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arm_means import against_control, arms_meat, arms_shape
from proxsurr.core.arrays import Floats, Mask, Positions, add_by_code, ratio
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.inference import Inference
from proxsurr.core.noise_models import HEAVY_KURTOSIS
from proxsurr.core.shape import Tails
from proxsurr.core.stage import Stage, each
from proxsurr.core.survey import EXACT_ROW
from proxsurr.core.variance import Variance
from proxsurr.estimators.bridge import Bridge
from proxsurr.estimators.index_values import index_combination, index_terms, with_index
from proxsurr.estimators.measured import Measured, index_stages, infer
from proxsurr.formula.design import Design
from proxsurr.formula.frames import EXPERIMENTAL
from proxsurr.formula.moments import ArmMoments

# An arm under this share of the largest may lack the tail, unless it has very many rows itself.
_SMALL_SHARE, _ENOUGH_ROWS = 0.5, 100_000
_MOST_SCALED = 3


class IndexMoments(NamedTuple):
    """Some cells' rows, and their means of the bridge's k `terms` and of its r `indices`.

    `products` (cells, r, r) and `tails` (cells, 3, r) are the sums that `arms_meat` takes.
    """

    counts: Floats
    terms: Floats
    indices: Floats
    products: Floats
    tails: Floats

    def take(self, cells: Positions) -> IndexMoments:
        """Keep some cells."""
        return IndexMoments._make(part[cells] for part in self)

    def measured(self, stages: list[Stage]) -> Measured:
        """Take the cells as arms, the control first, and give the estimates for `index_stages`."""
        meat = arms_meat(f"the {EXPERIMENTAL} sample", self.counts, self.products, self.tails)
        of_means, found, start = against_control(len(self.counts)), [], 0
        values, slopes = (of_means @ self.indices).T.ravel(), of_means @ self.terms
        for stage in stages:
            loadings = each(len(stage.values) // slopes.shape[1], slopes)
            own, start = slice(start, start + len(loadings)), start + len(loadings)
            found.append(Stage(values[own], [(meat, np.eye(len(values))[own]), (stage, loadings)]))
        return Measured(found[0], found[1] if len(found) > 1 else None)

    @property
    def suffice(self) -> bool:
        """Whether the moments give the whole fit: no row needs a check, deletion or tail model."""
        counts = self.counts
        lopsided = len(counts) > 2 and counts.min() * HEAVY_KURTOSIS < counts.sum()
        constant = (self.terms == self.terms[0]).all(axis=0).sum() > 1  # Beyond the intercept.
        noisy = self.products[:, 0, 0].sum() > 1e-12 * counts @ self.indices[:, 0] ** 2
        enough = counts.min() * EXACT_ROW > 1
        return bool(enough and noisy and not (lopsided or constant or self._may_lack_events))

    @property
    def _may_lack_events(self) -> bool:
        """Whether it matters if an index has the same two values in all arms, as rows can tell."""
        counts, squares = self.counts[:, None], self.tails[:, 0]
        each_arm = Tails.of(counts, self.tails.swapaxes(0, 1), np.inf)
        quiet = squares <= 1e-12 * squares.sum(axis=0)
        if not (possible := ((each_arm.coarse == 1) | quiet).all(axis=0)).any():
            return False
        shape = arms_shape(self.counts, self.tails)._replace(two_valued=possible)
        own, pooled = squares / (counts - 1), squares.sum(axis=0) / (counts - 1).sum()
        return bool((possible & (shape.for_events(own, pooled, counts - 1) > 0)).any())


def cell_moments(bridge: Bridge, design: Design, stages: list[Stage]) -> IndexMoments:
    """Pass over unweighted rows for the moments in each level of their last category."""
    design = with_index(design, bridge.family, bridge.coefficients.values)
    rows, terms = design.rows, index_terms(design)
    indices = np.hstack([index_combination(design, stage.values) for stage in stages])
    sums = rows.level_sums(len(rows.categories) - 1)
    means, count = ratio(sums, sums[:, [CONSTANT]], 0), indices.shape[1]
    statistic = partial(_residual_sums, indices.T, (means @ indices).T)
    found = rows.total(statistic, np.zeros((count, count + 2, len(means)))).transpose(2, 0, 1)
    upper, (signed, fourths) = found[:, :, :count], found[:, :, count:].transpose(2, 0, 1)
    products = np.triu(upper) + np.triu(upper, 1).swapaxes(1, 2)
    tails = np.stack([np.einsum("crr->cr", upper), signed, fourths], axis=1)
    counts = np.rint(sums[:, CONSTANT])
    return IndexMoments(counts, means[:, terms], means @ indices, products, tails)


def _residual_sums(indices: Floats, means: Floats, block: Block) -> Floats:
    """Give each cell's upper triangle of e e', and beside it the rest of its `power_sums`."""
    cells, count = block.levels[-1], len(indices)
    residuals = indices @ block.per_copy().values - means.take(cells, axis=1)
    sums = np.zeros((count, count + 2, means.shape[1]))
    for i, (own, total) in enumerate(zip(residuals, sums, strict=True)):
        squares = own * own
        columns = [squares, *(own * residuals[i + 1 :]), own * np.abs(own), squares * squares]
        add_by_code(total[i:], cells, columns if block.counts is None else columns * block.counts)
    return sums


class MomentEffects(NamedTuple):
    """The control mean and the effects, and the arms that were given the `pooled` variance."""

    inference: Inference
    stage: Stage
    pooled: list[int]


def effects_from_moments(bridge: Bridge, given: ArmMoments, variance: Variance) -> MomentEffects:
    """Difference the arms' mean indices m'b, whose variance is b'Cb / n."""
    stages, (_, counts, means, covariances) = index_stages(bridge, variance), given
    indices = np.concatenate([stage.values for stage in stages]).reshape(-1, means.shape[1])
    noises = indices @ covariances @ indices.T
    common = np.average(noises, axis=0, weights=counts - 1)
    small = (counts < min(_SMALL_SHARE * counts.max(), _ENOUGH_ROWS)) & variance.corrected
    pooled = np.flatnonzero(small & (noises[:, 0, 0] < common[0, 0])).tolist()
    noises[pooled] = common
    products, tails = noises * (counts - 1)[:, None, None], np.zeros((len(counts), 3, len(indices)))
    moments = IndexMoments(counts, means, means @ indices.T, products, tails)
    found = [moments.measured(stages)]
    if small.any() and bridge.outcome_range[0] == 0:
        found.append(_with_noise_by_mean(moments, small, common).measured(stages))
    estimate = variance.estimate(found[0].own)
    return MomentEffects(infer(bridge, found, variance, estimate), found[0].own, pooled)


def _with_noise_by_mean(moments: IndexMoments, small: Mask, pooled: Floats) -> IndexMoments:
    """Let a small arm's standard deviation grow with its mean, as a skewed outcome's does."""
    counts, means = moments.counts, moments.indices[:, 0]
    common = np.average(means, weights=counts)
    if not 0 < common < np.sqrt(pooled[0, 0]):
        return moments
    scaled = np.clip(means / common, 1, _MOST_SCALED)[:, None, None] ** 2 * pooled
    scaled *= (counts - 1)[:, None, None]
    larger = small & (scaled[:, 0, 0] > moments.products[:, 0, 0])
    return moments._replace(products=np.where(larger[:, None, None], scaled, moments.products))
