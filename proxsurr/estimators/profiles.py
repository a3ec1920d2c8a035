"""The shape of the chance of treatment along one covariate: its jumps, and a long tail."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Positions, ratio
from proxsurr.core.association import PLAIN_BELOW, VARY_BELOW, association
from proxsurr.core.bins import AsinhBins
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.estimate import tail
from proxsurr.core.rank import orthonormal
from proxsurr.core.regression import residuals
from proxsurr.core.rows import Rows
from proxsurr.estimators.chances import logit_curve
from proxsurr.estimators.effect import EffectRegression

KNOT_SHARES = np.array([0.04, 0.2, 0.5, 0.8, 0.96])
# Bins of z in this unit are fine near the mean, where a few outliers leave all other rows.
_BINS, _UNIT = AsinhBins(width=0.01, per_side=700), 0.02
_SKEWED = 2  # The outer knots' distances from the median, over one another.
_SWAMPED = 2  # Their distance apart, which is 3.5 for a normal z, if outliers set the scale.
_ZOOMED_SD = 0.2  # Small enough that the covariate still counts as swamped.
_CLUMP_BINS, _EMPTY_BINS, _MOST_CODES = 5, 30, 4
_FAR = 3  # A gap of so many times the range of the other values sets a code apart.
_EVERYWHERE = -np.inf, np.inf
_ROUNDING = 1e-12
_TIED = 1e-6  # Whole numbers often tie, also once they are standardised and binned.
_FLAT_LOGIT = 1e-6  # A logit that bends less than this is a line, but for rounding.
_MOST_STEPS = 3
_JUMP_BELOW = 0.002  # The best of all steps gets this low by chance in about 5% of samples.


class Profile(NamedTuple):
    """Nonlinear terms in the covariate in one `column`, which is `standardised` (K,) to z.

    `knots` are the values of z at five quantiles. If z is skewed or has outliers, `scores` are the
    standard normal's values at the same quantiles, and the line through those points is a term
    that makes z about normal: for a lognormal covariate, it follows the logarithm. Values outside
    `ordinary` are far from all others, as codes for a missing value are. They count in no
    quantile, and have the score zero.

    Each of the `steps` is a threshold t, for the term 1(z > t). `plainly` says that the arms
    differ on one of those beyond doubt.
    """

    column: int
    standardised: Floats
    knots: Floats
    scores: Floats
    steps: Floats
    ordinary: tuple[float, float]
    plainly: bool = False

    @classmethod
    def of(
        cls, given: EffectRegression, column: int, standardised: Floats, outcome: Floats
    ) -> "Profile":
        """Pass over the rows for their sums in fine bins, and again to test any terms.

        A slight jump in the chance is hard to place, but matters where the `outcome` (K, 1) jumps.
        """
        rows, arms = given.rows, given.design.combination("arms")
        beyond = given.beyond_covariates(arms)
        left = beyond, given.solver.residuals(outcome)
        whitened = [own @ orthonormal(rows, own) * np.sqrt(rows.nobs) for own in left]
        summed = np.hstack([rows.constant, standardised[:, None], rows.raw(arms), *whitened])
        sums = rows.total(partial(_bin_sums, summed.T), np.zeros((summed.shape[1], _BINS.size)))
        if (closer := _zoomed(rows, standardised, *sums[:2])) is not None:
            return cls.of(given, column, closer, outcome)
        filled = np.flatnonzero(sums[0])
        weights, z = sums[0, filled], sums[1, filled] / sums[0, filled]
        edges = np.cumsum([arms.shape[1], whitened[0].shape[1]])
        members, of_arms, of_outcome = np.split(sums[2:, filled], edges)
        smooth = _smooth_terms(weights, z, members)
        in_chance = _jumps(weights, smooth, of_arms, [], _MOST_STEPS)
        jumps = np.array(_jumps(weights, smooth, of_outcome, in_chance, _MOST_STEPS), dtype=int)
        steps = _UNIT * _BINS.values((filled[jumps] + filled[jumps + 1]) / 2)
        used, ordinary = _without_codes(weights, z)
        found = cls(
            column, standardised, *_knots_and_scores(weights[used], z[used]), steps, ordinary
        )
        matters = bool(in_chance and _jumps(weights, smooth, of_outcome, [], 1))
        levels = [
            _JUMP_BELOW if jump in in_chance and not matters else VARY_BELOW for jump in jumps
        ]
        return found._confirmed(given, beyond, levels) if found.width else found

    @classmethod
    def of_quantiles(cls, rows: Rows, column: int, standardised: Floats) -> "Profile":
        """Pass over the rows for the knots and any scores alone, whatever the arms show."""
        summed = np.array([rows.constant[:, 0], standardised])
        sums = rows.total(partial(_bin_sums, summed), np.zeros((2, _BINS.size)))
        weights, totals = sums[:, sums[0] > 0]
        knots, scores = _knots_and_scores(weights, totals / weights)
        return cls(column, standardised, knots, scores, np.zeros(0), _EVERYWHERE)

    @property
    def skewed(self) -> bool:
        """Whether it has scores."""
        return len(self.scores) > 0

    @property
    def coded(self) -> bool:
        """Whether the arms differ along values that far codes hide."""
        return self.width > 0 and self.ordinary != _EVERYWHERE

    @property
    def width(self) -> int:
        """The number of its `terms`."""
        return self.skewed + len(self.steps)

    def terms(self, values: Floats) -> Floats:
        """Give a block's score, if it is skewed, and then whether it is past each step."""
        z = self.standardised @ values / values[CONSTANT]
        low, high = self.ordinary
        inside = (low < z) & (z < high)
        score = [np.interp(z, self.knots, self.scores) * inside] if self.skewed else []
        return np.vstack([*score, z > self.steps[:, None]]) * values[CONSTANT]

    def hinges(self, values: Floats) -> Floats:
        """Give a block's max(z - knot, 0) for each knot.

        A knot can be the greatest z, and a column of rounding would then pass for a term.
        """
        beyond = self.standardised @ values / values[CONSTANT] - self.knots[:, None]
        return np.where(beyond > _TIED, beyond, 0) * values[CONSTANT]

    def _confirmed(self, given: EffectRegression, beyond: Floats, levels: list[float]) -> "Profile":
        """Keep the terms that the arms differ on, by tests that allow for clusters."""
        within = given.within_strata(given.design.combination("arms"))
        linear = np.hstack([given.rows.constant, self.standardised[:, None], within, beyond])
        width = linear.shape[1] + self.width
        rows = given.rows.derived(partial(_beside, linear.T, self), width, width)
        edges = np.cumsum([2, within.shape[1], beyond.shape[1], self.skewed])
        line, within, beyond, score, steps = np.split(np.eye(width), edges, axis=1)
        scored = self.skewed and association(rows, rows.centred(score), within, VARY_BELOW)
        kept, plainly = [], False
        for step, level in zip(steps.T[:, :, None], levels, strict=True):
            left = residuals(rows, line, step)
            kept.append(association(rows, left, beyond, level))
            if kept[-1]:
                plainly = plainly or association(rows, left, beyond, PLAIN_BELOW)
                line = np.hstack([line, step])
        scores = self.scores if scored else self.scores[:0]
        return self._replace(scores=scores, steps=self.steps[np.flatnonzero(kept)], plainly=plainly)


