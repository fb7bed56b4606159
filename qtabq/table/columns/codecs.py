"""Column codecs: a cell to one of a few levels, and a level back to a cell.

Between a cell and its level stands its *raw* form, which rules and conditions work on: a float
for numbers and times (NaN if missing), and an index for labels.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from qtabq.storage import added, storable
from qtabq.table.columns.dtypes import cast
from qtabq.table.columns.intervals import containing, edges
from qtabq.table.columns.marginals import Marginal
from qtabq.table.columns.scales import Grid, NumberStyle, Scale, TimeStyle

UNKNOWN = -1
POOLED_LABEL = "(other)"


class Ranges(NamedTuple):
    """The numbers that a condition allows: disjoint closed intervals, and maybe missing."""

    intervals: list[tuple[float, float]]
    missing: bool


ANY_NUMBER = Ranges([(-np.inf, np.inf)], True)


def pick_within(
    levels: np.ndarray, item_levels: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each of `levels`, pick by weight one of the items that belong to it."""
    if not len(levels):
        return levels
    items = np.flatnonzero(weights)
    items = items[item_levels[items].argsort(kind="stable")]
    item_levels, weights = item_levels[items], weights[items]
    if np.diff(item_levels).all():
        only = np.zeros(item_levels[-1] + 1, np.int64)
        only[item_levels] = items
        return only[levels]
    ends = (weights / np.bincount(item_levels, weights)[item_levels]).cumsum()
    rank = np.bincount(item_levels).astype(bool).cumsum() - 1
    last = np.bincount(item_levels).cumsum() - 1
    picked = ends.searchsorted(rank[levels] + rng.random(len(levels)), "right")
    return items[np.minimum(picked, last[levels])]


