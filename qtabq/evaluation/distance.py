"""Gower's distance between rows, and the searches for nearest rows that use it.

Each column adds its difference, capped at 1, which is also what unequal labels and a value against
a missing one cost. Tables are `points`: float32 arrays of shape (columns, rows).
"""

import numpy as np

from qtabq.jit import compiled

MOST_SEARCHED_ROWS = 250_000

_COMPARISONS = 10**10  # of two cells: a few seconds on one core
_FEWEST_QUERIES, _MOST_QUERIES = 1_000, 20_000  # a share's standard error: 0.016 to 0.004
_BLOCK = 512  # queries that stay in the cache while the searched rows stream past them
_MISSING = -4.0  # at least 1 from every other point
_TIE = 1e-6  # relative; float32 sums that differ by less are equal


def as_points(scaled: np.ndarray) -> np.ndarray:
    """Return values as points. Numbers must be scaled so that the real ones span 0 to 1."""
    return np.ascontiguousarray(np.nan_to_num(np.clip(scaled, -2, 2**24), nan=_MISSING), np.float32)


def affordable_queries(searched_cells: int) -> int:
    """Return how many rows to look up among so many cells."""
    return int(np.clip(_COMPARISONS // searched_cells, _FEWEST_QUERIES, _MOST_QUERIES))


@compiled
def nearest_distances(
    queries: np.ndarray, query_subjects: np.ndarray, rows: np.ndarray, row_subjects: np.ndarray
) -> np.ndarray:
    """Return each query's distance from the nearest row of another subject."""
    nearest = np.full(queries.shape[1], np.inf, np.float32)
    for start in range(0, queries.shape[1], _BLOCK):
        block = np.ascontiguousarray(queries[:, start : start + _BLOCK])
        size = block.shape[1]
        best, distances = nearest[start : start + size], np.empty(size, np.float32)
        owners = query_subjects[start : start + size]
        for row in range(rows.shape[1]):
            _distances(block, rows, row, distances)
            owner = row_subjects[row]
            for q in range(size):
                best[q] = min(best[q], distances[q] if owners[q] != owner else best[q])
    return nearest


def nearest_of_all(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return each query's distance from the nearest row."""
    return nearest_distances(
        queries, np.zeros(queries.shape[1], np.intp), rows, np.ones(rows.shape[1], np.intp)
    )


@compiled
def nearest_without_each_column(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return, by column and query, the index of the first row that is nearest in the others."""
    chosen = np.zeros(queries.shape, np.int32)
    for start in range(0, queries.shape[1], _BLOCK):
        block = np.ascontiguousarray(queries[:, start : start + _BLOCK])
        size = block.shape[1]
        bests, found = np.full(block.shape, np.inf, np.float32), np.zeros(block.shape, np.int32)
        distances = np.empty(size, np.float32)
        for row in range(rows.shape[1]):
            _distances(block, rows, row, distances)
            for column in range(len(block)):
                cells, value = block[column], rows[column, row]
                best, index = bests[column], found[column]
                for q in range(size):
                    others = distances[q] - min(abs(cells[q] - value), np.float32(1))
                    # Rounding must not break a tie by way of the column that is left out.
                    nearer = others + np.float32(_TIE) * (distances[q] + np.float32(1)) < best[q]
                    index[q] = np.int32(row) if nearer else index[q]
                    best[q] = others if nearer else best[q]
        chosen[:, start : start + size] = found
    return chosen


@compiled
def count_nearer_subjects(
    queries: np.ndarray, limits: np.ndarray, rows: np.ndarray, subjects: np.ndarray
) -> np.ndarray:
    """Count the subjects with a row nearer than, and as near as, each query's limit.

    Each subject's rows must be adjacent.
    """
    counts = np.zeros((queries.shape[1], 2), np.int64)
    for start in range(0, queries.shape[1], _BLOCK):
        block = np.ascontiguousarray(queries[:, start : start + _BLOCK])
        size = block.shape[1]
        limit = limits[start : start + size]
        slack = (_TIE * (limit + (limit > 0) * 0.25)).astype(np.float32)
        under, over = limit - slack, limit + slack
        nearer, as_near = np.zeros(size, np.int32), np.zeros(size, np.int32)
        best, distances = np.empty(size, np.float32), np.empty(size, np.float32)
        for row in range(len(subjects)):
            if row and subjects[row] == subjects[row - 1]:
                _distances(block, rows, row, distances)
                for q in range(size):
                    best[q] = min(best[q], distances[q])
            else:
                _distances(block, rows, row, best)
            if row + 1 == len(subjects) or subjects[row] != subjects[row + 1]:
                for q in range(size):
                    nearer[q] += best[q] < under[q]
                    as_near[q] += best[q] <= over[q]
        for q in range(size):
            counts[start + q, 0], counts[start + q, 1] = nearer[q], as_near[q]
    return counts


@compiled(fastmath=True)
def _distances(block: np.ndarray, rows: np.ndarray, row: int, out: np.ndarray) -> None:
    for q in range(len(out)):
        out[q] = 0
    for column in range(len(block)):
        cells, value = block[column], rows[column, row]
        for q in range(len(out)):
            out[q] += min(abs(cells[q] - value), np.float32(1))
