"""How a column's cells stand for floats: numbers as they are, and times as seconds since 1970."""

import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

from qtabq.storage import added, storable
from qtabq.storage.zones import named_zone
from qtabq.table.encoding.grid import Grid
from qtabq.table.parsing.dates import read_dates, to_seconds
from qtabq.table.parsing.numbers import read_numbers
from qtabq.table.parsing.texts import as_texts

OFFSET = re.compile(r"(?:Z|[-+]\d\d:?\d\d)$")


@storable
@dataclass(frozen=True)
class NumberStyle:
    """Numbers. `element` says what a column of objects holds: int, float, decimal or text.

    The other fields spell text. `prefix` and `suffix` surround the digits, and so does the pair
    `negative` for numbers under zero; by default those get a minus sign, or are `bracketed`.
    Thousands are `grouped` by `grouper`, by default the mark that is not the decimal one. Last
    zeros are dropped down to `least_decimals`, or all kept if `padded`.
    """

    element: str = ""
    prefix: str = ""
    suffix: str = ""
    grouped: bool = False
    padded: bool = False
    comma: bool = False
    bracketed: bool = False
    grouper: str = added("")
    negative: tuple[str, str] | None = added(None)
    least_decimals: int = added(0)

    family = "number"

    def read(self, values: pd.Series) -> np.ndarray:
        if values.dtype.kind in "biuf":
            return values.to_numpy(float, na_value=np.nan)
        is_text = np.array([isinstance(value, str) for value in values], bool)
        numbers = np.empty(len(values))
        numbers[is_text] = read_numbers(as_texts(values[is_text]), ".,"[self.comma])
        others = pd.to_numeric(values[~is_text], errors="coerce")
        numbers[~is_text] = others.to_numpy(float, na_value=np.nan)
        return numbers

    def write(self, x: np.ndarray, grid: Grid) -> pd.Series:
        if self.element == "text":
            return pd.Series(self._spell(x, grid), dtype=object)
        if self.element == "decimal":
            return pd.Series(list(map(Decimal, self._spell(x, grid))), dtype=object)
        return pd.Series(list(map(int, x)), dtype=object) if self.element == "int" else pd.Series(x)

    def _spell(self, x: np.ndarray, grid: Grid) -> list[str]:
        decimals = max(grid.decimals, self.least_decimals)
        form = "," * self.grouped + (f".{decimals}f" if grid.step else "")
        droppable = decimals - self.least_decimals if grid.step and not self.padded else 0
        marks = str.maketrans({".": ".,"[self.comma], ",": self.grouper or ",."[self.comma]})
        opening, closing = ("(", ")") if self.bracketed else ("-", "")
        negative = self.negative or (opening + self.prefix, self.suffix + closing)
        texts = []
        for value in x.tolist():
            digits = format(abs(value), form)
            if droppable:
                digits = (digits[:-droppable] + digits[-droppable:].rstrip("0")).rstrip(".")
            before, after = negative if value < 0 else (self.prefix, self.suffix)
            texts.append(before + digits.translate(marks) + after)
        return texts


