"""The effects on an index from each arm's moments, which is all that they need without covariates.

Two passes over the rows give those of many groups at once.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arm_means import against_control, arms_meat
from proxsurr.core.arrays import Floats, Positions, add_by_code, ratio
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.events import are_events
from proxsurr.core.noise_laws import HEAVY_KURTOSIS
from proxsurr.core.stage import Stage, each
from proxsurr.core.survey import EXACT_ROW
from proxsurr.estimators.bridge import Bridge
from proxsurr.estimators.index_values import index_combination, index_terms, with_index
from proxsurr.estimators.measured import Measured
from proxsurr.formula.design import Design
from proxsurr.formula.frames import EXPERIMENTAL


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
        # A nonlinear index has each term times its slope, as the intercept's column shows.
        terms = ratio(self.terms, self.terms[:, :1], 0)
        constant = (np.abs(terms - terms[0]) <= 1e-12 * np.abs(terms[0])).all(axis=0).sum() > 1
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
