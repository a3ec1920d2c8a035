"""The horizon curve of Athey, Chetty, Imbens and Kang: how long must the experiment run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from proxsurr.errors import ProxsurrError
from proxsurr.formula.frames import ColumnChoice, cluster_columns
from proxsurr.formula.sample import read_sample
from proxsurr.formula.syntax import split_formula
from proxsurr.formula.treatment import level_counts
from proxsurr.inference.estimates import Estimates
from proxsurr.linear.effect import EffectRegression
from proxsurr.linear.index import FittedIndex
from proxsurr.linear.results import LinearResults
from proxsurr.report.comparison import compare
from proxsurr.report.table import Table
from proxsurr.surrogate_index import ProximalSurrogateIndex


@dataclass(frozen=True, eq=False, repr=False)
class HorizonCurve:
    """The effect as surrogates from later and later periods come in.

    Attributes
    ----------
    results : dict
        For each period, the `LinearResults` of the "standard" and the "proximal" index.
    benchmark : Estimates or None
        The effect on the outcome itself, if the experiment has it.
    """

    results: Mapping[Any, Mapping[str, LinearResults]]
    benchmark: Estimates | None

    @property
    def table(self) -> pd.DataFrame:
        """The estimates with 95% Wald intervals, indexed by period, estimator and term."""
        frames = {
            (period, estimator): fit.summary_frame()
            for period, fits in self.results.items()
            for estimator, fit in fits.items()
        }
        return pd.concat(frames, names=["period", "estimator", "term"])

    def summary(self) -> Table:
        """Give a panel for each period, beside the benchmark."""
        benchmark = {} if self.benchmark is None else {"benchmark": self.benchmark}
        panels = {
            f"Through {period}": {**fits, **benchmark} for period, fits in self.results.items()
        }
        return compare(panels, title="The effect by horizon")

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def horizon_curve(
    formula: str,
    *,
    periods: Sequence[str] | Mapping[Any, str],
    instruments: str | None = None,
    treatment: str,
    effect: str | None = None,
    experimental: Any,
    observational: Any,
    weights: ColumnChoice = None,
    control: Any = None,
    cov_type: str = "HC0",
    groups: ColumnChoice = None,
) -> HorizonCurve:
    """Estimate the effect with the surrogates up to each period, always on the same rows.

    Parameters
    ----------
    formula : str
        The bridge without its surrogates: ``"Y ~ X | W"``, ``"Y ~ X"`` or ``"Y ~ 1"``.
    periods : sequence or mapping
        The surrogate terms that each period adds, in order: ``["s1", "s2"]``, numbered from 1,
        or ``{"Year 2": "earny2 + pworky2", "Year 3": "earny3 + pworky3"}``.
    instruments, treatment, effect, experimental, observational, weights, control
        As for `ProximalSurrogateIndex.from_formula`.
    cov_type, groups
        As for `ProximalSurrogateIndex.fit`.

    Returns
    -------
    HorizonCurve
    """
    added = dict(periods if isinstance(periods, Mapping) else enumerate(periods, 1))
    if isinstance(periods, str) or not added or not all(isinstance(t, str) for t in added.values()):
        raise ProxsurrError('periods must list each period\'s surrogates, as in ["s1", "s2 + t2"].')
    outcome, covariates, proxies = split_formula(formula)

    def model(horizon: int, proximal: bool) -> ProximalSurrogateIndex:
        bridge = " + ".join([covariates.strip(), *list(added.values())[:horizon]])
        return ProximalSurrogateIndex.from_formula(
            f"{outcome}~ {bridge}" + (f" |{proxies}" if proximal and proxies is not None else ""),
            instruments=instruments if proximal else None,
            treatment=treatment,
            effect=effect,
            experimental=experimental,
            observational=observational,
            weights=weights,
            control=control,
        )

    longest = model(len(added), True)
    clusters = cluster_columns(cov_type, groups, longest._frames)
    columns = longest._bridge.index_columns, longest._bridge.columns
    results: dict[Any, dict[str, LinearResults]] = {period: {} for period in added}
    for horizon, period in enumerate(added, 1):
        for name in ["standard"] + ["proximal"] * (proxies is not None):
            shorter = model(horizon, name == "proximal")
            observed, experiment = shorter._read("2sls", clusters, columns)
            results[period][name] = last = LinearResults(FittedIndex(observed), experiment, shorter)
    return HorizonCurve(results, _benchmark(last))


def _benchmark(fit: LinearResults) -> Estimates | None:
    experiment = fit._experiment
    outcome, frame, arms = experiment.bridge.outcome, experiment.sample.frame, experiment.arms
    present = set(outcome.columns) <= set(frame.columns)
    if not present or not read_sample(frame, outcome.columns, allow_empty=True).nobs:
        return None
    sample = experiment.reread(outcome.columns)
    arms.check_replicated(sample, level_counts(sample, arms.column, "treatment"))
    design = replace(experiment, sample=sample).design(outcome=outcome)
    regression = EffectRegression(design.rows, design["effect"], design.under)
    estimate = regression.of_outcome(design.rows.combination(design["outcome"])).take(
        slice(1, None)
    )
    return Estimates("Benchmark", experiment.bridge.outcome_name, arms.names, estimate, sample.nobs)
