"""Read a user's dict or table as `Conditions`, and put their cells back into the rows."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from qtabq.notices import warn
from qtabq.table.columns.codecs import UNKNOWN, Column, NumericColumn
from qtabq.table.columns.words import Word
from qtabq.table.conditions.allowed import is_one_cell, present, read_allowed, read_numbers
from qtabq.table.conditions.evidence import Conditions
from qtabq.table.frames import quoted_cell
from qtabq.table.schema import Schema

Cells = Mapping[Hashable, pd.Series]


def read_filter(schema: Schema, conditions: Mapping[Hashable, Any]) -> Conditions:
    """Read a dict as a test of whole rows, with no cell known."""
    required = {name: read_allowed(column_named(schema, name), x) for name, x in conditions.items()}
    return _nothing_known(schema, required, np.array([repr(dict(conditions))], object))


def read_mapping(schema: Schema, conditions: Mapping[Hashable, Any]) -> tuple[Conditions, Cells]:
    """Read a dict as the conditions of one row, and return also the cells that it fixes."""
    required, cells = {}, {}
    for name, wanted in conditions.items():
        column = column_named(schema, name)
        if is_one_cell(column, wanted) and _is_plausible(column, wanted):
            cells[name] = pd.Series([wanted], dtype=object)
        else:
            required[name] = read_allowed(column, wanted)
    blank = _nothing_known(schema, required, np.array([repr(dict(conditions))], object))
    return _with_cells(blank, cells), cells


def read_rows(schema: Schema, cells: Cells, index: pd.Index) -> Conditions:
    """Read each row of a table as conditions. A missing value must stay missing."""
    for name in cells:
        column_named(schema, name)
    return _with_cells(_nothing_known(schema, {}, _row_names(index)), cells)


def read_incomplete(schema: Schema, cells: Cells, index: pd.Index) -> Conditions:
    """Read each row's cells as conditions, and ask for a value wherever one is missing."""
    required = {name: present(schema.by_name[name]) for name in cells if cells[name].hasnans}
    return _with_cells(_nothing_known(schema, required, _row_names(index), lenient=True), cells)


def column_named(schema: Schema, name: Hashable) -> Column:
    if name not in schema.visible:
        raise ValueError(f"A condition names {name!r}, which is not among {list(schema.visible)}.")
    return schema.by_name[name]


def put_back(schema: Schema, rows: pd.DataFrame, cells: Cells) -> None:
    """Give `rows` the user's own cells, unless they have the same values in the model's dtype."""
    for position, (name, column) in enumerate(schema.visible.items()):
        if name in cells:
            given = cells[name]
            if given.dtype == rows.dtypes.iloc[position] or not _is_written_alike(column, given):
                given = (
                    given if given.dtype == rows.dtypes.iloc[position] else given.infer_objects()
                )
                places = np.resize(np.arange(len(given)), len(rows))
                rows.isetitem(position, given.iloc[places].set_axis(rows.index))


def filled(given: pd.Series, rows: np.ndarray, drawn: pd.Series) -> pd.Series:
    """Fill the missing values among `given`'s `rows` from `drawn`, in its dtype if that fits."""
    lacking = given.isna().to_numpy()[rows] & drawn.notna().to_numpy()
    new = drawn[lacking]
    if isinstance(given.dtype, pd.CategoricalDtype):
        unseen = pd.Index(new.astype(object).unique()).difference(given.cat.categories, sort=False)
        given = given.cat.add_categories(unseen)
    elif given.isna().all():  # such a column's dtype is only pandas' guess
        return drawn.set_axis(given.index)
    try:
        own = new.astype(object).astype(given.dtype)
        lossless = (
            pd.api.types.is_float_dtype(own) or (own.astype(object) == new.astype(object)).all()
        )
    except (OverflowError, TypeError, ValueError):
        lossless = False
    result = given.copy() if lossless else given.astype(object)
    result.iloc[rows[lacking]] = (own if lossless else new.astype(object)).array
    return result if lossless else result.infer_objects()


