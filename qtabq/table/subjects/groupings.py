"""Measure how alike the rows of a group are, against rows of the next group and against chance."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from qtabq.table.columns.identifiers import has_lifelong_name, has_person_name
from qtabq.table.columns.kinds import ColumnType
from qtabq.table.columns.scales import Grid
from qtabq.table.parsing import FEW_LABELS

_PAIRS = 2000  # of rows; they give a share to about two percent
SLACK = 0.2  # of the changes that chance would bring: people move, and values are mistyped
_EXPECTED = 10  # events that chance would bring, before their absence means something
MOSTLY = 0.9  # real tables have a few rows out of place


class RankedTable:
    """A table as `ranks[column, row]` between 0 and 1, which are equal where the cells are.

    Labels rank in order of appearance, and missing values first.
    """

    def __init__(
        self, cells: Mapping[Hashable, pd.Series], types: Mapping[Hashable, ColumnType]
    ) -> None:
        self.names = list(cells)
        self.num_rows = len(cells[self.names[0]])
        self.codes: list[np.ndarray] = []
        self.counts: list[np.ndarray] = []
        self.numbers: list[np.ndarray | None] = []
        self.ranks = np.empty((len(cells), self.num_rows), np.float32)
        for column, (name, values) in enumerate(cells.items()):
            codes, distinct = pd.factorize(values)
            numbers = None
            if types[name].scale is not None:
                numbers = types[name].numbers(pd.Series(distinct, dtype=distinct.dtype, name=name))
                order = numbers.argsort(kind="stable")
                codes = np.append(order.argsort(), -1)[codes]
                numbers = numbers[order][: np.count_nonzero(~np.isnan(numbers))]
            counts = np.bincount(codes + 1)
            self.ranks[column] = ((counts.cumsum() - counts / 2) / self.num_rows)[codes + 1]
            self.codes.append(codes)
            self.counts.append(counts)
            self.numbers.append(numbers)
        self.ordered = np.array([numbers is not None for numbers in self.numbers])
        self.kinds = [types[name].kind for name in cells]
        # Text under such a header that is no identifier lists kinds, such as a school's subjects.
        self.people = {
            column
            for column, name in enumerate(cells)
            if has_person_name(name) and (self.ordered[column] or types[name].kind == "identifier")
        }
        self.steps = [getattr(types[name].scale, "grid", Grid()).step for name in cells]
        self.sizes = np.array([np.count_nonzero(counts) for counts in self.counts])
        # With many values, `male` is a share.
        self.is_lifelong = (self.sizes <= FEW_LABELS) & list(map(has_lifelong_name, cells))
        shares = [counts / self.num_rows for counts in self.counts]
        self.chance_to_differ = np.array([1 - np.square(share).sum() for share in shares])
        twice_the_variance = np.array([(1 - (share**3).sum()) / 6 for share in shares])
        self.chance_distance = np.where(self.ordered, twice_the_variance, self.chance_to_differ)

    def combine(self, columns: Iterable[int]) -> np.ndarray:
        """Hash each row's values in some columns. The hashes of different columns add up."""
        combined = np.zeros(self.num_rows, np.uint64)
        for column in columns:
            size = len(self.counts[column])
            words = np.random.default_rng(column).integers(2**64, size=size, dtype=np.uint64)
            combined += words[self.codes[column]]
        return combined

    def distance(self, steps: np.ndarray) -> np.ndarray:
        """The mean distance in each column between rows whose ranks differ by `steps`."""
        return np.where(self.ordered, np.square(steps).mean(axis=1), (steps != 0).mean(axis=1))


