"""Improve a design by simulated annealing: its bits, their order, their sites and their links.

A search over a few columns forgets its start. A wide table's search has too few moves for that,
and from an arbitrary layout it ends about a tenth lower. So it starts with related bits close.
"""

import math
import sys
from random import random, seed

import numpy as np
from scipy.sparse.csgraph import depth_first_order, minimum_spanning_tree

from qtabq.hardware.compiling.embedding import embed
from qtabq.jit import compiled, subroutine
from qtabq.training.lattice.bits import Bits
from qtabq.training.lattice.objective import Workspace, circuit_key, objective
from qtabq.training.lattice.routing import (
    ENDING,
    LINKS,
    MOST_LINKS,
    MOVES,
    NONE,
    ORDER,
    RETURN,
    SITE,
    Walks,
    route,
)
from qtabq.training.lattice.sites import Lattice

_PARTNERS = 3  # as many as a qubit of a heavy-hex lattice has neighbours
_NEARBY = 3  # couplers; only a bit's strongest link starts out longer
_RIDGE = 0.05  # keeps the correlations invertible where two bits nearly agree
_CHANCE = 3.0  # standard errors of a correlation, which chance seldom reaches

_WIDEN, _NARROW, _END, _UNLINK, _RELINK, _LINK, _REORDER, _APPROACH, _JOIN, _DRIFT, _JUMP = range(
    11
)
# How often in 100 each of those is tried. These and `_USUALLY` set the speed of a search, and not
# its goal: with even chances, a wide table's search ends 8% lower.
_CHANGES = np.repeat(np.arange(11), [8, 2, 5, 7, 8, 30, 12, 15, 8, 4, 1])
_REACH = 4  # random steps, which on heavy hex end one or two couplers away
_USUALLY = 0.75  # the chance of the option that more often helps
# A quarter of all changes add more steps than this. One in 2,500 of those would be accepted.
_MOST_NEW_STEPS = 20
# In temperatures, for each coupler that a bit crosses before its first gate. That is free on the
# chip, so without a price bits stray to where routing is slow and moving them changes nothing.
_LEAD_IN_PRICE = 1.0


def first_design(
    bits: Bits, lattice: Lattice, most_qubits: int, rng: np.random.Generator
) -> np.ndarray:
    """Take up to two bits a column, in the order of a tree that spans the columns."""
    spread = np.sqrt(bits.covariance.diagonal()) + np.finfo(np.float32).eps
    correlation = bits.covariance / np.outer(spread, spread)
    firsts = np.flatnonzero(np.diff(bits.column, prepend=-1))
    strength = np.abs(correlation[np.ix_(firsts, firsts)])
    tree, root = minimum_spanning_tree(2 - strength), int(strength.sum(axis=1).argmax())
    turns = depth_first_order(tree, root, directed=False, return_predecessors=False).argsort()
    order = np.argsort(turns[bits.column], kind="stable")

    used = bits.required.copy()
    seconds = np.flatnonzero(~used & np.roll(used, 1))
    best_first = seconds[np.argsort(-strength.sum(axis=1)[bits.column[seconds]], kind="stable")]
    used[best_first[: most_qubits - used.sum()]] = True
    chosen = order[used[order]]
    pairs, weights = _strong_pairs(correlation[np.ix_(chosen, chosen)], bits.num_rows)

    design = np.full((len(order), LINKS + MOST_LINKS), NONE, np.int64)
    design[:, ORDER], design[:, ENDING] = order, RETURN
    design[chosen, SITE] = _sites(len(chosen), pairs, weights, lattice, rng)
    for earlier, later in chosen[pairs[np.argsort(-weights, kind="stable")]]:
        links = np.count_nonzero(design[later, LINKS:] != NONE)
        near = lattice.distance[design[earlier, SITE], design[later, SITE]] <= _NEARBY
        if not links or (near and links < MOST_LINKS):
            design[later, LINKS + links] = 2 * earlier + 1
    return design


