"""The fitted model of a database, and the steps from its circuits to valid tables."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np
import pandas as pd

from qtabq.database import Database, Link, Structure
from qtabq.database.cells import floats, is_label, taken, with_numbers
from qtabq.database.constraints import broken_rows
from qtabq.database.rules import CrossRule, TimeLimit
from qtabq.database.structure import Names, repeats, spelt
from qtabq.model import Model
from qtabq.model.given import ConditionalModel
from qtabq.notices import warn
from qtabq.relational.placeholders import PlaceholderShape, faked, fitted, guessed_fake
from qtabq.relational.references import Reference, count_name, ranks_within
from qtabq.relational.validity import make_valid, mend_links, spread_repeats, unlinked
from qtabq.sequences import ChildModel
from qtabq.sequences.children import Draw
from qtabq.sequences.past import Derived
from qtabq.storage import storable
from qtabq.table import Schema
from qtabq.table.columns.codecs import POOLED_LABEL, IdentifierColumn
from qtabq.table.columns.dtypes import cast
from qtabq.table.frames import split_columns
from qtabq.table.rules.computed import Equation
from qtabq.table.thresholds import CROWD

Fakes = bool | Mapping[tuple[str, Hashable], str]
DrawRows = Callable[[Model, int, np.random.Generator], pd.DataFrame]
"""Returns so many rows of a model: exact ones, or those of a device."""

_OWNER = Derived("owner")
_NOTABLE_LOSS = 0.05  # of a table's rows; its size varies as much between small samples
_PASSES = 3  # to mend a check on links may repeat a key, and the other way round


def presence_name(column: Hashable) -> Derived:
    """Name the flag that says whether a unique column has a cell."""
    return Derived("has", column)


@storable
@dataclass(frozen=True)
class Counter:
    """A key's `column` that numbers the rows from `start` within each group of the `others`."""

    column: Hashable
    others: Names
    start: int


@storable
@dataclass(frozen=True, eq=False)
class TableModel:
    """How one table's rows come about.

    They are `fixed`, if the table is `kept` or made up. Otherwise `children` draws them along the
    link `owner`, and `free` draws the `size` rows that have no owner, unless those were too few to
    learn apart. Both leave out the columns in `keys`, `counters` and links, and add those that
    links and child tables need. Placeholders have `shapes` where the database refuses plain ones.
    """

    dtypes: dict[Hashable, str]
    size: int = 0
    fixed: pd.DataFrame | None = None
    kept: bool = False
    grows: bool = True
    free: Model | None = None
    owner: Link | None = None
    children: ChildModel | None = None
    references: tuple[Reference, ...] = ()
    keys: dict[Hashable, IdentifierColumn] = field(default_factory=dict)
    counters: tuple[Counter, ...] = ()
    shapes: dict[Hashable, PlaceholderShape] = field(default_factory=dict)

    @property
    def schemas(self) -> list[Schema]:
        return [
            x
            for x in (self.children and self.children.past.table, self.free and self.free.schema)
            if x
        ]

    @property
    def identifiers(self) -> list[Hashable]:
        """The columns other than keys whose cells are placeholders."""
        return list(dict.fromkeys(name for schema in self.schemas for name in schema.identifiers))

    def rows_at(self, scale: float) -> int:
        """Return the number of rows without an owner."""
        return max(round(self.size * scale), min(self.size, 1)) if self.grows else self.size


def exact_rows(model: Model, n: int, rng: np.random.Generator) -> pd.DataFrame:
    return model.sample(n, random_state=rng)


