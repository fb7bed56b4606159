"""Exact draws from a matrix product state, given evidence on its registers.

A register's qubits may lie anywhere along the sites. So its evidence is an automaton that reads
them in that order, and the sum over all later sites is kept for each state of the automata.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qtabq.engines.tensor.contraction import State, prefixes
from qtabq.errors import TooLargeError
from qtabq.jit import compiled

_SHOTS_AT_ONCE = 1024  # their vectors stay in the cache beside one site's tensor
_MOST_NUMBERS = 1 << 26  # 1 GB


class Automaton(NamedTuple):
    """Weighs the digits of some `sites`, and has `counts[t]` states at the cut before site t.

    At its k-th site, a state and a digit lead to the state `moves[k][state, digit]`, and multiply
    the weight by the same place of `weights[k]`. The greatest product is 1, and stands for `scale`.
    """

    sites: np.ndarray
    counts: np.ndarray
    moves: list[np.ndarray]
    weights: list[np.ndarray]
    scale: float

    @classmethod
    def of(
        cls, dims: np.ndarray, sites: np.ndarray, digits: np.ndarray, chances: np.ndarray
    ) -> "Automaton":
        """Return the smallest that gives each row of `digits` its one of `chances`."""
        levels, scale = list(prefixes(digits)), float(chances.max())
        states, factors = np.zeros(len(chances), np.int64), np.empty(len(chances))
        factors[levels[-1][2]] = chances / scale
        counts, moves, weights = np.ones(len(dims) + 1, np.int64), [], []
        for k, (parents, values, _) in reversed(list(enumerate(levels))):
            table = np.zeros((parents[-1] + 1, 2, dims[sites[k]]))
            table[parents, 0, values], table[parents, 1, values] = states, factors
            table, states = np.unique(table, axis=0, return_inverse=True)
            states, factors = states.ravel(), np.ones(states.size)
            moves.append(table[:, 0].astype(np.int64))
            weights.append(table[:, 1])
            counts[sites[max(k - 1, 0)] + 1 : sites[k] + 1] = len(table)
        return cls(sites, counts, moves[::-1], weights[::-1], scale)


class _Reader(NamedTuple):
    """All automata as one, whose state counts through theirs, with `counts[t]` before site t.

    Row t of `rules` has: where the site's table starts in `moves` and `weights`, the stride of its
    automaton's state, and that automaton's states before and after it.
    """

    counts: np.ndarray
    rules: np.ndarray
    moves: np.ndarray
    weights: np.ndarray


class Sampler:
    """Draws digits from `state`, weighted by the `automata`, whose mean weight is `chance`.

    That is 0 where some site's evidence is less likely than `least`, given that of later sites.
    """

    def __init__(self, state: State, automata: Sequence[Automaton], least: float) -> None:
        dims, bonds = map(np.array, state.extents)
        starts = np.append(0, np.cumsum(dims * bonds[:-1] * bonds[1:]))
        reader = _joined(dims, automata)
        if (numbers := reader.counts @ bonds.astype(float) ** 2) > _MOST_NUMBERS:
            raise TooLargeError(
                f"These conditions take {numbers:.2g} numbers on this circuit, and the limit is "
                f"{_MOST_NUMBERS:.2g}. Give single values in place of ranges, or fewer conditions."
            )
        ends = np.append(0, np.cumsum(reader.counts * bonds**2))
        self._shapes = state.flat, starts, dims, bonds, reader, ends
        self._rights, self._masses = _sum_rights(*self._shapes, state.flat_lefts, least)
        self.is_possible = bool(self._masses.all())
        self.chance = float(self._masses.prod() * np.prod([own.scale for own in automata]))

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return digits (sites, n)."""
        digits = np.empty((len(self._masses), n if self.is_possible else 0), np.int32)
        for start in range(0, digits.shape[1], _SHOTS_AT_ONCE):
            own = digits[:, start : start + _SHOTS_AT_ONCE]
            own[:] = _draw(
                *self._shapes, self._rights, rng.random(own.shape) * self._masses[:, None]
            )
        return digits


