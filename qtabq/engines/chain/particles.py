"""A discrete particle filter over a chain's splits, after Fearnhead and Clifford (2003).

A particle is one way to draw the qubits that the evidence leaves free, with a weight. A free split
branches each particle in two, and a fixed one multiplies its weight by the chance of that outcome.
While all branches fit, this is exact enumeration. After that, heavy branches are kept and light
ones are drawn by weight. Particles are the lanes of words, as the shots in `sampling` are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qtabq.engines.chain.sampling import (
    Scratch,
    amplitudes,
    first_lanes,
    read_values,
    toss,
    uniform,
)
from qtabq.engines.chain.splits import NO_SOURCE, Splits
from qtabq.engines.draws import ZERO, RowEvidence
from qtabq.engines.intrinsics import ONE
from qtabq.jit import compiled, subroutine

FREE, UNREACHED = -1, -2
"""The outcome of a split, or the value of a qubit, that the evidence does not fix as 0 or 1."""


class Wiring(NamedTuple):
    """Where a chain's qubits belong, and when they change.

    `layout` has each register's (first qubit, size, one-hot), and `homes` each qubit's register.
    `filled_by` is the split that can set a qubit, and `final_after` the last that touches it; both
    are -1 where there is none.
    """

    layout: np.ndarray
    homes: np.ndarray
    filled_by: np.ndarray
    final_after: np.ndarray

    @classmethod
    def of(cls, splits: Splits, layout: np.ndarray, homes: Sequence[int]) -> "Wiring":
        filled_by, steps = np.full(len(homes), -1), np.arange(len(splits.targets))
        filled_by[splits.targets] = steps
        final_after, givens = filled_by.copy(), splits.sources != NO_SOURCE
        np.maximum.at(final_after, splits.sources[givens], steps[givens])
        return cls(layout, np.array(homes, np.int64), filled_by, final_after)

    def unreachable(self, register: int, values: np.ndarray) -> np.ndarray:
        """Say which of a register's values need a qubit that no split sets."""
        first, size, one_hot = self.layout[register]
        stuck = np.flatnonzero(self.filled_by[first : first + size] < 0)
        if one_hot:
            return np.isin(values, stuck[stuck > 0])
        return values & (1 << size - 1 - stuck).sum() > 0


