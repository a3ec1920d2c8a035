"""Bring a column of any pandas type into one of three forms: numbers, labels or dates."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from proxsurr.arrays import Mask, Positions
from proxsurr.errors import ProxsurrError, listing

Values = Any  # A NumPy array of numbers, a pd.Categorical of labels or a pandas array of dates.
Level = bool | int | float | str

_INSPECTED_LABELS = 2001
_NUMBER_TYPES = (Real, Decimal, np.bool_)
_DATE_TYPES = (datetime.date, datetime.time, datetime.timedelta, pd.Period)
_PLAIN_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_NUMBER_TEXT = re.compile(
    r"[-+\u2212(<>]?\s*[$€£¥]?\s*[-+\u2212]?[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?\s*[$€£¥%]?[-)]?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_TEXT = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}(?:[ T].*)?|(?:19|20)\d\d[-/m](?:0?[1-9]|1[0-2])"
    rf"|(?:\d\d?[- ]?{_MONTH}|{_MONTH} \d\d?),?[- ]?\d{{2,4}}(?: .*)?",
    re.IGNORECASE,
)
_MISSING_TEXT = re.compile(r"\.[a-z]?|-+|\?|#.*|n/?a|nan|null|none|missing", re.IGNORECASE)


def normalise(column: pd.Series, where: str) -> Values:
    """Convert a column. Plain NumPy numbers are widened later, a block at a time."""
    dtype = column.dtype
    if types.is_complex_dtype(dtype):
        raise ProxsurrError(f"{where} holds complex numbers. Convert it to real ones.")
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return column.to_numpy()
    if isinstance(dtype, pd.CategoricalDtype):
        return _labels(column.cat.codes.to_numpy(), dtype.categories, bool(dtype.ordered))
    if types.is_numeric_dtype(dtype) or types.is_bool_dtype(dtype):
        return column.to_numpy(dtype=float, na_value=np.nan)
    if dtype.kind in "mM":
        return column.array.copy()
    codes, distinct = factorize(column, where)
    if not _is_text(distinct):
        held = {type(value) for value in distinct}
        if all(issubclass(kind, _NUMBER_TYPES) for kind in held):
            return np.append(np.asarray(distinct, dtype=float), np.nan)[codes]
        if all(issubclass(kind, _DATE_TYPES) for kind in held):
            return column.array.copy()
    return _labels(codes, distinct, ordered=False)


def factorize(column: Any, where: str) -> tuple[Positions, pd.Index]:
    """Code a column by its distinct values, with -1 for missing."""
    if column.dtype == np.float16:  # Which no pandas index can hold.
        column = column.astype(float)
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise ProxsurrError(
            f"{where} holds lists or other containers. Give it one number or label a row."
        ) from None
    if isinstance(distinct.dtype, pd.CategoricalDtype | pd.ArrowDtype):
        distinct = np.asarray(distinct)
    held = types.infer_dtype(distinct)
    if held == "bytes":
        raise ProxsurrError(
            f"{where} holds bytes ({listing(distinct[:3])}). Read the file with encoding=, or "
            "convert the column with .str.decode()."
        )
    if held.startswith("mixed"):  # read_csv can type each stretch of a long file differently.
        numbers = {str(as_level(value)) for value in distinct if isinstance(value, _NUMBER_TYPES)}
        if twice := [value for value in distinct if isinstance(value, str) and value in numbers]:
            raise ProxsurrError(
                f"{where} holds {listing(twice, 3)} both as text and as numbers. Give it one "
                "type, for example with read_csv's dtype= or na_values=."
            )
    return codes, pd.Index(distinct, tupleize_cols=False)


def as_level(value: Any) -> Level:
    """Spell a label one way, so that 2, 2.0 and np.int8(2) are the same level."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, _NUMBER_TYPES):
        return int(float(value)) if float(value).is_integer() else float(value)
    return str(value)


def folded(label: object) -> str:
    """Drop the differences of case and outer spaces."""
    return str(label).strip().casefold()


def sort_levels(levels: Sequence[Level] | set[Level]) -> list[Level]:
    """Sort numbers before text."""
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def missing_rows(values: Values) -> Mask | None:
    """Find the missing values, or return None if there are none."""
    if isinstance(values, np.ndarray) and surely_finite(values):
        return None
    missing = np.asarray(pd.isna(values))
    return missing if missing.any() else None


def surely_finite(values: np.ndarray) -> bool:
    """Rule out NaN and infinity in one fast pass. Overflow also gives False."""
    with np.errstate(over="ignore", invalid="ignore"):
        return values.dtype.kind != "f" or bool(np.isfinite(values.sum()))


def cluster_codes(column: pd.Series, where: str) -> tuple[Positions, pd.Index]:
    """Code cluster labels so that they compare across partitions and samples."""
    codes, labels = factorize(column, where)
    if _is_text(labels):
        stripped = labels.str.strip()
        if (stripped == ".").any():
            raise ProxsurrError(
                f"{where} holds '.', Stata's missing value, which would count as one cluster. "
                'Read the file with na_values=".".'
            )
        recode, labels = factorize(stripped.where(stripped != ""), where)
        return np.append(recode, -1)[codes], labels
    if types.is_numeric_dtype(labels.dtype):
        return codes, pd.Index(labels.to_numpy())
    return codes, pd.Index([as_level(label) for label in labels])


