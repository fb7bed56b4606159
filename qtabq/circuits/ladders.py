"""Turn the star wiring's fans of Givens rotations into ladders, which need no SWAP.

Call a one-hot qubit a *leaf* if it starts as 0 and no controlled rotation involves it. If leaves
meet only each other and one *hub*, then any rotation among the leaves commutes with the rest of the
circuit, and does nothing at its start. A stretch of Givens rotations on hub and leaves is such a
rotation followed by a ladder hub -> leaf -> leaf ..., so, working back from the measurement, each
stretch keeps its ladder and hands the remainder to the stretch before it.
"""

from collections import defaultdict
from functools import partial
from itertools import pairwise

import numpy as np

from qtabq.ansatz import Ansatz, Rotation
from qtabq.gates.angles import AngleTape

Pair = tuple[int, ...]


def with_ladders(ansatz: Ansatz, tape: AngleTape) -> list[tuple[int, Rotation]]:
    """Return (slot, rotation) pairs that prepare the same state as the ansatz."""
    pinned = {span[0] for span in ansatz.spans}
    touching = defaultdict(list)
    for index, rotation in enumerate(ansatz.rotations):
        if rotation.controls:
            pinned.update(rotation.qubits)
        for register in {ansatz.register_of[qubit] for qubit in rotation.qubits}:
            touching[register].append(index)
    replaced: dict[int, list[tuple[int, Rotation]]] = {}
    for register, indices in touching.items():
        if ansatz.registers[register].one_hot:
            replaced |= _rewrite({i: ansatz.rotations[i] for i in indices}, pinned, tape)
    return [
        pair
        for index, rotation in enumerate(ansatz.rotations)
        for pair in replaced.get(index, [(index, rotation)])
    ]


def _rewrite(
    rotations: dict[int, Rotation], pinned: set[int], tape: AngleTape
) -> dict[int, list[tuple[int, Rotation]]]:
    """Return what replaces each of one register's rotations; nothing, if ladders do not help."""
    fan = {i: r.targets for i, r in rotations.items() if not pinned.issuperset(r.targets)}
    fan = {i: pair for i, pair in fan.items() if not rotations[i].controls}
    qubits = {qubit for pair in fan.values() for qubit in pair}
    if len(qubits & pinned) != 1:
        return {}
    line = sorted(qubits, key=lambda qubit: (qubit not in pinned, qubit))
    stretches: list[list[int]] = [[]]
    for index, rotation in rotations.items():
        if index in fan:
            stretches[-1].append(index)
        elif line[0] in rotation.qubits:
            stretches.append([])
    stretches = [stretch for stretch in stretches if stretch]
    rungs = list(pairwise(line))
    if min(map(len, stretches)) < len(rungs) or list(fan.values()) == rungs * len(stretches):
        return {}
    place = {qubit: position for position, qubit in enumerate(line)}
    pairs = [[tuple(place[qubit] for qubit in fan[i]) for i in stretch] for stretch in stretches]
    formula = partial(_ladder_angles, pairs, len(line))
    slots = iter(tape.derive(formula, [[{i: 1.0} for i in fan]], len(rungs) * len(stretches))[0])
    ladders = {s[0]: [(next(slots), Rotation.givens(*rung)) for rung in rungs] for s in stretches}
    return {index: ladders.get(index, []) for index in fan}


def _ladder_angles(stretches: list[list[Pair]], size: int, *angles: np.ndarray) -> list[np.ndarray]:
    """Return every ladder's angles, given those of the stretches' rotations in order."""
    remaining = list(angles)
    matrix = np.multiply.outer(np.eye(size), np.ones(angles[0].shape))
    rungs = []
    for stretch in reversed(stretches):
        for source, destination in reversed(stretch):
            _turn_back(matrix.swapaxes(0, 1), source, destination, remaining.pop())
        for rung in reversed(range(size - 1)):
            rungs.append(2 * np.arctan2(matrix[rung + 1, 0], matrix[rung, 0]))
            _turn_back(matrix, rung, rung + 1, rungs[-1])
    return rungs[::-1]


def _turn_back(rows: np.ndarray, source: int, destination: int, angle: np.ndarray) -> None:
    """Multiply from the left by the inverse of a Givens rotation, in place."""
    cos, sin = np.cos(angle / 2), np.sin(angle / 2)
    upper, lower = rows[source], rows[destination]
    rows[source], rows[destination] = cos * upper + sin * lower, cos * lower - sin * upper
