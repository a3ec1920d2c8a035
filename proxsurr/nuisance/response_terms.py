"""The default logit of response, which gains each arm's own slopes and squares where they matter.

An arm's regression is straight, so only the weights can make up for an outcome that is curved.
Dummies get no such terms, since no outcome can curve between two values.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.association import FURTHEST, PLAIN_BELOW, VARY_BELOW, association
from proxsurr.core.blocks import Block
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
    numbers = usual.T[~has_two_values(three_values(usual.T))]
    if not (rooms.any() and numbers.size):
        return response
    numbers -= np.average(numbers, axis=1, weights=matrix.weights, keepdims=True)
    numbers /= np.sqrt(np.average(numbers**2, axis=1, weights=matrix.weights, keepdims=True))
    members, room = members.T[rooms > 0], rooms[rooms > 0].min()
    for name, terms in {"slopes": numbers, "squares": np.minimum(numbers**2, FURTHEST**2)}.items():
        lacks = _score_test(response, matrix, terms, members)
        if not len(chosen := _chosen(lacks, len(terms), room)):
            continue
        wider = np.hstack([usual, _by_arm(terms[chosen], members).T])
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


def _by_arm(terms: Floats, members: Floats) -> Floats:
    """Give each of some terms (m, n) in each arm, (m arms, n)."""
    return (terms[:, None] * members).reshape(-1, terms.shape[1])


def _score_test(
    response: FittedResponse, matrix: Matrix, terms: Floats, members: Floats
) -> _ScoreTest:
    """Prepare the logit's score test of any of some terms (m, n), each in every arm."""
    scale = np.sqrt(np.maximum(response.chances * (1 - response.chances), SEPARATED))
    surprise = (response.seen - response.chances) / scale
    given = np.column_stack([scale, surprise]), response.terms, terms.T, members.T
    edges = np.cumsum([1, 1, 1, response.terms.shape[1], len(terms)])
    first = 2 + response.terms.shape[1]
    width = first + len(terms) * len(members)
    rows = matrix.holding(*given)[0].rows.derived(partial(_tested, edges), width, width)
    _, left, own, tried = np.hsplit(np.eye(width), [1, 2, first])
    beyond = residuals(rows, own, tried).reshape(width, len(terms), -1)

    def lacks(which: Positions, below: float) -> bool:
        return association(rows, beyond[:, which].reshape(width, -1), left, below)

    return lacks


def _tested(edges: Positions, block: Block) -> Floats:
    """Give the constant, the surprise, and the scaled terms of the logit and of the test.

    They are made block by block, since each arm's copy of all rows would fill the memory.
    """
    root, scale, surprise, own, terms, members = np.split(block.values, edges)
    scale = scale / root
    return np.vstack([root, surprise, own * scale, _by_arm(terms, members * (scale / root))])
