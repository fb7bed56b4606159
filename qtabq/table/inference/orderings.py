"""Find the orderings that hold in every row, and check the rules that users declare."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import permutations

import numpy as np

from qtabq.table.encoding.columns import Column, NumericColumn
from qtabq.table.encoding.marginals import Marginal
from qtabq.table.encoding.rules import Above, Copy, Gap, Raw, Relation, Total
from qtabq.table.privacy import MIN_ROWS
from qtabq.table.specs import Ordering, Rule, Sum

_ROWS_TO_TRUST = 10
_SCREENED_ROWS = 256


def fit_rules(
    columns: dict[Hashable, Column],
    raw: Raw,
    declared: Sequence[Rule],
    *,
    detect: bool,
    private: bool,
) -> list[Relation]:
    """Return the rules in the order to apply them, and restate their targets in `columns`."""
    numeric = {name: c for name, c in columns.items() if isinstance(c, NumericColumn)}
    for rule in declared:
        _check_columns(rule, columns, numeric)
    totals = {rule.total: _total(rule, raw) for rule in declared if isinstance(rule, Sum)}
    if len(totals) < sum(isinstance(rule, Sum) for rule in declared):
        raise ValueError("A column can be the total of only one Sum. Drop the other rule.")
    lower: dict[Hashable, list[Hashable]] = defaultdict(list)
    for rule in declared:
        if isinstance(rule, Ordering):
            _check_ordering(rule, raw, totals)
            if rule.upper not in totals:
                lower[rule.upper].append(rule.lower)

    def order() -> list[Hashable]:
        sources = {**lower, **{name: total.sources for name, total in totals.items()}}
        return list(TopologicalSorter(sources).static_order())

    try:
        order()
    except CycleError as error:
        raise ValueError(f"The rules on {error.args[1]} form a circle. Drop one.") from None
    free = {name: column for name, column in numeric.items() if name not in totals}
    found = list(_detect(free, raw)) if detect else []
    named = {name for rule in declared for name in rule.names}
    for source, copy in sorted(found, key=lambda pair: np.isnan(raw[pair[0]]).sum()):
        if (
            source in free
            and copy in free
            and copy not in named
            and _mirrors(raw[copy], raw[source])
        ):
            totals[copy] = Copy(copy, (source,), skips_missing=False)
            named.add(source)
            del free[copy]
    for low, high in found:
        if high in free and low not in lower[high] and not _depends(low, high, lower, totals):
            lower[high].append(low)
    pairs = [(low, high) for high in list(lower) for low in lower[high] if low in free]
    rules: list[Relation] = [*_gaps(columns, free, pairs, raw, private)]
    for name in order():
        if name in totals:
            rules.append(totals[name])
        elif lower[name]:
            strict = tuple(low for low in lower[name] if not (raw[low] == raw[name]).any())
            rules.append(Above(name, tuple(lower[name]), strict))
    return rules


def _mirrors(copy: np.ndarray, source: np.ndarray) -> bool:
    """Equal wherever both are present, which is in most of the copy's rows."""
    both = ~np.isnan(copy + source)
    return (copy == source)[both].all() and both.sum() > len(_present(copy)) / 2


def _depends(
    name: Hashable, on: Hashable, lower: dict[Hashable, list[Hashable]], totals: dict
) -> bool:
    seen, pending = set(), [name]
    while pending and on not in seen:
        if (current := pending.pop()) not in seen:
            seen.add(current)
            pending += totals[current].sources if current in totals else lower.get(current, [])
    return on in seen


def _detect(numeric: dict[Hashable, NumericColumn], raw: Raw) -> Iterator[tuple[Hashable, ...]]:
    """Pairs in order in every row, unless their ranges alone see to that."""
    for (a, low), (b, high) in permutations(numeric.items(), 2):
        if low.scale.style.family != high.scale.style.family or low.bounds[1] <= high.bounds[0]:
            continue
        if (raw[a][:_SCREENED_ROWS] > raw[b][:_SCREENED_ROWS]).any() or (raw[a] > raw[b]).any():
            continue
        if (raw[a] <= raw[b]).sum() >= _ROWS_TO_TRUST:
            yield a, b


