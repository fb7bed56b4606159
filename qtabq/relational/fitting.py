"""Fit a `DatabaseModel`: say what is modelled of each table, and grow its circuits."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from qtabq.database import Database, Link
from qtabq.database.cells import is_time
from qtabq.database.roles import FEWEST_ROWS, TableRoles, find_roles
from qtabq.database.rules import CrossRule, ParentCopy, find_cross_rules
from qtabq.database.structure import Names
from qtabq.model import Model
from qtabq.notices import progress_bar
from qtabq.relational.model import Counter, DatabaseModel, TableModel, context_of, presence_name
from qtabq.relational.placeholders import PlaceholderShape, fit_shape, made_up
from qtabq.relational.references import (
    DEPTH,
    MatchedReference,
    NamedReference,
    Reference,
    count_name,
    fit_matching,
    kin_paths,
)
from qtabq.relational.validity import mend_placeholders
from qtabq.sequences import fit_children
from qtabq.sequences.fitting import infer_by_subject
from qtabq.sequences.past import Derived
from qtabq.storage.dtype_names import dtype_name
from qtabq.table import Categorical, ColumnSpec, Numeric, Rule, infer
from qtabq.table.columns.fitting import fit_identifier
from qtabq.table.columns.identifiers import has_key_name, has_time_name
from qtabq.table.rules.declarations import Unique
from qtabq.table.thresholds import CROWD, MIN_SUBJECTS, Population
from qtabq.training.bounds import Bounds
from qtabq.training.growth.gate_budget import grow_within

_ROWS_TO_CHECK = 1_000
_MOST_NAMED_ROWS = 256  # beyond, a circuit would group the labels, and lose what each implies


@dataclass(frozen=True, kw_only=True)
class DatabaseSettings:
    """The settings of `RelationalSynthesizer`, with the tables of people in `persons`."""

    kept: Collection[str] = ()
    persons: Collection[str] = ()
    columns: Mapping[str, Mapping[Hashable, ColumnSpec]] = field(default_factory=dict)
    rules: Mapping[str, Sequence[Rule]] = field(default_factory=dict)
    time: Mapping[str, Hashable] = field(default_factory=dict)
    private: bool = True
    detect_rules: bool = True
    bounds: Bounds = field(default_factory=Bounds)
    progress: bool = False


def fit_database(
    database: Database, settings: DatabaseSettings, rng: np.random.Generator
) -> DatabaseModel:
    roles = find_roles(database, settings.kept, settings.persons, private=settings.private)
    rules = (
        find_cross_rules(database.tables, database.structure, roles.small)
        if settings.detect_rules
        else []
    )
    fit = _DatabaseFit(database, settings, roles, rules, rng)
    order, tables = database.structure.parents_first(), {}
    with progress_bar(len(order), "table", settings.progress) as bar:
        for name in order:
            try:
                tables[name] = fit.table(name)
            except ValueError as error:
                raise ValueError(f"In table {name!r}: {error}") from error
            bar.update()
    own = tuple(rule for rule in rules if rule.table not in roles.kept)
    return DatabaseModel(
        database.structure,
        tables,
        own,
        tuple(settings.persons),
        {name: roles.subject_of(name) for name in order},
    )


def dtype_names(frame: pd.DataFrame) -> dict[Hashable, str]:
    return {name: dtype_name(dtype) for name, dtype in frame.dtypes.items()}


def fit_free_rows(
    rows: pd.DataFrame,
    subjects: np.ndarray | None,
    columns: Mapping[Hashable, ColumnSpec],
    rules: Sequence[Rule],
    settings: DatabaseSettings,
    rng: np.random.Generator,
) -> tuple[Model, np.ndarray | None]:
    """Fit rows that are given nothing. Return their subjects too, which are found if None."""
    options = {
        "private": settings.private,
        "detect_rules": settings.detect_rules,
        "time_parts": settings.bounds == Bounds(),
    }
    if subjects is None:
        draft = infer(rows, columns, rules, **options)
    else:
        draft = infer_by_subject(rows, columns, rules, subjects, **options)
    return grow_within(draft, settings.bounds, rng), draft.subjects


class _DatabaseFit:
    """Fits the tables, parents first. It remembers what is modelled of each, and its subjects."""

    def __init__(
        self,
        database: Database,
        settings: DatabaseSettings,
        roles: TableRoles,
        rules: Sequence[CrossRule],
        rng: np.random.Generator,
    ) -> None:
        self.database, self.structure, self.settings = database, database.structure, settings
        self.roles, self.rng = roles, rng
        self.copies = [rule for rule in rules if isinstance(rule, ParentCopy)]
        self.keys = {name: _key_columns(database, name) for name in database}
        self.modelled = {name: self._own_columns(name) for name in database}
        self.contexts: dict[str, pd.DataFrame] = {}
        self.subjects: dict[str, np.ndarray] = {}

    def table(self, name: str) -> TableModel:
        real, (keys, counters) = self.database[name], self.keys[name]
        if name in self.roles.kept:
            self.subjects[name] = np.arange(len(real))
            return TableModel(
                dtype_names(real), len(real), self.modelled[name], kept=True, grows=False
            )
        placeholders = {
            column: fit_identifier(real[column].dropna())
            for column in keys
            if real[column].notna().any()
        }
        table = TableModel(dtype_names(real), len(real), keys=placeholders, counters=counters)
        learn = self._learnt if self.roles.is_learnt(name) else self._made_up
        table = learn(name, table)
        return replace(table, shapes=self._shapes(name, table))

    def _shapes(self, name: str, table: TableModel) -> dict[Hashable, PlaceholderShape]:
        real, shapes = self.database[name], {}
        invented = {x: schema.by_name[x] for schema in table.schemas for x in schema.identifiers}
        blank, rng = np.zeros(min(len(real), _ROWS_TO_CHECK), int), np.random.default_rng(0)
        for column, own in (x for x in (invented | table.keys).items() if x[0] in real):
            cells, subjects = own.write(blank, rng), self.subjects[name]
            if shape := fit_shape(real[column], cells, subjects, self.structure, name):
                shapes[column] = shape
        return shapes

    def _own_columns(self, name: str) -> pd.DataFrame:
        """Return a table's columns without keys and links, with its numbers of children."""
        real, (keys, counters) = self.database[name], self.keys[name]
        if name in self.roles.kept:
            rows = real.copy(deep=False)
        else:
            linked = self.structure.link_columns(name)
            rows = real.drop(columns=[*linked, *keys, *(counter.column for counter in counters)])
            named = {x for link in self.structure.links_to(name) for x in link.parent_columns}
            for key in (x for x in keys if x not in named and 0 < real[x].count() < len(real)):
                rows[presence_name(key)] = real[key].notna()
        for link in self.structure.links_to(name):
            if (
                name not in self.roles.small
                and self.roles.is_learnt(link.child)
                and not self._is_named(link)
            ):
                parents = self.database.parent_rows(link)
                counts = np.bincount(parents[parents >= 0], minlength=len(real))
                if name in self.roles.kept and self.settings.private:  # these are stored
                    counts = np.where(
                        rare := counts < CROWD, counts[rare].sum() / max(rare.sum(), 1), counts
                    )
                rows[count_name(link)] = counts
        return rows

    def _is_named(self, link: Link) -> bool:
        if (
            self.roles.is_learnt(link.parent)
            or self.structure.is_one_to_one(link)
            or self._shared(link)
        ):
            return False
        return len(np.unique(self.database.parent_rows(link))) <= _MOST_NAMED_ROWS

    def _in_order(self, table: str) -> list[Link]:
        """Return a table's links as they are written: its owner, and then the shortest."""
        owner = self.roles.owners.get(table)
        return sorted(
            self.structure.links_from(table),
            key=lambda x: (x != owner, x.parent == table, len(x.columns)),
        )

    def _shared(self, link: Link) -> Names:
        links = self._in_order(link.child)
        written = {name for earlier in links[: links.index(link)] for name in earlier.columns}
        return tuple(name for name in link.columns if name in written)

    def _open_links(self, table: str) -> list[MatchedReference]:
        """Return the links that neither the owner nor an earlier link settles."""
        return [
            MatchedReference(link, shared, self.structure.is_one_to_one(link))
            for link in self._in_order(table)
            if link != self.roles.owners.get(table)
            and (shared := self._shared(link)) != link.columns
        ]

    def _made_up(self, name: str, table: TableModel) -> TableModel:
        real, declared = self.database[name], self.structure.tables[name].columns
        cells = {x: made_up(real[x], declared.get(x), len(real), at) for at, x in enumerate(real)}
        subjects = self.roles.subjects(self.database, name, self.subjects)
        for column in (x for x in real if x not in self.structure.link_columns(name)):
            if shape := fit_shape(real[column], cells[column], subjects, self.structure, name):
                cells[column] = shape.write(cells[column])
        rows = mend_placeholders(pd.DataFrame(cells), self.structure, name)
        rows = rows.drop(columns=[*self.structure.link_columns(name), *table.keys])
        references = [replace(x, layered=x.link.parent == name) for x in self._open_links(name)]
        for reference in (x for x in references if x.layered):
            rows[reference.name(DEPTH)] = np.log2(np.arange(1, len(rows) + 1)).astype(int)
        self.modelled[name], self.subjects[name] = rows.iloc[:, :0], subjects
        # Labels stand for a table's rows, so it keeps their number unless it is someone's child.
        named = any(map(self._is_named, self.structure.links_to(name)))
        grows = name in self.roles.guardians and not named
        return replace(table, fixed=rows, references=tuple(references), grows=grows)

    def _learnt(self, name: str, table: TableModel) -> TableModel:
        settings, owner, rows = self.settings, self.roles.owners.get(name), self.modelled[name]
        above = self.contexts[owner.parent] if owner else None
        owners = self.database.parent_rows(owner).clip(-1) if owner else np.full(len(rows), -1)
        references, specs = self._describe_parents(name, above, owners)
        for column in (x for x in self.keys[name][0] if x not in table.keys):
            rows[column] = self.database[name][column]  # a unique column that is always empty
        specs |= {
            x: Numeric()
            for x in rows
            if isinstance(x, Derived) and x not in specs and rows[x].dtype != bool
        }
        specs |= {x: spec for x, spec in settings.columns.get(name, {}).items() if x in rows}
        rules, subjects = (
            settings.rules.get(name, ()),
            self.roles.subjects(self.database, name, self.subjects),
        )
        table = replace(table, owner=owner, references=references, size=int((owners < 0).sum()))
        apart = True
        if owner and above is not None and rows.shape[1]:
            owned = owners >= 0
            children = fit_children(
                rows[owned],
                owners[owned],
                above,
                self.rng,
                time=settings.time[name] if name in settings.time else _time_column(rows[owned]),
                columns=specs,
                rules=rules,
                parent_columns=self._given_specs(owner.parent),
                subjects=self.subjects[owner.parent],
                private=settings.private,
                detect_rules=settings.detect_rules,
                bounds=settings.bounds,
            )
            table = replace(table, children=children)
            strays = Population(subjects=subjects).count(~owned)
            if strays < MIN_SUBJECTS:
                table = replace(table, size=0)
            apart = strays >= FEWEST_ROWS or not settings.private
        if table.size and apart and rows.shape[1]:
            known = (
                subjects[owners < 0] if name in (*self.roles.guardians, *settings.persons) else None
            )
            rules = [*rules, *self._dense_keys(name, references)]
            free, found = fit_free_rows(rows[owners < 0], known, specs, rules, settings, self.rng)
            table = replace(table, free=free)
            subjects = found if known is None and found is not None else subjects
        self.modelled[name], self.subjects[name] = rows.drop(columns=table.identifiers), subjects
        self.contexts[name] = context_of(self.modelled[name], above, owners)
        return table

    def _dense_keys(self, name: str, references: Sequence[Reference]) -> list[Unique]:
        """Declare the keys that the table's circuit draws whole, such as a station and a day."""
        labels = {x.link.columns[0]: x.name for x in references if isinstance(x, NamedReference)}
        rows, keys = self.modelled[name], self.structure.unique_keys(name)
        return [
            Unique([labels.get(column, column) for column in key])
            for key in keys
            if all(x in rows or x in labels for x in key)
            and any(is_time(rows[x]) or rows[x].dtype.kind in "iuf" for x in key if x in rows)
        ]

    def _given_specs(self, parent: str) -> dict[Hashable, ColumnSpec]:
        own, context = self.settings.columns.get(parent, {}), self.contexts[parent]
        counts: dict[Hashable, ColumnSpec] = {
            count_name(x): Numeric() for x in self.structure.links_to(parent)
        }
        return {x: spec for x, spec in {**counts, **own}.items() if x in context}

    def _describe_parents(
        self, name: str, above: pd.DataFrame | None, owners: np.ndarray
    ) -> tuple[tuple[Reference, ...], dict[Hashable, ColumnSpec]]:
        """Add to a table's modelled columns what it draws of the parents that do not own it."""
        rows, links, place = (
            self.modelled[name],
            self._in_order(name),
            self.structure.parents_first().index,
        )
        references: list[Reference] = []
        specs: dict[Hashable, ColumnSpec] = {}
        for open_ in sorted(self._open_links(name), key=lambda x: not self._is_named(x.link)):
            reference: Reference
            if self._is_named(link := open_.link):
                named = self.database.parent_rows(link)
                reference = NamedReference(link, len(np.unique(named[named >= 0])))
                columns = reference.describe(named)
                specs[reference.name] = Categorical()
            else:
                kin = kin_paths(self.structure, link, links[: links.index(link)])
                parents = self.modelled[link.parent]
                if place(link.parent) >= place(name) or link.parent in self.roles.small:
                    parents = parents[[x for x in parents if x == count_name(link)]]
                context = context_of(rows, above, owners)
                reference, columns = fit_matching(
                    open_,
                    self.database.tables,
                    parents,
                    self.subjects.get(link.parent),
                    context,
                    kin,
                    [x.source for x in self.copies if x.link == link],
                    self.rng,
                )
                specs |= {
                    reference.name(x.column): Categorical() for x in reference.traits if x.labels
                }
            references.append(reference)
            for column, cells in columns.items():
                rows[column] = cells
        return tuple(sorted(references, key=lambda x: links.index(x.link))), specs


