"""The tensor of each site from the turns' angles, and the way back for a gradient.

A site takes in its factors one at a time. The indices that later factors still need pick a *run*
of numbers, and those that are done with lie within the run. So a factor is a list of steps that add
a multiple of one run to another, and entries that are always 0 or 1 cost nothing. The early and the
late factors are taken in apart, so that only the product of the two halves has the tensor's size.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from qtabq.engines.tensor.contraction import Extents
from qtabq.engines.tensor.network import Entries, Factor, Line, Network
from qtabq.engines.turns import AngleSums
from qtabq.jit import compiled

_RUN_PRICE = 16  # numbers, which take as long as the start of a step
_Runs = dict[tuple[int, ...], int]  # where each starts, by the open indices' values


class Shape(NamedTuple):
    """What a site's steps depend on, with indices numbered as they appear in it.

    `strides` has, for each index that leaves the site, its stride in the site's tensor.
    """

    factors: tuple[tuple[Entries, tuple[int, ...]], ...]
    sizes: tuple[int, ...]
    strides: tuple[tuple[int, int], ...]

    def stages(self) -> Iterator[tuple[list[int], list[int]]]:
        """Yield for each factor the indices that stay open after it, and those that join runs."""
        last = {index: at for at, (_, indices) in enumerate(self.factors) for index in indices}
        leaving, held = dict(self.strides), dict[int, None]()
        for at, (_, indices) in enumerate(self.factors):
            held = {index: None for index in (*held, *indices) if last[index] > at}
            yield sorted(held), [i for i in indices if last[i] == at and i in leaving]

    def backwards(self) -> "Shape":
        return self._replace(factors=self.factors[::-1])

    def effort(self) -> "Effort":
        """Part the factors where that takes the least work."""
        both = zip(self._totals(), reversed(self.backwards()._totals()), strict=True)
        efforts = (
            Effort(early[0] + late[0], early[1] + late[1] + early[2] * early[3] * late[3], count)
            for count, (early, late) in enumerate(both)
        )
        return min(efforts, key=lambda own: own.price)

    def _totals(self) -> list[tuple[int, int, int, int]]:
        """After so many factors: the runs and numbers so far, the open runs, and their length."""
        totals = [(0, 0, 1, 1)]
        for held, done in self.stages():
            count, grown = (prod(self.sizes[i] for i in own) for own in (held, done))
            runs, numbers, _, length = totals[-1]
            length *= grown
            totals.append((runs + count * grown, numbers + count * length, count, length))
        return totals


class Effort(NamedTuple):
    """Bounds the runs and the numbers that a site computes, with so many `early` factors."""

    runs: int
    numbers: int
    early: int

    @property
    def price(self) -> int:
        return _RUN_PRICE * self.runs + self.numbers


class Recipe(NamedTuple):
    """Each of `steps` is (to, from, length, entry), and each of `pairs` (early run, late run, at).

    Number i of the early run times number j of the late one is then added to the tensor at
    `at + early[i] + late[j]`.
    """

    steps: np.ndarray
    room: int
    pairs: np.ndarray
    early: np.ndarray
    late: np.ndarray


class Sites:
    """Site t's tensor is (value, left bond, right bond), at `starts[t]` of one flat array."""

    def __init__(self, network: Network, line: Line) -> None:
        sizes, count = network.sizes, len(line.order)
        crossing: list[list[int]] = [[] for _ in range(count + 1)]
        for index in np.flatnonzero(line.firsts < line.lasts).tolist():
            for cut in range(line.firsts[index], line.lasts[index]):
                crossing[cut + 1].append(index)
        self.dims = np.array(network.dims)[line.order]
        self.bonds = np.array([prod(sizes[index] for index in own) for own in crossing])
        self.starts = np.append(0, np.cumsum(self.dims * self.bonds[:-1] * self.bonds[1:]))
        self.extents = Extents(tuple(self.dims.tolist()), tuple(self.bonds.tolist()))
        members: list[list[int]] = [[] for _ in range(count)]
        for number, site in enumerate(line.sites.tolist()):
            members[site].append(number)
        sweeps = [_first_reached(network, order) for order in (line.order, line.order[::-1])]
        self.efforts, self.shapes, factors = cache(Shape.effort), list[Shape](), []
        for t, axis in enumerate(line.order):
            # A site at an end may hold many qubits' gates, which time would keep all open at once.
            orders = [members[t], *(sorted(members[t], key=own.__getitem__) for own in sweeps)]
            tried = [[network.factors[f] for f in own] for own in dict.fromkeys(map(tuple, orders))]
            axes = [network.outputs[axis], *crossing[t], *crossing[t + 1]]
            options = [(_shape(own, axes, sizes), own) for own in tried]
            shape, own = min(options, key=lambda option: self.efforts(option[0]).price)
            self.shapes.append(shape)
            factors.append(own)
        ordered = [factor for own in factors for factor in own]
        self._angles = AngleSums.of([factor.angle for factor in ordered])
        terms = np.concatenate([factor.entries.terms for factor in ordered])
        self._terms = np.ascontiguousarray((terms if terms.imag.any() else terms.real).T)
        self._owners = np.repeat(np.arange(len(ordered)), [len(f.entries.places) for f in ordered])
        self._firsts = np.cumsum([0, *(sum(len(f.entries.places) for f in own) for own in factors)])

    @property
    def is_real(self) -> bool:
        return bool(np.isrealobj(self._terms))

    def build(self, slots: np.ndarray) -> np.ndarray:
        """Return all the tensors at these angles of the gates."""
        entries = self._entries(slots)[0]
        flat = np.zeros(self.starts[-1], entries.dtype)
        for recipe, first, start in zip(self._recipes, self._firsts, self.starts, strict=False):
            _build(recipe, entries[first:], flat[start:])
        return flat

    def pull_back(self, slots: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Return the gradient of a loss that changes by the real part of `slopes` @ tensors."""
        entries, rates = self._entries(slots)
        by_entry = np.zeros_like(entries)
        for recipe, first, start in zip(self._recipes, self._firsts, self.starts, strict=False):
            _pull_back(recipe, entries[first:], slopes[start:], by_entry[first:])
        by_factor = np.bincount(self._owners, (by_entry * rates).real)
        return self._angles.pull_back(by_factor, len(slots))

    def _entries(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each entry, and its derivative by its factor's angle."""
        half = self._angles.at(slots) / 2
        cos, sin, (fixed, even, odd) = np.cos(half), np.sin(half), self._terms
        cos, sin = cos[self._owners], sin[self._owners]
        return fixed + even * cos + odd * sin, (odd * cos - even * sin) / 2

    @cached_property
    def _recipes(self) -> list[Recipe]:
        return list(map(cache(_recipe), self.shapes))  # most sites of a regular circuit are alike


def _first_reached(network: Network, axes: np.ndarray) -> list[int]:
    """Return for each factor the place of the first of `axes` whose outcome it can change."""
    reached, found = [len(axes)] * len(network.sizes), []
    for place, axis in enumerate(axes.tolist()):
        reached[network.outputs[axis]] = place
    for factor in reversed(network.factors):
        found.append(place := min(reached[index] for index in factor.indices))
        for index in factor.indices:
            reached[index] = place
    return found[::-1]


def _shape(factors: Sequence[Factor], axes: Sequence[int], sizes: Sequence[int]) -> Shape:
    """`axes` are the indices of the site's tensor. One that is there twice makes a diagonal."""
    seen = dict.fromkeys([*(index for factor in factors for index in factor.indices), *axes])
    number = {index: k for k, index in enumerate(seen)}
    strides, stride = defaultdict[int, int](int), 1
    for index in reversed(axes):
        strides[number[index]] += stride
        stride *= sizes[index]
    own = tuple((f.entries, tuple(number[index] for index in f.indices)) for f in factors)
    return Shape(own, tuple(sizes[index] for index in seen), tuple(strides.items()))


def _recipe(shape: Shape) -> Recipe:
    strides, sizes, count = dict(shape.strides), shape.sizes, shape.effort().early
    firsts = np.cumsum([0, *(len(entries.places) for entries, _ in shape.factors)]).tolist()
    steps: list[tuple[int, int, int, int]] = []
    room = 1

    def widened(offsets: np.ndarray, index: int) -> np.ndarray:
        return np.add.outer(np.arange(sizes[index]) * strides.pop(index), offsets).ravel()

    def half(own: Shape, starts: list[int]) -> tuple[_Runs, list[int], np.ndarray]:
        """Take in a factor for each of `starts`, which is where its entries begin."""
        nonlocal room
        runs: _Runs = {(): 0}
        before, places = list[int](), np.zeros(1, np.int64)
        taken = zip(starts, own.factors, own.stages(), strict=False)
        for first, (entries, indices), (held, done) in taken:
            length, offsets = len(places), np.zeros(len(entries.places), np.int64)
            for index in done:
                offsets += len(places) * np.array(entries.places)[:, indices.index(index)]
                places = widened(places, index)
            is_one = (entries.terms == [1, 0, 0]).all(axis=1)
            sums, runs, before = _matches(runs, before, entries, indices, held), {}, held
            for key, parts in sums.items():
                if not done and len(parts) == 1 and is_one[parts[0][1]]:
                    runs[key] = parts[0][0]
                    continue
                steps.extend((room + offsets[k], at, length, first + k) for at, k in parts)
                runs[key], room = room, room + len(places)
        return runs, before, places

    runs, shared, early = half(shape, firsts[:count])
    others, _, late = half(shape.backwards(), firsts[count:-1][::-1])
    moves = [strides.pop(index, 0) for index in shared]
    copies = np.zeros(1, np.int64)
    for index in list(strides):  # no factor here has these
        copies = widened(copies, index)
    pairs = [
        (start, others[key], copy + np.dot(key, moves))
        for key, start in runs.items()
        if key in others
        for copy in copies
    ]
    tables = np.array(steps, np.int64).reshape(-1, 4), np.array(pairs, np.int64).reshape(-1, 3)
    return Recipe(tables[0], room, tables[1], early, late)


def _matches(
    runs: _Runs,
    before: list[int],
    entries: Entries,
    indices: tuple[int, ...],
    after: list[int],
) -> dict[tuple[int, ...], list[tuple[int, int]]]:
    """Pair each run with the entries that agree with it, by the values of the indices `after`."""
    shared = [index for index in indices if index in before]
    in_run, in_entry = ([own.index(index) for index in shared] for own in (before, indices))
    kept = [[*before, *indices].index(index) for index in after]
    agreeing, sums = defaultdict(list), defaultdict(list)
    for entry, place in enumerate(entries.places):
        agreeing[tuple(place[k] for k in in_entry)].append((entry, place))
    for values, start in runs.items():
        for entry, place in agreeing[tuple(values[k] for k in in_run)]:
            both = values + place
            sums[tuple(both[k] for k in kept)].append((start, entry))
    return sums


@compiled(fastmath=True)
def _run_steps(recipe: Recipe, entries: np.ndarray) -> np.ndarray:
    work, steps = np.zeros(recipe.room, entries.dtype), recipe.steps
    work[0] = 1
    for k in range(len(steps)):
        to, at, entry = np.uint64(steps[k, 0]), np.uint64(steps[k, 1]), entries[steps[k, 3]]
        for i in range(np.uint64(steps[k, 2])):
            work[to + i] += entry * work[at + i]
    return work


@compiled(fastmath=True)
def _build(recipe: Recipe, entries: np.ndarray, tensor: np.ndarray) -> None:
    work, pairs, late = _run_steps(recipe, entries), recipe.pairs, recipe.late
    for k in range(len(pairs)):
        run = np.uint64(pairs[k, 1])
        for i, place in enumerate(recipe.early):
            at, factor = pairs[k, 2] + place, work[pairs[k, 0] + i]
            for j in range(np.uint64(len(late))):
                tensor[np.uint64(at + late[j])] += factor * work[run + j]


@compiled(fastmath=True)
def _pull_back(
    recipe: Recipe, entries: np.ndarray, slopes: np.ndarray, by_entry: np.ndarray
) -> None:
    work, steps, pairs, late = _run_steps(recipe, entries), recipe.steps, recipe.pairs, recipe.late
    back, line = np.zeros_like(work), np.empty(len(late), work.dtype)
    for k in range(len(pairs)):
        run = np.uint64(pairs[k, 1])
        for i, place in enumerate(recipe.early):
            at, factor, total = pairs[k, 2] + place, work[pairs[k, 0] + i], 0 * work[0]
            for j in range(np.uint64(len(late))):
                line[j] = slopes[np.uint64(at + late[j])]
            for j in range(np.uint64(len(late))):
                total += line[j] * work[run + j]
                back[run + j] += line[j] * factor
            back[pairs[k, 0] + i] += total
    for k in range(len(steps) - 1, -1, -1):
        to, at, entry = np.uint64(steps[k, 0]), np.uint64(steps[k, 1]), entries[steps[k, 3]]
        total = by_entry[steps[k, 3]]
        for i in range(np.uint64(steps[k, 2])):
            total += back[to + i] * work[at + i]
            back[at + i] += entry * back[to + i]
        by_entry[steps[k, 3]] = total
