"""Find columns that another fixes, such as a code or a dummy. They need no qubits."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from qtabq.table.columns.calendars import Part, wall_clock
from qtabq.table.columns.codecs import UNKNOWN, CategoricalColumn, Column, NumericColumn
from qtabq.table.columns.fitting import fit_categorical
from qtabq.table.rules.computed import FREE, Choice, Lookup
from qtabq.table.rules.dependencies import Factors, exact_sums, near_sums
from qtabq.table.rules.expressions import DATE_PARTS
from qtabq.table.rules.search import (
    ROWS_PER_EXCEPTION,
    Search,
    is_dated,
    is_flag,
    is_informative,
    most_exceptions,
)
from qtabq.table.thresholds import MIN_SUBJECTS, Population

_MOST_POOLED = 0.05  # of rows, whose rare values a lookup may get wrong
# Nearly every pair of columns differs more often between so many neighbours, and a rule does not.
_SCREENED_ROWS, _MOST_SCREENED_OUT = 200, 24
_EVIDENCE = 20.0  # rows that would be expected to break the rule by chance
_NAMED_PARTS = (
    "year",
    "month",
    "weekday",
    "hour",
)  # labels such as a season or a shift follow these


class _Source(NamedTuple):
    """A column or a `part` of it. Lookups go by `keys`; `codes` tell pooled labels apart too."""

    name: Hashable
    part: str
    keys: np.ndarray
    codes: np.ndarray


def find_lookups(search: Search, columns: set[Hashable]) -> None:
    """Find the lookups that give any of these `columns`, and restate those as labels."""
    codes = {
        name: _numbered(search.cells[name] if c.kind == "categorical" else search.raw[name])
        for name, c in search.columns.items()
        if c.kind != "identifier" and getattr(name, "column", name) not in search.computed
    }
    sizes = {name: int(code.max()) + 1 for name, code in codes.items()}
    kinds = {name: search.columns[name].kind for name in codes}
    ranked = sorted(
        codes, key=lambda n: (-sizes[n], not isinstance(n, Part), kinds[n] != "categorical")
    )
    matrix = np.array([codes[name] for name in ranked], np.int32).T
    open_ = np.array([sizes[name] > 1 and name in columns for name in ranked])
    most = np.array([most_exceptions(codes[name]) for name in ranked])
    sources = [_Source(name, "", search.raw[name], codes[name]) for name in ranked]
    # Months fall into runs of dates too, but only a part knows where each begins.
    sources.sort(key=lambda source: not isinstance(source.name, Part))
    # A source with exceptions must not take a column from one that has none.
    later: list[tuple[_Source, Hashable]] = []
    for source in [*_parts(search), *sources]:
        place = -1 if source.part else ranked.index(source.name)
        open_[max(place, 0) : place + 1] = False
        if source.name in search.computed or not open_.any():
            continue
        for index, is_exact in _followers(search, source, matrix, open_, most):
            if not is_exact:
                later.append((source, ranked[index]))
            elif _adopt(search, source, ranked[index], codes[ranked[index]]):
                open_[index] = False
    for source, name in later:
        is_needed = any(name in needs for needs in search.needs.values())
        if source.name not in search.computed and not is_needed:
            _adopt(search, source, name, codes[name])


def _numbered(values: pd.Series | np.ndarray) -> np.ndarray:
    codes = pd.factorize(values)[0]
    return codes + (codes.min(initial=0) < 0)  # missing is a value too


def _parts(search: Search) -> Iterator[_Source]:
    """Yield the parts of each time, but for those that are columns of their own."""
    for name, column in search.numeric.items():
        for part in _NAMED_PARTS if is_dated(column) else ():
            if Part(name, part) not in search.columns:
                keys = DATE_PARTS[part](wall_clock(search.raw[name], column))
                yield _Source(name, part, keys, _numbered(keys))


def _followers(
    search: Search, source: _Source, matrix: np.ndarray, open_: np.ndarray, most: np.ndarray
) -> Iterator[tuple[int, bool]]:
    """Yield the columns that nearly always agree where the source does, and whether they always do.

    An exception differs from the row before it and from the row after.
    """
    is_number = isinstance(search.columns[source.name], NumericColumn)
    keys = np.empty(source.codes.max() + 1)
    keys[source.codes] = source.keys
    ranks = keys.argsort().argsort().astype(np.min_scalar_type(len(keys)))  # these sort far quicker
    order = ranks[source.codes].argsort(kind="stable")
    same = np.flatnonzero(np.diff(source.codes[order]) == 0)
    some = same[:: max(1, len(same) // _SCREENED_ROWS)]
    differing = (matrix[order[some]] != matrix[order[some + 1]]).sum(axis=0)
    likely = open_ & (differing <= np.minimum(2 * most, _MOST_SCREENED_OUT))
    if is_number:
        # A number that is new in every row fixes everything, but not in runs of several rows.
        changes = np.diff(matrix[order[:_SCREENED_ROWS]], axis=0) != 0
        likely &= (changes[1:] & changes[:-1]).sum(axis=0) <= np.minimum(most, _MOST_SCREENED_OUT)
    for index in np.flatnonzero(likely).tolist():
        own = matrix[order, index]
        if (count := np.count_nonzero(own[same] != own[same + 1])) <= 2 * most[index]:
            yield index, not count and not (is_number and _strays(own).any())


def _strays(codes: np.ndarray) -> np.ndarray:
    """Mark the codes that stand alone within a run of another."""
    inner = (codes[:-2] == codes[2:]) & (codes[1:-1] != codes[2:])
    return np.concatenate([[False], inner, [False]])[: len(codes)]


def _adopt(search: Search, source: _Source, name: Hashable, codes: np.ndarray) -> bool:
    """Make `name`, whose values have these `codes`, a lookup on the source if that is sound."""
    target, population = search.columns[name], search.populations[name]
    if not search.can_compute(name, [source.name]):
        return False
    if not isinstance(target, CategoricalColumn):
        rare = (population.holders(codes) < population.needed())[codes]
        if rare[~np.isnan(search.raw[name])].mean() > _MOST_POOLED:
            return False  # as labels, its rare numbers would be lost
        target = fit_categorical(search.cells[name], population)
    labels, column = target.read(search.cells[name]), search.columns[source.name]
    lookup = _lookup(column, source.keys, name, labels, source.part)
    if source.part and len(lookup.table) <= 2:
        return False  # it only tells whether the time is missing
    is_code = column.kind == "numeric" and len(lookup.table) > 2 * len(target.labels)
    if is_code and _smoothed_share(column, source.keys) > _MOST_POOLED:
        return False  # unlike a band, a code says nothing about the numbers beside it
    broken = lookup.differs(search.raw | {name: labels}, search.columns)
    # Typos are scattered. A label that would lose more of its rows is a real, if rare, answer.
    lost, rows = (np.bincount(x, minlength=len(target.labels)) for x in (labels[broken], labels))
    if (lost >= np.maximum(MIN_SUBJECTS, _MOST_POOLED * rows)).any():
        return False
    # Pooled labels would hide that a run of numbers has few holders.
    true = (
        lookup if lookup.starts is None else _lookup(column, source.keys, name, codes, source.part)
    )
    given = true.value(search.raw, search.columns)
    fixed = given != FREE
    if ROWS_PER_EXCEPTION * lost.sum() > fixed.sum():
        return False
    if not _is_sound(true, source.keys[fixed], given[fixed], population[fixed]):
        return False
    search.columns[name], search.raw[name] = target, labels
    search.add(replace(lookup, exceptions=int(lost.sum())))
    return True


def _smoothed_share(column: Column, values: np.ndarray) -> float:
    """Return the share of the numbers that the column does not keep as they are."""
    assert isinstance(column, NumericColumn)
    spikes = column.marginal.points[column.marginal.upto > column.marginal.below]
    return float(np.mean(~np.isin(values, spikes) & ~np.isnan(values)))


def _is_sound(lookup: Lookup, keys: np.ndarray, labels: np.ndarray, population: Population) -> bool:
    """Whether a lookup that gives these `labels` is beyond chance, and tells of no one subject."""
    if not len(keys):
        return False
    cases = int(population.first_rows(keys).sum())
    if population.subjects is not None:
        subjects, keys_in_use = len(np.unique(population.subjects)), len(np.unique(keys))
        if population.private and cases < min(2 * subjects, population.needed() * keys_in_use):
            return False  # the source is a trait that few subjects share, and so points at them
        if np.count_nonzero(population.first_rows(labels)) == subjects:
            cases = subjects  # a subject's further rows only repeat the target
    entries = len(lookup.table)
    if lookup.starts is not None:
        known = ~np.isnan(keys)
        holders = population.holders(np.where(known, lookup.starts.searchsorted(keys, "right"), 0))
        if holders[holders > 0].min() < MIN_SUBJECTS:
            return False
        entries = int(np.count_nonzero(holders))
    chance_to_differ = 1 - np.square(np.bincount(labels) / len(labels)).sum()
    # An entry is fitted to one row, and a second may agree with it by luck.
    return bool((cases - 2 * entries) * chance_to_differ >= _EVIDENCE)


def fit_lookup(search: Search, name: Hashable, source: Hashable) -> Lookup:
    """Give each value of the source its commonest label, and count the rows that have another."""
    lookup = _lookup(search.columns[source], search.raw[source], name, search.raw[name])
    return replace(lookup, exceptions=int(lookup.differs(search.raw, search.columns).sum()))


def _lookup(
    source: Column, keys: np.ndarray, name: Hashable, labels: np.ndarray, part: str = ""
) -> Lookup:
    distinct, codes = np.unique(keys, return_inverse=True)
    pairs, counts = np.unique(codes * (size := labels.max() + 1) + labels, return_counts=True)
    usual = np.empty(len(distinct), np.int64)
    rising = pairs[np.lexsort((-pairs, counts))]
    usual[rising // size] = rising % size  # the commonest is written last
    if not isinstance(source, NumericColumn):
        table = np.full(len(source.labels), FREE)
        table[distinct] = usual
        pooled = keys == source.fallback
        if (labels[pooled] != table[source.fallback]).sum() > _MOST_POOLED * len(keys):
            table[source.fallback] = FREE  # rare postcodes lie in many states
        return Lookup(name, (source.name,), table)
    missing, known = usual[-1], ~np.isnan(distinct)
    alone = _strays(usual) & (np.bincount(codes) == 1)
    distinct, usual = distinct[known & ~alone], usual[known & ~alone]
    changes = np.flatnonzero(np.diff(usual)) + 1
    starts = np.append(-np.inf, (distinct[changes - 1] + distinct[changes]) / 2)
    table = np.array([*usual[:1], *usual[changes], missing, missing])[: len(starts) + 1]
    return Lookup(name, (source.name,), table, starts, part)


def on_the_time(lookup: Lookup, search: Search) -> Lookup:
    """Restate a lookup on a `Part` as one on its time, for when the part is not modelled."""
    (part,) = lookup.sources
    assert isinstance(part, Part)
    keys = DATE_PARTS[part.unit](wall_clock(search.raw[part.column], search.columns[part.column]))
    own = _lookup(search.columns[part.column], keys, lookup.target, search.raw[lookup.target])
    return replace(own, part=part.unit, exceptions=lookup.exceptions)


def join_dummies(search: Search, population: Population) -> None:
    """Model 0/1 columns of which exactly one is set as a `Choice`, and look each up on that."""
    columns, raw = search.columns, search.raw
    values = {
        name: search.cells[name].to_numpy(np.int8)
        for name, column in columns.items()
        if name not in search.fixed and _could_be_a_dummy(column, search.cells[name])
    }
    for signs in _sets_of_dummies(values):
        if not set(signs) <= set(values):
            continue
        wrong = np.sum([values[name] for name in signs], axis=0) != 1
        if wrong.sum() * ROWS_PER_EXCEPTION > len(wrong):
            continue
        # A dummy that too few subjects set is constant, and its rows join the commonest.
        kept = sorted((n for n in signs if is_flag(columns[n])), key=lambda n: -values[n].sum())
        if len(kept) < 3 or all(name in search.computed for name in kept):
            continue  # lookups serve these already
        choice = Choice(tuple(kept))
        places = choice.of(raw)
        if not is_informative([places[population.first_rows(places)]], len(kept), len(columns)):
            continue
        raw[choice] = places
        columns[choice] = CategoricalColumn(
            choice,
            "object",
            tuple(map(str, kept)),
            population.shares(places),
            np.arange(len(kept)),
            0 if len(kept) < len(signs) else UNKNOWN,
        )
        for name, table in zip(kept, np.eye(len(kept), dtype=np.int64), strict=True):
            exceptions = int((wrong & (raw[name] != table[places])).sum())
            search.needs.pop(name, None)
            search.add(Lookup(name, (choice,), table, exceptions=exceptions))
            del values[name]


def _sets_of_dummies(values: dict[Hashable, np.ndarray]) -> list[Factors]:
    """Return the exact sums. A row with none set, or with several, hides one, so then near ones."""
    found = list(exact_sums(values))
    rest = {name: x for name, x in values.items() if not any(name in signs for signs in found)}

    def accept(factors: Factors) -> bool:
        found.append(factors)
        return True

    near_sums(rest, accept)
    return found


def _could_be_a_dummy(column: Column, values: pd.Series) -> bool:
    if not isinstance(column, CategoricalColumn) or column.labels not in ((0,), (0, 1)):
        return False
    return column.fallback == UNKNOWN or bool(values.isin([0, 1]).all())
