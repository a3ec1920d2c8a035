"""Solve nonlinear estimating equations."""

from collections.abc import Callable, Generator, Sequence

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.matrix import cross
from proxsurr.errors import ProxsurrError

_TARGET = 1e-13
_ACCEPTED = 1e-9
_LAST_STEP = 1e-10  # A step this short leaves an error of its square, so it needs no check.

Evaluation = Sequence[Floats]  # The equations' values, their Jacobian, and anything else.


def newton(
    equations: Callable[[Floats], Floats],
    jacobian: Callable[[Floats], Floats],
    size: int,
    failure: str,
) -> Floats:
    """Solve equations(b) = 0, scaled to order one, from b = 0."""
    ((solution, _),) = newton_together(
        lambda trials: [(equations(trials[0]), jacobian(trials[0]))], [np.zeros(size)], [failure]
    )
    return solution


def newton_together(
    evaluate: Callable[[dict[int, Floats]], Sequence[Evaluation]],
    starts: Sequence[Floats],
    failures: Sequence[str],
    last_step: float = _LAST_STEP,
    accepted: float = _ACCEPTED,
) -> list[tuple[Floats, Evaluation]]:
    """Solve some systems, with one call a step to `evaluate` those still open, by their number.

    Each solution comes with its last evaluation, which was made at most `last_step` from it.
    Where the steps stall, equations that are off by less than `accepted` count as solved.
    """
    solvers = [_steps(*pair, last_step, accepted) for pair in zip(starts, failures, strict=True)]
    trials, solved = dict(enumerate(map(next, solvers))), {}
    with np.errstate(over="ignore", invalid="ignore"):
        while trials:
            for number, found in zip(list(trials), evaluate(trials), strict=True):
                try:
                    trials[number] = solvers[number].send(found)
                except StopIteration as end:
                    solved[number] = end.value
                    del trials[number]
    return [solved[number] for number in range(len(solvers))]


def _steps(
    solution: Floats, failure: str, last_step: float, accepted: float
) -> Generator[Floats, Evaluation, tuple[Floats, Evaluation]]:
    """Yield each point to evaluate. Steps that do not help halve."""
    found = yield solution
    for _ in range(100):
        distance = np.linalg.norm(found[0])
        if distance < _TARGET:
            break
        step = np.linalg.lstsq(found[1], -found[0], rcond=None)[0]
        if max(distance, np.linalg.norm(step)) < last_step:
            return solution + step, found
        for length in 0.5 ** np.arange(30 if distance > _ACCEPTED else 1):
            trial = yield solution + length * step
            if np.linalg.norm(trial[0]) < distance:
                solution, found = solution + length * step, trial
                break
        else:
            break
    if not np.linalg.norm(found[0]) < accepted:
        raise ProxsurrError(failure)
    return solution, found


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
