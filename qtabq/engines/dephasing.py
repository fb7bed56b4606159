"""A circuit without its interference, for comparison: it is measured after every gate."""

from itertools import groupby

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.engines.turns import AngleSums, Slots, circuit_turns, qubit_homes


def dephased_shots(
    ansatz: Ansatz, angles: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Return bits (n, qubits) of the Markov chain whose steps are the gates' squared amplitudes.

    Successive rotations of the same targets are one gate, whose angle depends on their controls.
    """
    dims, _, turns = circuit_turns(ansatz, cancel=False)
    sums = AngleSums.of([turn.angle for turn in turns]).at(Slots(ansatz).at(angles)[0])
    digits = np.zeros((len(dims), n), np.int32)

    def gate(index: int) -> object:
        return index if turns[index].reflects else (turns[index].targets, turns[index].planes)

    for _, run in groupby(range(len(turns)), gate):
        total = np.zeros(n)
        for index in run:
            held = [np.isin(digits[axis], allowed) for axis, allowed in turns[index].controls]
            total += sums[index] * np.all(held, axis=0)
        targets, moves = list(turns[index].targets), rng.random(n) < np.sin(total / 2) ** 2
        before, after = digits[targets].T, digits[targets].T
        for first, second in turns[index].planes:
            for old, new in (first[1:], second[1:]), (second[1:], first[1:]):
                after[moves & (before == old).all(axis=1)] = new
        digits[targets] = after.T
    axes, ones = np.transpose(qubit_homes(ansatz))
    return ones == digits[axes].T
