"""The second pass: the covariance of moments, and the one sandwich that all estimators use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from proxsurr.core.arrays import Floats, Positions
from proxsurr.errors import ProxsurrError
from proxsurr.gmm.rows import BlockSource, Rows


class Moment(NamedTuple):
    """Scores of the form weight * (row @ instruments) * (row @ residual)."""

    instruments: Floats
    residual: Floats


class Estimate(NamedTuple):
    """Values, their covariance, and the degrees of freedom (infinite for the normal)."""

    values: Floats
    covariance: Floats
    df: float

    def combine(self, weights: Floats) -> Estimate:
        """Take linear combinations of the values."""
        return Estimate(weights @ self.values, weights @ self.covariance @ weights.T, self.df)

    def take(self, which: slice | Positions) -> Estimate:
        """Keep some of the values."""
        return Estimate(self.values[which], self.covariance[which][:, which], self.df)


@dataclass(frozen=True)
class Scores:
    """What a sandwich needs of one sample's scores.

    `units` counts the independent rows or clusters. `sums` has a row of summed scores for each
    of `labels`, so that clusters shared with another sample can be matched.
    """

    meat: Floats
    units: int
    clustered: bool = False
    labels: pd.Index | None = None
    sums: Floats | None = None

    @classmethod
    def of_clusters(cls, sums: Floats, labels: pd.Index) -> Scores:
        """Build from each cluster's summed scores."""
        return cls(_outer_product(sums), len(labels), True, labels, sums)

    @classmethod
    def of_rows(cls, scores: Floats, clusters: Positions | None, labels: pd.Index | None) -> Scores:
        """Build from scores that are in memory, rows by columns."""
        if clusters is None or labels is None:
            return cls(_outer_product(scores), len(scores))
        sums = np.zeros((scores.shape[1], len(labels)))
        _add_by_cluster(sums, clusters, scores.T)
        return cls.of_clusters(sums.T, labels)

    def times(self, bread: Floats) -> Scores:
        """Transform the scores linearly, usually into influence on the parameters."""
        sums = None if self.sums is None else self.sums @ bread.T
        return replace(self, meat=bread @ self.meat @ bread.T, sums=sums)


def sandwich(values: Floats, influences: Sequence[Scores]) -> Estimate:
    """Add up the samples' influence on `values`. A label in two samples is one cluster."""
    covariance = np.sum([part.meat for part in influences], axis=0)
    for first, second in combinations(influences, 2):
        if first.sums is not None and second.sums is not None and first.labels is not None:
            match = first.labels.get_indexer(second.labels)
            shared = first.sums[match[match >= 0]].T @ second.sums[match >= 0]
            covariance += shared + shared.T
    if not any(part.clustered for part in influences):
        return Estimate(values, covariance, np.inf)
    clusters = min(part.units for part in influences)
    return Estimate(values, covariance * clusters / (clusters - 1), clusters - 1)


def score(rows: Rows, moments: Sequence[Moment]) -> Scores:
    """Pass over the sample for the joint covariance of some moments."""
    # Rotating wide instruments row by row doubles the work, and only accuracy can ask for it.
    deferred = [
        rows.well_conditioned and 2 * m.instruments.shape[1] > rows.factored for m in moments
    ]
    plan = [
        (None if late else moment.instruments.T.copy(), moment.residual)
        for moment, late in zip(moments, deferred, strict=True)
    ]
    total = rows.reduce(partial(_partition_scores, plan), _merged)
    if total.labels is None or total.sums is None:
        scores = Scores(total.meat, rows.nobs)
    elif len(total.labels) < 2:
        raise ProxsurrError(
            f"All rows of {rows.label} are in one cluster, which gives no standard error. "
            "Cluster on a finer column."
        )
    else:
        scores = Scores.of_clusters(total.sums, total.labels)
    if not any(deferred):
        return scores
    rotations = [
        moment.instruments.T if late else np.eye(moment.instruments.shape[1])
        for moment, late in zip(moments, deferred, strict=True)
    ]
    return scores.times(scipy.linalg.block_diag(*rotations))


class _Total(NamedTuple):
    meat: Floats
    labels: pd.Index | None = None
    sums: Floats | None = None


def _partition_scores(plan: list[tuple[Floats | None, Floats]], source: BlockSource) -> _Total:
    residuals = np.array([residual for _, residual in plan])
    edges = np.cumsum([0] + [len(r if rotation is None else rotation) for rotation, r in plan])
    labels = source.cluster_labels
    meat = np.zeros((edges[-1], edges[-1]))
    sums = np.zeros((edges[-1], 0 if labels is None else len(labels)))
    seen = np.zeros(sums.shape[1], dtype=bool)
    for values, clusters in source.blocks():
        factors = [
            (values if rotation is None else rotation @ values, error)
            for (rotation, _), error in zip(plan, residuals @ values, strict=True)
        ]
        if clusters is None and len(factors) == 1:
            meat += _outer_product(factors[0][0].T, factors[0][1][:, None])
            continue
        scores = np.empty((edges[-1], values.shape[1]))
        for (instruments, error), start, stop in zip(factors, edges, edges[1:], strict=False):
            np.multiply(instruments, error, out=scores[start:stop])
        if clusters is None:
            meat += _outer_product(scores.T)
        else:
            _add_by_cluster(sums, clusters, scores)
            seen[clusters] = True
    if labels is None:
        return _Total(meat)
    return _Total(meat, labels, sums.T) if seen.all() else _Total(meat, labels[seen], sums.T[seen])


def _merged(totals: list[_Total]) -> _Total:
    meat = np.sum([total.meat for total in totals], axis=0)
    filled = [total for total in totals if total.labels is not None and len(total.labels)]
    if not filled:
        return totals[0]._replace(meat=meat)
    frames = [pd.DataFrame(total.sums, index=total.labels) for total in filled]
    sums = pd.concat(frames).groupby(level=0, sort=False).sum()
    return _Total(meat, sums.index, sums.to_numpy())


def _add_by_cluster(sums: Floats, clusters: Positions, scores: Floats) -> None:
    for total, column in zip(sums, scores, strict=True):
        np.add.at(total, clusters, column)


def _outer_product(scores: Floats, residual: Floats | None = None) -> Floats:
    # Importing linearmodels takes longer than all the rest of the package.
    from linearmodels.iv.gmm import HeteroskedasticWeightMatrix

    estimator = HeteroskedasticWeightMatrix()
    residual = np.ones((1, 1)) if residual is None else residual
    return len(scores) * estimator.weight_matrix(scores, scores, residual)
