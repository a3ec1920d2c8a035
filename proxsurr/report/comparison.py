"""Lay results out side by side, in the manner of Stata's esttab."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.analysis.first_stage import is_weak
from proxsurr.core.estimate import critical_value
from proxsurr.report.footer import CONTROL_MEAN, STATISTICS, STRENGTH, Control, samples_of
from proxsurr.report.mathematics import as_label, joined, separated
from proxsurr.report.numbers import Number, decimals_for, fixed, interval, level
from proxsurr.report.sections import WEAK_REMARK
from proxsurr.report.table import Table

NOT_ESTIMATED = "n/a"
_WIDE, _MOST_WIDE = 1.5, 6

_Show = Callable[[float], str]


class Shown(NamedTuple):
    """What a column has beside its estimates. A result that is not `ours` observes its outcome.

    `sets` writes each term's weak-proxy set, given how to show a number. `controls` is None
    where they are not known.
    """

    ours: bool
    weak_robust: bool
    sets: Mapping[str, Callable[[_Show], str]]
    treatment: str | None
    controls: Sequence[Control] | None
    statistics: Mapping[str, float]


class Panel(NamedTuple):
    """The `tidy` estimates of some `columns`, by their titles."""

    heading: str | None
    tidy: pd.DataFrame
    columns: Mapping[str, Shown]


class Style(NamedTuple):
    """The options of `compare`. Each of `stars` is a p-value, the largest first."""

    labels: Mapping[str, str]
    digits: int | None
    stars: Sequence[float]
    alpha: float


def comparison_table(panels: list[Panel], style: Style, title: str, notes: list[str]) -> Table:
    """Write each panel's terms and its footer, and the remarks on them all."""
    models = list(dict.fromkeys(name for panel in panels for name in panel.columns))
    rows: list[list[str]] = []
    frames = []
    for heading, tidy, columns in panels:
        frames.append(tidy if heading is None else tidy.assign(panel=heading)[["panel", *tidy]])
        rows += [] if heading is None else [[heading]]
        for _, block in tidy.groupby("label", sort=False):
            stubs = [block["label"].iloc[0], "", f"{level(style.alpha)} weak-proxy set"]
            for stub, cells in zip(stubs, _term_cells(block, columns, style), strict=True):
                rows += _row(stub, cells, models)
        rows += _footer(columns, style, models)
    estimates, remarks = pd.concat(frames, ignore_index=True), _remarks(panels, style.stars)
    remarks += _wide_intervals(panels, style)
    if estimates["estimate"].isna().any():
        remarks.append(f"{NOT_ESTIMATED}: could not be estimated.")
    return Table(["", *models], rows, title, [*remarks, *notes], tidy=estimates)


def _remarks(panels: list[Panel], stars: Sequence[float]) -> list[str]:
    named = [pair for panel in panels for pair in panel.columns.items()]
    remarks = ["Standard errors in parentheses."]
    if stars:
        remarks.append(", ".join(f"{'*' * n} p < {p:g}" for n, p in enumerate(stars, 1)))
    if stars and any(column.weak_robust for _, column in named):
        remarks.append("Stars follow the weak-proxy test, where a result uses it.")
    if any(is_weak(c.statistics.get(STRENGTH)) and not c.weak_robust for _, c in named):
        remarks.append(WEAK_REMARK)
    if observed := [name for name, c in named if not c.ours and CONTROL_MEAN in c.statistics]:
        names = separated(", ", dict.fromkeys(observed))
        remarks.append(
            joined("The control mean is observed in ", names, ", and estimated elsewhere.")
        )
    return remarks


def _wide_intervals(panels: list[Panel], style: Style) -> list[str]:
    """Give the intervals that no row shows, and that a reader would not guess from the error."""
    found, usual = [], 2 * critical_value(style.alpha, np.inf)
    for heading, tidy, columns in panels:
        for row in tidy[
            tidy["ci_upper"] - tidy["ci_lower"] > _WIDE * usual * tidy["se"]
        ].itertuples():
            if columns[row.model].ours and row.term not in columns[row.model].sets:
                show = partial(fixed, decimals=decimals_for(np.array([row.se]), style.digits))
                where = separated(", ", filter(None, [heading, row.model]))
                ends = interval(show(row.ci_lower), show(row.ci_upper))
                found.append(joined(row.label, " in ", where, ": ", ends))
    if not found:
        return []
    more = ", and more in as_frame()." if len(found) > _MOST_WIDE else "."
    opening = (
        f"Some {level(style.alpha)} intervals are far wider than their standard errors suggest. "
    )
    return [joined(opening, separated("; ", found[:_MOST_WIDE]), more)]


def _term_cells(
    block: pd.DataFrame, columns: Mapping[str, Shown], style: Style
) -> list[dict[str, str]]:
    """Write one term's estimates, standard errors and weak-proxy sets, by model."""
    sizes = block["se"].fillna(block["estimate"]).to_numpy()
    lines: list[dict[str, str]] = [{}, {}, {}]
    for row, size in zip(block.itertuples(), sizes[:, None], strict=True):
        if np.isnan(row.estimate):
            lines[0][row.model] = NOT_ESTIMATED
            continue
        # A column in much smaller units than the others keeps two digits of its own.
        decimals = max(decimals_for(sizes, style.digits), decimals_for(size, style.digits) - 1)
        show = partial(fixed, decimals=decimals)
        marks = "*" * sum(row.pvalue < threshold for threshold in style.stars)
        lines[0][row.model] = Number(show(row.estimate) + marks)
        lines[1][row.model] = Number("" if np.isnan(row.se) else f"({show(row.se)})")
        if write := columns[row.model].sets.get(row.term):
            lines[2][row.model] = Number(write(show))
    return lines


def _footer(columns: Mapping[str, Shown], style: Style, models: Sequence[str]) -> list[list[str]]:
    """Write a row for each factor of fixed effects, and for each statistic."""
    treatments = [column.treatment for column in columns.values()]
    controls = [control for column in columns.values() for control in column.controls or []]
    factors = [c.factor for c in controls if c.fixed_effect and c.factor not in treatments]
    rows = []
    for factor in dict.fromkeys(factors):
        cells = {name: _where(factor, column.controls) for name, column in columns.items()}
        rows += _row(joined(style.labels.get(factor, factor), " fixed effects"), cells, models)
    formats = dict(STATISTICS)
    if style.digits is not None:
        formats[CONTROL_MEAN] = partial(fixed, decimals=style.digits)
    for stub, show in formats.items():
        cells = {n: show(c.statistics[stub]) for n, c in columns.items() if stub in c.statistics}
        rows += _row(as_label(style.labels.get(stub, stub)), cells, models)
    return rows


def _where(factor: str, controls: Sequence[Control] | None) -> str:
    """Say in which sample a result controls for a factor, or nothing if that is not known."""
    if controls is None:
        return ""
    samples = samples_of(factor, controls)
    if len(samples) == 1:
        return samples[0].capitalize() or "Yes"
    return "Both samples" if samples else "No"


def _row(stub: str, cells: Mapping[str, str], models: Sequence[str]) -> list[list[str]]:
    return [[stub, *(cells.get(name, "") for name in models)]] if any(cells.values()) else []
