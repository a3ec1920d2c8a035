"""The formula constructs that are known to be harmless functions of one row."""

import ast

from proxsurr.formula.expressions import CONTRASTS, called
from proxsurr.formula.fixed import FIXED

# Each function with its number of arguments: one more would be NumPy's `out`.
_NUMPY = {
    **dict.fromkeys(("log", "log1p", "log2", "log10", "exp", "expm1", "sqrt", "cbrt", "square"), 1),
    **dict.fromkeys(
        ("abs", "absolute", "sign", "floor", "ceil", "sin", "cos", "tanh", "arcsinh"), 1
    ),
    **dict.fromkeys(("minimum", "maximum", "power"), 2),
    **dict.fromkeys(("clip", "where"), 3),
}
_ARITY = {"I": 1, "abs": 1} | {f"np.{name}": count for name, count in _NUMPY.items()}
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.BitAnd, ast.BitOr)
_COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def forbidden(code: str) -> str | None:
    """Give the first piece of a term's code that is not on the list, if there is one."""
    return first_forbidden(ast.parse(code, mode="eval").body)


def forbidden_contrast(code: str) -> str | None:
    """Give a contrast's code unless it is one of Patsy's, with constant arguments."""
    node = ast.parse(code, mode="eval").body
    if isinstance(node, ast.Call):
        listed = called(node) in CONTRASTS and _constant_keywords(node)
        return None if listed and all(map(_is_constant, node.args)) else code
    return None if code in CONTRASTS else code


def columns_in(code: ast.expr) -> tuple[str, ...]:
    """List the columns that allowed code reads."""
    calls = [node for node in ast.walk(code) if isinstance(node, ast.Call)]
    return tuple(dict.fromkeys(ast.literal_eval(c.args[0]) for c in calls if called(c) == "Q"))


def first_forbidden(node: ast.expr) -> str | None:
    """Give the first piece of parsed code that is not on the list, if there is one."""
    inside = operands(node)
    if inside is None:
        return ast.unparse(node)
    return next(filter(None, map(first_forbidden, inside)), None)


def operands(node: ast.expr) -> list[ast.expr] | None:
    """Give what is left to check inside an allowed node, or None for any other node."""
    match node:
        case ast.Constant(int() | float()) | ast.Call(ast.Name("Q"), [ast.Constant(str())], []):
            return []
        case ast.UnaryOp(ast.USub() | ast.UAdd() | ast.Invert(), operand):
            return [operand]
        case ast.BinOp(left, op, right) if isinstance(op, _ARITHMETIC):
            return [left, right]
        case ast.BinOp(left, ast.Pow(), right) if _is_small(right, left) or _reads_column(node):
            return [left, right]
        case ast.Compare(left, [op], [right]) if isinstance(op, _COMPARISONS):
            return [side for side in (left, right) if not isinstance(side, ast.Constant)]
        case ast.Call(ast.Attribute(column, "isin"), [values], []) if _is_constant(values):
            return [column]
        case ast.Call(_, arguments, []) if _ARITY.get(called(node) or "") == len(arguments):
            return arguments
        case ast.Call(ast.Name(name), arguments) if name in FIXED and _constant_keywords(node):
            return arguments
    return None


def _is_small(exponent: ast.expr, base: ast.expr) -> bool:
    """Allow 10**6 but not 9**9**9, which Python's unbounded integers would take hours over."""
    plain = isinstance(exponent, ast.Constant) and isinstance(base, ast.Constant)
    return plain and isinstance(value := ast.literal_eval(exponent), int | float) and value <= 100


def _reads_column(node: ast.expr) -> bool:
    return any(called(inner) == "Q" for inner in ast.walk(node))


def _constant_keywords(node: ast.Call) -> bool:
    return all(keyword.arg and _is_constant(keyword.value) for keyword in node.keywords)


def _is_constant(node: ast.expr) -> bool:
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return True
