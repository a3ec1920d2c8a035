"""The power of a planned experiment, and the floor that the index's own error sets.

An estimate of the effect d has the variance v / n + (r d)^2. The first part is the experiment's,
with v = s1 / p + s0 / (1 - p) for the index's variance s in each arm and the treated share p. The
second is l'Vl, for the bridge's covariance V and the gaps l in its terms that make up the effect.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from proxsurr.analysis.rehearsal import Rehearsal, Spread, rehearse
from proxsurr.core.arrays import Floats, ratio
from proxsurr.core.bins import AsinhBins
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.cached import cached_property
from proxsurr.core.estimate import critical_value
from proxsurr.core.regression import residuals
from proxsurr.core.rounding import negligible
from proxsurr.core.sandwich import welch
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.bridge import Bridge
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.index_values import index_combination, index_terms, with_index
from proxsurr.formula.design import Design

_BINS = AsinhBins(width=0.05, per_side=150)
_MANY = 1e16  # With so many rows, the normal formula holds.
_CLEAR_EFFECT = 2  # With a smaller t, the direction of a pilot's effect is mostly noise.


class Pilot(NamedTuple):
    """The index's spread in a `control` and a `treated` row, and r, its `relative_error`.

    That rests on the pilot's own gaps between the arms if it is `from_arms`. The floors for long
    tails widen the test but add no noise, so `relative_noise` is r without them. r has `df` degrees
    of freedom.
    """

    control: Spread
    treated: Spread
    relative_error: float
    relative_noise: float
    df: float
    from_arms: bool


@dataclass(frozen=True)
class PlannedExperiment:
    """An experiment like the `pilot`, with this `treated_share` and a two-sided test."""

    pilot: Pilot
    treated_share: float
    alpha: float

    def error(self, effect: float, rows: float) -> float:
        """Give the standard error."""
        return float(np.hypot(self.experiment_error(rows), self.pilot.relative_error * effect))

    def experiment_error(self, rows: float) -> float:
        """Give the experiment's part of it."""
        pilot, share = self.pilot, self.treated_share
        return float(
            np.sqrt((pilot.treated.variance / share + pilot.control.variance / (1 - share)) / rows)
        )

    def power(self, effect: float, rows: float) -> float:
        """Give the chance of a rejection, over the errors of the experiment and of the index.

        The variance v that the floors add to the index comes from rare rows. So the index is mostly
        too flat, by exp(-v / 2): the median of a lognormal with mean one.
        """
        noise = self.pilot.relative_noise
        typical = effect * np.exp((noise**2 - self.pilot.relative_error**2) / 2)
        return self._power(typical, noise * abs(typical), rows)

    def power_range(self, effect: float, rows: float) -> tuple[float, float]:
        """Give the power if the effect over the noise is two standard errors lower, or higher.

        That ratio errs by the index's scale and by the pilot's standard deviations.
        """
        of_pilot = (self.pilot.control.relative_error + self.pilot.treated.relative_error) / 2
        margin = 2 * np.hypot(self.pilot.relative_noise, of_pilot)
        found = [self._power(effect * np.exp(side), 0, rows) for side in (-margin, margin)]
        found.append(self.power(effect, rows))
        return min(found), max(found)

    def detectable(self, power: float, rows: float, sign: float = 1) -> float:
        """Give the smallest size of effect that has some power, which is infinite if none has."""
        unit = self.experiment_error(rows)
        return unit * _first_reaching(lambda size: self.power(sign * size * unit, rows), power)

    def rows_needed(self, power: float, effect: float) -> float:
        """Give the rows that have some power, with at least two in each arm."""
        if np.isnan(effect):
            return np.nan
        # But for long tails, power rests on effect * sqrt(rows) alone.
        with np.errstate(divide="ignore", over="ignore"):
            normal = _MANY * np.divide(self.detectable(power, _MANY, np.sign(effect)), effect) ** 2
        fewest = 2 / min(self.treated_share, 1 - self.treated_share)
        if normal >= _MANY:
            return float(np.ceil(normal))

        def excess(rows: float) -> float:
            return self.power(effect, rows) - power

        low = high = max(normal, fewest)
        while excess(high) < 0:
            low, high = high, 2 * high
        while excess(low) >= 0:
            if low == fewest:
                return float(np.ceil(fewest))
            low, high = max(low / 2, fewest), low
        return float(np.ceil(scipy.optimize.brentq(excess, low, high, xtol=1e-3)))

    def _power(self, effect: float, of_index: float, rows: float) -> float:
        """Interpolate between the rehearsals at two sizes, so that their noise makes no jumps."""
        doublings, share = divmod(np.log2(rows), 1)
        if self._rehearsal(2**doublings) is None:
            return self._rejects(effect, of_index, rows, 2**doublings)
        below, above = (
            self._rejects(effect, of_index, rows, 2 ** (doublings + step)) for step in (0, 1)
        )
        return float(below + share * (above - below))

    def _rejects(self, effect: float, of_index: float, rows: float, rehearsed: float) -> float:
        """Give the power with the tails of so many `rehearsed` rows, and the index's noise.

        The standard error grows with the estimate, which must so exceed c e / sqrt(1 - (c r)^2),
        for the critical value c and the experiment's error e.
        """
        draws, relative = self._rehearsal(rehearsed), self.pilot.relative_error
        own = self.experiment_error(rows)
        spread = np.hypot(own, of_index)
        if draws is None:
            draws = Rehearsal(np.zeros(1), np.square([own]), np.array([np.inf]), np.zeros((2, 1)))
        else:  # A trace of noise keeps the power continuous in the effect.
            draws, spread = draws.scaled(own**2), max(of_index, spread / 100)
        critical = self._critical(draws, effect)
        # A positive estimate is tested against a null below it, and a negative one the reverse.
        variances = draws.variances + draws.skews
        needed = critical * np.sqrt(ratio(variances, 1 - (critical * relative) ** 2, np.inf))
        estimates = np.outer([1, -1], effect + draws.errors)
        return float(scipy.special.ndtr((estimates - needed) / spread).sum(axis=0).mean())

    def _critical(self, draws: Rehearsal, effect: float) -> Floats:
        """Give c, with the degrees of freedom of both samples at an estimate of this size."""
        of_index = (self.pilot.relative_error * effect) ** 2, max(self.pilot.df, 1)
        variances, dfs = (
            np.array(np.broadcast_arrays(*both))
            for both in zip((draws.variances, draws.dfs), of_index, strict=True)
        )
        return critical_value(self.alpha, welch(variances, variances * np.sqrt(2 / dfs)))

    def _rehearsal(self, rows: float) -> Rehearsal | None:
        if rows not in self._rehearsals:
            counts = np.maximum(
                np.rint(rows * np.array([1 - self.treated_share, self.treated_share])), 2
            )
            self._rehearsals[rows] = rehearse([self.pilot.control, self.pilot.treated], counts)
        return self._rehearsals[rows]

    @cached_property
    def _rehearsals(self) -> dict[float, Rehearsal | None]:
        return {}


