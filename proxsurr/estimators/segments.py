"""Whether a column that divides an experiment differs between its arms, as if they moved it."""

from collections.abc import Iterable

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.association import MOVED_BELOW, association
from proxsurr.estimators.effect import EffectRegression
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.expressions import column_expression
from proxsurr.formula.factors import Factor
from proxsurr.formula.groups import Group
from proxsurr.formula.labels import Level
from proxsurr.formula.terms import Terms


def differs_between_arms(experiment: Experiment, by: str, levels: tuple[Level, ...]) -> bool:
    """Test that, given the effect's covariates. A column that is one of those passes.

    The levels' sums are faster than their dummies, but miss a column that a covariate predicts.
    """
    if by in (*experiment.effect.columns, *experiment.sample.source.absorb) or len(levels) < 2:
        return False
    dummies = Terms(((Factor(column_expression(by), {}, True, levels=levels),),), beside=((),))
    regression = EffectRegression(experiment.design(subgroups=dummies), "regression", strict=False)
    left, arms = (
        regression.beyond_covariates(regression.design.combination(part))
        for part in ("subgroups", "arms")
    )
    fitted = len(regression.covariates) + regression.rows.absorbed_count
    return association(regression.rows, left, arms, MOVED_BELOW, fitted)


def counts_by_segment(
    groups: Iterable[tuple[Group, dict[Level, int]]], position: int
) -> dict[Group, Floats]:
    """Tabulate one of the groups' labels against their arms' rows, under their other labels."""
    tables: dict[Group, list[dict[Level, int]]] = {}
    for group, counts in groups:
        tables.setdefault(group[:position] + group[position + 1 :], []).append(counts)
    found = {}
    for others, rows in tables.items():
        arms = list(dict.fromkeys(arm for row in rows for arm in row))
        found[others] = np.array([[row.get(arm, 0) for arm in arms] for row in rows])
    return found
