"""The tensor of each site from the turns' angles, and the way back for a gradient.

A site takes in its factors one at a time. The indices that later factors still need pick a *run*
of numbers, and those that are done with lie within the run. So a factor is a list of steps that add
a multiple of one run to another, and entries that are always 0 or 1 cost nothing.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from qtabq.engines.tensor.network import Entries, Factor, Line, Network
from qtabq.engines.turns import AngleSums
from qtabq.jit import compiled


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
            yield list(held), [i for i in indices if last[i] == at and i in leaving]

    def effort(self) -> tuple[int, int]:
        """Bound the runs and the numbers that the site computes."""
        runs, numbers, length = 0, 0, 1
        for held, done in self.stages():
            count, grown = (prod(self.sizes[i] for i in own) for own in (held, done))
            length *= grown
            runs, numbers = runs + count * grown, numbers + count * length
        return runs, numbers


class Recipe(NamedTuple):
    """Each of `steps` is (to, from, length, entry). Number k of the run at `result` then goes to
    the place `places[k]` of the tensor, and again at each of the offsets `copies`.
    """

    steps: np.ndarray
    room: int
    result: int
    places: np.ndarray
    copies: np.ndarray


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
        factors: list[list[Factor]] = [[] for _ in range(count)]
        for factor, site in zip(network.factors, line.sites.tolist(), strict=True):
            factors[site].append(factor)
        self.shapes = [
            _shape(factors[t], [network.outputs[axis], *crossing[t], *crossing[t + 1]], sizes)
            for t, axis in enumerate(line.order)
        ]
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

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        """Return a view of each site's tensor."""
        shapes = zip(self.dims, self.bonds, self.bonds[1:], strict=False)
        parts = np.split(flat, self.starts[1:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def _entries(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each entry, and its derivative by its factor's angle."""
        half = self._angles.at(slots) / 2
        cos, sin, (fixed, even, odd) = np.cos(half), np.sin(half), self._terms
        cos, sin = cos[self._owners], sin[self._owners]
        return fixed + even * cos + odd * sin, (odd * cos - even * sin) / 2

    @cached_property
    def _recipes(self) -> list[Recipe]:
        return list(map(cache(_recipe), self.shapes))  # most sites of a regular circuit are alike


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
    strides, sizes = dict(shape.strides), shape.sizes
    runs: dict[tuple[int, ...], int] = {(): 0}  # where each starts, by the open indices' values
    before: list[int] = []
    steps: list[tuple[int, int, int, int]] = []
    room, first, places = 1, 0, np.zeros(1, np.int64)

    def widened(offsets: np.ndarray, index: int) -> np.ndarray:
        return np.add.outer(np.arange(sizes[index]) * strides.pop(index), offsets).ravel()

    for (entries, indices), (held, done) in zip(shape.factors, shape.stages(), strict=True):
        length, offsets = len(places), np.zeros(len(entries.places), np.int64)
        for index in done:
            offsets += len(places) * np.array(entries.places)[:, indices.index(index)]
            places = widened(places, index)
        is_one = (entries.terms == [1, 0, 0]).all(axis=1)
        sums, runs = _matches(runs, before, entries, indices, held), {}
        for key, parts in sums.items():
            if not done and len(parts) == 1 and is_one[parts[0][1]]:
                runs[key] = parts[0][0]
                continue
            steps += [(room + offsets[entry], at, length, first + entry) for at, entry in parts]
            runs[key], room = room, room + len(places)
        before, first = held, first + len(entries.places)
    copies = np.zeros(1, np.int64)
    for index in list(strides):  # no factor here has these
        copies = widened(copies, index)
    return Recipe(np.array(steps, np.int64).reshape(-1, 4), room, runs[()], places, copies)


def _matches(
    runs: dict[tuple[int, ...], int],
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


@compiled
def _build(recipe: Recipe, entries: np.ndarray, tensor: np.ndarray) -> None:
    result = _run_steps(recipe, entries)[recipe.result :]
    for copy in recipe.copies:
        for k, place in enumerate(recipe.places):
            tensor[copy + place] = result[k]


@compiled(fastmath=True)
def _pull_back(
    recipe: Recipe, entries: np.ndarray, slopes: np.ndarray, by_entry: np.ndarray
) -> None:
    work, steps = _run_steps(recipe, entries), recipe.steps
    back = np.zeros_like(work)
    for copy in recipe.copies:
        for k, place in enumerate(recipe.places):
            back[recipe.result + k] += slopes[copy + place]
    for k in range(len(steps) - 1, -1, -1):
        to, at, entry = np.uint64(steps[k, 0]), np.uint64(steps[k, 1]), entries[steps[k, 3]]
        total = by_entry[steps[k, 3]]
        for i in range(np.uint64(steps[k, 2])):
            total += back[to + i] * work[at + i]
            back[at + i] += entry * back[to + i]
        by_entry[steps[k, 3]] = total
