"""Judge whether the groups of a grouping are subjects, and which columns are their keys.

A subject has few rows. These share fixed traits, or go through waves such as years. And subjects
are individuals: unlike days or price levels, one says nothing about the next.
"""

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd

from qtabq.table.columns.identifiers import (
    counts_time,
    has_key_name,
    has_person_name,
    has_time_name,
    is_evenly_spread,
)
from qtabq.table.parsing import FEW_LABELS
from qtabq.table.subjects.groupings import MOSTLY, Grouping, RankedTable
from qtabq.table.thresholds import CROWD, MIN_SUBJECTS

_ENOUGH_TO_TEST = 200  # fewer values of a bell-shaped law can pass for uniform

ENOUGH_GROUPS = 50  # fewer are labels, such as car models, unless more speaks for subjects
MOST_ROWS = 100  # of a subject: two years of weeks; larger groups are schools, shops or towns
MOST_PLAIN_ROWS = 25  # the same where no name, waves or equal sizes speak for subjects
_LEAST_CLASS = 20  # rows; groups this large, of unequal size and without waves, are classes
_FEW_REPEATS = 0.1  # of the rows; fewer change no relation, and their values count once anyway
TWO_ROWS = 0.45  # the share of repeats at which groups have nearly two rows on average
_SCREENED_ROWS = 200  # give a share of changes to a few percent


def names_subjects(subjects: Grouping, column: int, declared: Collection[int]) -> bool:
    """Whether a column is an identifier or the subjects' key, rather than a trait of theirs."""
    table = subjects.table
    name, numbers = table.names[column], table.numbers[column]
    if table.kinds[column] == "identifier" or list(declared) == [column]:
        return True
    # Part of a declared key, such as a household's number, is shared by a few subjects.
    part = column in declared and table.sizes[column] >= max(FEW_LABELS, len(subjects) / CROWD)
    if not (part or subjects.is_one_to_one(column)):
        return False
    if numbers is None or has_key_name(name) or has_person_name(name):
        return True
    if len(numbers) < CROWD:
        return False
    if table.kinds[column] == "datetime" or counts_time(name, numbers) or (numbers % 1).any():
        return False
    if not part and not 0 <= len(subjects) - len(numbers) <= table.counts[column][0]:
        return False
    if np.mean(np.diff(pd.unique(table.codes[column])) > 0) >= MOSTLY:
        return True  # handed out in the order of the rows
    # Two of three signs: a key comes first, has no bell or tail, and is free of the ties that
    # measurements would have if they lay this close together.
    steps = np.diff(np.unique(numbers))
    expected_ties = len(steps) * steps.min() / (3 * np.median(steps))
    even = is_evenly_stepped(numbers) or (
        len(numbers) >= _ENOUGH_TO_TEST and is_evenly_spread(numbers)
    )
    untied = expected_ties >= 3 and (subjects.has_waves or subjects.is_exact)
    return sum([column == 0, even, untied]) >= 2


def is_coordinate(table: RankedTable, column: int) -> bool:
    """Whether a column steps through times or along a grid, which group rows but are nobody."""
    name, numbers, kind = table.names[column], table.numbers[column], table.kinds[column]
    if numbers is None:
        return has_time_name(name)
    if kind == "identifier" or not is_evenly_stepped(numbers):
        return False
    if kind == "datetime" or counts_time(name, numbers):
        return True
    counts = table.counts[column][1:]  # rounded measurements step evenly too, but have a peak
    return bool((numbers % 1).any() and counts.max() <= 2 * np.median(counts))


def is_time_axis(table: RankedTable, column: int) -> bool:
    """Whether a column that looks like a row number is one along which measurements drift."""
    name, numbers = table.names[column], table.numbers[column]
    if table.kinds[column] != "identifier" or has_key_name(name) or has_person_name(name):
        return False
    if numbers is None or len(numbers) < table.num_rows or numbers[-1] > 2 * len(numbers):
        return False
    steps = np.diff(table.ranks[:, table.codes[column].argsort()], axis=1)
    drifts = table.distance(steps) < table.chance_distance / 2
    # A table that is merely sorted by a column never steps back in it.
    wavers = np.minimum((steps > 0).mean(axis=1), (steps < 0).mean(axis=1)) > 0.25
    return bool((table.ordered & drifts & wavers).any())


