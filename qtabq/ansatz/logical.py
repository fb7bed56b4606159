"""The readable circuit: one gate per rotation, on wires named after the columns."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import ControlledGate, Gate, Parameter, ParameterExpression
from qiskit.circuit.library import RYGate, RYYGate

from qtabq.ansatz.parts import Register, Rotation, excited_qubits
from qtabq.ansatz.plain import PlainCircuit

Value: TypeAlias = ParameterExpression | float

MAX_LABEL_LENGTH = 40
_MOST_SINGLE_CONTROLS = 6  # each doubles the gates, so more are flipped in two groups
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


class GivensGate(Gate):
    """Takes "1 at the first qubit" to cos(t/2) of itself plus sin(t/2) "1 at the second"."""

    def __init__(self, angle: Value) -> None:
        super().__init__("givens", 2, [angle], label="Givens")

    def _define(self) -> None:
        self.definition = _definition("givens", 0, self.params[0])

    def inverse(self, annotated: bool = False) -> "GivensGate":
        return GivensGate(-self.params[0])


PLAIN_GATES = {"ry": RYGate, "yy": RYYGate, "givens": GivensGate}


class ControlledRotation(ControlledGate):
    """A rotation that acts where its first qubits have the `required` values.

    Its name is unknown to Aer, so it is always decomposed: Aer binds `cry` wrongly, silently.
    """

    def __init__(self, kind: str, required: tuple[int, ...], angle: Value) -> None:
        base = PLAIN_GATES[kind](angle)
        super().__init__(
            f"c{len(required)}_{kind}",
            len(required) + base.num_qubits,
            [angle],
            num_ctrl_qubits=len(required),
            # Not left for later, as QPY needs it. Qiskit adds X gates for controls on 0.
            definition=_definition(kind, len(required), angle),
            ctrl_state=sum(bit << position for position, bit in enumerate(required)),
            base_gate=base,
        )
        self._kind, self._required = kind, required

    def inverse(self, annotated: bool = False) -> "ControlledRotation":
        return ControlledRotation(self._kind, self._required, -self.params[0])


def _definition(kind: str, num_controls: int, value: Value) -> QuantumCircuit:
    return _unbound_definition(kind, num_controls).assign_parameters([value])


@lru_cache(maxsize=64)
def _unbound_definition(kind: str, num_controls: int) -> QuantumCircuit:
    """Define a rotation for any state. Devices run `qtabq.circuits`, which takes fewer gates."""
    circuit, angle = QuantumCircuit(num_controls + 1 + (kind != "ry")), Parameter("angle")
    frame, controls = circuit.copy(), list(range(num_controls))
    first, last = num_controls, circuit.num_qubits - 1
    turns = {first: angle}
    if kind == "yy":  # a controlled Y turns Y on its control into YY
        frame.sx(last)
    elif kind == "givens":
        frame.h([first, last])
        turns = {first: angle / 2, last: -angle / 2}
    if kind != "ry":
        frame.cz(first, last)
    circuit.compose(frame, inplace=True)
    for target, own in turns.items():
        _controlled_ry(circuit, own, controls, target)
    return circuit.compose(frame.inverse())


def _controlled_ry(circuit: QuantumCircuit, angle: Value, controls: list[int], target: int) -> None:
    """Turn back and forth between flips, so that the turns add up only where all controls are 1."""
    groups = [[control] for control in controls]
    if len(controls) > _MOST_SINGLE_CONTROLS:
        groups = [controls[::2], controls[1::2]]
    for step in range(1, (count := 1 << len(groups)) + 1):
        circuit.ry((angle if step % 2 else -angle) / count, target)
        if groups:
            circuit.mcx(groups[min((step & -step).bit_length(), len(groups)) - 1], target)
