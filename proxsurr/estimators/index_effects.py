"""An experiment's effects on an index, with the error of both samples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.association import PLAIN_BELOW
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.cached import cached_property
from proxsurr.core.estimate import Estimate
from proxsurr.core.family import GAUSSIAN
from proxsurr.core.inference import Inference
from proxsurr.core.lockstep import in_step
from proxsurr.core.stage import Stage
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.bridge import Bridge, FittedBridge
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.estimand import interacted_regression
from proxsurr.estimators.imbalance import Imbalance, arms_differ_on, imbalances
from proxsurr.estimators.index_values import index_combination, with_index
from proxsurr.estimators.measured import Measured, infer, measure_each
from proxsurr.formula.design import Design

OfIndices = Callable[[Stage], Stage]  # From each index's coefficients to some values of it.


@dataclass(frozen=True, eq=False)
class IndexEffects:
    """The `estimate` of the control mean and the effects on a bridge's index.

    The interval also covers the estimate of the `interacted` regression, if there is one. The
    `given` design is the experiment's, before any absorbing or linearising. `each_measured` has
    the estimates of the `regressions`, and `on_proxies` those for each proxy as the outcome,
    from the regressions that a test of no effect needs.
    """

    bridge: Bridge
    given: Design
    treatment_in_bridge: bool
    proximal: bool
    regression: EffectRegression
    interacted: EffectRegression | None
    variance: Variance
    each_measured: list[Measured]
    on_proxies: list[Stage]

    @cached_property
    def estimate(self) -> Estimate:
        """The control mean and the effects."""
        return self.variance.estimate(self.each_measured[0].own)

    @property
    def design(self) -> Design:
        """The experiment's design, within any absorbed levels."""
        return self.regression.design

    @property
    def regressions(self) -> list[EffectRegression]:
        """The regressions whose estimates the intervals cover."""
        return [self.regression] if self.interacted is None else [self.regression, self.interacted]

    @cached_property
    def imbalanced(self) -> bool:
        """Whether the arms plainly differ on covariates that the index has, as on surrogates."""
        shared = np.intersect1d(self.design["shared"], self.regression.covariates)
        numbers = np.setdiff1d(shared, np.r_[CONSTANT, self.design.rows.strata])
        return arms_differ_on(self.regression, numbers, PLAIN_BELOW)

    def require_linear(self, purpose: str) -> None:
        """Refuse a nonlinear bridge."""
        if self.bridge.family != GAUSSIAN:
            raise ProxsurrError(
                f"{purpose} needs a linear bridge, and this one has family={self.bridge.family!r}. "
                "Fit the model without it."
            )

    def fitted_bridge(self, purpose: str) -> FittedBridge:
        """Give the bridge with its rows."""
        if not isinstance(self.bridge, FittedBridge):
            raise ProxsurrError(
                "A loaded index, or one after remove_data(), does not hold the observational "
                f"rows, which {purpose} needs. Fit the model with both frames."
            )
        return self.bridge

    @cached_property
    def inference(self) -> Inference:
        """The estimate with the tests that were asked for."""
        return infer(self.bridge, self.each_measured, self.variance, self.estimate)

    @cached_property
    def robust(self) -> Inference:
        """The estimate with the tests that survive weak proxies."""
        if self.variance.weak_robust:
            return self.inference
        asking = replace(self, variance=replace(self.variance, weak_robust=True))
        return asking.default_inference([r.of_indices for r in self.regressions])

    def default_inference(self, functions: Sequence[OfIndices]) -> Inference:
        """Test linear functions of the bridge. The estimate is the first's, and sets cover all."""
        bridge, robust = self.bridge, self.proximal and self.variance.weak_robust
        found = [
            Measured(f(bridge.coefficients), f(bridge.reduced.indices) if robust else None)
            for f in functions
        ]
        return infer(bridge, found, self.variance, self.variance.estimate(found[0].own))


def estimate_effects(
    bridge: Bridge, design: Design, estimand: str, variance: Variance
) -> IndexEffects:
    """Regress the index in an experiment's design, with the error of both samples."""
    return estimate_each([bridge], [design], estimand, variance)[0]


def estimate_each(
    bridges: Sequence[Bridge], designs: Sequence[Design], estimand: str, variance: Variance
) -> list[IndexEffects]:
    """Do so for several bridges. Those whose designs have the same rows share their passes."""
    pairs, found = list(zip(bridges, designs, strict=True)), []
    with designs[0].rows.passing():
        regressions = [_regression(bridge, design, estimand, variance) for bridge, design in pairs]
        indices = [
            index_combination(regression.design, bridge.coefficients.values)
            for regression, bridge in zip(regressions, bridges, strict=True)
        ]
        passes = (
            partial(measure_each, regressions, bridges, variance),
            partial(_imbalances, regressions, indices, variance),
        )
        passed, tested = in_step(passes, designs[0].rows.parts.lazy)
    for number, ((bridge, design), regression) in enumerate(zip(pairs, regressions, strict=True)):
        index, own = indices[number], _Measurer(bridge, variance, {regression: passed[number]})
        if variance.corrected and bridge.family == GAUSSIAN:
            regression.check_events_seen(
                bridge.coefficients.values, own.effects(regression), variance
            )
        interacted = interacted_regression(regression, tested[number], index, variance, own.effects)
        measured = [own.measured(each) for each in (regression, interacted) if each]
        curved = (imbalance := tested[number]) is not None and imbalance.curved
        found.append(
            IndexEffects(
                bridge=bridge,
                given=design,
                treatment_in_bridge=len(design.parts.get("of treatment", ())) > 0,
                proximal=len(design["proxies"]) > 0,
                regression=regression,
                interacted=interacted,
                variance=variance,
                each_measured=[effects for effects, _ in measured],
                on_proxies=[on_proxies for _, on_proxies in measured[: 2 if curved else 1]],
            )
        )
    return found


class _Measurer(NamedTuple):
    """Passes over the rows once for each regression on a bridge's index that is not `known`."""

    bridge: Bridge
    variance: Variance
    known: dict[EffectRegression, tuple[Measured, Stage]]

    def measured(self, regression: EffectRegression) -> tuple[Measured, Stage]:
        if regression not in self.known:
            (self.known[regression],) = measure_each([regression], [self.bridge], self.variance)
        return self.known[regression]

    def effects(self, regression: EffectRegression) -> Stage:
        return regression.effects(self.measured(regression)[0].own)


def _imbalances(
    regressions: list[EffectRegression], indices: list[Floats], variance: Variance
) -> dict[int, Imbalance | None]:
    """Test the regressions that have the same rows, and so the same terms, together."""
    found: dict[int, Imbalance | None] = {}
    for rows in dict.fromkeys(own.rows for own in regressions):
        numbers = [number for number, own in enumerate(regressions) if own.rows is rows]
        outcomes = np.hstack([indices[number] for number in numbers])
        alike = [regressions[number] for number in numbers]
        found.update(zip(numbers, imbalances(alike, outcomes, variance), strict=True))
    return found


def _regression(
    bridge: Bridge, design: Design, estimand: str, variance: Variance
) -> EffectRegression:
    regression = EffectRegression(
        with_index(design, bridge.family, bridge.coefficients.values), estimand
    )
    if bridge.absorbed:  # What the levels took of a term is harmless if it is a covariate here.
        beyond = regression.beyond_covariates
        bridge.collinearity.check_holds(regression.rows, regression.index, beyond=beyond)
    else:
        bridge.collinearity.check_holds(design.rows, design["shared", "proxies"])
    if variance.corrected:
        regression.check_surrogates_vary()
    return regression
