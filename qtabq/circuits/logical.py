"""The readable circuit: one gate per rotation, on wires named after the columns."""

import re
from functools import lru_cache
from typing import TypeAlias

from numpy.typing import ArrayLike
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import ControlledGate, Gate, Parameter, ParameterExpression
from qiskit.circuit.library import RYGate, RYYGate

from qtabq.ansatz import Ansatz
from qtabq.circuits.decompose import decompose
from qtabq.circuits.runs import Member, Run, excited_qubits
from qtabq.circuits.steps import append_steps, free_angles

Value: TypeAlias = ParameterExpression | float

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
    ansatz: Ansatz, angles: ArrayLike | None = None, *, measure: bool = True
) -> QuantumCircuit:
    """Return the ansatz gate for gate. Qubit i is measured into bit i of register ``meas``.

    Without `angles`, rotation i takes `circuit.parameters[i]`.

    >>> dict(logical_circuit(Ansatz.layered("n1,c2"), measure=False).count_ops())
    {'x': 1, 'ry': 1, 'givens': 1, 'c1_givens': 1}
    """
    # Padded names keep their order through OpenQASM 3, which a ParameterVector does not.
    digits = len(str(ansatz.num_angles - 1))
    names = [f"t{index:0{digits}}" for index in range(ansatz.num_angles)]
    values = map(Parameter, names) if angles is None else ansatz.check_angles(angles).tolist()
    wires = (QuantumRegister(1, name) for name in _wire_names(ansatz, {"meas", *names, *_KEYWORDS}))
    circuit = QuantumCircuit(*wires, name="ansatz")
    for qubit in excited_qubits(ansatz):
        circuit.x(qubit)
    for rotation, value in zip(ansatz.rotations, values, strict=True):
        required = tuple(bit for _, bit in rotation.controls)
        kind = rotation.kind
        gate = ControlledRotation(kind, required, value) if required else _GATES[kind](value)
        circuit.append(gate, rotation.qubits, copy=False)
    if measure:
        circuit.add_register(ClassicalRegister(ansatz.num_qubits, "meas"))
        circuit.barrier()
        circuit.measure(circuit.qubits, circuit.clbits)
    return circuit


class GivensGate(Gate):
    """Takes "1 at the first qubit" to cos(t/2) of itself plus sin(t/2) "1 at the second"."""

    def __init__(self, angle: Value) -> None:
        super().__init__("givens", 2, [angle], label="Givens")

    def _define(self) -> None:
        self.definition = _definition("givens", 0, self.params[0])

    def inverse(self, annotated: bool = False) -> "GivensGate":
        return GivensGate(-self.params[0])


_GATES = {"ry": RYGate, "yy": RYYGate, "givens": GivensGate}


class ControlledRotation(ControlledGate):
    """A rotation that acts where its first qubits have the `required` values.

    Its name is unknown to Aer, so it is always decomposed: Aer binds `cry` wrongly, silently.
    """

    def __init__(self, kind: str, required: tuple[int, ...], angle: Value) -> None:
        base = _GATES[kind](angle)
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
    width = num_controls + (1 if kind == "ry" else 2)
    member = Member(tuple((qubit, 1) for qubit in range(num_controls)), slot=0)
    run = Run(kind, tuple(range(num_controls, width)), [member], mixed=set(range(width)))
    steps = decompose(run, one_hot={})
    circuit, parameter = QuantumCircuit(width), Parameter("angle")
    append_steps(circuit, steps, (angle[0] * parameter for angle in free_angles(steps)))
    return circuit


def _wire_names(ansatz: Ansatz, taken: set[str]) -> list[str]:
    """Return a distinct name per qubit, without what a drawing would read as markup."""
    labels = [label for r in ansatz.registers for label in r.labels or [""] * r.size]
    names = []
    for qubit, label in enumerate(labels):
        name = re.sub(r"[^\w<>=+\-.,:;()\[\]/*?!|@]+", "_", label).strip("_") or f"q{qubit}"
        if len(name) > MAX_LABEL_LENGTH:
            name = f"{name[: MAX_LABEL_LENGTH // 2]}..{name[2 - MAX_LABEL_LENGTH // 2 :]}"
        while name in taken:
            name += f".{qubit}"
        taken.add(name)
        names.append(name)
    return names