def is_evenly_stepped(numbers: np.ndarray) -> bool:
    """Whether most ascending numbers follow each other at about the least distance."""
    steps = np.diff(numbers)
    return len(steps) > 0 and bool(np.median(steps) < 1.15 * steps.min())  # as months do


def is_key(grouping: Grouping, column: int) -> bool:
    """Whether the values of `column`, which make the groups, stand for subjects."""
    name, numbers = grouping.table.names[column], grouping.table.numbers[column]
    if grouping.has_identifier:
        return _repeats_on_purpose(grouping, name)
    if column in grouping.table.people or has_key_name(name):
        return bool(grouping.is_contiguous or grouping.fixed.any() or grouping.has_waves)
    if str(name).lower().endswith("id") and grouping.has_waves and grouping.is_regular:
        return True  # such as hhid, but not paid
    # A few labels are far more often treatments than subjects.
    measured = numbers is not None and bool((numbers % 1).any())
    return not measured and len(grouping) >= FEW_LABELS and _is_unnamed_key(grouping)


def is_subjects_key(grouping: Grouping) -> bool:
    """Whether a key's groups are the table's subjects, and not its districts or stray repeats."""
    assert grouping.key is not None
    name = grouping.table.names[grouping.key]
    if grouping.key in grouping.table.people:
        return grouping.has_identifier or grouping.is_regular or bool(grouping.individual.any())
    if not has_few_rows(grouping) or grouping.repeats < _FEW_REPEATS:
        return False
    if grouping.has_identifier and has_key_name(name) and grouping.repeats >= TWO_ROWS:
        is_rank = grouping.smooth.any() and not (grouping.individual.any() or grouping.has_waves)
        return not is_rank and (_is_no_class(grouping) or bool(grouping.fixed.any()))
    if not grouping.has_identifier and (_has_large_groups(grouping) or _lists_members(grouping)):
        return False
    if grouping.has_waves:
        return grouping.has_identifier or bool(grouping.individual.any())
    return _is_no_class(grouping) and _describes_rows(grouping)


def _lists_members(grouping: Grouping) -> bool:
    """Whether the rows of a group are different people, as those of a family or a class are.

    They differ in sex, or are merely numbered: no trait, time or common length joins them.
    """
    table = grouping.table
    waves = [(table.names[c], table.numbers[c]) for c in np.flatnonzero(grouping.waves)]
    is_timed = any(has_time_name(name) if x is None else counts_time(name, x) for name, x in waves)
    return grouping.is_mixed or not (is_timed or grouping.is_balanced or grouping.fixed.any())


def _describes_rows(grouping: Grouping) -> bool:
    """Whether the groups fix much of a row. Within a village or a class, people differ in most."""
    table, fixed = grouping.table, grouping.fixed
    varying = (table.sizes > 1) & (np.arange(len(fixed)) != grouping.key)
    labels = varying & (table.sizes <= FEW_LABELS)
    is_design = grouping.is_balanced and grouping.typical_size >= MIN_SUBJECTS
    much = 2 * fixed.sum() >= varying.sum() or 2 * (fixed & labels).sum() > labels.sum()
    return bool(is_design or (much and grouping.traits.any()))


def _has_large_groups(grouping: Grouping) -> bool:
    """If each visit is the last with one chance, the typical size stays under twice the mean.

    Popular labels, round numbers and districts go far beyond.
    """
    return grouping.typical_size > 2 * grouping.sizes.mean()


def has_few_rows(grouping: Grouping) -> bool:
    """Whether groups are small enough for subjects. A name or a long series lifts the limit."""
    name = None if grouping.key is None else grouping.table.names[grouping.key]
    is_named = grouping.key in grouping.table.people or str(name).lower() == "id"
    if is_named or grouping.typical_size <= MOST_ROWS:
        return True
    series = grouping.is_balanced or (grouping.is_contiguous and grouping.has_waves)
    return series and len(grouping) >= ENOUGH_GROUPS


