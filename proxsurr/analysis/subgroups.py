"""Effects within subgroups of the experiment, from one bridge."""

from dataclasses import replace

from proxsurr.analysis.checks import balance_test
from proxsurr.core.estimate import Estimate
from proxsurr.core.stage import stack
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.linear import LinearFit
from proxsurr.formula.frames import check_column_name
from proxsurr.formula.roles import own_columns
from proxsurr.formula.treatment import level_counts

_MOVED_BELOW = 1e-3


def subgroup_effects(fit: LinearFit, by: str) -> tuple[list[str], Estimate, int]:
    """Fit the effect regression anew in each subgroup. Also give the names and the rows used."""
    _check_fixed(fit, by)
    experiment, stages = fit.experiment.reread([by]), []
    counts = level_counts(experiment.sample, by, "subgroup column")
    for level, count in counts.items():
        subgroup = replace(experiment, sample=experiment.sample.where(by, level, count))
        try:
            subgroup.check_replicated()
            regression = EffectRegression(subgroup.design())
        except ProxsurrError as error:
            raise ProxsurrError(f"Where {by} is {level!r}: {error}") from None
        stages.append(regression.effects(regression.of_indices(fit.index.bridge.coefficients)))
    names = [f"{name}:{by}[{level}]" for level in counts for name in experiment.arms.names]
    return names, fit.effects.variance.estimate(stack(stages)), experiment.sample.nobs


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
    columns = fit.effects.design["shared"][alone]
    if balance_test(fit.effects, columns, arms.names).test.pvalue < _MOVED_BELOW:
        raise ProxsurrError(
            f"Subgroups must be fixed before treatment, but {by!r} differs between the arms, as a "
            "surrogate does. If it was fixed before treatment, add it to effect=."
        )
