"""The options of `qtabq synthesize` for differential privacy."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qtabq
from qtabq.cli.options import check_outputs, reading_options, with_flags

if TYPE_CHECKING:
    import pandas as pd

    from qtabq.table import Schema


def add_privacy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-private",
        dest="private",
        action="store_const",
        const=False,
        help="keep rare values and outliers, where nothing needs protection",
    )
    option = parser.add_argument_group("differential privacy").add_argument
    option("--epsilon", type=float, help="make the rows and the model differentially private")
    option("--delta", type=float, help="(default: 1e-6, or less for a long table)")
    option("--max-subject-rows", type=int, metavar="N", help="the cap on one subject's rows")
    many: dict[str, Any] = {"action": "append", "default": []}
    option("--bounds", nargs=3, metavar=("NAME", "LOW", "HIGH"), help="a public range", **many)
    option("--labels", nargs="+", metavar=("NAME", "LABEL"), help="public labels", **many)


def check_privacy(args: argparse.Namespace) -> None:
    """Refuse options that need `--epsilon`, or that its guarantee does not cover."""
    if args.epsilon is None:
        for name in ("delta", "max_subject_rows", "bounds", "labels"):
            if getattr(args, name) not in (None, []):
                raise ValueError(f"--{name.replace('_', '-')} needs --epsilon.")
    elif args.private is False:
        raise ValueError("--no-private contradicts --epsilon. Leave one out.")
    elif args.model == "qgan":
        raise ValueError("--model qgan is not differentially private. Use grown or layered.")
    elif args.report:
        raise ValueError(
            "--report reads the real rows without noise, so --epsilon does not cover it. Run "
            "qtabq evaluate afterwards, and keep its report to yourself."
        )


def show_guarantee(model: Any, args: argparse.Namespace) -> None:
    print(with_flags(str(model.privacy_), vars(args)))


def public_columns(args: argparse.Namespace) -> dict[str, Any]:
    """Return the `columns` argument that `--bounds` and `--labels` stand for."""
    from qtabq.table.files.formats import PARQUET, suffix_of

    columns: dict[str, Any] = {}
    for name, *ends in args.bounds:
        columns[name] = qtabq.Numeric(bounds=(_number_or_text(ends[0]), _number_or_text(ends[1])))
    for name, *labels in args.labels:
        if not labels:
            raise ValueError(f"Give {name!r} its labels, as in --labels {name} yes no.")
        if suffix_of(Path(args.input))[0] in PARQUET:
            labels = _as_stored(labels, args.input, name)
        columns[name] = qtabq.Categorical(labels)
    return columns


def read_privately(args: argparse.Namespace) -> "pd.DataFrame":
    """Read each cell by itself. The fit then buys each column's kind from the budget."""
    from qtabq.table.files.column_types import respelt

    check_outputs(args)
    layout: dict[str, Any] = reading_options(args) | {"decimal": None, "dayfirst": None}
    cells = qtabq.read_table(args.input, **layout, infer=False)
    labelled = {*args.categorical, *(name for name, *_ in args.labels), *(args.subject or ())}
    for name, values in cells.items():
        if name not in labelled:
            cells[name] = respelt(values, args.decimal, args.dayfirst)
    return cells


def check_reading(schema: "Schema", args: argparse.Namespace) -> None:
    """Refuse a misread file by what the private model shows, as no real row may stop the fit."""
    from qtabq.table.files import is_text
    from qtabq.table.files.formats import LABELLED, suffix_of

    labels = {name: getattr(column, "labels", None) for name, column in schema.visible.items()}
    texts = [*labels, *(label for own in labels.values() for label in own or ())]
    is_decoded = is_text(args.input) or suffix_of(Path(args.input))[0] in LABELLED
    if is_decoded and any("\ufffd" in str(text) for text in texts):
        raise ValueError(
            f"{args.input} is not {args.encoding}. Pass its encoding, as in --encoding cp1252."
        )


def _number_or_text(text: str) -> Any:
    with suppress(ValueError):
        return float(text)
    return text


def _as_stored(labels: list[str], path: Any, name: str) -> list[Any]:
    """Give labels the type that a Parquet file's schema states for their column."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pq.read_schema(path)
    kind = schema.field(name).type if name in schema.names else pa.string()
    return pa.array(labels).cast(getattr(kind, "value_type", kind)).to_pylist()
