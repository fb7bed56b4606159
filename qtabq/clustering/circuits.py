"""The built-in encodings as parameterised circuits, the swap test, and the seeding circuit.

A real state on n qubits is a tree of 2^n - 1 RY angles: qubit q turns by an angle that depends on
the q qubits before it. Qubit 0 is the least significant bit of a basis state's index.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import ParameterVector
from scipy.linalg import hadamard

from qtabq.circuits.template import Template
from qtabq.clustering.encodings import Encoding


def branch_angles(states: np.ndarray) -> list[np.ndarray]:
    """Return for each qubit its RY angle given each value of the qubits before it."""
    levels = []
    while states.shape[1] > 1:
        zero, one = np.split(states, 2, axis=1)
        levels.append(2 * np.arctan2(one, zero))
        states = np.hypot(zero, one)
    return levels[::-1]


def gray_angles(branches: np.ndarray) -> np.ndarray:
    """Return the gate angles with which `multiplex` turns each branch by its own angle."""
    index = np.arange(branches.shape[1])
    return branches @ hadamard(len(index))[:, index ^ (index >> 1)] / len(index)


def multiplex(circuit: QuantumCircuit, target: int, angles: Sequence[Any], *, close: bool) -> None:
    for step, angle in enumerate(angles):
        if step:
            circuit.cx((step & -step).bit_length() - 1, target)
        circuit.ry(angle, target)
    if close and target:
        circuit.cx(target - 1, target)


def tree(qubits: int, angles: Sequence[Any]) -> QuantumCircuit:
    circuit = QuantumCircuit(qubits)
    for qubit in range(qubits):
        multiplex(circuit, qubit, angles[2**qubit - 1 : 2 ** (qubit + 1) - 1], close=False)
    return circuit


def tree_angles(levels: list[np.ndarray]) -> list[np.ndarray]:
    """Each multiplexer's closing CX is left out: on a fresh qubit, X RY(t) equals RY(pi - t)."""
    flipped = [np.arange(level.shape[1]) >= level.shape[1] / 2 for level in levels]
    return [gray_angles(np.where(f, np.pi - t, t)) for f, t in zip(flipped, levels, strict=True)]


def state_circuit(encoding: Encoding, name: str = "x") -> QuantumCircuit:
    """Return the circuit that prepares a row's state when bound to its `feature_values`."""
    qubits = encoding.amplitude_qubits
    values = ParameterVector(name, 2**qubits - 1 + encoding.num_qubits - qubits)
    circuit = QuantumCircuit(encoding.num_qubits)
    circuit.compose(tree(qubits, values), range(qubits), inplace=True)
    for qubit, value in enumerate(values[2**qubits - 1 :], qubits):
        circuit.ry(np.pi * value, qubit)
    return circuit


def feature_values(encoding: Encoding, rows: np.ndarray, *, centres: bool = False) -> np.ndarray:
    """Return the parameters of `state_circuit`. For the angle encoding they are the rows."""
    trees = tree_angles(branch_angles(encoding.amplitudes(rows)))
    return np.hstack([*trees, encoding.turns(rows, centres=centres)])


def measured(circuit: QuantumCircuit, qubits: Sequence[int], key: str) -> Template:
    whole = QuantumCircuit(QuantumRegister(circuit.num_qubits, "q"))
    whole.add_register(ClassicalRegister(len(qubits), "meas"))
    whole.compose(circuit, inplace=True)
    whole.measure(qubits, range(len(qubits)))
    return Template(whole, np.asarray, f"kmeans/{key}")


@dataclass(frozen=True)
class SwapTestProgram:
    """The swap test, whose one bit is 0 with probability (1 + fidelity) / 2.

    Its angles are a row's `feature_values`, then a centre's.
    """

    encoding: Encoding

    def template(self, *, fractional: bool = False) -> Template:
        qubits = self.encoding.num_qubits
        circuit = QuantumCircuit(1 + 2 * qubits)
        circuit.compose(state_circuit(self.encoding, "a"), range(1, 1 + qubits), inplace=True)
        circuit.compose(
            state_circuit(self.encoding, "b"), circuit.qubits[1 + qubits :], inplace=True
        )
        circuit.h(0)
        for qubit in range(1, 1 + qubits):
            circuit.cswap(0, qubit, qubit + qubits)
        circuit.h(0)
        return measured(circuit, [0], f"swap/{self.encoding.amplitude_qubits}/{qubits}")


@dataclass(frozen=True)
class ChoiceProgram:
    """A superposition of 2^qubits options, of which a measurement picks one."""

    qubits: int

    def template(self, *, fractional: bool = False) -> Template:
        circuit = tree(self.qubits, ParameterVector("t", 2**self.qubits - 1))
        return measured(circuit, range(self.qubits), f"choice/{self.qubits}")

    def angles(self, masses: np.ndarray) -> np.ndarray:
        """Return the row of angles that picks each option in proportion to its mass."""
        return np.hstack(tree_angles(branch_angles(np.sqrt(masses)[None])))
