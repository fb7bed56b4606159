"""Take a table in any of the usual forms, and refuse what is not usable before any work is done."""

import datetime as dt
from collections.abc import Collection, Hashable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

MAX_COLUMNS = 1000
UNCHECKED_HEADER = "unchecked_header"
"""The key in `DataFrame.attrs` that says a file's first line was taken for names on trust."""

TableLike: TypeAlias = Any
"""A pandas or Polars DataFrame, an Arrow table, or a two-dimensional or structured NumPy array."""


def as_frame(table: TableLike, *, infer: bool = True) -> pd.DataFrame:
    """Return a table as a pandas DataFrame. A plain array's columns are named 0, 1 and so on.

    Unless dtypes are to be inferred, no cell is looked at: objects and Arrow's arrays stay so.

    >>> as_frame(np.array([[1, "a"], [2, "b"]], dtype=object)).dtypes.iloc[0]
    dtype('int64')
    """
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, np.ndarray):
        if table.ndim != (1 if table.dtype.names else 2):
            raise ValueError(
                f"Expected an array of rows by columns; got one of shape {table.shape}. "
                "Use array.reshape(-1, 1) for a single column."
            )
        fields = {name: table[name] for name in table.dtype.names or ()} or dict(enumerate(table.T))
        # Unless it is told their dtype, pandas looks for dates among objects.
        frame = pd.DataFrame(
            {
                n: pd.Series(x, dtype=object if x.dtype == object else None)
                for n, x in fields.items()
            }
        )
        frame.columns = frame.columns if table.dtype.names else pd.RangeIndex(table.shape[1])
        return frame.infer_objects() if infer else frame
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns"):
        table = table if isinstance(table, pa.Table) else pa.table(table)
        if infer:
            return _from_arrow(table)
        table = table.drop_columns(
            [n for n in table.column_names if n.startswith("__index_level_")]
        )
        columns = dict(enumerate(map(pd.arrays.ArrowExtensionArray, table.columns)))
        return pd.DataFrame(columns).set_axis(table.column_names, axis=1)
    raise TypeError(
        f"Expected a pandas or Polars DataFrame, an Arrow table or a NumPy array; got "
        f"{type(table).__name__}. Use pandas.DataFrame(data) for lists and dicts, collect() for a "
        "lazy frame, or qtabq.read_table(path) for a file."
    )


def checked_frame(table: TableLike) -> pd.DataFrame:
    """Return `as_frame` of a table that has cells, and a name of its own for each column."""
    table = as_frame(table)
    if table.empty:
        raise ValueError(
            f"The table is empty: {table.shape[0]} rows by {table.shape[1]} columns. "
            "Check how it was read or filtered."
        )
    if table.columns.has_duplicates:
        name = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"Several columns are named {name!r}. Rename or drop all but one.")
    return table


def split_columns(
    table: TableLike, expected: Collection[Hashable] | None = None
) -> dict[Hashable, pd.Series]:
    """Return a table's columns by name, which must include the `expected` ones."""
    table = checked_frame(table)
    if table.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"The table has {table.shape[1]} columns, and the limit is {MAX_COLUMNS}. "
            "Select the ones you need."
        )
    columns = dict(table.items())
    if lacking := [name for name in expected or () if name not in columns]:
        in_index = lacking[0] is not None and lacking[0] in table.index.names
        cure = "It is in the index, so call reset_index()" if in_index else "Check the spelling"
        raise ValueError(f"The table has no column {lacking[0]!r}; it has {list(columns)}. {cure}.")
    return columns


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    # As floats, long integers would be rounded.
    frame = _in_microseconds(table).to_pandas(integer_object_nulls=True)
    for field, column in zip(table.schema, table.columns, strict=True):
        whole = pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)
        if whole and list(frame).count(field.name) == 1 and frame[field.name].dtype == object:
            frame[field.name] = nullable(column)
    return frame


def _in_microseconds(table: pa.Table) -> pa.Table:
    """Round times of day to the microseconds that Python's hold."""
    for place, field in enumerate(table.schema):
        if field.type == pa.time64("ns"):
            coarser = table.column(place).cast(pa.time64("us"), safe=False)
            table = table.set_column(place, field.name, coarser)
    return table


def nullable(column: pa.Array | pa.ChunkedArray) -> Any:
    """Return Arrow's integers or Booleans in pandas' nullable dtype of the same width."""
    return pd.array(np.zeros(0, column.type.to_pandas_dtype())).dtype.__from_arrow__(column)


def quoted_cell(cell: Any) -> str:
    """Show a cell in a message as it would be typed: 2024-01-31 or 7.5, and text in quotes."""
    if isinstance(cell, np.datetime64 | dt.datetime):
        return str(pd.Timestamp(cell)).removesuffix(" 00:00:00")
    return repr(str(cell)) if isinstance(cell, str) else str(cell)


def in_row_order(sample_weight: Any, index: pd.Index) -> Any:
    """Match a Series of weights to a table's rows by its index. Others go by position."""
    if not isinstance(sample_weight, pd.Series) or sample_weight.index.equals(index):
        return sample_weight
    if not sample_weight.index.is_unique or not index.isin(sample_weight.index).all():
        raise ValueError(
            "sample_weight is a Series, whose index does not name each of the table's rows once. "
            "Give it the table's index, or pass its to_numpy() to go by position."
        )
    return sample_weight.reindex(index)
