"""The IV diagnostic: whether the treatment predicts the outcome beyond the surrogates."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.estimate import Estimate
from proxsurr.core.family import GAUSSIAN
from proxsurr.core.inference import Inference
from proxsurr.core.rank import find_collinear
from proxsurr.core.regression import residuals
from proxsurr.core.stage import each
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.chances import Chances
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.imbalance import imbalances
from proxsurr.estimators.moments import BridgeMoments
from proxsurr.estimators.reduced_form import fit_reduced_form
from proxsurr.formula.design import Design
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import Frame
from proxsurr.formula.roles import own_columns
from proxsurr.formula.terms import Terms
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
    proxies = set(own_columns(bridge.proxies, bridge.shared))  # As controls, they would bias it.
    terms = [t for t in revealed.effect.terms if not any(proxies & set(f.columns) for f in t)]
    return replace(revealed, effect=Terms(tuple(terms))).revealed_design()


def diagnose(design: Design, variance: Variance, family: str = GAUSSIAN) -> dict[str, Inference]:
    """Give the arms' coefficients in the bridge with the treatment added, by "OLS" and "IV"."""
    designs = [_with_arms(design)]
    if not _arms_kept(designs[0]):
        raise ProxsurrError(
            f"In {design.rows.label}, the treatment is collinear with the surrogates and "
            "covariates, so the IV diagnostic cannot separate them."
        )
    if not variance.corrected:  # As the paper's Table 4 has it.
        variance = replace(variance, cov_type="HC1")
    elif (curved := _with_curves(design, variance)) and _arms_kept(second := _with_arms(curved)):
        designs.append(second)
    each_fit = {"OLS": [own.without_proxies() for own in designs]}
    if len(design["proxies"]):
        each_fit["IV"] = designs
    return {
        name: Inference.joined([_coefficients(own, variance, family) for own in fitted])
        for name, fitted in each_fit.items()
    }


def _with_arms(design: Design) -> Design:
    """Add the effect's covariates to the bridge, and then the arms."""
    controls = pd.unique(np.r_[CONSTANT, design["shared", "covariates"]])
    return design.recast(shared=np.r_[controls, design["arms"]])


def _arms_kept(design: Design) -> bool:
    kept = find_collinear(design.within.rows, design.within["shared"]).kept
    return bool(kept[-len(design["arms"]) :].all())


def _with_curves(design: Design, variance: Variance) -> Design | None:
    """Add to the covariates the shape of the chance of treatment, if it may not be linear.

    Otherwise the arms would stand in for any like shape that the bridge lacks.
    """
    given = EffectRegression(design, "ate", strict=False)
    left = residuals(given.rows, *map(given.design.combination, ("shared", "outcome")))
    (found,) = imbalances([given], left, variance)
    if found is None or not found.curved:
        return None
    bent = found.bent
    curved = bent.design.raw if bent else design
    added = curved["effect"][len(design["effect"]) :]
    if found.plainly:
        chances = Chances.fit(bent or given, curved=True, uneven=False)
        curved = (bent or given).design.with_columns(partial(_chances, chances), given.arms - 1, 0)
        added = np.r_[added, curved["added"]]
    room = design.rows.nobs - given.rows.absorbed_count - len(design["covariates", "instruments"])
    if not 0 < len(added) < room - len(design["shared", "arms"]):
        return None
    return curved.recast(covariates=np.r_[curved["covariates"], added])


def _chances(chances: Chances, block: Block) -> Floats:
    return block.values[CONSTANT] / chances.inverses(block.values)[1:]


def _coefficients(design: Design, variance: Variance, family: str) -> Inference:
    arms = len(design["arms"])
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
