"""The `qtabq` command: a thin layer over the API, which it imports only when it runs."""

import argparse
import re
import shlex
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qtabq

if TYPE_CHECKING:
    import pandas as pd

_READING = {
    "separator": {"help": "the character between cells"},
    "decimal": {"choices": [".", ","], "help": "the decimal mark"},
    "encoding": {"default": "utf-8", "help": "of the text, such as cp1252 (default: utf-8)"},
    "dayfirst": {"action": argparse.BooleanOptionalAction, "help": "01/02/2024 is in February"},
    "header_line": {"type": int, "help": "the line that names the columns; 0 for none"},
}


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"note: {message}", file=sys.stderr)
        try:
            args.command(args)
        except (OSError, RuntimeError, ValueError) as error:
            print(f"qtabq: {_with_flags(str(error))}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
    return 0


def _with_flags(message: str) -> str:
    """Spell the reading options that an error suggests as they are typed here."""
    if not message.startswith("Cannot read"):
        return message
    message = message.replace("dayfirst=True", "--dayfirst")
    message = message.replace("dayfirst=False", "--no-dayfirst")
    flag = rf"\b({'|'.join(_READING)})=(\S?)"
    return re.sub(flag, lambda m: f"--{m[1].replace('_', '-')} {m[2]}".strip(), message)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number of 0 or more; got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="qtabq", description=qtabq.__doc__)
    parser.add_argument("--version", action="version", version=qtabq.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Any, *, reads: bool) -> Any:
        sub = commands.add_parser(
            command.__name__, help=command.__doc__, description=command.__doc__
        )
        sub.set_defaults(command=command)
        if reads:
            sub.add_argument("input", type=Path, help="a CSV, TSV or Parquet file")
            sub.add_argument("--columns", nargs="+", metavar="NAME", help="use only these")
            sub.add_argument("--save", type=Path, metavar="MODEL", help="keep the model here")
            sub.add_argument("--seed", type=int, help="for a repeatable result")
            group = sub.add_argument_group("reading, where the file leaves doubt")
            for name, options in _READING.items():
                group.add_argument(f"--{name.replace('_', '-')}", **options)  # type: ignore[arg-type]
        return sub.add_argument

    option = add(synthesize, reads=True)
    option("-o", "--output", type=Path, required=True, help="a CSV, TSV or Parquet file")
    option("-n", "--rows", type=_count, help="how many (default: as many as the input has)")
    option("--model", choices=["grown", "layered", "qgan"], default="grown")
    option("--max-qubits", type=int, help="a bound on the grown circuit")
    for kind in ("numeric", "categorical", "identifier"):
        option(f"--{kind}", nargs="+", default=[], metavar="NAME", help=f"columns that are {kind}")
    option("--report", action="store_true", help="print how close the rows are to the input")
    option("--target", metavar="NAME", help="the column to predict in that report")

    option = add(sample, reads=False)
    option("input", type=Path, metavar="MODEL", help="a file from --save")
    option("-o", "--output", type=Path, required=True, help="a CSV, TSV or Parquet file")
    option("-n", "--rows", type=_count, required=True, help="how many")
    option("--seed", type=int, help="for a repeatable result")

    option = add(cluster, reads=True)
    option("-k", "--clusters", type=int, required=True, help="how many")
    option("-o", "--output", type=Path, help="write the input with a cluster column")
    option("--feature-map", choices=["angle", "amplitude", "hybrid"], default="angle")
    option("--distance", choices=["bures", "trace", "weighted"], default="bures")
    option("--truth", metavar="NAME", help="a column of known classes, for the Rand index")
    option("--plot", type=Path, help="draw the clusters into this image file")

    option = add(jobs, reads=False)
    option("run", nargs="?", help="a run's name (default: all runs)")
    option("--refresh", action="store_true", help="ask IBM for the current status")
    option("--cancel", nargs="*", metavar="JOB", help="these jobs, or all that are unfinished")
    return parser


