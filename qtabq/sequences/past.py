"""What is known before each row of a history: its parent, its time and a summary of earlier rows.

All of it is one dict of arrays, with an entry for each history that is still going. Training and
sampling update it with the same code, so a circuit is given the same things in both.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from qtabq.sequences.clock import Clock
from qtabq.storage import storable
from qtabq.table import Schema
from qtabq.table.columns.calendars import CYCLES, cycle_of, from_months, to_months, wall_clock
from qtabq.table.columns.codecs import CategoricalColumn, Column, NumericColumn
from qtabq.table.columns.marginals import DAY, Marginal
from qtabq.table.layouts.grown import MAX_ONE_HOT
from qtabq.table.rules.raw import Raw
from qtabq.training.growth.variables import MOST_SEARCHED_BITS

_LEAST_SHARE = 1e-6  # keeps a score finite past either end of its column
_SLOW = 0.2  # of a standard deviation a row; and the share of rows that may be in spikes
_COMMON_LABEL = 0.05  # of parents; a rarer label's effect is mostly noise
_KNOTS = 7  # about one for each standard deviation


@storable
@dataclass(frozen=True)
class Derived:
    """Names something that is modelled or known beside the table's columns, and never written."""

    role: str
    column: Hashable = None

    def __str__(self) -> str:
        return self.role if self.column is None else f"{self.role} {self.column}"

    def __repr__(self) -> str:
        return repr(str(self))  # messages quote it as they do a column's name


LENGTH = Derived("number of rows")
ROWS_BEFORE, ROWS_AFTER = Derived("rows before"), Derived("rows after")
GAP = Derived("gap")
"""The gap to the next row. It is drawn a row ahead, so each later row is given its own time."""
DAYS_LEFT = Derived("days left in the month")
EARLIEST, LATEST = Derived("earliest time"), Derived("latest time")
ELAPSED, ROOM, TICK = Derived("time elapsed"), Derived("time left for each row"), Derived("tick")


