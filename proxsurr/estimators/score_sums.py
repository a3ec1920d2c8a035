"""From the held-out rows' scores to a stage, whose variance takes one more pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, inner
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.meat import Meat, Source
from proxsurr.core.rows import Rows, each_added, triangle
from proxsurr.core.split import Batch, HeldOut, Outputs, Predictions, ranks
from proxsurr.core.stage import Stage, scores_of
from proxsurr.core.training import Summed


class Influence(NamedTuple):
    """Some rows' `scores`, whose means are the estimates, and their `total` influence (p, n).

    The main part of that is `weights` (arms, n) times a `residual` (n,) from the `fitted` value.
    The correction reads from that part which rows an arm's mean rests on.
    """

    scores: Floats
    total: Floats
    weights: Floats
    residual: Floats
    fitted: Floats

    def columns(self, loadings: Floats) -> Floats:
        """Give the constant, the main part's factors and the rest, for loadings (p, arms)."""
        rest = self.total - loadings @ (self.weights * self.residual)
        return np.vstack(
            [np.ones(len(self.fitted)), self.weights, self.residual, self.fitted, rest]
        )


OfOutputs = Callable[[Batch, Outputs], Influence]


class ScoreSums(NamedTuple):
    """One pass over a sample's held-out rows, with weights that add up to one.

    `rows` has `Influence.columns`. `scores` and `centres` are the means of the scores and of the
    totals. With each arm's weights, `weighted` (K, arms) has the design's means, and `squares`
    the sum of those weights' squares.
    """

    held: HeldOut
    influence: OfOutputs
    loadings: Floats
    rows: Rows
    scores: Floats
    centres: Floats
    weighted: Floats
    squares: Floats
    clipped: int

    @classmethod
    def of(cls, held: HeldOut, influence: OfOutputs, loadings: Floats) -> ScoreSums:
        """Pass over a sample. `loadings` (p, arms) map the arms' means to the values."""
        given = Predictions(held.models), influence, loadings
        root, product, *sums, squares, clipped = held.split.reduce(partial(_sums, *given), _merged)
        mapped, weight = held.split.mapped(partial(_columns, *given), len(product)), product[0, 0]
        factored = root.shape[1]
        root = np.pad(root, ((0, factored - len(root)), (0, len(product) - factored)))
        shape = mapped.label, mapped.names, factored, mapped.nobs
        rows = Summed(*shape, mapped.parts, mapped.cluster_labels, product=product, root=root)
        scores, centres, weighted = (own / weight for own in sums)
        found = scores, centres, weighted, squares / weight**2, int(clipped)
        return cls(held, influence, loadings, rows, *found)

    def by_row(self, values: slice) -> tuple[Outputs, Floats]:
        """Give the rows' outputs, and their weighted influence (values, n) on some values."""
        found = self.held.split.gather(
            partial(_with_total, Predictions(self.held.models), self.influence, values)
        )
        shares = found["weight"] / self.rows.total_weight
        return found, (found["total"] - self.centres[values]).T * shares


def with_influence(values: Floats, samples: Sequence[ScoreSums]) -> Stage:
    """Make a stage of some values (p,) from the influence of each sample's held-out rows."""
    stage = Stage(values)
    for sums in samples:
        rows, end = sums.rows, sums.rows.factored
        *main, rest = np.hsplit(np.eye(len(rows.names)), [CONSTANT + 1, end, end + 1, end + 2])[1:]
        scores, derivative = scores_of(rows, *main, held_out=True)
        stage = stage.after(scores, sums.loadings @ derivative / rows.total_weight)
        rest = rest - rows.constant * sums.centres
        scores, derivative = scores_of(rows, rows.constant, rest, held_out=True)
        stage = stage.after(scores, derivative / rows.total_weight)
    return stage


def with_hidden(stage: Stage, rows: Rows, covariance: Floats, loadings: Floats) -> Stage:
    """Add errors (m,) that no row of a sample shows, on which the values have `loadings` (p, m)."""
    if not covariance.any():
        return stage
    source = Source(rows.label, len(covariance), rows.nobs, 0, None)
    return stage.after(Meat(covariance, [source]), loadings)


def _sums(
    models: Predictions, influence: OfOutputs, loadings: Floats, batch: Batch
) -> Sequence[Floats]:
    batch, outputs = models.by_fold(batch)
    found, weights = influence(batch, outputs), batch.weights
    columns, by_arm = found.columns(loadings) * np.sqrt(weights), found.weights * weights
    return [
        triangle([columns[: 1 + len(by_arm)].T]),  # The arms' weights can be nearly collinear.
        inner(columns, columns),
        inner(found.scores, weights),
        inner(found.total, weights),
        inner(batch.values, by_arm),
        np.sum(by_arm**2, axis=1),
        np.sum(outputs.get("clipped", 0)),
    ]


def _merged(parts: list[Sequence[Floats]]) -> Sequence[Floats]:
    return [triangle([part[0] for part in parts]), *each_added([part[1:] for part in parts])]


def _columns(models: Predictions, influence: OfOutputs, loadings: Floats, batch: Batch) -> Floats:
    return influence(*models.by_fold(batch)).columns(loadings).take(ranks(batch.folds), axis=1)


def _with_total(models: Predictions, influence: OfOutputs, values: slice, batch: Batch) -> Outputs:
    found = models(batch)
    return found | {"total": influence(batch, found).total[values], "weight": batch.weights}
