"""A circuit as a plain list, far cheaper to build, rewrite and count than a QuantumCircuit."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, ParameterExpression
from qiskit.circuit.library import get_standard_gate_name_mapping

from qtabq.gates.angles import ONE, Angle, scaled

_INVERSES = {"sx": "sxdg", "sxdg": "sx"}
_GATES = {name: gate.base_class for name, gate in get_standard_gate_name_mapping().items()}


class GateStep(NamedTuple):
    """A standard Qiskit gate."""

    name: str
    qubits: tuple[int, ...]
    angles: tuple[Angle, ...] = ()

    @property
    def is_fixed(self) -> bool:
        """Whether the gate is the same whatever the model's angles."""
        return not self.angles or all(angle.keys() <= {ONE} for angle in self.angles)


def rotate(name: str, qubit: int, angle: Angle) -> GateStep:
    return GateStep(name, (qubit,), (angle,))


def inverse(steps: Sequence[GateStep]) -> list[GateStep]:
    """Undo steps that are rotations about one axis, SX gates, or their own inverses."""
    return [
        GateStep(_INVERSES.get(name, name), qubits, tuple(scaled(angle, -1) for angle in angles))
        for name, qubits, angles in reversed(steps)
    ]


def count_two_qubit(steps: Iterable[GateStep]) -> int:
    return sum(len(step.qubits) == 2 for step in steps)


def append_steps(
    circuit: QuantumCircuit,
    steps: Iterable[GateStep],
    values: Iterable[ParameterExpression | float],
) -> None:
    """Append the steps, taking the next of `values` for each angle of one that is not fixed."""
    remaining, wires = iter(values), circuit.qubits
    for step in steps:
        fixed = step.is_fixed
        angles = [angle.get(ONE, 0.0) if fixed else next(remaining) for angle in step.angles]
        if step.name == "barrier":
            circuit.barrier(*step.qubits)
        else:  # Qiskit's documented fast path; its checks would take most of the time
            qubits = [wires[qubit] for qubit in step.qubits]
            circuit._append(CircuitInstruction(_GATES[step.name](*angles), qubits))


def free_angles(steps: Iterable[GateStep]) -> list[Angle]:
    """Return the angles that `append_steps` needs values for, in order."""
    return [angle for step in steps if not step.is_fixed for angle in step.angles]