def _joined(dims: np.ndarray, automata: Sequence[Automaton]) -> _Reader:
    counts, rules = np.ones(len(dims) + 1), np.tile([0, 1, 1, 1], (len(dims), 1))
    moves, weights = [np.zeros(used := dims.max(), np.int64)], [np.ones(dims.max())]
    for own in automata:
        for t, table in zip(own.sites, own.moves, strict=True):
            rules[t], used = (used, counts[t], *own.counts[t : t + 2]), used + table.size
        counts = np.minimum(counts * own.counts, 2 * _MOST_NUMBERS)
        moves += own.moves
        weights += own.weights
    tables = (np.concatenate(own, axis=None) for own in (moves, weights))
    return _Reader(counts.astype(np.int64), rules, *tables)


@compiled
def _read(reader: _Reader, t: int, size: int, state: int, digit: int) -> tuple[int, float]:
    """Return the state after site t, which has `size` digits, and the factor on the weight."""
    rules = reader.rules
    stride, before, after = rules[t, 1], rules[t, 2], rules[t, 3]
    outer, at = state // stride // before, rules[t, 0] + state // stride % before * size + digit
    return (outer * after + reader.moves[at]) * stride + state % stride, reader.weights[at]


@compiled
def _sum_rights(
    flat: np.ndarray,
    starts: np.ndarray,
    dims: np.ndarray,
    bonds: np.ndarray,
    reader: _Reader,
    ends: np.ndarray,
    lefts: np.ndarray,
    least: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted sums over later sites, and the masses that each site divided them by."""
    rights, masses, at = np.zeros(ends[-1], flat.dtype), np.zeros(len(dims)), len(lefts) - 1
    rights[-1] = 1
    for t in range(len(dims) - 1, -1, -1):
        left, right = bonds[t], bonds[t + 1]
        tensor = flat[starts[t] : starts[t + 1]].reshape(dims[t], left, right)
        later = rights[ends[t + 1] : ends[t + 2]].reshape(-1, right, right)
        sums, at = rights[ends[t] : ends[t + 1]].reshape(-1, left * left), at - left * left
        for state in range(len(sums)):
            for digit in range(dims[t]):
                after, weight = _read(reader, t, dims[t], state, digit)
                if weight:
                    term = (tensor[digit] @ later[after] @ np.conj(tensor[digit]).T).ravel()
                    for i in range(len(term)):
                        sums[state, i] += weight * term[i]
            masses[t] = max(masses[t], np.vdot(lefts[at : at + left * left], sums[state]).real)
        if masses[t] <= least:
            masses[t] = 0
            break
        for i in range(ends[t], ends[t + 1]):
            rights[i] /= masses[t]
    return rights, masses


@compiled(fastmath=True)
def _times(vector: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for i in range(len(matrix)):
        factor = vector[i]
        for j in range(len(out)):
            out[j] += factor * matrix[i, j]


@compiled(fastmath=True)
def _draw(
    flat: np.ndarray,
    starts: np.ndarray,
    dims: np.ndarray,
    bonds: np.ndarray,
    reader: _Reader,
    ends: np.ndarray,
    rights: np.ndarray,
    points: np.ndarray,
) -> np.ndarray:
    """At each site take the digit at which a shot's masses add up to its one of `points`."""
    shots, digits = points.shape[1], np.zeros(points.shape, np.int32)
    vectors, states = np.ones((shots, bonds.max()), flat.dtype), np.zeros(shots, np.int64)
    for t in range(len(dims)):
        right = bonds[t + 1]
        tensor = flat[starts[t] : starts[t + 1]].reshape(dims[t], bonds[t], right)
        later = rights[ends[t + 1] : ends[t + 2]].reshape(-1, right, right)
        moved, weighed, taken = (
            np.empty(right, flat.dtype),
            np.empty(right, flat.dtype),
            np.empty(right, flat.dtype),
        )
        for shot in range(shots):
            due, state = points[t, shot], states[shot]
            for digit in range(dims[t]):
                after, weight = _read(reader, t, dims[t], state, digit)
                if not weight:
                    continue
                _times(vectors[shot], tensor[digit], moved)
                _times(moved, later[after], weighed)
                mass = 0.0
                for j in range(right):
                    mass += (weighed[j] * np.conj(moved[j])).real
                if mass > 0:
                    digits[t, shot], states[shot], scale = digit, after, 1 / np.sqrt(mass)
                    for j in range(right):
                        taken[j] = moved[j] * scale
                    if (due := due - weight * mass) < 0:
                        break
            for j in range(right):
                vectors[shot, j] = taken[j]
    return digits
