"""Fitted relations between columns. They live in the encoding, so every sample obeys them."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qtabq.storage import added, storable
from qtabq.table.columns.calendars import Calendar
from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.columns.scales import Grid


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


Raw = dict[Hashable, np.ndarray]

ROUNDING = 1e-9  # of the size of a sum's terms; more than floats lose in a few steps
_FAR = 0.05  # of a column's range: more than its private bounds lie inside its true ones


def _numeric(columns: dict[Hashable, Column], name: Hashable) -> NumericColumn:
    column = columns[name]
    assert isinstance(column, NumericColumn)
    return column


def grid_and_bounds(term: Column) -> tuple[Grid, tuple[float, float]]:
    """A term that is no number is a 0/1 flag, whose raw form is its value."""
    return (
        (term.scale.grid, term.bounds) if isinstance(term, NumericColumn) else (Grid(1.0), (0, 1))
    )


def _least_above(values: np.ndarray, grid: Grid, strict: bool) -> np.ndarray:
    return grid.up(np.nextafter(values, np.inf) if strict else values)


@storable
@dataclass(frozen=True, eq=False)
class Gap:
    """The circuit models `target`'s offset: how far above (`sign` 1) or below (-1) its source.

    This keeps a stay of days realistic among dates that span decades. The target's `sentinels`
    have negative offsets of their own, and `bounds` are then those of its other values. A source
    that holds one of `source_sentinels` counts as missing.
    """

    target: Hashable
    sources: tuple[Hashable]
    sign: int
    sentinels: tuple[float, ...] = added(())
    source_sentinels: tuple[float, ...] = added(())
    bounds: tuple[float, float] | None = added(None)

    def __str__(self) -> str:
        return f"{self.sources[0]} {'+' if self.sign > 0 else '-'} offset"

    def offsets(self, raw: Raw, grid: Grid) -> np.ndarray:
        """NaN where either column is missing."""
        own = raw[self.target]
        offsets = grid.nearest(self.sign * (own - self._base(raw, grid)))
        for sentinel, offset in zip(self.sentinels, self.sentinel_offsets(grid), strict=True):
            offsets[own == sentinel] = offset
        return offsets

    def sentinel_offsets(self, grid: Grid) -> list[float]:
        return grid.nearest(-(grid.step or 1.0) * np.arange(1, len(self.sentinels) + 1)).tolist()

    def apply(self, raw: Raw, columns: dict[Hashable, Column], rng: np.random.Generator) -> None:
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
        return self.sign * grid.up(self.sign * source)


@storable
@dataclass(frozen=True, eq=False)
class Above:
    """`target` is at least each of `sources`, and strictly above those in `strict`.

    The circuit learns this nearly; the rule moves the rare draw that falls short.
    """

    target: Hashable
    sources: tuple[Hashable, ...]
    strict: tuple[Hashable, ...]

    def __str__(self) -> str:
        return ", ".join(f"{'>' if name in self.strict else '>='} {name}" for name in self.sources)

    def apply(self, raw: Raw, columns: dict[Hashable, Column], rng: np.random.Generator) -> None:
        column, values = _numeric(columns, self.target), raw[self.target]
        grid = column.scale.grid
        for name in self.sources:
            short = values <= raw[name] if name in self.strict else values < raw[name]
            floor = _least_above(raw[name][short], grid, name in self.strict)
            # Mirroring the shortfall leaves a small distance, where lifting would leave none.
            mirrored = grid.nearest(2 * floor - values[short])
            moved = np.maximum(floor, np.minimum(mirrored, column.bounds[1]))
            if column.has_missing and column.kind == "numeric":
                # Real rows whose source lies so far past this column's range have no value here.
                moved[moved > column.bounds[1] + _FAR * np.ptp(column.bounds)] = np.nan
            values[short] = moved


@storable
@dataclass(frozen=True, eq=False)
class Total:
    """`target` is `constant` plus the sum of `sources`, each with its sign if there are `signs`.

    Missing terms count as zero if `skips_missing`. Otherwise they make the total missing, unless
    the rule is `partial`: then the total keeps the value that was drawn for it.
    """

    target: Hashable
    sources: tuple[Hashable, ...]
    skips_missing: bool
    signs: tuple[int, ...] = added(())
    constant: float = added(0.0)
    partial: bool = added(False)

    def __str__(self) -> str:
        terms = " ".join(f"{'+' if sign > 0 else '-'} {name}" for name, sign in self.terms)
        return (
            f"= {self.constant:.15g} {terms}" if self.constant else f"= {terms.removeprefix('+ ')}"
        )

    @property
    def terms(self) -> list[tuple[Hashable, int]]:
        return list(zip(self.sources, self.signs or [1] * len(self.sources), strict=True))

    def value(self, raw: Raw) -> np.ndarray:
        add = np.nansum if self.skips_missing else np.sum
        return self.constant + add([sign * raw[name] for name, sign in self.terms], axis=0)

    def differs(self, raw: Raw) -> np.ndarray:
        """Mark the rows in which the total and the sum of its terms are both known, and differ."""
        size = np.nansum(np.abs([raw[name] for name in self.sources]), axis=0) + abs(self.constant)
        return np.abs(raw[self.target] - self.value(raw)) > ROUNDING * size

    def apply(self, raw: Raw, columns: dict[Hashable, Column], rng: np.random.Generator) -> None:
        own, grid = raw[self.target], _numeric(columns, self.target).scale.grid
        total = grid.nearest(self.value(raw))
        kept = np.isnan(own) | (self.partial & np.isnan(total))
        if not grid.step:  # no grid takes away what rounding has added
            kept |= ~np.isnan(total) & ~self.differs(raw)
        raw[self.target] = np.where(kept, own, total)


@storable
@dataclass(frozen=True, eq=False)
class Within:
    """Moves the terms of `total` where they would carry it out of its column's range.

    `orderings` are triples (lower, upper, strict) that the total and its terms keep as they move.
    """

    total: Total
    orderings: tuple[tuple[Hashable, Hashable, bool], ...]

    @property
    def target(self) -> Hashable:
        return self.total.target

    @property
    def sources(self) -> tuple[Hashable, ...]:
        return self.total.sources

    def __str__(self) -> str:
        return "in range" + "".join(
            f", {'>' if high == self.target else '<'}{'' if strict else '='} "
            f"{low if high == self.target else high}"
            for low, high, strict in self.orderings
            if self.target in (low, high)
        )

    def apply(self, raw: Raw, columns: dict[Hashable, Column], rng: np.random.Generator) -> None:
        grid = _numeric(columns, self.target).scale.grid
        total = grid.nearest(self.total.value(raw))
        low, high = self._limits(self.target, raw, slice(None), columns)
        rows = np.flatnonzero(((total < low) | (total > high)) & ~np.isnan(raw[self.target]))
        low, high, total = low[rows], high[rows], total[rows]
        # Mirroring the excess piles no rows up at the limit.
        change = grid.nearest((2 * total.clip(low, high) - total).clip(low, high)) - total
        left = np.abs(change)

        def room(name: Hashable, sign: int) -> np.ndarray:
            (least, most), now = self._limits(name, raw, rows, columns), raw[name][rows]
            return np.fmax(np.where(sign * change > 0, most - now, now - least), 0)

        rooms = np.cumsum([room(*term) for term in reversed(self.total.terms)], axis=0)[::-1]
        # Each term moves in proportion to its part of the room that is left, rounded at random.
        for (name, sign), all_room in zip(self.total.terms, rooms, strict=True):
            grid, own_room = grid_and_bounds(columns[name])[0], room(name, sign)
            part = left * own_room / np.where(all_room > 0, all_room, 1)
            move = np.minimum(own_room, grid.down(part + rng.random(len(rows)) * grid.step))
            raw[name] = raw[name].copy()
            raw[name][rows] = grid.nearest(raw[name][rows] + sign * np.sign(change) * move)
            left = np.maximum(left - move, 0)

    def _limits(
        self, name: Hashable, raw: Raw, rows: slice | np.ndarray, columns: dict[Hashable, Column]
    ) -> tuple[np.ndarray, np.ndarray]:
        grid, bounds = grid_and_bounds(columns[name])
        least, most = (np.full(raw[name][rows].shape, bound) for bound in bounds)
        for low, high, strict in self.orderings:
            if name == high and low != self.target:
                least = np.fmax(least, _least_above(raw[low][rows], grid, strict))
            elif name == low and high != self.target:
                most = np.fmin(most, -_least_above(-raw[high][rows], grid, strict))
        return least, most


@storable
@dataclass(frozen=True, eq=False)
class Copy(Total):
    """`target` equals its one source wherever both are present."""

    def apply(self, raw: Raw, columns: dict[Hashable, Column], rng: np.random.Generator) -> None:
        own, source = raw[self.target], raw[self.sources[0]]
        copied = _numeric(columns, self.target).scale.grid.nearest(source)
        raw[self.target] = np.where(np.isnan(own) | np.isnan(source), own, copied)


@storable
@dataclass(frozen=True, eq=False)
class Lookup:
    """The one source fixes `target`'s label: entry i of `table` serves the source's label i.

    A numeric source has an entry from each of `starts` on, and a last one for missing.
    """

    target: Hashable
    sources: tuple[Hashable]
    table: np.ndarray
    starts: np.ndarray | None = None

    def __str__(self) -> str:
        return f"fixed by {self.sources[0]}"

    def apply(self, raw: Raw, columns: dict[Hashable, Column], rng: np.random.Generator) -> None:
        keys = raw[self.sources[0]]
        if self.starts is not None:
            keys = np.where(np.isnan(keys), -1, self.starts.searchsorted(keys, "right") - 1)
        raw[self.target] = self.table[keys]


Relation = Calendar | Gap | Above | Within | Total | Lookup


Function = Callable[[np.ndarray], np.ndarray]


class Curve(NamedTuple):
    """A function that is monotone from `least` on. `text` has a place for the column's name.

    `backward` undoes it, and takes a value past its reach to the nearest end.
    """

    text: str
    forward: Function
    backward: Function
    least: float = 0.0

    def of(self, x: np.ndarray) -> np.ndarray:
        """Return the function's values, with NaN where it has none."""
        with np.errstate(all="ignore"):
            values = self.forward(x)
        return np.where((x >= self.least) & np.isfinite(values), values, np.nan)


