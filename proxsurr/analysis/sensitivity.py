"""How the effect moves when an assumption that cannot be tested fails by a given amount."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats
from proxsurr.core.estimate import Estimate, critical_value
from proxsurr.errors import ProxsurrError, check_share, listing
from proxsurr.estimators.linear import IndexEffects


class Violation(NamedTuple):
    """A direct effect of some `cause`, which makes the effect `line.values @ (1, size)`."""

    cause: str
    line: Estimate
    units: dict[str, float]  # The size of each unit in which a reader may judge it.
    robust_pvalue: Callable[[float], float]


def instrument_violation(
    fit: IndexEffects, outcome: str, arm: int, instrument: str | None, response: float
) -> Violation:
    """Let an instrument Z act on the outcome, so that the bridge is that of Y - size * Z."""
    bridge, regression = fit.fitted_bridge("instrument_sensitivity"), fit.regression
    moments, rows = bridge.moments, bridge.moments.rows
    if not isinstance(response, Real) or not np.isfinite(float(response)):
        raise ProxsurrError(f"response must be a number, not {response!r}.")
    if not (names := rows.named(moments.instruments)):
        raise ProxsurrError("This model has no instrument. See treatment_sensitivity().")
    name = names[0] if instrument is None and len(names) == 1 else str(instrument)
    if name not in names:
        raise ProxsurrError(f"Choose an instrument with instrument=, one of {listing(names)}.")
    position = len(moments.shared) + names.index(name)
    column = moments.exogenous[:, [position]]
    both = regression.of_indices(bridge.stage(np.hstack([moments.outcome, -column])))
    line = fit.variance.estimate(both.take(slice(1 + arm, None, regression.arms)))
    line.values[1] += response
    leak = moments.regression.projection(column)[len(moments.shared) :, 0]

    def robust_pvalue(size: float) -> float:
        test = fit.robust_tests[arm].shifted(-size * leak)
        return float(test.pvalues(np.array([-size * response]))[0])

    units = {
        f"{outcome} per unit of {name}": 1.0,
        f"SDs of {outcome} per SD of {name}": bridge.outcome_sd / (rows.deviations @ column).item(),
        "Share of their adjusted association": (
            moments.regression.coefficients(moments.outcome)[position, 0]
        ),
    }
    return Violation(name, line, units, robust_pvalue)


def treatment_violation(fit: IndexEffects, outcome: str, arm: int, name: str) -> Violation:
    """Let the treatment act on the outcome beyond the surrogates, which adds to its effect."""
    line = fit.estimate.combine(np.outer([1, 0], np.eye(fit.regression.arms)[1 + arm]))
    line.values[1] = 1
    units = {
        f"Units of {outcome}": 1.0,
        f"SDs of {outcome}": fit.bridge.outcome_sd,
        "Share of the estimated effect": line.values[0],
    }
    return Violation(
        name, line, units, lambda size: float(fit.robust_tests[arm].pvalues(np.array([-size]))[0])
    )


def trace(
    violation: Violation, sizes: Any, alpha: float
) -> tuple[pd.DataFrame, pd.DataFrame, float]:
    """Give the effect at some sizes, the tipping points, and the robust p-value at size zero."""
    check_share("alpha", alpha)
    line, (effect, slope) = violation.line, violation.line.values
    # The interval touches zero where (effect + slope * size)^2 = critical * variance(size).
    critical = critical_value(alpha, 1, line.dfs.min())
    form = np.outer(line.values, line.values) - critical * line.covariance
    roots = np.roots([form[1, 1], 2 * form[0, 1], form[0, 0]])
    touching = min(roots[np.isreal(roots)].real, key=abs, default=np.nan)
    tips = pd.Series({"estimate": -effect / slope if slope else np.nan, "significance": touching})
    grid = _sizes(sizes, tips.to_numpy())
    effects = line.combine(np.column_stack([np.ones(len(grid)), grid]))
    table = pd.DataFrame(effects.table(alpha), pd.Index(grid, name="direct_effect"))
    try:
        baseline = violation.robust_pvalue(0.0)
        table["robust_pvalue"] = [violation.robust_pvalue(size) for size in grid]
    except ProxsurrError:  # The model has no weak-proxy test.
        baseline = np.nan
    return table, pd.DataFrame({name: tips / x for name, x in violation.units.items()}), baseline


def _sizes(sizes: Any, tips: Floats) -> Floats:
    if sizes is None:
        return np.linspace(-1.5, 1.5, 31) * np.nanmax(np.r_[np.abs(tips), 0])
    grid = pd.to_numeric(pd.Series(np.ravel(sizes)), errors="coerce").to_numpy(dtype=float)
    if not len(grid) or not np.isfinite(grid).all():
        raise ProxsurrError("sizes must be a list of numbers, in units of the outcome.")
    return grid
