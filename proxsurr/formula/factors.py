"""Factors: expressions whose type, transforms and levels have been learned from a sample."""

import ast
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Positions
from proxsurr.core.cached import cached_property
from proxsurr.errors import ProxsurrError, counted, listing
from proxsurr.formula.allowlist import forbidden
from proxsurr.formula.comparisons import check_compared, compared_labels
from proxsurr.formula.dates import TimeScale
from proxsurr.formula.decimals import as_decimals, is_narrow
from proxsurr.formula.expressions import Expression, Scope, called, parsed
from proxsurr.formula.labels import Level, LevelFinder, as_level, factorize, sort_levels
from proxsurr.formula.learning import check_rowwise, check_whole_numbers, fix_transforms
from proxsurr.formula.partition import Chunk, Partition
from proxsurr.formula.sample import Sample
from proxsurr.formula.syntax import MAX_COLUMNS, quoted


@dataclass(frozen=True, eq=False)
class Factor:
    """A fixed function of a row that gives `width` numbers or one of `levels`."""

    expression: Expression
    kinds: dict[str, str]  # The kind of each column when the factor was learned.
    declared: bool = False  # Whether the user wrote C().
    width: int = 1
    levels: tuple[Level, ...] | None = None
    contrast: str | None = None
    time_scales: dict[str, TimeScale] = field(default_factory=dict)  # Of its columns, in learning.
    labels: dict[str, set[Level]] = field(default_factory=dict)  # Of those compared with text.
    bit_for_bit: bool = False  # Whether it was fitted on narrow floats as stored, not as decimals.

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return self.expression.columns

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """What two factors share if they give the same values."""
        scope = tuple(map(id, self.expression.scope.values()))
        return self.expression.code, self.levels, scope, self.bit_for_bit

    @cached_property
    def _finder(self) -> LevelFinder:
        return LevelFinder(self.levels or ())

    def check(self, sample: Sample) -> None:
        """Refuse a sample whose columns hold something else than they did in learning."""
        bare = self.expression.column
        # Known levels settle what a text column means, and any other level is refused by name.
        settled = bare and self.levels and self.kinds.get(bare) == sample.descriptions[bare].kind
        if not (self.declared or settled):
            _refuse_doubts(self.expression, sample)
        check_compared(self.expression, self.labels, sample)
        for column, kind in self.kinds.items():
            found = sample.descriptions[column]
            if found.kind not in (kind, "nothing"):
                examples = f" ({listing(found.labels, 3)})" if found.labels else ""
                raise ProxsurrError(
                    f"Column {column!r} holds {found.kind}{examples} in {sample.label}, but {kind} "
                    "where the model was fitted. Give it the same type in both."
                )
        for column, learned in self.time_scales.items():
            self._check_time_scale(sample, column, learned)

    def _check_time_scale(self, sample: Sample, column: str, learned: TimeScale) -> None:
        """Allow another unit or time zone only where the term's values do not depend on it."""
        found = sample.descriptions[column].time_scale
        if found is None or found == learned:
            return
        compare = partial(_same_on_both_scales, self.expression, column, found, learned)
        if not (found.converts_to(learned) and all(sample.parts.collect(compare))):
            raise ProxsurrError(
                f"Column {column!r} holds {found} in {sample.label}, but {learned} where the model "
                f"was fitted, which changes {self.expression.name!r}. Make them agree, with "
                ".dt.as_unit(), .dt.tz_convert() or .dt.tz_localize()."
            )

    def evaluate(self, chunk: Chunk, partition: Partition) -> Any:
        """Give the factor's numbers, or each row's position among its levels."""
        if self.bit_for_bit:
            stored = {name: partition.columns[name].dtype for name in self.columns}
            chunk = chunk | {
                name: chunk[name].astype(dtype).astype(float)
                for name, dtype in stored.items()
                if is_narrow(dtype)
            }
        if self.levels is None:
            return self.expression.numbers(chunk, partition)
        codes, labels = coded(self.expression, chunk, partition)
        positions = np.array([self._finder.position(label) for label in labels.tolist()])[codes]
        if positions.min() < 0:
            counts = count_levels(self.expression, partition)
            unseen = [level for level in counts if self._finder.position(level) < 0]
            found = ", ".join(f"{level!r} ({counted(counts[level])})" for level in unseen[:5])
            raise ProxsurrError(
                f"In {partition.label}, {self.expression.name!r} has levels that the model was not "
                f"fitted on: {found}. It knows {listing(self.levels, 8)}. Check the spelling, "
                "merge the levels or drop those rows."
            )
        return positions


