"""Tables as arrays of numbers, on the terms of the real table.

Every measure reads *values*: a float array of shape (columns, rows) that holds numbers as they
are, dates as seconds, labels as their rank by real frequency, and NaN for missing.
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState
from qtabq.table.checks import split_columns
from qtabq.table.encoding.schema import Schema
from qtabq.table.inference.subjects import interpret_table

Labels = dict[int, dict[Any, int]]


class Coder:
    """What the real table's columns are, and how to turn any table like it into values."""

    def __init__(self, real: pd.DataFrame, schema: Schema | None = None) -> None:
        """A model's `schema` overrules inference on which columns are identifiers."""
        check_table(real, "real")
        readings = interpret_table(dict(real.items()))[0]
        for column in schema.columns if schema else ():
            reading = readings.get(column.name)
            if reading and "identifier" in (column.kind, reading.kind):
                has_scale = reading.scale or column.kind == "identifier"
                readings[column.name] = replace(
                    reading, kind=column.kind if has_scale else "categorical"
                )
        self.identifiers = [name for name, r in readings.items() if r.kind == "identifier"]
        self.names = [name for name, r in readings.items() if r.kind != "identifier"]
        if not self.names:
            raise ValueError(
                f"There is nothing to compare: {listed(self.identifiers)} hold identifiers or "
                "free text, and the real table has no other columns."
            )
        self._readings = [readings[name] for name in self.names]
        self.kinds = [reading.kind for reading in self._readings]
        self.categorical = np.array([kind == "categorical" for kind in self.kinds])
        # Durations and times of day are seconds too, but not since 1970.
        self.spans = [
            bool(r.scale and r.scale.style.family in ("span", "time")) for r in self._readings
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

    def values(self, table: pd.DataFrame, role: str, labels: Labels | None = None) -> np.ndarray:
        """Return a table's values. Labels that the real table lacks are added to `labels`."""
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
            values[index] = self._readings[index].numbers(table[name])
            if np.isinf(values[index]).any():
                raise ValueError(
                    f"Column {name!r} of the {role} table holds an infinity. Replace it with a "
                    "number or a missing value."
                )
        return values

    def _check_columns(self, table: pd.DataFrame, role: str) -> None:
        check_table(table, role)
        known = {*self.names, *self.identifiers}
        lacking = [name for name in self.names if name not in table.columns]
        extra = [name for name in table.columns if name not in known]
        faults = [f"lacks {listed(lacking)}"] if lacking else []
        faults += [f"has {listed(extra)}, which the real table lacks"] if extra else []
        if faults:
            raise ValueError(
                f"The {role} table {' and '.join(faults)}. Give both tables the same columns."
            )


def check_table(table: pd.DataFrame, role: str) -> None:
    """Refuse what is not a DataFrame with rows and distinct column names."""
    try:
        split_columns(table)
    except (TypeError, ValueError) as error:
        raise type(error)(f"Cannot use the {role} table. {error}") from None


def listed(names: Iterable[Hashable]) -> str:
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


def some_rows(rows: int, most: int, rng: np.random.Generator) -> np.ndarray | slice:
    """Return an index of all rows, or of `most` random ones if there are more."""
    return slice(None) if rows <= most else rng.choice(rows, most, replace=False)


def shuffle_columns(
    table: pd.DataFrame, n: int | None = None, *, random_state: RandomState = 0
) -> pd.DataFrame:
    """Shuffle each column on its own, which keeps its values and destroys every relation.

    Returns `n` rows, by default as many as `table` has.
    """
    check_table(table, "real")
    n = len(table) if n is None else n
    if n < 1:
        raise ValueError(f"n must be at least 1, not {n}.")
    rng = np.random.default_rng(random_state)
    columns = []
    for _, column in table.items():
        rows = np.resize(rng.permutation(len(table)), n)
        columns.append(column.iloc[rng.permutation(rows)].reset_index(drop=True))
    return pd.concat(columns, axis=1).set_axis(table.columns, axis=1)