def synthesize(args: argparse.Namespace) -> None:
    """Learn a table and write synthetic rows."""
    table = _select(_read(args), args.columns)
    if args.target:
        _select(table, [args.target])
    kinds = {
        "numeric": qtabq.Numeric,
        "categorical": qtabq.Categorical,
        "identifier": qtabq.Identifier,
    }
    columns = {name: spec() for kind, spec in kinds.items() for name in getattr(args, kind)}
    settings = {"columns": columns, "random_state": args.seed, "progress": sys.stderr.isatty()}
    if args.model != "qgan":
        model = qtabq.QuantumSynthesizer(ansatz=args.model, max_qubits=args.max_qubits, **settings)
    elif args.max_qubits is None:
        model = qtabq.TabularQGAN(**settings)
    else:
        raise ValueError("--max-qubits does not apply to --model qgan. Select fewer --columns.")
    model.fit(table)
    if args.save:
        model.save(args.save)
    rows = _write_sample(model, len(table) if args.rows is None else args.rows, args)
    if args.report or args.target:
        print(qtabq.evaluate(table, rows, target=args.target, model=model))


def sample(args: argparse.Namespace) -> None:
    """Write more rows from a saved model."""
    _check_outputs(args)
    model = qtabq.load(args.input)
    if not hasattr(model, "sample"):
        raise ValueError(f"{args.input} holds a {type(model).__name__}, which samples no rows.")
    _write_sample(model, args.rows, args)


def cluster(args: argparse.Namespace) -> None:
    """Cluster a table's rows with quantum k-means."""
    table = _read(args)
    names = args.columns or [name for name in table if name != args.truth]
    whole = _whole_rows(_select(table, names))
    truth = _select(table, [args.truth])[args.truth][whole.index] if args.truth else None
    model = qtabq.QuantumKMeans(
        args.clusters, encoding=args.feature_map, distance=args.distance, random_state=args.seed
    ).fit(whole)
    report = qtabq.cluster_report(model, whole, truth, labels=model.labels_)
    print(report)
    if args.output:
        name = "cluster"
        while name in table:
            name += "_"
        labels = whole.assign(**{name: model.labels_})[name].astype("Int64")
        qtabq.write_table(table.assign(**{name: labels}), args.output)
    if args.save:
        model.save(args.save)
    if args.plot:
        report.plot().savefig(args.plot)


def jobs(args: argparse.Namespace) -> None:
    """List or cancel the jobs sent to IBM."""
    if args.cancel is not None:
        if args.run is None:
            raise ValueError("Name the run to cancel in: qtabq jobs RUN --cancel [JOB ...]")
        print(
            "Cancelled:", ", ".join(qtabq.cancel_jobs(args.run, args.cancel or None)) or "nothing"
        )
    listing = qtabq.list_jobs(args.run, refresh=args.refresh)
    print(listing.to_string(index=False) if len(listing) else "No jobs.")


def _read(args: argparse.Namespace) -> "pd.DataFrame":
    _check_outputs(args)
    return qtabq.read_table(args.input, **{name: getattr(args, name) for name in _READING})


def _select(table: "pd.DataFrame", names: list[str] | None) -> "pd.DataFrame":
    from qtabq.table.checks import split_columns

    split_columns(table, names)
    return table[names] if names else table


def _whole_rows(features: "pd.DataFrame") -> "pd.DataFrame":
    """Return the rows that can be clustered: a shell has no `dropna` to do that first."""
    from qtabq.clustering.inputs import refuse_text

    numeric = shlex.join(map(str, features.select_dtypes(["number", "bool"]))) or "NAME ..."
    refuse_text(features, cure=f"Mend these, or name the columns to use: --columns {numeric}")
    if len(whole := features.dropna()) < len(features):
        names = list(features.columns[features.isna().any()])
        gaps = f"{len(features) - len(whole):,} rows have gaps in {names}"
        if whole.empty:
            raise ValueError(f"All {gaps}. Name others with --columns.")
        warnings.warn(f"{gaps}, and get no cluster.", stacklevel=1)
    return whole


def _check_outputs(args: argparse.Namespace) -> None:
    """Find a bad path before the work, and never write over the input."""
    from qtabq.table.files import check_destination

    if args.output:
        check_destination(args.output)
    taken = [args.input.resolve()]
    for path in filter(None, (getattr(args, name, None) for name in ("output", "save", "plot"))):
        if path.resolve() in taken or (path.exists() and path.samefile(args.input)):
            raise ValueError(f"{path} is named twice, and would be overwritten. Name another file.")
        if not path.resolve().parent.is_dir():
            raise FileNotFoundError(f"Cannot write {path}: create the folder {path.parent} first.")
        taken.append(path.resolve())


def _write_sample(model: Any, count: int, args: argparse.Namespace) -> "pd.DataFrame":
    rows = model.sample(count, random_state=args.seed)
    qtabq.write_table(rows, args.output)
    print(f"Wrote {count:,} rows from {model.ansatz_.num_qubits} qubits to {args.output}")
    return rows