def _nothing_known(
    schema: Schema, required: Mapping[Hashable, Any], names: np.ndarray, *, lenient: bool = False
) -> Conditions:
    raw = {
        name: np.full(len(names), np.nan if isinstance(column, NumericColumn) else 0)
        for name, column in schema.by_name.items()
    }
    known = {name: np.zeros(len(names), bool) for name in raw}
    return Conditions(schema, raw, known, required, names, lenient)


def _row_names(index: pd.Index) -> np.ndarray:
    return np.array([f"in row {label!r}" for label in index.tolist()], object)


def _with_cells(blank: Conditions, cells: Cells) -> Conditions:
    raw, known, ignored = dict(blank.raw), dict(blank.known), {}
    for name, given in cells.items():
        column, lacking = blank.schema.by_name[name], given.isna().to_numpy()
        if isinstance(column, NumericColumn):
            raw[name] = column.scale.grid.nearest(read_numbers(column, given))
            unusable = np.isinf(raw[name]) | np.isnan(raw[name]) & np.where(
                lacking, not column.has_missing, not _has_words(column)
            )
            raw[name][unusable] = np.nan
        else:
            unusable = (labels := column.read(given)) == UNKNOWN
            raw[name] = np.where(unusable, 0, labels)
        if blank.lenient:
            if (odd := unusable & ~lacking).any():
                ignored[name] = given.iloc[odd.argmax()]
            unusable |= lacking
        elif unusable.any():
            cell = given.iloc[row := int(unusable.argmax())]
            if not lacking[row]:
                read_allowed(column, cell)  # names the nearest labels, or what cannot be read
            cure = "To have missing values filled, call impute." if lacking[row] else "Drop it."
            raise blank.impossible(
                row, f"the model's column {name!r} is never {quoted_cell(cell)}. {cure}"
            )
        known[name] = ~unusable
        if (word := Word(name)) in raw:
            raw[word] = word.of(given, raw[name], blank.schema.by_name[word])
            known[word] = known[name] & (raw[word] > 0)
    if ignored:
        warn(
            f"The model has no place for some cells, such as {ignored}. They are kept, and tell "
            "nothing about the values that are filled in."
        )
    return blank.with_cells(raw, known)


def _has_words(column: NumericColumn) -> bool:
    """Whether cells such as "refused" stood among the numbers. They share the missing level."""
    return any(blank is not None for blank, _ in column.scale.blanks)


def _is_plausible(column: Column, value: Any) -> bool:
    """Say whether a real row could have had `value`, so that it is no mistake.

    The model keeps no extreme that only a few rows had, so a number may lie past its range by as
    much again, though not on the other side of zero.
    """
    if not isinstance(column, NumericColumn):
        return column.kind != "identifier" and (pd.isna(value) or value in column.labels)
    if pd.isna(value) or any(value == blank for blank, _ in column.scale.blanks):
        return column.has_missing
    (number, _), (low, high) = read_allowed(column, value).intervals[0], column.bounds  # type: ignore[union-attr]
    least = 2 * low - high if low < 0 or column.kind == "datetime" else max(2 * low - high, 0)
    on_grid = np.isclose(column.scale.grid.nearest(number), number, rtol=1e-12, atol=0)
    return bool(on_grid and least <= number <= 2 * high - low) or number in column.scale.sentinels


def _is_written_alike(column: Column, given: pd.Series) -> bool:
    given = given.dropna()
    if isinstance(column, NumericColumn):
        numbers = read_numbers(column, given)
        written = column.scale.read(
            column.write(numbers[~np.isnan(numbers)], np.random.default_rng(0))
        )
        return len(written) == len(given) and np.allclose(written, numbers, rtol=1e-12, atol=0)
    return column.kind != "identifier" and set(given.unique()) <= set(column.labels)
