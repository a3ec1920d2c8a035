"""Accept a user's frame, and the options that name its columns."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Mask, Positions
from proxsurr.core.partitions import Partitions
from proxsurr.errors import ProxsurrError, check_choice, listing
from proxsurr.formula.labels import as_level
from proxsurr.formula.sources import ForeignTable, open_foreign, without_arrow
from proxsurr.formula.syntax import quoted

EXPERIMENTAL, OBSERVATIONAL = "experimental", "observational"

ColumnChoice = str | Mapping[str, str | None] | None

_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3
_MOST_CLUSTERINGS = 5


class Frame:
    """A user's frame, from any library, under the name that messages give it.

    Attributes
    ----------
    columns : list of str
        All column names. A label such as the integer 2019 is named as it prints.
    length : int or None
        The number of rows, unless it would take a query to count them.
    lazy : bool
        Whether the frame came from Dask, and so is processed in partitions.
    data : DataFrame
        The pandas or Dask frame. For other libraries, a pandas frame of the columns read so far.
    """

    def __init__(self, data: Any, name: str) -> None:
        self.name = name
        self.label = "the data" if name == "data" else f"the {name} sample"
        self.lazy = is_lazy(data)
        self.from_pickle = False
        self._named: set[str] = set()
        self._edges: list[int] = []
        self._foreign: ForeignTable | None = None
        self._taken: tuple[Frame, Positions] | None = None
        if not (self.lazy or isinstance(data, pd.DataFrame)):
            self._foreign = open_foreign(data, self.label)
        if self._foreign is not None:
            self.columns, self.length = self._foreign.columns, self._foreign.length
            self.data = pd.DataFrame(index=pd.RangeIndex(self.length or 0))
            return
        if not self.lazy and hasattr(data, "to_pandas"):
            data = data.to_pandas()
        if not self.lazy and not isinstance(data, pd.DataFrame):
            raise ProxsurrError(
                f"{self.label.capitalize()} must be a pandas, Polars or Dask frame, a DuckDB "
                f"relation or an Arrow table or stream, not a {type(data).__name__}. Read files "
                "with pandas first."
            )
        # Results read the frame again later, so the caller's edits must not reach it.
        self.data = data.copy(deep=not (self.lazy or _COPY_ON_WRITE))
        self.columns = [str(as_level(label)) for label in data.columns.tolist()]
        self.length = None if self.lazy else len(data)
        if not self.lazy:
            self.data.columns = self.columns

    def __getstate__(self) -> dict[str, Any]:
        """Keep only the named columns, as plain data."""
        names = [name for name in self.columns if name in self._named]
        if self._taken is not None:
            return vars(self) | {"data": self.data[[]], "columns": names, "from_pickle": True}
        pieces = self.partitions(names).collect(partial(_detached, names))
        data = pd.concat([piece for piece in pieces if len(piece)] or pieces[:1])
        for name in data.select_dtypes("category"):  # Unused labels come from other rows.
            data[name] = data[name].cat.remove_unused_categories()
        if isinstance(data.index, pd.CategoricalIndex):
            data.index = data.index.remove_unused_categories()
        kept = {"data": data, "columns": names, "length": len(data), "_foreign": None}
        kept["_edges"] = list(accumulate(map(len, pieces), initial=0))
        return vars(self) | kept | {"from_pickle": True}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Frame":
        return self.branch()  # The rows never change, and a copy should not lose columns.

    def branch(self) -> "Frame":
        """Give the same frame, on which naming more columns does not add to this one's pickle."""
        return self._naming(set(self._named))

    def taken(self, rows: Positions) -> "Frame":
        """Give some rows of a frame in memory, by position. A column is taken when it is read.

        A column that is named there is named here too, so that this frame's pickle has it.
        """
        other, none = self._naming(self._named), self.data.iloc[rows, :0]
        vars(other).update(data=none, length=len(rows), _foreign=None, _taken=(self, rows))
        return other

    def _naming(self, named: set[str]) -> "Frame":
        other = Frame.__new__(Frame)
        taken = self._taken and (Frame._naming(self._taken[0], named), self._taken[1])
        vars(other).update(vars(self), _named=named, _taken=taken)
        return other

    @property
    def given(self) -> Any:
        """The `data` with the user's own rows, if these were `taken` from those."""
        return self.data if self._taken is None else self._taken[0].data

    def among_given(self, chosen: Mask) -> Mask:
        """Mark the user's rows from which any of the `chosen` ones were taken."""
        if self._taken is None:
            return chosen
        return np.bincount(self._taken[1][chosen], minlength=len(self.given)) > 0

    def require(self, names: Iterable[str]) -> None:
        """Name columns that the model uses, and refuse those that are absent or there twice."""
        for name in names:
            if self.columns.count(name) > 1:
                raise ProxsurrError(
                    f"{self.label.capitalize()} has more than one column named {name!r}. "
                    "Drop or rename the others."
                )
            if name not in self.columns and self.from_pickle:
                raise ProxsurrError(
                    f"{self.label.capitalize()} has no column {name!r}: the pickle dropped every "
                    "column that the model did not name. Build the model again from the frames."
                )
            if name not in self.columns and name in self._index_names():
                raise ProxsurrError(
                    f"{self.label.capitalize()} has no column {name!r}, but its index has that "
                    "name. Make it a column with .reset_index()."
                )
            if name not in self.columns:
                raise ProxsurrError(
                    f"{self.label.capitalize()} has no column {name!r}. {self._suggest(name)} "
                    "Data must be columns of the frame, not Python variables."
                )
            self._named.add(name)

    def keep_if_present(self, names: Iterable[str]) -> None:
        """Name columns that the model can do without, such as the outcome in the experiment."""
        self._named.update(name for name in names if self.columns.count(name) == 1)

    def _index_names(self) -> list[Any]:
        return [self.data.index.name] if self.lazy else self.data.index.names

    def _suggest(self, name: str) -> str:
        folded = {column.strip().casefold(): column for column in self.columns}
        close = difflib.get_close_matches(name.casefold(), folded, n=3)
        if not close:
            return f"Its columns are {listing(self.columns, 8)}."
        return f"Did you mean {' or '.join(quoted(folded[match]) for match in close)}?"

    def require_memory(self, purpose: str) -> None:
        """Refuse a Dask frame for something that needs the rows in this process."""
        if self.lazy:
            raise ProxsurrError(
                f"{self.label.capitalize()} is a Dask DataFrame, which {purpose} does not support "
                "yet. If it fits in memory, call .compute() on it first."
            )

    def partitions(self, names: Collection[str]) -> Partitions[pd.DataFrame]:
        """Give pandas partitions that have these columns. Only named columns are ever read."""
        if not isinstance(self.data, pd.DataFrame):
            labels = [self.data.columns[self.columns.index(name)] for name in names]
            parts: Partitions[Any] = Partitions(list(self.data[labels].to_delayed()), lazy=True)
            return parts.map(partial(pd.DataFrame.set_axis, labels=list(names), axis=1))
        if self._foreign is not None and not set(names) <= set(self.data.columns):
            self._read(self._foreign, self._named.union(names))
        if self._taken is not None and not set(names) <= set(self.data.columns):
            source, rows = self._taken
            new = list(self._named.union(names) - set(self.data.columns))
            self.data = pd.concat([self.data, source.partitions(new).only[new].take(rows)], axis=1)
        if len(self._edges) > 2:  # A pickle's samples keep the partitions that they had on Dask.
            return Partitions([self.data.iloc[start:stop] for start, stop in pairwise(self._edges)])
        return Partitions([self.data])

    def _read(self, table: ForeignTable, wanted: set[str]) -> None:
        known = list(self.data.columns)
        new = [name for name in self.columns if name in wanted and name not in known]
        # A query may give its rows in a new order each time, so it must give the old columns too.
        repeated = known if table.length is None else []
        names = repeated + new
        columns = table.read([self.columns.index(name) for name in names])
        fresh = pd.DataFrame(dict(zip(names, columns, strict=True)), copy=False)
        if repeated:
            fresh = fresh.iloc[self._matching_rows(fresh[repeated], new)].reset_index(drop=True)
        self.data = pd.concat([self.data, fresh[new]], axis=1) if known else fresh
        self.length = len(self.data)

    def _matching_rows(self, fresh: pd.DataFrame, new: list[str]) -> np.ndarray:
        """Find each row among those of a second query. Equal rows can stand in for each other."""
        before, after = (
            pd.util.hash_pandas_object(rows, index=False, categorize=False).to_numpy()
            for rows in (self.data, fresh)
        )
        old_order, new_order = np.argsort(before, kind="stable"), np.argsort(after, kind="stable")
        if not np.array_equal(before[old_order], after[new_order]):
            raise ProxsurrError(
                f"The query for {self.label} ran again to read {listing(new)}, and gave other rows "
                "than at first. Collect it into a frame, and build the model from that."
            )
        return new_order[np.argsort(old_order)]


