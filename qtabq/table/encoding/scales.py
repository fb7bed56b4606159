"""How a column's own values map to floats and back: numbers as they are, times as seconds."""

import datetime as dt
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from qtabq.storage import storable

MAX_DECIMALS = 9
_TIME_STEPS = (86_400.0, 3_600.0, 900.0, 60.0, 1.0, 1e-3)
_VALUES_TO_TRUST_A_MULTIPLE = 10
BRACKETS = re.compile(r"^\((.*\d.*)\)$")  # how accountants write a negative number
SWAP_MARKS = str.maketrans(",.", ".,")


def dtype_name(dtype: Any) -> str:
    """Spell a dtype so that pandas can read it back; exotic ones become ``object``."""
    name = str(dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype)
    # pandas spells three kinds of text alike.
    if name == "string":
        return f"string[{dtype.storage}]"
    if name == "string[pyarrow]":
        return "utf8[pyarrow]"
    try:
        pd.api.types.pandas_dtype(name)
    except (NotImplementedError, TypeError, ValueError):
        return "object"
    return name


@storable
@dataclass(frozen=True)
class Grid:
    """The values that a column's precision allows: multiples of `step`, or all if it is 0."""

    step: float = 0.0
    decimals: int = 0

    @classmethod
    def of_numbers(cls, present: np.ndarray, precision: Any = float) -> "Grid":
        distinct = np.unique(present)
        largest = np.abs(distinct).max(initial=0)
        for decimals in range(MAX_DECIMALS + 1):
            if decimals and largest * 10**decimals * np.finfo(precision).eps > 0.1:
                break
            # Arithmetic leaves such values as 5.422999999999999.
            error = np.abs(distinct.round(decimals).astype(precision) - distinct)
            if (error <= np.minimum(1e-12 * np.abs(distinct), 1e-4 / 10**decimals)).all():
                multiple = 1
                if len(distinct) >= _VALUES_TO_TRUST_A_MULTIPLE and largest < 2**53:
                    multiple = np.gcd.reduce(np.rint(distinct * 10**decimals).astype(np.int64))
                return cls(int(multiple) / 10**decimals, decimals)
        return cls()

    @classmethod
    def of_seconds(cls, present: np.ndarray) -> "Grid":
        micros = np.rint(present * 1e6).astype(np.int64)
        step = next((s for s in _TIME_STEPS if not (micros % round(s * 1e6)).any()), 1e-6)
        return cls(step, 0 if step >= 1 else 3 if step == 1e-3 else 6)

    def nearest(self, x: Any) -> Any:
        return np.round(np.rint(x / self.step) * self.step, self.decimals) if self.step else x

    def up(self, x: Any) -> Any:
        """The least allowed value at or above x."""
        near = self.nearest(x)
        return np.where(near < x, self.after(near), near)

    def down(self, x: Any) -> Any:
        return 0.0 - self.up(-x)

    def after(self, x: Any) -> Any:
        """The next allowed value after the allowed value x."""
        return self.nearest(x + self.step) if self.step else np.nextafter(x, np.inf)

    def before(self, x: Any) -> Any:
        return 0.0 - self.after(-x)


@storable
@dataclass(frozen=True)
class NumberStyle:
    """Numbers; `element` says what an object column holds: int, float, decimal or text."""

    element: str = ""
    prefix: str = ""
    suffix: str = ""
    grouped: bool = False
    padded: bool = False
    comma: bool = False
    bracketed: bool = False

    family = "number"

    def read(self, values: pd.Series) -> np.ndarray:
        if self.element == "text" and not pd.api.types.is_numeric_dtype(values):
            values = values.astype(str).str.strip()
            for mark in filter(None, (self.prefix, self.suffix, ",."[self.comma] * self.grouped)):
                values = values.str.replace(mark, "", regex=False)
            values = values.str.translate(SWAP_MARKS) if self.comma else values
            values = values.str.replace(BRACKETS, r"-\1", regex=True) if self.bracketed else values
        return pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)

    def write(self, x: np.ndarray, grid: Grid) -> pd.Series:
        if self.element == "text":
            return pd.Series([self._spell(value, grid) for value in x], dtype=object)
        if self.element == "decimal":
            return pd.Series([Decimal(self._spell(value, grid)) for value in x], dtype=object)
        return pd.Series([int(value) for value in x] if self.element == "int" else x)

    def _spell(self, value: float, grid: Grid) -> str:
        precision = f".{grid.decimals}f" if grid.step else ""
        digits = format(abs(float(value)), "," * self.grouped + precision)
        if "." in digits and grid.step and not self.padded:
            digits = digits.rstrip("0").rstrip(".")
        digits = digits.translate(SWAP_MARKS) if self.comma else digits
        text = f"{self.prefix}{digits}{self.suffix}"
        return text if value >= 0 else f"({text})" if self.bracketed else f"-{text}"