# Of two curves that undo each other, the one that people usually apply comes first.
CURVES = {
    "line": Curve("{}", np.positive, np.positive, -np.inf),
    "log": Curve("log({})", np.log, np.exp),
    "log1p": Curve("log(1 + {})", np.log1p, np.expm1, -1.0),
    "square": Curve("{}^2", np.square, lambda y: np.sqrt(y.clip(0))),
    "cube": Curve("{}^3", lambda x: x**3, np.cbrt, -np.inf),
    "inverse": Curve("{}^-1", np.reciprocal, lambda y: 1 / np.abs(y.clip(0))),
    "root": Curve("sqrt({})", np.sqrt, lambda y: np.square(y.clip(0))),
    "exp": Curve("exp({})", np.exp, lambda y: np.log(y.clip(0)), -np.inf),
}


@storable
@dataclass(frozen=True, eq=False)
class Transform(Copy):
    """`target` is `constant` plus `factor` times the `curve` of its one source.

    Rounding moves the target by up to `error`, and the source to a multiple of `source_step`.
    """

    curve: str = "line"
    factor: float = 1.0
    error: float = 0.0
    source_step: float = 0.0

    def __str__(self) -> str:
        size = f"{abs(self.factor):.15g} " * (abs(self.factor) != 1)
        term = f"{'+' if self.factor > 0 else '-'} {size}"
        term += CURVES[self.curve].text.format(self.sources[0])
        return f"= {self.constant:.15g} {term}" if self.constant else f"= {term.removeprefix('+ ')}"

    def value(self, raw: Raw) -> np.ndarray:
        return self.constant + self.factor * CURVES[self.curve].of(raw[self.sources[0]])

    def sources_between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return the least and greatest source that give a value from `low` to `high`."""
        ends = (np.array([low - self.error, high + self.error]) - self.constant) / self.factor
        with np.errstate(all="ignore"):
            return np.sort(CURVES[self.curve].backward(ends), axis=0)

    def differs(self, raw: Raw) -> np.ndarray:
        # The constants were fitted to the training rows, so other rows get twice the error.
        own, source = raw[self.target], raw[self.sources[0]]
        least, most = self.sources_between(own - self.error, own + self.error)
        return (source < least - self.source_step / 2) | (source > most + self.source_step / 2)

    def apply(self, raw: Raw, columns: dict[Hashable, Column], rng: np.random.Generator) -> None:
        own, column = raw[self.target], columns[self.target]
        values = grid_and_bounds(column)[0].nearest(self.value(raw))
        kept = np.isnan(own) | (np.isnan(values) & (not column.has_missing))
        raw[self.target] = np.where(kept, own, values)
