"""Minimise the continuously updated GMM criterion of linear moments over directions."""

import numpy as np

from proxsurr.core.arrays import Floats

_STEP_LENGTHS = np.array([0, 1, 0.3, 0.05, 0.005, 0.0002])
_TRIALS_PER_DIMENSION = 24
_TRIALS_POLISHED = 3


class Criterion:
    """The criterion g' inv(S) g, with g = means @ v and S = sum of a_i a_j covariance[i, j].

    Here a = scales * v. The criterion does not depend on the length of v.
    """

    def __init__(self, covariance: Floats) -> None:
        self._covariance = (covariance + covariance.swapaxes(0, 1)) / 2
        self._dimension, _, self._size, _ = covariance.shape
        self._ridge = 1e-13 * np.eye(self._size)
        count = _TRIALS_PER_DIMENSION * (self._dimension - 1) ** 2
        self._trials = _unit(np.random.default_rng(0).standard_normal((count, self._dimension)))

    def minimise(
        self, means: Floats, scales: Floats, starts: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Give the minimum and its direction for each of a stack of problems."""
        means, scales = means[:, None], scales[:, None]
        known = [] if starts is None else [starts]
        if starts is None or self._dimension > 2:  # Several proxies leave room for local minima.
            order = np.argsort(self._values(means, scales, self._trials[None]), axis=1)
            known.append(self._trials[order[:, : _TRIALS_POLISHED * (self._dimension - 1) ** 2]])
        directions = np.concatenate([self._homoskedastic(means, scales), *known], axis=1)
        for _ in range(50):
            values, step, decrease = self._newton(means, scales, directions)
            best = values.min(axis=1, keepdims=True)
            if ((decrease < 1e-13 * (1 + values)) | (values - 20 * decrease > best + 1)).all():
                break
            tried = _unit(directions[:, :, None] + _STEP_LENGTHS[:, None] * step[:, :, None])
            reached = self._values(means[:, None], scales[:, None], tried)
            choice = reached.argmin(axis=2)
            if not choice.any():
                break
            values = reached.min(axis=2)
            directions = np.take_along_axis(tried, choice[:, :, None, None], axis=2)[:, :, 0]
        return values.min(axis=1), directions[np.arange(len(values)), values.argmin(axis=1)]

    def _variance(self, weights: Floats) -> Floats:
        pairs = (weights[..., :, None] * weights[..., None, :]).reshape(-1, self._dimension**2)
        flat = pairs @ self._covariance.reshape(self._dimension**2, -1)
        return flat.reshape(*weights.shape[:-1], self._size, self._size) + self._ridge

    def _values(self, means: Floats, scales: Floats, directions: Floats) -> Floats:
        moments = means @ directions[..., None]
        solved = np.linalg.solve(self._variance(scales * directions), moments)
        return np.sum(moments * solved, axis=(-2, -1))

    def _homoskedastic(self, means: Floats, scales: Floats) -> Floats:
        """Solve the problem as if S had one shape for all directions, as in LIML."""
        shape = np.trace(self._covariance) / self._dimension + self._ridge
        squares = scales[..., None] ** 2 * np.eye(self._dimension)
        total = means.swapaxes(-1, -2) @ np.linalg.inv(shape) @ means + squares
        whiten = np.linalg.inv(np.linalg.cholesky(total + 1e-12 * total * np.eye(self._dimension)))
        axes = np.linalg.eigh(whiten @ squares @ whiten.swapaxes(-1, -2))[1]
        return _unit((whiten.swapaxes(-1, -2) @ axes)[..., -1])

    def _newton(
        self, means: Floats, scales: Floats, directions: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Give the values, a step downhill along the sphere, and the fall that it predicts."""
        weights = scales * directions
        precision = np.linalg.inv(self._variance(weights))
        moments = (means @ directions[..., None])[..., 0]
        dual = (precision @ moments[..., None])[..., 0]
        pulled = np.einsum("ijkl,...l->...ijk", self._covariance, dual)
        drift = np.einsum("...ijk,...j->...ki", pulled, weights) * scales[..., None, :]
        gradient = np.einsum("...ki,...k->...i", means - drift, dual)
        jacobian = means - 2 * drift
        curvature = np.einsum("...ijk,...k->...ij", pulled, dual)
        hessian = jacobian.swapaxes(-1, -2) @ precision @ jacobian
        hessian -= curvature * scales[..., :, None] * scales[..., None, :]
        radial = directions[..., :, None] * directions[..., None, :]
        tangent = np.eye(self._dimension) - radial
        spectrum, axes = np.linalg.eigh(tangent @ hessian @ tangent + radial)
        slopes = np.einsum("...ij,...i->...j", axes, gradient)
        moves = -slopes / np.maximum(np.abs(spectrum), np.abs(slopes) + 1e-12)
        step = (axes @ moves[..., None])[..., 0]
        return np.sum(moments * dual, axis=-1), step, -np.sum(moves * slopes, axis=-1)


def _unit(vectors: Floats) -> Floats:
    return vectors / np.sqrt(np.sum(vectors**2, axis=-1, keepdims=True))
