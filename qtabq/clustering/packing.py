"""How many compute-uncompute blocks go side by side on a device, and where."""

from typing import TYPE_CHECKING

import numpy as np
from qiskit.primitives import BaseSamplerV2
from qiskit.transpiler import Target

from qtabq.clustering.circuits import OverlapProgram

if TYPE_CHECKING:
    from qtabq.hardware import Device

_QUBITS_IF_UNBOUNDED = 156  # a Heron's, so that noiseless runs compare with noisy ones
_QUBITS_ON_A_SAMPLER = 4  # a user's local Sampler simulates all blocks as one state
_CHIP_SHARE = 0.9  # the rest is slack, with which the layout avoids dead qubits
_MAX_ERROR_RATIO = 4  # of a coupler's error to the median one
_MAX_ERROR = 0.2


def pack(device: "Device", size: int, wanted: int) -> tuple[OverlapProgram, "Device"]:
    """Return a program of up to `wanted` blocks of `size` qubits, and the device to run it on.

    Left to itself, the transpiler routes a crowded chip's blocks through one another. So each
    block is pinned to a line of qubits of its own, unless the user has pinned a layout.
    """
    pinned = device.settings.get("layout", ())
    qubits = len(pinned) or device.num_qubits or _QUBITS_IF_UNBOUNDED
    if size > qubits:
        raise ValueError(
            f"The amplitudes need {size} qubits, and {device} has {qubits}. "
            "Use encoding='angle', which fits any device."
        )
    if isinstance(device.settings["target"], BaseSamplerV2):
        wanted = min(wanted, max(1, _QUBITS_ON_A_SAMPLER // size))
    lines = _cut_lines(device.target, size) if size > 1 and device.target and not pinned else []
    room = len(lines) or int(qubits * (1 if pinned else _CHIP_SHARE)) // size
    program = OverlapProgram(size, max(1, min(room, wanted)), on_lines=bool(lines))
    layout = [*pinned, *(qubit for line in lines for qubit in line)][: size * program.copies]
    return program, device.replace(layout=layout) if layout else device


def _cut_lines(target: Target, size: int) -> list[list[int]]:
    """Return disjoint lines of `size` qubits joined by good couplers; none without couplers."""
    free = _good_neighbours(target)
    lines = []
    while free:
        line: list[int] = []
        reachable = set(free)
        while reachable and len(line) < size:
            # Taking the qubit with fewest neighbours left strands the fewest.
            line.append(min(reachable, key=lambda q: (len(free[q]), q)))
            reachable = free.pop(line[-1])
            for other in reachable:
                free[other].remove(line[-1])
        if len(line) == size:
            lines.append(line)
    return lines


def _good_neighbours(target: Target) -> dict[int, set[int]]:
    errors: dict[tuple[int, ...], float] = {}
    for name in target.operation_names:
        for qubits, properties in target[name].items():
            errors[qubits or ()] = max(errors.get(qubits, 0), getattr(properties, "error", 0) or 0)
    couplers = {pair: error for pair, error in errors.items() if len(pair) == 2}
    limit = min(_MAX_ERROR_RATIO * np.median([*couplers.values()] or [0]), _MAX_ERROR)
    neighbours: dict[int, set[int]] = {}
    for (a, b), error in couplers.items():
        if error <= limit and max(errors.get((q,), 0) for q in (a, b)) < _MAX_ERROR:
            neighbours.setdefault(a, set()).add(b)
            neighbours.setdefault(b, set()).add(a)
    # A device takes a layout only within one connected region.
    region = max((_breadth_first(q, neighbours) for q in neighbours), key=len, default=[])
    return {q: neighbours[q] for q in region}


def _breadth_first(start: int, neighbours: dict[int, set[int]]) -> list[int]:
    order = [start]
    for qubit in order:
        order += sorted(neighbours[qubit] - set(order))
    return order
