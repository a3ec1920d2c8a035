"""An estimator as a chain of stages, and the one chain rule that runs through them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.matrix import BLOCK_ROWS, Matrix
from proxsurr.core.rows import Rows


class Noise:
    """Where a chain ends: a vector of summed scores, whose covariance a sample can estimate."""


@dataclass(frozen=True, eq=False)
class Scores(Noise):
    """The r * m scores of each row x: its weight times kron(x @ residuals, x @ instruments).

    `instruments` is a combination (K, m) and `residuals` one (K, r). `terms` counts the
    coefficients that were fitted to get each residual.
    """

    rows: Rows
    instruments: Floats
    residuals: Floats
    terms: int = 1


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
                total[part] = total.get(part, 0) + derivative
                continue
            for noise, earlier in part.loadings.items():
                total[noise] = total.get(noise, 0) + derivative @ earlier
        return total


def stack(stages: Sequence[Stage]) -> Stage:
    """Put some stages' values one after another."""
    values = np.concatenate([stage.values for stage in stages])
    edges = np.cumsum([len(stage.values) for stage in stages])[:-1]
    places = np.split(np.eye(len(values)), edges, axis=1)
    return Stage(values, list(zip(stages, places, strict=True)))


def each(count: int, matrix: Floats) -> Floats:
    """Give kron(I, matrix), which applies a matrix to each of `count` vectors in turn."""
    return matrix if count == 1 else np.kron(np.eye(count), matrix)


def average(rows: Rows, combination: Floats) -> Stage:
    """Give the weighted mean of each column of a combination."""
    scores = Scores(rows, rows.constant / rows.total_weight, rows.centred(combination))
    return Stage(rows.means @ combination, [(scores, np.eye(combination.shape[1]))])


@dataclass(frozen=True, eq=False)
class HeldOutScores(Noise):
    """Unweighted scores of a fold's rows: kron of `residuals` (n, r) and `instruments` (n, m)."""

    sample: Matrix
    instruments: Floats
    residuals: Floats


def row_influence(stage: Stage, sample: Matrix) -> Floats:
    """Give each row's influence (n, p) on a stage's values, before its weight."""
    influence = np.zeros((len(sample.weights), len(stage.values)))
    for scores, loadings in stage.loadings.items():
        if isinstance(scores, HeldOutScores) and scores.sample is sample:
            instruments, residuals = scores.instruments, scores.residuals
        elif isinstance(scores, Scores) and scores.rows is sample.rows:
            instruments, residuals = sample.at(scores.instruments), sample.at(scores.residuals)
        else:
            continue
        by_instrument = loadings.reshape(-1, instruments.shape[1]).T
        for start in range(0, len(influence), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            slopes = (instruments[rows] @ by_instrument).reshape(*influence[rows].shape, -1)
            influence[rows] += np.einsum("npr,nr->np", slopes, residuals[rows])
    return influence
