"""Find how many columns a saved term's code gives, without running it on any rows."""

import ast
import math
from typing import Any

import numpy as np

from proxsurr.formula.allowlist import operands
from proxsurr.formula.expressions import Expression, called
from proxsurr.formula.fixed import FIXED, MAX_DEGREE
from proxsurr.formula.syntax import MAX_COLUMNS

Shape = tuple[int, ...]

_WIDEST_STEP = 2 * MAX_COLUMNS  # A spline is wider before its constraints than after.
_ROWS = _WIDEST_STEP + 1  # Stands for the number of rows, and is no allowed width.
_SETTINGS = {
    "fixed_standardize": {"mean", "scale"},
    "fixed_bs": {"knots", "lower", "upper", "degree", "include_intercept"},
    "fixed_cr": {"knots", "lower", "upper", "constraints"},
    "fixed_cc": {"knots", "lower", "upper", "constraints"},
    "fixed_te": {"constraints"},
}


def width_of(code: ast.expr) -> int:
    """Count the columns of allowed code. Raise ValueError if a step of it is out of bounds."""
    return math.prod(_shape(code)[1:])


def _shape(node: ast.expr) -> Shape:
    """Give () for a constant, (rows,) for a column and (rows, width) for a basis."""
    name, inputs = called(node), operands(node) or []
    if name == "Q":
        return (_ROWS,)
    shapes = list(map(_shape, inputs))
    if isinstance(node, ast.Call) and name in FIXED:
        settings = {str(k.arg): ast.literal_eval(k.value) for k in node.keywords}
        shape = _transformed(name, shapes, settings)
    else:
        shape = np.broadcast_shapes(*shapes)
        if shape:  # Each constant is computed once, where it meets the data.
            for operand, operand_shape in zip(inputs, shapes, strict=True):
                if not operand_shape:
                    _check_constant(operand)
    if shape and (shape[0] != _ROWS or not 1 <= math.prod(shape[1:]) <= _WIDEST_STEP):
        raise ValueError(f"each step must give 1 to {_WIDEST_STEP:,} columns")
    return shape


def _check_constant(node: ast.expr) -> None:
    """Refuse arithmetic that overflows. Infinity itself may be a bound, as in np.clip."""
    if isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant):
        return
    code = ast.unparse(node)
    if not math.isfinite(Expression(code, code, ()).run(code, "the index file")):
        raise ValueError("a constant in it is infinite or undefined")


def _transformed(name: str, shapes: list[Shape], settings: dict[str, Any]) -> Shape:
    if set(settings) != _SETTINGS[name] or not shapes or not all(shapes):
        raise ValueError(f"{name} has the wrong arguments")
    if name == "fixed_te":
        width = math.prod(math.prod(shape[1:]) for shape in shapes)
    elif len(shapes) > 1:
        raise ValueError(f"{name} takes one variable")
    elif name == "fixed_standardize":
        mean, scale = _finite(settings, "mean", 0, 1), _finite(settings, "scale", 0, 1)
        if (scale <= 0).any():
            raise ValueError("its scale is not positive")
        return np.broadcast_shapes(shapes[0], mean.shape, scale.shape)
    else:
        width = _spline_width(name, shapes[0], settings)
    if width > _WIDEST_STEP:
        raise ValueError(f"{name} gives more than {_WIDEST_STEP:,} columns")
    if settings.get("constraints") is None:
        return _ROWS, width
    count, constrained = _finite(settings, "constraints", 2).shape
    if constrained != width:
        raise ValueError(f"its constraints must have {width:,} columns")
    return _ROWS, width - count


def _spline_width(name: str, variable: Shape, settings: dict[str, Any]) -> int:
    knots = _finite(settings, "knots", 1)
    lower, upper = _finite(settings, "lower", 0), _finite(settings, "upper", 0)
    if math.prod(variable[1:]) > 1 or len(knots) > MAX_COLUMNS:
        raise ValueError(f"a spline takes one column and at most {MAX_COLUMNS:,} knots")
    if lower >= upper or ((knots <= lower) | (knots >= upper)).any():
        raise ValueError("its knots must lie strictly between its bounds")
    if name != "fixed_bs":
        return len(knots) + (2 if name == "fixed_cr" else 1)
    degree, intercept = settings["degree"], settings["include_intercept"]
    if type(degree) is not int or not 0 <= degree <= MAX_DEGREE or type(intercept) is not bool:
        raise ValueError(f"it needs a degree of 0 to {MAX_DEGREE}, and a boolean include_intercept")
    return len(knots) + degree + intercept


def _finite(settings: dict[str, Any], key: str, *dimensions: int) -> Any:
    values = np.array(settings[key], dtype=object)  # As text, one long entry would pad all others.
    numeric = all(type(value) in (int, float) and math.isfinite(value) for value in values.flat)
    if not numeric or values.ndim not in dimensions:
        raise ValueError(f"its {key} must be finite numbers of the right shape")
    return values.astype(float)
