"""Refuse what is not a usable table, before any work is done."""

from collections.abc import Collection, Hashable

import pandas as pd

MAX_COLUMNS = 1000


def split_columns(
    table: pd.DataFrame, expected: Collection[Hashable] | None = None
) -> dict[Hashable, pd.Series]:
    """Return a table's columns by name, which must include the `expected` ones."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"Expected a pandas DataFrame; got {type(table).__name__}. Use DataFrame(data) for an "
            "array, or qtabq.read_table(path) for a file."
        )
    if table.empty:
        raise ValueError(
            f"The table is empty: {table.shape[0]} rows by {table.shape[1]} columns. "
            "Check how it was read or filtered."
        )
    if table.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"The table has {table.shape[1]} columns, and the limit is {MAX_COLUMNS}. "
            "Select the ones you need."
        )
    if table.columns.has_duplicates:
        name = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"Several columns are named {name!r}. Rename or drop all but one.")
    columns = dict(table.items())
    if lacking := [name for name in expected or () if name not in columns]:
        raise ValueError(
            f"The table has no column {lacking[0]!r}; it has {list(columns)}. Check the spelling."
        )
    return columns
