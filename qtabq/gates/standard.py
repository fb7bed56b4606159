"""Qiskit's standard gates in terms of simpler ones, up to a global phase."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from math import pi

from qiskit.circuit import ParameterExpression
from qiskit.circuit.library import get_standard_gate_name_mapping

from qtabq.gates.angles import ONE, Angle
from qtabq.gates.steps import GateStep, rotate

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
