"""Count the people behind a value: rows that repeat one combination of traits count once.

Many rows with one value show only that somebody came back. So each value's rows are compared, and
the cells in which they agree are its *combination*. If that could single a person out, the rows
are presumed to be one person's, unless they differ as the rows of different people do. Nothing here
needs to know who the subjects are, so it also protects those whom the search for them misses.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from qtabq.jit import compiled
from qtabq.table.columns.calendars import to_months
from qtabq.table.columns.identifiers import (
    counts_time,
    has_age_name,
    has_lifelong_name,
    has_pay_name,
    subjects_for_a_label,
)
from qtabq.table.columns.marginals import DAY
from qtabq.table.columns.scales import EXACT_INTEGERS
from qtabq.table.parsing import FEW_LABELS
from qtabq.table.subjects.groupings import MOSTLY, SLACK, RankedTable, by_columns
from qtabq.table.subjects.signs import MOST_ROWS, is_coordinate
from qtabq.table.thresholds import CROWD, MIN_SUBJECTS, MIN_SUBJECTS_FOR_A_NUMBER, Population

# How surely a value points at one person. An odd number, such as 37,400, does so only beside a
# trait that hardly any other rows have, such as a name.
_COARSE, _ODD, _FINE, _IDENTIFIER = range(4)
_COMPARED_ROWS = 32  # of a value; chance does not make so many agree
_LARGEST_SHARE = 0.25  # of the table; a person with more rows could not be hidden anyhow
# Numbers change from visit to visit, and so do a few labels, such as the ward. Rows are different
# people's if they differ in this many columns of labels, and in one more for each bit that they
# repeat; a trait of their own asks for as many again.
_WITNESSES = 3
_PAST_A_HOUSEHOLD = 50  # rows; fewer of both sexes may be a couple's
_POPULAR = 3.0  # a row's count over the mean count; it stays under 2 if any visit may be the last
_BY_CHANCE = 0.1  # an agreement that so many of a value's columns would have anyway tells nothing
_NEARLY_ALL = 0.75  # of a column's values; the others may be round by chance, or shared by a couple
_FURTHEST_YEARS = 250  # from 1970; a time beyond means never
_SPARSE = 4  # steps from one number to the next; closer ones would be sampled anyway
_NARROWING = 2  # a trait with fewer than this many times a value's rows is that value's own
_PORTRAIT = 3  # a label that repeats this many traits, with a number among them, may be a name
_SPECIFIC = 4  # coarse traits single out if by chance they would meet in one table of this many
_SLIGHT_BEND = 0.1  # by chance, one gap in 25 continues the two before it so nearly
_NEIGHBOURS = 11  # so a third of this many hardly ever do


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
        if not (is_few & (before >= MIN_SUBJECTS)).any():
            return subjects
        return pd.factorize(np.where(is_few[codes], people, -1 - rows))[0]

    @property
    def people(self) -> np.ndarray:
        """Number each row's presumed person from 0, in order of appearance."""
        largest = self.groups.max(axis=0)
        return pd.factorize(np.where(largest >= 0, largest, -1 - np.arange(len(largest))))[0]


class _Roles(NamedTuple):
    """What each column is to the search."""

    is_anchor: np.ndarray  # its values' rows are compared
    twin: np.ndarray
    is_witness: np.ndarray  # rows that differ in it may be different people's
    is_lifelong: np.ndarray  # rows that differ in it are
    is_axis: np.ndarray
    is_label: np.ndarray
    is_name: np.ndarray  # most of its texts are unshared, so one trait makes a portrait
    is_measure: np.ndarray
    is_popular: np.ndarray
    needed: np.ndarray  # witnesses, before those for the repeated bits
    most_rows: np.ndarray  # of one person


