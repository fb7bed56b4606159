"""Read a SQL database, and recreate one, through SQLAlchemy. No name or value becomes SQL text."""

import inspect
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import pandas as pd
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import INTERVAL

from qtabq.database.cells import as_column, driver_values
from qtabq.database.constraints import translated
from qtabq.database.structure import ColumnDefinition, Link, Names, Structure, TableDefinition
from qtabq.notices import warn
from qtabq.table.files.formats import MAX_CELLS

_BATCH = 50_000  # rows; as Python objects they take about ten times the room of a frame's
_SIZES = ("length", "precision", "scale")
_ARGUMENTS = (*_SIZES, "timezone", "enums", "name")
_ACTIONS = ("CASCADE", "RESTRICT", "SET NULL", "SET DEFAULT")
_SQLITE_ACTIONS = sa.text(
    "SELECT on_delete, on_update FROM pragma_foreign_key_list(:child) "
    'WHERE "table" = :parent COLLATE NOCASE AND "from" = :name COLLATE NOCASE'
)
_NATIVE = (
    sa.String,
    INTERVAL,
    sa.Integer,
    sa.Numeric,
    sa.Float,
    sa.Boolean,
    sa.Date,
    sa.DateTime,
    sa.Time,
    sa.LargeBinary,
)
_OF_KIND = {"i": "BigInteger", "u": "BigInteger", "f": "Double", "b": "Boolean", "m": "Interval"}
_OF_OBJECTS = {
    "integer": "BigInteger",
    "floating": "Double",
    "decimal": "Numeric",
    "boolean": "Boolean",
    "bytes": "LargeBinary",
    "date": "Date",
    "datetime": "DateTime",
    "time": "Time",
}


def parsed_url(text: str | sa.URL) -> sa.URL:
    """Read a URL. No error repeats it, as it may hold a password."""
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in f"{url.host}{url.database}" * (url.get_backend_name() != "sqlite"):
        raise ValueError(
            "The URL is not of the form dialect://user:password@host/database. In a password, "
            "write @ as %40."
        )
    return url.set("postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url


def shown(url: sa.URL) -> str:
    """Name a database without its password, which may also be among the query's options."""
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    return str(sa.URL.create(url.drivername, url.username, None, url.host, url.port, url.database))


@contextmanager
def connected(url: sa.URL, failure: str) -> Iterator[sa.Connection]:
    """Yield a connection in one transaction, and turn the driver's errors into `failure`."""
    try:
        engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)
        with engine.begin() as connection:
            if engine.name == "sqlite":  # whose driver would commit each CREATE TABLE at once
                # Links are checked once, at the end. Enforced all along, they would have SQLite
                # scan a child table for each row of a parent that it drops.
                for statement in "PRAGMA foreign_keys=OFF", "BEGIN":
                    connection.exec_driver_sql(statement)
            yield connection
    except ImportError as error:
        cure = "qtabq[postgresql]" if error.name == "psycopg" else f"its driver, {error.name}"
        raise OSError(f"{failure}: install {cure}.") from None
    except sa.exc.SQLAlchemyError as error:
        cause = str(getattr(error, "orig", None) or error).splitlines()[0]
        kind = (
            ValueError if isinstance(error, sa.exc.IntegrityError | sa.exc.DataError) else OSError
        )
        raise kind(f"{failure}: {cause}") from None


def read_tables(
    connection: sa.Connection, wanted: Collection[str] | None, infer: bool
) -> tuple[dict[str, pd.DataFrame], Structure]:
    if connection.dialect.name == "postgresql":  # so that all tables are read at one moment
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
    if connection.dialect.name == "sqlite" and not infer:  # its error would quote the cell
        driver: Any = connection.connection.driver_connection
        driver.text_factory = lambda data: data.decode(errors="replace")
    inspector = sa.inspect(connection)
    names = chosen_tables(inspector.get_table_names(), wanted)
    tables = {name: _definition(inspector, name) for name in names}
    links = [link for name in names for link in _links(connection, inspector, name, tables)]
    frames = {name: _rows(connection, inspector, name, tables[name], infer) for name in names}
    return frames, Structure(tables, tuple(dict.fromkeys(links)), connection.dialect.name)


def chosen_tables(names: list[str], wanted: Collection[str] | None) -> list[str]:
    wanted = [wanted] if isinstance(wanted, str) else wanted
    if unknown := [name for name in wanted or () if name not in names]:
        raise ValueError(f"No table is named {unknown[0]!r}; the tables are {names}.")
    if not names:
        raise ValueError("The database has no tables. Check its name.")
    return [name for name in names if not wanted or name in wanted]


