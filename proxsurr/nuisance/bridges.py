"""The outcome bridge h and the surrogate bridges q, from formulas or from a learner."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from typing import Any, NamedTuple, Protocol

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.influence import HeldOutScores
from proxsurr.core.newton import Evaluation, newton_together
from proxsurr.core.rank import orthonormal
from proxsurr.core.regression import LinearIV
from proxsurr.core.rows import Rows
from proxsurr.core.split import Batch, Linear, Predictor, Split
from proxsurr.core.stage import Noise, Stage, stack
from proxsurr.core.training import Training, Whitening
from proxsurr.errors import ProxsurrError
from proxsurr.nuisance.folded import Fold
from proxsurr.nuisance.learners import checked_values

_NO_LINEAR_SOLUTION = (
    "The surrogate bridge's equations have no solution: on the training rows, the instruments say "
    "nothing about a proxy. Use stronger instruments or fewer folds."
)
_NO_LOG_SOLUTION = (
    "The surrogate bridge's equations have no solution with a log link: positive weights cannot "
    "make the observational sample look like an arm. The proxies may be weak or the overlap poor. "
    'Use surrogate_link="linear" or fewer terms.'
)


@dataclass(frozen=True, eq=False)
class BridgeEquation:
    """The training data of one bridge. For every function g, the bridge should satisfy::

        weights @ (bridge(features) * g(instruments))
            == target_weights @ (target_values * g(target_instruments))

    Attributes
    ----------
    kind : {"outcome", "surrogate"}
        For h, the features are (S, X, W), the instruments are (S, X, Z), and the target rows are
        the same rows with Y as their value. For q, W and Z swap places, and the target rows are
        the experiment's, with one column of balancing weights for each arm.
    features, instruments : numpy.ndarray
        The formula's design columns on observational rows, without an intercept.
    weights, target_weights : numpy.ndarray
        Sampling weights that add up to one.
    target_instruments, target_values : numpy.ndarray
        Two-dimensional, with one row for each target row.
    folds, target_folds : numpy.ndarray
        Labels 0, 1 and 2 for tuning by cross-validation, with clusters kept whole.
    seed : int
        For any randomness in the learner.
    """  # noqa: D400

    kind: str
    features: Floats
    instruments: Floats
    weights: Floats
    folds: Positions
    target_instruments: Floats
    target_values: Floats
    target_weights: Floats
    target_folds: Positions
    seed: int


class BridgeLearner(Protocol):
    """What ``fit_crossfit(bridges=...)`` needs. Each bridge of each fold gets its own copy."""

    def fit(self, equation: BridgeEquation) -> Any:
        """Solve the equation, keeping the solution on this object."""

    def predict(self, features: Floats) -> Floats:
        """Evaluate the bridge, with one column for each column of ``target_values``."""


class LearnedBridge:
    """A fitted copy of a `BridgeLearner`, whose predictions are checked."""

    def __init__(self, learner: BridgeLearner, equation: BridgeEquation) -> None:
        self._learner, self._width = copy.deepcopy(learner), equation.target_values.shape[1]
        self._learner.fit(equation)

    def predict(self, features: Floats) -> Floats:
        """Evaluate the bridge."""
        shapes = [(len(features), self._width), *([(len(features),)] if self._width == 1 else [])]
        return checked_values(self._learner.predict(features), shapes, type(self._learner).__name__)

    def first(self, features: Floats) -> Floats:
        """Evaluate a bridge with one column, as h is."""
        return self.predict(features)[:, 0]


def outcome_bridge(rows: Rows, terms: Floats, tests: Floats, outcome: Floats) -> Stage:
    """Fit h by 2SLS: its coefficients on whitened `terms` (K, k), the constant first."""
    seen = orthonormal(rows, terms)
    solver = LinearIV(rows, terms @ seen, tests @ orthonormal(rows, tests))
    coefficients = seen @ solver.coefficients(rows.centred(outcome))
    coefficients[0] += rows.means @ outcome / terms[0, 0]
    scores = HeldOutScores(rows.label, solver.basis, outcome - terms @ coefficients)
    return Stage(coefficients[:, 0], [(scores, seen @ solver.bread)])


class SurrogateEquations:
    """The equations of each arm's q: that q-weighted means of `tests` (K, b) hit `targets`.

    The index is x = terms @ P @ c, with P (a, b) the regression of the tests on the `terms`
    (K, a). With more terms than tests, the linear link so gives the solution of least norm.
    `targets` (b, arms) holds each test's mean under each arm.
    """

    def __init__(self, train: Training, terms: Floats, tests: Floats, targets: Floats) -> None:
        self.train, rows = train, train.rows
        self.seen = orthonormal(rows, tests)
        self.terms, self.tests = terms @ orthonormal(rows, terms), tests @ self.seen
        self.projection = (rows.factor @ self.terms).T @ (rows.factor @ self.tests)
        self.features, self.wanted = self.terms @ self.projection, self.seen.T @ targets


@dataclass(frozen=True, eq=False)
class Exponential:
    """The predictor that is the exponential of a combination (K, m)."""

    combination: Floats

    def __call__(self, batch: Batch) -> Floats:
        """Give its values (m, n)."""
        return np.exp(self.combination.T @ batch.values)


class SurrogateBridges(NamedTuple):
    """Each arm's q, 1 + x or exp(x), whose `solution` is (b, arms).

    With `root` (r, K) a root of a cross-product, the training mean of q times a combination u is
    (root @ u)' `weighted`[:, arm]. That of q's slope times u v is (root @ u)' `slopes`[arm] root v.
    """

    equations: SurrogateEquations
    solution: Floats
    predict: Predictor
    root: Floats
    weighted: Floats
    slopes: Sequence[Floats]

    def represented(self, outcomes: Floats) -> Floats:
        """Give the q-weighted training means (m, arms) of a combination (K, m)."""
        return (self.root @ outcomes).T @ self.weighted

    def means(self, outcomes: Floats, targets: Callable[[Floats, int], Stage]) -> Stage:
        """Give each arm's `represented` outcomes in turn, with the error of q.

        `targets` gives the stage of one arm's means of any combinations (b, m) of the tests.
        """
        equations, values, stages = self.equations, self.represented(outcomes), []
        rows, projection = equations.train.rows, equations.projection
        scores, constant = partial(HeldOutScores, rows.label), rows.constant
        for arm, solution in enumerate(self.solution.T):
            sloped = self.slopes[arm] @ (self.root @ equations.terms)
            jacobian, by_index = (
                (self.root @ own).T @ sloped for own in (equations.tests, outcomes)
            )
            by_target = by_index @ projection @ np.linalg.pinv(jacobian @ projection, 1e-13)
            # P is estimated too. This residual vanishes with as many terms as tests.
            unexplained = (equations.tests - equations.features) @ solution[:, None]
            inputs: list[tuple[Stage | Noise, Floats]] = [
                (scores(constant, constant), by_target @ equations.wanted[:, [arm]]),
                (scores(equations.tests, constant, ("q", arm)), -by_target),
                (scores(equations.terms, unexplained), by_index - by_target @ jacobian),
                (targets(equations.seen @ by_target.T, arm), np.eye(len(by_target))),
            ]
            stages.append(Stage(values[:, arm], inputs))
        return stack(stages)


def linear_bridges(equations: SurrogateEquations, fold: Fold) -> SurrogateBridges:
    """Solve one fold's equations for q = 1 + x."""
    rows, jacobian = equations.train.rows, equations.projection.T @ equations.projection
    gap = equations.wanted - (rows.means @ equations.tests)[:, None]
    solution = np.linalg.pinv(jacobian, 1e-13) @ gap
    if not np.allclose(jacobian @ solution, gap, atol=1e-5):
        raise ProxsurrError(fold.message(_NO_LINEAR_SOLUTION))
    q, slopes = rows.constant + equations.features @ solution, [np.eye(len(rows.factor))]
    found = Linear(q), rows.factor, rows.factor @ q, slopes * gap.shape[1]
    return SurrogateBridges(equations, solution, *found)


