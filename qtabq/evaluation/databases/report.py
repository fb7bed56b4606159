"""How close a synthetic database is to the real one, beside the real rows with shuffled links."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qtabq.database import Database, Link, Structure
from qtabq.database.constraints import broken_constraints
from qtabq.database.diagram import draw_links
from qtabq.database.roles import FEWEST_ROWS, find_roles, person_tables
from qtabq.database.rules import find_cross_rules
from qtabq.database.structure import LinkPath, paths_from, rows_along
from qtabq.display.figures import Panels
from qtabq.display.report import BaseReport, Block, Picture, Table
from qtabq.evaluation.scores.detection import separation
from qtabq.evaluation.scores.histories import ks_similarity
from qtabq.evaluation.scores.similarity import Scorer
from qtabq.evaluation.tables import Coder, Ranks, some_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PERSON = "(person)"
_CLASSES = 5  # of a column, and one for missing: a few hundred rows fill a pair's cells
_COMMON_LABELS = 3  # whose shares describe a parent's children
_MOST_ROWS = 100_000  # for a trend; its sampling error is then under 0.01
_CLEAR = 2  # times the dependence that shuffled links show by chance

# Row of the summary: (its title, its ideal value)
_ROWS = {
    "validity": ("Valid rows", 1),
    "score": ("Score of single tables", 1),
    "cardinality": ("Children per parent", 1),
    "trends_one_join": ("Trends across one join", 1),
    "trends_two_joins": ("Trends across two joins", 1),
    "rules": ("Rules across tables", 1),
    "detection_auc": ("Detection AUC with aggregates", 0.5),
}


@dataclass(frozen=True, eq=False, repr=False)
class DatabaseReport(BaseReport):
    """The measures of a synthetic database. Each stands beside that of shuffled links.

    Attributes
    ----------
    summary : DataFrame
        Each measure's mean over the tables, links or rules, as ``synthetic`` and ``shuffled``. In
        ``cardinality`` a link counts by its number of parents.
    tables : DataFrame
        Each table's ``validity``, which is the share of rows that break no constraint, and its
        ``score``. For a parent, ``detection_auc`` tells real rows from synthetic ones by their
        own columns and their children's counts, means, spreads and extremes.
    links : DataFrame
        For each link, ``cardinality`` is one less the Kolmogorov-Smirnov distance between the
        numbers of children. For links and pairs of links, ``trends`` is the share that is kept of
        the clear dependence between the columns at both ends.
    rules : DataFrame
        Each rule that holds across the real tables, and the share of rows that obey it.
    violations : DataFrame
        The constraints that synthetic rows break.
    """

    summary: pd.DataFrame
    tables: pd.DataFrame
    links: pd.DataFrame
    rules: pd.DataFrame
    violations: pd.DataFrame
    _structure: Structure

    def plot(self, *, ax: Panels = None) -> "Figure":
        """Draw the tables' scores and the links' cardinality, on `ax` if given."""
        scores = self.tables["synthetic", "score"]
        captions = {name: "" if np.isnan(x) else f"score {x:.2f}" for name, x in scores.items()}
        labels = {
            link: f"{self.links.at[str(link), ('synthetic', 'cardinality')]:.2f}"
            for link in self._structure.links
        }
        return draw_links(self._structure, captions, labels, ax=ax)

    def _headline(self) -> str:
        return f"A synthetic database of {len(self.tables)} tables against the real one"

    def _blocks(self) -> Iterator[Block]:
        titles, ideals = zip(*(_ROWS[name] for name in self.summary.index), strict=True)
        yield Table(self.summary.round(3).assign(ideal=ideals).set_axis(list(titles)))
        yield "Shuffled: the real rows, with each link's cells shuffled among the children."
        yield Table(self.violations, "Broken constraints", index=False)
        for name in ("tables", "links", "rules"):
            yield Table(getattr(self, name).round(3), name.capitalize())
        yield Picture(self.plot, "The tables and their links, with their scores")


def checked_like(real: Database, other: object, role: str) -> Database:
    """Return another database under the real one's keys and constraints."""
    if not isinstance(other, Database):
        raise TypeError(
            f"The real data is a Database, so the {role} data must be one too; got "
            f"{type(other).__name__}. Wrap its tables in qtabq.Database."
        )
    for table, frame in real.tables.items():
        if lacking := [x for x in frame if table not in other.tables or x not in other[table]]:
            raise ValueError(f"The {role} database lacks the columns {lacking} of {table!r}.")
    return Database.of({name: other[name][list(real[name])] for name in real}, real.structure)


