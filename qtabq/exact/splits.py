"""Read a circuit as a chain of yes-or-no splits, where that is exact.

Take a run of rotations on the same targets. They commute, so their angles add up over the active
controls to some t. If the qubit that the run fills is still 0, nothing interferes: it becomes 1
with probability sin^2(t/2). If, too, no qubit changes after it has served as a control, each
shot is a sequence of such coin tosses, and simulation is linear in the circuit's size.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from qtabq.ansatz import Ansatz

NO_SOURCE = -1


class Splits(NamedTuple):
    """Split s moves a 1 from qubit `sources[s]` (or from nowhere, for RY) to qubit `targets[s]`.

    It owns rotations `ends[s]` to `ends[s + 1]`. Rotation r owns the entries of `controls` from
    `control_ends[r]` to `control_ends[r + 1]`, each 2 * qubit + value.
    """

    sources: np.ndarray
    targets: np.ndarray
    ends: np.ndarray
    control_ends: np.ndarray
    controls: np.ndarray


def find_splits(ansatz: Ansatz) -> Splits | None:
    """Return the ansatz's splits, or None if its amplitudes can interfere."""
    registers = zip(ansatz.spans, ansatz.registers, strict=True)
    filled = {span[0] for span, register in registers if register.one_hot}
    frozen: set[int] = set()
    sources, targets, ends = [], [], [0]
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
        ends.append(ends[-1] + len(rotations))
    control_ends = np.cumsum([0, *(len(rotation.controls) for rotation in ansatz.rotations)])
    controls = [2 * qubit + value for r in ansatz.rotations for qubit, value in r.controls]
    return Splits(
        *(np.array(a, np.int64) for a in (sources, targets, ends, control_ends, controls))
    )