def log_bridges(
    split: Split, by_fold: Sequence[SurrogateEquations], folds: Sequence[Fold]
) -> list[SurrogateBridges]:
    """Solve every fold's equations for q = exp(x), with one pass a step."""
    whitening, arms = by_fold[0].train.whitening, by_fold[0].wanted.shape[1]
    root, systems = whitening.back, list(product(zip(by_fold, folds, strict=True), range(arms)))

    def evaluate(trials: dict[int, Floats]) -> list[Evaluation]:
        chosen = [(*systems[number], solution) for number, solution in trials.items()]
        indices = [(own.train.left_out, own.features @ c) for (own, _), _, c in chosen]
        found: list[Evaluation] = []
        tilted = split.total(partial(_tilted_products, whitening, indices))
        for ((own, _), arm, _), total in zip(chosen, tilted, strict=True):
            mean = total / own.train.weight
            tested = (root @ own.tests).T @ mean
            gap = tested @ root[:, CONSTANT] - own.wanted[:, arm]
            found.append((gap, tested @ (root @ own.features), mean))
        return found

    starts = [np.zeros(len(own.wanted)) for (own, _), _ in systems]
    failures = [fold.message(_NO_LOG_SOLUTION) for (_, fold), _ in systems]
    solved, bridges = iter(newton_together(evaluate, starts, failures)), []
    for own in by_fold:
        solutions, last = zip(*islice(solved, arms), strict=True)
        solution, slopes = np.column_stack(solutions), np.array([found[2] for found in last])
        q, weighted = Exponential(own.features @ solution), (slopes @ root[:, CONSTANT]).T
        bridges.append(SurrogateBridges(own, solution, q, root, weighted, list(slopes)))
    return bridges


def _tilted_products(
    whitening: Whitening, indices: list[tuple[int, Floats]], batch: Batch
) -> list[Floats]:
    """Give the whitened products outside each fold, weighted by the exponential of its index."""
    columns, products = whitening.columns(batch), []
    with np.errstate(over="ignore", invalid="ignore"):
        for fold, index in indices:
            weights = np.where(batch.folds == fold, 0, batch.weights * np.exp(index @ batch.values))
            tilted = columns * np.sqrt(weights)
            products.append(tilted @ tilted.T)
    return products
