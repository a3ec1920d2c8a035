"""The shape of the chance of treatment along one covariate: its jumps, and a long tail."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Positions, ratio
from proxsurr.core.association import CLEAR_BELOW, VARY_BELOW, association
from proxsurr.core.bins import AsinhBins
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.estimate import tail
from proxsurr.core.rank import orthonormal
from proxsurr.core.regression import residuals
from proxsurr.estimators.chances import logit_curve
from proxsurr.estimators.effect import EffectRegression

KNOT_SHARES = np.array([0.04, 0.2, 0.5, 0.8, 0.96])
_BINS = AsinhBins(width=0.01, per_side=300)
_SKEWED = 2  # The outer knots' distances from the median, over one another.
_MOST_STEPS = 3


class Profile(NamedTuple):
    """A covariate, in a `column` and `standardised` (K,) to z, with `knots` at its quantiles.

    If it is skewed, `scores` are the normal quantiles there. Joined by lines, they follow the
    logarithm, or whatever else makes it symmetric. The chance seems to jump at the `steps`.
    """

    column: int
    standardised: Floats
    knots: Floats
    scores: Floats
    steps: Floats

    @classmethod
    def of(cls, given: EffectRegression, column: int, standardised: Floats) -> "Profile":
        """Pass over the rows for their sums in fine bins, and again to test any terms."""
        rows, arms = given.rows, given.design.combination("arms")
        beyond = given.beyond_covariates(arms)
        whitened = beyond @ orthonormal(rows, beyond) * np.sqrt(rows.nobs)
        summed = np.hstack([rows.constant, standardised[:, None], rows.raw(arms), whitened])
        sums = rows.total(partial(_bin_sums, summed.T), np.zeros((summed.shape[1], _BINS.size)))
        filled = np.flatnonzero(sums[0])
        weights, z = sums[0, filled], sums[1, filled] / sums[0, filled]
        reached = np.cumsum(weights) / weights.sum()
        at = np.searchsorted(reached, KNOT_SHARES + 1e-9)
        below, above = np.diff(z[at[[0, 2, -1]]])
        skewed = len(filled) > 2 and max(below, above) > _SKEWED * min(below, above)
        at = np.unique(at)
        scores = scipy.special.ndtri(reached[at] - weights[at] / weights.sum() / 2)
        members, left = np.split(sums[2:, filled], [arms.shape[1]])
        lines = [logit_curve(np.array([weights, weights * z, own]), 1) for own in members]
        logits = [scipy.special.expit(level + slope * z) for level, slope in lines]
        jumps = _jumps(weights, np.array([np.ones(len(z)), z, *logits]), left)
        steps = _BINS.values((filled[jumps] + filled[jumps + 1]) / 2)
        found = cls(column, standardised, z[at], scores if skewed else scores[:0], steps)
        return found._confirmed(given, beyond) if found.width else found

    @property
    def skewed(self) -> bool:
        """Whether it has scores."""
        return len(self.scores) > 0

    @property
    def width(self) -> int:
        """The number of its `terms`."""
        return self.skewed + len(self.steps)

    def terms(self, values: Floats) -> Floats:
        """Give a block's score, if it is skewed, and then whether it is past each step."""
        z = self.standardised @ values / values[CONSTANT]
        score = [np.interp(z, self.knots, self.scores)] if self.skewed else []
        return np.vstack([*score, z > self.steps[:, None]]) * values[CONSTANT]

    def _confirmed(self, given: EffectRegression, beyond: Floats) -> "Profile":
        """Keep the terms that the arms differ on, by a test that allows for clusters."""
        within = given.within_strata(given.design.combination("arms"))
        linear = np.hstack([given.rows.constant, self.standardised[:, None], within, beyond])
        width = linear.shape[1] + self.width
        rows = given.rows.derived(partial(_beside, linear.T, self), width, width)
        edges = np.cumsum([2, within.shape[1], beyond.shape[1], self.skewed])
        line, within, beyond, score, steps = np.split(np.eye(width), edges, axis=1)
        scored = self.skewed and association(rows, rows.centred(score), within, VARY_BELOW)
        stepped = len(self.steps) > 0 and association(
            rows, residuals(rows, line, steps), beyond, CLEAR_BELOW
        )
        return self._replace(
            scores=self.scores if scored else self.scores[:0],
            steps=self.steps if stepped else self.steps[:0],
        )


def _jumps(weights: Floats, smooth: Floats, arms: Floats) -> Positions:
    """Choose, one at a time, the bins after which a step explains most of the arms.

    `arms` (a, bins) has the sums of their whitened residuals, scaled so that a term of unit norm
    explains a chi^2(a) of them by chance. A step s does so with (s'r)^2 / s's, where both are less
    their fit on some `smooth` terms (k, bins) and the earlier steps.
    """
    roots, shares = np.sqrt(weights), np.cumsum(weights)[:-1] / weights.sum()
    inner = (shares > KNOT_SHARES[0]) & (shares < KNOT_SHARES[-1])
    terms = list(roots * smooth)
    jumps: list[int] = []
    while inner.any() and len(jumps) < _MOST_STEPS:
        basis = scipy.linalg.orth(np.transpose(terms)).T
        left = arms - (arms / roots) @ basis.T @ basis * roots
        sums, fitted = (np.cumsum(own, axis=1)[:, :-1] for own in (left, basis * roots))
        norms = np.cumsum(weights)[:-1] - np.sum(fitted**2, axis=0)
        explained = ratio(np.sum(sums**2, axis=0), norms * (norms > 1e-9 * weights.sum()), 0)
        best = int(np.argmax(explained * inner))
        if tail(explained[best], len(arms), np.inf) >= CLEAR_BELOW:
            break
        jumps.append(best)
        terms.append(roots * (np.arange(len(roots)) > best))
    return np.array(jumps, dtype=int)


def _bin_sums(summed: Floats, block: Block) -> Floats:
    """Sum some combinations, the constant and z first, in the bins of z."""
    root, columns = block.values[CONSTANT], summed @ block.values
    return _BINS.sums(columns[1] / root, columns * root)


def _beside(linear: Floats, profile: Profile, block: Block) -> Floats:
    return np.vstack([linear @ block.values, profile.terms(block.values)])
