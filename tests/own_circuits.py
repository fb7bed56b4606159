"""Circuits as researchers write them, and their distributions by Qiskit's Statevector."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector, library
from qiskit.quantum_info import (
    SparsePauliOp,
    Statevector,
    random_clifford,
    random_unitary,
)

from qtabq import Ansatz
from qtabq.ansatz.plain import standard_gates


def born(circuit, angles, measured=None):
    """Return the probabilities with the first measured qubit as the most significant bit."""
    bound = circuit.assign_parameters(angles).remove_final_measurements(inplace=False)
    qubits = list(range(circuit.num_qubits) if measured is None else measured)
    return Statevector(bound).probabilities(qubits[::-1])


def slope(function, angles, step=1e-5):
    shifts = step * np.eye(len(angles))
    return np.array([function(angles + s) - function(angles - s) for s in shifts]) / (2 * step)


def stirred(width):
    """Return a start in which every amplitude has its own size and phase."""
    circuit = QuantumCircuit(width)
    for qubit in range(width):
        circuit.u(0.7 + 0.4 * qubit, 0.3 * qubit + 0.2, 0.0, qubit)
    return circuit


def one_gate(name):
    gate = standard_gates()[name]
    width, t = max(gate.num_qubits, 2), ParameterVector("t", len(gate.params) + 1)
    circuit = stirred(width)
    circuit.ry(t[-1], 0)
    circuit.append(gate.base_class(*t[:-1]), np.roll(range(width), 1)[: gate.num_qubits].tolist())
    return circuit.compose(stirred(width))


def expressions():
    # Their names sort as t10, t2, "x0 + 1", which is not the order of use.
    a, b, c = Parameter("t2"), Parameter("t10"), Parameter("x0 + 1")
    circuit = stirred(3)
    circuit.ry(a, 0)
    circuit.ry(2 * a - 0.3 * b + 1, 1)
    circuit.crx(a * b, 0, 2)
    circuit.barrier()
    circuit.u(c.sin() + b**2, -a, 0.4, 2)
    circuit.rzz((np.pi - a) * (np.pi - c), 1, 2)
    circuit.cry((a * a + 1).log() / (2 + c.cos()), 2, 1, ctrl_state=0)
    circuit.rx(abs(b).arctan() - (c / 3).exp(), 0)
    circuit.h([1, 2])
    return circuit


def nested():
    t, inner, outer = ParameterVector("w", 12), QuantumCircuit(2, name="h"), QuantumCircuit(3)
    inner.ry(t[10] - t[2], 0)
    inner.cp(t[11], 0, 1)
    inner.global_phase = t[0]
    outer.append(inner.to_gate().control(1), [2, 0, 1])
    outer.append(inner.to_instruction().inverse(), [1, 2])
    circuit = stirred(4)
    circuit.append(outer.to_instruction(), [3, 0, 2])
    circuit.mcx([0, 1, 2], 3)
    circuit.unitary(random_unitary(4, seed=0), [1, 3])
    circuit.append(library.PermutationGate([2, 0, 1]), [0, 1, 3])
    circuit.append(random_clifford(2, seed=0), [2, 1])
    circuit.append(library.RYGate(t[3]).control(2, annotated=True), [3, 1, 0])
    circuit.append(library.SGate().inverse(annotated=True), [0])
    return circuit.compose(stirred(4))


def conserving():
    circuit = QuantumCircuit(4)
    circuit.x([0, 2])
    return circuit.compose(library.excitation_preserving(4, "fsim", reps=1))


def evolved():
    circuit, terms = stirred(3), SparsePauliOp(["XYZ", "YXZ"], [0.5, -1.5])
    circuit.append(library.PauliEvolutionGate(terms, Parameter("time")), range(3))
    return circuit.decompose("PauliEvolution")


CIRCUITS = {
    "efficient_su2": lambda: library.efficient_su2(5, reps=2),
    "real_amplitudes": lambda: library.real_amplitudes(7, "circular", reps=1),
    "n_local": lambda: library.n_local(4, ["rx", "u"], ["crz", "cz"], "full", reps=1),
    "qaoa": lambda: library.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ", "ZIZ"], [1, 0.7, 2**0.5]), 2),
    "feature_map": lambda: library.zz_feature_map(3, reps=2),
    "layered": lambda: Ansatz.layered("n2,c3", 2).circuit(),
    "conserving": conserving,
    "evolved": evolved,
    "expressions": expressions,
    "nested": nested,
}


def iqp(width, pairs):
    circuit, t = QuantumCircuit(width), iter(ParameterVector("t", width + len(pairs)))
    circuit.h(range(width))
    for qubit in range(width):
        circuit.rz(next(t), qubit)
    for pair in pairs:
        circuit.rzz(next(t), *pair)
    circuit.h(range(width))
    return circuit
