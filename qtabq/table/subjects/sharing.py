"""Count the people behind a value: rows that repeat one combination of traits count once.

Many rows with one value show only that somebody came back. If the combination in which they agree
could single a person out, they are presumed to be one person's, unless they differ as the rows of
different people do. Nothing here needs to know who the subjects are, so it also protects those whom
the search for them misses.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from qtabq.table.columns.identifiers import has_age_name, has_pay_name
from qtabq.table.parsing import FEW_LABELS
from qtabq.table.subjects.agreement import (
    LARGEST_SHARE,
    Roles,
    Values,
    claim_cells,
    compare,
    list_values,
    single_out,
)
from qtabq.table.subjects.fineness import COARSE, FINE, ODD, grade_numbers
from qtabq.table.subjects.groupings import RankedTable, by_columns
from qtabq.table.subjects.signs import MOST_PLAIN_ROWS, MOST_ROWS, is_coordinate
from qtabq.table.thresholds import CROWD, MIN_SUBJECTS, MIN_SUBJECTS_FOR_A_NUMBER, Population

# Numbers change from visit to visit, and so do a few labels, such as the ward. Rows are different
# people's if they differ in this many columns of labels, and in one more for each bit they repeat.
_WITNESSES = 6
_PAST_A_HOUSEHOLD = 50  # rows; fewer of both sexes may be a couple's
_POPULAR = 3.0  # a row's count over the mean count; it stays under 2 if any visit may be the last
_NARROWING = 2  # a trait with fewer than this many times a value's rows is that value's own
_SPECIFIC = 4  # coarse traits single out if by chance they would meet in one table of this many


@dataclass(frozen=True, eq=False)
class Repeats:
    """`groups[column, row]` numbers the presumed person whose trait that cell is, or is -1."""

    table: RankedTable
    groups: np.ndarray

    def holders(self, column: int, subjects: np.ndarray | None) -> np.ndarray | None:
        """Return `subjects`, with presumed people in their place for the values that few share."""
        own, codes = self.groups[column], self.table.codes[column] + 1
        if own.max() < 0:
            return subjects
        rows = np.arange(len(own)) if subjects is None else subjects
        people = np.where(own >= 0, own, -1 - rows)
        before, after = (Population(subjects=x).holders(codes) for x in (subjects, people))
        is_few = after < np.minimum(before, CROWD)
        is_few &= self.table.counts[column] <= LARGEST_SHARE * len(own)
        if not (is_few & (before >= MIN_SUBJECTS)).any():
            return subjects
        return pd.factorize(np.where(is_few[codes], people, -1 - rows))[0]

    @property
    def people(self) -> np.ndarray:
        """Number each row's presumed person from 0, in order of appearance."""
        largest = self.groups.max(axis=0)
        return pd.factorize(np.where(largest >= 0, largest, -1 - np.arange(len(largest))))[0]


def find_repeats(
    table: RankedTable, keys: Collection[int], *, only_identifiers: bool = False
) -> Repeats:
    """Find the cells that one person repeats. The values of `keys` are suspected as fine ones are.

    With `only_identifiers` among the keys no other value is, as when the subjects are known.
    """
    values, roles, columns = list_values(table), _find_roles(table), range(len(table.names))
    identifiers = [column for column in keys if table.kinds[column] == "identifier"]
    is_repeated = (values.counts >= 2) & (values.counts <= LARGEST_SHARE * table.num_rows)
    is_person = is_repeated & np.isin(values.columns, identifiers)
    if not only_identifiers:
        is_crowd = np.concatenate([_are_crowds(counts[1:]) for counts in table.counts])
        by_column = _grade(table, roles, keys)
        heaped = [c for c in columns if FINE in by_column[c] and _is_heaped(table, c, roles)]
        grades = np.where(is_crowd, np.int8(COARSE), np.concatenate(by_column))
        suspects = np.flatnonzero(is_repeated & ~is_person & ~is_crowd)
        is_person[suspects] = _are_people(values, suspects, roles, grades, heaped)
        marked = np.split(is_person, np.cumsum(list(map(len, by_column))))
        rosters = [column for column in columns if _is_roster(table, column, roles, marked[column])]
        is_person |= np.isin(values.columns, rosters) & (values.counts >= 2)
    people = np.flatnonzero(is_person)
    # Where groups overlap, the larger one wins.
    groups = claim_cells(values, people[values.counts[people].argsort(kind="stable")])
    groups[roles.is_axis] = -1  # every step of an axis would come out anyway
    return Repeats(table, groups)


def _are_people(
    values: Values, suspects: np.ndarray, roles: Roles, grades: np.ndarray, heaped: list[int]
) -> np.ndarray:
    """Mark the suspected values whose rows are presumed to be one person's."""
    agreement, sizes = compare(values, suspects, roles, grades), values.counts[suspects]
    has_own_trait = (agreement.rarest >= 0) & (values.counts[agreement.rarest] < _NARROWING * sizes)
    is_fine = np.maximum(grades[suspects], agreement.finest) >= FINE
    is_pointed = is_fine | ((grades[suspects] == ODD) & has_own_trait)
    # One trait of its own is only another name for a value, as a code's name is.
    is_specific = agreement.bits >= np.log2(_SPECIFIC * values.cells.shape[1])
    is_specific &= (sizes >= MIN_SUBJECTS) & (~has_own_trait | (agreement.measures > 1))
    # A popular model of car, or a large group, has related traits too.
    columns = values.columns[suspects]
    is_specific &= ~roles.is_popular[columns] & (sizes <= MOST_ROWS)
    # Among values that come back as visits do, no difference in labels clears a rare fine one.
    is_rare = is_fine & (sizes <= MOST_PLAIN_ROWS)
    is_heaped = np.isin(columns, heaped) | roles.is_popular[columns]
    needed = np.select([is_heaped, is_rare], [has_own_trait * _WITNESSES / 2, np.inf], _WITNESSES)
    are_many = agreement.witnesses >= needed + agreement.bits * (is_fine | is_specific)
    are_many |= agreement.is_mixed & (sizes >= _PAST_A_HOUSEHOLD)
    doubted = np.flatnonzero(is_specific & ~is_pointed & ~are_many)
    is_pointed[doubted] = single_out(values, suspects[doubted], agreement.rarest[doubted], roles)
    return is_pointed & ~are_many


