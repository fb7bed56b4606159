"""Multiply runs of gates and their errors into a few channels, for many rows of angles at once.

A channel is a superoperator (rows or 1, 4**k, 4**k) on k = 1 or 2 qubits, in Qiskit's order.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from itertools import product

import numpy as np
from qiskit.circuit import Instruction
from scipy.linalg import schur

from qtabq.hardware.compiling.schedule import Operation
from qtabq.hardware.simulation.execution.idling import PULSES, is_drawn
from qtabq.noise.aer import AerNoise
from qtabq.noise.chip import is_simple_gate, standard_gate
from qtabq.noise.model import Noise, side_by_side

Block = tuple[tuple[int, ...], np.ndarray]

_ROTATIONS = {"rx", "ry", "rz", "rxx", "ryy", "rzz", "rzx"}
_REVERSED = np.arange(16).reshape(2, 2, 2, 2).transpose(1, 0, 3, 2).ravel()
_NOTHING = np.eye(4)[None]
_PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_NEVER = 1e-13  # a chance that is rounding error


class Channels:
    """The noisy gates of one device."""

    def __init__(self, noise: Noise | AerNoise) -> None:
        self.noise = noise
        self._errors: dict[tuple, np.ndarray] = {}
        self._fixed: dict[tuple, np.ndarray] = {}

    def error(self, step: Operation) -> np.ndarray:
        """Return the channel that follows a step's gate. For detuning it is the shots' mean."""
        if (error := self._errors.get(kind := kind_of(step))) is None:
            error = self._errors[kind] = self._error(step)
        return error

    def over_rotation(self, step: Operation) -> float:
        """Return the share by which a step's gate turns too far, where `error` leaves that out."""
        if not self.noise.over_rotation or step.name == "rz" or not is_simple_gate(step.name):
            return 0.0
        absorbed = not self.noise.coherent or (step.twirled and not standard_gate(step.name).params)
        return 0.0 if step.ideal or absorbed else self.noise.over_rotation

    def fidelity(self, step: Operation) -> float:
        """Return a step's average fidelity. A gate with a free angle counts as a quarter turn."""
        error, d = self.error(step), 2 ** len(step.qubits)
        if share := self.over_rotation(step):
            error = error @ _excess(step.name, share)
        return float(np.trace(error).real / d + 1) / (d + 1)

    def fuse(self, steps: Iterable[Operation], angles: np.ndarray) -> Iterator[Block]:
        """Yield channels that do what `steps` do, one for each run of gates on a pair.

        Detuning that is drawn for each shot is no channel. It ends the run, and is yielded as its
        angle, in an array without axes.
        """
        pending: dict[int, np.ndarray] = {}
        pairs: dict[tuple[int, ...], np.ndarray] = {}
        pair_of: dict[int, tuple[int, ...]] = {}

        def absorb(pair: tuple[int, ...]) -> np.ndarray:
            return side_by_side(*(pending.pop(q, _NOTHING) for q in pair))

        def end_run(qubit: int) -> Iterator[Block]:
            if pair := pair_of.get(qubit):
                del pair_of[pair[0]], pair_of[pair[1]]
                yield pair, absorb(pair) @ pairs.pop(pair)
            elif qubit in pending:
                yield (qubit,), pending.pop(qubit)

        for step in steps:
            if is_drawn(step):
                yield from (*end_run(step.qubits[0]), (step.qubits, np.array(step.angle)))
                continue
            channel, pair = self._noisy_gate(step, angles), step.qubits
            if len(pair) == 1:
                pending[pair[0]] = channel @ pending[pair[0]] if pair[0] in pending else channel
                continue
            if pair[0] > pair[1]:
                channel, pair = channel[:, _REVERSED][:, :, _REVERSED], pair[::-1]
            channel = channel @ absorb(pair)
            if pair in pairs:
                channel = channel @ pairs[pair]
            for q in pair:
                if pair_of.get(q, pair) != pair and pair_of[q] in pairs:
                    ended = pair_of[q]
                    yield ended, pairs.pop(ended)
                    del pair_of[ended[0]], pair_of[ended[1]]
                pair_of[q] = pair
            pairs[pair] = channel
        for pair, channel in pairs.items():
            yield pair, absorb(pair) @ channel
        yield from (((q,), channel) for q, channel in pending.items())

    def _noisy_gate(self, step: Operation, angles: np.ndarray) -> np.ndarray:
        if step.gate is None:
            return np.array(self.error(step), ndmin=3)
        if step.slots:
            turned = _gate(step.gate, angles[:, step.slots], self.over_rotation(step))
            return self.error(step) @ turned
        key = (kind_of(step), *step.gate.params)
        if key not in self._fixed:
            turned = _gate(step.gate, np.array([step.gate.params], float), self.over_rotation(step))
            self._fixed[key] = self.error(step) @ turned
        return self._fixed[key]

    def _error(self, step: Operation) -> np.ndarray:
        name, qubits = step.name, step.qubits
        if step.ideal:
            return np.eye(4 ** len(qubits))
        if name == "delay":
            error = self._wait(step)
        elif name == "phase":
            error = _z_rotation(step.angle, len(qubits))
        elif name == "detuning":
            kept = math.exp(-(step.angle**2) / 2)
            error = np.diag([1.0, kept, kept, 1.0])
        else:
            error = self.noise.channel(name, qubits)
        turns_too_far = self.noise.over_rotation and name != "rz" and is_simple_gate(name)
        if turns_too_far and not self.over_rotation(step):
            excess = _excess(name, self.noise.over_rotation)
            error = error @ (excess if self.noise.coherent else _averaged(excess, "", len(qubits)))
        return _averaged(error, name, len(qubits)) if step.twirled else error

    def _wait(self, step: Operation) -> np.ndarray:
        (qubit,), axes = step.qubits, PULSES.get(step.pulses)
        if not axes:
            return self.noise.idle(qubit, step.wait)
        turned = _gate(standard_gate("x"), np.empty((1, 0)), self.noise.over_rotation)[0]
        pulse = self.noise.channel("x", step.qubits) @ turned
        space = step.wait / len(axes) - self.noise.duration("x", step.qubits)
        channel, half = np.eye(4), self.noise.idle(qubit, space / 2)
        for axis in axes:
            channel = half @ _z_rotation(-axis, 1) @ pulse @ _z_rotation(axis, 1) @ half @ channel
        return channel


