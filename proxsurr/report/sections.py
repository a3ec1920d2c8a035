"""The tables that summaries are made of."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.analysis.checks import Check
from proxsurr.analysis.first_stage import is_weak, weakest
from proxsurr.core.arrays import Floats
from proxsurr.errors import counted
from proxsurr.estimators.reduced_form import WEAK_F
from proxsurr.formula.sample import SampleRecord
from proxsurr.report.dummies import hidden_notes, without_dummies
from proxsurr.report.numbers import (
    Number,
    count,
    decimals_for,
    fixed,
    interval,
    level,
    significant,
    statistic,
)
from proxsurr.report.table import Table

WIDTH = 80
NOTABLE_BELOW = 0.05
WEAK_REMARK = f"Where the first-stage F is under {WEAK_F} or missing, Wald tests are unreliable."

_COVARIANCES = {
    "robust": "robust to heteroskedasticity, and corrected for leverage",
    "cluster": "clustered, and corrected for leverage",
    "HC0": "robust to heteroskedasticity (HC0)",
    "HC1": "robust to heteroskedasticity (HC1)",
    "CR1": "clustered (CR1)",
}

_COLUMN_FORMATS: dict[str, Callable[[float], str]] = {
    "pvalue": partial(fixed, decimals=3),
    **dict.fromkeys(["used", "dropped"], lambda value: count(int(value))),
}

CURVED_DIAGNOSTIC_NOTE = (
    "In case the chance of treatment is curved in the covariates, the intervals also cover the "
    "coefficients of regressions that allow for that."
)
DIAGNOSTIC_NOTE = (
    "H0: the treatment has no effect beyond the surrogates. Compare the intervals: a "
    "coefficient can lose significance just because its standard error grew."
)


def note_section(note: str) -> Table:
    """Give a section that is one remark."""
    return Table([], [], notes=[note], width=WIDTH)


def roles_table(title: str, roles: Mapping[str, Any]) -> Table:
    """List what each variable does, skipping empty roles."""
    rows = [[key, v if isinstance(v, str) else ", ".join(v)] for key, v in roles.items() if v]
    return Table([], rows, title, width=WIDTH, prose=True)


def sample_table(
    records: Sequence[SampleRecord],
    attrition: Check | None,
    shared_clusters: int,
    cov_type: str,
    notes: Sequence[str],
) -> Table:
    """Count the rows and clusters of each sample and arm, and say why rows were dropped."""
    header = ["Sample", "Rows used", "Rows dropped"]
    rows = [
        [r.name[0].upper() + r.name[1:], count(r.nobs), count(r.total - r.nobs)] for r in records
    ]
    if any(record.weights for record in records):
        header.append("Weights")
        rows = [[*row, r.weights or "none"] for row, r in zip(rows, records, strict=True)]
    remarks = [f"Standard errors are {_COVARIANCES[cov_type]}."]
    if any(record.groups for record in records):
        header.append("Clusters")
        for row, r in zip(rows, records, strict=True):
            row.append(f"{r.clusters:,} in {r.groups}" if r.groups else "none")
        if shared_clusters:
            remarks.append(f"The samples share {counted(shared_clusters, 'cluster')}.")
    for record in records:
        if record.absorbed:
            columns = (f"{name} ({counted(n, 'level')})" for name, n in record.absorbed.items())
            remarks.append(f"Absorbed ({record.name}): {', '.join(columns)}.")
        if record.dropped:
            causes = ", ".join(f"{why} ({number:,})" for why, number in record.dropped.items())
            remarks.append(f"Dropped ({record.name}): {causes}.")
    if attrition is not None and attrition.table is not None:
        counts, blank = attrition.table[["used", "dropped"]], [""] * (len(header) - 3)
        rows[1:1] = [
            [f"Arm {arm}", count(used), count(lost), *blank]
            for arm, used, lost in counts.itertuples(name=None)
        ]
        remarks += _attrition_notes(attrition) if counts["dropped"].any() else []
    return Table(header, rows, notes=[*remarks, *notes], width=WIDTH)


def _attrition_notes(check: Check) -> list[str]:
    if not check.test.restrictions:
        return [check.null]
    note = f"Attrition: p = {check.test.pvalue:.3f} for H0: {check.null}"
    if check.test.pvalue < NOTABLE_BELOW:
        note += " The rows left may not be comparable: see a linear fit's attrition_bounds()."
    return [note]


def coefficient_table(
    title: str,
    outcome: str,
    frame: pd.DataFrame,
    alpha: float,
    use_t: bool,
    notes: Sequence[str] = (),
) -> Table:
    """Show estimates in the columns of Stata's `ivregress`."""
    letter = "t" if use_t else "z"
    ends = [f"[{level(alpha)} conf.", "interval]"]
    header = [outcome, "Coef.", "Std. err.", letter, f"P>|{letter}|", *ends]
    rows = []
    for name, estimate, se, tvalue, pvalue, low, high in frame.itertuples(name=None):
        error = significant(se) or ("(omitted)" if estimate == 0 else "(none)")
        tests = [statistic(tvalue), fixed(pvalue, 3), significant(low), significant(high)]
        rows.append([row_label(name), significant(estimate), error, *tests])
    return Table(header, rows, title, notes, width=WIDTH)


