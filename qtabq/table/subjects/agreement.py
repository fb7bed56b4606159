"""Compare the rows that have one value. The cells in which they agree are its *combination*."""

from typing import NamedTuple

import numpy as np

from qtabq.jit import compiled
from qtabq.table.subjects.groupings import SLACK, RankedTable

LARGEST_SHARE = 0.25  # of the table; a person with more rows could not be hidden anyhow
_COMPARED_ROWS = 32  # of a value; chance does not make so many agree
_BY_CHANCE = 0.1  # an agreement that so many of a value's columns would have anyway tells nothing
_DIFFER, _ABSENT = -1, -2


class Values(NamedTuple):
    """A table's distinct values, numbered through from one column to the next."""

    cells: np.ndarray  # [column, row], and -1 if missing
    columns: np.ndarray
    counts: np.ndarray
    ends: np.ndarray  # of each value's part of `rows`
    rows: np.ndarray


def list_values(table: RankedTable) -> Values:
    lengths = [len(counts) - 1 for counts in table.counts]
    counts = np.concatenate([counts[1:] for counts in table.counts])
    cells = np.array(table.codes, np.int32)
    np.add(cells, np.cumsum([0, *lengths[:-1]], dtype=np.int32)[:, None], cells, where=cells >= 0)
    columns = np.repeat(np.arange(len(lengths)), lengths)
    rows = np.empty(counts.sum(), np.int32)
    values = Values(cells, columns, counts, counts.cumsum() - counts, rows)
    _deal_rows(values)
    return values


class Roles(NamedTuple):
    """What each column is to the comparison."""

    twin: np.ndarray  # the first column that says the same
    is_witness: np.ndarray  # rows that differ in it may be different people's
    is_lifelong: np.ndarray  # rows that differ in it are
    is_axis: np.ndarray
    is_measure: np.ndarray
    is_popular: np.ndarray  # its values' counts are more uneven than those of people's visits


class Agreement(NamedTuple):
    """What each value's rows have in common beyond chance, and in what they differ."""

    bits: np.ndarray  # how rare the combination is, if its traits were independent
    measures: np.ndarray  # the traits that are numbers, and not common
    rarest: np.ndarray  # the rarest trait, or -1
    finest: np.ndarray  # the highest grade of a trait that is not common
    witnesses: np.ndarray
    is_mixed: np.ndarray  # the rows differ in something lifelong


def compare(values: Values, chosen: np.ndarray, roles: Roles, grades: np.ndarray) -> Agreement:
    """Compare the rows of each `chosen` value. `grades` has an entry for every value."""
    kinds = float, np.int32, np.int32, np.int8, np.int32, bool
    found = Agreement(*(np.zeros(len(chosen), kind) for kind in kinds))
    found.rarest[:] = -1
    rarities = np.log2(values.cells.shape[1] / np.maximum(values.counts, 1))
    _compare(values, chosen, roles, grades, rarities, np.log2(len(roles.twin) / _BY_CHANCE), found)
    return found


def single_out(values: Values, chosen: np.ndarray, rarest: np.ndarray, roles: Roles) -> np.ndarray:
    """Mark the `chosen` values whose combination, without themselves, few other rows have."""
    alike = np.zeros(len(chosen), np.int64)
    enough = 1.5 * values.counts[chosen]  # nearer to two people's rows than to one's
    _count_alike(values, chosen, rarest, roles.twin, enough, np.empty_like(roles.twin), alike)
    return alike < enough


def claim_cells(values: Values, chosen: np.ndarray) -> np.ndarray:
    """Return for each cell the last of the `chosen` whose combination it is in, or -1."""
    owners = np.full(values.cells.shape, -1, np.int32)
    _claim(values, chosen, owners)
    return owners


@compiled
def _deal_rows(values: Values) -> None:
    for column in range(values.cells.shape[0]):
        for row in range(values.cells.shape[1]):
            value = values.cells[column, row]
            if value >= 0:
                values.rows[values.ends[value]] = row
                values.ends[value] += 1


@compiled
def _agreed(values: Values, value: int, column: int) -> int:
    """The value that nearly all the rows of `value` have in a column, where they have any."""
    size, end, cells, rows = values.counts[value], values.ends[value], values.cells, values.rows
    step = (size - 1) // _COMPARED_ROWS + 1
    agreed, present, others, allowed = _ABSENT, 0, 0, 0.0
    if size > 2 and cells[column, rows[end - 1]] == cells[column, rows[end - 2]]:
        agreed = cells[column, rows[end - 1]]  # so that a slip in the first row misleads nobody
    for place in range(end - size, end, step):
        cell = cells[column, rows[place]]
        if cell < 0:
            continue
        if not present:
            agreed = cell if agreed < 0 else agreed
            allowed = SLACK * (1 - values.counts[agreed] / cells.shape[1])
        present += 1
        others += cell != agreed
        if others > allowed * (size // step + 1):
            return _DIFFER
    return _DIFFER if others > allowed * present else agreed if present > 1 else _ABSENT


@compiled
def _compare(
    values: Values,
    chosen: np.ndarray,
    roles: Roles,
    grades: np.ndarray,
    rarities: np.ndarray,
    telling: float,
    found: Agreement,
) -> None:
    counts, (width, length) = values.counts, values.cells.shape
    for index in range(len(chosen)):
        value = chosen[index]
        size, own = counts[value], roles.twin[values.columns[value]]
        repeats = (size - 1) // ((size - 1) // _COMPARED_ROWS + 1)
        for column in range(width):
            trait = _agreed(values, value, column)
            if trait == _DIFFER:
                found.witnesses[index] += roles.is_witness[column]
                found.is_mixed[index] |= roles.is_lifelong[column]
            is_other = trait >= 0 and roles.twin[column] == column and column != own
            if not is_other or rarities[trait] * repeats < telling:
                continue
            found.bits[index] += rarities[trait]
            if counts[trait] <= LARGEST_SHARE * length:
                found.measures[index] += roles.is_measure[column]
                if grades[trait] > found.finest[index]:
                    found.finest[index] = grades[trait]
            if found.rarest[index] < 0 or counts[trait] < counts[found.rarest[index]]:
                found.rarest[index] = trait


@compiled
def _count_alike(
    values: Values,
    chosen: np.ndarray,
    rarest: np.ndarray,
    twins: np.ndarray,
    enough: np.ndarray,
    traits: np.ndarray,
    alike: np.ndarray,
) -> None:
    for index in range(len(chosen)):
        value, end, length = chosen[index], values.ends[rarest[index]], 0
        for column in range(len(twins)):
            traits[length] = _agreed(values, value, column)
            length += traits[length] >= 0 and twins[column] != twins[values.columns[value]]
        for place in range(end - values.counts[rarest[index]], end):
            for k in range(length):
                if values.cells[values.columns[traits[k]], values.rows[place]] != traits[k]:
                    break
            else:
                alike[index] += 1
                if alike[index] >= enough[index]:
                    break


@compiled
def _claim(values: Values, chosen: np.ndarray, owners: np.ndarray) -> None:
    for index in range(len(chosen)):
        value = chosen[index]
        for column in range(len(owners)):
            trait = _agreed(values, value, column)
            if trait >= 0:
                for place in range(values.ends[value] - values.counts[value], values.ends[value]):
                    if values.cells[column, values.rows[place]] == trait:
                        owners[column, values.rows[place]] = index
