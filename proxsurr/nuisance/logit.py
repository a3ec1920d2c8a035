"""A weighted multinomial logit, which statsmodels lacks."""

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.matrix import cross
from proxsurr.core.newton import newton

_FAILURE = "The propensity logit did not converge. Use fewer terms, or known probabilities."


class Logit:
    """The solution of sum(weights * kron(chosen - p, terms)) = 0, over the treated arms.

    `terms` (n, k) are orthonormal, and `bread` is the inverse of the information matrix.
    """

    def __init__(self, terms: Floats, arm: Positions, weights: Floats, arms: int) -> None:
        self._arms, chosen = arms, np.eye(arms)[arm, 1:]

        def equations(coefficients: Floats) -> Floats:
            return cross(self._softmax(terms, coefficients)[:, 1:] - chosen, weights, terms).ravel()

        def information(coefficients: Floats) -> Floats:
            p, treated = self._softmax(terms, coefficients)[:, 1:], range(arms - 1)
            curvature = [[p[:, a] * ((a == b) - p[:, b]) for b in treated] for a in treated]
            return np.block([[cross(terms, weights * c, terms) for c in row] for row in curvature])

        self.coefficients = newton(equations, information, (arms - 1) * terms.shape[1], _FAILURE)
        self.bread = np.linalg.pinv(information(self.coefficients), 1e-8, hermitian=True)

    def probabilities(self, terms: Floats) -> Floats:
        """Give each row's chance of each arm, (n, arms)."""
        return self._softmax(terms, self.coefficients)

    def _softmax(self, terms: Floats, coefficients: Floats) -> Floats:
        index = coefficients.reshape(self._arms - 1, -1) @ terms.T
        odds = np.vstack([np.ones(len(terms)), np.exp(np.minimum(index, 700))])
        return (odds / odds.sum(axis=0)).T
