"""Accept a user's frame, and the options that name its columns."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from proxsurr.errors import ProxsurrError, check_choice, listing
from proxsurr.partitions import Partitions

EXPERIMENTAL, OBSERVATIONAL = "experimental", "observational"

ColumnChoice = str | Mapping[str, str | None] | None

_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


class Frame:
    """A pandas, Polars, Arrow or Dask frame, under the name that messages give it."""

    def __init__(self, data: Any, name: str) -> None:
        self.name = name
        self.label = "the data" if name == "data" else f"the {name} sample"
        self.lazy = hasattr(data, "to_delayed") and hasattr(data, "columns")
        if not self.lazy and hasattr(data, "to_pandas"):
            data = data.to_pandas()
        if not self.lazy and not isinstance(data, pd.DataFrame):
            raise ProxsurrError(
                f"{self.label.capitalize()} must be a pandas, Polars or Dask DataFrame or an Arrow "
                f"table, not a {type(data).__name__}. Read files with pandas first."
            )
        # Results read the frame again later, so the caller's edits must not reach it.
        self.data = data.copy(deep=not (self.lazy or _COPY_ON_WRITE))
        self.columns: list[Any] = data.columns.tolist()

    def require(self, names: Iterable[str]) -> None:
        """Refuse columns that are absent or named twice."""
        for name in names:
            if self.columns.count(name) > 1:
                raise ProxsurrError(
                    f"{self.label.capitalize()} has more than one column named {name!r}. "
                    "Drop or rename the others."
                )
            if name not in self.columns:
                raise ProxsurrError(
                    f"{self.label.capitalize()} has no column {name!r}. {self._suggest(name)} "
                    "Data must be columns of the frame, not Python variables."
                )

    def _suggest(self, name: str) -> str:
        folded = {str(column).strip().casefold(): column for column in self.columns}
        close = difflib.get_close_matches(name.casefold(), folded, n=3)
        if not close:
            return f"Its columns are {listing(self.columns, 8)}."
        names = [folded[match] for match in close]
        spelled = [n if str(n).isidentifier() else f'Q("{n}")' for n in names]
        return f"Did you mean {' or '.join(spelled)}?"

    def require_memory(self, purpose: str) -> None:
        """Refuse a Dask frame for something that needs the rows in this process."""
        if self.lazy:
            raise ProxsurrError(
                f"{self.label.capitalize()} is a Dask DataFrame, which {purpose} does not support "
                "yet. If it fits in memory, call .compute() on it first."
            )

    def partitions(self, names: Collection[str]) -> Partitions[pd.DataFrame]:
        """Give the partitions. Dask reads only the named columns."""
        if self.lazy:
            return Partitions(list(self.data[list(names)].to_delayed()), lazy=True)
        return Partitions([self.data])


def check_column_name(option: str, name: object) -> str:
    """Refuse an option that is not the name of one column."""
    if not isinstance(name, str):
        raise ProxsurrError(
            f"{option} must be the name of a column, and of one only, not a {type(name).__name__}. "
            "Add the values to the frame and pass their column's name."
        )
    return name


def per_sample(option: str, choice: ColumnChoice, frames: Sequence[Frame]) -> list[str | None]:
    """Resolve an option that names a column of every frame, or of each by a mapping."""
    if isinstance(choice, Mapping):
        for key in choice:
            check_choice(f"{option}' key", key, [frame.name for frame in frames])
    columns = [choice.get(f.name) if isinstance(choice, Mapping) else choice for f in frames]
    for frame, column in zip(frames, columns, strict=True):
        if column is None:
            continue
        check_column_name(option, column)
        holders = [other.name for other in frames if column in other.columns]
        if isinstance(choice, str) and holders and frame.name not in holders:
            raise ProxsurrError(
                f"{frame.label.capitalize()} has no column {column!r}. To use it in one sample "
                f"only, pass {option}={{{holders[0]!r}: {column!r}}}."
            )
        frame.require([column])
    return columns


def cluster_columns(
    cov_type: str, groups: ColumnChoice, frames: Sequence[Frame]
) -> list[str | None]:
    """Resolve `cov_type` and `groups` to each frame's cluster column."""
    check_choice("cov_type", cov_type, ["HC0", "cluster"])
    columns = per_sample("groups", groups, frames)
    if (cov_type == "cluster") != any(columns):
        raise ProxsurrError(
            'Clustered standard errors need both cov_type="cluster" and groups="a column".'
        )
    return columns
