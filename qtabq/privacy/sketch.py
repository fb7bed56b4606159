"""A rough distribution of numbers, which noisy histograms narrow down."""

from dataclasses import dataclass

import numpy as np

from qtabq.table.encoding.grid import Grid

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
        along = (edges - self.edges[cells]) / np.diff(self.edges)[cells]
        return Sketch(edges, np.diff(below[cells] + along.clip(0, 1) * self.masses[cells]).clip(0))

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