def _definition(inspector: sa.Inspector, table: str) -> TableDefinition:
    columns: dict[Hashable, ColumnDefinition] = {
        found["name"]: _column(found) for found in inspector.get_columns(table)
    }

    def named(names: list[Any]) -> Names:
        return tuple(_spelling(name, columns) for name in names)

    unique = [named(x["column_names"]) for x in inspector.get_unique_constraints(table)]
    indexes: list[Names] = []
    # SQLAlchemy misses some UNIQUE clauses of SQLite, but finds the indexes behind them.
    for index in inspector.get_indexes(table, include_auto_indexes=True):
        partial = any(option.endswith("_where") for option in index.get("dialect_options", ()))
        if all(index["column_names"]) and not partial:
            (unique if index["unique"] else indexes).append(named(index["column_names"]))
        elif index["unique"]:
            warn(
                f"The unique index {index['name']!r} has a condition or a formula, and is left out."
            )
    key = named(inspector.get_pk_constraint(table)["constrained_columns"])
    checks = tuple(check["sqltext"] for check in inspector.get_check_constraints(table))
    others = tuple(names for names in dict.fromkeys(unique) if names != key)
    return TableDefinition(key, others, columns, checks, tuple(indexes))


def _column(found: Mapping[str, Any]) -> ColumnDefinition:
    kind = found["type"]
    while getattr(kind, "data_type", None) is not None:  # a domain of PostgreSQL
        kind = kind.data_type
    try:
        generic = type(kind.as_generic()).__name__
    except NotImplementedError:
        generic = "NullType"
    arguments = {x: value for x in _ARGUMENTS if (value := getattr(kind, x, None)) is not None}
    if isinstance(kind, sa.ARRAY):
        arguments["item_type"] = _column({"type": kind.item_type, "nullable": True})
    default = found.get("default")
    serial = "identity" in found or str(default).startswith("nextval(")
    return ColumnDefinition(
        type(kind).__name__,
        generic,
        arguments,
        found["nullable"],
        None if serial else default,
        serial,
    )


def _links(
    connection: sa.Connection,
    inspector: sa.Inspector,
    table: str,
    tables: Mapping[str, TableDefinition],
) -> Iterator[Link]:
    for found in inspector.get_foreign_keys(table):
        parent = _spelling(found["referred_table"], tables)
        if parent not in tables or found["referred_schema"]:
            continue
        own = tuple(_spelling(x, tables[table].columns) for x in found["constrained_columns"])
        theirs = tuple(_spelling(x, tables[parent].columns) for x in found["referred_columns"])
        actions = [found.get("options", {}).get(name) for name in ("ondelete", "onupdate")]
        if inspector.dialect.name == "sqlite":  # SQLAlchemy misses those written beside a column
            values = {"child": table, "parent": parent, "name": own[0]}
            actions = list(connection.execute(_SQLITE_ACTIONS, values).first() or actions)
        yield Link(table, own, parent, theirs or tables[parent].key, *actions)


def _spelling(name: str, known: Collection[Any]) -> Any:
    """SQLite lets a constraint name a table or a column in any letter case."""
    return name if name in known else next((x for x in known if x.lower() == name.lower()), name)


def _rows(
    connection: sa.Connection,
    inspector: sa.Inspector,
    table: str,
    definition: TableDefinition,
    infer: bool,
) -> pd.DataFrame:
    """Fetch cells as they are stored. Types that a frame has no place for come as their text."""
    columns = []
    for found in inspector.get_columns(table):
        column = _bare(found["name"])
        is_native = isinstance(found["type"], _NATIVE)
        columns.append(
            column if is_native or connection.dialect.name == "sqlite" else sa.cast(column, sa.Text)
        )
    source = sa.table(_name(table))
    count = connection.scalar(sa.select(sa.func.count()).select_from(source)) or 0
    if count * len(columns) > MAX_CELLS:
        raise ValueError(
            f"Table {table!r} is over the limit of {MAX_CELLS:,} cells. "
            "Leave it out with tables=, or copy some of its rows to another database."
        )
    order = [_bare(name) for name in definition.key]
    try:
        rows = connection.execute(sa.select(*columns).select_from(source).order_by(*order)).all()
    except sa.exc.DataError:
        if infer:
            raise
        raise ValueError(
            f"Table {table!r} has a cell that Python cannot hold, such as an infinite date. Set "
            "such cells to NULL."
        ) from None
    cells = zip(*rows, strict=True) if rows else [()] * len(columns)
    pairs = zip(definition.columns.items(), cells, strict=True)
    return pd.DataFrame(
        {
            name: as_column(values, column) if infer else pd.Series(values, dtype=object)
            for (name, column), values in pairs
        }
    )


