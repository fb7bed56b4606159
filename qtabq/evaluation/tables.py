"""The tables of a comparison: read on the terms of the real one, split by subject, and shuffled.

Every measure reads *values*: a float array of shape (columns, rows) that holds numbers as they
are, dates as seconds, labels as their rank by real frequency, and NaN for missing.
"""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState, random_generator, whole_number
from qtabq.database import Database
from qtabq.database.roles import split_people
from qtabq.table.frames import TableLike, as_frame, split_columns
from qtabq.table.schema import Schema
from qtabq.table.specs import SubjectSpec, subject_names
from qtabq.table.subjects.search import find_subjects, interpret_table

Labels = dict[int, dict[Any, int]]

_FEWEST_ROWS_A_LABEL = 10  # the usual rule for a term in a regression
_MOST_LABELS = 20  # of one column; the cost of a model grows with the square of its terms


@dataclass(frozen=True, eq=False)
class Rows:
    """A table beside its values, and the number of each row's subject."""

    frame: pd.DataFrame
    values: np.ndarray
    subjects: np.ndarray

    @classmethod
    def independent(cls, frame: pd.DataFrame, values: np.ndarray) -> Self:
        """Return rows that are each a subject of their own."""
        return cls(frame, values, np.arange(len(frame)))

    @cached_property
    def subject_count(self) -> int:
        return len(pd.unique(self.subjects))

    @property
    def has_repeats(self) -> bool:
        """Whether some subject has several rows."""
        return self.subject_count < len(self.subjects)

    def take(self, rows: np.ndarray | slice) -> Self:
        # Indexing would store the values row by row, and the measures read them column by column.
        values = self.values.take(np.arange(len(self.subjects))[rows], axis=1)
        return type(self)(self.frame.iloc[rows], values, self.subjects[rows])


class Coder:
    """What the real table's columns are, and how to turn any table like it into values."""

    def __init__(
        self,
        real: TableLike,
        schema: Schema | None = None,
        subject: SubjectSpec = None,
        *,
        keyless: bool = True,
        time: Hashable = None,
    ) -> None:
        """A model's `schema` and a `time` overrule inference on what is an identifier."""
        real = checked_table(real, "real", [] if time is None else [time])
        types, subjects = interpret_table(dict(real.items()), subject=subject, keyless=keyless)
        self.subjects = np.arange(len(real)) if subjects.of_rows is None else subjects.of_rows
        for column in schema.columns if schema else ():
            found = types.get(column.name)
            if found and "identifier" in (column.kind, found.kind):
                has_scale = found.scale or column.kind == "identifier"
                types[column.name] = replace(
                    found, kind=column.kind if has_scale else "categorical"
                )
        if time is not None and types[time].kind == "identifier" and types[time].scale:
            types[time] = replace(types[time], kind="numeric")
        self.identifiers = [name for name, t in types.items() if t.kind == "identifier"]
        self.names = [name for name, t in types.items() if t.kind != "identifier"]
        if not self.names:
            raise ValueError(
                f"There is nothing to compare: {quoted(self.identifiers)} hold identifiers or "
                "free text, and the real table has no other columns."
            )
        self._types = [types[name] for name in self.names]
        self.kinds = [found.kind for found in self._types]
        self.categorical = np.array([kind == "categorical" for kind in self.kinds])
        # Durations and times of day are seconds too, but not since 1970.
        self.spans = [
            bool(t.scale and t.scale.style.family in ("span", "time")) for t in self._types
        ]
        self.labels: Labels = {}
        for index in np.flatnonzero(self.categorical).tolist():
            codes, labels = pd.factorize(real[self.names[index]])
            order = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")
            self.labels[index] = {label: rank for rank, label in enumerate(labels[order])}
        self.real = self.values(real, "real")

    def new_labels(self) -> Labels:
        """Return a copy of the real labels, for tables that must number new ones alike."""
        return {index: dict(labels) for index, labels in self.labels.items()}

    def values(self, table: TableLike, role: str, labels: Labels | None = None) -> np.ndarray:
        """Return a table's values. Labels that the real table lacks are added to `labels`."""
        table = checked_table(table, role)
        self._check_columns(table, role)
        labels = self.new_labels() if labels is None else labels
        values = np.empty((len(self.names), len(table)))
        for index, name in enumerate(self.names):
            if index in labels:
                try:
                    codes, seen = pd.factorize(table[name])
                except TypeError as error:
                    raise ValueError(
                        f"Column {name!r} of the {role} table holds containers ({error}). "
                        "Give it labels like the real ones."
                    ) from error
                ranks = [labels[index].setdefault(label, len(labels[index])) for label in seen]
                values[index] = np.array([*ranks, np.nan])[codes]
                continue
            values[index] = self._types[index].numbers(table[name])
            if np.isinf(values[index]).any():
                raise ValueError(
                    f"Column {name!r} of the {role} table holds an infinity. Replace it with a "
                    "number or a missing value."
                )
        return values

    def common_labels(self, index: int) -> int:
        """Return how many of a column's commonest labels get a term of their own in a model."""
        column = self.real[index]
        counts = np.bincount(column[~np.isnan(column)].astype(np.intp))
        return min(int((counts >= _FEWEST_ROWS_A_LABEL).sum()), _MOST_LABELS)

    def is_often_missing(self, index: int) -> bool:
        """Whether a column has as many missing values as a common label needs."""
        return int(np.isnan(self.real[index]).sum()) >= _FEWEST_ROWS_A_LABEL

    def _check_columns(self, table: pd.DataFrame, role: str) -> None:
        known = {*self.names, *self.identifiers}
        lacking = [name for name in self.names if name not in table.columns]
        extra = [name for name in table.columns if name not in known]
        faults = [f"lacks {quoted(lacking)}"] if lacking else []
        faults += [f"has {quoted(extra)}, which the real table lacks"] if extra else []
        if faults:
            raise ValueError(
                f"The {role} table {' and '.join(faults)}. Give both tables the same columns."
            )


