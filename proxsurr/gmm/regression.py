"""Linear IV and least squares on a sample's triangular factor."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.errors import ProxsurrError, counted, listing
from proxsurr.gmm.covariance import Moment
from proxsurr.gmm.rows import Rows

# A column is collinear if what the others leave of it is this small, relative to its spread
# (which covers data stored in single precision) plus its size (which covers rounding).
_OF_SPREAD = 1e-7
_OF_SIZE = 1e-11


class Collinearity(NamedTuple):
    """Which columns are kept, and for each omitted one a combination that is zero."""

    kept: Mask
    relations: Floats

    def check_holds(
        self, rows: Rows, columns: Positions, fitted_on: str = "the observational sample"
    ) -> None:
        """Refuse a sample that varies a column which was omitted, and so never estimated."""
        if self.kept.all():
            return
        factor = rows.factor[:, columns]
        tolerance = 10 * negligible(factor) @ np.abs(self.relations)
        broken = np.linalg.norm(factor @ self.relations, axis=0) > tolerance
        if broken.any():
            raise ProxsurrError(
                f"{listing(rows.named(columns[~self.kept][broken]))} is constant or collinear with "
                f"other terms in {fitted_on} but not in the same way in {rows.label}, so the "
                "effect is not identified there. Remove the term, or keep only comparable rows."
            )


def negligible(factor: Floats) -> Floats:
    """Give the norm below which a part of each column of a factor counts as zero."""
    spread, size = np.linalg.norm(factor[1:], axis=0), np.linalg.norm(factor, axis=0)
    return _OF_SPREAD * spread + _OF_SIZE * size


def find_collinear(rows: Rows, columns: Positions) -> Collinearity:
    """Omit each column that the ones before it explain, as Stata does."""
    if rows.nobs <= len(columns):
        raise ProxsurrError(
            f"There are {counted(len(columns), 'term')} to fit but only {counted(rows.nobs)} "
            f"in {rows.label}. Use fewer terms or more rows."
        )
    factor = rows.factor[:, columns]
    tolerance = negligible(factor)
    left = np.abs(np.diag(np.linalg.qr(factor, mode="r")))
    if len(left) == len(columns) and (left > tolerance).all():
        return Collinearity(np.ones(len(columns), dtype=bool), np.zeros((len(columns), 0)))
    kept = np.zeros(len(columns), dtype=bool)
    basis = np.zeros((len(columns), len(factor)))
    for j, column in enumerate(factor.T):
        for _ in range(2):  # Projecting twice keeps the basis orthogonal in floating point.
            column = column - (basis[:j] @ column) @ basis[:j]
        kept[j] = np.linalg.norm(column) > tolerance[j]
        if kept[j]:
            basis[j] = column / np.linalg.norm(column)
    relations = np.eye(len(columns))[:, ~kept]
    coordinates = basis[kept] @ factor
    explained = np.linalg.solve(np.triu(coordinates[:, kept]), coordinates[:, ~kept])
    relations[kept] = -explained
    return Collinearity(kept, relations)


class LinearIV:
    """The GMM problem E[instruments * (outcome - regressors @ b)] = 0, for any outcome.

    Both sets of columns must have full rank. The instruments are made orthonormal, so the
    default `weight`, the identity, gives 2SLS, or least squares where the two sets are the same.
    """

    def __init__(
        self,
        rows: Rows,
        regressors: Positions,
        instruments: Positions,
        weight: Floats | None = None,
    ) -> None:
        self.rows, self.regressors = rows, regressors
        self._instruments, triangle = np.linalg.qr(rows.factor[:, instruments])
        self.basis = rows.combination(instruments, _inverse_triangle(triangle))
        self._weight = np.eye(len(instruments)) if weight is None else weight
        jacobian = self._instruments.T @ rows.factor[:, regressors]
        directions, projected = np.linalg.qr(jacobian, mode="complete")
        # The combinations of the moments that identify b, and those left over to test.
        self.identifying, self.spare = np.split(directions, [len(regressors)], axis=1)
        projected = projected[: len(regressors)]
        lost = np.abs(np.diag(projected)) <= negligible(rows.factor[:, regressors])
        if lost.any():
            raise ProxsurrError(
                f"In {rows.label}, the instruments say nothing about "
                f"{listing(rows.named(regressors[lost]))} beyond the other terms, so the model is "
                "not identified. Use an instrument that is related to it."
            )
        self._unscale = _inverse_triangle(projected)
        weighted = self.identifying.T @ self._weight
        self.bread = self._unscale @ np.linalg.solve(weighted @ self.identifying, weighted)

    def coefficients(self, outcome: Floats) -> Floats:
        """Solve for an outcome, or for each column of a matrix of outcomes."""
        from linearmodels.iv import IVGMM

        # linearmodels inverts a cross-product, so it gets columns that make that the identity.
        regressors = self.rows.factor[:, self.regressors] @ self._unscale
        scaled = IVGMM.estimate_parameters(
            regressors, self.rows.factor @ outcome, self._instruments, self._weight
        )
        return self._unscale @ scaled

    def residual(self, outcome: Floats) -> Floats:
        """Give the residual as a combination of the sample's columns."""
        return outcome - self.rows.combination(self.regressors, self.coefficients(outcome))

    def fits_exactly(self, outcome: Floats) -> Mask:
        """Say whether an outcome's residual, or each column's, is mere rounding."""
        left = np.linalg.norm(self.rows.factor @ self.residual(outcome), axis=0)
        return left <= negligible(self.rows.factor @ outcome)

    def projection(self, outcome: Floats) -> Floats:
        """Give the summed products of a combination with the orthonormal instruments."""
        return self._instruments.T @ (self.rows.factor @ outcome)

    def moment(self, outcome: Floats) -> Moment:
        """Give the scores, which `bread` turns into influence on the coefficients."""
        return Moment(self.basis, self.residual(outcome))

    def influence(self, outcome: Floats, loadings: Floats) -> Moment:
        """Give the influence on `loadings @ coefficients`."""
        return Moment(self.basis @ (loadings @ self.bread).T, self.residual(outcome))


def _inverse_triangle(triangle: Floats) -> Floats:
    # On a triangle this is back-substitution. SciPy's version would wake a second thread pool.
    return np.linalg.solve(triangle, np.eye(len(triangle)))
