"""Gates as the dense and tensor engines see them: turns of planes in a real tensor.

The state has an axis per binary qubit and per one-hot register, and a real and an imaginary part.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from math import pi
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qtabq.ansatz import Ansatz, Rotation
from qtabq.ansatz.angle_sums import ONE, Angle, scaled
from qtabq.ansatz.gate_angles import GateAngles
from qtabq.ansatz.plain import BARRIER, PlainCircuit
from qtabq.jit import compiled

if TYPE_CHECKING:
    from qtabq.ansatz.steps import GateStep

Plane = tuple[tuple[int, ...], tuple[int, ...]]
"""Two places, each as its part (1 is imaginary) and then an index on each target axis."""

_YY_PLANES = (
    ((0, 0, 0), (1, 1, 1)),
    ((0, 1, 1), (1, 0, 0)),
    ((1, 1, 0), (0, 0, 1)),
    ((1, 0, 1), (0, 1, 0)),
)


class Turn(NamedTuple):
    """Rotates `planes` by half of `angle`, where each axis of `controls` has one of its indices.

    Planes that all lie in the real part are turned in the imaginary part too. A turn that
    `reflects` first negates each plane's second place. `bases` names the basis in which the gate
    is diagonal on each target, or is None where there is none: turns commute if they agree on the
    basis of every axis that they share.
    """

    angle: Angle
    targets: tuple[int, ...]
    planes: tuple[Plane, ...]
    controls: tuple[tuple[int, tuple[int, ...]], ...]
    bases: Sequence[Hashable] | None
    reflects: bool = False

    @property
    def is_real(self) -> bool:
        return not any(place[0] for plane in self.planes for place in plane)


class Turns(NamedTuple):
    """A circuit: each axis's length, the axes that an outcome counts through, and the turns."""

    dims: list[int]
    measured: Sequence[int]
    turns: list[Turn]


class Slots:
    """The numbers that the turns' angles are sums of: the model's angles, or its gate angles."""

    def __init__(self, ansatz: Ansatz) -> None:
        self._ansatz, self._formulas = ansatz, ansatz.gates and GateAngles(ansatz.gates)

    def at(self, angles: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """Return the slots, and what turns a gradient by them into one by the `angles`."""
        angles = self._ansatz.check_angles(angles)
        if not (formulas := self._formulas):
            return angles, np.asarray
        slots, partials = formulas.evaluate(angles)
        return slots, lambda gradient: formulas.chain(partials, gradient)


class AngleSums(NamedTuple):
    """Angle `owners[k]` has the term `weights[k]` times the slot `slots[k]`, and a constant."""

    constants: np.ndarray
    owners: np.ndarray
    slots: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, angles: Sequence[Angle]) -> "AngleSums":
        terms = [(k, s, w) for k, own in enumerate(angles) for s, w in own.items() if s != ONE]
        owners, slots, weights = np.reshape(terms, (-1, 3)).T.astype(float, "C")
        constants = np.array([angle.get(ONE, 0.0) for angle in angles])
        return cls(constants, owners.astype(np.intp), slots.astype(np.intp), weights)

    def at(self, slots: np.ndarray) -> np.ndarray:
        return _add_terms(self.constants.copy(), self.owners, slots, self.slots, self.weights)

    def pull_back(self, gradient: np.ndarray, num_slots: int) -> np.ndarray:
        return _add_terms(np.zeros(num_slots), self.slots, gradient, self.owners, self.weights)


@compiled
def _add_terms(
    out: np.ndarray, targets: np.ndarray, values: np.ndarray, sources: np.ndarray, by: np.ndarray
) -> np.ndarray:
    """Add a sparse matrix times `values` to `out`, without SciPy's overhead for each call."""
    for k in range(len(by)):
        out[targets[k]] += by[k] * values[sources[k]]
    return out


def qubit_homes(ansatz: Ansatz) -> list[tuple[int, int]]:
    """Return the axis of each of the registers' qubits, and the index on it where that is 1."""
    if ansatz.gates:
        return [(qubit, 1) for qubit in ansatz.gates.measured]
    homes: list[tuple[int, int]] = []
    for register in ansatz.registers:
        axis = homes[-1][0] + 1 if homes else 0
        homes += [(axis, k) if register.one_hot else (axis + k, 1) for k in range(register.size)]
    return homes


