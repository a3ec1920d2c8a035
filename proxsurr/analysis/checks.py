"""Checks of the assumptions that data can speak to."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.blocks import CONSTANT
from proxsurr.core.estimate import Wald, tail
from proxsurr.core.inference import Inference
from proxsurr.core.measured_stages import as_index
from proxsurr.core.regression import LinearIV
from proxsurr.core.stage import Stage, average, each, stack
from proxsurr.core.weak import WeakProxyTest
from proxsurr.estimators.bridge import Bridge
from proxsurr.estimators.index_effects import IndexEffects
from proxsurr.estimators.reduced_form import fit_reduced_form

_NO_PROXIES = "Does not apply: the model has no proxies."


class Check(NamedTuple):
    """A test under its name, with its null in words, or else why it does not apply."""

    name: str
    null: str
    test: Wald = Wald()
    table: pd.DataFrame | None = None

    @classmethod
    def of(cls, name: str, null: str, test: Wald, table: pd.DataFrame) -> Check:
        """Record a test, which the data may not have allowed."""
        if not test.restrictions:
            null = "Does not apply: too few clusters, or nothing that varies, to test."
        return cls(name, null, test, table)


def hansen_test(bridge: Bridge) -> Check:
    """Test the spare moments."""
    name, spare = "Hansen's J test", bridge.spare_moments
    if not spare:
        return Check(name, "Does not apply: it needs more instruments than proxies.")
    test = Wald(bridge.j_statistic, spare, float(tail(bridge.j_statistic, spare, np.inf)))
    if bridge.variance.corrected and not np.isnan(test.statistic):
        robust = bridge.reduced.test(Stage(np.zeros(0)), bridge.variance)
        test = robust.hansen if isinstance(robust, WeakProxyTest) else Wald()
    if np.isnan(test.statistic):
        return Check(name, "Does not apply: too few clusters, or an exact fit.")
    return Check(name, "all instruments are valid, so they agree on the bridge.", test)


def confounding_test(fit: IndexEffects, names: list[str]) -> Check:
    """Compare the proximal with the standard index."""
    name, bridge = "Proximal against standard index", fit.fitted_bridge("confounding_test")
    moments = bridge.moments
    if not len(moments.proxies):
        return Check(name, _NO_PROXIES)
    fit.require_linear("confounding_test")
    standard = LinearIV(moments.rows, moments.rows.combination(moments.shared))
    padded = standard.stage(moments.outcome).combine(moments.expansion[:, : len(moments.shared)])

    def beside_standard(indices: Stage) -> list[Stage]:
        both = stack([indices, padded])
        return [own.effects(own.of_indices(both)) for own in fit.regressions]

    identity = np.eye(len(names))
    stages = beside_standard(bridge.stage(moments.outcome))
    differences = (own.combine(np.hstack([identity, -identity])) for own in stages)
    gap = Inference.covering(list(map(fit.variance.estimate, differences)))
    if fit.variance.weak_robust:
        # The standard index does not depend on the proxies' coefficients, so it is part of the
        # outcome's equation alone.
        reduced = fit_reduced_form(moments)
        in_outcome = np.kron(np.eye(reduced.equations, 1), -identity)
        by_equation = np.hstack([each(reduced.equations, identity), in_outcome])
        differences = (own.combine(by_equation) for own in beside_standard(reduced.indices))
        gap = Inference(gap.estimate, [reduced.test(own, fit.variance) for own in differences])
    null = "both indices estimate the same effect, so confounding does not matter here."
    parts = fit.inference.take(slice(1, None)), _on_index(fit, padded), gap
    tables, test = [pd.DataFrame(part.table()) for part in parts], gap.wald()
    if fit.variance.weak_robust:
        # The indices also agree if the proxies' coefficients are zero. The gap has no noise at
        # that one point, so the search over coefficients cannot be relied on to find it.
        of_proxies = np.eye(len(moments.expansion))[len(fit.design["shared"]) :]
        of_proxies = of_proxies[(of_proxies @ moments.expansion).any(axis=1)]
        slopes = reduced.indices.combine(each(reduced.equations, of_proxies))
        nulls = np.eye(len(of_proxies))[None], np.zeros((1, len(of_proxies)))
        (pvalue,) = reduced.test(slopes, fit.variance).pvalues(*nulls)
        tables[-1]["pvalue"] = np.maximum(tables[-1]["pvalue"], pvalue)
        test = test._replace(pvalue=float(np.maximum(test.pvalue, pvalue)))
    table = _by_arm(pd.concat(tables), ["proximal", "standard", "difference"], names)
    return Check.of(name, null, test, table)


def _on_index(fit: IndexEffects, coefficients: Stage) -> Inference:
    """Give the effects on another index, with the intervals that a fit of its own would have."""
    index = as_index(fit.variance.measured(coefficients))
    stages = (own.effects(own.of_indices(index)) for own in fit.regressions)
    return Inference.covering(list(map(fit.variance.estimate, stages)))


def balance_test(fit: IndexEffects, names: list[str]) -> Check:
    """Estimate each arm's effect on each proxy column."""
    name, regression, rows = "Balance of the proxies across arms", fit.regression, fit.design.rows
    if not len(proxies := fit.design["proxies"]):
        return Check(name, _NO_PROXIES)
    if fit.treatment_in_bridge:
        return Check(name, "Does not apply: in this design the treatment may move the proxies.")
    varies = ~regression.solver.fits_exactly(rows.combination(proxies))
    if not varies.any():
        return Check(name, "Does not apply: the effect regression controls for them.")
    chosen = np.flatnonzero(varies.repeat(len(names)))
    stages = (regression.effects(stage).take(chosen) for stage in fit.on_proxies)
    gaps = Inference.covering(list(map(fit.variance.estimate, stages)))
    table = _by_arm(pd.DataFrame(gaps.table()), rows.named(proxies[varies]), names)
    return Check.of(name, "the treatment does not move any proxy.", gaps.wald(), table)


