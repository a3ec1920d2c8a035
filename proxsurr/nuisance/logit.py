"""A weighted multinomial logit, which statsmodels lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Positions, inner
from proxsurr.core.newton import Evaluation, newton_together
from proxsurr.core.rank import orthonormal
from proxsurr.core.split import Batch, Split
from proxsurr.core.stage import each
from proxsurr.core.training import NO_FOLD, Training
from proxsurr.nuisance.folded import Fold

_FAILURE = "The propensity logit did not converge. Use fewer terms, or known probabilities."
# Where training rows are separated the solution depends on the start, so small ones start at zero.
_POOLED_FROM = 20_000
_NEAR_ENOUGH = 0.03
# If a few rows in a tail are separated, the coefficients run off while the other chances settle.
_SEPARATED = 2e-4


class Logit:
    """The solution of sum(weights * kron(chosen - p, terms)) = 0, over the treated arms.

    `terms` (n, k) are orthonormal, and `bread` is the inverse of the information matrix.
    """

    def __init__(
        self, terms: Floats, arm: Positions, weights: Floats, arms: int, failure: str
    ) -> None:
        sums = partial(_sums, terms.T, _chosen(arm, arms), weights)
        start = np.zeros((arms - 1) * terms.shape[1])
        ((self.coefficients, (_, information)),) = newton_together(
            lambda trials: [sums(trials[0])], [start], [failure]
        )
        self.bread = _bread(information)

    def probabilities(self, terms: Floats) -> Floats:
        """Give each row's chance of each arm, (n, arms)."""
        return _softmax(self.coefficients.reshape(-1, terms.shape[1]) @ terms.T).T


@dataclass(frozen=True, eq=False)
class Softmax:
    """The predictor of the chances whose log odds are a combination (K, arms - 1)."""

    combination: Floats

    def __call__(self, batch: Batch) -> Floats:
        """Give the chances (arms, n)."""
        return _softmax(self.combination.T @ batch.values)


class FoldLogit(NamedTuple):
    """A fold's `chances`, and the `bread` of its coefficients on the whole sample's terms."""

    chances: Softmax
    bread: Floats


def pooled_start(split: Split, terms: Floats, arms: int) -> Floats:
    """Give coefficients on whitened `terms` (K, k) that are near every fold's."""
    start = np.zeros((arms - 1) * terms.shape[1])
    if split.rows.nobs < _POOLED_FROM:
        return start

    def evaluate(trials: dict[int, Floats]) -> list[Evaluation]:
        sums = split.total(partial(_training_sums, terms, arms, [(NO_FOLD, trials[0])]))
        return [[part[0] / sums[2] for part in sums[:2]]]

    return newton_together(evaluate, [start], [_FAILURE], _NEAR_ENOUGH, _SEPARATED)[0][0]


def fit_logits(
    split: Split, terms: Floats, start: Floats, folds: Sequence[Fold], trains: Sequence[Training]
) -> list[FoldLogit]:
    """Fit each fold's logit on the directions that its training rows have, one pass a step."""
    arms = len(trains[0].shares)
    bases = [each(arms - 1, orthonormal(train.rows, terms)) for train in trains]

    def evaluate(trials: dict[int, Floats]) -> list[Evaluation]:
        points = [(trains[i].left_out, bases[i] @ own) for i, own in trials.items()]
        scores, informations, _ = split.total(partial(_training_sums, terms, arms, points))
        return [
            [bases[i].T @ part / trains[i].weight for part in (score, information @ bases[i])]
            for i, score, information in zip(trials, scores, informations, strict=True)
        ]

    starts = [np.linalg.lstsq(basis, start, rcond=None)[0] for basis in bases]
    failures = [fold.message(_FAILURE) for fold in folds]
    solved = newton_together(evaluate, starts, failures, accepted=_SEPARATED)
    return [
        FoldLogit(
            Softmax(terms @ (basis @ solution).reshape(arms - 1, -1).T),
            basis @ _bread(information) @ basis.T,
        )
        for basis, (solution, (_, information)) in zip(bases, solved, strict=True)
    ]


def _training_sums(
    combination: Floats, arms: int, points: list[tuple[int, Floats]], batch: Batch
) -> list[Floats]:
    """Give the `_sums` outside each fold at its coefficients, and the weight of all rows."""
    terms, chosen = combination.T @ batch.values, _chosen(batch.arms, arms)
    found = [_sums(terms, chosen, batch.training_weights(fold), own) for fold, own in points]
    return [*map(np.array, zip(*found, strict=True)), batch.weights.sum()]


def _sums(terms: Floats, chosen: Floats, weights: Floats, coefficients: Floats) -> Evaluation:
    """Give minus the score, and the information, from terms (k, n) and the treated arms' rows."""
    chances = _softmax(coefficients.reshape(len(chosen), -1) @ terms)[1:]
    weighted, size = chances * weights, len(terms)
    information = np.empty((len(chosen), size, len(chosen), size))
    for a, b in combinations_with_replacement(range(len(chosen)), 2):
        curvature = weighted[a] * (int(a == b) - chances[b])
        information[a, :, b] = information[b, :, a] = inner(terms * curvature, terms)
    score = inner(weighted - chosen * weights, terms)
    return score.ravel(), information.reshape(score.size, -1)


def _chosen(arm: Positions, arms: int) -> Floats:
    return (np.arange(1, arms)[:, None] == arm).astype(float)


def _softmax(index: Floats) -> Floats:
    odds = np.ones((1 + len(index), index.shape[1]))
    np.exp(np.minimum(index, 700), out=odds[1:])
    odds /= odds.sum(axis=0)
    return odds


def _bread(information: Floats) -> Floats:
    return np.linalg.pinv(information, 1e-8, hermitian=True)
