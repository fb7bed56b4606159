"""Find where a circuit's qubits can be measured without changing its outcomes.

A qubit can be measured along an axis if the rest of the circuit reads nothing else of it, or if
its state already commutes with that axis. The first is found by pulling the final measurements
back through the blocks, and the second by pushing the initial state forward. Both look at the
blocks' Pauli transfer matrices, so they see through SWAPs, copies and changes of basis, however
the transpiler wrote them.
"""

import math

import numpy as np

from qtabq.jit import compiled

# What matters of a qubit between two blocks: nothing, its value along one axis, or everything.
IGNORED, CLASSICAL, QUANTUM = 0, 1, 2

_ROUNDING = 1e-7  # far above rounding error in a block, and far below what shots can show


def find_classical(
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


@compiled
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
