"""The remarks that summaries make on a fit."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.analysis.caveats import Caveats
from proxsurr.core.arrays import Floats
from proxsurr.core.estimate import Estimate
from proxsurr.core.family import GAUSSIAN
from proxsurr.core.sandwich import Sandwich
from proxsurr.core.variance import Variance
from proxsurr.errors import counted
from proxsurr.estimators.bridge import Bridge
from proxsurr.estimators.index import Index
from proxsurr.estimators.index_effects import IndexEffects
from proxsurr.estimators.reduced_form import WEAK_F
from proxsurr.estimators.repeats import CrossFit
from proxsurr.formula.frames import OBSERVATIONAL
from proxsurr.formula.sample import Sample
from proxsurr.nuisance.one_sample import OneSample
from proxsurr.report.dummies import omitted_notes
from proxsurr.report.numbers import significant, with_errors

_MANY_CLIPPED = 0.02
_MANY_LACKING = 0.1
_FEW_DF = 30
_MOST_SHOWN = 3

UNBOUNDED_LIFT = (
    "The data cannot bound a lift whose interval is infinite: the control mean may be zero."
)
UNBOUNDED_COMPLIERS = (
    "The data cannot bound an effect whose interval is infinite: there may be no compliers, or the "
    "instruments say too little about the proxies."
)
UNBOUNDED_CROSSFIT = (
    f"These estimators have no finite interval where the first-stage F is under {WEAK_F} or "
    "missing, or where the linear model has none. That of fit() survives weak proxies."
)

_WEAK_PROXIES = (
    ": the instruments say too little about the proxies, or too few rows or clusters show it"
)
IMBALANCED = (
    "The arms differ on a term that both the index and effect= have. That is sound if it set the "
    "chances. If the treatment moves it, take it out of effect=."
)
SKEWED = "An interval is uneven or widened, since the estimate's error may be skewed."

ESTIMANDS = {
    "att": "the average effect on the treated",
    "regression": "the regression's own contrast",
}


def interval_notes(
    table: pd.DataFrame, dfs: Floats, weak_robust: bool, unbounded: str | None = None
) -> list[str]:
    """Say what a table's intervals are, and why any is infinite, if not as `unbounded` says."""
    dfs = dfs[~np.isnan(dfs)]
    notes = ["The p-values and intervals are robust to weak proxies."] if weak_robust else []
    if len(few := dfs[(dfs > 0) & (dfs < _FEW_DF)]):
        reach = "" if np.ptp(dfs) < 0.05 else "as few as "
        notes.append(f"The tests have {reach}{few.min():.1f} degrees of freedom.")
    if not dfs.all():
        notes.append(
            "An infinite interval leans on a level with a row or two, whose noise the data cannot "
            "show. Merge the level."
        )
    elif np.isinf([table["ci_lower"], table["ci_upper"]]).any():
        cause = _WEAK_PROXIES if weak_robust else ""
        notes.append(
            unbounded or f"The data cannot bound an estimate whose interval is infinite{cause}."
        )
    return notes


def first_few(notes: list[str], more: str) -> list[str]:
    """Cut a long list of notes short, and end it by saying where there are `more`."""
    return notes if len(notes) <= _MOST_SHOWN else [*notes[:_MOST_SHOWN], more]


def gap_notes(sets: Mapping[str, Sequence[tuple[float, float]]]) -> list[str]:
    """Give the gaps in some sets, which explain a small p-value beside a wide interval."""
    notes = [
        f"The set for {name} leaves out {significant(low)} to {significant(high)}."
        for name, pieces in sets.items()
        for (_, low), (high, _) in pairwise(pieces)
    ]
    return first_few(notes, "There are more gaps; see confidence_set().")


def second_notes(covered: bool) -> list[str]:
    """Say that some interval is also for a second regression's estimate, if one is."""
    note = (
        "In case effects and chances vary with the covariates, an interval also covers an "
        "estimate that allows for that."
    )
    return [note] if covered else []


def reason_notes(reasons: Mapping[str, str]) -> list[str]:
    """Say why some rows have no estimate."""
    notes = [f"No estimate for {name}. {reason}" for name, reason in reasons.items()]
    return first_few(notes, "See reasons for the rest.")


def take_up_note(column: str, effects: Estimate) -> str:
    """Give the first stage of the effect on compliers."""
    return f"The effect on {column} is {with_errors(effects.values, effects.errors, 3)}."


def moved_subgroups_note(column: str) -> str:
    """Flag a subgroup column that the treatment may have moved."""
    return (
        f"{column!r} differs between the arms. If the treatment moves it, these are not "
        "the effects in any fixed group. If it was fixed before treatment, add it to effect=."
    )