@storable
@dataclass(frozen=True)
class TimeStyle:
    """Points or spans of time.

    `element` is timestamp, date, time, span, period, digits (20240131) or text. `pattern` is a
    period's frequency, or a text column's format, with `others` for the cells that it cannot read.
    Zoned times count in UTC, but whole local days by the `wall` clock.
    """

    element: str = "timestamp"
    pattern: str = ""
    zone: str | None = None
    wall: bool = False
    others: tuple[str, ...] = ()

    @property
    def family(self) -> str:
        """Columns of one family can be compared and subtracted."""
        if self.element in ("span", "time"):
            return self.element
        return "naive" if not self.zone else self.zone if self.wall else "utc"

    def read(self, values: pd.Series) -> np.ndarray:
        if self.element in ("span", "time"):
            values = values.astype(str) if self.element == "time" else values
            return pd.to_timedelta(values, errors="coerce").dt.total_seconds().to_numpy(float)
        if pd.api.types.infer_dtype(values) == "period":
            values = pd.Series(pd.PeriodIndex(values).start_time)
        if self.element == "text" and pd.api.types.infer_dtype(values) == "string":
            return self._read_text(values.str.strip())
        if self.element == "digits" and pd.api.types.is_numeric_dtype(values.infer_objects()):
            return self._read_text(values.astype("Int64").astype(str))
        stamps = pd.to_datetime(values, errors="coerce", utc=not self.zone, format="mixed")
        index = pd.DatetimeIndex(stamps)
        if index.tz is None:
            index = index.tz_localize(self.zone, ambiguous=True, nonexistent="shift_forward")
        index = index.tz_convert(self.zone if self.wall else "UTC").tz_localize(None)
        return np.where(index.isna(), np.nan, index.as_unit("us").asi8 / 1e6)

    def write(self, x: np.ndarray, grid: Grid) -> pd.Series:
        micros = np.rint(x / grid.step).astype(np.int64) * round(grid.step * 1e6)
        if self.element == "span":
            return pd.Series(micros.view("m8[us]"))
        index = pd.DatetimeIndex(micros.view("M8[us]"))
        if self.zone and self.wall:
            index = index.tz_localize(self.zone, ambiguous=True, nonexistent="shift_forward")
        elif self.zone:
            index = index.tz_localize("UTC").tz_convert(self.zone)
        if self.element == "text":
            return pd.Series(self._spell(index), dtype=object)
        if self.element == "digits":
            return pd.Series(index.year * 10_000 + index.month * 100 + index.day)
        if self.element == "period":
            return pd.Series(index.to_period(self.pattern))
        return pd.Series(index if self.element == "timestamp" else getattr(index, self.element))

    def _read_text(self, texts: pd.Series) -> np.ndarray:
        seconds = np.full(len(texts), np.nan)
        for pattern in (self.pattern, *self.others):
            unread = np.isnan(seconds)
            stamps = pd.to_datetime(texts[unread], format=pattern, errors="coerce", utc=True)
            seconds[unread] = TimeStyle().read(stamps)
        # pandas stops at the year 2262, and open-ended records say 9999.
        for row in np.flatnonzero(np.isnan(seconds) & texts.str.contains("999", na=False)):
            with suppress(ValueError):
                far = dt.datetime.strptime(texts.iloc[row], self.pattern).replace(tzinfo=dt.UTC)
                seconds[row] = far.timestamp()
        return seconds

    def _spell(self, index: pd.DatetimeIndex) -> Any:
        if self.pattern == "ISO8601":
            return [dt.datetime.isoformat(stamp, " ") for stamp in index.to_pydatetime()]
        return index.strftime(self.pattern.replace("%z", "+00:00"))


@storable
@dataclass(frozen=True)
class Scale:
    """A numeric or time column's type, precision, and ways of writing "missing".

    `blanks` pairs each such way (None for a true missing value) with its share.
    """

    dtype: str
    style: NumberStyle | TimeStyle
    grid: Grid
    blanks: tuple[tuple[str | None, float], ...] = ()

    def read(self, values: pd.Series) -> np.ndarray:
        """Return floats, with NaN for whatever is missing or cannot be read."""
        if values.dtype != object and not isinstance(values.dtype, pd.StringDtype):
            if isinstance(values.dtype, pd.CategoricalDtype):
                return self.read(values.astype(object))
            return self.style.read(values)
        codes, distinct = pd.factorize(values)
        numbers = (
            self.style.read(pd.Series(distinct, dtype=object)) if len(distinct) else np.empty(0)
        )
        return np.append(numbers, np.nan)[codes]

    def write(self, x: np.ndarray, rng: np.random.Generator) -> pd.Series:
        missing = np.isnan(x)
        filled = np.where(missing, 0.0, x) + 0.0  # adding zero turns -0.0 into 0.0
        if self.style.element in ("", "timestamp", "span"):
            values = self.style.write(filled, self.grid)
        else:
            codes, distinct = pd.factorize(filled)
            values = pd.Series(self.style.write(distinct, self.grid).array.take(codes))
        if self.dtype == "object":
            values = values.astype(object)
        if missing.any():
            values = values.mask(missing)
            if self.blanks:
                spellings, shares = zip(*self.blanks, strict=True)
                choices = np.array([np.nan if s is None else s for s in spellings], dtype=object)
                values[missing] = rng.choice(choices, missing.sum(), p=shares)
        return values.astype(self.dtype)
