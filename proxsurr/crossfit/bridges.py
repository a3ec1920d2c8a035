"""The outcome bridge h and the surrogate bridges q, from formulas or from a learner."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.crossfit.learners import checked_values
from proxsurr.crossfit.solvers import cross, exponential_balance, spanned
from proxsurr.errors import ProxsurrError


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


class OutcomeBridge:
    """The linear h by two-stage least squares, on whitened columns."""

    def __init__(
        self, terms: Floats, instruments: Floats, outcome: Floats, weights: Floats
    ) -> None:
        basis = spanned(instruments, weights)
        jacobian = basis.T @ cross(instruments, weights, terms)
        self._bread = np.linalg.pinv(jacobian, 1e-9) @ basis.T
        self._mean = weights @ outcome
        self._coefficients = self._bread @ ((weights * (outcome - self._mean)) @ instruments)

    def predict(self, terms: Floats) -> Floats:
        """Evaluate the bridge, as one column."""
        return (self._mean + terms @ self._coefficients)[:, None]

    def correction(self, slopes: Floats, instruments: Floats, residual: Floats) -> Floats:
        """Give rows' influence through h, on estimates with these slopes in its coefficients."""
        return instruments @ (slopes @ self._bread).T * residual[:, None]


class SurrogateBridges:
    """Each arm's q, linear or log-linear, such that q-weighted means of `tests` hit `targets`.

    With more terms than tests, the index is confined to the tests' projection on the terms. For
    the linear link that is the solution of least norm.
    """

    def __init__(
        self, terms: Floats, tests: Floats, weights: Floats, targets: Floats, link: str
    ) -> None:
        self._terms, self._tests, self._weights = terms, tests, weights
        self._targets, self._log = targets, link == "log"
        basis = spanned(terms, weights)
        self._inverse_gram = basis @ basis.T
        self._test_basis = basis if tests is terms else spanned(tests, weights)
        related = cross(terms, weights, tests) @ self._test_basis
        self._projection = self._inverse_gram @ related
        wanted = self._test_basis.T @ targets
        if self._log:
            failure = (
                "The surrogate bridge's equations have no solution with a log link: positive "
                "weights cannot make the observational sample look like an arm. The proxies may be "
                'weak or the overlap poor. Use surrogate_link="linear" or fewer terms.'
            )
            columns = terms @ self._projection, tests @ self._test_basis, weights
            self._index = np.column_stack(
                [exponential_balance(*columns, t, failure) for t in wanted.T]
            )
            return
        jacobian = related.T @ self._projection
        gap = wanted - (weights @ tests @ self._test_basis)[:, None]
        self._index = np.linalg.lstsq(jacobian, gap, rcond=1e-13)[0]
        if not np.allclose(jacobian @ self._index, gap, atol=1e-5):
            raise ProxsurrError(
                "The surrogate bridge's equations have no solution: on the training rows, the "
                "instruments say nothing about a proxy. Use stronger instruments or fewer folds."
            )

    def predict(self, terms: Floats) -> Floats:
        """Evaluate each arm's bridge."""
        index = terms @ (self._projection @ self._index)
        return np.exp(index) if self._log else 1 + index

    def correction(self, trained: Floats, terms: Floats, tests: Floats) -> tuple[Floats, Floats]:
        """Carry q's error into the q-weighted mean of an outcome with training values `trained`.

        Returns the influence of held-out observational rows, and for each arm the combination of
        the tests whose estimated target passes on the experiment's error.
        """
        weights, values = self._weights, self.predict(terms)
        derivatives = (
            self.predict(self._terms) if self._log else np.ones((len(weights), values.shape[1]))
        )
        influence, combinations = [], []
        for arm, index in enumerate(self._index.T):
            slope = (weights * derivatives[:, arm] * trained) @ self._terms
            jacobian = self._test_basis.T @ cross(
                self._tests, weights * derivatives[:, arm], self._terms
            )
            dual = np.linalg.lstsq(
                (jacobian @ self._projection).T, slope @ self._projection, rcond=1e-13
            )[0]
            combination = self._test_basis @ dual
            imbalance = values[:, arm] * (tests @ combination) - self._targets[:, arm] @ combination
            # The projection is estimated too; this term vanishes with as many terms as tests.
            unexplained = tests @ (self._test_basis @ index) - terms @ (self._projection @ index)
            leverage = terms @ (self._inverse_gram @ (slope - dual @ jacobian))
            influence.append(leverage * unexplained - imbalance)
            combinations.append(combination)
        return np.column_stack(influence), np.column_stack(combinations)
