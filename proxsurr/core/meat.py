"""The second pass: the covariance of one sample's summed scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions, add_by_code, block_diagonal, inner
from proxsurr.core.blocks import Block, BlockSource, united
from proxsurr.core.rows import Rows, added
from proxsurr.core.stage import Noise, Scores, each
from proxsurr.core.working import WorkingModel
from proxsurr.errors import ProxsurrError

_PAIRED_FROM = 8


class Source(NamedTuple):
    """Where `size` of a meat's scores come from. A corrected meat has their `working` model.

    If they are the errors of an index's `coefficients` (size,), it has those too. A nonlinear
    index also has the weights (size,) of its `centred_intercept`, which covaries with no slope.
    A `logit` index has that link.
    """

    sample: str
    size: int
    nobs: int
    terms: int
    clusters: int | None
    working: WorkingModel | None = None
    coefficients: Floats | None = None
    beside_index: bool = False
    centred_intercept: Floats | None = None
    logit: bool = False

    @property
    def units(self) -> int:
        """The clusters, or without any the rows."""
        return self.clusters or self.nobs


@dataclass(frozen=True, eq=False)
class Meat(Noise):
    """The `matrix` sum(s s') over rows or clusters, for the scores s of each source in turn.

    `sums` has each cluster's s under its label, so that samples which share it can be matched.
    `corrected` is the same for the jackknife's scores, which say if single rows were `deleted`,
    and bound the leverage that any row or cluster has in their terms.
    """

    matrix: Floats
    sources: list[Source]
    sums: pd.DataFrame | None = None
    corrected: Meat | None = None
    deleted: bool = False
    most_leverage: float = np.inf

    def without_clusters(self) -> Meat:
        """Drop the sums, which leaves nothing of single units."""
        corrected = self.corrected and self.corrected.without_clusters()
        return Meat(self.matrix, self.sources, None, corrected)

    def shared_with(self, other: Meat) -> Floats | None:
        """Give sum(s t') over the clusters that two samples share, if there are any."""
        if self.sums is None or other.sums is None:
            return None
        match = self.sums.index.get_indexer(other.sums.index)
        ours, theirs = self.sums.to_numpy()[match[match >= 0]], other.sums.to_numpy()[match >= 0]
        return ours.T @ theirs if len(ours) else None


def together(meats: list[Meat]) -> Meat:
    """Give the joint meat of some samples, whose scores covary in the clusters that they share.

    It holds nothing of single clusters.
    """
    if len(meats) == 1:
        return Meat(meats[0].matrix, meats[0].sources)
    matrix = block_diagonal(*(meat.matrix for meat in meats))
    edges = np.cumsum([0, *(len(meat.matrix) for meat in meats)])
    for i, j in combinations(range(len(meats)), 2):
        if (shared := meats[i].shared_with(meats[j])) is not None:
            first, second = slice(edges[i], edges[i + 1]), slice(edges[j], edges[j + 1])
            matrix[first, second], matrix[second, first] = shared, shared.T
    return Meat(matrix, [source for meat in meats for source in meat.sources])


Factors = list[tuple[Floats, Floats]]  # For each regression, residuals (r, n) and loadings (d, n).
Sums = tuple[Floats, pd.DataFrame | None]  # The meat of rows, or each cluster's summed scores.


def measure(rows: Rows, wanted: Mapping[Scores, Floats]) -> Meat:
    """Pass over a sample for the meat of some scores, each along its directions (d, m)."""
    plans, rotations = [], []
    for scores, directions in wanted.items():
        instruments = directions @ scores.instruments.T
        # Rotating wide instruments row by row doubles the work, and only accuracy can ask for it.
        late = 2 * len(directions) > len(rows.names) > 2 and rows.well_conditioned
        plans.append((None if late else instruments, scores.residuals.T.copy()))
        rotation = instruments if late else np.eye(len(directions))
        rotations.append(each(scores.residuals.shape[1], rotation))
    rotation = block_diagonal(*rotations)
    matrix, sums = rows.reduce(partial(_partition_sums, plans, rotation.shape[1]), merged_sums)
    if sums is not None:
        sums = pd.DataFrame(sums.to_numpy() @ rotation.T, sums.index, copy=False)
    return meat_of(rows, wanted, (rotation @ matrix @ rotation.T, sums))


def meat_of(rows: Rows, wanted: Mapping[Scores, Floats], found: Sums) -> Meat:
    """Give the meat that a pass found."""
    matrix, sums = found
    clusters = None if sums is None else len(sums)
    if clusters == 1:
        raise ProxsurrError(
            f"All rows of {rows.label} are in one cluster, which gives no standard error. "
            "Cluster on a finer column."
        )
    sources = [
        Source(
            rows.label,
            scores.residuals.shape[1] * len(own),
            rows.nobs,
            scores.terms,
            clusters,
            beside_index=scores.beside_index,
        )
        for scores, own in wanted.items()
    ]
    return Meat(matrix if sums is None else _outer_product(sums.to_numpy()), sources, sums)


class Tally:
    """Adds up `size` scores over a partition's blocks."""

    def __init__(self, size: int, labels: pd.Index | None) -> None:
        self._labels, self._matrix = labels, np.zeros((size, size))
        self._sums = np.zeros((size, 0 if labels is None else len(labels)))
        self._seen = np.zeros(self._sums.shape[1], dtype=bool)

    def add(self, factors: Factors, block: Block) -> None:
        """Add a block's scores, from the factors of one copy of each row."""
        if block.clusters is None:
            if block.counts is not None:
                factors = [(left * np.sqrt(block.counts), right) for left, right in factors]
            (residuals, loadings), *others = factors
            if not others and min(len(residuals), len(loadings)) >= _PAIRED_FROM:
                self._matrix += _by_pairs(residuals, loadings)
            elif others or len(residuals) > 1:
                scores = products(factors)
                self._matrix += inner(scores, scores)
            else:
                self._matrix += _outer_product(loadings.T, residuals.T)
            return
        scores = products(factors) if block.counts is None else products(factors) * block.counts
        self._seen[block.clusters] = True
        add_by_code(self._sums, block.clusters, scores)

    def sums(self) -> Sums:
        """Give the totals."""
        if self._labels is None:
            return self._matrix, None
        by_cluster = pd.DataFrame(self._sums.T, self._labels, copy=False)
        return self._matrix, by_cluster if self._seen.all() else by_cluster[self._seen]


def products(factors: Factors) -> Floats:
    """Give each row's scores (size, n): kron(residuals, loadings) for each regression in turn."""
    sizes = [len(residuals) * len(loadings) for residuals, loadings in factors]
    scores, start = np.empty((sum(sizes), factors[0][0].shape[1])), 0
    for (residuals, loadings), size in zip(factors, sizes, strict=True):
        out = scores[start : start + size].reshape(len(residuals), *loadings.shape)
        np.multiply(residuals[:, None], loadings, out=out)
        start += size
    return scores


def _by_pairs(residuals: Floats, loadings: Floats) -> Floats:
    """Give sum(kron(e e', a a')) from the distinct entries of e e' and a a', in half the work."""
    (left, of_left), (right, of_right) = _pairs(residuals), _pairs(loadings)
    sums = inner(left, right)[of_left[:, None, :, None], of_right[:, None]]
    return sums.reshape(len(residuals) * len(loadings), -1)


def _pairs(columns: Floats) -> tuple[Floats, Positions]:
    """Give the product of each pair of k columns, and the pairs' places (k, k) among those."""
    count, start = len(columns), 0
    paired = np.empty((count * (count + 1) // 2, columns.shape[1]))
    places = np.empty((count, count), int)
    for first, column in enumerate(columns):
        own = slice(start, start + count - first)
        np.multiply(column, columns[first:], out=paired[own])
        places[first, first:] = places[first:, first] = range(own.start, own.stop)
        start = own.stop
    return paired, places


def merged_sums(parts: list[Sums]) -> Sums:
    """Combine the partitions' totals."""
    matrix = added([part for part, _ in parts])
    filled = [sums for _, sums in parts if sums is not None and len(sums)]
    if not filled:
        return matrix, parts[0][1]
    labels = united([sums.index for sums in filled])
    total = np.zeros((len(matrix), len(labels)))
    for sums in filled:
        add_by_code(total, labels.get_indexer(sums.index), sums.to_numpy().T)
    return matrix, pd.DataFrame(total.T, labels, copy=False)


_ONE = np.ones((1, 1))


def _partition_sums(
    plans: list[tuple[Floats | None, Floats]], size: int, source: BlockSource
) -> Sums:
    tally = Tally(size, source.cluster_labels)
    for block in map(Block.per_copy, source.blocks()):
        values = block.values
        tally.add([(r @ values, values if z is None else z @ values) for z, r in plans], block)
    return tally.sums()


def _outer_product(scores: Floats, residual: Floats = _ONE) -> Floats:
    # Importing linearmodels takes longer than all the rest of the package.
    from linearmodels.iv.gmm import HeteroskedasticWeightMatrix

    return len(scores) * HeteroskedasticWeightMatrix().weight_matrix(scores, scores, residual)
