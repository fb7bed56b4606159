"""A numeric column's distribution, kept without any value that only a few subjects have."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qtabq.storage import storable
from qtabq.table.encoding.rhythm import from_busy_time, to_busy_time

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
