"""The outcomes of a noisy circuit, from a density matrix in the Pauli basis, where it is real.

A qubit joins the state at its first channel, and shrinks to its outcomes after its last.
"""

from collections.abc import Iterable
from functools import cache, reduce
from itertools import product

import numpy as np

from qtabq.hardware.simulation.channels import Block

_PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_ENDS = {
    "live": np.eye(4),
    "zero": np.array([[1.0], [0], [0], [1]]),
    "read": np.array([[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]]),
    "ignored": np.array([[1.0, 0, 0, 0]]),
}


def outcome_chances(blocks: Iterable[Block], measured: list[int], rows: int) -> np.ndarray:
    """Apply channels to all zeros; return (rows, outcomes), with `measured[0]` the lowest bit."""
    ordered = _by_light_cones(list(blocks))
    last = {q: index for index, (acted, _) in enumerate(ordered) for q in acted}
    state: np.ndarray = np.ones(rows)
    held: list[int] = []
    for index, (acted, channel) in enumerate(ordered):
        qubits = acted[::-1]
        before = tuple("live" if q in held else "zero" for q in qubits)
        after = tuple(
            "live" if last[q] > index else "read" if q in measured else "ignored" for q in qubits
        )
        leave, enter = _bases(before, after)
        matrix = np.ascontiguousarray((leave @ channel @ enter).real)
        others = [q for q in held if q not in qubits]
        state = state.transpose(0, *(1 + held.index(q) for q in (*qubits, *others) if q in held))
        shape = rows, *(len(_ENDS[end]) for end in after), *state.shape[state.ndim - len(others) :]
        state = state.reshape(rows, matrix.shape[-1], -1)
        state, held = (matrix @ state).reshape(shape), [*qubits, *others]
    order = [q for q in held if q not in measured] + measured[::-1]
    return state.transpose(0, *(1 + held.index(q) for q in order)).reshape(rows, -1)


@cache
def _bases(before: tuple[str, ...], after: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return what goes left and right of a superoperator, for qubits from high to low."""
    words = product(_PAULIS, repeat=len(before))
    basis = np.array([reduce(np.kron, word).ravel("F") for word in words])
    leave, enter = (reduce(np.kron, [_ENDS[end] for end in ends]) for ends in (after, before))
    return leave @ basis.conj(), basis.T @ enter / 2 ** len(before)


def _by_light_cones(blocks: list[Block]) -> list[Block]:
    """Reorder the blocks to finish first the qubit that needs the fewest, so that few are live."""
    cones: dict[int, int] = {}  # the blocks that each qubit's end depends on, as bits
    for index, (acted, _) in enumerate(blocks):
        cone = reduce(int.__or__, (cones.get(q, 0) for q in acted), 1 << index)
        cones |= dict.fromkeys(acted, cone)
    ordered, waiting = [], set(cones.values())
    while waiting:
        cone = min(waiting, key=lambda cone: (cone.bit_count(), cone))
        ordered += [block for index, block in enumerate(blocks) if cone >> index & 1]
        waiting = {other & ~cone for other in waiting} - {0}
    return ordered
