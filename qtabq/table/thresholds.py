"""How many subjects must share something before a model may keep it, and how they are counted."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

MIN_SUBJECTS = 3
"""A label is kept from this many subjects on: of two, each would learn the other's value."""

MIN_SUBJECTS_FOR_A_NUMBER = 5
"""The same for a number among many distinct ones, and the least that any stored mean covers."""

CROWD = 10
"""The usual size of the groups whose means are stored, and of a label among mostly rare text."""


@dataclass(frozen=True, eq=False)
class Population:
    """Who stands behind a column's rows. Thresholds count subjects, and shares count weight.

    `subjects` numbers each row's subject, and is None if each row is one. `weights` is None if all
    rows weigh the same. No threshold applies unless `private`.
    """

    private: bool = True
    subjects: np.ndarray | None = None
    weights: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> "Population":
        return replace(
            self,
            subjects=None if self.subjects is None else self.subjects[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    def first_rows(self, *columns: np.ndarray | pd.Series) -> np.ndarray:
        """Mark the rows in which a subject first has its combination of values in `columns`."""
        if self.subjects is None:
            return np.ones(len(columns[0]), bool)
        combined = self.subjects
        for index, column in enumerate(columns):
            codes, distinct = pd.factorize(column, use_na_sentinel=False)
            # Renumbering keeps the next product within 64 bits.
            combined = (pd.factorize(combined)[0] if index else combined) * len(distinct) + codes
        return ~pd.Series(combined).duplicated().to_numpy()

    def holders(self, codes: np.ndarray, size: int = 0) -> np.ndarray:
        """Count the subjects that have each code."""
        return np.bincount(codes[self.first_rows(codes)], minlength=size)

    def count(self, rows: np.ndarray) -> int:
        """Count the subjects of the marked rows."""
        return int(self.holders(rows.astype(int), 2)[1])

    def shares(self, codes: np.ndarray, size: int = 0) -> np.ndarray:
        """Return each code's share of the weight."""
        masses = np.bincount(codes, self.weights, size)
        return masses / masses.sum()

    def needed(self, subjects: int = MIN_SUBJECTS) -> int:
        """Return the threshold `subjects`, or 1 if none applies."""
        return subjects if self.private else 1
