"""Read one column's condition as the set of raw values that it allows."""

import datetime as dt
import difflib
import re
from dataclasses import replace
from math import nextafter
from typing import Any

import numpy as np
import pandas as pd

from qtabq.table.columns.codecs import (
    POOLED_LABEL,
    CategoricalColumn,
    Column,
    NumericColumn,
    Ranges,
)

Allowed = Ranges | np.ndarray
"""Ranges for a numeric column; a Boolean per label for a categorical one."""


class ImpossibleConditionError(ValueError):
    """The model gives the conditions no probability."""


def read_allowed(column: Column, wanted: Any) -> Allowed:
    """Read a value, None for missing, a range, or a list of those.

    A range is ``(low, high)`` or a slice, with both ends included and None for an open one, or a
    `pandas.Interval`. A `pandas.Period`, or a bare year, month or day, is all of its span.
    """
    several = pd.api.types.is_list_like(wanted) and not isinstance(wanted, tuple)
    parts = list(wanted) if several else [wanted]
    missing = any(
        part is None or (pd.api.types.is_scalar(part) and pd.isna(part)) for part in parts
    )
    parts = [part for part in parts if not pd.api.types.is_scalar(part) or not pd.isna(part)]
    if isinstance(column, NumericColumn):
        return Ranges(merged([_interval(column, part) for part in parts]), missing)
    allowed = np.array([missing and label is None for label in column.labels])
    for part in parts:
        allowed |= _labels(column, part)
    return allowed


def is_one_cell(column: Column, wanted: Any) -> bool:
    """Say whether a condition names a single value of its column."""
    if not pd.api.types.is_scalar(wanted) or isinstance(wanted, pd.Interval):
        return False
    if column.kind != "datetime" or (span := _span(wanted)) is None:
        return True
    grid, (first, last) = column.scale.grid, _interval(column, span)  # type: ignore[arg-type,union-attr]
    return bool(grid.up(first) == grid.down(last) == first)


def present(column: Column) -> Allowed:
    """Allow every value that says something: no missing one, sentinel or pool of rare labels."""
    if isinstance(column, NumericColumn):
        grid, sentinels = column.scale.grid, np.array(column.scale.sentinels)
        lows, highs = [-np.inf, *grid.after(sentinels)], [*grid.before(sentinels), np.inf]
        return Ranges([(a, b) for a, b in zip(lows, highs, strict=True) if a <= b], False)
    return np.array([label not in (None, POOLED_LABEL) for label in column.labels])


def not_missing(column: Column) -> Allowed:
    if isinstance(column, NumericColumn):
        return Ranges([(-np.inf, np.inf)], False)
    return np.array([label is not None for label in column.labels])


def label_spelt(column: Column | None, text: str) -> Any:
    """Return the label that is written so, as on a command line, or None."""
    labels = [label for label in getattr(column, "labels", ()) if label is not None]
    flags = {str(label).lower(): label for label in labels if isinstance(label, bool)}
    return next((label for label in labels if str(label) == text), flags.get(text.lower()))


def read_numbers(column: NumericColumn, cells: pd.Series) -> np.ndarray:
    """Return cells as unrounded raw values, or NaN. A time may be in any form that pandas reads."""
    numbers = np.array(column.scale.read(cells))
    if column.kind == "datetime" and (unread := np.isnan(numbers) & cells.notna().to_numpy()).any():
        texts = cells[unread].map(lambda cell: cell if isinstance(cell, str | dt.date) else None)
        numbers[unread] = column.scale.read(pd.to_datetime(texts, errors="coerce", format="mixed"))
    return numbers