def find_repeats(
    table: RankedTable, keys: Collection[int], *, only_identifiers: bool = False
) -> Repeats:
    """Find the cells that one person repeats. The values of `keys` are suspected as fine ones are.

    With `only_identifiers` among the keys no other value is, as when the subjects are known.
    """
    columns = range(len(table.names))
    axes = [column for column in columns if is_coordinate(table, column)]
    is_axis, twins = np.isin(columns, axes), _twins(table)
    grades = [np.full(len(counts) - 1, _COARSE, np.int8) for counts in table.counts]
    for column in columns:
        if column in keys and table.kinds[column] == "identifier":
            grades[column][:] = _IDENTIFIER
        elif not only_identifiers:
            own = np.maximum(_grade_numbers(table, column), _FINE * (column in keys))
            if own.any() and not any(_follows(table, column, axis) for axis in axes):
                grades[column][:] = own
    for column, twin in enumerate(twins):  # the logarithm of a round number is as round
        join = np.maximum if {column, twin} & set(keys) else np.minimum
        grades[column] = join(grades[column], grades[twin], out=grades[twin])
    is_first = twins == np.arange(len(twins))
    labels = is_first & ((table.sizes <= FEW_LABELS) | (np.array(table.kinds) == "categorical"))
    most = _LARGEST_SHARE * table.num_rows
    repeated = [x[1:][(x[1:] >= MIN_SUBJECTS) & (x[1:] <= most)] for x in table.counts]
    needed = [
        _needed_witnesses(table, column, repeated[column], twins != twins[column])
        if _FINE in grades[column]
        else _WITNESSES
        for column in columns
    ]
    is_varied = table.sizes >= MIN_SUBJECTS_FOR_A_NUMBER
    is_rank = np.array([_is_rank(numbers) for numbers in table.numbers])
    roles = _Roles(
        is_anchor=np.array([own.any() or not only_identifiers for own in grades]),
        twin=twins,
        is_witness=labels,
        is_lifelong=np.array(list(map(has_lifelong_name, table.names))),
        is_axis=is_axis,
        is_label=is_varied & ~table.ordered,
        is_name=np.array([_are_like_names(table, column) for column in columns]),
        is_measure=is_varied & table.ordered & ~is_axis & ~is_rank,
        is_popular=np.array(list(map(_is_popular, repeated))),
        needed=np.array(needed, float),
        most_rows=np.array(
            [most if c in keys else min(most, _most_rows(repeated[c])) for c in columns]
        ),
    )
    starts, counts = (
        np.cumsum([0, *map(len, grades)]),
        np.concatenate([x[1:] for x in table.counts]),
    )
    presume = partial(_presume, np.array(table.codes, np.int32), starts, counts)
    groups = presume(roles, np.concatenate(grades))
    if not only_identifiers:
        own = [_largest_holdings(table, column, groups[column]) for column in columns]
        rosters = np.array([_is_roster(table, column, own[column], roles) for column in columns])
        missed = np.concatenate([_missed(table, c, own[c]) | rosters[c] for c in columns])
        if missed.any():
            roles = roles._replace(most_rows=np.where(rosters, np.inf, roles.most_rows))
            groups = presume(roles, np.where(missed, np.int8(_IDENTIFIER), np.concatenate(grades)))
    groups[axes] = -1  # every step of an axis would come out anyway
    return Repeats(table, groups)


def _is_rank(numbers: np.ndarray | None) -> bool:
    """Whether a few numbers count labels off, as those of the months do."""
    return (
        numbers is not None and len(numbers) <= FEW_LABELS and bool((np.diff(numbers) == 1).all())
    )


def _are_like_names(table: RankedTable, column: int) -> bool:
    """Whether most rows have a label that hardly any other has."""
    counts = table.counts[column][1:]
    return not table.ordered[column] and subjects_for_a_label(counts) > MIN_SUBJECTS


def _largest_holdings(table: RankedTable, column: int, groups: np.ndarray) -> np.ndarray:
    """The most rows that one presumed person has of each value."""
    cells = np.flatnonzero(groups >= 0)
    largest = np.zeros(len(table.counts[column]) - 1, np.int64)
    np.maximum.at(largest, table.codes[column][cells], np.bincount(groups[cells])[groups[cells]])
    return largest


def _is_roster(table: RankedTable, column: int, largest: np.ndarray, roles: _Roles) -> bool:
    """Whether a column of labels names single people.

    Its labels are all one kind of thing, so a person is not cleared for having commoner traits or
    more rows than a colleague.
    """
    if not roles.is_label[column] or roles.is_axis[column] or roles.is_popular[column]:
        return False
    is_trait = roles.is_measure | (table.sizes < table.sizes[column])  # and no other name for it
    fixed = by_columns(table, [column]).fixed & is_trait & (roles.twin == np.arange(len(is_trait)))
    counts = table.counts[column][1:]
    is_repeated = counts >= MIN_SUBJECTS
    if not fixed.any() or not is_repeated.any():
        return False
    if 2 * counts[is_repeated & (2 * largest > counts)].sum() >= counts[is_repeated].sum():
        return True
    if fixed.sum() > 1 and np.prod(table.sizes[fixed], dtype=float) == len(counts):
        return False  # it only spells out its traits, as "women under 30" does
    if roles.is_lifelong.any():  # different people would differ in these
        return bool(fixed[roles.is_lifelong].any())
    for trait in np.flatnonzero(fixed).tolist():
        if has_age_name(table.names[trait]) and fixed.sum() > 1:
            return True
        if has_pay_name(table.names[trait]) and _grade_numbers(table, trait).any():
            return True  # the pay of a job or a band is round
    # A price or a code tells products apart alone, and regions leave many states alike.
    coarse = np.flatnonzero(fixed & ~roles.is_measure)
    return len(coarse) >= _PORTRAIT and 2 * len(pd.unique(table.combine(coarse))) > len(counts)


