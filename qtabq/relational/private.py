"""A stand-in database under differential privacy, which any further step may read at no cost.

Each person is reduced to one row, from their own rows alone: their columns, their numbers of
children, and one random child from each table, with one random child of that, and so on. Adding or
removing a person then adds or removes one row, and `release` protects that as it does any table.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from qtabq.database import Database, Link
from qtabq.database.cells import taken
from qtabq.database.roles import check_kept
from qtabq.privacy import PrivacyReport
from qtabq.privacy.curator import keys_of, number_keys, number_subjects, silence
from qtabq.privacy.release import release
from qtabq.privacy.settings import PrivacySettings
from qtabq.relational.fitting import DatabaseSettings
from qtabq.relational.references import count_name
from qtabq.sequences import fit_children
from qtabq.table import Categorical, ColumnSpec, Identifier, Numeric
from qtabq.table.columns.codecs import NumericColumn

_CURE = "Keep the public tables as they are, with reference="
_MOST_ROWS = 200_000  # of a stand-in table; a circuit is fitted to fewer
_NOISY_SHARE = 0.05  # of missing cells: the noise alone gives a whole column about so many


def owning_links(database: Database, settings: DatabaseSettings) -> tuple[str, list[Link]]:
    """Return the table that owns the rest and the links to it, or say why there is none."""
    structure = database.structure
    check_kept(structure, settings.kept)
    tables = [table for table in structure.parents_first() if table not in settings.kept]
    links = [x for table in tables for x in structure.links_from(table) if x.parent in tables]
    children = [link.child for link in links]
    roots = [table for table in tables if table not in children]
    problem = None
    if database.inferred:
        problem = (
            "its rows were searched for keys, which no noise covers. Read it with infer=False, and "
            "state the keys and links"
        )
    elif len(roots) > 1 and not structure.links:
        problem = "it has no links. State them in links="
    elif len(roots) != 1:
        problem = f"{roots or tables} do not descend from one table. {_CURE}"
    elif twice := [table for table in tables if children.count(table) > 1]:
        problem = f"a row of {twice[0]!r} has several parents, who may be different people. {_CURE}"
    elif late := [x for x in links if tables.index(x.parent) >= tables.index(x.child)]:
        problem = f"the link {late[0]} leads in a circle. Leave it out"
    elif long := [x for x in structure.links if len(x.columns) > 1 and x.child in tables]:
        problem = f"the link {long[0]} has several columns. Replace them by one"
    elif others := set(settings.persons) - {*roots, *settings.kept}:
        problem = f"the subjects must be the rows of {roots[0]!r}, and not of {sorted(others)}"
    if problem:
        raise ValueError(f"epsilon needs one table whose rows own all others, but {problem}.")
    return roots[0], links


def stand_in_database(
    database: Database,
    privacy: PrivacySettings,
    settings: DatabaseSettings,
    rng: np.random.Generator,
) -> tuple[Database, DatabaseSettings, PrivacyReport]:
    """Spend the budget, and return a stand-in, the settings to fit it with, and the cost."""
    root, links = owning_links(database, settings)
    structure, tables = database.structure, [root, *(link.child for link in links)]
    specs = {table: _specs(database, table, settings, links) for table in tables}
    wide = one_row_each(database, root, links, specs)
    declared: dict[Hashable, ColumnSpec] = {
        _full(t, name): x for t in tables for name, x in specs[t].items() if x
    }
    frames = {name: database[name] for name in settings.kept}
    heads = {table: _declared_types(database, table) for table in tables}
    del database
    Database.of(frames, structure).check_keys()
    wide, draft, report = release(wide, privacy, declared, None, None, rng, settings.progress)

    kinds: dict[str, ColumnSpec] = {"identifier": Identifier(), "categorical": Categorical()}
    columns = {
        table: {name: kinds.get(draft.columns[_full(table, name)].kind, Numeric()) for name in own}
        for table, own in specs.items()
    }
    examples = {
        t: wide[[_full(t, x) for x in specs[t]]].set_axis(list(specs[t]), axis=1) for t in tables
    }
    for link in links:
        if not isinstance(draft.columns[_full(link.parent, count_name(link))], NumericColumn):
            raise ValueError(
                f"At epsilon={privacy.epsilon:g} the noise hides the number of children in {link}. "
                "Raise epsilon, or give more people or fewer tables."
            )
    children = sum(examples[x.parent][count_name(x)].fillna(0) for x in links if x.parent == root)
    rows = {root: examples[root][np.cumsum(children + np.ones(len(wide))) <= _MOST_ROWS]}
    frames[root] = _keyed(rows[root], heads[root])
    for link in links:
        parents, name = examples[link.parent], count_name(link)
        examples[link.child] = own = _present(examples[link.child], parents[name].fillna(0) > 0)
        counts = rows[link.parent][name].fillna(0).round().clip(lower=0).to_numpy(int) * bool(
            len(own)
        )
        rows[link.child], owners = own.iloc[:0], np.repeat(np.arange(len(counts)), counts)
        if own.size:
            model = fit_children(
                own,
                np.arange(len(own)),
                parents.loc[own.index],
                rng,
                columns=columns[link.child],
                parent_columns=columns[link.parent],
                private=False,
                detect_rules=False,
            )
            # Only one child of each parent was released, so siblings are drawn apart.
            given = rows[link.parent].iloc[owners]
            rows[link.child] = model.sample(given, np.ones(len(owners)), rng)[0]
        linked = taken(frames[link.parent][link.parent_columns[0]], owners)
        drawn = rows[link.child].reindex(linked.index)
        drawn[link.columns[0]] = linked
        frames[link.child] = _keyed(drawn, heads[link.child])
    stand_in = Database.of({name: frames[name] for name in structure.tables}, structure)
    plain = replace(settings, persons=(root,), columns=columns, private=False, detect_rules=False)
    return stand_in, plain, replace(report, subject=(root,), one_row_each=True)


def _full(table: str, column: Hashable) -> str:
    """Name a column among those of all tables. A dot in a table's name is doubled."""
    return f"{table.replace('.', '..')}.{column}"