def _key_columns(database: Database, table: str) -> tuple[list[Hashable], tuple[Counter, ...]]:
    """Return the columns that get fresh placeholders, and those that count rows within a key."""
    real, linked = database[table], database.structure.link_columns(table)
    keys: list[Hashable] = []
    counters: list[Counter] = []
    for key in sorted(database.structure.unique_keys(table), key=len):
        free = [name for name in key if name not in linked and not is_time(real[name])]
        if not free or {*keys, *(counter.column for counter in counters)} & set(key):
            continue
        cells, others = real[free[-1]], tuple(name for name in key if name != free[-1])
        if not others or (has_key_name(cells.name) and cells.is_unique):
            keys.append(cells.name)
        elif (
            cells.dtype.kind in "iu"
            and cells.notna().all()
            and len(cells)
            and not has_time_name(cells.name)
        ):
            groups = cells.groupby([real[name] for name in others], dropna=False, observed=True)
            start = int(cells.min() > 0)
            if has_key_name(cells.name) or (groups.max() == start + groups.size() - 1).mean() > 0.5:
                counters.append(Counter(cells.name, others, start))
    return keys, tuple(counters)


def _time_column(rows: pd.DataFrame) -> Hashable:
    """Return the first whole column of times, or else of numbers that is named like one."""
    whole = [
        x
        for x in rows
        if not isinstance(x, Derived) and rows[x].notna().all() and rows[x].nunique() > 1
    ]
    named = (x for x in whole if has_time_name(x) and rows[x].dtype.kind in "iuf")
    return next((x for x in whole if is_time(rows[x])), next(named, None))
