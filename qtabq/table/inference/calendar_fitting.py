"""Find the time columns that need a `Calendar`, and the parts that other columns follow."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy  # its submodules load on first use

from qtabq.table.encoding.calendar import CYCLES, Calendar, Part, from_months, to_months, wall_clock
from qtabq.table.encoding.columns import Column, NumericColumn
from qtabq.table.encoding.rhythm import DAY
from qtabq.table.privacy import Population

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
