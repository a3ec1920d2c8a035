"""Nonparametric bridges by Nystrom features."""

from numbers import Real
from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.matrix import Matrix, cross
from proxsurr.core.rank import orthonormal
from proxsurr.errors import ProxsurrError, check_count
from proxsurr.nuisance.bridges import BridgeEquation

_PENALTIES = 10.0 ** np.arange(-7, 1.1, 0.5)
_TEST_RIDGE = 1e-4
_LINEAR_RIDGE = 1e-8  # Settles a term that is constant in the rows at hand, and moves no other.
_SMOOTHNESS = 0.1


class KernelBridge:
    """Regularised nonparametric bridges, for ``fit_crossfit(bridges=...)``.

    Each bridge is its formula's linear terms, unpenalised, plus a Gaussian-kernel function of
    them, approximated by Nystrom features. Memory is linear in the rows.

    Parameters
    ----------
    n_components : int
        The number of Nystrom features.
    gamma : float, optional
        The kernel is ``exp(-gamma * distance**2)`` on standardised columns. The default is 0.1
        over the number of columns.
    penalty : float, optional
        The weight on the function's squared norm. By default it is chosen, within each training
        set, to minimise the held-out violation of the bridge's moment equations.

    Attributes
    ----------
    penalty_ : float
        The penalty used, after `fit`.
    """

    def __init__(
        self, n_components: int = 100, gamma: float | None = None, penalty: float | None = None
    ) -> None:
        check_count("n_components", n_components, 1)
        for name, value in (("gamma", gamma), ("penalty", penalty)):
            if value is not None and not (isinstance(value, Real) and 0 < value < np.inf):
                raise ProxsurrError(f"{name} must be a positive number or None, not {value!r}.")
        self.n_components, self.gamma, self.penalty = n_components, gamma, penalty

    def fit(self, equation: BridgeEquation) -> "KernelBridge":
        """Solve one bridge's equation, E[psi phi'] b = E_target[psi (v - mean v)], with a penalty.

        The tests psi are (n, m), the features phi (n, k), the targets v (n_target, r), b (k, r).
        """
        weights, values = equation.weights, equation.target_values
        tests = _Features(equation.instruments, self, equation)
        self._features = _Features(equation.features, self, equation)
        psi = tests(equation.instruments)
        self._features.confine(equation.features, psi[:, : tests.linear], weights)
        phi = self._features(equation.features)
        same_rows = equation.target_instruments is equation.instruments
        target_psi = psi if same_rows else tests(equation.target_instruments)
        # Centring keeps the outcome's level out of the tuning.
        self._mean = equation.target_weights @ values
        self._ridge = _TEST_RIDGE * np.eye(psi.shape[1])
        self._penalised = np.arange(phi.shape[1]) >= self._features.linear
        folds = [
            _sums(psi, phi, weights, equation.folds, label, self._mean)
            + _target_sums(target_psi, equation, label)
            for label in np.union1d(equation.folds, equation.target_folds)
        ]
        total = [np.sum(part, axis=0) for part in zip(*folds, strict=True)]
        filled = len(np.intersect1d(equation.folds, equation.target_folds))
        if self.penalty is None and filled < max(len(folds), 2):
            raise ProxsurrError("There are too few clusters to tune KernelBridge. Set penalty=.")
        self.penalty_ = self.penalty or self._tune(folds, total)
        self._coefficients = self._solve(total, np.array([self.penalty_]))[0]
        return self

    def predict(self, features: Floats) -> Floats:
        """Evaluate the bridge."""
        return self._mean + self._features(features) @ self._coefficients

    def __repr__(self) -> str:
        return f"KernelBridge({self.n_components}, gamma={self.gamma}, penalty={self.penalty})"

    def _solve(self, sums: list[Any], penalties: Floats) -> Floats:
        """Give inv(C' G C + penalty) C' G t, (penalties, features, targets), with G = inv(gram)."""
        gram, jacobian, target = _means(sums)
        weighted = np.linalg.solve(gram + self._ridge, jacobian).T
        ridges = np.where(self._penalised, penalties[:, None], _LINEAR_RIDGE)
        systems = weighted @ jacobian + ridges[:, :, None] * np.eye(len(weighted))
        return np.linalg.solve(systems, (weighted @ target)[None])

    def _tune(self, folds: list[list[Any]], total: list[Any]) -> float:
        """Minimise the sum over folds of g' inv(gram) g, with g (m, r) the held-out moments."""
        metric = np.linalg.inv(_means(total)[0] + self._ridge)
        violation = np.zeros(len(_PENALTIES))
        for held_out in folds:
            training = [whole - part for whole, part in zip(total, held_out, strict=True)]
            solutions = self._solve(training, _PENALTIES)
            _, jacobian, target = _means(held_out)
            gaps = target - jacobian @ solutions
            violation += np.sum(gaps * (metric @ gaps), axis=(1, 2))
        return float(_PENALTIES[violation.argmin()])


class _Features:
    """Whitened linear terms with an intercept, then Nystrom features."""

    def __init__(self, rows: Floats, settings: KernelBridge, equation: BridgeEquation) -> None:
        from sklearn.kernel_approximation import Nystroem

        self._centre = equation.weights @ rows
        spread = np.sqrt(equation.weights @ (rows - self._centre) ** 2)
        self._spread = np.where(np.ptp(rows, axis=0) > 0, spread, np.inf)
        standard = self._standard(rows)
        width = standard.shape[1]
        training = Matrix("the training rows", [""] * width, width, standard.T, equation.weights)
        self._basis = orthonormal(training.rows, np.eye(width))
        self._nystrom = Nystroem(
            gamma=settings.gamma or _SMOOTHNESS / rows.shape[1],
            n_components=min(settings.n_components, len(rows)),
            random_state=equation.seed,
        ).fit(standard)

    @property
    def linear(self) -> int:
        return self._basis.shape[1]

    def confine(self, rows: Floats, tests: Floats, weights: Floats) -> None:
        """Leave unpenalised only as many linear terms as the linear tests can determine."""
        related = cross(self._standard(rows) @ self._basis, weights, tests)
        self._basis = self._basis @ np.linalg.svd(related, full_matrices=False)[0]

    def __call__(self, rows: Floats) -> Floats:
        standard = self._standard(rows)
        return np.hstack([standard @ self._basis, self._nystrom.transform(standard)])

    def _standard(self, rows: Floats) -> Floats:
        return np.column_stack([np.ones(len(rows)), (rows - self._centre) / self._spread])


def _sums(
    psi: Floats, phi: Floats, weights: Floats, folds: Positions, label: int, mean: Floats
) -> list[Any]:
    rows = folds == label
    weighted = psi[rows].T * weights[rows]
    level = np.outer(weighted.sum(axis=1), mean)
    return [weights[rows].sum(), weighted @ psi[rows], weighted @ phi[rows], level]


def _target_sums(psi: Floats, equation: BridgeEquation, label: int) -> list[Any]:
    rows = equation.target_folds == label
    weights = equation.target_weights[rows]
    return [weights.sum(), cross(psi[rows], weights, equation.target_values[rows])]


def _means(sums: list[Any]) -> tuple[Floats, Floats, Floats]:
    """Give the tests' Gram matrix, their products with the features, and the centred target."""
    mass, gram, jacobian, level, target_mass, target = sums
    return gram / mass, jacobian / mass, target / target_mass - level / mass
