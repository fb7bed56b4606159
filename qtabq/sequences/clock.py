"""The times that histories can have, and the gaps between them.

Gaps are counted in *positions* on a clock. Where the table has a list of times, such as a survey's
waves or the ends of months, a position is a place in that list, and every gap leads to one of them.
"""

from dataclasses import dataclass

import numpy as np

from qtabq.storage import storable
from qtabq.table.columns.calendars import Calendar, to_months
from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.columns.marginals import from_busy_time, to_busy_time
from qtabq.table.columns.scales import Grid
from qtabq.table.thresholds import Population

_LISTED_ROWS = 0.99  # the other rows' times move to the nearest listed one
_BUSY_GRID = Grid(1e-9, 9)  # of a week: finer than a millisecond, and coarser than rounding errors
_PAST_IDLE = 1e-5  # of a week's busy time: more than its idle hours hold together


@storable
@dataclass(frozen=True, eq=False)
class Clock:
    """Times on `grid`, within `bounds`. With `ties`, a history can have several rows at one time.

    `ticks` lists the times, if there is a list. Otherwise a weekly `rhythm` may stop the clock on
    the days and hours that have no rows.
    """

    grid: Grid
    bounds: tuple[float, float]
    ties: bool
    ticks: np.ndarray | None = None
    rhythm: np.ndarray | None = None

    @property
    def gap_grid(self) -> Grid:
        if self.ticks is not None:
            return Grid(1.0)
        return self.grid if self.rhythm is None else _BUSY_GRID

    @property
    def least_gap(self) -> float:
        return 0.0 if self.ties else self.gap_grid.step

    def position(self, times: np.ndarray) -> np.ndarray:
        if self.ticks is not None:
            return np.rint(np.interp(times, self.ticks, np.arange(len(self.ticks))))
        return times if self.rhythm is None else to_busy_time(times, self.rhythm)

    def time(self, positions: np.ndarray) -> np.ndarray:
        if self.ticks is not None:
            return self.ticks[positions.astype(int).clip(0, len(self.ticks) - 1)]
        busy = self.rhythm
        return self.grid.nearest(positions if busy is None else from_busy_time(positions, busy))

    def gap(self, times: np.ndarray, later: np.ndarray) -> np.ndarray:
        return self.gap_grid.nearest(self.position(later) - self.position(times))

    def at_most(self, times: np.ndarray) -> np.ndarray:
        """Return the latest times on the clock that are not after `times`."""
        if self.ticks is None:
            return self.grid.down(times)
        return self.time(self.ticks.searchsorted(times, "right") - 1)

    def start(
        self, drawn: np.ndarray, low: np.ndarray, high: np.ndarray, rows_after: np.ndarray
    ) -> np.ndarray:
        """Put first times on the clock, from `low` on, and early enough to end by `high`."""
        latest = self.position(high) - rows_after * self.least_gap
        times = self.time(np.minimum(self.position(drawn), latest))
        low = self.grid.up(low) if self.ticks is None else self.time(self.ticks.searchsorted(low))
        return np.maximum(np.minimum(times, high), low)

    def advance(
        self, times: np.ndarray, gaps: np.ndarray, high: np.ndarray, rows_after: np.ndarray
    ) -> np.ndarray:
        """Return the next times. A gap that leaves later rows no room gives way to even ones."""
        room, least = self.gap(times, high), self.least_gap
        even = self.gap_grid.down(room / np.maximum(rows_after, 1))
        gaps = np.where(gaps <= room - (rows_after - 1) * least, gaps, even).clip(least)
        later = self.time(self.position(times) + gaps)
        soonest = times if self.ties else self.grid.after(times)
        if self.rhythm is not None and not self.ties:  # the day after a Friday may be idle
            busy = self.time(self.position(soonest - self.grid.step / 2) + _PAST_IDLE)
            soonest = np.where(later < soonest, np.maximum(soonest, busy), soonest)
        return np.maximum(later, soonest)


def fit_clock(
    column: Column,
    times: np.ndarray,
    ties: bool,
    population: Population,
    monthly: Calendar | None,
    *,
    listed: bool,
) -> Clock:
    """Return the clock of a column's `times`. Unless `listed`, any time on its grid may occur."""
    if not isinstance(column, NumericColumn):
        ticks = np.arange(len(column.labels), dtype=float)
        return Clock(Grid(1.0), (0.0, ticks[-1]), ties, ticks)
    grid, (distinct, codes) = column.scale.grid, np.unique(times, return_inverse=True)
    shared = population.holders(codes) >= Population().needed()
    if listed and shared[codes].mean() >= _LISTED_ROWS:
        ticks = distinct[shared]
    elif listed and monthly is not None:
        first, last = np.floor(to_months(np.array(column.bounds)))
        months = np.arange(first, last + 1)
        ticks = monthly.date(months[(months - monthly.first) % monthly.months == 0])
    else:
        rhythm = column.marginal.rhythm if listed and column.kind == "datetime" else None
        return Clock(grid, column.bounds, ties, rhythm=rhythm)
    return Clock(grid, (float(ticks[0]), float(ticks[-1])), ties, ticks)
