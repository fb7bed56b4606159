"""From a DataFrame to fitted columns and rules, not yet placed on qubits."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qtabq.table.checks import split_columns
from qtabq.table.encoding.calendar import Calendar
from qtabq.table.encoding.columns import Column, NumericColumn
from qtabq.table.encoding.rules import Gap, Lookup, Raw, Relation, Total
from qtabq.table.inference.calendars import find_calendars, fit_part
from qtabq.table.inference.column_fitting import fit_categorical, fit_identifier, fit_numeric
from qtabq.table.inference.kinds import Reading, count_labels, find_scale
from qtabq.table.inference.lookups import find_lookups
from qtabq.table.inference.orderings import fit_rules
from qtabq.table.inference.subjects import find_subjects, interpret_table
from qtabq.table.privacy import MIN_ROWS
from qtabq.table.specs import Categorical, ColumnSpec, Identifier, Numeric, Rule, SubjectSpec

_FEW_VALUES = 20


@dataclass(frozen=True)
class Draft:
    """Fitted columns and rules, with the training rows in raw form.

    `subjects` numbers each row's subject from 0, and is None if every row is a subject of its own.
    `weights` has a mean of 1, and is None if all rows weigh the same.
    """

    columns: dict[Hashable, Column]
    rules: tuple[Relation, ...]
    specs: Mapping[Hashable, ColumnSpec]
    raw: Raw
    rows: int
    subjects: np.ndarray | None = None
    weights: np.ndarray | None = None

    def spec(self, name: Hashable) -> Numeric:
        spec = self.specs.get(name)
        return spec if isinstance(spec, Numeric) else Numeric()

    def derivation(self, name: Hashable) -> Lookup | Total | None:
        """The rule that computes a column from others, if one does."""
        rules = (rule for rule in self.rules if isinstance(rule, Lookup | Total))
        return next((rule for rule in rules if rule.target == name), None)


def infer(
    table: pd.DataFrame,
    specs: Mapping[Hashable, ColumnSpec] | None = None,
    rules: Sequence[Rule] | None = None,
    *,
    private: bool = True,
    detect_rules: bool = True,
    time_parts: bool = False,
    subject: SubjectSpec = None,
    sample_weight: ArrayLike | None = None,
) -> Draft:
    """Fit every column, as its entry in `specs` says or as its values suggest.

    `time_parts` lets a time's hour, weekday and month be columns of their own.
    """
    specs = specs or {}
    if not isinstance(specs, Mapping):
        raise TypeError(f"columns maps names to types, as in {{'age': Numeric()}}; got {specs!r}.")
    if not all(isinstance(rule, Rule) for rule in rules or ()):
        raise TypeError(f"rules is a list of Ordering and Sum objects; got {rules!r}.")
    cells = split_columns(table, specs)
    if private and len(table) < MIN_ROWS:
        raise ValueError(
            f"The table has {len(table)} rows; a model of fewer than {MIN_ROWS} would only repeat "
            "them. Give more rows, or pass private=False."
        )
    in_rules = {name: Numeric() for rule in rules or () for name in rule.names}
    declared = {**in_rules, **specs}
    readings, per_subject = interpret_table(cells, declared, private=private)
    columns = {
        name: _fit(per_subject.get(name, values), declared.get(name), readings[name], private)
        for name, values in cells.items()
    }
    if not specs and all(column.kind == "identifier" for column in columns.values()):
        raise ValueError(
            f"There is nothing to learn: {list(columns)} look like identifiers or free text. If a "
            "file was read as one column, give its separator; else declare Categorical() columns."
        )
    raw = {name: column.read(cells[name]) for name, column in columns.items()}
    calendars = list(find_calendars(columns, raw, with_parts=time_parts))
    if any(calendar.sources for calendar in calendars):
        # A time that is computed from another cannot be moved as well.
        trial = fit_rules(dict(columns), raw, rules or (), detect=detect_rules, private=private)
        computed = {rule.target for rule in trial if isinstance(rule, Gap | Total)}
        calendars = [replace(c, sources=()) if c.target in computed else c for c in calendars]
        calendars = [calendar for calendar in calendars if calendar.sources or calendar.day]
    parts = [part for calendar in calendars for part in calendar.sources]
    for part in parts:
        cells[part] = part.of(raw[part.column], columns[part.column])
        columns[part] = fit_part(part, cells[part], private)
        raw[part] = columns[part].read(cells[part])
    lookups: list[Lookup] = []
    if detect_rules:
        # A lookup keeps exact numbers, or the cuts between them, which here would be one person's.
        open_ = {
            n: c for n, c in columns.items() if n not in per_subject or c.kind == "categorical"
        }
        lookups = find_lookups(
            cells, open_, raw, {*declared, *(p.column for p in parts), *parts}, private
        )
        columns |= open_
    relations = fit_rules(columns, raw, rules or (), detect=detect_rules, private=private)
    for calendar in calendars:
        if isinstance(columns[calendar.target], NumericColumn):
            relations.insert(_place_of(calendar, relations), calendar)
    weights = None if sample_weight is None else np.asarray(sample_weight) / np.mean(sample_weight)
    subjects = find_subjects(table, subject) if private or subject is not None else None
    return Draft(columns, (*relations, *lookups), specs, raw, len(table), subjects, weights)


def _place_of(calendar: Calendar, relations: list[Relation]) -> int:
    """A time moves once its gap has been added, and before any other rule reads it."""
    gaps = (i for i, rule in enumerate(relations, 1) if isinstance(rule, Gap))
    return next((i for i in gaps if relations[i - 1].target == calendar.target), 0)


def _fit(values: pd.Series, spec: ColumnSpec | None, reading: Reading, private: bool) -> Column:
    match spec:
        case Identifier():
            return fit_identifier(values)
        case Categorical(order):
            return fit_categorical(values, private, None if order is None else list(order))
        case Numeric():
            plain = values.astype(object) if values.dtype == "category" else values
            scale = find_scale(plain)
            if scale is None:
                raise ValueError(
                    f"Column {values.name!r} is declared Numeric, but holds values such as "
                    f"{list(count_labels(values).index[:3])}. Convert it, or use Categorical()."
                )
        case None:
            if reading.kind == "identifier" and private:
                return fit_identifier(values)
            scale = reading.scale
        case _:
            raise TypeError(
                f"Column {values.name!r} must be Numeric(), Categorical() or Identifier(); "
                f"got {spec!r}."
            )
    if scale is None or (spec is None and values.nunique() < 2):
        return fit_categorical(values, private)
    raw = scale.grid.nearest(scale.read(values))
    beyond_floats = (np.abs(raw) > 2**53).any() and values.nunique() <= _FEW_VALUES
    if beyond_floats or np.count_nonzero(~np.isnan(raw)) < (MIN_ROWS if private else 1):
        return fit_categorical(values, private)
    return fit_numeric(values.name, scale, raw, private)
