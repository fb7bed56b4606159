"""Take out of a circuit what cancels at all angles, and would only count towards its bonds."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import chain
from math import pi

import numpy as np

from qtabq.ansatz.angle_sums import ONE
from qtabq.ansatz.steps import GateStep

_ROUNDING = 1e-14  # radians
_Steps = list[GateStep]


def cancelled(steps: Sequence[GateStep]) -> _Steps:
    """Return gates that make the same state from all zeros, in the names that the engines take."""
    found = list(steps)
    while True:
        count, found = len(found), _unpaired(_acting(found))
        found = _rewritten(_rewritten(found, "cx", _fewer_cx), "cz", _fewer_cz)
        if len(found) == count:
            return found


@cache
def _bases(name: str, size: int) -> str:
    """Return the basis that a gate is diagonal in on each qubit, or "-" where there is none."""
    base = name.lstrip("c")
    own = {"p": "z", "h": "-", "swap": "--"}.get(base, base.lstrip("r"))
    return own.rjust(size, "z")


def _acting(steps: _Steps) -> _Steps:
    """Drop each gate that has a control which is still 0."""
    moved, found = set[int](), []
    for step in steps:
        controls = len(step.name) - len(step.name.lstrip("c"))
        if moved.issuperset(step.qubits[: None if step.name in ("cz", "cp") else controls]):
            found.append(step)
            bases = zip(step.qubits, _bases(step.name, len(step.qubits)), strict=True)
            moved.update(qubit for qubit, basis in bases if basis != "z")
    return found


def _unpaired(steps: _Steps) -> _Steps:
    """Drop pairs of fixed gates that undo each other, and commute with all between them."""
    runs: dict[int, tuple[int, Hashable]] = {}  # by qubit: where its commuting gates began, and why
    found: dict[int, GateStep] = {}
    waiting: dict[Hashable, int] = {}
    for index, step in enumerate(steps):
        for qubit, basis in zip(step.qubits, _bases(step.name, len(step.qubits)), strict=True):
            kind = step[:2] if basis == "-" else basis
            if qubit not in runs or runs[qubit][1] != kind:
                runs[qubit] = index, kind
        found[index], key = step, (*step[:2], *(runs[qubit][0] for qubit in step.qubits))
        if not step.is_fixed:
            continue
        if (earlier := waiting.pop(key, None)) is not None:
            total = sum(angle.get(ONE, 0.0) for angle in found[earlier].angles + step.angles)
            if abs((total + 2 * pi) % (4 * pi) - 2 * pi) < _ROUNDING:
                del found[earlier], found[index]
                continue
        waiting[key] = index
    return list(found.values())


def _rewritten(steps: _Steps, name: str, rewrite: Callable[[np.ndarray], _Steps | None]) -> _Steps:
    """Rewrite each block of gates of this `name`, where fewer gates then cross fewer cuts.

    `rewrite` takes the block's pairs of qubits, numbered from 0.
    """
    levels, layers = defaultdict[int, int](int), defaultdict[int, _Steps](list)
    for step in steps:  # blocks lie on the odd levels
        level = max(levels[qubit] for qubit in step.qubits)
        level += level % 2 != (step.name == name)
        levels.update(dict.fromkeys(step.qubits, level))
        layers[level].append(step)
    is_changed = False
    for level, block in layers.items():
        if level % 2 == 0 or len(block) < len({q for step in block for q in step.qubits}):
            continue  # a ladder or less
        qubits, pairs = np.unique([step.qubits for step in block], return_inverse=True)
        if (new := rewrite(pairs.reshape(-1, 2))) is None:
            continue
        new = [step._replace(qubits=tuple(qubits[list(step.qubits)].tolist())) for step in new]
        if len(new) < len(block) and _crossings(new) <= _crossings(block):
            layers[level], is_changed = new, True
    return list(chain(*(layers[level] for level in sorted(layers)))) if is_changed else steps


def _crossings(steps: _Steps) -> int:
    return sum(max(step.qubits) - min(step.qubits) for step in steps if step.name != "swap")


def _savings(rows: np.ndarray) -> np.ndarray:
    """Return at [i, j] how many ones row i loses if row j is added to it, modulo 2."""
    shared = (ones := rows.astype(np.float32)) @ ones.T
    return np.asarray((2 * shared - shared.diagonal()) * (1 - np.eye(len(rows))))


def _fewer_cx(pairs: np.ndarray) -> _Steps | None:
    """Undo the gates' matrix of parities greedily, if that ends at a mere order of the qubits."""
    rows, undone = np.eye(pairs.max() + 1, dtype=bool), []
    for control, target in pairs:
        rows[target] ^= rows[control]
    while (savings := _savings(rows)).max() > 0:
        target, control = divmod(int(savings.argmax()), len(rows))
        rows[target] ^= rows[control]
        undone.append(GateStep("cx", (control, target)))
    if rows.sum() > len(rows):
        return None
    for qubit in range(len(rows)):
        if (other := int(rows[:, qubit].argmax())) != qubit:
            rows[[qubit, other]] = rows[[other, qubit]]
            undone.append(GateStep("swap", (qubit, other)))
    return undone[::-1]


def _fewer_cz(pairs: np.ndarray) -> _Steps:
    """Where two qubits share partners, one CZ on their parity serves for both."""
    edges, flips = np.zeros((pairs.max() + 1,) * 2, bool), np.zeros(pairs.max() + 1, bool)
    np.logical_xor.at(edges, (pairs, pairs[:, ::-1]), True)
    parities = []
    # Partners keep their own CZ. Other qubits must save two, as their CX makes a new link.
    while (savings := _savings(edges) + 2 * edges - 1).max() > 0:
        control, target = divmod(int(savings.argmax()), len(edges))
        flips[control] ^= flips[target] ^ edges[control, target]
        edges[control] ^= edges[target]
        edges[control, control] = False
        edges[:, control] = edges[control]
        parities.append(GateStep("cx", (control, target)))
    phases = [GateStep("cz", tuple(pair)) for pair in np.argwhere(np.triu(edges)).tolist()]
    phases += [GateStep("z", (qubit,)) for qubit in np.flatnonzero(flips).tolist()]
    return [*parities, *phases, *parities[::-1]]
