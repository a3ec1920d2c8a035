"""Sampling weights that are heavy on the quiet rows, as where all buyers are kept and few others.

The floors take a heavy row to be as noisy as any other. Where the rows show that it is not, the
noise and the tails are those of w e, which is what a weighted sum adds up.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.blocks import Block
from proxsurr.core.rows import Rows
from proxsurr.core.shape import Tails, power_sums

_BY_CHANCE = 5  # Heavy rows that merely lack their tail seldom reach this t.


class QuietWeights(NamedTuple):
    """The `trust` (r,), from 0 to 1, that r residuals e are smaller where the weight w is larger.

    `noise` is sum(w^2 e^2) / sum(w^2), and `tails` are those of w e.
    """

    trust: Floats
    noise: Floats
    tails: Tails

    @classmethod
    def of(cls, rows: Rows, residuals: Floats) -> QuietWeights:
        """Pass over the rows for the correlation of w^2 and |e|, for `residuals` (r, K)."""
        statistic = partial(_sums, residuals, rows.total_weight / rows.nobs)
        means = rows.total(statistic, np.zeros((8, len(residuals)))) / rows.nobs
        w2, w4, size, square, product, *powers = means
        spreads = np.maximum(w4 - w2**2, 0) * np.maximum(square - size**2, 0)
        units = rows.nobs if rows.cluster_labels is None else len(rows.cluster_labels)
        t_squared = units * ratio(np.minimum(product - w2 * size, 0) ** 2, spreads, 0)
        trust = np.maximum(1 - ratio(np.full(len(w2), _BY_CHANCE**2), t_squared), 0)
        tails = Tails.of(w2[0] ** 2 / w4[0], np.array(powers), rows.nobs)
        return cls(trust, powers[0] / w2, tails)

    def adjusted(self, noise: Floats, tails: Tails) -> tuple[Floats, Tails]:
        """Move the population's noise and tails towards these, as far as the trust goes."""

        def between(theirs: Floats, ours: Floats) -> Floats:
            return theirs ** (1 - self.trust) * ours**self.trust

        asymmetry = tails.asymmetry + self.trust * (self.tails.asymmetry - tails.asymmetry)
        kurtosis = between(tails.kurtosis, self.tails.kurtosis)
        return between(noise, self.noise), Tails(kurtosis, asymmetry, tails.units)


def _sums(residuals: Floats, mean_weight: float, block: Block) -> Floats:
    """Give the sums (8, r) of w^2, w^4, |e|, e^2, w^2 |e|, and the `power_sums` of w e."""
    assert block.weights is not None
    e = residuals @ block.per_copy().values / np.sqrt(block.weights)
    w, sizes = block.weights / mean_weight, np.abs(e)
    of_weights = np.outer([block.copies @ w**2, block.copies @ w**4], np.ones(len(e)))
    of_sizes = [own @ block.copies for own in (sizes, sizes**2, sizes * w**2)]
    return np.vstack([of_weights, of_sizes, power_sums(w * e, block.counts)])
