"""Find each row's subject: by a key, by waves, by runs or by traits."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from qtabq.table.columns.identifiers import has_time_name
from qtabq.table.columns.kinds import ColumnType, count_labels, find_scale, infer_type
from qtabq.table.frames import TableLike, split_columns
from qtabq.table.parsing import FEW_LABELS
from qtabq.table.specs import (
    Categorical,
    ColumnSpec,
    Identifier,
    Numeric,
    SubjectSpec,
    subject_names,
)
from qtabq.table.subjects.groupings import MOSTLY, Grouping, RankedTable, by_columns
from qtabq.table.subjects.sharing import Repeats, find_repeats
from qtabq.table.subjects.signs import (
    ENOUGH_GROUPS,
    MOST_PLAIN_ROWS,
    MOST_ROWS,
    TWO_ROWS,
    are_subjects,
    has_few_rows,
    is_combinations,
    is_coordinate,
    is_full_design,
    is_key,
    is_subjects_key,
    is_time_axis,
    names_subjects,
    share_traits,
)
from qtabq.table.thresholds import CROWD

_PROBES = 48  # rows whose best match is sought; each costs a pass over the table
_BLOCK_ROWS = 2048  # their comparisons with the probes stay in the processor's cache
_FEWEST_TRAITS = 3  # two coarse ones fit many people, and mostly name an experiment's cells
_MOST_TRAITS = 30  # pruning more would take long, and they tell subjects apart as they are
_SPLITS = 0.05  # a trait that adds fewer groups only tells apart subjects who are much alike


def keyed_groupings(table: RankedTable, skipped: Collection[int]) -> Iterator[Grouping]:
    """Yield the grouping of each identifier that repeats, and of each column that acts as one."""
    for column in range(len(table.names)):
        counts = table.counts[column][1:]
        if column in skipped or len(counts) < CROWD or counts.max() < 2:
            continue
        grouping = by_columns(table, [column])
        if (grouping.has_identifier or has_few_rows(grouping)) and is_key(grouping, column):
            yield grouping


def keyless_groupings(table: RankedTable, presumed: Grouping) -> Iterator[Grouping]:
    """Yield the subjects that the order of rows, or a combination of traits, shows."""
    if table.num_rows < 2 * FEW_LABELS:
        return
    for grouping in sorted(_by_waves(table), key=len):
        if are_subjects(grouping) and grouping.has_waves and not is_combinations(grouping):
            yield grouping
    runs = filter(share_traits, _by_runs(table))
    yield from sorted(runs, key=len, reverse=True)
    # Either may split some subjects, so the one with fewer groups has missed less.
    yield from sorted([*filter(share_traits, [presumed]), *_by_traits(table)], key=len)


def _by_runs(table: RankedTable) -> Iterator[Grouping]:
    """Start a group where a fine number changes, if it then leaps as from person to person."""
    for column in np.flatnonzero(table.ordered & (table.sizes >= FEW_LABELS)):
        starts = np.append(True, np.diff(table.codes[column]) != 0)
        if 1 - starts.mean() >= TWO_ROWS:
            grouping = Grouping(table, starts.cumsum() - 1)
            if grouping.traits[column] and grouping.has_few_singles:
                yield grouping


def _by_traits(table: RankedTable) -> Iterator[Grouping]:
    """Group by traits that are each too coarse to show a person."""
    shared = _lasting(table, _shared_traits(table))
    # Rows that agree mainly in months, weekdays and the like share a place in the calendar.
    coordinates = sum(is_coordinate(table, column) for column in shared)
    if len(shared) < max(_FEWEST_TRAITS, 2 * coordinates):
        return
    finest = shared[table.sizes[shared].argmax()]
    # In the order of the finest trait, a column that is computed from it is smooth.
    places = table.codes[finest] * table.num_rows + pd.factorize(table.combine(shared))[0]
    grouping = Grouping(table, np.unique(places, return_inverse=True)[1], finest)
    enough = len(grouping) >= ENOUGH_GROUPS
    if enough and share_traits(grouping) and not is_full_design(table, shared):
        yield Grouping(table, grouping.groups)


def _by_waves(table: RankedTable) -> Iterator[Grouping]:
    """Start a group where a column falls back, or deal each wave's rows out to the groups."""
    for column, codes in enumerate(table.codes):
        counts = table.counts[column][1:]
        if not 1 < table.sizes[column] <= table.num_rows / CROWD:
            continue
        steps = np.diff(codes)
        starts = np.append(True, steps <= 0)
        # Subjects start at the first wave or go through the waves one by one. Sorted rows do not.
        from_the_first = np.mean(codes[starts] == codes[0]) >= MOSTLY
        orderly = from_the_first or 2 * (steps == 1).sum() > (~starts).sum()
        if orderly and 1 - starts.mean() >= TWO_ROWS and (steps < 0).sum() > (steps == 0).sum():
            yield Grouping(table, starts.cumsum() - 1)
        elif np.ptp(counts) == 0 and counts.sum() == table.num_rows and len(counts) <= MOST_ROWS:
            yield Grouping(table, pd.Series(codes).groupby(codes).cumcount().to_numpy())