def _strong_pairs(correlation: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each bit's closest partners given all other bits, and their partial correlations."""
    precision = np.linalg.inv(correlation + _RIDGE * np.eye(len(correlation)))
    partial = np.abs(precision) / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    closest = (-partial).argsort(axis=1).argsort(axis=1) <= _PARTNERS
    strong = np.triu((closest | closest.T) & (partial > _CHANCE / np.sqrt(rows)), 1)
    return np.argwhere(strong), partial[strong]


def _sites(
    count: int, pairs: np.ndarray, weights: np.ndarray, lattice: Lattice, rng: np.random.Generator
) -> np.ndarray:
    """Lay the bits out around a centre whose surroundings are compact."""
    reach = np.sort(lattice.distance)[:, :count].sum(axis=1)
    centre = rng.choice(np.flatnonzero(reach == reach.min()))
    # Half as many sites again, so that the layout can follow the shape of the links.
    ball = np.argsort(lattice.distance[centre], kind="stable")[: count * 3 // 2]
    cost = lattice.distance[np.ix_(ball, ball)].astype(float)
    return ball[embed(pairs, weights, cost, int(rng.integers(1 << 31)))[:count]]


class Annealing:
    """One search. After a `run`, `steps` and `walks` are those of its `design`."""

    def __init__(
        self,
        design: np.ndarray,
        bits: Bits,
        lattice: Lattice,
        caution: float,
        rng: np.random.Generator,
    ) -> None:
        self.design, self.bits, self.lattice, self._caution = design, bits, lattice, caution
        self.walks = Walks.empty(len(design), len(lattice.qubits))
        self._work = Workspace.empty(len(design), len(lattice.qubits))
        self._rng = np.random.default_rng(rng.integers(1 << 62))

    def run(self, temperatures: np.ndarray, most_qubits: int, most_gates: int | None) -> None:
        """Try one change at each temperature."""
        design, walks = self.design, self.walks
        most_gates = sys.maxsize if most_gates is None else most_gates
        while not _fits(route(design, self.lattice, walks), walks.steps, most_gates):
            links = design[:, LINKS:]
            links[self._rng.random(links.shape) < 0.5] = NONE
        state = design, design.copy(), walks, self.bits, self.lattice, self._work, self._caution
        _anneal(*state, temperatures, most_qubits, most_gates, int(self._rng.integers(1 << 31)))
        count = route(design, self.lattice, walks)
        objective(design, walks, count, self.bits, self.lattice, self._work, self._caution)
        self.steps, self.worst_misfit = walks.steps[:count], float(self._work.misfit.max())


@compiled(allocates=False)
def _anneal(
    design: np.ndarray,
    trial: np.ndarray,
    walks: Walks,
    bits: Bits,
    lattice: Lattice,
    work: Workspace,
    caution: float,
    temperatures: np.ndarray,
    most_qubits: int,
    most_gates: int,
    start: int,
) -> None:
    seed(start)
    steps = route(design, lattice, walks)
    value = objective(design, walks, steps, bits, lattice, work, caution)
    circuit, lead_in = circuit_key(design, walks, steps), _lead_in(design, walks, lattice)
    for temperature in temperatures:
        _copy(design, trial)
        if not _change(trial, bits, lattice, most_qubits):
            continue
        count = route(trial, lattice, walks)
        if count > steps + _MOST_NEW_STEPS or not _fits(count, walks.steps, most_gates):
            continue
        key, found = circuit_key(trial, walks, count), value
        if key != circuit:  # a third of all changes leave the circuit as it is
            found = objective(trial, walks, count, bits, lattice, work, caution)
        longer = _lead_in(trial, walks, lattice) - lead_in
        if found >= value + temperature * (math.log(1 - random()) + _LEAD_IN_PRICE * longer):
            value, steps, circuit, lead_in = found, count, key, lead_in + longer
            _copy(trial, design)


@subroutine
def _lead_in(design: np.ndarray, walks: Walks, lattice: Lattice) -> int:
    """Count the couplers between where the bits start and where they take their first gate."""
    total = 0
    for bit in range(len(design)):
        if design[bit, SITE] != NONE:
            total += lattice.distance[design[bit, SITE], walks.birthplace[bit]]
    return total


@subroutine
def _fits(count: int, steps: np.ndarray, most_gates: int) -> bool:
    gates = count
    for index in range(count):
        gates += steps[index, MOVES]
    return count != NONE and gates <= most_gates


@subroutine(forceinline=True)
def _change(design: np.ndarray, bits: Bits, lattice: Lattice, most_qubits: int) -> bool:
    """Make one random change; False if it came to nothing."""
    bit = _any(len(design))
    while design[bit, SITE] == NONE:
        bit = _any(len(design))
    kind = _CHANGES[_any(len(_CHANGES))]
    if kind in (_WIDEN, _NARROW):
        return _resize(design, bit, kind == _WIDEN, bits, lattice, most_qubits)
    if kind == _END:
        design[bit, ENDING] = (design[bit, ENDING] + 1 + _any(2)) % 3
        return True
    if kind in (_UNLINK, _RELINK):
        link = LINKS + _any(MOST_LINKS)
        for _ in range(MOST_LINKS):
            link = link if design[bit, link] != NONE else LINKS + _any(MOST_LINKS)
        old, design[bit, link] = design[bit, link], NONE
        return old != NONE and (kind == _UNLINK or _link(design, bit, old >> 1, keep=True))
    if kind == _JUMP:
        return _place(design, bit, _any(len(lattice.qubits)), lattice)
    # The other bit is one that the table relates to this one, or one that the chip has close by.
    nearby = _near(design[bit, SITE], 1 + _any(_REACH), lattice)
    other = bits.friends[bit, _any(bits.friends.shape[1])]
    if design[other, SITE] == NONE or _any(2):
        other = _bit_at(design, nearby)
    if kind == _DRIFT or other in (NONE, bit):
        return _place(design, bit, nearby, lattice)
    if kind == _REORDER:
        return _reorder(design, bit, other)
    if kind == _LINK:
        if lattice.distance[design[bit, SITE], design[other, SITE]] > 2 and _any(2):
            design[bit if _turn(design, bit) > _turn(design, other) else other, ENDING] = RETURN
        return _link(design, bit, other, keep=False)
    if kind == _JOIN:
        _link(design, bit, other, keep=True)
    return _place(design, bit, _near(design[other, SITE], _any(2), lattice), lattice)


@subroutine(forceinline=True)
def _resize(
    design: np.ndarray, bit: int, widen: bool, bits: Bits, lattice: Lattice, most_qubits: int
) -> bool:
    """Give a column its next bit, with a few links, or take its last one away."""
    used, last = 0, bit
    for other in range(len(design)):
        if design[other, SITE] != NONE:
            used += 1
            last = other if bits.column[other] == bits.column[bit] else last
    if not widen:
        if bits.required[last]:
            return False
        design[last, SITE] = NONE
        for other in range(len(design)):
            for link in range(LINKS, LINKS + MOST_LINKS):
                if other == last or design[other, link] >> 1 == last:
                    design[other, link] = NONE
        return True
    new = last + 1
    if used >= most_qubits or new == len(design) or bits.column[new] != bits.column[bit]:
        return False
    friend = bits.friends[new, _any(bits.friends.shape[1])]
    friend = bit if design[friend, SITE] == NONE else friend
    beside = design[bit if random() < _USUALLY else friend, SITE]
    _place(design, new, _near(beside, 1, lattice), lattice)
    _reorder(design, new, bit if _any(2) else _any(len(design)))
    for other in range(new):
        if bits.column[other] == bits.column[new] and random() < _USUALLY:
            _link(design, new, other, keep=True)
    _link(design, new, friend, keep=True)
    return True


@subroutine
def _link(design: np.ndarray, bit: int, other: int, keep: bool) -> bool:
    """Let the earlier of two bits control the later. Unless `keep`, it may replace a link."""
    if _turn(design, bit) < _turn(design, other):
        bit, other = other, bit
    slot = _any(MOST_LINKS)
    for link in range(LINKS, LINKS + MOST_LINKS):
        if design[bit, link] >> 1 == other:
            design[bit, link] = NONE
    for _ in range(MOST_LINKS if keep else 0):
        slot = slot if design[bit, LINKS + slot] == NONE else (slot + 1) % MOST_LINKS
    design[bit, LINKS + slot] = 2 * other + (random() < _USUALLY)
    return True


@subroutine
def _reorder(design: np.ndarray, bit: int, other: int) -> bool:
    """Move a bit's turn just past another's, and reverse the links that it overtakes."""
    turn, goal = _turn(design, bit), _turn(design, other)
    while turn != goal:
        step = 1 if goal > turn else -1
        passed = design[turn + step, ORDER]
        design[turn, ORDER], design[turn + step, ORDER] = passed, bit
        turn += step
        earlier, later = (passed, bit) if step > 0 else (bit, passed)
        for link in range(LINKS, LINKS + MOST_LINKS):
            if design[earlier, link] >> 1 == later:
                design[earlier, link] = NONE
                _link(design, later, earlier, keep=True)
    return True


@subroutine(forceinline=True)
def _place(design: np.ndarray, bit: int, site: int, lattice: Lattice) -> bool:
    """Start a bit at `site`. Its occupant swaps with it, or pushes others towards a free site."""
    old, occupant = design[bit, SITE], _bit_at(design, site)
    if old == site:
        return False
    design[bit, SITE], free = NONE, old
    if occupant != NONE and (old == NONE or _any(2)):
        free = site
        while _bit_at(design, free) != NONE:
            free = _near(free, 1, lattice)
        while lattice.distance[site, free] > 1:
            nearer = lattice.toward[free, site]
            pushed = _bit_at(design, nearer)
            if pushed != NONE:
                design[pushed, SITE] = free
            free = nearer
    if occupant != NONE:
        design[occupant, SITE] = free
    design[bit, SITE] = site
    return True


@subroutine(forceinline=True)
def _near(site: int, steps: int, lattice: Lattice) -> int:
    """Return the end of a random walk."""
    for _ in range(steps):
        site = lattice.neighbours[site, _any(lattice.neighbours.shape[1])]
    return site


@subroutine
def _bit_at(design: np.ndarray, site: int) -> int:
    for bit in range(len(design)):
        if design[bit, SITE] == site:
            return bit
    return NONE


@subroutine
def _turn(design: np.ndarray, bit: int) -> int:
    turn = 0
    while design[turn, ORDER] != bit:
        turn += 1
    return turn


@subroutine
def _copy(source: np.ndarray, destination: np.ndarray) -> None:
    for bit in range(len(source)):
        for field in range(LINKS + MOST_LINKS):
            destination[bit, field] = source[bit, field]


@subroutine
def _any(count: int) -> int:
    return int(random() * count)
