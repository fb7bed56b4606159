"""Cutting a chip into lines of qubits, one for each block of a packed circuit.

Left to itself, the transpiler routes a crowded chip's blocks through one another.
"""

import numpy as np
from qiskit.transpiler import Target

_MAX_ERROR_RATIO = 4  # of a coupler's error to the median one
_MAX_ERROR = 0.2


def cut_patches(target: Target, size: int) -> list[list[int]]:
    """Return disjoint lines of `size` qubits joined by good couplers; none without couplers."""
    free = _good_neighbours(target)
    patches = []
    while free:
        patch: list[int] = []
        reachable = set(free)
        while reachable and len(patch) < size:
            # Taking the qubit with fewest neighbours left strands the fewest.
            patch.append(min(reachable, key=lambda q: (len(free[q]), q)))
            reachable = free.pop(patch[-1])
            for other in reachable:
                free[other].remove(patch[-1])
        if len(patch) == size:
            patches.append(patch)
    return patches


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
