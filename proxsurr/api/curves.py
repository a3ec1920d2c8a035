"""Plots of curves. Each draws on the Axes given, or on a new one, and returns it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from proxsurr.api.backtest import BacktestResults
from proxsurr.api.checks import Sensitivity
from proxsurr.api.horizon import HorizonCurve
from proxsurr.api.index_results import IndexResults
from proxsurr.api.linear_results import LinearResults
from proxsurr.api.treatment_effect import TreatmentEffectResults
from proxsurr.core.arrays import Floats
from proxsurr.core.estimate import tail
from proxsurr.errors import ProxsurrError, listing
from proxsurr.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    axes_or_new,
    finished,
    limits_for,
    limits_of,
    mark_cut,
    plain,
    require_results,
)
from proxsurr.report.numbers import level

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LETTERS = 60  # Of all the ticks on a horizontal axis.
_BINS, _LONG_TAIL = 40, 20  # The second is the range over the interquartile range.


def plot_robust_pvalues(
    results: LinearResults, *, alpha: float = 0.05, arm: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot the p-value of each trial effect, by the weak-proxy test and by Wald's.

    Parameters
    ----------
    results : LinearResults
        A fit with proxies. For a cross-fitted one, pass its `linear`.
    alpha : float
        Where to draw the threshold. Each confidence set is where its curve lies above.
    arm : optional
        The treated arm, where there are several.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    require_results(results, LinearResults, "the results of fit() on a model with proxies")
    assert results.arms is not None
    found, ax = results.weak_robust_set(alpha, arm), axes_or_new(ax)
    estimate, error = results.summary_frame().iloc[results.arms.treated(arm)][["estimate", "se"]]
    ends = (np.ravel(found.intervals) - estimate) / error
    reach = np.clip(np.r_[-3, 3, ends], -10, 10)
    steps = np.union1d(np.linspace(reach.min() - 1, reach.max() + 1, 300), [0])
    effects = estimate + error * steps
    wald = tail(steps**2, 1, results.dfs.iloc[results.arms.treated(arm)])
    ax.plot(effects, found.pvalue_at(effects), color=ORANGE, label="Weak-proxy test")
    ax.plot(effects, wald, "--", color=BLUE, label="Wald test")
    ax.axhline(alpha, color=GREY, linewidth=0.8, linestyle=":", label=f"p = {alpha:g}")
    ax.set_ylim(0, 1.02)
    return finished(ax, f"Effect on {results.model.endog_names} under the null", "p-value")


def plot_overlap(results: Any, term: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the distribution of the index, or of one term, in each sample.

    Parameters
    ----------
    results : LinearResults, CrossfitResults or TreatmentEffectResults
        For the last, the plot shows the propensity in each arm.
    term : str, optional
        A name in ``results.bridge.params``, by default the linear index; for the propensity,
        the treated arm.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    wanted = "the results of a surrogate index or of TreatmentEffect"
    require_results(results, IndexResults | TreatmentEffectResults, wanted)
    rows, ax = results.overlap_data(term), axes_or_new(ax)
    edges = _bin_edges(rows["value"].to_numpy(), ax)
    for position, (name, part) in enumerate(rows.groupby("sample", sort=False)):
        weights = part["weight"] / part["weight"].sum()
        shares, _ = np.histogram(part["value"], edges, weights=weights)
        colour = (BLUE, ORANGE, GREEN, GREY)[position % 4]
        ax.stairs(shares, edges, fill=True, color=colour, alpha=0.2)
        # A legend leaves out any label that starts with an underscore, so a space goes first.
        ax.stairs(shares, edges, color=colour, label=f" {plain(name)}")
    return finished(ax, rows.attrs["label"], "Share of rows")


def _bin_edges(values: Floats, ax: Axes) -> Floats:
    """Give values on a coarse grid a bin each, and a long tail an axis that turns logarithmic."""
    distinct = np.unique(values)
    if len(distinct) > 1 and np.ptp(distinct) <= 3 * _BINS * (half := np.diff(distinct).min() / 2):
        return np.unique(np.r_[distinct - half, distinct + half])
    usual = np.median(np.abs(distinct))
    if not 0 < _LONG_TAIL * np.ptp(np.quantile(distinct, [0.25, 0.75])) < np.ptp(distinct):
        return np.histogram_bin_edges(values, _BINS)
    ax.set_xscale("asinh", linear_width=usual)
    ax.xaxis.get_major_locator().set_params(numticks=5)  # type: ignore[call-arg]
    edges = usual * np.sinh(np.histogram_bin_edges(np.arcsinh(values / usual), _BINS))
    return np.r_[distinct[0], edges[1:-1], distinct[-1]]


def plot_sensitivity(results: Sensitivity, *, ax: Axes | None = None) -> Axes:
    """Plot the effect and its interval against the size of a violation.

    Parameters
    ----------
    results : Sensitivity
        From `instrument_sensitivity` or `treatment_sensitivity`.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    require_results(
        results, Sensitivity, "what instrument_sensitivity() or treatment_sensitivity() gives"
    )
    table, ax = results.table.sort_index(), axes_or_new(ax)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(table.index, table["estimate"], color=BLUE, label="Estimate")
    band = f"{level(results.alpha)} interval"
    ends = np.clip(table[["ci_lower", "ci_upper"]].to_numpy(), *ax.set_ylim(limits_of(table)))
    ax.fill_between(table.index, *ends.T, color=BLUE, alpha=0.15, label=band)
    # A set in two pieces can reject zero, though its outer ends hold it.
    in_gap = (table["pvalue"] < results.alpha) & (ends[:, 0] < 0) & (ends[:, 1] > 0)
    if in_gap.any():
        zero = np.where(in_gap, 0, np.nan)
        ax.plot(table.index, zero, color=ORANGE, linewidth=3, label="Zero is in a gap of the set")
    marks = ("o", "Estimate is zero"), ("D", "Significance changes")
    for size, (marker, label) in zip(results.tipping_points.iloc[:, 0], marks, strict=True):
        if table.index[0] <= size <= table.index[-1]:
            ax.plot(size, 0, marker, color=ORANGE, label=label)
    violation = results.violation[0].upper() + results.violation[1:]
    return finished(ax, violation, f"Effect on {results.outcome}")


