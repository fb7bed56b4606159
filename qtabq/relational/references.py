"""Links that a table is not drawn along, such as that from an order's line to its product.

The child's circuit draws a description of the parent, and a parent that fits is found afterwards.
Each parent has drawn its number of children, and offers so many *slots*.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from qtabq.database import Link, Structure
from qtabq.database.cells import numbers_of
from qtabq.database.rules import ALWAYS
from qtabq.database.structure import (
    NO_PARENT,
    Frames,
    LinkPath,
    paths_from,
    rows_along,
    shared_codes,
)
from qtabq.sequences.past import Derived
from qtabq.storage import storable
from qtabq.table.columns.dtypes import plain
from qtabq.table.thresholds import CROWD, Population

POSITION, DEPTH = Derived("position"), Derived("depth")
_MOST_TRAITS = 4  # with 8 classes each, more would leave most children without an exact fit
_CLASSES, _MOST_LABELS = 8, 16
_POPULARITY_CLASSES = 32  # where families are large, these tell the few busy parents apart
_ROWS_TO_CHOOSE = 20_000
_SIGNIFICANT = 5.0  # standard errors; hundreds of pairs are tried


def count_name(link: Link) -> Derived:
    """Name the parent's column that counts its children."""
    return Derived("number of", str(link))


@storable
@dataclass(frozen=True)
class NamedReference:
    """A link to a table of a few fixed rows, which the child draws as a label.

    So many of those rows were `used`.
    """

    link: Link
    used: int = 0

    waits = False

    @property
    def name(self) -> Derived:
        return Derived("row of", str(self.link))

    def describe(self, parent_rows: np.ndarray) -> dict[Hashable, pd.Series]:
        labels = np.array([*self.labels(parent_rows.max(initial=0) + 1), None], object)
        return {self.name: pd.Series(labels[parent_rows.clip(-1)], dtype=object)}

    @staticmethod
    def labels(rows: int) -> list[str]:
        return [f"row {row:06}" for row in range(rows)]

    def resolve(self, frames: Frames, optional: bool, rng: np.random.Generator) -> np.ndarray:
        """Return each child's parent. Labels that were too rare to keep get as many others."""
        cells, count = frames[self.link.child][self.name], len(frames[self.link.parent])
        rows = pd.Index(self.labels(count)).get_indexer(cells.astype(object))
        open_ = (rows < 0) & (cells.notna().to_numpy() | (not optional))
        unnamed = rng.permutation(np.setdiff1d(np.arange(count), rows))
        unnamed = unnamed[: max(self.used - (count - len(unnamed)), 1)]
        if count:
            rows[open_] = rng.choice(unnamed if len(unnamed) else count, open_.sum())
        return rows


