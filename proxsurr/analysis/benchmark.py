"""The experiment's own estimate, from rows that have the long-term outcome."""

from proxsurr.core.estimate import Estimate
from proxsurr.core.rank import check_varies
from proxsurr.core.variance import Variance
from proxsurr.estimators.effect import EffectRegression
from proxsurr.formula.design import Design


def benchmark_effects(design: Design, variance: Variance) -> Estimate:
    """Run the effect regression on the outcome itself."""
    check_varies(design.rows, design["outcome"])
    regression = EffectRegression(design)
    return variance.estimate(
        regression.effects(regression.of_outcomes(design.combination("outcome")))
    )
