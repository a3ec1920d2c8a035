"""When two labels are the same: one set of rules for clusters, arms, folds and levels.

Equal values are one label, whatever their types (`as_level`). Text is never merged on a guess:
two spellings that probably mean one thing (`folded`) are refused.
"""

import datetime
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from proxsurr.core.arrays import Positions
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.dates import DATE_TEXT, DATE_TYPES, typed_dates
from proxsurr.formula.decimals import as_decimals, is_narrow, widened

Level = bool | int | float | str

NUMBER_TYPES = (Real, Decimal, np.bool_)

_WHOLE_NUMBER = re.compile(r"[-+]?\d+(?:\.0*)?|\d(?:\.\d+)?[eE]\+\d\d?")
_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d)(:\d\d)?(?:\.0+)?")
_ZONED_TIME = re.compile(r"\d{4}-\d\d-\d\d [\d:.]+[-+]\d\d:\d\d")
_INVISIBLE = re.compile("[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_MAY_BE_RESPELLED = r"[^ -~]|  |^[-+0 ]| $|[.:+,']|\d \d"  # Other text is its `_plain_text`.
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:[,' ]\d{3})+(?:\.0*)?")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")
_PLACEHOLDER = (
    r"\.[a-z]?|nan|NaN|NaT|None|<NA>|NULL|null|\\N|#?N/A|n/a|[nN]\.[aA]\.|\?|-+"
    r"|#(?:REF|VALUE|NUM|NULL|DIV/0)!|#NAME\?"
)
_LETTER_CODE = r"[A-Za-z]{2}|[A-Z]{3,5}"
_ROUNDED_ID = r"\d(?:\.\d+)?[eE]\+[1-9]\d"
_INNER_CAPITAL = re.compile(r"[a-z]\d*[A-Z]")
_INNER_CAPITALS_IN_CODES = 0.1  # Names such as McDonald are rarer than this.


def as_level(value: Any) -> Level:
    """Spell a label one way, so that 2, 2.0, Decimal(2) and np.int8(2) are the same level."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, np.datetime64 | datetime.date):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return str(pd.Timedelta(value))
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, np.floating):
        value = float(widened(np.asarray(value)))
    if isinstance(value, NUMBER_TYPES):
        return int(value) if float(value).is_integer() else float(value)  # type: ignore[arg-type]
    return str(value)


def sort_levels(levels: Iterable[Level]) -> list[Level]:
    """Sort numbers before text."""
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


class LevelFinder:
    """Find labels, from a frame or from an option such as `control=`, among known levels."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self._exact = {level: position for position, level in enumerate(levels)}
        self._by_value = {_value(level): position for level, position in self._exact.items()}

    def position(self, label: Any) -> int:
        """Give the label's position, or -1."""
        level = label if type(label) is str else as_level(label)
        return self._exact[level] if level in self._exact else self._by_value.get(_value(level), -1)


def _value(level: Level) -> Level:
    """Drop what a label keeps from an earlier type: float32's last digits, a date's midnight.

    An instant is the same in every time zone.
    """
    if isinstance(level, str) and _ZONED_TIME.fullmatch(level):
        with suppress(ValueError):
            return str(pd.Timestamp(level).tz_convert("UTC"))
    if isinstance(level, str):
        return level.removesuffix(" 00:00:00")
    return float(as_decimals(level)) if isinstance(level, float) else level


def folded(label: Level) -> str:
    """Drop the differences of case, spacing, Unicode form, and notation for numbers and dates."""
    return _plain_text(str(_value(label))).lower()


def _plain_text(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        for encoding in ("cp1252", "latin-1"):  # Undo UTF-8 that was read as one of these.
            with suppress(UnicodeError):
                text = text.encode(encoding).decode()
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).translate(_TYPOGRAPHY)
    text = " ".join(text.split()).removeprefix("'")  # Excel's mark of a number kept as text.
    if _THOUSANDS.fullmatch(text):
        text = re.sub("[,' ]", "", text)
    elif _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    if _WHOLE_NUMBER.fullmatch(text):  # Not fractions: "1.1" and "1.10" can be two classrooms.
        return str(as_level(Decimal(text)))
    if time := _ISO_TIME.fullmatch(text):
        return str(_value(f"{time[1]} {time[2]}{time[3] or ':00'}"))
    return text


def factorize(column: Any, where: str) -> tuple[Positions, pd.Index]:
    """Code a column by its distinct values, with -1 for missing."""
    if column.dtype == np.float16:  # Which no pandas index can hold.
        column = widened(np.asarray(column))
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise ProxsurrError(
            f"{where} holds lists or other containers. Give it one number or label a row."
        ) from None
    if isinstance(distinct.dtype, pd.CategoricalDtype | pd.ArrowDtype):
        distinct = np.asarray(distinct)
    kind = types.infer_dtype(distinct)
    if kind == "bytes":
        raise ProxsurrError(
            f"{where} holds bytes ({listing(distinct[:3])}). Read the file with encoding=, or "
            "convert the column with .str.decode()."
        )
    if kind.startswith("mixed"):  # read_csv can type each stretch of a long file differently.
        numbers = {str(as_level(value)) for value in distinct if isinstance(value, NUMBER_TYPES)}
        if twice := [value for value in distinct if isinstance(value, str) and value in numbers]:
            raise ProxsurrError(
                f"{where} holds {listing(twice, 3)} both as text and as numbers. Give it one "
                "type, for example with read_csv's dtype= or na_values=."
            )
    return codes, pd.Index(distinct, tupleize_cols=False)


def is_text(labels: pd.Index) -> bool:
    """Say whether there are labels, and all are text."""
    return len(labels) > 0 and types.infer_dtype(labels) == "string"


def as_levels(codes: Positions, distinct: pd.Index) -> tuple[Positions, pd.Index]:
    """Apply `as_level` to a coded column, and merge the labels that become equal."""
    values = widened(distinct.to_numpy()) if is_narrow(distinct.dtype) else distinct
    return _merged(codes, pd.Index([as_level(value) for value in values], dtype=object))


def _merged(codes: Positions, labels: pd.Index) -> tuple[Positions, pd.Index]:
    recode, distinct = pd.factorize(labels)
    return (codes if len(distinct) == len(labels) else np.append(recode, -1)[codes]), distinct


def id_codes(column: Any, where: str) -> tuple[Positions, pd.Index]:
    """Code clusters or folds. Labels of any two frames then match by `pd.Index.get_indexer`."""
    codes, labels = factorize(column, where)
    if labels.dtype.kind in "biuf":
        values = labels.to_numpy()
        _refuse_rounded(values, where)
        if (values % 1 == 0).all() and int(values.max(initial=0)) < 2**63:
            return codes, pd.Index(values.astype(np.int64))
    if len(labels) and isinstance(labels[0], DATE_TYPES):
        dates = typed_dates(labels, where)
        if dates.dtype != object:
            return _merged(codes, dates)
    if not is_text(labels):
        for kind in {type(label) for label in labels if isinstance(label, float | np.floating)}:
            _refuse_rounded(np.array([label for label in labels if type(label) is kind]), where)
        codes, labels = as_levels(codes, labels)
    text = labels if is_text(labels) else labels[[isinstance(label, str) for label in labels]]
    if not len(text):
        return codes, labels
    stripped = text.astype(str).str.strip()
    refuse_placeholders(
        labels.astype(str).str.strip() if len(text) < len(labels) else stripped, where
    )
    _refuse_rounded_text(stripped, where)
    if len(text) < len(labels):
        stripped = pd.Index([x.strip() if isinstance(x, str) else x for x in labels], dtype=object)
    return _merged(codes, stripped.where(stripped != ""))


def _refuse_rounded(ids: np.ndarray, where: str) -> None:
    if ids.dtype.kind != "f":
        return
    largest = float(np.abs(ids).max(initial=0))
    if largest >= 2.0 ** (np.finfo(ids.dtype).nmant + 1):
        raise ProxsurrError(
            f"{where} holds ids as large as {largest:.4g}, too long for {ids.dtype} to keep apart. "
            'Read them from their source as integers or text, for example with dtype="Int64" or '
            'dtype_backend="numpy_nullable".'
        )


def refuse_placeholders(text: pd.Index, where: str) -> None:
    """Refuse a label that stands for a missing value. Among codes, "NA" is Namibia or the like."""
    if text.empty:
        return
    lost = text[text.str.fullmatch(_PLACEHOLDER)].tolist()
    if (is_na := text.isin(["NA", "na"])).any():
        others = text[~is_na]
        if 4 * others.str.fullmatch(_LETTER_CODE).sum() < len(others):
            lost += text[is_na].tolist()
    if lost:
        raise ProxsurrError(
            f"{where} holds {lost[0]!r}, a missing value written as text, whose rows would count "
            f"as one group. Set it to NaN, or read the file with na_values={lost[0]!r}. "
            "If it is a real label, rename it."
        )


def _refuse_rounded_text(text: pd.Index, where: str) -> None:
    if len(rounded := text[text.str.fullmatch(_ROUNDED_ID)]):
        raise ProxsurrError(
            f"{where} holds {rounded[0]!r}, a long id that lost its last digits as a float or in "
            "a spreadsheet. Read the ids from their source as integers or text."
        )


def check_spellings(role: str, labels: Mapping[str, pd.Index]) -> None:
    """Refuse two ids that probably name one cluster or fold. `labels` has each column's ids."""
    columns = [ids if is_text(ids) else ids.astype(object) for ids in labels.values()]
    distinct = columns[0].append(columns[1:]).unique() if columns[1:] else columns[0]
    keys = _spelling_keys(distinct)
    alike = keys.str.lower()
    if alike.is_unique:
        return
    clashing = distinct[alike.duplicated(keep=False)]
    if all(_is_case_sensitive(ids) for ids in columns if ids.isin(clashing).any()):
        if keys.is_unique:
            return
        alike = keys
    pair = distinct[alike == alike[alike.duplicated()][0]][:2].tolist()
    first, second = (
        next(where for where, ids in zip(labels, columns, strict=True) if label in ids)
        for label in pair
    )
    other = "" if first == second else f" in {second}"
    if isinstance(pair[0], str) != isinstance(pair[1], str):
        cause, remedy = "One holds text and the other a number", "Give all ids the same type"
    else:
        cause, remedy = f"They look like one {role}", "Make the spellings agree"
    raise ProxsurrError(
        f"The {role} {pair[0]!r} in {first} does not match {pair[1]!r}{other}. {cause}. {remedy}, "
        f"or if they are different {role}s, number the {role}s."
    )


def _spelling_keys(labels: pd.Index) -> pd.Index:
    if not is_text(labels):
        fractions = {label for label in labels if isinstance(label, float)}
        numbers = pd.to_numeric(labels, errors="coerce")  # Beside the number 5.5, "5.50" is one.
        values = [n if n in fractions else label for label, n in zip(labels, numbers, strict=True)]
        levels = [_value(as_level(value)) for value in values]
        # Fifteen digits drop the noise that tells 3 * 0.1 from 3 / 10.
        return pd.Index([_plain_text(f"{x:.15g}" if type(x) is float else str(x)) for x in levels])
    if DATE_TEXT.fullmatch(labels[0]) and (dates := _dates_in_several_ways(labels)) is not None:
        return dates
    unusual = labels.str.contains(_MAY_BE_RESPELLED)
    if not unusual.any():
        return labels
    keys = pd.Series(labels, copy=True)
    padded = labels.str.fullmatch("0+[1-9][0-9]*")  # Too common to leave to the loop below.
    keys[padded] = labels[padded].str.lstrip("0").array
    keys[unusual & ~padded] = [_plain_text(text) for text in labels[unusual & ~padded].tolist()]
    return pd.Index(keys)


def _dates_in_several_ways(labels: pd.Index) -> pd.Index | None:
    """Spell text dates alike, if they are not all written to one pattern."""
    patterns = labels.str.replace(r"\d", "0", regex=True).str.replace("[A-Za-z]+", "a", regex=True)
    dated = labels.str.contains(r"(?:19|20)\d\d|[A-Za-z]{3}").all()
    if patterns.nunique() == 1 or not dated or not all(map(DATE_TEXT.fullmatch, labels)):
        return None
    dates = pd.to_datetime(labels, format="mixed", errors="coerce", utc=True)
    return labels.where(dates.isna(), dates.astype(str))


def _is_case_sensitive(ids: pd.Index) -> bool:
    """Tell codes such as "aB3" and "Ab3", with capitals in varying places, from typed words."""
    mixed = [x for x in ids.tolist() if isinstance(x, str) and x not in (x.lower(), x.upper())]
    patterns = {tuple(letter.isupper() for letter in x if letter.isalpha()) for x in mixed}
    inner = sum(bool(_INNER_CAPITAL.search(text)) for text in mixed)
    return len(patterns) > 1 and inner >= _INNER_CAPITALS_IN_CODES * len(ids)
