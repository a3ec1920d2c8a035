"""Checks of the assumptions that data can speak to."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions
from proxsurr.gmm.covariance import Moment, Scores, sandwich, score
from proxsurr.gmm.regression import LinearIV
from proxsurr.gmm.rows import CONSTANT, BlockSource, Rows
from proxsurr.inference.estimates import tabulate
from proxsurr.inference.hypothesis import HypothesisTest
from proxsurr.linear.bridge import BridgeProblem
from proxsurr.linear.effect import EffectRegression

_NO_PROXIES = "Does not apply: the model has no proxies."


def confounding_test(
    problem: BridgeProblem,
    solver: LinearIV,
    regression: EffectRegression,
    index: Positions,
    names: list[str],
) -> HypothesisTest:
    """Compare the proximal with the standard index. `index` holds the kept terms' positions."""
    name = "Proximal against standard index"
    if not len(problem.proxies):
        return HypothesisTest(name, _NO_PROXIES)
    standard = LinearIV(problem.rows, problem.shared, problem.shared)
    bridges = [
        (solver, problem.outcome, index),
        (standard, problem.outcome, index[: len(problem.shared)]),
    ]
    effects = np.eye(len(names) + 1)[1:]
    joint = regression.of_indices(problem.rows, bridges)
    joint = joint.combine(np.kron([[1, 0], [0, 1], [1, -1]], effects))
    labels = pd.MultiIndex.from_product([["proximal", "standard", "difference"], names])
    table = pd.DataFrame(tabulate(joint), labels if len(names) > 1 else labels.droplevel(1))
    null = "both indices estimate the same effect, so confounding does not matter here."
    return HypothesisTest.wald(name, null, joint.take(slice(2 * len(names), None)), table)


def balance_test(
    regression: EffectRegression, proxies: Positions, names: list[str]
) -> HypothesisTest:
    """Estimate each arm's effect on each proxy column."""
    name, rows = "Balance of the proxies across arms", regression.rows
    if not len(proxies):
        return HypothesisTest(name, _NO_PROXIES)
    proxies = proxies[~regression.explains(proxies)]
    if not len(proxies):
        return HypothesisTest(name, "Does not apply: the effect regression controls for them.")
    effects = np.kron(np.eye(len(proxies)), np.eye(len(names) + 1)[1:])
    estimate = regression.of_outcome(rows.combination(proxies)).combine(effects)
    labels = pd.MultiIndex.from_product([rows.named(proxies), names])
    table = pd.DataFrame(tabulate(estimate), labels if len(names) > 1 else labels.droplevel(1))
    return HypothesisTest.wald(name, "the treatment does not move any proxy.", estimate, table)


def overlap_test(
    observed: Rows, observed_index: Positions, experiment: Rows, experiment_index: Positions
) -> HypothesisTest:
    """Compare the two samples on each term of the index."""
    varies = observed_index != CONSTANT
    ours, theirs = experiment_index[varies], observed_index[varies]
    difference = experiment.means[ours] - observed.means[theirs]
    influences = [_mean_influence(experiment, ours, 1), _mean_influence(observed, theirs, -1)]
    estimate = sandwich(difference, influences)
    ends = np.array(observed.parts.collect(partial(_ends, theirs)))
    low, high = ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)
    slack = 1e-12 * np.maximum(np.abs(low), np.abs(high))  # Undoing the weights rounds.
    outside = sum(
        experiment.parts.collect(partial(_weight_outside, ours, low - slack, high + slack))
    )
    spreads = experiment.deviations[ours], observed.deviations[theirs]
    columns = {
        "mean_exp": experiment.means[ours],
        "mean_obs": observed.means[theirs],
        "std_diff": difference / np.sqrt((spreads[0] ** 2 + spreads[1] ** 2) / 2),
        "sd_ratio": spreads[0] / spreads[1],
        "outside": outside / experiment.total_weight,
        "pvalue": tabulate(estimate)["pvalue"],
    }
    null = (
        "each term of the index has the same mean in both samples. The method allows them to "
        "differ, but relies on its functional form for rows outside the observational range."
    )
    table = pd.DataFrame(columns, index=experiment.named(ours))
    return HypothesisTest.wald("Overlap between the samples", null, estimate, table)


def _mean_influence(rows: Rows, columns: Positions, sign: int) -> Scores:
    centred = rows.combination(columns)
    centred[CONSTANT] -= rows.means[columns]
    constant = rows.combination(np.array([CONSTANT]))[:, 0]
    return score(rows, [Moment(centred, sign * constant / rows.total_weight)])


def _ends(columns: Positions, source: BlockSource) -> Floats:
    low, high = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
    for values, _ in source.blocks():
        unweighted = values[columns] / values[CONSTANT]
        low, high = (
            np.minimum(low, unweighted.min(axis=1)),
            np.maximum(high, unweighted.max(axis=1)),
        )
    return np.array([low, high])


def _weight_outside(columns: Positions, low: Floats, high: Floats, source: BlockSource) -> Floats:
    total = np.zeros(len(columns))
    for values, _ in source.blocks():
        unweighted = (values[columns] / values[CONSTANT]).T
        total += values[CONSTANT] ** 2 @ ((unweighted < low) | (unweighted > high))
    return total
