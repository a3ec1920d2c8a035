"""Small numerical tools for nuisance models on whitened columns."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.errors import ProxsurrError

_BLOCK_ROWS = 8192  # Keeps the weighted copy in the processor's cache.
_TARGET = 1e-13
_ACCEPTED = 1e-9


def cross(left: Floats, weights: Floats, right: Floats) -> Floats:
    """Give the weighted sum of outer products of two matrices' rows."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for start in range(0, len(weights), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        total += left[rows].T @ (weights[rows, None] * right[rows])
    return total


def ranks(groups: Positions) -> Positions:
    """Give each row's place when the rows are put in order of their group."""
    small = groups.astype(np.min_scalar_type(groups.max()))  # NumPy sorts these in linear time.
    places = np.empty(len(groups), dtype=int)
    places[np.argsort(small, kind="stable")] = np.arange(len(groups))
    return places


def spanned(columns: Floats, weights: Floats) -> Floats:
    """Whiten some columns on training rows, leaving out directions that those rows lack.

    A rare level can fall wholly in the held-out fold. Its rows then get the mean prediction,
    and `Folded.check_support` makes sure that they are few.
    """
    spectrum, axes = np.linalg.eigh(cross(columns, weights, columns))
    present = spectrum > 1e-10 * spectrum[-1]
    return axes[:, present] / np.sqrt(spectrum[present])


def newton(
    equations: Callable[[Floats], Floats],
    jacobian: Callable[[Floats], Floats],
    size: int,
    failure: str,
) -> Floats:
    """Solve equations of order one from zero, halving steps that do not help."""
    solution: Floats = np.zeros(size)
    residual = equations(solution)
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(100):
            distance = np.linalg.norm(residual)
            if distance < _TARGET:
                break
            step = np.linalg.lstsq(jacobian(solution), -residual, rcond=None)[0]
            for length in 0.5 ** np.arange(30 if distance > _ACCEPTED else 1):
                trial = equations(solution + length * step)
                if np.linalg.norm(trial) < distance:
                    solution, residual = solution + length * step, trial
                    break
            else:
                break
    if not np.linalg.norm(residual) < _ACCEPTED:
        raise ProxsurrError(failure)
    return solution


def exponential_balance(
    features: Floats, tests: Floats, weights: Floats, target: Floats, failure: str
) -> Floats:
    """Solve mean(exp(features @ b) * tests) = target."""
    return newton(
        lambda b: (weights * np.exp(features @ b)) @ tests - target,
        lambda b: cross(tests, weights * np.exp(features @ b), features),
        features.shape[1],
        failure,
    )
