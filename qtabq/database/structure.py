"""What a database is apart from its rows: columns, keys, links and constraints, as plain data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from qtabq.storage import storable
from qtabq.table.columns.dtypes import plain

Frames = Mapping[str, pd.DataFrame]
Names = tuple[Hashable, ...]
NO_PARENT, ORPHAN = -1, -2
"""In place of a parent's position: the link is empty, or it names a row that does not exist."""


@storable
@dataclass(frozen=True)
class ColumnDefinition:
    """A column as its database declared it.

    `sql_type` and `generic_type` name SQLAlchemy's classes: the database's own, and the nearest
    that every database has. `arguments` are theirs, such as a length. `default` is SQL, and a
    `serial` column numbers new rows by itself.
    """

    sql_type: str
    generic_type: str
    arguments: dict[str, Any] = field(default_factory=dict)
    nullable: bool = True
    default: str | None = None
    serial: bool = False


@storable
@dataclass(frozen=True)
class TableDefinition:
    """A table's primary `key`, and what else its database declared. `checks` are SQL."""

    key: Names = ()
    unique: tuple[Names, ...] = ()
    columns: dict[Hashable, ColumnDefinition] = field(default_factory=dict)
    checks: tuple[str, ...] = ()
    indexes: tuple[Names, ...] = ()

    def allows_null(self, name: Hashable) -> bool:
        return name not in self.key and (name not in self.columns or self.columns[name].nullable)


@storable
@dataclass(frozen=True)
class Link:
    """A foreign key: the `columns` of `child` name a row of `parent` by its `parent_columns`."""

    child: str
    columns: Names
    parent: str
    parent_columns: Names
    on_delete: str | None = field(default=None, compare=False)
    on_update: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.child}.{spelt(self.columns)} -> {self.parent}"

    def parent_rows(self, child: pd.DataFrame, parent: pd.DataFrame) -> np.ndarray:
        """Return each child's parent by position, or `NO_PARENT` or `ORPHAN`."""
        own, theirs = shared_codes(
            [child[name] for name in self.columns], [parent[name] for name in self.parent_columns]
        )
        positions = np.full(len(own) + len(theirs) + 1, ORPHAN)
        positions[theirs] = np.arange(len(theirs))
        positions[-1] = NO_PARENT
        return positions[own]


LinkPath = tuple[Link, ...]


@storable
@dataclass(frozen=True)
class Structure:
    """The tables' definitions and their links. `dialect` is that of the SQL in them."""

    tables: dict[str, TableDefinition]
    links: tuple[Link, ...]
    dialect: str | None = None

    def links_from(self, child: str) -> list[Link]:
        return [link for link in self.links if link.child == child]

    def links_to(self, parent: str) -> list[Link]:
        return [link for link in self.links if link.parent == parent]

    def unique_keys(self, table: str) -> list[Names]:
        """The primary key, the other declared ones, and those that links point to."""
        own = self.tables[table]
        keys = [own.key, *own.unique, *(link.parent_columns for link in self.links_to(table))]
        return list({frozenset(key): key for key in keys[::-1] if key}.values())[::-1]

    def parents_first(self) -> list[str]:
        """Order the tables. A circle of links is cut at one that may be empty, if it has one."""
        order: list[str] = []

        def waits_for(table: str) -> tuple[int, int]:
            links = [x for x in self.links_from(table) if x.parent not in (table, *order)]
            return sum(not self.is_optional(link) for link in links), len(links)

        while waiting := [table for table in self.tables if table not in order]:
            order.append(min(waiting, key=waits_for))
        return order

    def link_columns(self, table: str) -> set[Hashable]:
        return {name for link in self.links_from(table) for name in link.columns}

    def key_columns(self, table: str) -> set[Hashable]:
        """The columns that are in a link, or are a key by themselves."""
        return self.link_columns(table) | {k[0] for k in self.unique_keys(table) if len(k) == 1}

    def is_one_to_one(self, link: Link) -> bool:
        return any(set(key) <= set(link.columns) for key in self.unique_keys(link.child))

    def is_optional(self, link: Link) -> bool:
        return any(map(self.tables[link.child].allows_null, link.columns))


def rows_along(frames: Frames, path: LinkPath) -> np.ndarray:
    """Return the row that each row of the first table leads to, or -1."""
    rows = np.arange(len(frames[path[0].child]))
    for link in path:
        parents = link.parent_rows(frames[link.child], frames[link.parent])
        rows = np.append(parents.clip(-1), -1)[rows]
    return rows


def paths_from(structure: Structure, links: Sequence[Link]) -> list[LinkPath]:
    """Return `links`, alone and with each link that goes on from them to an earlier table."""
    place = structure.parents_first().index
    return [
        path
        for link in links
        if place(link.parent) < place(link.child)
        for path in [(link,), *((link, x) for x in structure.links_from(link.parent))]
        if place(path[-1].parent) < place(path[-1].child)
    ]


def spelt(names: Names) -> str:
    return str(names[0]) if len(names) == 1 else f"({', '.join(map(str, names))})"


def shared_codes(
    first: Sequence[pd.Series], second: Sequence[pd.Series]
) -> tuple[np.ndarray, np.ndarray]:
    """Number the rows of two lists of columns alike. A row with a missing cell gets -1."""
    rows = len(first[0])
    codes, missing = np.zeros(rows + len(second[0]), np.int64), False
    for pair in zip(first, second, strict=True):
        cells = [plain(column) for column in pair]
        if (cells[0].dtype.kind == "O") != (cells[1].dtype.kind == "O"):
            cells = list(map(_as_text, cells))  # one file's 7 is another's "7"
        own, distinct = pd.factorize(pd.concat([x for x in cells if len(x)] or cells[:1]))
        codes, missing = pd.factorize(codes * len(distinct) + own)[0], missing | (own < 0)
    codes[missing] = -1
    return codes[:rows], codes[rows:]


def repeats(table: pd.DataFrame, key: Names) -> np.ndarray:
    """Mark the rows whose `key` an earlier row has. As in SQL, missing cells equal nothing."""
    cells = table[list(key)]
    return (cells.duplicated() & cells.notna().all(axis=1)).to_numpy()


def _as_text(cells: pd.Series) -> pd.Series:
    return cells.convert_dtypes().astype("string").astype(object)
