"""Small programs for the hardware tests, and their ideal distributions."""

import hashlib

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Statevector

from qtabq.circuits.template import Template


class Plain:
    """A circuit whose parameters are the model's angles. Clbit i reads `measured[i]`."""

    def __init__(self, circuit, measured=None):
        self.unmeasured, self.measured = circuit, list(measured or range(circuit.num_qubits))
        self.circuit = circuit.copy()
        self.circuit.add_register(ClassicalRegister(len(self.measured), "meas"))
        self.circuit.measure(self.measured, range(len(self.measured)))
        steps = [
            (s.name, [self.circuit.find_bit(q).index for q in s.qubits], list(map(str, s.params)))
            for s in self.circuit.data
        ]
        self.key = hashlib.sha256(repr(steps).encode()).hexdigest()

    def template(self, *, fractional=False):
        return Template(self.circuit, lambda angles: angles, self.key)

    def angles(self, rows=1, seed=0):
        return np.random.default_rng(seed).uniform(0, np.pi, (rows, self.circuit.num_parameters))

    def ideal(self, row):
        return Statevector(self.unmeasured.assign_parameters(row)).probabilities(self.measured)


def chain(width, layers=1):
    """RY on every qubit, then CRY down the line."""
    circuit, angles = QuantumCircuit(width), iter(ParameterVector("t", layers * (2 * width - 1)))
    for _ in range(layers):
        for qubit in range(width):
            circuit.ry(next(angles), qubit)
        for qubit in range(1, width):
            circuit.cry(next(angles), qubit - 1, qubit)
    return Plain(circuit)


def coins(width):
    """Unconnected qubits; qubit i reads 1 with chance sin^2(angle i / 2)."""
    circuit = QuantumCircuit(width)
    for qubit, angle in enumerate(ParameterVector("t", width)):
        circuit.ry(angle, qubit)
    return Plain(circuit)


def tangle(width, gates, seed=0):
    """Rotations and CX between random pairs, read in a random order."""
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(width)
    for angle in ParameterVector("t", gates):
        first, second = rng.choice(width, 2, replace=False).tolist()
        circuit.ry(angle, first)
        circuit.rz(rng.uniform(0, 3), second)
        circuit.cx(first, second)
    return Plain(circuit, rng.permutation(width).tolist())


def walk(width, window):
    """Each new qubit walks past its predecessors on a line, by CZ and SWAP merged into two CZ."""
    circuit, angles = QuantumCircuit(width), iter(ParameterVector("t", width * (window + 1)))
    for new in range(width):
        circuit.ry(next(angles), new)
        for here in range(new, max(new - window, 0), -1):
            for _ in range(2):
                circuit.h([here, here - 1])
                circuit.cz(here, here - 1)
            circuit.h([here, here - 1])
            circuit.ry(next(angles), here - 1)
    return Plain(circuit)


def grown(width, seed=0):
    """Each qubit is turned by two random earlier ones, so that a chip needs SWAPs."""
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(width)
    angles = iter(ParameterVector("t", 3 * width))
    for target in range(width):
        circuit.ry(next(angles), target)
        for control in rng.permutation(target)[:2].tolist():
            circuit.cz(control, target)
            circuit.ry(next(angles), target)
    return Plain(circuit)


def frequencies(bits):
    """Return how often each outcome occurs in (shots, clbits)."""
    width = bits.shape[-1]
    return np.bincount(bits @ (1 << np.arange(width)), minlength=2**width) / len(bits)


def distance(p, q):
    return np.abs(p - q).sum() / 2