def learn_factors(expressions: Sequence[Expression], sample: Sample) -> list[Factor]:
    """Learn some factors. Their levels and widths take one pass over the sample in all."""
    drafts = [_draft(expression, sample) for expression in expressions]
    unknown = [factor for factor, _ in drafts if not _is_plain_number(factor, sample)]
    findings: dict[Factor, Sequence[_Finding]] = {
        factor: [_Finding(1, sample.counted_levels[column])]
        for factor in unknown
        if (column := factor.expression.column) in sample.counted_levels
    }
    if unknown := [factor for factor in unknown if factor not in findings]:
        inspected = sample.parts.collect(partial(_inspect_all, unknown))
        findings |= dict(zip(unknown, zip(*filter(None, inspected), strict=True), strict=True))
    return [
        _completed(factor, wanted, findings[factor], sample) if factor in findings else factor
        for factor, wanted in drafts
    ]


def count_levels(expression: Expression, partition: Partition) -> Counter[Level]:
    """Count the rows of each level, stopping just past the limit on design columns."""
    if not partition.size:
        return Counter()
    if expression.column is not None:
        return partition.count_levels(expression.column)
    return partition.count_codes(*coded(expression, partition.chunk(expression.columns), partition))


def _draft(expression: Expression, sample: Sample) -> tuple[Factor, Any]:
    """Take an outer C() apart and fix the transforms. Also return the levels that C() lists."""
    found = {column: sample.descriptions[column] for column in expression.columns}
    kinds = {column: about.kind for column, about in found.items()}
    scales = {column: about.time_scale for column, about in found.items() if about.time_scale}
    if any(about.narrow for about in found.values()):
        expression = _with_decimal_constants(expression)
    node: Any = parsed(expression.code) if expression.code.startswith("C(") else None
    if called(node) != "C":
        _refuse_doubts(expression, sample)
        labels = compared_labels(expression, sample)
        fixed = fix_transforms(expression, sample)
        return Factor(fixed, kinds, time_scales=scales, labels=labels), None
    given = dict(zip(("data", "contrast", "levels"), node.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in node.keywords}
    if "data" not in given or len(node.args) > 3 or set(given) - {"data", "contrast", "levels"}:
        raise ProxsurrError(
            f"In {expression.name!r}, C() takes a column, then optionally a contrast and levels=, "
            'as in C(x, Treatment("north")).'
        )
    code = {key: ast.unparse(value) for key, value in given.items()}
    inner = fix_transforms(replace(expression, code=code["data"]), sample)
    wanted = expression.run(f"list({code['levels']})", sample.label) if "levels" in code else None
    factor = Factor(inner, kinds, declared=True, contrast=code.get("contrast"), time_scales=scales)
    return replace(factor, labels=compared_labels(inner, sample)), wanted


def _with_decimal_constants(expression: Expression) -> Expression:
    """Read a cutoff taken from a float32 column, such as its median, as the column is read."""
    if expression.column is not None:
        return expression
    tree, scope = parsed(expression.code), Scope(expression.scope)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, float):
            node.value = float(as_decimals(node.value))
    for name, value in scope.items():
        if isinstance(value, np.ndarray | pd.Series) and value.dtype.kind == "f":
            scope[name] = value.astype(float)
            scope[name][:] = as_decimals(value)
    return replace(expression, code=ast.unparse(tree), scope=scope)


def _same_on_both_scales(
    expression: Expression, column: str, own: TimeScale, other: TimeScale, partition: Partition
) -> bool:
    if not partition.size:
        return True
    chunk = partition.chunk(expression.columns)
    try:
        converted = other.express(chunk[column])
    except (pd.errors.OutOfBoundsDatetime, pd.errors.OutOfBoundsTimedelta):
        return False
    # Both sides are rounded to the coarser unit, so that only the scale differs.
    first, second = (
        pd.DataFrame(np.asarray(expression.evaluate(chunk | {column: values}, partition.label)))
        for values in (converted, own.express(converted))
    )
    if all(dtype.kind in "iuf" for dtype in first.dtypes):
        return bool(np.allclose(first, second, rtol=1e-12, atol=0, equal_nan=True))
    return first.astype(object).equals(second.astype(object))


