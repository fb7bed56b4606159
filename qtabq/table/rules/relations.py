"""Fitted relations between columns. They live in the encoding, so every sample obeys them.

A relation works on raw values, and `apply` makes it hold by changing its `target`. There are two
kinds. A `Computed` column is a function of others. A `Constraint` leaves its column to the circuit,
and mends the rows that break it.

What a relation keeps true is a `Finding`, which can be checked on any table. Its `exceptions`
counts the real rows that break it.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from qtabq.storage import added, storable
from qtabq.table.columns.calendars import Calendar, wall_clock
from qtabq.table.columns.codecs import (
    ANY_NUMBER,
    POOLED_LABEL,
    UNKNOWN,
    Column,
    NumericColumn,
    Ranges,
)
from qtabq.table.columns.marginals import DAY
from qtabq.table.columns.scales import Grid
from qtabq.table.conditions.allowed import Allowed, both, draw_allowed, meets, merged
from qtabq.table.rules.expressions import DATE_PARTS, Postfix, linear, value_of, with_names

Raw = dict[Hashable, np.ndarray]
Columns = Mapping[Hashable, Column]
Ends = tuple[float, float]

ROUNDING = 1e-9  # of the size of a formula's arguments; more than floats lose in a few steps
FREE = -1
"""In a lookup's table, leaves the target as it was drawn."""

_FAR = 0.05  # of a column's range: more than its private bounds lie inside its true ones
_HALVINGS = 60  # narrow any range down to the last digit of a double
_MOST_DAYS = 200_000  # five centuries; a condition on a part of a longer range is met by trial
_ROUNDS, _PARTNERS = 12, 8  # of an exchange: a partner among one row in 30 is then seldom missed


def _numeric(columns: Columns, name: Hashable) -> NumericColumn:
    column = columns[name]
    assert isinstance(column, NumericColumn)
    return column


def grid_and_bounds(term: Column) -> tuple[Grid, Ends]:
    """A term that is no number is a 0/1 flag, whose raw form is its value."""
    return (
        (term.scale.grid, term.bounds) if isinstance(term, NumericColumn) else (Grid(1.0), (0, 1))
    )


def stretched(column: Column, stretch: float) -> Ends:
    """Return a column's range, wider by `stretch` times itself. An amount keeps its sign."""
    low, high = grid_and_bounds(column)[1]
    reach = stretch * (high - low) if isinstance(column, NumericColumn) else 0
    is_amount = low >= 0 and column.kind != "datetime"
    return max(low - reach, 0) if is_amount else low - reach, high + reach


def coarseness(term: Column) -> float:
    """Return a column's step, as a share of its range."""
    grid, (low, high) = grid_and_bounds(term)
    return grid.step / ((high - low) or 1)