def score(column: Column, raw: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """Return normal scores, or for labels whether each is the commonest. NaN stays NaN.

    A value that many rows share has a range of scores: its middle, or with `rng` any point of it.
    """
    if not isinstance(column, NumericColumn):
        return (raw == column.shares.argmax()).astype(float)
    return score_at(column, raw, 0.5 if rng is None else rng.random(len(raw)))


def score_at(column: NumericColumn, raw: np.ndarray, along: float | np.ndarray) -> np.ndarray:
    """Return the scores that lie so far `along` each value's range of them, from 0 to 1."""
    grid, below = column.scale.grid, column.marginal.share_below
    raw = raw.clip(*grid.nearest(column.marginal.points[[0, -1]]))
    low, high = below(raw - grid.step / 2), below(grid.after(raw) - grid.step / 2)
    shares = (low + (high - low) * along).clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
    return np.where(np.isnan(raw), np.nan, ndtri(shares))


def smoothed(column: Column, before: np.ndarray, after: np.ndarray) -> Column:
    """Give a slow column smooth scores. `before` and `after` are its cells in neighbouring rows.

    Each subject of such a column makes a lump in its distribution. A small step in the exact scores
    would jump from one lump to the next.
    """
    if not isinstance(column, NumericColumn) or column.scale.sentinels:
        return column
    marginal, steps = column.marginal, np.abs(score(column, after) - score(column, before))
    spiked = (marginal.upto - marginal.below)[1:-1].sum() > _SLOW or marginal.is_discrete
    if spiked or np.isnan(steps).all() or np.nanmedian(steps) > _SLOW:
        return column
    low, high = ndtri(np.clip([marginal.upto[0] / 2, (1 + marginal.below[-1]) / 2], 1e-4, 1 - 1e-4))
    knots, scores = np.linspace(low, high, _KNOTS), np.linspace(low, high, 8 * _KNOTS)
    points = np.interp(scores, knots, marginal.quantile(ndtr(knots)))
    if not np.diff(points).all():
        return column
    below, upto = np.append(0, ndtr(scores[1:])), np.append(ndtr(scores[:-1]), 1)
    return replace(column, marginal=Marginal(points, below, upto))


def has_many_values(column: Column) -> bool:
    return isinstance(column, NumericColumn) and not (
        column.marginal.is_discrete and len(column.marginal.points) <= MAX_ONE_HOT
    )


def label_bits(column: CategoricalColumn) -> np.ndarray:
    """Return each label's bit in a set of labels: the highest for the commonest, none if rare."""
    ranks = np.argsort(-column.shares, stable=True).argsort()
    return (1 << min(len(ranks), MOST_SEARCHED_BITS) - 1) >> ranks.clip(max=MOST_SEARCHED_BITS)


def value_of(column: NumericColumn, scores: np.ndarray) -> np.ndarray:
    """Invert `score`."""
    return column.scale.grid.nearest(column.marginal.quantile(ndtr(scores)))


@storable
@dataclass(frozen=True, eq=False)
class Past:
    """Keeps the summary of the `tracked` columns, in the form in which the `table` models them.

    For each it holds the `previous` cell, and of the scores the `first`, the `latest`, the `move`
    to it, their `mean`, how far the latest is `above` that, and their mean step, the `volatility`.
    Numbers also have the last one that was `seen`, the `step` to it, and the mean step or `pace`.
    Labels have a `usual` one, the `other` one that came before the present run, and the set of
    those `visited`.
    """

    table: Schema
    parents: tuple[Column, ...]
    tracked: tuple[Column, ...]
    time: Hashable
    clock: Clock | None

    def start(self, parents: Raw, counts: np.ndarray) -> Raw:
        """Return what is known before the first rows."""
        zeros, known = np.zeros(len(counts)), dict(parents)
        known |= {
            LENGTH: counts + zeros,
            ROWS_BEFORE: zeros,
            ROWS_AFTER: counts - 1.0,
            ELAPSED: zeros,
        }
        for column in self.parents:
            if isinstance(column, NumericColumn):
                scores = score(column, parents[column.name])
                known[Derived("score", column.name)] = np.nan_to_num(scores)
            else:
                for label in np.flatnonzero(column.shares >= _COMMON_LABEL).tolist():
                    flags = (parents[column.name] == label) - column.shares[label]
                    known[Derived("score", (column.name, label))] = flags
        for column in self.tracked:
            roles = "cells", "latest", "move", "first", "mean", "above", "volatility"
            own = dict.fromkeys(roles, zeros)
            if isinstance(column, NumericColumn):
                own |= {"seen": zeros + np.nan, "step": zeros, "pace": zeros}
            else:
                own |= dict.fromkeys(
                    ["previous", "usual", "other", "votes", "visited"], zeros.astype(int)
                )
            known |= {self._key(role, column): values for role, values in own.items()}
        return known

    def modelled(self, row: Raw, later: np.ndarray | None) -> Raw:
        """Return a row as it is modelled. `later` is the next row's time, or NaN after the last."""
        names = self.table.by_name.items()
        modelled = {name: self.table.modelled(column, row) for name, column in names}
        if self.clock is not None and later is not None:
            modelled[GAP] = self.clock.gap(row[self.time], later)
        return modelled

    def after(self, known: Raw, row: Raw, later: np.ndarray | None) -> Raw:
        """Return what is known once `row` has followed `known`, and the next time is `later`."""
        modelled = self.modelled(row, later)
        new = known | {ROWS_BEFORE: known[ROWS_BEFORE] + 1, ROWS_AFTER: known[ROWS_AFTER] - 1}
        new |= {Derived("last", name): cells for name, cells in row.items()}
        for column in self.tracked:
            updated = self._updated(column, known, modelled[column.name])
            new |= {self._key(role, column): values for role, values in updated}
        if self.clock is not None and later is not None:
            room = self.clock.gap(later, known[LATEST]) / np.maximum(new[ROWS_AFTER], 1)
            new |= {self.time: later, ELAPSED: known[ELAPSED] + modelled[GAP], ROOM: room}
            new[TICK] = self.clock.position(later)
            if self.calendar:
                wall = wall_clock(later, self.table.by_name[self.time])
                new |= {Derived(unit): cycle_of(wall, unit) for unit in CYCLES}
                new[DAYS_LEFT] = np.ceil((from_months(np.floor(to_months(wall)) + 1) - wall) / DAY)
        return new

    @cached_property
    def calendar(self) -> list[Derived]:
        """The hour, weekday, month and days left in it, if the times are dates."""
        column = None if self.clock is None else self.table.by_name[self.time]
        style = column.scale.style.family if isinstance(column, NumericColumn) else "number"
        return [] if style in ("number", "span", "time") else [*map(Derived, CYCLES), DAYS_LEFT]

    def _key(self, role: str, column: Column) -> Derived:
        return Derived(role, column.name)

    def _updated(
        self, column: Column, known: Raw, cells: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        def old(role: str) -> np.ndarray:
            return known[self._key(role, column)]

        scores = score(column, cells)
        present, is_first = ~np.isnan(scores), old("cells") == 0
        scores, count = np.where(present, scores, old("latest")), old("cells") + present
        weight = (present & ~is_first) / np.maximum(count - 1, 1)
        if isinstance(column, NumericColumn):
            step, own = np.abs(scores - old("latest")), np.nan_to_num(cells - old("seen"))
            yield from {"step": own, "pace": old("pace") + weight * (own - old("pace"))}.items()
            yield "seen", np.where(present, cells, old("seen"))
        else:
            step = cells != old("previous")
            # Boyer and Moore's vote finds a majority without a count for each label.
            usual = np.where(old("votes") == 0, cells, old("usual"))
            yield from {"usual": usual, "votes": old("votes") + 2 * (cells == usual) - 1}.items()
            yield "visited", old("visited") | label_bits(column)[cells]
            yield "other", np.where(is_first, cells, np.where(step, old("previous"), old("other")))
        yield "volatility", old("volatility") + weight * (step - old("volatility"))
        mean = old("mean") + present * (scores - old("mean")) / np.maximum(count, 1)
        yield from {"mean": mean, "above": scores - mean}.items()
        yield "first", np.where(is_first, scores, old("first"))
        yield "move", np.where(weight > 0, scores - old("latest"), old("move"))
        yield from {"previous": cells, "latest": scores, "cells": count}.items()


def take(raw: Raw, rows: np.ndarray | slice) -> Raw:
    return {name: values[rows] for name, values in raw.items()}


def joined(parts: list[Raw]) -> Raw:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
