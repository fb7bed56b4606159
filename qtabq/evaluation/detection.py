"""How well a classifier tells synthetic rows from real ones."""

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState
from qtabq.evaluation import boosting
from qtabq.evaluation.coding import Coder, row_keys, some_rows
from qtabq.table.encoding.calendar import CYCLES, cycle_of

FEWEST_ROWS = 10
MOST_ROWS = 20_000
_FOLDS = 3


def detection_auc(
    real: pd.DataFrame,
    synthetic: pd.DataFrame,
    *,
    holdout: pd.DataFrame | None = None,
    random_state: RandomState = 0,
) -> float:
    """Return gradient boosting's cross-validated AUC at telling synthetic rows from real ones.

    0.5 is best and 1 is worst. The real rows are those of `holdout` if it is given. Each side
    gives equally many rows, at most 20,000.
    """
    coder = Coder(real)
    labels = coder.new_labels()
    genuine = coder.real if holdout is None else coder.values(holdout, "holdout", labels)
    values = coder.values(synthetic, "synthetic", labels)
    auc = detect(genuine, values, coder, np.random.default_rng(random_state))
    if auc is None:
        raise ValueError(
            f"Detection needs at least {FEWEST_ROWS} rows on each side, and has "
            f"{genuine.shape[1]} real and {values.shape[1]} synthetic ones."
        )
    return auc


def detect(
    real: np.ndarray, synthetic: np.ndarray, coder: Coder, rng: np.random.Generator
) -> float | None:
    """Return the detection AUC of two arrays of values, or None if either has too few rows."""
    rows = min(real.shape[1], synthetic.shape[1], MOST_ROWS)
    if rows < FEWEST_ROWS:
        return None
    values = np.hstack([v[:, some_rows(v.shape[1], rows, rng)] for v in (real, synthetic)])
    # Trees cannot see an hour or a weekday in the seconds since 1970.
    dated = np.equal(coder.kinds, "datetime") & ~np.array(coder.spans)
    parts = [cycle_of(times, unit) for times in values[dated] for unit in CYCLES]
    categorical = np.append(coder.categorical, np.zeros(len(parts), bool))
    inputs = boosting.features(np.vstack([values, *parts]), categorical)
    is_synthetic = np.repeat([False, True], rows)

    # A real row in training teaches the wrong answer for its copy in the test, which pushes the
    # AUC under 0.5, so one split keeps equal rows together. That split is blind to how often a
    # row occurs, which is all there is to see in a table of few cells, so a plain one runs too.
    groups, distinct = pd.factorize(row_keys(values))
    splits = [np.concatenate([rng.permutation(rows), rng.permutation(rows)]) % _FOLDS]
    if len(distinct) < 2 * rows:
        together = rng.permutation(len(distinct))[groups] % _FOLDS
        splits = [together] if len(distinct) > 0.99 * 2 * rows else [together, *splits]
    seed = int(rng.integers(2**31))
    with boosting.threads(rows):
        return max(_cross_validate(inputs, is_synthetic, categorical, f, seed) for f in splits)


def _cross_validate(
    inputs: np.ndarray, truth: np.ndarray, categorical: np.ndarray, folds: np.ndarray, seed: int
) -> float:
    from sklearn.metrics import roc_auc_score

    aucs, weights = [], []
    for fold in range(_FOLDS):
        test = folds == fold
        if all(0 < truth[part].sum() < part.sum() for part in (test, ~test)):
            model = boosting.booster(categorical, classify=True, rows=len(truth) // 2, seed=seed)
            boosting.fit(model, inputs[~test], truth[~test])
            aucs.append(roc_auc_score(truth[test], model.decision_function(inputs[test])))
            weights.append(test.sum())
    return float(np.average(aucs, weights=weights)) if aucs else 0.5
