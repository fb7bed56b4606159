"""What every search for rules shares: the table, the rules so far, and the standards of proof."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import entropy

from qtabq.table.columns.codecs import CategoricalColumn, Column, NumericColumn
from qtabq.table.columns.marginal_fitting import fit_marginal
from qtabq.table.rules.computed import Computed, Equation
from qtabq.table.rules.raw import Raw
from qtabq.table.thresholds import Population

ROWS_PER_EXCEPTION = 50
"""A rule nearly always holds if one in so many of the rows that test it break it."""

_EVIDENCE = 7.0  # nats, besides those for the choice of terms: one table in a thousand
_SAMPLED_ROWS = 2_000  # show ten values of a column that is mostly zero


@dataclass
class Search:
    """A table whose rules are being found. A search may restate a column in `columns` and `raw`.

    No detected rule computes a column in `fixed`. `computed` has the rule of each column that is
    computed, and `needs` the columns that must be settled before each.
    """

    cells: dict[Hashable, pd.Series]
    columns: dict[Hashable, Column]
    raw: Raw
    populations: dict[Hashable, Population]
    fixed: set[Hashable]
    computed: dict[Hashable, Computed] = field(default_factory=dict)
    needs: dict[Hashable, set[Hashable]] = field(default_factory=lambda: defaultdict(set))

    @classmethod
    def among(
        cls,
        columns: Mapping[Hashable, Column],
        raw: Raw,
        population: Population,
        fixed: Iterable[Hashable] = (),
    ) -> Self:
        """Return a search for orderings and equations, which need no cells."""
        own = {name: raw[name] for name in columns}
        return cls({}, dict(columns), own, dict.fromkeys(columns, population), set(fixed))

    @property
    def numeric(self) -> dict[Hashable, NumericColumn]:
        return {name: c for name, c in self.columns.items() if isinstance(c, NumericColumn)}

    @property
    def equations(self) -> list[Equation]:
        return [rule for rule in self.computed.values() if isinstance(rule, Equation)]

    @cached_property
    def some_rows(self) -> np.ndarray:
        """Enough rows to propose rules on, in no order, so that any of them are a fair sample."""
        count = len(next(iter(self.raw.values())))
        return np.random.default_rng(0).choice(count, min(count, _SAMPLED_ROWS), replace=False)

    def sample(self, names: Iterable[Hashable], rows: int = _SAMPLED_ROWS) -> Raw:
        return {name: self.raw[name][self.some_rows[:rows]] for name in names}

    def reaches(self, names: Iterable[Hashable], other: Hashable) -> bool:
        """Whether one of the columns is `other`, or needs it."""
        seen, pending = set(), list(names)
        while pending:
            if (current := pending.pop()) not in seen:
                seen.add(current)
                pending += self.needs.get(current, ())
        return other in seen

    def is_open(self, name: Hashable) -> bool:
        return name not in self.fixed and name not in self.computed

    def can_compute(self, name: Hashable, sources: Iterable[Hashable]) -> bool:
        return self.is_open(name) and not self.reaches(sources, name)

    def add(self, rule: Computed) -> None:
        self.computed[rule.target] = rule
        self.needs[rule.target] |= set(rule.sources)

    def restate(
        self, name: Hashable, values: np.ndarray, holders: Population, sentinels: Sequence[float]
    ) -> None:
        """Let a column's draws follow other `values`. Its range stays as it is."""
        column = self.numeric[name]
        marginal = fit_marginal(values, column.scale.grid, holders, sentinels)
        starts = column.scale.grid.nearest(marginal.points[:1])
        self.columns[name] = replace(column, marginal=marginal, starts=starts)

    def repeated(self, names: Iterable[Hashable]) -> np.ndarray:
        """Mark the rows that repeat a key. Cells decide, as identifiers have no raw values."""
        cells = pd.DataFrame({i: self.cells[name].to_numpy() for i, name in enumerate(names)})
        return (cells.duplicated() & cells.notna().all(axis=1)).to_numpy()

    def is_beyond_chance(self, names: Collection[Hashable], result: Hashable) -> bool:
        """Whether the columns hold more information than it takes to pick them."""
        values = [self.raw[name] for name in names]
        cases = self.populations[result].first_rows(*values) & ~np.isnan(self.raw[result])
        return is_informative([x[cases] for x in values], len(names), len(self.columns))


def is_informative(samples: list[np.ndarray], terms: int, columns: int) -> bool:
    """Whether `samples` hold more information than it takes to pick `terms` from the `columns`."""
    nats = [len(x) * entropy(pd.Series(x).value_counts(dropna=False)) for x in samples]
    choice = np.log(2 * columns)
    return bool(min(nats) >= choice + _EVIDENCE and max(nats) >= terms * choice + _EVIDENCE)


def most_exceptions(values: np.ndarray) -> int:
    """Return how many rows may break a rule that gives these values.

    Those with the commonest value test nothing: any rule gives a column that is nearly constant.
    """
    codes = values if values.dtype.kind == "i" else pd.factorize(values)[0]
    return (len(codes) - int(np.bincount(codes).max())) // ROWS_PER_EXCEPTION


def is_flag(column: Column) -> bool:
    """Whether a column is 0 or 1 in every row, so that its raw form is its value."""
    return isinstance(column, CategoricalColumn) and column.labels == (0, 1)


def family(column: Column) -> str | None:
    """Return what a column's values can be compared with: "number", "span", "time" or a zone."""
    return column.scale.style.family if isinstance(column, NumericColumn) else None


def is_dated(column: Column) -> bool:
    return family(column) not in (None, "number", "span", "time")


def steps_of(columns: Mapping[Hashable, Column], names: Iterable[Hashable]) -> tuple[float, ...]:
    """Return the precision of each column. A flag is exact."""
    return tuple(
        c.scale.grid.step if isinstance(c := columns[name], NumericColumn) else 0.0
        for name in names
    )
