"""Refuse a comparison with text, such as `x == "north"`, that a spelling makes false everywhere."""

import ast
from collections.abc import Mapping
from functools import partial

from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.allowlist import forbidden
from proxsurr.formula.expressions import Expression, parsed
from proxsurr.formula.frames import EXPERIMENTAL
from proxsurr.formula.labels import Level, folded
from proxsurr.formula.sample import Partition, Sample

_MOST_LABELS = 100  # More are ids: a model must not keep them, and new ones are no surprise.


def compared_labels(expression: Expression, sample: Sample) -> dict[str, set[Level]]:
    """Learn the labels of each column that is compared with text, which must have that text."""
    learned = {}
    for column, typed in _compared_texts(expression).items():
        kind = sample.descriptions[column].kind
        if kind not in ("text", "numbers"):
            continue
        _refuse_near_misses(expression, column, typed, sample)
        labels = _labels(sample, column) if kind == "text" else set()
        # An experiment may lack a level that the model has from the other sample.
        may_lack = kind == "text" and sample.frame.name == EXPERIMENTAL
        if typed and labels.isdisjoint(typed) and not may_lack:
            found = listing(sample.descriptions[column].labels, 8) if labels else "numbers"
            raise ProxsurrError(
                f"The term {expression.name!r} looks for the text {listing(typed)}, but column "
                f"{column!r} of {sample.label} holds only {found}. Write the value as the column "
                "has it, or drop the term."
            )
        if len(labels) <= _MOST_LABELS:
            learned[column] = labels
    return learned


def check_compared(
    expression: Expression, learned: Mapping[str, set[Level]], sample: Sample
) -> None:
    """Refuse a sample that lacks a compared label, and has others that may stand for it."""
    for column, typed in _compared_texts(expression).items():
        _refuse_near_misses(expression, column, typed, sample)
        known, about = learned.get(column, set()), sample.descriptions[column]
        new = [label for label in about.labels if label not in known and label not in typed]
        if not typed:  # A search within labels may be for any that has changed its spelling.
            respelled = {folded(str(label)) for label in new}
            typed = sorted(str(label) for label in known if folded(str(label)) in respelled)
        lacking = [text for text in typed if text in known and text not in about.labels]
        if about.kind == "text" and lacking and new and set(lacking) - _labels(sample, column):
            raise ProxsurrError(
                f"The term {expression.name!r} looks for {listing(lacking)}, which column "
                f"{column!r} of {sample.label} lacks, while it has labels that the model was not "
                f"fitted on: {listing(new)}. Make the spellings agree, or if these are other "
                "levels, compute the term as a column of each frame."
            )


def _refuse_near_misses(
    expression: Expression, column: str, typed: list[str], sample: Sample
) -> None:
    if forbidden(parsed(expression.code)):
        return  # Other code may well change the spelling itself.
    labels = sample.descriptions[column].labels
    absent = {folded(text): text for text in typed if text not in labels}
    for label in labels:
        if isinstance(label, str) and label not in typed and folded(label) in absent:
            raise ProxsurrError(
                f"The term {expression.name!r} looks for {absent[folded(label)]!r}, but column "
                f"{column!r} of {sample.label} spells it {label!r}. Make the spellings agree."
            )


def _compared_texts(expression: Expression) -> dict[str, list[str]]:
    """Give the labels that each column is compared with; none if it is only searched."""
    texts: dict[str, list[str]] = {}
    for node in () if expression.column else ast.walk(parsed(expression.code)):
        match node:
            case (
                ast.Compare(ast.Call(ast.Name("Q"), [name]), [ast.Eq() | ast.NotEq()], [values])
                | ast.Compare(values, [ast.Eq() | ast.NotEq()], [ast.Call(ast.Name("Q"), [name])])
                | ast.Call(
                    ast.Attribute(ast.Call(ast.Name("Q"), [name]), "isin" | "eq" | "ne"), [values]
                )
            ):
                items = (
                    values.elts if isinstance(values, ast.List | ast.Tuple | ast.Set) else [values]
                )
                typed = [item.value for item in items if isinstance(item, ast.Constant)]
                if typed and all(isinstance(text, str) for text in typed):
                    texts.setdefault(ast.literal_eval(name), []).extend(map(str, typed))
            case ast.Call(
                ast.Attribute(
                    ast.Attribute(ast.Call(ast.Name("Q"), [name]), "str"),
                    "contains" | "startswith" | "endswith" | "match" | "fullmatch",
                ),
                [ast.Constant()],
                keywords,
            ) if all(keyword.arg in ("na", "regex") for keyword in keywords):
                texts.setdefault(ast.literal_eval(name), [])
    return texts


def _labels(sample: Sample, column: str) -> set[Level]:
    """Give a text column's labels, with those of dropped rows."""
    return set().union(*sample.parts.collect(partial(_partition_labels, column)))


def _partition_labels(column: str, partition: Partition) -> set[Level]:
    if not partition.nobs:
        return set()
    return set(partition.columns[column].dropna().unique())
