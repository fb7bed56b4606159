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
from qtabq.table.rules.raw import Raw, coarseness, grid_and_bounds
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
        self,
        equation: Equation,
        movable: list[Hashable],
        ordered: Collection[Hashable],
        *,
        declared: bool,
    ) -> tuple[Equation, bool]:
        """Return the equation with a `movable` argument to compute, or to keep its result in range.

        Say too whether it is harmless. An argument that is `ordered` with further columns must not
        move once it is drawn. Computing a column would add to its list of values, such as the rates
        of a discount, so that is the last resort of a `declared` equation.
        """
        if equation.reads_calendar or _NOT_MONOTONE & set(equation.formula):
            return self._least_harmful([equation])
        listed = {x for x in movable if _is_listed(self._columns[x], self._real[x])}
        form, is_harmless = self._least_harmful(self._forms(equation, movable, ordered, listed))
        if declared and listed and not is_harmless:
            return self._least_harmful(self._forms(equation, movable, ordered, ()))
        return form, is_harmless

    def adopt(self, equation: Equation) -> None:
        equation.apply(self._loose, self._columns, self._rng)

    def _least_harmful(self, forms: list[Equation]) -> tuple[Equation, bool]:
        damages = [self._damage(form) for form in forms]
        good = _AS_GOOD * min(damages) + _NEGLIGIBLE
        best = next(index for index, damage in enumerate(damages) if damage <= good)
        return forms[best], damages[best] <= _HARMLESS

    def _forms(
        self,
        equation: Equation,
        movable: list[Hashable],
        ordered: Collection[Hashable],
        listed: Collection[Hashable],
    ) -> list[Equation]:
        """Return the forms that can hold, the most expected first."""
        columns, real = self._columns, self._real
        exact = replace(equation, is_rounded=False).exactly(columns)
        is_rounded = bool(exact.differs(real, columns).mean() > _OFF_GRID)
        equation = replace(equation, is_rounded=is_rounded)
        free = sorted(
            (x for x in movable if x not in ordered),
            key=lambda x: (x in listed, coarseness(columns[x])),
        )
        # The others can always give the argument with the most gaps.
        movable = sorted(movable, key=lambda name: -np.isnan(real[name]).mean())
        inverted = [
            replace(equation, moved=(name,), inverted=True)
            for name in movable
            if name not in listed
        ]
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
            ends = grid_and_bounds(self._columns[name])[1]  # decoding mends a row past them
            before, after = self._loose[name].clip(*ends), raw[name].clip(*ends)
            both = ~np.isnan(before + after)
            moved = np.abs(np.sort(before[both]) - np.sort(after[both])).sum() / max(both.sum(), 1)
            distances.append(moved / (np.nanstd(self._real[name]) or 1))
        return max(distances)


def _is_listed(column: Column, real: np.ndarray) -> bool:
    """Whether a column's values come from a list, with unused steps of its grid between them.

    Without protection every marginal is discrete, so that alone shows no list. The share of rows
    whose value occurs once is the chance that one more row brings a new one (Good and Turing).
    """
    assert isinstance(column, NumericColumn)
    counts = np.unique(real[~np.isnan(real)], return_counts=True)[1]
    is_complete = (counts == 1).sum() <= _OFF_GRID * counts.sum()
    has_gaps = (np.diff(column.marginal.points) > 1.5 * column.scale.grid.step).any()
    return bool(column.marginal.is_discrete and is_complete and has_gaps)


def _loosened(real: Raw, rng: np.random.Generator) -> Raw:
    """Repeat the rows, and reorder each column's values by their ranks plus noise."""
    loose = {name: np.resize(values, _ROWS) for name, values in real.items()}
    for values in loose.values():
        rows = np.flatnonzero(~np.isnan(values))
        rows = rows[values[rows].argsort()]
        places = np.linspace(0, 1, len(rows)) + rng.normal(0, _JITTER, len(rows))
        values[rows[places.argsort()]] = values[rows]
    return loose
