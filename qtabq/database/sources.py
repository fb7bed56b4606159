"""`read_database` and `write_database`: a SQLite file, a SQLAlchemy URL or a folder of files."""

import json
import re
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtabq.arguments import boolean
from qtabq.database.database import Database
from qtabq.database.keys import KeysLike, LinksLike, as_metadata
from qtabq.database.structure import Structure, TableDefinition
from qtabq.storage import StrPath, atomic_path, check_writable
from qtabq.table.files import formats, read_table, write_table

if TYPE_CHECKING:
    from sqlalchemy import URL

METADATA_FILE = "metadata.json"
_SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db", ".db3")
_TABLE_SUFFIXES = (*formats.SEPARATOR_OF, *formats.PARQUET, *formats.WORKBOOKS, *formats.LABELLED)
_URL = re.compile(r"[\w+]{2,}:/")  # also one that has lost a slash, so that no error prints it


def is_database(source: StrPath) -> bool:
    """Say whether a name is that of a database rather than of one table's file."""
    path = Path(source).expanduser()
    if _is_url(source) or path.is_dir() or path.suffix.lower() in _SQLITE_SUFFIXES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def read_database(
    source: "StrPath | URL",
    *,
    tables: Collection[str] | None = None,
    keys: KeysLike | None = None,
    links: LinksLike | None = None,
    metadata: StrPath | Mapping[str, Any] | None = None,
    infer: bool = True,
    **reading: Any,
) -> Database:
    """Read every table of a database, with its keys and constraints. Nothing in it is changed.

    Parameters
    ----------
    source : str, path or sqlalchemy.URL
        A SQLite file, a SQLAlchemy URL such as ``postgresql://user@host/shop``, or a folder with
        a file for each table.
    tables : list of str, optional
        Read only these. Links to the others become plain columns.
    keys, links, metadata : optional
        As for `Database`. They add to the database's own constraints, or overrule them. A folder's
        ``metadata.json`` is read without being named.
    infer : bool, default True
        False keeps every cell as it is stored, and neither infers nor checks a key, so that nothing
        depends on one person's row. Use it for a fit with `epsilon`.
    **reading : optional
        The options of `read_table`, for the files of a folder.

    Returns
    -------
    Database

    Raises
    ------
    OSError
        If the database cannot be opened.

    Examples
    --------
    >>> path = Path(tempfile.mkdtemp(), "shop.sqlite")
    >>> import pandas as pd
    >>> frames = {"orders": pd.DataFrame({"id": [7, 8]})}
    >>> write_database(Database(frames, keys={"orders": "id"}), path)
    >>> read_database(path).primary_keys
    {'orders': ('id',)}
    """
    from qtabq.database import sql

    infer = boolean("infer", infer)
    if (url := _url(source)) is None:
        folder = Path(str(source)).expanduser()
        files = _table_files(folder)
        frames = {
            x: read_table(files[x], infer=infer, **reading)
            for x in sql.chosen_tables(list(files), tables)
        }
        declared = Structure(dict.fromkeys(frames, TableDefinition()), ())
        if metadata is None and (folder / METADATA_FILE).exists():
            metadata = folder / METADATA_FILE
    else:
        if reading:
            raise TypeError(f"{next(iter(reading))}= is an option for a folder of files.")
        failure = f"Cannot read {sql.shown(url)}"
        if url.get_backend_name() == "sqlite":
            if not (path := Path(url.database or "")).is_file():
                raise FileNotFoundError(f"{failure}: there is no such file or folder.")
            url = url.set(database=path.resolve().as_uri(), query={"mode": "ro", "uri": "true"})
        with sql.connected(url, failure) as connection:
            frames, declared = sql.read_tables(connection, tables, infer)
    database = Database.of(frames, declared)
    database._settle(declared, keys, links, metadata, infer)
    return database


