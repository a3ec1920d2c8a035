"""How the effect moves when an assumption that cannot be tested fails by a given amount."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats
from proxsurr.errors import ProxsurrError, check_share, listing
from proxsurr.gmm.covariance import Estimate
from proxsurr.inference.estimates import inference_table
from proxsurr.inference.hypothesis import critical_value
from proxsurr.linear.bridge import BridgeProblem, ReducedForm
from proxsurr.report.numbers import significant
from proxsurr.report.sections import WIDTH
from proxsurr.report.table import Displayed, Table


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Displayed):
    """The effect as a function of the size of one violation.

    Attributes
    ----------
    violation : str
        What is allowed to fail.
    outcome : str
        The outcome's name.
    alpha : float
        One minus the level of the intervals.
    robust_pvalue : float
        The weak-proxy p-value for no effect when nothing is violated; NaN without proxies.
    """

    violation: str
    outcome: str
    _table: pd.DataFrame
    _tipping_points: pd.DataFrame
    alpha: float
    robust_pvalue: float

    @property
    def table(self) -> pd.DataFrame:
        """The effect and its Wald interval, by the direct effect in units of the outcome.

        With proxies, `robust_pvalue` is the weak-proxy p-value for no effect.
        """
        return self._table.copy()

    @property
    def tipping_points(self) -> pd.DataFrame:
        """The smallest direct effects at which the "estimate" is zero and "significance" changes.

        Each column is one unit. NaN means that no size has that consequence.
        """
        return self._tipping_points.copy()

    def summary(self) -> Table:
        """Give the tipping points as a table."""
        level = f"{100 * self.alpha:g}%"
        labels = {
            "estimate": "Estimate reaches zero",
            "significance": f"Significance at {level} changes",
        }
        rows = [
            [unit, *(significant(value, 4) or "never" for value in column)]
            for unit, column in self.tipping_points.items()
        ]
        notes = ["Significance is that of the Wald interval."]
        if self.robust_pvalue > self.alpha:
            notes.append(
                f"With no violation at all, the weak-proxy test gives p = {self.robust_pvalue:.3f}."
            )
        header = ["Size of the direct effect", *(labels[row] for row in self.tipping_points.index)]
        return Table(header, rows, f"Sensitivity to a {self.violation}", notes, width=WIDTH)


class InstrumentLeak:
    """One instrument's direct effect on the outcome."""

    def __init__(self, problem: BridgeProblem, instrument: str | None) -> None:
        names = problem.rows.named(problem.instruments)
        if not names:
            raise ProxsurrError("This model has no instrument. See treatment_sensitivity().")
        self.name = names[0] if instrument is None and len(names) == 1 else str(instrument)
        if self.name not in names:
            raise ProxsurrError(f"Choose an instrument with instrument=, one of {listing(names)}.")
        self._problem, self._position = problem, len(problem.shared) + names.index(self.name)
        self.column = problem.rows.combination(problem.exogenous)[:, self._position]

    def slopes(self, reduced: ReducedForm, size: float) -> Floats:
        """Take the direct effect out of the outcome's slopes. It changes no residual."""
        problem, slopes = self._problem, reduced.slopes.copy()
        slopes[:, 0] -= size * problem.regression.projection(self.column)[len(problem.shared) :]
        return slopes

    def units(self, outcome: str) -> dict[str, float]:
        """Give the size of each unit in which a reader may judge the direct effect."""
        problem = self._problem
        spreads = problem.rows.deviations @ problem.outcome, problem.rows.deviations @ self.column
        association = problem.regression.coefficients(problem.outcome)[self._position]
        return {
            f"{outcome} per unit of {self.name}": 1.0,
            f"SDs of {outcome} per SD of {self.name}": float(spreads[0] / spreads[1]),
            "Share of their adjusted association": association,
        }


def sensitivity(
    violation: str,
    outcome: str,
    line: Estimate,
    units: dict[str, float],
    sizes: Any,
    alpha: float,
    robust_pvalue: Callable[[float], float],
) -> Sensitivity:
    """Trace an effect that is `line.values @ (1, size)`. `units` gives each unit's own size."""
    check_share("alpha", alpha)
    (effect, slope), covariance, df = line
    # The interval touches zero where (effect + slope * size)^2 = critical * variance(size).
    form = np.outer(line.values, line.values) - critical_value(alpha, 1, df) * covariance
    roots = np.roots([form[1, 1], 2 * form[0, 1], form[0, 0]])
    touching = min(roots[np.isreal(roots)].real, key=abs, default=np.nan)
    tips = pd.Series({"estimate": -effect / slope if slope else np.nan, "significance": touching})
    grid = _sizes(sizes, tips.to_numpy())
    weights = np.column_stack([np.ones(len(grid)), grid])
    errors = np.sqrt(np.maximum(np.sum((weights @ covariance) * weights, axis=1), 0))
    table = pd.DataFrame(
        inference_table(weights @ line.values, errors, df, alpha),
        pd.Index(grid, name="direct_effect"),
    )
    try:
        baseline, table["robust_pvalue"] = (
            robust_pvalue(0.0),
            [robust_pvalue(size) for size in grid],
        )
    except ProxsurrError:  # The model has no weak-proxy test.
        baseline = np.nan
    points = pd.DataFrame({name: tips / size for name, size in units.items()})
    return Sensitivity(violation, outcome, table, points, alpha, baseline)


def _sizes(sizes: Any, tips: Floats) -> Floats:
    if sizes is None:
        return np.linspace(-1.5, 1.5, 31) * np.nanmax(np.r_[np.abs(tips), 0])
    grid = pd.to_numeric(pd.Series(np.ravel(sizes)), errors="coerce").to_numpy(dtype=float)
    if not len(grid) or not np.isfinite(grid).all():
        raise ProxsurrError("sizes must be a list of numbers, in units of the outcome.")
    return grid
