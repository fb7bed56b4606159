"""A circuit as a tensor network, and the cuts that make a matrix product state of it.

Each gate is a *factor*, and each stretch of a wire is an *index*. Gates that are diagonal in one
basis share the index of their wire. Every factor is given to one site of a line, so that the
indices which cross each cut have the least product of sizes. That product is the bond dimension.
Nothing here depends on the angles, so no singular value is ever dropped or divided by.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_flow, reverse_cuthill_mckee

from qtabq.ansatz.angle_sums import ONE, Angle
from qtabq.engines.turns import Plane, Turn, Turns

_EIGENVECTORS = {
    "X": np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "Y": np.array([[1, 1], [1j, -1j]]) / np.sqrt(2),
}
_ROUNDING = 1e-14  # what is left of a zero entry after a change of basis
_STEPS_PER_BIT = 256  # a maximum flow needs whole capacities
_UNCUTTABLE = 1 << 30


@dataclass(frozen=True, eq=False)
class Entries:
    """A factor's entries at `places`. Each is its `terms` times (1, cos(t/2), sin(t/2))."""

    places: tuple[tuple[int, ...], ...]
    terms: np.ndarray

    @classmethod
    def of(cls, terms: np.ndarray) -> "Entries":
        """Keep those entries of a dense array (..., 3) that are not always zero."""
        terms = np.where(np.abs(terms) > _ROUNDING, terms, 0)
        places = np.nonzero(terms.any(axis=-1))
        return cls(tuple(map(tuple, np.transpose(places).tolist())), terms[places])


class Factor(NamedTuple):
    entries: Entries
    indices: tuple[int, ...]
    angle: Angle


