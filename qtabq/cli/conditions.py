"""The options that put conditions on the rows that `synthesize` and `sample` write."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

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
    from qtabq.table.conditions.allowed import label_spelt

    for name, column in schema.visible.items():
        if column.kind == "categorical" and name in table:
            labels = {
                text: label_spelt(column, str(text)) for text in texts[name].dropna().unique()
            }
            spelt = texts[name].astype(object).map(labels)
            table[name] = table[name].astype(object).where(spelt.isna(), spelt)
    return table


def _name(schema: "Schema", text: str) -> Any:
    return next((name for name in schema.visible if str(name) == text), text)


def _value(schema: "Schema", name: str, text: str) -> Any:
    from qtabq.table.conditions.allowed import label_spelt

    label = label_spelt(schema.by_name.get(_name(schema, name)), text)
    return (text or None) if label is None else label


def _share(name: str, pair: str) -> tuple[str, float]:
    text, sign, share = pair.rpartition("=")
    try:
        return text, float(share if sign else "")
    except ValueError:
        raise ValueError(
            f"--shares takes VALUE=SHARE, as in --shares {name} yes=0.3 no=0.7; got {pair!r}."
        ) from None