def effect_notes(fit: IndexEffects, caveats: Caveats) -> list[str]:
    """Say what the joint GMM estimator's standard errors carry, and what widens its intervals."""
    notes = ["Standard errors carry the sampling error of both samples."]
    notes += omitted_notes(fit.regression.omitted)
    if uneven := caveats.uneven:
        notes.append(
            f"The arms' shares differ between the levels of {' and '.join(uneven)}. That is sound "
            "if the arms were assigned within them, and not if the treatment moves them."
        )
    if fit.imbalanced:
        notes.append(IMBALANCED)
    if caveats.second is not None:
        shown = ", ".join(map(significant, caveats.second.values[:5]))
        notes.append(
            "In case effects and chances vary with the covariates, the interval also covers the "
            f"estimate that allows for that: {shown}."
        )
        if caveats.lacking > _MANY_LACKING:
            notes.append(
                f"{caveats.lacking:.0%} of the rows are in strata that lack an arm, so their "
                "effect is extrapolated from the others'. If you know what set the chances, "
                "interact the treatment with it in effect=."
            )
        if not caveats.second.dfs.all():
            notes.append(
                "That estimate leans on a level in which an arm has a row or two, so the interval "
                'is infinite. Merge the level, or pass estimand="regression".'
            )
    sandwich = fit.estimate.take(slice(1, None)).sandwich
    if sandwich is not None and (widened := sandwich.widened):
        notes.append(
            f"A few rows of {' and '.join(widened)} carry the variance, so the standard error is "
            "raised to what the tails support."
        )
    return notes + fgls_notes(sandwich, fit.bridge)


def fgls_notes(sandwich: Sandwich | None, bridge: Bridge) -> list[str]:
    """Point to the weighted bridge where it would help."""
    weighted = bridge.method == "fgls" or bridge.family != GAUSSIAN
    if sandwich is None or weighted or f"the {OBSERVATIONAL} sample" not in sandwich.uneven:
        return []
    return [
        "The outcome's noise grows with its fitted mean. "
        'method="fgls" weights the bridge for that, and can shorten the interval.'
    ]


def index_notes(index: Index, variance: Variance) -> list[str]:
    """Say what an index lacks: its rows, or the correction that the `variance` asks for."""
    notes, own = [], index.bridge.variance
    if not isinstance(index.sample, Sample):
        notes.append(
            "The index holds no rows, as after load_index() or remove_data(), so the samples "
            "count as independent, even if they share clusters."
        )
    if variance.corrected and not own.corrected:
        notes.append(
            f"The index holds the {'CR1' if own.cov_type == 'CR1' else 'HC0'} covariance alone, as "
            "a version 1 file does, so its part of the error is not corrected. Fit it again "
            "for that."
        )
    return notes


def folding_roles(crossfit: CrossFit) -> dict[str, str]:
    """Give the summary's lines on folds and clipping."""
    split, repeats = crossfit.repeats[0].splits[0], len(crossfit.repeats)
    over = f", {crossfit.centre} of {repeats} repeats" if repeats > 1 else ""
    clipped = counted(crossfit.clipped)
    if crossfit.clipped > _MANY_CLIPPED * split.rows.nobs:
        clipped += (
            ". The arms overlap poorly or the strata are small, so do not rely on the "
            "estimate. In an experiment, pass the known propensity."
        )
    return {"Cross-fitting": f"{split.count} folds{over}", "Clipped": clipped}


def one_sample_roles(samples: Sequence[OneSample], crossfit: CrossFit) -> dict[str, Any]:
    """Give the summary's lines on the nuisances of the samples that were split."""
    first, labels = samples[0], ["Propensity", "Observational propensity"]
    propensities = [one.nuisances.propensity.description for one in samples]
    return {
        "Treatment": first.arms.description,
        "Covariates": first.terms.columns,
        "Outcome model": learner_name(first.nuisances.regressor),
        **dict(zip(labels, propensities, strict=False)),
        **folding_roles(crossfit),
    }


def learner_name(learner: object) -> str:
    """Describe a model of the outcome."""
    return f"{'linear' if learner is None else type(learner).__name__} in each arm"


def smooth_bridge_note(effects: Floats) -> str:
    """Say that the interval covers a second estimate."""
    return (
        "In case the regressor is poor where the records are few, MR's interval also covers the "
        f"estimate with KernelBridge for h: {', '.join(f'{effect:.5g}' for effect in effects)}."
    )


def curves_note(whose: str, effects: Floats) -> str:
    """Say that a cross-fit's interval covers a second regression's estimate."""
    shown = ", ".join(map(significant, effects[:5]))
    return (
        f"In case the chance of treatment bends or jumps along the covariates, {whose} interval "
        f"also covers an estimate that allows for that: {shown}. If you know what set the chance, "
        "say so in propensity=."
    )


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