def _families(counts: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Pick parents until their `counts` reach so many `rows`. Return them above their counts."""
    if not rows or not counts.any():
        return np.empty((2, 0), int)
    parents = rng.choice(np.flatnonzero(counts), rows)
    sizes = np.diff(counts[parents].cumsum().clip(max=rows), prepend=0)
    return np.array([parents, sizes])[:, sizes > 0]


def context_of(rows: pd.DataFrame, above: pd.DataFrame | None, owners: np.ndarray) -> pd.DataFrame:
    """Return what children are given: their parent's columns, and its ancestors' own ones."""
    cells = dict(rows.reset_index(drop=True).items())
    for name, column in () if above is None else above.items():
        if not isinstance(name, Derived) or name.role == "above":
            cells[Derived("above", name)] = taken(column, owners)
    return pd.DataFrame(cells, pd.RangeIndex(len(rows)))


@storable
@dataclass(frozen=True, eq=False)
class DatabaseModel:
    """A model for each table, parents first, and the `rules` across them.

    The rows of `persons` are people. `subjects` has the table that each one's thresholds count.
    """

    structure: Structure
    tables: dict[str, TableModel]
    rules: tuple[CrossRule, ...]
    persons: tuple[str, ...]
    subjects: dict[str, str]

    def sample(
        self,
        scale: float,
        rng: np.random.Generator,
        *,
        fake: Fakes = False,
        draw_rows: DrawRows = exact_rows,
        draw: Draw = ConditionalModel.draw,
    ) -> Database:
        frames: dict[str, pd.DataFrame] = {}
        contexts: dict[str, pd.DataFrame] = {}
        fakes = self._fakes(fake)
        for name, table in self.tables.items():
            above = contexts[table.owner.parent] if table.owner else None
            rows, owners = self._draw(table, above, scale, rng, draw_rows, draw)
            contexts[name] = context_of(rows, above, owners)
            frames[name] = rows if table.kept else self._with_placeholders(name, rows, fakes, rng)
            frames[name][_OWNER] = owners
        drawn = {name: len(frame) for name, frame in frames.items()}
        for late in (False, True):
            for name in self.tables:
                self._link(name, frames, late, rng)
        frames = {name: frames[name][list(self.tables[name].dtypes)] for name in frames}
        make_valid(frames, self.structure, rng)
        for _, group in groupby(self.rules, lambda rule: (rule.table, type(rule))):
            for rule in (rules := list(group)):
                self._apply(rule, frames, rng)
            self._meet_limits([x for x in rules if isinstance(x, TimeLimit)], frames, rng)
        make_valid(frames, self.structure, rng)
        self._warn_of_losses(drawn, frames)
        return Database.of(
            {x: self._typed(x, frames[x]) for x in self.structure.tables}, self.structure
        )

    def describe(self) -> pd.DataFrame:
        rows = {
            name: {
                "rows": "kept"
                if table.kept
                else "learnt"
                if table.fixed is None
                else "placeholders",
                "owner": table.owner.parent if table.owner else "",
                "time": ""
                if not table.children or (time := table.children.past.time) is None
                else time,
                "subject": "" if table.kept else self.subjects[name],
            }
            for name, table in self.tables.items()
        }
        return pd.DataFrame.from_dict(rows, "index")

    def _warn_of_losses(self, drawn: dict[str, int], frames: dict[str, pd.DataFrame]) -> None:
        for name, rows in drawn.items():
            if (lost := rows - len(frames[name])) >= max(_NOTABLE_LOSS * rows, min(CROWD, rows), 1):
                keys = [f"unique {spelt(key)}" for key in self.structure.unique_keys(name)]
                limits = [
                    str(x) for x in self.rules if x.table == name and isinstance(x, TimeLimit)
                ]
                rules = [*keys, *self.structure.tables[name].checks, *limits]
                warn(
                    f"{lost:,} of the {rows:,} rows drawn for {name!r} are left out, as they have "
                    f"no parent or break one of {rules}. Try another scale, or keep the table as a "
                    "reference table."
                )

    def _draw(
        self,
        table: TableModel,
        above: pd.DataFrame | None,
        scale: float,
        rng: np.random.Generator,
        draw_rows: DrawRows,
        draw: Draw,
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return a table's modelled rows, and the owner of each, or -1."""
        size, parts, owners = table.rows_at(scale), [], np.empty(0, int)
        if table.fixed is not None:
            rows = table.fixed.reindex(np.arange(size) % max(len(table.fixed), 1))
            return rows.reset_index(drop=True), np.full(size, -1)
        if table.owner is not None and above is not None:
            counts = above[count_name(table.owner)].to_numpy(float, na_value=0).clip(0).astype(int)
            if self.structure.is_one_to_one(table.owner):
                counts = counts.clip(max=1)
            owners = np.repeat(np.arange(len(above)), counts)
            if table.children is not None:
                # Without a model of their own, rows that have no owner are extra families.
                extra, sizes = _families(counts, size if table.free is None else 0, rng)
                parents = above.iloc[np.append(np.arange(len(above)), extra)]
                rows, owners = table.children.sample(parents, np.append(counts, sizes), rng, draw)
                parts.append(rows)
                owners = np.where(owners < len(above), owners, -1)
                size = 0 if table.free is None else size
        if table.free is not None:
            parts.append(draw_rows(table.free, size, rng))
        owners = np.append(owners, np.full(size, -1))
        blank = pd.DataFrame(index=pd.RangeIndex(len(owners)))
        return pd.concat(
            [x for x in parts if len(x)] or parts or [blank], ignore_index=True
        ), owners

    def _fakes(self, fake: Fakes) -> dict[tuple[str, Hashable], str]:
        """Return Faker's method for each column that gets one."""
        if isinstance(fake, Mapping):
            for place in fake:
                table = self.tables.get(place[0]) if isinstance(place, tuple) else None
                if table is None or table.kept or place[1] not in table.dtypes:
                    raise ValueError(
                        "fake maps a column to Faker's method, as in {('customers', 'mail'): "
                        f"'email'}}. {place!r} is no column of a table that is made anew."
                    )
            return dict(fake)
        return {
            (name, column): method
            for name, table in self.tables.items()
            for column, dtype in table.dtypes.items()
            if fake and dtype.startswith(("object", "str", "category"))
            if (method := guessed_fake(column, personal=name in self.persons))
        }

    def _with_placeholders(
        self,
        name: str,
        rows: pd.DataFrame,
        fakes: Mapping[tuple[str, Hashable], str],
        rng: np.random.Generator,
    ) -> pd.DataFrame:
        """Add the keys, and let them and other placeholders fit their columns or look real."""
        table, definition = self.tables[name], self.structure.tables[name]
        rows, identifiers = rows.copy(deep=False), table.identifiers
        for column, key in table.keys.items():
            rows[column] = key.write(np.zeros(len(rows), int), rng)
            if (present := rows.get(presence_name(column))) is not None:
                rows[column] = taken(rows[column], np.where(present, np.arange(len(rows)), -1))
        unique = {key[0] for key in self.structure.unique_keys(name) if len(key) == 1}
        for column, cells in list(rows.items()):
            declared = definition.columns.get(column)
            invented = column in (*table.keys, *identifiers)
            if column in table.shapes:
                cells = table.shapes[column].write(cells)
            if invented:
                rows[column] = cells = fitted(cells, declared, column)
            if method := fakes.get((name, column)):
                open_ = (
                    cells.notna()
                    if invented or table.fixed is not None
                    else cells.eq(POOLED_LABEL).fillna(False)
                )
                rows[column] = cells.astype(object)
                distinct = column in unique or "mail" in method
                rows.loc[open_, column] = faked(
                    method, open_.sum(), declared, unique=distinct, rng=rng
                )
                refused = broken_rows(rows[[column]], self.structure, name)
                rows[column] = rows[column].mask(refused, cells)
        return rows

    def _link(
        self, name: str, frames: dict[str, pd.DataFrame], late: bool, rng: np.random.Generator
    ) -> None:
        """Write a table's links, or the `late` ones, and meet the constraints that read them."""
        table, structure = self.tables[name], self.structure
        references = [x for x in table.references if x.waits == late]
        if table.kept or (late and not references):
            return

        def write(link: Link, rows: np.ndarray) -> None:
            frame = frames[name] = frames[name].copy(deep=False)
            for own, theirs in zip(link.columns, link.parent_columns, strict=True):
                if own not in frame:
                    frame[own] = taken(frames[link.parent][theirs], rows).set_axis(frame.index)
            if not structure.is_optional(link):
                frames[name] = frame[rows >= 0]

        if (owner := table.owner) and not late:
            # A parent that was dropped takes its children with it. Its label is its first place.
            drawn, parents = frames[name][_OWNER].to_numpy(), frames[owner.parent].index
            rows = parents.get_indexer(drawn)
            if not structure.is_optional(owner) and len(parents):
                rows[drawn < 0] = rng.integers(len(parents), size=(drawn < 0).sum())
            frames[name] = frames[name][(alive := (rows >= 0) | (drawn < 0))]
            write(owner, rows[alive])
        for reference in references:
            write(
                reference.link,
                reference.resolve(frames, structure.is_optional(reference.link), rng),
            )
        frame, linked = frames[name], [c for x in structure.links_from(name) for c in x.columns]
        movable = [x.link for x in references if all(linked.count(c) == 1 for c in x.link.columns)]
        keys = [key for key in structure.unique_keys(name) if set(key) <= set(frame)]
        for _ in range(_PASSES):
            if (mended := mend_links(frame, structure, name, movable, rng)) is frame:
                break
            frame = mended
            for key in keys:
                frame = spread_repeats(frame, key, self._moving(name, key, movable), rng)
            frame = mend_links(frame, structure, name, movable, rng)
        frame = frame.copy(deep=False)
        for counter in (x for x in table.counters if set(x.others) <= set(frame)):
            groups = frame.groupby(list(counter.others), dropna=False, observed=True).ngroup()
            numbers = pd.Series(counter.start + ranks_within(groups.to_numpy()), frame.index)
            frame[counter.column] = cast(numbers, table.dtypes[counter.column])
        for key in structure.unique_keys(name):
            if set(key) <= set(frame):
                frame = self._without_repeats(name, frame, key, movable, rng)
        frames[name] = frame

    def _moving(self, name: str, key: Names, movable: list[Link]) -> Names:
        """Return the columns of a key that rows may exchange: a link's, or else a plain one."""
        links = [link for link in movable if set(link.columns) <= set(key)]
        linked = self.structure.link_columns(name)
        plain = tuple(x for x in key if x not in linked)[-1:]
        # An exchange between levels of a tree could close a circle.
        free = [x for x in links if x.parent != name or not plain]
        return free[-1].columns if free else plain

    def _without_repeats(
        self,
        name: str,
        frame: pd.DataFrame,
        key: Names,
        movable: list[Link],
        rng: np.random.Generator,
    ) -> pd.DataFrame:
        frame = spread_repeats(frame, key, moving := self._moving(name, key, movable), rng)
        again, link = repeats(frame, key), {x.columns: x for x in movable}.get(moving)
        if link and set(key) == set(moving):
            return unlinked(frame, again, link, self.structure)
        if again.any() and moving and not link and is_label(cells := frame[moving[0]]):
            # Text gets a number, unless it is a real label that one owner has once at most.
            loose = again & (cells.eq(POOLED_LABEL).to_numpy() | (self.tables[name].owner is None))
            ranks = frame.groupby(list(key), dropna=False, observed=True).cumcount() + 1
            frame, again = frame.copy(deep=False), again & ~loose
            frame[moving[0]] = cells.astype(object).mask(
                loose, cells.astype(str) + ranks.map(" {}".format)
            )
        return frame[~again]

    def _meet_limits(
        self, limits: list[TimeLimit], frames: dict[str, pd.DataFrame], rng: np.random.Generator
    ) -> None:
        """A move may have passed another limit of the table. Drop the rows that none can suit."""
        for limit in limits:
            self._apply(replace(limit, spread=False), frames, rng)
        for limit in limits:
            if (broken := limit.breaks(frames)).any():
                frames[limit.table] = frames[limit.table][~broken]
                make_valid(frames, self.structure, rng)

    def _apply(
        self, rule: CrossRule, frames: dict[str, pd.DataFrame], rng: np.random.Generator
    ) -> None:
        """Apply a rule across tables, and then its own table's equations that read the result."""
        frame = frames[rule.table] = frames[rule.table].copy(deep=False)
        changed = rule.values(frames, rng)
        for name, cells in changed.items():
            frame[name] = cells
        for schema in self.tables[rule.table].schemas[:1] if len(frame) else ():
            for own in schema.rules:
                if (
                    not isinstance(own, Equation)
                    or own.target in changed
                    or not changed.keys() & set(own.sources)
                ):
                    continue
                if own.inverted or any(name not in frame for name in own.names):
                    continue
                cells = split_columns(frame, own.names)
                raw = {name: floats(cells[name]) for name in own.names}
                values = own.value(raw, schema.by_name)
                known = ~np.isnan(values + raw[own.target])
                frame[own.target] = changed[own.target] = with_numbers(
                    cells[own.target], known, values[known], None, rng
                )

    def _typed(self, name: str, frame: pd.DataFrame) -> pd.DataFrame:
        """Give back the dtypes that links and mending changed, where they hold the cells."""
        frame = frame.reset_index(drop=True)
        for column, dtype in self.tables[name].dtypes.items():
            if str(frame[column].dtype) != dtype:
                with suppress(TypeError, ValueError):
                    cells = cast(frame[column], dtype)
                    if (
                        cells.dropna().to_numpy(object) == frame[column].dropna().to_numpy(object)
                    ).all():
                        frame[column] = cells
        return frame
