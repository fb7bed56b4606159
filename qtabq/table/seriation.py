"""Line up unordered labels so that neighbours go with similar values in the other columns."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from qtabq.table.columns import CategoricalColumn
from qtabq.table.inference import Draft

_MOST_ROWS = 30_000
_MOST_INDICATORS = 8
_SHRINKAGE_ROWS = 10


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
