"""The experiment's own estimate, from rows that have the long-term outcome."""

from functools import cache

from proxsurr.core.estimate import Estimate
from proxsurr.core.inference import Inference
from proxsurr.core.rank import check_varies
from proxsurr.core.stage import Stage
from proxsurr.core.variance import Variance
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.estimand import interacted_regression
from proxsurr.estimators.imbalance import imbalances
from proxsurr.formula.design import Design


def benchmark_effects(design: Design, estimand: str, variance: Variance) -> Inference:
    """Run the effect regression on the outcome itself."""
    return Inference.covering(list(benchmark_estimates(design, estimand, variance).values()))


def benchmark_estimates(
    design: Design, estimand: str, variance: Variance
) -> dict[EffectRegression, Estimate]:
    """Give the estimates of that regression, and of any second one that the interval covers."""

    @cache
    def measured(regression: EffectRegression) -> Stage:
        outcome = regression.design.combination("outcome")
        return variance.measured(regression.effects(regression.of_outcomes(outcome)))

    design = design.within
    check_varies(design.rows, design["outcome"])
    additive = EffectRegression(design, estimand)
    outcome = design.combination("outcome")
    (found,) = imbalances([additive], outcome, variance)
    interacted = interacted_regression(additive, found, outcome, variance, measured)
    return {own: variance.estimate(measured(own)) for own in (additive, interacted) if own}
