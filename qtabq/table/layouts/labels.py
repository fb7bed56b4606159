"""Binary codes for labels, in which neighbours go with similar values in the other columns."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from qtabq.table.encoding.columns import CategoricalColumn, Column
from qtabq.table.inference.draft import Draft
from qtabq.table.layouts.bins import label_tree

_MOST_ROWS = 30_000
_MOST_INDICATORS = 8
_SHRINKAGE_ROWS = 10


def code_labels(column: CategoricalColumn, draft: Draft, bits: int) -> tuple[Column, list[int]]:
    order = np.arange(len(column.labels))
    if not column.ordered and len(order) > 2:
        order = similar_together(column.name, draft)
    apart = column.ordered and column.has_missing
    count = len(order) - apart
    starts, codes = label_tree(column.shares[order[:count]], bits - apart)
    levels = np.searchsorted(starts + [count] * apart, order.argsort(), "right") - 1
    return replace(column, label_levels=levels), codes + [1 << bits - 1] * apart


def similar_together(name: Hashable, draft: Draft) -> np.ndarray:
    """Return the label indices, along the main axis on which their rows' means differ."""
    column = draft.columns[name]
    assert isinstance(column, CategoricalColumn)
    rows = slice(None, None, -(-draft.rows // _MOST_ROWS))
    labels, size = draft.raw[name][rows], len(column.labels)
    counts = np.bincount(labels, minlength=size)
    means = [np.zeros(size)]
    for other, neighbour in draft.columns.items():
        raw = draft.raw[other][rows]
        if isinstance(neighbour, CategoricalColumn):
            traits = [raw == label for label in np.argsort(-neighbour.shares)[:_MOST_INDICATORS]]
        else:
            traits = [pd.Series(raw).rank(pct=True).fillna(0.5).to_numpy() * 1.7]
        for trait in traits if other != name else ():
            means.append(
                np.bincount(labels, trait - trait.mean(), size) / (counts + _SHRINKAGE_ROWS)
            )
    profiles = np.array(means).T
    axis = np.linalg.svd(profiles * np.sqrt(counts)[:, None], full_matrices=False)[2][0]
    return np.argsort(profiles @ axis * np.sign(axis[np.abs(axis).argmax()]), kind="stable")
