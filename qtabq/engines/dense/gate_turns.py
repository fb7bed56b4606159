"""A user's Qiskit circuit as turns, up to a global phase."""

from math import pi

import numpy as np

from qtabq.ansatz.angle_sums import ONE, scaled
from qtabq.ansatz.plain import BARRIER, PlainCircuit
from qtabq.ansatz.steps import GateStep, expand, rotate
from qtabq.engines.dense.turns import Plane, Turn, Turns

_X, _Y, _Z = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])


def _planes(generator: np.ndarray) -> tuple[Plane, ...]:
    """Return the planes that exp(-i t generator / 2) turns. Its first qubit varies slowest."""
    rate, shape = -1j * generator, (2,) * len(generator).bit_length()
    real = np.block([[rate.real, -rate.imag], [rate.imag, rate.real]])
    seconds, firsts = np.nonzero((real if rate.imag.any() else rate.real) > 0)
    places = np.transpose(np.unravel_index([firsts, seconds], shape)).tolist()
    return tuple((tuple(first), tuple(second)) for first, second in places)


# name: (planes, bases, the turn's angle for each radian of the gate's)
_ROTATIONS = {
    "rx": (_planes(_X), "X", 1),
    "ry": (_planes(_Y), "Y", 1),
    "rz": (_planes(_Z), "Z", 1),
    "p": (_planes(np.diag([0, -1])), "Z", 2),
    "rxx": (_planes(np.kron(_X, _X)), "XX", 1),
    "ryy": (_planes(np.kron(_Y, _Y)), "YY", 1),
    "rzx": (_planes(np.kron(_Z, _X)), "ZX", 1),
    "rzz": (_planes(np.diag([0, -1, -1, 0])), "ZZ", 2),  # a phase on half the state is cheaper
}
# name: (plane, bases, the turn's angle)
_REFLECTIONS = {
    "x": (((0, 0), (0, 1)), "X", pi),
    "z": (((0, 0), (0, 1)), "Z", 0.0),
    "h": (((0, 0), (0, 1)), None, pi / 2),
    "swap": (((0, 0, 1), (0, 1, 0)), None, pi),
}
# Qiskit's definition has fewer CX, but takes three times the passes.
_SHORTCUTS = {
    "xx_plus_yy": [
        rotate("p", 0, {1: 1.0}),
        GateStep("rxx", (0, 1), ({0: 0.5},)),
        GateStep("ryy", (0, 1), ({0: 0.5},)),
        rotate("p", 0, {1: -1.0}),
    ]
}


def gate_turns(circuit: PlainCircuit) -> Turns:
    gates = (step for step in circuit.steps() if step.name != BARRIER)
    steps = expand(gates, _is_one_turn, _SHORTCUTS)
    turns = [_turn(step) for step in steps if not step.angles or any(step.angles[0].values())]
    return Turns([2] * circuit.width, circuit.measured, turns)


def _is_one_turn(step: GateStep) -> bool:
    return (base := step.name.lstrip("c")) in _ROTATIONS or base in _REFLECTIONS


def _turn(step: GateStep) -> Turn:
    name = "p" if step.name == "rz" else step.name  # which leaves half the state alone
    base = name.lstrip("c")
    count = len(name) - len(base)  # a "c" for each control
    controls, targets = tuple((q, (1,)) for q in step.qubits[:count]), step.qubits[count:]
    if base in _REFLECTIONS:
        plane, bases, angle = _REFLECTIONS[base]
        return Turn({ONE: angle}, targets, (plane,), controls, bases, reflects=True)
    planes, bases, factor = _ROTATIONS[base]
    return Turn(scaled(step.angles[0], factor), targets, planes, controls, bases)
