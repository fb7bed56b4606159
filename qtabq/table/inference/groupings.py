"""Propose groupings of rows that may be subjects: by a key, by waves, by runs or by traits."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from qtabq.table.inference.keys import is_coordinate
from qtabq.table.inference.likeness import MOSTLY, Grouping, RankedTable
from qtabq.table.inference.subject_signs import (
    MOST_ROWS,
    TWO_ROWS,
    are_subjects,
    has_few_rows,
    is_combinations,
    is_full_design,
    is_key,
    share_traits,
)
from qtabq.table.parsing.numbers import FEW_LABELS
from qtabq.table.privacy import CROWD

_PROBES = 48  # rows whose best match is sought; each costs a pass over the table
_BLOCK_ROWS = 2048  # their comparisons with the probes stay in the processor's cache
_MOST_TRAITS = 30  # pruning more would take long, and they tell subjects apart as they are
_SPLITS = 0.05  # a trait that adds fewer groups only tells apart subjects who are much alike


def by_columns(table: RankedTable, columns: list[int]) -> Grouping:
    """Group by the values of a key. A row in which all of it is missing is a group of its own."""
    missing = np.all([table.codes[column] < 0 for column in columns], axis=0)
    groups = table.codes[columns[0]].copy()
    if len(columns) > 1:
        groups[~missing] = pd.factorize(table.combine(columns)[~missing])[0]
    groups[missing] = groups.max() + 1 + np.arange(np.count_nonzero(missing))
    return Grouping(table, groups, columns[0] if len(columns) == 1 else None)


def keyed_groupings(table: RankedTable, skipped: Collection[int]) -> Iterator[Grouping]:
    """Yield the grouping of each identifier that repeats, and of each column that acts as one."""
    for column in range(len(table.names)):
        counts = table.counts[column][1:]
        if column in skipped or len(counts) < CROWD or counts.max() < 2:
            continue
        grouping = by_columns(table, [column])
        if (grouping.has_identifier or has_few_rows(grouping)) and is_key(grouping, column):
            yield grouping


def keyless_groupings(table: RankedTable) -> Iterator[Grouping]:
    """Yield the subjects that the order of rows, or a combination of traits, shows."""
    if table.num_rows < 2 * FEW_LABELS:
        return
    for grouping in sorted(_by_waves(table), key=len):
        if are_subjects(grouping) and grouping.has_waves and not is_combinations(grouping):
            yield grouping
    yield from filter(are_subjects, sorted(_by_runs(table), key=len, reverse=True))
    shared = _lasting(table, _shared_traits(table))
    # Rows that agree mainly in months, weekdays and the like share a place in the calendar.
    if len(shared) < max(2, 2 * sum(is_coordinate(table, column) for column in shared)):
        return
    finest = shared[table.sizes[shared].argmax()]
    # In the order of the finest trait, a column that is computed from it is smooth.
    places = table.codes[finest] * table.num_rows + pd.factorize(table.combine(shared))[0]
    grouping = Grouping(table, np.unique(places, return_inverse=True)[1], finest)
    if share_traits(grouping) and not is_full_design(table, shared):
        yield Grouping(table, grouping.groups)


def _by_waves(table: RankedTable) -> Iterator[Grouping]:
    """Start a group where a column falls back, or deal each wave's rows out to the groups."""
    for column, codes in enumerate(table.codes):
        counts = table.counts[column][1:]
        if not 1 < table.sizes[column] <= table.num_rows / CROWD:
            continue
        steps = np.diff(codes)
        starts = np.append(True, steps <= 0)
        # Subjects start at the first wave or go through the waves one by one. Sorted rows do not.
        from_the_first = np.mean(codes[starts] == codes[0]) >= MOSTLY
        orderly = from_the_first or 2 * (steps == 1).sum() > (~starts).sum()
        if orderly and 1 - starts.mean() >= TWO_ROWS and (steps < 0).sum() > (steps == 0).sum():
            yield Grouping(table, starts.cumsum() - 1)
        elif np.ptp(counts) == 0 and counts.sum() == table.num_rows and len(counts) <= MOST_ROWS:
            yield Grouping(table, pd.Series(codes).groupby(codes).cumcount().to_numpy())


def _by_runs(table: RankedTable) -> Iterator[Grouping]:
    """Start a group where a fine number changes, if it then leaps as from person to person."""
    for column in np.flatnonzero(table.ordered & (table.sizes >= FEW_LABELS)):
        starts = np.append(True, np.diff(table.codes[column]) != 0)
        if 1 - starts.mean() >= TWO_ROWS:
            grouping = Grouping(table, starts.cumsum() - 1)
            if grouping.traits[column] and grouping.has_few_singles:
                yield grouping


def _shared_traits(table: RankedTable) -> np.ndarray:
    """Find the columns in which rows nearly always agree with their closest match.

    As in record linkage, an agreement counts for as much as its value is rare.
    """
    probes = np.random.default_rng(0).permutation(table.num_rows)[:_PROBES]
    surprise = np.zeros((len(probes), table.num_rows), np.float32)
    for codes, counts, ranks in zip(table.codes, table.counts, table.ranks, strict=True):
        rarity = np.log(table.num_rows / counts[codes[probes] + 1], dtype=np.float32)
        for start in range(0, table.num_rows, _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            surprise[:, rows] += (ranks[rows] == ranks[probes, None]) * rarity[:, None]
    surprise[np.arange(len(probes)), probes] = -1
    # Some probes are the only row of their subject, and have no true match.
    best = surprise.max(axis=1).argsort()[len(probes) // 3 :]
    agree = table.ranks[:, probes[best]] == table.ranks[:, surprise.argmax(axis=1)[best]]
    return np.flatnonzero((agree.mean(axis=1) >= MOSTLY) & (table.sizes > 1))


def _lasting(table: RankedTable, traits: np.ndarray) -> np.ndarray:
    """Drop the traits that change now and then, such as a dose, as they split a subject's rows."""
    while 2 < len(traits) <= _MOST_TRAITS:
        whole = table.combine(traits)
        without = [len(pd.unique(whole - table.combine([column]))) for column in traits]
        rest = np.delete(traits, np.argmin(without))
        if min(without) > (1 - _SPLITS) * len(pd.unique(whole)) or is_full_design(table, rest):
            break
        traits = rest
    return traits
