"""Learned transforms, as fixed functions of one row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import patsy

from proxsurr.core.arrays import Floats

MAX_DEGREE = 20


def _fixed_standardize(x: Any, mean: Any, scale: Any) -> Floats:
    return (np.asarray(x, dtype=float) - mean) / scale


def _fixed_bs(
    x: Any, knots: list[float], lower: float, upper: float, degree: int, include_intercept: bool
) -> Floats:
    """Run the Cox-de Boor recursion on whole columns: SciPy's goes by row, and would dominate.

    B[i, d] = w[i, d] B[i, d - 1] + (1 - w[i + 1, d]) B[i + 1, d - 1], where w[i, d] is
    (x - t[i]) / (t[i + d] - t[i]). x is (n,), and the result (n, knots + degree + intercept).
    """
    if not 0 <= degree <= MAX_DEGREE:
        raise ValueError(f"degree must be between 0 and {MAX_DEGREE}")
    x, inner = np.asarray(x, dtype=float), placed(knots, lower, upper)["knots"]
    padded = np.r_[[lower] * (degree + 1), inner, [upper] * (degree + 1)]
    pieces = len(inner) + 1
    basis = np.zeros((pieces + degree, len(x)))
    basis[0] = 1
    for i, knot in enumerate(inner):  # The first and last pieces go on past the range.
        basis[i + 1] = x >= knot
        basis[i] -= basis[i + 1]
    for order in range(1, degree + 1):
        for i in reversed(range(pieces + order - 1)):
            left, right = padded[degree + 1 + i - order], padded[degree + 1 + i]
            if left < right:
                passed_on = (x - left) * (1 / (right - left)) * basis[i]
                basis[i] -= passed_on
                basis[i + 1] += passed_on
    basis[-1] += 0 * x  # An undefined value stays undefined, even at degree 0.
    return basis.T if include_intercept else basis[1:].T


def _fixed_cubic(
    spline: Any, x: Any, knots: list[float], lower: float, upper: float, constraints: Any
) -> Floats:
    x = np.asarray(x, dtype=float)
    return spline(x, knots=knots, lower_bound=lower, upper_bound=upper, constraints=constraints)


FIXED: dict[str, Callable[..., Floats]] = {
    "fixed_standardize": _fixed_standardize,
    "fixed_bs": _fixed_bs,
    "fixed_cr": partial(_fixed_cubic, patsy.cr),
    "fixed_cc": partial(_fixed_cubic, patsy.cc),
    "fixed_te": patsy.te,
}


def placed(knots: Any, lower: float, upper: float) -> dict[str, Any]:
    """Give a spline's settings, with its knots sorted and checked."""
    knots = np.sort(np.asarray(knots, dtype=float).ravel())
    if not ((lower < knots) & (knots < upper)).all():
        raise ValueError(f"the knots must lie strictly between {lower:g} and {upper:g}")
    return {"knots": knots, "lower": lower, "upper": upper}
