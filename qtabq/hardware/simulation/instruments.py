"""Turn a circuit's channels into instruments: jumps that read and write classical bits."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from qtabq.hardware.simulation.channels import Block, kraus_operators, pauli_basis
from qtabq.hardware.simulation.classical_wires import find_classical
from qtabq.hardware.simulation.light_cones import light_cone_order
from qtabq.hardware.simulation.noise import side_by_side

# Decay in the middle of a SWAP makes a moved bit very slightly quantum. Such terms are neglected
# up to a few times a block's mean chance of an error, which leaves coherent errors in, as their
# terms are the square root of a chance.
_SLACK_PER_ERROR = 4

_Z = np.array([0.0, 0.0, 1.0])


class Instrument(NamedTuple):
    """A block on two wires, of which `before` enter as qubits and `after` leave as qubits.

    The others are classical bits. `kraus` (operators, 4, 4) is written in the bases that those are
    measured in, with `wires[0]` as the high bit, and `error` is the chance of any but the first.
    """

    wires: tuple[int, int]
    before: tuple[int, ...]
    after: tuple[int, ...]
    kraus: np.ndarray
    error: float

    def jumps(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the jumps for each classical input, likeliest first, and their classical outputs.

        The shapes are (4, jumps, quantum output, quantum input) and (4, jumps). In a classical
        value, the bit of a quantum wire is 0.
        """
        inputs, rows, columns, values = _slices(
            *(tuple(wire in own for wire in self.wires) for own in (self.before, self.after))
        )
        pieces = self.kraus[:, rows, columns].swapaxes(0, 1)
        pieces = pieces.reshape(len(inputs), -1, *pieces.shape[-2:])
        order = np.argsort(-(abs(pieces) ** 2).sum(axis=(2, 3)), axis=1, kind="stable")
        return pieces[inputs[:, None], order], values[order % len(values)]


def instruments(
    noisy: Sequence[Block],
    ideal: Sequence[Block],
    qubits: list[int],
    measured: list[int],
    most: float,
) -> list[Instrument]:
    """Return a circuit's blocks, given with and without errors, in an order that is cheap to run.

    Wire i is `qubits[i]`. A block on one qubit gets a spare wire, numbered after those. No term
    above `most` is neglected to make a qubit classical.
    """
    wire = {qubit: index for index, qubit in enumerate(qubits)}
    spares = iter(range(len(qubits), 2 * len(qubits)))
    wires = [(wire[own[1]] if own[1:] else next(spares), wire[own[0]]) for own, _ in noisy]
    read = np.isin(range(2 * len(qubits)), [wire[qubit] for qubit in measured])
    channels, basis = _on_pairs(noisy), pauli_basis(2)
    kraus, chances = kraus_operators(channels)
    errors = (1 - chances[:, 0]).clip(min=0)
    slack = min(most, _SLACK_PER_ERROR * float(errors.mean()))
    transfers = ((basis.conj() @ own @ basis.T).real / 4 for own in (channels, _on_pairs(ideal)))
    quantum, axes = find_classical(np.array(wires), read, next(transfers), next(transfers), slack)

    # Row 2 i + side describes that output of block i, and the last row the start of a wire.
    latest, sources = [-1] * len(read), []
    for index, (first, second) in enumerate(wires):
        sources.append((latest[first], latest[second]))
        latest[first], latest[second] = 2 * index, 2 * index + 1
    was_quantum = np.append(quantum, False)[sources]
    axes[quantum] = _Z
    enter, leave = _eigenbases(np.vstack([*axes, _Z])[sources]), _eigenbases(axes)
    kraus = leave.conj().swapaxes(1, 2)[:, None] @ kraus @ enter[:, None]

    growth = quantum.sum(axis=1) - was_quantum.sum(axis=1)
    return [
        Instrument(
            wires[i],
            tuple(w for w, held in zip(wires[i], was_quantum[i], strict=True) if held),
            tuple(w for w, held in zip(wires[i], quantum[i], strict=True) if held),
            kraus[i, : np.count_nonzero(chances[i])],
            errors[i],
        )
        for i in light_cone_order(wires, (growth > 0).tolist(), (growth < 0).tolist())
    ]


def _on_pairs(blocks: Sequence[Block]) -> np.ndarray:
    return np.array(
        [one if own[1:] else side_by_side(one, np.eye(4)) for own, (one,) in blocks], complex
    )


def _eigenbases(axes: np.ndarray) -> np.ndarray:
    """For axes (blocks, 2, 3), return the two qubits' joint eigenvectors as columns, +1 first."""
    polar = np.arctan2(np.hypot(axes[..., 0], axes[..., 1]), axes[..., 2])
    cos = np.cos(polar / 2)
    sin = np.sin(polar / 2) * np.exp(1j * np.arctan2(axes[..., 1], axes[..., 0]))
    each = np.array([[cos, -sin.conj()], [sin, cos]])
    return np.einsum("ijb,klb->bikjl", each[..., 0], each[..., 1]).reshape(-1, 4, 4)


@cache
def _slices(before: tuple[bool, ...], after: tuple[bool, ...]) -> tuple[np.ndarray, ...]:
    """Index a 4 x 4 matrix by classical input and output, then by quantum output and input."""
    every = np.arange(4)
    held, kept = (2 * high + low for high, low in (before, after))
    values = every[every & kept == 0]
    rows = values[:, None, None] | every[every & ~kept == 0][:, None]
    columns = every[:, None, None, None] | every[every & ~held == 0]
    return every, rows, columns, values.astype(np.uint8)
