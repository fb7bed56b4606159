"""Find each row's subject: with several rows a person, a value in many rows can be one person's."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from qtabq.table.checks import TableLike, split_columns
from qtabq.table.inference.groupings import by_columns, keyed_groupings, keyless_groupings
from qtabq.table.inference.identifiers import has_person_name
from qtabq.table.inference.keys import is_coordinate, is_time_axis, names_subjects
from qtabq.table.inference.kinds import ColumnType, count_labels, find_scale, infer_type
from qtabq.table.inference.likeness import Grouping, RankedTable
from qtabq.table.inference.subject_signs import ENOUGH_GROUPS, MOST_PLAIN_ROWS, has_few_rows
from qtabq.table.specs import (
    Categorical,
    ColumnSpec,
    Identifier,
    Numeric,
    SubjectSpec,
    subject_names,
)


@dataclass(frozen=True, eq=False)
class Subjects:
    """`of_rows` numbers each row's subject from 0, and is None if every row is one.

    `owners` has the columns that are counted otherwise, such as a doctor's salary in a table of
    patients' visits, which counts once for each doctor. If the subjects were found without an
    identifier, `traits` names the columns in which their rows agree.
    """

    of_rows: np.ndarray | None = None
    owners: dict[Hashable, np.ndarray | None] = field(default_factory=dict)
    traits: list[Hashable] | None = None

    def of_column(self, name: Hashable) -> np.ndarray | None:
        return self.owners.get(name, self.of_rows)


def find_subjects(table: TableLike, subject: SubjectSpec = None) -> np.ndarray | None:
    """Number each row's subject from 0, or return None if every row is a subject of its own."""
    cells = split_columns(table)
    keys = declared_keys(subject, cells)
    if keys == []:
        return None
    types = {name: infer_type(values) for name, values in cells.items()}
    return _of_rows(_group(RankedTable(cells, types), keys, set(), keyless=True)[0])


def interpret_table(
    cells: Mapping[Hashable, pd.Series],
    declared: Mapping[Hashable, ColumnSpec] | None = None,
    *,
    private: bool = True,
    subject: SubjectSpec = None,
    keyless: bool = True,
) -> tuple[dict[Hashable, ColumnType], Subjects]:
    """Find the subjects, and each column's type as judged by how many of them share its values.

    Without `keyless`, the slow search for subjects that have no key is left out.
    """
    specs, keys = declared or {}, declared_keys(subject, cells)
    types = {name: _type(values, specs.get(name), None, private) for name, values in cells.items()}
    if not private and not keys:
        return types, Subjects()
    table = RankedTable(cells, types)
    inferred = [column for column, name in enumerate(cells) if name not in specs]
    kinds = {column: "numeric" for column in inferred if is_time_axis(table, column)}
    labels = {i for i, name in enumerate(cells) if isinstance(specs.get(name), Categorical)}
    grouping, owners = _group(table, keys, labels, keyless) if keys != [] else (None, {})
    if grouping is not None:
        named = (column for column in inferred if names_subjects(grouping, column, keys or []))
        kinds |= dict.fromkeys(named, "identifier")
    subjects = Subjects(_of_rows(grouping), owners)
    for column, (name, values) in enumerate(cells.items()):
        if subjects.of_column(name) is not None and types[name].kind != "identifier":
            types[name] = _type(values, specs.get(name), subjects.of_column(name), private)
        types[name] = replace(types[name], kind=kinds.get(column, types[name].kind))
    if keys is None and grouping is not None and subjects.of_rows is not None:
        shared = [name for i, name in enumerate(cells) if grouping.fixed[i] or i == grouping.key]
        if grouping.key is None or types[table.names[grouping.key]].kind != "identifier":
            subjects = replace(subjects, traits=shared)
    return types, subjects


def _of_rows(grouping: Grouping | None) -> np.ndarray | None:
    return grouping.groups if grouping is not None and grouping.repeats > 0 else None


