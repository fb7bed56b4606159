"""What a time column's bins cannot see: its hour, weekday and month, and dates a month apart.

A bin of a time column is one stretch of time, and may span many days or years. Where other columns
follow the hour, say, the hour gets a register of its own, and decoding moves the time to it.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from qtabq.storage import added, storable
from qtabq.storage.zones import named_zone
from qtabq.table.encoding.columns import Column, NumericColumn
from qtabq.table.encoding.rhythm import DAY, HOUR
from qtabq.table.encoding.styles import TimeStyle

CYCLES = {"month": 366 * DAY, "weekday": 7 * DAY, "hour": DAY}

# A move goes half a cycle at most, and a whole one where that would leave the column's range.
_FURTHEST_DAYS = {"month": 380, "weekday": 10, "hour": 2}


@storable
@dataclass(frozen=True)
class Part:
    """Names the hour, weekday or month of a time column. It is modelled, and never written."""

    column: Hashable
    unit: str

    def __str__(self) -> str:
        return f"{self.unit} of {self.column}"

    def of(self, seconds: np.ndarray, column: Column) -> pd.Series:
        return pd.Series(cycle_of(wall_clock(seconds, column), self.unit))


@storable
@dataclass(frozen=True, eq=False)
class Calendar:
    """Moves `target` to the nearest time that has the parts drawn in `sources`.

    If it falls on one `day` (31 for the last) of every `months`-th month, counted from month
    `first` of 1970, it moves to the nearest such date. Sentinels stay where they are, and other
    times within `ends`, by default the column's bounds.
    """

    target: Hashable
    sources: tuple[Part, ...]
    day: int = 0
    months: int = 1
    first: int = 0
    ends: tuple[float, float] | None = added(None)

    def __str__(self) -> str:
        every = "month" if self.months == 1 else f"{self.months} months"
        units = [f"by {part.unit}" for part in self.sources]
        return ", ".join([f"every {every}"] * bool(self.day) + units)

    @property
    def reach(self) -> float:
        """The most seconds by which it moves a time."""
        days = sum(_FURTHEST_DAYS[part.unit] for part in self.sources)
        return DAY * (days + (62 * self.months if self.day else 0))

    def apply(
        self,
        raw: dict[Hashable, np.ndarray],
        columns: dict[Hashable, Column],
        rng: np.random.Generator,
    ) -> None:
        column, drawn = columns[self.target], raw[self.target]
        assert isinstance(column, NumericColumn)
        present = ~np.isnan(drawn) & ~np.isin(drawn, column.scale.sentinels)
        start, bounds = wall_clock(drawn[present], column), np.array(self.ends or column.bounds)
        wanted = {}
        for part in self.sources:
            labels = columns[part].cells.to_numpy(float)  # type: ignore[union-attr]
            wanted[part.unit] = labels[raw[part][present]]
        moved = self._move(start, wanted, wall_clock(bounds, column))
        near = moved + (drawn[present] - start)  # the zone's offset may differ there
        drawn[present] = column.scale.grid.nearest(near + moved - wall_clock(near, column))
        for part in self.sources:  # what looks the part up must agree with the time
            raw[part] = columns[part].read(part.of(drawn, column))

    def _move(self, at: np.ndarray, wanted: dict[str, np.ndarray], ends: np.ndarray) -> np.ndarray:
        def steps(unit: str, count: int, usual: np.ndarray) -> np.ndarray:
            aim = wanted.get(unit, usual)
            ahead = np.where(np.isnan(aim), usual, aim) - cycle_of(at, unit)
            return (ahead + count // 2) % count - count // 2

        def inward(times: np.ndarray) -> np.ndarray:
            return (times < ends[0]) * 1.0 - (times > ends[1])

        start, weekday = at, cycle_of(at, "weekday")
        if self.day:
            index = np.rint(
                (to_months(at - (min(self.day, 30.4) - 1) * DAY) - self.first) / self.months
            )
            at = self.date(self.first + index * self.months)
        if self.day or "month" in wanted:
            months = to_months(at) + steps("month", 12, cycle_of(at, "month"))
            date = self.date if self.day else from_months
            months += inward(date(months)) * (12 if "month" in wanted else self.months)
            at = date(months) // DAY * DAY + start % DAY
        if not self.day and wanted.keys() - {"hour"}:
            month = np.floor(to_months(at))
            at = at + DAY * steps("weekday", 7, weekday)
            strayed = np.floor(to_months(at)) - month if "month" in wanted else 0
            at = at + 7 * DAY * np.sign(2 * inward(at) - strayed)
        if "hour" in wanted:
            at = at + HOUR * np.nan_to_num(wanted["hour"] - cycle_of(at, "hour"))
            at = at + DAY * inward(at)
        return at if self.day else np.where(inward(at), start, at)

    def date(self, months: np.ndarray) -> np.ndarray:
        """Return `day` of each of these months since 1970, or its last if it is shorter."""
        months = np.floor(months)
        return np.minimum(from_months(months) + (self.day - 1) * DAY, from_months(months + 1) - DAY)


def cycle_of(seconds: np.ndarray, unit: str) -> np.ndarray:
    """Return the hour, the weekday (0 is Monday) or the month (0 is January); NaN stays NaN.

    >>> [float(cycle_of(np.array([40 * DAY + 7 * HOUR]), unit)[0]) for unit in CYCLES]
    [1.0, 1.0, 7.0]
    """
    if unit == "month":
        return np.floor(to_months(seconds)) % 12
    return np.floor(seconds / HOUR) % 24 if unit == "hour" else (np.floor(seconds / DAY) + 3) % 7


def wall_clock(seconds: np.ndarray, column: Column) -> np.ndarray:
    """Return the times as the column's zone shows them, and NaN for its sentinels."""
    assert isinstance(column, NumericColumn)
    style = column.scale.style
    seconds = np.where(np.isin(seconds, column.scale.sentinels), np.nan, seconds)
    if not isinstance(style, TimeStyle) or not style.zone or style.wall:
        return seconds
    whole = np.floor(np.nan_to_num(seconds)).astype("M8[s]")
    local = pd.DatetimeIndex(whole, tz="UTC").tz_convert(named_zone(style.zone)).tz_localize(None)
    return seconds + (local.to_numpy() - whole) / np.timedelta64(1, "s")


def to_months(seconds: np.ndarray) -> np.ndarray:
    """Months since 1970, with the share that has passed of the last."""
    whole = np.floor(np.nan_to_num(seconds)).astype("M8[s]").astype("M8[M]").astype(float)
    start = from_months(whole)
    return whole + (seconds - start) / (from_months(whole + 1) - start)


def from_months(months: np.ndarray) -> np.ndarray:
    """Invert `to_months`."""
    whole = np.floor(months)
    start, end = (m.astype("M8[M]").astype("M8[s]").astype(float) for m in (whole, whole + 1))
    return start + np.round(months % 1 * (end - start))
