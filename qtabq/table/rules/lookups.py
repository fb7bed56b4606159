"""Find columns that another fixes, such as a code or a dummy. They need no qubits."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from qtabq.table.columns.calendars import Part
from qtabq.table.columns.codecs import UNKNOWN, CategoricalColumn, Column, NumericColumn
from qtabq.table.columns.fitting import fit_categorical
from qtabq.table.rules.relations import Choice, Lookup, Raw
from qtabq.table.rules.sums import constant_sums, is_beyond_chance, is_flag
from qtabq.table.thresholds import MIN_SUBJECTS, Population

_MOST_POOLED = 0.05  # of rows, whose rare values a lookup may get wrong
_SCREENED_ROWS = 200  # nearly every pair of columns fails within so many
_EVIDENCE = 20.0  # rows that would be expected to break the rule by chance


def find_lookups(
    cells: Mapping[Hashable, pd.Series],
    columns: dict[Hashable, Column],
    raw: Raw,
    fixed: Collection[Hashable],
    populations: Mapping[Hashable, Population],
) -> list[Lookup]:
    """Return lookups for columns outside `fixed`, restating these as labels in `columns`."""
    codes = {
        name: pd.factorize(
            cells[name] if c.kind == "categorical" else raw[name], use_na_sentinel=False
        )[0]
        for name, c in columns.items()
        if c.kind != "identifier"
    }
    sizes = {name: int(code.max()) + 1 for name, code in codes.items()}
    ranked = sorted(
        codes, key=lambda n: (-sizes[n], not isinstance(n, Part), columns[n].kind != "categorical")
    )
    matrix = np.array([codes[name] for name in ranked], np.int32).T
    open_ = np.array([sizes[name] > 1 and name not in fixed for name in ranked])
    lookups: dict[Hashable, Lookup] = {}
    for position, source in enumerate(ranked):
        open_[position] = False
        if source in lookups or not open_.any():
            continue
        # Codes count up in order of appearance, so a new one raises their running maximum.
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes[source]), prepend=-1))
        first_row = firsts[codes[source]]
        likely = open_ & (matrix[first_row[:_SCREENED_ROWS]] == matrix[:_SCREENED_ROWS]).all(axis=0)
        if not likely.any():
            continue
        order = raw[source].argsort(kind="stable")
        if isinstance(columns[source], NumericColumn):
            # A number that is new in every row fixes everything, but not in runs of several rows.
            changes = np.diff(matrix[order[:_SCREENED_ROWS]], axis=0) != 0
            likely &= ~(changes[1:] & changes[:-1]).any(axis=0)
        for index in np.flatnonzero(likely):
            name = ranked[index]
            if (codes[name][first_row] != codes[name]).any():
                continue
            keys, population = raw[source][order], populations[name]
            if not _is_sound(columns[source], keys, codes[name][order], population[order]):
                continue
            target = columns[name]
            if not isinstance(target, CategoricalColumn):
                rare = (population.holders(codes[name]) < population.needed())[codes[name]]
                if rare[~np.isnan(raw[name])].mean() > _MOST_POOLED:
                    continue  # as labels, its rare numbers would all become the commonest
                target = fit_categorical(cells[name], population)
            labels = target.read(cells[name])
            lookups[name] = _lookup(columns[source], keys, name, labels[order])
            columns[name], raw[name], open_[index] = target, labels, False
    return list(lookups.values())


def _is_sound(source: Column, keys: np.ndarray, codes: np.ndarray, population: Population) -> bool:
    """Whether a lookup on the ascending `keys` is beyond chance, and tells of no single subject."""
    cases = int(population.first_rows(keys).sum())
    if population.subjects is not None:
        subjects, keys_in_use = len(np.unique(population.subjects)), len(np.unique(keys))
        if population.private and cases < min(2 * subjects, population.needed() * keys_in_use):
            return False  # the source is a trait that few subjects share, and so points at them
        if np.count_nonzero(population.first_rows(codes)) == subjects:
            cases = subjects  # a subject's further rows only repeat the target
    if isinstance(source, CategoricalColumn):
        pooled = codes[keys == source.fallback]
        if len(pooled) - np.bincount(pooled, minlength=1).max() > _MOST_POOLED * len(keys):
            return False
        entries = len(source.labels)
    else:
        holders = population.holders(np.cumsum(np.diff(codes, prepend=codes[0]) != 0))
        if holders.min() < MIN_SUBJECTS:
            return False
        entries = len(holders)
    chance_to_differ = 1 - np.square(np.bincount(codes) / len(codes)).sum()
    # An entry is fitted to one row, and a second may agree with it by luck.
    return bool((cases - 2 * entries) * chance_to_differ >= _EVIDENCE)


def _lookup(source: Column, keys: np.ndarray, name: Hashable, labels: np.ndarray) -> Lookup:
    """Build the table from rows that are sorted by `keys`."""
    if not isinstance(source, NumericColumn):
        groups = np.split(labels, np.flatnonzero(np.diff(keys)) + 1)
        return Lookup(name, (source.name,), np.array([np.bincount(g).argmax() for g in groups]))
    present = np.count_nonzero(~np.isnan(keys))
    changes = np.flatnonzero(np.diff(labels[:present])) + 1
    starts = np.append(-np.inf, (keys[changes - 1] + keys[changes]) / 2)
    return Lookup(name, (source.name,), labels[[0, *changes, -1]], starts)


def join_dummies(
    cells: Mapping[Hashable, pd.Series],
    columns: dict[Hashable, Column],
    raw: Raw,
    lookups: list[Lookup],
    fixed: Collection[Hashable],
    population: Population,
) -> list[Lookup]:
    """Return `lookups` and those for dummies outside `fixed`, adding each choice to `columns`."""
    values = {
        name: cells[name].to_numpy(np.int8)
        for name, column in columns.items()
        if name not in fixed and _could_be_a_dummy(column, cells[name])
    }
    by_target = {lookup.target: lookup for lookup in lookups}
    for signs in constant_sums(values):
        if not set(signs) <= set(values) or np.any(sum(values[name] for name in signs) != 1):
            continue
        # A dummy that too few subjects set is constant, and its rows join the commonest.
        kept = sorted((n for n in signs if is_flag(columns[n])), key=lambda n: -values[n].sum())
        if len(kept) < 3 or all(name in by_target for name in kept):
            continue  # lookups serve these already
        choice = Choice(tuple(kept))
        places = choice.of(raw)
        if not is_beyond_chance([places[population.first_rows(places)]], len(kept), len(cells)):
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
            for old in [lookup for lookup in by_target.values() if lookup.sources == (name,)]:
                by_target[old.target] = replace(old, sources=(choice,), table=old.table[table])
            by_target[name] = Lookup(name, (choice,), table)
            del values[name]
    return list(by_target.values())


def _could_be_a_dummy(column: Column, values: pd.Series) -> bool:
    if not isinstance(column, CategoricalColumn) or column.labels not in ((0,), (0, 1)):
        return False
    return column.fallback == UNKNOWN or bool(values.isin([0, 1]).all())
