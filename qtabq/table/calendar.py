"""What a time column's bins cannot see: its hour, weekday and month, and dates a month apart.

A bin of a time column is one stretch of time, and may span many days or years. Where other columns
follow the hour, say, the hour gets a register of its own, and decoding moves the time to it.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from qtabq.storage import storable
from qtabq.table.columns import CategoricalColumn, Column, NumericColumn
from qtabq.table.fitting import fit_categorical
from qtabq.table.scales import TimeStyle

HOUR, DAY = 3_600.0, 86_400.0
CYCLES = {"month": 366 * DAY, "weekday": 7 * DAY, "hour": DAY}

_LEAST_CYCLES = {"month": 4, "weekday": 8, "hour": 8}
_LAST_DAY = 31
_LEAST_DATES = 6  # fewer could share a day of the month by chance
_SENTINEL = 0.05  # a time that this share of rows has, such as 9999-12-31, must not be moved
_YEAR_1700, _YEAR_2250 = -8.5e9, 8.8e9  # in seconds; pandas converts no zones far beyond
_TESTED_ROWS = 20_000
_SIGMAS = 5.0
_LEAST_INFORMATION = 0.01  # nats a row; a weaker link is not worth its qubits


@storable
@dataclass(frozen=True)
class Part:
    """Names the hour, weekday or month of a time column. It is modelled, and never written."""

    column: Hashable
    unit: str

    def __str__(self) -> str:
        return f"{self.unit} of {self.column}"

    def of(self, seconds: np.ndarray, column: Column) -> pd.Series:
        return pd.Series(cycle_of(_wall_clock(seconds, column), self.unit))


@storable
@dataclass(frozen=True, eq=False)
class Calendar:
    """Moves `target` to the nearest time that has the parts drawn in `sources`.

    If it falls on one `day` (31 for the last) of every `months`-th month, counted from month
    `first` of 1970, it moves to the nearest such date.
    """

    target: Hashable
    sources: tuple[Part, ...]
    day: int = 0
    months: int = 1
    first: int = 0

    def __str__(self) -> str:
        every = "month" if self.months == 1 else f"{self.months} months"
        units = [f"by {part.unit}" for part in self.sources]
        return ", ".join([f"every {every}"] * bool(self.day) + units)

    @property
    def reach(self) -> float:
        """The most seconds by which it moves a time."""
        cycles = sum(CYCLES[part.unit] for part in self.sources)
        return cycles + 31 * DAY * (self.months if self.day else 1) * (cycles != DAY)

    def apply(
        self,
        raw: dict[Hashable, np.ndarray],
        columns: dict[Hashable, Column],
        rng: np.random.Generator,
    ) -> None:
        column, drawn = columns[self.target], raw[self.target]
        assert isinstance(column, NumericColumn)
        present = ~np.isnan(drawn)
        start, bounds = _wall_clock(drawn[present], column), np.array(column.bounds)
        wanted = {}
        for part in self.sources:
            labels = columns[part].cells.to_numpy(float)  # type: ignore[union-attr]
            wanted[part.unit] = labels[raw[part][present]]
        moved = self._move(start, wanted, _wall_clock(bounds, column))
        near = moved + (drawn[present] - start)  # the zone's offset may differ there
        drawn[present] = column.scale.grid.nearest(near + moved - _wall_clock(near, column))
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
                (_months(at - (min(self.day, 30.4) - 1) * DAY) - self.first) / self.months
            )
            at = self._date(self.first + index * self.months)
        if self.day or "month" in wanted:
            months = _months(at) + steps("month", 12, cycle_of(at, "month"))
            date = self._date if self.day else _seconds
            months += inward(date(months)) * (12 if "month" in wanted else self.months)
            at = date(months) // DAY * DAY + start % DAY
        if not self.day and wanted.keys() - {"hour"}:
            month = np.floor(_months(at))
            at = at + DAY * steps("weekday", 7, weekday)
            strayed = np.floor(_months(at)) - month if "month" in wanted else 0
            at = at + 7 * DAY * np.sign(2 * inward(at) - strayed)
        if "hour" in wanted:
            at = at + HOUR * np.nan_to_num(wanted["hour"] - cycle_of(at, "hour"))
            at = at + DAY * inward(at)
        return at if self.day else np.where(inward(at), start, at)

    def _date(self, months: np.ndarray) -> np.ndarray:
        months = np.floor(months)
        return np.minimum(_seconds(months) + (self.day - 1) * DAY, _seconds(months + 1) - DAY)


def cycle_of(seconds: np.ndarray, unit: str) -> np.ndarray:
    """Return the hour, the weekday (0 is Monday) or the month (0 is January); NaN stays NaN.

    >>> [float(cycle_of(np.array([40 * DAY + 7 * HOUR]), unit)[0]) for unit in CYCLES]
    [1.0, 1.0, 7.0]
    """
    if unit == "month":
        return np.floor(_months(seconds)) % 12
    return np.floor(seconds / HOUR) % 24 if unit == "hour" else (np.floor(seconds / DAY) + 3) % 7


def fit_part(part: Part, values: pd.Series, private: bool) -> CategoricalColumn:
    """Return a part's labels. One that is rare or unseen counts as the commonest."""
    column = fit_categorical(values.rename(part), private)
    return replace(column, ordered=True, fallback=int(column.shares.argmax()))