def _zoomed(rows: Rows, standardised: Floats, weights: Floats, totals: Floats) -> Floats | None:
    """Standardise again on a clump of bins, if far codes squeeze most other values into it."""
    distances = np.abs(np.arange(len(weights)) - weights.argmax())
    clump = distances <= _CLUMP_BINS
    share, apart = weights @ clump / weights.sum(), weights[~clump]
    # The other rows will share the outermost bins, which loses nothing if they are few or codes.
    others = share > np.ptp(KNOT_SHARES) or np.count_nonzero(apart) <= _MOST_CODES
    # Two clumps with half the rows each would take turns for ever.
    if share < 0.5 + _TIED or not others or weights[~clump & (distances <= _EMPTY_BINS)].any():
        return None
    centred = standardised - rows.constant[:, 0] * (totals @ clump) / (weights @ clump)
    ends = _UNIT * _BINS.values(weights.argmax() + np.array([-1, 1]) * (_CLUMP_BINS + 1))
    squares = rows.total(partial(_squares_within, centred, np.ptp(ends)), np.zeros(1))
    spread = np.sqrt(squares[0] / (weights @ clump))
    rounding = _ROUNDING * (1 + abs(standardised[CONSTANT]))
    return centred * _ZOOMED_SD / spread if spread > rounding else None


def _squares_within(centred: Floats, reach: float, block: Block) -> Floats:
    values = centred @ block.values
    return np.sum(values[np.abs(values) < reach * block.values[CONSTANT]] ** 2, keepdims=True)


def _knots_and_scores(weights: Floats, z: Floats) -> tuple[Floats, Floats]:
    """Give a profile's knots and any scores, from the bins' weights and means of z."""
    shares = weights / weights.sum()
    bins = _bins_of_knots(np.cumsum(shares))
    knots = z[bins].mean(axis=0)
    # A value that many rows share gets the quantile of the middle one of them.
    quantiles = (np.cumsum(shares) - shares / 2)[bins].mean(axis=0)
    skewed = len(z) > 2 and _are_skewed(knots)
    knots, first = np.unique(knots, return_index=True)
    return knots, scipy.special.ndtri(quantiles[first]) if skewed else np.zeros(0)