def _refuse_doubts(expression: Expression, sample: Sample) -> None:
    for column in expression.columns:
        description = sample.descriptions[column]
        doubt = description.doubt()
        if description.kind == "dates" and expression.column is not None:
            doubt = "holds dates. Convert it to a number, such as days since a start"
        if doubt:
            raise ProxsurrError(
                f"Column {column!r} of {sample.label} {doubt}. If each value is a category of its "
                f"own, write C({quoted(column)})."
            )


def _is_plain_number(factor: Factor, sample: Sample) -> bool:
    column = factor.expression.column
    return column is not None and not factor.declared and not sample.descriptions[column].labels


class _Finding(NamedTuple):
    width: int
    counts: Counter[Level] | None = None
    order: tuple[Level, ...] | None = None


def _inspect_all(factors: list[Factor], partition: Partition) -> list[_Finding]:
    return [_inspect(factor, partition) for factor in factors] if partition.size else []


def _inspect(factor: Factor, partition: Partition) -> _Finding:
    expression = factor.expression
    if expression.column is not None:
        return _Finding(1, count_levels(expression, partition))
    chunk = partition.chunk(expression.columns)
    if forbidden(parsed(expression.code)):
        check_rowwise(expression, chunk, partition.label)
        check_whole_numbers(expression, chunk, partition)
    head = expression.evaluate({name: v[:100] for name, v in chunk.items()}, partition.label)
    if isinstance(head, pd.Categorical):
        order = tuple(map(as_level, head.categories[: MAX_COLUMNS + 1]))
        return _Finding(1, count_levels(expression, partition), order)
    if head.ndim > 1 and not factor.declared:
        return _Finding(head.shape[1])
    labelled = factor.declared or pd.api.types.infer_dtype(head) in ("string", "boolean")
    return _Finding(1, count_levels(expression, partition) if labelled else None)


def _completed(factor: Factor, wanted: Any, findings: Sequence[_Finding], sample: Sample) -> Factor:
    if findings[0].counts is None:
        return replace(factor, width=findings[0].width)
    seen = {level for finding in findings for level in finding.counts or ()}
    name, column = factor.expression.name, factor.expression.column
    if len(seen) > MAX_COLUMNS:
        raise ProxsurrError(
            f"{name!r} has more than {MAX_COLUMNS:,} levels in {sample.label}, and each would be a "
            "design column. Group the levels or, for an id, cluster on it with groups=. A linear "
            "fit() can also take it in absorb=, which family= and cross-fitting turn into columns."
        )
    order = findings[0].order if column is None else sample.descriptions[column].categories
    if wanted is not None:
        found = list(seen)
        finder = LevelFinder(found)
        order = tuple(found[at] for at in map(finder.position, wanted) if at >= 0)
        if seen - set(order):
            raise ProxsurrError(
                f"{name!r} does not list {listing(sort_levels(seen - set(order)))}, found in "
                f"{sample.label}. Add them to levels=, or drop those rows."
            )
    ordered = [level for level in dict.fromkeys(order or ()) if level in seen]
    return replace(factor, levels=(*ordered, *sort_levels(seen - set(ordered))))


def coded(expression: Expression, chunk: Chunk, partition: Partition) -> tuple[Positions, Any]:
    """Give each row's code for the expression's value, and the labels that those stand for."""

    def code(rows: Chunk) -> tuple[Positions, Any]:
        values = expression.evaluate(rows, partition.label)
        if isinstance(values, pd.Categorical) and len(values.categories) <= MAX_COLUMNS:
            return values.codes, values.categories.to_numpy()
        if values.ndim > 1:
            raise ProxsurrError(f"C() takes one column, but {expression.name!r} gives it several.")
        return factorize(values, f"The term {expression.name!r}")

    codes, labels = code(chunk)
    if codes.min() < 0:
        undefined = int((code(partition.chunk(expression.columns))[0] < 0).sum())
        raise ProxsurrError(
            f"The term {expression.name!r} has no level for {counted(undefined)} of "
            f"{partition.label}. Make its bins or mapping cover every value."
        )
    return codes, labels
