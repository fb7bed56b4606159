"""Find the rows that a database would refuse, without the database."""

import operator
import re
import sqlite3
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import closing
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from qtabq.database.cells import driver_values
from qtabq.database.structure import ORPHAN, ColumnDefinition, Names, Structure, repeats, spelt
from qtabq.table.columns.codecs import POOLED_LABEL

_BITS = {"SMALLINT": 15, "INTEGER": 31}
TEXTS: Names = ("String", "Text", "Unicode", "UnicodeText")


def broken_constraints(
    frames: Mapping[str, pd.DataFrame], structure: Structure, table: str
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each constraint of a table that rows break, and those rows."""
    frame = frames[table]
    found = [(f"unique {spelt(key)}", repeats(frame, key)) for key in structure.unique_keys(table)]
    for link in structure.links_from(table):
        found.append((str(link), link.parent_rows(frame, frames[link.parent]) == ORPHAN))
    yield from (pair for pair in found if pair[1].any())
    yield from ((text, rows) for text, _, rows in broken_cells(frame, structure, table))


def broken_cells(
    frame: pd.DataFrame, structure: Structure, table: str
) -> Iterator[tuple[str, Names, np.ndarray]]:
    """Yield each constraint on single rows that some break, with its columns and those rows."""
    definition = structure.tables[table]
    for name in frame:
        if not definition.allows_null(name) and frame[name].hasnans:
            yield f"{name} not null", (name,), frame[name].isna().to_numpy()
        if (column := definition.columns.get(name)) and (
            rows := misfits(frame[name], column)
        ).any():
            yield f"the type of {name}", (name,), rows
    for check in definition.checks:
        if (found := _failing(frame, structure, table, check)) is not None and found[1].any():
            yield f"check {check}", *found


def broken_rows(frame: pd.DataFrame, structure: Structure, table: str) -> np.ndarray:
    """Mark the rows that break a constraint on the cells that `frame` has."""
    broken = [rows for *_, rows in broken_cells(frame, structure, table)]
    return np.any([np.zeros(len(frame), bool), *broken], axis=0)


def literals(sql: str) -> tuple[list[str], list[float]]:
    """Return the texts and the numbers that a check names."""
    words = [x.replace("''", "'") for x in re.findall(r"'((?:[^']|'')*)'", sql)]
    return words, list(map(float, re.findall(r"-?\d+\.?\d*", sql)))


def misfits(cells: pd.Series, column: ColumnDefinition) -> np.ndarray:
    """Mark the cells that are too long or too large for their type, or are not of it."""
    size, present = column.arguments, cells.notna().to_numpy()
    if "enums" in size:
        return present & ~cells.isin(size["enums"]).to_numpy()
    if cells.dtype.kind in "iuf":
        limit = 2.0 ** _BITS.get(column.sql_type, np.inf)
        if column.generic_type == "Numeric" and "precision" in size:
            limit = 10.0 ** (size["precision"] - size.get("scale", 0))
        numbers = np.abs(cells.to_numpy(float, na_value=0))
        return np.isfinite(numbers) & (numbers >= limit)
    if cells.dtype.kind != "O":
        return np.zeros(len(cells), bool)
    if column.generic_type not in TEXTS:  # it cannot take the label that pools rare ones
        return cells.isin([POOLED_LABEL]).to_numpy()
    return present & (cells.astype(str).str.len() > size.get("length", np.inf)).to_numpy()


def _failing(
    frame: pd.DataFrame, structure: Structure, table: str, check: str
) -> tuple[Names, np.ndarray] | None:
    """Let SQLite judge a check. None if it cannot, which leaves that to the database itself."""
    places = {name: f"c{at}" for at, name in enumerate(frame)}
    found = translated(check, structure, table, "sqlite", places)
    if found is None or not found[1]:
        return None
    (sql, names), declared = found, structure.tables[table].columns
    cells = [driver_values(frame[name], declared.get(name), "sqlite") for name in names]
    with closing(sqlite3.connect(":memory:")) as scratch:
        scratch.create_function("regexp", 2, lambda pattern, text: _matches(text, pattern))
        scratch.create_function("regexp_i_like", 2, lambda text, x: _matches(text, f"(?i){x}"))
        if structure.dialect == "postgresql":
            scratch.execute("PRAGMA case_sensitive_like=ON")
        scratch.execute(f"CREATE TABLE t ({', '.join(places[name] for name in names)})")
        marks = ", ".join("?" * len(names))
        scratch.executemany(f"INSERT INTO t VALUES ({marks})", zip(*cells, strict=True))
        try:
            verdicts = scratch.execute(f"SELECT NOT ({sql}) FROM t ORDER BY rowid").fetchall()
        except sqlite3.Error:
            return None
    return names, np.array([bool(verdict) for (verdict,) in verdicts], bool)


def _matches(text: str | None, pattern: str) -> bool | None:
    return None if text is None else bool(re.search(pattern, str(text)))


def translated(
    sql: str, structure: Structure, table: str, target: str, columns: Mapping[Hashable, str]
) -> tuple[str, Names] | None:
    """Rewrite a check or a default for another database, with the `columns` under new names.

    The text may come from a saved file, so it is parsed and written anew. Returns that and the
    columns that it reads, or None unless it is one expression of them and of standard functions.
    """
    import sqlglot
    from sqlglot import exp

    source, declared = structure.dialect, structure.tables[table].columns
    dialects = [
        {"postgresql": "postgres", "mssql": "tsql"}.get(x or "", x) for x in (source, target)
    ]
    try:
        tree = exp.paren(sqlglot.parse_one(sql, read=dialects[0], into=exp.Condition))
        for call in list(tree.find_all(exp.Anonymous)):
            if call.name.lower() == "num_nonnulls":
                flags = (
                    exp.case().when(x.is_(exp.null()), "0").else_("1") for x in call.expressions
                )
                call.replace(exp.paren(reduce(operator.add, flags)))
        for all_of in list(tree.find_all(exp.All, exp.Anonymous)):  # how PostgreSQL spells NOT IN
            if isinstance(test := all_of.parent, exp.NEQ) and (items := all_of.find(exp.Array)):
                test.replace(exp.In(this=test.this, expressions=items.expressions).not_())
        if tree.find(exp.Query, exp.Anonymous, exp.Command, exp.Block, exp.Placeholder):
            return None
        used, times = [], []
        for column in list(tree.find_all(exp.Column)):
            if (name := _column_named(column.name, columns)) is None:
                return None
            renamed = column.replace(exp.column(columns[name], quoted=True))
            used.append(name)
            if name in declared and declared[name].generic_type in ("Date", "DateTime"):
                times.append(renamed)
        for any_of in list(tree.find_all(exp.Any)):  # how PostgreSQL spells IN
            if isinstance(test := any_of.parent, exp.EQ) and (items := any_of.find(exp.Array)):
                test.replace(exp.In(this=test.this, expressions=items.expressions))
        if target == "sqlite" != source:
            _without_types(tree, times if tree.find(exp.Add, exp.Sub) else [])
        text = tree.this.sql(
            dialects[1], comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE
        )
    except (sqlglot.errors.SqlglotError, ValueError):
        return None
    return text, tuple(dict.fromkeys(used))


def _without_types(tree: Any, times: list[Any]) -> None:
    """Take out the casts, as SQLite would take '2020-01-01' for the number 2020.

    It cannot add to a date either, so an expression that computes with `times` counts in days.
    """
    from sqlglot import exp

    for cast in list(tree.find_all(exp.Cast))[::-1]:
        bare = cast.replace(cast.this)
        if cast.to.is_type("interval"):
            bare.replace(exp.convert(pd.Timedelta(bare.name) / pd.Timedelta(days=1)))
        elif times and bare.is_string and cast.to.is_type(*exp.DataType.TEMPORAL_TYPES):
            times.append(bare)
    for time in (*times, *tree.find_all(exp.CurrentDate, exp.CurrentTimestamp)) if times else ():
        time.replace(exp.Anonymous(this="julianday", expressions=[time.copy()]))


def _column_named(text: str, columns: Collection[Hashable]) -> Hashable | None:
    alike = (name for name in columns if str(name).lower() == text.lower())
    return text if text in columns else next(alike, None)
