"""Choose and rearrange rows: shuffled columns, and splits that keep a subject's rows together."""

from numbers import Real

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState, random_generator, whole_number
from qtabq.evaluation.coding import checked_table
from qtabq.table.checks import TableLike
from qtabq.table.inference.subjects import find_subjects
from qtabq.table.specs import SubjectSpec


def shuffle_columns(
    table: TableLike, n: int | None = None, *, random_state: RandomState = 0
) -> pd.DataFrame:
    """Shuffle each column on its own, which keeps its values and destroys every relation.

    Parameters
    ----------
    table : DataFrame
        The real rows.
    n : int, optional
        The number of rows to return. By default, as many as `table` has.
    random_state : int, Generator or None, default 0
        Seeds the shuffles.

    Returns
    -------
    DataFrame
        The same columns and dtypes, with a new index.

    Examples
    --------
    >>> shuffled = shuffle_columns(pd.DataFrame({"a": range(50), "b": range(50)}))
    >>> sorted(shuffled["a"]) == list(range(50)), shuffled["a"].equals(shuffled["b"])
    (True, False)
    """
    table = checked_table(table, "real")
    n = len(table) if n is None else whole_number("n", n)
    rng = random_generator(random_state)
    columns = []
    for _, column in table.items():
        rows = np.resize(rng.permutation(len(table)), n)
        columns.append(column.iloc[rng.permutation(rows)].reset_index(drop=True))
    return pd.concat(columns, axis=1).set_axis(table.columns, axis=1)


def split_holdout(
    table: TableLike,
    share: float = 0.25,
    *,
    subject: SubjectSpec = None,
    random_state: RandomState = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split a table at random into training and held-out rows, with no subject on both sides.

    Parameters
    ----------
    table : DataFrame
        The real rows.
    share : float, default 0.25
        The share of subjects to hold out.
    subject : column name, list of names or False, optional
        The columns that say whose row it is. By default subjects are detected, as in ``fit``.
        With False, each row is a subject of its own.
    random_state : int, Generator or None, default 0
        Seeds the split.

    Returns
    -------
    train, holdout : DataFrame
        Each keeps the table's order and index.

    Examples
    --------
    >>> visits = pd.DataFrame({"patient": np.repeat(range(8), 3), "pulse": range(60, 84)})
    >>> train, holdout = split_holdout(visits, subject="patient")
    >>> len(holdout), set(train["patient"]) & set(holdout["patient"])
    (6, set())
    """
    if not isinstance(share, Real) or not 0 < share < 1:
        raise ValueError(f"share must be a number between 0 and 1; got {share!r}.")
    table, rng = checked_table(table, "real"), random_generator(random_state)
    subjects = number_subjects(table, subject)
    # What detection finds can hang on the order of rows, and an audit must accept this split.
    reordered = not (_has_row_numbers(table) and table.index.is_monotonic_increasing)
    if reordered and subject is None and pd.Index(subjects).is_unique:
        subjects = subjects_of_parts(table, subject)
    held_out = in_random_share(subjects, share, rng)
    return table[~held_out], table[held_out]


def number_subjects(table: pd.DataFrame, subject: SubjectSpec) -> np.ndarray:
    """Number each row's subject. Without subjects, number the rows."""
    subjects = find_subjects(table, subject)
    return np.arange(len(table)) if subjects is None else subjects


def subjects_of_parts(joined: pd.DataFrame, subject: SubjectSpec) -> np.ndarray:
    """Number the subjects of a table that was split and joined, whatever the split was.

    Runs of adjacent rows can show subjects, and a split cuts each run in two. So the rows go back
    in their table's order if the index tells it, and otherwise in that of their hashes.
    """
    keys = joined.index if _has_row_numbers(joined) else pd.util.hash_pandas_object(joined)
    order = np.argsort(keys.to_numpy())
    return number_subjects(joined.iloc[order], subject)[order.argsort()]


def _has_row_numbers(table: pd.DataFrame) -> bool:
    return table.index.dtype.kind == "i" and table.index.is_unique


def in_random_share(subjects: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Mark the rows of a random share of the subjects: at least one subject, and never all."""
    ranks = random_ranks(subjects, rng)
    count = ranks.max() + 1
    if count < 2:
        raise ValueError(
            "All rows belong to one subject, so they cannot be split. Check subject=, or pass "
            "subject=False if the rows are independent."
        )
    return ranks < np.clip(int(share * count), 1, count - 1)


def random_ranks(subjects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Renumber the subjects from 0, in a random order."""
    codes, distinct = pd.factorize(subjects)
    return rng.permutation(len(distinct))[codes]


def some_rows(rows: int, most: int, rng: np.random.Generator) -> np.ndarray | slice:
    """Return an index of all rows, or of `most` random ones if there are more."""
    return slice(None) if rows <= most else rng.choice(rows, most, replace=False)


def some_subjects(subjects: np.ndarray, most_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Return an index of up to `most_rows` rows, one random subject after another."""
    return np.argsort(random_ranks(subjects, rng), kind="stable")[:most_rows]
