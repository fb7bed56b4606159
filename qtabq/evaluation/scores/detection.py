"""How well a classifier tells synthetic rows from real ones."""

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState, random_generator
from qtabq.evaluation.scores import boosting
from qtabq.evaluation.tables import Coder, Comparison, Rows, random_ranks, row_keys, some_rows
from qtabq.table.columns.calendars import CYCLES, cycle_of
from qtabq.table.frames import TableLike
from qtabq.table.specs import SubjectSpec

FEWEST_ROWS = 10
MOST_ROWS = 20_000  # a side; the AUC's standard error is then 0.003
_FOLDS = 3
_FEW_REPEATS = 0.01  # of the rows; their frequencies can move the AUC by no more than that


def detection_auc(
    real: TableLike,
    synthetic: TableLike,
    *,
    holdout: TableLike | None = None,
    subject: SubjectSpec = None,
    random_state: RandomState = 0,
) -> float:
    """Return gradient boosting's cross-validated AUC at telling synthetic rows from real ones.

    Each side gives equally many rows, at most 20,000, and no subject is in two folds.

    Parameters
    ----------
    real, synthetic : DataFrame
        The rows that the generator learnt from, and its output.
    holdout : DataFrame, optional
        Real rows that the generator never saw, to use in place of `real`.
    subject : column name, list of names or False, optional
        As for `evaluate`.
    random_state : int, Generator or None, default 0
        Seeds the folds and the classifier.

    Returns
    -------
    float
        0.5 is best and 1 is worst.

    Examples
    --------
    >>> real, fresh = np.random.default_rng(0).normal(size=(2, 100, 3))
    >>> detection_auc(real, fresh + 10) > 0.99
    True
    """
    tables = Comparison.read(real, synthetic, holdout, subject=subject)
    genuine, made = tables.holdout or tables.real, tables.synthetic_with_subjects()
    auc = detect(genuine, made, tables.coder, random_generator(random_state))
    if auc is None:
        raise ValueError(
            f"Detection needs at least {FEWEST_ROWS} rows on each side, and has "
            f"{len(genuine.frame)} real and {len(made.frame)} synthetic ones."
        )
    return auc


def detect(real: Rows, synthetic: Rows, coder: Coder, rng: np.random.Generator) -> float | None:
    """Return the detection AUC, or None if either table has too few rows."""
    rows = min(len(real.frame), len(synthetic.frame), MOST_ROWS)
    if rows < FEWEST_ROWS:
        return None
    sides = [side.take(some_rows(len(side.frame), rows, rng)) for side in (real, synthetic)]
    values = np.hstack([side.values for side in sides])
    # Trees cannot see an hour or a weekday in the seconds since 1970.
    dated = np.equal(coder.kinds, "datetime") & ~np.array(coder.spans)
    parts = [cycle_of(times, unit) for times in values[dated] for unit in CYCLES]
    categorical = np.append(coder.categorical, np.zeros(len(parts), bool))
    inputs = boosting.features(np.vstack([values, *parts]), categorical)
    is_synthetic = np.repeat([False, True], rows)

    # Folds go by subject, or the classifier would recognise a person from their other rows.
    splits = [np.concatenate([random_ranks(side.subjects, rng) for side in sides]) % _FOLDS]
    # A real row in training teaches the wrong answer for its copy in the test, which pushes the
    # AUC under 0.5, so one split keeps equal rows together. That split is blind to how often a
    # row occurs, which is all there is to see in a table of few cells, so a plain one runs too.
    _, firsts, groups = np.unique(row_keys(values), return_index=True, return_inverse=True)
    if repeats := 1 - len(firsts) / (2 * rows):
        together = splits[0][firsts[groups]]
        splits = [together] if repeats < _FEW_REPEATS else [together, *splits]
    seed = int(rng.integers(2**31))
    with boosting.threads(rows):
        return max(_cross_validate(inputs, is_synthetic, categorical, f, seed) for f in splits)


def separation(real: pd.DataFrame, synthetic: pd.DataFrame, rng: np.random.Generator) -> float:
    """Return the detection AUC for independent rows of numbers, or NaN if there are too few."""
    if (rows := min(len(real), len(synthetic), MOST_ROWS)) < FEWEST_ROWS:
        return np.nan
    inputs = np.vstack(
        [side.to_numpy()[rng.permutation(len(side))[:rows]] for side in (real, synthetic)]
    )
    # A copy shares its original's fold, as in `detect`, unless most rows have one.
    groups = pd.factorize(row_keys(inputs.T))[0]
    folds = (groups if 2 * groups.max() >= rows - 1 else np.arange(2 * rows)) % _FOLDS
    labels, seed = np.zeros(inputs.shape[1], bool), int(rng.integers(2**31))
    with boosting.threads(rows):
        return _cross_validate(inputs, np.repeat([False, True], rows), labels, folds, seed)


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
