"""Sampling weights that are heavy on the quiet rows, as where all buyers are kept and few others.

The floors take a heavy row to be as noisy as any other. Where the rows show that it is not, the
noise and the tails are those of w e, which is what a weighted sum adds up.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.plan import Plan
from proxsurr.core.rows import Rows
from proxsurr.core.tails import Tails, power_sums

_BY_CHANCE = 5  # Heavy rows that merely lack their tail seldom reach this t.
_EVENTS = 12  # Enough for a rare event of three times the size of those seen.
_MARKED = 0.8, 0.95  # Squared correlations.
# In standard deviations: more than a slightly negative fit gives a zero, and more than rounding.
_IN_TAIL, _ABOVE_LEAST = 0.05, 1e-6


class QuietWeights(NamedTuple):
    """The `trust` (r,), from 0 to 1, that r residuals e are smaller where the weight w is larger.

    `noise` is sum(w^2 e^2) / sum(w^2), and `tails` are those of w e.
    """

    trust: Floats
    noise: Floats
    tails: Tails

    @classmethod
    def of(cls, rows: Rows, plan: Plan, noise: Floats, tails: Tails) -> QuietWeights:
        """Pass twice over the rows of a regression with the population's `noise` and `tails`.

        The trust comes from the correlation of w^2 and |e|. Heavy rows may only lack a rare event,
        so a dozen of them get the tail's mean e^2. They need none if the weights single out the
        rows in the tail, or those above the least outcome: the sample was drawn on the outcome.
        """
        sides, count = np.copysign(1, tails.asymmetry), len(noise)
        scales = ratio(sides, np.sqrt(noise), 0)[:, None]
        fitted = plan.fitted if len(plan.fitted) else 0
        outcomes = rows.raw((plan.residuals + fitted).T).T * scales
        shown = rows.derived(partial(_beside_constant, outcomes), 1 + count, 0)
        outcomes[:, CONSTANT] -= shown.extremes(1 + np.arange(count))[0]
        statistic = partial(_sums, plan.residuals * scales, outcomes, rows.total_weight / rows.nobs)
        means = rows.total(statistic, np.zeros((13, count))) / rows.nobs
        (w2, w4, square, of_tail), plain, with_w2, powers = np.split(means, [4, 7, 10])
        spreads = np.maximum(w4 - w2**2, 0) * (np.vstack([square, plain[1:]]) - plain**2)
        by_size, *by_mark = ratio(np.minimum(with_w2 - w2 * plain, 0) ** 2, spreads, 0)

        units = rows.nobs if rows.cluster_labels is None else len(rows.cluster_labels)
        trust = np.maximum(1 - ratio(np.full(count, _BY_CHANCE**2), units * by_size), 0)
        events = np.interp(np.max(by_mark, axis=0), _MARKED, [_EVENTS, 0])
        event = w4 / w2 * ratio(of_tail, plain[1], 0)
        second, signed, fourth = powers + events / rows.nobs * event ** [[1], [1], [2]]
        own = Tails.of(w2[0] ** 2 / w4[0], np.array([second, signed * sides, fourth]), rows.nobs)
        return cls(trust * (second < w2), noise * second / w2, own)

    def adjusted(self, noise: Floats, tails: Tails) -> tuple[Floats, Tails]:
        """Move the population's noise and tails towards these, as far as the trust goes."""

        def between(theirs: Floats, ours: Floats) -> Floats:
            return theirs ** (1 - self.trust) * ours**self.trust

        asymmetry = tails.asymmetry + self.trust * (self.tails.asymmetry - tails.asymmetry)
        kurtosis = between(tails.kurtosis, self.tails.kurtosis)
        return between(noise, self.noise), Tails(kurtosis, asymmetry, tails.units)


def _beside_constant(outcomes: Floats, block: Block) -> Floats:
    return np.vstack([block.values[CONSTANT], outcomes @ block.values])


def _sums(residuals: Floats, outcomes: Floats, mean_weight: float, block: Block) -> Floats:
    """Give sums (13, r) for residuals e of variance one, and outcomes y whose least is zero.

    With I marking the tail of e, they are of w^2, w^4, e^2 and e^2 I; of |e|, I and 1(y > 0); of
    those three times w^2; and the `power_sums` of w e.
    """
    assert block.weights is not None
    e = residuals @ block.per_copy().values / np.sqrt(block.weights)
    y, w = outcomes @ block.values / block.values[CONSTANT], block.weights / mean_weight
    marks = np.array([np.abs(e), e > _IN_TAIL, y > _ABOVE_LEAST])
    of_weights = np.outer([block.copies @ w**2, block.copies @ w**4], np.ones(len(e)))
    squares = np.array([e**2, e**2 * marks[1]]) @ block.copies
    of_marks = marks @ block.copies, marks @ (block.copies * w**2)
    return np.vstack([of_weights, squares, *of_marks, power_sums(w * e, block.counts)])
