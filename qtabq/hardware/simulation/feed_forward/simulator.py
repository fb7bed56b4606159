"""Simulate a feed-forward plan under noise, exactly and at any width.

Nothing is entangled, and later stages see only readings. So given the readings before it, a stage
is one qubit's density matrix, and a shot costs a few multiplications for each rotation that acts.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from qiskit.circuit.library import RZGate, SXGate

from qtabq.circuits.feed_forward import Stage, record
from qtabq.errors import TooLargeError
from qtabq.hardware.compiling.feed_forward import PlacedPlan
from qtabq.hardware.compiling.schedule import Operation
from qtabq.hardware.simulation.channels import Channels
from qtabq.hardware.simulation.feed_forward.bloch import chances_of_one, conditions_met
from qtabq.hardware.simulation.static.simulator import MAX_PROBABILITIES
from qtabq.noise.aer import AerNoise, AnyNoise
from qtabq.noise.rates import on_pairs
from qtabq.storage import fingerprint

MAX_LISTED_STAGES = 22  # `probabilities` lists every combination of readings

_BLOCK = 1 << 16  # shots at a time, which bounds the memory
_SECONDS_PER_ROTATION = 2e-9  # for a shot, as measured on grown circuits
# The Pauli matrices as columns, each stacked by columns like Qiskit's density matrices.
_PAULIS = np.array([[1, 0, 0, 1], [0, 1, 1, 0], [0, 1j, -1j, 0], [1, 0, 0, -1]]).T


@dataclass(frozen=True, eq=False)
class NoisyStage:
    """A stage on its qubit, as Pauli transfer matrices.

    A rotation is `before`, the ideal `rz`, and `after`. An `if` first waits for `latency`, and
    `slot` is the wait of one that is not met. The chance to read 1 is `readout` times the state.
    """

    stage: Stage
    start: np.ndarray
    latency: np.ndarray
    slot: np.ndarray
    before: np.ndarray
    after: np.ndarray
    readout: np.ndarray

    @cached_property
    def waits(self) -> np.ndarray:
        powers = [np.eye(4)]
        for _ in range(self.stage.num_tests):
            powers.append(self.slot @ powers[-1])
        return np.array(powers)

    def met(self, bits: np.ndarray) -> np.ndarray:
        """Return the shots on which each rotation acts, given the packed model bits so far."""
        return conditions_met(bits, *self._controls)

    def gates(self, angles: np.ndarray, *, slopes: bool = False) -> np.ndarray:
        """Return each rotation's map, or with `slopes` its derivative in the angle."""
        turn = angles + math.pi + slopes * math.pi / 2
        rz = np.zeros((len(angles), 4, 4))
        rz[:, 0, 0] = rz[:, 3, 3] = not slopes
        rz[:, 1, 1] = rz[:, 2, 2] = np.cos(turn)
        rz[:, 2, 1], rz[:, 1, 2] = np.sin(turn), -np.sin(turn)
        maps, tests = self.after @ rz @ self.before, self.stage.num_tests
        maps[:tests] = maps[:tests] @ self.latency
        return maps

    def chances(self, met: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """Return each shot's chance to read 1, for the angles of the stage's rotations."""
        maps = self.gates(angles), self.waits, len(self.waits) - 1
        return chances_of_one(met, *maps, self.start, self.readout)

    @cached_property
    def _controls(self) -> tuple[np.ndarray, np.ndarray]:
        conditions = self.stage.conditions
        flat = np.array([control for each in conditions for control in each], np.int64)
        return flat.reshape(-1, 2), np.cumsum([0, *map(len, conditions)])


class FeedForwardSimulation:
    """A plan on its qubits under one noise. Angles are those of the circuit that runs."""

    def __init__(self, placed: PlacedPlan, noise: AnyNoise) -> None:
        self.plan, self.stages = placed.plan, list(_noisy_stages(placed, noise))
        self.joint = joint_flips(placed, noise)

    @cached_property
    def stages_alone(self) -> list[NoisyStage]:
        """The stages, each with its joint flips counted as errors of its own."""
        stages = list(self.stages)
        for pair, chance in self.joint.items():
            for index in pair:
                readout = (1 - 2 * chance) * stages[index].readout + [chance, 0, 0, 0]
                stages[index] = replace(stages[index], readout=readout)
        return stages

    @property
    def signature(self) -> str:
        """A hash that two simulations share if they apply the same gates and the same errors."""
        names = ("start", "latency", "slot", "before", "after", "readout")
        maps = np.concatenate([getattr(s, name).ravel() for s in self.stages for name in names])
        return fingerprint([self.plan.key, maps.round(14) + 0.0, *sorted(self.joint.items())])

    def seconds(self, shots: int) -> float:
        return shots * _SECONDS_PER_ROTATION * sum(4 + len(s.rotations) for s in self.plan.stages)

    def first_bits(self, shots: int) -> np.ndarray:
        """Return the model's packed bits before the first stage."""
        bits = np.zeros((len(self.plan.paths), -(-shots // 64)), np.uint64)
        bits[list(self.plan.first_ones)] = ~np.uint64(0)
        return bits

    def sample(self, angles: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
        """Return readings (shots, stages)."""
        readings = np.empty((len(self.stages), shots), dtype=bool)
        for first in range(0, shots, _BLOCK):
            block = readings[:, first : first + _BLOCK]
            bits = self.first_bits(block.shape[1])
            flips = np.zeros((len(self.stages), bits.shape[1]), np.uint64)
            for pair, chance in self.joint.items():
                flips[list(pair)] ^= packed(rng.random(64 * bits.shape[1]) < chance)
            for noisy, out, flip in zip(self.stages, block, flips, strict=True):
                chances = noisy.chances(noisy.met(bits), angles[list(noisy.stage.rotations)])
                ones = rng.random(len(chances)) < chances
                if self.joint:
                    ones ^= unpacked(flip)
                out[:] = ones[: len(out)]
                record(noisy.stage, packed(ones), bits)
        return readings.T

    def check_listable(self, rows: int) -> None:
        count, width = len(self.stages), len(self.plan.paths)
        most = MAX_LISTED_STAGES // 2 if self.joint else MAX_LISTED_STAGES  # flips are listed too
        if count > most or rows << width > MAX_PROBABILITIES:
            raise TooLargeError(
                f"An exact distribution holds {most} measurements and "
                f"{MAX_PROBABILITIES:,} numbers; got {count} measurements and {rows} x "
                f"2^{width} numbers. Draw shots with run() instead."
            )

    def probabilities(self, angles: np.ndarray) -> np.ndarray:
        """Return the chance of each outcome of the model's bits, for rows of angles."""
        count, width = len(self.stages), len(self.plan.paths)
        cases = np.arange(max(1 << count, 64))
        masks, weights = self._flip_patterns()
        bits = self.first_bits(len(cases))
        joint = np.tile(weights[:, None], (len(angles), 1, len(cases)))
        for index, noisy in enumerate(self.stages):
            met, ones = noisy.met(bits), (cases >> index & 1).astype(bool)
            unflipped = ones ^ (masks[:, None] >> index & 1).astype(bool)
            for row, out in zip(angles, joint, strict=True):
                chances = noisy.chances(met, row[list(noisy.stage.rotations)]).clip(0, 1)
                out *= np.where(unflipped, chances, 1 - chances)
            record(noisy.stage, packed(ones), bits)
        outcomes = np.zeros_like(cases)
        for bit, words in enumerate(bits):
            outcomes[unpacked(words)] += 1 << bit
        distinct = slice(1 << count)
        rows = joint.sum(axis=1)[:, distinct]
        return np.array([np.bincount(outcomes[distinct], row, 1 << width) for row in rows])

    def _flip_patterns(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each set of readings that joint flips can change, as a mask, and its chance."""
        masks: np.ndarray = np.zeros(1, int)
        weights: np.ndarray = np.ones(1)
        for (a, b), chance in self.joint.items():
            masks, which = np.unique([*masks, *masks ^ (1 << a | 1 << b)], return_inverse=True)
            weights = np.bincount(which, np.outer([1 - chance, chance], weights).ravel())
        return masks, weights


def packed(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little").view(np.uint64)


def unpacked(words: np.ndarray) -> np.ndarray:
    return np.unpackbits(words.view(np.uint8), bitorder="little").view(bool)


def joint_flips(placed: PlacedPlan, noise: AnyNoise) -> dict[tuple[int, int], float]:
    """Return the chance that two stages are misread together.

    Those are the stages of coupled qubits, in the same turn through the layout.
    """
    place, count = {qubit: i for i, qubit in enumerate(placed.layout)}, len(placed.plan.stages)
    pairs = on_pairs(noise.correlated_readout, placed.layout, placed.chip)
    return {
        (first + place[a], first + place[b]): chance
        for first in range(0, count, len(place))
        for (a, b), chance in pairs.items()
        if first + max(place[a], place[b]) < count
    }


def _noisy_stages(placed: PlacedPlan, noise: AnyNoise) -> Iterator[NoisyStage]:
    channels, ground = Channels(noise), np.array([1.0, 0, 0, 1])
    layout, latency = placed.layout, placed.latency
    ends = placed.stage_seconds(noise.duration).cumsum()

    @cache
    def maps_on(qubit: int) -> tuple[np.ndarray, ...]:
        on, (zero, one) = (qubit,), noise.misread(qubit)
        sx, rz = Operation("sx", on, SXGate()), Operation("rz", on, RZGate(math.pi))
        before, after = (next(channels.fuse(run, np.empty(0)))[1][0] for run in ([sx], [sx, rz]))
        slot = latency + 2 * noise.duration("sx", on)
        waits = noise.idle(qubit, latency), noise.idle(qubit, slot)
        superoperators = *waits, before, after @ noise.channel("rz", on)
        readout = np.array([1 + zero - one, 0, 0, zero + one - 1]) / 2
        return *map(_transfer, superoperators), readout @ _transfer(noise.channel("measure", on))

    for index, stage in enumerate(placed.plan.stages):
        qubit, start = placed.qubit_of(index), ground
        if index >= len(layout):
            since = ends[index - 1] - ends[index - len(layout)]
            start = _transfer(noise.idle(qubit, since)) @ after_reset(noise, qubit)
        yield NoisyStage(stage, start, *maps_on(qubit))


def after_reset(noise: AnyNoise, qubit: int) -> np.ndarray:
    """Return a qubit's state after a reset.

    IBM resets by a measurement and a conditional X, and calibrates no error for it. So a reset
    fails as often as a reading, unless an Aer model says otherwise.
    """
    if isinstance(noise, AerNoise):
        return _transfer(noise.channel("reset", (qubit,))) @ [1.0, 0, 0, 1]
    return np.array([1.0, 0, 0, 1 - sum(noise.misread(qubit))])


def _transfer(superoperator: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray((_PAULIS.conj().T @ superoperator @ _PAULIS).real / 2)
