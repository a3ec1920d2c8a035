"""The tables and notes of a programme of experiments: a back-test, a plan and its launches."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from proxsurr.analysis.launch_checks import Concerns
from proxsurr.analysis.power import MANY_ROWS, PlannedExperiment
from proxsurr.formula.labels import Level
from proxsurr.report.notes import IMBALANCED, first_few
from proxsurr.report.numbers import count, fixed, level, significant
from proxsurr.report.sections import WIDTH, roles_table
from proxsurr.report.table import Table

SHARED_ERROR = (
    "The experiments share the index's error, so add effects up with total() or t_test(), and not "
    "as if they were independent."
)
UNBOUNDED_SLOPE = (
    "The slope's interval is infinite: the predicted effects vary too little beyond their noise, "
    "which includes the index's own error."
)
FROM_ARMS = "The treatment moves the index's terms in the proportions of the pilot's arms."
FROM_SPREAD = (
    "The treatment moves the index's terms as they vary with it between the pilot's rows, and "
    "leaves any proxies and covariates alone. An effect in another direction has another floor, "
    "mostly a higher one."
)
UNCLEAR_PILOT = "The pilot's arms differ too little to say which terms a treatment moves. "
SAME_SPREAD = " Each arm keeps the pilot's spread, whatever the effect's size."
WEAK_PLAN = " The proxies are weak, so the real interval will be wider, and the power lower."


def share_notes(shares: pd.DataFrame) -> list[str]:
    """Say how much of the variance is the index's own."""
    own = shares.iloc[:, -1].dropna()
    if own.empty:
        return []
    reach = " to ".join(dict.fromkeys(f"{end:.0%}" for end in (own.min(), own.max())))
    return [f"The observational sample makes up {reach} of the variance."]


def segment_notes(columns: Sequence[str]) -> list[str]:
    """Flag the columns of `by` that the index has, and `effect` does not."""
    return [
        f"{column!r} is a term of the index. If the treatment moves it, these are not the effects "
        "in any fixed group."
        for column in columns
    ]


def concern_words(concerns: Concerns, group: int) -> str | None:
    """Say what a group's own summary would warn of."""
    words = []
    if group in concerns.lost:
        control, *treated = (f"{share:.1%}" for share in concerns.lost[group])
        words.append(
            f"The control lost {control} of its rows, and the treated {', '.join(treated)}, so "
            "those left may not be comparable."
        )
    if group in concerns.proxies:
        words.append("A proxy differs between the arms, which a valid one does not.")
    if group in concerns.covariates:
        words.append(IMBALANCED)
    return " ".join(words) or None


def concern_notes(concerns: pd.Series) -> list[str]:
    """Give the first few rows' warnings."""
    notes = [f"{name}: {words}" for name, words in concerns.dropna().items()]
    return first_few(notes, "The table's column of warnings has more.")


def pooled_notes(arms: Sequence[Level]) -> list[str]:
    """Name the arms whose own variance was passed over."""
    return [
        f"Arm {arm} is small and may lack the tail, so it has the pooled variance." for arm in arms
    ]


def adjusted_section(table: pd.DataFrame) -> Table:
    """Show each effect's lift and adjusted p-value."""
    columns = table[["control_mean", "lift", "lift_lower", "lift_upper", "adjusted_pvalue"]]
    rows = [
        [name, significant(mean, 4), *(fixed(100 * lift, 2) for lift in lifts), fixed(pvalue, 3)]
        for name, mean, *lifts, pvalue in columns.dropna(how="all").itertuples(name=None)
    ]
    header = ["", "Control mean", "Lift, %", "Lower", "Upper", "Adjusted p"]
    note = "The adjustment holds the chance of any false rejection in this table to the level."
    return Table(header, rows, "Lift and multiple testing", [note], width=WIDTH)


def backtest_section(
    figures: Mapping[str, float],
    error_interval: tuple[float, float],
    alpha: float,
    decisions: pd.DataFrame,
) -> Table:
    """Show what a back-test finds beside its slope."""
    rows = [
        ["Slope without the correction for shared noise", significant(figures["naive"], 3)],
        ["Mean of true less predicted effects", significant(figures["mean_error"], 3)],
        ["Root mean square of that, net of noise", significant(figures["error"], 3)],
        [
            f"Its {level(alpha)} interval",
            " to ".join(significant(end, 3) for end in error_interval),
        ],
        ["Share of launch decisions that agree", fixed(figures["agreement"], 3)],
    ]
    rows += [
        [f"Index: {by_index}; outcome: {by_outcome}", count(decisions.loc[by_index, by_outcome])]
        for by_index in decisions.index
        for by_outcome in decisions.columns
    ]
    note = (
        "A launch is an effect whose interval lies above zero. The two decisions share their rows' "
        "noise, which flatters their agreement."
    )
    return Table([], rows, "Errors and decisions", [note], width=WIDTH)


def plan_table(
    outcome: str,
    plan: PlannedExperiment,
    figures: Mapping[str, float],
    power_range: tuple[float, float],
    assumption: str,
) -> Table:
    """Show a plan. Figures that need an effect size are NaN without one."""

    def shown(name: str, whole: bool = False) -> str:
        value = figures[name]
        if np.isinf(value):
            return "out of reach"
        return "" if np.isnan(value) else count(int(value)) if whole else significant(value, 4)

    target = f"{figures['target_power']:.0%} power"
    low, high = power_range
    roles = {
        "Rows": f"{shown('rows', whole=True)}, {100 * plan.treated_share:g}% treated",
        "Test": f"two-sided, at {100 * plan.alpha:g}%",
        "Effect size": shown("effect_size"),
        "Power": shown("power"),
        "Its likely range": "" if np.isnan(low) else f"{low:.2f} to {high:.2f}",
        "Standard error": shown("se"),
        "Its floor": shown("floor"),
        f"Rows for {target}": shown("rows_needed", whole=True),
        f"Smallest effect with {target}": shown("mde"),
        "Assumes": assumption,
    }
    if np.isinf(figures["mde"]):
        roles["Cause"] = "The index's own error is too large. It needs more history."
        if np.isfinite(plan.detectable(figures["target_power"], MANY_ROWS)):
            roles["Cause"] = "With so few rows, it would take the mean out of its range."
    return roles_table(f"Plan for an effect on {outcome}", roles)
