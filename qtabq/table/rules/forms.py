"""Choose which column of an equation is computed: the one whose distribution suffers least.

A circuit keeps each drawn column, but only roughly how they go together. That hardly harms a count
that is computed from a rate and a population, and ruins a stay that is computed from two dates. So
each form is tried on real rows whose columns have been loosened from each other.
"""

from collections.abc import Collection, Hashable
from dataclasses import replace

import numpy as np

from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.rules.computed import Equation
from qtabq.table.rules.raw import Raw, coarseness
from qtabq.table.rules.search import Search

_ROWS = 4_000  # tell apart forms that differ by a fiftieth of a deviation
_JITTER = 0.15  # of all ranks, which leaves a correlation of about 0.9 with the real values
_AS_GOOD, _NEGLIGIBLE = 1.5, 0.02  # times the least damage, and deviations more
_HARMLESS = 0.15  # deviations; the usual product moves a fifth of that
_OFF_GRID = 0.05  # of the rows; fewer are the table's exceptions
_NOT_MONOTONE = {"hhmm", "mod"}


class Trial:
    """Real rows with loosened columns, to which each equation is applied in turn.

    The errors of one computed column then reach those that are computed from it.
    """

    def __init__(self, search: Search) -> None:
        names = {name: None for equation in search.equations for name in equation.names}
        self._columns, self._real = search.columns, search.sample(names)
        self._rng = np.random.default_rng(0)
        self._loose = _loosened(self._real, self._rng)

    def best_form(
        self, equation: Equation, movable: list[Hashable], ordered: Collection[Hashable]
    ) -> tuple[Equation, bool]:
        """Return the equation with a `movable` argument to compute, or to keep its result in range.

        Say too whether it is harmless. An argument that is `ordered` with further columns must not
        move once it is drawn.
        """
        forms = [equation]
        if not equation.reads_calendar and not _NOT_MONOTONE & set(equation.formula):
            forms = self._forms(equation, movable, ordered)
        damages = [self._damage(form) for form in forms]
        good = _AS_GOOD * min(damages) + _NEGLIGIBLE
        best = next(index for index, damage in enumerate(damages) if damage <= good)
        return forms[best], damages[best] <= _HARMLESS

    def adopt(self, equation: Equation) -> None:
        equation.apply(self._loose, self._columns, self._rng)

    def _forms(
        self, equation: Equation, movable: list[Hashable], ordered: Collection[Hashable]
    ) -> list[Equation]:
        """Return the forms that can hold, the most expected first."""
        columns, real = self._columns, self._real
        exact = replace(equation, is_rounded=False).exactly(columns)
        is_rounded = bool(exact.differs(real, columns).mean() > _OFF_GRID)
        equation = replace(equation, is_rounded=is_rounded)
        # A column of few values, such as the rates of a discount, must get no new one.
        movable = [x for x in movable if not _has_few_values(columns[x])]
        free = sorted(
            (x for x in movable if x not in ordered), key=lambda x: coarseness(columns[x])
        )
        # The others can always give the argument with the most gaps.
        movable = sorted(movable, key=lambda name: -np.isnan(real[name]).mean())
        inverted = [replace(equation, moved=(name,), inverted=True) for name in movable]
        computed = self._loose | {equation.column: equation.value(self._loose, columns)}
        if inverted and not is_rounded and exact.differs(computed, columns).mean() > _OFF_GRID:
            return inverted  # the result would have to be rounded, as the real one never is
        return [replace(equation, moved=tuple(free[:1])), *inverted]

    def _damage(self, form: Equation) -> float:
        """Return the most that a column moves, as Wasserstein's distance in real deviations."""
        raw = {name: self._loose[name].copy() for name in form.names}
        form.apply(raw, self._columns, np.random.default_rng(0))
        distances = [0.0]
        for name in (form.column, *form.moved):
            before, after = self._loose[name], raw[name]
            both = ~np.isnan(before + after)
            moved = np.abs(np.sort(before[both]) - np.sort(after[both])).sum() / max(both.sum(), 1)
            distances.append(moved / (np.nanstd(self._real[name]) or 1))
        return max(distances)


def _has_few_values(column: Column) -> bool:
    """Whether a column keeps a list of values, with unused steps of its grid between them."""
    assert isinstance(column, NumericColumn)
    gaps = np.diff(column.marginal.points)
    return column.marginal.is_discrete and bool((gaps > 1.5 * column.scale.grid.step).any())


def _loosened(real: Raw, rng: np.random.Generator) -> Raw:
    """Repeat the rows, and reorder each column's values by their ranks plus noise."""
    loose = {name: np.resize(values, _ROWS) for name, values in real.items()}
    for values in loose.values():
        rows = np.flatnonzero(~np.isnan(values))
        rows = rows[values[rows].argsort()]
        places = np.linspace(0, 1, len(rows)) + rng.normal(0, _JITTER, len(rows))
        values[rows[places.argsort()]] = values[rows]
    return loose