@subroutine(allocates=True)
def fixed_outcomes(
    splits: Splits, wiring: Wiring, evidence: RowEvidence, group: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each qubit's value and each split's outcome, where all allowed values agree on it."""
    qubits, outcomes = (
        np.empty(len(wiring.homes), np.int64),
        np.empty(len(splits.targets), np.int64),
    )
    qubits[:] = outcomes[:] = FREE
    for register, condition in enumerate(evidence.which[group]):
        if condition < 0:
            continue
        first, size, one_hot = _place(wiring, register)
        allowed = evidence.values[evidence.ends[condition] : evidence.ends[condition + 1]]
        if not one_hot:
            differing = 0
            for value in allowed:
                differing |= value ^ allowed[0]
            for k in range(size):
                if not differing >> (size - 1 - k) & 1:
                    qubits[first + k] = allowed[0] >> (size - 1 - k) & 1
                    if wiring.filled_by[first + k] >= 0:
                        outcomes[wiring.filled_by[first + k]] = qubits[first + k]
        elif len(allowed) == 1:
            for qubit in range(first, first + size):
                qubits[qubit] = qubit == first + allowed[0]
            at = first + allowed[0]  # follow the single 1 back to where it started
            for s in range(len(outcomes) - 1, -1, -1):
                if splits.targets[s] == at:
                    outcomes[s], at = 1, splits.sources[s]
                elif wiring.homes[splits.targets[s]] == register:
                    outcomes[s] = 0 if splits.sources[s] == at else UNREACHED
    return qubits, outcomes


@subroutine(allocates=True)
def plan_run(
    splits: Splits, wiring: Wiring, conditions: np.ndarray, qubits: np.ndarray, outcomes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pruned splits that matter to the evidence, in order, and then the rest.

    A split with a fixed outcome only weighs particles. It comes as soon as its controls are drawn,
    so that no particle is spent on a value that it rules out.
    """
    count = len(outcomes)
    needed, times = np.zeros(len(qubits), np.bool_), np.empty(count, np.int64)
    starts = np.zeros(2 * count + 4, np.int64)
    for s in range(count - 1, -1, -1):
        target, ready = splits.targets[s], -1
        if outcomes[s] != UNREACHED and (needed[target] or conditions[wiring.homes[target]] >= 0):
            for at in range(splits.node_ends[s] + 1, splits.node_ends[s + 1]):
                qubit = np.int64(splits.nodes[at, 1] >> 1)
                ready = max(ready, wiring.final_after[qubit])
                if not needed[qubit]:
                    _need(wiring, needed, qubit)
            times[s] = 2 * s + 1 if outcomes[s] == FREE else 2 * ready + 2
        else:
            times[s] = 2 * count + 1 + (outcomes[s] == UNREACHED)
        starts[times[s] + 1] += 1
    for time in range(1, len(starts)):  # a counting sort, as NumPy's take seconds to compile
        starts[time] += starts[time - 1]
    order, taken, later = np.empty(count, np.int64), starts[-3], starts[-2]
    for s in range(count):
        order[starts[times[s]]] = s
        starts[times[s]] += 1
    return order[:taken], order[taken:later]


@subroutine(allocates=True)
def _pruned(splits: Splits, qubits: np.ndarray, outcomes: np.ndarray) -> Splits:
    """Drop the controls that are known to hold, and the rotations with one that must fail."""
    nodes, leaves = np.empty_like(splits.nodes), np.empty_like(splits.leaves)
    node_ends, leaf_ends = np.empty_like(splits.node_ends), np.empty_like(splits.leaf_ends)
    fails, frees = np.empty(2 * len(qubits), np.bool_), np.empty(2 * len(qubits), np.bool_)
    for control in range(len(fails)):
        fails[control] = qubits[control >> 1] == 1 - (control & 1)
        frees[control] = qubits[control >> 1] == FREE
    # A node's new number, or -1 if it fails.
    numbers, node_ends[0], leaf_ends[0] = np.empty(len(nodes), np.int32), 0, 0
    for s in range(len(outcomes)):
        old, new = (
            splits.nodes[splits.node_ends[s] : splits.node_ends[s + 1]],
            nodes[node_ends[s] :],
        )
        numbers[0], count, kept = 0, 1, leaf_ends[s]
        for at in range(1, len(old)):
            parent, control = numbers[old[at, 0]], old[at, 1]
            new[np.uint64(count), 0], new[np.uint64(count), 1] = parent, control
            failed, free = (parent < 0) | fails[control], frees[control]
            numbers[np.uint64(at)] = (parent + free * (count - parent)) | -np.int64(failed)
            count += free & ~failed
        for at in range(splits.leaf_ends[s], splits.leaf_ends[s + 1]):
            node = numbers[splits.leaves[at, 0]]
            leaves[kept, 0], leaves[kept, 1] = node, splits.leaves[at, 1]
            kept += node >= 0
        node_ends[s + 1], leaf_ends[s + 1] = node_ends[s] + count, kept
    return Splits(splits.sources, splits.targets, node_ends, nodes, leaf_ends, leaves)


@subroutine
def _need(wiring: Wiring, needed: np.ndarray, qubit: int) -> None:
    """A qubit of a one-hot register depends on every earlier split of that register."""
    first, size, one_hot = _place(wiring, wiring.homes[qubit])
    for other in range(first, first + size):
        needed[other] = needed[other] or one_hot == 1 or other == qubit


@subroutine(fastmath={"reassoc"})
def tally_branches(stay: np.ndarray, move: np.ndarray, count: int) -> tuple[float, float, int]:
    """Return the total weight, the effective number of particles, and the branches left."""
    total, squares, branches = 0.0, 0.0, 0
    for i in range(count):
        total += stay[i] + move[i]
        squares += (stay[i] + move[i]) ** 2
        branches += (stay[i] > 0) + (move[i] > 0)
    return total, total**2 / squares if squares else 0.0, branches


@subroutine
def resample(
    stay: np.ndarray,
    move: np.ndarray,
    count: int,
    total: float,
    room: int,
    even: bool,
    seed: np.uint64,
) -> None:
    """Drop branches at random until they fit, so that each keeps its expected weight.

    While the weights are nearly `even`, each particle just takes one of its branches.
    """
    if even:
        for i in range(count):
            weight = stay[i] + move[i]
            moved = weight if uniform(seed + np.uint64(i)) * weight < move[i] else 0.0
            stay[i], move[i] = weight - moved, moved
        return
    # Branches of this weight or more are all kept. Each pass lowers it and fills more of the room.
    unit = total / (room - 1)
    for _ in range(3):
        light, left = 0.0, room - 1
        for i in range(count):
            light += (stay[i] < unit) * stay[i] + (move[i] < unit) * move[i]
            left -= (stay[i] >= unit) + (move[i] >= unit)
        if not light or not left:
            break
        unit = light / left
    due = uniform(seed + np.uint64(room)) * unit
    for i in range(count):
        staying, moving = (stay[i] < unit) * stay[i], (move[i] < unit) * move[i]
        light = staying + moving
        stay[i], move[i], due = stay[i] - staying, move[i] - moving, due - light
        if due < -unit:
            stay[i], move[i] = 2 * unit * staying / light, 2 * unit * moving / light
            due += 2 * unit
        elif due < 0:
            due += unit
            if uniform(seed + np.uint64(i)) * light < moving:
                move[i] = unit
            else:
                stay[i] = unit


_FEW_SPLITS = 11  # are enumerated whatever the room, so that one missing column is always exact


@compiled
def run_filter(
    splits: Splits,
    wiring: Wiring,
    angles: np.ndarray,
    scratch: Scratch,
    evidence: RowEvidence,
    group: int,
    room: int,
    floor: float,
    seed: np.uint64,
    out: np.ndarray,
) -> tuple[bool, bool]:
    """Fill `out` with rows drawn from at most `room` particles, a multiple of 64.

    Returns whether any particle was left, and whether none was ever dropped. A chance under `ZERO`
    counts as `floor`.
    """
    conditions = evidence.which[group]
    qubits, outcomes = fixed_outcomes(splits, wiring, evidence, group)
    splits = _pruned(splits, qubits, outcomes)
    order, later = plan_run(splits, wiring, conditions, qubits, outcomes)
    free = 0
    for s in order:
        free += outcomes[s] == FREE
    if free <= _FEW_SPLITS:
        room = max(room, 1 << free)
    words = np.zeros((room // 64, len(qubits)), np.uint64)
    for qubit, value in enumerate(qubits):
        first, _, one_hot = _place(wiring, wiring.homes[qubit])
        if value == 1 or (value == FREE and one_hot and qubit == first):
            for word in words:
                word[qubit] = ~np.uint64(0)
    weights, stay, move = np.zeros(room), np.zeros(room), np.zeros(room)
    weights[0], total, count, exact = 1.0, 1.0, 1, True
    for s in order:
        source, outcome = splits.sources[s], outcomes[s]
        for w in range(-(-count // 64)):
            rows = first_lanes(count - 64 * w)
            if outcome == FREE and source != NO_SOURCE:
                rows &= words[w, source]
            own = slice(64 * w, 64 * w + 64)
            amplitudes(splits, s, angles, words[w], rows, scratch, move[own])
            _weigh(weights[own], 1 / total, rows, floor, stay[own], move[own])
        if outcome != FREE:
            total = _keep(move if outcome else stay, count, weights)
        else:
            condition = conditions[wiring.homes[splits.targets[s]]]
            if condition >= 0:
                _apply(splits, wiring, evidence, condition, outcomes, s, words, count, stay, move)
            total, size, branches = tally_branches(stay, move, count)
            if total and not (exact and branches <= room):
                exact, seed = False, seed + np.uint64(room + 1)
                resample(stay, move, count, total, room, size > room / 2, seed)
            count = _branch(splits.targets[s], source, words, count, stay, move, weights)
        if not total:
            return False, exact
    # Pick a particle for each row, and toss the splits that the evidence does not depend on.
    shots = np.zeros((-(-len(out) // 64), len(qubits)), np.uint64)
    seeds = np.empty(len(shots), np.uint64)
    _pick(words, weights[:count], seed + np.uint64(room + 1), len(out), shots)
    for w in range(len(shots)):
        seeds[w] = seed + np.uint64(room + 1 + len(out) + 64 * w * len(splits.targets))
    toss(splits, later, angles, shots, seeds, len(out), scratch)
    values = np.zeros((len(wiring.layout), 64 * len(shots)), np.int64)
    read_values(shots, wiring.layout, values)
    for row in range(len(out)):
        for register in range(len(values)):
            out[row, register] = values[register, row]
    return True, exact


@subroutine
def _weigh(
    weights: np.ndarray,
    scale: float,
    reached: np.uint64,
    floor: float,
    stay: np.ndarray,
    move: np.ndarray,
) -> None:
    """Turn the amplitudes in `move` into the weights of a word's two branches."""
    for lane in range(64):
        chance, weight = move[lane] ** 2, weights[lane] * scale
        least = floor if reached >> np.uint64(lane) & ONE else 0.0
        stay[lane] = weight * (1 - chance if 1 - chance >= ZERO else least)
        move[lane] = weight * (chance if chance >= ZERO else least)


@subroutine(fastmath={"reassoc"})
def _keep(branch: np.ndarray, count: int, weights: np.ndarray) -> float:
    total = 0.0
    for i in range(count):
        weights[i] = branch[i]
        total += branch[i]
    return total


@subroutine(allocates=True)
def _apply(
    splits: Splits,
    wiring: Wiring,
    evidence: RowEvidence,
    condition: int,
    outcomes: np.ndarray,
    s: int,
    words: np.ndarray,
    count: int,
    stay: np.ndarray,
    move: np.ndarray,
) -> None:
    """Cut the branches that lead to no allowed value. A register's last split weighs the rest."""
    target = splits.targets[s]
    first, size, one_hot = _place(wiring, wiring.homes[target])
    drawn, last = 0, True  # the bits of a binary register that are set by now
    for k in range(size):
        step = wiring.filled_by[first + k]
        if step > s and outcomes[step] == FREE:
            last = False
        elif not one_hot:
            drawn |= 1 << (size - 1 - k)
    states = size if one_hot else 1 << size
    chances = np.zeros(states)
    for option in range(evidence.ends[condition], evidence.ends[condition + 1]):
        value = evidence.values[option]
        if one_hot:
            while wiring.filled_by[first + value] > s:
                value = splits.sources[wiring.filled_by[first + value]] - first
        else:
            value &= drawn
        chances[value] = evidence.chances[option] if last else 1.0
    bit = 0 if one_hot else 1 << (first + size - 1 - target)
    for i in range(count):
        word, lane, now = words[i >> 6], np.uint64(i & 63), 0
        for k in range(size):
            if word[first + k] >> lane & ONE:
                now += k if one_hot else 1 << (size - 1 - k)
        stay[i] *= chances[now]
        moved = target - first if one_hot else now | bit
        move[i] *= chances[moved]


@subroutine
def _branch(
    target: int,
    source: int,
    words: np.ndarray,
    count: int,
    stay: np.ndarray,
    move: np.ndarray,
    weights: np.ndarray,
) -> int:
    """Make each branch a particle, and return how many lanes are in use."""
    used, spare = count, 0
    for i in range(count):
        if stay[i] and move[i]:
            while spare < count and (stay[spare] or move[spare]):
                spare += 1
            _copy_lane(words, i, words, spare)
            stay[spare], move[spare], move[i] = 0.0, move[i], 0.0
            spare += 1
            used = max(used, spare)
    for w in range(-(-used // 64)):
        moved = np.uint64(0)
        for lane in range(min(64, used - 64 * w)):
            weights[64 * w + lane] = stay[64 * w + lane] + move[64 * w + lane]
            moved |= np.uint64(move[64 * w + lane] > 0) << np.uint64(lane)
        words[w, target] = moved
        if source != NO_SOURCE:
            words[w, source] &= ~moved
    return used


@subroutine
def _copy_lane(words: np.ndarray, i: int, into: np.ndarray, j: int) -> None:
    old, new, start, end = words[i >> 6], into[j >> 6], np.uint64(i & 63), np.uint64(j & 63)
    for qubit in range(len(old)):
        new[qubit] = new[qubit] & ~(ONE << end) | (old[qubit] >> start & ONE) << end


@subroutine
def _pick(
    words: np.ndarray, weights: np.ndarray, seed: np.uint64, rows: int, shots: np.ndarray
) -> None:
    """Copy particles into the first `rows` of `shots`, in proportion to their weights."""
    for i in range(1, len(weights)):
        weights[i] += weights[i - 1]
    for row in range(rows):
        point = (1 - uniform(seed + np.uint64(row))) * weights[-1]
        low, high = 0, len(weights) - 1
        while low < high:  # `searchsorted` takes most of a second to compile
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if weights[middle] < point else (low, middle)
        _copy_lane(words, low, shots, row)


@subroutine
def _place(wiring: Wiring, register: int) -> tuple[int, int, int]:
    """Return a register's row of the layout. Unpacking an array is slow to compile."""
    return wiring.layout[register, 0], wiring.layout[register, 1], wiring.layout[register, 2]
