"""Effects within subgroups of the experiment, from one bridge."""

from dataclasses import replace
from functools import partial

import numpy as np

from proxsurr.core.association import association
from proxsurr.core.inference import Inference
from proxsurr.core.regression import LinearIV
from proxsurr.core.stage import Stage, stack
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.linear import LinearFit, estimate_effects
from proxsurr.formula.frames import check_column_name
from proxsurr.formula.roles import own_columns
from proxsurr.formula.treatment import level_counts

_MOVED_BELOW = 1e-3


def subgroup_effects(fit: LinearFit, by: str) -> tuple[list[str], Inference, int]:
    """Fit the effect regression anew in each subgroup. Also give the names and the rows used."""
    _check_fixed(fit, by)
    experiment, effects, fits = fit.experiment.reread([by]), fit.effects, []
    counts = level_counts(experiment.sample, by, "subgroup column")
    for level, count in counts.items():
        subgroup = replace(experiment, sample=experiment.sample.where(by, level, count))
        try:
            subgroup.check_replicated()
            given = subgroup.design(), subgroup.estimand, effects.variance
            fits.append(estimate_effects(effects.bridge, *given))
        except ProxsurrError as error:
            raise ProxsurrError(f"Where {by} is {level!r}: {error}") from None
    functions = [partial(_side_by_side, [each.regression for each in fits])]
    if any(each.interacted for each in fits):
        functions.append(partial(_side_by_side, [each.regressions[-1] for each in fits]))
    estimate = effects.variance.estimate(functions[0](effects.bridge.coefficients))
    inference = effects.infer(
        functions, effects.proximal and effects.variance.weak_robust, estimate
    )
    names = [f"{name}:{by}[{level}]" for level in counts for name in experiment.arms.names]
    return names, inference, experiment.sample.nobs


def _side_by_side(regressions: list[EffectRegression], coefficients: Stage) -> Stage:
    """Give each index's effects in every subgroup, one index after another."""
    joint = stack([each.effects(each.of_indices(coefficients)) for each in regressions])
    places = np.arange(len(joint.values)).reshape(len(regressions), -1, regressions[0].arms - 1)
    return joint.take(places.swapaxes(0, 1).ravel())


def _check_fixed(fit: LinearFit, by: str) -> None:
    """Refuse a surrogate. The formula does not mark them, but the treatment moves them."""
    arms, terms = fit.experiment.arms, fit.index.terms
    candidates = own_columns(terms.shared, fit.experiment.effect)
    if check_column_name("by", by) in (arms.column, *terms.outcome.columns) or [by] == candidates:
        raise ProxsurrError(f"Subgroups must be fixed before treatment, and {by!r} is not.")
    if by not in candidates:
        return
    alone = [
        p.reads(by) and all(f.expression.columns == (by,) for f, _ in p.factors)
        for p in terms.shared.products
        for _ in p.names
    ]
    design, regression = fit.effects.design, fit.effects.regression
    rows, columns = design.rows, design["shared"][alone]
    # The covariates are the regression's terms that no arm changes.
    covariates = regression.solver.regressors[:, ~regression.contrasts[1:].any(axis=(0, 1))]
    left = LinearIV(rows, covariates).residuals
    if association(
        rows, left(rows.combination(columns)), left(design.combination("arms")), _MOVED_BELOW
    ):
        raise ProxsurrError(
            f"Subgroups must be fixed before treatment, but {by!r} differs between the arms, as a "
            "surrogate does. If it was fixed before treatment, add it to effect=."
        )
