"""`qtabq synthesize` and `qtabq sample`, and the conditions on the rows that they write."""

import argparse
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qtabq
from qtabq.cli.options import (
    WRITABLE,
    add_column_types,
    add_input,
    check_distinct,
    check_outputs,
    column_types,
    count,
    read_input,
    reading_options,
    select,
)
from qtabq.cli.privacy import (
    add_privacy,
    check_reading,
    privacy_settings,
    public_columns,
    read_privately,
)

if TYPE_CHECKING:
    import pandas as pd

    from qtabq.synthesis import Synthesizer
    from qtabq.table import Schema


def add_conditions(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument_group(
        "conditions, where '' stands for a missing value"
    ).add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    option("--where", nargs="+", metavar=("NAME", "VALUE"), help="allow only these values", **many)
    option(
        "--between",
        nargs=3,
        metavar=("NAME", "LOW", "HIGH"),
        help="allow a range, with both ends; '' leaves an end open",
        **many,
    )
    option("--shares", nargs="+", metavar=("NAME", "VALUE=SHARE"), help="set their shares", **many)
    option("--conditions", type=Path, metavar="FILE", help="write a row for each row of this file")


def conditioned_columns(args: argparse.Namespace) -> list[str]:
    """Return the columns that the options name, and refuse options that contradict each other."""
    given = [*args.where, *args.between, *args.shares]
    names = [name for name, *_ in given]
    if args.conditions and (names or args.rows is not None):
        raise ValueError(
            "--conditions gives a row for each of the file's, so it takes no -n, "
            "--where, --between or --shares."
        )
    for name, *values in given:
        if not values or names.count(name) > 1:
            raise ValueError(f"Give {name!r} one condition, as in --where {name} VALUE.")
    for name, *pairs in args.shares:
        for pair in pairs:
            _share(name, pair)
    return names


def read_conditions_file(args: argparse.Namespace, **reading: Any) -> Any:
    """Return the table of `--conditions` and its cells as text, or None."""
    from qtabq.table.files import read_table_and_cells

    return args.conditions and read_table_and_cells(args.conditions, **reading)


def conditions_for(schema: "Schema", args: argparse.Namespace, file: Any) -> Any:
    """Return what `sample` takes. Text becomes the label that is spelt so."""
    if file:
        return _table(schema, *file)
    found: dict[str, Any] = {}
    for name, *texts in args.where:
        values = [_value(schema, name, text) for text in texts]
        found[name] = values if len(values) > 1 else values[0]
    for name, *ends in args.between:
        found[name] = tuple(_value(schema, name, text) for text in ends)
    for name, *pairs in args.shares:
        shares = (_share(name, pair) for pair in pairs)
        found[name] = {_value(schema, name, text): share for text, share in shares}
    return {_name(schema, name): wanted for name, wanted in found.items()} or None


def _table(schema: "Schema", table: "pd.DataFrame", texts: "pd.DataFrame") -> "pd.DataFrame":
    """A few rows may make labels such as 3.10 look like numbers, so their text counts."""
    for name, column in schema.visible.items():
        if column.kind == "categorical" and name in table:
            labels = {text: _label(column, str(text)) for text in texts[name].dropna().unique()}
            spelt = texts[name].astype(object).map(labels)
            table[name] = table[name].astype(object).where(spelt.isna(), spelt)
    return table


def _name(schema: "Schema", text: str) -> Any:
    return next((name for name in schema.visible if str(name) == text), text)


def _value(schema: "Schema", name: str, text: str) -> Any:
    label = _label(schema.by_name.get(_name(schema, name)), text)
    return (text or None) if label is None else label


def _label(column: Any, text: str) -> Any:
    labels = [label for label in getattr(column, "labels", ()) if label is not None]
    flags = {str(label).lower(): label for label in labels if isinstance(label, bool)}
    return next((label for label in labels if str(label) == text), flags.get(text.lower()))


def _share(name: str, pair: str) -> tuple[str, float]:
    text, sign, share = pair.rpartition("=")
    try:
        return text, float(share if sign else "")
    except ValueError:
        raise ValueError(
            f"--shares takes VALUE=SHARE, as in --shares {name} yes=0.3 no=0.7; got {pair!r}."
        ) from None


def synthesize_options(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    option = parser.add_argument
    option("-o", "--output", type=Path, required=True, help=WRITABLE)
    option("-n", "--rows", type=count, help="how many (default: as many as the input has)")
    option("--model", choices=["grown", "layered", "qgan"], default="grown")
    option("--max-qubits", type=int, help="a bound on the grown circuit")
    add_column_types(parser)
    add_subject(parser)
    option(
        "--ordering",
        nargs=2,
        action="append",
        default=[],
        metavar=("LOWER", "UPPER"),
        help="a rule: LOWER <= UPPER",
    )
    option(
        "--sum",
        nargs="+",
        action="append",
        default=[],
        metavar=("TOTAL", "TERM"),
        help="a rule: TOTAL is the sum of the terms",
    )
    option("--report", action="store_true", help="print how close the rows are to the input")
    option(
        "--target",
        metavar="NAME",
        help="the column that matters most; implies --report, unless --epsilon is given",
    )
    add_privacy(parser)
    add_conditions(parser)


def synthesize(args: argparse.Namespace) -> None:
    """Learn a table and write synthetic rows."""
    check_distinct([args.conditions], [args.output, args.save])
    privacy = privacy_settings(args)
    named = [*conditioned_columns(args), *filter(None, [args.target])]
    table, file = (
        select(read_input(args) if args.epsilon is None else read_privately(args), args.columns),
        read_conditions_file(args, **reading_options(args)),
    )
    select(table, [*named, *(file[0] if file else ())])
    rules = [qtabq.Ordering(*pair) for pair in args.ordering]
    settings: dict[str, Any] = {
        "columns": column_types(args) | public_columns(args),
        "rules": [*rules, *(qtabq.Sum(total, terms) for total, *terms in args.sum)],
        "subject": args.subject,
        "random_state": args.seed,
        "progress": sys.stderr.isatty(),
    }
    model: Synthesizer
    if args.model != "qgan":
        model = qtabq.QuantumSynthesizer(
            ansatz=args.model, max_qubits=args.max_qubits, target=args.target, **settings, **privacy
        )
    elif args.max_qubits is None:
        model = qtabq.TabularQGAN(**settings)
    else:
        raise ValueError("--max-qubits does not apply to --model qgan. Select fewer --columns.")
    from qtabq.privacy import SmallBudgetWarning

    warnings.simplefilter("ignore", SmallBudgetWarning)  # `privacy_` is printed, and says the same
    model.fit(table)
    if model.privacy_ is not None:
        check_reading(model.schema_, args)
    if args.save:
        model.save(args.save)
    rows = _write_sample(model, args, file, like=table)
    if model.privacy_ is not None:
        print(model.privacy_)
    elif args.report or args.target:
        print(qtabq.evaluate(table, rows, target=args.target, model=model))


def sample_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("input", type=Path, metavar="MODEL", help="a file from --save")
    option("-o", "--output", type=Path, required=True, help=WRITABLE)
    option("-n", "--rows", type=count, help="how many (default: as many as the model learnt from)")
    option("--seed", type=count, help="for a repeatable result")
    add_conditions(parser)


def sample(args: argparse.Namespace) -> None:
    """Write more rows from a saved model."""
    check_outputs(args)
    check_distinct([args.conditions], [args.output])
    conditioned_columns(args)
    _write_sample(load_synthesizer(args.input), args, read_conditions_file(args))


def add_subject(parser: argparse.ArgumentParser) -> None:
    option = parser.add_mutually_exclusive_group().add_argument
    option("--subject", nargs="+", metavar="NAME", help="whose row it is (default: detect)")
    option("--no-subject", dest="subject", action="store_const", const=False, help="each row's own")


def load_synthesizer(path: Path) -> Any:
    if not hasattr(model := qtabq.load(path), "sample"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which samples no rows.")
    return model


def _write_sample(
    model: "Synthesizer", args: argparse.Namespace, file: Any, like: "pd.DataFrame | None" = None
) -> "pd.DataFrame":
    conditions = conditions_for(model.schema_, args, file)
    rows = model.sample(args.rows, conditions=conditions, random_state=args.seed)
    if like is not None:
        rows.attrs |= like.attrs  # the codes of value labels
    qtabq.write_table(rows, args.output)
    print(f"Wrote {len(rows):,} rows from {model.ansatz_.num_qubits} qubits to {args.output}")
    return rows
