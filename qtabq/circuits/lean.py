"""The circuit with the fewest two-qubit gates found, for the same distribution at any angles."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
from qiskit import QuantumCircuit

from qtabq.ansatz import Ansatz, Register, Rotation, as_ansatz
from qtabq.ansatz.angle_sums import Angle, AngleTape
from qtabq.ansatz.parts import excited_qubits, parse_registers
from qtabq.ansatz.steps import GateStep, count_two_qubit, rotate
from qtabq.circuits.gates.decompose import decompose
from qtabq.circuits.gates.multiplexers import Multiplexer
from qtabq.circuits.gates.run import Member, Run
from qtabq.circuits.own_gates import own_two_qubit_count
from qtabq.circuits.runs import plan_runs

Pair = tuple[int, ...]


def with_ladders(ansatz: Ansatz, tape: AngleTape) -> list[tuple[int, Rotation]]:
    """Return (slot, rotation) pairs that prepare the same state as the ansatz."""
    pinned = {span[0] for span in ansatz.spans}
    touching = defaultdict(list)
    for index, rotation in enumerate(ansatz.rotations):
        if rotation.controls:
            pinned.update(rotation.qubits)
        for register in {ansatz.register_of[qubit] for qubit in rotation.qubits}:
            touching[register].append(index)
    replaced: dict[int, list[tuple[int, Rotation]]] = {}
    for register, indices in touching.items():
        if ansatz.registers[register].one_hot:
            replaced |= _rewrite({i: ansatz.rotations[i] for i in indices}, pinned, tape)
    return [
        pair
        for index, rotation in enumerate(ansatz.rotations)
        for pair in replaced.get(index, [(index, rotation)])
    ]


def _rewrite(
    rotations: dict[int, Rotation], pinned: set[int], tape: AngleTape
) -> dict[int, list[tuple[int, Rotation]]]:
    """Return what replaces each of one register's rotations; nothing, if ladders do not help."""
    fan = {i: r.targets for i, r in rotations.items() if not pinned.issuperset(r.targets)}
    fan = {i: pair for i, pair in fan.items() if not rotations[i].controls}
    qubits = {qubit for pair in fan.values() for qubit in pair}
    if len(qubits & pinned) != 1:
        return {}
    line = sorted(qubits, key=lambda qubit: (qubit not in pinned, qubit))
    stretches: list[list[int]] = [[]]
    for index, rotation in rotations.items():
        if index in fan:
            stretches[-1].append(index)
        elif line[0] in rotation.qubits:
            stretches.append([])
    stretches = [stretch for stretch in stretches if stretch]
    rungs = list(pairwise(line))
    if min(map(len, stretches)) < len(rungs) or list(fan.values()) == rungs * len(stretches):
        return {}
    place = {qubit: position for position, qubit in enumerate(line)}
    pairs = [[tuple(place[qubit] for qubit in fan[i]) for i in stretch] for stretch in stretches]
    formula = partial(_ladder_angles, pairs, len(line))
    slots = iter(tape.derive(formula, [[{i: 1.0} for i in fan]], len(rungs) * len(stretches))[0])
    ladders = {s[0]: [(next(slots), Rotation.givens(*rung)) for rung in rungs] for s in stretches}
    return {index: ladders.get(index, []) for index in fan}


def _ladder_angles(stretches: list[list[Pair]], size: int, *angles: np.ndarray) -> list[np.ndarray]:
    """Return every ladder's angles, given those of the stretches' rotations in order."""
    remaining = list(angles)
    matrix = np.multiply.outer(np.eye(size), np.ones(angles[0].shape))
    rungs = []
    for stretch in reversed(stretches):
        for source, destination in reversed(stretch):
            _turn_back(matrix.swapaxes(0, 1), source, destination, remaining.pop())
        for rung in reversed(range(size - 1)):
            rungs.append(2 * np.arctan2(matrix[rung + 1, 0], matrix[rung, 0]))
            _turn_back(matrix, rung, rung + 1, rungs[-1])
    return rungs[::-1]


def _turn_back(rows: np.ndarray, source: int, destination: int, angle: np.ndarray) -> None:
    """Multiply from the left by the inverse of a Givens rotation, in place."""
    cos, sin = np.cos(angle / 2), np.sin(angle / 2)
    upper, lower = rows[source], rows[destination]
    rows[source], rows[destination] = cos * upper + sin * lower, cos * lower - sin * upper


def lean_steps(ansatz: Ansatz, tape: AngleTape) -> list[GateStep]:
    """Return the lean circuit, recording on `tape` the formulas for its angles."""
    runs = plan_runs(ansatz, with_ladders(ansatz, tape))
    one_hot = _one_hot_homes(ansatz.registers)
    crowding = _crowding(runs)
    couplings = [_coupled_angles(run)[:2] for run in runs if run.coupling]
    euler = iter(tape.derive(_coupling_as_euler_angles, couplings, 3))
    steps = [GateStep("x", (qubit,)) for qubit in excited_qubits(ansatz.registers)]
    for run in runs:
        if run.coupling:
            steps += _coupled_steps(run, *({slot: 1.0} for slot in next(euler)))
        else:
            steps += decompose(run, one_hot, flipped=min(run.targets, key=crowding.__getitem__))
    return steps


