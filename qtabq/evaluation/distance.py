"""Gower's distance between rows, and the searches for nearest rows that use it.

Each column adds its difference, capped at 1, which is also what unequal labels and a value against
a missing one cost. Tables are `points`: float32 arrays of shape (columns, rows).

The searches are exact. Rows are sorted into the leaves of a k-d tree, and a query skips each leaf
whose bounding box is farther away than what it has found already.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qtabq.jit import compiled, subroutine
from qtabq.threads import map_chunks

MOST_SEARCHED_ROWS = 250_000

_COMPARISONS = 10**10  # of two cells: a few seconds on one core, if no leaf can be skipped
_FEWEST_QUERIES, _MOST_QUERIES = 1_000, 20_000  # a share's standard error: 0.016 to 0.004
_LEAF = 512  # rows at most; shorter stretches waste the processor's vector instructions
_BLOCK = 64  # queries that share each leaf while it is in the cache; one bit each of a word
_MISSING = -4.0  # at least 1 from every other point
_TIE = np.float32(1e-6)  # relative; float32 sums that differ by less are equal
_ONE = np.float32(1)


def as_points(scaled: np.ndarray) -> np.ndarray:
    """Return values as points. Numbers must be scaled so that the real ones span 0 to 1."""
    return np.ascontiguousarray(np.nan_to_num(np.clip(scaled, -2, 2**24), nan=_MISSING), np.float32)


def affordable_queries(searched_cells: int) -> int:
    """Return how many rows to look up among so many cells."""
    return int(np.clip(_COMPARISONS // searched_cells, _FEWEST_QUERIES, _MOST_QUERIES))


class _Leaves(NamedTuple):
    """Points leaf by leaf, where each leaf `starts`, and its box as (columns, leaves)."""

    points: np.ndarray
    starts: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Neighbours:
    """Points to search among, with each one's subject. By default each is a subject of its own."""

    def __init__(self, points: np.ndarray, subjects: np.ndarray | None = None) -> None:
        from scipy.spatial import cKDTree

        tree = cKDTree(points.T, leafsize=_LEAF)
        firsts, nodes = [], [tree.tree]
        while nodes:
            node = nodes.pop()
            if node.lesser:
                nodes += [node.greater, node.lesser]
            else:
                firsts.append(node.start_idx)
        self._rows = tree.indices
        self._subjects = self._rows if subjects is None else subjects[self._rows].astype(np.intp)
        points = points.take(self._rows, axis=1)
        low, high = (end.reduceat(points, firsts, axis=1) for end in (np.minimum, np.maximum))
        self._leaves = _Leaves(points, np.array([*firsts, tree.n], np.uint64), low, high)

    def distances(self, queries: np.ndarray, subjects: np.ndarray | None = None) -> np.ndarray:
        """Return each query's distance from the nearest row, but for the rows of its subject."""
        own = np.full(queries.shape[1], -1) if subjects is None else subjects
        return self._search(_nearest, queries, self._subjects, own.astype(np.intp))

    def nearest_without_each_column(self, queries: np.ndarray) -> np.ndarray:
        """Return, by column and query, the index of the first row that is nearest in the others."""
        return self._search(_nearest_without, queries, self._rows).T

    def count_nearer_subjects(self, queries: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Count the subjects with a row nearer than, and as near as, each query's limit."""
        slack = _TIE * (limits + (limits > 0) * np.float32(0.25))
        subjects = np.unique(self._subjects, return_inverse=True)[1]
        return self._search(_count, queries, subjects, np.c_[limits - slack, limits + slack])

    def _search(
        self, loop: Callable, queries: np.ndarray, of_rows: np.ndarray, *of_queries: np.ndarray
    ) -> np.ndarray:
        by_query = np.ascontiguousarray(queries.T), *of_queries

        def search(block: slice) -> np.ndarray:
            return loop(self._leaves, of_rows, *(array[block] for array in by_query))

        return np.concatenate(map_chunks(search, queries.shape[1], _BLOCK))


@compiled
def _nearest(
    leaves: _Leaves, subjects: np.ndarray, queries: np.ndarray, own: np.ndarray
) -> np.ndarray:
    best = np.full(len(queries), np.inf, np.float32)
    bounds, visits, distances = _prepare(leaves, queries)
    for q, leaf in visits:
        if bounds[q, leaf] < best[q]:
            start, size = _measure(leaves, leaf, queries[q], distances)
            if _any_within(distances, size, best[q]):
                for i in range(size):
                    if distances[i] < best[q] and subjects[start + i] != own[q]:
                        best[q] = distances[i]
    return best


@compiled
def _nearest_without(leaves: _Leaves, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    best, found = np.full(queries.shape, np.inf, np.float32), np.zeros(queries.shape, np.int64)
    bounds, visits, distances = _prepare(leaves, queries)
    others = distances.copy()
    for q, leaf in visits:
        start = size = np.uint64(0)
        for column in range(queries.shape[1]):
            value, least = queries[q, column], best[q, column]
            # Rounding must not break a tie by way of the column that is left out.
            slack = _TIE * (least + np.float32(2))
            if bounds[q, leaf] - _to_box(leaves, column, leaf, value) > least + slack:
                continue
            if not size:
                start, size = _measure(leaves, leaf, queries[q], distances)
            for i in range(size):
                others[i] = distances[i] - min(abs(leaves.points[column, start + i] - value), _ONE)
            for i in range(size if _any_within(others, size, least + slack) else 0):
                slack = _TIE * (others[i] + np.float32(2))
                if others[i] <= least + (slack if rows[start + i] < found[q, column] else -slack):
                    least, found[q, column] = others[i], rows[start + i]
            best[q, column] = least
    return found


@compiled
def _count(
    leaves: _Leaves, subjects: np.ndarray, queries: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    counts, counted = np.zeros(limits.shape, np.int64), np.zeros((len(subjects), 2), np.int64)
    bounds, visits, distances = _prepare(leaves, queries)
    for q, leaf in visits:
        under, over = limits[q, 0], limits[q, 1]
        if bounds[q, leaf] <= over:
            start, size = _measure(leaves, leaf, queries[q], distances)
            for i in range(size if _any_within(distances, size, over) else 0):
                if distances[i] <= over:
                    for kind in range(0 if distances[i] < under else 1, 2):
                        counts[q, kind] += 1 - (counted[subjects[start + i], kind] >> q & 1)
                        counted[subjects[start + i], kind] |= 1 << q
    return counts


@subroutine(allocates=True)
def _prepare(
    leaves: _Leaves, queries: np.ndarray
) -> tuple[np.ndarray, list[tuple[int, int]], np.ndarray]:
    """Return each query's distance from each box, the order of visits, and room for a leaf.

    Each query visits its nearest leaf first, which lets it skip the most.
    """
    count = len(leaves.starts) - 1
    bounds = np.zeros((len(queries), count), np.float32)
    for q in range(len(queries)):
        for column in range(queries.shape[1]):
            for leaf in range(count):
                bounds[q, leaf] += _to_box(leaves, column, leaf, queries[q, column])
    visits = [(q, 0) for q in range(len(queries))]
    for q in range(len(queries)):
        for leaf in range(count):
            if bounds[q, leaf] < bounds[visits[q]]:
                visits[q] = q, leaf
    for leaf in range(count):
        for q in range(len(queries)):
            if leaf != visits[q][1]:
                visits.append((q, leaf))
    return bounds, visits, np.empty(leaves.points.shape[1], np.float32)


@subroutine(forceinline=True)
def _to_box(leaves: _Leaves, column: int, leaf: int, value: np.float32) -> np.float32:
    outside = max(leaves.low[column, leaf] - value, value - leaves.high[column, leaf])
    return min(max(outside, np.float32(0)), _ONE)


@subroutine(fastmath=True)
def _measure(leaves: _Leaves, leaf: int, query: np.ndarray, out: np.ndarray) -> tuple[int, int]:
    """Write a query's distances from a leaf's rows, and return the leaf's start and size."""
    start = leaves.starts[leaf]
    size = leaves.starts[leaf + 1] - start  # unsigned, or the check for negative indices stays in
    for i in range(size):
        out[i] = 0
    for column in range(len(query)):
        value = query[column]
        for i in range(size):
            out[i] += min(abs(leaves.points[column, start + i] - value), _ONE)
    return start, size


@subroutine
def _any_within(distances: np.ndarray, size: int, limit: float) -> bool:
    found = False
    for i in range(size):
        found |= distances[i] <= limit
    return found
