"""Patsy's stateful transforms, as a learning step and a fixed function of one row.

Learning turns `bs(s, df=5)` into `fixed_bs(s, knots=[...], ...)`. A learned term is then plain
text, which can be pickled, saved, sent to a worker and applied to any frame.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import patsy

from proxsurr.core.arrays import Floats
from proxsurr.formula.syntax import MAX_COLUMNS
from proxsurr.formula.variable import Variable

Fixed = tuple[str, dict[str, Any]]

MAX_DEGREE = 20


def _fixed_standardize(x: Any, mean: Any, scale: Any) -> Floats:
    return (np.asarray(x, dtype=float) - mean) / scale


def _fixed_bs(
    x: Any, knots: list[float], lower: float, upper: float, degree: int, include_intercept: bool
) -> Floats:
    """Run the Cox-de Boor recursion on whole columns: SciPy's goes by row, and would dominate."""
    if not 0 <= degree <= MAX_DEGREE:
        raise ValueError(f"degree must be between 0 and {MAX_DEGREE}")
    x, inner = np.asarray(x, dtype=float), _placed(knots, lower, upper)["knots"]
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
    return basis[int(not include_intercept) :].T


def _fixed_cubic(
    spline: Any, x: Any, knots: list[float], lower: float, upper: float, constraints: Any
) -> Floats:
    x = np.asarray(x, dtype=float)
    return spline(x, knots=knots, lower_bound=lower, upper_bound=upper, constraints=constraints)


def _fixed_te(*bases: Any, constraints: Any) -> Floats:
    return patsy.te(*bases, constraints=constraints)


FIXED: dict[str, Callable[..., Floats]] = {
    "fixed_standardize": _fixed_standardize,
    "fixed_bs": _fixed_bs,
    "fixed_cr": partial(_fixed_cubic, patsy.cr),
    "fixed_cc": partial(_fixed_cubic, patsy.cc),
    "fixed_te": _fixed_te,
}


def _center(x: Variable) -> Fixed:
    return _standardize(x, rescale=False)


def _standardize(x: Variable, center: bool = True, rescale: bool = True, ddof: int = 0) -> Fixed:
    count, mean, squares = x.moments()
    scale = np.sqrt(squares / (count - ddof)) if rescale else np.ones(())
    # A constant column stays constant, and is then reported as collinear.
    scale = np.where(scale > 1e-14 * np.abs(mean), scale, 1.0)
    return "fixed_standardize", {"mean": mean if center else 0.0, "scale": scale}


def _bs(
    x: Variable,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Fixed:
    if int(degree) != degree:
        raise ValueError("degree must be a whole number")
    count = _knot_count(df, knots, fixed_columns=int(degree) + bool(include_intercept))
    lower, upper = _bounds(x, lower_bound, upper_bound)
    if knots is None:
        knots = x.quantiles(np.linspace(0, 1, count + 2)[1:-1])
        knots = knots[(lower < knots) & (knots < upper)]  # Heaps at either end give empty pieces.
    settings = {"degree": int(degree), "include_intercept": bool(include_intercept)}
    return "fixed_bs", _placed(knots, lower, upper) | settings


def _cubic(
    name: str,
    x: Variable,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
) -> Fixed:
    centred = isinstance(constraints, str) and constraints == "center"
    lost = int(centred) if centred or constraints is None else len(np.atleast_2d(constraints))
    count = _knot_count(df, knots, fixed_columns=(2 if name == "fixed_cr" else 1) - lost)
    if not count:
        raise ValueError("it needs an inner knot, so raise df")
    lower, upper = _bounds(x, lower_bound, upper_bound)
    if knots is None:
        distinct = x.distinct()
        inside = distinct[(lower <= distinct) & (distinct <= upper)]
        knots = np.quantile(inside, np.linspace(0, 1, count + 2)[1:-1])
    settings = _placed(knots, lower, upper)
    if centred:
        constraints = x.through(name, settings | {"constraints": None}).moments()[1]
    return name, settings | {"constraints": _matrix(constraints)}


def _te(x: Variable, constraints: Any = None) -> Fixed:
    if isinstance(constraints, str) and constraints == "center":
        constraints = x.through("fixed_te", {"constraints": None}).moments()[1]
    return "fixed_te", {"constraints": _matrix(constraints)}


LEARNERS: dict[str, Callable[..., Fixed]] = {
    "center": _center,
    "standardize": _standardize,
    "scale": _standardize,
    "bs": _bs,
    "cr": partial(_cubic, "fixed_cr"),
    "cc": partial(_cubic, "fixed_cc"),
    "te": _te,
}


def _knot_count(df: int | None, knots: Any, fixed_columns: int) -> int:
    if df is None and knots is None:
        raise ValueError("a spline needs df= or knots=")
    count = np.size(knots) if df is None else df - fixed_columns
    if not 0 <= count <= MAX_COLUMNS:
        raise ValueError(f"df must be between {fixed_columns} and {MAX_COLUMNS:,}")
    if knots is not None and np.size(knots) != count:
        raise ValueError(f"df={df} needs {count} knots, so give only one of the two")
    return count


def _bounds(x: Variable, lower: float | None, upper: float | None) -> tuple[float, float]:
    if lower is None or upper is None:
        smallest, largest = x.extremes()
        lower, upper = smallest if lower is None else lower, largest if upper is None else upper
    if not -np.inf < lower < upper < np.inf:
        raise ValueError(f"a spline needs a range of values, not {lower:g} to {upper:g}")
    return float(lower), float(upper)


def _placed(knots: Any, lower: float, upper: float) -> dict[str, Any]:
    knots = np.sort(np.asarray(knots, dtype=float).ravel())
    if not ((lower < knots) & (knots < upper)).all():
        raise ValueError(f"the knots must lie strictly between {lower:g} and {upper:g}")
    return {"knots": knots, "lower": lower, "upper": upper}


def _matrix(constraints: Any) -> Floats | None:
    return None if constraints is None else np.atleast_2d(np.asarray(constraints, dtype=float))
