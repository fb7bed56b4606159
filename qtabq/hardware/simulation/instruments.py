"""Turn a circuit's channels into instruments: jumps that read and write classical bits."""

from collections.abc import Iterable, Iterator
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

    The others are classical bits, in the bases that are the columns of `enter` and `leave`, with
    `wires[0]` as the high bit. `transfer` is the block's Pauli transfer matrix, and `error` its
    chance of an error. First, each wire turns about Z by its `detuning` times its shot's offset.
    """

    wires: tuple[int, int]
    before: tuple[int, ...]
    after: tuple[int, ...]
    transfer: np.ndarray
    enter: np.ndarray
    leave: np.ndarray
    detuning: tuple[float, float]
    error: float

    def kraus(self) -> np.ndarray:
        """Return the Kraus operators between the two bases, likeliest first."""
        basis = pauli_basis(2)
        (operators,), (chances,) = kraus_operators(basis.T @ self.transfer @ basis.conj() / 4)
        return self.leave.conj().T @ operators[chances > 0] @ self.enter

    def jumps(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the jumps for each classical input, likeliest first, and their classical outputs.

        The shapes are (inputs, jumps, quantum output, quantum input) and (inputs, jumps). An
        output has a bit for both wires, which is 0 for a quantum one.
        """
        inputs, rows, columns, values = _slices(
            *(tuple(wire in own for wire in self.wires) for own in (self.before, self.after))
        )
        pieces = self.kraus()[:, rows, columns].swapaxes(0, 1)
        pieces = pieces.reshape(len(inputs), -1, *pieces.shape[-2:])
        order = np.argsort(-(abs(pieces) ** 2).sum(axis=(2, 3)), axis=1, kind="stable")
        return pieces[inputs[:, None], order], values[order % len(values)]


class Transfers(NamedTuple):
    """A circuit as Pauli transfer matrices (blocks, 16, 16), with and without its errors.

    `read` marks the wires that are measured at the end, and `detuning` is as in `Instrument`.
    """

    wires: list[tuple[int, int]]
    read: np.ndarray
    noisy: np.ndarray
    ideal: np.ndarray
    detuning: list[tuple[float, float]]

    @classmethod
    def of(cls, blocks: Iterable[Block], qubits: list[int], measured: list[int]) -> "Transfers":
        """Read blocks of two rows, as `WithAndWithoutErrors` gives them.

        Wire i is `qubits[i]`. A block on one qubit gets a spare wire, numbered after those.
        """
        wire = {qubit: index for index, qubit in enumerate(qubits)}
        spares: dict[int, int] = {}
        due: dict[int, float] = {}
        wires, detuning = [], []
        left, right = pauli_basis(2).conj() / 4, pauli_basis(2).T.copy()

        def matrices() -> Iterator[np.ndarray]:
            for (low, *high), channel in blocks:
                if not channel.ndim:
                    due[wire[low]] = float(channel)
                    continue
                other = wire[high[0]] if high else spares.setdefault(low, len(qubits) + len(spares))
                wires.append((other, wire[low]))
                detuning.append((due.pop(other, 0.0), due.pop(wire[low], 0.0)))
                yield (left @ (channel if high else side_by_side(channel, np.eye(4))) @ right).real

        both = np.fromiter(matrices(), np.dtype((float, (2, 16, 16))))
        read = np.isin(range(2 * len(qubits)), [wire[qubit] for qubit in measured])
        return cls(wires, read, both[:, 0], both[:, 1], detuning)


def instruments(circuit: Transfers, most: float) -> list[Instrument]:
    """Return the blocks in an order that is cheap to run, neglecting no term above `most`."""
    wires, read, noisy, ideal, detuning = circuit
    # A transfer matrix's squared norm is 16 times the sum of its Kraus operators' squared chances.
    errors = (1 - np.sqrt(np.einsum("bij,bij->b", noisy, noisy) / 16)).clip(min=0)
    slack = min(most, _SLACK_PER_ERROR * float(errors.mean()))

    # Row 2 i + side describes that output of block i, and the last row the start of a wire.
    latest, sources = [-1] * len(read), []
    for index, (first, second) in enumerate(wires):
        sources.append((latest[first], latest[second]))
        latest[first], latest[second] = 2 * index, 2 * index + 1
    inputs, outputs = np.array(detuning) > 0, np.zeros(2 * len(wires) + 1, bool)
    outputs[np.array(sources)[inputs]] = True
    detuned = np.array([inputs, outputs[:-1].reshape(-1, 2)])
    quantum, axes = find_classical(np.array(wires), read, noisy, ideal, detuned, slack)
    was_quantum = np.append(quantum, False)[sources]
    axes[quantum] = _Z
    enter, leave = _eigenbases(np.vstack([axes.reshape(-1, 3), _Z])[sources]), _eigenbases(axes)

    growth = quantum.sum(axis=1) - was_quantum.sum(axis=1)
    return [
        Instrument(
            wires[i],
            tuple(w for w, held in zip(wires[i], was_quantum[i], strict=True) if held),
            tuple(w for w, held in zip(wires[i], quantum[i], strict=True) if held),
            noisy[i],
            enter[i],
            leave[i],
            detuning[i],
            errors[i],
        )
        for i in light_cone_order(wires, (growth > 0).tolist(), (growth < 0).tolist())
    ]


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
    inputs = every[every & held == 0]
    columns = inputs[:, None, None, None] | every[every & ~held == 0]
    return np.arange(len(inputs)), rows, columns, values.astype(np.uint8)
