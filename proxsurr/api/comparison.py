"""Results side by side, in the manner of Stata's esttab."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from proxsurr.analysis.first_stage import is_weak
from proxsurr.api.checks import IVDiagnostic
from proxsurr.api.confidence_set import ConfidenceSet
from proxsurr.api.estimates import Estimates
from proxsurr.api.linear_results import LinearResults
from proxsurr.errors import ProxsurrError, check_share, listing
from proxsurr.formula.treatment import Arms
from proxsurr.report.numbers import Number, count, decimals_for, fixed, statistic
from proxsurr.report.options import checked_labels, listed
from proxsurr.report.sections import WEAK_REMARK, level
from proxsurr.report.table import Table

_STARS = (0.1, 0.05, 0.01)
_FOOTER: dict[str, Callable[[Any], str]] = {
    "First-stage F": statistic,
    "Rows": count,
    "Observational rows": count,
}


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
        Results of this package or of statsmodels: a list, a mapping from column titles, or a
        mapping from panel titles to either of those.
    keep : sequence of str, optional
        The terms to show. By default, those of this package's results.
    labels : mapping, optional
        Display names for terms. Terms with the same label share a row.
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
    parts = list(results.values()) if isinstance(results, Mapping) else []
    nested = parts and all(is_list_like(part) for part in parts)
    panels = {str(k): named_results(v) for k, v in (results if nested else {"": results}).items()}
    models = list(dict.fromkeys(name for panel in panels.values() for name in panel))
    thresholds, keep = _thresholds(stars), listed(keep)
    rows: list[list[str]] = []
    frames, weak, robust = [], False, False
    for heading, panel in panels.items():
        tidy = tidy_estimates(panel, keep, labels, alpha)
        frames.append(tidy.assign(panel=heading)[["panel", *tidy]] if nested else tidy)
        if nested:
            rows.append([heading])
        for label, block in tidy.groupby("label", sort=False):
            lines = _term_cells(block, panel, digits, thresholds, alpha)
            stubs = [label, "", f"{level(alpha)} weak-proxy set"]
            for stub, cells in zip(stubs, lines, strict=True):
                rows += _row(stub, cells, models)
        footers = {name: _footer(fit) for name, fit in panel.items()}
        ours = [fit for fit in panel.values() if isinstance(fit, Estimates)]
        robust |= any(fit.weak_robust for fit in ours)
        weak |= any(is_weak(f.statistics.get("First-stage F")) and not f.weak_robust for f in ours)
        for stub, show in _FOOTER.items():
            rows += _row(stub, {k: show(v[stub]) for k, v in footers.items() if stub in v}, models)
    remarks = ["Standard errors in parentheses."]
    if thresholds:
        remarks.append(", ".join(f"{'*' * n} p < {p:g}" for n, p in enumerate(thresholds, 1)))
    if thresholds and robust:
        remarks.append("Stars follow the weak-proxy test, where a result uses it.")
    if weak:
        remarks.append(WEAK_REMARK)
    remarks += listed(notes)
    estimates = pd.concat(frames, ignore_index=True)
    return Table(["", *models], rows, title or "", remarks, tidy=estimates)


def named_results(results: Any) -> dict[str, Any]:
    """Give each result a title. An IV diagnostic counts as its two regressions."""
    if not isinstance(results, Mapping):
        results = {f"({number})": fit for number, fit in enumerate(listed(results), 1)}
    named: dict[str, Any] = {}
    for name, fit in results.items():
        parts = fit.fits if isinstance(fit, IVDiagnostic) else {"": fit}
        named |= {f"{name} {part}".strip(): each for part, each in parts.items()}
    if not named:
        raise ProxsurrError("There are no results to show.")
    for name, fit in named.items():
        if lacking := [a for a in ("params", "bse", "pvalues", "conf_int") if not hasattr(fit, a)]:
            raise ProxsurrError(
                f"{name!r} is a {type(fit).__name__}, which has no {listing(lacking)}. Pass fitted "
                "results of proxsurr or statsmodels."
            )
    return named


def tidy_estimates(
    named: Mapping[str, Any],
    keep: Sequence[str] | None,
    labels: Mapping[str, str] | None,
    alpha: float,
) -> pd.DataFrame:
    """Give one row for each result and kept term."""
    check_share("alpha", alpha)
    labels, records = checked_labels(labels), []
    terms = {name: _term_names(fit) for name, fit in named.items()}
    ours = [name for name, fit in named.items() if isinstance(fit, Estimates)]
    wanted = listed(keep) or [term for name in ours or named for term in terms[name]]
    shown = list(dict.fromkeys(labels.get(term, term) for term in wanted))
    for name, fit in named.items():
        values = np.column_stack([fit.params, fit.bse, fit.pvalues, fit.conf_int(alpha)])
        found = [
            (name, t, labels.get(t, t), *row)
            for t, row in zip(terms[name], values, strict=True)
            if labels.get(t, t) in shown
        ]
        if not found or len({record[2] for record in found}) < len(found):
            raise ProxsurrError(
                f"{name!r} has the terms {listing(terms[name])}, which do not fill the rows "
                f"{listing(shown)} one to one. Choose rows with keep=, and match names by labels=."
            )
        records += found
    if unknown := set(shown) - {record[2] for record in records}:
        raise ProxsurrError(f"No result has the term {listing(sorted(unknown))}. Check keep=.")
    for label in shown:
        _check_controls(named, {model: term for model, term, row, *_ in records if row == label})
    records.sort(key=lambda record: shown.index(record[2]))
    columns = ["model", "term", "label", "estimate", "se", "pvalue", "ci_lower", "ci_upper"]
    return pd.DataFrame(records, columns=columns)


def _check_controls(named: Mapping[str, Any], row: Mapping[str, str]) -> None:
    """Refuse a row, given as each result's term, that mixes contrasts with different controls."""
    for name, other in permutations(row, 2):
        arms = _arms(named[name])
        if arms is not None and _has_other_control(named[other], row[other], arms):
            raise ProxsurrError(
                f"{name!r} compares the arms of {arms.column!r} with {arms.levels[0]!r}, but "
                f"{other!r} compares with another arm, so they cannot share a row. Give both one "
                "control, by control= or, in statsmodels, as the column's first category."
            )