def plot_horizon(
    results: HorizonCurve,
    *,
    term: str | None = None,
    r2: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the estimates, with 95% intervals, against the last period of surrogates used.

    Parameters
    ----------
    results : HorizonCurve
        From `horizon_curve`.
    term : str, optional
        The effect's name in `params`, where there are several arms.
    r2 : float, optional
        Adds a band between the standard index's `LinearResults.bias_bounds` for this share.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    require_results(results, HorizonCurve, "the results of horizon_curve()")
    table, periods, ax = results.table, list(results.results), axes_or_new(ax)
    terms = list(table.index.unique("term"))
    term = terms[0] if term is None and len(terms) == 1 else term
    if term not in terms:
        raise ProxsurrError(f"Choose an effect with term=, one of {listing(terms)}.")
    ax.axhline(0, color=GREY, linewidth=0.8)
    table = table.xs(term, level="term")
    seen = None if results.benchmark is None else results.benchmark.summary_frame().loc[[term]]
    limits = limits_of(pd.concat([table, seen], ignore_index=True))
    ends = ["ci_lower", "ci_upper"]
    if r2 is not None:
        bounds = results.bias_bounds(r2).xs(term, level="term")[["lower", "upper"]].to_numpy()
        limits = limits_for(np.r_[limits, bounds.ravel()], np.zeros(1), bounds)
    if seen is not None:
        truth = seen.iloc[0]
        ax.axhspan(*np.clip(truth[ends], *limits), color=GREEN, alpha=0.12, linewidth=0)
        ax.axhline(truth["estimate"], color=GREEN, linestyle="--", label="Benchmark")
    fits = results.results[periods[0]]
    for position, name in enumerate(fits):
        colour, style = {"standard": (BLUE, "o-"), "proximal": (ORANGE, "s-")}[name]
        curve = table.xs(name, level="estimator")
        places = np.arange(len(periods)) + 0.1 * (position - (len(fits) - 1) / 2)
        lows, highs = np.clip(curve[ends].to_numpy(), *limits).T
        ax.vlines(places, lows, highs, colour, linewidth=1)
        label = f"{name.capitalize()} index"
        ax.plot(places, curve["estimate"], style, color=colour, markersize=4, label=label)
        if name == "standard" and r2 is not None:
            label = f"Standard index's bounds (R² = {r2:g})"
            across = places if len(places) > 1 else places + np.array([-0.25, 0.25])
            ax.fill_between(across, *bounds.T, color=colour, alpha=0.15, linewidth=0, label=label)
        mark_cut(ax, places, curve[ends].to_numpy(), limits, colour, vertical=True)
    ax.set_ylim(limits)
    step = math.ceil(len(periods) / 12)
    names = list(map(plain, periods[::step]))
    ax.set_xticks(range(0, len(periods), step), names)
    if len(names) * max(map(len, names)) > _MOST_LETTERS:
        ax.set_xticklabels(names, rotation=30, ha="right")
    return finished(ax, "Surrogates up to", f"Effect on {fits['standard'].model.endog_names}")


def plot_backtest(results: BacktestResults, *, ax: Axes | None = None) -> Axes:
    """Plot past experiments' observed effects against the predicted ones, with their intervals.

    The corrected slope goes through their means. It need not follow the points, which share noise.

    Parameters
    ----------
    results : BacktestResults
        From `FittedIndex.backtest`.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    require_results(results, BacktestResults, "the results of backtest()")
    table, ax = results.table.dropna(subset=["predicted", "observed"]), axes_or_new(ax)
    points, ends, limits = [], [], []
    for name in ("predicted", "observed"):
        values, own = table[name].to_numpy(), table[[f"{name}_lower", f"{name}_upper"]].to_numpy()
        limits.append(limits_for(values, table[f"{name}_se"].to_numpy(), own))
        ends.append(np.clip(own, *limits[-1]).T)
        points.append(values)
    ax.hlines(points[1], *ends[0], color=BLUE, linewidth=0.8, alpha=0.35)
    ax.vlines(points[0], *ends[1], color=BLUE, linewidth=0.8, alpha=0.35)
    label = f"Effects, with {level(results.alpha)} intervals"
    ax.plot(*points, "o", color=BLUE, markersize=4, label=label)
    across, slope = np.array(limits[0]), results.params["slope"]
    ax.plot(across, across, "--", color=GREY, linewidth=0.8, label="Observed = predicted")
    low, high = results.conf_int(results.alpha).loc["slope"]
    if np.isfinite([low, high]).all():
        line = points[1].mean() + slope * (across - points[0].mean())
        label = f"Corrected slope {slope:.2f} ({low:.2f} to {high:.2f})"
        ax.plot(across, line, color=ORANGE, label=label)
    else:  # A line would follow the points' shared noise, and flatter the index.
        ax.plot([], [], " ", label="The corrected slope is unbounded")
    ax.set(xlim=limits[0], ylim=limits[1])
    return finished(ax, f"Predicted effect on {results.model.endog_names}", "Observed effect")
