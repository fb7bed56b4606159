"""Propose groupings of rows, and judge whether their groups are subjects.

A subject has few rows. These share fixed traits, or go through waves such as years. And subjects
are individuals: unlike days or price levels, one says nothing about the next.
"""

from collections.abc import Collection, Hashable, Iterator

import numpy as np
import pandas as pd

from qtabq.table.inference.identifiers import has_key_name, has_person_name
from qtabq.table.inference.keys import is_coordinate, is_evenly_stepped
from qtabq.table.inference.likeness import Grouping, RankedTable
from qtabq.table.parsing.numbers import FEW_LABELS
from qtabq.table.privacy import CROWD, MIN_SUBJECTS

ENOUGH_GROUPS = 50
"""Text with fewer values is taken for labels, such as car models, unless more speaks for a key."""
_MOST_ROWS = 100  # of a subject: two years of weeks; larger groups are schools, shops or towns
MOST_PLAIN_ROWS = 25  # the same where no name, waves or equal sizes speak for subjects
_TWO_ROWS = 0.45  # the share of repeats at which groups have nearly two rows on average
_PROBES = 48  # rows whose best match is sought; each costs a pass over the table
_MOST_TRAITS = 30  # pruning more would take long, and they tell subjects apart as they are
_SCREENED_ROWS = 200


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
        if (grouping.has_identifier or has_few_rows(grouping)) and _is_key(grouping, column):
            yield grouping


def has_few_rows(grouping: Grouping) -> bool:
    """Whether groups are small enough for subjects. A name or a long series lifts the limit."""
    name = None if grouping.key is None else grouping.table.names[grouping.key]
    if grouping.typical_size <= _MOST_ROWS or has_person_name(name) or str(name).lower() == "id":
        return True
    series = grouping.is_balanced or (grouping.is_contiguous and grouping.has_waves)
    return series and len(grouping) >= ENOUGH_GROUPS


def keyless_groupings(table: RankedTable) -> Iterator[Grouping]:
    """Yield the groupings that the order of rows, or a combination of traits, shows."""
    if table.num_rows < 2 * FEW_LABELS:
        return
    for grouping in sorted(_by_waves(table), key=len):
        panel = _has_subjects_size(grouping) and grouping.has_waves
        if panel and _are_individuals(grouping, least=1) and not _is_combinations(grouping):
            yield grouping
    for grouping in sorted(_by_runs(table), key=len, reverse=True):
        if _has_subjects_size(grouping) and _are_individuals(grouping, least=1):
            yield grouping
    shared = _lasting(table, _shared_traits(table))
    # Rows that agree mainly in months, weekdays and the like share a place in the calendar.
    if len(shared) > max(1, 2 * sum(is_coordinate(table, column) for column in shared) - 1):
        finest = shared[table.sizes[shared].argmax()]
        # In the order of the finest trait, a column that is computed from it is smooth.
        places = table.codes[finest] * table.num_rows + pd.factorize(table.combine(shared))[0]
        grouping = Grouping(table, np.unique(places, return_inverse=True)[1], finest)
        if len(grouping) < ENOUGH_GROUPS or grouping.repeats == 0:
            return
        # Independent rows leave more groups of one row than of any other size.
        crowded = grouping.is_contiguous or np.mean(grouping.sizes == 1) <= 1 / 3
        sized = (crowded and _has_subjects_size(grouping)) or _has_returning_subjects(grouping)
        if sized and _are_individuals(grouping, least=1) and not _is_full_design(table, shared):
            yield Grouping(table, grouping.groups)


def _is_key(grouping: Grouping, column: int) -> bool:
    name, numbers = grouping.table.names[column], grouping.table.numbers[column]
    if grouping.has_identifier:
        return _repeats_on_purpose(grouping, name)
    if has_person_name(name) or has_key_name(name):
        return bool(grouping.is_contiguous or grouping.fixed.any() or grouping.has_waves)
    if str(name).lower().endswith("id") and grouping.has_waves and grouping.is_regular:
        return True  # such as hhid, but not paid
    # A few labels or whole numbers are far more often treatments than subjects.
    measured = numbers is not None and bool((numbers % 1).any())
    return (measured or grouping.table.sizes[column] >= FEW_LABELS) and _is_unnamed_key(grouping)


