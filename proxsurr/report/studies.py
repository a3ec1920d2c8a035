"""The tables on what an estimate rests on: balance and several outcomes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from proxsurr.analysis.balance import Balance
from proxsurr.analysis.checks import Check
from proxsurr.core.estimate import Wald
from proxsurr.report.footer import STATISTICS
from proxsurr.report.mathematics import joined, separated
from proxsurr.report.numbers import Number, count, decimals_for, fixed, significant
from proxsurr.report.sections import NOTABLE_BELOW, WIDTH, row_label
from proxsurr.report.table import Table


def proxy_balance_section(check: Check) -> Table:
    """Show each arm's effect on each proxy, which the method takes to be zero."""
    if check.table is None:
        return Table([], [], notes=[f"{check.name}. {check.null}"], width=WIDTH)
    rows = [
        [
            row_label(name),
            *map(significant, (gap, se)),
            fixed(t, 2),
            fixed(p, 3),
        ]
        for name, gap, se, t, p, *_ in check.table.itertuples(name=None)
    ]
    notes = [_result(check)]
    if check.test.pvalue < NOTABLE_BELOW:
        notes.append(
            "A proxy differs between the arms, and that gap times its coefficient is part of the "
            "estimate: see decomposition(). If it is fixed before treatment, add it to effect=."
        )
    return Table(["Proxy", "Gap", "Std. err.", "t", "P>|t|"], rows, check.name, notes, width=WIDTH)


def balance_table(
    balance: Balance, control: str, labels: Mapping[str, str], digits: int | None, title: str
) -> Table:
    """Show each covariate's means and their difference, in a panel for each treated arm."""
    tidy, rows = balance.table.reset_index(drop=True), []
    several, same_rows = tidy["term"].nunique() > 1, tidy["rows"].nunique() == 1
    for term, panel in tidy.groupby("term", sort=False):
        rows += [[labels.get(term, term)]] if several else []
        for row in panel.itertuples():
            decimals = decimals_for(np.array([row.se]), digits) - (digits is None)
            means = row.control_mean, row.arm_mean, row.difference
            error = Number("" if np.isnan(row.se) else f"({fixed(row.se, max(decimals, 0))})")
            cells = [
                *(fixed(mean, max(decimals, 0)) for mean in means),
                error,
                fixed(row.pvalue, 3),
            ]
            cells += [fixed(row.std_diff, 2)] + ([] if same_rows else [count(row.rows)])
            rows.append([labels.get(row.covariate, row.covariate), *cells])
    header = ["", "Control", "Treated", "Difference", "Std. error", "p-value", "In SDs"]
    notes = [joined("The control arm is ", labels.get(control, control), ".")] if several else []
    notes += [f"Each line uses {tidy['rows'].iloc[0]:,} rows."] if same_rows else []
    if balance.strata:
        strata = separated(" and ", [labels.get(name, name) for name in balance.strata])
        notes.append(joined("Differences are within ", strata, "."))
    if balance.joint.restrictions:
        notes.append(f"Joint test of no difference: p = {balance.joint.pvalue:.3f}.")
    return Table(
        header if same_rows else [*header, "Rows"], rows, title, [separated(" ", notes)], tidy=tidy
    )


def outcomes_sections(
    adjusted: pd.Series, statistics: Mapping[str, Mapping[str, float]], joint: Wald
) -> list[Table]:
    """Show the adjusted p-values and the joint test, and then each outcome's statistics."""
    notes = ["The step-down adjustment holds the chance of any false rejection to the level."]
    if joint.restrictions:
        notes.append(f"Joint test of no effect: df = {joint.restrictions}, p = {joint.pvalue:.3f}.")
    pvalues = [[name, fixed(pvalue, 3)] for name, pvalue in adjusted.items()]
    labels = [label for label in STATISTICS if any(label in own for own in statistics.values())]
    rows = [
        [
            label,
            *(STATISTICS[label](own[label]) if label in own else "" for own in statistics.values()),
        ]
        for label in labels
    ]
    header = ["", *statistics]
    if len(statistics) > len(labels):  # The longer list goes down the page.
        header, *rows = map(list, zip(header, *rows, strict=True))
    more = [
        "Each outcome uses its own complete rows, and the table of samples is the first's. "
        "outcome(name).summary() has each one's own, and its bridge."
    ]
    return [
        Table(["", "Adjusted p"], pvalues, "Multiple testing", notes, width=WIDTH),
        Table(header, rows, "", more, width=WIDTH),
    ]


def _result(check: Check) -> str:
    if not check.test.restrictions:
        return check.null
    return f"H0: {check.null} p = {check.test.pvalue:.3f}."
