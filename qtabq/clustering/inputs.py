"""Checking a table and scaling it to the unit cube."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "complex", "empty"}
_CONVERT = "Drop these, or convert them with pandas.to_numeric or pandas.get_dummies."


def read_rows(estimator: BaseEstimator, table: Any, *, reset: bool) -> np.ndarray:
    """Return a fresh array of finite floats, or raise an error that names the faulty columns."""
    if isinstance(table, pd.DataFrame):
        refuse_text(table)
        if any(dtype.kind == "O" for dtype in table.dtypes):
            table = table.astype("Float64")
    elif isinstance(table, np.ndarray | list) and np.ndim(table) == 2:
        cells = np.asarray(table)
        if cells.dtype.kind in "OU" and any(isinstance(cell, str) for cell in cells.flat):
            refuse_text(pd.DataFrame(table, dtype=object))
    rows = validate_data(
        estimator, table, reset=reset, dtype=float, order="C", copy=True, ensure_all_finite=False
    )
    if not np.isfinite(rows).all():
        names, counts = column_names(table, rows), (~np.isfinite(rows)).sum(axis=0)
        faults = ", ".join(
            f"{names[j]!r} ({counts[j]} of {len(rows)} rows)" for j in counts.nonzero()[0]
        )
        raise ValueError(
            f"Missing (NaN) or infinite values in column {faults}. Drop those rows or fill them "
            "in first, with dropna() or scikit-learn's SimpleImputer."
        )
    return rows


def column_names(table: Any, rows: np.ndarray) -> list[Any]:
    """Return a DataFrame's column names, or else positions."""
    return list(getattr(table, "columns", range(rows.shape[1])))


def refuse_text(frame: pd.DataFrame, cure: str = _CONVERT) -> None:
    """Name each column that holds anything but numbers, with one such value."""
    faults = []
    for name, column in frame.items():
        if pd.api.types.infer_dtype(column) not in _NUMBERS and column.notna().any():
            values = column.dropna().astype(object)
            unreadable = values[pd.to_numeric(values.astype(str), errors="coerce").isna()]
            example = (unreadable if len(unreadable) else values).iloc[0]
            faults.append(f"{name!r} (such as {str(example)[:40]!r})")
    if faults:
        raise ValueError(
            f"k-means needs numbers, but found text, categories or dates in column "
            f"{', '.join(faults)}. {cure}"
        )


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


@dataclass(frozen=True)
class Scale:
    """Min-max scaling. Values out of range are clipped, and a constant column is always 0."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, names: list[Any]) -> "Scale":
        # NumPy reduces a few long columns slowly, so first fold 64 rows into each one.
        whole = len(rows) // 64 * 64
        folded, rest = rows[:whole].reshape(-1, 64 * rows.shape[1]), rows[whole:]
        ends = [end(folded, axis=0).reshape(64, -1) for end in (np.min, np.max) if whole]
        extremes = np.concatenate([rest, *ends])
        scale = cls(extremes.min(axis=0), extremes.max(axis=0))
        too_wide = scale.high / 2 - scale.low / 2 > np.finfo(float).max / 2
        if too_wide.any():
            raise ValueError(
                f"The range of column {names[too_wide.argmax()]!r} overflows. Rescale it."
            )
        return scale

    @property
    def varying(self) -> np.ndarray:
        """Positions of the columns that are not constant."""
        return np.flatnonzero(self.high > self.low)

    def shrink(self, rows: np.ndarray) -> np.ndarray:
        """Scale `rows` in place, and return them."""
        rows -= self.low
        rows /= np.where(self.high > self.low, self.high - self.low, np.inf)
        return np.clip(rows, 0, 1, out=rows)

    def restore(self, rows: np.ndarray) -> np.ndarray:
        """Return scaled rows in the table's own units."""
        return self.low + rows * (self.high - self.low)
