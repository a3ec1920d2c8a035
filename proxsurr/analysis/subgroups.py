"""Effects within subgroups of the experiment, from one bridge."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.inference import Inference
from proxsurr.core.lockstep import attempt_each
from proxsurr.errors import ProxsurrError, counted
from proxsurr.estimators.index_effects import IndexEffects, estimate_effects
from proxsurr.estimators.linear import LinearFit
from proxsurr.estimators.measured import Measured, infer_groups, without_controls
from proxsurr.estimators.segments import differs_between_arms
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import check_column_name
from proxsurr.formula.treatment import level_codes, level_counts


class Subgroups(NamedTuple):
    """The effects under their `names`, and the `reasons` for any that are NaN.

    `moved` says that the column differs between the arms, as if the treatment had changed it.
    """

    names: list[str]
    inference: Inference
    reasons: dict[str, str]
    nobs: int
    moved: bool


def subgroup_effects(fit: LinearFit, by: str) -> Subgroups:
    """Fit the effect regression anew in each subgroup."""
    arms, terms, effects = fit.experiment.arms, fit.index.terms, fit.effects
    surrogates = fit.experiment.surrogates
    if check_column_name("by", by) in (arms.column, *terms.outcome.columns) or [by] == surrogates:
        raise ProxsurrError(f"Subgroups must be fixed before treatment, and {by!r} is not.")
    experiment = fit.experiment.reread([by])
    counts = level_counts(experiment.sample, by, "subgroup column")
    moved = differs_between_arms(experiment, by, tuple(counts))
    if moved and by in surrogates:
        raise ProxsurrError(
            f"Subgroups must be fixed before treatment, but {by!r} differs between the arms, as a "
            "surrogate does. If it was fixed before treatment, add it to effect=."
        )
    samples = experiment.sample.split(partial(level_codes, by, tuple(counts)), len(counts))
    subgroups = [replace(experiment, sample=sample, fixed=(by,)) for sample in samples]
    attempts = attempt_each(partial(_fit, effects), subgroups, experiment.sample.parts.lazy)
    fits, names = [], []
    reasons: dict[str, str] = {}
    for level, subgroup, found in zip(counts, subgroups, attempts, strict=True):
        names += (own := [f"{name}:{by}[{level}]" for name in arms.names])
        if isinstance(found, ProxsurrError):
            reasons |= dict.fromkeys(own, _thin(subgroup) or str(found))
        else:
            fits.append(found)
    if not fits:
        raise ProxsurrError(f"No subgroup of {by!r} can be estimated. {reasons[names[0]]}")
    known = np.array([name not in reasons for name in names])
    joint = infer_groups(effects.bridge, fits, effects.variance)
    inference = joint.take(without_controls([len(arms.levels)] * len(fits)))
    inference = inference.embedded(known) if reasons else inference
    return Subgroups(names, inference, reasons, experiment.sample.nobs, moved)


def _fit(whole: IndexEffects, subgroup: Experiment) -> list[Measured]:
    subgroup.check_replicated()
    given = subgroup.design(), subgroup.estimand, whole.variance
    return estimate_effects(whole.bridge, *given).each_measured


def _thin(subgroup: Experiment) -> str | None:
    """Say that a subgroup has too few rows in an arm, if that is its trouble."""
    counts = level_counts(subgroup.sample, subgroup.arms.column, "treatment")
    arm = min(subgroup.arms.levels, key=lambda level: counts.get(level, 0))
    if counts.get(arm, 0) >= 2:
        return None
    return f"The subgroup has {counted(counts.get(arm, 0))} in arm {arm!r}. Merge it with another."
