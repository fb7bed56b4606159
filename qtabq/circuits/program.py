"""An ansatz as something that a device can run.

Its gates are lean, follow the ansatz's own routes or are the user's. They then get the rewrites
that a transpiler cannot make while the angles are unbound.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import combinations, groupby
from math import prod

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import ParameterVector

from qtabq.ansatz import Ansatz, Rotation
from qtabq.ansatz.angle_sums import ONE, Angle, AngleTape, scaled
from qtabq.ansatz.gate_angles import GateAngles
from qtabq.ansatz.plain import PlainCircuit
from qtabq.ansatz.steps import GateStep, append_steps, free_angles, rotate
from qtabq.circuits.lean import lean_steps
from qtabq.circuits.own_gates import own_steps
from qtabq.circuits.template import PLANNED, Template
from qtabq.collector import collector_paused

_AXES = {"rx": (1, 0, 0), "ry": (0, 1, 0), "rz": (0, 0, 1), "h": (0.5**0.5, 0, 0.5**0.5)}
_AXES |= dict.fromkeys(("x", "sx", "sxdg"), _AXES["rx"])
_FIXED_ANGLES = {"h": np.pi, "x": np.pi, "sx": np.pi / 2, "sxdg": -np.pi / 2}


def with_fractional_gates(steps: Sequence[GateStep], tape: AngleTape) -> list[GateStep]:
    """Replace each CZ, RY, CZ on one pair by a single RZZ with its angle in [0, pi/2]."""
    starts: list[int] = []
    for index, (flip, turn, again) in enumerate(zip(steps, steps[1:], steps[2:], strict=False)):
        is_turn = turn.name == "ry" and turn.qubits == flip.qubits[1:]
        overlaps = starts and index <= starts[-1] + 2
        if flip.name == "cz" and is_turn and again == flip and not overlaps:
            starts.append(index)
    folded = tape.derive(_fold, [steps[start + 1].angles for start in starts], 3)
    result: list[GateStep] = []
    done = 0
    for start, slots in zip(starts, folded, strict=True):
        control, target = steps[start].qubits
        size, reversal, half_turns = ({slot: 1.0} for slot in slots)
        result += [
            *steps[done:start],
            rotate("rx", control, reversal),
            GateStep("sx", (target,)),
            GateStep("rzz", (control, target), (size,)),
            GateStep("sxdg", (target,)),
            rotate("rx", control, scaled(reversal, -1)),
            rotate("rz", control, half_turns),
            rotate("ry", target, half_turns),
        ]
        done = start + 3
    return [*result, *steps[done:]]


def _fold(angle: np.ndarray) -> tuple[np.ndarray, ...]:
    """Split off whole half turns, which are one-qubit gates, and the sign, which an X reverses."""
    half_turns = np.pi * np.round(angle / np.pi)
    rest = angle - half_turns
    return np.minimum(np.abs(rest), np.pi / 2), np.pi * (rest < 0), half_turns


def with_fused_turns(steps: Sequence[GateStep], tape: AngleTape) -> list[GateStep]:
    """Merge each stretch of one-qubit gates that depends on the angles into one U gate."""
    stretches: list[list[int]] = []
    current: dict[int, list[int]] = {}
    for index, step in enumerate(steps):
        if len(step.qubits) == 1:
            current.setdefault(step.qubits[0], []).append(index)
        else:
            stretches += [current.pop(qubit) for qubit in step.qubits if qubit in current]
    alike = defaultdict(list)
    for stretch in (*stretches, *current.values()):
        if len(stretch) > 1 and not all(steps[index].is_fixed for index in stretch):
            alike[tuple(steps[index].name for index in stretch)].append(stretch)
    result: list[GateStep | None] = list(steps)
    for names, group in alike.items():
        cases = [[_angle_of(steps[index]) for index in stretch] for stretch in group]
        fused = tape.derive(partial(_u_angles, names), cases, 3)
        for (first, *others), slots in zip(group, fused, strict=True):
            result[first] = GateStep("u", steps[first].qubits, tuple({slot: 1.0} for slot in slots))
            for index in others:
                result[index] = None
    return [step for step in result if step]


def _angle_of(step: GateStep) -> Angle:
    return step.angles[0] if step.angles else {ONE: _FIXED_ANGLES[step.name]}


def _u_angles(names: Sequence[str], *angles: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return U's three angles for a product of rotations, from the first column of its matrix."""
    top, bottom = np.ones_like(angles[0], dtype=complex), np.zeros_like(angles[0], dtype=complex)
    for name, angle in zip(names, angles, strict=True):
        x, y, z = _AXES[name]
        cos, sin = np.cos(angle / 2), np.sin(angle / 2)
        keep, move = cos - 1j * z * sin, (y - 1j * x) * sin
        top, bottom = keep * top - move.conj() * bottom, move * top + keep.conj() * bottom
    upper, lower = np.angle(top), np.angle(bottom)
    return 2 * np.arctan2(np.abs(bottom), np.abs(top)), lower - upper, -lower - upper


Parity = frozenset[int]


