"""Cut a column into levels, and give each level a binary code."""

from typing import TypeVar

import numpy as np

from qtabq.table.encoding.grid import Grid
from qtabq.table.encoding.marginals import Marginal

T = TypeVar("T")
Tree = tuple[list[T], list[int]]
"""Where each leaf starts, and its code: the path from the root, padded with zeros."""


def uniform_starts(low: float, high: float, count: int, grid: Grid) -> np.ndarray:
    """The least value of each of `count` equal-width bins."""
    return grid.up(low + (high - low) / count * np.arange(count))


def quantile_starts(marginal: Marginal, count: int, grid: Grid) -> np.ndarray:
    """The same for bins of equal probability; a spike leaves the bins that it covers empty."""
    return grid.nearest(marginal.quantile(np.arange(count) / count))


def number_tree(marginal: Marginal, grid: Grid, bits: int, least_share: float) -> Tree[float]:
    """Halve the probability up to `bits` times, which sets spikes apart and keeps the order.

    A cut moves to a chasm nearby, or a bin would hold values of two very different sizes.
    """
    chasms = np.array(sorted(marginal.chasms, key=lambda ends: ends[0] - ends[1])).reshape(-1, 2)
    shores = grid.nearest(chasms[:, 1])
    shore_shares = marginal.share_below(shores - grid.step / 2)

    def grow(low: float, high: float, bits: int) -> Tree[float]:
        if not bits:
            return [low], [0]
        first, last = marginal.share_below(np.array([low, high]) - grid.step / 2)
        middle = grid.nearest(marginal.quantile((first + last) / 2))
        cuts = np.array([middle, grid.after(middle)])
        shares = marginal.share_below(cuts - grid.step / 2)
        smaller = np.minimum(shares - first, last - shares)
        room = np.minimum(shore_shares - first, last - shore_shares)
        near = room >= max(least_share, (last - first) * (0.5 - 0.5**bits))
        if near.any():
            cuts, smaller = shores[near][:1], room[near][:1]
        if smaller.max() < least_share:
            return [low], [0]
        cut = float(cuts[smaller.argmax()])
        return _join(grow(low, cut, bits - 1), grow(cut, high, bits - 1), bits)

    return grow(float(grid.nearest(marginal.points[0])), np.inf, bits)


def label_tree(shares: np.ndarray, bits: int) -> Tree[int]:
    """Halve a sequence of labels by weight, as far as each can still get a code of its own."""
    before = np.append(0, shares.cumsum())

    def grow(low: int, high: int, bits: int) -> Tree[int]:
        if not bits or high - low < 2:
            return [low], [0]
        cuts = np.arange(low + 1, high)
        if high - low <= 1 << bits:
            cuts = cuts[np.maximum(cuts - low, high - cuts) <= 1 << bits - 1]
        cut = int(cuts[np.abs(before[cuts] - (before[low] + before[high]) / 2).argmin()])
        return _join(grow(low, cut, bits - 1), grow(cut, high, bits - 1), bits)

    return grow(0, len(shares), bits)


def _join(left: Tree[T], right: Tree[T], bits: int) -> Tree[T]:
    return left[0] + right[0], left[1] + [code + (1 << bits - 1) for code in right[1]]


def shortest(codes: list[int]) -> np.ndarray:
    """Drop the trailing bits that are zero in every code."""
    used = int(np.bitwise_or.reduce(codes))
    return np.array(codes) // max(used & -used, 1)
