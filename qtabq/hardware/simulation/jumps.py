"""The compiled loops of the trajectories: draw each shot's jump, and apply it.

`states` has one state vector in each row, shared by all shots that have made the same jumps. A
block's quantum inputs are the bits `low` and `high` of an amplitude's index (`NO_BIT` if absent),
and `offsets` lists their patterns. It is a tuple, so that its loops are unrolled.
"""

import numpy as np

from qtabq.jit import compiled

NO_BIT = 62

_compiled = compiled(error_model="numpy", fastmath=True)


@_compiled
def _spread(index: int, low: int, high: int) -> np.uint64:
    """Insert a zero at bit `low`, and then at bit `high`."""
    index += index >> low << low
    return np.uint64(index + (index >> high << high))


@_compiled
def draw_jumps(
    states: np.ndarray,
    owner: np.ndarray,
    offsets: tuple[np.uint64, ...],
    low: int,
    high: int,
    effects: np.ndarray,
    outputs: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    stride: int,
    uniform: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each shot's jump and its chance, and overwrite the classical inputs with outputs.

    `first` and `second` hold the two classical inputs, and 0 for a quantum one. Row
    `stride * first + second` of `effects` has the real and imaginary parts of each jump's K†K.
    """
    d, choices = len(offsets), effects.shape[1]
    reduced = np.empty((len(states), 2 * d * d))
    for state in range(len(states)):
        for i in range(d):
            for j in range(i + 1):
                total = 0j
                for rest in range(states.shape[1] // d):
                    base = _spread(rest, low, high)
                    total += (
                        states[state, base + offsets[i]]
                        * states[state, base + offsets[j]].conjugate()
                    )
                here, there = 2 * (i * d + j), 2 * (j * d + i)
                reduced[state, there], reduced[state, there + 1] = total.real, -total.imag
                reduced[state, here], reduced[state, here + 1] = total.real, total.imag
    jumps, chances = np.empty(len(owner), np.uint32), np.empty(len(owner))
    for shot in range(len(owner)):
        state, value, left = (
            owner[shot],
            np.uint64(stride * first[shot] + second[shot]),
            uniform[shot],
        )
        jump, chance = 0, 1.0
        for candidate in range(choices):
            weight = 0.0
            for i in range(2 * d * d):
                weight += effects[value, candidate, i] * reduced[state, i]
            if weight > 0:  # if rounding leaves something over, the last possible jump gets it
                jump, chance, left = candidate, weight, left - weight
                if left < 0:
                    break
        output = outputs[value, np.uint64(jump)]
        first[shot], second[shot] = output >> 1, output & 1
        jumps[shot], chances[shot] = np.int64(value) * choices + jump, chance
    return jumps, chances


@_compiled
def branch(owner: np.ndarray, count: int, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct pairs of owner and label. Return each shot's, and a shot for each."""
    newest, older = np.full(count, -1, np.int32), np.empty(len(owner), np.int32)
    new_owner, examples, made = np.empty_like(owner), np.empty_like(owner), 0
    for shot in range(len(owner)):
        child = newest[owner[shot]]
        while child >= 0 and label[examples[np.uint32(child)]] != label[shot]:
            child = older[np.uint32(child)]
        if child < 0:
            child, made = made, made + 1
            examples[child], older[child], newest[owner[shot]] = shot, newest[owner[shot]], child
        new_owner[shot] = child
    return new_owner, examples[:made]


@_compiled
def apply_jumps(
    states: np.ndarray,
    owner: np.ndarray,
    offsets: tuple[np.uint64, ...],
    low: int,
    high: int,
    operators: np.ndarray,
    jumps: np.ndarray,
    chances: np.ndarray,
    shots: np.ndarray,
) -> np.ndarray:
    """Return the normalised states of `shots`, with the quantum outputs as the highest bits."""
    rests = states.shape[1] // len(offsets)
    after = np.empty((len(shots), operators.shape[1], rests), np.complex128)
    for child in range(len(shots)):
        shot = shots[child]
        state, jump, scale = owner[shot], jumps[shot], 1 / np.sqrt(chances[shot])
        for output in range(operators.shape[1]):
            for rest in range(rests):
                base, total = _spread(rest, low, high), 0j
                for i in range(len(offsets)):
                    total += operators[jump, output, i] * states[state, base + offsets[i]]
                after[child, output, rest] = complex(total.real * scale, total.imag * scale)
    return after.reshape(len(shots), -1)
