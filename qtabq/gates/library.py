"""The Qiskit gates of the logical circuit."""

from functools import lru_cache
from typing import TypeAlias

from qiskit import QuantumCircuit
from qiskit.circuit import ControlledGate, Gate, Parameter, ParameterExpression
from qiskit.circuit.library import RYGate, RYYGate

from qtabq.ansatz.steps import append_steps, free_angles
from qtabq.gates.decompose import decompose
from qtabq.gates.run import Member, Run

Value: TypeAlias = ParameterExpression | float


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
    width = num_controls + (1 if kind == "ry" else 2)
    member = Member(tuple((qubit, 1) for qubit in range(num_controls)), slot=0)
    run = Run(kind, tuple(range(num_controls, width)), [member], mixed=set(range(width)))
    steps = decompose(run, one_hot={})
    circuit, parameter = QuantumCircuit(width), Parameter("angle")
    append_steps(circuit, steps, (angle[0] * parameter for angle in free_angles(steps)))
    return circuit
