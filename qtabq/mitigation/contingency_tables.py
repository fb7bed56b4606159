"""A table as small contingency tables, which shots can measure at any width."""

from itertools import combinations
from math import prod

import numpy as np
from scipy import sparse

from qtabq.ansatz import Ansatz
from qtabq.table import Schema

_MOST_CELLS = 4096  # in a larger table, a round's shots leave too few in each cell
# These two bound the time of a refit: all the pairs of 16 columns, or else so many linked pairs.
_MOST_PAIRS, _MOST_LINKS = 120, 400
_WEIGHTS = (1.0, 1.0, 0.5)  # of columns, pairs and families, whose sparse cells are the noisiest


class ContingencyTables:
    """The shares of real `values` by column, by pair, and by family.

    A family is a column with those that control it: a conditional of a grown circuit, and the
    whole row of a small layered one. `weights` give each cell's part in `distance`.
    """

    def __init__(self, schema: Schema, ansatz: Ansatz, values: np.ndarray) -> None:
        self._fields, self.rows = schema.fields, len(values)
        self._sizes = [len(field.codes) for field in schema.fields]
        kinds = _groups(schema, ansatz, self._sizes)
        self._groups = [group for kind in kinds for group in kind]
        cells = [prod(self._sizes[i] for i in group) for group in self._groups]
        self._starts = np.cumsum([0, *cells])
        each = np.array([w / len(k) for w, k in zip(_WEIGHTS, kinds, strict=True) for _ in k])
        self.weights = np.repeat(each / each.sum() / 2, cells)
        self.real = self.shares(values)

    def cells(self, values: np.ndarray) -> sparse.csc_array:
        """Return (cells, rows), with a 1 wherever a row falls."""
        found = np.empty((len(values), len(self._groups)), np.int32)
        levels = self._levels(values)
        for index, group in enumerate(self._groups):
            found[:, index] = self._starts[index] + self._keys(levels, group)
        ends = np.arange(len(values) + 1) * len(self._groups)
        shape = self._starts[-1], len(values)
        return sparse.csc_array((np.ones(found.size), found.ravel(), ends), shape=shape)

    def shares(self, values: np.ndarray) -> np.ndarray:
        levels, sizes = self._levels(values), np.diff(self._starts)
        tables = zip(self._groups, sizes, strict=True)
        counts = [np.bincount(self._keys(levels, group), minlength=n) for group, n in tables]
        return np.concatenate(counts) / max(len(values), 1)

    def distance(self, shares: np.ndarray) -> float:
        """Return the tables' mean total variation from the real ones: 0 is best, 1 worst."""
        return float(self.weights @ np.abs(shares - self.real))

    def _levels(self, values: np.ndarray) -> list[np.ndarray]:
        return [field.level_of(values[:, field.register]) for field in self._fields]

    def _keys(self, levels: list[np.ndarray], group: tuple[int, ...]) -> np.ndarray:
        keys = levels[group[0]]
        for index in group[1:]:
            keys = keys * self._sizes[index] + levels[index]
        return keys


def _groups(schema: Schema, ansatz: Ansatz, sizes: list[int]) -> list[list[tuple[int, ...]]]:
    homes = [field.register for field in schema.fields]
    linked = ansatz.links
    pairs = list(combinations(range(len(homes)), 2))
    if len(pairs) > _MOST_PAIRS:  # keep those that a gate joins, as only they can be corrected
        pairs = [
            (i, j) for i, j in pairs if homes[i] in linked[homes[j]] or homes[j] in linked[homes[i]]
        ]
    families = {tuple(i for i, home in enumerate(homes) if home in own) for own in linked}
    families.add(tuple(range(len(homes))))
    larger = pairs[:: 1 + len(pairs) // _MOST_LINKS], sorted(f for f in families if len(f) > 2)
    small = [[g for g in kind if prod(sizes[i] for i in g) <= _MOST_CELLS] for kind in larger]
    return [[(i,) for i in range(len(homes))], *small]
