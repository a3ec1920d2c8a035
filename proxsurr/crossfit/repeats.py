"""Combine repeated splits, and keep their rows for inspection."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions
from proxsurr.errors import counted
from proxsurr.formula.prediction import aligned
from proxsurr.formula.sample import Sample
from proxsurr.gmm.covariance import Estimate

_MANY_CLIPPED = 0.02


class Split(NamedTuple):
    """One repeat: its estimate and, for each sample, what its rows contributed."""

    estimate: Estimate
    folds: list[Positions]
    predictions: list[dict[str, Floats]]
    influence: list[dict[str, Floats]]
    clipped: int


def by_arm(name: str, labels: Sequence[Any], values: Floats) -> dict[str, Floats]:
    """Name the columns of a matrix: 'q[0]', 'q[1]'."""
    return {f"{name}[{label}]": column for label, column in zip(labels, values.T, strict=True)}


def against_control(by_arm: Floats) -> Floats:
    """Turn values under each arm, on the last axis, into the control's and the differences."""
    return np.concatenate([by_arm[..., :1], by_arm[..., 1:] - by_arm[..., :1]], axis=-1)


def median_estimate(splits: Sequence[Split]) -> Estimate:
    """Take each median, and add the spread between repeats to its variance."""
    values, covariances = _with_spread(splits, np.median)
    # Medians entry by entry need not make a covariance matrix, so correlations are averaged.
    pooled = covariances.mean(axis=0)
    with np.errstate(invalid="ignore"):
        ratio = np.median(np.diagonal(covariances, axis1=1, axis2=2), axis=0) / np.diag(pooled)
    scale = np.sqrt(np.where(np.diag(pooled) == 0, 0, ratio))
    return Estimate(values, pooled * np.outer(scale, scale), splits[0].estimate.df)


def mean_estimate(splits: Sequence[Split]) -> Estimate:
    """Average the repeats. Unlike medians, averaged coefficients still describe one function."""
    values, covariances = _with_spread(splits, np.mean)
    return Estimate(values, covariances.mean(axis=0), splits[0].estimate.df)


def _with_spread(splits: Sequence[Split], centre: Any) -> tuple[Floats, Floats]:
    values = np.array([split.estimate.values for split in splits])
    gaps = values - centre(values, axis=0)
    covariances = np.array([split.estimate.covariance for split in splits])
    return centre(values, axis=0), covariances + gaps[:, :, None] * gaps[:, None, :]


class CrossFitted:
    """What every cross-fitted result keeps.

    Each attribute maps a sample's name to a frame with that sample's row labels. Dropped rows
    hold NaN, and the first column level is the repeat.
    """

    _splits: list[Split]
    _split_samples: Sequence[Sample]

    @property
    def folds(self) -> dict[str, pd.DataFrame]:
        """Each row's fold."""
        return {
            sample.frame.name: aligned(
                sample, dict(enumerate(s.folds[i] for s in self._splits))
            ).astype("Int64")
            for i, sample in enumerate(self._split_samples)
        }

    @property
    def predictions(self) -> dict[str, pd.DataFrame]:
        """Each row's nuisances, from models that were fitted without its fold."""
        return self._frames([split.predictions for split in self._splits])

    @property
    def influence(self) -> dict[str, pd.DataFrame]:
        """Each row's influence. Its squares, summed over the samples, are a repeat's variance.

        With clusters, sum within each cluster first, and multiply by G / (G - 1).
        """
        return self._frames([split.influence for split in self._splits])

    @property
    def clipped(self) -> int:
        """The most rows whose propensity was clipped in any repeat."""
        return max(split.clipped for split in self._splits)

    def _frames(self, repeats: list[list[dict[str, Floats]]]) -> dict[str, pd.DataFrame]:
        frames = {}
        for i, sample in enumerate(self._split_samples):
            columns = {(r, k): v for r, parts in enumerate(repeats) for k, v in parts[i].items()}
            frames[sample.frame.name] = aligned(sample, columns)
        return frames

    def _splitting(self, centre: str = "median") -> Mapping[str, str]:
        """Give the summary's lines on folds and clipping."""
        folds, repeats = 1 + int(self._splits[0].folds[0].max()), len(self._splits)
        over = f", {centre} of {repeats} repeats" if repeats > 1 else ""
        clipped = counted(self.clipped)
        if self.clipped > _MANY_CLIPPED * self._split_samples[0].nobs:
            clipped += (
                ". The arms overlap poorly or the strata are small, so do not rely on the "
                "estimate. In an experiment, pass the known propensity."
            )
        return {"Cross-fitting": f"{folds} folds{over}", "Clipped": clipped}
