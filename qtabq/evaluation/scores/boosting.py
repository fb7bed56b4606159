"""The gradient boosting behind detection and the downstream score."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

# Below this, smaller trees do as well in less time, and smaller leaves let tiny tables split.
SMALL_TABLE_ROWS = 2_000
_MOST_LABELS = 255  # scikit-learn's limit


def booster(categorical: np.ndarray, *, classify: bool, rows: int, seed: int) -> Any:
    """Return scikit-learn's histogram boosting, in fewer and longer steps than its default."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    # Without a penalty, long steps diverge on rare classes.
    settings = {"max_iter": 50, "learning_rate": 0.2, "l2_regularization": 1.0}
    if rows < SMALL_TABLE_ROWS:
        leaf = int(np.clip(rows // 20, 2, 12))
        settings |= {"max_iter": 40, "learning_rate": 0.3, "max_leaf_nodes": 12}
        settings["min_samples_leaf"] = leaf
    kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    # Early stopping would hold out rows of its own, and fails on a class with one row.
    return kind(
        categorical_features=categorical, early_stopping=False, random_state=seed, **settings
    )


def threads(rows: int) -> threadpool_limits:
    """Return a context in which a small table gets one thread; more would wait on each other."""
    import sklearn.ensemble  # noqa: F401  (only a loaded OpenMP can be limited)

    return threadpool_limits(1 if rows < SMALL_TABLE_ROWS else None, "openmp")


def features(values: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """Return values as (rows, columns), with the rarest labels pooled to fit the booster."""
    return np.minimum(values.T, np.where(categorical, _MOST_LABELS - 1, np.inf))


def fit(model: Any, inputs: np.ndarray, target: np.ndarray) -> Any:
    """Fit a booster, which cannot bin a column that is wholly missing."""
    return model.fit(np.where(np.isnan(inputs).all(axis=0), 0, inputs), target)
