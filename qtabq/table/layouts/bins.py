"""Cut a column into levels, and give each level a binary code."""

import numpy as np

from qtabq.table.encoding.grid import Grid
from qtabq.table.encoding.marginals import Marginal

Tree = tuple[list[int], list[int]]
"""Where each leaf starts, and its code: the path from the root, padded with zeros."""


def uniform_starts(low: float, high: float, count: int, grid: Grid) -> np.ndarray:
    """The least value of each of `count` equal-width bins."""
    return grid.up(low + (high - low) / count * np.arange(count))


def quantile_starts(marginal: Marginal, count: int, grid: Grid) -> np.ndarray:
    """The same for bins of equal probability; a spike leaves the bins that it covers empty."""
    return grid.nearest(marginal.quantile(np.arange(count) / count))


def number_tree(
    marginal: Marginal, grid: Grid, bits: int, least_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Cut into up to 2**bits quantile bins, by halving. A very common value gets a bin of its own.

    No bin holds under `least_share`. A cut moves to a chasm nearby, or a bin would hold values of
    two very different sizes.
    """
    chasms = np.array(sorted(marginal.chasms, key=lambda ends: ends[0] - ends[1])).reshape(-1, 2)
    shores = grid.nearest(chasms[:, 1])
    starts, codes = grid.nearest(marginal.points[:1]), np.zeros(1, np.int64)

    def below(cuts: np.ndarray) -> np.ndarray:
        return marginal.share_below(cuts - grid.step / 2)

    for left in range(bits, 0, -1):
        edges = below(np.append(starts, np.inf))[:, None]
        first, last = edges[:-1], edges[1:]
        middles = grid.nearest(marginal.quantile((first + last) / 2))
        cuts = np.hstack([middles, grid.after(middles), np.tile(shores, (len(starts), 1))])
        smaller = np.minimum((shares := below(cuts)) - first, last - shares)
        near = smaller[:, 2:] >= np.maximum(least_share, (last - first) * (0.5 - 0.5**left))
        picks = np.hstack([smaller[:, :2], np.where(near, np.inf, -np.inf)]).argmax(axis=1)
        cut = np.flatnonzero(smaller[np.arange(len(picks)), picks] >= least_share)
        starts = np.insert(starts, cut + 1, cuts[cut, picks[cut]])
        codes = np.insert(2 * codes, cut + 1, 2 * codes[cut] + 1)
    return starts, codes


def label_tree(shares: np.ndarray, bits: int) -> Tree:
    """Halve a sequence of labels by weight, as far as each can still get a code of its own."""
    before = np.append(0, shares.cumsum())

    def grow(low: int, high: int, bits: int) -> Tree:
        if not bits or high - low < 2:
            return [low], [0]
        cuts = np.arange(low + 1, high)
        if high - low <= 1 << bits:
            cuts = cuts[np.maximum(cuts - low, high - cuts) <= 1 << bits - 1]
        cut = int(cuts[np.abs(before[cuts] - (before[low] + before[high]) / 2).argmin()])
        left, right = grow(low, cut, bits - 1), grow(cut, high, bits - 1)
        return left[0] + right[0], left[1] + [code + (1 << bits - 1) for code in right[1]]

    return grow(0, len(shares), bits)


def shortest(codes: list[int]) -> np.ndarray:
    """Drop the trailing bits that are zero in every code."""
    used = int(np.bitwise_or.reduce(codes))
    return np.array(codes) // max(used & -used, 1)
