"""Take single columns from Polars, Arrow and query engines into pandas, without loss.

The libraries' own `to_pandas` converts every column, and turns integers with a null into floats.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals import dependencies

from proxsurr.errors import ProxsurrError


class ForeignTable(NamedTuple):
    """A table that is not in pandas. `read` takes column positions. A query has no `length`."""

    columns: list[str]
    length: int | None
    read: Callable[[Sequence[int]], list[pd.Series]]


def open_foreign(data: Any, label: str) -> ForeignTable | None:
    """Open a table, a query or an Arrow stream, or return None for anything else."""
    if dependencies.is_polars_dataframe(data):
        return ForeignTable(data.columns, len(data), partial(_read_polars, data.clone()))
    if dependencies.is_pyarrow_table(data):
        return ForeignTable(data.column_names, len(data), partial(_read_arrow, data))
    query = nw.from_native(data, pass_through=True)
    if isinstance(query, nw.LazyFrame):
        return ForeignTable(
            query.collect_schema().names(), None, partial(_read_query, query, label)
        )
    if hasattr(data, "__arrow_c_stream__") and not dependencies.is_into_series(data):
        import pyarrow as pa

        table = pa.table(data)  # All of it, since results may ask for any column later.
        if not len(table):
            raise ProxsurrError(
                f"{label.capitalize()} is an Arrow stream with no rows left. A stream can be read "
                "only once, so to use it again, pass pyarrow.table(stream)."
            )
        return open_foreign(table, label)
    return None


def without_arrow(column: pd.Series) -> pd.Series:
    """Give a column of `pd.ArrowDtype` the ordinary pandas type, which all operations support."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    return _from_arrow(column.array.__arrow_array__())


def _read_query(query: nw.LazyFrame[Any], label: str, positions: Sequence[int]) -> list[pd.Series]:
    try:
        table = query.select(nw.nth(*positions)).collect()
    except Exception as error:
        raise ProxsurrError(
            f"The query for {label} failed: {str(error).strip().splitlines()[0].rstrip('.')}. Keep "
            "its files and connection open while you use the model, or collect it first."
        ) from error
    if table.implementation.is_polars():
        return _read_polars(table.to_native(), range(len(positions)))
    return _read_arrow(table.to_arrow(), range(len(positions)))


def _read_arrow(table: Any, positions: Sequence[int]) -> list[pd.Series]:
    return [_from_arrow(table.column(position)) for position in positions]


def _read_polars(table: Any, positions: Sequence[int]) -> list[pd.Series]:
    return [_from_polars(table.to_series(position)) for position in positions]


def _from_arrow(column: Any) -> pd.Series:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if pa.types.is_dictionary(column.type) and len(column):
        whole = column.combine_chunks()
        # Arrow allows a null or a repeat among the categories, and pandas does not.
        recode, categories = pd.factorize(_from_arrow(pa.chunked_array([whole.dictionary])))
        codes = np.append(recode, -1)[whole.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
        return pd.Series(pd.Categorical.from_codes(codes, categories, column.type.ordered))
    if pa.types.is_integer(column.type) and column.null_count:
        return _with_nulls(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if pa.types.is_interval(column.type):  # DuckDB's durations. A month has no fixed length.
        spans = column.to_pylist()
        if not any(span and span.months for span in spans):
            ticks = [
                span and span.days * 86_400_000_000 + span.nanoseconds // 1000 for span in spans
            ]
            column = pa.chunked_array([ticks], pa.duration("us"))
    if str(column.type) == "extension<arrow.uuid>":
        return pd.Series(column.to_pylist(), dtype=object)
    return column.to_pandas(date_as_object=False)


def _from_polars(column: Any) -> pd.Series:
    """Convert through NumPy, since Polars does not need PyArrow."""
    import polars as pl

    dtype = column.dtype
    if dtype.is_nested() or str(dtype) in ("Int128", "UInt128"):
        return pd.Series(column.to_list(), dtype=object)
    if dtype.is_integer() and column.null_count():
        return _with_nulls(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if dtype in (pl.Categorical, pl.Enum):
        text, ordered = column.cast(pl.String), dtype == pl.Enum
        labels = dtype.categories if ordered else text.drop_nulls().unique(maintain_order=True)
        codes = text.cast(pl.Enum(labels)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return pd.Series(pd.Categorical.from_codes(codes, labels.to_list(), ordered))
    values = pd.Series(column.to_numpy(), copy=False)
    zone = getattr(dtype, "time_zone", None)
    return values.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else values


def _with_nulls(integers: np.ndarray, nulls: np.ndarray) -> pd.Series:
    return pd.Series(pd.arrays.IntegerArray(integers, nulls), copy=False)
