"""Read what `sample(conditions=...)` asks for, and say what it means for the registers."""

import datetime as dt
import difflib
import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from qtabq.table.encoding.calendar import Calendar
from qtabq.table.encoding.columns import (
    ANY_NUMBER,
    CategoricalColumn,
    Column,
    NumericColumn,
    Ranges,
)
from qtabq.table.encoding.rhythm import DAY
from qtabq.table.encoding.rules import Gap, Lookup, Raw, Total
from qtabq.table.encoding.schema import Schema

Allowed = Ranges | np.ndarray
"""Ranges for a numeric column; a Boolean per label for a categorical one."""


class ImpossibleConditionError(ValueError):
    """The model gives the conditions no probability."""


class Conditions:
    """A condition is a value, None for missing, a range, or a list of those.

    A range is ``(low, high)``, with both ends included and None for an open one, or a
    `pandas.Interval`.
    """

    def __init__(self, schema: Schema, conditions: Mapping[Hashable, Any]) -> None:
        if not isinstance(conditions, Mapping):
            raise TypeError(f"conditions maps columns to values; got {conditions!r}.")
        self.schema, self.text = schema, repr(dict(conditions))
        self.required = {name: _read(schema, name, wanted) for name, wanted in conditions.items()}
        self.drawn = self._limits_on_draws()

    def evidence(self) -> dict[int, np.ndarray]:
        """For each register that matters, its values' relative chances to meet the conditions."""
        chances = {}
        for name, allowed in self.drawn.items():
            chance = self.schema.by_name[name].chances(allowed)  # type: ignore[arg-type]
            if not chance.any():
                raise ImpossibleConditionError(
                    f"The conditions {self.text} are impossible: no value of {name!r} that the "
                    "model has meets them all. Drop or widen one."
                )
            chances[name] = chance / chance.max()
        evidence: dict[int, np.ndarray] = {}
        for field in self.schema.fields:
            if field.name in chances:
                values = np.arange(self.schema.registers[field.register].num_states)
                chance = chances[field.name][field.level_of(values)]
                evidence[field.register] = evidence.get(field.register, 1.0) * chance
        return evidence

    def holds(self, raw: Raw) -> np.ndarray:
        """Which decoded rows meet the conditions; rules may have moved a value since its draw."""
        return np.all([_meets(raw[name], x) for name, x in self.required.items()], axis=0)

    def _limits_on_draws(self) -> dict[Hashable, Allowed]:
        wanted = dict(self.required)
        for name in self.required:
            if isinstance(rule := self.schema.rule_for.get(name), Lookup):
                source, limit = rule.sources[0], _through(rule, np.asarray(wanted.pop(name)))
                wanted[source] = _both(wanted[source], limit) if source in wanted else limit
        for name, allowed in wanted.items():
            rule = self.schema.rule_for.get(name)
            column = self.schema.by_name[name]
            # The levels of a total or a gap say nothing about the value, only if it is missing.
            if isinstance(rule, Total):
                wanted[name] = ANY_NUMBER
            elif isinstance(rule, Gap) and isinstance(column, NumericColumn):
                within, missing = _both(allowed, Ranges([column.bounds], True))
                wanted[name] = Ranges(ANY_NUMBER.intervals if within else [], missing)
        for rule in self.schema.rules:
            limits = wanted.get(rule.target)
            if isinstance(rule, Calendar) and isinstance(limits, Ranges):
                # Times from outside are moved in too. Under a day, too few would arrive.
                reaches = [rule.reach * (high - low > DAY - 1) for low, high in limits.intervals]
                wide = [(a - r, b + r) for (a, b), r in zip(limits.intervals, reaches, strict=True)]
                wanted[rule.target] = Ranges(_merged(wide), limits.missing)
        return wanted


def _read(schema: Schema, name: Hashable, wanted: Any) -> Allowed:
    if name not in schema.visible:
        raise ValueError(f"A condition names {name!r}, which is not among {list(schema.visible)}.")
    column = schema.by_name[name]
    several = pd.api.types.is_list_like(wanted) and not isinstance(wanted, tuple)
    parts = list(wanted) if several else [wanted]
    missing = any(
        part is None or (pd.api.types.is_scalar(part) and pd.isna(part)) for part in parts
    )
    parts = [part for part in parts if not pd.api.types.is_scalar(part) or not pd.isna(part)]
    if isinstance(column, NumericColumn):
        return Ranges(_merged([_interval(column, part) for part in parts]), missing)
    allowed = np.array([missing and label is None for label in column.labels])
    for part in parts:
        allowed |= _labels(column, part)
    return allowed


def _merged(intervals: list[tuple[float, float]]) -> list[tuple[float, float]]:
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


def _whole(value: Any, end: str) -> Any:
    """As in pandas, a bare year, month or day means all of it."""
    if isinstance(value, str | dt.date) and re.fullmatch(r"[12]\d{3}(-\d\d){0,2}", str(value)):
        return getattr(pd.Period(str(value)), end).floor("us")
    return value


def _number(column: NumericColumn, value: Any, open_end: float) -> float:
    if value is None:
        return open_end
    number = column.scale.read(pd.Series([value], dtype=object))[0]
    if np.isnan(number) and column.kind == "datetime":
        number = column.scale.read(pd.to_datetime(pd.Series([value]), errors="coerce"))[0]
    if np.isnan(number):
        raise ValueError(f"Column {column.name!r} is {column.kind}; cannot read {value!r} as such.")
    if isinstance(value, np.floating) and type(value)(column.scale.grid.nearest(number)) == value:
        return float(column.scale.grid.nearest(number))  # float32's 0.1 is not float64's
    return float(number)


def _labels(column: CategoricalColumn, part: Any) -> np.ndarray:
    if column.kind == "identifier":
        raise ValueError(f"Column {column.name!r} holds placeholders; it takes no condition.")
    if part in column.labels:
        return np.array([label == part for label in column.labels])
    if isinstance(part, tuple | pd.Interval):
        low, high, open_low, open_high = _ends(column, part)
        cells = column.cells
        try:
            if cells.dtype == object and all(isinstance(x, str) for x in cells.dropna()):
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
    )


def _through(lookup: Lookup, allowed: np.ndarray) -> Allowed:
    entries = allowed[lookup.table]
    if lookup.starts is None:
        return entries
    ends = np.append(np.nextafter(lookup.starts[1:], -np.inf), np.inf)
    return Ranges([(lookup.starts[i], ends[i]) for i in np.flatnonzero(entries[:-1])], entries[-1])


def _both(first: Any, second: Any) -> Any:
    if not isinstance(first, Ranges):
        return first & second
    overlaps = [(max(a, c), min(b, d)) for a, b in first.intervals for c, d in second.intervals]
    return Ranges([(a, b) for a, b in overlaps if a <= b], first.missing and second.missing)


def _meets(raw: np.ndarray, allowed: Allowed) -> np.ndarray:
    if not isinstance(allowed, Ranges):
        return allowed[raw]
    inside = [(low <= raw) & (raw <= high) for low, high in allowed.intervals]
    return np.any([np.isnan(raw) & allowed.missing, *inside], axis=0)