def _missed(table: RankedTable, column: int, largest: np.ndarray) -> np.ndarray:
    """Where nearly all repeated values are one person's each, mark the others with as few rows."""
    counts = table.counts[column][1:]
    is_repeated, is_own = counts >= MIN_SUBJECTS, (counts >= MIN_SUBJECTS) & (2 * largest > counts)
    if is_own.sum() < max(_NEARLY_ALL * is_repeated.sum(), MIN_SUBJECTS_FOR_A_NUMBER):
        return np.zeros(len(counts), bool)
    return is_repeated & (largest == 0) & (counts <= 1.5 * counts[is_own].max())


@np.errstate(all="ignore")  # the largest doubles overflow, and count as conventional
def _grade_numbers(table: RankedTable, column: int) -> np.ndarray:
    """Grade each value by how little reason different people have to share it.

    They have one if it is round, or if its neighbours are shared too and lie close or follow each
    other regularly, as ages, doubling doses or the logarithms of counts do.
    """
    numbers, counts = table.numbers[column], table.counts[column][1:]
    grades = np.full(len(counts), _COARSE, np.int8)
    if numbers is None or len(numbers) < 2 or counts.max() < 2:
        return grades
    counts, gaps, step = counts[: len(numbers)], np.diff(numbers), table.steps[column]
    spacing = median_filter(np.append(gaps, gaps[-1]), _NEIGHBOURS)
    apart = (spacing >= _SPARSE * step) & ~_is_regular(gaps)
    shared = counts >= MIN_SUBJECTS
    if shared.sum() > FEW_LABELS and counts[shared].sum() >= MOSTLY * counts.sum():
        apart[shared] &= ~_is_regular(np.diff(numbers[shared]))  # a few strays hide no grid
    apart |= (counts >= MIN_SUBJECTS_FOR_A_NUMBER) & (median_filter(counts, _NEIGHBOURS) == 1)
    fine, size = apart, np.abs(numbers)
    if table.kinds[column] != "datetime":
        if counts_time(table.names[column], numbers) and not (numbers % 1).any():
            return grades
        fine = apart & ~_has_digits(size, 3) & ~_has_digits(size + step, 2)
        fine &= (size >= 1000) | ~_has_digits(size, 4)
        nudges = (0, step, 5 * step) if step <= 1 else (0,)  # 4.99 and 4.95 are as round as 5
        rounded = [times * (size + nudge) for nudge in nudges for times in (1, 2)]
        plain = _has_digits(np.array(rounded), 2).any(axis=0)
        grades[: len(size)] = _ODD * (apart & (2 * counts[plain].sum() < counts.sum()))
    grades[: len(size)][fine] = _FINE
    stands_in = _is_conventional(numbers, table.kinds[column]) | _is_filled_in(
        numbers, counts, step
    )
    grades[: len(size)][stands_in] = _COARSE
    return grades


def _is_conventional(numbers: np.ndarray, kind: str) -> np.ndarray:
    """Mark what stands for no value or for a period: 0, a type's limit, 1900-01-01, months."""
    size = np.abs(numbers)
    if kind == "datetime":
        months = to_months(numbers)
        turns_a_decade = (to_months(numbers + DAY) % 120) <= 1.01 / 31  # or is the day before
        is_epoch = turns_a_decade | (np.abs(months) > 12 * _FURTHEST_YEARS)
        return is_epoch | (months % 1 == 0).all()
    return _has_digits(size, 1) | (size >= EXACT_INTEGERS) | (np.log2(size + 1) % 1 == 0)


