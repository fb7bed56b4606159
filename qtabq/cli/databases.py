"""What the commands do when their input is a database: a SQLite file, a URL or a folder."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qtabq
from qtabq.cli.options import READING, check_distinct, column_types, load_synthesizer
from qtabq.cli.privacy import check_privacy, public_columns, show_guarantee

if TYPE_CHECKING:
    from qtabq.database import Database

_FOR_DATABASES = ("tables", "key", "link", "metadata", "reference", "scale", "fake", "replace")
_FOR_BOTH = (
    "command input output real synthetic train holdout model save seed subject share alpha report "
    "epsilon delta max_qubits numeric categorical identifier bounds labels"
)


def add_options(
    parser: argparse.ArgumentParser, *, writes: bool = False, reads: bool = True
) -> Any:
    option = parser.add_argument_group(
        "databases: a SQLite file, a URL or a folder of files"
    ).add_argument
    if reads:
        option("--tables", nargs="+", metavar="TABLE", help="use only these")
        option(
            "--key", nargs="+", action="append", metavar=("TABLE", "COLUMN"), help="its primary key"
        )
        option(
            "--link",
            nargs="+",
            action="append",
            metavar=("TABLE", "COLUMN... PARENT"),
            help="a foreign key",
        )
        option("--metadata", type=Path, metavar="JSON", help="SDV's file of keys and links")
    if writes:
        option("--scale", type=float, help="the copy's size against the real one (default: 1)")
        option("--fake", action="store_true", help="make names and addresses look real")
        option("--replace", action="store_true", help="replace tables of the same names")
    return option


def takes_database(args: argparse.Namespace, source: str | None) -> bool:
    """Say whether `source` is a database, or None for a model of one. Refuse the other options."""
    from qtabq.database import is_database

    found = source is None or is_database(source)
    allowed = {*_FOR_DATABASES, *_FOR_BOTH.split(), *READING}
    for name, value in vars(args).items():
        is_given = value not in (None, []) and value is not False
        if is_given and (name not in allowed if found else name in _FOR_DATABASES):
            kind = "one table, and not for a database" if found else "a database"
            raise ValueError(f"--{name.replace('_', '-')} is for {kind}. Leave it out.")
    return found


def read(source: str, args: argparse.Namespace) -> "Database":
    if any(len(words) < 3 for words in args.link or ()):
        raise ValueError("--link takes TABLE COLUMN PARENT, as in --link orders buyer customers.")
    reading = {name: getattr(args, name) for name in READING}
    return qtabq.read_database(
        source,
        tables=args.tables,
        keys=args.key and {table: columns for table, *columns in args.key},
        links=args.link and {(table, tuple(names)): parent for table, *names, parent in args.link},
        metadata=args.metadata,
        infer=getattr(args, "epsilon", None) is None,
        **{name: x for name, x in reading.items() if x != READING[name].get("default")},  # type: ignore[attr-defined]
    )


def read_like(source: str, real: "Database") -> "Database":
    """Read a copy or a part of a database, which takes the real one's keys."""
    return qtabq.read_database(source, tables=list(real), keys=dict.fromkeys(real), links={})


def synthesize(args: argparse.Namespace) -> None:
    if args.model not in (None, "grown") or args.subject is False:
        raise ValueError("A database takes no --model or --no-subject. Leave it out.")
    _check_apart(args.input, args.output)
    _check_file(args.save, args.input, args.output)
    check_privacy(args)
    real = read(args.input, args)
    _check_output(real, args.output, args.replace)
    columns: dict[str, Any] = {}
    for name, spec in (column_types(args) | public_columns(args)).items():
        table = max((x for x in real if name.startswith(f"{x}.")), key=len, default=None)
        if table is None:
            raise ValueError(f"Write a database's column as TABLE.COLUMN; got {name!r}.")
        columns.setdefault(table, {})[name[len(table) + 1 :]] = spec
    names = ("reference", "subject", "epsilon", "delta", "max_qubits")
    settings = {name: getattr(args, name) for name in names}
    model = qtabq.RelationalSynthesizer(
        columns=columns, private=args.private is None, random_state=args.seed, **settings
    ).fit(real)
    if args.save:
        model.save(args.save)
    print(model.tables_.to_string(), *model.rules_, sep="\n")
    copy = write_sample(model, args)
    if model.privacy_ is not None:
        show_guarantee(model, args)
    elif args.report:
        print(qtabq.evaluate(real, copy))


def write_sample(model: Any, args: argparse.Namespace) -> "Database":
    shown = _check_output(model.model_.tables, args.output, args.replace)
    scale = 1.0 if args.scale is None else args.scale
    copy = model.sample(scale, fake=args.fake, random_state=args.seed)
    qtabq.write_database(copy, args.output, replace=args.replace)
    _say_written(copy, shown)
    return copy


def split(args: argparse.Namespace) -> None:
    _check_apart(args.train, args.holdout)
    real, outputs = read(args.input, args), (args.train, args.holdout)
    shown = [_check_output(real, output, False) for output in outputs]
    parts = qtabq.split_holdout(real, args.share, subject=args.subject, random_state=args.seed)
    for part, output, name in zip(parts, outputs, shown, strict=True):
        qtabq.write_database(part, output)
        _say_written(part, name)


def evaluate(args: argparse.Namespace) -> Any:
    _check_file(args.output, args.real, args.synthetic, args.holdout)
    real = read(args.real, args)
    holdout = args.holdout and read_like(args.holdout, real)
    return qtabq.evaluate(
        real, read_like(args.synthetic, real), holdout=holdout, random_state=args.seed
    )


def audit(args: argparse.Namespace) -> Any:
    from qtabq.database import is_database

    _check_file(args.output, args.model, args.train, args.holdout)
    train = read(args.train, args)
    model = (
        read_like(args.model, train) if is_database(args.model) else load_synthesizer(args.model)
    )
    holdout = read_like(args.holdout, train)
    return qtabq.audit(
        model, train, holdout, subject=args.subject, alpha=args.alpha, random_state=args.seed
    )


def _say_written(database: "Database", place: str) -> None:
    rows, tables = sum(map(len, database.tables.values())), len(database.tables)
    print(f"Wrote {rows:,} rows in {tables} {'table' if tables == 1 else 'tables'} to {place}")


def _check_output(tables: Any, output: str, replace: bool) -> str:
    from qtabq.database.sources import check_destination

    return check_destination(list(tables), output, replace)


def _check_apart(first: str, second: str) -> None:
    from qtabq.database.sources import are_the_same

    if are_the_same(first, second):
        raise ValueError("A database is named twice, and would be overwritten. Name another.")


def _check_file(file: Path | None, *places: Path | str | None) -> None:
    check_distinct([place for place in places if isinstance(place, Path)], [file])
    for place in filter(None, places) if file else ():
        _check_apart(str(file), str(place))