def shuffle_links(database: Database, rng: np.random.Generator) -> Database:
    """Give each link's cells to other children. Every parent keeps its number of them."""
    frames = {name: frame.copy() for name, frame in database.tables.items()}
    for link in database.links:
        order = rng.permutation(len(frames[link.child]))
        for name in link.columns:
            frames[link.child][name] = frames[link.child][name].array.take(order)
    return Database.of(frames, database.structure)


def coders_of(real: Database) -> dict[str, Coder]:
    """Return a coder for each table that has columns to compare, beside keys and identifiers."""
    coders, roles = {}, find_roles(real, (), person_tables(real), private=True)
    subjects: dict[str, np.ndarray] = {}
    for table in real.structure.parents_first():
        subjects[table] = roles.subjects(real, table, subjects)
        own = real[table].drop(columns=list(real.structure.key_columns(table)))
        try:
            # An address that repeats on one customer's invoices is still an identifier.
            keyed = own.assign(**{PERSON: subjects[table]})
            coders[table] = Coder(keyed, subject=PERSON, keyless=False)
        except ValueError as error:
            if own.size and "nothing to compare" not in str(error):
                raise ValueError(f"In table {table!r}: {error}") from None
    return coders


@dataclass(frozen=True, eq=False)
class CodedDatabase:
    """A database with its cells as numbers, as the real one's `coders` read them."""

    database: Database
    coders: dict[str, Coder]
    role: str

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        """Each table's (columns, rows)."""
        found = {table: np.empty((0, len(x))) for table, x in self.database.tables.items()}
        for table, coder in self.coders.items():
            frame, empty = self.database[table][coder.names], np.empty((len(coder.names), 0))
            found[table] = coder.values(frame, f"{self.role} {table!r}") if len(frame) else empty
        return found

    @cached_property
    def classes(self) -> dict[str, np.ndarray]:
        """The same in a few classes: the commonest real labels, or real quantiles."""
        found = {table: x.copy() for table, x in self.values.items()}
        for table, coder in self.coders.items():
            for index in np.flatnonzero(~coder.categorical):
                found[table][index] = Ranks(coder.real[index]).of(found[table][index]) * _CLASSES
        return {
            t: np.nan_to_num(x.clip(max=_CLASSES - 1), nan=_CLASSES).astype(int)
            for t, x in found.items()
        }

    def counts(self, link: Link) -> np.ndarray:
        rows = rows_along(self.database.tables, (link,))
        return np.bincount(rows + 1, minlength=len(self.database[link.parent]) + 1)[1:]

    def with_aggregates(self, table: str) -> pd.DataFrame:
        """Describe each row by its own columns, and by those of its children along each link."""
        names = self.coders[table].names if table in self.coders else []
        found = dict(zip(map(str, names), self.values[table], strict=True))
        for link in self.database.structure.links_to(table):
            found[f"count of {link}"] = self.counts(link).astype(float)
            coder, rows = self.coders.get(link.child), rows_along(self.database.tables, (link,))
            for index, name in enumerate(coder.names if coder else ()):
                column = self.values[link.child][index]
                cells = {"missing": np.isnan(column)}
                functions = ["mean", "std", "min", "max"]
                if coder and coder.categorical[index]:
                    cells |= {f"share {k}": column == k for k in range(_COMMON_LABELS)}
                    functions = ["nunique"]
                own = (
                    pd.DataFrame(cells)
                    .groupby(rows)
                    .mean()
                    .join(pd.Series(column).groupby(rows).agg(functions))
                )
                own = own.reindex(range(len(self.database[table])))
                found |= {
                    f"{kind} of {name} in {link}": x.to_numpy(float) for kind, x in own.items()
                }
        return pd.DataFrame(found)

    def dependence(self, path: LinkPath, rng: np.random.Generator) -> np.ndarray:
        """Return the joint shares less the products of the margins, by pair of columns and cell."""
        parents = rows_along(self.database.tables, path)
        rows = np.flatnonzero(parents >= 0)
        rows = rows[some_rows(len(rows), _MOST_ROWS, rng)]
        ends = self.classes[path[0].child][:, rows], self.classes[path[-1].parent][:, parents[rows]]
        own, theirs = (
            (x[:, None] == np.arange(_CLASSES + 1)[:, None])
            .reshape(len(x) * (_CLASSES + 1), len(rows))
            .astype("f")
            for x in ends
        )
        count = max(len(rows), 1)
        excess = own @ theirs.T / count - np.outer(own.sum(axis=1), theirs.sum(axis=1)) / count**2
        return excess.reshape(len(ends[0]), _CLASSES + 1, len(ends[1]), _CLASSES + 1).swapaxes(1, 2)