def check_section(check: Check) -> Table:
    """Show a test, and the estimates behind it under their own column names."""
    title, null, (value, restrictions, pvalue), frame = check
    result = f"Statistic = {value:.2f}, df = {restrictions}, p = {pvalue:.3f}."
    notes = [f"H0: {null}", result] if restrictions else [null]
    if frame is None:
        return Table([], [], title, notes, width=WIDTH)
    if frame.index.nlevels == 1:
        frame = frame.rename(index=str)
        shown, hidden = without_dummies(list(frame.index))
        frame, notes = frame.loc[shown], [*notes, *hidden_notes(hidden, "the test's table")]
    rows = []
    for name, row in frame.iterrows():
        cells = [
            _COLUMN_FORMATS.get(key, partial(significant, digits=4))(v) for key, v in row.items()
        ]
        rows.append([row_label(name), *cells])
    return Table(["", *frame.columns], rows, title, notes, width=WIDTH)


def row_label(name: Any) -> str:
    """Name a row of a check's table, which may have an arm and a term."""
    return ": ".join(name) if isinstance(name, tuple) else name


def wald_section(
    outcome: str,
    wald: pd.DataFrame,
    sets: Sequence[str],
    pvalues: Floats,
    alpha: float,
    proximal: bool,
    reported: bool,
) -> Table:
    """Show each effect's Wald test beside its set, which is the one `reported` above or not."""
    name = "weak-proxy set" if proximal else "set"
    header = [outcome, "df", "Wald p", "Wald interval", "Set's p", f"{level(alpha)} {name}"]
    rows = [
        [
            row.Index,
            fixed(row.df, 1 if row.df < 100 else 0) if np.isfinite(row.df) else Number("inf"),
            fixed(row.pvalue, 3),
            interval(significant(row.ci_lower), significant(row.ci_upper)),
            fixed(pvalue, 3),
            Number(found),
        ]
        for row, found, pvalue in zip(wald.itertuples(), sets, pvalues, strict=True)
    ]
    if proximal and not reported:
        note = "The table above has the Wald test. With weak proxies, report the set."
        return Table(header, rows, "Robust to weak proxies", [note], width=WIDTH)
    note = "Report the table above. The Wald test is shown for comparison."
    return Table(header, rows, "Wald test", [note], width=WIDTH)


