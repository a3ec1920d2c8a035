"""Solve nonlinear estimating equations."""

from collections.abc import Callable

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.matrix import cross
from proxsurr.errors import ProxsurrError

_TARGET = 1e-13
_ACCEPTED = 1e-9


def newton(
    equations: Callable[[Floats], Floats],
    jacobian: Callable[[Floats], Floats],
    size: int,
    failure: str,
) -> Floats:
    """Solve equations(b) = 0, scaled to order one, from b = 0. Steps that do not help halve."""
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
    """Solve sum(weights * exp(features @ b) * tests) = target, for features and tests (n, k)."""
    return newton(
        lambda b: (weights * np.exp(features @ b)) @ tests - target,
        lambda b: cross(tests, weights * np.exp(features @ b), features),
        features.shape[1],
        failure,
    )
