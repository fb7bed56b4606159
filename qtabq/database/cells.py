"""A column's cells: from and to a database's driver, as numbers, and moved between rows."""

import datetime as dt
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from qtabq.database.structure import ColumnDefinition
from qtabq.table.columns.dtypes import plain
from qtabq.table.columns.kinds import find_scale
from qtabq.table.columns.scales import Scale
from qtabq.table.parsing import to_seconds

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


def scale_of(cells: pd.Series) -> Scale | None:
    """Return the scale of numbers or times, however they are spelt; None for other cells."""
    with suppress(ValueError):  # such as ambiguous dates, which the table's own fit reports
        return find_scale(cells, private=False) if cells.notna().any() else None
    return None


def numbers_of(cells: pd.Series) -> np.ndarray | None:
    if cells.dtype.kind in "iuf":
        return cells.to_numpy(float, na_value=np.nan)
    if isinstance(cells.dtype, np.dtypes.DateTime64DType):  # far quicker than fitting a scale
        return to_seconds(pd.DatetimeIndex(cells)) if cells.notna().any() else None
    scale = scale_of(cells)
    return None if scale is None else scale.read(cells)


def floats(cells: pd.Series) -> np.ndarray:
    """Return `numbers_of` a column that should have some, and else missing ones."""
    numbers = numbers_of(cells)
    return np.full(len(cells), np.nan) if numbers is None else numbers


def is_label(cells: pd.Series) -> bool:
    """Whether the cells are text that spells no numbers or times."""
    return pd.api.types.infer_dtype(plain(cells)) == "string" and scale_of(cells) is None


def is_time(cells: pd.Series) -> bool:
    if cells.dtype.kind != "O":
        return cells.dtype.kind == "M" and bool(cells.notna().any())
    scale = scale_of(cells)
    return scale is not None and scale.style.family not in ("number", "span", "time")


def taken(cells: pd.Series, rows: np.ndarray) -> pd.Series:
    """Return the cells at `rows`, and missing ones at -1. Whole numbers stay whole."""
    if (rows < 0).any() and cells.dtype.kind in "iub":
        cells = cells.convert_dtypes()
    return pd.Series(cells.array.take(rows, allow_fill=True), name=cells.name)


def patched(cells: pd.Series, rows: np.ndarray, new: pd.Series) -> pd.Series:
    """Return `cells` with the marked `rows` replaced, in a dtype that holds both."""
    if not rows.any():
        return cells
    order = np.concatenate([np.flatnonzero(~rows), np.flatnonzero(rows)]).argsort()
    parts = [part for part in (cells[~rows], new) if len(part)]
    return pd.concat(parts).iloc[order].set_axis(cells.index).rename(cells.name)


def with_numbers(
    cells: pd.Series,
    rows: np.ndarray,
    numbers: np.ndarray,
    decimals: int | None,
    rng: np.random.Generator,
) -> pd.Series:
    """Put `numbers` into the marked `rows`, spelt as the other cells are."""
    numbers = numbers if decimals is None else numbers.round(decimals)
    if cells.dtype.kind == "f" or (scale := scale_of(cells)) is None:
        return patched(cells, rows, pd.Series(numbers).astype(cells.dtype))
    return patched(cells, rows, scale.write(numbers, rng))
