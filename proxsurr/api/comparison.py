"""Match the terms of several results, to show them side by side."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.api.bridge_results import BridgeResults
from proxsurr.api.columns import FIGURES, Column, OwnColumn, read_panels
from proxsurr.api.confidence_set import ConfidenceSet
from proxsurr.api.estimates import Estimates
from proxsurr.api.linear_results import LinearResults
from proxsurr.errors import ProxsurrError, check_share, listing
from proxsurr.formula.treatment import Arms
from proxsurr.report.comparison import Panel, Shown, Style, comparison_table
from proxsurr.report.dummies import is_transform, without_dummies
from proxsurr.report.options import checked_labels, listed
from proxsurr.report.table import Table

_STARS = (0.1, 0.05, 0.01)


def compare(
    results: Any,
    *,
    keep: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    stars: bool | Sequence[float] = False,
    title: str = "",
    notes: Sequence[str] = (),
    alpha: float = 0.05,
) -> Table:
    """Put results in columns, with standard errors in parentheses.

    Parameters
    ----------
    results : list or mapping
        Results of this package, statsmodels or pyfixest: a list, a mapping from column titles, or
        a mapping from panel titles to either of those. A fit of several outcomes has a column for
        each.
    keep : sequence of str, optional
        The terms to show. By default, those of this package's results, less fixed effects.
    labels : mapping, optional
        Display names for terms, outcomes, fixed effects and statistics. Terms with the same label
        share a row. A label, a title or a note may be `Math`.
    digits : int, optional
        Decimals. By default, enough for three digits of each row's median standard error.
    stars : bool or sequence of float
        The p-values below which an estimate gets one star, two and so on. True is 0.1, 0.05, 0.01.
    title : str
        The caption.
    notes : sequence of str
        Remarks to add below.
    alpha : float
        One minus the level of the weak-proxy sets, and of the intervals in `as_frame`.

    Returns
    -------
    Table
        Call `as_text`, `as_latex`, `as_html`, `as_markdown`, `as_csv` or `as_frame`.
    """
    given, keep = read_panels(results, labels), listed(keep)
    style = Style(checked_labels(labels), digits, _thresholds(stars), alpha)
    panels = [_panel(heading, named, keep, style) for heading, named in given.items()]
    return comparison_table(panels, style, title or "", listed(notes))


def _panel(
    heading: str | None, named: Mapping[str, Column], keep: Sequence[str], style: Style
) -> Panel:
    tidy, columns = tidy_estimates(named, keep, style.labels, style.alpha), {}
    arms = next((column.arms for column in named.values() if column.arms), None)
    known = tidy[tidy["estimate"].notna()]
    for name, column in named.items():
        terms = known.loc[known["model"] == name, "term"]
        sets = {term: robust_set(column.fit, term, style.alpha) for term in terms}
        columns[name] = Shown(
            ours=isinstance(column, OwnColumn),
            weak_robust=isinstance(column, OwnColumn) and column.fit.weak_robust,
            sets={term: found.format for term, found in sets.items() if found is not None},
            treatment=column.arms.column if column.arms else None,
            controls=column.controls,
            statistics=column.statistics(arms),
        )
    return Panel(heading, tidy, columns)


def tidy_estimates(
    named: Mapping[str, Column],
    keep: Sequence[str] | None,
    labels: Mapping[str, str] | None,
    alpha: float,
) -> pd.DataFrame:
    """Give one row for each result and kept term."""
    check_share("alpha", alpha)
    labels, records = checked_labels(labels), []
    ours = [column for column in named.values() if isinstance(column, OwnColumn)]
    wanted = listed(keep) or [t for column in ours or named.values() for t in _usual_terms(column)]
    shown = list(dict.fromkeys(labels.get(term, term) for term in wanted))
    for name, column in named.items():
        terms = [term for term in column.terms if labels.get(term, term) in shown]
        if not terms or len({labels.get(term, term) for term in terms}) < len(terms):
            raise ProxsurrError(
                f"{name!r} has the terms {listing(column.terms)}, which do not fill the rows "
                f"{listing(shown)} one to one. Choose rows with keep=, and match names by labels=."
            )
        figures = column.figures(terms, alpha).itertuples()
        records += [(name, term, labels.get(term, term), *row) for term, *row in figures]
    if unknown := set(shown) - {record[2] for record in records}:
        raise ProxsurrError(f"No result has the term {listing(sorted(unknown))}. Check keep=.")
    for label in shown:
        _check_controls(named, {model: term for model, term, row, *_ in records if row == label})
    records.sort(key=lambda record: shown.index(record[2]))
    # pandas' own string type would turn `Math` into text.
    tidy = pd.DataFrame(records, columns=["model", "term", "label", *FIGURES], dtype=object)
    return tidy.astype(dict.fromkeys(FIGURES, float))


def _usual_terms(column: Column) -> list[str]:
    """Leave out the dummies of fixed effects, but no effect of a treatment, however many."""
    has_dummies = not isinstance(column, OwnColumn) or isinstance(column.fit, BridgeResults)
    few = set(without_dummies(column.terms)[0] if has_dummies else column.terms)
    return [term for term in column.terms if term in few or is_transform(term)] or column.terms


def _check_controls(named: Mapping[str, Column], row: Mapping[str, str]) -> None:
    """Refuse a row, given as each result's term, that mixes contrasts with different controls."""
    for name, other in permutations(row, 2):
        arms = named[name].arms
        if arms is not None and _has_other_control(named[other], row[other], arms):
            raise ProxsurrError(
                f"{name!r} compares the arms of {arms.column!r} with {arms.levels[0]!r}, but "
                f"{other!r} compares with another arm, so they cannot share a row. Give both one "
                "control, by control= or, in statsmodels, as the column's first category."
            )


def _has_other_control(column: Column, term: str, arms: Arms) -> bool:
    control: Any = arms.levels[0]
    if (theirs := column.arms) is not None:
        # Experiments with no label in common, such as 0/1 and no/yes, say nothing of each other.
        related = theirs.column == arms.column and not set(theirs.levels).isdisjoint(arms.levels)
        return related and theirs.levels[0] != control
    if isinstance(column, OwnColumn):
        return False
    if term == arms.column:  # A slope compares the higher number with the lower.
        return not isinstance(control, str) and control == max(arms.levels)
    factor = term.partition("[T.")[0]
    spellings: list[Any] = [control] if isinstance(control, str) else [control, float(control)]
    spellings += [bool(control), int(control)] if control in (0, 1) else []
    return arms.column in factor and any(f"{factor}[T.{s}]" in column.terms for s in spellings)


def robust_set(fit: Any, term: str, alpha: float) -> ConfidenceSet | None:
    """Give the weak-proxy set of a result's term, or None if it has none."""
    if isinstance(fit, Estimates) and fit.weak_robust:
        return fit.confidence_set(term, alpha)
    proximal = isinstance(fit, LinearResults) and len(fit.first_stage)
    return fit.weak_robust_set(alpha, term) if proximal else None


def _thresholds(stars: Any) -> list[float]:
    if isinstance(stars, bool | np.bool_):
        return list(_STARS) if stars else []
    given = listed(stars)
    for threshold in given:
        check_share("each of stars", threshold)
    return sorted(given, reverse=True)
