"""Store a slowly moving column as its change from what is known already.

A circuit learns "nearly the same as before" only with a rotation for every bin, and few tables have
the subjects for that. A change needs none. Each class here has `store`, which rewrites a column
in a dict that also holds what is known, and `restore`, which undoes that.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from qtabq.sequences.forecasts import Index, Spread, fit_index, fit_spread
from qtabq.sequences.past import ROWS_BEFORE, Derived, has_many_values, score, score_at, value_of
from qtabq.storage import storable
from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.columns.scales import Grid
from qtabq.table.rules.raw import Raw

# A change must cut a column's spread to this share. An offset costs it its exact shape; a residual
# only hides its value from the row's later columns.
_TIGHT, _LOOSE = 0.5, 0.85
# Values within a share r of their spread take about 1 / r^2 rotations to learn as they are. A table
# that has so many rows for each is better off without a change.
_ROWS_FOR_A_BAND = 3_000
_ROWS_FOR_A_VALUE = 1_000  # the same for the repeats of one value
_FEW_VALUES = 5  # fewer get a rotation each
_LEAST_REPEATS = 0.03  # of rows; a few hundred subjects do not show fewer
_COMMON = 0.25  # of rows: a step that is worth keeping exactly
_MOST_LINKS = 8  # each favours the training subjects a little
_NARROWEST = 1e-6  # of a column: keeps the log of a bin far out in a tail finite


@storable
@dataclass(frozen=True, eq=False)
class Offset:
    """A number is stored as its difference from `base`, which keeps a step's sign and size."""

    column: NumericColumn
    base: Hashable

    def __str__(self) -> str:
        return f"offset from {self.base}"

    @property
    def grid(self) -> Grid:
        return self.column.scale.grid

    def store(self, raw: Raw, rng: np.random.Generator | None) -> None:
        name = self.column.name
        raw[name] = self.grid.nearest(raw[name] - self._base(raw))

    def restore(self, raw: Raw) -> None:
        name, points = self.column.name, self.column.marginal.points
        raw[name] = self.grid.nearest((raw[name] + self._base(raw)).clip(*points[[0, -1]]))

    def _base(self, raw: Raw) -> np.ndarray:
        typical = value_of(self.column, np.zeros(1))
        return self.grid.nearest(np.where(np.isnan(raw[self.base]), typical, raw[self.base]))


@storable
@dataclass(frozen=True, eq=False)
class Residual:
    """A number is stored as its score's distance from the forecast, in units of its `spread`.

    The forecast moves with the errors of those of the row's `linked` columns, by their factors in
    `links`. Scores keep the number within its own values. If it `never_repeats`, because a `Repeat`
    has taken those rows, the previous value is cut out of the scale.
    """

    column: NumericColumn
    linked: tuple[Column, ...]
    links: Index
    spread: Spread
    never_repeats: bool

    grid = Grid()

    def __str__(self) -> str:
        return "residual"

    def store(self, raw: Raw, rng: np.random.Generator | None) -> None:
        name = self.column.name
        scores = score(self.column, raw[name], rng)
        if self.never_repeats:
            low, middle, high = self._cut(raw)
            scores -= np.nan_to_num(scores.clip(low, high) - middle)
        raw[name] = (scores - self._centre(raw)) / self.spread.of(raw)

    def restore(self, raw: Raw) -> None:
        name = self.column.name
        raw[name] = value_of(self.column, self._scores(raw, raw[name]))

    def log_widths(self, raw: Raw, residuals: np.ndarray, stored: NumericColumn) -> np.ndarray:
        """Return the log of the share of the column that each residual's bin covers in its row.

        It is relative to even bins, and 0 where there is no residual.
        """
        edges = np.concatenate([[-np.inf], stored.starts[1:], [np.inf]])
        bins = stored.starts[1:].searchsorted(residuals, "right")
        low, high = (ndtr(self._scores(raw, edges[end])) for end in (bins, bins + 1))
        widths = (high - low).clip(_NARROWEST) * len(stored.starts)
        return np.where(np.isnan(residuals), 0, np.log(widths))

    def _scores(self, raw: Raw, residuals: np.ndarray) -> np.ndarray:
        scores = self._centre(raw) + residuals * self.spread.of(raw)
        if self.never_repeats:
            low, middle, high = self._cut(raw)
            scores += np.nan_to_num(np.where(scores < middle, low, high) - middle)
        return scores

    def _cut(self, raw: Raw) -> np.ndarray:
        previous = raw[Derived("previous", self.column.name)]
        return score_at(self.column, previous, np.array([[0], [0.5], [1]]))

    def _centre(self, raw: Raw) -> np.ndarray:
        forecast = raw[Derived("forecast", self.column.name)]
        return forecast + self.links.of(_errors(self.linked, raw), len(forecast))


def _errors(columns: Iterable[Column], raw: Raw) -> Raw:
    """Return each column's score less its forecast, and 0 for a missing cell."""
    return {
        c.name: np.nan_to_num(score(c, raw[c.name]) - raw[Derived("forecast", c.name)])
        for c in columns
    }


