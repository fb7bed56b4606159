"""A numeric column's distribution, kept without any value that only a few rows have."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qtabq.storage import storable
from qtabq.table.privacy import GROUP_ROWS, MIN_ROWS, MIN_ROWS_FOR_A_NUMBER
from qtabq.table.rhythm import from_busy_time, to_busy_time
from qtabq.table.scales import Grid

_FEW_DISTINCT = 20
_MOST_GROUPS = 2_000
_MOST_SPIKES = 20_000


@storable
@dataclass(frozen=True, eq=False)
class Marginal:
    """A distribution function that jumps from `below` to `upto` at `points`, linear in between.

    The points are values that many rows share (spikes), and means of groups of the other rows.
    For times with a weekly `rhythm`, "linear" is on that rhythm's clock.
    """

    points: np.ndarray
    below: np.ndarray
    upto: np.ndarray
    rhythm: np.ndarray | None = None

    @classmethod
    def fit(cls, present: np.ndarray, grid: Grid, *, private: bool = True) -> "Marginal":
        values, counts = np.unique(present, return_counts=True)
        needed = MIN_ROWS if len(values) <= _FEW_DISTINCT else MIN_ROWS_FOR_A_NUMBER
        kept = counts >= (max(needed, len(present) / _MOST_SPIKES) if private else 1)
        rest = np.repeat(values[~kept], counts[~kept])
        spikes, weights = values[kept], counts[kept].astype(float)
        if len(rest) < MIN_ROWS:
            np.add.at(weights, np.abs(spikes - rest[:, None]).argmin(axis=1), 1)
            upto = weights.cumsum()
            return cls(spikes, (upto - weights) / upto[-1], upto / upto[-1])
        edges = _group_edges(len(rest))
        means = np.add.reduceat(rest, edges[:-1]) / np.diff(edges)
        # Rounding must not carry an outer mean back to a rare minimum or maximum.
        low = values[0] if kept[0] else grid.after(values[0])
        high = values[-1] if kept[-1] else grid.before(values[-1])
        means = np.maximum.accumulate(means.clip(min(low, high), high))
        middles = (edges[:-1] + edges[1:]) / 2
        spikes = np.append(spikes, means[[0, -1]])
        weights = np.append(weights, [middles[0], len(rest) - middles[-1]])
        points = np.union1d(spikes, means)
        jumps = np.bincount(points.searchsorted(spikes), weights, len(points))
        upto = jumps.cumsum() + np.interp(points, means, middles - middles[0])
        return cls(points, np.append(0, (upto - jumps)[1:]) / upto[-1], upto / upto[-1])

    @property
    def largest_spike(self) -> float:
        return float((self.upto - self.below).max())

    def share_below(self, x: Any) -> np.ndarray:
        """The probability of a value strictly under x."""
        after = self.points.searchsorted(x)
        left, right = np.maximum(after - 1, 0), np.minimum(after, len(self.points) - 1)
        points, x = self._clock(self.points), self._clock(np.clip(x, *self.points[[0, -1]]))
        width = points[right] - points[left]
        along = (x - points[left]) / np.where(width, width, 1)
        share = self.upto[left] + along * (self.below[right] - self.upto[left])
        return np.where(after, share, 0.0)

    def quantile(self, share: Any) -> np.ndarray:
        knots = np.maximum.accumulate(np.column_stack([self.below, self.upto]).ravel())
        if self.rhythm is None:
            return np.interp(share, knots, self.points.repeat(2))
        busy = np.interp(share, knots, self._clock(self.points).repeat(2))
        knot = np.minimum(knots.searchsorted(share, "right"), len(knots) - 1)
        return np.where(knot % 2, self.points[knot // 2], from_busy_time(busy, self.rhythm))

    def _clock(self, x: np.ndarray) -> np.ndarray:
        return x if self.rhythm is None else to_busy_time(x, self.rhythm)


def _group_edges(rows: int) -> np.ndarray:
    """Split sorted rows into groups that are small in the tails, where values lie far apart."""
    outer = min(MIN_ROWS_FOR_A_NUMBER, rows // 2)
    if outer < MIN_ROWS:
        return np.array([0, rows])
    size = max(GROUP_ROWS, rows // _MOST_GROUPS)
    tail = [0, outer]
    while (step := max(GROUP_ROWS, tail[-1] // 2)) < size:
        tail.append(tail[-1] + step)
    inner = rows - 2 * tail[-1]
    if inner < MIN_ROWS_FOR_A_NUMBER:
        return np.array([0, rows // 2, rows])
    middle = np.linspace(tail[-1], rows - tail[-1], max(1, inner // size) + 1).round()
    return np.unique([*tail, *middle, *(rows - np.array(tail))]).astype(int)