def _is_boolean(column: pd.Series) -> bool:
    if column.dtype == object:
        return types.infer_dtype(column.dropna()) == "boolean"
    return types.is_bool_dtype(column.dtype)


def _is_text(labels: pd.Index) -> bool:
    return len(labels) > 0 and types.infer_dtype(labels) == "string"


def _labels(codes: Positions, distinct: pd.Index, ordered: bool) -> pd.Categorical:
    if not _is_text(distinct):
        distinct = pd.Index([as_level(value) for value in distinct], dtype=object)
        if not distinct.is_unique:
            recode, distinct = pd.factorize(distinct)
            codes = np.append(recode, -1)[codes]
        return pd.Categorical.from_codes(codes, distinct, ordered=ordered, validate=False)
    labels = pd.Categorical.from_codes(codes, distinct, ordered=ordered, validate=False)
    blank = distinct[distinct.str.strip() == ""]  # Stata's missing string.
    return labels.remove_categories(blank) if len(blank) else labels


@dataclass(frozen=True)
class Description:
    """What a column holds. `kind` is "numbers", "text", "dates" or, with no values, "nothing"."""

    kind: str
    labels: tuple[Level, ...] = ()
    categories: tuple[Level, ...] | None = None  # Set if the user's column is categorical.
    ordered: bool = False
    boolean: bool = False  # Whether the user's column holds True and False, read as 1 and 0.

    @classmethod
    def of(cls, column: pd.Series, values: Values, keep: Mask | None) -> Description:
        """Describe the kept rows of one partition's column, given its normalised values."""
        if not (len(values) if keep is None else keep.any()):
            return cls("nothing")
        if not isinstance(values, pd.Categorical):
            kind = "numbers" if isinstance(values, np.ndarray) else "dates"
            return cls(kind, boolean=_is_boolean(column))
        used = np.flatnonzero(np.bincount(values.codes if keep is None else values.codes[keep]))
        labels = tuple(values.categories[used[:_INSPECTED_LABELS]])
        if len(used) > len(labels) and _NUMBER_TEXT.fullmatch(str(labels[0])):
            # The few cells that made a column of numbers text can be anywhere in it.
            rest = values.categories[used[len(labels) :]]
            labels += tuple(rest[~rest.astype(str).str.fullmatch(_PLAIN_NUMBER)][:3])
        declared = isinstance(column.dtype, pd.CategoricalDtype)
        categories = tuple(values.categories[:_INSPECTED_LABELS]) if declared else None
        kind = "text" if any(isinstance(label, str) for label in labels) else "numbers"
        return cls(kind, labels, categories, bool(values.ordered))

    @classmethod
    def merge(cls, parts: Sequence[Description], where: str) -> Description:
        """Describe a column from its partitions."""
        filled = [part for part in parts if part.kind != "nothing"] or [parts[0]]
        kinds = sorted({part.kind for part in filled})
        if len(kinds) > 1:
            raise ProxsurrError(
                f"{where} holds {' and '.join(kinds)} in different partitions. Give it one type."
            )
        first = filled[0]
        labels = tuple(dict.fromkeys(label for part in filled for label in part.labels))
        agreed = all(part.categories == first.categories for part in filled)
        categories = first.categories if agreed else tuple(sort_levels(labels))
        boolean = all(part.boolean for part in filled)
        return cls(first.kind, labels, categories, first.ordered, boolean)

    def doubt(self) -> str | None:
        """Say why these labels may not be meant as categories, if there is a reason."""
        texts = [label for label in self.labels if isinstance(label, str)]
        declared = self.categories or ()
        numbers = [label for label in declared if not isinstance(label, str | bool)]
        if numbers and (self.ordered or len(numbers) < len(declared)):
            named = [label for label in declared if isinstance(label, str)]
            return (
                f"is categorical but holds numbers ({listing(named[:2] + numbers[:3])}), as a "
                "Stata column does when only some of its values are labelled. Read the file with "
                "convert_categoricals=False and set any missing-value codes to NaN"
            )
        if not texts:
            return None
        meant = [text for text in texts if not _MISSING_TEXT.fullmatch(text.strip())]
        numeric = [text for text in meant if _NUMBER_TEXT.fullmatch(text.strip())]
        if len(texts) < len(self.labels) or (numeric and 2 * len(numeric) >= len(meant)):
            odd = [text for text in texts if not re.fullmatch(_PLAIN_NUMBER, text)]
            odd.sort(key=set(numeric).__contains__)
            return (
                f"holds text among numbers or numbers as text ({listing(odd or texts, 3)}). "
                "Convert it, for example with read_csv's decimal=, thousands= or na_values="
            )
        if 2 * sum(bool(_DATE_TEXT.fullmatch(text.strip())) for text in meant) > len(meant):
            return f"holds dates as text ({listing(texts, 3)}). Convert it to a number of days"
        return self.respelling()

    def respelling(self) -> str | None:
        """Say which labels differ only in case or spaces, if any do."""
        seen: dict[str, Level] = {}
        for label in self.labels:
            first = seen.setdefault(folded(label), label)
            if first != label:
                return f"spells one level both {first!r} and {label!r}. Make the spellings agree"
        return None
