"""Columns that are a function of others: by a formula, or by a table of labels."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qtabq.storage import added, storable
from qtabq.table.columns.calendars import wall_clock
from qtabq.table.columns.codecs import (
    ANY_NUMBER,
    UNKNOWN,
    NumericColumn,
    Ranges,
)
from qtabq.table.columns.marginals import DAY
from qtabq.table.conditions.allowed import Allowed, meets, merged
from qtabq.table.rules.expressions import DATE_PARTS, Postfix, linear, value_of, with_names
from qtabq.table.rules.raw import (
    Columns,
    Ends,
    Raw,
    as_numbers,
    crossing,
    grid_and_bounds,
    numeric_column,
    solutions,
    with_exceptions,
)

ROUNDING = 1e-9  # of the size of a formula's arguments; more than floats lose in a few steps
FREE = -1
"""In a lookup's table, leaves the target as it was drawn."""
_MOST_DAYS = 200_000  # five centuries; a condition on a part of a longer range is met by trial


class Computed:
    """A column that is a function of its `sources`, and so needs no qubits."""

    target: Hashable
    sources: tuple[Hashable, ...]
    exceptions: int

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.target, *self.sources

    @property
    def replaces_draw(self) -> bool:
        """False if some rows keep the value that the circuit draws for the target."""
        return True

    @property
    def reads_calendar(self) -> bool:
        """Whether it takes a part of a time, such as the month."""
        raise NotImplementedError

    def value(self, raw: Raw, columns: Columns) -> np.ndarray:
        raise NotImplementedError

    def differs(self, raw: Raw, columns: Columns) -> np.ndarray:
        """Mark the rows that break the rule."""
        raise NotImplementedError

    def sources_for(self, allowed: Allowed, columns: Columns) -> Allowed:
        """Return the values of the one source that may give the target an `allowed` value."""
        raise NotImplementedError

    def _days_for(self, allowed: Allowed, columns: Columns) -> Ranges:
        """Try each day of a time's range, unless the target changes within a day."""
        source = numeric_column(columns, self.sources[0])
        first, last = np.floor(np.divide(source.bounds, DAY))
        zoned = wall_clock(np.array(source.bounds), source).tolist() != list(source.bounds)
        if last - first > _MOST_DAYS or zoned:
            return ANY_NUMBER
        starts = np.arange(first, last + 1) * DAY
        early, late = (self.value({source.name: starts + x}, columns) for x in (0, DAY - 1))
        if not np.array_equal(early, late):
            return ANY_NUMBER
        turns = np.flatnonzero(np.diff(meets(early, allowed), prepend=False, append=False))
        edges = ((first + turns) * DAY).reshape(-1, 2)
        lacking = self.value({source.name: np.array([np.nan])}, columns)
        intervals = [(start, np.nextafter(stop, -np.inf)) for start, stop in edges.tolist()]
        return Ranges(intervals, bool(meets(lacking, allowed)[0]))


