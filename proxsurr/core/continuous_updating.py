"""Minimise the continuously updated GMM criterion of linear moments over directions."""

import numpy as np

from proxsurr.core.arrays import Floats

_STEP_LENGTHS = np.array([0, 1, 0.3, 0.05, 0.005, 0.0002])
_CLOSE = 1e-9
_TRIALS_PER_DIMENSION, _MOST_TRIALS = 24, 200
_POLISHED_PER_DIMENSION, _MOST_POLISHED = 3, 6


class Criterion:
    """n criteria g' inv(S) g of a direction v (e,), on which its length has no bearing.

    Here g = means @ v, with `means` (n, m, e), and S is the sum of v_i v_j covariance[i, j], with
    `covariance` (n, e, e, m, m). Directions come as (n, any number, e). A covariance that is
    `symmetric` in i and j gives the same S, and saves a copy, but no `statistics`.
    """

    def __init__(self, means: Floats, covariance: Floats, symmetric: bool = False) -> None:
        self._means, self._raw = means, covariance
        self._covariance = covariance if symmetric else symmetrised(covariance)
        _, self._size, self._dimension = means.shape
        self._ridge = 1e-13 * np.eye(self._size)

    def at(self, directions: Floats) -> Floats:
        """Give each criterion's values at its directions."""
        moments = (directions @ self._means.swapaxes(1, 2))[..., None]
        return (moments * np.linalg.solve(self._variance(directions), moments)).sum(axis=(2, 3))

    def rough(self) -> Floats:
        """Give each criterion's value where it would be least if S had one shape."""
        return self.at(self._homoskedastic())[:, 0]

    def descend(self, starts: Floats, enough: float) -> tuple[Floats, Floats]:
        """Give each minimum near some starts, and its direction. Under `enough`, any will do."""
        starts, each = _unit(starts), np.arange(len(starts))
        values = self.at(starts)
        hopeless = values > 4 * values.min(axis=1, keepdims=True) + 10
        best = starts[each, values.argmin(axis=1), None]
        if (hopeless.sum(axis=1) == starts.shape[1] - 1).all():
            return self._polished(best, enough)
        return self._polished(np.where(hopeless[..., None], best, starts), enough)

    def search(self, starts: Floats | None = None, enough: float = 0.0) -> tuple[Floats, Floats]:
        """Give each minimum over all directions, by descending from several."""
        spread = (self._dimension - 1) ** 2
        shape = min(_TRIALS_PER_DIMENSION * spread, _MOST_TRIALS), self._dimension
        trials = _unit(np.random.default_rng(0).standard_normal(shape))
        order = np.argsort(self.at(trials[None]), axis=1)
        promising = trials[order[:, : min(_POLISHED_PER_DIMENSION * spread, _MOST_POLISHED)]]
        given = [] if starts is None else [_unit(starts)]
        return self._polished(np.hstack([self._homoskedastic(), promising, *given]), enough)

    def statistics(self, directions: Floats) -> tuple[Floats, Floats]:
        """Give a single criterion's value at each direction (n, e), and the rank statistic there.

        Take the moments' slopes along the other directions, less their regression on g. The rank
        statistic is the Wald form of the combination of those that is closest to zero.
        """
        directions, (means,), (covariance,) = _unit(directions), self._means, self._raw
        (values,) = self.at(directions[None])
        if self._size < self._dimension:  # With no spare moments, the test does not need it.
            return values, np.zeros(len(values))
        precision = np.linalg.inv(self._variance(directions[None])[0])
        others = np.linalg.svd(directions[:, None])[2][:, 1:]
        with_g = np.einsum(
            "nui,nikl->nukl", others, np.einsum("ijkl,nj->nikl", covariance, directions)
        )
        regressions = with_g @ precision[:, None]
        slopes = others @ means.T - np.einsum("nukl,nl->nuk", regressions, directions @ means.T)
        # Their covariance is nearly a product, whose factor for the directions picks the weakest.
        among = others @ np.einsum("ijkl,nlk->nij", covariance, precision) @ others.swapaxes(1, 2)
        among -= np.einsum("nukl,nvkl->nuv", regressions, precision[:, None] @ with_g)
        weakest = _least_ratio(slopes @ precision @ slopes.swapaxes(1, 2), among)
        slope = np.einsum("nu,nuk->nk", weakest, slopes)
        tied = np.einsum("nu,nukl->nkl", weakest, with_g)
        variance = self._variance(np.einsum("nu,nui->ni", weakest, others)[None])[0]
        variance = variance - tied @ precision @ tied.swapaxes(1, 2)
        rank = np.sum(
            slope * (np.linalg.pinv(variance, hermitian=True) @ slope[..., None])[..., 0], axis=1
        )
        return values, np.maximum(rank, 0)

    def _polished(self, directions: Floats, enough: float) -> tuple[Floats, Floats]:
        """Run Newton's method from each direction, and keep each criterion's best."""
        for _ in range(50):
            values, step, decrease = self._newton(directions)
            best = values.min(axis=1, keepdims=True)
            # A start goes on only while it might still end clearly below the best.
            close = decrease < _CLOSE * (1 + best)
            if (close | (values - 20 * decrease > best + 1) | (best < enough)).all():
                # From so close, Newton's step and its predicted fall are exact but for rounding.
                directions = _unit(directions + step * close[..., None])
                values = values - decrease * close
                break
            tried = _unit(directions[:, :, None] + _STEP_LENGTHS[:, None] * step[:, :, None])
            reached = self.at(tried.reshape(len(tried), -1, self._dimension))
            reached = reached.reshape(tried.shape[:3])
            choice = reached.argmin(axis=2)
            if not choice.any():
                break
            values = reached.min(axis=2)
            directions = np.take_along_axis(tried, choice[:, :, None, None], axis=2)[:, :, 0]
        return values.min(axis=1), directions[np.arange(len(values)), values.argmin(axis=1)]

    def _variance(self, directions: Floats) -> Floats:
        pairs = directions[..., :, None] * directions[..., None, :]
        flat = pairs.reshape(*directions.shape[:2], -1) @ self._covariance.reshape(
            -1, self._dimension**2, self._size**2
        )
        return flat.reshape(*flat.shape[:2], self._size, self._size) + self._ridge

    def _homoskedastic(self) -> Floats:
        """Solve the problem as if S had one shape for all directions, as in LIML."""
        precision = np.linalg.inv(np.einsum("niikl->nkl", self._covariance) + self._ridge)
        noise = np.einsum("nijkl,nkl->nij", self._covariance, precision)
        return _least_ratio(self._means.swapaxes(1, 2) @ precision @ self._means, noise)[:, None]

    def _newton(self, directions: Floats) -> tuple[Floats, Floats, Floats]:
        """Give the values, a step downhill along the sphere, and the fall that it predicts.

        With u = inv(S) g, half the gradient is (means - sum_j v_j C_ij u)' u.
        """
        means, precision = self._means[:, None], np.linalg.inv(self._variance(directions))
        moments = (means @ directions[..., None])[..., 0]
        dual = (precision @ moments[..., None])[..., 0]
        pulled = dual @ self._covariance.reshape(len(dual), -1, self._size).swapaxes(1, 2)
        pulled = pulled.reshape(*directions.shape, self._dimension, self._size)
        drift = np.einsum("...ijk,...j->...ki", pulled, directions)
        gradient = np.einsum("...ki,...k->...i", means - drift, dual)
        jacobian = means - 2 * drift
        hessian = jacobian.swapaxes(-1, -2) @ precision @ jacobian
        hessian -= np.einsum("...ijk,...k->...ij", pulled, dual)
        radial = directions[..., :, None] * directions[..., None, :]
        tangent = np.eye(self._dimension) - radial
        spectrum, axes = np.linalg.eigh(tangent @ hessian @ tangent + radial)
        slopes = np.einsum("...ij,...i->...j", axes, gradient)
        moves = -slopes / np.maximum(np.abs(spectrum), np.abs(slopes) + 1e-12)
        step = (axes @ moves[..., None])[..., 0]
        return (moments * dual).sum(axis=-1), step, -(moves * slopes).sum(axis=-1)


def symmetrised(covariance: Floats) -> Floats:
    """Average a covariance (n, e, e, m, m) over the order of its directions."""
    return (covariance + covariance.swapaxes(1, 2)) / 2


def mirrored(directions: Floats, axes: Floats) -> Floats:
    """Give the direction (n, e) that is as far from each axis, on its other side."""
    axes = _unit(axes)
    return 2 * np.sum(directions * axes, axis=1, keepdims=True) * axes - directions


def _least_ratio(top: Floats, bottom: Floats) -> Floats:
    """Give the v that minimises v' top v / v' bottom v, for each of n pairs of matrices."""
    total = top + bottom
    diagonal = np.abs(total) * np.eye(total.shape[1])
    whiten = np.linalg.inv(
        np.linalg.cholesky(total + 1e-10 * diagonal + 1e-200 * np.eye(total.shape[1]))
    )
    axes = np.linalg.eigh(whiten @ bottom @ whiten.swapaxes(1, 2))[1]
    return _unit((whiten.swapaxes(1, 2) @ axes)[..., -1])


def _unit(vectors: Floats) -> Floats:
    return vectors / np.sqrt((vectors**2).sum(axis=-1, keepdims=True))
