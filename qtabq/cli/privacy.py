"""The options of `qtabq synthesize` for differential privacy."""

import argparse
from collections.abc import Hashable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import qtabq
from qtabq.cli.options import check_outputs

if TYPE_CHECKING:
    import pandas as pd


def add_privacy(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument_group("differential privacy").add_argument
    option("--epsilon", type=float, help="make the rows and the model differentially private")
    option("--delta", type=float, help="(default: 1e-6, or less for a long table)")
    option("--max-subject-rows", type=int, metavar="N", help="the cap on one subject's rows")
    many: dict[str, Any] = {"action": "append", "default": []}
    option("--bounds", nargs=3, metavar=("NAME", "LOW", "HIGH"), help="a public range", **many)
    option("--labels", nargs="+", metavar=("NAME", "LABEL"), help="public labels", **many)


def privacy_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Return the synthesizer's arguments, and refuse options that the guarantee does not cover."""
    settings = {name: getattr(args, name) for name in ("epsilon", "delta", "max_subject_rows")}
    if args.epsilon is None:
        for name in ("delta", "max_subject_rows", "bounds", "labels"):
            if getattr(args, name) not in (None, []):
                raise ValueError(f"--{name.replace('_', '-')} needs --epsilon.")
    elif args.model == "qgan":
        raise ValueError("--model qgan is not differentially private. Use grown or layered.")
    elif args.report:
        raise ValueError(
            "--report reads the real rows without noise, so --epsilon does not cover it. Run "
            "qtabq evaluate afterwards, and keep its report to yourself."
        )
    return settings


def public_columns(args: argparse.Namespace) -> dict[Hashable, Any]:
    """Return the `columns` argument that `--bounds` and `--labels` stand for."""
    from qtabq.table.files.formats import is_parquet

    columns: dict[Hashable, Any] = {}
    for name, *ends in args.bounds:
        columns[name] = qtabq.Numeric(bounds=(_number_or_text(ends[0]), _number_or_text(ends[1])))
    for name, *labels in args.labels:
        if not labels:
            raise ValueError(f"Give {name!r} its labels, as in --labels {name} yes no.")
        if is_parquet(args.input):
            labels = _as_stored(labels, args.input, name)
        columns[name] = qtabq.Categorical(labels)
    return columns


def read_privately(args: argparse.Namespace) -> "pd.DataFrame":
    """Read the input's cells as text. The fit then buys each column's kind from the budget."""
    from qtabq.table.files import read_cells

    check_outputs(args)
    header_line = 1 if args.header_line is None else args.header_line
    cells = read_cells(args.input, args.separator, args.encoding, header_line)
    for name in cells.select_dtypes(object):
        cells[name] = cells[name].mask(cells[name].eq(""))
    return cells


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
