"""The effects on an index from each arm's moments, which is all that they need without covariates.

The moments are a user's own, or those of many groups from two passes over their rows.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arm_means import against_control, are_events, arms_meat, event_tails
from proxsurr.core.arrays import Floats, Mask, Positions, add_by_code, ratio
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.inference import Inference
from proxsurr.core.noise_models import HEAVY_KURTOSIS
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
_PER_RARITY, _BY_CHANCE = 6, 3
_TYPED = 0.01  # Moments may be rounded, or divided by n and not n - 1.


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
        two_valued = are_events(self.counts, self.indices, self.tails)
        sums = self.counts, self.products, self.tails
        meat = arms_meat(f"the {EXPERIMENTAL} sample", *sums, two_valued)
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
        return bool(counts.min() * EXACT_ROW > 1 and noisy and not lopsided and not constant)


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
    smaller = counts < _SMALL_SHARE * counts.max()
    small = smaller & (counts < _ENOUGH_ROWS) & variance.corrected
    pooled = np.flatnonzero(small & (noises[:, 0, 0] < common[0, 0])).tolist()
    left, unknown = (counts - 1)[:, None, None], np.zeros((len(counts), 3, len(indices)))
    own = IndexMoments(counts, means, means @ indices.T, noises * left, unknown)
    noises[pooled] = common
    found = [own._replace(products=noises * left).measured(stages)]
    tails = _event_tails(given, indices)
    if tails is None and (smaller.any() or _unlike_spreads(own)):
        tails = _likely_tails(given, indices[0], np.einsum("arr->ar", own.products))
    if tails is not None and variance.corrected:
        found.append(own._replace(tails=tails).measured(stages))
    each_set = [infer(bridge, [one], variance, variance.estimate(one.own)) for one in found]
    return MomentEffects(Inference.joined(each_set), found[0].own, pooled)


def _unlike_spreads(moments: IndexMoments) -> bool:
    """Say whether the arms' variances differ by more than normal rows' would by chance."""
    variances = moments.products[:, 0, 0] / (moments.counts - 1)
    by_chance = np.exp(_BY_CHANCE * np.sqrt(4 / moments.counts.min()))
    return bool(variances.max() > by_chance * variances.min())


def _are_dummies(given: ArmMoments) -> Mask:
    """Say which terms (k,) have the variance of a 0/1 column in every arm."""
    counts, shares = given.counts[:, None], given.means
    of_events = shares * (1 - shares) * counts / (counts - 1)
    return np.isclose(np.einsum("akk->ak", given.covariances), of_events, _TYPED, 0).all(axis=0)


def _event_tails(given: ArmMoments, indices: Floats) -> Floats | None:
    """Give the tails (arms, 3, r) of some indices (r, k), if the only term that varies is 0/1."""
    varying = given.covariances.any(axis=(0, 1))
    if varying.sum() != 1 or not _are_dummies(given)[varying].all():
        return None
    return event_tails(given.counts, given.means[:, varying], indices[:, varying][:, 0])


def _likely_tails(given: ArmMoments, index: Floats, squares: Floats) -> Floats | None:
    """Guess the tails (arms, 3, r) of indices with these sums of `squares` (arms, r).

    A term that is never negative, and whose variance is c times its squared mean, is skewed if
    c > 1. This takes it for rare events of exponential sizes, whose kurtosis is about 6 c. The
    term counts by the square of its share in the variance of the `index` (k,).
    """
    counts, variances = given.counts, np.einsum("akk->ak", given.covariances)
    flipped = _are_dummies(given) & (counts @ given.means > counts.sum() / 2)
    means = np.where(flipped, 1 - given.means, given.means)
    # No n rows without a negative value have a variance over n times their squared mean.
    possible = (means >= 0) & (variances <= (1 + _TYPED) * counts[:, None] * means**2)
    rarities = ratio(counts.sum() * counts @ variances, (counts @ means) ** 2, 0)
    shares = ratio(index**2 * (counts @ variances), squares[:, 0].sum(), 0)
    rarities *= possible.all(axis=0) * np.minimum(shares, 1) ** 2
    if (rarity := rarities[term := rarities.argmax()]) <= 1:
        return None
    signed = np.sign(index[term]) * (-1 if flipped[term] else 1) * rarity / (1 + rarity)
    fourth = _PER_RARITY * rarity * squares.sum(axis=0) / counts.sum()
    return np.stack([squares, signed * squares, fourth * squares], axis=1)
