"""What a time column's bins cannot see: its hour, weekday and month, and dates a month apart.

A bin of a time column is one stretch of time, and may span many days or years. Where other columns
follow the hour, say, the hour gets a register of its own, and decoding moves the time to it.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy  # its submodules load on first use

from qtabq.storage import added, storable
from qtabq.storage.zones import named_zone
from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.columns.marginals import DAY, HOUR
from qtabq.table.columns.scales import TimeStyle
from qtabq.table.thresholds import Population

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
        columns: Mapping[Hashable, Column],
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


def read_parts(
    raw: Mapping[Hashable, np.ndarray], columns: Mapping[Hashable, Column]
) -> dict[Hashable, np.ndarray]:
    """Return the raw values of the parts of each time in `raw`."""
    return {
        name: column.read(name.of(raw[name.column], columns[name.column]))
        for name, column in columns.items()
        if isinstance(name, Part) and name.column in raw
    }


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


# Over fewer cycles, the time's own bins tell the parts apart.
_LEAST_CYCLES = {"month": 4, "weekday": 8, "hour": 8}
_LAST_DAY = 31
_LEAST_DATES = 6  # fewer could share a day of the month by chance
_LARGEST_SPIKE = 0.05  # moving times to their parts would scatter one that this share of rows has
_YEAR_1700, _YEAR_2250 = -8.5e9, 8.8e9  # in seconds; pandas converts no zones far beyond
_TESTED_ROWS = 20_000  # enough to find the weakest link that counts
_SIGNIFICANCE = 1e-5  # each part is tested against every other column
_LEAST_INFORMATION = 0.01  # nats a row; a weaker link is not worth its qubits


def find_calendars(
    columns: dict[Hashable, Column],
    raw: dict[Hashable, np.ndarray],
    populations: Mapping[Hashable, Population],
    *,
    with_parts: bool,
) -> Iterator[Calendar]:
    """Yield a rule for each time column that is monthly, or whose parts others follow."""
    for name, column in columns.items():
        if not isinstance(column, NumericColumn) or not _is_dated(column):
            continue
        marginal, scale = column.marginal, column.scale
        points = scale.grid.nearest(marginal.points)
        usual = ~np.isin(points, scale.sentinels)
        low, high = points[usual][[0, -1]].tolist()
        if not _YEAR_1700 < low < high < _YEAR_2250:
            continue
        times = wall_clock(np.unique(raw[name]), column)
        spacing = _monthly(times[~np.isnan(times)])
        parts: tuple[Part, ...] = ()
        if with_parts and (marginal.upto - marginal.below)[usual].max() < _LARGEST_SPIKE:
            units = [unit for unit in CYCLES if high - low >= _LEAST_CYCLES[unit] * CYCLES[unit]]
            candidates = (Part(name, unit) for unit in units if unit == "month" or not spacing)
            # A subject's repeated date of birth is one observation.
            once = populations[name].first_rows(raw[name])
            parts = tuple(part for part in candidates if _is_followed(part, columns, raw, once))
        if spacing or parts:
            calendar = Calendar(name, parts, *spacing)
            yield calendar if usual.all() else replace(calendar, ends=(low, high))


def _is_dated(column: NumericColumn) -> bool:
    return column.scale.style.family not in ("number", "span", "time")


def _monthly(distinct: np.ndarray) -> tuple[int, int, int] | tuple[()]:
    """Return `Calendar`'s day, months and first, or nothing if the dates are not monthly."""
    if len(distinct) < _LEAST_DATES or (distinct % DAY).any():
        return ()
    months = np.floor(to_months(distinct)).astype(np.int64)
    step = int(np.gcd(np.gcd.reduce(np.diff(months)), 12))
    for day in _LAST_DAY, int((distinct - from_months(months)).max() // DAY) + 1:
        if np.array_equal(Calendar(None, (), day).date(months), distinct):
            return day, step, int(months[0] % step)
    return ()


def _is_followed(
    part: Part,
    columns: dict[Hashable, Column],
    raw: dict[Hashable, np.ndarray],
    counted: np.ndarray,
) -> bool:
    """Whether another column's quartiles or labels depend on the part, by a chi-squared test."""
    source, times = columns[part.column], raw[part.column]
    rows = np.flatnonzero(counted & ~np.isnan(wall_clock(times, source)))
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
        test = scipy.stats.chi2_contingency(counts, correction=False)
        information = (test.statistic - test.dof) / (2 * len(rows))
        if test.pvalue < _SIGNIFICANCE and information > _LEAST_INFORMATION:
            return True
    return False