def find_calendars(
    columns: dict[Hashable, Column], raw: dict[Hashable, np.ndarray], *, with_parts: bool
) -> Iterator[Calendar]:
    """Yield a rule for each time column that is monthly, or whose parts others follow."""
    for name, column in columns.items():
        if not (isinstance(column, NumericColumn) and _is_dated(column)):
            continue
        spacing = _monthly(_wall_clock(np.unique(raw[name][~np.isnan(raw[name])]), column))
        parts: tuple[Part, ...] = ()
        if with_parts and column.marginal.largest_spike < _SENTINEL:
            span = np.ptp(column.bounds)
            units = [unit for unit in CYCLES if span >= _LEAST_CYCLES[unit] * CYCLES[unit]]
            candidates = (Part(name, unit) for unit in units if unit == "month" or not spacing)
            parts = tuple(part for part in candidates if _is_followed(part, columns, raw))
        if spacing or parts:
            yield Calendar(name, parts, *spacing)


def _is_dated(column: NumericColumn) -> bool:
    style, (low, high) = column.scale.style, column.bounds
    dated = isinstance(style, TimeStyle) and style.element not in ("span", "time")
    return dated and _YEAR_1700 < low < high < _YEAR_2250


def _monthly(distinct: np.ndarray) -> tuple[int, ...]:
    """Return `Calendar`'s day, months and first, or nothing if the dates are not monthly."""
    if len(distinct) < _LEAST_DATES or (distinct % DAY).any():
        return ()
    months = np.floor(_months(distinct)).astype(np.int64)
    step = int(np.gcd(np.gcd.reduce(np.diff(months)), 12))
    for day in _LAST_DAY, int((distinct - _seconds(months)).max() // DAY) + 1:
        if np.array_equal(Calendar(None, (), day)._date(months), distinct):
            return day, step, int(months[0] % step)
    return ()


def _is_followed(
    part: Part, columns: dict[Hashable, Column], raw: dict[Hashable, np.ndarray]
) -> bool:
    """Whether another column depends on the part, by chi-square on its quartiles or labels."""
    source, times = columns[part.column], raw[part.column]
    rows = np.flatnonzero(~np.isnan(times))
    rows = rows[:: -(-len(rows) // _TESTED_ROWS)]
    own = pd.factorize(part.of(times[rows], source))[0]
    for name, column in columns.items():
        values = raw[name][rows]
        if column.kind == "numeric":
            cuts = np.unique(column.marginal.quantile([0.25, 0.5, 0.75]))  # type: ignore[union-attr]
            values = np.where(np.isnan(values), -1, cuts.searchsorted(values))
        elif column.kind != "categorical":
            continue
        other = pd.factorize(values)[0]
        shape = own.max() + 1, other.max() + 1
        counts = np.bincount(own * shape[1] + other, minlength=np.prod(shape)).reshape(shape)
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(rows)
        freedom = (shape[0] - 1) * (shape[1] - 1)
        excess = ((counts - expected) ** 2 / expected).sum() - freedom
        if excess > max(_SIGMAS * np.sqrt(2 * freedom) + 8, 2 * len(rows) * _LEAST_INFORMATION):
            return True
    return False


def _wall_clock(seconds: np.ndarray, column: Column) -> np.ndarray:
    assert isinstance(column, NumericColumn)
    style = column.scale.style
    if not isinstance(style, TimeStyle) or not style.zone or style.wall:
        return seconds
    whole = np.floor(np.nan_to_num(seconds)).astype("M8[s]")
    local = pd.DatetimeIndex(whole, tz="UTC").tz_convert(style.zone).tz_localize(None)
    return seconds + (local.to_numpy() - whole) / np.timedelta64(1, "s")


def _months(seconds: np.ndarray) -> np.ndarray:
    """Months since 1970, with the share that has passed of the last."""
    whole = np.floor(np.nan_to_num(seconds)).astype("M8[s]").astype("M8[M]").astype(float)
    start = _seconds(whole)
    return whole + (seconds - start) / (_seconds(whole + 1) - start)


def _seconds(months: np.ndarray) -> np.ndarray:
    """Invert `_months`."""
    whole = np.floor(months)
    start, end = (m.astype("M8[M]").astype("M8[s]").astype(float) for m in (whole, whole + 1))
    return start + np.round(months % 1 * (end - start))
