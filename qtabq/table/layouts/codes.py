"""Cut a column into levels, and give each level a binary code.

Labels are coded so that neighbours go with similar values in the other columns.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from qtabq.jit import compiled
from qtabq.table.columns.codecs import CategoricalColumn, Column
from qtabq.table.columns.marginals import Marginal
from qtabq.table.columns.scales import Grid
from qtabq.table.draft import Draft

Tree = tuple[list[int], list[int]]
"""Where each leaf starts, and its code: the path from the root, padded with zeros."""

_MOST_ROWS = 30_000  # more rows hardly move the labels' means
_MOST_INDICATORS = 8  # rarer labels add little variance
_SHRINKAGE_ROWS = 10  # a label with fewer rows is placed near the middle, not where chance says
_FLAG_SPREAD = 0.5  # the standard deviation of an even yes-or-no column, which numbers are given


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


def code_labels(
    column: CategoricalColumn, raw: np.ndarray, traits: "Traits", bits: int
) -> tuple[Column, list[int]]:
    order = np.arange(len(column.labels))
    if not column.ordered and len(order) > 2:
        order = main_axis(*traits.sums(column.name, raw, len(order)))
    apart = column.ordered and column.has_missing
    count = len(order) - apart
    starts, codes = label_tree(column.shares[order[:count]], bits - apart)
    levels = np.searchsorted(starts + [count] * apart, order.argsort(), "right") - 1
    return replace(column, label_levels=levels), codes + [1 << bits - 1] * apart


class Traits:
    """The columns as centred numbers: flags for common labels, and each number's rank and size."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._rows = draft, slice(None, None, -(-draft.rows // _MOST_ROWS))

    @cached_property
    def _table(self) -> tuple[list[Hashable], np.ndarray]:
        """Each trait's column, and the array (rows, traits)."""
        draft, owners, traits = self._draft, [], []
        given = draft.given.by_name if draft.given else {}
        for name, column in (draft.columns | given).items():
            raw = draft.raw[name][self._rows]
            if draft.derivation(name):
                continue
            if isinstance(column, CategoricalColumn):
                own = [raw == label for label in np.argsort(-column.shares)[:_MOST_INDICATORS]]
            else:
                own = _number_traits(raw)
            owners += [name] * len(own)
            traits += own
        table = np.array(traits, np.float32).T.copy()
        return owners, table - table.mean(axis=0)

    def sums(self, name: Hashable, items: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Add up the other columns' traits by a column's `items`, and count each item's rows."""
        items, (owners, traits) = items[self._rows], self._table
        ones = np.ones(len(items), np.float32)
        members = sparse.csc_array((ones, items, np.arange(len(items) + 1)), (size, len(items)))
        others = np.array([owner != name for owner in owners])
        return (members @ traits).astype(float) * others, np.bincount(items, minlength=size)


def main_axis(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Order items along the direction in which their mean traits differ most."""
    means = sums / (counts + _SHRINKAGE_ROWS)[:, None]
    axis = np.linalg.svd(means * np.sqrt(counts)[:, None], full_matrices=False)[2][0]
    return np.argsort(means @ axis * np.sign(axis[np.abs(axis).argmax()]), kind="stable")


def _number_traits(raw: np.ndarray) -> list[np.ndarray]:
    rank = pd.Series(raw).rank(pct=True).fillna(0.5).to_numpy()
    filled = np.where(np.isnan(raw), np.nan_to_num(pd.Series(raw).median()), raw)
    size = filled / (np.abs(filled).max() or 1)  # so that no square overflows
    scaled = ((x - x.mean()) * (_FLAG_SPREAD / (x.std() or 1)) for x in (rank, size))
    return [*scaled, np.isnan(raw)]


def pair_information(levels: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """Return the mutual information in nats, less what chance alone would give.

    That is of each of `levels` (columns, rows) with each of `others`, by default with each other.
    """
    every = np.ascontiguousarray(
        levels if others is None else np.vstack([levels, others]), np.uint32
    )
    information = np.zeros((len(every), len(every)))
    _fill_information(every, every.max(axis=1, initial=0) + 1, len(levels), information)
    return information if others is None else information[: len(levels), len(levels) :]


@compiled
def _fill_information(levels: np.ndarray, sizes: np.ndarray, wanted: int, out: np.ndarray) -> None:
    rows, entropies = levels.shape[1], np.zeros(len(out))
    for i in range(len(out)):
        for j in range(i, -1, -1):  # a column with itself comes first, and gives its entropy
            if wanted <= j < i:
                continue
            counts = np.zeros(sizes[i] * sizes[j], np.uint32)
            for row in range(rows):
                counts[levels[i, row] * sizes[j] + levels[j, row]] += 1
            entropy, cells = 0.0, 0
            for count in counts:
                if count:
                    entropy, cells = entropy - count / rows * np.log(count / rows), cells + 1
            if i == j:
                entropies[i] = entropy
            else:
                chance = max(cells + 1.0 - sizes[i] - sizes[j], 0) / (2 * rows)
                out[i, j] = out[j, i] = entropies[i] + entropies[j] - entropy - chance
