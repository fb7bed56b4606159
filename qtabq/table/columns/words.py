"""Words among numbers, such as ``<5``, ``>200`` and ``refused``, as answers of their own.

A column of numbers has one level for whatever is no number. Which word it is, or a blank, is a
column of labels beside it, so that each word keeps its own relations.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from qtabq.storage import storable
from qtabq.table.columns.codecs import POOLED_LABEL, CategoricalColumn, Column, NumericColumn
from qtabq.table.columns.dtypes import plain
from qtabq.table.thresholds import MIN_SUBJECTS, Population

_NUMBER = "(number)"


@storable
@dataclass(frozen=True)
class Word:
    """Names what stands in a column's cell in place of a number. It is modelled, never written."""

    column: Hashable

    def __str__(self) -> str:
        return f"word in {self.column}"

    def of(self, cells: pd.Series, numbers: np.ndarray, words: Column) -> np.ndarray:
        """Return each cell's place among the labels of `words`: 0 for a number or a stray word."""
        assert isinstance(words, CategoricalColumn)
        places = np.zeros(len(cells), np.int64)
        places[np.isnan(numbers)] = words.read(plain(cells)[np.isnan(numbers)]).clip(0)
        return places


def fit_words(
    cells: pd.Series, column: Column, numbers: np.ndarray, population: Population
) -> CategoricalColumn | None:
    """Return the column of words, if several are shared widely enough to have relations."""
    if not isinstance(column, NumericColumn) or len(column.scale.blanks) < 2:
        return None
    name = Word(column.name)

    def labelled(words: list[Hashable]) -> tuple[CategoricalColumn, np.ndarray]:
        labels, levels = (_NUMBER, *words), np.arange(len(words) + 1)
        pool = labels.index(POOLED_LABEL) if POOLED_LABEL in labels else 0
        unfitted = CategoricalColumn(name, "object", labels, levels, levels, pool)
        places = name.of(cells, numbers, unfitted)
        shares = population.shares(places, len(labels))
        return CategoricalColumn(name, "object", labels, shares, levels, pool), places

    every, places = labelled([word for word, _ in column.scale.blanks])
    holders = population.holders(places, len(every.labels))
    shared = [x for x, n in zip(every.labels[1:], holders[1:], strict=True) if n >= MIN_SUBJECTS]
    return labelled(shared)[0] if len(shared) > 1 else None


def write_with_words(
    column: Column,
    numbers: np.ndarray,
    words: Column,
    places: np.ndarray,
    rng: np.random.Generator,
) -> pd.Series:
    """Write a column, with the drawn word wherever there is no number."""
    assert isinstance(column, NumericColumn) and isinstance(words, CategoricalColumn)
    blanks = [blank for blank, _ in column.scale.blanks]
    chosen = np.array([-1, *map(blanks.index, words.labels[1:])])[places]
    return column.scale.write(numbers, rng, chosen)
