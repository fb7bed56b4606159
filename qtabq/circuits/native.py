"""Rewrites that a transpiler cannot make while the angles are unbound."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from qtabq.gates.angles import ONE, Angle, AngleTape, scaled
from qtabq.gates.steps import GateStep, rotate

_AXES = {"rx": (1, 0, 0), "ry": (0, 1, 0), "rz": (0, 0, 1), "h": (0.5**0.5, 0, 0.5**0.5)}
_AXES |= dict.fromkeys(("x", "sx", "sxdg"), _AXES["rx"])
_FIXED_ANGLES = {"h": np.pi, "x": np.pi, "sx": np.pi / 2, "sxdg": -np.pi / 2}


def with_fractional_gates(steps: Sequence[GateStep], tape: AngleTape) -> list[GateStep]:
    """Replace each CZ, RY, CZ on one pair by a single RZZ with its angle in [0, pi/2]."""
    starts: list[int] = []
    for index, (flip, turn, again) in enumerate(zip(steps, steps[1:], steps[2:], strict=False)):
        is_turn = turn.name == "ry" and turn.qubits == flip.qubits[1:]
        overlaps = starts and index <= starts[-1] + 2
        if flip.name == "cz" and is_turn and again == flip and not overlaps:
            starts.append(index)
    folded = tape.derive(_fold, [steps[start + 1].angles for start in starts], 3)
    result: list[GateStep] = []
    done = 0
    for start, slots in zip(starts, folded, strict=True):
        control, target = steps[start].qubits
        size, reversal, half_turns = ({slot: 1.0} for slot in slots)
        result += [
            *steps[done:start],
            rotate("rx", control, reversal),
            GateStep("sx", (target,)),
            GateStep("rzz", (control, target), (size,)),
            GateStep("sxdg", (target,)),
            rotate("rx", control, scaled(reversal, -1)),
            rotate("rz", control, half_turns),
            rotate("ry", target, half_turns),
        ]
        done = start + 3
    return [*result, *steps[done:]]


def _fold(angle: np.ndarray) -> tuple[np.ndarray, ...]:
    """Split off whole half turns, which are one-qubit gates, and the sign, which an X reverses."""
    half_turns = np.pi * np.round(angle / np.pi)
    rest = angle - half_turns
    return np.minimum(np.abs(rest), np.pi / 2), np.pi * (rest < 0), half_turns


def with_fused_turns(steps: Sequence[GateStep], tape: AngleTape) -> list[GateStep]:
    """Merge each stretch of one-qubit gates that depends on the angles into one U gate."""
    stretches: list[list[int]] = []
    current: dict[int, list[int]] = {}
    for index, step in enumerate(steps):
        if len(step.qubits) == 1:
            current.setdefault(step.qubits[0], []).append(index)
        else:
            stretches += [current.pop(qubit) for qubit in step.qubits if qubit in current]
    alike = defaultdict(list)
    for stretch in (*stretches, *current.values()):
        if len(stretch) > 1 and not all(steps[index].is_fixed for index in stretch):
            alike[tuple(steps[index].name for index in stretch)].append(stretch)
    result: list[GateStep | None] = list(steps)
    for names, group in alike.items():
        cases = [[_angle_of(steps[index]) for index in stretch] for stretch in group]
        fused = tape.derive(partial(_u_angles, names), cases, 3)
        for (first, *others), slots in zip(group, fused, strict=True):
            result[first] = GateStep("u", steps[first].qubits, tuple({slot: 1.0} for slot in slots))
            for index in others:
                result[index] = None
    return [step for step in result if step]


def _angle_of(step: GateStep) -> Angle:
    return step.angles[0] if step.angles else {ONE: _FIXED_ANGLES[step.name]}


def _u_angles(names: Sequence[str], *angles: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return U's three angles for a product of rotations, from the first column of its matrix."""
    top, bottom = np.ones_like(angles[0], dtype=complex), np.zeros_like(angles[0], dtype=complex)
    for name, angle in zip(names, angles, strict=True):
        x, y, z = _AXES[name]
        cos, sin = np.cos(angle / 2), np.sin(angle / 2)
        keep, move = cos - 1j * z * sin, (y - 1j * x) * sin
        top, bottom = keep * top - move.conj() * bottom, move * top + keep.conj() * bottom
    upper, lower = np.angle(top), np.angle(bottom)
    return 2 * np.arctan2(np.abs(bottom), np.abs(top)), lower - upper, -lower - upper
