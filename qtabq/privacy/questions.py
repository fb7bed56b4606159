"""The questions that can be asked of a real row. Each row gives one answer, from its own cells.

A question holds only public values: settings, and what earlier noisy answers have shown.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from qtabq.privacy.cells import Cells, Keyed, Style
from qtabq.table.encoding.grid import Grid

Columns = Mapping[Hashable, Cells]


@dataclass(frozen=True)
class Reading:
    """A column as numbers on a grid, clamped to `bounds`.

    With `lower` columns it is then the offset from the greatest of them, and at least 0. Each comes
    with a number that stands in where it is missing.
    """

    name: Hashable
    style: Style
    grid: Grid = field(default_factory=Grid)
    bounds: tuple[float, float] = (-1e30, 1e30)  # infinities are clamped too
    lower: tuple[tuple["Reading", float], ...] = ()

    def of(self, columns: Columns) -> np.ndarray:
        numbers = columns[self.name].numbers(self.style).clip(*self.bounds)
        if self.lower:
            floors = [np.nan_to_num(other.of(columns), nan=usual) for other, usual in self.lower]
            numbers = np.maximum(numbers - np.max(floors, axis=0), 0)
        return self.grid.nearest(numbers) + 0.0  # -0.0 becomes 0.0


@dataclass(frozen=True, eq=False)
class WhichBin:
    """The last of `starts` that the number reaches, or the first. Missing comes after them."""

    reading: Reading
    starts: np.ndarray

    @property
    def size(self) -> int:
        return len(self.starts) + 1

    def answers(self, columns: Columns) -> np.ndarray:
        numbers = self.reading.of(columns)
        bins = np.maximum(self.starts.searchsorted(numbers, "right") - 1, 0)
        return np.where(np.isnan(numbers), len(self.starts), bins)


@dataclass(frozen=True, eq=False)
class WhichStep:
    """The first of `steps` that divides the number. After them come none, and zero or missing."""

    reading: Reading
    steps: Sequence[float]

    @property
    def size(self) -> int:
        return len(self.steps) + 2

    def answers(self, columns: Columns) -> np.ndarray:
        numbers = self.reading.of(columns)
        answers = np.full(len(numbers), len(self.steps))
        for index, step in reversed(list(enumerate(self.steps))):
            error = np.abs(numbers - np.rint(numbers / step) * step)
            answers[error <= 1e-13 * np.abs(numbers)] = index  # arithmetic leaves 5.42299999999
        return np.where(np.abs(numbers) > 0, answers, len(self.steps) + 1)


@dataclass(frozen=True, eq=False)
class WhichLabel:
    """The label's place among `keys`. After them come any other label, and missing."""

    name: Hashable
    keys: Sequence[str]

    @property
    def size(self) -> int:
        return len(self.keys) + 2

    def answers(self, columns: Columns) -> np.ndarray:
        codes, own = columns[self.name].labels
        places = {key: place for place, key in enumerate(self.keys)}
        return np.array([*(places.get(key, len(self.keys)) for key in own), self.size - 1])[codes]


@dataclass(frozen=True, eq=False)
class WhichGroup:
    """The group of another question's answer."""

    question: "Question"
    groups: np.ndarray

    @property
    def size(self) -> int:
        return int(self.groups.max()) + 1

    def answers(self, columns: Columns) -> np.ndarray:
        return self.groups[self.question.answers(columns)]


Question = WhichBin | WhichStep | WhichLabel | WhichGroup
"""Its answers are 0 to `size` - 1."""


@dataclass(frozen=True)
class WhatForm:
    """Whether the cell is a number, a date or something else: see `Cells.forms`."""

    name: Hashable

    def answers(self, columns: Columns) -> Keyed:
        return columns[self.name].forms()


@dataclass(frozen=True)
class WhatLabel:
    name: Hashable

    def answers(self, columns: Columns) -> Keyed:
        return columns[self.name].labels


@dataclass(frozen=True)
class WhatNumber:
    reading: Reading

    def answers(self, columns: Columns) -> Keyed:
        numbers = self.reading.of(columns)
        distinct, codes = np.unique(numbers, return_inverse=True)
        return np.where(np.isnan(numbers), -1, codes), list(map(repr, distinct.tolist()))


OpenQuestion = WhatForm | WhatLabel | WhatNumber
"""Its possible answers are not known beforehand. A missing cell gives none."""
