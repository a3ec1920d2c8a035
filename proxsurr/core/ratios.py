"""Ratios of estimates, tested by Fieller's method."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.estimate import Estimate
from proxsurr.core.inference import Inference
from proxsurr.core.inversion import Intervals, invert
from proxsurr.core.testing import Test

_FIRM_T_SQUARED = 10


def ratios(given: Inference, over: Positions, fieller: bool) -> Inference:
    """Divide the last values, one for each of `over`, by the values in those positions.

    The standard errors are the delta method's.
    """
    linear = _Ratios(given.estimate, given.estimate, over, np.eye(len(over)))
    estimate = replace(given.estimate.combine(linear.gradient), values=linear.best)
    tests = [replace(linear, test=test) for test in given.stretched] if fieller else []
    return Inference(estimate, tests, allowed_for_skew=fieller)


@dataclass(frozen=True, eq=False)
class _Ratios:
    """The test of `weights` @ ratios. A ratio is q where numerator - q * denominator is zero.

    A contrast of ratios with different denominators is no linear restriction. It is linearised
    where all of those are far from zero, and else not rejected.
    """

    test: Test
    estimate: Estimate
    over: Positions
    weights: Floats

    @property
    def best(self) -> Floats:
        return self.weights @ self._ratios(self.test.best)

    @property
    def gradient(self) -> Floats:
        """The ratios' derivatives by the values."""
        values, identity = self.estimate.values, np.eye(len(self.estimate.values))
        slopes = identity[-len(self.over) :] - self._ratios(values)[:, None] * identity[self.over]
        return slopes / values[self.over, None]

    def combine(self, weights: Floats) -> Test:
        return replace(self, weights=weights @ self.weights)

    def pvalues(self, weights: Floats, nulls: Floats) -> Floats:
        values, identity = self.estimate.values, np.eye(len(self.estimate.values))
        mixed = weights @ self.weights
        denominators = (mixed != 0) @ identity[self.over] > 0
        several = denominators.sum(axis=2) > 1
        exact = mixed @ identity[-len(self.over) :] - nulls[..., None] * denominators
        linear = np.where(several[..., None], mixed @ self.gradient, exact)
        found = self.test.pvalues(linear, several * (nulls - mixed @ self._ratios(values)))
        shaky = values**2 < _FIRM_T_SQUARED * self.estimate.errors**2
        return np.where((several & (denominators @ shaky)).any(axis=1), 1.0, found)

    def sets(self, alpha: float, hints: Floats) -> list[Intervals]:
        weights, finite = np.eye(len(self.weights))[:, None], np.isfinite(hints).all(axis=1)
        scales = np.ones(len(hints))
        scales[finite] = np.ptp(hints[finite], axis=1) / 2
        sets = invert(
            lambda which, nulls: self.pvalues(weights[which], nulls[:, None]),
            alpha,
            self.best,
            scales,
            hints,
        )
        # At zero the numerator stands alone, and has its exact degrees of freedom, not a bound.
        rejected = self.pvalues(weights, np.zeros((len(weights), 1))) < alpha
        given = zip(sets, self.best, rejected, strict=True)
        return [_short_of_zero(own, best) if cut else own for own, best, cut in given]

    def _ratios(self, values: Floats) -> Floats:
        return values[-len(self.over) :] / values[self.over]


def _short_of_zero(pieces: Intervals, best: float) -> Intervals:
    """End the piece that holds `best` just before zero, if it runs past that."""
    end = 1e-6 * best
    return tuple(
        ((end, high) if best > 0 else (low, end))
        if low < min(best, 0) and max(best, 0) < high and np.isfinite(low if best > 0 else high)
        else (low, high)
        for low, high in pieces
    )
