"""What the plots share: colours, axes, limits and labels."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats
from proxsurr.errors import ProxsurrError
from proxsurr.report.mathematics import Math, as_label, written

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#555555"

NAME_WIDTH, _ACROSS, _UP = 36, 64, 42  # The characters in a line that a new figure has room for.


def require_results(results: object, kind: Any, wanted: str) -> None:
    """Refuse results of another kind than a plot takes."""
    if not isinstance(results, kind):
        raise ProxsurrError(f"This plot takes {wanted}, not a {type(results).__name__}.")


def axes_or_new(ax: Axes | None) -> Axes:
    """Give the Axes to draw on."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")[1]


def panel_axes(ax: Axes | Sequence[Axes] | None, rows: Sequence[int]) -> Any:
    """Give an Axes for each panel. New ones lie one above the other, with room for their rows."""
    if ax is None:
        from matplotlib import pyplot

        size = 6.4, max(3.8, 0.9 * len(rows) + 0.25 * sum(rows))
        figure = pyplot.figure(figsize=size, layout="constrained")
        return figure.subplots(len(rows), squeeze=False, height_ratios=rows)[:, 0]
    axes = np.ravel(np.array(ax, object))
    if len(axes) != len(rows):
        raise ProxsurrError(
            f"ax= needs one Axes for each panel, so {len(rows)}, but has {len(axes)}."
        )
    return axes


def titled(ax: Axes, title: object) -> None:
    """Give a panel its title."""
    ax.set_title(plain(title), loc="left", fontsize="medium", fontweight="bold")


def draw_intervals(
    ax: Axes, heights: Floats, ends: Floats, limits: tuple[float, float], colour: str, label: str
) -> None:
    """Draw horizontal intervals (n, 2). Arrows mark those that run off the axes."""
    shown = np.clip(ends, *limits)
    ax.hlines(heights, shown[:, 0], shown[:, 1], colour, label=label)
    mark_cut(ax, heights, ends, limits, colour, vertical=False)
    ax.set_xlim(limits)


def mark_cut(
    ax: Axes, places: Floats, ends: Floats, limits: tuple[float, float], colour: str, vertical: bool
) -> None:
    """Put arrows on the intervals (n, 2) that run off the axes."""
    shown = np.clip(ends, *limits)
    for side, marker in enumerate("v^" if vertical else "<>"):
        if (off := np.abs(ends[:, side] - shown[:, side]) > 0).any():
            across, up = (places, shown[:, side]) if vertical else (shown[:, side], places)
            ax.plot(across[off], up[off], marker, color=colour, clip_on=False)


def limits_for(estimates: Floats, errors: Floats, ends: Floats) -> tuple[float, float]:
    """Give axis limits that hold zero, the estimates, and the ends that are not far off."""
    margins = 2 * np.nan_to_num(errors)
    low, high = np.nanmin([0, *(estimates - margins)]), np.nanmax([0, *(estimates + margins)])
    near = ends[np.abs(ends - (low + high) / 2) < 3 * (high - low)]
    low, high = np.min(near, initial=low), np.max(near, initial=high)
    margin = (0.04 if near.size == ends.size else 0.15) * (high - low) or 1.0
    return low - margin, high + margin


def limits_of(table: pd.DataFrame) -> tuple[float, float]:
    """Give `limits_for` a table's estimates and intervals."""
    parts = table["estimate"], table["se"], table[["ci_lower", "ci_upper"]]
    return limits_for(*(part.to_numpy() for part in parts))


def wrapped(text: object, width: int) -> str:
    """Give `plain` text in lines of some width, unless it has mathematics."""
    return plain(text) if isinstance(text, Math) else textwrap.fill(plain(text), width)


def plain(text: object) -> str:
    """Keep matplotlib from reading dollar signs as mathematics, other than in `Math`."""
    return written(as_label(text), lambda words: words.replace("$", r"\$"), "${}$".format)


def finished(ax: Axes, horizontal: str, vertical: str = "") -> Axes:
    """Label the axes, and add the legend."""
    ax.set(xlabel=wrapped(horizontal, _ACROSS), ylabel=wrapped(vertical, _UP))
    ax.spines[["top", "right"]].set_visible(False)
    # Above the axes, clear of the data, and to the right, clear of any exponent on the y axis.
    legend = ax.legend(
        frameon=False, ncols=2, fontsize="small", loc="lower right", bbox_to_anchor=(1, 1)
    )
    for text in legend.get_texts():
        text.set_text(text.get_text().lstrip())
    return ax
