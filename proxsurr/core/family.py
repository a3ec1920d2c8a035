"""Bridges g(H'b) with an inverse link g, which the linear solver gets in linearised form."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from proxsurr.core.arrays import Floats, Positions, inner
from proxsurr.core.blocks import CONSTANT, Block
from proxsurr.core.rank import orthonormal
from proxsurr.core.rows import Rows
from proxsurr.errors import ProxsurrError, listing

GAUSSIAN, BINOMIAL = "gaussian", "binomial"

_LARGEST_LOG = 150.0  # Keeps a trial step's squares finite.
_FLATTEST = 1e-12
_MOST_STEPS, _MOST_HALVINGS = 100, 25
_CONVERGED, _SINGULAR = 1e-9, 1e-10


class Family(NamedTuple):
    """The inverse link `mean`, its `slope` as a function of the mean, and the outcome's range."""

    link_name: str
    mean: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    link: Callable[[Floats], Floats]
    high: float

    def linearised(self, index: Floats) -> tuple[Floats, Floats]:
        """Give the slope and intercept of g's tangent at each value of the linear index."""
        means = self.mean(index)
        slopes = np.maximum(self.slope(means), _FLATTEST * max(means.mean(), _FLATTEST))
        return slopes, means - slopes * index


def _expit(index: Floats) -> Floats:
    return scipy.special.expit(index)


def _logit(means: Floats) -> Floats:
    return scipy.special.logit(means)


def _bernoulli_variance(means: Floats) -> Floats:
    return means * (1 - means)


def _exp(index: Floats) -> Floats:
    return np.exp(np.minimum(index, _LARGEST_LOG))


NONLINEAR = {
    BINOMIAL: Family("logit", _expit, _bernoulli_variance, _logit, 1.0),
    "poisson": Family("log", _exp, np.positive, np.log, np.inf),
}
FAMILIES = (GAUSSIAN, *NONLINEAR)


def working_rows(
    rows: Rows, name: str, terms: Floats, instruments: Floats, outcome: Positions
) -> Rows:
    """Solve sum(instruments * (Y - g(terms @ b))) = 0, and give the rows of the last Newton step.

    Those are weighted by g' and have the working outcome H'b + (Y - g) / g', so linear IV on them
    has the same solution, scores and Jacobian. `terms` (K, k) and `instruments` (K, m) have full
    rank. With spare instruments, the sum is minimised as in 2SLS.
    """
    check_range(rows, name, outcome)
    family = NONLINEAR[name]
    root = np.sqrt(rows.total_weight)
    terms, instruments = (part @ orthonormal(rows, part) * root for part in (terms, instruments))
    index = _solve(rows, name, terms, instruments, outcome[0])
    mean = float(rows.means[outcome[0]]) if family.link_name == "log" else None
    working = partial(_working, family, index, outcome[0])
    return rows.mapped(working, log_link_mean=mean, bounded=family.high == 1)


def check_range(rows: Rows, name: str, outcome: Positions) -> None:
    """Refuse an outcome that a family cannot have."""
    most, (low, high) = NONLINEAR[name].high, rows.extremes(outcome)[:, 0]
    if low < 0 or high > most * (1 + 1e-12):
        needs = "between 0 and 1" if most == 1 else "of at least 0"
        raise ProxsurrError(
            f"family={name!r} needs an outcome {needs}, but {listing(rows.named(outcome))} of "
            f"{rows.label} runs from {low:.4g} to {high:.4g}. Rescale it, or choose another family."
        )


def tangent_columns(name: str, columns: Positions, coefficients: Floats, block: Block) -> Floats:
    """Give g' times some columns, and then the offset that makes their index g's value."""
    terms, root = block.values[columns], block.values[CONSTANT]
    slopes, intercepts = NONLINEAR[name].linearised(coefficients @ terms / root)
    return np.vstack([terms * slopes, intercepts * root])


def _solve(rows: Rows, name: str, terms: Floats, instruments: Floats, outcome: int) -> Floats:
    """Give the index (K,) by Gauss and Newton's method. The bases have a mean square of one."""
    family, size = NONLINEAR[name], terms.shape[1]

    def equations(coefficients: Floats) -> tuple[Floats, Floats]:
        statistic = partial(_sums, family, terms.T, instruments.T, outcome, coefficients)
        sums = rows.total(statistic, np.zeros((instruments.shape[1], 1 + size)))
        return sums[:, 0], sums[:, 1:]

    coefficients = family.link(rows.means[outcome]) * (rows.means @ terms)
    moments, jacobian = equations(coefficients)
    scale, step = np.linalg.norm(jacobian, 2), np.ones(size)
    for _ in range(_MOST_STEPS):
        if np.linalg.svd(jacobian, compute_uv=False)[-1] < _SINGULAR * scale:
            break
        step = np.linalg.lstsq(jacobian, moments, rcond=None)[0]
        if np.linalg.norm(step) < _CONVERGED:
            return terms @ (coefficients + step)
        for length in 0.5 ** np.arange(_MOST_HALVINGS) / max(float(np.linalg.norm(step)), 1):
            trial = equations(coefficients + length * step)
            if np.linalg.norm(trial[0]) <= np.linalg.norm(moments) * (1 + 1e-12):
                break
        else:
            break
        coefficients, (moments, jacobian) = coefficients + length * step, trial
    raise _no_solution(rows, name, terms @ step, not np.array_equal(instruments, terms))


def _no_solution(rows: Rows, name: str, step: Floats, proximal: bool) -> ProxsurrError:
    sizes = np.abs(step) * rows.deviations
    names = listing(rows.named(np.argsort(-sizes)[: np.sum(sizes > sizes.max() / 4)]), 3)
    cause = "That is"
    if proximal:
        cause = "The instruments are too weak, the proxies too noisy for this family, or there is"
    return ProxsurrError(
        f"In {rows.label}, the {name} bridge has no solution: the coefficient of {names} runs off "
        f"to infinity. {cause} separation: the term predicts the outcome perfectly in some rows, "
        "as a level does in which it is always 0. Merge or drop the term, or use the linear bridge."
    )


def _sums(
    family: Family,
    terms: Floats,
    instruments: Floats,
    outcome: int,
    coefficients: Floats,
    block: Block,
) -> Floats:
    """Give the moments (m,) beside minus their Jacobian (m, k)."""
    values, root = block.values, block.values[CONSTANT]
    regressors = terms @ values
    means = family.mean(coefficients @ regressors / root)
    columns = np.vstack([values[outcome] - means * root, regressors * family.slope(means)])
    return inner(instruments @ values, columns)


def _working(family: Family, index: Floats, outcome: int, block: Block) -> Floats:
    values, root = block.values.copy(), block.values[CONSTANT]
    slopes, intercepts = family.linearised(index @ values / root)
    values[outcome] = (values[outcome] - intercepts * root) / slopes
    return values * np.sqrt(slopes)
