"""What a pilot and an index say of a planned experiment's noise."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.analysis.planned_covariates import PlannedCovariates
from proxsurr.analysis.rehearsal import Spread
from proxsurr.core.arrays import Floats
from proxsurr.core.bins import AsinhBins
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.estimate import critical_of_sum, critical_value
from proxsurr.core.family import GAUSSIAN, NONLINEAR
from proxsurr.core.inference import Inference
from proxsurr.core.inversion import first_reaching
from proxsurr.core.meat import Meat, Source
from proxsurr.core.rank import orthonormal
from proxsurr.core.regression import residuals
from proxsurr.core.rounding import negligible
from proxsurr.core.stage import Stage, each
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.bridge import Bridge
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.index_values import index_combination, index_terms, with_index
from proxsurr.formula.design import Design

_BINS = AsinhBins(width=0.05, per_side=150)
_NEARLY = 0.99
_ENDLESS = 1e4  # An effect of so many times the experiment's error leaves only the index's.
_CLEAR_EFFECT = 2  # With a smaller t, the direction of a pilot's effect is mostly noise.


class GapNoise(NamedTuple):
    """What the noise in an experiment's gaps does to the index's part of its variance.

    For an estimate that is off by x, that part is (r d + along x + across e z)^2 + rest e^2, where
    z is standard normal and e the experiment's own error. It matters if the index is weak.
    """

    along: float
    across: float
    rest: float

    @classmethod
    def of(cls, coefficients: Stage, gaps: Floats, left: Floats, relative: float) -> GapNoise:
        """Take the bridge's k `coefficients`, whose error is scaled to r along some `gaps` (k,).

        `left` (any, k + 1) is a factor of the terms and then the index, beyond the covariates.
        """
        if not relative > 0:
            return cls(0, 0, 0)
        terms, index = np.split(left / np.linalg.norm(left[:, -1]), [-1], axis=1)
        # The floors differ by direction, so only the plain covariance is one matrix for all.
        plain = Variance("HC0").estimate(coefficients.combine(np.vstack([gaps, terms]))).covariance
        scaled = plain * relative**2 / plain[0, 0]
        moved = scaled[1:, 0] / relative
        along = float(moved @ index[:, 0])
        rest = np.trace(scaled[1:, 1:]) - moved @ moved
        return cls(along, float(np.linalg.norm(moved - along * index[:, 0])), max(rest, 0))


class Pilot(NamedTuple):
    """The index's spread in a `control` and a `treated` row, and r, its `relative_error`.

    That rests on the pilot's own gaps between the arms if it is `from_arms`. The floors for long
    tails widen the test but add no noise, so `relative_noise` is r without them. r has `df` degrees
    of freedom. The test of zero acts as if r were `relative_margin`, for the index's skew and any
    weak proxies. The index has the bridge's `family`, and this `mean`. The experiment may
    adjust for `covariates`.
    """

    control: Spread
    treated: Spread
    relative_error: float
    relative_noise: float
    relative_margin: float
    df: float
    from_arms: bool
    gap_noise: GapNoise
    family: str
    mean: float
    covariates: PlannedCovariates | None

    @property
    def keeps_spread(self) -> bool:
        """Whether the treated arm's spread is the pilot's, whatever the effect."""
        return not self.control.two_valued and (self.from_arms or self.family == GAUSSIAN)

    def allows(self, effect: float) -> bool:
        """Say whether an effect leaves the mean in its family's range."""
        if self.family == GAUSSIAN or np.isnan(effect):
            return True
        return 0 <= self.mean + effect <= NONLINEAR[self.family].high

    def treated_under(self, effect: float) -> Spread:
        """Give the treated arm's spread.

        A nonlinear index's is that of the pilot's rows, weighted by exp(t H'b) with the t that
        gives the effect. That shifts a normal surrogate, and changes the rate of a yes or no.
        Beyond the largest t, the spread follows the slope of the link.
        """
        if self.keeps_spread or np.isnan(effect):
            return self.treated
        if self.control.two_valued:
            return self.control.moved(effect)
        family = NONLINEAR[self.family]
        # Beyond the covariates, a value can leave the family's range.
        ends = self.mean + _NEARLY * (np.array([0, family.high]) - self.mean)
        linear = family.link(np.clip(self.mean + self.treated.values, *ends))
        tilted, reached = self.treated.tilted(linear, effect)
        before, after = family.slope(self.mean + np.array([reached, effect]))
        return tilted._replace(values=tilted.values * max(after / before, 0))