def checked_table(table: TableLike, role: str, expected: Collection[Hashable] = ()) -> pd.DataFrame:
    """Return a table as a DataFrame, or say which one is empty or lacks an `expected` column."""
    try:
        split_columns(table := as_frame(table), expected)
    except (TypeError, ValueError) as error:
        raise type(error)(f"Cannot use the {role} table. {error}") from None
    return table


def quoted(names: Iterable[Hashable]) -> str:
    """Return names as they would be typed, for a message."""
    return ", ".join(map(repr, names))


def row_keys(values: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each row; missing equals missing."""
    keys = np.zeros(values.shape[1], dtype=np.uint64)
    for column in values:
        # Adding zero turns -0.0 into 0.0, and no value is infinite.
        bits = np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
        keys = pd.util.hash_array(keys * np.uint64(0x9E3779B97F4A7C15) + bits + np.uint64(1))
    return keys


class Ranks:
    """Maps numbers to their ranks in one real column, from 0 to 1; tied values share the middle."""

    def __init__(self, real: np.ndarray) -> None:
        self._points, counts = np.unique(real[~np.isnan(real)], return_counts=True)
        self._ranks = (counts.cumsum() - counts / 2) / counts.sum()

    def of(self, column: np.ndarray) -> np.ndarray:
        ranks = np.where(np.isnan(column), np.nan, 0.5)
        if len(self._points):
            known = np.flatnonzero(~np.isnan(column))
            rising = known[column[known].argsort()]  # interpolating in order is far quicker
            ranks[rising] = np.interp(column[rising], self._points, self._ranks)
        return ranks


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
) -> tuple[Any, Any]:
    """Split a table at random into training and held-out rows, with no subject on both sides.

    Parameters
    ----------
    table : DataFrame or Database
        The real rows.
        A database is split by the table that `subject` names, with all that descend from it.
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
    if isinstance(table, Database):
        choose = partial(in_random_share, share=share, rng=random_generator(random_state))
        return split_people(table, subject, choose)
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


@dataclass(frozen=True, eq=False)
class Comparison:
    """The real and held-out rows number their subjects alike; each synthetic row is its own.

    `labels` holds the labels of all three tables, and `subject` and `time` what the user or model
    declared.
    """

    coder: Coder
    labels: Labels
    real: Rows
    synthetic: Rows
    holdout: Rows | None
    subject: SubjectSpec
    time: Hashable = None

    @classmethod
    def read(
        cls,
        real: TableLike,
        synthetic: TableLike,
        holdout: TableLike | None,
        *,
        subject: SubjectSpec,
        time: Hashable = None,
        model: Any = None,
    ) -> Self:
        """Check the tables and read them. A fitted `model` lends what it was told and found."""
        real, synthetic = checked_table(real, "real"), checked_table(synthetic, "synthetic")
        subject = getattr(model, "subject", None) if subject is None else subject
        time = getattr(model, "time", None) if time is None else time
        coder = Coder(real, getattr(model, "schema_", None), subject, time=time)
        labels = coder.new_labels()
        made = Rows.independent(synthetic, coder.values(synthetic, "synthetic", labels))
        if holdout is None:
            subjects, held_out = coder.subjects, None
        else:
            holdout = checked_table(holdout, "holdout", subject_names(subject))
            values = coder.values(holdout, "holdout", labels)
            subjects, others = _joint_subjects(real, holdout, coder.subjects, subject)
            held_out = Rows(holdout, values, others)
        return cls(coder, labels, Rows(real, coder.real, subjects), made, held_out, subject, time)

    @property
    def has_histories(self) -> bool:
        """Whether real subjects have several rows, and a key that a generator can imitate."""
        return self.real.has_repeats and bool(self.subject or self.coder.identifiers)

    def synthetic_with_subjects(self) -> Rows:
        """Return the synthetic rows with their own subjects, which a generator may imitate too."""
        rows = self.synthetic
        if not self.real.has_repeats:
            return rows
        has_keys = all(key in rows.frame for key in subject_names(self.subject))
        subjects = number_subjects(rows.frame, self.subject if has_keys else None)
        return replace(rows, subjects=subjects)

    @property
    def trained_on(self) -> np.ndarray:
        """Mark the held-out rows whose subjects have training rows too."""
        return np.isin(self.holdout.subjects if self.holdout else [], self.real.subjects)


def _joint_subjects(
    real: pd.DataFrame, holdout: pd.DataFrame, own: np.ndarray, subject: SubjectSpec
) -> tuple[np.ndarray, np.ndarray]:
    """Number the subjects of both tables alike. `own` is what the real table shows by itself."""
    both = subjects_of_parts(pd.concat([real, holdout], join="inner"), subject)
    subjects, others = np.split(both, [len(real)])
    if pd.Index(subjects).is_unique and not pd.Index(own).is_unique:  # joining hid them
        return own, len(real) + number_subjects(holdout, subject)
    return subjects, others
