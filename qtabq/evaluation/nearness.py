"""Whether synthetic rows lie nearer to the rows they were learnt from than to fresh ones."""

import numba
import numpy as np
import pandas as pd

from qtabq.arguments import RandomState
from qtabq.evaluation.coding import Coder, some_rows

MOST_REAL_ROWS = 250_000
_FEWEST_QUERIES, _MOST_QUERIES = 1_000, 20_000
_COMPARISONS = 10**10  # of two cells; sets how many synthetic rows are looked up
_TIE = 1e-6  # relative; float32 sums that differ by less are equal
_BLOCK = 512
_MISSING = -4.0  # at least 1 from every scaled value


def nearer_to_training(
    real: pd.DataFrame,
    synthetic: pd.DataFrame,
    holdout: pd.DataFrame,
    *,
    random_state: RandomState = 0,
) -> float:
    """Return the share of synthetic rows nearer to a training row than to any held-out row.

    0.5 is ideal; more means that rows were memorised. Equally many training and held-out rows
    compete, averaged over every choice of them, and a tie counts half. Distance is Gower's.
    """
    coder = Coder(real)
    labels = coder.new_labels()
    held_out = coder.values(holdout, "holdout", labels)
    values = coder.values(synthetic, "synthetic", labels)
    rng = np.random.default_rng(random_state)
    return nearer_share(coder.real, held_out, values, coder.categorical, rng)


def nearer_share(
    training: np.ndarray,
    held_out: np.ndarray,
    synthetic: np.ndarray,
    categorical: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Return `nearer_to_training` for arrays of values."""
    if training.shape[1] < held_out.shape[1]:
        return 1 - nearer_share(held_out, training, synthetic, categorical, rng)
    many, few = (v[:, some_rows(v.shape[1], MOST_REAL_ROWS, rng)] for v in (training, held_out))
    affordable = np.clip(_COMPARISONS // (many.size + few.size), _FEWEST_QUERIES, _MOST_QUERIES)
    queries = synthetic[:, some_rows(synthetic.shape[1], int(affordable), rng)]

    both = np.hstack([many, few])
    low = np.nan_to_num(np.fmin.reduce(both, axis=1, keepdims=True))
    span = np.fmax.reduce(both, axis=1, keepdims=True) - low
    span = np.where(categorical[:, None] | ~(span > 0), 1, span)

    def scaled(values: np.ndarray) -> np.ndarray:
        shares = np.nan_to_num(np.clip((values - low) / span, -2, 2**24), nan=_MISSING)
        return np.ascontiguousarray(shares, dtype=np.float32)

    rivals = _count_rivals(scaled(queries), scaled(many), scaled(few))
    # The chance that a random choice of as many rows as `few` has holds none of k given rows.
    left = many.shape[1] - np.arange(many.shape[1])
    none_of = np.r_[1, np.cumprod(np.maximum(1 - few.shape[1] / left, 0))]
    return float(1 - none_of[rivals].mean())


@numba.njit(cache=True, nogil=True)
def _count_rivals(queries: np.ndarray, many: np.ndarray, few: np.ndarray) -> np.ndarray:
    """Count the rows of `many` nearer than, and as near as, each query's nearest in `few`."""
    nearest = np.full(queries.shape[1], np.inf, np.float32)
    rivals = np.zeros((queries.shape[1], 2), np.int64)
    # A block of queries stays in the cache while the real rows stream past it.
    for start in range(0, queries.shape[1], _BLOCK):
        block = np.ascontiguousarray(queries[:, start : start + _BLOCK])
        size = block.shape[1]
        best, distances = nearest[start : start + size], np.empty(size, np.float32)
        for row in range(few.shape[1]):
            _distances(block, few, row, distances)
            for q in range(size):
                best[q] = min(best[q], distances[q])
        slack = (_TIE * (best + (best > 0) * 0.25)).astype(np.float32)
        under, over = best - slack, best + slack
        nearer, as_near = np.zeros(size, np.int32), np.zeros(size, np.int32)
        for row in range(many.shape[1]):
            _distances(block, many, row, distances)
            for q in range(size):
                nearer[q] += distances[q] < under[q]
                as_near[q] += distances[q] <= over[q]
        for q in range(size):
            rivals[start + q, 0], rivals[start + q, 1] = nearer[q], as_near[q]
    return rivals


@numba.njit(cache=True, fastmath=True)
def _distances(block: np.ndarray, real: np.ndarray, row: int, out: np.ndarray) -> None:
    """Sum differences capped at 1, which is also what unequal labels and a lone blank cost."""
    for q in range(len(out)):
        out[q] = 0
    for column in range(len(block)):
        cells, value = block[column], real[column, row]
        for q in range(len(out)):
            out[q] += min(abs(cells[q] - value), np.float32(1))