def is_lazy(data: Any) -> bool:
    """Say whether a frame is Dask's."""
    return hasattr(data, "to_delayed") and hasattr(data, "columns")


def _detached(names: list[str], frame: pd.DataFrame) -> pd.DataFrame:
    """Copy columns row by row, since a view can share its buffer with other columns and rows."""
    rows = np.arange(len(frame))
    columns = {name: without_arrow(frame[name]).array.take(rows) for name in names}
    index = frame.index if isinstance(frame.index, pd.RangeIndex) else frame.index.take(rows)
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
    return pd.DataFrame(columns, copy=False, index=rows).set_axis(index)


def check_column_name(option: str, name: object) -> str:
    """Refuse an option that is not the name of one column."""
    if option == "groups" and _lists_names(name):
        raise ProxsurrError(
            "groups takes the name of one column: multi-way clustering is not available. If one "
            "grouping is nested in the other, cluster on the coarser. For a different column in "
            'each sample, pass groups={"experimental": "a", "observational": "b"}.'
        )
    if isinstance(name, int) and not isinstance(name, bool):
        raise ProxsurrError(
            f'{option} must be the name of a column. For one labelled {name}, pass "{name}".'
        )
    if not isinstance(name, str):
        raise ProxsurrError(
            f"{option} must be the name of a column, and of one only, not a {type(name).__name__}. "
            "Add the values to the frame and pass their column's name."
        )
    return name


def _lists_names(value: object) -> bool:
    """Tell a few column names from a column's values."""
    return (
        isinstance(value, list | tuple | set | pd.Index)
        and 1 < len(value) <= _MOST_CLUSTERINGS
        and all(isinstance(name, str) for name in value)
    )


def per_sample(option: str, choice: ColumnChoice, frames: Sequence[Frame]) -> list[str | None]:
    """Resolve an option that names a column of every frame, or of each by a mapping."""
    if isinstance(choice, Mapping):
        for key in choice:
            check_choice(f"A key of {option}", key, [frame.name for frame in frames])
    columns = [choice.get(f.name) if isinstance(choice, Mapping) else choice for f in frames]
    for frame, column in zip(frames, columns, strict=True):
        if column is None:
            continue
        check_column_name(option, column)
        holders = [other.name for other in frames if column in other.columns]
        elsewhere_only = holders and frame.name not in holders and not frame.from_pickle
        if isinstance(choice, str) and elsewhere_only:
            raise ProxsurrError(
                f"{frame.label.capitalize()} has no column {column!r}. To use it in one sample "
                f"only, pass {option}={{{holders[0]!r}: {column!r}}}."
            )
        frame.require([column])
    return columns
