"""The horizon curve of Athey, Chetty, Imbens and Kang: how long must the experiment run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from proxsurr.errors import ProxsurrError
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.frames import (
    EXPERIMENTAL,
    OBSERVATIONAL,
    ColumnChoice,
    Frame,
    cluster_columns,
)
from proxsurr.formula.syntax import split_formula
from proxsurr.formula.treatment import level_counts
from proxsurr.inference.estimates import Estimates
from proxsurr.inference.results import Contrasts
from proxsurr.linear.bridge import check_varies
from proxsurr.linear.effect import EffectRegression
from proxsurr.linear.index import FittedIndex
from proxsurr.linear.results import LinearResults
from proxsurr.linear.specification import Specification
from proxsurr.report.numbers import decimals_for, fixed, significant, statistic
from proxsurr.report.sections import WEAK_REMARK, is_weak
from proxsurr.report.table import Displayed, Table


@dataclass(frozen=True, eq=False, repr=False)
class HorizonCurve(Displayed):
    """The effect as surrogates from later and later periods come in.

    Attributes
    ----------
    benchmark : Estimates or None
        The effect on the outcome itself, if the experiment has enough of it.
    note : str
        The benchmark in words, or why there is none.
    """

    _results: dict[Any, dict[str, LinearResults]]
    benchmark: Estimates | None
    note: str

    @property
    def results(self) -> dict[Any, dict[str, LinearResults]]:
        """For each period, the results of the "standard" and the "proximal" index."""
        return {period: dict(fits) for period, fits in self._results.items()}

    @property
    def table(self) -> pd.DataFrame:
        """The estimates with 95% Wald intervals, indexed by period, estimator and term."""
        frames = {
            (period, estimator): fit.summary_frame()
            for period, fits in self._results.items()
            for estimator, fit in fits.items()
        }
        return pd.concat(frames, names=["period", "estimator", "term"])

    def summary(self) -> Table:
        """Give one row for each period, and a panel for each treated arm."""
        table, first = self.table, next(iter(self._results.values()))
        terms, decimals = table.index.unique("term"), decimals_for(table["se"].to_numpy(), None)
        header = [
            "Surrogates up to",
            *(h for name in first for h in (name.capitalize(), "Std. error")),
        ]
        rows: list[list[str]] = []
        for term in terms:
            if len(terms) > 1:
                rows.append([term])
            for period, fits in self._results.items():
                cells = [
                    fixed(v[term], decimals) for fit in fits.values() for v in (fit.params, fit.bse)
                ]
                if "proximal" in fits:
                    cells.append(statistic(fits["proximal"].first_stage["conditional_f"].min()))
                rows.append([str(period), *cells])
        header += ["First-stage F"] if "proximal" in first else []
        weak = "proximal" in first and any(
            is_weak(fits["proximal"].first_stage) for fits in self._results.values()
        )
        notes = [self.note] + [WEAK_REMARK] * weak
        return Table(header, rows, "The effect by horizon", notes, tidy=table.reset_index())


def horizon_curve(
    formula: str,
    *,
    periods: Iterable[str] | Mapping[Any, str],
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
    ordered = pd.api.types.is_list_like(periods) and not isinstance(periods, set | frozenset)
    added = dict(
        periods if isinstance(periods, Mapping) else enumerate(periods if ordered else [], 1)
    )
    if not added or not all(isinstance(terms, str) for terms in added.values()):
        raise ProxsurrError('periods must list the surrogates in order, as in ["s1", "s2 + t2"].')
    outcome, covariates, proxies = split_formula(formula)
    frames = [Frame(experimental, EXPERIMENTAL), Frame(observational, OBSERVATIONAL)]
    clusters = cluster_columns(cov_type, groups, frames)

    def specify(horizon: int, proximal: bool) -> Specification:
        bridge = f"{outcome}~ " + " + ".join([covariates.strip(), *list(added.values())[:horizon]])
        if proximal and proxies is not None:
            bridge += f" |{proxies}"
        given = instruments if proximal else None
        return Specification(bridge, given, treatment, effect, frames, weights, control)

    longest = specify(len(added), True).bridge
    results: dict[Any, dict[str, LinearResults]] = {period: {} for period in added}
    for horizon, period in enumerate(added, 1):
        for name in ["standard"] if proxies is None else ["standard", "proximal"]:
            shorter = specify(horizon, name == "proximal")
            observed, experiment = shorter.read(
                "2sls", clusters, [longest.index_columns, longest.columns]
            )
            results[period][name] = LinearResults(FittedIndex(observed), experiment)
    if not set(longest.outcome.columns) <= set(frames[0].columns):
        return HorizonCurve(
            results, None, "No benchmark: the experiment does not have the outcome."
        )
    try:
        benchmark = _benchmark(experiment)
    except ProxsurrError as error:
        return HorizonCurve(results, None, f"No benchmark from the rows with the outcome. {error}")
    shown = [
        f"{significant(v, 4)} (SE {significant(se, 4)})"
        for v, se in zip(benchmark.params, benchmark.bse, strict=True)
    ]
    return HorizonCurve(
        results, benchmark, f"Benchmark, from the outcome itself: {', '.join(shown)}."
    )


def _benchmark(experiment: Experiment) -> Estimates:
    outcome, arms = experiment.bridge.outcome, experiment.arms
    sample = experiment.reread(outcome.columns)
    arms.check_replicated(sample, level_counts(sample, arms.column, "treatment"))
    design = replace(experiment, sample=sample).design(outcome=outcome)
    check_varies(design.rows, design["outcome"])
    regression = EffectRegression(design.rows, design["effect"], design.under)
    estimate = regression.of_outcome(design.rows.combination(design["outcome"])).take(
        slice(1, None)
    )
    name = experiment.bridge.outcome_name
    return Contrasts(arms, "Benchmark", name, arms.names, estimate, sample.nobs)