@dataclass(frozen=True, eq=False)
class Grouping:
    """Rows in groups that may be subjects. `groups` numbers them from 0, in their natural order.

    `key` is the column whose values these groups are, if there is one. The properties that return
    arrays mark the other columns.
    """

    table: RankedTable
    groups: np.ndarray
    key: int | None = None

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.groups)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def has_identifier(self) -> bool:
        """Whether the key is an identifier by its own values and name."""
        return self.key is not None and self.table.kinds[self.key] == "identifier"

    def is_one_to_one(self, column: int) -> bool:
        """Whether nearly every group has a value of its own in a column."""
        many = self.table.sizes[column] >= MOSTLY * len(self)
        return bool(many and (column == self.key or self.fixed[column]))

    @property
    def typical_size(self) -> float:
        """The size of the group that a row is in, on average."""
        return float(np.square(self.sizes).sum() / len(self.groups))

    @property
    def repeats(self) -> float:
        """The share of rows that are not the first of their group."""
        return 1 - len(self) / len(self.groups)

    @property
    def has_few_singles(self) -> bool:
        """Whether at most a third of the groups have a single row."""
        return bool(np.mean(self.sizes == 1) <= 1 / 3)

    @cached_property
    def is_contiguous(self) -> bool:
        """Whether the rows of a group mostly follow each other."""
        followers = np.count_nonzero(self.groups[1:] == self.groups[:-1])
        return bool(followers >= MOSTLY * (len(self.groups) - len(self)))

    @property
    def is_regular(self) -> bool:
        """Whether the order of the rows or the sizes of the groups show a design."""
        return self.is_contiguous or self.is_balanced

    @property
    def is_balanced(self) -> bool:
        """Whether two thirds of the groups have one size, which independent rows never give."""
        return bool(np.bincount(self.sizes)[2:].max(initial=0) >= 2 / 3 * len(self))

    @cached_property
    def fixed(self) -> np.ndarray:
        """The columns that hardly ever change within a group."""
        expected = self.table.chance_to_differ * len(self._pairs[0])
        changes = np.count_nonzero(self._steps_within, axis=1)
        return self._others & (expected >= _EXPECTED) & (changes <= SLACK * expected)

    @property
    def is_exact(self) -> bool:
        """Whether a fixed column never changes at all, as it would if groups mixed subjects."""
        return bool((self.fixed & ~self._steps_within.any(axis=1)).any())

    @property
    def is_mixed(self) -> bool:
        """Whether a group's rows differ in sex or the like half as often as any rows do."""
        changes = np.count_nonzero(self._steps_within, axis=1)
        expected = np.maximum(self.table.chance_to_differ * len(self._pairs[0]), _EXPECTED)
        return bool((self.table.is_lifelong & (2 * changes > expected)).any())

    @cached_property
    def waves(self) -> np.ndarray:
        """The columns that count a group's rows off, as the year or the visit does."""
        if self.repeats < 1 / 3:
            return np.zeros(len(self.table.names), bool)
        return self._never_repeats() | self._rises_and_restarts()

    @property
    def has_waves(self) -> bool:
        return bool(self.waves.any())

    @property
    def traits(self) -> np.ndarray:
        """The fixed columns that are not simply computed from the key."""
        return self.fixed & self.individual

    @property
    def individual(self) -> np.ndarray:
        """The columns in which groups differ, and a group is unlike its neighbour."""
        return self._alike & ~self._nearer_to_the_next

    @property
    def smooth(self) -> np.ndarray:
        """The columns in which groups differ gradually, as days or price levels do."""
        return self._alike & self._nearer_to_the_next

    def _never_repeats(self) -> np.ndarray:
        expected = (1 - self.table.chance_to_differ) * len(self._pairs[0])
        repeats = np.count_nonzero(self._steps_within == 0, axis=1)
        return (expected >= _EXPECTED) & (repeats <= (1 - MOSTLY) * expected)

    def _rises_and_restarts(self) -> np.ndarray:
        steps = np.diff(self.table.ranks[:, :_PAIRS], axis=1)
        within = np.diff(self.groups[:_PAIRS]) == 0
        rises = (steps[:, within] > 0).sum(axis=1) >= max(MOSTLY * within.sum(), _EXPECTED)
        restarts = (steps[:, ~within] < 0).sum(axis=1) > (~within).sum() / 2
        return self.table.ordered & rises & restarts & self.is_contiguous

    @cached_property
    def _others(self) -> np.ndarray:
        return np.arange(len(self.table.names)) != self.key

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows, and for each another row of its group and a row of the next group."""
        rng = np.random.default_rng(0)
        order, starts = self.groups.argsort(kind="stable"), self.sizes.cumsum() - self.sizes
        later = np.flatnonzero(np.diff(self.groups[order]) == 0) + 1
        later = later[:: len(later) // _PAIRS + 1]
        own = self.groups[order[later]]
        beside = (own + 1) % len(self)
        partners = (
            starts[own] + (later - starts[own] + rng.integers(1, self.sizes[own])) % self.sizes[own]
        )
        neighbours = starts[beside] + rng.integers(self.sizes[beside])
        return order[later], order[partners], order[neighbours]

    @cached_property
    def _steps_within(self) -> np.ndarray:
        return self.table.ranks[:, self._pairs[0]] - self.table.ranks[:, self._pairs[1]]

    @cached_property
    def _distance_within(self) -> np.ndarray:
        return self.table.distance(self._steps_within)

    @cached_property
    def _alike(self) -> np.ndarray:
        """The groups explain a fair part of a column's variance, by four standard errors."""
        expected = self.table.chance_to_differ * len(self._pairs[0])
        least = np.maximum(SLACK, 4 / np.sqrt(np.maximum(expected, 1)))
        alike = self._distance_within < (1 - least) * self.table.chance_distance
        return self._others & (alike | self.fixed)

    @cached_property
    def _nearer_to_the_next(self) -> np.ndarray:
        """The next group's rows are more like the group's own than like any rows."""
        rows, _, neighbours = self._pairs
        beside = self.table.distance(self.table.ranks[:, rows] - self.table.ranks[:, neighbours])
        return beside < (self._distance_within + self.table.chance_distance) / 2


def by_columns(table: RankedTable, columns: list[int], most_rows: float = np.inf) -> Grouping:
    """Group by the values of a key. A row is a group of its own if all of its key is missing, or
    if more than `most_rows` rows have it.
    """
    groups = table.codes[columns[0]].copy()
    alone = np.all([table.codes[column] < 0 for column in columns], axis=0)
    if len(columns) > 1:
        groups[~alone] = pd.factorize(table.combine(columns)[~alone])[0]
    alone |= np.bincount(groups + 1)[groups + 1] > most_rows
    groups[alone] = groups.max() + 1 + np.arange(np.count_nonzero(alone))
    in_use = np.bincount(groups) > 0
    return Grouping(table, in_use.cumsum()[groups] - 1, columns[0] if len(columns) == 1 else None)
