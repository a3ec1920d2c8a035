"""The second estimate that a cross-fit's interval covers, if the chance of treatment is curved.

The default logit and regression are straight in the covariates' terms. Where both the chance and
the outcome bend or jump along those, neither makes up for the other. The linear fit has a second
regression for that, and the cross-fits borrow it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.estimate import Estimate
from proxsurr.core.inference import Inference
from proxsurr.core.split import HeldOut
from proxsurr.core.variance import Variance
from proxsurr.estimators.conditional import ConditionalFit
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.estimand import regressions_for_curves
from proxsurr.estimators.index_effects import IndexEffects
from proxsurr.estimators.index_values import index_combination
from proxsurr.estimators.repeats import in_own_arm
from proxsurr.formula.design import Design
from proxsurr.formula.experiment import outcome_design
from proxsurr.formula.terms import Terms
from proxsurr.nuisance.folds import PURPOSE
from proxsurr.nuisance.one_sample import OneSample


class Second(NamedTuple):
    """A second `regression` of a sample's outcome, and the columns of any `curves` that it adds."""

    regression: EffectRegression
    curves: Positions

    def estimate(self, variance: Variance) -> Estimate:
        """Give its control mean and effects."""
        outcome = self.regression.design.combination("outcome")
        return variance.estimate(self.regression.of_outcomes(outcome))

    def added_to(self, one: OneSample) -> OneSample:
        """Give the same rows' nuisances the curves too."""
        if not len(self.curves):
            return one
        rows = self.regression.rows
        return one.with_covariates(rows.values(rows.combination(self.curves)))


def second_on_index(linear: IndexEffects) -> Inference | None:
    """Give the second regression's control mean and effects on an index, if it is needed."""
    if not linear.variance.corrected:
        return None
    index = index_combination(linear.design, linear.bridge.coefficients.values)
    second = _second(linear.design, index, linear.variance)
    return linear.default_inference([second.of_indices]) if second else None


def second_on_outcome(
    one: OneSample, variance: Variance, held: HeldOut | None = None
) -> Second | None:
    """Give the second regression of a sample's own outcome, if it is needed.

    If some rows lack the outcome, the `held` out fit fills it in.
    """
    if not (variance.corrected and one.nuisances.straight):
        return None
    if held is not None and one.response is not None:
        design = _with_filled_outcome(one, one.response.inverse, held)
    else:
        design = outcome_design(one.observed, one.arms, one.effect, one.outcome_terms)
    second = _second(design, design.combination("outcome"), variance)
    if second is None:
        return None
    return Second(second, second.covariates[second.covariates >= design.rows.factored])


def allowing_for_curves(
    samples: Sequence[OneSample], fit: Callable[..., ConditionalFit], variance: Variance
) -> ConditionalFit:
    """Fit a conditional effect on some samples, and again if any has a curved chance.

    The second fit has the curved terms in the nuisances.
    """
    found, seconds = fit(*samples), [second_on_outcome(one, variance) for one in samples]
    if trial := seconds[0]:
        found = found._replace(second_mean=trial.estimate(variance).take(slice(1, None)))
    pairs = zip(samples, seconds, strict=True)
    curved = [one if own is None else own.added_to(one) for one, own in pairs]
    if curved == list(samples):
        return found
    return found._replace(refitted=fit(*curved).crossfit.estimate)


def _second(design: Design, outcome: Floats, variance: Variance) -> EffectRegression | None:
    given = EffectRegression(design, "ate", strict=False)
    _, *others = regressions_for_curves(given, outcome, variance)
    return others[0] if others else None


def _with_filled_outcome(one: OneSample, inverse: Floats, held: HeldOut) -> Design:
    """Give all rows the outcome m + (R / r)(Y - m), for the fit m and the `inverse` R / r (n,)."""
    fitted = in_own_arm(held.outputs()["outcome"], one.arm)
    design = outcome_design(one.sample, one.arms, one.effect, Terms()).loaded(PURPOSE)
    design = design.extended((fitted + inverse * (one.outcome - fitted))[:, None])
    return design.recast(outcome=design["added"])
