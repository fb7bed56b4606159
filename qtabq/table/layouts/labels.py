"""Binary codes for labels, in which neighbours go with similar values in the other columns."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from qtabq.table.encoding.columns import CategoricalColumn, Column
from qtabq.table.inference.draft import Draft
from qtabq.table.layouts.bins import label_tree

_MOST_ROWS = 30_000  # more rows hardly move the labels' means
_MOST_INDICATORS = 8  # rarer labels add little variance
_SHRINKAGE_ROWS = 10  # a label with fewer rows is placed near the middle, not where chance says
_FLAG_SPREAD = 0.5  # the standard deviation of an even yes-or-no column, which numbers are given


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
        for name, column in draft.columns.items():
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
