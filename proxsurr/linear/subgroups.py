"""Effects within subgroups of the experiment, from one bridge."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from proxsurr.errors import ProxsurrError
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import check_column_name
from proxsurr.formula.roles import own_columns
from proxsurr.formula.treatment import level_counts
from proxsurr.gmm.covariance import sandwich
from proxsurr.inference.estimates import Estimates
from proxsurr.linear.bridge import BridgeFit
from proxsurr.linear.effect import EffectRegression


def subgroup_effects(experiment: Experiment, bridge: BridgeFit, by: str, nobs: int) -> Estimates:
    """Fit the effect regression anew in each subgroup. `nobs` counts the bridge's rows."""
    arms, terms = experiment.arms, experiment.bridge
    surrogates = own_columns(terms.shared, experiment.effect)
    if check_column_name("by", by) in (arms.column, *terms.outcome.columns) or [by] == surrogates:
        raise ProxsurrError(f"Subgroups must be fixed before treatment, and {by!r} is not.")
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
    observed = bridge.influence(np.vstack(loadings))
    joint = sandwich(np.concatenate(values), [observed, *influences])
    # Each subgroup has its own cluster count, so that a small one does not widen the others.
    dfs = np.repeat(
        [sandwich(joint.values, [observed, own]).df for own in influences], len(arms.names)
    )
    scale = np.sqrt((1 + 1 / dfs) / (1 + 1 / joint.df))
    joint = joint._replace(covariance=joint.covariance * np.outer(scale, scale))
    names = [f"{name}:{by}[{level}]" for level in counts for name in arms.names]
    return Estimates(f"Effects by {by}", terms.outcome_name, names, joint, nobs + sample.nobs, dfs)
