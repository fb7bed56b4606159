"""The readable circuit: one gate per rotation, on wires named after the columns."""

import re
from collections.abc import Sequence

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Parameter

from qtabq.ansatz.parts import Register, Rotation, excited_qubits
from qtabq.ansatz.plain import PlainCircuit
from qtabq.gates.library import PLAIN_GATES, ControlledRotation

MAX_LABEL_LENGTH = 40
# Words of OpenQASM 3 that Qiskit's exporter lets through as names, and its importer then rejects.
_KEYWORDS = {
    "case",
    "default",
    "false",
    "im",
    "nop",
    "pragma",
    "readonly",
    "switch",
    "true",
    "void",
}


def logical_circuit(
    registers: Sequence[Register],
    gates: Sequence[Rotation] | PlainCircuit,
    angles: np.ndarray | None,
    *,
    measure: bool,
) -> QuantumCircuit:
    """Build what `Ansatz.circuit` returns."""
    labels = [label for r in registers for label in r.labels or [""] * r.size]
    if isinstance(gates, PlainCircuit):
        measured, named = gates.measured, dict(zip(gates.measured, labels, strict=True))
        labels = [named.get(qubit, "") for qubit in range(gates.width)]
        circuit = gates.circuit(angles, _wires(labels, [name for name, _ in gates.parameters]))
    else:
        measured, circuit = tuple(range(len(labels))), _rotating(registers, gates, angles, labels)
    if measure:
        circuit.add_register(ClassicalRegister(len(measured), "meas"))
        circuit.barrier()
        circuit.measure(measured, circuit.clbits)
    return circuit


def _rotating(
    registers: Sequence[Register],
    rotations: Sequence[Rotation],
    angles: np.ndarray | None,
    labels: Sequence[str],
) -> QuantumCircuit:
    # Padded names keep their order through OpenQASM 3, which a ParameterVector does not.
    digits = len(str(len(rotations) - 1))
    names = [f"t{index:0{digits}}" for index in range(len(rotations))]
    values = map(Parameter, names) if angles is None else angles.tolist()
    circuit = QuantumCircuit(*_wires(labels, names), name="ansatz")
    for qubit in excited_qubits(registers):
        circuit.x(qubit)
    for rotation, value in zip(rotations, values, strict=True):
        required = tuple(bit for _, bit in rotation.controls)
        kind = rotation.kind
        gate = ControlledRotation(kind, required, value) if required else PLAIN_GATES[kind](value)
        circuit.append(gate, rotation.qubits, copy=False)
    return circuit


def _wires(labels: Sequence[str], parameters: Sequence[str]) -> list[QuantumRegister]:
    """Name each qubit distinctly, without what a drawing would read as markup."""
    taken = {"meas", *parameters, *_KEYWORDS}
    names = []
    for qubit, label in enumerate(labels):
        name = re.sub(r"[^\w<>=+\-.,:;()\[\]/*?!|@]+", "_", label).strip("_") or f"q{qubit}"
        if len(name) > MAX_LABEL_LENGTH:
            name = f"{name[: MAX_LABEL_LENGTH // 2]}..{name[2 - MAX_LABEL_LENGTH // 2 :]}"
        while name in taken:
            name += f".{qubit}"
        taken.add(name)
        names.append(name)
    return [QuantumRegister(1, name) for name in names]