def declared_keys(subject: SubjectSpec, cells: Mapping[Hashable, pd.Series]) -> list[int] | None:
    """The places of the columns that `subject` names, or None if subjects are to be found."""
    if subject is None:
        return None
    names = subject_names(subject)
    for name in names:
        if name is True or not isinstance(name, Hashable) or name not in cells:
            raise ValueError(
                f"subject names {name!r}, which is not among the columns {list(cells)}. Give a "
                "column's name, a list of names, None to find subjects, or False if there are none."
            )
    return [list(cells).index(name) for name in names]


def _type(
    values: pd.Series, spec: ColumnSpec | None, subjects: np.ndarray | None, private: bool
) -> ColumnType:
    match spec:
        case None:
            return infer_type(values, subjects, private=private)
        case Identifier():
            return ColumnType("identifier")
        case Categorical():
            count_labels(values)  # refuses lists and the like
            return ColumnType("categorical")
        case Numeric():
            unpacked = values.astype(object) if values.dtype == "category" else values
            if (scale := find_scale(unpacked, subjects, private=private)) is None:
                raise ValueError(
                    f"Column {values.name!r} is declared Numeric, but holds values such as "
                    f"{list(count_labels(values).index[:3])}. Convert it, or use Categorical()."
                )
            return ColumnType("numeric" if scale.style.family == "number" else "datetime", scale)


def _group(
    table: RankedTable, keys: list[int] | None, labels: set[int], keyless: bool
) -> tuple[Grouping | None, dict[Hashable, np.ndarray | None]]:
    """Return the subjects, and `Subjects.owners`. The declared `labels` name no subjects."""
    barred = labels | {column for column in range(len(table.names)) if is_coordinate(table, column)}
    keyed = list(keyed_groupings(table, barred))
    subjects = (
        by_columns(table, keys) if keys else _most_surely_people(table, keyed, barred, keyless)
    )
    owners: dict[Hashable, np.ndarray | None] = {}
    for other in sorted(keyed, key=len, reverse=True):
        if other.has_identifier:
            # With few owners, such as shops, a trait of few values would have too few of them.
            owned = other.fixed & ((len(other) >= ENOUGH_GROUPS) | (table.sizes > len(other) / 2))
            if subjects is not None and len(subjects) <= len(other):
                owned &= ~subjects.fixed
            owned[list(labels)] = False
            owners |= {table.names[column]: other.groups for column in np.flatnonzero(owned)}
    if subjects is not None:  # a key is declared as labels to have it kept
        owners |= {table.names[column]: None for column in labels if subjects.is_one_to_one(column)}
    return subjects, owners


def _most_surely_people(
    table: RankedTable, keyed: list[Grouping], barred: set[int], keyless: bool
) -> Grouping | None:
    people = {column for column, name in enumerate(table.names) if has_person_name(name)}

    def rank(grouping: Grouping) -> tuple[int, ...]:
        assert grouping.key is not None
        many, values = len(grouping) >= ENOUGH_GROUPS, int(table.sizes[grouping.key])
        signs = (
            grouping.is_regular + grouping.has_waves + names_subjects(grouping, grouping.key, [])
        )
        if grouping.has_identifier:  # the coarser wins: a customer has several orders
            return grouping.key in people, many, True, 0, -values if many else values
        return grouping.key in people, many, False, signs, values, -len(grouping)

    best = max(filter(has_few_rows, keyed), key=rank, default=None)
    if best is None or best.key not in people:
        for column in people:
            if table.kinds[column] == "identifier" and table.sizes[column] == table.num_rows:
                return by_columns(table, [column])  # each row is a person, whatever groups them
    if best is not None:
        # A few large groups may be sites, within which the subjects have no key.
        sites = len(best) < ENOUGH_GROUPS and best.typical_size > MOST_PLAIN_ROWS
        if best.key in people or best.has_waves or not sites:
            return best
    elif not keyless:
        return None
    found = (g for g in keyless_groupings(table) if not any(map(g.is_one_to_one, barred)))
    return next(found, best)