def _gaps(
    columns: dict[Hashable, Column],
    free: dict[Hashable, NumericColumn],
    pairs: list[tuple[Hashable, Hashable]],
    raw: Raw,
    private: bool,
) -> Iterator[Gap]:
    """Join closely ordered columns into trees, tightest gap first, from the fullest column on."""
    options = []
    for low, high in pairs:
        for gap in (Gap(high, (low,), 1), Gap(low, (high,), -1)):
            column, values = free[gap.target], _present(raw[gap.target])
            known = _present(gap.gaps(raw, column.scale.grid))
            # A gap costs a column its own spikes and exact shape, so it must buy much.
            limit = (
                1.0 if column.kind == "datetime" else 0.5 * (column.marginal.largest_spike < 0.25)
            )
            enough = len(known) >= max(MIN_ROWS, 0.8 * len(values))
            if enough and _spread(known) < limit * _spread(values):
                options.append((_spread(known), gap))
    options.sort(key=lambda option: option[0])
    placed: set[Hashable] = set()
    lows = [low for low, _ in pairs]
    for root in sorted(free, key=lambda name: (np.isnan(raw[name]).sum(), -lows.count(name))):
        placed.add(root)
        while ready := [g for _, g in options if g.sources[0] in placed and g.target not in placed]:
            gap, column = ready[0], free[ready[0].target]
            grid = column.scale.grid
            marginal = Marginal.fit(_present(gap.gaps(raw, grid)), grid, private=private)
            starts = grid.nearest(marginal.points[:1])
            columns[gap.target] = replace(column, marginal=marginal, starts=starts)
            placed.add(gap.target)
            yield gap


def _present(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _spread(values: np.ndarray) -> float:
    return float(np.abs(values - np.median(values)).mean())


def _check_columns(rule: Rule, columns: dict, numeric: dict[Hashable, NumericColumn]) -> None:
    for name in rule.names:
        if name not in columns:
            raise ValueError(f"{rule} names {name!r}, which is not among {list(columns)}.")
        if name not in numeric:
            raise ValueError(
                f"{rule} needs numbers or times, but {name!r} is read as {columns[name].kind}. "
                f"Pass columns={{{name!r}: Numeric()}}."
            )
    if isinstance(rule, Ordering) and len({numeric[n].scale.style.family for n in rule.names}) > 1:
        raise ValueError(f"{rule} compares columns of different types. Convert one of them.")


def _check_ordering(rule: Ordering, raw: Raw, totals: dict[Hashable, Total]) -> None:
    _refuse_rows(rule, raw[rule.lower] > raw[rule.upper], raw[rule.lower], raw[rule.upper])
    if total := totals.get(rule.upper):
        others = [name for name in total.sources if name != rule.lower]
        if rule.lower not in total.sources or any((raw[name] < 0).any() for name in others):
            raise ValueError(f"{rule} cannot be kept: a Sum fixes {rule.upper!r}. Drop one rule.")


def _total(rule: Sum, raw: Raw) -> Total:
    terms, total = np.array([raw[name] for name in rule.of]), raw[rule.total]
    present, summed = ~np.isnan(total), np.nansum(terms, axis=0)
    tolerance = 1e-9 * np.nansum(np.abs(terms), axis=0)
    _refuse_rows(rule, np.abs(total - summed) > tolerance, total, summed)
    skips_missing = bool(present.all() or np.isnan(terms[:, present]).any())
    return Total(rule.total, tuple(rule.of), skips_missing)


def _refuse_rows(rule: Rule, broken: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    if broken.any():
        row = broken.argmax()
        raise ValueError(
            f"{rule} fails in {broken.sum()} rows, first at position {row} ({left[row]:.12g} "
            f"against {right[row]:.12g}). Mend or drop those rows, or drop the rule."
        )
