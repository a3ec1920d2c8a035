"""Effects within subgroups of the experiment, from one bridge."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from proxsurr.errors import ProxsurrError
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.treatment import check_column_name, level_counts
from proxsurr.gmm.covariance import sandwich
from proxsurr.inference.estimates import Estimates
from proxsurr.linear.bridge import BridgeFit
from proxsurr.linear.effect import EffectRegression


def subgroup_effects(experiment: Experiment, bridge: BridgeFit, by: str, nobs: int) -> Estimates:
    """Fit the effect regression anew in each subgroup. `nobs` counts the bridge's rows."""
    arms, terms = experiment.arms, experiment.bridge
    if check_column_name("by", by) in (arms.column, *terms.outcome.columns):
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
    estimate = sandwich(
        np.concatenate(values), [bridge.influence(np.vstack(loadings)), *influences]
    )
    names = [f"{name}:{by}[{level}]" for level in counts for name in arms.names]
    return Estimates(f"Effects by {by}", terms.outcome_name, names, estimate, nobs + sample.nobs)
