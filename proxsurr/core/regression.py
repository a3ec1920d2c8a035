"""The one least-squares solver: linear IV on a sample's triangular factor."""

import numpy as np

from proxsurr.core.arrays import Floats, Mask, ratio, squared_norms
from proxsurr.core.rank import inverse_triangle, orthonormal
from proxsurr.core.rounding import negligible
from proxsurr.core.rows import Rows
from proxsurr.core.stage import Scores, Stage, each
from proxsurr.errors import ProxsurrError, listing

_F_BY_CHANCE = 2  # Uneven weights, or a few large events, raise F without any true difference.


class LinearIV:
    """The GMM problem sum(instruments * (outcome - regressors @ b)) = 0, for any outcome.

    `regressors` (K, k) and `instruments` (K, m) are combinations of full rank; without
    instruments, this is least squares. With Q the orthonormal `basis` (K, m) of the instruments
    and G = Q'X, the solution is b = bread @ Q'y, where `bread` (k, m) is inv(G'WG) G'W. The
    default `weight` W, the identity, gives 2SLS.
    """

    def __init__(
        self,
        rows: Rows,
        regressors: Floats,
        instruments: Floats | None = None,
        weight: Floats | None = None,
    ) -> None:
        self.rows, self.regressors = rows, regressors
        instruments = regressors if instruments is None else instruments
        self._instruments, upper = np.linalg.qr(rows.factor @ instruments)
        self.basis = instruments @ inverse_triangle(upper)
        self._weight = np.eye(len(upper)) if weight is None else weight
        factor, count = rows.factor @ regressors, regressors.shape[1]
        directions, projected = np.linalg.qr(self._instruments.T @ factor, mode="complete")
        # The combinations of the moments that identify b, and those left over to test.
        self.identifying, self.spare = directions[:, :count], directions[:, count:]
        identified = np.zeros(count)
        identified[: len(upper)] = np.abs(np.diag(projected))
        if (lost := identified <= negligible(factor)).any():
            names = rows.named(np.abs(regressors[:, lost]).argmax(axis=0))
            raise ProxsurrError(
                f"In {rows.label}, the instruments say nothing about {listing(names)} beyond the "
                "other terms, so the model is not identified. Use an instrument that is related "
                "to it."
            )
        self._unscale = inverse_triangle(projected[:count])
        self._scaled = factor @ self._unscale
        weighted = self.identifying.T @ self._weight
        self.bread = self._unscale @ np.linalg.solve(weighted @ self.identifying, weighted)

    def coefficients(self, outcomes: Floats) -> Floats:
        """Solve for each column of a combination (K, r), giving (k, r)."""
        from linearmodels.iv import IVGMM

        # linearmodels inverts a cross-product, so it gets columns that make that the identity.
        return self._unscale @ IVGMM.estimate_parameters(
            self._scaled, self.rows.factor @ outcomes, self._instruments, self._weight
        )

    def residuals(self, outcomes: Floats) -> Floats:
        """Give the outcomes' residuals as a combination."""
        return outcomes - self.regressors @ self.coefficients(outcomes)

    def fits_exactly(self, outcomes: Floats) -> Mask:
        """Say which outcomes leave mere rounding."""
        left = np.linalg.norm(self.rows.factor @ self.residuals(outcomes), axis=0)
        return left <= negligible(self.rows.factor @ outcomes)

    def projection(self, outcomes: Floats) -> Floats:
        """Give Q'y, (m, r)."""
        return self._instruments.T @ (self.rows.factor @ outcomes)

    def stage(
        self, outcomes: Floats, contrasts: Floats | None = None, of_arms: bool = False
    ) -> Stage:
        """Give each outcome's coefficients in turn, or some `contrasts` (q, k) of them."""
        coefficients, rows = self.coefficients(outcomes), self.rows
        # Only as many combinations of the instruments as there are regressors move the estimate.
        used = np.linalg.qr(self.bread.T)[0] if self.spare.size else np.eye(len(coefficients))
        left = outcomes - self.regressors @ coefficients
        unexplained = outcomes - self.basis @ self.projection(outcomes)
        fitted = rows.raw(outcomes) - unexplained
        if not of_arms and (rows.absorbed or len(rows.strata)):
            fitted -= noise_of_levels(rows, unexplained)
        scores = Scores(rows, self.basis @ used, left, fitted, absorbs=True, of_arms=of_arms)
        values, bread = coefficients, self.bread @ used
        if contrasts is not None:
            values, bread = contrasts @ values, contrasts @ bread
        return Stage(values.T.ravel(), [(scores, each(outcomes.shape[1], bread))])


def noise_of_levels(rows: Rows, within: Floats, together: bool = False) -> Floats:
    """Give m min(2 / F, 1), (K, r), for the centred means m by level that a combination has lost.

    F is their mean square over that of what is left `within` the levels, for each column or for
    all `together`. So this is the part of the means that may only follow their rows' own noise.
    """
    levels = rows.absorbed_count or 1 + len(rows.strata)
    of_strata = np.isin(np.arange(len(within)), rows.strata)[:, None]
    means = rows.centred(rows.raw(within) - within if rows.absorbed else -within * of_strata)
    between, left = rows.squares(means), squared_norms(rows.factor @ within)
    if together:
        between, left = between.sum(keepdims=True), left.sum(keepdims=True)
    by_chance = _F_BY_CHANCE * left * (levels - 1) / max(rows.nobs - levels, 1)
    return means * np.clip(ratio(by_chance, between, 0), 0, 1)


def residuals(rows: Rows, terms: Floats, outcomes: Floats) -> Floats:
    """Give what least squares on any terms (K, k), collinear or none, leaves of some outcomes."""
    return outcomes - least_squares_map(rows, terms) @ (rows.factor @ outcomes)


def least_squares_map(rows: Rows, terms: Floats) -> Floats:
    """Give P (K, factored), such that P @ rows.factor @ y is the fit of y on any terms (K, k)."""
    basis = terms @ orthonormal(rows, terms)
    return basis @ (rows.factor @ basis).T