class Network:
    """The `factors` in the order of time, each index's size, and each axis's last index."""

    def __init__(self, circuit: Turns) -> None:
        self.dims, self.sizes = circuit.dims, list(circuit.dims)
        self.outputs = list(range(len(self.dims)))
        self.factors = [Factor(_START, (index,), {}) for index in self.outputs]
        self._bases = ["Z"] * len(self.dims)
        for turn, next_bases in zip(circuit.turns, _next_bases(circuit.turns), strict=True):
            self._add(turn, next_bases)
        for axis in range(len(self.dims)):
            self._change_basis(axis, "Z")

    def _add(self, turn: Turn, next_bases: tuple[str, ...]) -> None:
        if turn.reflects and len(turn.targets) == 2 and not turn.controls:  # a SWAP
            first, second = turn.targets
            self.outputs[first], self.outputs[second] = self.outputs[second], self.outputs[first]
            self._bases[first], self._bases[second] = self._bases[second], self._bases[first]
            return
        for axis, basis in _needed_bases(turn).items():
            self._change_basis(axis, basis)
        condition, holds = self._condition(turn.controls)
        is_fixed = turn.angle.keys() <= {ONE}
        entries, is_diagonal = _turn_entries(
            turn.planes,
            turn.reflects,
            turn.angle.get(ONE, 0.0) if is_fixed else None,
            tuple(self.dims[axis] for axis in turn.targets),
            (tuple(self._bases[axis] for axis in turn.targets), next_bases),
            holds,
        )
        indices = [self.outputs[axis] for axis in turn.targets]
        if not is_diagonal:
            indices[:0] = map(self._continued, turn.targets, next_bases)
        self.factors.append(Factor(entries, (*condition, *indices), {} if is_fixed else turn.angle))

    def _condition(
        self, controls: Sequence[tuple[int, tuple[int, ...]]]
    ) -> tuple[tuple[int, ...], int | None]:
        """Return an index of size 2, if any is needed, and its value where all controls hold."""
        if len(controls) == 1 and self.dims[controls[0][0]] == 2 and len(controls[0][1]) == 1:
            return (self.outputs[controls[0][0]],), controls[0][1][0]
        flag: tuple[int, ...] = ()
        for axis, allowed in sorted(controls):
            entries = _flag_entries(self.dims[axis], allowed, bool(flag))
            indices = *flag, self.outputs[axis], self._new_index(2)
            self.factors.append(Factor(entries, indices, {}))
            flag = indices[-1:]
        return flag, 1 if flag else None

    def _change_basis(self, axis: int, basis: str) -> None:
        if (before := self._bases[axis]) != basis:
            old, entries = self.outputs[axis], _basis_entries(before, basis)
            self.factors.append(Factor(entries, (self._continued(axis, basis), old), {}))

    def _continued(self, axis: int, basis: str) -> int:
        self.outputs[axis], self._bases[axis] = self._new_index(self.dims[axis]), basis
        return self.outputs[axis]

    def _new_index(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1


_START = Entries.of(np.array([[1.0, 0, 0]]))


def _needed_bases(turn: Turn) -> dict[int, str]:
    """Return the bases in which a gate on several axes shares their indices."""
    needed = {axis: "Z" for axis, _ in turn.controls}
    if turn.bases and (len(turn.targets) > 1 or (needed and turn.bases == "Z")):
        needed |= dict(zip(turn.targets, map(str, turn.bases), strict=True))
    return needed


def _next_bases(turns: Sequence[Turn]) -> list[tuple[str, ...]]:
    """Return the basis that each turn's targets are next needed in, which saves a change."""
    coming: dict[int, str] = {}
    found = []
    for turn in reversed(turns):
        found.append(tuple(coming.get(axis, "Z") for axis in turn.targets))
        coming |= _needed_bases(turn)
    return found[::-1]


def _basis(names: Sequence[str], dims: Sequence[int]) -> np.ndarray:
    vectors = np.ones((1, 1))
    for name, size in zip(names, dims, strict=True):
        vectors = np.kron(vectors, _EIGENVECTORS.get(name, np.eye(size)))
    return vectors


@lru_cache(maxsize=16)
def _basis_entries(before: str, after: str) -> Entries:
    change = _basis(after, [2]).conj().T @ _basis(before, [2])
    return Entries.of(change[..., None] * [1, 0, 0])


@lru_cache(maxsize=256)
def _flag_entries(size: int, allowed: tuple[int, ...], follows: bool) -> Entries:
    holds = np.isin(range(size), allowed)
    flags = np.array([np.zeros_like(holds), holds]) if follows else holds
    return Entries.of(np.stack([~flags, flags], axis=-1)[..., None] * [1.0, 0, 0])


@lru_cache(maxsize=4096)
def _turn_entries(
    planes: tuple[Plane, ...],
    reflects: bool,
    fixed: float | None,
    dims: tuple[int, ...],
    bases: tuple[tuple[str, ...], tuple[str, ...]],
    holds: int | None,
) -> tuple[Entries, bool]:
    """Return a turn's entries, and whether it is diagonal in the first of `bases`.

    The places are (condition, targets) if so. Otherwise they are (condition, targets after,
    targets before), and it leaves its targets in the second of `bases`.
    """
    size = int(np.prod(dims))
    rate, signs = np.zeros((2, size, 2, size)), np.ones(size)
    for (part, *first), (other, *second) in planes:
        i, j = np.ravel_multi_index(first, dims), np.ravel_multi_index(second, dims)
        rate[other, j, part, i], rate[part, i, other, j] = 1, -1
        signs[j] = -1 if reflects else 1
    sine = rate[0, :, 0] + 1j * rate[1, :, 0]
    cosine, idle = np.diag(sine.any(axis=0) * 1.0), np.eye(size)
    terms = np.array([idle - cosine, cosine, sine]) * signs
    if fixed is not None:
        terms[0] += np.cos(fixed / 2) * terms[1] + np.sin(fixed / 2) * terms[2]
        terms[1:] = 0
    if holds is not None:
        terms = np.array([terms, [idle, 0 * idle, 0 * idle]])[:: -1 if holds else 1]
    within = terms
    if changes := {*bases[0], *bases[1]} != {"Z"}:
        before, after = (_basis(names, dims) for names in bases)
        within = before.conj().T @ terms @ before
    if is_diagonal := bool(np.abs(within * (1 - idle)).max() < _ROUNDING):
        terms = within.diagonal(axis1=-2, axis2=-1)
    elif changes:
        terms = after.conj().T @ terms @ before
    terms = np.moveaxis(terms, int(holds is not None), -1)
    shape = (2,) * (holds is not None) + dims * (2 - is_diagonal)
    return Entries.of(terms.reshape(*shape, 3)), is_diagonal


class Line(NamedTuple):
    """A network along sites, of which site t holds the axis `order[t]`.

    Factor f belongs to site `sites[f]`. Index i reaches from site `firsts[i]` to `lasts[i]`.
    `bits[t]` is the binary logarithm of the bond dimension between sites t and t + 1.
    """

    order: np.ndarray
    sites: np.ndarray
    firsts: np.ndarray
    lasts: np.ndarray
    bits: np.ndarray


def best_line(network: Network, circuit: Turns) -> Line:
    """Cut the network in the axes' own order, or in a better one that keeps partners close."""
    count = len(circuit.dims)
    pairs = {(axis, turn.targets[-1]) for turn in circuit.turns for axis in _needed_bases(turn)}
    pairs |= {(turn.targets[0], turn.targets[-1]) for turn in circuit.turns}
    orders = [np.arange(count)]
    if any(abs(first - second) > 1 for first, second in pairs):
        ends = np.transpose([pair for pair in sorted(pairs) if pair[0] != pair[1]])
        graph = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(count, count))
        orders.append(reverse_cuthill_mckee(graph).astype(int))
    lines = (_cut(network, order) for order in orders)
    return min(lines, key=lambda line: np.logaddexp2.reduce(2 * line.bits))