@storable
@dataclass(frozen=True)
class Trait:
    """A parent's `column` in a few classes: its common `labels`, or else `classes` equal ranks.

    Ranks are taken within whatever table is at hand, so no real number is stored for them.
    """

    column: Hashable
    labels: tuple[Hashable, ...] = ()
    classes: int = 0

    @classmethod
    def of(
        cls,
        cells: pd.Series,
        weights: np.ndarray,
        classes: int = _CLASSES,
        subjects: np.ndarray | None = None,
    ) -> "Trait":
        codes, distinct = pd.factorize(plain(cells))
        holders = Population(subjects=subjects).holders(codes + 1, len(distinct) + 1)[1:]
        masses = np.bincount(codes[codes >= 0], weights[codes >= 0], len(distinct))
        common = [i for i in np.argsort(-masses)[:_MOST_LABELS] if holders[i] >= CROWD]
        if masses[common].sum() < 0.9 * masses.sum() and numbers_of(cells) is not None:
            return cls(cells.name, classes=classes)
        return cls(cells.name, tuple(distinct[common].tolist()))

    def codes(
        self, parents: pd.DataFrame, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        cells = parents[self.column]
        if not self.classes:
            return pd.Index(self.labels, object).get_indexer(plain(cells).astype(object)) + 1
        numbers = numbers_of(cells)
        order = np.lexsort(
            (rng.random(len(cells)), np.zeros(len(cells)) if numbers is None else numbers)
        )
        middles = (weights[order].cumsum() - weights[order] / 2) / max(weights.sum(), 1)
        return np.minimum(middles * self.classes, self.classes - 1).astype(int)[order.argsort()]


@storable
@dataclass(frozen=True)
class MatchedReference:
    """A link whose parent is found by its `traits`, the most telling first.

    The parent must have the child's cells in the link's `shared` columns, which other links wrote.
    `kin` are paths from the child and from the parent that tend to end in the same row, or do
    `always`. The child's is empty if the parent links back to it, as a department's head does. In a
    `layered` link to its own table, a row's parent is one level up.
    """

    link: Link
    shared: tuple[Hashable, ...] = ()
    unique: bool = False
    traits: tuple[Trait, ...] = ()
    kin: tuple[LinkPath, LinkPath] | None = None
    always: bool = False
    layered: bool = False

    def name(self, what: Hashable) -> Derived:
        return Derived(f"{self.link}:", what)

    @property
    def waits(self) -> bool:
        """Whether the parent's own links must be written first."""
        return self.kin is not None and not self.kin[0]

    def resolve(self, frames: Frames, optional: bool, rng: np.random.Generator) -> np.ndarray:
        """Return each child's parent, or `NO_PARENT`."""
        children, parents = frames[self.link.child], frames[self.link.parent]
        rows = np.full(len(children), NO_PARENT)
        blocks = list(self._blocks(frames))
        wanting = np.ones(len(children), bool)
        if self.layered:
            wanting = blocks[bool(self.shared)][0] >= 0
            rows = rows if optional else np.arange(len(children))
        elif optional and self.name("present") in children:
            wanting = children[self.name("present")].to_numpy(bool)
        if not len(parents) or not wanting.any():
            return rows
        weights = parents.get(count_name(self.link), np.ones(len(parents)))
        counts = _scaled(np.nan_to_num(np.asarray(weights, float)), wanting.sum(), self.unique, rng)
        slots = np.repeat(np.arange(len(parents)), counts)
        pairs = [(own, theirs[slots]) for own, theirs in blocks]
        pairs += self._described(frames, counts, slots, rng)
        found = _pair_up(
            [(own[wanting], theirs) for own, theirs in pairs],
            wanting.sum(),
            len(slots),
            len(blocks),
            rng,
        )
        rows[wanting] = np.append(slots, NO_PARENT)[found]
        # Where slots ran out, any parent of the block serves. Only kinship is ever given up.
        for needed in (blocks, blocks[:-1]) if self.always and not optional else (blocks,):
            if (left := wanting & (rows < 0)).any():
                free = np.setdiff1d(np.arange(len(parents)), rows if self.unique else [])
                codes = [(x[left], y[free]) for x, y in needed], left.sum(), len(free)
                found = (
                    _pair_up(*codes, len(needed), rng)
                    if self.unique
                    else _any_alike(*_joint_codes(*codes)[-1], rng)
                )
                rows[left] = np.append(free, NO_PARENT)[found]
        return rows

    def _blocks(self, frames: Frames) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the codes, of children and of parents, that must be equal."""
        children, parents = frames[self.link.child], frames[self.link.parent]
        if self.shared:
            theirs = dict(zip(self.link.columns, self.link.parent_columns, strict=True))
            yield shared_codes(
                [children[x] for x in self.shared], [parents[theirs[x]] for x in self.shared]
            )
        if self.layered:
            depths = np.unique(children[self.name(DEPTH)].to_numpy(float), return_inverse=True)[1]
            yield depths - 1, depths
        if self.kin and self.always:
            yield _ends(frames, self.link, self.kin)

    def _described(
        self, frames: Frames, counts: np.ndarray, slots: np.ndarray, rng: np.random.Generator
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return what the children drew of their parents, beside the same of the slots."""
        children, parents = frames[self.link.child], frames[self.link.parent]
        pairs = [
            (
                children[self.name(trait.column)].to_numpy(float, na_value=-1).astype(int),
                _positions(slots)
                if trait.column == POSITION
                else trait.codes(parents, counts, rng)[slots],
            )
            for trait in self.traits
        ]
        if self.kin and not self.always:
            own, theirs = _ends(frames, self.link, self.kin)
            akin = children[self.name("akin")].to_numpy(bool)
            pairs.insert(1, (np.where(akin, own, -2), theirs[slots]))
        return pairs


Reference = NamedReference | MatchedReference


def fit_matching(
    reference: MatchedReference,
    real: Frames,
    parents: pd.DataFrame,
    subjects: np.ndarray | None,
    context: pd.DataFrame,
    kin: Sequence[tuple[LinkPath, LinkPath]],
    copied: Collection[Hashable],
    rng: np.random.Generator,
) -> tuple[MatchedReference, dict[Hashable, pd.Series]]:
    """Choose what describes a parent, and return it as columns for the child's model.

    `parents` has the columns that will be drawn for them, and `subjects` says whose they are.
    `context` has the columns of the children, which repeat the parents' `copied` ones.
    """
    link = reference.link
    rows = rows_along(real, (link,))
    columns: dict[Hashable, np.ndarray] = {}
    if link.child == link.parent and (depths := _depths(rows)) is not None:
        reference, rows = replace(reference, layered=True), np.where(depths > 0, rows, -1)
        columns[DEPTH] = depths
    elif (rows < 0).any():
        columns["present"] = rows >= 0
    linked = np.flatnonzero(rows >= 0)
    if len(linked) >= CROWD:
        own_rows = context.iloc[linked]
        codes = _telling_traits(link, parents, subjects, rows[linked], own_rows, copied, rng)
        reference = replace(reference, traits=tuple(codes))
        for trait, own in codes.items():
            columns[trait.column] = np.full(len(rows), np.nan)
            columns[trait.column][linked] = own
        if closest := _closest_kin(real, link, kin, rows, rng):
            paths, akin = closest
            reference = replace(reference, kin=paths, always=bool(akin[linked].mean() >= ALWAYS))
            columns |= {} if reference.always else {"akin": akin}
    return reference, {reference.name(name): pd.Series(x) for name, x in columns.items()}


def _telling_traits(
    link: Link,
    parents: pd.DataFrame,
    subjects: np.ndarray | None,
    rows: np.ndarray,
    context: pd.DataFrame,
    copied: Collection[Hashable],
    rng: np.random.Generator,
) -> dict[Trait, np.ndarray]:
    """Return the traits that are most associated with the children, with each child's class."""
    counts = np.bincount(rows, minlength=len(parents))
    busy = counts @ counts > CROWD * len(rows)
    offered = {Trait(POSITION): _positions(rows)}
    for name, cells in parents.items():
        classes = _POPULARITY_CLASSES if busy and name == count_name(link) else _CLASSES
        trait = Trait.of(cells, counts, classes, subjects)
        offered[trait] = trait.codes(parents, counts, rng)[rows]
    some = context.iloc[chosen := rng.permutation(len(rows))[:_ROWS_TO_CHOOSE]]
    ones = np.ones(len(some))
    own = [Trait.of(cells, ones).codes(some, ones, rng) for _, cells in some.items()]
    scores = {trait: sum(_association(x[chosen], y) for y in own) for trait, x in offered.items()}
    # What the child copies is matched first, as a miss there overwrites the cell that it drew.
    best = sorted(scores, key=lambda x: (x.column not in copied, -scores[x]))[:_MOST_TRAITS]
    return {trait: offered[trait] for trait in best if scores[trait] > 0}


def _association(first: np.ndarray, second: np.ndarray) -> float:
    """Return the G statistic beyond its chance value, or 0 unless that is significant."""
    width = second.max() + 1
    table = np.bincount(first * width + second, minlength=(first.max() + 1) * width).reshape(
        -1, width
    )
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / len(first)
    freedom = (table.any(axis=1).sum() - 1) * (table.any(axis=0).sum() - 1)
    excess = 2 * table[table > 0] @ np.log(table[table > 0] / expected[table > 0]) - freedom
    return float(excess) if freedom and excess > _SIGNIFICANT * np.sqrt(2 * freedom) else 0.0


def kin_paths(
    structure: Structure, link: Link, written: Sequence[Link]
) -> list[tuple[LinkPath, LinkPath]]:
    """Return the pairs of paths, from the child and the parent, that are known before `link`."""
    place = structure.parents_first().index
    above = structure.links_from(link.parent) if place(link.parent) < place(link.child) else []
    theirs = paths_from(structure, written if link.parent == link.child else above)
    pairs = product(paths_from(structure, written), theirs)
    found = [(own, other) for own, other in pairs if own[-1].parent == other[-1].parent]
    named = {name for x in structure.links_to(link.child) for name in x.parent_columns}
    if place(link.parent) > place(link.child) and not set(link.columns) <= named:
        back = (x for x in structure.links_from(link.parent) if x.parent == link.child)
        found += [((), (x,)) for x in back]
    return found


def _ends(
    frames: Frames, link: Link, kin: tuple[LinkPath, LinkPath]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows in which the children's path ends, and those of the parents'."""
    own = rows_along(frames, kin[0]) if kin[0] else np.arange(len(frames[link.child]))
    return own, rows_along(frames, kin[1])


def _closest_kin(
    real: Frames,
    link: Link,
    kin: Sequence[tuple[LinkPath, LinkPath]],
    rows: np.ndarray,
    rng: np.random.Generator,
) -> tuple[tuple[LinkPath, LinkPath], np.ndarray] | None:
    """Return the paths that meet most often beyond chance, and the rows in which they do."""
    best, most = None, _SIGNIFICANT * np.sqrt(len(rows)) / 2
    for paths in kin:
        own, theirs = _ends(real, link, paths)
        theirs = np.append(theirs, -1)[rows]
        akin, chance = ((own == x) & (own >= 0) for x in (theirs, rng.permutation(theirs)))
        if (gain := akin.sum() - chance.sum()) > most:
            best, most = (paths, akin), gain
    return best


def _depths(parents: np.ndarray) -> np.ndarray | None:
    """Count each row's ancestors by doubling, or return None if some form a circle."""
    own = np.arange(len(parents))
    above = np.where(parents < 0, own, parents)
    depths = (above != own).astype(int)
    is_root = depths == 0
    for _ in range(len(parents).bit_length()):
        depths, above = depths + depths[above], above[above]
    return depths if is_root[above].all() else None


def _positions(parents: np.ndarray) -> np.ndarray:
    """Tell a parent's first child and its second from the rest."""
    return np.minimum(ranks_within(parents), 2)


def ranks_within(groups: np.ndarray) -> np.ndarray:
    return pd.Series(groups).groupby(groups).cumcount().to_numpy()


def _scaled(counts: np.ndarray, total: int, unique: bool, rng: np.random.Generator) -> np.ndarray:
    """Return whole counts that add up to `total`, in proportion above the least one."""
    order = rng.permutation(len(counts))
    if unique:
        return (order[np.argsort(-counts[order], stable=True)].argsort() < total).astype(int)
    least = int(min(counts.min(), total // len(counts)))
    above = counts[order] - least if (counts > least).any() else np.ones(len(counts))
    edges = np.floor(above.cumsum() / above.sum() * (total - least * len(counts)) + rng.random())
    return least + np.diff(edges, prepend=0).astype(int)[order.argsort()]


def _joint_codes(
    pairs: Sequence[tuple[np.ndarray, np.ndarray]], children: int, slots: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Number the combinations of the first 0, 1, 2, ... pairs of codes, alike on both sides."""
    joint = [np.zeros(children + slots, np.int64)]
    for pair in pairs:
        codes, distinct = pd.factorize(np.concatenate(pair))
        joint.append(pd.factorize(joint[-1] * len(distinct) + codes)[0])
    return [(codes[:children], codes[children:]) for codes in joint]


def _pair_up(
    pairs: Sequence[tuple[np.ndarray, np.ndarray]],
    children: int,
    slots: int,
    least: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Give each child a slot of its own that agrees in as many leading codes as can be, or -1."""
    found, waiting, free = np.full(children, -1), rng.permutation(children), rng.permutation(slots)
    joint = _joint_codes(pairs, children, slots)
    for depth in range(len(pairs), least - 1, -1):
        if depth == least < len(pairs):  # of what no longer agrees, the nearest meet
            waiting, free = (
                x[codes[x].argsort(stable=True)]
                for x, codes in zip((waiting, free), pairs[depth], strict=True)
            )
        own, theirs = joint[depth][0][waiting], joint[depth][1][free]
        own, theirs = (x * (children + slots) + ranks_within(x) for x in (own, theirs))
        _, met, taken = np.intersect1d(own, theirs, assume_unique=True, return_indices=True)
        found[waiting[met]] = free[taken]
        waiting, free = np.delete(waiting, met), np.delete(free, taken)
    return found


def _any_alike(own: np.ndarray, theirs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of `own`, pick a place in `theirs` with the same code, or `NO_PARENT`."""
    order = theirs.argsort()
    low, high = (theirs[order].searchsorted(own, side) for side in ("left", "right"))
    picked = low + (rng.random(len(own)) * (high - low)).astype(int)
    return np.where(high > low, np.append(order, NO_PARENT)[picked], NO_PARENT)
