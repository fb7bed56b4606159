"""The circuits of clustering: states, compute-uncompute blocks, the swap test, and seeding.

A real state on n qubits is a tree of 2^n - 1 RY angles: qubit q turns by an angle that depends on
the q qubits before it. Qubit 0 is the least significant bit of a basis state's index.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import ParameterVector
from qiskit.transpiler import CouplingMap, generate_preset_pass_manager
from scipy.linalg import hadamard

from qtabq.circuits.template import Template
from qtabq.clustering.encodings.built_in import Encoding
from qtabq.clustering.encodings.feature_maps import FeatureMap

_ROUTING_SEEDS = 8  # a block is short, so trying several routes costs little


def branch_angles(states: np.ndarray) -> list[np.ndarray]:
    """Return for each qubit its RY angle given each value of the qubits before it."""
    levels = []
    while states.shape[1] > 1:
        zero, one = np.split(states, 2, axis=1)
        levels.append(2 * np.arctan2(one, zero))
        states = np.hypot(zero, one)
    return levels[::-1]


def _gray_angles(branches: np.ndarray) -> np.ndarray:
    """Return the gate angles with which `_multiplex` turns each branch by its own angle."""
    index = np.arange(branches.shape[1])
    return branches @ hadamard(len(index))[:, index ^ (index >> 1)] / len(index)


def _multiplex(circuit: QuantumCircuit, target: int, angles: Sequence[Any], *, close: bool) -> None:
    for step, angle in enumerate(angles):
        if step:
            circuit.cx((step & -step).bit_length() - 1, target)
        circuit.ry(angle, target)
    if close and target:
        circuit.cx(target - 1, target)


def tree(qubits: int, angles: Sequence[Any]) -> QuantumCircuit:
    circuit = QuantumCircuit(qubits)
    for qubit in range(qubits):
        _multiplex(circuit, qubit, angles[2**qubit - 1 : 2 ** (qubit + 1) - 1], close=False)
    return circuit


def tree_angles(levels: list[np.ndarray]) -> list[np.ndarray]:
    """Each multiplexer's closing CX is left out: on a fresh qubit, X RY(t) equals RY(pi - t)."""
    flipped = [np.arange(level.shape[1]) >= level.shape[1] / 2 for level in levels]
    return [_gray_angles(np.where(f, np.pi - t, t)) for f, t in zip(flipped, levels, strict=True)]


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


def _measured(circuit: QuantumCircuit, qubits: Sequence[int], key: str) -> Template:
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
        return _measured(circuit, [0], f"swap/{self.encoding.amplitude_qubits}/{qubits}")


@dataclass(frozen=True)
class ChoiceProgram:
    """A superposition of 2^qubits options, of which a measurement picks one."""

    qubits: int

    def template(self, *, fractional: bool = False) -> Template:
        circuit = tree(self.qubits, ParameterVector("t", 2**self.qubits - 1))
        return _measured(circuit, range(self.qubits), f"choice/{self.qubits}")

    def angles(self, masses: np.ndarray) -> np.ndarray:
        """Return the row of angles that picks each option in proportion to its mass."""
        return np.hstack(tree_angles(branch_angles(np.sqrt(masses)[None])))


