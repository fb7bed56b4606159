"""Where a database's keys and links come from: the user, SDV's metadata, or the rows themselves."""

import json
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from qtabq.database.structure import NO_PARENT, Frames, Link, Names, Structure
from qtabq.storage import StrPath
from qtabq.table.columns.identifiers import has_key_name

KeysLike = Mapping[str, Any]
LinksLike = Mapping[tuple[str, Any], Any]

# Real links have orphans: a sixth of the flights in nycflights13 name a plane that it lacks.
_LEAST_FOUND = 0.75
_ANY_TABLES_KEY = ("id", "key", "rowid", "index", "uuid", "guid", "unnamed0")


def given_keys(frames: Frames, keys: KeysLike) -> dict[str, Names]:
    if not isinstance(keys, Mapping):
        raise TypeError(f"keys maps tables to columns, as in {{'orders': 'id'}}; got {keys!r}.")
    return {table: _columns(frames, table, names) for table, names in keys.items()}


def given_links(
    frames: Frames, keys: Mapping[str, Names], links: LinksLike, search: Callable[[str], Names]
) -> list[Link]:
    """Read `links`. A parent without a key has the child's columns, or what `search` finds."""
    if not isinstance(links, Mapping) or any(
        not isinstance(x, tuple) or len(x) != 2 for x in links
    ):
        raise TypeError(
            "links maps a table and its column to the parent, as in "
            f"{{('orders', 'customer_id'): 'customers'}}; got {links!r}."
        )
    found = []
    for (child, names), parent in links.items():
        columns = _columns(frames, child, names)
        parent, named = parent if isinstance(parent, tuple | list) else (parent, None)
        _columns(frames, parent, ())
        if named is None:
            alike = columns if parent != child and set(columns) <= set(frames[parent]) else None
            named = keys.get(parent) or alike or search(parent)
        link = Link(child, columns, parent, _columns(frames, parent, named))
        if len(link.parent_columns) != len(columns):
            raise ValueError(
                f"The link {link} has {len(columns)} columns, but the key of {parent!r} is "
                f"{list(link.parent_columns)}. Give it in keys=, or link to ({parent!r}, columns)."
            )
        found.append(link)
    return found


def _columns(frames: Frames, table: str, names: Any) -> Names:
    if table not in frames:
        raise ValueError(f"No table is named {table!r}; the tables are {list(frames)}.")
    names = () if names is None else tuple(names) if isinstance(names, list | tuple) else (names,)
    for name in names:
        if name not in frames[table]:
            raise ValueError(
                f"Table {table!r} has no column {name!r}; it has {list(frames[table])}."
            )
    return names


def read_metadata(
    frames: Frames, metadata: StrPath | Mapping[str, Any]
) -> tuple[KeysLike, LinksLike]:
    """Return the `keys` and `links` that SDV's metadata states for these tables."""
    try:
        if not isinstance(metadata, Mapping):
            metadata = dict(json.loads(Path(metadata).expanduser().read_bytes()))
        keys = {
            name: table.get("primary_key")
            for name, table in metadata["tables"].items()
            if name in frames
        }
        links = {
            (x["child_table_name"], _hashable(x["child_foreign_key"])): (
                x["parent_table_name"],
                x["parent_primary_key"],
            )
            for x in metadata.get("relationships", ())
            if x["child_table_name"] in frames and x["parent_table_name"] in frames
        }
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"The metadata is not SDV's for several tables ({error!r}). Save it with "
            "Metadata.save_to_json, or pass keys= and links=."
        ) from None
    if not keys:
        raise ValueError(f"The metadata describes none of the tables {list(frames)}. Rename them.")
    return keys, links


def as_metadata(frames: Frames, structure: Structure) -> dict[str, Any]:
    """Return SDV's metadata, from which `read_metadata` gets the same keys and links."""

    def named(names: Names) -> str | list[str]:
        return str(names[0]) if len(names) == 1 else list(map(str, names))

    kinds = dict.fromkeys("iuf", "numerical") | {"b": "boolean", "M": "datetime"}
    tables: dict[str, Any] = {}
    for table, frame in frames.items():
        key = structure.tables[table].key
        ids = {*key, *(name for link in structure.links_from(table) for name in link.columns)}
        columns = {
            str(name): {"sdtype": "id" if name in ids else kinds.get(dtype.kind, "categorical")}
            for name, dtype in frame.dtypes.items()
        }
        tables[table] = {"columns": columns} | ({"primary_key": named(key)} if key else {})
    relationships = [
        {
            "parent_table_name": link.parent,
            "parent_primary_key": named(link.parent_columns),
            "child_table_name": link.child,
            "child_foreign_key": named(link.columns),
        }
        for link in structure.links
    ]
    return {"METADATA_SPEC_VERSION": "V1", "tables": tables, "relationships": relationships}


