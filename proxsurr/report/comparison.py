"""Results side by side, in the manner of Stata's esttab."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.errors import ProxsurrError, check_share, listing
from proxsurr.report.numbers import Number, count, decimals_for, fixed, statistic
from proxsurr.report.sections import level
from proxsurr.report.table import Table

_STARS = (0.1, 0.05, 0.01)
_FOOTER = ["First-stage F", "Rows", "Observational rows"]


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
    nested = (
        isinstance(results, Mapping)
        and results
        and all(isinstance(v, Mapping | list | tuple) for v in results.values())
    )
    panels = {str(k): named_results(v) for k, v in (results if nested else {"": results}).items()}
    models = list(dict.fromkeys(name for panel in panels.values() for name in panel))
    thresholds = sorted((_STARS if stars is True else stars) or (), reverse=True)
    for threshold in thresholds:
        check_share("each of stars", threshold)
    rows: list[list[str]] = []
    frames = []
    for heading, panel in panels.items():
        tidy = tidy_estimates(panel, keep, labels, alpha)
        frames.append(tidy.assign(panel=heading)[["panel", *tidy]] if nested else tidy)
        rows += [[heading]] * bool(nested)
        for label, block in tidy.groupby("label", sort=False):
            decimals = decimals_for(block["se"].fillna(block["estimate"]).to_numpy(), digits)
            cells = {
                row.model: _cells(row, panel[row.model], decimals, thresholds, alpha)
                for row in block.itertuples()
            }
            for line, stub in enumerate([label, "", f"{level(alpha)} weak-proxy set"]):
                rows += _row(stub, {name: found[line] for name, found in cells.items()}, models)
        footers = {name: _footer(fit) for name, fit in panel.items()}
        for stub in sorted(
            {stub for footer in footers.values() for stub in footer}, key=_FOOTER.index
        ):
            rows += _row(
                stub, {name: footer.get(stub, "") for name, footer in footers.items()}, models
            )
    legend = [", ".join(f"{'*' * n} p < {p:g}" for n, p in enumerate(thresholds, 1))] * bool(
        thresholds
    )
    remarks = [
        "Standard errors in parentheses.",
        *legend,
        *([notes] if isinstance(notes, str) else notes),
    ]
    return Table(["", *models], rows, title, remarks, tidy=pd.concat(frames, ignore_index=True))


def named_results(results: Any) -> dict[str, Any]:
    """Give each result a title. An IV diagnostic counts as its two regressions."""
    if not isinstance(results, Mapping):
        listed = results if isinstance(results, list | tuple) else [results]
        results = {f"({number})": fit for number, fit in enumerate(listed, 1)}
    named: dict[str, Any] = {}
    for name, fit in results.items():
        parts = getattr(fit, "fits", {"": fit})
        named |= {f"{name} {part}".strip(): each for part, each in parts.items()}
    needed = "params", "bse", "pvalues", "conf_int"
    wrong = [name for name, fit in named.items() if not all(hasattr(fit, a) for a in needed)]
    if wrong or not named:
        raise ProxsurrError(
            f"Pass fitted results that have {', '.join(needed)}, as those of proxsurr and "
            f"statsmodels do. {listing(wrong) or 'An empty list'} does not."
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
    labels, records = labels or {}, []
    terms = {name: _term_names(fit) for name, fit in named.items()}
    ours = [name for name, fit in named.items() if type(fit).__module__.startswith("proxsurr.")]
    wanted = (
        [keep] if isinstance(keep, str) else keep or [t for n in ours or named for t in terms[n]]
    )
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
    records.sort(key=lambda record: shown.index(record[2]))
    columns = ["model", "term", "label", "estimate", "se", "pvalue", "ci_lower", "ci_upper"]
    return pd.DataFrame(records, columns=columns)


def robust_set(fit: Any, term: str, alpha: float) -> Any:
    """Give the weak-proxy set of a linear proximal fit's effect, or None for any other result."""
    if not hasattr(fit, "subgroup_effects") or not len(fit.first_stage):
        return None
    try:
        return fit.weak_robust_set(alpha, term)
    except ProxsurrError:  # Too few clusters, as its summary explains.
        return None


def _term_names(fit: Any) -> list[str]:
    return list(fit.params.index if isinstance(fit.params, pd.Series) else fit.model.exog_names)


def _cells(
    row: Any, fit: Any, decimals: int, thresholds: Sequence[float], alpha: float
) -> list[str]:
    marks = "*" * sum(row.pvalue < threshold for threshold in thresholds)
    error, found = fixed(row.se, decimals), robust_set(fit, row.term, alpha)
    written = "" if found is None else Number(found.format(lambda end: fixed(end, decimals)))
    return [Number(fixed(row.estimate, decimals) + marks), Number(error and f"({error})"), written]


def _footer(fit: Any) -> dict[str, str]:
    sizes = fit.samples["used"].tolist() if hasattr(fit, "row_masks") else [int(fit.nobs)]
    footer: dict[str, str] = dict(zip(_FOOTER[1:], map(count, sizes), strict=False))
    first_stage = getattr(fit, "first_stage", None)
    if isinstance(first_stage, pd.DataFrame) and len(first_stage):
        footer["First-stage F"] = statistic(first_stage["conditional_f"].min())
    return footer


def _row(stub: str, cells: Mapping[str, str], models: Sequence[str]) -> list[list[str]]:
    return [[stub, *(cells.get(name, "") for name in models)]] if any(cells.values()) else []