def _cut(network: Network, order: np.ndarray) -> Line:
    """Halve each factor's range of sites by a minimum cut, until one site is left.

    Minimum cuts nest, so each cut is as small as it could be on its own.
    """
    count, held = len(network.factors), [factor.indices for factor in network.factors]
    held += [(network.outputs[axis],) for axis in order]  # a node that stays at each site
    nodes = np.repeat(np.arange(len(held)), [len(own) for own in held])
    indices, bits = np.concatenate(held), np.log2(network.sizes)
    low = np.append(np.zeros(count, int), np.arange(len(order)))
    high = np.append(np.full(count, len(order) - 1), np.arange(len(order)))
    while True:
        firsts, lasts = np.full(len(bits), len(order)), np.zeros(len(bits), int)
        np.minimum.at(firsts, indices, high[nodes])
        np.maximum.at(lasts, indices, low[nodes])
        if not (free := low < high).any():
            break
        middle, pins = (low + high) // 2, free[nodes]
        # An index is cut anew in each range that it has a factor in.
        keys, links = np.unique(
            indices[pins] * len(order) + middle[nodes[pins]], return_inverse=True
        )
        own, cuts = np.divmod(keys, len(order))
        tied = firsts[own] <= cuts, lasts[own] > cuts
        left = _left_of_minimum_cut(len(held), nodes[pins], links, bits[own], *tied)
        low, high = np.where(free & ~left, middle + 1, low), np.where(free & left, middle, high)
    steps = np.bincount(firsts, bits, len(order)) - np.bincount(lasts, bits, len(order))
    return Line(order, low[:count], firsts, lasts, steps.cumsum()[:-1].round(9))


def _left_of_minimum_cut(
    count: int,
    nodes: np.ndarray,
    links: np.ndarray,
    prices: np.ndarray,
    tied_left: np.ndarray,
    tied_right: np.ndarray,
) -> np.ndarray:
    """Split `count` nodes, where `nodes[k]` is on `links[k]` and a link costs once if it is cut."""
    entries = count + np.arange(len(prices))
    exits, source = entries + len(prices), count + 2 * len(prices)
    edges = [
        (entries, exits, np.ceil(prices * _STEPS_PER_BIT)),
        (nodes, entries[links], _UNCUTTABLE),
        (exits[links], nodes, _UNCUTTABLE),
        (source, entries[tied_left], _UNCUTTABLE),
        (exits[tied_right], source + 1, _UNCUTTABLE),
    ]
    tails, heads, room = np.hstack([np.broadcast_arrays(*own) for own in edges]).astype(np.int32)
    graph = sparse.csr_array((room, (tails, heads)), shape=(source + 2,) * 2)
    unused = graph > maximum_flow(graph, source, source + 1).flow
    return np.isin(np.arange(count), breadth_first_order(unused, source)[0])
