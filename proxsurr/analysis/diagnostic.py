"""The IV diagnostic: whether the treatment predicts the outcome beyond the surrogates."""

from dataclasses import replace

import numpy as np
import pandas as pd

from proxsurr.core.blocks import CONSTANT
from proxsurr.core.estimate import Estimate
from proxsurr.core.family import GAUSSIAN
from proxsurr.core.inference import Inference
from proxsurr.core.rank import find_collinear
from proxsurr.core.stage import each
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.moments import BridgeMoments
from proxsurr.estimators.reduced_form import fit_reduced_form
from proxsurr.formula.design import Design
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import Frame
from proxsurr.formula.treatment import level_counts


def lacking_columns(experiment: Experiment, frame: Frame) -> list[str]:
    """List the columns that the diagnostic needs and a frame does not have."""
    needed = experiment.bridge.outcome.columns + experiment.bridge.instruments.columns
    return [column for column in needed if column not in frame.columns]


def diagnostic_design(experiment: Experiment, frame: Frame, family: str) -> Design:
    """Lay out the rows of a frame that have every column."""
    bridge, arms = experiment.bridge, experiment.arms
    if arms.column in bridge.columns:
        raise ProxsurrError(
            "The IV diagnostic does not apply: the bridge has the treatment, so it does not assume "
            "that the surrogates carry the whole effect."
        )
    if lacking := lacking_columns(experiment, frame):
        raise ProxsurrError(
            f"The IV diagnostic needs {listing(lacking)} beside the treatment, and {frame.label} "
            "has no such column. Pass a frame that does, as iv_diagnostic(data)."
        )
    revealed = experiment.reread(bridge.outcome.columns + bridge.instruments.columns, frame)
    counts = level_counts(revealed.sample, arms.column, "treatment")
    if set(counts) != set(arms.levels):
        raise ProxsurrError(
            f"The rows of {frame.label} that have the outcome are in the arms {listing(counts)}, "
            f"but the IV diagnostic needs those of the model: {listing(arms.levels)}."
        )
    arms.check_replicated(revealed.sample, counts)
    if family != GAUSSIAN and revealed.sample.source.absorb:
        revealed = revealed.unabsorbed()
    return revealed.revealed_design()


def diagnose(design: Design, variance: Variance, family: str = GAUSSIAN) -> dict[str, Inference]:
    """Give the arms' coefficients in the bridge with the treatment added, by "OLS" and "IV"."""
    controls = pd.unique(np.r_[CONSTANT, design["shared", "covariates"]])
    controls = controls[~np.isin(controls, design["proxies"])]
    shared, arms = np.r_[controls, design["arms"]], len(design["arms"])
    design = design.recast(shared=shared)
    if not find_collinear(design.within.rows, design.within["shared"]).kept[-arms:].all():
        raise ProxsurrError(
            f"In {design.rows.label}, the treatment is collinear with the surrogates and "
            "covariates, so the IV diagnostic cannot separate them."
        )
    if not variance.corrected:  # As the paper's Table 4 has it.
        variance = replace(variance, cov_type="HC1")
    fits = {"OLS": _coefficients(design.without_proxies(), arms, variance, family)}
    return (
        fits | {"IV": _coefficients(design, arms, variance, family)}
        if len(design["proxies"])
        else fits
    )


def _coefficients(design: Design, arms: int, variance: Variance, family: str) -> Inference:
    moments, terms = BridgeMoments(design, family), len(design["shared", "proxies"])
    last_shared = np.eye(terms)[len(design["shared"]) - arms : len(design["shared"])]
    stage = moments.expanded(moments.solver.stage(moments.outcome)).combine(last_shared)
    estimate = variance.estimate(stage)
    if moments.solver.fits_exactly(moments.outcome).all():  # Any test would be of rounding noise.
        real = np.abs(estimate.values) > 1e-7 * (moments.rows.deviations @ moments.outcome)
        return Inference(
            Estimate(estimate.values * real, 0 * estimate.covariance, np.full(arms, np.inf))
        )
    if not variance.weak_robust or not len(moments.proxies):
        return Inference(estimate)
    reduced = fit_reduced_form(moments)
    values = reduced.indices.combine(each(reduced.equations, last_shared))
    return Inference(estimate, [reduced.test(values, variance)])