def write_database(
    database: Database, destination: "StrPath | URL", *, replace: bool = False
) -> None:
    """Create a database's tables, types, constraints and indexes, and fill them: all or nothing.

    Parameters
    ----------
    database : Database
        What to write.
    destination : str, path or sqlalchemy.URL
        A SQLite file or a SQLAlchemy URL. A name without a suffix is a folder, which gets a CSV
        file for each table, and the keys as SDV's ``metadata.json``.
    replace : bool, default False
        Replace tables of the same names. Other tables are never touched.

    Raises
    ------
    FileExistsError
        If a table exists and `replace` is false.
    ValueError
        If rows break a constraint, as orphans do.

    Examples
    --------
    >>> import pandas as pd
    >>> folder = Path(tempfile.mkdtemp())
    >>> write_database(Database({"sales": pd.DataFrame({"sum": [3, 3]})}), folder)
    >>> sorted(path.name for path in folder.iterdir())
    ['metadata.json', 'sales.csv']
    """
    from qtabq.database import sql

    if not isinstance(database, Database):
        raise TypeError(
            f"write_database takes a Database; got {type(database).__name__}. For one table, call "
            "qtabq.write_table."
        )
    replace = boolean("replace", replace)
    if (url := _url(destination)) is None:
        _write_folder(database, Path(str(destination)).expanduser(), replace)
        return
    failure = f"Nothing was written to {sql.shown(url)}"

    def write(url: "URL") -> None:
        try:
            with sql.connected(url, failure) as connection:
                sql.write_tables(connection, database.tables, database.structure, replace)
        except ValueError as error:
            broken = database.violations().itertuples(index=False)
            causes = [f"{rows:,} rows of {table!r} break {rule}." for table, rule, rows in broken]
            raise ValueError(" ".join([f"{error}".rstrip(".") + ".", *causes])) from None

    if url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
        with atomic_path(url.database or "") as scratch:
            write(url.set(database=str(scratch)))
    else:
        write(url)


def check_destination(names: Collection[str], destination: StrPath, replace: bool) -> str:
    """Refuse now what `write_database` would refuse later. Return a name that can be printed."""
    from qtabq.database import sql

    if (url := _url(destination)) is None:
        _folder_files(names, Path(destination).expanduser(), replace)
        return str(destination)
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
        check_writable(url.database or "")
    else:
        with sql.connected(url, f"Cannot write to {sql.shown(url)}") as connection:
            sql.check_room(connection, names, replace)
    return sql.shown(url)


def are_the_same(first: StrPath, second: StrPath) -> bool:
    """Say whether two names lead to one file or folder, or to one database of a server."""
    places = []
    for name in (first, second):
        url = _url(name) if _is_url(name) else None
        if url is None or url.get_backend_name() == "sqlite":
            path = Path(name if url is None else url.database or "").expanduser()
            places.append(path.stat()[1:3] if path.exists() else str(path.resolve()))
        else:
            host = url.query.get("host", url.host)
            places.append((host, url.port, url.database, url.query.get("options")))  # type: ignore[arg-type]
    return places[0] == places[1]


def _is_url(source: object) -> bool:
    return hasattr(source, "drivername") or bool(_URL.match(str(source)))


def _url(place: "StrPath | URL") -> "URL | None":
    """Return a database's URL, or None for a folder."""
    from qtabq.database import sql

    if _is_url(place):
        return sql.parsed_url(place if hasattr(place, "drivername") else str(place))  # type: ignore[arg-type]
    path = Path(str(place)).expanduser()
    if formats.suffix_of(path)[0] in _TABLE_SUFFIXES and not path.is_dir():
        raise ValueError(
            f"{place} is a file of one table. A database is a SQLite file, a URL or a folder."
        )
    if path.is_dir() or not (path.suffix or path.exists()):
        return None
    return sql.parsed_url("sqlite://").set(database=str(path))


def _table_files(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise FileNotFoundError(f"Cannot read {folder}: there is no such file or folder.")
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        suffix, packed = formats.suffix_of(path)
        if suffix in _TABLE_SUFFIXES and not path.name.startswith((".", "~$")):
            name = path.name[: -len(suffix + ".gz" * packed)]
            if files.setdefault(name, path) != path:
                raise ValueError(
                    f"{files[name]} and {path} both hold the table {name!r}. Move one."
                )
    return files


def _folder_files(names: Collection[str], folder: Path, replace: bool) -> list[str]:
    """Return the names of the files to write, if they may be."""
    for name in names:
        if re.search(r"[/\\\0]|^\.|^$", name):
            raise ValueError(f"The table {name!r} cannot name a file. Rename it, or write SQLite.")
    files = [*(f"{name}.csv" for name in names), METADATA_FILE]
    if not replace and (taken := [file for file in files if (folder / file).exists()]):
        raise FileExistsError(
            f"{folder} already has {taken}, so nothing was written. Name another folder, or pass "
            "replace=True."
        )
    return files


def _write_folder(database: Database, folder: Path, replace: bool) -> None:
    files = _folder_files(database.tables, folder, replace)
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        for file, frame in zip(files, database.tables.values(), strict=False):
            write_table(frame, Path(scratch, file))
        metadata = as_metadata(database.tables, database.structure)
        Path(scratch, METADATA_FILE).write_text(json.dumps(metadata, indent=2), encoding="utf-8")
        for file in files:
            Path(scratch, file).replace(folder / file)
