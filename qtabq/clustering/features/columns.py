"""The table that a user passes: which columns are numbers, which categories, and which left out."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.utils.validation import check_array

from qtabq.storage import storable
from qtabq.table.columns.kinds import count_labels
from qtabq.table.columns.scales import Scale, TimeStyle
from qtabq.table.frames import as_frame, checked_frame
from qtabq.table.parsing import as_texts, is_blank
from qtabq.table.specs import Categorical, ColumnSpec
from qtabq.table.subjects.search import interpret_table
from qtabq.table.thresholds import MIN_SUBJECTS

FrameOrArray: TypeAlias = pd.DataFrame | np.ndarray
"""A DataFrame, or an array of floats whose columns are named by their positions."""


# Each label is a feature of every row, and labels rarer than these hardly move a centre.
MAX_LABELS = 64


def read_table_like(data: Any) -> FrameOrArray:
    """Return a DataFrame if `data` has column names or text, and else an array of floats."""
    if isinstance(data, np.ndarray | list):
        cells = np.asarray(data)
        if cells.dtype.names:
            data = as_frame(cells)
        elif cells.dtype.kind in "OU" and any(isinstance(cell, str) for cell in cells.flat):
            data = as_frame(np.asarray(data, object))
    if not hasattr(data, "columns"):
        return check_array(data, dtype=float, ensure_all_finite=False, input_name="X")
    return checked_frame(data)


def column_names(table: FrameOrArray) -> tuple[Hashable, ...]:
    """Return a DataFrame's column names, or an array's positions."""
    return tuple(table.columns if isinstance(table, pd.DataFrame) else range(table.shape[1]))


def read_weights(sample_weight: Any, count: int) -> np.ndarray:
    """Return one non-negative weight per row."""
    if sample_weight is None:
        return np.ones(count)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=float, copy=True, input_name="sample_weight"
    )
    if weights.shape != (count,):
        raise ValueError(f"sample_weight must have shape {(count,)}; got {weights.shape}.")
    if weights.min() < 0 or not weights.any():
        raise ValueError(
            "sample_weight must not be negative, and at least one weight must not be zero."
        )
    return weights


@storable
@dataclass(frozen=True)
class NumberFeature:
    """A column of numbers or times. It has a `scale` unless it holds plain numbers."""

    name: Hashable
    scale: Scale | None = None

    @property
    def is_time(self) -> bool:
        return self.scale is not None and isinstance(self.scale.style, TimeStyle)

    def read(self, values: pd.Series) -> np.ndarray:
        """Return floats, with NaN for missing values and seconds for times."""
        if self.scale is None and _is_plain(values):
            return values.to_numpy(float, na_value=np.nan)
        if self.scale is not None:
            numbers = self.scale.read(values)
        else:
            numbers = pd.to_numeric(values.astype(object), errors="coerce").astype(float).to_numpy()
        unread = values[np.isnan(numbers)].dropna().astype(str)
        unread = unread[~is_blank(as_texts(unread))]
        # Inference takes stray text among numbers for missing values, but not if it prevails.
        if len(unread) > np.count_nonzero(~np.isnan(numbers)):
            raise ValueError(
                f"Column {self.name!r} held {'times' if self.is_time else 'numbers'} when the "
                f"model was fitted, but holds {unread.iloc[0][:40]!r} here. Write it as it was."
            )
        # A date such as 9999-12-31 means "none", and would squeeze all others into one point.
        sentinels = self.scale.sentinels if self.scale else ()
        return np.where(np.isin(numbers, sentinels), np.nan, numbers)

    def write(self, numbers: np.ndarray) -> pd.Series:
        """Return means as cells: times in the column's own form, and numbers as floats."""
        if self.scale is None or not self.is_time:
            return pd.Series(numbers)
        return self.scale.write(self.scale.grid.nearest(numbers), np.random.default_rng(0))


@storable
@dataclass(frozen=True)
class CategoryFeature:
    """A column of labels, with one feature for each. None stands for a missing value."""

    name: Hashable
    labels: tuple[Any, ...]

    @classmethod
    def of(cls, values: pd.Series, least_rows: int) -> "CategoryFeature":
        """Keep the most frequent labels. Those of equal frequency are kept or dropped together."""
        counts = [*count_labels(values).items(), (None, values.isna().sum())]
        counts.sort(key=lambda pair: (-pair[1], str(pair[0])))
        if len(counts) > MAX_LABELS:
            least_rows = max(least_rows, counts[MAX_LABELS][1] + 1)
        return cls(values.name, tuple(label for label, count in counts if count >= least_rows))

    def read(self, values: pd.Series) -> np.ndarray:
        """Return each cell's position among the labels, or -1 for a rare or new label."""
        positions = {label: position for position, label in enumerate(self.labels)}
        codes, distinct = pd.factorize(values)
        return np.array([positions.get(label, -1) for label in (*distinct, None)])[codes]

    def write(self, positions: np.ndarray) -> pd.Series:
        return pd.Series([self.labels[position] for position in positions])


def is_matrix(frame: pd.DataFrame) -> bool:
    """Say whether a table holds only numbers and Booleans, as scikit-learn's k-means needs."""
    return all(_is_plain(values) for _, values in frame.items())


def infer_features(
    frame: pd.DataFrame, declared: Mapping[Hashable, ColumnSpec]
) -> tuple[tuple[NumberFeature, ...], tuple[CategoryFeature, ...]]:
    """Return the columns to cluster. Identifiers and columns without values are in neither."""
    if lacking := [name for name in declared if name not in frame.columns]:
        raise ValueError(
            f"columns names {lacking[0]!r}, but the table has {list(frame.columns)}. "
            "Check the spelling."
        )
    cells = {name: values for name, values in frame.items() if values.notna().any()}
    doubtful = {
        n: values for n, values in cells.items() if n in declared or not _has_fractions(values)
    }
    specs = {name: spec for name, spec in declared.items() if name in cells}
    inferred, matrix = interpret_table(doubtful, specs)[0] if doubtful else {}, is_matrix(frame)
    numbers, categories = [], []
    for name, values in cells.items():
        kind = inferred[name].kind if name in inferred else "numeric"
        if isinstance(specs.get(name), Categorical):
            categories.append(CategoryFeature.of(values, 1))
        elif kind == "categorical" and not matrix:
            categories.append(CategoryFeature.of(values, MIN_SUBJECTS))
        elif kind != "identifier":
            plain = _is_plain(values) and kind != "datetime"
            numbers.append(NumberFeature(name, None if plain else inferred[name].scale))
    return tuple(numbers), tuple(category for category in categories if category.labels)


def _is_plain(values: pd.Series) -> bool:
    if values.dtype == object:
        return types.infer_dtype(values) in (
            "integer",
            "floating",
            "mixed-integer-float",
            "boolean",
        )
    return values.dtype.kind in "biuf"


def _has_fractions(values: pd.Series) -> bool:
    """Such a column can only be a number, and inferring that would take longer than a fit."""
    if values.dtype.kind != "f":
        return False
    first = values.iloc[:100].to_numpy(float, na_value=0)
    return bool((first != first.round()).any())
