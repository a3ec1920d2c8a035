"""Evaluate the Python expression of one factor on some rows."""

import ast
import warnings
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import patsy

from proxsurr.core.arrays import Floats
from proxsurr.core.cached import cached_property
from proxsurr.errors import ProxsurrError, counted
from proxsurr.formula.fixed import FIXED
from proxsurr.formula.partition import Chunk, Partition

_ONE_VALUE_AT_A_TIME = (
    "Python's and, or, not, in, if, max, min and a < x < b take single values, not columns. Write "
    "&, |, ~, x.isin([1, 2]), np.where, np.maximum, np.minimum or (a < x) & (x < b)."
)


def _inner_c(*_: Any, **__: Any) -> None:
    raise TypeError("C() must be the outermost call, as in C(x // 10)")


CONTRASTS = {name: getattr(patsy, name) for name in ("Treatment", "Sum", "Poly", "Helmert", "Diff")}
FUNCTIONS: dict[str, Any] = {
    "np": np,
    "pd": pd,
    "I": lambda values: values,
    "C": _inner_c,  # An outer C() is taken apart before evaluation.
    "ContrastMatrix": patsy.ContrastMatrix,
    **CONTRASTS,
    **FIXED,
}


class Scope(dict[str, Any]):
    """The caller's objects that an expression uses. Lambdas and modules survive pickling."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_scope, (cloudpickle.dumps(dict(self)),)


def _restore_scope(payload: bytes) -> Scope:
    return Scope(cloudpickle.loads(payload))


@dataclass(frozen=True, eq=False)
class Expression:
    """A factor as typed (`name`), and as `code` in which every column is `Q("column")`."""

    name: str
    code: str
    columns: tuple[str, ...]
    scope: Scope = field(default_factory=Scope)

    @cached_property
    def column(self) -> str | None:
        """The column's name, if the expression is nothing more."""
        return self.columns[0] if self.code == f"Q({self.columns[0]!r})" else None

    @property
    def label(self) -> str:
        """The column's name, or else the expression as typed."""
        return self.column or self.name

    def inside(self, function: str, settings: dict[str, Any]) -> "Expression":
        """Give the expression that calls a function on this one."""
        keywords = ", ".join(f"{key}={_plain(value)!r}" for key, value in settings.items())
        return replace(self, code=f"{function}({self.code}, {keywords})")

    def evaluate(self, chunk: Chunk, label: str) -> Any:
        """Compute one value, or one row of values, for each row of the chunk."""
        if self.column is not None:
            return chunk[self.column]
        result = self.run(self.code, label, chunk)
        if isinstance(result, pd.Series) and isinstance(result.dtype, pd.CategoricalDtype):
            result = result.array
        elif isinstance(result, pd.Series | pd.DataFrame) or (
            isinstance(result, list) and all(map(pd.api.types.is_scalar, result))
        ):
            result = pd.DataFrame(result).infer_objects().to_numpy()
        if getattr(result, "shape", ())[:1] != (len(chunk[self.columns[0]]),) or result.ndim > 2:
            raise ProxsurrError(
                f"The term {self.name!r} does not give one value for each row of {label}. "
                "Write it as a function of the row's own columns."
            )
        return result[:, 0] if result.shape[1:] == (1,) else result

    def run(self, code: str, label: str, chunk: Chunk | None = None) -> Any:
        """Run a piece of this expression's code."""
        names = {**FUNCTIONS, **self.scope, **_OPERATORS}
        if chunk is not None:
            names["Q"] = lambda name: _series(chunk[name])
        try:
            with np.errstate(all="ignore"):
                return eval(_compiled(code), names)
        except Exception as error:
            cause = f"{str(error).rstrip('.')}. Check its arguments and the types of its columns."
            if cause.startswith("The truth value of"):
                cause = _ONE_VALUE_AT_A_TIME
            raise ProxsurrError(
                f"The term {self.name!r} cannot be computed in {label}: {cause}"
            ) from None

    def numbers(self, chunk: Chunk, partition: Partition) -> Floats:
        """Compute finite float64 values, or say how many rows of the partition have none."""
        values = self._floats(chunk, partition.label)
        if self.column is None and not np.isfinite(values).all():
            everywhere = self._floats(partition.chunk(self.columns), partition.label)
            bad = ~np.isfinite(everywhere).reshape(len(everywhere), -1).all(axis=1)
            if ".map({" in self.code:
                cause = "as a value that .map() does not list is. List every value"
            else:
                cause = (
                    "as the log of zero or a division by zero is. "
                    "Change the term (np.log1p allows zeros)"
                )
            raise ProxsurrError(
                f"The term {self.name!r} is infinite or undefined in {counted(int(bad.sum()))} of "
                f"{partition.label}, {cause} or remove those rows."
            )
        return values

    def _floats(self, chunk: Chunk, label: str) -> Floats:
        values = np.asarray(self.evaluate(chunk, label))
        if values.dtype.kind == "O":
            values = pd.DataFrame(values).infer_objects().to_numpy().reshape(values.shape)
        if values.dtype.kind not in "biuf":
            raise ProxsurrError(
                f"The term {self.name!r} must give real numbers, but gives {values.dtype} values "
                f"in {label}. Convert it to numbers (for dates, days since a start), or put it "
                "in C() for one dummy a value."
            )
        return values.astype(float, copy=False)


