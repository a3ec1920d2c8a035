"""The horizon curve of Athey, Chetty, Imbens and Kang: how long must the experiment run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from proxsurr.analysis.benchmark import benchmark_effects
from proxsurr.api.estimates import Estimates, Heading
from proxsurr.api.index import FittedIndex
from proxsurr.api.linear_results import LinearResults
from proxsurr.api.model import resolve_inputs
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.linear import LinearFit, fit_each
from proxsurr.formula.absorb import Absorb
from proxsurr.formula.frames import EXPERIMENTAL, OBSERVATIONAL, ColumnChoice, Frame
from proxsurr.formula.specification import Specification
from proxsurr.formula.syntax import split_formula
from proxsurr.report.footer import STRENGTH, experiment_controls
from proxsurr.report.numbers import with_errors
from proxsurr.report.sections import horizon_table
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
    _bounded: bool

    @property
    def results(self) -> dict[Any, dict[str, LinearResults]]:
        """For each period, the results of the "standard" and the "proximal" index."""
        return {period: dict(fits) for period, fits in self._results.items()}

    @property
    def table(self) -> pd.DataFrame:
        """The estimates with 95% intervals, indexed by period, estimator and term."""
        frames = {
            (period, estimator): fit.summary_frame()
            for period, fits in self._results.items()
            for estimator, fit in fits.items()
        }
        return pd.concat(frames, names=["period", "estimator", "term"])

    def bias_bounds(self, r2: float = 0.01, alpha: float = 0.05) -> pd.DataFrame:
        """Give the standard index's `LinearResults.bias_bounds`, indexed by period and term."""
        frames = {
            period: fits["standard"].bias_bounds(r2, alpha)
            for period, fits in self._results.items()
        }
        return pd.concat(frames, names=["period", "term"])

    def summary(self, r2: float = 0.01) -> Table:
        """Give one row for each period, with any `bias_bounds`, and a panel for each arm."""
        strengths = {
            period: fits["proximal"].bridge.statistics[STRENGTH]
            for period, fits in self._results.items()
            if "proximal" in fits
        }
        robust = any(fit.weak_robust for fits in self._results.values() for fit in fits.values())
        bounds = self.bias_bounds(r2) if self._bounded else None
        return horizon_table(self.table, bounds, r2, strengths, robust, self.note)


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
    freq_weights: ColumnChoice = None,
    control: Any = None,
    estimand: str = "ate",
    absorb: Absorb = None,
    unsupported: str = "raise",
    family: str = "gaussian",
    method: str = "2sls",
    cov_type: str = "robust",
    groups: ColumnChoice = None,
    weak_robust: bool = True,
) -> HorizonCurve:
    """Estimate the effect with the surrogates up to each period, always on the same rows.

    Parameters
    ----------
    formula : str
        The bridge without its surrogates: ``"Y ~ X | W"``, ``"Y ~ X"`` or ``"Y ~ 1"``.
    periods : sequence or mapping
        The surrogate terms that each period adds, in order: ``["s1", "s2"]``, numbered from 1,
        or ``{"Year 2": "earny2 + pworky2", "Year 3": "earny3 + pworky3"}``.
    instruments, treatment, effect, experimental, observational, weights, control, estimand
        As for `ProximalSurrogateIndex.from_formula`.
    freq_weights, absorb, unsupported, family
        Likewise.
    method, cov_type, groups, weak_robust
        As for `ProximalSurrogateIndex.fit`.

    Returns
    -------
    HorizonCurve
    """
    ordered = pd.api.types.is_list_like(periods) and not isinstance(periods, set | frozenset)
    numbered = enumerate(periods if ordered else [], 1)
    added = dict(periods if isinstance(periods, Mapping) else numbered)
    if not added or not all(isinstance(terms, str) for terms in added.values()):
        raise ProxsurrError('periods must list the surrogates in order, as in ["s1", "s2 + t2"].')
    outcome, covariates, proxies = split_formula(formula)
    frames = [Frame(experimental, EXPERIMENTAL), Frame(observational, OBSERVATIONAL)]
    inputs, variance = resolve_inputs(
        frames, weights, cov_type, groups, weak_robust, absorb, freq_weights
    )

    def specify(horizon: int, proximal: bool) -> Specification:
        bridge = f"{outcome}~ " + " + ".join([covariates.strip(), *list(added.values())[:horizon]])
        if proximal and proxies is not None:
            bridge += f" |{proxies}"
        given = instruments if proximal else None
        options = treatment, effect, control, estimand, unsupported, family
        model, *others = Specification.parse_each(bridge, given, *options, frames)
        if others:
            raise ProxsurrError("horizon_curve takes one outcome. Call it for each.")
        return model

    longest = specify(len(added), proximal=True).bridge
    results: dict[Any, dict[str, LinearResults]] = {period: {} for period in added}
    models = {
        (period, name): specify(horizon, name == "proximal")
        for horizon, period in enumerate(added, 1)
        for name in (["standard"] if proxies is None else ["standard", "proximal"])
    }
    also = longest.index_columns, longest.columns
    fits = fit_each(list(models.values()), inputs, variance, method, also)
    for (period, name), fit in zip(models, fits, strict=True):
        results[period][name] = LinearResults(fit, FittedIndex(fit.index))
    return HorizonCurve(results, *_benchmark(fit), not fit.effects.treatment_in_bridge)


def _benchmark(fit: LinearFit) -> tuple[Estimates | None, str]:
    """Give the effect on the outcome itself, and that in words or why there is none."""
    terms, arms = fit.index.terms, fit.experiment.arms
    if not set(terms.outcome.columns) <= set(fit.experiment.sample.frame.columns):
        return None, "No benchmark: the experiment does not have the outcome."
    try:
        seen = fit.experiment.reread(terms.outcome.columns)
        seen.check_replicated()
        found = benchmark_effects(
            seen.design(outcome=terms.outcome), seen.estimand, fit.effects.variance
        )
    except ProxsurrError as error:
        return None, f"No benchmark from the rows with the outcome. {error}"
    shown = with_errors(found.estimate.values, found.estimate.errors, 4)
    heading = Heading(
        "Benchmark",
        terms.outcome_name,
        [seen.sample.nobs],
        arms,
        clusters=[seen.sample.record.clusters],
        controls=experiment_controls(seen),
        cov_type=fit.effects.variance.cov_type,
    )
    return Estimates(heading, arms.names, found), f"Benchmark, from the outcome itself: {shown}."
