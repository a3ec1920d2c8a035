"""An estimator as a chain of stages, and the one chain rule that runs through them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from proxsurr.core.arrays import Floats, Positions, block_diagonal
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.cached import cached_property
from proxsurr.core.matrix import BLOCK_ROWS, Matrix
from proxsurr.core.rank import orthonormal
from proxsurr.core.rows import Rows


class Noise:
    """Where a chain ends: a vector of summed scores, whose covariance a sample can estimate."""


@dataclass(frozen=True, eq=False)
class Scores(Noise):
    """The r * m scores of each row x: its weight times kron(x @ residuals, x @ instruments).

    `instruments` is a combination (K, m), orthonormal on the rows, and `residuals` one (K, r).
    `fitted` (K, r) holds the means on which the residuals' variance may depend, if there are any.
    `held_out` residuals come from fits on other rows, so their own leverage has not shrunk them.
    A regression that `absorbs` has the rows' absorbed levels among its terms.
    The scores are `of_arms` if only the arms' means and effects are taken from them.
    They are `beside_index` if their outcome is added to an index, but has no part in it.
    """

    rows: Rows
    instruments: Floats
    residuals: Floats
    fitted: Floats | None = None
    held_out: bool = False
    absorbs: bool = False
    of_arms: bool = False
    beside_index: bool = False

    @property
    def terms(self) -> int:
        """The number of terms that were fitted."""
        return self.instruments.shape[1] + (self.rows.absorbed_count if self.absorbs else 0)


@dataclass(frozen=True, eq=False)
class Stage:
    """The solution (p,) of some estimating equations, and what its error is made of.

    To first order, the error is the sum over `inputs` of derivative @ the input's error. For the
    stage's own scores, the derivative is the bread: minus the inverse Jacobian.
    """

    values: Floats
    inputs: Sequence[tuple[Stage | Noise, Floats]] = ()

    def after(self, earlier: Stage | Noise, derivative: Floats) -> Stage:
        """Add an input."""
        return Stage(self.values, [*self.inputs, (earlier, derivative)])

    def plus(self, other: Stage) -> Stage:
        """Add another stage's values."""
        identity = np.eye(len(self.values))
        return Stage(self.values + other.values, [*self.inputs, (other, identity)])

    def combine(self, weights: Floats) -> Stage:
        """Take linear combinations (q, p) of the values."""
        return Stage(weights @ self.values, [(self, weights)])

    def take(self, which: slice | Positions) -> Stage:
        """Keep some of the values."""
        return Stage(self.values[which], [(part, rows[which]) for part, rows in self.inputs])

    @cached_property
    def loadings(self) -> dict[Noise, Floats]:
        """The derivative of the values with respect to each noise, by the chain rule."""
        total: dict[Noise, Floats] = {}
        for part, derivative in self.inputs:
            if isinstance(part, Noise):
                total[part] = total[part] + derivative if part in total else derivative
                continue
            for noise, earlier in part.loadings.items():
                total[noise] = total.get(noise, 0) + derivative @ earlier
        return total


def beside_index(stage: Stage) -> Stage:
    """Mark all of a stage's scores as those of an outcome that is no index."""
    marked = []
    for scores, loadings in stage.loadings.items():
        assert isinstance(scores, Scores)
        marked.append((replace(scores, beside_index=True), loadings))
    return Stage(stage.values, marked)


def stack(stages: Sequence[Stage]) -> Stage:
    """Put some stages' values one after another."""
    values = np.concatenate([stage.values for stage in stages])
    identity, edges = np.eye(len(values)), accumulate((len(s.values) for s in stages), initial=0)
    places = [identity[:, start:stop] for start, stop in pairwise(edges)]
    return Stage(values, list(zip(stages, places, strict=True)))


def unstack(stage: Stage, sizes: Sequence[int]) -> list[Stage]:
    """Undo `stack`."""
    return [stage.take(slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


def each(count: int, matrix: Floats) -> Floats:
    """Give kron(I, matrix), which applies a matrix to each of `count` vectors in turn."""
    return matrix if count == 1 else block_diagonal(*[matrix] * count)


def average(rows: Rows, combination: Floats, among: Floats | None = None) -> Stage:
    """Give the weighted mean of each column of a combination, `among` the rows of a 0/1 one."""
    among = rows.constant if among is None else among
    sums = among[:, 0] @ rows.cross_product
    means, root = sums @ combination / sums[CONSTANT], np.sqrt(sums[CONSTANT])
    scores = Scores(rows, among / root, combination - rows.constant * means)
    return Stage(means, [(scores, np.eye(len(means)) / root)])


def scores_of(
    rows: Rows, instruments: Floats, residuals: Floats, fitted: Floats | None = None, **kind: bool
) -> tuple[Scores, Floats]:
    """Give a `kind` of `Scores` for any instruments, and the derivative of their sums by those."""
    basis = instruments @ orthonormal(rows, instruments)
    coordinates = (rows.factor @ instruments).T @ (rows.factor @ basis)
    return Scores(rows, basis, residuals, fitted, **kind), each(residuals.shape[1], coordinates)


def row_influence(stage: Stage, sample: Matrix) -> Floats:
    """Give each row's influence (n, p) on a stage's values, before its weight."""
    influence = np.zeros((len(sample.weights), len(stage.values)))
    for scores, loadings in stage.loadings.items():
        if not isinstance(scores, Scores) or scores.rows is not sample.rows:
            continue
        instruments, residuals = sample.at(scores.instruments), sample.at(scores.residuals)
        by_instrument = loadings.reshape(-1, instruments.shape[1]).T
        for start in range(0, len(influence), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            slopes = (instruments[rows] @ by_instrument).reshape(*influence[rows].shape, -1)
            influence[rows] += np.einsum("npr,nr->np", slopes, residuals[rows])
    return influence