def are_subjects(grouping: Grouping) -> bool:
    """Whether groups that follow from the order of the rows are subjects."""
    return _has_subjects_size(grouping) and _are_individuals(grouping, least=1)


def share_traits(grouping: Grouping) -> bool:
    """Whether a combination of traits repeats as subjects' traits do, and not as chance does."""
    # Independent rows leave more groups of one row than of any other size.
    crowded = grouping.is_contiguous or grouping.has_few_singles
    if not crowded or not _has_subjects_size(grouping) or _has_large_groups(grouping):
        return False
    # Neighbouring towns or nests resemble each other in much, and neighbouring people in little.
    apart = grouping.individual.sum() >= max(2 * grouping.smooth.sum(), 1)
    return bool(apart and _is_no_class(grouping) and _describes_rows(grouping))


def _is_no_class(grouping: Grouping) -> bool:
    return (
        grouping.is_balanced or grouping.typical_size <= _LEAST_CLASS or _count_fine(grouping) > 1
    )


def is_combinations(grouping: Grouping) -> bool:
    """Whether the groups are just the combinations of some fixed columns."""
    table, fixed = grouping.table, np.flatnonzero(grouping.fixed)
    if len(fixed) < 2 or len(pd.unique(table.combine(fixed))) < MOSTLY * len(grouping):
        return False
    return is_full_design(table, fixed)


def is_full_design(table: RankedTable, columns: np.ndarray) -> bool:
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


def _repeats_on_purpose(grouping: Grouping, name: Hashable) -> bool:
    """Free text and first names also repeat now and then, but say little about the row."""
    if has_person_name(name) or (has_key_name(name) and "name" not in str(name).lower()):
        return True
    is_usual = grouping.repeats >= TWO_ROWS and grouping.has_few_singles
    return is_usual or grouping.traits.sum() > 1 or _count_fine(grouping) > 0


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
    if not (many or numbers or described):
        return False
    if not grouping.is_regular and is_combinations(grouping):
        return False  # the column is computed from others, as humidity is
    return _has_subjects_size(grouping) and bool(grouping.traits.any())


def _count_fine(grouping: Grouping) -> int:
    """Count the traits that have many values."""
    return int(np.sum(grouping.table.sizes[grouping.traits] >= FEW_LABELS))


def _has_subjects_size(grouping: Grouping) -> bool:
    """Whether there are many groups, of a few rows each."""
    if len(grouping) < FEW_LABELS or (grouping.repeats < TWO_ROWS and not grouping.has_waves):
        return False
    if not grouping.is_contiguous and _has_large_groups(grouping):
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
    lead = individual.sum() - (smooth & ~(coarse & grouping.fixed)).sum()
    enough = lead >= 0
    if grouping.is_regular and grouping.has_waves:
        # Days by hours look like a panel too, so without a clear lead the fine columns decide.
        # A third of them is enough, as subjects may be numbered by more than their site.
        enough = lead > 1 or 2 * (individual & ~coarse).sum() >= (smooth & ~coarse).sum()
    return bool(enough and individual.sum() >= least)


def _may_fix_or_cross(grouping: Grouping) -> bool:
    """A quick look at a few pairs of rows, which spares wide tables the full comparison."""
    table, last = grouping.table, np.empty(len(grouping), np.int64)
    last[grouping.groups] = np.arange(table.num_rows)
    rows = np.flatnonzero(last[grouping.groups] != np.arange(table.num_rows))[:_SCREENED_ROWS]
    partners = last[grouping.groups[rows]]
    differ = (table.ranks[:, rows] != table.ranks[:, partners]).mean(axis=1)
    fixes = differ < table.chance_to_differ / 2
    crosses = (differ == 1) & (table.sizes <= MOST_ROWS)
    return bool(fixes.sum() > 1 or crosses.any())