def check_room(connection: sa.Connection, names: Collection[str], replace: bool) -> list[str]:
    """Return the existing tables that would be replaced, or refuse to touch them."""
    inspector, fold = (
        sa.inspect(connection),
        str.lower if connection.dialect.name == "sqlite" else str,
    )
    existing = inspector.get_table_names()
    taken = [name for name in existing if fold(name) in map(fold, names)]
    if taken and not replace:
        raise FileExistsError(
            f"The database already has the tables {taken}, so nothing was written. Name another "
            "database, or pass replace=True."
        )
    for other in set(existing) - set(taken):
        for link in inspector.get_foreign_keys(other):
            if fold(link["referred_table"]) in map(fold, taken):
                raise ValueError(
                    f"Table {other!r} links to {link['referred_table']!r}, and would be changed by "
                    "replacing it. Nothing was written. Drop it first, or name another database."
                )
    return taken


def write_tables(
    connection: sa.Connection,
    frames: Mapping[str, pd.DataFrame],
    structure: Structure,
    replace: bool,
) -> None:
    dialect, old = connection.dialect.name, sa.MetaData()
    metadata = sa.MetaData(naming_convention={"ix": "ix_%(table_name)s_%(column_0_N_name)s"})
    old.reflect(connection, only=check_room(connection, frames, replace), resolve_fks=False)
    quote = connection.dialect.identifier_preparer.format_table
    if old.tables:
        # PostgreSQL drops tables that link to each other only together, and SQLite one at a time.
        listed = [quote(table) for table in old.tables.values()]
        for names in listed if dialect == "sqlite" else [", ".join(listed)]:
            connection.exec_driver_sql(f"DROP TABLE {names}")
    declared = {name: _declared(frame, structure, name) for name, frame in frames.items()}
    for link in structure.links:  # a link needs its parent's type, whatever its own cells are
        for own, theirs in zip(link.columns, link.parent_columns, strict=True):
            if own not in structure.tables[link.child].columns:
                declared[link.child][own] = declared[link.parent][theirs]
    tables = {
        name: _table(metadata, name, frames[name], declared[name], structure, dialect)
        for name in frames
    }
    links = [_foreign_key(link, tables) for link in structure.links]
    for table in tables.values():
        for column in table.columns:
            if dialect == "postgresql" and isinstance(column.type, sa.Enum):
                column.type.create(connection, checkfirst=True)
        # SQLite cannot add links later, but they are not enforced yet.
        inline: list[Any] | None = None if dialect == "sqlite" else []
        connection.execute(sa.schema.CreateTable(table, include_foreign_key_constraints=inline))
    for name in structure.parents_first():
        _insert(connection, name, frames[name], declared[name])
        for index in tables[name].indexes:
            index.create(connection)
    for constraint in links if dialect != "sqlite" else ():
        connection.execute(sa.schema.AddConstraint(constraint))
    for table in tables.values() if dialect == "sqlite" else ():
        if connection.exec_driver_sql(f"PRAGMA foreign_key_check({quote(table)})").first():
            raise sa.exc.IntegrityError(None, None, ValueError("FOREIGN KEY constraint failed"))


def _declared(
    frame: pd.DataFrame, structure: Structure, table: str
) -> dict[Hashable, ColumnDefinition]:
    """Return each column's definition, or one that suits its cells."""
    found = {}
    for name, cells in frame.items():
        if cells.dtype.kind == "M":
            zoned = cells.dt.tz is not None
            dates = not zoned and cells.dropna().eq(cells.dropna().dt.normalize()).all()
            kind, arguments = ("Date" if dates else "DateTime"), {"timezone": zoned}
        else:
            objects = _OF_OBJECTS.get(pd.api.types.infer_dtype(cells.astype(object)), "Text")
            kind, arguments = _OF_KIND.get(cells.dtype.kind, objects), {}
        found[name] = structure.tables[table].columns.get(
            name, ColumnDefinition(kind, kind, arguments)
        )
    return found