def crossing(
    function: Callable[[np.ndarray], np.ndarray], levels: np.ndarray, ends: Ends, step: float
) -> np.ndarray:
    """Return where a monotone function of each row reaches its level, or else the nearer end.

    Bisection finds it to a thousandth of `step`.
    """
    low, high = (np.full(len(levels), float(end)) for end in ends)
    middle = function((low + high) / 2)
    sign = np.where((function(high) < middle) | (middle < function(low)), -1, 1)
    steps = (ends[1] - ends[0]) / step if step else np.inf
    for _ in range(int(min(np.log2(1000 * max(steps, 1)) + 1, _HALVINGS))):
        middle = (low + high) / 2
        reached = sign * function(middle) >= sign * levels
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return (low + high) / 2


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
        source = _numeric(columns, self.sources[0])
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
    `is_rounded`, real rows fit the formula exactly.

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
    exceptions: int = 0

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
        return _counted(f"from {self.statement}" if self.inverted else text, self.exceptions)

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
        arguments = [raw[name] for name in self.arguments]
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
        return _numeric(columns, self.column).scale.grid.nearest(values)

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
        step = _numeric(columns, self.column).scale.grid.step
        return replace(self, error=step * (0.500001 if self.is_rounded else 1e-3), steps=())

    def margin(self, columns: Columns) -> float:
        """Return how far from a result the formula's value should lie at most, when solving."""
        return _numeric(columns, self.column).scale.grid.step * (0.499 if self.is_rounded else 1e-6)

    def differs(self, raw: Raw, columns: Columns) -> np.ndarray:
        values = self.evaluate(raw, columns)
        return np.isfinite(values) & (
            np.abs(raw[self.column] - values) > self.tolerance(raw, columns)
        )

    def sources_for(self, allowed: Allowed, columns: Columns) -> Allowed:
        assert isinstance(allowed, Ranges)
        if allowed.missing:
            return ANY_NUMBER  # whatever the source is, the target can be missing
        if self.reads_calendar:
            return self._days_for(allowed, columns)
        (name,), (grid, ends) = self.arguments, grid_and_bounds(columns[self.arguments[0]])
        tried = self.evaluate({name: np.linspace(*ends, 1001)}, columns)
        tried = tried[np.isfinite(tried)]
        if len(tried) < 2 or tried[0] == tried[-1] or np.ptp(np.sign(np.diff(tried))) > 1:
            return ANY_NUMBER  # it is not monotone, so the condition is met by trial
        margin = max(self.error, _numeric(columns, self.column).scale.grid.step / 2)
        levels = np.reshape(allowed.intervals, (-1, 2)) + np.array([-margin, margin])
        levels = levels[(levels[:, 1] >= tried.min()) & (levels[:, 0] <= tried.max())]
        found = crossing(lambda x: self.evaluate({name: x}, columns), levels.ravel(), ends, 0)
        found = np.where(levels.ravel() <= tried.min(), np.inf * (tried[0] - tried[-1]), found)
        found = np.where(levels.ravel() >= tried.max(), np.inf * (tried[-1] - tried[0]), found)
        wide = np.sort(found.reshape(-1, 2)) + np.array([-0.5, 0.5]) * grid.step
        return Ranges(merged(list(map(tuple, wide.tolist()))), self.missing == "drawn")

    def apply(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        own, column = raw[self.column], _numeric(columns, self.column)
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
        # The ends of two columns' ranges are means of different rows, and need not fit each other.
        grid, ends = (
            grid_and_bounds(columns[name])[0],
            stretched(columns[name], _FAR if self.inverted else 0),
        )
        margin = self.margin(columns)
        first, last = (
            crossing(lambda x: self.evaluate(some | {name: x}, columns), level, ends, grid.step)
            for level in (aims - margin, aims + margin)
        )
        raw[name] = raw[name].copy()
        raw[name][rows] = grid.nearest(first + rng.random(len(rows)) * (last - first))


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
        return _counted(f"fixed by {self._key}", self.exceptions)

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


@storable
@dataclass(frozen=True)
class Order:
    """The finding that `lower` never exceeds `upper`, nor equals it if the order is `strict`.

    If `upper` is coarser, as a date beside a time is, `lower` may exceed it by `slack`. Rows with
    one of the `sentinels` are not compared.
    """

    lower: Hashable
    upper: Hashable
    strict: bool = False
    slack: float = 0.0
    sentinels: tuple[float, ...] = ()
    exceptions: int = 0

    @property
    def names(self) -> tuple[Hashable, Hashable]:
        return self.lower, self.upper

    @property
    def statement(self) -> str:
        return f"{self.lower} {'<' if self.strict else '<='} {self.upper}"

    def sign(self, name: Hashable) -> int:
        """Return 1 for the upper column, and -1 for the lower."""
        return 1 if name == self.upper else -1

    def other(self, name: Hashable) -> Hashable:
        return self.lower if name == self.upper else self.upper

    def seen_from(self, name: Hashable) -> str:
        symbol = (">" if name == self.upper else "<") + ("" if self.strict else "=")
        return _counted(f"{symbol} {self.other(name)}", self.exceptions)

    def amounts(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isin(values, self.sentinels), np.nan, values)

    def differs(self, raw: Raw, columns: Columns | None = None) -> np.ndarray:
        lower, upper = self.amounts(raw[self.lower]), self.amounts(raw[self.upper]) + self.slack
        return lower >= upper if self.strict else lower > upper

    def limit(self, name: Hashable, others: np.ndarray, grid: Grid) -> np.ndarray:
        """Return the nearest value that one column may take, given the other's values."""
        sign = self.sign(name)
        edge = sign * self.amounts(others) - self.slack
        return sign * grid.up(np.nextafter(edge, np.inf) if self.strict else edge)


def limits(
    name: Hashable, orders: Iterable[Order], raw: Raw, grid: Grid, ends: Ends = (-np.inf, np.inf)
) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and greatest value within `ends` that `orders` leave to each row."""
    least, most = (np.full(len(raw[name]), float(end)) for end in ends)
    for order in orders:
        limit = order.limit(name, raw[order.other(name)], grid)
        if name == order.upper:
            least = np.fmax(least, limit)
        else:
            most = np.fmin(most, limit)
    return least, most


class Constraint:
    """A limit that other columns put on a drawn one. The circuit learns it nearly.

    Mending a row alone pushes its value one way, and so moves the column's distribution. Rows of
    one sample therefore `exchange` their values first, which moves nothing, if it `exchanges`.
    """

    target: Hashable
    exchanges: bool

    def exchange(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        raise NotImplementedError


def _exchanged(
    misfit: Callable[[np.ndarray, np.ndarray], np.ndarray],
    suggest: Callable[[np.ndarray], np.ndarray],
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return for each row the row whose value it takes, after swaps that lessen their misfit.

    `misfit(rows, origins)` is 0 where a row may have the value that began in another.
    `suggest(rows)` returns the origins of several values for each.
    """
    origins, holders = np.arange(count), np.arange(count)
    waiting = np.arange(count)
    for _ in range(_ROUNDS):
        waiting = rng.permutation(waiting[misfit(waiting, origins[waiting]) > 0])
        if not len(waiting):
            break
        rows, theirs = waiting[:, None], suggest(waiting)
        own, others = origins[rows], holders[theirs]
        gains = misfit(rows, own) - misfit(rows, theirs) + misfit(others, theirs)
        gains = gains - misfit(others, own)
        best = others[np.arange(len(rows)), gains.argmax(axis=1)]
        pairs = np.column_stack([waiting, best])[gains.max(axis=1) > 0]
        # A row takes part in one swap at a time, the first that names it.
        is_first = np.zeros(pairs.size, bool)
        is_first[np.unique(pairs, return_index=True)[1]] = True
        pairs = pairs[is_first.reshape(-1, 2).all(axis=1)]
        origins[pairs] = origins[pairs[:, ::-1]]
        holders[origins[pairs]] = pairs
        waiting = np.union1d(waiting, pairs)
    return origins


def _exchange_within(
    values: np.ndarray,
    movable: np.ndarray,
    least: np.ndarray,
    most: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Swap `values` among the `movable` rows, so that as many as possible keep their limits."""
    if not (movable & ((values < least) | (values > most))).any():
        return
    rows = np.flatnonzero(movable)
    rows = rows[values[rows].argsort()]
    rising, least, most = values[rows], least[rows], most[rows]

    def misfit(own: np.ndarray, origins: np.ndarray) -> np.ndarray:
        return np.fmax(least[own] - rising[origins], rising[origins] - most[own]).clip(0)

    def suggest(own: np.ndarray) -> np.ndarray:
        first, stop = rising.searchsorted(least[own]), rising.searchsorted(most[own], "right")
        places = first + rng.random((_PARTNERS, len(own))) * (stop - first)
        return places.T.astype(int).clip(0, len(rows) - 1)

    values[rows] = rising[_exchanged(misfit, suggest, len(rows), rng)]


@storable
@dataclass(frozen=True, eq=False)
class Gap(Constraint):
    """The circuit models `target`'s offset: how far above (`sign` 1) or below (-1) its source.

    This keeps a stay of days realistic among dates that span decades. The target's `sentinels`
    have negative offsets of their own, and `bounds` are then those of its other values. A source
    that holds one of `source_sentinels` counts as missing. `slack` is that of the `Order`.
    Offsets are exchanged to keep the target within its range and its `orders`.
    """

    target: Hashable
    sources: tuple[Hashable]
    sign: int
    sentinels: tuple[float, ...] = added(())
    source_sentinels: tuple[float, ...] = added(())
    bounds: tuple[float, float] | None = added(None)
    slack: float = added(0.0)
    orders: tuple[Order, ...] = added(())
    exchanges: bool = added(False)

    def __str__(self) -> str:
        return f"{self.sources[0]} {'+' if self.sign > 0 else '-'} offset"

    def offsets(self, raw: Raw, grid: Grid) -> np.ndarray:
        """NaN where either column is missing, or the two are out of order."""
        own = raw[self.target]
        offsets = grid.nearest(self.sign * (own - self._base(raw, grid)))
        offsets[offsets < 0] = np.nan
        for sentinel, offset in zip(self.sentinels, self.sentinel_offsets(grid), strict=True):
            offsets[own == sentinel] = offset
        return offsets

    def drawn(self, raw: Raw, columns: Columns) -> np.ndarray:
        """Return what the circuit draws for these rows. A typical offset stands in for none."""
        column = _numeric(columns, self.target)
        typical = float(column.marginal.quantile(0.5))
        offsets = np.nan_to_num(self.offsets(raw, column.scale.grid), nan=typical)
        return np.where(np.isnan(raw[self.target]), np.nan, offsets)

    def sentinel_offsets(self, grid: Grid) -> list[float]:
        return grid.nearest(-(grid.step or 1.0) * np.arange(1, len(self.sentinels) + 1)).tolist()

    def exchange(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        column, offsets = _numeric(columns, self.target), raw[self.target]
        grid, base = column.scale.grid, self._base(raw, column.scale.grid)
        ends = limits(self.target, self.orders, raw, grid, self.bounds or column.bounds)
        least, most = (self.sign * (end - base) for end in ends[:: self.sign])
        _exchange_within(offsets, (offsets >= 0) & ~np.isnan(base), least, most, rng)

    def apply(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        column, offsets = _numeric(columns, self.target), raw[self.target]
        grid, bounds = column.scale.grid, self.bounds or column.bounds
        base = self._base(raw, grid)
        unknown = np.isnan(base)
        base[unknown] = rng.choice(bounds if unknown.all() else base[~unknown], unknown.sum())
        raw[self.target] = grid.nearest(base + self.sign * offsets).clip(*bounds)
        for sentinel, offset in zip(self.sentinels, self.sentinel_offsets(grid), strict=True):
            raw[self.target][offsets == offset] = sentinel

    def _base(self, raw: Raw, grid: Grid) -> np.ndarray:
        source = raw[self.sources[0]]
        source = np.where(np.isin(source, self.source_sentinels), np.nan, source)
        return self.sign * grid.up(self.sign * source - self.slack)


@storable
@dataclass(frozen=True, eq=False)
class Between(Constraint):
    """`target` keeps its `orders` with other columns.

    It `exchanges` values unless these are tied to their rows, as an offset's are.
    """

    target: Hashable
    orders: tuple[Order, ...]
    exchanges: bool = False

    @property
    def sources(self) -> tuple[Hashable, ...]:
        return tuple(order.other(self.target) for order in self.orders)

    def __str__(self) -> str:
        return ", ".join(order.seen_from(self.target) for order in self.orders)

    def exchange(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        scale, values = _numeric(columns, self.target).scale, raw[self.target]
        movable = ~np.isnan(values) & ~np.isin(values, scale.sentinels)
        _exchange_within(values, movable, *limits(self.target, self.orders, raw, scale.grid), rng)

    def apply(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        column, values = _numeric(columns, self.target), raw[self.target]
        grid = column.scale.grid
        for order in self.orders:
            if not (short := order.differs(raw)).any():
                continue
            some = {name: raw[name][short] for name in (self.target, *self.sources)}
            sign, limit = order.sign(self.target), some[order.other(self.target)]
            limit, end = order.limit(self.target, limit, grid), int(sign > 0)
            furthest = limits(self.target, self.orders, some, grid, column.bounds)[end]
            # Mirroring the shortfall leaves a small distance, where lifting would leave none.
            mirrored = grid.nearest(2 * limit - values[short])
            moved = sign * np.maximum(sign * limit, np.minimum(sign * mirrored, sign * furthest))
            if column.has_missing and column.kind == "numeric":
                # Real rows whose source lies so far past this column's range have no value here.
                moved[sign * (moved - column.bounds[end]) > _FAR * np.ptp(column.bounds)] = np.nan
            values[short] = moved


@storable
@dataclass(frozen=True, eq=False)
class Within(Constraint):
    """Moves the terms of the sum `total` where they would carry it out of its column's range.

    The total and its terms keep their `orders` as they move. Only the terms in `exchanged` are
    free to exchange their values first.
    """

    total: Equation
    orders: tuple[Order, ...]
    exchanged: tuple[Hashable, ...] = ()

    @property
    def exchanges(self) -> bool:  # type: ignore[override]
        return bool(self.exchanged)

    @property
    def target(self) -> Hashable:  # type: ignore[override]
        return self.total.target

    @property
    def sources(self) -> tuple[Hashable, ...]:
        return self.total.sources

    def __str__(self) -> str:
        own = (order.seen_from(self.target) for order in self.orders if self.target in order.names)
        return ", ".join(["in range", *own])

    def exchange(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        low, high = self._limits(self.target, raw, slice(None), columns)
        for name in self.exchanged:
            total, values = self.total.value(raw, columns), raw[name]
            if not ((total < low) | (total > high)).any():
                return
            sign, own = self.total.terms[name], self._limits(name, raw, slice(None), columns)
            least, most = (values + sign * (end - total) for end in (low, high)[::sign])
            least, most = np.fmax(least, own[0]), np.fmin(most, own[1])
            _exchange_within(values, ~np.isnan(values + total), least, most, rng)

    def apply(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        grid, total = _numeric(columns, self.target).scale.grid, self.total.value(raw, columns)
        low, high = self._limits(self.target, raw, slice(None), columns)
        rows = np.flatnonzero(((total < low) | (total > high)) & ~np.isnan(raw[self.target]))
        low, high, total = low[rows], high[rows], total[rows]
        # Mirroring the excess piles no rows up at the limit.
        change = grid.nearest((2 * total.clip(low, high) - total).clip(low, high)) - total
        left, terms = np.abs(change), list(self.total.terms.items())

        def room(name: Hashable, sign: int) -> np.ndarray:
            (least, most), now = self._limits(name, raw, rows, columns), raw[name][rows]
            return np.fmax(np.where(sign * change > 0, most - now, now - least), 0)

        rooms = np.cumsum([room(*term) for term in reversed(terms)], axis=0)[::-1]
        # Each term moves in proportion to its part of the room that is left, rounded at random.
        for (name, sign), all_room in zip(terms, rooms, strict=True):
            grid, own_room = grid_and_bounds(columns[name])[0], room(name, sign)
            part = left * own_room / np.where(all_room > 0, all_room, 1)
            move = np.minimum(own_room, grid.down(part + rng.random(len(rows)) * grid.step))
            raw[name] = raw[name].copy()
            raw[name][rows] = grid.nearest(raw[name][rows] + sign * np.sign(change) * move)
            left = np.maximum(left - move, 0)

    def _limits(
        self, name: Hashable, raw: Raw, rows: slice | np.ndarray, columns: Columns
    ) -> tuple[np.ndarray, np.ndarray]:
        orders = [x for x in self.orders if name in x.names and x.other(name) != self.target]
        some = {own: raw[own][rows] for own in (name, *(x.other(name) for x in orders))}
        return limits(name, orders, some, *grid_and_bounds(columns[name]))


@storable
@dataclass(frozen=True, eq=False)
class Proviso:
    """The finding that `column` lies in `otherwise`, unless other columns meet a `condition`.

    `statement` says so in words. Only a `declared` one overrules what a user asks for.
    """

    column: Hashable
    condition: dict[Hashable, Allowed]
    otherwise: Allowed
    statement: str
    declared: bool = False
    exceptions: int = 0

    def __post_init__(self) -> None:
        def typed(allowed: Allowed) -> Allowed:  # a file holds ranges as a plain tuple
            return Ranges(*allowed) if isinstance(allowed, tuple) else allowed

        object.__setattr__(self, "condition", {k: typed(x) for k, x in self.condition.items()})
        object.__setattr__(self, "otherwise", typed(self.otherwise))

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.column, *self.condition

    def binds(self, raw: Raw) -> np.ndarray:
        """Mark the rows that fail the condition."""
        return ~np.all([meets(raw[name], x) for name, x in self.condition.items()], axis=0)

    def differs(self, raw: Raw, columns: Columns | None = None) -> np.ndarray:
        return self.binds(raw) & ~meets(raw[self.column], self.otherwise)


@storable
@dataclass(frozen=True, eq=False)
class Restricted(Constraint):
    """`target` keeps its `provisos`. A value that breaks one is drawn anew from its column."""

    target: Hashable
    provisos: tuple[Proviso, ...]
    exchanges: bool = False

    @property
    def sources(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(name for x in self.provisos for name in x.condition))

    def __str__(self) -> str:
        texts = (x.statement.removeprefix(f"{self.target} is ") for x in self.provisos)
        return ", ".join(map(_counted, texts, (x.exceptions for x in self.provisos)))

    def exchange(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        values = raw[self.target]
        binds = np.array([proviso.binds(raw) for proviso in self.provisos])
        strays = np.array([~meets(values, proviso.otherwise) for proviso in self.provisos])
        if (binds & strays).any():
            origins = _exchanged(
                lambda rows, origins: (binds[:, rows] & strays[:, origins]).sum(axis=0),
                lambda rows: rng.integers(len(values), size=(len(rows), _PARTNERS)),
                len(values),
                rng,
            )
            raw[self.target] = values[origins]

    def apply(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        rows = np.flatnonzero(np.any([x.differs(raw) for x in self.provisos], axis=0))
        some = {name: raw[name][rows] for name in self.sources}
        binds = np.array([proviso.binds(some) for proviso in self.provisos]).T
        for binding in np.unique(binds, axis=0):
            own = rows[(binds == binding).all(axis=1)]
            sets = [x.otherwise for x, binds in zip(self.provisos, binding, strict=True) if binds]
            # Declared ones come first, and win where a row can keep only some.
            for count in range(len(sets), 0, -1):
                drawn = draw_allowed(
                    columns[self.target], reduce(both, sets[:count]), len(own), rng
                )
                if drawn is not None:
                    raw[self.target][own] = drawn
                    break


@storable
@dataclass(frozen=True)
class Key:
    """The finding that no two rows agree in all of `names`, where these are all present.

    A key that was detected holds in samples of up to `most_rows`, the table's length.
    """

    names: tuple[Hashable, ...]
    most_rows: int | None = None
    exceptions: int = 0

    sources = ()

    @property
    def target(self) -> Hashable:
        return self.names[-1]

    @property
    def statement(self) -> str:
        listed = ", ".join(map(str, self.names))
        return f"{listed} is unique" if len(self.names) == 1 else f"({listed}) is unique"

    def __str__(self) -> str:
        return _counted(self.statement, self.exceptions)

    def differs(self, raw: Raw, columns: Columns) -> np.ndarray:
        """Mark each row that repeats an earlier one's key."""
        compared = np.ones(len(raw[self.names[0]]), bool)
        for name in self.names:
            if isinstance(column := columns[name], NumericColumn):
                compared &= ~np.isnan(raw[name]) & ~np.isin(raw[name], column.scale.sentinels)
            else:
                named = [x is not None and x != POOLED_LABEL for x in column.labels]
                compared &= np.append(named, False)[raw[name]]
        return (
            pd.DataFrame(dict(enumerate(map(raw.get, self.names)))).duplicated().to_numpy()
            & compared
        )

    def apply(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        """No batch of rows can settle a key: `keys.make_distinct` does, once all are drawn."""


def _counted(text: str, exceptions: int) -> str:
    rows = "1 real row breaks" if exceptions == 1 else f"{exceptions:,} real rows break"
    return f"{text} ({rows} it)" if exceptions else text


Relation = Calendar | Gap | Between | Within | Restricted | Equation | Lookup | Key
Finding = Order | Proviso | Key | Equation | Lookup


def computing(relations: Iterable[Relation]) -> dict[Hashable, Equation | Lookup]:
    """Return the rule of each column whose values the circuit does not draw."""
    rules = (rule for rule in relations if isinstance(rule, Equation | Lookup))
    return {rule.target: rule for rule in rules if rule.replaces_draw}


def findings_of(relations: Iterable[Relation]) -> list[Finding]:
    """Return what the relations keep true."""
    found: list[Finding] = []
    for relation in relations:
        if isinstance(relation, Between | Within):
            found += relation.orders
        elif isinstance(relation, Restricted):
            found += relation.provisos
        elif not isinstance(relation, Calendar | Gap):
            found.append(relation)
    return list(dict.fromkeys(found))


def is_certain(finding: Finding) -> bool:
    """Whether a real row may be refused for breaking it.

    That a combination never occurred in the table does not make it impossible.
    """
    return not finding.exceptions and getattr(finding, "declared", True)


def obey(
    relations: Iterable[Relation], raw: Raw, columns: Columns, rng: np.random.Generator
) -> None:
    """Make the drawn rows of one sample obey the relations."""
    for relation in relations:
        if isinstance(relation, Constraint) and relation.exchanges:
            relation.exchange(raw, columns, rng)
        relation.apply(raw, columns, rng)