def circuit_turns(ansatz: Ansatz, *, join: bool = False, cancel: bool = True) -> Turns:
    """Return an ansatz's turns; with `join`, in a form that takes fewer passes over a vector."""
    if ansatz.gates:
        return _gate_turns(ansatz.gates, cancel=cancel)
    homes = qubit_homes(ansatz)
    dims = list({axis: one + 1 for axis, one in homes}.values())

    def turn(angle: Angle, rotation: Rotation) -> Turn:
        allowed: dict[int, list[int]] = {}
        for qubit, value in rotation.controls:
            axis, one = homes[qubit]
            allowed[axis] = [i for i in allowed.get(axis, range(dims[axis])) if (i == one) == value]
        controls = tuple((axis, tuple(indices)) for axis, indices in allowed.items())
        axes, ones = zip(*(homes[qubit] for qubit in rotation.targets), strict=True)
        if rotation.kind == "givens":
            return Turn(angle, axes[:1], (((0, ones[0]), (0, ones[1])),), controls, [ones])
        planes = _YY_PLANES if rotation.kind == "yy" else (((0, 0), (0, 1)),)
        return Turn(angle, axes, planes, controls, "Y" * len(axes))

    ordered = [({index: 1.0}, rotation) for index, rotation in enumerate(ansatz.rotations)]
    if join:
        ordered = _joined(ansatz.rotations)
    return Turns(dims, range(len(dims)), [turn(*each) for each in ordered])


def _joined(rotations: Sequence[Rotation]) -> list[tuple[Angle, Rotation]]:
    """Fold each plain RY into the next singly controlled one that it commutes up to.

    The two become one rotation for each value of the control: one pass, not one and a half.
    """
    ordered: dict[int, tuple[Angle, Rotation]] = {}
    plain: dict[int, int] = {}  # by qubit: an RY whose qubit has only been turned about Y since
    for index, rotation in enumerate(rotations):
        for qubit, _ in rotation.controls:
            plain.pop(qubit, None)
        target, angle = rotation.targets[0], {index: 1.0}
        if rotation.kind == "ry" and not rotation.controls:
            plain[target] = index
        elif rotation.kind == "ry" and len(rotation.controls) == 1 and target in plain:
            ((control, value),), first = rotation.controls, plain.pop(target)
            own, otherwise = ordered.pop(first)
            ordered[first] = own, replace(otherwise, controls=((control, 1 - value),))
            angle |= own
        ordered[index] = angle, rotation
    return list(ordered.values())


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


def _gate_turns(circuit: PlainCircuit, *, cancel: bool) -> Turns:
    """Return a user's Qiskit circuit as turns, up to a global phase."""
    from qtabq.ansatz.steps import GateStep, expand, rotate  # Qiskit loads slowly
    from qtabq.engines.cancelling import cancelled

    # Qiskit's definition has fewer CX, but takes three times the passes.
    both = [GateStep(name, (0, 1), ({0: 0.5},)) for name in ("rxx", "ryy")]
    shortcuts = {"xx_plus_yy": [rotate("p", 0, {1: 1.0}), *both, rotate("p", 0, {1: -1.0})]}
    gates = (step for step in circuit.steps() if step.name != BARRIER)
    steps = expand(gates, _is_one_turn, shortcuts)
    acting = [step for step in steps if not step.angles or any(step.angles[0].values())]
    turns = list(map(_turn, cancelled(acting) if cancel else acting))
    return Turns([2] * circuit.width, circuit.measured, turns)


def _is_one_turn(step: "GateStep") -> bool:
    return (base := step.name.lstrip("c")) in _ROTATIONS or base in _REFLECTIONS


def _turn(step: "GateStep") -> Turn:
    name = "p" if step.name == "rz" else step.name  # which leaves half the state alone
    base = name.lstrip("c")
    count = len(name) - len(base)  # a "c" for each control
    controls, targets = tuple((q, (1,)) for q in step.qubits[:count]), step.qubits[count:]
    if base in _REFLECTIONS:
        plane, bases, angle = _REFLECTIONS[base]
        return Turn({ONE: angle}, targets, (plane,), controls, bases, reflects=True)
    planes, bases, factor = _ROTATIONS[base]
    return Turn(scaled(step.angles[0], factor), targets, planes, controls, bases)
