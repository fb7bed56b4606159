"""The cells of chosen marginals of a table, with names that a reader knows."""

from collections.abc import Hashable, Iterable
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from qtabq.evaluation.coding import Coder, quoted

_QUANTILES = np.linspace(0, 1, 11)[1:-1]  # deciles, which a figure can still show
_MOST_CELLS = 10_000  # of one marginal; the shots of a request would leave few in each


class MarginalCells:
    """Each of `marginals` is a column or a list of columns. By default each column is one."""

    def __init__(self, coder: Coder, table: pd.DataFrame, marginals: Iterable[Any] | None) -> None:
        if isinstance(marginals, str) or not isinstance(marginals, Iterable | None):
            marginals = [marginals]
        self._coder = coder
        wanted = coder.names if marginals is None else marginals
        self._groups = list(dict.fromkeys(self._columns(each) for each in wanted))
        if not self._groups:
            raise ValueError("marginals needs at least one column; leave it out for all of them.")
        self._edges: dict[int, np.ndarray] = {}
        used = {index for group in self._groups for index in group}
        self._names = {i: self._name_levels(i, table[coder.names[i]]) for i in used}
        cells = []
        for group in self._groups:
            name = marginal_name([coder.names[i] for i in group])
            if (size := prod(len(self._names[i]) for i in group)) > _MOST_CELLS:
                raise ValueError(
                    f"The marginal {name} has {size:,} cells, over the limit of {_MOST_CELLS:,}. "
                    "Give it fewer columns, or leave it out of marginals=."
                )
            cells += [(name, ", ".join(x)) for x in product(*(self._names[i] for i in group))]
        self.index = pd.MultiIndex.from_tuples(cells, names=["marginal", "cell"])

    def shares(self, values: np.ndarray) -> np.ndarray:
        """Return the share of the rows in each cell, from a `Coder`'s values."""
        levels, counts = {index: self._levels(index, values[index]) for index in self._names}, []
        for group in self._groups:
            shape = [len(self._names[index]) for index in group]
            keys = np.ravel_multi_index([levels[index] for index in group], shape)
            counts.append(np.bincount(keys, minlength=prod(shape)))
        return np.concatenate(counts) / values.shape[1]

    def _columns(self, marginal: Any) -> tuple[int, ...]:
        names = self._coder.names
        several = isinstance(marginal, list | tuple) and marginal not in names
        own = list(marginal) if several else [marginal]
        if not own or any(name not in names for name in own):
            raise ValueError(
                f"A marginal is one or more of the columns {quoted(names)}; got {marginal!r}."
            )
        return tuple(map(names.index, own))

    def _name_levels(self, index: int, column: pd.Series) -> list[str]:
        if index in self._coder.labels:
            return [*map(str, self._coder.labels[index]), "(other)", "(missing)"]
        numbers = self._coder.real[index]
        order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
        rows = order[(_QUANTILES * len(order)).astype(int)] if len(order) else order
        self._edges[index], first = np.unique(numbers[rows], return_index=True)
        ends = ["-inf", *map(str, column.iloc[rows[first]]), "inf"]
        return [*(f"({low}, {high}]" for low, high in pairwise(ends)), "(missing)"]

    def _levels(self, index: int, numbers: np.ndarray) -> np.ndarray:
        missing = len(self._names[index]) - 1
        present = self._edges[index].searchsorted(numbers) if index in self._edges else numbers
        return np.where(np.isnan(numbers), missing, np.minimum(present, missing - 1)).astype(int)


def marginal_name(columns: Iterable[Hashable]) -> str:
    return " by ".join(map(str, columns))
