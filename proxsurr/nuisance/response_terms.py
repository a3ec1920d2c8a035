"""The default logit of response, which gains each arm's own slopes and squares where they matter.

An arm's regression is straight, so only the weights can make up for an outcome that is curved.
Dummies get no such terms, since no outcome can curve between two values.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.association import FURTHEST, PLAIN_BELOW, VARY_BELOW, association
from proxsurr.core.events import has_two_values, three_values
from proxsurr.core.matrix import Matrix
from proxsurr.core.regression import residuals
from proxsurr.nuisance.fitted_response import SEPARATED, FittedResponse

_ROWS_PER_TERM = 10  # Of the seen and of the unseen, in an arm.

_ScoreTest = Callable[[Positions, float], bool]  # Whether some terms are lacking, at a level.


def default_logit(matrix: Matrix, usual: Floats, seen: Mask, arm: Positions) -> FittedResponse:
    """Fit the `usual` terms (n, k), and then try their numbers' slopes and squares by arm."""
    response, members = FittedResponse.of_logit(matrix, usual, seen), np.eye(arm.max() + 1)[arm]
    rooms = np.minimum(seen @ members, ~seen @ members).astype(int) // _ROWS_PER_TERM
    numbers = usual[:, ~has_two_values(three_values(usual.T))]
    if not (rooms.any() and numbers.size):
        return response
    numbers = numbers - np.average(numbers, axis=0, weights=matrix.weights)
    numbers /= np.sqrt(np.average(numbers**2, axis=0, weights=matrix.weights))
    members, room = members[:, rooms > 0], rooms[rooms > 0].min()
    for name, terms in {"slopes": numbers, "squares": np.minimum(numbers**2, FURTHEST**2)}.items():
        by_arm = terms[:, :, None] * members[:, None]
        lacks = _score_test(response, matrix, by_arm)
        if not len(chosen := _chosen(lacks, terms.shape[1], room)):
            continue
        wider = np.hstack([usual, by_arm[:, chosen].reshape(len(usual), -1)])
        richer = FittedResponse.of_logit(matrix, wider, seen)
        # Terms that may be mere noise should not get a fit refused.
        if not richer.hopeless.any() or lacks(chosen, PLAIN_BELOW):
            usual, response = wider, replace(richer, added=(*response.added, name))
    return response


def _chosen(lacks: _ScoreTest, count: int, room: int) -> Positions:
    """Take all of so many terms if there is `room` and they matter, or else the clearest ones."""
    every = np.arange(count)
    if count <= room and lacks(every, VARY_BELOW):
        return every
    chosen, level = every, VARY_BELOW / count
    while True:
        chosen = chosen[[lacks(own, level) for own in chosen[:, None]]]
        if len(chosen) <= room:
            return chosen
        level /= 10


def _score_test(response: FittedResponse, matrix: Matrix, by_arm: Floats) -> _ScoreTest:
    """Prepare the logit's score test of any of m terms, each in every arm (n, m, arms)."""
    scale = np.sqrt(np.maximum(response.chances * (1 - response.chances), SEPARATED))[:, None]
    surprise = (response.seen - response.chances)[:, None] / scale
    columns = response.terms * scale, by_arm.reshape(len(scale), -1) * scale, surprise
    held, (own, tried, left) = matrix.holding(*columns)
    beyond = residuals(held.rows, own, tried).reshape(len(tried), *by_arm.shape[1:])

    def lacks(which: Positions, below: float) -> bool:
        return association(held.rows, beyond[:, which].reshape(len(beyond), -1), left, below)

    return lacks
