"""Linear forecasts of a column's score in the next row, and of how far off they will be."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from qtabq.sequences.past import (
    ELAPSED,
    GAP,
    ROWS_AFTER,
    ROWS_BEFORE,
    TICK,
    Derived,
    has_many_values,
    score,
)
from qtabq.storage import storable
from qtabq.table.columns.codecs import Column
from qtabq.table.rules.raw import Raw
from qtabq.table.thresholds import CROWD, Population

_LAST_STAGE = 4  # from the eighth row on, one more row hardly changes the weights of the past
_MOST_PARENTS, _MOST_TERMS = 12, 32  # each factor favours the training subjects a little
_PRIOR_ROWS = 30.0  # a stage's weights lean towards those of all stages as if by so many rows
_MOST_ROWS = 30_000  # more would move a factor by under a hundredth
_OF_OTHERS = ("mean", "above", "move")  # what a forecast reads of other columns' pasts
_CALM = 0.3  # of the usual error: a few steps that were smaller than this were so by luck
_TINY = 0.1  # of the usual error: the logarithm of a smaller one is mostly rounding
_OUTLYING, _REWEIGHTINGS = 1.5, 3  # in mean errors, near Huber's usual bound; it settles quickly


@storable
@dataclass(frozen=True, eq=False)
class Index:
    """A weighted sum of named numbers."""

    factors: tuple[tuple[Hashable, float], ...] = ()
    constant: float = 0.0

    def of(self, numbers: Mapping[Hashable, np.ndarray], rows: int) -> np.ndarray:
        terms = (factor * numbers[key] for key, factor in self.factors)
        return sum(terms, np.full(rows, self.constant))


def fit_index(
    target: np.ndarray,
    numbers: Mapping[Hashable, np.ndarray],
    most: int,
    shrinkage: float,
    beside: np.ndarray | None = None,
) -> Index:
    """Regress on the `most` closest `numbers`, beyond what the features `beside` explain.

    A factor f gets a prior of variance f^2 / `shrinkage`, which removes those that may be noise.
    """
    if not numbers or not len(target):
        return Index()
    rows = slice(None, None, -(-len(target) // _MOST_ROWS))
    table = np.column_stack([*(cells[rows] for cells in numbers.values()), target[rows]])
    means = table.mean(axis=0)
    table -= means
    units = np.abs(table).max(axis=0) + 1e-9 * (1 + np.abs(means))
    table /= units
    if beside is not None:
        known = beside[rows]
        table -= known @ np.linalg.lstsq(known.T @ known, known.T @ table)[0]
    table, left = table[:, :-1], table[:, -1]
    sums, squares = left @ table, np.square(table).sum(axis=0)
    best = np.argsort(-(sums**2) / (squares + 1), stable=True)[:most]
    table, sums = table[:, best], sums[best]
    gram = table.T @ table + 0.1 * np.eye(len(best))
    factors = np.linalg.solve(gram, sums)
    noise = np.square(left - table @ factors).mean()
    for _ in range(2):
        factors = np.linalg.solve(gram + np.diag(shrinkage * noise / (factors**2 + 1e-12)), sums)
    factors *= units[-1] / units[best]
    keys = list(numbers)
    named = zip([keys[place] for place in best], factors.tolist(), strict=True)
    return Index(tuple(named), -float(factors @ means[best]))


@storable
@dataclass(frozen=True, eq=False)
class LinearForecast:
    """A linear forecast of a column's score, from its own past and two indices.

    `parents` is what the parent's columns alone predict. Without it every history would be pulled
    towards the overall mean. `others` is what the time, the parent and the other columns' pasts
    add. The `weights` differ by *stage*: the first row, the second, the next two, the next four,
    and the rest. That gives each history its own level and slope. `step` is the scores' mean step.
    `effects` has, for each tick of the clock, what all histories share then, such as a holiday.
    """

    column: Column
    parents: Index
    others: Index
    step: float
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
        features = [np.ones(len(before)), self.parents.of(known, len(before))]
        if before.any():
            roles = "latest", "move", "above", "first", "cells"
            latest, move, above, first, cells = (known[Derived(r, self.column.name)] for r in roles)
            gap = known.get(Derived("previous", GAP))
            ahead = 1 / before if gap is None else gap / np.where(gap, known[ELAPSED], 1)
            features += [latest, move, above, cells == 0, latest - first, (latest - first) * ahead]
            # A large jump is more often undone than a small step is.
            features += [self.step * np.tanh(x / self.step) for x in (move, above)]
            features.append(self.others.of(known, len(before)))
        return np.column_stack(features)


def fit_forecast(
    column: Column,
    raw: Raw,
    present: np.ndarray,
    population: Population,
    ticks: int,
    shrinkage: float,
) -> LinearForecast:
    """Fit to the `present` rows. `ticks` counts the clock's, and is 0 if it has no list."""
    scores, stages = score(column, raw[column.name][present]), _stages(raw)[present]
    derived = [key for key in raw if isinstance(key, Derived)]
    parents: Raw = {key: raw[key][present] for key in derived if key.role == "score"}
    step = float(np.abs(raw.get(Derived("move", column.name), np.zeros(1))).mean()) + 1e-9
    level = fit_index(scores, parents, _MOST_PARENTS, 0.0)
    forecast = LinearForecast(column, level, Index(), step, np.empty(0))
    features = forecast.features(raw)[present]
    if stages.any():
        keys = [key for key in derived if key.role in _OF_OTHERS and key.column != column.name]
        keys += [key for key in (TICK, ELAPSED, ROWS_AFTER) if key in raw]
        numbers = parents | {key: raw[key][present] for key in keys}
        beside = np.column_stack([features, stages[:, None] == np.arange(2, _LAST_STAGE + 1)])
        forecast = replace(
            forecast, others=fit_index(scores, numbers, _MOST_TERMS, shrinkage, beside)
        )
        features[:, -1] = forecast.others.of(numbers, len(scores))
    weights = _stage_weights(features, scores, stages, robust=has_many_values(column))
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


