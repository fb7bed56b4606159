"""Cells between a frame and a database's driver."""

import datetime as dt
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from qtabq.database.structure import ColumnDefinition
from qtabq.table.columns.dtypes import plain

_NULLABLE = {"integer": "Int64", "boolean": "boolean"}
_EMPTY = {"Integer": "Int64", "BigInteger": "Int64", "Float": "float64", "Numeric": "float64"}


def as_column(values: tuple[Any, ...], column: ColumnDefinition) -> pd.Series:
    """Give fetched values the dtype that holds them exactly. Mixed ones stay objects."""
    cells = pd.Series(values, dtype=object)
    kind = pd.api.types.infer_dtype(cells)
    if kind == "empty":
        return cells.astype(_EMPTY.get(column.generic_type, object))
    if kind in _NULLABLE and cells.hasnans:
        return cells.astype(_NULLABLE[kind])
    if kind == "decimal":
        exact = all(Decimal(repr(float(x))) == x for x in cells.dropna().unique())
        return cells.astype(float) if exact else cells
    if kind in ("date", "datetime"):
        with suppress(ValueError):  # such as the year 9999
            return pd.to_datetime(cells, utc=bool(column.arguments.get("timezone")))
        return cells
    return cells.infer_objects()


def driver_values(cells: pd.Series, column: ColumnDefinition | None, dialect: str) -> list[Any]:
    """Return cells as plain Python values. SQLite has no type for times, and gets ISO text."""
    cells, kind = plain(cells), column and column.generic_type
    if kind == "Date" and cells.dtype.kind == "M":
        cells = cells.dt.date
    elif kind == "Boolean" and cells.dtype.kind in "iu":
        cells = cells.astype("boolean")
    values = cells.astype(object).where(cells.notna(), None).tolist()
    if cells.dtype.kind in "iufb":
        return values
    native = (str, bytes, int, float, type(None))
    if dialect != "sqlite":
        native += (dt.date, dt.time, dt.timedelta, Decimal)  # type: ignore[assignment]
    return [x if isinstance(x, native) else _plain(x) for x in values]


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)
