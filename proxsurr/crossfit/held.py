"""A sample in memory, as cross-fitting needs it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions
from proxsurr.formula.design import Design
from proxsurr.formula.sample import Sample
from proxsurr.gmm.covariance import Scores
from proxsurr.gmm.regression import LinearIV, find_collinear
from proxsurr.gmm.rows import CONSTANT

PURPOSE = "cross-fitting"


@dataclass(frozen=True, eq=False)
class Units:
    """A sample's weights, which add up to one, and its clusters."""

    weights: Floats
    clusters: Positions | None
    labels: pd.Index | None

    @classmethod
    def of(cls, sample: Sample) -> Units:
        """Read them from the rows that a sample keeps."""
        partition = sample.in_memory(PURPOSE)
        given = partition.row_weights()
        weights = np.full(sample.nobs, 1 / sample.nobs) if given is None else given / given.sum()
        if partition.cluster_labels is None:
            return cls(weights, None, None)
        clusters, used = pd.factorize(partition.kept(partition.clusters))
        return cls(weights, clusters, partition.cluster_labels[used])

    def mean(self, values: Floats) -> Floats:
        """Take the weighted mean of each column."""
        return self.weights @ values

    def influence(self, deviations: Floats) -> Scores:
        """Give the influence on a weighted mean, from each row's deviation."""
        return Scores.of_rows(self.weights[:, None] * deviations, self.clusters, self.labels)


class Held:
    """A design's whole matrix, and the sets of columns that models take from it."""

    def __init__(self, design: Design) -> None:
        self.design, self.matrix = design, design.matrix(PURPOSE)

    def __getitem__(self, names: str | tuple[str, ...]) -> Floats:
        return self.matrix[:, self.design[names]]

    def independent(self, columns: Positions) -> Positions:
        """Choose, by their place in (constant, *columns), those that are not collinear."""
        return np.flatnonzero(find_collinear(self.design.rows, with_constant(columns)).kept)

    def whitening(self, columns: Positions) -> Floats:
        """Map (constant, *columns) to uncorrelated columns of mean square one."""
        rows, kept = self.design.rows, self.independent(columns)
        chosen = with_constant(columns)[kept]
        whitening = np.zeros((len(columns) + 1, len(kept)))
        whitening[kept] = LinearIV(rows, chosen, chosen).basis[chosen] * np.sqrt(rows.total_weight)
        return whitening

    def mapped(
        self, columns: Positions, weights: Floats | None = None, rows: slice = slice(None)
    ) -> Floats:
        """Apply a map to (constant, *columns); by default, their own whitening."""
        weights = self.whitening(columns) if weights is None else weights
        return self.matrix[rows] @ self.design.rows.combination(with_constant(columns), weights)

    def selection(self, columns: Positions) -> Floats:
        """Map (constant, *columns) to those that vary on their own, as learners want them."""
        return np.eye(len(columns) + 1)[:, self.independent(columns)[1:]]

    def selected_names(self, columns: Positions) -> list[str]:
        """Name the columns that `selection` keeps."""
        return self.design.rows.named(with_constant(columns)[self.independent(columns)[1:]])


def with_constant(columns: Positions) -> Positions:
    """Put the constant before some columns. Every nuisance model has an intercept."""
    return np.r_[CONSTANT, columns].astype(int)


def effective_size(weights: Floats) -> Floats:
    """Give Kish's effective sample size for each column of weights."""
    return weights.sum(axis=0) ** 2 / np.sum(weights**2, axis=0)
