"""A user's Qiskit circuit as the steps of a template."""

from math import pi

from qiskit import QuantumCircuit

from qtabq.ansatz.angle_sums import ONE
from qtabq.ansatz.plain import BARRIER, PlainCircuit
from qtabq.ansatz.steps import GateStep, count_two_qubit, expand, inverse, rotate

_PAULI_PAIRS = ("rxx", "ryy", "rzz", "rzx")


def own_steps(circuit: PlainCircuit, *, fractional: bool) -> list[GateStep]:
    """Return the user's gates on one and two qubits, with gate angle k as slot k.

    The transpiler could turn any free two-qubit angle into an `rzz` that is out of range. So for
    `fractional` gates, those angles are written in the form that `with_fractional_gates` folds.
    """

    def keep(step: GateStep) -> bool:
        if not hasattr(QuantumCircuit, step.name):  # an outdated one, such as u3
            return False
        if step.name == BARRIER or len(step.qubits) == 1 or step.name in _PAULI_PAIRS:
            return True
        return len(step.qubits) == 2 and (step.is_fixed or not fractional)

    steps = list(expand(circuit.steps(), keep))
    return [inner for step in steps for inner in _foldable(step)] if fractional else steps


def own_two_qubit_count(circuit: PlainCircuit) -> int:
    """Count the CX gates, or their equals, in the definitions of the user's gates."""
    gates = (step for step in circuit.steps() if step.name != BARRIER)
    return count_two_qubit(expand(gates, lambda s: len(s.qubits) == 1 or s.name in ("cx", "ecr")))


def _foldable(step: GateStep) -> list[GateStep]:
    """Write a rotation about two Paulis as CZ, RY, CZ, which turns about ZY, in another frame."""
    if step.name not in _PAULI_PAIRS or step.is_fixed:
        return [step]
    first, second = step.qubits
    to_z = {"x": [GateStep("h", (first,))], "y": [GateStep("sx", (first,))], "z": []}
    to_y = {"x": [rotate("rz", second, {ONE: pi / 2})], "y": [], "z": [GateStep("sxdg", (second,))]}
    frame, flip = to_z[step.name[1]] + to_y[step.name[2]], GateStep("cz", step.qubits)
    return [*frame, flip, rotate("ry", second, step.angles[0]), flip, *inverse(frame)]