def _stage_weights(
    features: np.ndarray, scores: np.ndarray, stages: np.ndarray, *, robust: bool
) -> np.ndarray:
    """Fit each stage by ridge regression, and if `robust` with Huber's loss."""
    # Each weight's prior is in its feature's own unit, as a slow column's steps are tiny.
    units = np.diag(np.square(features).sum(axis=0) / max(len(scores), 1) + 1e-6)

    def fitted(row_weights: np.ndarray, centre: np.ndarray, prior_rows: float) -> np.ndarray:
        weighted = features.T * row_weights
        gram = weighted @ features + prior_rows * units
        return centre + np.linalg.solve(gram, weighted @ (scores - features @ centre))

    trust, zero = np.ones(len(scores)), np.zeros(len(units))
    usual = fitted(trust, zero, 0.1)
    for _ in range(_REWEIGHTINGS if robust and len(scores) else 0):
        errors = np.abs(scores - features @ usual) + 1e-9
        trust = np.minimum(1, _OUTLYING * errors.mean() / errors)
        usual = fitted(trust, zero, 0.1)
    return np.array(
        [fitted(trust * (stages == k), usual, _PRIOR_ROWS) for k in range(_LAST_STAGE + 1)]
    )


def _stages(known: Raw) -> np.ndarray:
    return np.minimum(np.frexp(known[ROWS_BEFORE])[1], _LAST_STAGE)


@storable
@dataclass(frozen=True, eq=False)
class Spread:
    """How far a column's score will be from its forecast: little in a history that has been calm.

    Its logarithm is linear in `features`, within the `bounds` that real rows reach. `usual` is the
    mean distance.
    """

    name: Hashable
    usual: float
    weights: np.ndarray
    bounds: tuple[float, float]

    def of(self, known: Raw) -> np.ndarray:
        return self.usual * np.exp((self.features(known) @ self.weights).clip(*self.bounds))

    def features(self, known: Raw) -> np.ndarray:
        def own(role: str) -> np.ndarray:
            return known.get(Derived(role, self.name), 0 * known[ROWS_BEFORE])  # a time has no past

        forecast, steps = own("forecast"), (own("cells") - 1).clip(0)
        trust, stepped = steps / (steps + 2), steps > 0
        mean, last = (np.log(_CALM + np.abs(own(r)) / self.usual) for r in ("volatility", "move"))
        gap = known.get(Derived("latest", GAP), 0 * steps)
        features = [steps >= 0, own("cells") == 0, stepped, trust, trust * mean, stepped * last]
        return np.column_stack([*features, forecast, forecast**2, gap])


def fit_spread(name: Hashable, raw: Raw, present: np.ndarray, missed: np.ndarray) -> Spread:
    """Regress the logarithm of the size of what was `missed` in the `present` rows."""
    usual = float(np.abs(missed).mean()) + 1e-9
    spread = Spread(name, usual, np.empty(0), (0.0, 0.0))
    features, logs = spread.features(raw)[present], np.log(_TINY + np.abs(missed) / usual)
    gram = features.T @ features + _PRIOR_ROWS * np.eye(features.shape[1])
    weights = np.linalg.solve(gram, (logs - logs.mean()) @ features)
    low, high = np.quantile(features @ weights, [0.01, 0.99]).tolist()
    return replace(spread, weights=weights, bounds=(low, high))
