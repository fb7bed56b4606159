"""Qiskit's standard gates as a plain list, far cheaper to build and rewrite than a circuit."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from math import pi
from typing import NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, ParameterExpression
from qiskit.circuit.library import get_standard_gate_name_mapping

from qtabq.ansatz.angle_sums import ONE, Angle, scaled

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


# Where Qiskit has no definition, or a roundabout one. Slot i is the gate's own angle i.
_DEFINITIONS = {
    "id": [],
    "u": [rotate("p", 0, {2: 1.0}), rotate("ry", 0, {0: 1.0}), rotate("p", 0, {1: 1.0})],
    "sx": [rotate("rx", 0, {ONE: pi / 2})],
    "sxdg": [rotate("rx", 0, {ONE: -pi / 2})],
}


def expand(
    steps: Iterable[GateStep],
    keep: Callable[[GateStep], bool],
    shortcuts: Mapping[str, list[GateStep]] | None = None,
) -> Iterator[GateStep]:
    """Replace gates by their `shortcuts` or definitions until all are kept.

    RX, RY, P and CX must be kept.
    """
    for step in steps:
        if keep(step):
            yield step
            continue
        inner = (
            GateStep(
                name,
                tuple(step.qubits[qubit] for qubit in qubits),
                tuple(_composed(angle, step.angles) for angle in angles),
            )
            for name, qubits, angles in (shortcuts or {}).get(step.name) or _definition(step.name)
        )
        yield from expand(inner, keep, shortcuts)


def _composed(angle: Angle, arguments: tuple[Angle, ...]) -> Angle:
    result: Angle = {}
    for argument, factor in angle.items():
        for slot, weight in ({ONE: 1.0} if argument == ONE else arguments[argument]).items():
            result[slot] = result.get(slot, 0.0) + factor * weight
    return result


@cache
def _definition(name: str) -> list[GateStep]:
    if name in _DEFINITIONS:
        return _DEFINITIONS[name]
    gate = get_standard_gate_name_mapping()[name]

    def affine(value: ParameterExpression | float) -> Angle:  # as all standard definitions are
        if not isinstance(value, ParameterExpression):
            return {ONE: float(value)}
        slopes = {gate.params.index(p): float(value.gradient(p)) for p in value.parameters}
        return slopes | {ONE: float(value.bind_all(dict.fromkeys(value.parameters, 0.0)))}

    circuit = gate.definition
    return [
        GateStep(
            item.name,
            tuple(circuit.find_bit(qubit).index for qubit in item.qubits),
            tuple(map(affine, item.params)),
        )
        for item in circuit.data
    ]
