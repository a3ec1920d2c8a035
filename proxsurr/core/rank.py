"""The one rule for when columns are collinear."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, Positions
from proxsurr.core.rounding import OF_ARITHMETIC
from proxsurr.core.rows import Rows, triangle
from proxsurr.errors import ProxsurrError, counted, listing

_FAR_FROM_ROUNDING = 1e-6  # The share of a column that the ones before it must leave.
_CANCELS = 1e-4  # A variance along what is left of a direction would lose eight digits.


class Collinearity(NamedTuple):
    """Which of k columns are `kept`, and `relations` (k, omitted): combinations that are zero."""

    kept: Mask
    relations: Floats

    def check_holds(
        self,
        rows: Rows,
        columns: Positions,
        fitted_on: str = "the observational sample",
        beyond: Callable[[Floats], Floats] | None = None,
    ) -> None:
        """Refuse a sample that varies a column which was omitted, and so never estimated.

        `beyond` gives the residuals of any combinations from terms whose variation does no harm.
        """
        if self.kept.all() or not rows.nobs:
            return
        relations = rows.combination(columns, self.relations)
        left = rows.factor @ (relations if beyond is None else beyond(relations))
        tolerance = 10 * rows.negligible[columns] @ np.abs(self.relations)
        broken = np.linalg.norm(left, axis=0) > tolerance
        if broken.any():
            raise ProxsurrError(
                f"{listing(rows.named(columns[~self.kept][broken]))} is constant or collinear with "
                f"other terms in {fitted_on} but not in the same way in {rows.label}, so the "
                "effect is not identified there. Remove the term, or keep only comparable rows."
            )


def find_collinear(rows: Rows, columns: Positions) -> Collinearity:
    """Omit each column that the ones before it explain, as Stata does."""
    terms = len(set(columns.tolist())) + max(rows.absorbed_count - 1, 0)
    if rows.nobs <= terms:
        absorbed = ", with the absorbed levels," if rows.absorbed else ""
        raise ProxsurrError(
            f"There are {counted(terms, 'term')} to fit{absorbed} but only {counted(rows.nobs)} "
            f"in {rows.label}. Use fewer terms or more rows."
        )
    factor = rows.factor[:, columns]
    if _full_rank(triangle([factor]), tolerance := rows.negligible[columns]):
        return Collinearity(np.ones(len(columns), dtype=bool), np.zeros((len(columns), 0)))
    return _gram_schmidt(factor, tolerance)


def check_varies(rows: Rows, outcome: Positions) -> None:
    """Refuse a constant outcome, whose p-values would be rounding noise."""
    factor = rows.factor[:, outcome]
    if np.linalg.norm(factor[1:]) <= rows.negligible[outcome[0]]:
        where = f"each absorbed level of {rows.label}" if rows.absorbed else rows.label
        raise ProxsurrError(
            f"The outcome {listing(rows.named(outcome))} has the same value in every row used of "
            f"{where}. Check that the column holds the long-term outcome."
        )


def orthonormal(rows: Rows, combination: Floats) -> Floats:
    """Give T (k, rank) such that `combination @ T` has orthonormal columns on these rows.

    T is orthogonal to the directions that the rows lack, so a fit on it has the least norm. With
    a combination that is orthonormal on all rows, a level that training rows lack gets the mean.
    """
    factor = rows.factor @ combination
    upper, tolerance = triangle([factor]), rows.negligible @ np.abs(combination)
    if _full_rank(upper, tolerance):
        return inverse_triangle(upper)
    relations = _gram_schmidt(factor, tolerance).relations
    present = np.linalg.qr(relations, mode="complete")[0][:, relations.shape[1] :]
    return present @ inverse_triangle(triangle([factor @ present]))


def without_cancelling(directions: Floats) -> tuple[Floats, Floats]:
    """Write independent directions (d, m) as B @ others, and give those others and B (d, d).

    A direction that the later ones nearly make up gives way to what they leave of it. So where a
    term lies far from zero, the intercept becomes the level at the terms' means. Otherwise that
    level's variance would be a small difference of huge numbers.
    """
    backwards = directions[::-1].T
    upper = triangle([backwards])
    left, basis = np.abs(np.diag(upper)), np.eye(len(directions))
    nearly = left < _CANCELS * np.linalg.norm(upper, axis=0)
    if not nearly.any() or not left.all():
        return directions, basis
    others = np.where(nearly, np.linalg.qr(backwards)[0] * np.diag(upper), backwards)
    others_upper = np.where(nearly, np.diag(np.diag(upper)), upper)
    basis[nearly] = np.linalg.solve(others_upper, upper[:, nearly]).T
    return others.T[::-1], basis[::-1, ::-1]


def inverse_triangle(upper: Floats) -> Floats:
    """Invert by back-substitution. SciPy's version would wake a second thread pool."""
    return np.linalg.solve(upper, np.eye(len(upper)))


def _full_rank(upper: Floats, tolerance: Floats) -> bool:
    """Say whether every column plainly counts, so that no earlier one's rounding can matter."""
    least = np.maximum(tolerance, _FAR_FROM_ROUNDING * np.linalg.norm(upper, axis=0))
    return len(upper) == len(tolerance) and bool((np.abs(np.diag(upper)) > least).all())


def _gram_schmidt(factor: Floats, tolerance: Floats) -> Collinearity:
    """Orthogonalise the columns in turn, skipping each of which only `tolerance` is left.

    A column may be a small gap between large ones, as a wait is between two timestamps. Their
    rounding is left in it too, so that is added to its tolerance.
    """
    count, norms = factor.shape[1], np.linalg.norm(factor, axis=0)
    kept, basis = np.zeros(count, dtype=bool), np.zeros((count, len(factor)))
    weights = np.eye(count)  # Those of each row of the basis on the columns.
    for j, column in enumerate(factor.T):
        weights[j, :j] = -(basis[:j] @ column) @ weights[:j, :j]
        for _ in range(2):  # Projecting twice keeps the basis orthogonal in floating point.
            column = column - (basis[:j] @ column) @ basis[:j]
        left = np.linalg.norm(column)
        kept[j] = left > tolerance[j] + OF_ARITHMETIC * np.abs(weights[j]) @ norms
        if kept[j]:
            basis[j], weights[j] = column / left, weights[j] / left
    relations, coordinates = np.eye(count)[:, ~kept], basis[kept] @ factor
    relations[kept] = -np.linalg.solve(np.triu(coordinates[:, kept]), coordinates[:, ~kept])
    return Collinearity(kept, relations)