def first_stage_section(first_stage: pd.DataFrame, hansen: Check) -> Table:
    """Show the strength of each proxy, and Hansen's J where it applies."""
    several = len(first_stage) > 1
    header = ["Proxy", "Robust F", "P>F", "Partial R2", "Conditional F"]
    if not several:  # The conditional F would repeat the plain one.
        header.pop()
    rows = [
        [name, statistic(f), fixed(pvalue, 3), fixed(r2, 4), statistic(conditional)][: len(header)]
        for name, f, pvalue, r2, conditional, _ in first_stage.itertuples(name=None)
    ]
    notes = []
    if first_stage["f_stat"].isna().any():
        notes.append(
            "There is no valid F: too few clusters, or a few rows or clusters dominate an "
            "instrument. Do not rely on a Wald interval."
        )
    elif is_weak(weakest(first_stage)):
        notes.append(
            f"A proxy is weak ({'conditional ' if several else ''}F under {WEAK_F}): the estimate "
            "may be biased and a Wald interval too short."
        )
    value, spare, pvalue = hansen.test
    if spare:
        notes.append(f"Hansen's J = {value:.2f}, df = {spare}, p = {pvalue:.3f}. H0: {hansen.null}")
    return Table(header, rows, "First stage", notes, width=WIDTH)


def weights_section(sizes: pd.Series, balance: pd.DataFrame) -> Table:
    """Show what the surrogate bridges' weights cost, and the balance that they reach."""
    worst = balance.max()
    rows = [
        [str(arm), fixed(size, 0), fixed(worst["before", arm], 3), fixed(worst["after", arm], 3)]
        for arm, size in sizes.items()
    ]
    note = (
        "A gap is the difference in a term's mean between the observational sample and the arm, "
        "in SDs. Each row is weighted by a q that was fitted without it."
    )
    header = ["Arm", "Effective rows", "Largest gap before", "Largest gap after"]
    return Table(header, rows, "Surrogate bridge weights (q)", [note], width=WIDTH)


def propensity_section(overlap: pd.DataFrame) -> Table:
    """Show each arm's propensities and what weighting by them costs."""
    rows = [
        [str(arm), count(size), fixed(effective, 0), fixed(low, 3), fixed(high, 3)]
        for arm, size, effective, low, high in overlap.itertuples(name=None)
    ]
    header = ["Arm", "Rows", "Effective rows", "Lowest chance", "Highest chance"]
    return Table(header, rows, "Overlap", width=WIDTH)


def horizon_table(
    estimates: pd.DataFrame,
    bounds: pd.DataFrame | None,
    r2: float,
    strengths: Mapping[Any, float],
    robust: bool,
    note: str,
) -> Table:
    """Show one row for each period, with any first-stage F, and a panel for each treated arm."""
    terms, decimals = estimates.index.unique("term"), decimals_for(estimates["se"].to_numpy(), None)
    header, rows = ["Surrogates up to"], []
    for name in estimates.index.unique("estimator"):
        header += [name.capitalize(), "Std. error"]
    if bounds is not None:
        header.insert(3, "Bias bounds")
    header += ["95% interval"] if robust else []
    for term in terms:
        rows += [[term]] if len(terms) > 1 else []
        for period, fits in estimates.xs(term, level="term").groupby("period", sort=False):
            cells = [fixed(value, decimals) for value in fits[["estimate", "se"]].to_numpy().flat]
            if bounds is not None:
                ends = bounds.loc[(period, term), ["lower", "upper"]]
                cells.insert(2, interval(*(fixed(end, decimals) for end in ends)))
            low, high = (fixed(end, decimals) for end in fits[["ci_lower", "ci_upper"]].iloc[-1])
            cells += [interval(low, high)] if robust else []
            cells += [statistic(strengths[period])] if strengths else []
            rows.append([str(period), *cells])
    header += ["First-stage F"] if strengths else []
    notes = [note, "The proximal interval is robust to weak proxies."] if robust else [note]
    if bounds is not None:
        notes.append(
            f"The bounds on the standard estimate let the treatment explain {100 * r2:g}% of what "
            "the surrogates leave of the outcome."
        )
    notes += [WEAK_REMARK] if not robust and any(map(is_weak, strengths.values())) else []
    return Table(header, rows, "The effect by horizon", notes, tidy=estimates.reset_index())