def read_pilot(bridge: Bridge, design: Design, arm: int | None) -> Pilot:
    """Measure a pilot whose design has "covariates", and any arms, of which one is planned."""
    design = with_index(design, bridge.family, bridge.coefficients.values)
    rows, index = design.rows, index_combination(design, bridge.coefficients.values)
    terms = rows.combination(index_terms(design))
    covariates = np.hstack([rows.constant, design.combination("covariates")])
    members, regression = rows.constant, None
    if arm is not None:
        regression, treated = EffectRegression(design, "regression"), design.combination("arms")
        members = np.column_stack([rows.constant[:, 0] - treated.sum(axis=1), treated[:, arm]])
        covariates = np.hstack([covariates, design.combination("effect")])
    left = residuals(rows, covariates, index)
    if np.linalg.norm(rows.factor @ left) <= negligible(rows.factor @ index)[0]:
        raise ProxsurrError(
            f"The index does not vary in {rows.label}, beyond any covariates, so it says nothing "
            "of an experiment's noise. Use more rows, and keep the surrogates out of covariates=."
        )
    counts, weights, squares = rows.total(
        partial(_arm_sums, members.T, left.T), np.zeros((3, members.shape[1]))
    )
    variances = squares / weights**2 * counts**2 / (counts - 1)
    scaled = left.T * np.sqrt(rows.nobs / squares.sum())
    bins = rows.total(partial(_bin_sums, members.T, scaled), np.zeros((len(counts), 2, _BINS.size)))
    spreads = [
        Spread.of(own[0], own[1], variance) for own, variance in zip(bins, variances, strict=True)
    ]
    # The index goes with its terms, since a nonlinear one is not their sum times the coefficients.
    moved, from_arms = np.hstack([terms, index]), False
    if regression is not None and arm is not None:
        gaps = regression.values(moved)[1 + arm]
        from_arms = bool(abs(gaps[-1]) >= _CLEAR_EFFECT * np.sqrt(variances @ (1 / counts)))
    if not from_arms:
        gaps = _natural_gaps(bridge, design, moved)
    effect = bridge.variance.estimate(bridge.coefficients.combine(gaps[None, :-1] / gaps[-1]))
    error, raised = effect.errors[0], effect.sandwich.raised[0] if effect.sandwich else 0
    noise = np.sqrt(max(error**2 - raised, 0))
    return Pilot(spreads[0], spreads[-1], error, noise, effect.dfs[0], from_arms)


def _natural_gaps(bridge: Bridge, design: Design, moved: Floats) -> Floats:
    """Move some columns as they covary with the index, while the proxies and covariates stay."""
    rows, shared = design.rows, design["shared"]
    own = rows.combination(shared, bridge.coefficients.values[: len(shared), None])
    fixed = np.hstack([rows.constant, design.combination("covariates", "proxies")])
    return (rows.factor @ moved).T @ (rows.factor @ residuals(rows, fixed, own))[:, 0]


def _arm_sums(members: Floats, residual: Floats, block: Block) -> Floats:
    """Give each arm's rows, their weight, and the sum of the squares of weight times residual."""
    root = block.values[CONSTANT]
    squares = (residual[0] @ block.values * root) ** 2 / block.copies
    return np.array([block.copies, root**2, squares]) @ np.rint(members @ block.values / root).T


def _bin_sums(members: Floats, residual: Floats, block: Block) -> Floats:
    """Give each arm's rows and their sum of z, weight times residual, in bins of asinh(z)."""
    root = block.values[CONSTANT]
    z = residual[0] @ block.values * root / block.copies
    by_arm = np.rint(members @ block.values / root) * block.copies
    sums = _BINS.sums(z, (column for own in by_arm for column in (own, own * z)))
    return sums.reshape(len(by_arm), 2, _BINS.size)


def _first_reaching(function: Callable[[float], float], level: float) -> float:
    """Give the least positive argument at which a function that starts below a level reaches it."""
    for upper in 2.0 ** np.arange(30):
        if function(upper) >= level:
            return float(scipy.optimize.brentq(lambda x: function(x) - level, 0, upper))
    return np.inf
