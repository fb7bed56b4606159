"""A discrete particle filter over a chain's splits, after Fearnhead and Clifford (2003).

A particle is one way to draw the qubits that the evidence leaves free, with a weight. A free split
branches each particle in two, and a fixed one multiplies its weight by the chance of that outcome.
While all branches fit, this is exact enumeration. After that, heavy branches are kept and light
ones are drawn by weight. Particles are the lanes of words, as the shots in `tosses` are.
"""

import numpy as np

from qtabq.exact.bitsets import ONE
from qtabq.exact.draws import ZERO, RowEvidence
from qtabq.exact.resampling import resample, tally_branches
from qtabq.exact.schedule import FREE, Wiring, fixed_outcomes, plan_run
from qtabq.exact.splits import NO_SOURCE, Splits
from qtabq.exact.tosses import amplitudes, first_lanes, new_scratch, read_values, toss, uniform
from qtabq.jit import compiled

_FEW_SPLITS = 11  # are enumerated whatever the room, so that one missing column is always exact


@compiled
def run_filter(
    splits: Splits,
    wiring: Wiring,
    angles: np.ndarray,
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
    splits, order, later = plan_run(splits, wiring, conditions, qubits, outcomes)
    free = 0
    for s in order:
        free += outcomes[s] == FREE
    if free <= _FEW_SPLITS:
        room = max(room, 1 << free)
    words = np.zeros((room // 64, len(qubits)), np.uint64)
    for qubit, value in enumerate(qubits):
        first, _, one_hot = wiring.layout[wiring.homes[qubit]]
        if value == 1 or (value == FREE and one_hot and qubit == first):
            for word in words:
                word[qubit] = ~np.uint64(0)
    weights, stay, move = np.zeros(room), np.zeros(room), np.zeros(room)
    scratch = new_scratch(splits)
    weights[0], total, exact = 1.0, 1.0, True
    count = min(room, 1)  # with a plain 1, numba would compile each helper twice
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
    _finish(splits, wiring, angles, later, words, weights[:count], seed + np.uint64(room + 1), out)
    return True, exact


@compiled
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


@compiled(fastmath={"reassoc"})
def _keep(branch: np.ndarray, count: int, weights: np.ndarray) -> float:
    total = 0.0
    for i in range(count):
        weights[i] = branch[i]
        total += branch[i]
    return total


@compiled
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
    first, size, one_hot = wiring.layout[wiring.homes[target]]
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


@compiled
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


@compiled
def _copy_lane(words: np.ndarray, i: int, into: np.ndarray, j: int) -> None:
    old, new, start, end = words[i >> 6], into[j >> 6], np.uint64(i & 63), np.uint64(j & 63)
    for qubit in range(len(old)):
        new[qubit] = new[qubit] & ~(ONE << end) | (old[qubit] >> start & ONE) << end


@compiled
def _finish(
    splits: Splits,
    wiring: Wiring,
    angles: np.ndarray,
    later: np.ndarray,
    words: np.ndarray,
    weights: np.ndarray,
    seed: np.uint64,
    out: np.ndarray,
) -> None:
    """Pick a particle for each row, and toss the splits that the evidence does not depend on."""
    for i in range(1, len(weights)):
        weights[i] += weights[i - 1]
    shots = np.zeros((-(-len(out) // 64), words.shape[1]), np.uint64)
    for row in range(len(out)):
        point = (1 - uniform(seed + np.uint64(row))) * weights[-1]
        _copy_lane(words, np.searchsorted(weights, point), shots, row)
    seeds = np.empty(len(shots), np.uint64)
    for w in range(len(shots)):
        seeds[w] = seed + np.uint64(len(out) + 64 * w * len(splits.targets))
    toss(splits, later, angles, shots, seeds, len(out))
    values = np.zeros((len(wiring.layout), 64 * len(shots)), np.int64)
    read_values(shots, wiring.layout, values)
    for row in range(len(out)):
        for register in range(len(values)):
            out[row, register] = values[register, row]
