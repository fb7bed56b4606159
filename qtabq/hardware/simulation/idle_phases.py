"""Turn ZZ and detuning, which act all the time, into steps between the gates.

Both only add phases, which commute with RZ, CZ and measurements. So they are summed until a gate
turns the qubit, which counts as happening at its midpoint. A decoupling pulse reverses the sign
with which the qubit's phases grow.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from qtabq.hardware.compiling.schedule import Operation, Timed
from qtabq.hardware.simulation.decoupling import pulse_times
from qtabq.hardware.simulation.rates import Pair

_DIAGONAL = ("rz", "cz", "rzz", "measure", "delay")
_NO_ANGLE = 1e-12  # what rounding leaves of a phase that an echo has cancelled


@dataclass
class _Coupler:
    """Its RZZ `angle` is summed up to the time `since`."""

    qubits: Pair
    hertz: float
    since: float = 0.0
    angle: float = 0.0


def with_phases(
    timed: list[Timed], zz: dict[Pair, float], detuning: dict[int, float]
) -> list[Operation]:
    """Return the steps in the order of time, with "phase" and "detuning" steps among them."""
    events: list[tuple[float, Timed | int]] = []
    latest: dict[int, float] = defaultdict(float)
    for each in timed:
        qubits = each.step.qubits
        # Rounding must not change the order of a qubit's steps.
        middle = max(each.start + each.seconds / 2, *(latest[qubit] for qubit in qubits))
        latest |= dict.fromkeys(qubits, middle)
        events += [(middle, each), *((time, qubits[0]) for time in pulse_times(each))]
    phases = _Phases(zz, detuning)
    for time, event in sorted(events, key=lambda pair: pair[0]):
        if isinstance(event, int):
            phases.pulse(event, time)
        else:
            phases.run(event, time)
    return phases.steps


def is_zz(step: Operation) -> bool:
    return step.name == "phase" and len(step.qubits) == 2


def uncorrelated(steps: list[Operation]) -> list[Operation]:
    """Let twirled ZZ flip the phases of its two qubits as often as before, but independently.

    Then it no longer cuts through a SWAP, and finished qubits stay classical bits.
    """
    result = []
    for step in steps:
        apart = is_zz(step) and step.twirled
        result += [step._replace(qubits=(qubit,)) for qubit in step.qubits] if apart else [step]
    return result


class _Phases:
    """The phases that have built up and are not yet among the `steps`."""

    def __init__(self, zz: dict[Pair, float], detuning: dict[int, float]) -> None:
        self.steps: list[Operation] = []
        self._detuning = detuning
        self._couplers: dict[int, list[_Coupler]] = defaultdict(list)
        for coupler in map(_Coupler, zz, zz.values()):
            for qubit in coupler.qubits:
                self._couplers[qubit].append(coupler)
        self._signs: dict[int, int] = {}  # of the qubits that have left |0>
        self._angles: dict[int, float] = defaultdict(float)
        self._exposed: dict[int, float] = defaultdict(float)  # seconds of detuning
        self._twirled: set[int] = set()

    def pulse(self, qubit: int, time: float) -> None:
        self._advance(qubit, time)
        self._signs[qubit] *= -1

    def run(self, timed: Timed, middle: float) -> None:
        start, seconds, step = timed
        qubits = step.qubits
        if step.name == "delay":
            self._exposed[qubits[0]] += seconds * (qubits[0] in self._signs and not step.pulses)
        elif step.name != "rz" and not step.ideal:
            for coupler in self._couplers[qubits[0]]:
                if {*coupler.qubits} == {*qubits}:  # a gate is calibrated with its own pair's ZZ
                    self._grow(coupler, start)
                    coupler.since = start + seconds
            for qubit in qubits:
                self._advance(qubit, middle)
                if step.name not in _DIAGONAL:
                    self._apply(qubit)
            self._twirled.update(qubits if step.twirled else ())
        self.steps.append(step)

    def _advance(self, qubit: int, time: float) -> None:
        for coupler in self._couplers[qubit]:
            self._grow(coupler, time)
        self._signs.setdefault(qubit, 1)

    def _grow(self, coupler: _Coupler, time: float) -> None:
        """Add the phase of |11>, whose projector is (1 - Z - Z + ZZ) / 4."""
        angle = math.pi * coupler.hertz * max(time - coupler.since, 0.0)
        coupler.since = max(time, coupler.since)
        a, b = coupler.qubits
        if a in self._signs and b in self._signs:
            coupler.angle += angle * self._signs[a] * self._signs[b]
            self._angles[a] -= angle * self._signs[a]
            self._angles[b] -= angle * self._signs[b]

    def _apply(self, qubit: int) -> None:
        for coupler in self._couplers[qubit]:
            self._add("phase", coupler.qubits, coupler.angle)
            coupler.angle = 0.0
        self._add("phase", (qubit,), self._angles.pop(qubit, 0.0))
        spread = 2 * math.pi * self._detuning[qubit] * self._exposed.pop(qubit, 0.0)
        self._add("detuning", (qubit,), spread)

    def _add(self, name: str, qubits: tuple[int, ...], angle: float) -> None:
        if abs(angle) > _NO_ANGLE:
            twirled = not self._twirled.isdisjoint(qubits)
            self.steps.append(Operation(name, qubits, twirled=twirled, angle=angle))
