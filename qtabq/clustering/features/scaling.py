"""Two ways to bring numbers into [0, 1]. Both clip later values, and leave NaN as it is."""

from dataclasses import dataclass

import numpy as np

from qtabq.storage import storable
from qtabq.table.privacy import MIN_SUBJECTS

SCALINGS = ("minmax", "rank")

# Ranks between these are interpolated, so they are right to about a percent.
_MAX_QUANTILES = 100
_FEW_VALUES = 12  # as in a rating or a month, where each value needs its own rank


@storable
@dataclass(frozen=True)
class MinMaxScaling:
    """Each column's minimum becomes 0 and its maximum 1. A constant column is always 0."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "MinMaxScaling":
        # NumPy, and so MinMaxScaler, reduces a few long columns slowly: fold 64 rows into one.
        whole = len(rows) // 64 * 64
        folded = [rows[:whole].reshape(-1, 64 * rows.shape[1])] if whole and rows.size else []
        ends = [end.reduce(part).reshape(64, -1) for end in (np.fmin, np.fmax) for part in folded]
        extremes = np.concatenate([rows[whole:], *ends]) if folded else rows
        return cls(np.fmin.reduce(extremes), np.fmax.reduce(extremes))

    def scale(self, rows: np.ndarray) -> np.ndarray:
        scaled = np.subtract(rows, self.low, order="C")
        scaled /= np.where(self.high > self.low, self.high - self.low, np.inf)
        return np.clip(scaled, 0, 1, out=scaled)

    def restore(self, scaled: np.ndarray) -> np.ndarray:
        return self.low + scaled * (self.high - self.low)


@storable
@dataclass(frozen=True)
class RankScaling:
    """Each value becomes its rank in its column, from 0 to 1. Equal values share their mean rank.

    `quantiles` and `ranks` hold, for each column, the points between which ranks are interpolated.
    """

    quantiles: tuple[np.ndarray, ...]
    ranks: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray) -> "RankScaling":
        points = [_rank_points(column, weights) for column in rows.T]
        return cls(tuple(pair[0] for pair in points), tuple(pair[1] for pair in points))

    def scale(self, rows: np.ndarray) -> np.ndarray:
        return _interpolate(rows, self.quantiles, self.ranks)

    def restore(self, scaled: np.ndarray) -> np.ndarray:
        return _interpolate(scaled, self.ranks, self.quantiles)


def _rank_points(column: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    present = ~np.isnan(column)
    values, inverse = np.unique(column[present], return_inverse=True)
    masses = np.bincount(inverse, weights[present])
    ends = masses.cumsum()
    kept = np.arange(len(values))
    if len(values) > _FEW_VALUES:
        # Fewer quantiles than values, so that a model does not keep a short table's every cell.
        count = np.clip(len(values) // MIN_SUBJECTS, _FEW_VALUES, _MAX_QUANTILES)
        kept = np.unique(ends.searchsorted(np.linspace(0, ends[-1], count)))
    ranks = (ends - masses / 2)[kept]
    return values[kept], (ranks - ranks[0]) / (ranks[-1] - ranks[0] or 1)


def _interpolate(
    rows: np.ndarray, inputs: tuple[np.ndarray, ...], outputs: tuple[np.ndarray, ...]
) -> np.ndarray:
    result = np.empty(rows.shape)
    for column, points in enumerate(zip(inputs, outputs, strict=True)):
        result[:, column] = np.interp(rows[:, column], *points)
    return result