def overlap_test(fit: IndexEffects) -> Check:
    """Compare the two samples on each term of the index."""
    bridge, design = fit.fitted_bridge("overlap_test"), fit.given
    trial, records, theirs = design.rows, bridge.design.rows, bridge.design["shared", "proxies"]
    varies = bridge.collinearity.kept & (theirs != CONSTANT)
    ours, theirs = design["shared", "proxies"][varies], theirs[varies]
    means = [average(trial, trial.combination(ours)), average(records, records.combination(theirs))]
    gaps = fit.variance.estimate(stack(means).combine(np.kron([1, -1], np.eye(len(ours)))))
    tested = Inference(gaps)
    joint = tested.wald()
    if tested.skewed.any():  # Hotelling's test makes no allowance for a skewed mean.
        joint = joint._replace(pvalue=max(joint.pvalue, min(len(ours) * tested.pvalues.min(), 1)))
    spread, their_spread = trial.deviations[ours], records.deviations[theirs]
    _, outside = trial.count_outside(trial.combination(ours), *records.extremes(theirs))
    columns = {
        "mean_exp": trial.means[ours],
        "mean_obs": records.means[theirs],
        "std_diff": gaps.values / np.sqrt((spread**2 + their_spread**2) / 2),
        "sd_ratio": spread / their_spread,
        "outside": outside / trial.total_weight,
        "pvalue": tested.pvalues,
    }
    null = (
        "each term of the index has the same mean in both samples. The method allows them to "
        "differ, but relies on its functional form for rows outside the observational range."
    )
    table = pd.DataFrame(columns, index=trial.named(ours))
    return Check.of("Overlap between the samples", null, joint, table)


def _by_arm(table: pd.DataFrame, subjects: list[str], names: list[str]) -> pd.DataFrame:
    labels = pd.MultiIndex.from_product([subjects, names]) if len(names) > 1 else subjects
    return table.set_axis(labels)