def _table(
    metadata: sa.MetaData,
    table: str,
    frame: pd.DataFrame,
    declared: Mapping[Hashable, ColumnDefinition],
    structure: Structure,
    dialect: str,
) -> sa.Table:
    definition, names = structure.tables[table], {name: str(name) for name in frame}

    def expression(sql: str) -> sa.ColumnElement | None:
        if (found := translated(sql, structure, table, dialect, names)) is None:
            warn(f"{sql!r} in table {table!r} is no standard SQL for {dialect}, and is left out.")
        return None if found is None else sa.literal_column(f"({found[0]})")

    columns = {}
    for name, column in declared.items():
        own = name in definition.columns
        start = int(frame[name].max()) + 1 if own and column.serial and len(frame) else 1
        serial = own and column.serial and dialect != "sqlite"
        columns[name] = sa.Column(
            _name(name),
            _type(column, structure.dialect, dialect),
            *([sa.Identity(start=start)] if serial else []),
            nullable=definition.allows_null(name),
            server_default=expression(column.default) if own and column.default else None,
            autoincrement="auto" if serial else False,
        )
    parts: list[Any] = [
        (sa.PrimaryKeyConstraint if key == definition.key else sa.UniqueConstraint)(
            *(columns[name] for name in key)
        )
        for key in structure.unique_keys(table)
    ]
    parts += [sa.CheckConstraint(x) for x in map(expression, definition.checks) if x is not None]
    parts += [
        sa.Index(None, *(columns[name] for name in key))
        for key in dict.fromkeys(definition.indexes)
    ]
    return sa.Table(_name(table), metadata, *columns.values(), *parts)


def _type(column: ColumnDefinition, source: str | None, dialect: str) -> sa.types.TypeEngine:
    """Return the declared type in its own kind of database, and elsewhere the nearest."""
    own = (
        getattr(import_module(f"sqlalchemy.dialects.{dialect}"), column.sql_type, None)
        if source == dialect
        else None
    )
    kind = own or getattr(
        sa.types, column.sql_type if source == dialect else column.generic_type, None
    )
    if not (inspect.isclass(kind) and issubclass(kind, sa.types.TypeEngine)):
        kind = sa.types.NullType
    if kind is sa.types.NullType or (source != dialect and kind is sa.ARRAY):
        return sa.BLOB() if source == dialect == "sqlite" else sa.Text()  # BLOB converts nothing
    # SQLAlchemy writes sizes into a statement as they are, and these may come from a saved file.
    arguments: dict[str, Any] = {
        k: int(v) if k in _SIZES else v for k, v in column.arguments.items()
    }
    if "enums" in arguments:
        return sa.Enum(*arguments["enums"], name=arguments.get("name"), create_constraint=True)
    if "item_type" in arguments:
        arguments["item_type"] = _type(arguments["item_type"], source, dialect)
    accepted = sa.util.get_cls_kwargs(kind)
    return kind(**{name: value for name, value in arguments.items() if name in accepted})


def _foreign_key(link: Link, tables: Mapping[str, sa.Table]) -> sa.ForeignKeyConstraint:
    child, parent = tables[link.child], tables[link.parent]
    on_delete, on_update = (x if x in _ACTIONS else None for x in (link.on_delete, link.on_update))
    constraint = sa.ForeignKeyConstraint(
        [child.c[str(name)] for name in link.columns],
        [parent.c[str(name)] for name in link.parent_columns],
        ondelete=on_delete,
        onupdate=on_update,
    )
    child.append_constraint(constraint)
    return constraint


def _insert(
    connection: sa.Connection,
    table: str,
    frame: pd.DataFrame,
    declared: Mapping[Hashable, ColumnDefinition],
) -> None:
    """Bind the cells without SQLAlchemy's types, so that the database itself reads them."""
    marks = [f"c{at}" for at in range(frame.shape[1])]
    while set(marks) & set(map(str, frame)):
        marks = [f"_{mark}" for mark in marks]
    columns = [_bare(name) for name in frame]
    values: dict[Any, Any] = dict(zip(columns, map(sa.bindparam, marks), strict=True))
    insert = sa.table(_name(table), *columns).insert().values(values)
    for start in range(0, len(frame), _BATCH):
        batch = frame.iloc[start : start + _BATCH]
        cells = [
            driver_values(x, declared[name], connection.dialect.name) for name, x in batch.items()
        ]
        connection.execute(
            insert, [dict(zip(marks, row, strict=True)) for row in zip(*cells, strict=True)]
        )


def _name(name: Hashable) -> sa.quoted_name:
    return sa.quoted_name(str(name), quote=True)


def _bare(name: Hashable) -> sa.ColumnClause[Any]:
    return sa.column(_name(name))
