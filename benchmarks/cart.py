"""Sequential CART, the default method of R's synthpop, on scikit-learn's trees.

Each column has a tree on the columns before it. A synthetic row takes the value of a random
training row in its leaf, so every value that comes out is a real one.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

LEAF_ROWS = 5  # synthpop's default


class Donors:
    """One tree, and the training rows in each of its leaves."""

    def __init__(self, kind: type, inputs: np.ndarray, target: np.ndarray, seed: int) -> None:
        self.tree = kind(min_samples_leaf=LEAF_ROWS, random_state=seed).fit(inputs, target)
        leaves = self.tree.apply(inputs)
        self.rows, self.sizes = np.argsort(leaves, kind="stable"), np.bincount(leaves)

    def draw(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        leaves = self.tree.apply(inputs)
        return self.rows[self.sizes.cumsum()[leaves] - 1 - rng.integers(self.sizes[leaves])]


def fit_cart(table: pd.DataFrame, seed: int) -> Callable[[int], pd.DataFrame]:
    """Return a sampler. Numbers with missing values get two trees: whether, and what."""
    rng = np.random.default_rng(seed)
    coded = {name: _predictors(column) for name, column in table.items()}
    inputs, steps = np.zeros((len(table), 1), np.float32), {}
    for name, column in table.items():
        present = np.flatnonzero(column.notna())
        first = second = None
        if not _is_number(column):
            codes = pd.factorize(column, use_na_sentinel=False)[0]
            first = Donors(DecisionTreeClassifier, inputs, codes, seed)
        elif len(present) < len(table):
            first = Donors(DecisionTreeClassifier, inputs, column.isna().to_numpy(), seed)
        if _is_number(column):
            second = Donors(DecisionTreeRegressor, inputs[present], column.iloc[present], seed)
        steps[name] = first, second, present
        inputs = np.hstack([inputs, coded[name]])

    def sample(n: int) -> pd.DataFrame:
        inputs, columns = np.zeros((n, 1), np.float32), {}
        for name, (first, second, present) in steps.items():
            rows = first.draw(inputs, rng) if first else np.full(n, present[0])
            if second:
                rows = np.where(np.isin(rows, present), present[second.draw(inputs, rng)], rows)
            columns[name] = table[name].array[rows]
            inputs = np.hstack([inputs, coded[name][rows]])
        return pd.DataFrame(columns)

    return sample


def _is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and column.nunique() > 2


def _predictors(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "iufb":
        return column.to_frame().to_numpy(np.float32)
    return pd.get_dummies(column, dummy_na=column.hasnans).to_numpy(np.float32)
