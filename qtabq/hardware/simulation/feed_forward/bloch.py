"""Compiled loops that carry one qubit's Bloch vector through a stage of conditioned rotations.

Shots are packed 64 to a word. A map is a 4 x 4 Pauli transfer matrix, which acts on (1, x, y, z).
`met[i]` marks the shots on which rotation i acts, and `gates[i]` is its map. The first `tests`
rotations each take a time slot, and `waits[k]` is the map of k slots in which nothing acts.
"""

import numpy as np

from qtabq.engines.intrinsics import ONE, lowest_bit
from qtabq.jit import compiled, subroutine

Vector = tuple[float, float, float]


@compiled
def conditions_met(bits: np.ndarray, controls: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return (conditions, words). Condition i is `controls[ends[i]:ends[i + 1]]`: (bit, value)."""
    met = np.full((len(ends) - 1, bits.shape[1]), ~np.uint64(0))
    for i in range(len(met)):
        for bit, value in controls[ends[i] : ends[i + 1]]:
            flip = np.uint64(value - 1)
            for w in range(bits.shape[1]):
                met[i, w] &= bits[bit, w] ^ flip
    return met


@subroutine(fastmath=True)
def _apply(maps: np.ndarray, i: int, v: Vector) -> Vector:
    return (
        maps[i, 1, 0] + maps[i, 1, 1] * v[0] + maps[i, 1, 2] * v[1] + maps[i, 1, 3] * v[2],
        maps[i, 2, 0] + maps[i, 2, 1] * v[0] + maps[i, 2, 2] * v[1] + maps[i, 2, 3] * v[2],
        maps[i, 3, 0] + maps[i, 3, 1] * v[0] + maps[i, 3, 2] * v[1] + maps[i, 3, 3] * v[2],
    )


@subroutine(fastmath=True)
def _pull_back(maps: np.ndarray, i: int, v: Vector) -> Vector:
    return (
        maps[i, 1, 1] * v[0] + maps[i, 2, 1] * v[1] + maps[i, 3, 1] * v[2],
        maps[i, 1, 2] * v[0] + maps[i, 2, 2] * v[1] + maps[i, 3, 2] * v[2],
        maps[i, 1, 3] * v[0] + maps[i, 2, 3] * v[1] + maps[i, 3, 3] * v[2],
    )


@compiled(fastmath=True)
def chances_of_one(
    met: np.ndarray,
    gates: np.ndarray,
    waits: np.ndarray,
    tests: int,
    start: np.ndarray,
    readout: np.ndarray,
) -> np.ndarray:
    """Return each shot's chance to read 1, which is `readout` times its last vector."""
    chances, state, slot = np.empty(64 * met.shape[1]), np.empty((64, 3)), np.empty(64, np.int64)
    for w in range(met.shape[1]):
        for k in range(64):
            state[k, 0], state[k, 1], state[k, 2], slot[k] = start[1], start[2], start[3], 0
        for i in range(len(met)):
            shots = met[i, w]
            while shots:
                lane = lowest_bit(shots)
                v = state[lane, 0], state[lane, 1], state[lane, 2]
                v = _apply(gates, i, _apply(waits, min(i, tests) - slot[lane], v))
                state[lane, 0], state[lane, 1], state[lane, 2] = v
                slot[lane] = min(i + 1, tests)
                shots &= shots - ONE
        for k in range(64):
            x, y, z = _apply(waits, tests - slot[k], (state[k, 0], state[k, 1], state[k, 2]))
            chances[64 * w + k] = readout[0] + readout[1] * x + readout[2] * y + readout[3] * z
    return chances


@compiled(fastmath=True)
def newton_terms(
    met: np.ndarray,
    gates: np.ndarray,
    slopes: np.ndarray,
    waits: np.ndarray,
    tests: int,
    start: np.ndarray,
    readout: np.ndarray,
    pull: np.ndarray,
    weight: np.ndarray,
    bend: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums over shots of `pull` J, and of `weight` J J' + `bend` (lower triangle).

    J is the gradient of a shot's chance in the angles, and `slopes` are the gates' derivatives.
    """
    size = len(met)
    gradient, curvature = np.zeros(size), np.zeros((size, size))
    acting, count = np.empty((64, size), np.int64), np.empty(64, np.int64)
    moved, jacobian, waited = np.empty((size, 3)), np.empty(size), np.empty(size, np.int64)
    for w in range(met.shape[1]):
        count[:] = 0
        for i in range(size):
            shots = met[i, w]
            while shots:
                lane = lowest_bit(shots)
                acting[lane, count[lane]] = i
                count[lane] += 1
                shots &= shots - ONE
        for k in range(64):
            shot, own = 64 * w + k, acting[k, : count[k]]
            v, slot = (start[1], start[2], start[3]), 0
            for n, i in enumerate(own):
                waited[n], slot = min(i, tests) - slot, min(i + 1, tests)
                v = _apply(waits, waited[n], v)
                moved[n, 0], moved[n, 1], moved[n, 2] = _apply(slopes, i, v)
                v = _apply(gates, i, v)
            v = _pull_back(waits, tests - slot, (readout[1], readout[2], readout[3]))
            for n in range(len(own) - 1, -1, -1):
                jacobian[n] = v[0] * moved[n, 0] + v[1] * moved[n, 1] + v[2] * moved[n, 2]
                v = _pull_back(waits, waited[n], _pull_back(gates, own[n], v))
            for n, i in enumerate(own):
                gradient[i] += pull[shot] * jacobian[n]
                for m in range(n + 1):
                    curvature[i, own[m]] += weight[shot] * jacobian[n] * jacobian[m] + bend[shot]
    return gradient, curvature
