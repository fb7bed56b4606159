"""Find the time columns that need a `Calendar`, and the parts that other columns follow."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from qtabq.table.encoding.calendar import CYCLES, Calendar, Part, from_months, to_months, wall_clock
from qtabq.table.encoding.columns import Column, NumericColumn
from qtabq.table.encoding.rhythm import DAY
from qtabq.table.encoding.scales import TimeStyle

_LEAST_CYCLES = {"month": 4, "weekday": 8, "hour": 8}
_LAST_DAY = 31
_LEAST_DATES = 6  # fewer could share a day of the month by chance
_SENTINEL = 0.05  # a time that this share of rows has, such as 9999-12-31, must not be moved
_YEAR_1700, _YEAR_2250 = -8.5e9, 8.8e9  # in seconds; pandas converts no zones far beyond
_TESTED_ROWS = 20_000
_SIGMAS = 5.0
_LEAST_INFORMATION = 0.01  # nats a row; a weaker link is not worth its qubits


def find_calendars(
    columns: dict[Hashable, Column], raw: dict[Hashable, np.ndarray], *, with_parts: bool
) -> Iterator[Calendar]:
    """Yield a rule for each time column that is monthly, or whose parts others follow."""
    for name, column in columns.items():
        if not (isinstance(column, NumericColumn) and _is_dated(column)):
            continue
        spacing = _monthly(wall_clock(np.unique(raw[name][~np.isnan(raw[name])]), column))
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
    months = np.floor(to_months(distinct)).astype(np.int64)
    step = int(np.gcd(np.gcd.reduce(np.diff(months)), 12))
    for day in _LAST_DAY, int((distinct - from_months(months)).max() // DAY) + 1:
        if np.array_equal(Calendar(None, (), day).date(months), distinct):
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
