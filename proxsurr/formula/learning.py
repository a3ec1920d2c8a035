"""Learn a sample's transforms, and make sure that nothing else in a term depends on other rows."""

import ast
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Positions
from proxsurr.errors import ProxsurrError
from proxsurr.formula.expressions import Expression, Scope, called
from proxsurr.formula.sample import Chunk, Sample
from proxsurr.formula.transforms import LEARNERS
from proxsurr.formula.variable import Variable

_PROBED_ROWS = 1000


def fix_transforms(expression: Expression, sample: Sample) -> Expression:
    """Replace each stateful transform by a fixed one, innermost first."""
    if expression.column is not None:
        return expression
    fixer = _Fixer(replace(expression, scope=Scope(expression.scope)), sample)
    tree = fixer.visit(ast.parse(expression.code, mode="eval"))
    return replace(fixer.expression, code=ast.unparse(tree))


class _Fixer(ast.NodeTransformer):
    def __init__(self, expression: Expression, sample: Sample) -> None:
        self.expression, self.sample = expression, sample

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = called(node) or ""
        custom = getattr(self.expression.scope.get(name), "__patsy_stateful_transform__", None)
        try:
            if custom is not None:
                return self.custom(node, custom())
            return self.builtin(node, name) if name in LEARNERS else node
        except ProxsurrError:
            raise
        except Exception as error:
            reason = str(error).removeprefix("_")
            raise ProxsurrError(
                f"The term {self.expression.name!r} cannot be learned from {self.sample.label}: "
                f"{reason}. Check the arguments of {name}()."
            ) from None

    def builtin(self, node: ast.Call, name: str) -> ast.expr:
        if not node.args:
            raise ValueError("its first argument must be a column")
        data = len(node.args) if name == "te" else 1
        code = ", ".join(ast.unparse(argument) for argument in node.args[:data])
        variable = Variable(replace(self.expression, code=code), self.sample)
        options = [self.constant(argument) for argument in node.args[data:]]
        keywords = {str(keyword.arg): self.constant(keyword.value) for keyword in node.keywords}
        fixed = variable.through(*LEARNERS[name](variable, *options, **keywords))
        return ast.parse(fixed.expression.code, mode="eval").body

    def constant(self, node: ast.expr) -> Any:
        if any(called(inner) == "Q" for inner in ast.walk(node)):
            raise ValueError("its options depend on the data, so compute them beforehand")
        return self.expression.run(ast.unparse(node), self.sample.label)

    def custom(self, node: ast.Call, transform: Any) -> ast.expr:
        """Learn a transform that the user made with `patsy.stateful_transform`."""
        partition = self.sample.in_memory(f"the transform in {self.expression.name!r}")
        key = f"learned_{len(self.expression.scope)}"
        self.expression.scope[key] = transform
        node.func = ast.Attribute(ast.Name(key, ast.Load()), "memorize_chunk", ast.Load())
        chunk = partition.chunk(self.expression.columns)
        self.expression.run(ast.unparse(node), partition.label, chunk)
        transform.memorize_finish()
        node.func.attr = "transform"
        return node


def check_rowwise(expression: Expression, chunk: Chunk, label: str) -> None:
    """Refuse a term whose value in a row changes with the other rows that it is computed on."""
    length = len(chunk[expression.columns[0]])
    keys = [_sort_key(values) for values in chunk.values()]
    extremes = [position for key in keys for position in (key.argmin(), key.argmax())]
    probe = np.unique(np.r_[np.linspace(0, length - 1, _PROBED_ROWS).astype(int), extremes])

    def computed(rows: Positions) -> Any:
        subset = {name: values[rows] for name, values in chunk.items()}
        return np.asarray(expression.evaluate(subset, label))

    # All rows, since a sparse probe would miss a mean within small groups.
    together = np.asarray(expression.evaluate(chunk, label))[probe]
    parts = [np.arange(len(probe))[::-1]]
    for key in keys:
        order = np.argsort(key[probe], kind="stable")
        parts += [*np.array_split(order, 2), order[[0, 0]], order[[-1, -1]]]
    for part in filter(len, parts):
        try:
            same = _same(computed(probe[part]), together[part])
        except (ValueError, TypeError):  # Our own error, or values that cannot be compared.
            same = False
        if not same:
            raise ProxsurrError(
                f"The term {expression.name!r} depends on other rows of {label}, so it would mean "
                "something else in each sample. Write center(x), standardize(x) or bs(x, df=4), "
                "with no prefix: they are learned once. For bins, caps or ranks, use fixed "
                "numbers, as in pd.cut(x, [0, 10, 20])."
            )


def _sort_key(values: Any) -> Any:
    return values if isinstance(values, np.ndarray) else pd.factorize(values)[0]


def _same(first: Any, second: Any) -> bool:
    if first.shape != second.shape:
        return False
    if first.dtype.kind in "iuf" and second.dtype.kind in "iuf":
        noise = 1e-12 * np.abs(second[np.isfinite(second)]).max(initial=0)
        return bool(np.allclose(first, second, rtol=1e-9, atol=noise, equal_nan=True))
    return bool(((first.astype(object) == second.astype(object)) | pd.isna(second)).all())
