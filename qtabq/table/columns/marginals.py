"""A numeric column's distribution, kept without any value that only a few subjects have.

Its *rhythm* keeps interpolation out of nights, weekends and unused last digits. A rhythm is two
rows: places within one period, and the share of values before each.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy  # its submodules load on first use

from qtabq.storage import storable
from qtabq.table.thresholds import MIN_SUBJECTS

HOUR = 3_600.0
DAY = 86_400.0
_WEEK = 604_800.0
_NEARLY_NEVER = 1e-6  # an idle stretch keeps a trace of weight, so that the clock can be inverted
_SIGNIFICANCE = 1e-4  # a table has many columns, and a false rhythm would only copy noise
_MOST_STEPS = 1e12  # beyond, a double cannot place a value within its period


_ROUNDING = 1e-12  # a smaller jump is left over from adding up shares
_NUDGE = 1e-4  # of a period's values: more than any idle stretch has


@storable
@dataclass(frozen=True, eq=False)
class Marginal:
    """A distribution function that jumps from `below` to `upto` at `points`, linear in between.

    The points are values that many subjects share (spikes), and means of groups of the others.
    With a `rhythm`, "linear" is on that rhythm's clock. `chasms` are the wide stretches (low, high)
    that hold no value, which neither a group nor a bin should span.
    """

    points: np.ndarray
    below: np.ndarray
    upto: np.ndarray
    rhythm: np.ndarray | None = None
    chasms: tuple[tuple[float, float], ...] = ()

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
    def is_discrete(self) -> bool:
        """Whether the spikes hold all the probability."""
        return bool((self.upto - self.below).sum() > 1 - 1e-9)

    @property
    def largest_spike(self) -> float:
        return float((self.upto - self.below).max())

    def moments(self, unit: float = 1.0) -> tuple[float, float]:
        """The mean and the standard deviation in `unit`, leaving the rhythm aside."""
        points = self.points.repeat(2) / unit
        masses = np.diff(np.column_stack([self.below, self.upto]).ravel()).clip(0)
        middles = (points[:-1] + points[1:]) / 2
        mean = masses @ middles
        variance = masses @ (np.square(middles - mean) + np.square(np.diff(points)) / 12)
        return float(mean), float(np.sqrt(variance))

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


def weekly_rhythm(seconds: np.ndarray, step: float) -> np.ndarray | None:
    """Return the rhythm of hours and weekdays, or None if none is clear."""
    days = _shares(seconds // DAY % 7, 7)
    hours = _shares(seconds // HOUR % 24, 24) if step < DAY else np.ones(1)
    return _rhythm(np.outer(days, hours).ravel(), _WEEK, step)


def digit_rhythm(numbers: np.ndarray, step: float) -> np.ndarray | None:
    """Return the rhythm of the last two digits, as prices in .99 and times like 1745 have."""
    if np.abs(numbers).max() >= _MOST_STEPS * step:
        return None
    distinct = np.unique(np.rint(numbers / step))
    counts = np.bincount((distinct % 100).astype(int), minlength=100).reshape(10, 10)
    if not _is_uneven(counts):
        return None
    # Rare endings share their values with the unseen ones that are made of seen digits.
    rare = np.outer(counts.any(axis=1), counts.any(axis=0)) & (counts < MIN_SUBJECTS)
    weights = np.where(rare, counts[rare].sum() / max(rare.sum(), 1), counts)
    return _rhythm(weights.ravel() + _NEARLY_NEVER * counts.mean(), 100 * step, step)


def to_busy_time(x: Any, rhythm: np.ndarray) -> np.ndarray:
    """Count periods on a clock that runs as fast as values arrive."""
    periods, rest = np.divmod(x - rhythm[0, 0], np.ptp(rhythm[0]))
    return periods + np.interp(rest + rhythm[0, 0], *rhythm)


def from_busy_time(busy: np.ndarray, rhythm: np.ndarray) -> np.ndarray:
    periods, share = np.divmod(busy, 1)
    return periods * np.ptp(rhythm[0]) + np.interp(share, *rhythm[::-1])


def _rhythm(weights: np.ndarray, period: float, step: float) -> np.ndarray | None:
    if np.ptp(weights) == 0:
        return None
    shares = np.append(0, weights.cumsum()) / weights.sum()
    return np.array([np.linspace(0, period, len(shares)) - step / 2, shares])


def _shares(slots: np.ndarray, count: int) -> np.ndarray:
    rows = np.bincount(slots.astype(int), minlength=count)
    if not _is_uneven(rows):
        return np.ones(count)
    return np.where(rows >= MIN_SUBJECTS, rows, 0) + _NEARLY_NEVER * rows.mean()


def _is_uneven(counts: np.ndarray) -> bool:
    return bool(scipy.stats.chisquare(counts, axis=None).pvalue < _SIGNIFICANCE)
