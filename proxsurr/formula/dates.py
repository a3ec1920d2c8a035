"""Dates and durations, whose unit and time zone can differ from frame to frame."""

import datetime
import re
from typing import Any, NamedTuple

import pandas as pd
from pandas.api import types

from proxsurr.errors import ProxsurrError

DATE_TYPES = (datetime.date, datetime.time, datetime.timedelta, pd.Period, pd.DateOffset)

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_TEXT = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}(?:[ T].*)?|(?:19|20)\d\d[-/m](?:0?[1-9]|1[0-2])"
    rf"|(?:\d\d?[- ]?{_MONTH}|{_MONTH} \d\d?),?[- ]?\d{{2,4}}(?: .*)?",
    re.IGNORECASE,
)


def typed_dates(values: pd.Index, where: str) -> pd.Index:
    """Give Python's dates and durations the pandas type, which has `.dt` and compares by value."""
    if values.dtype != object:
        return values
    if types.infer_dtype(values) not in ("date", "datetime"):
        return values.infer_objects()
    try:
        return pd.DatetimeIndex(values)
    except (TypeError, ValueError):
        raise ProxsurrError(
            f"{where} holds dates in several time zones, or out of pandas' range. Convert it with "
            'pd.to_datetime(column, utc=True, errors="coerce").'
        ) from None


class TimeScale(NamedTuple):
    """How a column counts time: in "dates", "durations" or periods, and in which unit and zone."""

    kind: str
    unit: str | None = None
    zone: datetime.tzinfo | None = None

    @classmethod
    def of(cls, values: Any) -> "TimeScale | None":
        """Read the scale of a pandas array or index, if it has one."""
        if values.dtype.kind == "M":
            return cls("dates", values.unit, values.tz)
        if values.dtype.kind == "m":
            return cls("durations", values.unit)
        return cls(f"{values.dtype} values") if isinstance(values.dtype, pd.PeriodDtype) else None

    def __str__(self) -> str:
        return f"{self.meaning} (unit {self.unit!r})" if self.unit else self.meaning

    @property
    def meaning(self) -> str:
        """The scale in words, without the unit, which does not change what a value means."""
        if self.kind != "dates":
            return self.kind
        if self.zone is None:
            return "dates with no time zone"
        return f"dates in the time zone {str(self.zone).removeprefix('Etc/')}"

    def converts_to(self, other: "TimeScale") -> bool:
        """Say whether the other scale can express the same moments or spans."""
        return self.kind == other.kind and (self.zone is None) == (other.zone is None)

    def express(self, values: Any) -> Any:
        """Put a pandas array of a convertible scale on this one."""
        values = values.as_unit(self.unit) if self.unit else values
        return values.tz_convert(self.zone) if self.zone else values
