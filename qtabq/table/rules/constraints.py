"""Limits that other columns put on a drawn one: orderings, ranges, provisos and keys."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from qtabq.storage import added, storable
from qtabq.table.columns.codecs import (
    POOLED_LABEL,
    NumericColumn,
    Ranges,
)
from qtabq.table.columns.scales import Grid
from qtabq.table.conditions.allowed import Allowed, both, draw_allowed, meets
from qtabq.table.rules.computed import ROUNDING, Equation
from qtabq.table.rules.raw import (
    FAR,
    Columns,
    Ends,
    Raw,
    grid_and_bounds,
    numeric_column,
    with_exceptions,
)

_ROUNDS, _PARTNERS = 12, 8  # of an exchange: a partner among one row in 30 is then seldom missed
_NEARNESS = 3  # half of the partners then lie in the nearest eighth of a row's room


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
        return with_exceptions(f"{symbol} {self.other(name)}", self.exceptions)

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
    `suggest(rows)` returns the origins of several values for each, the most welcome first.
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
        is_best = gains >= gains.max(axis=1, keepdims=True) * (1 - ROUNDING)
        best = others[np.arange(len(rows)), is_best.argmax(axis=1)]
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
    """Swap `values` among the `movable` rows, so that as many as possible keep their limits.

    A row takes a value just inside its limit if it can. One from anywhere would cost both rows
    their relations with all other columns.
    """
    if not (movable & ((values < least) | (values > most))).any():
        return
    rows = np.flatnonzero(movable)
    rows = rows[values[rows].argsort()]
    rising, least, most = values[rows], least[rows], most[rows]

    def misfit(own: np.ndarray, origins: np.ndarray) -> np.ndarray:
        return np.fmax(least[own] - rising[origins], rising[origins] - most[own]).clip(0)

    def suggest(own: np.ndarray) -> np.ndarray:
        first, stop = rising.searchsorted(least[own]), rising.searchsorted(most[own], "right")
        ways = np.sort(rng.random((_PARTNERS, len(own))), axis=0) ** _NEARNESS * (stop - first)
        places = np.where(rising[own] < least[own], first + ways, stop - 1 - ways)
        found = rising[places.T.astype(int).clip(0, len(rows) - 1)]
        # Any row with that value will do, or all would ask the same few.
        return rng.integers(rising.searchsorted(found), rising.searchsorted(found, "right"))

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
        column = numeric_column(columns, self.target)
        typical = float(column.marginal.quantile(0.5))
        offsets = np.nan_to_num(self.offsets(raw, column.scale.grid), nan=typical)
        return np.where(np.isnan(raw[self.target]), np.nan, offsets)

    def sentinel_offsets(self, grid: Grid) -> list[float]:
        return grid.nearest(-(grid.step or 1.0) * np.arange(1, len(self.sentinels) + 1)).tolist()

    def exchange(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        column, offsets = numeric_column(columns, self.target), raw[self.target]
        grid, base = column.scale.grid, self._base(raw, column.scale.grid)
        ends = limits(self.target, self.orders, raw, grid, self.bounds or column.bounds)
        least, most = (self.sign * (end - base) for end in ends[:: self.sign])
        _exchange_within(offsets, (offsets >= 0) & ~np.isnan(base), least, most, rng)

    def apply(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        column, offsets = numeric_column(columns, self.target), raw[self.target]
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
        scale, values = numeric_column(columns, self.target).scale, raw[self.target]
        movable = ~np.isnan(values) & ~np.isin(values, scale.sentinels)
        _exchange_within(values, movable, *limits(self.target, self.orders, raw, scale.grid), rng)

    def apply(self, raw: Raw, columns: Columns, rng: np.random.Generator) -> None:
        column, values = numeric_column(columns, self.target), raw[self.target]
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
                moved[sign * (moved - column.bounds[end]) > FAR * np.ptp(column.bounds)] = np.nan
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
        grid, total = (
            numeric_column(columns, self.target).scale.grid,
            self.total.value(raw, columns),
        )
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
        return ", ".join(map(with_exceptions, texts, (x.exceptions for x in self.provisos)))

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
        return with_exceptions(self.statement, self.exceptions)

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
