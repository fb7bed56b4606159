"""`qtabq synthesize` and `qtabq sample`."""

import argparse
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qtabq
from qtabq.cli import databases
from qtabq.cli.conditions import (
    add_conditions,
    conditioned_columns,
    conditions_for,
    read_conditions_file,
)
from qtabq.cli.options import (
    WRITABLE,
    add_column_types,
    add_input,
    add_subject,
    check_distinct,
    check_outputs,
    column_types,
    count,
    load_synthesizer,
    place,
    read_input,
    reading_options,
    select,
)
from qtabq.cli.privacy import (
    add_privacy,
    check_privacy,
    check_reading,
    public_columns,
    read_privately,
    show_guarantee,
)
from qtabq.cli.rules import add_rules, declared_rules

if TYPE_CHECKING:
    import pandas as pd

_NOT_FOR = {
    "grown": ("time",),
    "layered": ("time",),
    "qgan": ("time", "max_qubits", "weights"),
    "sequence": ("weights", "max_subject_rows"),
}


def synthesize_options(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    option = parser.add_argument
    option("-o", "--output", type=place, required=True, help=f"{WRITABLE}, or a database")
    option("-n", "--rows", type=count, help="how many, or subjects (default: as the input has)")
    option("--model", choices=["grown", "layered", "qgan", "sequence"], help="(default: grown)")
    option("--time", metavar="NAME", help="what orders a subject's rows; implies --model sequence")
    option("--max-qubits", type=int, help="a bound on the grown circuit")
    option("--weights", metavar="NAME", help="a column of row weights, which is not written")
    add_column_types(parser)
    add_subject(parser)
    option("--report", action="store_true", help="print how close the rows are to the input")
    option(
        "--target",
        metavar="NAME",
        help="the column that matters most; implies --report, but for --epsilon and --weights",
    )
    add_rules(parser)
    add_privacy(parser)
    option = databases.add_options(parser, writes=True)
    option("--reference", nargs="+", metavar="TABLE", help="public tables to keep as they are")
    add_conditions(parser)


def synthesize(args: argparse.Namespace) -> None:
    """Learn a table or a database, and write a synthetic one."""
    if databases.takes_database(args, args.input):
        databases.synthesize(args)
        return
    check_distinct([args.conditions], [args.output, args.save])
    args.model = args.model or ("grown" if args.time is None else "sequence")
    check_privacy(args)
    named = [*conditioned_columns(args), *filter(None, [args.target])]
    model = _synthesizer(args)
    table = read_input(args) if args.epsilon is None else read_privately(args)
    weights = {} if args.weights is None else {"sample_weight": _weights(table, args)}
    table = select(table.drop(columns=args.weights or []), args.columns)
    file = read_conditions_file(args, **reading_options(args))
    select(table, [*named, *(file[0] if file else ())])
    # `privacy_` is printed, and says the same.
    warnings.simplefilter("ignore", qtabq.SmallBudgetWarning)
    model.fit(table, **weights)
    if model.privacy_ is not None:
        check_reading(model.schema_, args)
    if args.save:
        model.save(args.save)
    rows = _write_sample(model, args, file, like=table)
    if model.privacy_ is not None:
        show_guarantee(model, args)
    elif args.report or (args.target and not weights):
        print(qtabq.evaluate(table, rows, target=args.target, model=model))


def _synthesizer(args: argparse.Namespace) -> Any:
    settings: dict[str, Any] = {
        "columns": column_types(args) | public_columns(args),
        "rules": declared_rules(args),
        "subject": args.subject,
        "private": args.private is None,
        "random_state": args.seed,
    }
    for name in _NOT_FOR[args.model]:
        if getattr(args, name) is not None:
            flag = name.replace("_", "-")
            raise ValueError(f"--{flag} does not apply to --model {args.model}. Leave one out.")
    if args.model == "qgan":
        return qtabq.TabularQGAN(**settings)
    settings |= {"epsilon": args.epsilon, "delta": args.delta, "max_qubits": args.max_qubits}
    if args.model == "sequence":
        if not args.subject:
            raise ValueError("Histories need --subject, the columns that tell whose row it is.")
        return qtabq.SequenceSynthesizer(time=args.time, **settings)
    if args.model == "grown" or args.epsilon is not None:  # else it serves only the report
        settings["target"] = args.target
    return qtabq.QuantumSynthesizer(
        ansatz=args.model, max_subject_rows=args.max_subject_rows, **settings
    )


def _weights(table: "pd.DataFrame", args: argparse.Namespace) -> "pd.Series":
    if args.report:
        raise ValueError(
            "--report compares with the unweighted rows, which weighted ones should not match. "
            "Leave out --report or --weights."
        )
    if args.weights in (args.columns or ()):
        raise ValueError(f"{args.weights!r} holds the weights, so leave it out of --columns.")
    return select(table, [args.weights])[args.weights]


def sample_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("input", type=Path, metavar="MODEL", help="a file from --save")
    option("-o", "--output", type=place, required=True, help=f"{WRITABLE}, or a database")
    option("-n", "--rows", type=count, help="how many, or subjects (default: as it learnt from)")
    option("--seed", type=count, help="for a repeatable result")
    add_conditions(parser)
    databases.add_options(parser, reads=False, writes=True)


def sample(args: argparse.Namespace) -> None:
    """Write more rows from a saved model."""
    model = load_synthesizer(args.input)
    if databases.takes_database(args, None if hasattr(model, "tables_") else args.input):
        databases.write_sample(model, args)
        return
    check_outputs(args)
    check_distinct([args.conditions], [args.output])
    conditioned_columns(args)
    _write_sample(model, args, read_conditions_file(args))


def _write_sample(
    model: Any, args: argparse.Namespace, file: Any, like: "pd.DataFrame | None" = None
) -> "pd.DataFrame":
    conditions = conditions_for(model.schema_, args, file)
    rows = model.sample(args.rows, conditions=conditions, random_state=args.seed)
    if like is not None:
        rows.attrs |= like.attrs  # the codes of value labels
    qtabq.write_table(rows, args.output)
    if hasattr(model, "n_subjects_"):
        source = f"of {rows.groupby(model.subject).ngroups:,} subjects"
    else:
        source = f"from {model.ansatz_.num_qubits} qubits"
    print(f"Wrote {len(rows):,} rows {source} to {args.output}")
    return rows
