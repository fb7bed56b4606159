"""Simulate a feed-forward plan under noise, exactly and at any width.

Nothing is entangled, and later stages see only readings. So given the readings before it, a stage
is one qubit's density matrix, and a shot costs a few multiplications for each rotation that acts.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from qiskit.circuit.library import RZGate, SXGate

from qtabq.circuits.feed_forward import FeedForwardPlan, Stage, record
from qtabq.errors import TooLargeError
from qtabq.hardware.compiling.feed_forward import stage_seconds
from qtabq.hardware.compiling.schedule import Operation
from qtabq.hardware.simulation.channels import Channels
from qtabq.hardware.simulation.feed_forward.bloch import chances_of_one, conditions_met
from qtabq.hardware.simulation.static.simulator import MAX_PROBABILITIES
from qtabq.noise.aer import AerNoise
from qtabq.noise.model import Noise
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

    def __init__(
        self,
        plan: FeedForwardPlan,
        layout: tuple[int, ...],
        noise: Noise | AerNoise,
        latency: float,
    ) -> None:
        self.plan = plan
        self.stages = list(_noisy_stages(plan, layout, noise, latency))

    @property
    def signature(self) -> str:
        """A hash that two simulations share if they apply the same gates and the same errors."""
        names = ("start", "latency", "slot", "before", "after", "readout")
        maps = np.concatenate([getattr(s, name).ravel() for s in self.stages for name in names])
        return fingerprint([self.plan.key, maps.round(14) + 0.0])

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
            for noisy, out in zip(self.stages, block, strict=True):
                chances = noisy.chances(noisy.met(bits), angles[list(noisy.stage.rotations)])
                ones = rng.random(len(chances)) < chances
                out[:] = ones[: len(out)]
                record(noisy.stage, packed(ones), bits)
        return readings.T

    def check_listable(self, rows: int) -> None:
        count, width = len(self.stages), len(self.plan.paths)
        if count > MAX_LISTED_STAGES or rows << width > MAX_PROBABILITIES:
            raise TooLargeError(
                f"An exact distribution holds {MAX_LISTED_STAGES} measurements and "
                f"{MAX_PROBABILITIES:,} numbers; got {count} measurements and {rows} x "
                f"2^{width} numbers. Draw shots with run() instead."
            )

    def probabilities(self, angles: np.ndarray) -> np.ndarray:
        """Return the chance of each outcome of the model's bits, for rows of angles."""
        count, width = len(self.stages), len(self.plan.paths)
        cases = np.arange(max(1 << count, 64))
        bits, joint = self.first_bits(len(cases)), np.ones((len(angles), len(cases)))
        for index, noisy in enumerate(self.stages):
            met, ones = noisy.met(bits), (cases >> index & 1).astype(bool)
            for row, out in zip(angles, joint, strict=True):
                chances = noisy.chances(met, row[list(noisy.stage.rotations)]).clip(0, 1)
                out *= np.where(ones, chances, 1 - chances)
            record(noisy.stage, packed(ones), bits)
        outcomes = np.zeros_like(cases)
        for bit, words in enumerate(bits):
            outcomes[unpacked(words)] += 1 << bit
        distinct = slice(1 << count)
        return np.array([np.bincount(outcomes[distinct], p[distinct], 1 << width) for p in joint])


def packed(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little").view(np.uint64)


def unpacked(words: np.ndarray) -> np.ndarray:
    return np.unpackbits(words.view(np.uint8), bitorder="little").view(bool)


def _noisy_stages(
    plan: FeedForwardPlan, layout: tuple[int, ...], noise: Noise | AerNoise, latency: float
) -> Iterator[NoisyStage]:
    channels, ground = Channels(noise), np.array([1.0, 0, 0, 1])
    ends = stage_seconds(plan, layout, latency, noise.duration).cumsum()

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

    for index, stage in enumerate(plan.stages):
        qubit, start = layout[index % len(layout)], ground
        if index >= len(layout):
            since = ends[index - 1] - ends[index - len(layout)]
            start = _transfer(noise.idle(qubit, since)) @ after_reset(noise, qubit)
        yield NoisyStage(stage, start, *maps_on(qubit))


def after_reset(noise: Noise | AerNoise, qubit: int) -> np.ndarray:
    """Return a qubit's state after a reset.

    IBM resets by a measurement and a conditional X, and calibrates no error for it. So a reset
    fails as often as a reading, unless an Aer model says otherwise.
    """
    if isinstance(noise, AerNoise):
        return _transfer(noise.channel("reset", (qubit,))) @ [1.0, 0, 0, 1]
    return np.array([1.0, 0, 0, 1 - sum(noise.misread(qubit))])


def _transfer(superoperator: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray((_PAULIS.conj().T @ superoperator @ _PAULIS).real / 2)
