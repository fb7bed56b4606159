"""Check the declared rules, detect others, and put them all in an order that works."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.rules.orderings import Pair, find_orderings, fit_offsets
from qtabq.table.rules.relations import Above, Copy, Raw, Relation, Total, Within
from qtabq.table.rules.sums import find_sums
from qtabq.table.rules.transforms import find_transforms
from qtabq.table.specs import Ordering, Rule, Sum
from qtabq.table.thresholds import Population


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


class _Dependencies:
    """Which columns are totals of others, and which must lie above others."""

    def __init__(self, totals: dict[Hashable, Total], orderings: list[Pair]) -> None:
        self.totals = totals
        self.lower: dict[Hashable, list[Hashable]] = defaultdict(list)
        for low, high in orderings:
            self.lower[high].append(low)

    def sources(self, name: Hashable) -> Sequence[Hashable]:
        return self.totals[name].sources if name in self.totals else self.lower.get(name, [])

    def order(self) -> list[Hashable]:
        graph = {name: self.sources(name) for name in [*self.lower, *self.totals]}
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            raise ValueError(f"The rules on {error.args[1]} form a circle. Drop one.") from None

    def reaches(self, name: Hashable, others: Collection[Hashable]) -> bool:
        """Whether a column is one of `others`, or depends on one."""
        seen, pending = set(), [name]
        while pending:
            if (current := pending.pop()) in others:
                return True
            if current not in seen:
                seen.add(current)
                pending += self.sources(current)
        return False

    def expanded(self, total: Total) -> Total:
        """The same total, with the terms that are totals themselves written out."""
        signs: Counter[Hashable] = Counter()
        for name, sign in total.terms:
            inner = self.expanded(self.totals[name]).terms if name in self.totals else [(name, 1)]
            signs.update({term: sign * inner_sign for term, inner_sign in inner})
        return replace(total, sources=tuple(signs), signs=tuple(signs.values()))


def fit_rules(
    columns: dict[Hashable, Column],
    raw: Raw,
    declared: Sequence[Rule],
    populations: Mapping[Hashable, Population],
    detect: Collection[Hashable] = (),
    fixed: Collection[Hashable] = (),
) -> list[Relation]:
    """Return the rules in the order to apply them, and restate offsets' columns in `columns`.

    Further rules are sought among the columns in `detect`; none in `fixed` is computed.
    """
    rules = _Dependencies(*check_rules(declared, columns, raw))
    rules.order()
    named = {name for rule in declared for name in rule.names}
    numeric = {name: c for name, c in columns.items() if isinstance(c, NumericColumn)}
    searched = {
        name: c for name, c in numeric.items() if name in detect and name not in rules.totals
    }
    found = list(find_orderings(searched, raw, populations))
    for source, copy in sorted(found, key=lambda pair: np.isnan(raw[pair[0]]).sum()):
        open_ = source not in rules.totals and copy not in rules.totals and copy not in named
        if open_ and _mirrors(raw[copy], raw[source]):
            rules.totals[copy] = Copy(copy, (source,), skips_missing=False)
            named.add(source)
    terms = {name: c for name, c in columns.items() if name in detect and name not in rules.totals}
    rules.totals |= {total.target: total for total in find_sums(terms, raw, fixed, populations)}
    summed = {name for total in rules.totals.values() for name in (total.target, *total.sources)}
    sources = {name: column for name, column in numeric.items() if name in detect}
    rules.totals.update(find_transforms(sources, raw, {*fixed, *summed}, populations))
    for low, high in found:
        known = high in rules.totals or low in rules.lower.get(high, ())
        if not known and low not in rules.totals and not rules.reaches(low, [high]):
            rules.lower[high].append(low)
    free = {name: column for name, column in numeric.items() if name not in rules.totals}
    pairs = [(low, high) for high in rules.lower for low in rules.lower[high] if low in free]
    offsets = list(fit_offsets(columns, free, pairs, raw, populations))
    return [*offsets, *_in_order(rules, list(dict.fromkeys(pairs + found)), numeric, raw)]


def _in_order(
    rules: _Dependencies, pairs: list[Pair], numeric: Mapping[Hashable, NumericColumn], raw: Raw
) -> list[Relation]:
    """Order the drawn columns, move the terms of sums into range, and then add them up."""

    def strict(low: Hashable, high: Hashable) -> bool:
        return not (raw[low] == raw[high]).any()

    def rule_for(name: Hashable) -> Relation:
        lower = tuple(rules.sources(name))
        return rules.totals.get(name) or Above(
            name, lower, tuple(x for x in lower if strict(x, name))
        )

    order = [name for name in rules.order() if rules.sources(name)]
    late = {name for name in order if rules.reaches(name, rules.totals)}
    ranges = []
    for target, total in rules.totals.items():
        if isinstance(total, Copy) or numeric[target].kind != "numeric":
            continue
        total = rules.expanded(total)
        moved, unknown = {target, *total.sources}, late - {target}
        kept = (
            (low, high, strict(low, high))
            for low, high in pairs
            if moved & {low, high}
            and not unknown & {low, high}
            and not (target in (low, high) and moved >= {low, high})
        )
        ranges.append(Within(total, tuple(kept)))
    early = [rule_for(name) for name in order if name not in late]
    return [*early, *ranges, *(rule_for(name) for name in order if name in late)]


def _mirrors(copy: np.ndarray, source: np.ndarray) -> bool:
    """Equal wherever both are present, which is in most of the copy's rows."""
    both = ~np.isnan(copy + source)
    return (copy == source)[both].all() and both.sum() > np.count_nonzero(~np.isnan(copy)) / 2
