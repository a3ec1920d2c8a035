"""Lee's bounds on the effect among those who would stay in the experiment under either arm.

Let R be one in the rows used, h the index and p the share used in the arm that kept fewer. In the
other arm, cap h - q at zero, where q is the quantile beyond which lies its excess share. The effect
on R (h - q), so capped, over p is then one bound. An error in q moves it only to second order.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from proxsurr.analysis.attrition import assigned_design, lacks_weights
from proxsurr.analysis.bounds import Bounds
from proxsurr.core.arrays import Floats, Mask
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.family import GAUSSIAN, NONLINEAR
from proxsurr.core.inference import Inference
from proxsurr.core.ratios import ratios
from proxsurr.core.rounding import OF_SHARE
from proxsurr.core.stage import Stage, each
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.estimand import covered_regressions
from proxsurr.estimators.levels import LevelValues
from proxsurr.estimators.linear import LinearFit

_PURPOSE = "attrition_bounds()"


def lee_bounds(fit: LinearFit) -> list[Bounds]:
    """Bound each treated arm's effect."""
    trimmer = _Trimmer(fit)
    arms = range(1, len(fit.experiment.arms.levels))
    return [Bounds(trimmer.bound(arm, lower=True), trimmer.bound(arm, lower=False)) for arm in arms]


class _Trimmer:
    """The assigned rows, and the index's terms (n, k + 1) in those that are used.

    The last term has the coefficient one. It is the outcome's mean in any absorbed level, or the
    offset of a nonlinear bridge's tangent.
    """

    def __init__(self, fit: LinearFit) -> None:
        experiment, self._effects = fit.experiment, fit.effects
        sample, arms, bridge = experiment.sample, experiment.arms, fit.effects.bridge
        if lacks_weights(sample, arms):
            raise ProxsurrError(
                f"{_PURPOSE} needs a weight for every assigned row, and some of {sample.label} "
                "lack one. Use the design's weights, without any adjustment for response."
            )
        seen = fit.effects.given.loaded(_PURPOSE)
        self._design = assigned_design(sample, arms, experiment.formula).loaded(_PURPOSE)
        self._used = self._design.matrix.values[self._design["outcome"][0]] == 1
        self._arm = arms.codes(self._design.sample.in_memory(_PURPOSE))[self._used]
        self._weights, self._estimand = self._design.matrix.weights[self._used], experiment.estimand
        self._terms = np.pad(seen.matrix.values[seen["shared", "proxies"]].T, ((0, 0), (0, 1)))
        self._intercept = np.flatnonzero(seen["shared", "proxies"] == CONSTANT)
        # Less a value that is fixed before treatment, the index has the same effect. Levels that
        # the arms are not compared within would only add noise, which the estimate does not have.
        compared = {*sample.source.absorb, *experiment.effect.columns}.intersection(bridge.absorbed)
        self._values = LevelValues(bridge, seen.rows, _PURPOSE) if compared else None
        if self._values is not None:
            assert seen.matrix.levels is not None
            self._levels = seen.matrix.levels[self._values.category]
            means = self._values.means[self._levels]
            self._terms += np.column_stack([-means[:, :-1], means[:, -1]])
        if bridge.family != GAUSSIAN:
            slopes, offsets = NONLINEAR[bridge.family].linearised(
                self._terms[:, :-1] @ bridge.coefficients.values
            )
            self._terms = np.column_stack([self._terms[:, :-1] * slopes[:, None], offsets])
        self._coefficients = np.r_[bridge.coefficients.values, 1]
        retention = EffectRegression(self._design, self._estimand, strict=False)
        self._loadings = retention.rows.values(retention.representers)[self._used]

    def bound(self, arm: int, lower: bool) -> Inference:
        """Estimate one bound on an arm's effect."""
        # Where chances vary, the regression weights each arm's rows as the other arm is spread.
        loadings = self._weights * self._loadings[:, arm - 1]
        control, treated = -loadings[self._arm == 0].sum(), loadings[self._arm == arm].sum()
        trimmed = arm if treated > (1 + OF_SHARE) * control else 0
        kept_share = min(control, treated) / max(control, treated)
        from_above = lower == (trimmed == arm)
        index = self._terms @ self._coefficients
        sign, own = 1 if from_above else -1, self._arm == trimmed
        weights = np.maximum(loadings[own] * (1 if trimmed else -1), 0)
        cutoff = sign * _quantile(sign * index[own], weights, kept_share)
        kept = ~own | (sign * (index - cutoff) <= 0)
        columns = np.zeros((len(self._used), self._terms.shape[1]))
        columns[self._used] = (self._terms - self._terms_at(index, cutoff)) * kept[:, None]
        effects = self._effects
        if self._values is not None:
            # The intercept carries the levels' error, so its column must have an effect of one.
            effects = replace(effects, bridge=self._values.with_error(self._shares(kept, arm)))
            columns[:, self._intercept] = self._design.matrix.values[
                self._design["arms"][[arm - 1]]
            ].T
        # The effect on this is the share that the untrimmed arm keeps, under the same weights.
        retained = np.zeros(len(self._used))
        retained[self._used] = -1 * (self._arm == 0) if trimmed else self._arm == arm
        design = self._design.extended(np.column_stack([columns, retained]))
        design = design.recast(shared=design["added"][:-1], outcome=design["added"][-1:])
        regression = EffectRegression(design, self._estimand, strict=False)
        outcome = regression.rows.combination(regression.index, self._coefficients[:, None])
        variance = effects.variance
        regressions = covered_regressions(regression, outcome, variance, refuse_on=None)
        both = effects.default_inference([partial(_share_and_effect, r, arm) for r in regressions])
        return ratios(both, np.zeros(1, dtype=int), variance.corrected or bool(both.tests))

    def _terms_at(self, index: Floats, cutoff: float) -> Floats:
        """Give the terms' regression on the index at the cutoff, which so moves with the bridge."""
        shares = self._weights / self._weights.sum()
        means, centred = shares @ self._terms, index - shares @ index
        slopes = (shares * centred) @ (self._terms - means) / (shares @ centred**2)
        return means + slopes * (cutoff - shares @ index)

    def _shares(self, kept: Mask, arm: int) -> Floats:
        """Give the arm's effect on being kept and in each absorbed level."""
        assert self._values is not None
        matrix = self._design.matrix
        treated = matrix.values[self._design["arms"]] @ matrix.weights
        signs = (self._arm == arm) / treated[arm - 1] - (self._arm == 0) / (1 - treated.sum())
        return np.bincount(self._levels, self._weights * kept * signs, len(self._values.means))


def _quantile(values: Floats, weights: Floats, share: float) -> float:
    order = np.argsort(values)
    position = np.searchsorted(np.cumsum(weights[order]), (share - OF_SHARE) * weights.sum())
    return float(values[order[min(position, len(order) - 1)]])


def _share_and_effect(regression: EffectRegression, arm: int, coefficients: Stage) -> Stage:
    """Give p and the effect for each index. Those with no bridge in them belong to the first."""
    width, arms = len(regression.index), np.eye(regression.arms)
    count = len(coefficients.values) // (width - 1)
    padded = coefficients.combine(each(count, np.eye(width, width - 1)))
    padded = padded.plus(Stage(np.eye(count * width)[width - 1]))
    effects = regression.of_indices(padded).combine(each(count, np.outer([0, 1], arms[arm])))
    retention = regression.of_outcomes(regression.design.combination("outcome"))
    return effects.plus(retention.combine(np.outer(np.eye(2 * count)[0], arms[arm])))
