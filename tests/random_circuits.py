"""Seeded random ansätze, and their distributions from Qiskit's own library gates."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import RYGate, RYYGate, XXPlusYYGate
from qiskit.quantum_info import Operator, Statevector

from qtabq.ansatz import Ansatz, Register, Rotation


def random_registers(rng, most_qubits=9):
    registers = []
    while not registers or rng.random() < 0.75:
        one_hot = bool(rng.integers(2))
        size = int(rng.integers(1 + one_hot, 5))
        if sum(r.size for r in registers) + size > most_qubits:
            break
        registers.append(Register(size, one_hot))
    return registers


def _controls(rng, allowed):
    chosen = rng.permutation(list(allowed))[: rng.integers(4)]
    return {int(qubit): int(rng.integers(2)) for qubit in chosen}


def random_ansatz(rng):
    empty = Ansatz(random_registers(rng), [])
    qubits = set(range(empty.num_qubits))
    binary = [q for q in qubits if not empty.registers[empty.register_of[q]].one_hot]
    rotations = []
    for target in rng.integers(empty.num_qubits, size=rng.integers(1, 25)).tolist():
        span = empty.spans[empty.register_of[target]]
        if target not in binary:
            other = int(rng.choice([q for q in span if q != target]))
            controls = _controls(rng, qubits - set(span))
            rotations.append(Rotation.givens(target, other, controls=controls))
        elif len(binary) > 1 and rng.random() < 0.4:
            other = int(rng.choice([q for q in binary if q != target]))
            controls = _controls(rng, qubits - {target, other})
            rotations.append(Rotation.yy(target, other, controls=controls))
        else:
            rotations.append(Rotation.ry(target, controls=_controls(rng, qubits - {target})))
    return Ansatz(empty.registers, rotations)


def random_chain(rng):
    """An ansatz in which nothing interferes, as growth builds them."""
    empty = Ansatz(random_registers(rng), [])
    rotations = []
    for register, span in zip(empty.registers, empty.spans, strict=True):
        for qubit in span[register.one_hot :]:
            source = int(rng.integers(span[0], qubit)) if register.one_hot else None
            for _ in range(rng.integers(0 if qubit == span[-1] else 1, 4)):
                rotations.append(
                    Rotation.givens(source, qubit, controls=_controls(rng, range(span[0])))
                    if register.one_hot
                    else Rotation.ry(qubit, controls=_controls(rng, range(qubit)))
                )
    return Ansatz(empty.registers, rotations)


def all_values(ansatz):
    return np.indices(ansatz.shape).reshape(len(ansatz.shape), -1).T


def valid_probabilities(ansatz, state):
    """Pick a Statevector's probabilities for `all_values`."""
    return state.probabilities()[
        ansatz.to_bits(all_values(ansatz)) @ 2 ** np.arange(state.num_qubits)
    ]


def library_probabilities(ansatz, angles):
    start = QuantumCircuit(ansatz.num_qubits)
    for register, span in zip(ansatz.registers, ansatz.spans, strict=True):
        if register.one_hot:
            start.x(span[0])
    state = Statevector(start)
    for rotation, angle in zip(ansatz.rotations, angles, strict=True):
        gate = {"ry": RYGate(angle), "yy": RYYGate(angle), "givens": XXPlusYYGate(angle, np.pi / 2)}
        gate = gate[rotation.kind]
        if rotation.controls:
            pattern = sum(value << k for k, (_, value) in enumerate(rotation.controls))
            gate = gate.control(len(rotation.controls), ctrl_state=pattern, annotated=True)
        state = state.evolve(Operator(gate), list(rotation.qubits))
    return valid_probabilities(ansatz, state)