def routed_steps(ansatz: Ansatz) -> tuple[list[GateStep], list[int]]:
    """Return the gates on wires that stay in place, and the wire where each qubit ends."""
    assert ansatz.routes is not None
    wire = list(range(len(ansatz.routes.layout)))
    finished: set[int] = set()
    steps: list[GateStep] = []
    for (target, *_), run in groupby(enumerate(ansatz.rotations), lambda pair: pair[1].targets):
        walk = ansatz.routes.walks[target]
        turns = _turns(target, _parities(run), [{q} & finished for q, _ in walk])
        steps += [rotate("ry", wire[target], angle) for angle in turns[:1] if angle]
        for index, (partner, moves) in enumerate(walk, 1):
            pair = wire[partner], wire[target]
            steps += _cz_and_swap(*pair) if moves else [GateStep("cz", pair)]
            if moves:
                wire[target], wire[partner] = pair
            if turn := turns[index]:
                steps.append(rotate("ry", wire[target], turn))
            # Gates run as late as they can. Without a barrier, a qubit would wait for its last
            # rotation or Hadamard in superposition, where it dephases.
            if index == len(walk) or (moves and walk[index][0] != partner):
                steps.append(GateStep("barrier", pair))
        finished.add(target)
    return steps, wire[: ansatz.num_qubits]


def _parities(run: Iterable[tuple[int, Rotation]]) -> dict[Parity, Angle]:
    """Write the sum of a run's rotations as an angle for each parity of its controls."""
    terms: dict[Parity, Angle] = defaultdict(dict)
    for slot, rotation in run:
        for size in range(len(rotation.controls) + 1):
            for controls in combinations(rotation.controls, size):
                sign = prod(1 - 2 * value for _, value in controls)
                parity = frozenset(qubit for qubit, _ in controls)
                terms[parity][slot] = sign / 2 ** len(rotation.controls)
    return terms


def _turns(target: int, terms: dict[Parity, Angle], met: Sequence[set[int]]) -> list[Angle | None]:
    """Return the rotation before each step and after the last, given the control met in each.

    Reversing all rotations changes no probability, so any point of the walk can be its origin.
    """
    held: list[Parity] = [frozenset()]
    for control in met:
        held.append(held[-1] ^ control)
    for origin in held:
        left = dict(terms)
        turns = [left.pop(parity ^ origin, None) for parity in held]
        if not left:
            return turns
    raise ValueError(f"The walk of qubit {target} does not reach the controls of its rotations.")


def _cz_and_swap(first: int, second: int) -> list[GateStep]:
    both = [GateStep("h", (first,)), GateStep("h", (second,))]
    cz = GateStep("cz", (first, second))
    return [*both, cz, *both, cz, *both]


@dataclass(frozen=True)
class AnsatzProgram:
    """The lean circuit of an ansatz: its distribution at any angles, but not always its phases.

    A user's Qiskit circuit keeps its own gates.

    >>> template = AnsatzProgram(Ansatz.layered("n2,c2")).template()
    >>> template.circuit.assign_parameters(template.angle_map([[0.1] * 6])[0]).num_parameters
    0
    """

    ansatz: Ansatz

    def template(self, *, fractional: bool = False) -> Template:
        """Return the circuit; `fractional` allows `rzz` gates with angles in [0, pi/2]."""
        shared = _template(self.ansatz, fractional)
        return Template(shared.circuit.copy(), shared.angle_map, shared.key)


@lru_cache(maxsize=8)
@collector_paused()
def _template(ansatz: Ansatz, fractional: bool) -> Template:
    if ansatz.gates:
        return _own_template(ansatz.gates, fractional)
    tape = AngleTape(ansatz.num_angles)
    routes, bits = ansatz.routes, ansatz.num_qubits
    steps, ends = routed_steps(ansatz) if routes else (lean_steps(ansatz, tape), list(range(bits)))
    if fractional:
        steps = with_fractional_gates(steps, tape)
    steps = with_fused_turns(steps, tape)
    template = _built(steps, tape, len(routes.layout) if routes else bits, ends, routes)
    if routes:
        template.circuit.metadata = {PLANNED: (routes.backend, routes.layout)}
    return template


def _own_template(gates: PlainCircuit, fractional: bool) -> Template:
    """Give each gate angle a parameter, so that shifting a single gate needs no other circuit."""
    tape, steps = AngleTape(len(gates.formulas)), own_steps(gates, fractional=fractional)
    if fractional:
        steps = with_fractional_gates(steps, tape)
    untied = _built(steps, tape, gates.width, gates.measured, gates.measured)
    model, formulas = AngleTape(len(gates.parameters)), GateAngles(gates)
    checked = model.angle_map([{index: 1.0} for index in range(model.num_angles)])

    def angle_map(angles: np.ndarray) -> np.ndarray:
        rows = [formulas.evaluate(row)[0] for row in checked(angles)]
        return untied.angle_map(np.reshape(rows, (-1, tape.num_angles)))

    return replace(untied, angle_map=angle_map)


def _built(
    steps: Sequence[GateStep], tape: AngleTape, width: int, ends: Sequence[int], placing: object
) -> Template:
    """Qubit `ends[i]` is measured into bit i. `placing` is what the key needs to tell them."""
    angles = free_angles(steps)
    circuit = QuantumCircuit(QuantumRegister(width, "q"), ClassicalRegister(len(ends), "meas"))
    circuit.name = "ansatz"
    append_steps(circuit, steps, ParameterVector("p", len(angles)))
    circuit.measure(ends, circuit.clbits)
    outline = width, [(s.name, *map(int, s.qubits), s.is_fixed and s.angles) for s in steps]
    key = hashlib.sha256(repr((outline, placing) if placing else outline).encode()).hexdigest()
    return Template(circuit, tape.angle_map(angles), key)