def _has_other_control(fit: Any, term: str, arms: Arms) -> bool:
    control: Any = arms.levels[0]
    if (theirs := _arms(fit)) is not None:
        # Experiments with no label in common, such as 0/1 and no/yes, say nothing of each other.
        related = theirs.column == arms.column and not set(theirs.levels).isdisjoint(arms.levels)
        return related and theirs.levels[0] != control
    if isinstance(fit, Estimates):
        return False
    if term == arms.column:  # A slope compares the higher number with the lower.
        return not isinstance(control, str) and control == max(arms.levels)
    factor = term.partition("[T.")[0]
    spellings: list[Any] = [control] if isinstance(control, str) else [control, float(control)]
    spellings += [bool(control), int(control)] if control in (0, 1) else []
    return arms.column in factor and any(f"{factor}[T.{s}]" in _term_names(fit) for s in spellings)


def _arms(fit: Any) -> Arms | None:
    return fit.arms if isinstance(fit, Estimates) else None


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


def _term_names(fit: Any) -> list[str]:
    return list(fit.params.index if isinstance(fit.params, pd.Series) else fit.model.exog_names)


def _term_cells(
    block: pd.DataFrame,
    fits: Mapping[str, Any],
    digits: int | None,
    thresholds: list[float],
    alpha: float,
) -> list[dict[str, str]]:
    """Write one term's estimates, standard errors and weak-proxy sets, by model."""
    sizes = block["se"].fillna(block["estimate"]).to_numpy()
    lines: list[dict[str, str]] = [{}, {}, {}]
    for row, size in zip(block.itertuples(), sizes[:, None], strict=True):
        # A column in much smaller units than the others keeps two digits of its own.
        decimals = max(decimals_for(sizes, digits), decimals_for(size, digits) - 1)
        show = partial(fixed, decimals=decimals)
        marks = "*" * sum(row.pvalue < threshold for threshold in thresholds)
        lines[0][row.model] = Number(show(row.estimate) + marks)
        lines[1][row.model] = Number("" if np.isnan(row.se) else f"({show(row.se)})")
        if (found := robust_set(fits[row.model], row.term, alpha)) is not None:
            lines[2][row.model] = Number(found.format(show))
    return lines


def _footer(fit: Any) -> dict[str, Any]:
    return fit.statistics if isinstance(fit, Estimates) else {"Rows": int(fit.nobs)}


def _row(stub: str, cells: Mapping[str, str], models: Sequence[str]) -> list[list[str]]:
    return [[stub, *(cells.get(name, "") for name in models)]] if any(cells.values()) else []
