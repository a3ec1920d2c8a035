"""Decide what each name in a term means: a column, a formula function or the caller's object."""

import ast
import builtins
import copy
import inspect
import unicodedata
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.errors import ProxsurrError
from proxsurr.formula.expressions import (
    CONTRASTS,
    FUNCTIONS,
    Expression,
    Scope,
    called,
    column_expression,
    literal,
    parsed,
)
from proxsurr.formula.frames import Frame
from proxsurr.formula.learning import LEARNERS
from proxsurr.formula.syntax import QUOTING

_FILLS = {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num", "combine_first"}
_MAX_INLINED = 1000
_UNKNOWN = object()
_FOREIGN_FUNCTIONS = {
    "poly": "For R's poly(x, 2), write x + I(x**2), which fits the same curve, or use bs(x, df=4).",
    "ns": "For a natural spline, write cr(x, df=4, constraints='center').",
    "factor": "For a category, write C(x).",
    "i": "For fixest's i(x), write C(x), and for i(x, z), C(x):z.",
    "relevel": 'To choose the base level, write C(x, Treatment("north")).',
    "ifelse": "Write np.where(condition, a, b).",
    "pmin": "Write np.minimum.",
    "pmax": "Write np.maximum.",
    "ln": "Write np.log.",
    "asinh": "Write np.arcsinh.",
    "cut": "Write pd.cut(x, [0, 10, 20]), with fixed edges.",
    "mean": "Write center(x) for x - mean(x), or compute the number first.",
}


class Namespace:
    """The frames' columns and the variables of the code that called into this package."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        names = [name for frame in frames for name in frame.columns if isinstance(name, str)]
        # Python normalises identifiers, so a column can differ from its own name in code.
        self.columns = {unicodedata.normalize("NFKC", name): name for name in names}
        self.columns.update(zip(names, names, strict=True))
        self.lengths = {frame.length for frame in frames}
        self.variables = _callers_variables()

    def bind(self, code: str) -> Expression:
        """Rewrite a factor so that it names its columns and carries all else that it needs."""
        if code in self.columns and code.isidentifier():
            return column_expression(self.columns[code], label=code)
        for constants in (True, False):  # A term needs data: `log(age)` cannot mean a scalar.
            binder = _Binder(self, code, constants)
            try:
                bound = ast.unparse(binder.visit(binder.parse()))
            except RecursionError:
                raise ProxsurrError(
                    f"The term {code!r} has too many operations. Compute it as a column."
                ) from None
            if binder.used:
                return Expression(code, bound, tuple(binder.used), Scope(binder.scope))
        raise ProxsurrError(f"The term {code!r} uses no column of the data. {QUOTING}")

    def is_data(self, value: Any) -> bool:
        """Say whether a variable looks like rows of data, which formulas may not read."""
        if isinstance(value, np.ndarray | list | tuple | pd.Index | pd.Categorical):
            return getattr(value, "ndim", 1) > 0 and len(value) in self.lengths
        if isinstance(value, pd.Series):  # A short one is knots or a lookup table.
            return len(value) in self.lengths or len(value) > _MAX_INLINED
        return not inspect.ismodule(value) and hasattr(value, "to_numpy")


def _callers_variables() -> dict[str, Any]:
    """Give the variables that Python code in the place of the call would see."""
    frame: FrameType | None = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "proxsurr":
        frame = frame.f_back
    if frame is None:
        return {}
    module, variables, inner = frame.f_globals, dict(frame.f_locals), frame.f_code
    # A comprehension, lambda or inner function has a frame of its own, without the variables
    # that only the formula names. The code around it has its code as a constant.
    while frame := frame.f_back:
        if any(constant is inner for constant in frame.f_code.co_consts):
            variables, inner = {**frame.f_locals, **variables}, frame.f_code
    return module | variables


class _Binder(ast.NodeTransformer):
    def __init__(self, namespace: Namespace, code: str, constants: bool) -> None:
        self.namespace, self.code, self.constants = namespace, code, constants
        self.used: dict[str, None] = {}
        self.scope: dict[str, Any] = {}
        self.local: set[str] = set()
        self.contrasts: list[ast.expr] = []

    def parse(self) -> ast.expr:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = parsed(self.code)
        except (SyntaxError, ValueError):
            raise ProxsurrError(
                f"The term {self.code!r} is not valid. Join terms with '+'. {QUOTING}"
            ) from None
        if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitOr):
            raise ProxsurrError(
                f"The '|' in {self.code!r} is inside brackets. Write the proxies as "
                "'Y ~ S + X | W', and a logical or as I(a | b)."
            )
        for node in ast.walk(tree):
            if isinstance(node, ast.arg):
                self.local.add(node.arg)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.local.add(node.id)
        return self.column(tree.id) if isinstance(tree, ast.Name) else tree

    def column(self, name: str) -> ast.expr:
        name = self.namespace.columns.get(name, name)
        self.used[name] = None
        return parsed(f"Q({name!r})")

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name, variables = node.id, self.namespace.variables
        if name in self.local or node in self.contrasts:
            return node
        if name in self.namespace.columns:
            return self.column(name)
        if name not in variables:
            known = name in FUNCTIONS or name in ("float", "int", "str", "bool")
            return node if known else self.column(name)
        return self.variable(name, variables[name])

    def variable(self, name: str, value: Any) -> ast.expr:
        """Write a constant into the code, and keep any other object beside it."""
        key = name if name.isidentifier() else f"member_{len(self.scope)}"
        if value is np or value is pd:
            return ast.Name("np" if value is np else "pd", ast.Load())
        if inspect.ismodule(value) or callable(value):
            self.scope[key] = value
        elif not self.constants or self.namespace.is_data(value):
            return self.column(name)
        elif _is_literal(value):
            return literal(value)
        else:
            self.scope[key] = copy.copy(value)
        return ast.Name(key, ast.Load())

    def look_up(self, node: ast.expr) -> Any:
        """Find the caller's object that `a`, `a.b` or `a["b"]` means, or give `_UNKNOWN`."""
        namespace = self.namespace
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            hidden = node.id in self.local or node.id in namespace.columns
            return _UNKNOWN if hidden else namespace.variables.get(node.id, _UNKNOWN)
        if not isinstance(node, ast.Attribute | ast.Subscript):
            return _UNKNOWN
        owner = self.look_up(node.value)
        if owner is _UNKNOWN or namespace.is_data(owner):
            return _UNKNOWN
        if isinstance(node, ast.Attribute):
            return getattr(owner, node.attr, _UNKNOWN)
        key = self.look_up(node.slice)
        try:
            return _UNKNOWN if key is _UNKNOWN else owner[key]
        except (LookupError, TypeError):  # Running the term will give the reason.
            return _UNKNOWN

    def member(self, node: ast.Attribute | ast.Subscript) -> ast.AST:
        """Keep `settings.cut` without the rest of `settings`, which a pickle would carry."""
        value = self.look_up(node)
        owner = self.look_up(node.value)
        # A method needs its object, and a module's function keeps its prefix.
        needs_owner = inspect.ismodule(owner) or getattr(value, "__self__", None) is owner
        if value is _UNKNOWN or (callable(value) and needs_owner):
            return self.generic_visit(node)
        return self.variable(ast.unparse(node), value)

    visit_Subscript = member

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if (dotted := ast.unparse(node)) in self.namespace.columns:
            raise ProxsurrError(f'Write the column {dotted} as Q("{dotted}").')
        if node.attr in _FILLS:
            raise ProxsurrError(
                f"The term {self.code!r} looks for missing values, but such rows are dropped "
                "before terms are computed. Fill or flag them in new columns of the frames."
            )
        if node.attr == "codes":
            raise ProxsurrError(
                f"The term {self.code!r} uses category codes, which can differ between frames. "
                "Use the column itself, or map its levels to numbers."
            )
        module = ast.unparse(node.value)
        if module in ("np", "pd") and hasattr(FUNCTIONS[module], node.attr):
            value = getattr(FUNCTIONS[module], node.attr)  # Even beside a column of that name.
            return literal(value) if _is_literal(value) else node
        return self.member(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if any(map(_joins_constant, [node.left, *node.comparators])):
            raise ProxsurrError(
                f"In {self.code!r}, Python applies '&' and '|' before it compares. Put each "
                "comparison in brackets, as in (a > 0) & (b > 0)."
            )
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name) or node.func.id in self.local:
            return self.generic_visit(node)
        if node.func.id == "Q":
            return self.quoted(node)
        node.func = self.function(node.func.id)
        # In C(x, Sum), Sum is the contrast even beside a column of that name.
        options = [*node.args[1:], *(k.value for k in node.keywords)] if called(node) == "C" else []
        self.contrasts += [option for option in options if ast.unparse(option) in CONTRASTS]
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def quoted(self, node: ast.Call) -> ast.expr:
        name: object = None
        if len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            name = node.args[0].value
        elif len(node.args) == 1 and isinstance(node.args[0], ast.Name):
            name = self.namespace.variables.get(node.args[0].id)
        if not isinstance(name, str):
            raise ProxsurrError(f"In {self.code!r}, Q() needs one name in quotes. {QUOTING}")
        return self.column(name)

    def function(self, name: str) -> ast.expr:
        value = None if name in ("C", "I") else self.namespace.variables.get(name)
        ufunc = value.__name__ if isinstance(value, np.ufunc) else ""
        if ufunc and getattr(np, ufunc, None) is value:
            return ast.Attribute(ast.Name("np", ast.Load()), ufunc, ast.Load())
        ours = name in FUNCTIONS or name in LEARNERS
        from_patsy = str(getattr(value, "__module__", "")).startswith("patsy")
        if callable(value) and not (ours and from_patsy):
            # The prefix keeps a caller's own `center` or `scale` apart from ours.
            name = f"own_{name}" if ours else name
            self.scope[name] = value
        elif not ours and not hasattr(builtins, name):
            advice = _FOREIGN_FUNCTIONS.get(name, "Define or import it first.")
            if isinstance(getattr(np, name, None), np.ufunc) or name in ("where", "clip"):
                advice = f"Write np.{name}."
            raise ProxsurrError(
                f"The term {self.code!r} calls {name}(), which is unknown. {advice}"
            )
        return ast.Name(name, ast.Load())


def _joins_constant(node: ast.expr) -> bool:
    """Recognise the `1 & b` that Python finds in `k > 1 & b`."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)):
        return False
    return any(isinstance(x, ast.Constant) or _joins_constant(x) for x in (node.left, node.right))


def _is_literal(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= _MAX_INLINED and all(map(_is_literal, value))
    if isinstance(value, float | np.floating):
        return not np.isnan(value)
    return isinstance(value, int | str | np.integer)
