"""Keys: find the columns in which no two rows agree, and keep a sample's keys distinct."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import e, prod
from typing import Any

import numpy as np
import pandas as pd

from qtabq.notices import warn
from qtabq.table.columns.calendars import Calendar, Part, read_parts, to_months
from qtabq.table.columns.codecs import NumericColumn
from qtabq.table.conditions.allowed import draw_allowed, present
from qtabq.table.rules.computed import Choice, Computed, Equation
from qtabq.table.rules.constraints import Gap, Key
from qtabq.table.rules.raw import Columns, Raw
from qtabq.table.rules.relations import Relation
from qtabq.table.rules.search import ROWS_PER_EXCEPTION, Search

_EVIDENCE = 20  # repeats that chance would have made
_SPARSEST = 10  # possible keys for each row; among more, a sample seldom repeats one anyway
_MOST_COLUMNS, _MOST_SEARCHED = 3, 30  # in a key, and the leftmost ones among which it is sought
_UNEVEN = 1.2  # a long month over February; wider spacings mean that most values are left out
_MOST_BATCHES = 16  # each of the sample's size, after which few keys are still unseen
_LEAST_TRIES, _PATIENCE = 4096, 3  # moves in a round, and rounds in which none finds a free key
_TURNS = 6  # at letting the rows go first whose known cells leave them no free key


def find_key(search: Search) -> Iterator[Key]:
    """Yield the key of the fewest columns, if it is so dense that chance would have repeats."""
    rows = len(next(iter(search.raw.values())))
    codes = {
        name: pd.factorize(search.raw[name])[0]
        for name, column in list(search.columns.items())[:_MOST_SEARCHED]
        if column.kind != "identifier" and not column.has_missing
        if not isinstance(search.computed.get(name), Equation)
        if not isinstance(name, Part | Choice) and getattr(column, "fallback", -1) < 0
    }
    sizes = {name: int(own.max()) + 1 for name, own in codes.items()}
    for name in (name for name in codes if name in search.numeric and 2 * sizes[name] > rows):
        values = np.unique(search.raw[name])
        spacing = np.diff(values)
        is_regular = len(spacing) and np.median(spacing) <= _UNEVEN * spacing.min()
        if is_regular and rows / e >= _EVIDENCE and (found := _key([name], search, rows / e)):
            yield found
            return
    codes = {name: own for name, own in codes.items() if 1 < sizes[name] <= rows / 2}
    agreement = {name: np.square(np.bincount(own) / rows).sum() for name, own in codes.items()}
    for count in range(2, _MOST_COLUMNS + 1):
        for names in combinations(codes, count):
            shape = [sizes[name] for name in names]
            if not rows / 2 <= (room := prod(shape)) <= _SPARSEST * rows:
                continue
            expected = min(rows**2 / 2 * prod(agreement[name] for name in names), rows / e)
            # By the birthday problem, so many rows nearly always show a repeat if there is no key.
            some = search.some_rows[: int(6 * np.sqrt(room))]
            keys = np.ravel_multi_index([codes[name][some] for name in names], shape)
            if expected < _EVIDENCE or len(keys) - len(set(keys.tolist())) > 2:
                continue
            if found := _key(names, search, expected):
                yield found
                return


def _key(names: Sequence[Hashable], search: Search, expected: float) -> Key | None:
    key = fit_key(search, names)
    rows = len(search.raw[names[0]])
    return replace(key, most_rows=rows) if key.exceptions * ROWS_PER_EXCEPTION <= expected else None


def fit_key(search: Search, names: Sequence[Hashable]) -> Key:
    return Key(tuple(names), exceptions=int(search.repeated(names).sum()))


def keys_of(relations: Sequence[Relation], columns: Columns, rows: float = np.inf) -> list[Key]:
    """Return the keys that a sample of so many rows keeps; by default, the declared ones."""
    return [
        key
        for key in relations
        if isinstance(key, Key)
        and (key.most_rows is None or rows <= key.most_rows)
        and all(columns[name].kind != "identifier" for name in key.names)  # placeholders differ
    ]


def _repeats(keys: list[Key], raw: Raw, columns: Columns) -> np.ndarray:
    return np.any([key.differs(raw, columns) for key in keys], axis=0)


def _take(raw: Raw, rows: np.ndarray) -> Raw:
    return {name: values[rows] for name, values in raw.items()}


def _joined(first: Raw, second: Raw) -> Raw:
    return {name: np.concatenate([values, second[name]]) for name, values in first.items()}


def draw_distinct(draw: Callable[[int], Raw], n: int, keys: list[Key], columns: Columns) -> Raw:
    """Draw `n` rows, and draw again in place of those that repeat a key, while that finds new ones.

    Unlike moving a key, this keeps its relations with the other columns.
    """
    raw = draw(n)
    for _ in range(_MOST_BATCHES if keys else 0):
        if not len(repeats := np.flatnonzero(_repeats(keys, raw, columns))):
            break
        both = _joined(raw, draw(max(n, _LEAST_TRIES)))
        fresh = n + np.flatnonzero(~_repeats(keys, both, columns)[n:])[: len(repeats)]
        if not len(fresh):
            break
        for name, values in raw.items():
            values[repeats[: len(fresh)]] = both[name][fresh]
    return raw


def make_distinct(
    raw: Raw,
    relations: Sequence[Relation],
    columns: Columns,
    rng: np.random.Generator,
    *,
    detected: bool = False,
    held: Collection[Hashable] = (),
    known: Mapping[Hashable, np.ndarray] | None = None,
) -> None:
    """Move each row that repeats a key to a free one nearby, or else past the column's range.

    The keys are the declared ones, and `detected` ones if asked. The columns `held` and the `known`
    cells stay as they are. A key that is wholly known is the user's own affair.
    """
    rows = len(next(iter(raw.values())))
    keys, known = keys_of(relations, columns, rows if detected else np.inf), known or {}
    for key in keys:
        fixed = {**known, **dict.fromkeys(held, np.ones(rows, bool))}
        given = sum((known[name] for name in key.names if name in known), np.zeros(rows))
        urgency, excused = given, given == len(key.names)
        for _ in range(_TURNS if known else 1):
            order = np.argsort(-urgency, kind="stable")
            stray = _Mover(key, keys, relations, columns, rng, fixed, order, excused).settle(raw)
            if not len(stray):
                break
            urgency[stray] += len(key.names)  # the row that has its key may be freer to move
            urgency[excused] = np.inf
        if len(stray) and key.most_rows is None:
            message = (
                f"Unique({list(key.names)}) cannot hold in {rows:,} rows: {len(stray):,} of them "
                "find no key of their own"
            )
            if not known:
                raise ValueError(f"{message}. Sample fewer rows, or widen any conditions.")
            warn(f"{message} beside the cells that were given, and repeat one.")


@dataclass(frozen=True)
class _Mover:
    """Moves the rows that repeat `key`. In their `order`, the first row with a key keeps it."""

    key: Key
    keys: list[Key]
    relations: Sequence[Relation]
    columns: Columns
    rng: np.random.Generator
    given: Mapping[Hashable, np.ndarray]
    order: np.ndarray
    excused: np.ndarray

    def settle(self, raw: Raw) -> np.ndarray:
        """Move the rows that repeat a key, ever further, and return those that find no free one."""
        rows = len(self.order)
        reach, idle = 1 / max(rows, 1), 0
        while idle < _PATIENCE and len(stray := self.strays(raw)):
            tries = stray.repeat(max(max(rows, _LEAST_TRIES) // len(stray), 1))
            moved = self.adopt(raw, tries, self.nearby(raw, tries, reach))
            reach, idle = min(2 * reach, 1), 0 if moved or reach < 1 else idle + 1
        while len(stray := self.strays(raw)) and self.adopt(raw, stray, self.beyond(raw, stray)):
            pass
        return stray

    def strays(self, raw: Raw) -> np.ndarray:
        own = {name: raw[name][self.order] for name in self.key.names}
        rows = self.order[self.key.differs(own, self.columns)]
        return rows[~self.excused[rows]]

    def nearby(self, raw: Raw, rows: np.ndarray, reach: float) -> Raw:
        """Move each number by about the share `reach` of its column, and so often a label."""
        moved = self._as_drawn(raw, rows)
        for name in self._movable:
            column, own = self.columns[name], moved[name]
            if isinstance(column, NumericColumn):
                ranks = column.marginal.share_below(own) + reach * self.rng.normal(size=len(rows))
                values = column.marginal.quantile(np.abs((ranks + 1) % 2 - 1))
                values = column.scale.grid.nearest(values)
            else:
                labels = draw_allowed(column, present(column), len(rows), self.rng)
                changes = self.rng.random(len(rows)) < reach**2
                values = own if labels is None else np.where(changes, labels, own)
            moved[name] = np.where(self._is_free(name, rows), values, own)
        return self._obeying(moved, self.relations)

    def beyond(self, raw: Raw, rows: np.ndarray) -> Raw:
        """Count on from both ends of the key's finest number or time, in each group of rows."""
        moved, offsets = self._as_drawn(raw, rows), {x.target for x in self._of_type(Gap)}
        names = [x for x in self._movable if isinstance(self.columns[x], NumericColumn)]
        names = [name for name in names if name not in offsets and self._is_free(name, rows).all()]
        if not names:
            return _take(raw, rows)
        name = max(
            names, key=lambda name: (self.columns[name].kind == "datetime", np.ptp(raw[name]))
        )
        others = [moved[other] for other in self.key.names if other != name] or [0 * rows]
        places = pd.Series(rows).groupby(others).cumcount().to_numpy() + 1
        values, grid = np.unique(raw[name][np.isfinite(raw[name])]), self.columns[name].scale.grid  # type: ignore[union-attr]
        monthly = next((x for x in self._of_type(Calendar) if x.target == name and x.day), None)
        values = np.floor(to_months(values)) if monthly else values
        step = np.diff(values).min() if len(values) > 1 else grid.step or 1.0
        outward = np.where(places % 2, values[-1], values[0]) - (-1) ** places * step * (
            (places + 1) // 2
        )
        if outward.min() <= 0 <= values[0]:  # a count has no room below
            outward = values[-1] + step * places
        moved[name] = monthly.date(outward) if monthly else grid.nearest(outward)
        return self._obeying(moved, [x for x in self.relations if not isinstance(x, Calendar)])

    def adopt(self, raw: Raw, rows: np.ndarray, moved: Raw) -> int:
        """Give each row its first move that finds a free key, and return how many rows moved."""
        names = {name for key in self.keys for name in key.names}
        both = _joined({name: raw[name] for name in names}, moved)
        good = ~self.key.differs(both, self.columns)[-len(rows) :]
        for key in self.keys:  # no other key may come to repeat
            same = np.all([moved[name] == raw[name][rows] for name in key.names], axis=0)
            good &= same | ~key.differs(both, self.columns)[-len(rows) :]
        for name, cells in self.given.items():
            good &= ~cells[rows] | ~(np.abs(moved[name] - raw[name][rows]) > 0)
        taken, first = np.unique(rows[good], return_index=True)
        for name, values in raw.items():
            values[taken] = moved[name][good][first]
        return len(taken)

    @property
    def _movable(self) -> list[Hashable]:
        """The key's drawn columns, and the sources of its computed ones."""
        sources = {x.target: x.sources for x in self._of_type(Computed) if x.replaces_draw}
        names = [source for name in self.key.names for source in sources.get(name, [name])]
        return [name.column if isinstance(name, Part) else name for name in dict.fromkeys(names)]

    def _of_type(self, kind: type) -> list[Any]:
        return [relation for relation in self.relations if isinstance(relation, kind)]

    def _is_free(self, name: Hashable, rows: np.ndarray) -> np.ndarray:
        return ~self.given[name][rows] if name in self.given else np.ones(len(rows), bool)

    def _as_drawn(self, raw: Raw, rows: np.ndarray) -> Raw:
        some = _take(raw, rows)
        return some | {gap.target: gap.drawn(some, self.columns) for gap in self._of_type(Gap)}

    def _obeying(self, moved: Raw, relations: Sequence[Relation]) -> Raw:
        moved |= read_parts(moved, self.columns)
        for relation in relations:
            relation.apply(moved, self.columns, self.rng)
        return moved
