"""The way from a column of numbers or times to floats, and back to its own cells and dtype."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from qtabq.storage import added, storable
from qtabq.table.encoding.dtypes import cast, numpy_dtype, plain
from qtabq.table.encoding.grid import Grid
from qtabq.table.encoding.styles import NumberStyle, TimeStyle

_YEAR_1, _YEAR_10000 = -62_135_596_800, 253_402_300_800  # in seconds; Python's dates end there
_NANOSECOND_REACH = 9_223_372_036  # the seconds that 63 bits of nanoseconds hold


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

    def write(self, x: np.ndarray, rng: np.random.Generator) -> pd.Series:
        missing = np.isnan(x)
        cells, picked = self._pick_cells(x, missing, rng)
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
