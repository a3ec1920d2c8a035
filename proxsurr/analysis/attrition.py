"""Which of the assigned rows a fit used, by arm, and whether the arms differ in that."""

from functools import partial

import numpy as np
import pandas as pd

from proxsurr.analysis.checks import Check
from proxsurr.core.arrays import Mask
from proxsurr.core.association import association
from proxsurr.core.inference import Inference
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, counted, listing
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.estimand import regressions_for_curves
from proxsurr.formula.design import Design, lay_out
from proxsurr.formula.experiment import outcome_design
from proxsurr.formula.expressions import column_expression
from proxsurr.formula.factors import Factor
from proxsurr.formula.partition import Partition
from proxsurr.formula.sample import Filter, Sample
from proxsurr.formula.terms import Part, Terms, learn
from proxsurr.formula.treatment import Arms, level_counts

USED = "the row is used"

_MARK = Terms(((Factor(column_expression(USED), {}),),))
_HARMLESS = 0.2  # Times the root of all rows, so few shift an estimate by far less than its error.
_ALIKE_ABOVE = 0.05


def attrition_test(sample: Sample, arms: Arms, effect: Part, variance: Variance) -> Check:
    """Count each arm's rows, and run the effect regression on the indicator of those dropped."""
    name, used = "Attrition", level_counts(sample, arms.column, "treatment")
    assigned = used
    if sample.nobs < sample.total:
        everyone = sample.source.bare.read([arms.column])
        assigned = dict(everyone.count_levels(arms.column).most_common(2 * len(used)))
    order = pd.Index(dict.fromkeys([*arms.levels, *assigned]), dtype=object, name=arms.column)
    table = pd.DataFrame({"used": [used.get(level, 0) for level in order]}, order)
    table["dropped"] = [assigned.get(level, used.get(level, 0)) for level in order] - table["used"]
    if not table["dropped"].any():
        return Check(name, "Does not apply: no row with an arm was dropped.", table=table)
    try:
        design = assigned_design(sample, arms, effect)
        if design.rows.nobs == sample.nobs:
            return Check(
                name, "No row was dropped for lack of a term, so there is no test.", table=table
            )
        regression = EffectRegression(design, "ate", strict=False)
    except ProxsurrError as error:
        return Check(name, f"The rows dropped allow no test. {error}", table=table)
    gaps = loss_gaps(regression, variance)
    table = table.join(pd.DataFrame(gaps.table(), order[1 : len(arms.levels)]))
    return Check.of(name, "every arm loses the same share of its rows.", gaps.wald(), table)


def loss_gaps(regression: EffectRegression, variance: Variance) -> Inference:
    """Give each arm's effect on the share dropped, from a regression on a `marked_design`."""
    covered = regressions_for_curves(regression, regression.design.combination("outcome"), variance)
    stages = (own.effects(own.of_outcomes(-own.design.combination("outcome"))) for own in covered)
    return Inference.covering(list(map(variance.estimate, stages)))


def assigned_design(sample: Sample, arms: Arms, effect: Part) -> Design:
    """Lay out the effect regression on all rows with an arm. The "outcome" is 1 in those used.

    Rows that lack a covariate, cluster or stratum cannot be in it. That would hide their loss if
    they were many and the arms differed in that. So such a covariate is left out in their place
    where the arms are alike in it, as are weights that some of the rows lack.
    """
    known = in_arms(arms)
    source = sample.source._replace(tracked=(), filters=(*sample.source.filters, known))
    if lacks_weights(sample, arms):
        source = source._replace(weights=None)
    needed = [*filter(None, [source.groups]), *source.absorb]
    if lacking := [name for name in needed if sample.drops_for(name)]:
        _check_can_leave_out(
            source.bare._replace(filters=(known,)).read([]), source.read([]), arms, lacking
        )
    for column in filter(sample.drops_for, effect.columns):
        everyone, having = source.read([]), source.read([column])
        if everyone.nobs - having.nobs <= _HARMLESS * np.sqrt(everyone.nobs):
            continue
        others = Part(tuple(t for t in effect.terms if column not in Part((t,)).columns))
        own = Part(tuple(t for t in effect.terms if Part((t,)).columns == [column]))
        if _arms_differ(having, arms, learn(having, [own])[0].after(Terms(((),)))):
            _check_can_leave_out(everyone, having, arms, [column])
        else:
            effect = others
    return marked_design(source.read(effect.columns).marking(USED, sample), arms, effect)


def marked_design(assigned: Sample, arms: Arms, effect: Part) -> Design:
    """Lay out the effect regression with the column `USED` as its outcome."""
    return outcome_design(assigned, arms, effect, _MARK)


def in_arms(arms: Arms) -> Filter:
    """Give the rule that keeps the rows of some arms."""
    return Filter("its arm has no row that is used", (arms.column,), partial(_in_arms, arms))


def lacks_weights(sample: Sample, arms: Arms) -> bool:
    """Say whether rows with an arm lack their weight, as when only respondents have one."""
    weights, frame = sample.source.weights, sample.source.bare
    if weights is None or not sample.drops_for(weights):
        return False
    return frame.read([arms.column, weights]).nobs < frame.read([arms.column]).nobs


def _check_can_leave_out(everyone: Sample, having: Sample, arms: Arms, columns: list[str]) -> None:
    lacking = everyone.nobs - having.nobs
    if lacking <= _HARMLESS * np.sqrt(everyone.nobs):
        return
    if _arms_differ(everyone.marking(USED, having), arms, _MARK):
        raise ProxsurrError(
            f"Attrition is measured on every assigned row, but {listing(columns)} is missing in "
            f"{counted(lacking)} of {everyone.label}, and more in one arm. Fill it in as it was at "
            "assignment, or remove those rows if they were never in the experiment."
        )


def _arms_differ(sample: Sample, arms: Arms, terms: Terms) -> bool:
    design = lay_out(sample, {"terms": terms, "arms": arms.indicators}).within
    left, right = (design.rows.centred(design.combination(part)) for part in ("terms", "arms"))
    return association(design.rows, left, right, _ALIKE_ABOVE, design.rows.absorbed_count)


def _in_arms(arms: Arms, partition: Partition) -> Mask:
    column = partition.kept(partition.columns[arms.column])
    return np.any([np.asarray(column == level) for level in arms.levels], axis=0)