def _is_roster(table: RankedTable, column: int, roles: Roles, is_person: np.ndarray) -> bool:
    """Whether a column of labels names people: half of them do, or it fixes a person's trait.

    Its labels are all one kind of thing, so a person is not cleared for having commoner traits or
    more rows than a colleague.
    """
    counts = table.counts[column][1:]
    is_label = not table.ordered[column] and not roles.is_axis[column]
    if not is_label or len(counts) < MIN_SUBJECTS_FOR_A_NUMBER or roles.is_popular[column]:
        return False
    if counts.max() < MIN_SUBJECTS:
        return False
    if 2 * counts[is_person].sum() >= counts.sum():
        return True
    is_trait = roles.is_measure | (table.sizes < table.sizes[column])  # and no other name for it
    fixed = by_columns(table, [column]).fixed & is_trait & (roles.twin == np.arange(len(is_trait)))
    if fixed.sum() > 1 and np.prod(table.sizes[fixed], dtype=float) == len(counts):
        return False  # it only spells out its traits, as "women under 30" does
    if roles.is_lifelong.any():
        return bool(fixed[roles.is_lifelong].all())
    # A school year has an age and nothing else, and the pay of a job or a band is round.
    return any(
        (has_age_name(table.names[trait]) and fixed.sum() > 1)
        or (has_pay_name(table.names[trait]) and grade_numbers(table, trait).any())
        for trait in np.flatnonzero(fixed).tolist()
    )


def _find_roles(table: RankedTable) -> Roles:
    columns = np.arange(len(table.names))
    twins, first = columns.copy(), dict[int, int]()
    for column in np.flatnonzero(table.ordered).tolist():
        twins[column] = first.setdefault(hash(table.codes[column].tobytes()), column)
    is_label = (table.sizes <= FEW_LABELS) | (np.array(table.kinds) == "categorical")
    is_axis = np.array([is_coordinate(table, column) for column in columns.tolist()])
    return Roles(
        twin=twins,
        is_witness=is_label & (twins == columns),
        is_lifelong=table.is_lifelong,
        is_axis=is_axis,
        is_measure=table.ordered & (table.sizes >= MIN_SUBJECTS_FOR_A_NUMBER) & ~is_axis,
        is_popular=np.array([_is_popular(counts[1:]) for counts in table.counts]),
    )


def _grade(table: RankedTable, roles: Roles, keys: Collection[int]) -> list[np.ndarray]:
    """Grade each column's values by their digits, unless it is a key or follows an axis."""
    axes, grades = np.flatnonzero(roles.is_axis).tolist(), []
    for column, twin in enumerate(roles.twin):
        own = np.maximum(grade_numbers(table, column), FINE * (column in keys))
        if own.any() and any(_follows(table, column, axis) for axis in axes):
            own[:] = COARSE
        grades.append(own)
        # The logarithm of a round number is as round.
        join = np.maximum if column in keys or twin in keys else np.minimum
        grades[column] = join(own, grades[twin], out=grades[twin])
    return grades


def _follows(table: RankedTable, column: int, axis: int) -> bool:
    """Whether a column has one value at each step of an axis, as a year's inflation has."""
    if not table.sizes[column] <= table.sizes[axis] <= 2 * table.sizes[column]:
        return False
    return len(pd.unique(table.combine([column, axis]))) == table.sizes[axis]


def _is_heaped(table: RankedTable, column: int, roles: Roles) -> bool:
    """Whether counts thin out from chance ties upwards, and values fix no other column."""
    counts = table.counts[column][1:]
    counts = counts[(counts >= MIN_SUBJECTS) & (counts <= LARGEST_SHARE * table.num_rows)]
    if not len(counts) or np.median(counts) >= MIN_SUBJECTS_FOR_A_NUMBER:
        return False
    fixed = by_columns(table, [column], counts.max()).fixed
    return not fixed[roles.twin != roles.twin[column]].any()


def _are_crowds(counts: np.ndarray) -> np.ndarray:
    """Nobody has both very many rows, and far more than the others who came back."""
    is_large = counts > MOST_ROWS
    if not is_large.any() or _is_popular(counts):
        return is_large
    return is_large & (counts > CROWD * np.median(counts[counts >= MIN_SUBJECTS]))


def _is_popular(counts: np.ndarray) -> bool:
    """Whether repeats differ in number as those of popular prices do, and visits do not."""
    counts = counts[counts >= MIN_SUBJECTS]
    return bool(len(counts) * np.square(counts).sum() > _POPULAR * float(counts.sum()) ** 2)