def _is_filled_in(numbers: np.ndarray, counts: np.ndarray, step: float) -> np.ndarray:
    """Mark a mean or median that stands where values were missing, and outnumbers all others."""
    shares = counts / counts.sum()
    is_mean = np.abs(numbers - numbers @ shares) <= step + 1e-9 * np.abs(numbers)
    is_median = np.abs(shares.cumsum() - shares / 2 - 0.5) <= shares / 2
    return (is_mean | is_median) & (counts > 2 * np.partition(counts, -2)[-2])


def _has_digits(sizes: np.ndarray, most: int) -> np.ndarray:
    """Mark the numbers that have at most so many significant digits."""
    scaled = sizes / 10 ** np.floor(np.log10(np.maximum(sizes, 1e-300)) + 1 - most)
    return np.abs(scaled - np.rint(scaled)) <= 2e-7 * scaled  # as far as single precision strays


def _is_regular(gaps: np.ndarray) -> np.ndarray:
    """Mark the numbers around which many gaps continue the two before them."""
    bends = np.abs(np.diff(np.log(gaps), 2))
    if len(bends) < _NEIGHBOURS:  # among few, it takes exact ones
        smooth = (bends < _SLIGHT_BEND**2).sum() + (bends < _SLIGHT_BEND).sum() / 2
        return np.full(len(gaps) + 1, smooth >= max(len(bends) / 3, 1.5))
    smooth = np.convolve(bends < _SLIGHT_BEND, np.ones(_NEIGHBOURS), "valid")
    return np.pad(smooth, (_NEIGHBOURS // 2 + 1, _NEIGHBOURS // 2 + 2), "edge") > _NEIGHBOURS / 3


def _follows(table: RankedTable, column: int, axis: int) -> bool:
    """Whether a column has one value at each step of an axis, as a year's inflation has."""
    if not table.sizes[column] <= table.sizes[axis] <= 2 * table.sizes[column]:
        return False
    return len(pd.unique(table.combine([column, axis]))) == table.sizes[axis]


def _twins(table: RankedTable) -> np.ndarray:
    """For each column, the first that puts the rows in the same order."""
    first: dict[int, int] = {}
    twins = np.arange(len(table.names))
    for column in np.flatnonzero(table.ordered).tolist():
        twins[column] = first.setdefault(hash(table.codes[column].tobytes()), column)
    return twins


def _most_rows(counts: np.ndarray) -> float:
    """Nobody has both very many rows, and far more than the others who came back."""
    return float(max(MOST_ROWS, CROWD * np.median(counts) if len(counts) else 0))


def _is_popular(counts: np.ndarray) -> bool:
    """Whether counts differ as those of popular prices do, and as people's visits do not."""
    return bool(len(counts) * np.square(counts).sum() > _POPULAR * float(counts.sum()) ** 2)


def _needed_witnesses(
    table: RankedTable, column: int, counts: np.ndarray, others: np.ndarray
) -> float:
    """How many a column of fine values needs, whose repeated ones have these `counts`.

    Twice as many as usual if those could be visits. None if they are popular, or thin out from
    chance ties upwards as heaped answers do, and fix none of the `others`.
    """
    if not len(counts):
        return _WITNESSES
    fixes = (by_columns(table, [column], counts.max()).fixed & others).any()
    if _is_popular(counts):
        return _WITNESSES * bool(fixes)
    return 0 if np.median(counts) < MIN_SUBJECTS_FOR_A_NUMBER and not fixes else 2 * _WITNESSES


@compiled
def _presume(
    codes: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    roles: _Roles,
    grades: np.ndarray,
) -> np.ndarray:
    """Return `Repeats.groups`. Values are numbered through, each column's from its `starts` on.

    A person's number ranks the value's count, so that where groups overlap the larger one wins.
    """
    width, length = codes.shape
    rows_by_value, ends = _sorted_rows(codes, starts, counts)
    numbers = np.argsort(np.argsort(counts, kind="mergesort"))
    groups = np.full((width, length), -1, np.int32)
    combination = np.empty(width, np.int32)
    for anchor in np.flatnonzero(roles.is_anchor):
        for value in range(starts[anchor], starts[anchor + 1]):
            size = counts[value]
            if not 2 <= size <= roles.most_rows[anchor]:
                continue
            rows = rows_by_value[ends[value] - size : ends[value]]
            compared = rows[:: (size - 1) // _COMPARED_ROWS + 1]
            grade, bits, rarest, witnesses, traits, measures = grades[value], 0.0, -1, 0, 0, 0
            for column in range(width):
                combination[column] = code = _agreed(
                    codes[column], compared, counts[starts[column] :]
                )
                witnesses += roles.is_witness[column] and code < 0
                if code < 0 or roles.twin[column] != column or column == roles.twin[anchor]:
                    continue
                other = starts[column] + code
                rarity = np.log2(length / counts[other])
                if rarity * (len(compared) - 1) >= np.log2(width / _BY_CHANCE):
                    bits += rarity
                    traits += 1
                    measures += (
                        roles.is_measure[column] and counts[other] <= _LARGEST_SHARE * length
                    )
                    if counts[other] <= _LARGEST_SHARE * length and grades[other] >= _FINE:
                        grade = max(grade, grades[other])
                    if rarest < 0 or counts[other] < counts[rarest]:
                        rarest = other
            has_own_trait = rarest >= 0 and counts[rarest] < _NARROWING * size
            if grade < _FINE and _is_a_time(combination, starts, counts, roles.is_axis, size):
                continue
            is_mixed = size >= _PAST_A_HOUSEHOLD and _differ(codes, compared, roles.is_lifelong)
            if grade != _IDENTIFIER and is_mixed:
                continue
            least = roles.needed[anchor] + bits
            if roles.is_popular[anchor] and rarest >= 0:  # a popular value goes with common traits
                least = max(roles.needed[anchor], np.log2(length / counts[rarest]))
            if grade != _IDENTIFIER and witnesses >= least + _WITNESSES * has_own_trait:
                continue
            is_portrait = size <= MOST_ROWS and (
                (roles.is_name[anchor] and traits > 0)
                or (roles.is_label[anchor] and traits >= _PORTRAIT and measures > 0)
            )
            if not (grade >= _FINE or (grade == _ODD and has_own_trait) or is_portrait):
                # One trait of its own is only another name for a value, as a code's name is.
                is_synonym = has_own_trait and measures < 2
                if size < MIN_SUBJECTS or bits < np.log2(_SPECIFIC * length) or is_synonym:
                    continue
                alike = rows_by_value[ends[rarest] - counts[rarest] : ends[rarest]]
                if not _singles_out(codes, combination, anchor, roles.twin, alike, size):
                    continue
            for trait in np.flatnonzero(combination >= 0):
                for row in rows:
                    if codes[trait, row] == combination[trait]:
                        groups[trait, row] = max(groups[trait, row], numbers[value])
    return groups


@compiled
def _sorted_rows(
    codes: np.ndarray, starts: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """List the rows of one value after another, and say where each value's end."""
    ends = np.cumsum(counts) - counts
    rows = np.empty(counts.sum(), np.int32)
    for column in range(len(codes)):
        for row, code in enumerate(codes[column]):
            if code >= 0:
                rows[ends[starts[column] + code]] = row
                ends[starts[column] + code] += 1
    return rows, ends


@compiled
def _agreed(codes: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> int:
    """The code that nearly all of the rows have where they have any, or -1."""
    agreed, present, others, allowed = -1, 0, 0, 0.0
    for row in rows:
        if codes[row] < 0:
            continue
        if agreed < 0:
            agreed = codes[row]
            allowed = SLACK * (1 - counts[agreed] / len(codes))
        present += 1
        others += codes[row] != agreed
        if others > allowed * len(rows):
            return -1
    return agreed if present > 1 and others <= allowed * present else -1


@compiled
def _differ(codes: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> bool:
    """Whether the rows differ in one of the marked columns, by more than slips of the hand."""
    for column in np.flatnonzero(columns):
        own = codes[column][rows]
        own = own[own >= 0]
        if len(own) and np.bincount(own).max() < (1 - SLACK) * len(own):
            return True
    return False


@compiled
def _is_a_time(
    combination: np.ndarray, starts: np.ndarray, counts: np.ndarray, is_axis: np.ndarray, size: int
) -> bool:
    """Whether a value's rows are just those of one step of an axis, as a year's dummy has."""
    axes = np.flatnonzero(is_axis & (combination >= 0))
    return bool((counts[starts[axes] + combination[axes]] == size).any())


@compiled
def _singles_out(
    codes: np.ndarray,
    combination: np.ndarray,
    anchor: int,
    twins: np.ndarray,
    rows: np.ndarray,
    size: int,
) -> bool:
    """Whether the combination without its anchor is had by few besides its own `size` rows."""
    others, found = np.flatnonzero((combination >= 0) & (twins != twins[anchor])), 0
    for row in rows:
        for column in others:
            if codes[column, row] != combination[column]:
                break
        else:
            found += 1
            if found >= 1.5 * size:
                return False
    return True
