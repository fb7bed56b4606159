"""Dummy columns of which exactly one is set, modelled as the one column of labels they spell."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from qtabq.storage import storable


@storable
@dataclass(frozen=True)
class Choice:
    """Names the column that says which of the `dummies` is set. It is modelled, never written."""

    dummies: tuple[Hashable, ...]

    def __str__(self) -> str:
        return f"choice of {self.dummies[0]} and {len(self.dummies) - 1} more"

    def of(self, raw: Mapping[Hashable, np.ndarray]) -> np.ndarray:
        """The place of the dummy that is set, and 0 if none is."""
        return np.argmax([raw[name] for name in self.dummies], axis=0)
