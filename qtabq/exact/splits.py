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

NO_SOURCE = LEAF = -1


class Splits(NamedTuple):
    """Split s moves a 1 from qubit `sources[s]` (or from nowhere, for RY) to qubit `targets[s]`.

    It owns `nodes[ends[s]:ends[s + 1]]`: the tree of its rotations' controls, parents first. A node
    is (depth, control, next). A control is 2 * qubit + value, and where it holds for no shot the
    walk goes on at `next`. A leaf has `LEAF` for a control, and a rotation's index for `next`.
    """

    sources: np.ndarray
    targets: np.ndarray
    ends: np.ndarray
    nodes: np.ndarray


def find_splits(ansatz: Ansatz) -> Splits | None:
    """Return the ansatz's splits, or None if its amplitudes can interfere."""
    registers = zip(ansatz.spans, ansatz.registers, strict=True)
    filled = {span[0] for span, register in registers if register.one_hot}
    frozen: set[int] = set()
    sources, targets, ends, first = [], [], [0], 0
    nodes: list[list[int]] = []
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
        _add_tree(nodes, rotations, first)
        ends.append(len(nodes))
        first += len(rotations)
    tree = np.reshape(nodes, (-1, 3))
    return Splits(*(np.array(a, np.int64) for a in (sources, targets, ends, tree)))


def _add_tree(nodes: list[list[int]], rotations: list[Rotation], first: int) -> None:
    """Put the most used qubits nearest the root, so that rotations share long paths."""
    uses = Counter(qubit for rotation in rotations for qubit, _ in rotation.controls)
    root: dict = {}
    for index, rotation in enumerate(rotations, first):
        branch = root
        for qubit, value in sorted(rotation.controls, key=lambda control: -uses[control[0]]):
            branch = branch.setdefault(2 * qubit + value, {})
        branch.setdefault(LEAF, []).append(index)

    def add(branch: dict, depth: int) -> None:
        nodes.extend([depth, LEAF, index] for index in branch.pop(LEAF, ()))
        for control, rest in branch.items():
            nodes.append(node := [depth, control, 0])
            add(rest, depth + 1)
            node[2] = len(nodes)

    add(root, 0)
