"""Check the rules that users declare against their table."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from qtabq.table.encoding.columns import Column, NumericColumn
from qtabq.table.encoding.rules import Raw, Total
from qtabq.table.inference.orderings import Pair
from qtabq.table.specs import Ordering, Rule, Sum


def check_rules(
    rules: Sequence[Rule], columns: Mapping[Hashable, Column], raw: Raw
) -> tuple[dict[Hashable, Total], list[Pair]]:
    """Return the totals by name, and the orderings that do not follow from these."""
    for rule in rules:
        _check_columns(rule, columns)
    totals = {rule.total: _total(rule, raw) for rule in rules if isinstance(rule, Sum)}
    if len(totals) < sum(isinstance(rule, Sum) for rule in rules):
        raise ValueError("A column can be the total of only one Sum. Drop the other rule.")
    orderings = [rule for rule in rules if isinstance(rule, Ordering)]
    for rule in orderings:
        _check_ordering(rule, raw, totals)
    return totals, [(rule.lower, rule.upper) for rule in orderings if rule.upper not in totals]


def _check_columns(rule: Rule, columns: Mapping[Hashable, Column]) -> None:
    families = set()
    for name in rule.names:
        if name not in columns:
            raise ValueError(f"{rule} names {name!r}, which is not among {list(columns)}.")
        if not isinstance(column := columns[name], NumericColumn):
            raise ValueError(
                f"{rule} needs numbers or times, but {name!r} is read as {column.kind}. "
                f"Pass columns={{{name!r}: Numeric()}}."
            )
        families.add(column.scale.style.family)
    if isinstance(rule, Ordering) and len(families) > 1:
        raise ValueError(f"{rule} compares columns of different types. Convert one of them.")


def _check_ordering(rule: Ordering, raw: Raw, totals: dict[Hashable, Total]) -> None:
    _refuse_rows(rule, raw[rule.lower] > raw[rule.upper], raw[rule.lower], raw[rule.upper])
    if total := totals.get(rule.upper):
        others = [name for name in total.sources if name != rule.lower]
        if rule.lower not in total.sources or any((raw[name] < 0).any() for name in others):
            raise ValueError(f"{rule} cannot be kept: a Sum fixes {rule.upper!r}. Drop one rule.")


def _total(rule: Sum, raw: Raw) -> Total:
    lenient = Total(rule.total, tuple(rule.of), skips_missing=True)
    _refuse_rows(rule, lenient.differs(raw), raw[rule.total], lenient.value(raw))
    present = ~np.isnan(raw[rule.total])
    skips_missing = present.all() or any(np.isnan(raw[name][present]).any() for name in rule.of)
    return Total(rule.total, tuple(rule.of), bool(skips_missing))


def _refuse_rows(rule: Rule, broken: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    if broken.any():
        row = broken.argmax()
        raise ValueError(
            f"{rule} fails in {broken.sum()} rows, first at position {row} ({left[row]:.12g} "
            f"against {right[row]:.12g}). Mend or drop those rows, or drop the rule."
        )
