"""The learning step of Patsy's stateful transforms.

Learning turns `bs(s, df=5)` into `fixed_bs(s, knots=[...], ...)`. A learned term is then plain
text, which can be pickled, saved, sent to a worker and applied to any frame.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.formula.fixed import placed
from proxsurr.formula.syntax import MAX_COLUMNS
from proxsurr.formula.variable import Variable

Fixed = tuple[str, dict[str, Any]]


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
    return "fixed_bs", placed(knots, lower, upper) | settings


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
    settings = placed(knots, lower, upper)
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


def _matrix(constraints: Any) -> Floats | None:
    return None if constraints is None else np.atleast_2d(np.asarray(constraints, dtype=float))
