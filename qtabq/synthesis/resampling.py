"""Balance a table's classes with synthetic rows, as imbalanced-learn's over-samplers do."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from qtabq.arguments import whole_number
from qtabq.table.frames import TableLike, as_frame

STRATEGIES = ("auto", "all", "not majority", "minority", "not minority")
Strategy = str | float | Mapping[Hashable, int]


def labelled_table(X: TableLike, y: Any) -> pd.DataFrame:
    """Return the rows with their classes as the last column. Both are matched by position."""
    table = as_frame(np.array(X, object) if isinstance(X, list) else X).reset_index(drop=True)
    classes = y.squeeze(axis=1) if isinstance(y, pd.DataFrame) else y
    if np.shape(classes) != (len(table),):
        raise ValueError(
            f"y has the shape {np.shape(y)}, but X has {len(table):,} rows. Give one class for "
            "each row."
        )
    classes = pd.Series(classes).reset_index(drop=True)
    if classes.hasnans:
        raise ValueError(
            f"y has no class at position {classes.isna().argmax()}. Drop the rows without one."
        )
    name = "class" if classes.name is None else classes.name
    while name in table.columns:
        name = f"{name}_"
    table[name] = classes
    return table


def rows_to_add(classes: pd.Series, strategy: Strategy) -> dict[Hashable, int]:
    """Return how many rows each class lacks, for the classes that lack some."""
    counts = classes.astype(object).value_counts()
    if len(counts) < 2:
        raise ValueError(f"y has only the class {counts.index[0]!r}. Resampling needs two or more.")
    wanted: Mapping[Hashable, int] = dict.fromkeys(counts.index, counts.max())
    if isinstance(strategy, Mapping):
        wanted = strategy
    elif isinstance(strategy, Real) and 0 < float(strategy) <= 1 and len(counts) == 2:
        wanted = {counts.index[-1]: int(strategy * counts.max())}
    elif strategy not in STRATEGIES:
        raise ValueError(
            f"sampling_strategy must be one of {STRATEGIES}, a dict of each class's rows, or for "
            f"two classes their ratio, up to 1; got {strategy!r}."
        )
    elif strategy in ("minority", "not minority"):
        chosen = counts.index[-1:] if strategy == "minority" else counts.index[:-1]
        wanted = dict.fromkeys(chosen, counts.max())
    for label, rows in wanted.items():
        if label not in counts:
            raise ValueError(f"y has no class {label!r}; it has {counts.index.tolist()[:20]}.")
        whole_number(f"sampling_strategy's rows of the class {label!r}", rows, int(counts[label]))
    return {label: int(n - counts[label]) for label, n in wanted.items() if n > counts[label]}


def in_form_of(given: Any, rows: pd.DataFrame | pd.Series) -> Any:
    """Return `rows` as the type of table or column that the user gave."""
    if isinstance(given, pd.DataFrame):
        return pd.DataFrame(rows).set_axis(given.columns, axis=1)
    if isinstance(given, pd.Series):
        return rows.rename(given.name)
    if type(given).__module__.startswith("polars"):
        return type(given)(rows)
    array = rows.to_numpy()
    return array.tolist() if isinstance(given, list) else array
