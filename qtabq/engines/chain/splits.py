"""Read a circuit as a chain of yes-or-no splits, where that is exact.

Take a run of rotations on the same targets. They commute, so their angles add up over the active
controls to some t. If the qubit that the run fills is still 0, nothing interferes: it becomes 1
with probability sin^2(t/2). If, too, no qubit changes after it has served as a control, each
shot is a sequence of such coin tosses, and simulation is linear in the circuit's size.
"""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

import numpy as np

from qtabq.ansatz import Ansatz, Rotation

NO_SOURCE = -1


class Splits(NamedTuple):
    """Split s moves a 1 from qubit `sources[s]` (or from nowhere, for RY) to qubit `targets[s]`.

    Its rotations' controls form a tree, `nodes[node_ends[s]:node_ends[s + 1]]`, with the root and
    all parents first. A node is (parent, control), where a control is 2 * qubit + value. Its
    rotations are `leaves[leaf_ends[s]:leaf_ends[s + 1]]`, each as (node, index of its angle).
    Both count nodes from their split's root.
    """

    sources: np.ndarray
    targets: np.ndarray
    node_ends: np.ndarray
    nodes: np.ndarray
    leaf_ends: np.ndarray
    leaves: np.ndarray


def find_splits(ansatz: Ansatz) -> Splits | None:
    """Return the ansatz's splits, or None if its amplitudes can interfere."""
    if ansatz.gates:
        return None
    registers = zip(ansatz.spans, ansatz.registers, strict=True)
    filled = {span[0] for span, register in registers if register.one_hot}
    frozen: set[int] = set()
    sources, targets, node_ends, leaf_ends = [], [], [0], [0]
    nodes: list[tuple[int, int]] = []
    leaves: list[tuple[int, int]] = []
    for (kind, qubits), run in groupby(ansatz.rotations, lambda r: (r.kind, r.targets)):
        if kind == "yy" or qubits[-1] in filled or not frozen.isdisjoint(qubits):
            return None
        if kind == "givens" and qubits[0] not in filled:
            return None
        rotations = list(run)
        filled.add(qubits[-1])
        frozen.update(qubit for rotation in rotations for qubit, _ in rotation.controls)
        sources.append(qubits[0] if kind == "givens" else NO_SOURCE)
        targets.append(qubits[-1])
        _add_tree(nodes, leaves, rotations)
        node_ends.append(len(nodes))
        leaf_ends.append(len(leaves))
    ends = (np.array(a, np.int64) for a in (sources, targets, node_ends, leaf_ends))
    pairs = (np.array(a, np.uint32).reshape(-1, 2) for a in (nodes, leaves))
    return Splits(next(ends), next(ends), next(ends), next(pairs), next(ends), next(pairs))


def _add_tree(
    nodes: list[tuple[int, int]], leaves: list[tuple[int, int]], rotations: list[Rotation]
) -> None:
    """Put the most used qubits nearest the root, so that rotations share long paths."""
    uses = Counter(qubit for rotation in rotations for qubit, _ in rotation.controls)
    numbers: dict[tuple[int, int], int] = {}
    for rotation in rotations:
        node = 0
        for qubit, value in sorted(rotation.controls, key=lambda control: -uses[control[0]]):
            node = numbers.setdefault((node, 2 * qubit + value), len(numbers) + 1)
        leaves.append((node, len(leaves)))
    nodes += [(0, 0), *numbers]
