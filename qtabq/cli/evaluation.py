"""`qtabq split`, `qtabq evaluate` and `qtabq audit`."""

import argparse
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qtabq
from qtabq.cli import databases
from qtabq.cli.options import (
    READABLE,
    add_reading,
    add_subject,
    check_distinct,
    count,
    load_synthesizer,
    place,
    reading_options,
    select,
)

if TYPE_CHECKING:
    import pandas as pd

    from qtabq.display.report import BaseReport

LEAK_FOUND = 3  # the exit code: 1 is for errors, and argparse has 2


def split_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("input", type=place, help=READABLE)
    option("train", type=place, help="where to write the training rows")
    option("holdout", type=place, help="where to write the held-out rows")
    option("--share", type=float, default=0.25, help="of the subjects to hold out (default: 0.25)")
    _add_shared(parser)


def split(args: argparse.Namespace) -> None:
    """Split a table at random into training and held-out rows, by subject."""
    from qtabq.table.files import check_destination, is_text, read_table_and_cells

    if databases.takes_database(args, args.input):
        databases.split(args)
        return
    outputs = [args.train, args.holdout]
    check_distinct([args.input], outputs)
    for path in outputs:
        check_destination(path)
    table, cells = read_table_and_cells(args.input, **reading_options(args))
    parts = qtabq.split_holdout(table, args.share, subject=args.subject, random_state=args.seed)
    for path, part in zip(outputs, parts, strict=True):
        qtabq.write_table(cells.loc[part.index] if is_text(path) else part, path)
        print(f"Wrote {len(part):,} rows to {path}")


def evaluate_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("real", type=place, help="the rows that the generator learnt from")
    option("synthetic", type=place, help="its rows")
    option("--holdout", type=place, metavar="FILE", help="real rows that it never saw")
    option("--target", metavar="NAME", help="a column to predict, and to regress on the others")
    option("--model", type=Path, help="the saved model, for its bins and its identifiers")
    _add_report(parser)


def evaluate(args: argparse.Namespace) -> None:
    """Report how close synthetic rows are to real ones."""
    if databases.takes_database(args, args.real):
        _show(databases.evaluate(args), args.output)
        return
    check_distinct([args.real, args.synthetic, args.holdout, args.model], [args.output])
    real = _read(args.real, args)
    report = qtabq.evaluate(
        real,
        _read(args.synthetic, args, like=real, synthetic=True),
        target=args.target,
        holdout=args.holdout and _read(args.holdout, args, like=real),
        subject=args.subject,
        time=args.time,
        model=args.model and load_synthesizer(args.model),
        random_state=args.seed,
    )
    _show(report, args.output)


def audit_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("model", type=place, help="a saved model, or a file of any generator's rows")
    option("train", type=place, help="the rows that the generator learnt from")
    option("holdout", type=place, help="the rows of other subjects, as from qtabq split")
    option("-n", "--rows", type=count, help="how many to sample from a model")
    option("--alpha", type=float, default=0.01, help="the false-alarm rate (default: 0.01)")
    _add_report(parser)


def audit(args: argparse.Namespace) -> int:
    """Attack a model or its rows, and exit with code 3 if they leak."""
    is_database = databases.takes_database(args, args.train)
    report = databases.audit(args) if is_database else _audit_table(args)
    _show(report, args.output)
    return 0 if report.passed else LEAK_FOUND


def _audit_table(args: argparse.Namespace) -> Any:
    from qtabq.table.files import is_text

    check_distinct([args.model, args.train, args.holdout], [args.output])
    train = _read(args.train, args)
    return qtabq.audit(
        load_synthesizer(args.model)
        if is_text(args.model) and zipfile.is_zipfile(args.model)  # a workbook is a zip file too
        else _read(args.model, args, like=train, synthetic=True),
        train,
        _read(args.holdout, args, like=train),
        subject=args.subject,
        time=args.time,
        n=args.rows,
        alpha=args.alpha,
        random_state=args.seed,
    )


def _add_report(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("-o", "--output", type=Path, metavar="HTML", help="write the report and its plots here")
    option("--columns", nargs="+", metavar="NAME", help="use only these")
    option("--time", metavar="NAME", help="what orders a subject's rows (default: their order)")
    _add_shared(parser)


def _add_shared(parser: argparse.ArgumentParser) -> None:
    add_subject(parser)
    parser.add_argument("--seed", type=count, default=0, help="default: 0")
    add_reading(parser)
    databases.add_options(parser)


def _read(
    path: Path,
    args: argparse.Namespace,
    *,
    like: "pd.DataFrame | None" = None,
    synthetic: bool = False,
) -> "pd.DataFrame":
    """Read a file. The reading options describe the real files, but for the order of dates."""
    from qtabq.table.files import read_table_and_cells

    options = {"dayfirst": args.dayfirst} if synthetic else reading_options(args)
    table, cells = read_table_and_cells(path, **options)
    # Labels such as 1, 2 and 3+ must stay text in a file that happens to lack the last.
    for name in [] if like is None else like.select_dtypes(["object", "string"]):
        if name in table and table[name].dtype.kind != "O":
            table[name] = cells[name].where(table[name].notna())
    return select(table, args.columns)


def _show(report: "BaseReport", path: Path | None) -> None:
    print(report)
    if path:
        report.to_html(path)
