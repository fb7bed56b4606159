"""Rules across tables: a cell copies its parent's, sums up its children's, or follows in time."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from qtabq.database.cells import floats, is_time, numbers_of, patched, scale_of, taken, with_numbers
from qtabq.database.structure import (
    Frames,
    Link,
    LinkPath,
    Structure,
    paths_from,
    rows_along,
    shared_codes,
)
from qtabq.storage import storable
from qtabq.table.thresholds import CROWD

ALWAYS = 0.99  # of the rows: a real rule survives a few typos
_ROWS_TO_SCREEN = 500  # all but the true rules fail on so many


@storable
@dataclass(frozen=True)
class ParentCopy:
    """A child's `column` holds its parent's `source`."""

    link: Link
    column: Hashable
    source: Hashable

    @property
    def table(self) -> str:
        return self.link.child

    def __str__(self) -> str:
        return f"{self.table}.{self.column} = {self.link.parent}.{self.source}"

    def holds(self, frames: Frames) -> np.ndarray:
        """Say whether the rule holds, for each row that it speaks of."""
        rows = rows_along(frames, (self.link,))
        own, theirs = shared_codes(
            [frames[self.table][self.column]], [frames[self.link.parent][self.source]]
        )
        return own[rows >= 0] == theirs[rows[rows >= 0]]

    def values(self, frames: Frames, rng: np.random.Generator) -> dict[Hashable, pd.Series]:
        rows, own = rows_along(frames, (self.link,)), frames[self.table][self.column]
        theirs = taken(frames[self.link.parent][self.source], rows).set_axis(own.index)
        return {
            self.column: theirs if (rows >= 0).all() else patched(own, rows >= 0, theirs[rows >= 0])
        }


@storable
@dataclass(frozen=True)
class ChildAggregate:
    """A parent's `column` is the sum, least or greatest of its children's product of `factors`.

    With no factor, a sum counts them. It is rounded to `decimals`, unless those are None.
    """

    link: Link
    column: Hashable
    function: str
    factors: tuple[Hashable, ...]
    decimals: int | None = None

    @property
    def table(self) -> str:
        return self.link.parent

    def __str__(self) -> str:
        terms = " * ".join(f"{self.link.child}.{name}" for name in self.factors)
        value = f"{self.function}({terms})" if terms else f"count({self.link.child})"
        return f"{self.table}.{self.column} = {value}"

    def holds(self, frames: Frames) -> np.ndarray:
        own, found = floats(frames[self.table][self.column]), self._aggregate(frames)
        return self.agree(own, found)[~np.isnan(found) & ~np.isnan(own)]

    def agree(self, own: np.ndarray, found: np.ndarray) -> np.ndarray:
        rounding = 0 if self.decimals is None else 0.5 / 10**self.decimals
        return np.isclose(own, found, rtol=1e-12, atol=rounding + 1e-9)

    def values(self, frames: Frames, rng: np.random.Generator) -> dict[Hashable, pd.Series]:
        cells, found = frames[self.table][self.column], self._aggregate(frames)
        known = ~np.isnan(found) & cells.notna().to_numpy()
        return {self.column: with_numbers(cells, known, found[known], self.decimals, rng)}

    def _aggregate(self, frames: Frames) -> np.ndarray:
        terms = [floats(frames[self.link.child][name]) for name in self.factors]
        return self.of(rows_along(frames, (self.link,)), terms, len(frames[self.table]))

    def of(self, rows: np.ndarray, factors: list[np.ndarray], parents: int) -> np.ndarray:
        terms = np.prod([np.ones(len(rows)), *factors], axis=0)
        if self.function == "sum":
            return np.bincount(rows + 1, np.nan_to_num(terms), parents + 1)[1:]
        found = np.full(parents + 1, np.nan)
        (np.fmin if self.function == "min" else np.fmax).at(found, rows, terms)
        return found[:-1]


@storable
@dataclass(frozen=True)
class TimeLimit:
    """A row's time is never before (`sign` 1) or after (-1) the `source` that `path` leads to.

    Where it is, all the row's `times` move together, so that what lies between them stays.
    Unless they `spread`, they move no further than they must.
    """

    path: LinkPath
    column: Hashable
    source: Hashable
    sign: int
    times: tuple[Hashable, ...] = ()
    spread: bool = True

    @property
    def table(self) -> str:
        return self.path[0].child

    def __str__(self) -> str:
        sign = ">=" if self.sign > 0 else "<="
        return f"{self.table}.{self.column} {sign} {self.path[-1].parent}.{self.source}"

    def holds(self, frames: Frames) -> np.ndarray:
        own, limit = self._signed(frames)
        return (own >= limit)[~np.isnan(own + limit)]

    def breaks(self, frames: Frames) -> np.ndarray:
        return np.less(*self._signed(frames))

    def values(self, frames: Frames, rng: np.random.Generator) -> dict[Hashable, pd.Series]:
        """Put each early time as far past its limit as some other row is, within the range."""
        frame, (own, limit) = frames[self.table], self._signed(frames)
        if not (early := own < limit).any():
            return {}
        others = (own - limit)[(own >= limit) & self.spread]
        slack = rng.choice(others if len(others) else [0], early.sum())
        wanted = np.where(
            limit[early] + slack <= np.nanmax(own), limit[early] + slack, limit[early]
        )
        shift, moved = np.zeros(len(own)), {}
        shift[early] = self.sign * (wanted - own[early])
        for name in self.times:
            times = floats(frame[name]) + shift
            rows = early & ~np.isnan(times)
            moved[name] = with_numbers(frame[name], rows, times[rows], None, rng)
        return moved

    def _signed(self, frames: Frames) -> tuple[np.ndarray, np.ndarray]:
        theirs = np.append(floats(frames[self.path[-1].parent][self.source]), np.nan)
        own = floats(frames[self.table][self.column])
        return self.sign * own, self.sign * theirs[rows_along(frames, self.path)]


CrossRule = ParentCopy | ChildAggregate | TimeLimit


def find_cross_rules(
    frames: Frames, structure: Structure, skipped: Collection[str] = ()
) -> list[CrossRule]:
    """Return the rules that nearly always hold, in the order in which to apply them."""
    order = [table for table in structure.parents_first() if table not in skipped]
    columns = {table: _plain_columns(frames[table], structure, table) for table in order}
    numbers = {
        table: {name: x for name in names if (x := numbers_of(frames[table][name])) is not None}
        for table, names in columns.items()
    }
    times = {t: [name for name in numbers[t] if is_time(frames[t][name])] for t in order}
    links = {
        t: [x for x in structure.links_from(t) if x.parent in order[: order.index(t)]]
        for t in order
    }
    sums = [
        rule
        for t in order[::-1]
        for link in links[t]
        for rule in _aggregates(frames, link, numbers)
    ]
    sums = _one_each(sums)
    downward: list[CrossRule] = []
    for table in order:
        copies = _one_each(
            [rule for link in links[table] for rule in _copies(frames, link, columns)]
        )
        computed = {(rule.table, rule.column) for rule in (*sums, *copies)}
        paths = [path for path in paths_from(structure, links[table]) if path[-1].parent in order]
        limits = [rule for path in paths for rule in _limits(frames, path, numbers, times)]
        downward += copies
        downward += [
            rule
            for rule in limits
            if not computed & {(table, rule.column), (rule.path[-1].parent, rule.source)}
        ]
    return [*downward, *sums]


def _plain_columns(frame: pd.DataFrame, structure: Structure, table: str) -> list[Hashable]:
    """The columns that vary, and are neither a key by themselves nor in a link."""
    keys = structure.key_columns(table)
    return [name for name, cells in frame.items() if name not in keys and cells.nunique() > 1]


def _one_each(rules: list) -> list:
    """Keep the first rule for each column."""
    first: dict[tuple[str, Hashable], CrossRule] = {}
    return [rule for rule in rules if first.setdefault((rule.table, rule.column), rule) is rule]


def _is_rule(holds: np.ndarray, by_chance: np.ndarray) -> bool:
    """It must nearly always hold, and fail for a crowd of rows once they get other parents."""
    broken = (~holds).sum()
    return bool(broken <= (1 - ALWAYS) * len(holds) and (~by_chance).sum() >= CROWD * (1 + broken))


def _copies(
    frames: Frames, link: Link, columns: Mapping[str, list[Hashable]]
) -> Iterator[ParentCopy]:
    rows, rng = rows_along(frames, (link,)), np.random.default_rng(0)
    some = rng.permutation(np.flatnonzero(rows >= 0))[:_ROWS_TO_SCREEN]
    children, parents = frames[link.child].iloc[some], frames[link.parent].iloc[rows[some]]
    theirs = {name: parents[name].to_numpy(object, na_value=None) for name in columns[link.parent]}
    for name in columns[link.child]:
        own = children[name].to_numpy(object, na_value=None)
        for source, cells in theirs.items():
            rule = ParentCopy(link, name, source)
            if len(some) and (own == cells).mean() >= ALWAYS**3:
                whole = [frames[link.child][name]], [frames[link.parent][source]]
                first, second = shared_codes(*whole)
                if _is_rule(rule.holds(frames), first == rng.choice(second, len(first))):
                    yield rule


def _aggregates(
    frames: Frames, link: Link, numbers: Mapping[str, dict[Hashable, np.ndarray]]
) -> Iterator[ChildAggregate]:
    rows, rng = rows_along(frames, (link,)), np.random.default_rng(0)
    counts = np.bincount(rows + 1, minlength=len(frames[link.parent]) + 1)[1:]
    if (counts > 1).sum() < CROWD:  # an only child's cell is a copy
        return
    some = rng.permutation(np.flatnonzero(counts > 1))[:CROWD]
    places = pd.Index(some).get_indexer(rows)
    terms = {name: x[places >= 0] for name, x in numbers[link.child].items()}
    shapes = [("sum", names) for size in range(3) for names in combinations(terms, size)]
    shapes += [(function, (name,)) for name in terms for function in ("min", "max")]
    scales = {name: scale_of(frames[link.parent][name]) for name in numbers[link.parent]}
    for function, factors in shapes:
        shape = ChildAggregate(link, None, function, factors)
        found = shape.of(places[places >= 0], [terms[name] for name in factors], len(some))
        for name, own in numbers[link.parent].items():
            grid = scale.grid if (scale := scales[name]) else None
            rule = replace(
                shape, column=name, decimals=grid.decimals if grid and grid.step else None
            )
            if not (rule.agree(own[some], found) | np.isnan(own[some])).mean() > 0.5:
                continue
            whole = [numbers[link.child][factor] for factor in factors]
            low, high = (
                replace(rule, function=x).of(rows, whole, len(own)) for x in ("min", "max")
            )
            if function != "sum" and np.array_equal(low, high, equal_nan=True):
                continue  # the children copy the parent
            dealt = rng.permutation(rule.of(rows, whole, len(own)))
            if _is_rule(rule.holds(frames), rule.agree(own, dealt) | np.isnan(own + dealt)):
                yield rule


def _limits(
    frames: Frames,
    path: LinkPath,
    numbers: Mapping[str, dict[Hashable, np.ndarray]],
    times: Mapping[str, list[Hashable]],
) -> Iterator[TimeLimit]:
    child, parent, rows = path[0].child, path[-1].parent, rows_along(frames, path)
    for name, source in ((x, y) for x in times[child] for y in times[parent]):
        own, theirs = numbers[child][name], np.append(numbers[parent][source], np.nan)[rows]
        own, theirs = (x[~np.isnan(own + theirs)] for x in (own, theirs))
        dealt = np.random.default_rng(0).permutation(theirs)
        for sign in (1, -1):
            if _is_rule(sign * own >= sign * theirs, sign * own >= sign * dealt):
                yield TimeLimit(path, name, source, sign, tuple(times[child]))