def read_pilot(bridge: Bridge, design: Design, arm: int | None, alpha: float) -> Pilot:
    """Measure a pilot whose design has "covariates", and any arms, of which one is planned."""
    design = with_index(design, bridge.family, bridge.coefficients.values)
    rows, index = design.rows, index_combination(design, bridge.coefficients.values)
    terms = rows.combination(index_terms(design))
    covariates = np.hstack([rows.constant, design.combination("covariates")])
    members, regression, arms = rows.constant, None, rows.constant
    if arm is not None:
        regression, treated = EffectRegression(design, "regression"), design.combination("arms")
        members = np.column_stack([rows.constant[:, 0] - treated.sum(axis=1), treated[:, arm]])
        arms = np.hstack([rows.constant, treated])
        covariates = np.hstack([covariates, treated])
    left = residuals(rows, covariates, index)
    if np.linalg.norm(rows.factor @ left) <= negligible(rows.factor @ index)[0]:
        raise ProxsurrError(
            f"The index does not vary in {rows.label}, beyond any covariates, so it says nothing "
            "of an experiment's noise. Use more rows, and keep the surrogates out of covariates=."
        )
    adjusted, fitted = None, orthonormal(rows, covariates).shape[1]
    if added := fitted - arms.shape[1]:
        adjusted = PlannedCovariates.of(rows, added, residuals(rows, arms, index) - left, left)
    counts, weights, squares = rows.total(
        partial(_arm_sums, members.T, left.T), np.zeros((3, members.shape[1]))
    )
    variances = squares / weights**2 * counts**2 / (counts - 1)
    variances *= 1 + added / (rows.nobs - fitted)  # The covariates have fitted some of the noise.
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
    gaps = gaps[:-1] / gaps[-1]
    effect = bridge.variance.estimate(bridge.coefficients.combine(gaps[None]))
    error, raised = effect.errors[0], effect.raised[0]
    noise = np.sqrt(max(error**2 - raised, 0))
    left = rows.factor @ residuals(rows, covariates, moved)
    margin = error if effect.skews is None else np.sqrt(error**2 + effect.skews[0, 0])
    if bridge.reduced.equations > 1 and bridge.variance.weak_robust:
        margin = _relative_margin(bridge, gaps, left, alpha)
    of_gaps = GapNoise.of(bridge.coefficients, gaps, left, margin)
    errors, mean = (error, noise, margin, effect.dfs[0]), float(rows.means @ index[:, 0])
    return Pilot(
        spreads[0], spreads[-1], *errors, from_arms, of_gaps, bridge.family, mean, adjusted
    )


def _relative_margin(bridge: Bridge, gaps: Floats, left: Floats, alpha: float) -> float:
    """Give the r with which Wald's test needs as large an estimate as the weak-proxy test does.

    In units of the experiment's error, Wald's test needs the estimate t = c / sqrt(1 - (c r)^2),
    for its critical value c. This finds the t that the weak-proxy test needs, and solves for r.
    `gaps` (k,) make an effect of one, and `left` (any, k + 1) is as for `GapNoise.of`.
    """
    reduced, variance, count = bridge.reduced, bridge.variance, bridge.reduced.equations
    terms, index, first = left[:, :-1], left[:, -1], np.eye(count)[0]
    # A nonlinear index has an offset beside its tangent, which belongs to the outcome's equation.
    offsets = np.outer(index - terms @ bridge.coefficients.values, first)
    indices = (terms @ reduced.indices.values.reshape(count, -1).T + offsets) / np.linalg.norm(
        index
    )
    of_offset = Stage((1 - gaps @ bridge.coefficients.values) * first)
    unit = reduced.indices.combine(each(count, gaps[None])).plus(of_offset)
    noise, own_noise = (
        Meat(matrix, [Source("the plan", len(matrix), 10**16, 0, None)])
        for matrix in (indices.T @ indices, np.eye(1))
    )

    def pvalue(size: float) -> float:
        values = unit.combine(size * np.eye(count)).after(noise, np.eye(count))
        own = Stage(np.array([size]), [(bridge.coefficients, size * gaps[None])])
        estimate = variance.estimate(own.after(own_noise, np.eye(1)))
        return float(Inference(estimate, [reduced.test(values, variance)]).pvalues[0])

    effect = variance.estimate(bridge.coefficients.combine(gaps[None]))
    if (least := pvalue(_ENDLESS)) >= alpha:  # No estimate will do.
        return 1 / max(float(critical_value(least, effect.dfs[0])), 1 / _ENDLESS)
    needed = first_reaching(lambda size: -pvalue(size), -alpha)
    critical = critical_of_sum(
        alpha, (1, (effect.errors[0] * needed) ** 2), (np.inf, effect.dfs[0])
    )
    return float(np.sqrt(max(critical.item() ** -2 - needed**-2, 0)))


def _natural_gaps(bridge: Bridge, design: Design, moved: Floats) -> Floats:
    """Move some columns as they covary with the index, while the proxies and covariates stay."""
    rows, shared = design.rows, design["shared"]
    own = rows.combination(shared, bridge.coefficients.values[: len(shared), None])
    fixed = np.hstack([rows.constant, design.combination("covariates", "proxies")])
    # A large mean would magnify the rounding in the residuals' sum, so both sides lose theirs.
    left = residuals(rows, fixed, rows.centred(own))
    return (rows.factor @ rows.centred(moved)).T @ (rows.factor @ left)[:, 0]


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
