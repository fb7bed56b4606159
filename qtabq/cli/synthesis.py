"""`qtabq synthesize` and `qtabq sample`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qtabq
from qtabq.cli.options import add_input, check_outputs, count, read_input, select

if TYPE_CHECKING:
    import pandas as pd


def synthesize_options(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    option = parser.add_argument
    option("-o", "--output", type=Path, required=True, help="a CSV, TSV or Parquet file")
    option("-n", "--rows", type=count, help="how many (default: as many as the input has)")
    option("--model", choices=["grown", "layered", "qgan"], default="grown")
    option("--max-qubits", type=int, help="a bound on the grown circuit")
    for kind in ("numeric", "categorical", "identifier"):
        option(f"--{kind}", nargs="+", default=[], metavar="NAME", help=f"columns that are {kind}")
    option("--report", action="store_true", help="print how close the rows are to the input")
    option("--target", metavar="NAME", help="the column to predict in that report")


def synthesize(args: argparse.Namespace) -> None:
    """Learn a table and write synthetic rows."""
    table = select(read_input(args), args.columns)
    if args.target:
        select(table, [args.target])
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


def sample_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("input", type=Path, metavar="MODEL", help="a file from --save")
    option("-o", "--output", type=Path, required=True, help="a CSV, TSV or Parquet file")
    option("-n", "--rows", type=count, required=True, help="how many")
    option("--seed", type=int, help="for a repeatable result")


def sample(args: argparse.Namespace) -> None:
    """Write more rows from a saved model."""
    check_outputs(args)
    model = qtabq.load(args.input)
    if not hasattr(model, "sample"):
        raise ValueError(f"{args.input} holds a {type(model).__name__}, which samples no rows.")
    _write_sample(model, args.rows, args)


def _write_sample(model: Any, n: int, args: argparse.Namespace) -> "pd.DataFrame":
    rows = model.sample(n, random_state=args.seed)
    qtabq.write_table(rows, args.output)
    print(f"Wrote {n:,} rows from {model.ansatz_.num_qubits} qubits to {args.output}")
    return rows