@storable
@dataclass(frozen=True)
class TimeStyle:
    """Points or spans of time.

    `element` is timestamp, date, time, span, period, digits (20240131) or text. `pattern` is a
    period's frequency, or a text column's format, with `others` for the cells that it cannot read.
    Zoned times count in UTC, but whole local days by the `wall` clock.

    Text is written by `spelling`, if that differs from `pattern`. It may end in an offset from UTC,
    and knows ``%-d`` for no leading zero, ``%3f`` for milliseconds and ``%^b`` for capitals.
    """

    element: str = "timestamp"
    pattern: str = ""
    zone: str | None = None
    wall: bool = False
    others: tuple[str, ...] = ()
    spelling: str = added("")

    @property
    def family(self) -> str:
        """Columns of one family can be compared and subtracted."""
        if self.element in ("span", "time"):
            return self.element
        return "naive" if not self.zone else self.zone if self.wall else "utc"

    def read(self, values: pd.Series) -> np.ndarray:
        if self.element in ("span", "time"):
            return _read_spans(values.astype(str) if self.element == "time" else values)
        inferred = pd.api.types.infer_dtype(values)
        if inferred == "period":
            periods = pd.PeriodIndex(values)
            return np.where(periods.isna(), np.nan, periods.asfreq("us", "start").asi8 / 1e6)
        if self.element == "text" and inferred == "string":
            return read_dates(as_texts(values), [self.pattern, *self.others])
        if self.element == "digits" and inferred in ("integer", "floating", "mixed-integer-float"):
            return _read_digits(values.astype("Float64").to_numpy(float, na_value=np.nan))
        return self._read_stamps(values)

    def write(self, x: np.ndarray, grid: Grid) -> pd.Series:
        micros = np.rint(x / grid.step).astype(np.int64) * round(grid.step * 1e6)
        if self.element == "span":
            return pd.Series(micros.view("m8[us]"))
        index = pd.DatetimeIndex(micros.view("M8[us]"))
        if self.zone and self.wall:
            index = self._localize(index)
        elif self.zone:
            index = index.tz_localize("UTC").tz_convert(named_zone(self.zone))
        if self.element == "text":
            return pd.Series(self._spell(index, grid), dtype=object)
        if self.element == "digits":
            return pd.Series(index.year * 10_000 + index.month * 100 + index.day)
        if self.element == "period":
            return pd.Series(index.to_period(self.pattern))
        return pd.Series(index if self.element == "timestamp" else getattr(index, self.element))

    def _read_stamps(self, values: pd.Series) -> np.ndarray:
        cache = values.dtype.kind != "M"  # pandas' look for repeats costs more than it saves here
        stamps = pd.to_datetime(values, "coerce", utc=not self.zone, format="mixed", cache=cache)
        seconds = self._seconds(pd.DatetimeIndex(stamps))
        # In bulk, pandas takes one zone only, and only the years 1677 to 2262.
        for row in np.flatnonzero(np.isnan(seconds) & values.notna()):
            with suppress(OverflowError, TypeError, ValueError):
                stamp = pd.Timestamp(values.iloc[row])
                alone = pd.DatetimeIndex(np.array([stamp.asm8]), tz="UTC" if stamp.tz else None)
                seconds[row] = self._seconds(alone)[0]
        return seconds

    def _seconds(self, index: pd.DatetimeIndex) -> np.ndarray:
        if self.zone and self.wall and index.tz is not None:
            index = index.as_unit("us").tz_convert(named_zone(self.zone)).tz_localize(None)
        elif self.zone and not self.wall and index.tz is None:
            index = self._localize(index)
        return to_seconds(index)

    def _localize(self, index: pd.DatetimeIndex) -> pd.DatetimeIndex:
        zone = named_zone(self.zone or "UTC")
        return index.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")

    def _spell(self, index: pd.DatetimeIndex, grid: Grid) -> pd.Index:
        spelling = self.spelling or self.pattern.replace("%z", "+00:00")
        if spelling == "ISO8601":
            spelling = "%Y-%m-%d %H:%M:%S" + ".%f" * bool(grid.decimals)
        if offset := OFFSET.search(spelling):
            index = index + np.timedelta64(pd.Timestamp(f"2000-01-01T00:00{offset[0]}").utcoffset())
        # Not every system's strftime knows the flags, so control characters mark their places.
        marked = spelling.replace("%-", "\1%").replace("%3f", "%f\2").replace("%^", "%")
        texts = index.strftime(marked)
        if marked != spelling:
            texts = texts.str.replace("\x010?|\\d{3}\x02", "", regex=True)
        return texts.str.upper() if "%^" in spelling else texts


def _read_spans(values: pd.Series) -> np.ndarray:
    seconds = np.array(pd.to_timedelta(values, errors="coerce").dt.total_seconds(), float)
    for row in np.flatnonzero(np.isnan(seconds) & values.notna()):  # pandas stops at 292 years
        with suppress(AttributeError):
            seconds[row] = values.iloc[row].total_seconds()
    return seconds


def _read_digits(numbers: np.ndarray) -> np.ndarray:
    codes, distinct = pd.factorize(numbers)
    texts = as_texts(
        f"{number:.0f}" if number % 1 == 0 and 1e7 <= number < 1e8 else "" for number in distinct
    )
    return np.append(read_dates(texts, ["%Y%m%d"]), np.nan)[codes]
