"""Exact relations between columns. They live in the encoding, so every sample obeys them."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from qtabq.storage import storable
from qtabq.table.encoding.calendar import Calendar
from qtabq.table.encoding.columns import Column, NumericColumn
from qtabq.table.encoding.scales import Grid

Raw = dict[Hashable, np.ndarray]

_FAR = 0.05  # of a column's range


def _numeric(columns: dict[Hashable, Column], name: Hashable) -> NumericColumn:
    column = columns[name]
    assert isinstance(column, NumericColumn)
    return column


@storable
@dataclass(frozen=True, eq=False)
class Gap:
    """The circuit models how far `target` lies above (`sign` 1) or below (-1) its one source.

    This keeps a stay of days realistic among dates that span decades.
    """

    target: Hashable
    sources: tuple[Hashable]
    sign: int

    def __str__(self) -> str:
        return f"{self.sources[0]} {'+' if self.sign > 0 else '-'} gap"

    def gaps(self, raw: Raw, grid: Grid) -> np.ndarray:
        """NaN where either column is missing."""
        return grid.nearest(
            self.sign * raw[self.target] - grid.up(self.sign * raw[self.sources[0]])
        )

    def apply(self, raw: Raw, columns: dict[Hashable, Column], rng: np.random.Generator) -> None:
        column = _numeric(columns, self.target)
        grid = column.scale.grid
        base = self.sign * grid.up(self.sign * raw[self.sources[0]])
        unknown = np.isnan(base)
        base[unknown] = rng.choice(
            column.bounds if unknown.all() else base[~unknown], unknown.sum()
        )
        raw[self.target] = grid.nearest(base + self.sign * raw[self.target]).clip(*column.bounds)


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
            source = raw[name][short]
            floor = grid.up(np.nextafter(source, np.inf) if name in self.strict else source)
            # Mirroring the shortfall leaves a small gap, where lifting would leave none.
            mirrored = grid.nearest(2 * floor - values[short])
            moved = np.maximum(floor, np.minimum(mirrored, column.bounds[1]))
            if column.has_missing and column.kind == "numeric":
                # Real rows whose source lies so far past this column's range have no value here.
                moved[moved > column.bounds[1] + _FAR * np.ptp(column.bounds)] = np.nan
            values[short] = moved


@storable
@dataclass(frozen=True, eq=False)
class Total:
    """`target` is the sum of `sources`. Missing terms count as zero if `skips_missing`."""

    target: Hashable
    sources: tuple[Hashable, ...]
    skips_missing: bool

    def __str__(self) -> str:
        return "= " + " + ".join(map(str, self.sources))

    def apply(self, raw: Raw, columns: dict[Hashable, Column], rng: np.random.Generator) -> None:
        column = _numeric(columns, self.target)
        add = np.nansum if self.skips_missing else np.sum
        total = column.scale.grid.nearest(add([raw[name] for name in self.sources], axis=0))
        raw[self.target] = np.where(np.isnan(raw[self.target]), np.nan, total)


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


Relation = Calendar | Gap | Above | Total | Lookup
