"""Whether synthetic rows lie nearer to the rows they were learnt from than to fresh ones."""

import numpy as np

from qtabq.arguments import RandomState, random_generator
from qtabq.evaluation import distance
from qtabq.evaluation.tables import Comparison, Rows, some_rows, some_subjects
from qtabq.table.frames import TableLike
from qtabq.table.specs import SubjectSpec


def nearer_to_training(
    real: TableLike,
    synthetic: TableLike,
    holdout: TableLike,
    *,
    subject: SubjectSpec = None,
    random_state: RandomState = 0,
) -> float:
    """Return the share of synthetic rows nearer to a training row than to any held-out row.

    Equally many training and held-out subjects compete, averaged over every choice of them, and a
    tie counts half. The distance is Gower's.

    Parameters
    ----------
    real, synthetic, holdout : DataFrame
        The rows that the generator learnt from, its output, and real rows that it never saw.
    subject : column name, list of names or False, optional
        As for `evaluate`.
    random_state : int, Generator or None, default 0
        Seeds the choice of rows from very large tables.

    Returns
    -------
    float
        0.5 is ideal, and more means that rows were memorised.

    Examples
    --------
    >>> train, holdout = np.random.default_rng(0).normal(size=(2, 100, 3))
    >>> nearer_to_training(train, train, holdout)
    1.0
    """
    tables = Comparison.read(real, synthetic, holdout, subject=subject)
    if tables.holdout is None:
        raise TypeError("nearer_to_training needs held-out rows; got holdout=None.")
    categorical, rng = tables.coder.categorical, random_generator(random_state)
    return nearer_share(tables.real, tables.holdout, tables.synthetic.values, categorical, rng)


def nearer_share(
    training: Rows,
    held_out: Rows,
    synthetic: np.ndarray,
    categorical: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Return `nearer_to_training` for tables that are already read."""
    many, few = (
        rows.take(some_subjects(rows.subjects, distance.MOST_SEARCHED_ROWS, rng))
        for rows in (training, held_out)
    )
    if swapped := many.subject_count < few.subject_count:
        many, few = few, many
    both = np.hstack([many.values, few.values])
    chosen = some_rows(synthetic.shape[1], distance.affordable_queries(both.size), rng)
    low = np.nan_to_num(np.fmin.reduce(both, axis=1, keepdims=True))
    span = np.fmax.reduce(both, axis=1, keepdims=True) - low
    span = np.where(categorical[:, None] | ~(span > 0), 1, span)
    queries, many_points, few_points = (
        distance.as_points((values - low) / span)
        for values in (synthetic[:, chosen], many.values, few.values)
    )
    limits = distance.Neighbours(few_points).distances(queries)
    rivals = distance.Neighbours(many_points, many.subjects).count_nearer_subjects(queries, limits)
    # The chance that a random choice of as many subjects as `few` has holds none of k given ones.
    left = np.arange(many.subject_count, 0, -1)
    none_of = np.r_[1, np.cumprod(np.maximum(1 - few.subject_count / left, 0))]
    nearer_to_few = float(none_of[rivals].mean())
    return nearer_to_few if swapped else 1 - nearer_to_few
