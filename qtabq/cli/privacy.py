"""The options of `qtabq synthesize` for differential privacy."""

import argparse
import re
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
    from qtabq.table.files.formats import is_parquet

    check_outputs(args)
    header_line = 1 if args.header_line is None else args.header_line
    cells = read_cells(args.input, args.separator, args.encoding, header_line)
    if is_parquet(args.input):
        return cells
    if args.header_line is None and not args.columns:
        _check_names(args.input, cells)
    labelled = {*args.categorical, *(name for name, *_ in args.labels), *(args.subject or ())}
    for name, texts in cells.items():
        if name not in labelled:
            texts = _respelt(texts, args.decimal, args.dayfirst)
        cells[name] = texts.mask(texts.eq(""))
    return cells


def _check_names(path: Any, cells: "pd.DataFrame") -> None:
    """Refuse a header that may be someone's row, as the names are published without noise."""
    from qtabq.table.parsing import as_texts, is_number

    names = as_texts(cells.columns)
    recurs = any(texts.eq(name).any() for name, texts in cells.items())
    if recurs or (is_number(names, ".") | is_number(names, ",")).any():
        raise ValueError(
            f"Line 1 of {path} looks like data, and would be published as the columns' names. Pass "
            "--header-line 0 if the file has no names, or --header-line 1 if these are they."
        )


def _respelt(texts: "pd.Series", decimal: str | None, dayfirst: bool | None) -> "pd.Series":
    """Write numbers and dates in the one way that the reading options leave, cell by cell."""
    import numpy as np

    from qtabq.table.parsing import as_texts, is_code, is_number, plain_digits

    if decimal:
        cells = as_texts(texts)
        numbers = is_number(cells, decimal) & ~is_code(cells)
        texts = texts.copy()
        texts[numbers] = np.array(plain_digits(cells.filter(numbers), decimal).to_pylist(), object)
    if dayfirst is not None:

        def iso(found: re.Match[str]) -> str:
            day, month = found.group(1, 2) if dayfirst else found.group(2, 1)
            century = "" if len(found[3]) == 4 else "19" if found[3] >= "69" else "20"  # as %y
            return f"{century}{found[3]}-{month:0>2}-{day:0>2}"

        texts = texts.str.replace(r"^(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)\b", iso, regex=True)
    return texts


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