def two_qubit_count(ansatz: Ansatz | QuantumCircuit) -> int:
    """Count the two-qubit gates (CX or CZ) of the lean circuit, before routing.

    An ansatz with routes needs no routing, and this is its count on the chip.

    >>> two_qubit_count(Ansatz.layered("n6,c4", depth=4))
    75
    """
    if (ansatz := as_ansatz(ansatz)).gates:
        return own_two_qubit_count(ansatz.gates)
    if ansatz.routes is not None:
        return sum(1 + moves for walk in ansatz.routes.walks for _, moves in walk)
    return _lean_count(ansatz)


@lru_cache(maxsize=8)  # a search asks first how many gates there are, and then whether they fit
def _lean_count(ansatz: Ansatz) -> int:
    return count_two_qubit(lean_steps(ansatz, AngleTape(ansatz.num_angles)))


def run_two_qubit_count(registers: str | Iterable[Register], rotations: Sequence[Rotation]) -> int:
    """Bound the two-qubit gates of one run of a grown circuit.

    The rotations differ only in their controls, and rotate into a qubit that is still 0. For a
    circuit made of such runs alone, the sum of the bounds is at least `two_qubit_count`.

    >>> run_two_qubit_count("n3", [Rotation.ry(2), Rotation.ry(2, controls=[0, 1])])
    3
    """
    if not rotations:
        return 0
    gates = {(rotation.kind, rotation.targets) for rotation in rotations}
    if len(gates) > 1 or rotations[0].kind == "yy":
        raise ValueError(f"A run is ry or givens on the same targets; got {sorted(gates)}.")
    members = [Member(rotation.controls, slot) for slot, rotation in enumerate(rotations)]
    one_hot = _one_hot_homes(parse_registers(registers))
    flips = Multiplexer(members, one_hot, from_zero=True, any_phase=True).num_flips
    if rotations[0].kind == "ry":
        return flips
    return min(2 * flips + 2, Multiplexer(members, one_hot).num_flips + 3)


def _one_hot_homes(registers: Iterable[Register]) -> dict[int, int]:
    """Map each one-hot qubit to the index of its register."""
    owners = [(i, register) for i, register in enumerate(registers) for _ in range(register.size)]
    return {qubit: index for qubit, (index, register) in enumerate(owners) if register.one_hot}


def _crowding(runs: Sequence[Run]) -> Counter[int]:
    """Count the neighbours that each qubit needs, so that controls can pick the less busy one."""
    neighbours = defaultdict(set)
    for run in runs:
        for qubit in (*run.controls, *run.targets):
            neighbours[qubit].add(frozenset(run.targets))
    return Counter({qubit: len(others) for qubit, others in neighbours.items()})


def _coupled_angles(run: Run) -> tuple[Angle, Angle, Angle]:
    """Return the angles about YY, then about ZY, and about the target's Y."""
    controlled = {m.slot: 0.5 - m.controls[0][1] for m in run.members if m.controls}
    alone = {m.slot: 0.5 if m.controls else 1.0 for m in run.members}
    return {member.slot: 1.0 for member in run.coupling}, controlled, alone


def _coupling_as_euler_angles(yy: np.ndarray, zy: np.ndarray) -> tuple[np.ndarray, ...]:
    """Solve RZ(zy) RY(yy) = RX(after) RZ(middle) RX(before).

    That is what the partner undergoes where the target's Y is +1. Where it is -1, both sides
    are conjugated by X, which reverses `middle` alone: so one rotation about ZY does for two.
    """
    cos_y, sin_y, cos_z, sin_z = np.cos(yy / 2), np.sin(yy / 2), np.cos(zy / 2), np.sin(zy / 2)
    w, x, y, z = cos_z * cos_y, -sin_z * sin_y, cos_z * sin_y, sin_z * cos_y
    mean, spread = np.arctan2(x, w), np.arctan2(-y, z)
    return mean - spread, 2 * np.arctan2(np.hypot(y, z), np.hypot(w, x)), mean + spread


def _coupled_steps(run: Run, before: Angle, middle: Angle, after: Angle) -> list[GateStep]:
    partner, target = run.moved
    flip = GateStep("cz", run.moved)
    return [
        rotate("rx", partner, before),
        *([] if run.is_fresh else [flip]),
        rotate("ry", target, middle),
        flip,
        rotate("rx", partner, after),
        rotate("ry", target, _coupled_angles(run)[2]),
    ]
