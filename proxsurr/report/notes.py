"""The remarks that summaries make on a fit."""

from collections.abc import Sequence
from typing import Any

from proxsurr.errors import counted
from proxsurr.estimators.linear import IndexEffects
from proxsurr.estimators.repeats import CrossFit
from proxsurr.nuisance.one_sample import OneSample

_MOST_TERMS_PER_ROW = 0.1
_FEWEST_ROWS = 10
_MANY_CLIPPED = 0.02


def effect_notes(fit: IndexEffects) -> list[str]:
    """Say what the standard errors of the joint GMM estimator carry, and where they fall short."""
    notes = ["Standard errors carry the sampling error of both samples."]
    regression = fit.regression
    if regression.omitted:
        notes.append(f"Omitted for collinearity: {', '.join(regression.omitted)}.")
    terms, rows = int(regression.kept.sum()), regression.rows.nobs
    if terms > _MOST_TERMS_PER_ROW * rows:
        notes.append(
            f"The effect regression has {terms:,} terms for {rows:,} rows, which makes robust "
            "standard errors too small. For pairs or small blocks, cluster on them and leave "
            "their dummies out."
        )
    bridge, index = fit.bridge, regression.index
    noise = bridge.outcome_sd**2 * bridge.thinness * regression.loadings(index)[1:] ** 2
    matters = (noise > fit.estimate.errors[1:, None] ** 2 / 4).any(axis=0)
    if thin := regression.rows.named(index[matters & (bridge.thinness > 1 / _FEWEST_ROWS)]):
        notes.append(
            f"The effect leans on {', '.join(thin)}, which fewer than {_FEWEST_ROWS} "
            "observational rows determine, so the standard error is too small. Merge the level."
        )
    return notes


def folding_roles(crossfit: CrossFit) -> dict[str, str]:
    """Give the summary's lines on folds and clipping."""
    folds, repeats = crossfit.repeats[0].folds[0], len(crossfit.repeats)
    over = f", {crossfit.centre} of {repeats} repeats" if repeats > 1 else ""
    clipped = counted(crossfit.clipped)
    if crossfit.clipped > _MANY_CLIPPED * len(folds):
        clipped += (
            ". The arms overlap poorly or the strata are small, so do not rely on the "
            "estimate. In an experiment, pass the known propensity."
        )
    return {"Cross-fitting": f"{1 + folds.max()} folds{over}", "Clipped": clipped}


def one_sample_roles(samples: Sequence[OneSample], crossfit: CrossFit) -> dict[str, Any]:
    """Give the summary's lines on the nuisances of the samples that were split."""
    first, labels = samples[0], ["Propensity", "Observational propensity"]
    propensities = [one.nuisances.propensity_description for one in samples]
    return {
        "Treatment": first.arms.description,
        "Covariates": first.covariates,
        "Outcome model": learner_name(first.nuisances.regressor),
        **dict(zip(labels, propensities, strict=False)),
        **folding_roles(crossfit),
    }


def learner_name(learner: object) -> str:
    """Describe a model of the outcome."""
    return f"{'linear' if learner is None else type(learner).__name__} in each arm"


def crossfit_notes(carried: dict[str, bool]) -> list[str]:
    """Say which estimators' standard errors carry the error of their nuisances."""
    lacking = [name for name, has_error in carried.items() if not has_error]
    notes = ["MR is the multiply robust estimate, and the one in params."]
    if not lacking:
        return [*notes, "Standard errors carry the error of every fitted nuisance."]
    return [
        *notes,
        "Its standard error is that of Theorem 6, which needs every nuisance to be consistent. "
        f"No valid one exists for {', '.join(lacking[:-1])}: a learner's error enters at first "
        "order and cannot be estimated.",
    ]