@storable
@dataclass(frozen=True, eq=False)
class Equation(Computed):
    """`column` is the `formula` of its `arguments`: a sum, a copy, a transform or any other.

    `text` spells the formula, with x0, x1, ... for the arguments, and a plain sum has their
    `signs`. `missing` says what a missing argument does: it counts as "zero", makes the result
    "unknown", or leaves it as it was "drawn". Rounding may move the result by `error`, and each
    argument to a multiple of its entry in `steps`, if there are any. Unless the result
    `is_rounded`, real rows fit the formula exactly. The arguments in `looked_up` are labels, such
    as the price of each item. Rows are mended where the result leaves its bounds if it
    `keeps_range`, and where it has no value if it is `always_defined` in real rows.

    The argument `moved` gives way where the result would leave its column's range. If the equation
    is `inverted`, the circuit draws the result, and `moved` is the column that is computed: a count
    follows better from its rate than the rate does from two counts.
    """

    column: Hashable
    arguments: tuple[Hashable, ...]
    formula: Postfix
    text: str
    missing: str = "unknown"
    signs: tuple[int, ...] = ()
    error: float = 0.0
    steps: tuple[float, ...] = ()
    moved: tuple[Hashable, ...] = ()
    inverted: bool = False
    is_rounded: bool = True
    looked_up: tuple[Hashable, ...] = ()
    exceptions: int = 0
    keeps_range: bool = added(False)
    always_defined: bool = added(False)

    @property
    def target(self) -> Hashable:  # type: ignore[override]
        return self.moved[0] if self.inverted else self.column

    @property
    def sources(self) -> tuple[Hashable, ...]:  # type: ignore[override]
        return tuple(name for name in (*self.arguments, self.column) if name != self.target)

    @property
    def reads_calendar(self) -> bool:
        return any(token in DATE_PARTS for token in self.formula)

    @property
    def statement(self) -> str:
        return f"{self.column} = {with_names(self.text, self.arguments)}"

    def __str__(self) -> str:
        text = self.statement.removeprefix(f"{self.column} ")
        return with_exceptions(f"from {self.statement}" if self.inverted else text, self.exceptions)

    @property
    def terms(self) -> dict[Hashable, int]:
        """The signs of a plain sum, by its arguments."""
        return dict(zip(self.arguments, self.signs, strict=True))

    def restated(self, column: Hashable, terms: Mapping[Hashable, int]) -> "Equation":
        """Return a plain sum with the same constant, for another column and of other terms."""
        constant = float(value_of(self.formula, list(np.zeros(len(self.arguments)))))
        formula, text = linear(list(terms.values()), constant)
        names, signs = tuple(terms), tuple(terms.values())
        return replace(
            self, column=column, arguments=names, formula=formula, text=text, signs=signs
        )

    def evaluate(self, raw: Raw, columns: Columns) -> np.ndarray:
        """Return the formula's value, not rounded and perhaps infinite."""
        arguments = [
            as_numbers(columns[name], raw[name]) if name in self.looked_up else raw[name]
            for name in self.arguments
        ]
        if self.missing == "zero":
            arguments = [np.where(np.isnan(x), 0, x) for x in arguments]
        if not self.reads_calendar:
            return value_of(self.formula, arguments)
        for index, name in enumerate(self.arguments):
            if columns[name].kind == "datetime":
                arguments[index] = wall_clock(arguments[index], columns[name])
        values = value_of(self.formula, arguments)
        if columns[self.column].kind == "datetime":  # from the wall's clock back to the column's
            values -= wall_clock(values, columns[self.column]) - values
        return values

    def value(self, raw: Raw, columns: Columns) -> np.ndarray:
        values = self.evaluate(raw, columns)
        values[np.isinf(values)] = np.nan
        return numeric_column(columns, self.column).scale.grid.nearest(values)

    def undefined(self, raw: Raw, columns: Columns) -> np.ndarray:
        """Mark the rows that have all the arguments, and yet no value."""
        present = ~np.any([np.isnan(raw[name]) for name in self.arguments], axis=0)
        return present & ~np.isfinite(self.evaluate(raw, columns))

    def tolerance(self, raw: Raw, columns: Columns) -> np.ndarray | float:
        """Return how far rounding alone may put each row's result from the formula's value."""
        values = self.evaluate(raw, columns)
        sizes = [raw[name] for name in self.arguments] if self.signs else [values]
        allowed = self.error or ROUNDING * np.nansum(np.abs(sizes), axis=0)
        for name, step in zip(self.arguments, self.steps, strict=False):
            nudged = (raw | {name: raw[name] + nudge} for nudge in (step / 2, -step / 2))
            with np.errstate(invalid="ignore"):
                moves = [np.abs(self.evaluate(own, columns) - values) for own in nudged]
            allowed = allowed + np.nan_to_num(np.fmax(*moves))
        return allowed

    def exactly(self, columns: Columns) -> "Equation":
        """Return the equation with no more tolerance than computing its result needs."""
        step = numeric_column(columns, self.column).scale.grid.step
        return replace(self, error=step * (0.500001 if self.is_rounded else 1e-3), steps=())

    def margin(self, columns: Columns) -> float:
        """Return how far from a result the formula's value should lie at most, when solving."""
        return numeric_column(columns, self.column).scale.grid.step * (
            0.499 if self.is_rounded else 1e-6
        )

    def differs(self, raw: Raw, columns: Columns) -> np.ndarray:
        values = self.evaluate(raw, columns)
        return np.isfinite(values) & (
            np.abs(raw[self.column] - values) > self.tolerance(raw, columns)
        )

    def sources_for(self, allowed: Allowed, columns: Columns) -> Allowed:
        assert isinstance(allowed, Ranges)
        if not isinstance(source := columns[self.arguments[0]], NumericColumn):
            results = self.value({source.name: np.arange(len(source.labels))}, columns)
            return meets(results, allowed) | allowed.missing
        if allowed.missing:
            return ANY_NUMBER  # whatever the source is, the target can be missing
        if self.reads_calendar:
            return self._days_for(allowed, columns)
        (name,), (grid, ends) = self.arguments, grid_and_bounds(columns[self.arguments[0]])
        tried = self.evaluate({name: np.linspace(*ends, 1001)}, columns)
        tried = tried[np.isfinite(tried)]
        if len(tried) < 2 or tried[0] == tried[-1] or np.ptp(np.sign(np.diff(tried))) > 1:
            return ANY_NUMBER  # it is not monotone, so the condition is met by trial
        margin = max(self.error, numeric_column(columns, self.column).scale.grid.step / 2)
        levels = np.reshape(allowed.intervals, (-1, 2)) + np.array([-margin, margin])
        levels = levels[(levels[:, 1] >= tried.min()) & (levels[:, 0] <= tried.max())]
        found = crossing(lambda x: self.evaluate({name: x}, columns), levels.ravel(), ends, 0)
        found = np.where(levels.ravel() <= tried.min(), np.inf * (tried[0] - tried[-1]), found)
        found = np.where(levels.ravel() >= tried.max(), np.inf * (tried[-1] - tried[0]), found)
        wide = np.sort(found.reshape(-1, 2)) + np.array([-0.5, 0.5]) * grid.step
        return Ranges(merged(list(map(tuple, wide.tolist()))), self.missing == "drawn")

    def apply(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        own, column = raw[self.column], numeric_column(columns, self.column)
        values = self.value(raw, columns)
        if self.moved:
            aims = own if self.inverted else values.clip(*column.bounds)
            rows = np.flatnonzero((np.abs(aims - values) > 0) & ~np.isnan(own))
            self._move(raw, columns, rows, aims[rows], rng)
            values = self.value(raw, columns)
        kept = np.isnan(own)
        if self.missing == "drawn" or not column.has_missing:
            kept |= np.isnan(values)
        raw[self.column] = np.where(kept, own, values)

    def _move(
        self,
        raw: Raw,
        columns: Columns,
        rows: np.ndarray,
        aims: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """Give the argument `moved` one of the values for which the result rounds to its aim."""
        (name,), some = self.moved, {name: raw[name][rows] for name in self.arguments}
        grid, ends = grid_and_bounds(columns[name])

        def result(values: np.ndarray) -> np.ndarray:
            return self.evaluate(some | {name: values}, columns)

        first, last = solutions(result, aims, self.margin(columns), ends, grid.step, some[name])
        found = grid.nearest(first + rng.random(len(rows)) * (last - first))
        # Rounding the argument may carry the result out of its range, where a neighbour would not.
        options = self._with_neighbours(found, numeric_column(columns, name), ends)
        results = np.array([self.value(some | {name: x}, columns) for x in options])
        excess = np.abs(results - results.clip(*numeric_column(columns, self.column).bounds))
        raw[name] = raw[name].copy()
        raw[name][rows] = np.choose(np.nan_to_num(excess, nan=np.inf).argmin(axis=0), options)

    def _with_neighbours(self, values: np.ndarray, moved: NumericColumn, ends: Ends) -> np.ndarray:
        """Return three values near each. A column that only gives way keeps to its own list."""
        grid, points = moved.scale.grid, moved.marginal.points
        if moved.marginal.is_discrete and not self.inverted:
            places = points.searchsorted(values) + np.array([[0], [-1], [1]])
            return grid.nearest(points.take(places, mode="clip"))
        beside = np.array([grid.before(values), grid.after(values)])
        return np.vstack([values, np.where(beside == beside.clip(*ends), beside, values)])


@storable
@dataclass(frozen=True, eq=False)
class Lookup(Computed):
    """The one source fixes `target`'s label: entry i of `table` serves the source's label i.

    A numeric source has an entry from each of `starts` on, and a last one for missing. Of a time,
    one `part` may count, such as its month.
    """

    target: Hashable
    sources: tuple[Hashable]
    table: np.ndarray
    starts: np.ndarray | None = None
    part: str = added("")
    exceptions: int = added(0)

    @cached_property
    def replaces_draw(self) -> bool:
        return bool((self.table != FREE).all())

    @property
    def reads_calendar(self) -> bool:
        return bool(self.part)

    @property
    def statement(self) -> str:
        return f"{self.target} is fixed by {self._key}"

    def __str__(self) -> str:
        return with_exceptions(f"fixed by {self._key}", self.exceptions)

    @property
    def _key(self) -> str:
        return f"{self.part}({self.sources[0]})" if self.part else str(self.sources[0])

    def value(self, raw: Raw, columns: Columns) -> np.ndarray:
        keys = raw[self.sources[0]]
        if self.part:
            keys = DATE_PARTS[self.part](wall_clock(keys, columns[self.sources[0]]))
        if self.starts is not None:
            keys = np.where(np.isnan(keys), -1, self.starts.searchsorted(keys, "right") - 1)
        return self.table[keys]

    def differs(self, raw: Raw, columns: Columns) -> np.ndarray:
        labels, source = self.value(raw, columns), columns[self.sources[0]]
        broken = (labels != FREE) & (labels != raw[self.target])
        if isinstance(source, NumericColumn):
            return broken
        return broken & ~np.isin(raw[source.name], (source.fallback, UNKNOWN))  # pooled labels

    def sources_for(self, allowed: Allowed, columns: Columns) -> Allowed:
        if self.part:
            return self._days_for(allowed, columns)
        entries = np.append(allowed, True)[self.table]
        if self.starts is None:
            return entries
        ends = np.append(np.nextafter(self.starts[1:], -np.inf), np.inf)
        chosen = np.flatnonzero(entries[:-1])
        return Ranges([(self.starts[i], ends[i]) for i in chosen], entries[-1])

    def apply(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        labels = self.value(raw, columns)
        raw[self.target] = (
            labels if self.replaces_draw else np.where(labels == FREE, raw[self.target], labels)
        )


@storable
@dataclass(frozen=True)
class Choice:
    """Names the column that says which of the `dummies` is set. It is modelled, never written.

    Each dummy is a `Lookup` on it.
    """

    dummies: tuple[Hashable, ...]

    def __str__(self) -> str:
        return f"choice of {self.dummies[0]} and {len(self.dummies) - 1} more"

    def of(self, raw: Mapping[Hashable, np.ndarray]) -> np.ndarray:
        """The place of the dummy that is set, and 0 if none is."""
        return np.argmax([raw[name] for name in self.dummies], axis=0)
