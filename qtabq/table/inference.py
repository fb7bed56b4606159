"""From a DataFrame to fitted columns and rules, not yet placed on qubits."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from qtabq.table.checks import split_columns
from qtabq.table.columns import Column
from qtabq.table.fitting import fit_categorical, fit_identifier, fit_numeric
from qtabq.table.lookups import find_lookups
from qtabq.table.orderings import fit_rules
from qtabq.table.privacy import MIN_ROWS
from qtabq.table.reading import Reading, count_labels, find_scale
from qtabq.table.rules import Lookup, Raw, Relation, Total
from qtabq.table.specs import Categorical, ColumnSpec, Identifier, Numeric, Rule
from qtabq.table.subjects import interpret_table

_FEW_VALUES = 20


@dataclass(frozen=True)
class Draft:
    """Fitted columns and rules, with the training rows in raw form."""

    columns: dict[Hashable, Column]
    rules: tuple[Relation, ...]
    specs: Mapping[Hashable, ColumnSpec]
    raw: Raw
    rows: int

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
) -> Draft:
    """Fit every column, as its entry in `specs` says or as its values suggest."""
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
    raw = {name: column.read(cells[name]) for name, column in columns.items()}
    lookups: list[Lookup] = []
    if detect_rules:
        # A lookup keeps exact numbers, or the cuts between them, which here would be one person's.
        open_ = {
            n: c for n, c in columns.items() if n not in per_subject or c.kind == "categorical"
        }
        lookups = find_lookups(cells, open_, raw, declared, private)
        columns |= open_
    relations = fit_rules(columns, raw, rules or (), detect=detect_rules, private=private)
    return Draft(columns, (*relations, *lookups), specs, raw, len(table))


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
