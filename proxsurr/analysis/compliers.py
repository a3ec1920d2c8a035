"""The effect on compliers: that on the index, over that on take-up."""

from functools import partial

import numpy as np

from proxsurr.core.estimate import Estimate
from proxsurr.core.inference import Inference
from proxsurr.core.ratios import ratios
from proxsurr.core.stage import Stage, beside_index, each
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.estimand import covered_regressions
from proxsurr.estimators.index_effects import estimate_effects
from proxsurr.estimators.linear import LinearFit
from proxsurr.formula.expressions import column_expression
from proxsurr.formula.frames import check_column_name
from proxsurr.formula.terms import Part, as_outcome, learn


def complier_effects(fit: LinearFit, took_up: str) -> tuple[Inference, Estimate, int]:
    """Give each arm's ratio, its effect on take-up, and the rows used."""
    experiment = fit.experiment.reread([check_column_name("took_up", took_up)])
    variance = fit.effects.variance
    sample = experiment.sample
    if labels := sample.descriptions[took_up].labels:
        raise ProxsurrError(
            f"Take-up must be 0 or 1, but {took_up!r} of {sample.label} holds {listing(labels)}. "
            f"Convert it, as in frame[{took_up!r}].map({{{labels[0]!r}: 0, ...}})."
        )
    if blank := set(experiment.arms.levels) - set(sample.count_levels(experiment.arms.column)):
        raise ProxsurrError(
            f"In {sample.label}, {took_up!r} is missing in every row of arm {listing(blank)}. If "
            "that arm could not take the treatment up, fill it with 0."
        )
    experiment.check_replicated(f" with {took_up!r}")
    (terms,) = learn(sample, [Part(((column_expression(took_up),),))])
    design = experiment.design(outcome=as_outcome(terms, sample))
    low, high = design.rows.extremes(design["outcome"])[:, 0]
    if low < 0 or high > 1 + 1e-9:
        raise ProxsurrError(
            f"Take-up must be 0 or 1, or a share, but {took_up!r} of {sample.label} runs from "
            f"{low:g} to {high:g}. Recode it, and set any code for a missing value to NaN."
        )
    effects = estimate_effects(fit.effects.bridge, design, experiment.estimand, variance)
    regression, count = effects.regression, effects.regression.arms - 1
    moved = regression.loadings(effects.design["outcome"])[1:, 0]
    if (np.abs(moved) <= 1e-9 * design.rows.deviations[design["outcome"]] + 1e-12).any():
        raise ProxsurrError(
            f"In {sample.label}, an arm has no effect at all on {took_up!r}, so it has no "
            "compliers. Name the column that says who took the treatment up."
        )
    take_up = effects.design.combination("outcome")
    _, *others = covered_regressions(regression, take_up, variance, f"on {took_up!r}")
    regressions = [*effects.regressions, *others]
    both = effects.default_inference([partial(_take_up_and_index, r) for r in regressions])
    fieller = variance.weak_robust or bool(both.tests)
    return ratios(both, np.arange(count), fieller), both.estimate.take(slice(count)), sample.nobs


def _take_up_and_index(regression: EffectRegression, coefficients: Stage) -> Stage:
    """Give each index's effects after those on take-up, which belong to the first index alone."""
    take_up = regression.effects(regression.of_outcomes(regression.design.combination("outcome")))
    indices = regression.effects(regression.of_indices(coefficients))
    count, first, second = (
        len(indices.values) // len(take_up.values),
        *np.hsplit(np.eye(2 * len(take_up.values)), 2),
    )
    in_first = np.kron(np.eye(count, 1), first)
    return indices.combine(each(count, second)).plus(beside_index(take_up).combine(in_first))
