"""A numeric column's distribution, kept without any value that only a few rows have."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from qtabq.storage import storable
from qtabq.table.encoding.rhythm import from_busy_time, to_busy_time
from qtabq.table.encoding.scales import Grid
from qtabq.table.privacy import GROUP_ROWS, MIN_ROWS, MIN_ROWS_FOR_A_NUMBER

_FEW_DISTINCT = 20
_MOST_GROUPS = 2_000
_MOST_SPIKES = 20_000
_MOST_CHASMS = 100
_NEIGHBOURS = 5
_ROUNDING = 1e-12
_NUDGE = 1e-4  # of a period's values: more than any idle stretch has
_CHASM = 6  # times the spread of that many values; chance seldom leaves such a gap


@storable
@dataclass(frozen=True, eq=False)
class Marginal:
    """A distribution function that jumps from `below` to `upto` at `points`, linear in between.

    The points are values that many rows share (spikes), and means of groups of the other rows.
    With a `rhythm`, "linear" is on that rhythm's clock. `chasms` are the wide stretches (low, high)
    that hold no value, which neither a group nor a bin should span.
    """

    points: np.ndarray
    below: np.ndarray
    upto: np.ndarray
    rhythm: np.ndarray | None = None
    chasms: tuple[tuple[float, float], ...] = ()

    @classmethod
    def fit(cls, present: np.ndarray, grid: Grid, *, private: bool = True) -> "Marginal":
        values, counts = np.unique(present, return_counts=True)
        needed = MIN_ROWS if len(values) <= _FEW_DISTINCT else MIN_ROWS_FOR_A_NUMBER
        kept = counts >= (max(needed, len(present) / _MOST_SPIKES) if private else 1)
        group = max(GROUP_ROWS, int(counts[~kept].sum()) // _MOST_GROUPS)
        stretches, before = [], 0
        for own in np.split(np.arange(len(values)), _chasms(values, counts)):
            points, below, upto = _stretch(values[own], counts[own], kept[own], grid, group)
            stretches.append([points, before + below, before + upto])
            before += upto[-1]
        chasms = tuple((float(a[0][-1]), float(b[0][0])) for a, b in pairwise(stretches))
        points, below, upto = np.hstack(stretches)
        return cls(points, below / before, upto / before, chasms=chasms)

    def with_rhythm(self, rhythm: np.ndarray | None, present: np.ndarray) -> "Marginal":
        """Follow `rhythm`. An outer mean holds rows, so it moves inward out of an idle stretch."""
        if rhythm is None:
            return self
        points = self.points.copy()
        is_first = self.below == np.append(0, self.upto[:-1])
        for i in np.flatnonzero((self.upto - self.below > _ROUNDING) & ~np.isin(points, present)):
            busy = to_busy_time(points[i], rhythm) + (_NUDGE if is_first[i] else -_NUDGE)
            moved = from_busy_time(busy, rhythm)
            if np.searchsorted(points, moved) == i + is_first[i]:
                points[i] = moved
        return replace(self, points=points, rhythm=rhythm)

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


def _chasms(values: np.ndarray, counts: np.ndarray) -> list[int]:
    """Find the values whose gap from the one before dwarfs the spacing on both its sides."""
    if len(values) <= _FEW_DISTINCT:
        return []
    padded, count = np.pad(values, 2 * _NEIGHBOURS, "edge"), len(values) - 1
    spreads = padded[_NEIGHBOURS:] - padded[:-_NEIGHBOURS]
    # Each side has two stretches, and the narrower counts: the other may hold a stray value.
    far_left, left, right, far_right = (
        spreads[start : start + count] for start in _NEIGHBOURS * np.arange(4) + [0, 0, 1, 1]
    )
    gaps = np.diff(values)
    usual = np.maximum(np.minimum(far_left, left), np.minimum(right, far_right))
    wide = np.flatnonzero(gaps > _CHASM * usual)
    rows, cuts = np.append(0, counts.cumsum()), [0, len(values)]
    for cut in (wide[np.argsort(-gaps[wide], kind="stable")[:_MOST_CHASMS]] + 1).tolist():
        if np.abs(rows[cuts] - rows[cut]).min() >= MIN_ROWS_FOR_A_NUMBER:
            cuts.append(cut)
    return sorted(cuts[2:])


def _stretch(
    values: np.ndarray, counts: np.ndarray, kept: np.ndarray, grid: Grid, group: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return points, and the rows below and up to each, for values with no chasm among them."""
    rest = np.repeat(values[~kept], counts[~kept])
    spikes, weights = values[kept], counts[kept].astype(float)
    if len(rest) < MIN_ROWS:
        np.add.at(weights, np.abs(spikes - rest[:, None]).argmin(axis=1), 1)
        return spikes, weights.cumsum() - weights, weights.cumsum()
    edges = _group_edges(len(rest), group)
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
    return points, np.append(0, (upto - jumps)[1:]), upto


def _group_edges(rows: int, size: int) -> np.ndarray:
    """Split sorted rows into groups that are small in the tails, where values lie far apart."""
    outer = min(MIN_ROWS_FOR_A_NUMBER, rows // 2)
    if outer < MIN_ROWS:
        return np.array([0, rows])
    tail = [0, outer]
    while (step := max(GROUP_ROWS, tail[-1] // 2)) < size:
        tail.append(tail[-1] + step)
    inner = rows - 2 * tail[-1]
    if inner < MIN_ROWS_FOR_A_NUMBER:
        return np.array([0, rows // 2, rows])
    middle = np.linspace(tail[-1], rows - tail[-1], max(1, inner // size) + 1).round()
    return np.unique([*tail, *middle, *(rows - np.array(tail))]).astype(int)