def merged(intervals: list[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for low, high in sorted(intervals):
        if merged and low <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged


def _ends(column: Column, part: Any) -> tuple[Any, Any, bool, bool]:
    """Low and high, and whether each is left out."""
    if isinstance(part, pd.Interval):
        return part.left, part.right, part.open_left, part.open_right
    if isinstance(part, slice):
        if part.step is not None:
            raise ValueError(
                f"A slice for {column.name!r} takes no step; got {part!r}. Use a list."
            )
        return part.start, part.stop, False, False
    if not isinstance(part, tuple):
        return part, part, False, False
    if len(part) != 2:
        raise ValueError(f"A range for {column.name!r} is (low, high); got {part!r}.")
    return *part, False, False


def _interval(column: NumericColumn, part: Any) -> tuple[float, float]:
    low, high, open_low, open_high = _ends(column, part)
    if column.kind == "datetime" and not isinstance(part, pd.Interval):
        low, high = _whole(low, "start_time"), _whole(high, "end_time")
    first, last = _number(column, low, -np.inf), _number(column, high, np.inf)
    if first > last:
        raise ValueError(f"The range {part!r} for {column.name!r} is backwards; swap its ends.")
    return (
        np.nextafter(first, np.inf) if open_low else first,
        np.nextafter(last, -np.inf) if open_high else last,
    )


def _span(value: Any) -> pd.Period | None:
    """As in pandas, a bare year, month or day means all of it."""
    if isinstance(value, str | dt.date) and re.fullmatch(r"[12]\d{3}(-\d\d){0,2}", str(value)):
        return pd.Period(str(value))
    return value if isinstance(value, pd.Period) else None


def _whole(value: Any, end: str) -> Any:
    span = _span(value)
    return value if span is None else getattr(span, end).floor("us")


def _number(column: NumericColumn, value: Any, open_end: float) -> float:
    if value is None:
        return open_end
    number = read_numbers(column, pd.Series([value], dtype=object))[0]
    if np.isnan(number):
        raise ValueError(f"Column {column.name!r} is {column.kind}; cannot read {value!r} as such.")
    if isinstance(value, np.floating) and type(value)(column.scale.grid.nearest(number)) == value:
        return float(column.scale.grid.nearest(number))  # float32's 0.1 is not float64's
    return float(number)


def _labels(column: CategoricalColumn, part: Any) -> np.ndarray:
    if column.kind == "identifier":
        raise ValueError(f"Column {column.name!r} holds placeholders; it takes no condition.")
    if isinstance(part, str) and (label := label_spelt(column, part)) is not None:
        part = label
    if not isinstance(part, slice) and part in column.labels:
        return np.array([label == part for label in column.labels])
    if isinstance(part, tuple | slice | pd.Interval):
        low, high, open_low, open_high = _ends(column, part)
        cells = column.cells
        try:
            if pd.api.types.infer_dtype(cells) == "string":
                raise TypeError
            above = cells.notna() if low is None else cells > low if open_low else cells >= low
            under = cells.notna() if high is None else cells < high if open_high else cells <= high
            return (above & under).to_numpy(bool, na_value=False)
        except TypeError:
            raise ValueError(
                f"Column {column.name!r} has no order in which {part!r} is a range. "
                f"To allow several labels, use a list: {list(_ends(column, part)[:2])}."
            ) from None
    names = {str(label).lower(): label for label in column.labels if label is not None}
    near = [names[n] for n in difflib.get_close_matches(str(part).lower(), names, n=8, cutoff=0)]
    raise ImpossibleConditionError(
        f"The condition is impossible: the model's column {column.name!r} has no label {part!r}. "
        f"The nearest are {near}."
        + " For a label too rare to be kept, pass a DataFrame."
        * (column.fallback >= 0)
    )


def complement(allowed: Allowed) -> Allowed:
    if not isinstance(allowed, Ranges):
        return ~allowed
    ends = [-np.inf, *(end for interval in allowed.intervals for end in interval), np.inf]
    gaps = ((a, b) for a, b in zip(ends[::2], ends[1::2], strict=True) if a < b)
    inner = (
        (a if np.isinf(a) else nextafter(a, b), b if np.isinf(b) else nextafter(b, a))
        for a, b in gaps
    )
    return Ranges(list(inner), not allowed.missing)


def draw_allowed(
    column: Column, allowed: Allowed, count: int, rng: np.random.Generator
) -> np.ndarray | None:
    """Draw from a column's own distribution within `allowed`; None if it has no such value.

    A number is missing only where it can be nothing else.
    """
    if not isinstance(column, NumericColumn):
        shares = column.shares * allowed
        return rng.choice(len(shares), count, p=shares / shares.sum()) if shares.any() else None
    assert isinstance(allowed, Ranges)
    whole = replace(column, starts=column.starts[:1])
    if whole.chances(allowed)[0]:
        return whole.draw(np.zeros(count, np.int64), rng, allowed)
    return np.full(count, np.nan) if allowed.missing else None


def both(first: Any, second: Any) -> Any:
    if not isinstance(first, Ranges):
        return first & second
    ours, theirs = (sorted(x.intervals, reverse=True) for x in (first, second))
    overlaps = []
    while ours and theirs:  # one pass, as a weekday has an interval in every week
        (a, b), (c, d) = ours[-1], theirs[-1]
        if max(a, c) <= min(b, d):
            overlaps.append((max(a, c), min(b, d)))
        (ours if b < d else theirs).pop()
    return Ranges(overlaps, first.missing and second.missing)


def meets(raw: np.ndarray, allowed: Allowed) -> np.ndarray:
    if not isinstance(allowed, Ranges):
        return allowed[raw]
    inside = [(low <= raw) & (raw <= high) for low, high in allowed.intervals]
    return np.any([np.isnan(raw) & allowed.missing, *inside], axis=0)