def compare_databases(
    real: Database, synthetic: object, holdout: object, rng: np.random.Generator
) -> DatabaseReport:
    coders, structure = coders_of(real), real.structure
    made = checked_like(real, synthetic, "synthetic")
    ours = CodedDatabase(real, coders, "real")
    genuine = (
        ours
        if holdout is None
        else CodedDatabase(checked_like(real, holdout, "holdout"), coders, "holdout")
    )
    rivals = {
        "synthetic": CodedDatabase(made, coders, "synthetic"),
        "shuffled": CodedDatabase(shuffle_links(real, rng), coders, "real"),
    }
    chance = CodedDatabase(shuffle_links(real, rng), coders, "real")
    paths = [path for table in real for path in paths_from(structure, structure.links_from(table))]
    paths = list(dict.fromkeys([*((link,) for link in structure.links), *paths]))
    tables = pd.DataFrame(
        [_table_figures(table, genuine, rivals, rng) for table in real], list(real)
    )
    names = [" -> ".join([str(path[0]), *(link.parent for link in path[1:])]) for path in paths]
    header = pd.MultiIndex.from_product([list(rivals), ["cardinality", "trends"]])
    links = pd.DataFrame(
        [_link_figures(path, ours, chance, rivals, rng) for path in paths], names, header, float
    )
    tables.columns = pd.MultiIndex.from_tuples(tables.columns)
    found = find_cross_rules(real.tables, structure)
    shares = [
        [pd.Series(x.holds(own.database.tables), dtype=float).mean() for own in rivals.values()]
        for x in found
    ]
    rules = pd.DataFrame(shares, list(map(str, found)), list(rivals), float)
    joins = np.array([len(path) for path in paths])
    parents = np.array([len(real[path[0].parent]) for path in paths])
    summary = {
        role: {
            **tables[role].mean(),
            "cardinality": _mean(links[role, "cardinality"], parents),
            "trends_one_join": links[role, "trends"][joins == 1].mean(),
            "trends_two_joins": links[role, "trends"][joins == 2].mean(),
            "rules": rules[role].mean(),
        }
        for role in rivals
    }
    means = pd.DataFrame(summary).loc[list(_ROWS)].dropna(how="all")
    return DatabaseReport(means, tables, links, rules, made.violations(), structure)


def _mean(figures: pd.Series, weights: np.ndarray) -> float:
    known = figures.notna().to_numpy()
    return np.average(figures[known], weights=weights[known]) if known.any() else np.nan


def _table_figures(
    table: str, genuine: CodedDatabase, rivals: dict[str, CodedDatabase], rng: np.random.Generator
) -> dict[tuple[str, str], float]:
    structure, coder = genuine.database.structure, genuine.coders.get(table)
    is_parent = structure.links_to(table) and len(genuine.database[table]) >= FEWEST_ROWS
    described = genuine.with_aggregates(table) if is_parent else None
    figures = {}
    for role, own in rivals.items():
        frames = own.database.tables
        broken = [rows for _, rows in broken_constraints(frames, structure, table)]
        figures[role, "validity"] = 1 - np.any(broken, axis=0).mean() if broken else 1.0
        scored = coder and len(frames[table]) and Scorer(coder).similarity.parts(own.values[table])
        figures[role, "score"] = scored.score if scored else np.nan
        figures[role, "detection_auc"] = (
            np.nan if described is None else separation(described, own.with_aggregates(table), rng)
        )
    return figures


def _link_figures(
    path: LinkPath,
    real: CodedDatabase,
    chance: CodedDatabase,
    rivals: dict[str, CodedDatabase],
    rng: np.random.Generator,
) -> list[float]:
    wanted = real.dependence(path, rng)
    sizes, noise = (np.abs(x).sum(axis=(2, 3)) for x in (wanted, chance.dependence(path, rng)))
    clear = sizes > _CLEAR * noise + 1e-3  # single precision leaves a constant column that much
    figures = []
    for own in rivals.values():
        counts = [x.counts(path[0]).astype(float) for x in (real, own)]
        if real.database[path[0].parent].equals(own.database[path[0].parent]):
            # A reference table keeps its size at any scale, so its rows share out the children.
            counts[1] = np.rint(counts[1] * counts[0].sum() / max(counts[1].sum(), 1))
        is_link = len(path) == 1 and len(real.database[path[0].parent])
        found = own.dependence(path, rng)[clear]
        whole = np.abs(found).sum() + sizes[clear].sum()
        figures.append(ks_similarity(*counts) if is_link else np.nan)
        figures.append(1 - np.abs(found - wanted[clear]).sum() / whole if clear.any() else np.nan)
    return figures
