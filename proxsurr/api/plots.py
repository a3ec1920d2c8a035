"""Plots of estimates, one a row. Each draws on the Axes given, or a new one, and returns it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from proxsurr.api.columns import Column, read_panels
from proxsurr.api.comparison import tidy_estimates
from proxsurr.api.estimates import Estimates
from proxsurr.api.linear_results import LinearResults
from proxsurr.api.outcomes import MultipleOutcomeResults
from proxsurr.api.validation import ValidationResults
from proxsurr.errors import ProxsurrError, check_choice
from proxsurr.report.drawing import (
    BLUE,
    GREY,
    NAME_WIDTH,
    ORANGE,
    axes_or_new,
    draw_intervals,
    finished,
    limits_for,
    limits_of,
    panel_axes,
    plain,
    require_results,
    titled,
    wrapped,
)
from proxsurr.report.dummies import term_of
from proxsurr.report.mathematics import joined
from proxsurr.report.numbers import level
from proxsurr.report.options import checked_labels, checked_published, listed
from proxsurr.report.validation import DIAGNOSTICS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONTRIBUTION = ["contribution", "se", "ci_lower", "ci_upper"]


def plot_estimates(
    results: Any,
    *,
    keep: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    ax: Axes | Sequence[Axes] | None = None,
) -> Any:
    """Plot estimates side by side, with their confidence sets.

    Parameters
    ----------
    results, keep, labels, alpha
        As for `compare`. Each panel has an Axes, and so a scale, of its own. So has each of a
        fit's several outcomes, unless `ax` is one Axes.
    ax : matplotlib.axes.Axes or a sequence of them, optional
        Where to draw: one for each panel.

    Returns
    -------
    matplotlib.axes.Axes, or an array of them if there are panels
    """
    panels = read_panels(results, labels)
    if isinstance(results, MultipleOutcomeResults) and not hasattr(ax, "plot"):
        panels = {title: {"(1)": column} for title, column in panels[None].items()}
    tables = [tidy_estimates(panel, keep, labels, alpha) for panel in panels.values()]
    axes = panel_axes(ax, list(map(len, tables)))
    for (title, panel), tidy, each in zip(panels.items(), tables, axes, strict=True):
        _draw_estimates(panel, tidy, alpha, each)
        outcomes = {checked_labels(labels).get(c.outcome, c.outcome) for c in panel.values()}
        finished(each, joined("Effect on ", *outcomes) if len(outcomes) == 1 else "Estimate")
        if title is not None:
            titled(each, title)
            each.get_legend().remove()  # It would run into the title.
            each.xaxis.label.set_text(f"{each.get_xlabel()}, with {level(alpha)} confidence sets")
    return axes[0] if None in panels else axes


def _draw_estimates(
    panel: Mapping[str, Column], tidy: pd.DataFrame, alpha: float, ax: Axes
) -> None:
    heights = -np.arange(len(tidy))
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.plot(tidy["estimate"], heights, "o", color=BLUE)
    pieces = []
    for height, row in zip(heights.tolist(), tidy.itertuples(), strict=True):
        if np.isnan(row.estimate):
            ax.text(0, height, " not estimated", color=GREY, fontsize="small", va="center")
        else:
            found = _pieces(panel[row.model].fit, row.term, alpha)
            pieces += [(height, *piece) for piece in found or [(row.ci_lower, row.ci_upper)]]
    places, ends = np.hsplit(np.array(pieces).reshape(-1, 3), [1])
    limits = limits_for(tidy["estimate"].to_numpy(), tidy["se"].to_numpy(), ends)
    draw_intervals(ax, places[:, 0], ends, limits, BLUE, f"{level(alpha)} confidence set")
    names = list(tidy["model"])
    if set(names) == {"(1)"}:  # One result, with no title.
        names = list(tidy["label"])
    elif tidy["label"].nunique() > 1:
        names = [joined(row.model, ": ", row.label) for row in tidy.itertuples()]
    ax.set_yticks(heights, [wrapped(name, NAME_WIDTH) for name in names])
    ax.set_ylim(0.4 - len(tidy), 0.6)


def _pieces(fit: Any, term: str, alpha: float) -> list[tuple[float, float]]:
    return fit.confidence_set(term, alpha).intervals if isinstance(fit, Estimates) else []


def plot_decomposition(
    results: LinearResults | pd.DataFrame,
    *,
    arm: Any = None,
    proxies: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    ax: Axes | Sequence[Axes] | None = None,
) -> Any:
    """Plot what each of the bridge's terms adds to the effect, and the total.

    Terms that add nothing, as the covariates of `effect` do, are left out.

    Parameters
    ----------
    results : LinearResults or DataFrame
        The results, or rows of their `decomposition`. A frame has no interval for the total.
    arm : optional
        One treated arm; for a frame, its effect's name. By default, each has a panel.
    proxies : sequence of str, optional
        The terms to set apart. By default the results' proxies, which a frame does not name.
    labels : mapping, optional
        Display names for the terms, the effects and the outcome.
    alpha : float
        One minus the level of the intervals. A frame keeps its own.
    ax : matplotlib.axes.Axes or a sequence of them, optional
        Where to draw: one for each panel.

    Returns
    -------
    matplotlib.axes.Axes, or an array of them if there are panels
    """
    labels, totals, intervals = checked_labels(labels), None, "confidence intervals"
    if isinstance(results, LinearResults):
        assert results.arms is not None
        table, totals = results.decomposition(alpha), results.summary_frame(alpha)
        arm = None if arm is None else results.arms.names[results.arms.treated(arm)]
        proxies = list(map(term_of, results.first_stage.index)) if proxies is None else proxies
        intervals = f"{level(alpha)} {intervals}"
    elif isinstance(results, pd.DataFrame) and set(_CONTRIBUTION) <= set(results):
        table = results
    else:
        raise ProxsurrError(
            "This plot takes the results of fit() for one outcome, or their decomposition(), not "
            f"this {type(results).__name__}. Of several outcomes, pick one with outcome(name)."
        )
    outcome = table.attrs.get("outcome", "the outcome")
    horizontal = joined(
        "Part of the effect on ", labels.get(outcome, outcome), ", with ", intervals
    )
    table = table[_CONTRIBUTION].rename(columns={"contribution": "estimate"})
    for name in listed(proxies):
        check_choice("each of proxies", name, list(table.index.unique(-1)))
    panels = {None: table}
    if table.index.nlevels > 1:
        effects = list(table.index.unique(0))
        check_choice("arm", effects[0] if arm is None else arm, effects)
        panels = {effect: table.loc[effect] for effect in effects if arm in (None, effect)}
    axes = panel_axes(ax, [int(terms["se"].count()) + 1 for terms in panels.values()])
    for (effect, terms), each in zip(panels.items(), axes, strict=True):
        total = pd.DataFrame({"estimate": [terms["estimate"].sum()]}, columns=terms.columns)
        if totals is not None:
            total = totals.loc[[effect or totals.index[0]], terms.columns]
        _draw_contributions(terms, total.astype(float), listed(proxies), labels, each)
        finished(each, horizontal)
        if len(panels) > 1:
            titled(each, labels.get(str(effect), effect))
    return axes if len(panels) > 1 else axes[0]


def _draw_contributions(
    terms: pd.DataFrame,
    total: pd.DataFrame,
    proxies: list[str],
    labels: Mapping[str, str],
    ax: Axes,
) -> None:
    terms, ends = terms[terms["estimate"] != 0], ["ci_lower", "ci_upper"]
    is_proxy, rows = terms.index.isin(proxies), pd.concat([terms, total])
    limits = limits_of(rows)
    groups = [
        (terms[~is_proxy], BLUE, "o", "Other terms" if is_proxy.any() else "Terms"),
        (terms[is_proxy], ORANGE, "s", "Proxies"),
        (total.set_axis(["Total"]), "black", "D", ""),
    ]
    ax.axvline(0, color=GREY, linewidth=0.8)
    names: list[str] = []
    for group, colour, marker, label in (each for each in groups if len(each[0])):
        heights = -np.arange(len(names), len(names) + len(group), dtype=float)
        if names:
            ax.axhline(heights[0] + 0.5, color=GREY, linewidth=0.5, linestyle=":")
        ax.plot(group["estimate"], heights, marker, color=colour, label=label)
        draw_intervals(ax, heights, group[ends].to_numpy(), limits, colour, "")
        names += [labels.get(name, name) for name in group.index]
    ax.set_yticks(-np.arange(len(names)), [wrapped(name, NAME_WIDTH) for name in names])
    ax.set_ylim(0.4 - len(names), 0.6)


def plot_validation(
    results: ValidationResults,
    outcome: str | None = None,
    *,
    published: pd.DataFrame | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the spread of each estimator over the validation splits.

    Parameters
    ----------
    results : ValidationResults
        From `validate`, with many splits.
    outcome : str, optional
        By default, the first.
    published : DataFrame, optional
        Figures to mark, as for `ValidationResults.effects_table`.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    require_results(results, ValidationResults, "the results of validate()")
    if results.splits < 2:
        raise ProxsurrError("A spread needs many splits. Call validate() with splits=1000, say.")
    estimates = results.estimates.query(f"estimator not in {DIAGNOSTICS}")
    outcome = outcome or estimates["outcome"].iloc[0]
    check_choice("outcome", outcome, list(estimates["outcome"].unique()))
    grouped = estimates[estimates["outcome"] == outcome].groupby(["estimator", "term"], sort=False)
    quantiles = grouped["estimate"].describe(percentiles=[0.025, 0.25, 0.5, 0.75, 0.975])
    heights, ax = -np.arange(len(quantiles)), axes_or_new(ax)
    ax.axvline(0, color=GREY, linewidth=0.8)
    label = f"95% of {results.splits:,} splits"
    ax.hlines(heights, quantiles["2.5%"], quantiles["97.5%"], BLUE, label=label)
    ax.hlines(heights, quantiles["25%"], quantiles["75%"], BLUE, linewidth=7, label="50%")
    ax.plot(quantiles["50%"], heights, "o", color="white", markeredgecolor=BLUE, label="Median")
    estimators, several = quantiles.index.get_level_values(0), estimates["term"].nunique() > 1
    if published is not None:
        keys = [(outcome, name) for name in estimators]
        marks = checked_published(published)["estimate"].reindex(keys)
        ax.plot(marks.to_numpy(), heights + 0.17, "v", color=ORANGE, label="Published")
    names = quantiles.index.map(", ".join) if several else estimators
    ax.set_yticks(heights, map(plain, names))
    ax.set_ylim(0.4 - len(heights), 0.6)
    return finished(ax, f"Effect on {outcome}")