@storable
@dataclass(frozen=True, eq=False)
class NumericColumn:
    """Level i holds the values from `starts[i]` up to the next start; missing comes last.

    Inside a level, values follow `marginal`. `bounds` are the least and greatest that may come
    out. If the column is stored as an offset, `starts` and `marginal` are the offset's.
    """

    name: Hashable
    scale: Scale
    marginal: Marginal
    starts: np.ndarray
    bounds: tuple[float, float]
    has_missing: bool

    @property
    def kind(self) -> str:
        return "datetime" if isinstance(self.scale.style, TimeStyle) else "numeric"

    @property
    def num_levels(self) -> int:
        return len(self.starts) + self.has_missing

    def read(self, values: pd.Series) -> np.ndarray:
        return self.scale.grid.nearest(self.scale.read(values))

    def write(self, raw: np.ndarray, rng: np.random.Generator) -> pd.Series:
        return self.scale.write(raw, rng)

    def levels(self, raw: np.ndarray) -> np.ndarray:
        """Values past either end fall into the outermost level."""
        levels = np.maximum(self.starts.searchsorted(raw, "right") - 1, 0)
        return np.where(np.isnan(raw), len(self.starts) if self.has_missing else UNKNOWN, levels)

    def chances(self, allowed: Ranges) -> np.ndarray:
        """For each level, the probability that its draw is allowed."""
        pieces = self._pieces(allowed)
        return np.bincount(pieces[0].astype(int), pieces[1], self.num_levels).clip(0, 1)

    def draw(
        self, levels: np.ndarray, rng: np.random.Generator, allowed: Ranges | None = None
    ) -> np.ndarray:
        pieces = self._pieces(allowed or ANY_NUMBER)
        picked = pick_within(levels, pieces[0].astype(int), pieces[1], rng)
        _, _, low, high, share, mass = pieces
        along = rng.random(len(levels))
        raw = self.marginal.quantile(share[picked] + along * mass[picked])
        if len(empty := np.flatnonzero((mass == 0)[picked])):
            raw[empty] = low[picked[empty]] + along[empty] * (high - low)[picked[empty]]
        return self.scale.grid.nearest(raw).clip(low[picked], high[picked])

    def _pieces(self, allowed: Ranges) -> np.ndarray:
        """Rows of level, share of the level, least and greatest value, share below, and mass."""
        grid = self.scale.grid
        top = max(grid.nearest(self.marginal.points[-1]), self.starts[-1])
        ends = np.maximum(np.append(grid.before(self.starts[1:]), top), self.starts)
        whole = self._mass(self.starts, ends)[1]
        parts = [np.empty((6, 0))]
        for first, last in allowed.intervals:
            low = np.maximum(self.starts, grid.up(np.clip(first, self.starts[0], grid.after(top))))
            high = np.minimum(ends, grid.down(np.clip(last, grid.before(self.starts[0]), top)))
            share, mass = self._mass(low, high)
            with np.errstate(divide="ignore", invalid="ignore"):
                evenly = (high - low + grid.step) / (ends - self.starts + grid.step)
                part = np.where(whole > 0, mass / whole, np.nan_to_num(evenly, nan=1.0))
            if first == last and not grid.step:
                part[part == 0] = 1e-9  # a point of a continuous column has a density
            pieces = np.array([np.arange(len(low)), part, low, high, share, mass])
            parts.append(pieces[:, low <= high])
        if self.has_missing and allowed.missing:
            parts.append(np.array([[len(self.starts), 1, np.nan, np.nan, 0, 1]]).T)
        return np.hstack(parts)

    def _mass(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grid = self.scale.grid
        share = self.marginal.share_below(low - grid.step / 2)
        upto = self.marginal.share_below(grid.after(high) - grid.step / 2)
        return share, np.maximum(upto - share, 0)


@storable
@dataclass(frozen=True, eq=False)
class CategoricalColumn:
    """Label i, with None for missing, belongs to level `label_levels[i]`.

    Labels that share a level are told apart by their `shares`. `fallback` is the label that takes
    in rare and unseen ones, if there is one. If it `spreads`, as it must among labels that are no
    text, it comes out as any other label, by their shares. `categories` belong to a pandas category
    dtype.
    """

    name: Hashable
    dtype: str
    labels: tuple[Hashable, ...]
    shares: np.ndarray
    label_levels: np.ndarray
    fallback: int = UNKNOWN
    categories: tuple[Hashable, ...] | None = None
    ordered: bool = False
    spreads: bool = added(False)

    kind = "categorical"

    @property
    def num_levels(self) -> int:
        return int(self.label_levels.max()) + 1

    @property
    def has_missing(self) -> bool:
        return any(label is None for label in self.labels)

    @cached_property
    def cells(self) -> pd.Series:
        """The labels in the column's own dtype."""
        cells = pd.Series([np.nan if x is None else x for x in self.labels], dtype=object)
        if self.spreads:
            cells[self.fallback] = cells[0]
        if self.categories is None:
            return cast(cells, self.dtype)
        listed = cast(pd.Series(list(self.categories), dtype=object), self.dtype)
        categories = pd.Index(listed, dtype=listed.dtype, tupleize_cols=False)
        codes = categories.astype(object).get_indexer(pd.Index(cells, dtype=object))
        return pd.Series(pd.Categorical.from_codes(codes, categories, self.ordered))

    def read(self, values: pd.Series) -> np.ndarray:
        codes, distinct = pd.factorize(values)
        index = {label: i for i, label in enumerate(self.labels)}
        if edges(self.labels[0]):  # the outermost were widened
            places = {x: containing(x, self.labels) for x in distinct if x not in index}
            index |= {label: place for label, place in places.items() if place is not None}
        found = [index.get(label, self.fallback) for label in distinct]
        return np.array([*found, index.get(None, UNKNOWN)])[codes]

    def write(self, raw: np.ndarray, rng: np.random.Generator) -> pd.Series:
        raw = self._spread(raw, self.shares, rng)
        return pd.Series(self.cells.array.take(raw), dtype=self.cells.dtype, copy=False)

    def levels(self, raw: np.ndarray) -> np.ndarray:
        return np.append(self.label_levels, UNKNOWN)[raw]

    def chances(self, allowed: np.ndarray) -> np.ndarray:
        whole = np.bincount(self.label_levels, self.shares)
        return np.bincount(self.label_levels, self.shares * allowed) / whole

    def draw(
        self, levels: np.ndarray, rng: np.random.Generator, allowed: np.ndarray | None = None
    ) -> np.ndarray:
        weights = self.shares if allowed is None else self.shares * allowed
        return self._spread(pick_within(levels, self.label_levels, weights, rng), weights, rng)

    def _spread(self, raw: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self.spreads or not (pooled := raw == self.fallback).any():
            return raw
        weights = weights * [label not in (None, POOLED_LABEL) for label in self.labels]
        raw = raw.copy()
        raw[pooled] = rng.choice(len(weights), pooled.sum(), p=weights / weights.sum())
        return raw


@storable
@dataclass(frozen=True, eq=False)
class IdentifierColumn(CategoricalColumn):
    """Only whether a value is present is modelled; placeholders are numbered from `first`.

    They are plain numbers if there is no `pattern` to format them with.
    """

    pattern: str | None = None
    first: int = 1

    kind = "identifier"

    def read(self, values: pd.Series) -> np.ndarray:
        missing = len(self.labels) - 1 if self.has_missing else UNKNOWN
        return np.where(values.isna(), missing, 0)

    def write(self, raw: np.ndarray, rng: np.random.Generator) -> pd.Series:
        missing = np.array([label is None for label in self.labels])[raw]
        numbers = self.first + np.sign(self.first) * np.arange(len(raw))
        if self.pattern is None:
            scale = Scale(self.dtype, NumberStyle("int" * (self.dtype == "object")), Grid(1.0))
            return scale.write(np.where(missing, np.nan, numbers), rng)
        texts = pd.Series(map(self.pattern.format, numbers.tolist()), dtype=object)
        return cast(texts.mask(missing), self.dtype)


Column = NumericColumn | CategoricalColumn