def parsed(code: str) -> ast.expr:
    """Give the syntax of an expression's code."""
    return ast.parse(code, mode="eval").body


def reads_column(node: ast.expr) -> bool:
    """Say whether some syntax depends on the data."""
    return any(called(inner) == "Q" for inner in ast.walk(node))


def literal(value: Any) -> ast.expr:
    """Build the syntax for a number, a string or a list of them. Floats keep every digit."""
    return parsed(ast.unparse(_constant(_plain(value))))


def _constant(value: Any) -> ast.expr:
    if isinstance(value, list | tuple):
        kind = ast.List if isinstance(value, list) else ast.Tuple
        return kind(list(map(_constant, value)), ast.Load())
    return ast.Constant(value)


def called(node: ast.AST) -> str | None:
    """Name the function that a node calls, if it is a call."""
    return ast.unparse(node.func) if isinstance(node, ast.Call) else None


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


class _Unranked(str):
    """A label of an ordered categorical, which must not fall back on the alphabet's order."""

    def __lt__(self, other: object) -> bool:
        raise TypeError("frames can order categories differently, so list levels with .isin([...])")

    __le__ = __gt__ = __ge__ = __lt__


def _series(values: Any) -> pd.Series:
    """Give plain numbers or text: on categoricals, `==` fails and `.map` gives categories."""
    if not isinstance(values, pd.Categorical):
        return pd.Series(values, copy=True)  # A copy, since the user's function may write to it.
    if not any(isinstance(label, str) for label in values.categories[:100]):
        return pd.Series(np.asarray(values, dtype=float))
    codes, used = pd.factorize(values.codes)  # A block may use few of many categories.
    labels = values.categories[used].to_numpy(dtype=object)
    if values.ordered:
        labels = np.array([_Unranked(x) if isinstance(x, str) else x for x in labels], dtype=object)
    return pd.Series(labels[codes], dtype=object)


def _truth(values: Any) -> Any:
    if not np.isin(values, (0, 1)).all():
        raise TypeError("'&', '|' and '~' need true or false values, as in (a > 0) & (b > 0)")
    return values != 0


def _bounded(value: Any) -> Any:
    """Turn an integer too long for NumPy into a float: Python's own would grow without limit."""
    return float(value) if isinstance(value, int) and abs(value) >= 2**63 else value


def _countable(values: Any) -> Any:
    boolean = pd.api.types.is_bool_dtype(getattr(values, "dtype", None))
    return values * 1.0 if boolean else _bounded(values)


def _multipliable(values: Any) -> Any:
    """Refuse a text column, which Python would repeat or use as a format."""
    if np.ndim(values) and pd.api.types.infer_dtype(values) in _WITH_TEXT:
        raise TypeError("'*' and '%' need numbers, not text")
    return _countable(values)


_WITH_TEXT = ("string", "mixed", "mixed-integer")
_OPERATORS = {f.__name__: f for f in (_truth, _bounded, _countable, _multipliable)}
_WRAPPERS: dict[type, str] = {
    **dict.fromkeys((ast.BitAnd, ast.BitOr, ast.Invert), "_truth"),
    **dict.fromkeys((ast.Mult, ast.Mod), "_multipliable"),
}


class _Operands(ast.NodeTransformer):
    """Bound integers, and make 0/1 and boolean columns alike: both do logic, and both add up."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if (called(node) or "").startswith("np."):
            node.args = [
                argument if isinstance(argument, ast.Starred) else _call("_bounded", argument)
                for argument in node.args
            ]
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        wrapper = _WRAPPERS.get(type(node.op), "_countable")
        node.left, node.right = _call(wrapper, node.left), _call(wrapper, node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        node.operand = _call(_WRAPPERS.get(type(node.op), "_countable"), node.operand)
        return node


def _call(function: str, node: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(function, ast.Load()), [node], [])


@lru_cache(maxsize=1024)
def _compiled(code: str) -> CodeType:
    tree = _Operands().visit(ast.parse(code, mode="eval"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)  # Running the code gives the real error.
        return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


def column_expression(name: str, label: str | None = None) -> Expression:
    """Give the expression that is one column, with its name as the `label` by default."""
    return Expression(label or name, f"Q({name!r})", (name,))
