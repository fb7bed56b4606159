"""The outcomes of a noisy circuit, from a density matrix in the Pauli basis, where it is real.

A qubit joins the state at its first channel, and shrinks to its outcomes after its last.
"""

from collections.abc import Iterable
from functools import cache, reduce

import numpy as np

from qtabq.hardware.simulation.channels import Block, pauli_basis
from qtabq.hardware.simulation.static.light_cones import light_cone_order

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
    basis = pauli_basis(len(before))
    leave, enter = (reduce(np.kron, [_ENDS[end] for end in ends]) for ends in (after, before))
    return leave @ basis.conj(), basis.T @ enter / 2 ** len(before)


def _by_light_cones(blocks: list[Block]) -> list[Block]:
    acted = [qubits for qubits, _ in blocks]
    first = {q: index for index, qubits in reversed([*enumerate(acted)]) for q in qubits}
    last = {q: index for index, qubits in enumerate(acted) for q in qubits}
    starts, ends = (
        [any(at[q] == i for q in own) for i, own in enumerate(acted)] for at in (first, last)
    )
    return [blocks[index] for index in light_cone_order(acted, starts, ends)]