def _shared_traits(table: RankedTable) -> np.ndarray:
    """Find the columns in which rows nearly always agree with their closest match.

    As in record linkage, an agreement counts for as much as its value is rare.
    """
    probes = np.random.default_rng(0).permutation(table.num_rows)[:_PROBES]
    surprise = np.zeros((len(probes), table.num_rows), np.float32)
    for codes, counts, ranks in zip(table.codes, table.counts, table.ranks, strict=True):
        rarity = np.log(table.num_rows / counts[codes[probes] + 1], dtype=np.float32)
        for start in range(0, table.num_rows, _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            surprise[:, rows] += (ranks[rows] == ranks[probes, None]) * rarity[:, None]
    surprise[np.arange(len(probes)), probes] = -1
    # Some probes are the only row of their subject, and have no true match.
    best = surprise.max(axis=1).argsort()[len(probes) // 3 :]
    agree = table.ranks[:, probes[best]] == table.ranks[:, surprise.argmax(axis=1)[best]]
    return np.flatnonzero((agree.mean(axis=1) >= MOSTLY) & (table.sizes > 1))


def _lasting(table: RankedTable, traits: np.ndarray) -> np.ndarray:
    """Drop the traits that change now and then, such as a dose, as they split a subject's rows."""
    while 2 < len(traits) <= _MOST_TRAITS:
        whole = table.combine(traits)
        without = [len(pd.unique(whole - table.combine([column]))) for column in traits]
        rest = np.delete(traits, np.argmin(without))
        if min(without) > (1 - _SPLITS) * len(pd.unique(whole)) or is_full_design(table, rest):
            break
        traits = rest
    return traits


@dataclass(frozen=True, eq=False)
class Subjects:
    """`of_rows` numbers each row's subject from 0, and is None if every row is one.

    `owners` has the columns that are counted otherwise, such as a salary that counts once for all
    the rows that repeat it. If the subjects were found without an
    identifier, `traits` names the columns in which their rows agree.
    """

    of_rows: np.ndarray | None = None
    owners: dict[Hashable, np.ndarray | None] = field(default_factory=dict)
    traits: list[Hashable] | None = None

    def of_column(self, name: Hashable) -> np.ndarray | None:
        return self.owners.get(name, self.of_rows)


def find_subjects(table: TableLike, subject: SubjectSpec = None) -> np.ndarray | None:
    """Number each row's subject from 0, or return None if every row is a subject of its own."""
    cells = split_columns(table)
    keys = declared_keys(subject, cells)
    if keys == []:
        return None
    types = {name: infer_type(values) for name, values in cells.items()}
    return _of_rows(_group(RankedTable(cells, types), keys, set(), keyless=True).grouping)


def interpret_table(
    cells: Mapping[Hashable, pd.Series],
    declared: Mapping[Hashable, ColumnSpec] | None = None,
    *,
    private: bool = True,
    subject: SubjectSpec = None,
    keyless: bool = True,
) -> tuple[dict[Hashable, ColumnType], Subjects]:
    """Find the subjects, and each column's type as judged by how many of them share its values.

    Without `keyless`, the slow search for subjects that have no key is left out.
    """
    specs, keys = declared or {}, declared_keys(subject, cells)
    types = {name: _type(values, specs.get(name), None, private) for name, values in cells.items()}
    if not private and not keys:
        return types, Subjects()
    table = RankedTable(cells, types)
    inferred = [column for column, name in enumerate(cells) if name not in specs]
    kinds = {column: "numeric" for column in inferred if is_time_axis(table, column)}
    labels = {i for i, name in enumerate(cells) if isinstance(specs.get(name), Categorical)}
    found = _group(table, keys, labels, keyless)
    grouping = found.grouping
    if grouping is not None:
        named = (column for column in inferred if names_subjects(grouping, column, keys or []))
        kinds |= dict.fromkeys(named, "identifier")
    subjects = Subjects(_of_rows(grouping), _owners(table, found, labels))
    for column, (name, values) in enumerate(cells.items()):
        if subjects.of_column(name) is not None and types[name].kind != "identifier":
            types[name] = _type(values, specs.get(name), subjects.of_column(name), private)
        types[name] = replace(types[name], kind=kinds.get(column, types[name].kind))
    if keys is None and grouping is not None and subjects.of_rows is not None:
        shared = [name for i, name in enumerate(cells) if grouping.fixed[i] or i == grouping.key]
        if grouping.key is None or types[table.names[grouping.key]].kind != "identifier":
            subjects = replace(subjects, traits=shared)
    return types, subjects


def _of_rows(grouping: Grouping | None) -> np.ndarray | None:
    return grouping.groups if grouping is not None and grouping.repeats > 0 else None


def declared_keys(subject: SubjectSpec, cells: Mapping[Hashable, pd.Series]) -> list[int] | None:
    """The places of the columns that `subject` names, or None if subjects are to be found."""
    if subject is None:
        return None
    names = subject_names(subject)
    for name in names:
        if name is True or not isinstance(name, Hashable) or name not in cells:
            raise ValueError(
                f"subject names {name!r}, which is not among the columns {list(cells)}. Give a "
                "column's name, a list of names, None to find subjects, or False if there are none."
            )
    return [list(cells).index(name) for name in names]


def _type(
    values: pd.Series, spec: ColumnSpec | None, subjects: np.ndarray | None, private: bool
) -> ColumnType:
    match spec:
        case None:
            return infer_type(values, subjects, private=private)
        case Identifier():
            return ColumnType("identifier")
        case Categorical():
            count_labels(values)  # refuses lists and the like
            return ColumnType("categorical")
        case Numeric():
            unpacked = values.astype(object) if values.dtype == "category" else values
            if (scale := find_scale(unpacked, subjects, private=private)) is None:
                raise ValueError(
                    f"Column {values.name!r} is declared Numeric, but holds values such as "
                    f"{list(count_labels(values).index[:3])}. Convert it, or use Categorical()."
                )
            return ColumnType("numeric" if scale.style.family == "number" else "datetime", scale)


class _Found(NamedTuple):
    """The subjects, whether a key leaves no doubt of them, and what else rows repeat."""

    grouping: Grouping | None = None
    is_known: bool = False
    repeats: Repeats | None = None


def _group(table: RankedTable, keys: list[int] | None, labels: set[int], keyless: bool) -> _Found:
    """Search unless `keys` is empty. The declared `labels` name no subjects."""
    if keys == []:
        return _Found()
    barred = labels | {
        column
        for column, name in enumerate(table.names)
        if is_coordinate(table, column) or has_time_name(name)
    }
    keyed = list(keyed_groupings(table, barred))
    best = by_columns(table, keys) if keys else _most_surely_people(table, keyed)
    is_known = bool(keys) or (best is not None and best.key in table.people)
    if not keyless:
        return _Found(best, is_known)
    pointers = {column for column, kind in enumerate(table.kinds) if kind == "identifier"}
    pointers |= {
        grouping.key for grouping in keyed if grouping.key is not None and grouping.traits.any()
    }
    is_a_row_each = best is not None and best.repeats == 0
    repeats = find_repeats(table, pointers - labels, only_identifiers=is_known or is_a_row_each)
    is_panel = best is not None and best.has_waves and not best.has_identifier
    if is_known or is_panel or is_a_row_each:
        return _Found(best, is_known, repeats)
    presumed = Grouping(table, repeats.people)
    # A key may name the subjects' encounters, or the few sites within which they have no key.
    if best is None or _may_be_sites(best):
        others = keyless_groupings(table, presumed)
    else:
        others = filter(share_traits, [presumed] if 2 * len(presumed) <= len(best) else [])
    allowed = (g for g in others if not g.is_mixed and not any(map(g.is_one_to_one, barred)))
    return _Found(next(allowed, best), False, repeats)


def _owners(
    table: RankedTable, found: _Found, labels: set[int]
) -> dict[Hashable, np.ndarray | None]:
    """Return `Subjects.owners`. No guess takes a declared label away, and a key can be kept so."""
    subjects, owners = _of_rows(found.grouping), {}
    for column, name in enumerate(table.names):
        if column in labels:
            is_key = found.grouping is not None and found.grouping.is_one_to_one(column)
            owners[name] = subjects if found.is_known and not is_key else None
        elif found.repeats is not None and table.kinds[column] != "identifier":
            owners[name] = found.repeats.holders(column, subjects)
    return owners


def _most_surely_people(table: RankedTable, keyed: list[Grouping]) -> Grouping | None:
    people = table.people

    def rank(grouping: Grouping) -> tuple[int, ...]:
        assert grouping.key is not None
        many, values = len(grouping) >= ENOUGH_GROUPS, int(table.sizes[grouping.key])
        signs = (
            grouping.is_regular + grouping.has_waves + names_subjects(grouping, grouping.key, [])
        )
        if grouping.has_identifier:  # the coarser wins: a customer has several orders
            return grouping.key in people, many, True, 0, -values if many else values
        return grouping.key in people, many, False, signs, values, -len(grouping)

    best = max(filter(is_subjects_key, keyed), key=rank, default=None)
    if best is None or best.key not in people:
        for column in people | {
            i for i, name in enumerate(table.names) if str(name).lower() == "name"
        }:
            if table.kinds[column] == "identifier" and table.sizes[column] == table.num_rows:
                return by_columns(table, [column])  # each row is a person, whatever groups them
    return best


def _may_be_sites(grouping: Grouping) -> bool:
    few = len(grouping) < ENOUGH_GROUPS and grouping.typical_size > MOST_PLAIN_ROWS
    return few and not grouping.has_waves
