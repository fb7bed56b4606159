"""Checks on the table and the weights that a user passes."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from qtabq.table.checks import as_frame, checked_frame

Table: TypeAlias = pd.DataFrame | np.ndarray
"""A DataFrame, or an array of floats whose columns are named by their positions."""


def read_table_like(data: Any) -> Table:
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


def column_names(table: Table) -> tuple[Hashable, ...]:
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
