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

from qtabq.hardware.chip import is_simple_gate, standard_gate
from qtabq.hardware.compiling.compiled import Operation
from qtabq.hardware.simulation.aer_noise import AerNoise
from qtabq.hardware.simulation.noise import Noise, side_by_side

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
        self._after = cache(noise.channel)
        self._fixed: dict[tuple, np.ndarray] = {}

    def error(self, step: Operation) -> np.ndarray:
        if step.name == "delay":
            return self.noise.idle(step.qubits[0], step.wait)
        return self._after(step.name, step.qubits)

    def fidelity(self, step: Operation) -> float:
        """Return a step's average fidelity. A gate with a free angle counts as a quarter turn."""
        error, d = self.error(step), 2 ** len(step.qubits)
        if self.noise.over_rotation and is_simple_gate(step.name):
            gate = standard_gate(step.name)
            angles = np.full((1, len(gate.params)), np.pi / 2)
            meant, made = (
                _gate(gate, angles, excess)[0] for excess in (0, self.noise.over_rotation)
            )
            error = error @ made @ meant.conj().T
        return float(np.trace(error).real / d + 1) / (d + 1)

    def fuse(self, steps: Iterable[Operation], angles: np.ndarray) -> Iterator[Block]:
        """Yield channels that do what `steps` do, one for each run of gates on a pair."""
        pending: dict[int, np.ndarray] = {}
        pairs: dict[tuple[int, ...], np.ndarray] = {}
        pair_of: dict[int, tuple[int, ...]] = {}

        def absorb(pair: tuple[int, ...]) -> np.ndarray:
            return side_by_side(*(pending.pop(q, _NOTHING) for q in pair))

        for step in steps:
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
        excess = self.noise.over_rotation
        if step.slots:
            return self.error(step) @ _gate(step.gate, angles[:, step.slots], excess)
        key = (step.name, step.qubits, *step.gate.params)
        if key not in self._fixed:
            fixed = np.array([step.gate.params], float)
            self._fixed[key] = self.error(step) @ _gate(step.gate, fixed, excess)
        return self._fixed[key]


class WithAndWithoutErrors(Channels):
    """Gives two rows for one row of angles: the noisy channels, and the gates alone.

    The gates still over-rotate, as that is not random.
    """

    def __init__(self, noise: Noise | AerNoise) -> None:
        super().__init__(noise)
        self._both: dict[tuple, np.ndarray] = {}

    def error(self, step: Operation) -> np.ndarray:
        if (key := (step.name, step.qubits, step.wait)) not in self._both:
            self._both[key] = np.array([super().error(step), np.eye(4 ** len(step.qubits))])
        return self._both[key]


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
    return (u.conj()[:, :, None, :, None] * u[:, None, :, None, :]).reshape(-1, d * d, d * d)


@cache
def _half_turn(kind: type) -> np.ndarray:
    return kind(np.pi).to_matrix()


def _power(unitary: np.ndarray, exponent: float) -> np.ndarray:
    if exponent == 1:
        return unitary
    triangle, vectors = schur(unitary, output="complex")
    phases = np.angle(triangle.diagonal() * np.exp(-1e-9j)) + 1e-9  # -1 is always +pi
    return vectors * np.exp(1j * exponent * phases) @ vectors.conj().T
