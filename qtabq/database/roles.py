"""What becomes of each table, which link its rows are drawn along, and whose rows they are."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from qtabq.database.database import Database
from qtabq.database.structure import ORPHAN, Link, Structure, shared_codes
from qtabq.table.columns.identifiers import has_person_name
from qtabq.table.thresholds import CROWD, MIN_SUBJECTS

FEWEST_ROWS = MIN_SUBJECTS * CROWD  # a column's stored means would otherwise be one or two


@dataclass(frozen=True)
class TableRoles:
    """A table is `kept`, too `small` to learn, or learnt.

    A learnt table is drawn along its link in `owners`, if it has one. The rows of a table in
    `guardians` count as those of the subject that this link leads to.
    """

    kept: frozenset[str]
    small: frozenset[str]
    owners: dict[str, Link]
    guardians: dict[str, Link]

    def is_learnt(self, table: str) -> bool:
        return table not in self.kept and table not in self.small

    def subject_of(self, table: str) -> str:
        return self.subject_of(self.guardians[table].parent) if table in self.guardians else table

    def subjects(
        self, database: Database, table: str, known: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """Number each row's subject, from those `known` of its parents. Orphans that name the same
        parent are one subject.
        """
        rows, link = np.arange(len(database[table])), self.guardians.get(table)
        if link is None:
            return rows
        parents, cells = database.parent_rows(link), [database[table][x] for x in link.columns]
        alone = np.where(parents == ORPHAN, shared_codes(cells, cells)[0], len(rows) + rows)
        theirs = np.append(known[link.parent], 0)[parents.clip(-1)]
        return pd.factorize(np.where(parents >= 0, theirs, -1 - alone))[0]


def check_kept(structure: Structure, kept: Collection[str]) -> None:
    for link in structure.links:
        if link.child in kept and link.parent not in kept:
            raise ValueError(
                f"{link.child!r} is kept as it is, but links to {link.parent!r}, whose rows "
                "will be new. Name both as reference tables, or neither."
            )


def person_tables(database: Database) -> list[str]:
    """Return the tables that are named like people, or whose own key is."""
    found = []
    for table, key in database.primary_keys.items():
        linked = database.structure.link_columns(table)
        names = [table.lower().removesuffix("s"), *(name for name in key if name not in linked)]
        found += [table] if table.lower() == "people" or any(map(has_person_name, names)) else []
    return found


def find_roles(
    database: Database, kept: Collection[str], persons: Collection[str], *, private: bool
) -> TableRoles:
    structure, order = database.structure, database.structure.parents_first()
    check_kept(structure, kept)
    # What people point to, such as a district, groups them and is not their subject.
    groupings = {x.parent for x in structure.links if x.child in persons} - set(persons)
    personal, small = set(persons), set()
    owners: dict[str, Link] = {}
    guardians: dict[str, Link] = {}
    for table in (table for table in order if table not in kept):
        earlier = set(order[: order.index(table)]) - set(kept) - groupings
        links = [x for x in structure.links_from(table) if x.parent in earlier]
        families = {link: _families(database, link) for link in links if table not in persons}
        links = [
            link
            for link, count in families.items()
            if count >= (1 if link.parent in personal or not private else FEWEST_ROWS)
        ]
        # An invoice owns its lines, and a product does not: every invoice has some.
        links.sort(
            key=lambda x: (
                x.parent in personal,
                x.parent not in small,
                round(families[x] / len(database[x.parent]), 1),
                families[x],
            )
        )
        if links:
            guardians[table] = links[-1]
            personal |= {table} if links[-1].parent in personal else set()
        least = 1 if not private else CROWD if table in persons else FEWEST_ROWS
        if len(database[table]) < least or (private and links and families[links[-1]] < CROWD):
            small.add(table)
        elif links and links[-1].parent not in small:
            owners[table] = links[-1]
    return TableRoles(frozenset(kept), frozenset(small), owners, guardians)


def _families(database: Database, link: Link) -> int:
    rows = database.parent_rows(link)
    return len(np.unique(rows[rows >= 0]))


def owners_of_rows(database: Database, subject: str) -> dict[str, np.ndarray]:
    """For `subject` and each table that descends from it, return each row's person, or -1."""
    found = {subject: np.arange(len(database[subject]))}
    for table in database.structure.parents_first():
        links = [x for x in database.structure.links_from(table) if x.parent in found]
        for link in links if table != subject else ():
            own = np.append(found[link.parent], -1)[database.parent_rows(link).clip(-1)]
            found[table] = np.where(found[table] >= 0, found[table], own) if table in found else own
    return found


def subject_table(database: Database, subject: Any) -> str:
    """Return the table named, or else the longest of people, or else the one that owns most."""
    names = [subject] if isinstance(subject, str) else list(subject or person_tables(database))
    if unknown := [name for name in names if name not in database.tables]:
        raise ValueError(f"subject names {unknown[0]!r}, but the tables are {list(database)}.")
    if names:
        return max(names, key=lambda name: len(database[name]))
    sizes = {
        x: sum(map(len, owners_of_rows(database, x).values())) - len(database[x]) for x in database
    }
    return max(sizes, key=lambda name: (sizes[name], len(database[name])))


def split_people(
    database: Database, subject: Any, choose: Callable[[np.ndarray], np.ndarray]
) -> tuple[Database, Database]:
    """Split off the people that `choose` marks. Tables that nobody owns go to both parts."""
    owners = owners_of_rows(database, subject := subject_table(database, subject))
    held_out = np.append(choose(owners[subject]), False)
    parts = (
        {
            name: database[name][held_out[rows] == side].reset_index(drop=True)
            for name, rows in owners.items()
        }
        for side in (False, True)
    )
    train, holdout = (Database.of(database.tables | part, database.structure) for part in parts)
    train.inferred = holdout.inferred = database.inferred
    return train, holdout
