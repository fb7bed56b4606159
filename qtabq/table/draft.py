"""From a DataFrame to fitted columns and rules, not yet placed on qubits."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from qtabq.table.columns.calendars import find_calendars
from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.columns.fitting import fit_categorical, fit_column
from qtabq.table.columns.words import Word, fit_words
from qtabq.table.frames import TableLike, as_frame, split_columns
from qtabq.table.losses import describe_loss
from qtabq.table.rules.computed import Equation, Lookup
from qtabq.table.rules.declarations import Rule
from qtabq.table.rules.fitting import fit_rules
from qtabq.table.rules.raw import Raw
from qtabq.table.rules.relations import Finding, Relation, computing
from qtabq.table.rules.search import Search
from qtabq.table.schema import Schema
from qtabq.table.specs import ColumnSpec, Numeric, SubjectSpec, checked_specs, implied_specs
from qtabq.table.subjects.search import interpret_table
from qtabq.table.thresholds import MIN_SUBJECTS, Population


@dataclass(frozen=True)
class Draft:
    """Fitted columns and rules, with the training rows in raw form.

    `subjects` numbers each row's subject from 0, and is None if every row is a subject of its own.
    `weights` has a mean of 1, and is None if all rows weigh the same. Rows of no weight are left
    out of all of these. `target` is the column whose relations matter most. `subject_traits` is
    `Subjects.traits`. `given` encodes further columns of `raw`, which a grown circuit depends on
    and does not draw. It may be another model's schema, whose outcomes then serve as they are.
    `findings` lists all that was declared or found to hold, whether or not a rule keeps it.
    `owners` is `Subjects.owners`, and `losses` says what protection took out of some columns.
    """

    columns: dict[Hashable, Column]
    rules: tuple[Relation, ...]
    specs: Mapping[Hashable, ColumnSpec]
    raw: Raw
    rows: int
    subjects: np.ndarray | None = None
    weights: np.ndarray | None = None
    level_names: tuple[Hashable, ...] = (None,)
    target: Hashable = None
    subject_traits: list[Hashable] | None = None
    given: Schema | None = None
    findings: tuple[Finding, ...] = ()
    owners: Mapping[Hashable, np.ndarray | None] = field(default_factory=dict)
    losses: Mapping[Hashable, str] = field(default_factory=dict)

    def spec(self, name: Hashable) -> Numeric:
        spec = self.specs.get(name)
        return spec if isinstance(spec, Numeric) else Numeric()

    def derivation(self, name: Hashable) -> Equation | Lookup | None:
        """The rule that computes a column from others, if one does."""
        return computing(self.rules).get(name)


def infer(
    table: TableLike,
    specs: Mapping[Hashable, ColumnSpec] | None = None,
    rules: Sequence[Rule] | None = None,
    *,
    private: bool = True,
    detect_rules: bool = True,
    check_rules: bool = True,
    time_parts: bool = False,
    words: bool = False,
    subject: SubjectSpec = None,
    sample_weight: ArrayLike | None = None,
) -> Draft:
    """Fit every column, as its entry in `specs` says or as its values suggest.

    `time_parts` lets a time's hour, weekday and month be columns of their own. `subject` names the
    key of the subjects; they are found if it is None, and there are none if it is False.
    `sample_weight` changes the shares of values, and no privacy threshold. Without `check_rules`,
    any number of rows may break a declared rule, and none is counted. With `words`, the words among
    a column's numbers are a column of their own too.
    """
    specs = checked_specs(specs, rules)
    table = as_frame(table)
    cells = split_columns(table, specs)
    weights = None if sample_weight is None else checked_weights(sample_weight, len(table))
    if weights is not None:
        cells = {name: values[weights > 0] for name, values in cells.items()}
        weights = weights[weights > 0] / weights[weights > 0].mean()
    rows = len(table) if weights is None else len(weights)
    declared = implied_specs(rules) | dict(specs)
    types, subjects = interpret_table(cells, declared, private=private, subject=subject)
    everyone = Population(private, subjects.of_rows, weights)
    if (count := everyone.count(np.ones(rows, bool))) < everyone.needed():
        raise ValueError(
            f"The table has {count} {'rows' if count == rows else 'subjects'}; a model of fewer "
            f"than {MIN_SUBJECTS} would only repeat them. Give more, or pass private=False."
        )
    populations = {name: replace(everyone, subjects=subjects.of_column(name)) for name in cells}
    columns = {
        name: fit_column(values, declared.get(name), types[name], populations[name])
        for name, values in cells.items()
    }
    if not specs and all(column.kind == "identifier" for column in columns.values()):
        raise ValueError(
            f"There is nothing to learn: {list(columns)} look like identifiers or free text. If a "
            "file was read as one column, give its separator; else declare Categorical() columns."
        )
    raw = {name: column.read(cells[name]) for name, column in columns.items()}
    losses = {
        name: describe_loss(
            cells[name], column, raw[name], populations[name], guessed=subject is None
        )
        for name, column in columns.items()
    }
    worded = [fit_words(cells[n], columns[n], raw[n], populations[n]) for n in cells if words]
    calendars = list(find_calendars(columns, raw, populations, with_parts=time_parts))
    parts = [part for calendar in calendars for part in calendar.sources]
    for part in parts:
        cells[part] = part.of(raw[part.column], columns[part.column]).rename(part)
        populations[part] = populations[part.column]
        labels = fit_categorical(cells[part], populations[part])
        # A part that is rare or unseen counts as the commonest.
        if labels.spreads:
            rare = labels.read(cells[part]) == labels.fallback
            usual = cells[part].mask(rare, cells[part][~rare].mode()[0])
            labels = fit_categorical(usual, populations[part])
        columns[part] = replace(labels, ordered=True, fallback=int(labels.shares.argmax()))
        raw[part] = columns[part].read(cells[part])
    search = Search(cells, columns, raw, populations, set(specs))
    relations, findings = fit_rules(
        search, rules or (), calendars, everyone, detect=detect_rules, check=check_rules
    )
    for own in filter(None, worded):
        word = cast(Word, own.name)
        if isinstance(columns[word.column], NumericColumn):  # a lookup makes labels of it
            columns[word], raw[word] = own, word.of(cells[word.column], raw[word.column], own)
    level_names = tuple(table.columns.names)
    fitted = columns, relations, specs, raw, rows, subjects.of_rows, weights, level_names
    lost = {name: loss for name, loss in losses.items() if loss}
    return Draft(
        *fitted,
        subject_traits=subjects.traits,
        findings=findings,
        owners=subjects.owners,
        losses=lost,
    )


def checked_weights(sample_weight: ArrayLike, rows: int) -> np.ndarray:
    """Return one finite weight for each row, with 1 as the largest."""
    try:
        weights = np.asarray(sample_weight, float)
    except (TypeError, ValueError):
        raise ValueError(
            f"sample_weight must be numbers, one for each row; got {sample_weight!r:.60}. For a "
            "column of weights, pass table.pop(name)."
        ) from None
    if weights.shape != (rows,):
        raise ValueError(
            f"sample_weight has the shape {weights.shape}, but the table has {rows} rows. Give one "
            "weight for each row."
        )
    if (wrong := ~np.isfinite(weights) | (weights < 0)).any():
        raise ValueError(
            f"sample_weight is {weights[wrong.argmax()]} at position {wrong.argmax()}. Weights "
            "must be finite and not negative; a weight of 0 leaves its row out."
        )
    if not weights.any():
        raise ValueError("sample_weight is 0 in every row. Give some rows a positive weight.")
    return weights / weights.max()
