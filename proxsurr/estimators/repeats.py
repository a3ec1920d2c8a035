"""Combine the repeats of cross-fitting, and give their rows for inspection."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.estimate import Estimate
from proxsurr.core.split import Split
from proxsurr.core.variance import Variance


class RowDetails(NamedTuple):
    """What each row of a sample contributed to a repeat, in named columns."""

    predictions: dict[str, Floats]
    influence: dict[str, Floats]


class Repeat(NamedTuple):
    """One repeat: its estimate and, for each sample that was split, how to get its details."""

    estimate: Estimate
    splits: list[Split]
    details: list[Callable[[], RowDetails]]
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


def combined(
    repeats: list[Repeat], centre: str, variance: Variance, errors_of: Sequence[Repeat] = ()
) -> CrossFit:
    """Take each value's centre, and the centre of its variance plus its squared gap to that.

    Unlike medians, averaged coefficients still describe one function. The variances and gaps may
    be the `errors_of` another estimator's repeats.
    """
    middle: Any = {"median": np.median, "mean": np.mean}[centre]
    values = middle([repeat.estimate.values for repeat in repeats], axis=0)
    estimates = [repeat.estimate for repeat in errors_of or repeats]
    gaps = [replace(own, values=own.values - values) for own in estimates]
    return CrossFit(Estimate.pooled(values, gaps, middle), repeats, centre, variance)


def by_arm(levels: Sequence[Any], found: Mapping[str, Floats], *names: str) -> dict[str, Floats]:
    """Name the columns of some outputs (n, arms): 'q[0]', 'q[1]'."""
    return {f"{n}[{level}]": found[n][:, i] for n in names for i, level in enumerate(levels)}


def in_own_arm(under_arms: Floats, arm: Positions) -> Floats:
    """Pick from (n, arms) each row's entry for its own arm."""
    return under_arms[np.arange(len(arm)), arm]