@storable
@dataclass(frozen=True, eq=False)
class Repeat:
    """A cell that equals the one before is stored as one more label, or for a number as a flag."""

    column: Column

    def __str__(self) -> str:
        return "repeat"

    @property
    def flag(self) -> Derived:
        return Derived("repeats", self.column.name)

    def store(self, raw: Raw, rng: np.random.Generator | None) -> None:
        name = self.column.name
        repeats = raw[name] == raw[Derived("previous", name)]
        if isinstance(self.column, NumericColumn):
            raw[self.flag], raw[name] = repeats.astype(float), np.where(repeats, np.nan, raw[name])
        else:
            raw[name] = np.where(repeats, len(self.column.labels), raw[name])

    def restore(self, raw: Raw) -> None:
        name = self.column.name
        if isinstance(self.column, NumericColumn):
            repeats = (raw[self.flag] > 0) | (np.isnan(raw[name]) & (not self.column.has_missing))
        else:
            repeats = raw[name] == len(self.column.labels)
        raw[name] = np.where(repeats, raw[Derived("previous", name)], raw[name])


Change = Offset | Residual | Repeat


def choose_changes(
    columns: Sequence[Column],
    raw: Raw,
    bases: Callable[[Column], Iterable[Hashable]],
    shrinkage: float,
    rng: np.random.Generator,
) -> list[Change]:
    """Return the changes in the order of storing. `bases` gives the known numbers in a unit."""
    changes: list[Change] = []
    earlier: dict[Hashable, Column] = {}
    errors = _errors(columns, raw)
    for column in sorted(columns, key=has_many_values):
        own: list[Change] = [Repeat(column)] if _is_sticky(column, raw) else []
        if offset := _offset(column, raw, bases(column)):
            own = [offset]
        elif isinstance(column, NumericColumn) and has_many_values(column):
            rows = fresh_rows(column, raw)
            own += (
                _residual(column, raw, rows, earlier, errors, shrinkage, rng) if rows.any() else []
            )
        changes = own + changes  # a residual needs its linked columns as they really are
        earlier[column.name] = column
    return changes


def fresh_rows(column: Column, raw: Raw) -> np.ndarray:
    """Mark the rows that have a value, and of a number whose repeats are flagged, a new one."""
    rows = ~np.isnan(raw[column.name])
    if has_many_values(column) and _is_sticky(column, raw):
        rows &= raw[column.name] != raw[Derived("previous", column.name)]
    return rows


def _widest_change(raw: Raw) -> float:
    """Return the share of a column's spread above which so many rows learn it better unchanged."""
    return float(np.sqrt(_ROWS_FOR_A_BAND / len(raw[ROWS_BEFORE])))


def _offset(column: Column, raw: Raw, bases: Iterable[Hashable]) -> Offset | None:
    if not isinstance(column, NumericColumn) or np.isnan(cells := raw[column.name]).all():
        return None
    spreads = {offset: _spread(offset, raw) for offset in (Offset(column, base) for base in bases)}
    if min(spreads.values(), default=np.inf) < min(_TIGHT, _widest_change(raw)) * _deviation(cells):
        return min(spreads, key=spreads.__getitem__)
    return None


def _residual(
    column: NumericColumn,
    raw: Raw,
    rows: np.ndarray,
    earlier: Mapping[Hashable, Column],
    errors: Raw,
    shrinkage: float,
    rng: np.random.Generator,
) -> list[Residual]:
    """Return the column's residual in these `rows`, if that narrows it enough."""
    scores = score(column, raw[column.name][rows], rng)
    missed = scores - raw[Derived("forecast", column.name)][rows]
    errors = {name: errors[name][rows] for name in earlier}
    links = fit_index(missed, errors, _MOST_LINKS, shrinkage)
    missed -= links.of(errors, len(missed))
    if not _deviation(missed) < min(_LOOSE, _widest_change(raw)) * _deviation(scores):
        return []
    linked = tuple(earlier[name] for name, _ in links.factors)
    return [
        Residual(
            column,
            linked,
            links,
            fit_spread(column.name, raw, rows, missed),
            _is_sticky(column, raw),
        )
    ]


def _is_sticky(column: Column, raw: Raw) -> bool:
    """Whether rare values repeat more often than their steps to neighbouring ones suggest."""
    if not raw[ROWS_BEFORE].any():
        return False
    cells, previous = raw[column.name], raw[Derived("previous", column.name)]
    both = ~np.isnan(cells + previous)
    now, before = np.unique([cells[both], previous[both]], return_inverse=True)[1].reshape(2, -1)
    counts = np.bincount(before)
    rare = counts < min(_ROWS_FOR_A_VALUE, len(before) / _FEW_VALUES)
    steps = np.abs(now - before)[rare[before]]
    beside = np.convolve(np.pad(counts, 1), [1, 0, 1])[2:-2]  # the rows of each value's neighbours
    odds = counts[rare] @ counts[rare] / max(int(counts[rare] @ beside[rare]), 1)
    surplus = np.count_nonzero(steps == 0) - odds * np.count_nonzero(steps == 1)
    return bool(rare.sum() >= _FEW_VALUES and surplus > _LEAST_REPEATS * len(cells))


def _spread(offset: Offset, raw: Raw) -> float:
    """Return the spread of offsets that never change sign or often take one size, else infinity."""
    name, stored = offset.column.name, dict(raw)
    offset.store(stored, None)
    steps = stored[name][~np.isnan(stored[name])]
    known = steps[~np.isnan(raw[offset.base][~np.isnan(stored[name])])]
    usual = np.unique(steps[steps != 0], return_counts=True)[1].max(initial=0)
    exact = (known >= 0).all() or (known <= 0).all() or usual >= _COMMON * len(steps)
    return _deviation(steps) if exact else np.inf


def _deviation(values: np.ndarray) -> float:
    return float(np.nanmean(np.abs(values - np.nanmedian(values))))
