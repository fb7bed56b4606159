"""The way from a column of numbers or times to floats, and back to its own cells and dtype.

A `Scale` has a style, which reads and writes cells, and a `Grid`, the values that its precision
allows. Numbers stand for themselves, and times for seconds since 1970.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from qtabq.storage import added, storable
from qtabq.storage.zones import named_zone
from qtabq.table.columns.dtypes import cast, numpy_dtype, plain
from qtabq.table.parsing import as_texts, read_dates, read_numbers, to_seconds

EXACT_INTEGERS = 2**53
"""Doubles hold every whole number up to here."""

_MAX_DECIMALS = 9  # with more, a double of everyday size has no digits left to tell a grid by
_TIME_STEPS = (86_400.0, 3_600.0, 900.0, 60.0, 1.0, 1e-3)
_VALUES_TO_TRUST_A_MULTIPLE = 10  # that ten values are all even by chance has odds of 1 in 1,024

OFFSET = re.compile(r"(?:Z|[-+]\d\d:?\d\d)$")

_YEAR_1, _YEAR_10000 = -62_135_596_800, 253_402_300_800  # in seconds; Python's dates end there
_NANOSECOND_REACH = 9_223_372_036  # the seconds that 63 bits of nanoseconds hold


@storable
@dataclass(frozen=True)
class Grid:
    """The multiples of `step`, which has `decimals` decimals; or all numbers, if `step` is 0."""

    step: float = 0.0
    decimals: int = 0

    @classmethod
    def of_numbers(cls, distinct: np.ndarray, precision: Any = float) -> "Grid":
        largest = float(np.abs(distinct).max(initial=0))
        for decimals in range(_MAX_DECIMALS + 1):
            if decimals and largest * 10**decimals * float(np.finfo(precision).eps) > 0.1:
                break  # the floats themselves are about this coarse
            # Arithmetic leaves such values as 5.422999999999999.
            error = np.abs(distinct.round(decimals).astype(precision) - distinct)
            if (error <= np.minimum(1e-12 * np.abs(distinct), 1e-4 / 10**decimals)).all():
                multiple = 1
                if len(distinct) >= _VALUES_TO_TRUST_A_MULTIPLE and largest < EXACT_INTEGERS:
                    multiple = np.gcd.reduce(np.rint(distinct * 10**decimals).astype(np.int64))
                return cls(int(multiple) / 10**decimals, decimals)
        return cls()

    @classmethod
    def of_seconds(cls, distinct: np.ndarray) -> "Grid":
        whole, fraction = np.divmod(distinct, 1)
        micros = whole.astype(np.int64) % 86_400 * 10**6 + np.rint(fraction * 1e6).astype(np.int64)
        step = next((s for s in _TIME_STEPS if not (micros % round(s * 1e6)).any()), 1e-6)
        return cls(step, 0 if step >= 1 else 3 if step == 1e-3 else 6)

    def nearest(self, x: Any) -> Any:
        """Round to the grid. Where doubles are coarser than it, every value is allowed."""
        if not self.step:
            return x
        coarse = np.abs(x) >= EXACT_INTEGERS / 10**self.decimals
        if np.any(coarse):
            return np.where(coarse, x, self.nearest(np.where(coarse, 0.0, x)))[()]
        return np.round(np.rint(x / self.step) * self.step, self.decimals)

    def up(self, x: Any) -> Any:
        """The least allowed value at or above x."""
        near = self.nearest(x)
        return np.where(near < x, self.after(near), near)

    def down(self, x: Any) -> Any:
        return 0.0 - self.up(-x)

    def after(self, x: Any) -> Any:
        """The next allowed value after the allowed value x."""
        with np.errstate(over="ignore"):  # infinity follows the largest double
            return np.maximum(self.nearest(x + self.step), np.nextafter(x, np.inf))

    def before(self, x: Any) -> Any:
        return 0.0 - self.after(-x)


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


@storable
@dataclass(frozen=True)
class Scale:
    """A numeric or time column's dtype, style and precision, and the cells that these cannot give.

    `blanks` are the cells that hold no number, such as "?" or 0 for a date, each with its share of
    such rows; None is a true missing value. `spellings` are the common cells that the style would
    write differently, as (number, cell, share of that number's rows). `sentinels` are common
    numbers far from all others, such as -999 or 9999-12-31, which mean something else.
    """

    dtype: str
    style: NumberStyle | TimeStyle
    grid: Grid
    blanks: tuple[tuple[Any, float], ...] = ()
    spellings: tuple[tuple[float, Any, float], ...] = added(())
    sentinels: tuple[float, ...] = added(())

    def read(self, values: pd.Series) -> np.ndarray:
        """Return floats, with NaN for whatever is missing or cannot be read."""
        values = plain(values)
        if values.dtype == object or isinstance(values.dtype, pd.StringDtype):
            codes, distinct = pd.factorize(values)
            read = (
                self.style.read(pd.Series(distinct, dtype=object)) if len(distinct) else np.empty(0)
            )
            numbers = np.append(read, np.nan)[codes]
        else:
            numbers = self.style.read(values)
        if self.sentinels:  # they need not lie on the grid, so their nearest points stand for them
            nearest = self.grid.nearest(numbers)
            numbers = np.where(np.isin(nearest, self.sentinels), nearest, numbers)
        return numbers

    def write(
        self, x: np.ndarray, rng: np.random.Generator, blanks: np.ndarray | None = None
    ) -> pd.Series:
        """`blanks` picks the cell of each missing number; where it is -1, their shares do."""
        missing = np.isnan(x)
        cells, picked = self._pick_cells(x, missing, rng)
        if blanks is not None:
            chosen = missing & (blanks >= 0)
            picked[chosen] = len(self.spellings) + blanks[chosen]
        filled = np.where(missing | (picked >= 0), 0.0, x) + 0.0  # adding zero turns -0.0 into 0.0
        filled = filled.clip(*self._limits())
        if self.style.element in ("", "timestamp", "span"):
            values = self.style.write(filled, self.grid)
        else:
            codes, distinct = pd.factorize(filled)
            values = pd.Series(self.style.write(distinct, self.grid).array.take(codes), copy=False)
        if self.dtype == "object":
            values = values.astype(object)
        if missing.any() and not self.blanks:
            values = values.mask(missing)
        values = cast(values, self.dtype)
        if not cells:
            return values
        both = [values.array, cast(pd.Series(cells, dtype=object), self.dtype).array]
        rows = np.where(picked >= 0, len(x) + picked, np.arange(len(x)))
        return pd.Series(type(both[0])._concat_same_type(both).take(rows), dtype=values.dtype)

    def holding(self, x: np.ndarray) -> "Scale":
        """Return the scale, with a wider dtype if its own integers are too small for `x`."""
        if isinstance(self.style, TimeStyle):
            return self
        for dtype in self.dtype, re.sub(r"[uU]?([iI]nt)\d+", r"\g<1>64", self.dtype):
            low, high = (scale := replace(self, dtype=dtype))._limits()
            if not ((x < low) | (x > high)).any():
                return scale
        return replace(self, dtype="float64")

    def _pick_cells(
        self, x: np.ndarray, missing: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[Any], np.ndarray]:
        """Return the stored cells, and the one that each row takes, or -1 for none."""
        cells, picked = [], np.full(len(x), -1)
        if self.spellings:
            numbers, spelt, shares = map(list, zip(*self.spellings, strict=True))
            cells, ends = spelt, np.cumsum(shares)
            rows = np.flatnonzero(np.isin(x, numbers))
            first, stop = (np.searchsorted(numbers, x[rows], side) for side in ("left", "right"))
            drawn = ends.searchsorted((ends - shares)[first] + rng.random(len(rows)))
            picked[rows] = np.where(drawn < stop, drawn, -1)
        if self.blanks and missing.any():
            blanks, chances = zip(*self.blanks, strict=True)
            picked[missing] = len(cells) + rng.choice(len(blanks), missing.sum(), p=chances)
            cells += [np.nan if blank is None else blank for blank in blanks]
        return cells, picked

    def _limits(self) -> tuple[float, float]:
        """The least and greatest float that the dtype can take. Past them it would wrap or fail."""
        held = numpy_dtype(self.dtype)
        if isinstance(self.style, NumberStyle):
            if held.kind not in "iu":
                return -np.inf, np.inf
            low, high = np.iinfo(held).min, np.iinfo(held).max
            return float(low), float(high) if float(high) == high else np.nextafter(float(high), 0)
        if held.kind in "mM" and np.datetime_data(held)[0] == "ns":
            low, high = -_NANOSECOND_REACH, _NANOSECOND_REACH
        elif self.style.element == "span":
            low, high = -1000 * _NANOSECOND_REACH, 1000 * _NANOSECOND_REACH  # in microseconds
        else:
            low, high = _YEAR_1, _YEAR_10000 - 1
        margin = 86_400 * bool(
            self.style.zone or self.style.spelling
        )  # room for an offset from UTC
        return float(self.grid.up(float(low + margin))), float(self.grid.down(float(high - margin)))
