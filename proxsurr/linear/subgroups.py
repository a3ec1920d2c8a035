"""Effects within subgroups of the experiment, from one bridge."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from proxsurr.core.arrays import Positions
from proxsurr.errors import ProxsurrError
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import check_column_name
from proxsurr.formula.roles import own_columns
from proxsurr.formula.treatment import level_counts
from proxsurr.gmm.covariance import sandwich
from proxsurr.inference.estimates import Estimates
from proxsurr.linear.bridge import BridgeFit
from proxsurr.linear.checks import balance_test
from proxsurr.linear.effect import EffectRegression

_MOVED_BELOW = 1e-3


def subgroup_effects(
    experiment: Experiment, bridge: BridgeFit, by: str, observed: Estimates
) -> Estimates:
    """Fit the effect regression anew in each subgroup. `observed` has the bridge's results."""
    arms, terms = experiment.arms, experiment.bridge
    sample = experiment.reread([by])
    counts = level_counts(sample, by, "subgroup column")
    values, loadings, influences = [], [], []
    for position, (level, count) in enumerate(counts.items()):
        subgroup = sample.where(by, level, count)
        try:
            arms.check_replicated(subgroup, level_counts(subgroup, arms.column, "treatment"))
            design = replace(experiment, sample=subgroup).design()
            regression = EffectRegression(design.rows, design["effect"], design.under)
        except ProxsurrError as error:
            raise ProxsurrError(f"Where {by} is {level!r}: {error}") from None
        index = design["shared", "proxies"]
        outcome = design.rows.combination(index, bridge.coefficients[:, None])
        values.append(regression.estimates(outcome)[1:, 0])
        loadings.append(regression.loadings(index)[1:])
        place = np.kron(np.eye(len(counts))[:, [position]], np.eye(len(arms.levels))[1:])
        influences.append(regression.influence(outcome).times(place))
    in_records = bridge.influence(np.vstack(loadings))
    joint = sandwich(np.concatenate(values), [in_records, *influences])
    # Each subgroup has its own cluster count, so that a small one does not widen the others.
    dfs = np.repeat(
        [sandwich(joint.values, [in_records, own]).df for own in influences], len(arms.names)
    )
    scale = np.sqrt((1 + 1 / dfs) / (1 + 1 / joint.df))
    joint = joint._replace(covariance=joint.covariance * np.outer(scale, scale))
    names = [f"{name}:{by}[{level}]" for level in counts for name in arms.names]
    nobs, footer = observed.nobs + sample.nobs, partial(_footer, observed, sample.nobs)
    return Estimates(f"Effects by {by}", terms.outcome_name, names, joint, nobs, dfs, footer)


def _footer(observed: Estimates, rows: int) -> dict[str, float]:
    return observed._footer() | {"Rows": rows, "Observational rows": observed.nobs}


def check_fixed(
    experiment: Experiment, regression: EffectRegression, shared: Positions, by: str
) -> None:
    """Refuse a surrogate. The formula does not mark them, but the treatment moves them."""
    arms, terms = experiment.arms, experiment.bridge
    candidates = own_columns(terms.shared, experiment.effect)
    if check_column_name("by", by) in (arms.column, *terms.outcome.columns) or [by] == candidates:
        raise ProxsurrError(f"Subgroups must be fixed before treatment, and {by!r} is not.")
    if by not in candidates:
        return
    alone = [
        p.reads(by) and all(f.expression.columns == (by,) for f, _ in p.factors)
        for p in terms.shared.products
        for _ in p.names
    ]
    if balance_test(regression, shared[alone], arms.names).pvalue < _MOVED_BELOW:
        raise ProxsurrError(
            f"Subgroups must be fixed before treatment, but {by!r} differs between the arms, as a "
            "surrogate does. If it was fixed before treatment, add it to effect=."
        )