class WithAndWithoutErrors(Channels):
    """Gives two rows for one row of angles: the noisy channels, and the gates alone.

    The second keeps the errors that are not random: over-rotation and ZZ, unless they are twirled.
    """

    def __init__(self, noise: Noise | AerNoise) -> None:
        super().__init__(noise)
        self._coherent = Channels(Noise(over_rotation=noise.over_rotation if noise.coherent else 0))

    def _error(self, step: Operation) -> np.ndarray:
        coherent = self._coherent.error(step._replace(ideal=step.ideal or step.twirled))
        return np.array([super()._error(step), coherent])


def kind_of(step: Operation) -> tuple:
    """Return what decides a step's error: everything but its gate's angles."""
    return step[:2] + step[4:]


@cache
def pauli_basis(qubits: int) -> np.ndarray:
    """Return the Pauli words as rows, stacked as superoperators take them."""
    words = product(_PAULIS, repeat=qubits)
    return np.array([reduce(np.kron, word).ravel("F") for word in words])


def kraus_operators(channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's Kraus operators, likeliest first, and their mean chances."""
    d = math.isqrt(channels.shape[-1])
    choi = channels.reshape(-1, d, d, d, d).transpose(0, 4, 2, 3, 1).reshape(-1, d * d, d * d)
    weights, vectors = np.linalg.eigh(choi)
    weights = np.where(weights > _NEVER * d, weights, 0)[:, ::-1]
    columns = vectors[:, :, ::-1] * np.sqrt(weights)[:, None]
    return columns.reshape(-1, d, d, d * d).transpose(0, 3, 2, 1), weights / d


def _gate(gate: Instruction, angles: np.ndarray, over_rotation: float) -> np.ndarray:
    kind, d = gate.base_class, 2**gate.num_qubits
    stretch = 1.0 if gate.name == "rz" else 1 + over_rotation
    if gate.name in _ROTATIONS:
        half = angles[:, :, None] * (stretch / 2)
        u = np.cos(half) * np.eye(d) + np.sin(half) * _half_turn(kind)
    else:
        u = np.array([_power(kind(*row).to_matrix(), stretch) for row in angles])
    return _superoperators(u)


def _superoperators(u: np.ndarray) -> np.ndarray:
    size = u.shape[-1] ** 2
    return (u.conj()[:, :, None, :, None] * u[:, None, :, None, :]).reshape(-1, size, size)


def _z_rotation(angle: float, qubits: int) -> np.ndarray:
    return _gate(standard_gate("r" + "z" * qubits), np.array([[angle]]), 0.0)[0]


def _excess(name: str, over_rotation: float) -> np.ndarray:
    """Return what over-rotation adds to a gate, whose free angles are quarter turns."""
    gate = standard_gate(name)
    angles = np.full((1, len(gate.params)), np.pi / 2)
    meant, made = (_gate(gate, angles, share)[0] for share in (0, over_rotation))
    return made @ meant.conj().T


def _averaged(error: np.ndarray, name: str, qubits: int) -> np.ndarray:
    paulis = _twirling_group(name, qubits)
    return (paulis @ error @ paulis).mean(axis=0)


@cache
def _twirling_group(name: str, qubits: int) -> np.ndarray:
    """Return the Pauli words as channels; for a gate with an angle, those that commute with it."""
    words = _superoperators(pauli_basis(qubits).reshape(-1, 2**qubits, 2**qubits))
    if not is_simple_gate(name) or not (gate := standard_gate(name)).params:
        return words
    turn = _gate(gate, np.ones((1, len(gate.params))), 0.0)[0]
    return words[np.isclose(words @ turn, turn @ words).all(axis=(1, 2))]


@cache
def _half_turn(kind: type) -> np.ndarray:
    return kind(np.pi).to_matrix()


def _power(unitary: np.ndarray, exponent: float) -> np.ndarray:
    if exponent == 1:
        return unitary
    triangle, vectors = schur(unitary, output="complex")
    phases = np.angle(triangle.diagonal() * np.exp(-1e-9j)) + 1e-9  # -1 is always +pi
    return vectors * np.exp(1j * exponent * phases) @ vectors.conj().T
