"""Tables as arrays of numbers, on the terms of the real table.

Every measure reads *values*: a float array of shape (columns, rows) that holds numbers as they
are, dates as seconds, labels as their rank by real frequency, and NaN for missing.
"""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from qtabq.table.checks import TableLike, as_frame, split_columns
from qtabq.table.encoding.schema import Schema
from qtabq.table.inference.subjects import interpret_table
from qtabq.table.specs import SubjectSpec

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
    ) -> None:
        """A model's `schema` overrules inference on which columns are identifiers."""
        real = checked_table(real, "real")
        types, subjects = interpret_table(dict(real.items()), subject=subject, keyless=keyless)
        self.subjects = np.arange(len(real)) if subjects.of_rows is None else subjects.of_rows
        for column in schema.columns if schema else ():
            found = types.get(column.name)
            if found and "identifier" in (column.kind, found.kind):
                has_scale = found.scale or column.kind == "identifier"
                types[column.name] = replace(
                    found, kind=column.kind if has_scale else "categorical"
                )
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
