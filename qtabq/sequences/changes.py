"""Store a slowly moving column as its change from what is known already.

A circuit learns "nearly the same as before" only with a rotation for every bin, and few tables have
the subjects for that. A change needs none. Each class here has `store`, which rewrites a column
in a dict that also holds what is known, and `restore`, which undoes that.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from qtabq.sequences.past import ELAPSED, GAP, ROWS_BEFORE, TICK, Derived, score, value_of
from qtabq.storage import storable
from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.columns.scales import Grid
from qtabq.table.layouts.grown import MAX_ONE_HOT
from qtabq.table.rules.raw import Raw
from qtabq.table.thresholds import CROWD, Population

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
_LAST_STAGE = 4  # from the eighth row on, one more row hardly changes the weights of the past
_MOST_PARENTS = 12  # each factor favours the training subjects a little
_PRIOR_ROWS = 30.0  # a stage's weights lean towards those of all stages as if by so many rows


@storable
@dataclass(frozen=True, eq=False)
class LinearForecast:
    """A linear forecast of a column's score, from its own past and its parent's columns.

    Those count as one number, the sum of their scores times the factors in `parents`. The `weights`
    differ by *stage*: the first row, the second, the next two, the next four, and the rest. That
    gives each history its own level and slope. `effects` has, for each tick of the clock, what all
    histories share then, such as a holiday.
    """

    column: Column
    parents: tuple[tuple[Derived, float], ...]
    weights: np.ndarray
    effects: np.ndarray | None = None

    @property
    def name(self) -> Derived:
        return Derived("forecast", self.column.name)

    def of(self, known: Raw) -> np.ndarray:
        forecast = np.einsum("ij,ij->i", self.features(known), self.weights[_stages(known)])
        return (
            forecast if self.effects is None else forecast + self.effects[known[TICK].astype(int)]
        )

    def features(self, known: Raw) -> np.ndarray:
        before = known[ROWS_BEFORE]
        expected = sum((factor * known[key] for key, factor in self.parents), 0 * before)
        features = [np.ones(len(before)), expected]
        if before.any():
            roles = "latest", "before", "mean", "first"
            own = [known[Derived(role, self.column.name)] for role in roles]
            gap = known.get(Derived("previous", GAP))
            ahead = 1 / before if gap is None else gap / np.where(gap, known[ELAPSED], 1)
            unseen = known[Derived("cells", self.column.name)] == 0
            features += [*own, unseen, (own[0] - own[-1]) * ahead]
        return np.column_stack(features)


def fit_forecast(column: Column, raw: Raw, population: Population, ticks: int) -> LinearForecast:
    """Fit by least squares. `ticks` counts the clock's, and is 0 if it has no list."""
    scores = score(column, raw[column.name])
    present = ~np.isnan(scores)
    scores = scores[present]
    keys = [key for key in raw if isinstance(key, Derived) and key.role == "score"]
    parents = _parent_factors(scores, {key: raw[key][present] for key in keys})
    forecast, stages = (
        LinearForecast(column, tuple(parents.items()), np.empty(0)),
        _stages(raw)[present],
    )
    features = forecast.features(raw)[present]

    def fitted(rows: np.ndarray, usual: np.ndarray, prior: float) -> np.ndarray:
        gram = features[rows].T @ features[rows] + prior * np.eye(len(usual))
        return usual + np.linalg.solve(
            gram, (scores[rows] - features[rows] @ usual) @ features[rows]
        )

    usual = fitted(stages >= 0, np.zeros(features.shape[1]), 1.0)
    weights = np.array([fitted(stages == k, usual, _PRIOR_ROWS) for k in range(_LAST_STAGE + 1)])
    forecast = replace(forecast, weights=weights)
    if not ticks or not len(scores):
        return forecast
    missed, at = scores - forecast.of(raw)[present], raw[TICK][present].astype(int)
    holders = population[present].holders(at, ticks)
    means = np.bincount(at, missed, ticks) / np.maximum(np.bincount(at, minlength=ticks), 1)
    # Of so many ticks, chance alone takes none past this.
    chance = 2 * np.log(ticks) * (missed - means[at]).var() / np.maximum(holders, 1)
    kept = (holders >= CROWD) & (means**2 > chance)
    return replace(forecast, effects=kept * (means - chance / np.where(kept, means, 1)))


