"""Turn a circuit's channels into instruments: jumps that read and write classical bits.

A qubit can be measured along an axis if the rest of the circuit reads nothing else of it, or if
its state already commutes with that axis. The first is found by pulling the final measurements
back through the blocks, and the second by pushing the initial state forward. Both look at the
blocks' Pauli transfer matrices, so they see through SWAPs, copies and changes of basis, however
the transpiler wrote them.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from qtabq.hardware.simulation.channels import Block, kraus_operators, pauli_basis
from qtabq.hardware.simulation.static.light_cones import light_cone_order
from qtabq.jit import compiled, subroutine
from qtabq.noise.model import side_by_side

# What matters of a qubit between two blocks: nothing, its value along one axis, or everything.
IGNORED, CLASSICAL, QUANTUM = 0, 1, 2

_ROUNDING = 1e-7  # far above rounding error in a block, and far below what shots can show

# Decay in the middle of a SWAP makes a moved bit very slightly quantum. Such terms are neglected
# up to a few times a block's mean chance of an error, which leaves coherent errors in, as their
# terms are the square root of a chance.
_SLACK_PER_ERROR = 4

_Z = np.array([0.0, 0.0, 1.0])


def _find_classical(
    wires: np.ndarray,
    read: np.ndarray,
    noisy: np.ndarray,
    ideal: np.ndarray,
    detuned: np.ndarray,
    slack: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return which outputs stay quantum (blocks, 2), and the others' axes (blocks, 2, 3).

    Block i acts on `wires[i]` with the transfer matrix `noisy[i]`, or `ideal[i]` without its
    errors. `read` marks the wires that are measured at the end. `detuned` (2, blocks, 2) marks the
    inputs and the outputs that turn about Z by an unknown angle, and so have no other fixed axis.
    Where only the errors keep a qubit quantum, terms up to `slack` are neglected.
    """
    exact = np.full((2, len(wires), 2), QUANTUM)
    intended = _both_ways(wires, read, ideal, detuned, exact, 0.0)[0]
    _, kinds, axes = _both_ways(wires, read, noisy, detuned, intended, slack)
    return kinds == QUANTUM, axes


def _both_ways(
    wires: np.ndarray,
    read: np.ndarray,
    transfer: np.ndarray,
    detuned: np.ndarray,
    intended: np.ndarray,
    slack: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return what each direction finds by itself, then the outputs' kinds and axes."""
    ends, starts = np.where(read, CLASSICAL, IGNORED), np.full(len(read), CLASSICAL)
    nothing = np.full((len(wires), 2), QUANTUM), np.zeros((len(wires), 2, 3))
    pulled, granted, _ = _follow(
        wires, transfer, True, ends, *nothing, detuned[0], intended[0], slack
    )
    pushed, _, (kinds, axes) = _follow(
        wires, transfer, False, starts, *granted, detuned[1], intended[1], slack
    )
    return np.array([pulled, pushed]), kinds, axes


@compiled
def _follow(
    wires: np.ndarray,
    transfer: np.ndarray,
    backward: bool,
    kind: np.ndarray,
    granted: np.ndarray,
    granted_axes: np.ndarray,
    detuned: np.ndarray,
    intended: np.ndarray,
    slack: float,
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Carry each wire's `kind`, at first along Z, through the blocks, forward or `backward`.

    An output that is `granted` as measurable is measured, whatever is found. Return the kinds
    found, and the kinds and axes with which the wires enter and leave each block.
    """
    axis = np.zeros((len(kind), 3))
    axis[:, 2] = 1.0
    found, entering, leaving = granted.copy(), granted.copy(), granted.copy()
    entering_axes, leaving_axes = granted_axes.copy(), granted_axes.copy()
    spans, images = np.empty((2, 4, 4)), np.empty((16, 16))
    for turn in range(len(wires)):
        b = len(wires) - 1 - turn if backward else turn
        spans[:] = 0.0  # each row is an operator that the wire can hold, in the Pauli basis
        for side in range(2):
            wire = wires[b, side]
            entering[b, side], spans[side, 0, 0] = kind[wire], 1.0
            for i in range(3):
                entering_axes[b, side, i] = axis[wire, i]
                if kind[wire] == QUANTUM:
                    spans[side, i + 1, i + 1] = 1.0
                elif kind[wire] == CLASSICAL:
                    spans[side, 1, i + 1] = axis[wire, i]
        images[:] = 0.0
        for pair in range(16):
            for source in range(16):
                weight = spans[0, pair >> 2, source >> 2] * spans[1, pair & 3, source & 3]
                if weight != 0:
                    for image in range(16):
                        row, column = (source, image) if backward else (image, source)
                        images[pair, image] += weight * transfer[b, row, column]
        for side in range(2):
            wire = wires[b, side]
            along, across = _main_axis(images, side, axis[wire])
            if detuned[b, side]:
                across = max(across, along * math.hypot(axis[wire, 0], axis[wire, 1]))
            own = QUANTUM
            if along <= _ROUNDING + slack * (intended[b, side] == IGNORED):
                own = IGNORED
                axis[wire, 0], axis[wire, 1], axis[wire, 2] = 0.0, 0.0, 1.0
            elif across <= _ROUNDING + slack * (intended[b, side] != QUANTUM):
                own = CLASSICAL
            found[b, side] = own
            if granted[b, side] == CLASSICAL or (granted[b, side] == IGNORED and own == QUANTUM):
                own = CLASSICAL
                for i in range(3):
                    axis[wire, i] = granted_axes[b, side, i]
            kind[wire] = leaving[b, side] = own
            for i in range(3):
                leaving_axes[b, side, i] = axis[wire, i]
    return found, (entering, entering_axes), (leaving, leaving_axes)


@subroutine
def _main_axis(images: np.ndarray, side: int, axis: np.ndarray) -> tuple[float, float]:
    """Set `axis` to one side's largest term. Return its size, and the largest part across it."""
    step = 1 if side else 4
    along = across = 0.0
    for image in images:
        for at in range(0, 16 // step, 4 // step):
            u, v, w = image[at + step], image[at + 2 * step], image[at + 3 * step]
            if u * u + v * v + w * w > along * along:
                along = math.sqrt(u * u + v * v + w * w)
                axis[0], axis[1], axis[2] = u / along, v / along, w / along
    x, y, z = axis
    for image in images:
        for at in range(0, 16 // step, 4 // step):
            u, v, w = image[at + step], image[at + 2 * step], image[at + 3 * step]
            cross = (v * z - w * y) ** 2 + (w * x - u * z) ** 2 + (u * y - v * x) ** 2
            across = max(across, cross)
    return along, math.sqrt(across)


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
    quantum, axes = _find_classical(np.array(wires), read, noisy, ideal, detuned, slack)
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
