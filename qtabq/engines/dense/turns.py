"""Gates as the dense engine sees them: turns of planes in a real tensor.

The state has an axis per binary qubit and per one-hot register, and a real and an imaginary part.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from qtabq.ansatz import Ansatz, Rotation
from qtabq.ansatz.angle_sums import Angle

_JOINED_STATES = 2048  # below this, the shorter runs of joined gates cost more than a pass saves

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


def rotation_turns(ansatz: Ansatz) -> Turns:
    dims: list[int] = []
    homes: list[tuple[int, int]] = []  # per qubit: its axis, and the index where it is 1
    for register in ansatz.registers:
        for position in range(register.size):
            if position == 0 or not register.one_hot:
                dims.append(register.size if register.one_hot else 2)
            homes.append((len(dims) - 1, position if register.one_hot else 1))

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
    if prod(dims) >= _JOINED_STATES:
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
