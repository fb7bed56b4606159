"""The options, input and output checks that the commands share."""

import argparse
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qtabq

if TYPE_CHECKING:
    import pandas as pd

_COLUMN_TYPES = ("numeric", "categorical", "identifier")
READABLE = "a CSV, TSV, Parquet, Excel, Stata, SPSS or SAS file"
WRITABLE = "a CSV, TSV, Parquet, Excel or Stata file"
READING = {
    "separator": {"help": "the character between cells"},
    "decimal": {"choices": [".", ","], "help": "the decimal mark"},
    "encoding": {"default": "utf-8", "help": "of the text, such as cp1252 (default: utf-8)"},
    "dayfirst": {"action": argparse.BooleanOptionalAction, "help": "01/02/2024 is in February"},
    "header_line": {"type": int, "help": "the line that names the columns; 0 for none"},
    "sheet": {"help": "the name of a workbook's sheet"},
}
_RENAMED = {"keys": "key", "links": "link", "sample_weight": "weights", "random_state": "seed"}
_PHRASES = {
    **{f"{kind.title()}()": f"--{kind}" for kind in _COLUMN_TYPES},
    "bounds and labels in columns=": "--bounds and --labels",
    " in columns=": "",
    "SequenceSynthesizer(subject=, time=)": "--subject and --time",
}
_SUGGESTION = re.compile(
    r"(?<!\w)'[^']*'"  # the user's own text, which stays as it is
    rf"|(?P<phrase>{'|'.join(map(re.escape, _PHRASES))})"
    r"|\b(?P<name>\w+)=(?P<value>True|False|(?=[^\s.,;)]))?"
)


def add_input(parser: argparse.ArgumentParser) -> None:
    """Add the options of a command that fits a model to one file."""
    parser.add_argument("input", type=place, help=READABLE)
    parser.add_argument("--columns", nargs="+", metavar="NAME", help="use only these")
    parser.add_argument("--save", type=Path, metavar="MODEL", help="keep the model here")
    parser.add_argument("--seed", type=count, help="for a repeatable result")
    add_reading(parser)


def add_column_types(parser: argparse.ArgumentParser) -> None:
    for kind in _COLUMN_TYPES:
        parser.add_argument(
            f"--{kind}", nargs="+", default=[], metavar="NAME", help=f"columns that are {kind}"
        )


def column_types(args: argparse.Namespace) -> dict[str, Any]:
    """Return the `columns` argument that those options stand for."""
    named = ((name, kind) for kind in _COLUMN_TYPES for name in getattr(args, kind))
    return {name: getattr(qtabq, kind.title())() for name, kind in named}


def add_subject(parser: argparse.ArgumentParser) -> None:
    option = parser.add_mutually_exclusive_group().add_argument
    option("--subject", nargs="+", metavar="NAME", help="whose row it is (default: detect)")
    option("--no-subject", dest="subject", action="store_const", const=False, help="each row's own")


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading, where the file leaves doubt")
    for name, options in READING.items():
        group.add_argument(f"--{name.replace('_', '-')}", **options)  # type: ignore[arg-type]


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in READING}


def with_flags(message: str, options: Collection[str]) -> str:
    """Spell the arguments that a message suggests as the command's `options` are typed.

    >>> with_flags("Pass subject=False, max_qubits=9 or device= for 'time=0'.", ["subject", "time"])
    "Pass --no-subject, max_qubits=9 or device= for 'time=0'."
    """
    # Elsewhere, `encoding` is a circuit's, and `columns` declares types.
    ambiguous = {"columns", *(() if message.startswith("Cannot read") else READING)}

    def respell(match: re.Match[str]) -> str:
        if match["phrase"]:
            return _PHRASES[match[0]]
        name = _RENAMED.get(match["name"], match["name"])
        if name not in options or name in ambiguous:
            return match[0]
        flag, value = name.replace("_", "-"), match["value"]
        if value in ("True", "False"):
            return f"--{flag}" if value == "True" else f"--no-{flag}"
        return f"--{flag} " if value == "" else f"--{flag}"

    return _SUGGESTION.sub(respell, message)


def place(text: str) -> Path | str:
    """Read the name of a file or a folder, or a database's URL, which a `Path` would garble."""
    return text if re.match(r"[\w+]{2,}:/", text) else Path(text)


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number of 0 or more; got {text!r}")
    return int(text)


def read_input(args: argparse.Namespace) -> "pd.DataFrame":
    check_outputs(args)
    return qtabq.read_table(args.input, **reading_options(args))


def read_input_and_cells(args: argparse.Namespace) -> tuple["pd.DataFrame", "pd.DataFrame"]:
    """Return the input, and the same rows to copy to the output: as text, if that is text."""
    from qtabq.table.files import is_text, read_table_and_cells

    check_outputs(args)
    table, cells = read_table_and_cells(args.input, **reading_options(args))
    return table, table if args.output and not is_text(args.output) else cells


def load_synthesizer(path: Path) -> Any:
    if not hasattr(model := qtabq.load(path), "sample"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which samples no rows.")
    return model


def select(table: "pd.DataFrame", names: list[str] | None) -> "pd.DataFrame":
    from qtabq.table.frames import split_columns

    # Only the names count: under --epsilon, even an error for an empty table would tell of a row.
    split_columns(type(table)(0, [0], table.columns), names)
    return table[names] if names else table


def check_outputs(args: argparse.Namespace) -> None:
    """Find a bad path before the work, and never write over the input."""
    from qtabq.table.files import check_destination

    check_distinct([args.input], [getattr(args, name, None) for name in ("output", "save", "plot")])
    if args.output:
        check_destination(args.output)


def check_distinct(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Refuse an output that cannot be written, or that is an input or another output."""
    from qtabq.storage import check_writable

    inputs, outputs = list(inputs), list(outputs)
    if any(isinstance(path, str) for path in (*inputs, *outputs)):  # it may hold a password
        raise ValueError("A URL names a database, but the file of one table is needed here.")
    taken = [path.resolve() for path in inputs if path]
    for path in filter(None, outputs):
        existing = (other for other in taken if path.exists() and other.exists())
        if path.resolve() in taken or any(map(path.samefile, existing)):
            raise ValueError(f"{path} is named twice, and would be overwritten. Name another file.")
        taken.append(check_writable(path))
