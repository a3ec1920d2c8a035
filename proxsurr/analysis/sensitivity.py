"""How the effect moves when an assumption that cannot be tested fails by a given amount."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats
from proxsurr.core.estimate import Estimate
from proxsurr.core.inference import Inference
from proxsurr.core.inversion import invert
from proxsurr.core.measured_stages import as_index
from proxsurr.core.stage import Stage
from proxsurr.core.testing import Test
from proxsurr.core.weak import WeakProxyTest
from proxsurr.errors import ProxsurrError, check_share, listing
from proxsurr.estimators.index_effects import IndexEffects


class Violation(NamedTuple):
    """A direct effect of some `cause`, which makes the effect `values @ (1, size)` of each line.

    There is a line for each of the fit's regressions, and with proxies a `robust` test. A unit of
    the direct effect adds `response` to the effect, and takes `leak` from the outcome's slopes.
    """

    cause: str
    lines: list[Estimate]
    robust: Sequence[Test]
    leak: Floats
    response: float
    units: dict[str, float]  # The size of each unit in which a reader may judge it.

    def at(self, size: float, robust: bool) -> Inference:
        """Give the effect at one size."""
        estimates = [line.combine(np.array([[1, size]])) for line in self.lines]
        if not robust or not self.robust:
            return Inference.covering(estimates)
        tests = [
            test.shifted(-size * self.leak, size * self.response)
            if isinstance(test, WeakProxyTest)
            else test
            for test in self.robust
        ]
        return Inference(estimates[0], tests)


def instrument_violation(
    fit: IndexEffects, outcome: str, arm: int, instrument: str | None, response: float
) -> Violation:
    """Let an instrument Z act on the outcome, so that the bridge is that of Y - size * Z."""
    fit.require_linear("instrument_sensitivity")
    bridge = fit.fitted_bridge("instrument_sensitivity")
    moments, rows = bridge.moments, bridge.design.rows
    if not isinstance(response, Real) or not np.isfinite(float(response)):
        raise ProxsurrError(f"response must be a number, not {response!r}.")
    if not (names := rows.named(moments.instruments)):
        raise ProxsurrError("This model has no instrument. See treatment_sensitivity().")
    name = names[0] if instrument is None and len(names) == 1 else str(instrument)
    if name not in names:
        raise ProxsurrError(f"Choose an instrument with instrument=, one of {listing(names)}.")
    position = len(moments.shared) + names.index(name)
    column = moments.exogenous[:, [position]]
    # Measured by itself, as the fit's bridge is, so that a size of zero gives the fit.
    both = as_index(bridge.variance.measured(bridge.stage(np.hstack([moments.outcome, -column]))))
    stages = [r.of_indices(both).take(slice(1 + arm, None, r.arms)) for r in fit.regressions]
    lines = [
        fit.variance.estimate(Stage(s.values + np.array([0, response]), s.inputs)) for s in stages
    ]
    leak = moments.instrument_axes @ moments.regression.projection(column)[:, 0]
    spread = rows.deviations[moments.instruments[names.index(name)]]
    units = {
        f"{outcome} per unit of {name}": 1.0,
        f"SDs of {outcome} per SD of {name}": bridge.outcome_sd / spread,
        "Share of their adjusted association": (
            moments.regression.coefficients(moments.outcome)[position, 0]
        ),
    }
    return Violation(name, lines, _robust(fit, arm), leak, response, units)


def treatment_violation(fit: IndexEffects, outcome: str, arm: int, name: str) -> Violation:
    """Let the treatment act on the outcome beyond the surrogates, which adds to its effect."""
    chosen = np.outer([1, 0], np.eye(fit.regression.arms)[1 + arm])
    stages = [r.of_indices(fit.bridge.coefficients).combine(chosen) for r in fit.regressions]
    lines = [fit.variance.estimate(Stage(np.array([s.values[0], 1]), s.inputs)) for s in stages]
    units = {
        f"Units of {outcome}": 1.0,
        f"SDs of {outcome}": fit.bridge.outcome_sd,
        "Share of the estimated effect": lines[0].values[0],
    }
    leak = np.zeros(fit.bridge.reduced.instruments if fit.proximal else 0)
    return Violation(name, lines, _robust(fit, arm), leak, 1.0, units)


def trace(
    violation: Violation, sizes: Any, alpha: float, weak_robust: bool
) -> tuple[pd.DataFrame, pd.DataFrame, float]:
    """Give the effect at some sizes, the tipping points, and the robust p-value at size zero."""

    def pvalues(grid: Floats, robust: bool = weak_robust) -> Floats:
        return np.array([violation.at(size, robust).pvalues[0] for size in grid])

    check_share("alpha", alpha)
    (effect, slope), (error, _) = violation.lines[0].values, violation.lines[0].errors
    zero, scale = (-effect / slope, 2 * error / abs(slope)) if slope else (np.nan, 1.0)
    hints = np.array([0, zero - scale, zero + scale])
    about = np.nan_to_num([zero]), np.array([scale]), hints[None]
    ends = np.ravel(invert(lambda _, grid: pvalues(grid), alpha, *about)[0])
    nearest = min(ends[np.isfinite(ends)], key=abs, default=np.nan)
    tips = pd.Series({"estimate": zero, "significance": nearest})
    grid = _sizes(sizes, tips.to_numpy())
    rows = [pd.DataFrame(violation.at(size, weak_robust).table(alpha)) for size in grid]
    table, baseline = pd.concat(rows).set_axis(pd.Index(grid, name="direct_effect")), np.nan
    if violation.robust:
        table["robust_pvalue"] = table["pvalue"] if weak_robust else pvalues(grid, True)
        (baseline,) = pvalues(np.zeros(1), True)
    return table, pd.DataFrame({name: tips / x for name, x in violation.units.items()}), baseline


def _robust(fit: IndexEffects, arm: int) -> Sequence[Test]:
    return fit.robust.take(slice(1 + arm, 2 + arm)).tests if fit.proximal else []


def _sizes(sizes: Any, tips: Floats) -> Floats:
    if sizes is None:
        return np.linspace(-1.5, 1.5, 31) * np.nanmax(np.r_[np.abs(tips), 0])
    grid = pd.to_numeric(pd.Series(np.ravel(sizes)), errors="coerce").to_numpy(dtype=float)
    if not len(grid) or not np.isfinite(grid).all():
        raise ProxsurrError("sizes must be a list of numbers, in units of the outcome.")
    return grid
