"""The options that declare rules."""

import argparse
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import qtabq


def add_rules(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("rules, each of which may be given several times")

    def option(flag: str, nargs: int | str, metavar: str | tuple[str, ...], text: str) -> None:
        group.add_argument(
            flag, nargs=nargs, metavar=metavar, help=text, action="append", default=[]
        )

    option("--ordering", 2, ("LOWER", "UPPER"), "LOWER <= UPPER")
    option("--sum", "+", ("TOTAL", "TERM"), "TOTAL is the sum of the terms")
    option("--formula", 2, ("NAME", "TEXT"), "as in --formula amount 'price * quantity'")
    option(
        "--only-if",
        "+",
        ("NAME[=VALUE]", "OTHER=VALUE"),
        "NAME is present, or has VALUE, only under these conditions; VALUE may be a range "
        "LOW..HIGH, and a name that is given twice may have either value",
    )
    option("--fixed-by", 2, ("NAME", "SOURCE"), "each value of SOURCE has one label in NAME")
    option("--unique", "+", "NAME", "no two rows agree in all of these")


def declared_rules(args: argparse.Namespace) -> list[Any]:
    """Return the `rules` argument that those options stand for."""
    return [
        *(qtabq.Ordering(*pair) for pair in args.ordering),
        *(qtabq.Sum(total, terms) for total, *terms in args.sum),
        *(qtabq.Formula(*pair) for pair in args.formula),
        *map(_only_if, args.only_if),
        *(qtabq.FixedBy(*pair) for pair in args.fixed_by),
        *map(qtabq.Unique, args.unique),
    ]


def _only_if(words: list[str]) -> Any:
    column = words[0].partition("=")[0]
    wanted: dict[Hashable, list[Any]] = defaultdict(list)
    for word in words[1:] if words[0] == column else words:
        name, sign, text = word.partition("=")
        if not sign:
            raise ValueError(
                "--only-if takes conditions OTHER=VALUE, as in --only-if cigarettes smokes=yes; "
                f"got {word!r}."
            )
        low, dots, high = text.partition("..")
        wanted[name].append((low or None, high or None) if dots else text or None)
    values = wanted.pop(column, None)
    return qtabq.OnlyIf(column, wanted, values)