def _hashable(names: Any) -> Hashable:
    return tuple(names) if isinstance(names, list) else names


def inferred_links(frames: Frames, keys: Mapping[str, Names]) -> list[Link]:
    """Find links of one column: most of its cells are in a column that is unique in another table.

    Small whole numbers are in every such column, so for numbers the names must agree as well.
    """
    targets = [
        (table, name)
        for table, frame in frames.items()
        for name in (keys[table] if table in keys else _possible_keys(frame))
        if len(keys.get(table, ())) < 2
    ]
    found = []
    for child, frame in frames.items():
        for name in frame:
            ranked = list(_parents(frames, targets, child, name))
            found += [max(ranked, key=lambda pair: pair[0])[1]] if ranked else []
    return found


def may_have_key(table: str, frame: pd.DataFrame, links: Sequence[Link]) -> bool:
    """Say, by names alone, whether `inferred_key` could find one."""
    return any(map(has_key_name, frame)) or sum(link.child == table for link in links) > 1


def inferred_key(table: str, frame: pd.DataFrame, links: Sequence[Link]) -> Names:
    """Return a unique column that is named like a key, or else the links' columns."""
    own = [link.columns[0] for link in links if link.child == table]
    named = [name for name in _possible_keys(frame) if has_key_name(name)]
    if named:
        return (max(named, key=lambda name: (name not in own, _names_table(name, table))),)
    return tuple(own) if len(own) > 1 and _is_key(frame[own]) else ()


def _possible_keys(frame: pd.DataFrame) -> list[Hashable]:
    """Unique columns that come first or are named like a key."""
    names = [name for at, name in enumerate(frame) if not at or has_key_name(name)]
    return [name for name in names if frame[name].dtype.kind in "iuO" and _is_key(frame[[name]])]


def _is_key(cells: pd.DataFrame) -> bool:
    return not cells.isna().any(axis=None) and not cells.duplicated().any()


def _parents(
    frames: Frames, targets: list[tuple[str, Hashable]], child: str, name: Hashable
) -> Iterator[tuple[tuple[bool, bool, float], Link]]:
    """Yield the links that a column may be, each after its rank."""
    cells, is_unique = frames[child][name], (child, name) in targets
    if _letters(name) in _ANY_TABLES_KEY or (is_unique and _names_table(name, child)):
        return
    for parent, key in targets:
        named, same = _names_table(name, parent), _letters(name) == _letters(key)
        is_text = cells.dtype.kind == frames[parent][key].dtype.kind == "O"
        if parent == child or not (named or same or is_text):
            continue
        # Of two tables with the same key, the longer one is the parent, or else the earlier one.
        sizes = [(len(frames[table]), -list(frames).index(table)) for table in (child, parent)]
        if is_unique and not named and sizes[0] > sizes[1]:
            continue
        link = Link(child, (name,), parent, (key,))
        rows = link.parent_rows(frames[child], frames[parent])
        share = (rows >= 0).sum() / max((rows != NO_PARENT).sum(), 1)
        if share >= _LEAST_FOUND or (named and has_key_name(name) and cells.isna().all()):
            yield (named, same, share), link


def _names_table(column: Hashable, table: str) -> bool:
    """Whether a column is named like `customer`, `CustomerId` or `billing_customer_no`."""
    stem = re.sub(r"(id|key|code|no|number)$", "", _letters(column))
    name = _letters(table)
    singulars = {name, *(re.sub(f"{end}$", new, name) for end, new in _PLURALS)}
    return bool(stem) and stem.endswith(tuple(singulars - {""}))


_PLURALS = (("s", ""), ("es", ""), ("ies", "y"))


def _letters(name: Hashable) -> str:
    return re.sub(r"[\W_]", "", str(name)).lower()