def _parent_factors(scores: np.ndarray, parents: dict[Derived, np.ndarray]) -> dict[Derived, float]:
    """Regress on the closest of the parent's columns.

    A forecast that ignored them would pull every history towards the overall mean, by steps too
    small for the circuit to learn, and the traits' effects would fade.
    """
    if not parents or not len(scores):
        return {}
    table = np.column_stack(list(parents.values()))
    table = table - table.mean(axis=0)
    sums, squares = scores @ table, np.square(table).sum(axis=0)
    best = np.argsort(-(sums**2) / (squares + 1), stable=True)[:_MOST_PARENTS]
    factors = np.linalg.solve(table[:, best].T @ table[:, best] + np.eye(len(best)), sums[best])
    return dict(zip([list(parents)[place] for place in best], factors.tolist(), strict=True))


def _stages(known: Raw) -> np.ndarray:
    return np.minimum(np.frexp(known[ROWS_BEFORE])[1], _LAST_STAGE)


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
    """A number is stored as its score less the forecast, which keeps it within its own values."""

    column: NumericColumn

    grid = Grid()

    def __str__(self) -> str:
        return "residual"

    def store(self, raw: Raw, rng: np.random.Generator | None) -> None:
        name = self.column.name
        raw[name] = score(self.column, raw[name], rng) - raw[Derived("forecast", name)]

    def restore(self, raw: Raw) -> None:
        name = self.column.name
        raw[name] = value_of(self.column, raw[name] + raw[Derived("forecast", name)])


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
    column: Column, raw: Raw, bases: Iterable[Hashable], rng: np.random.Generator
) -> list[Change]:
    """Return how to store a column. `bases` are the known numbers in its unit."""
    name = column.name
    changes: list[Change] = [Repeat(column)] if _is_sticky(column, raw) else []
    if not isinstance(column, NumericColumn) or np.isnan(raw[name]).all():
        return changes
    affordable = np.sqrt(_ROWS_FOR_A_BAND / len(raw[name]))
    spreads = {offset: _spread(offset, raw) for offset in (Offset(column, base) for base in bases)}
    if min(spreads.values(), default=np.inf) < min(_TIGHT, affordable) * _deviation(raw[name]):
        return [min(spreads, key=spreads.__getitem__)]
    if column.marginal.is_discrete and len(column.marginal.points) <= MAX_ONE_HOT:
        return changes
    moved = ~np.isnan(raw[name])
    if changes:
        moved &= raw[name] != raw[Derived("previous", name)]
    scores = score(column, raw[name][moved], rng)
    missed = scores - raw[Derived("forecast", name)][moved]
    if moved.any() and _deviation(missed) < min(_LOOSE, affordable) * _deviation(scores):
        changes.append(Residual(column))
    return changes


def _is_sticky(column: Column, raw: Raw) -> bool:
    """Whether rare values repeat, and far more often than they step to a neighbouring one."""
    if not raw[ROWS_BEFORE].any():
        return False
    cells, previous = raw[column.name], raw[Derived("previous", column.name)]
    both = ~np.isnan(cells + previous)
    now, before = np.unique([cells[both], previous[both]], return_inverse=True)[1].reshape(2, -1)
    counts = np.bincount(before)
    rare = counts < min(_ROWS_FOR_A_VALUE, len(before) / _FEW_VALUES)
    steps = np.abs(now - before)[rare[before]]
    surplus = np.count_nonzero(steps == 0) - np.count_nonzero(steps == 1)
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