@dataclass(frozen=True)
class TreeBlock:
    """Compute-uncompute for two real states of `qubits` qubits.

    The last qubit's rotations in the two halves merge, so a block of one qubit is a single RY.
    """

    qubits: int

    @property
    def key(self) -> str:
        return str(self.qubits)

    def circuit(self) -> QuantumCircuit:
        half, last = 2 ** (self.qubits - 1), self.qubits - 1
        own, block = ParameterVector("b", 3 * half - 2), QuantumCircuit(self.qubits)
        block.compose(tree(last, own), inplace=True)
        _multiplex(block, last, own[half - 1 : 2 * half - 1], close=True)
        block.compose(tree(last, own[2 * half - 1 :]).inverse(), inplace=True)
        return block

    @staticmethod
    def angles(states: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the circuit's parameters for each pair of states."""
        (*first, last), (*second, other_last) = branch_angles(states), branch_angles(others)
        merged = _gray_angles(last - other_last)
        return np.hstack([*tree_angles(first), merged, *tree_angles(second)])

    def probes(self, count: int) -> np.ndarray:
        """Return parameters for `count` pairs of orthogonal states, then as many of equal ones."""
        bases = np.linalg.qr(np.random.default_rng(0).random((count, 2**self.qubits, 2))).Q
        states, orthogonal = bases[:, :, 0], bases[:, :, 1]
        return np.vstack([self.angles(orthogonal, states), self.angles(states, states)])


@dataclass(frozen=True)
class FeatureMapBlock:
    """Compute-uncompute for a feature map.

    Each qubit starts with an RY that is 0, except in a probe: flipping a qubit there makes the
    two states orthogonal, whatever the map.
    """

    feature_map: FeatureMap

    @property
    def qubits(self) -> int:
        return self.feature_map.num_qubits

    @property
    def key(self) -> str:
        return f"map-{self.feature_map.key}"

    def circuit(self) -> QuantumCircuit:
        count = len(self.feature_map.formulas)
        own, block = ParameterVector("b", 2 * count + self.qubits), QuantumCircuit(self.qubits)
        for qubit, flip in enumerate(own[2 * count :]):
            block.ry(flip, qubit)
        block.compose(self.feature_map.template(own[:count]), inplace=True)
        block.compose(self.feature_map.template(own[count : 2 * count]).inverse(), inplace=True)
        return block

    def angles(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the circuit's parameters for each pair of rows."""
        flips = np.zeros((len(rows), self.qubits))
        return np.hstack([self.feature_map.angles(rows), self.feature_map.angles(others), flips])

    def probes(self, count: int) -> np.ndarray:
        """Return parameters for `count` pairs of orthogonal states, then as many of equal ones."""
        rows = np.random.default_rng(0).random((count, self.feature_map.num_features))
        angles = np.tile(self.angles(rows, rows), (2, 1))
        angles[np.arange(count), -1 - np.arange(count) % self.qubits] = np.pi
        return angles


def pair_angles(
    encoding: Encoding | FeatureMap, rows: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """Return block parameters for rows[i] against centres[i], as (pairs, blocks, parameters)."""
    if isinstance(encoding, FeatureMap):
        return FeatureMapBlock(encoding).angles(rows, centres)[:, None]
    blocks = []
    if encoding.amplitude:
        states = encoding.amplitudes(rows), encoding.amplitudes(centres)
        blocks.append(TreeBlock.angles(*states)[:, None])
    if encoding.angle:
        turns = encoding.turns(rows) - encoding.turns(centres, centres=True)
        blocks.append(np.pi * turns[:, :, None])
    return np.concatenate(blocks, axis=1)


@dataclass(frozen=True)
class OverlapProgram:
    """`copies` of a compute-uncompute `block`, side by side.

    A block reads all zeros with probability equal to its fidelity. With `on_lines`, gates join
    only consecutive qubits of a block.
    """

    block: TreeBlock | FeatureMapBlock
    copies: int
    on_lines: bool = False

    @classmethod
    def for_one_pair(cls, encoding: Encoding | FeatureMap) -> "OverlapProgram":
        """Return the blocks whose fidelities multiply to that of one row and one centre."""
        if isinstance(encoding, FeatureMap):
            return cls(FeatureMapBlock(encoding), 1)
        qubits = max(encoding.amplitude_qubits, 1)
        return cls(TreeBlock(qubits), encoding.num_qubits // qubits)

    @property
    def qubits(self) -> int:
        """The qubits of one block."""
        return self.block.qubits

    def template(self, *, fractional: bool = False) -> Template:
        return self._template

    @cached_property
    def _template(self) -> Template:
        block = _routed_on_a_line(self.block.circuit()) if self.on_lines else self.block.circuit()
        size = block.num_parameters
        angles = ParameterVector("t", size * self.copies)
        circuit = QuantumCircuit(self.qubits * self.copies)
        for copy in range(self.copies):
            bound = block.assign_parameters(angles[copy * size : (copy + 1) * size])
            circuit.compose(
                bound, range(copy * self.qubits, (copy + 1) * self.qubits), inplace=True
            )
        key = f"overlap/{self.block.key}x{self.copies}{'/lines' * self.on_lines}"
        return _measured(circuit, range(circuit.num_qubits), key)


def _routed_on_a_line(block: QuantumCircuit) -> QuantumCircuit:
    """Where each qubit starts and ends is of no account, since all zeros go in and are counted."""
    line = CouplingMap.from_line(block.num_qubits)
    managers = (
        generate_preset_pass_manager(
            0, coupling_map=line, layout_method="sabre", seed_transpiler=seed
        )
        for seed in range(_ROUTING_SEEDS)
    )
    routed = min((manager.run(block) for manager in managers), key=len)
    # Spelled out, or the device's transpiler would drop the swaps and route afresh.
    return routed.decompose("swap")
