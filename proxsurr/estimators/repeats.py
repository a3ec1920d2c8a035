"""Combine the repeats of cross-fitting, and keep their rows for inspection."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.estimate import Estimate
from proxsurr.core.matrix import Matrix
from proxsurr.core.stage import Stage, held_out_scores
from proxsurr.core.variance import Variance


class Repeat(NamedTuple):
    """One repeat: its estimate and, for each sample that was split, what its rows contributed."""

    estimate: Estimate
    folds: list[Positions]
    predictions: list[dict[str, Floats]]
    influence: list[dict[str, Floats]]
    clipped: int


class CrossFit(NamedTuple):
    """The repeats, and the estimate that their `centre`, "median" or "mean", gives."""

    estimate: Estimate
    repeats: list[Repeat]
    centre: str
    variance: Variance

    @property
    def clipped(self) -> int:
        """The most rows whose propensity was clipped in any repeat."""
        return int(max(repeat.clipped for repeat in self.repeats))


def combined(repeats: list[Repeat], centre: str, variance: Variance) -> CrossFit:
    """Take each value's centre, and the centre of its variance plus its squared gap to that.

    Unlike medians, averaged coefficients still describe one function.
    """
    middle: Any = {"median": np.median, "mean": np.mean}[centre]
    values = np.array([repeat.estimate.values for repeat in repeats])
    gaps = values - middle(values, axis=0)
    covariances = np.array([repeat.estimate.covariance for repeat in repeats])
    covariances += gaps[:, :, None] * gaps[:, None, :]
    # Medians entry by entry need not make a covariance matrix, so correlations are averaged.
    pooled = covariances.mean(axis=0)
    with np.errstate(invalid="ignore"):
        ratio = middle(np.diagonal(covariances, axis1=1, axis2=2), axis=0) / np.diag(pooled)
    scale = np.sqrt(np.where(np.diag(pooled) == 0, 0, ratio))
    covariance = pooled * np.outer(scale, scale)
    dfs = np.quantile([repeat.estimate.dfs for repeat in repeats], 0.5, axis=0, method="lower")
    return CrossFit(Estimate(middle(values, axis=0), covariance, dfs), repeats, centre, variance)


class Influence(NamedTuple):
    """Each row's `total` influence (n, p), whose main part is `weights` (n, arms) times a residual.

    The correction reads from that part which rows an arm's mean rests on. `fitted` (n,) is the
    prediction that the `residual` (n,) is of, and `loadings` (p, arms) map arms to values.
    """

    total: Floats
    weights: Floats
    residual: Floats
    fitted: Floats
    loadings: Floats


def with_influence(values: Floats, influences: Mapping[Matrix, Influence]) -> Stage:
    """Make a stage of some values (p,) from the influence of each sample's held-out rows."""
    stage = Stage(values)
    for sample, (total, weights, residual, fitted, loadings) in influences.items():
        rest = total - (weights * residual[:, None]) @ loadings.T
        scored, (*main, others) = sample.holding(weights, residual[:, None], fitted[:, None], rest)
        rows = replace(scored, factored=1 + weights.shape[1]).rows
        scores, derivative = held_out_scores(rows, *main)
        stage = stage.after(scores, loadings @ derivative)
        stage = stage.after(*held_out_scores(rows, rows.constant, others))
    return stage


def by_arm(levels: Sequence[Any], found: Mapping[str, Floats], *names: str) -> dict[str, Floats]:
    """Name the columns of some outputs (n, arms): 'q[0]', 'q[1]'."""
    return {f"{n}[{level}]": found[n][:, i] for n in names for i, level in enumerate(levels)}


def against_control(under_arms: Floats) -> Floats:
    """Turn values under each arm, on the last axis, into the control's and the differences."""
    control = under_arms[..., :1]
    return np.concatenate([control, under_arms[..., 1:] - control], axis=-1)


def in_own_arm(under_arms: Floats, arm: Positions) -> Floats:
    """Pick from (n, arms) each row's entry for its own arm."""
    return under_arms[np.arange(len(arm)), arm]
