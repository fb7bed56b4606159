"""`Database`: tables with their keys and links."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pandas as pd

from qtabq.arguments import boolean
from qtabq.database import keys as key_sources
from qtabq.database.constraints import broken_constraints
from qtabq.database.diagram import draw_links
from qtabq.database.keys import KeysLike, LinksLike
from qtabq.database.structure import Link, Names, Structure, TableDefinition, repeats, spelt
from qtabq.display.report import BaseReport, Block, Picture, Table
from qtabq.notices import warn
from qtabq.storage import StrPath
from qtabq.table.frames import TableLike, as_frame


class Database(BaseReport):
    """Tables with their primary and foreign keys. ``db[name]`` is a table, and printing shows all.

    Parameters
    ----------
    frames : dict
        Each table by its name. Their indexes are left out.
    keys : dict, optional
        Each table's primary key: a column, a list of columns, or None if it has none.
    links : dict, optional
        Maps ``(table, column)`` to the parent table, or to ``(parent, column)`` if that column is
        not the parent's primary key. A composite link has a tuple of columns.
    metadata : str, path or dict, optional
        SDV's metadata, for the keys and links that are not given. Those that nothing states are
        inferred from the names and values, with a warning that shows them.
    infer : bool, default True
        False looks at no cell: no dtype, key or link is inferred, and no key is checked. Use it for
        a fit with `epsilon`.

    Attributes
    ----------
    tables : dict of DataFrame
    structure : Structure
        The keys and links, with the types and constraints that a SQL database declared.
    inferred : bool
        Whether the rows were searched for a key or link.
    attrs : dict
        The record of the shots, for a sample from a device.

    Raises
    ------
    ValueError
        If a key names no column, or is repeated in its table.

    Examples
    --------
    >>> frames = {
    ...     "customers": pd.DataFrame({"id": [1, 2]}),
    ...     "orders": pd.DataFrame({"id": [7, 8, 9], "buyer": [2, 2, 1]}),
    ... }
    >>> keys, links = {"customers": "id", "orders": "id"}, {("orders", "buyer"): "customers"}
    >>> print(*Database(frames, keys=keys, links=links).links)
    orders.buyer -> customers
    """

    inferred = False
    attrs: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self,
        frames: Mapping[str, TableLike],
        *,
        keys: KeysLike | None = None,
        links: LinksLike | None = None,
        metadata: StrPath | Mapping[str, Any] | None = None,
        infer: bool = True,
    ) -> None:
        if not isinstance(frames, Mapping) or not frames:
            raise TypeError(
                "frames maps names to tables, as in {'orders': orders}; got "
                f"{type(frames).__name__} {frames!r:.40}. For files, call qtabq.read_database."
            )
        infer = boolean("infer", infer)
        self.tables = {name: _checked_table(name, table, infer) for name, table in frames.items()}
        declared = Structure(dict.fromkeys(frames, TableDefinition()), ())
        self._settle(declared, keys, links, metadata, infer)

    @classmethod
    def of(cls, tables: dict[str, pd.DataFrame], structure: Structure) -> Self:
        database = cls.__new__(cls)
        database.tables, database.structure = tables, structure
        return database

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self.tables:
            raise KeyError(f"No table is named {name!r}; the tables are {list(self.tables)}.")
        return self.tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    @property
    def primary_keys(self) -> dict[str, Names]:
        """The columns of each table's primary key."""
        return {name: table.key for name, table in self.structure.tables.items()}

    @property
    def links(self) -> tuple[Link, ...]:
        """The foreign keys, each with its `child`, `columns`, `parent` and `parent_columns`."""
        return self.structure.links

    def violations(self) -> pd.DataFrame:
        """Return each key, link or other constraint that rows break, with their number."""
        found = [
            (table, constraint, int(rows.sum()))
            for table in self.tables
            for constraint, rows in broken_constraints(self.tables, self.structure, table)
        ]
        return pd.DataFrame(found, columns=["table", "constraint", "rows"])

    def parent_rows(self, link: Link) -> np.ndarray:
        return link.parent_rows(self.tables[link.child], self.tables[link.parent])

    def _settle(
        self,
        declared: Structure,
        keys: KeysLike | None,
        links: LinksLike | None,
        metadata: StrPath | Mapping[str, Any] | None,
        infer: bool,
    ) -> None:
        """Take keys from the user, then the metadata, then the database, and infer the rest."""
        frames = self.tables

        def search(table: str, links: Sequence[Link] = ()) -> Names:
            if not infer or not key_sources.may_have_key(table, frames[table], links):
                return ()
            self.inferred = True  # also if none is found: one repeated cell can decide that
            return key_sources.inferred_key(table, frames[table], links)

        listed = ({}, {}) if metadata is None else key_sources.read_metadata(frames, metadata)
        known = {name: table.key for name, table in declared.tables.items() if table.key}
        for source in (listed[0], keys):
            known |= key_sources.given_keys(frames, source or {})
        found = list(declared.links)
        for own in (listed[1], links):
            given = key_sources.given_links(frames, known, own or {}, search)
            taken = [(link.child, link.columns) for link in given]
            found = [link for link in found if (link.child, link.columns) not in taken] + given
        guesses: list[str] = []
        if infer and len(frames) > 1 and not found and links is None and metadata is None:
            self.inferred = True
            found = key_sources.inferred_links(frames, known)
            guesses += map(str, found)
        for table in frames:
            if table not in known and not declared.links:
                linked = [link.parent_columns for link in found if link.parent == table]
                known[table] = key = linked[0] if linked else search(table, found)
                if key and not linked:
                    guesses.append(f"the key {table}.{spelt(key)}")
        tables = {name: replace(x, key=known.get(name, ())) for name, x in declared.tables.items()}
        self.structure = Structure(tables, tuple(found), declared.dialect)
        if infer:
            self.check_keys()
        if guesses:
            warn(
                f"These were inferred: {'; '.join(guesses)}. If one is wrong or missing, pass "
                "keys= and links=."
            )

    def check_keys(self) -> None:
        for table, frame in self.tables.items():
            for key in self.structure.unique_keys(table):
                if (again := repeats(frame, key)).any():
                    value = frame[list(key)].iloc[again.argmax()].tolist()
                    raise ValueError(
                        f"{table}.{spelt(key)} is a key, but {value} is in several rows. Drop "
                        f"the {again.sum():,} repeats, or name another key."
                    )

    def _headline(self) -> str:
        rows = sum(map(len, self.tables.values()))
        return f"{len(self.tables)} tables with {rows:,} rows and {len(self.links)} links"

    def _blocks(self) -> Iterator[Block]:
        described = {
            name: (*frame.shape, spelt(key) if (key := self.primary_keys[name]) else "")
            for name, frame in self.tables.items()
        }
        yield Table(pd.DataFrame.from_dict(described, "index", columns=["rows", "columns", "key"]))
        yield "\n".join(map(str, self.links))
        yield Table(self.violations(), "Broken constraints", index=False)
        sizes = {name: f"{len(frame):,} rows" for name, frame in self.tables.items()}
        yield Picture(lambda: draw_links(self.structure, sizes), "The tables and their links")


def _checked_table(name: object, table: TableLike, infer: bool) -> pd.DataFrame:
    if not isinstance(name, str):
        raise TypeError(f"A table's name must be text; got {name!r}.")
    frame = as_frame(table, infer=infer)
    if frame.columns.has_duplicates:
        column = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"Table {name!r} has several columns named {column!r}. Rename them.")
    if nested := [column for column in frame if isinstance(column, tuple)]:
        raise ValueError(
            f"Table {name!r} has the column {nested[0]!r}, but a tuple names a composite key. "
            "Give its columns plain names."
        )
    return frame.reset_index(drop=True)