def _repeats_on_purpose(grouping: Grouping, name: Hashable) -> bool:
    """Free text and first names also repeat now and then, but say little about the row."""
    if has_person_name(name) or (has_key_name(name) and "name" not in str(name).lower()):
        return True
    return grouping.repeats >= _TWO_ROWS or grouping.traits.sum() > 1 or _count_fine(grouping) > 0


def _is_unnamed_key(grouping: Grouping) -> bool:
    if not (grouping.is_regular or _may_fix_or_cross(grouping)):
        return False
    if not _are_individuals(grouping, least=0):
        return False
    many = len(grouping) >= ENOUGH_GROUPS
    if grouping.has_waves:
        differ = grouping.individual.any() or grouping.fixed.any()
        return grouping.is_contiguous or bool(differ and (many or grouping.is_balanced))
    described = grouping.is_regular and _count_fine(grouping) > 0
    numbers = grouping.key is not None and grouping.table.ordered[grouping.key]
    if len(grouping) < FEW_LABELS or not (many or numbers or described):
        return False
    if not grouping.is_regular and _is_combinations(grouping):
        return False  # the column is computed from others, as humidity is
    if _has_subjects_size(grouping):
        return bool(grouping.traits.any()) or _is_lone_trait(grouping)
    return _has_returning_subjects(grouping)


def _has_returning_subjects(grouping: Grouping) -> bool:
    """Where many have one row, only fine traits tell: census weights fix sex and race too."""
    at_risk = np.mean(grouping.sizes[grouping.groups] >= MIN_SUBJECTS) >= 0.05
    if not at_risk or grouping.typical_size > CROWD or grouping.fixed.mean() < 1 / 3:
        return False
    apart = grouping.individual.sum() >= 2 * grouping.smooth.sum()
    return bool(apart and _count_fine(grouping) >= (1 if grouping.repeats >= 1 / 3 else 2))


def _count_fine(grouping: Grouping) -> int:
    """Count the traits that have many values."""
    return int(np.sum(grouping.table.sizes[grouping.traits] >= FEW_LABELS))


def _is_lone_trait(grouping: Grouping) -> bool:
    """Numbers that lie far apart repeat in equal counts, or in runs that sorting did not make."""
    assert grouping.key is not None
    numbers = grouping.table.numbers[grouping.key]
    if numbers is None or is_evenly_stepped(numbers):
        return False
    rises = np.diff(grouping.groups)[np.diff(grouping.groups) != 0] > 0
    return grouping.is_balanced or (grouping.is_contiguous and 0.25 < rises.mean() < 0.75)


def _has_subjects_size(grouping: Grouping) -> bool:
    """Whether there are many groups, of a few rows each."""
    if len(grouping) < FEW_LABELS or grouping.repeats < _TWO_ROWS:
        return False
    # If each visit is the last with one chance, the typical size stays under twice the mean.
    # Popular labels and round numbers go far beyond.
    if not grouping.is_contiguous and grouping.typical_size > 2 * grouping.sizes.mean():
        return False
    sure = grouping.is_balanced or grouping.has_waves or _count_fine(grouping) > 1
    if sure and len(grouping) >= ENOUGH_GROUPS:
        return has_few_rows(grouping)
    return grouping.typical_size <= MOST_PLAIN_ROWS


def _are_individuals(grouping: Grouping, least: int) -> bool:
    """Whether groups are unlike their neighbours in `least` columns, and in most that tell."""
    individual, smooth = grouping.individual, grouping.smooth
    # Subjects are often numbered by site or treatment, so traits of few values may be smooth.
    coarse = grouping.table.sizes < CROWD
    if grouping.is_regular and grouping.has_waves:
        # In a plain panel their order may follow more than that, so a third of the rest is enough.
        enough = 2 * (individual & ~coarse).sum() >= (smooth & ~coarse).sum()
    else:
        enough = individual.sum() >= (smooth & ~(coarse & grouping.fixed)).sum()
    return bool(enough and individual.sum() >= least)


def _may_fix_or_cross(grouping: Grouping) -> bool:
    """A quick look at a few pairs of rows, which spares wide tables the full comparison."""
    table, last = grouping.table, np.empty(len(grouping), np.int64)
    last[grouping.groups] = np.arange(table.num_rows)
    rows = np.flatnonzero(last[grouping.groups] != np.arange(table.num_rows))[:_SCREENED_ROWS]
    partners = last[grouping.groups[rows]]
    differ = (table.ranks[:, rows] != table.ranks[:, partners]).mean(axis=1)
    fixes = differ < table.chance_to_differ / 2
    crosses = (differ == 1) & (table.sizes <= _MOST_ROWS)
    return bool(fixes.sum() > 1 or crosses.any())


