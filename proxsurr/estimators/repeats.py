"""Combine the repeats of cross-fitting, and keep their rows for inspection."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.estimate import Estimate
from proxsurr.core.matrix import Matrix
from proxsurr.core.stage import Scores, Stage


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

    @property
    def clipped(self) -> int:
        """The most rows whose propensity was clipped in any repeat."""
        return int(max(repeat.clipped for repeat in self.repeats))


def combined(repeats: list[Repeat], centre: str) -> CrossFit:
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
    covariance, dfs = pooled * np.outer(scale, scale), repeats[0].estimate.dfs
    return CrossFit(Estimate(middle(values, axis=0), covariance, dfs), repeats, centre)


def with_influence(values: Floats, influence: Mapping[Matrix, Floats]) -> Stage:
    """Make a stage of some values (p,) from each sample's rows' influence (n, p) on them."""
    stage = Stage(values)
    for sample, deviations in influence.items():
        scored, (combination,) = sample.holding(deviations)
        scores = Scores(scored.rows, scored.rows.constant, combination)
        stage = stage.after(scores, np.eye(len(values)))
    return stage


def by_arm(levels: Sequence[Any], found: Mapping[str, Floats], *names: str) -> dict[str, Floats]:
    """Name the columns of some outputs (n, arms): 'q[0]', 'q[1]'."""
    return {f"{n}[{level}]": found[n][:, i] for n in names for i, level in enumerate(levels)}


def against_control(under_arms: Floats) -> Floats:
    """Turn values under each arm, on the last axis, into the control's and the differences."""
    control = under_arms[..., :1]
    return np.concatenate([control, under_arms[..., 1:] - control], axis=-1)
