"""An ansatz as something that a device can run."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import ParameterVector

from qtabq.ansatz import Ansatz
from qtabq.circuits.lean import lean_steps
from qtabq.circuits.native import with_fractional_gates, with_fused_turns
from qtabq.circuits.routed import routed_steps
from qtabq.circuits.template import PLANNED, Template
from qtabq.gates.angles import AngleTape
from qtabq.gates.steps import append_steps, free_angles


@dataclass(frozen=True)
class AnsatzProgram:
    """The lean circuit of an ansatz: its distribution at any angles, but not always its phases.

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
    tape = AngleTape(ansatz.num_angles)
    routes, bits = ansatz.routes, ansatz.num_qubits
    steps, ends = routed_steps(ansatz) if routes else (lean_steps(ansatz, tape), list(range(bits)))
    if fractional:
        steps = with_fractional_gates(steps, tape)
    steps = with_fused_turns(steps, tape)
    angles = free_angles(steps)
    width = len(routes.layout) if routes else bits
    circuit = QuantumCircuit(QuantumRegister(width, "q"), ClassicalRegister(bits, "meas"))
    circuit.name = "ansatz"
    append_steps(circuit, steps, ParameterVector("p", len(angles)))
    circuit.measure(ends, circuit.clbits)
    outline = width, [(s.name, *map(int, s.qubits), s.is_fixed and s.angles) for s in steps]
    if routes:
        circuit.metadata = {PLANNED: (routes.backend, routes.layout)}
    key = hashlib.sha256(repr((outline, routes) if routes else outline).encode()).hexdigest()
    return Template(circuit, tape.angle_map(angles), key)
