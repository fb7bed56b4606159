"""An ansatz as something that a device can run."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import ParameterVector

from qtabq.ansatz import Ansatz
from qtabq.ansatz.plain import PlainCircuit
from qtabq.circuits.lean import lean_steps
from qtabq.circuits.native import with_fractional_gates, with_fused_turns
from qtabq.circuits.own_gates import own_steps
from qtabq.circuits.routed import routed_steps
from qtabq.circuits.template import PLANNED, Template
from qtabq.exact.gate_angles import GateAngles
from qtabq.gates.angles import AngleTape
from qtabq.gates.steps import GateStep, append_steps, free_angles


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