def _bins_of_knots(reached: Floats) -> Positions:
    """Give two bins (2, knots) whose mean is each knot, from the bins' cumulative shares.

    They differ only for a median that falls between two bins. Any other such knot takes the bin
    nearer the middle, so that z and -z have the same knots.
    """
    inwards = np.sign(0.5 - KNOT_SHARES)
    nudges = [np.where(inwards == 0, side, inwards) for side in (-1, 1)]
    return np.searchsorted(reached, KNOT_SHARES + _TIED * np.array(nudges))


def _are_skewed(knots: Floats) -> bool:
    """Say whether the outer knots are lopsided around the median, or squeezed by outliers."""
    below, above = np.diff(knots[[0, 2, -1]])
    lopsided = max(below, above) > (_SKEWED + _TIED) * min(below, above)
    return bool(lopsided or 0 < below + above < _SWAMPED - _TIED)


def _without_codes(weights: Floats, z: Floats) -> tuple[slice, tuple[float, float]]:
    """Set aside the few bins at either end that are far from all others, as codes are.

    Returns the bins that are left, and a range of z that holds them and no code.
    """
    ends = min(_MOST_CODES, (len(z) - 2) // 2)
    reach = (_FAR + _TIED) * (z[-1 - ends] - z[ends])
    far = np.flatnonzero(np.diff(z) > reach)
    first, last = 1 + far[far < ends].max(initial=-1), far[far > ends].min(initial=len(z) - 1)
    # Zeros far below all other values are no code, if they are most of the rows.
    if weights[first : last + 1].sum() <= weights.sum() / 2 or not 2 <= last - first < len(z) - 1:
        return slice(None), _EVERYWHERE
    return slice(first, last + 1), (z[first] - reach / 2, z[last] + reach / 2)


def _smooth_terms(weights: Floats, z: Floats, members: Floats) -> Floats:
    """Give a constant, z, and the logit in z of each arm with these sums: (2 + arms, bins)."""
    lines = [logit_curve(np.array([weights, weights * z, own]), 1) for own in members]
    logits = [scipy.special.expit(level + slope * z) for level, slope in lines]
    return np.array([np.ones(len(z)), z, *logits])


def _jumps(weights: Floats, smooth: Floats, sums: Floats, known: list[int], most: int) -> list[int]:
    """Add to some `known` jumps, one at a time, the bins after which a step explains most.

    `sums` (a, bins) are those of whitened residuals r, scaled so that a term of unit norm explains
    a chi^2(a) of them by chance. A step s does so with (s'r)^2 / s's, where both are less their fit
    on some `smooth` terms (k, bins) and the earlier steps. With few bins, several steps explain the
    same, and the one that would explain most by itself is taken.
    """
    roots, shares = np.sqrt(weights), np.cumsum(weights)[:-1] / weights.sum()
    inner = (shares > KNOT_SHARES[0] + _TIED) & (shares < KNOT_SHARES[-1] - _TIED)
    alone = ratio(np.sum(np.cumsum(sums, axis=1)[:, :-1] ** 2, axis=0), shares * (1 - shares), 0)
    jumps, curves = list(known), scipy.linalg.orth((smooth * roots).T, _FLAT_LOGIT).T
    for _ in range(most if inner.any() and len(sums) else 0):
        steps = (roots * (np.arange(len(roots)) > jump) for jump in jumps)
        basis = scipy.linalg.orth(np.vstack([curves, *steps]).T).T
        left = sums - (sums / roots) @ basis.T @ basis * roots
        totals, fitted = (np.cumsum(own, axis=1)[:, :-1] for own in (left, basis * roots))
        norms = np.cumsum(weights)[:-1] - np.sum(fitted**2, axis=0)
        explained = ratio(np.sum(totals**2, axis=0), norms * (norms > 1e-9 * weights.sum()), 0)
        tied = inner & (explained >= (1 - _TIED) * explained[inner].max())
        best = int(np.argmax(np.where(tied, alone, -1)))
        if tail(explained[best], len(sums), np.inf) >= _JUMP_BELOW:
            break
        jumps.append(best)
    return jumps


def _bin_sums(summed: Floats, block: Block) -> Floats:
    """Sum some combinations, the constant and z first, in the bins of z."""
    root, columns = block.values[CONSTANT], summed @ block.values
    return _BINS.sums(columns[1] / root / _UNIT, columns * root)


def _beside(linear: Floats, profile: Profile, block: Block) -> Floats:
    return np.vstack([linear @ block.values, profile.terms(block.values)])
