"""What happens to qubits that wait: dynamical decoupling, ZZ and detuning.

As in IBM's Sampler, every wait that is long enough gets the decoupling sequence once, evenly
spaced. Nothing is staggered: two neighbours that wait together are flipped together.

ZZ and detuning only add phases, which commute with RZ, CZ and measurements. So they are summed
until a gate turns the qubit, which counts as happening at its midpoint. A pulse reverses the sign
with which the qubit's phases grow. Detuning is averaged by Gauss-Hermite quadrature.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import count

import numpy as np
from qiskit.circuit.library import RZGate
from scipy.special import roots_hermitenorm

from qtabq.hardware.compiling.schedule import INSTANT, Durations, Operation, Timed
from qtabq.noise.rates import Pair

# The axis of each half turn, as an angle from X. A pulse is an X gate between two RZ gates.
PULSES: dict[str, tuple[float, ...]] = {
    "XX": (0.0, 0.0),
    "XpXm": (0.0, math.pi),
    "XY4": (0.0, math.pi / 2, math.pi, -math.pi / 2),
}

_DIAGONAL = ("rz", "cz", "rzz", "measure", "delay")
_NO_ANGLE = 1e-12  # what rounding leaves of a phase that an echo has cancelled

_TOLERANCE = 1e-6  # in a probability, for each qubit: it would take 10^12 shots to see


def decoupled(wait: Timed, sequence: str, duration: Durations) -> Timed:
    """Return a wait with the pulses of `sequence`, if they fit."""
    if wait.seconds <= len(PULSES[sequence]) * duration("x", wait.step.qubits) + INSTANT:
        return wait
    return wait._replace(step=wait.step._replace(pulses=sequence))


def _pulse_times(timed: Timed) -> list[float]:
    """Return the midpoint of each of a step's pulses."""
    count = len(PULSES.get(timed.step.pulses, ()))
    return [timed.start + timed.seconds * (index + 0.5) / count for index in range(count)]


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
        events += [(middle, each), *((time, qubits[0]) for time in _pulse_times(each))]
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


def is_drawn(step: Operation) -> bool:
    """Say whether a step is an RZ by its `angle` times a normal number, the same all shot long.

    Twirling reverses such angles at random, which makes them independent errors.
    """
    return step.name == "detuning" and not step.twirled


class Quadrature:
    """Frequency offsets at which to run `steps`; there are `size` combinations of them."""

    def __init__(self, steps: list[Operation]) -> None:
        self._given, self._drawn = steps, list(filter(is_drawn, steps))
        self._counts = node_counts((step.qubits[0], step.angle) for step in self._drawn)
        self.size = math.prod(self._counts.values())

    @cached_property
    def steps(self) -> list[Operation]:
        """The steps, in which detuning is a gate whose angle is in the last columns."""
        slots, gate = count(-len(self._drawn)), RZGate(0.0)
        return [
            Operation("rz", step.qubits, gate, (next(slots),), ideal=True)
            if is_drawn(step)
            else step
            for step in self._given
        ]

    def batches(self, row: np.ndarray, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield weights, and for each a copy of `row` with the angles of detuning appended."""
        rules = [roots_hermitenorm(nodes) for nodes in self._counts.values()]
        weights = reduce(np.kron, [own / own.sum() for _, own in rules])
        grids = np.meshgrid(*(nodes for nodes, _ in rules), indexing="ij")
        offsets = dict(zip(self._counts, map(np.ravel, grids), strict=True))
        for start in range(0, self.size, most):
            own = slice(start, start + most)
            drawn = np.transpose([offsets[s.qubits[0]][own] * s.angle for s in self._drawn])
            yield weights[own], np.hstack([np.tile(row, (len(drawn), 1)), drawn])


def node_counts(turns: Iterable[tuple[int, float]]) -> dict[int, int]:
    """Return how many offsets each qubit needs, given the qubit and the angle of every turn."""
    spreads: dict[int, float] = defaultdict(float)
    for qubit, angle in turns:
        spreads[qubit] += angle
    return {qubit: _nodes_for(spread) for qubit, spread in spreads.items()}


def draw_offsets(nodes: int, shots: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return offsets, and which of them each shot has. Shots with the same can share a state."""
    if nodes > shots:
        return rng.standard_normal(shots), np.arange(shots, dtype=np.uint32)
    offsets, weights = roots_hermitenorm(nodes)
    return offsets, rng.choice(nodes, shots, p=weights / weights.sum()).astype(np.uint32)


def _nodes_for(spread: float) -> int:
    """A probability is a sum of waves in the offset, of frequency `spread` at most.

    On such a wave, n nodes err by at most spread^(2n) n! / (2n)!.
    """
    nodes = max(2, int(math.e * spread**2 / 4))  # below this the bound exceeds 1
    while 2 * nodes * math.log(spread) + math.lgamma(nodes + 1) - math.lgamma(
        2 * nodes + 1
    ) > math.log(_TOLERANCE):
        nodes += 1
    return nodes