def _specs(
    database: Database, table: str, settings: DatabaseSettings, links: list[Link]
) -> dict[Hashable, ColumnSpec | None]:
    """Return the columns that are released, with what is publicly known of each."""
    structure, own = database.structure, settings.columns.get(table, {})
    keys = structure.key_columns(table)
    specs = {name: own.get(name) for name in database[table] if name not in keys}
    for link in structure.links_from(table):
        if link not in links:
            specs[link.columns[0]] = Categorical(
                database[link.parent][link.parent_columns[0]].tolist()
            )
    return specs | {count_name(link): Numeric() for link in links if link.parent == table}


@silence()
def one_row_each(
    database: Database,
    root: str,
    links: list[Link],
    columns: dict[str, dict[Hashable, ColumnSpec | None]],
) -> pd.DataFrame:
    """Reduce each person to one row. Rows that belong to nobody are left out."""
    key = next(iter(database.structure.unique_keys(root)), ())
    owners = {root: number_subjects(keys_of(database[root], key), len(database[root]))}
    chosen, counts = {root: np.unique(owners[root], return_index=True)[1]}, {}
    for link in links:
        parents, size = _parent_rows(database, link, owners[link.parent]), len(owners[link.parent])
        owners[link.child] = np.append(owners[link.parent], -1)[parents]
        # Never seeded: with a fixed stream, one more person would change the others' choices.
        order, child = np.random.default_rng().permutation(len(parents)), np.full(size + 1, -1)
        child[parents[order]] = order
        child[-1] = -1
        chosen[link.child] = child[chosen[link.parent]]
        counts[count_name(link)] = pd.Series(np.bincount(parents + 1, minlength=size + 1)[1:])
    wide = {}
    for table, rows in chosen.items():
        for name in columns[table]:
            cells = counts[name] if name in counts else database[table][name]
            # The dtype must not depend on whether anyone lacks a child.
            cells = cells.convert_dtypes() if cells.dtype.kind in "iub" else cells
            own = cells.reset_index(drop=True).reindex(rows)
            wide[_full(table, name)] = own.reset_index(drop=True)
    return pd.DataFrame(wide)


def _parent_rows(database: Database, link: Link, owners: np.ndarray) -> np.ndarray:
    """Return each child's parent: the first row that has its key and an owner, or else -1."""
    owned = np.flatnonzero(owners >= 0)
    (theirs,) = keys_of(database[link.parent], link.parent_columns)
    (own,) = keys_of(database[link.child], link.columns)
    codes = number_keys([np.concatenate([theirs[owned], own])])
    keys, first = codes[: len(owned)], np.full(len(codes) + 1, -1)
    distinct, places = np.unique(keys, return_index=True)
    first[distinct] = owned[places]
    first[-1] = -1
    # One person could then change another's row, so no guarantee is possible.
    if (owners[first[keys]] != owners[owned])[keys >= 0].any():
        raise ValueError(
            f"epsilon needs every row to belong to one person, but in {link}, rows of different "
            f"people have the same {link.parent_columns[0]!r}. Give each row a key of its own."
        )
    return first[codes[len(owned) :]]


def _present(examples: pd.DataFrame, has_child: pd.Series) -> pd.DataFrame:
    """Return the stand-ins' children, less those that the noise left partly absent."""
    has_child = has_child.reindex(examples.index, fill_value=False).astype(bool)
    whole = examples.isna().mean() <= 1 - has_child.mean() + _NOISY_SHARE
    return examples[has_child & examples.loc[:, whole].notna().all(axis=1)]


def _keyed(rows: pd.DataFrame, types: dict[Hashable, str]) -> pd.DataFrame:
    """Return stand-in rows with the table's columns. Its keys count them, as numbers or as text."""
    cells = dict(rows.reset_index(drop=True).items())
    numbers = pd.Series(np.arange(1, len(rows) + 1))
    for name, kind in types.items():
        if name not in cells:
            is_number = not kind or kind.endswith(("Integer", "Numeric"))
            cells[name] = numbers if is_number else "key " + numbers.astype(str)
        if kind.endswith(("Integer", "Boolean")) and cells[name].dtype.kind == "f":
            cells[name] = cells[name].round().convert_dtypes()
        if cells[name].dtype.kind in "iub" and not cells[name].hasnans:
            cells[name] = pd.Series(cells[name].to_numpy())  # only absent children were missing
    return pd.DataFrame({name: cells[name] for name in types})


def _declared_types(database: Database, table: str) -> dict[Hashable, str]:
    """Return each column's SQL type, or "". One cell can decide a dtype, so none is looked at."""
    declared = database.structure.tables[table].columns
    return {x: declared[x].generic_type if x in declared else "" for x in database[table]}
