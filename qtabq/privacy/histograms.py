"""Noisy histograms: which of their cells hold rows, and how cells are grouped into levels."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from qtabq.privacy.questions import Question, WhichGroup
from qtabq.table.columns.codecs import pick_within
from qtabq.table.columns.scales import Grid

SURE = 4.5
"""A count of so many standard deviations is real: noise reaches it once in 300,000 times."""


@dataclass(frozen=True, eq=False)
class Histogram:
    """Noisy `counts` of a question's answers, and `weights`, the best estimate of each.

    An answer of no weight is never sampled.
    """

    question: Question
    counts: np.ndarray
    noise: float
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Levels:
    """Answer i of a column's histogram is in level `groups[i]`. The first `ordered` ascend."""

    name: Hashable
    histogram: Histogram
    groups: np.ndarray
    ordered: int = 0

    @property
    def question(self) -> Question:
        return WhichGroup(self.histogram.question, self.groups)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.groups, self.histogram.counts)

    @property
    def noise(self) -> np.ndarray:
        return self.histogram.noise * np.sqrt(np.bincount(self.groups))

    @property
    def shares(self) -> np.ndarray:
        return np.bincount(self.groups, self.histogram.weights) / self.histogram.weights.sum()

    def answers(self, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw an answer within each of `levels`."""
        return pick_within(levels, self.groups, self.histogram.weights, rng)


def merge_neighbours(weights: np.ndarray, most: int, least: float = 0.0) -> np.ndarray:
    """Group a sequence into at most `most` runs, each of which weighs over `least`.

    >>> merge_neighbours(np.array([90, 3, 2, 0, 4, 1]), 3).tolist()
    [0, 1, 1, 1, 2, 2]
    """
    starts = np.arange(len(weights))
    while len(starts) > 1:
        sums = np.add.reduceat(weights, starts)
        joined = sums[:-1] + sums[1:]
        if (light := sums <= least).any():
            joined = np.where(light[:-1] | light[1:], joined, np.inf)
        elif len(starts) <= most:
            break
        starts = np.delete(starts, joined.argmin() + 1)
    return starts.searchsorted(np.arange(len(weights)), "right") - 1


def without_excess(counts: np.ndarray, total: float) -> np.ndarray:
    """Lower all counts alike until the positive ones add up to at most `total`, and clip at 0.

    Clipping alone would turn the noise of many empty cells into rows.

    >>> without_excess(np.array([12.0, 1, -3, 2]), 10).tolist()
    [10.0, 0.0, 0.0, 0.0]
    """
    falling = np.sort(counts)[::-1]
    excess = ((falling.cumsum() - total) / np.arange(1, len(counts) + 1)).max(initial=0)
    return np.maximum(counts - excess, 0)


_SIZES = 2.0 ** np.arange(-40, 64)
OCTAVES = np.unique(np.concatenate([-_SIZES[::-1], [0], np.nextafter([0, 1], 2), _SIZES]))
"""Edges that suit numbers of any size. 0 and 1 have cells of their own."""

# In standard deviations: for a run among hundreds of cells, where a false one could be of any size,
# and for a cell between or beside such runs.
_ALONE, _LIKELY = 5, 2
_AS_GOOD = 4  # a run whose squared height is so much lower is a seventh as likely as the best


@dataclass(frozen=True, eq=False)
class Sketch:
    """Cell i reaches from `edges[i]` up to the next edge, and holds `masses[i]` rows evenly."""

    edges: np.ndarray
    masses: np.ndarray

    def on(self, grid: Grid) -> "Sketch":
        """Move the edges up to the grid. A cell that holds no point of it joins the one before."""
        moved = grid.up(self.edges)
        edges = (
            np.unique(moved) if moved[0] < moved[-1] else np.append(moved[0], grid.after(moved[0]))
        )
        cells = (edges.searchsorted(moved[1:]) - 1).clip(0)
        return Sketch(edges, np.bincount(cells, self.masses, len(edges) - 1))

    def cut(self, edges: np.ndarray) -> "Sketch":
        """Return the same distribution over other cells."""
        below = np.append(0, self.masses.cumsum())
        cells = (self.edges.searchsorted(edges, "right") - 1).clip(0, len(self.masses) - 1)
        widths = np.diff(self.edges)[cells]
        along = (edges - self.edges[cells]).clip(0, widths) / widths
        return Sketch(edges, np.diff(below[cells] + along * self.masses[cells]).clip(0))

    def split(self, pieces: np.ndarray, grid: Grid) -> np.ndarray:
        """Return the edges after cutting each cell into so many equal pieces."""
        spans = zip(self.edges, self.edges[1:], pieces, strict=False)
        inner = [np.linspace(low, high, count + 1)[1:-1] for low, high, count in spans]
        return np.unique(np.concatenate([self.edges, grid.up(np.concatenate(inner))]))

    def quantiles(self, count: int, grid: Grid) -> np.ndarray:
        below = np.append(0, self.masses.cumsum())
        return grid.up(np.interp(below[-1] * np.arange(1, count) / count, below, self.edges))

    def values(self) -> np.ndarray | None:
        """Return the exact values, if all rows have the same, or most have one of several."""
        exact = self.is_point(Grid()) & (self.masses > 0)
        needed = 0.5 if exact.sum() > 1 else 1
        enough = self.masses[exact].sum() >= needed * self.masses.sum()
        return self.edges[:-1][exact] if enough else None

    def trimmed(self) -> "Sketch":
        """Drop the empty cells at either end, and join the runs of empty cells in between."""
        filled = np.concatenate([[False], self.masses > 0, [False]])
        return self.cut(self.edges[filled[:-1] | filled[1:]])

    def is_point(self, grid: Grid) -> np.ndarray:
        """Mark the cells that hold a single value."""
        return grid.after(self.edges[:-1]) >= self.edges[1:]


def occupied(counts: np.ndarray, noise: float, known: np.ndarray) -> np.ndarray:
    """Return the counts, with 0 for the cells whose count may be all noise.

    `known` marks the cells that are known to hold rows.
    """
    sure = known | _runs(counts, noise)
    if not sure.any():
        return np.zeros(len(counts))
    kept = sure | (counts > _LIKELY * noise)
    first, last = np.flatnonzero(sure)[[0, -1]]
    kept[:first] = np.logical_and.accumulate(kept[:first][::-1])[::-1]
    kept[last:] = np.logical_and.accumulate(kept[last:])
    return np.where(kept, np.maximum(counts, noise / 2), 0)


def _runs(counts: np.ndarray, noise: float) -> np.ndarray:
    """Mark the runs of cells that stand out, as rows may be spread too thinly to show in one cell.

    A run is marked as far as it may reach, since a range that is too short loses rows.
    """
    places, marked = np.arange(len(counts) + 1), np.zeros(len(counts), bool)
    widths = places - places[:, None]
    while True:
        below, taken = (np.append(0, x.cumsum()) for x in (counts / noise, marked))
        free = (widths > 0) & (taken == taken[:, None])
        heights = np.where(free, below - below[:, None], 0) / np.sqrt(widths.clip(1))
        if heights.max() <= _ALONE:
            return marked
        start, stop = np.unravel_index(heights.argmax(), heights.shape)
        starts, stops = np.nonzero(heights > np.sqrt(heights.max() ** 2 - _AS_GOOD))
        overlapping = (starts < stop) & (stops > start)
        marked[starts[overlapping].min() : stops[overlapping].max()] = True
