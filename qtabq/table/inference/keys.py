"""Tell the keys of subjects from times and traits, which can look the same in a single column."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from qtabq.table.inference.identifiers import (
    counts_time,
    has_key_name,
    has_person_name,
    has_time_name,
    is_evenly_spread,
)
from qtabq.table.inference.likeness import MOSTLY, Grouping, RankedTable
from qtabq.table.parsing.numbers import FEW_LABELS
from qtabq.table.privacy import CROWD

_ENOUGH_TO_TEST = 200  # fewer values of a bell-shaped law can pass for uniform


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
    return bool(kind == "datetime" or counts_time(name, numbers) or (numbers % 1).any())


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
    return len(steps) > 0 and bool(np.median(steps) < 1.5 * steps.min())