def _by_waves(table: RankedTable) -> Iterator[Grouping]:
    """Start a group where a column falls back, or deal each wave's rows out to the groups."""
    for column, codes in enumerate(table.codes):
        counts = table.counts[column][1:]
        if not 1 < table.sizes[column] <= table.num_rows / CROWD:
            continue
        steps = np.diff(codes)
        starts = np.append(True, steps <= 0)
        # Subjects start at the first wave or go through the waves one by one. Sorted rows do not.
        orderly = (
            np.mean(codes[starts] == codes[0]) >= 0.9 or 2 * (steps == 1).sum() > (~starts).sum()
        )
        if orderly and 1 - starts.mean() >= _TWO_ROWS and (steps < 0).sum() > (steps == 0).sum():
            yield Grouping(table, starts.cumsum() - 1)
        elif np.ptp(counts) == 0 and counts.sum() == table.num_rows and len(counts) <= _MOST_ROWS:
            yield Grouping(table, pd.Series(codes).groupby(codes).cumcount().to_numpy())


def _by_runs(table: RankedTable) -> Iterator[Grouping]:
    """Start a group where a fine number changes, if it then leaps as from person to person."""
    for column in np.flatnonzero(table.ordered & (table.sizes >= FEW_LABELS)):
        starts = np.append(True, np.diff(table.codes[column]) != 0)
        if 1 - starts.mean() >= _TWO_ROWS:
            grouping = Grouping(table, starts.cumsum() - 1)
            if grouping.traits[column] and np.mean(grouping.sizes == 1) <= 1 / 3:
                yield grouping


def _shared_traits(table: RankedTable) -> np.ndarray:
    """Find the columns in which rows nearly always agree with their closest match.

    As in record linkage, an agreement counts for as much as its value is rare.
    """
    probes = np.random.default_rng(0).permutation(table.num_rows)[:_PROBES]
    surprise = np.zeros((len(probes), table.num_rows), np.float32)
    for codes, counts, ranks in zip(table.codes, table.counts, table.ranks, strict=True):
        rarity = np.log(table.num_rows / counts[codes[probes] + 1], dtype=np.float32)
        surprise += (ranks == ranks[probes, None]) * rarity[:, None]
    surprise[np.arange(len(probes)), probes] = -1
    # Some probes are the only row of their subject, and have no true match.
    best = surprise.max(axis=1).argsort()[len(probes) // 3 :]
    agree = table.ranks[:, probes[best]] == table.ranks[:, surprise.argmax(axis=1)[best]]
    return np.flatnonzero((agree.mean(axis=1) >= 0.9) & (table.sizes > 1))


def _lasting(table: RankedTable, traits: np.ndarray) -> np.ndarray:
    """Drop the traits that change now and then, such as a dose, as they split a subject's rows."""
    while 2 < len(traits) <= _MOST_TRAITS:
        whole = table.combine(traits)
        without = [len(pd.unique(whole - table.combine([column]))) for column in traits]
        rest = np.delete(traits, np.argmin(without))
        if min(without) > 0.95 * len(pd.unique(whole)) or _is_full_design(table, rest):
            break
        traits = rest
    return traits


def _is_combinations(grouping: Grouping) -> bool:
    """Whether the groups are just the combinations of some fixed columns."""
    table, fixed = grouping.table, np.flatnonzero(grouping.fixed)
    if len(fixed) < 2 or len(pd.unique(table.combine(fixed))) < 0.9 * len(grouping):
        return False
    return _is_full_design(table, fixed)


def _is_full_design(table: RankedTable, columns: np.ndarray) -> bool:
    """Whether a quarter or more of some columns' combinations occur, as in a crossed experiment.

    Subjects have only a small part of the combinations that their traits allow.
    """
    possible, found, combined = 1.0, 1, table.combine([])
    for column in columns[table.sizes[columns].argsort(kind="stable")]:
        combined += table.combine([column])
        # A coarse column that those before it fix, such as a last dummy, adds no combinations.
        count = len(pd.unique(combined))
        if count > found or table.sizes[column] >= FEW_LABELS:
            possible, found = possible / (1 - table.chance_to_differ[column]), count
    return possible <= 4 * found
