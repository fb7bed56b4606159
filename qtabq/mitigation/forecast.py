"""Predict the shots of a device from its calibration, without running anything on it."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.exact import ChainEngine, engine_for
from qtabq.exact.draws import draw_indices

if TYPE_CHECKING:
    from qtabq.hardware import Device

_MOST_EXACT_QUBITS = 11
_ENDLESS_SHOTS = 10**9  # makes the simulator quote for the whole distribution
# Flipped bits per unit of lost log-fidelity, from exact simulation of small circuits. Errors
# spread further where amplitudes interfere, and less far in a one-hot register.
_CHAIN_FLIPS, _DENSE_FLIPS, _ONE_HOT_FLIPS = 1.25, 1.8, 0.85


@dataclass(frozen=True)
class Forecast:
    """A circuit on a device. `flips` is P(1 | ideal 0) and P(0 | ideal 1) for each qubit.

    Where simulating the noise takes at most `exact_seconds`, that is used in place of `flips`.
    """

    ansatz: Ansatz
    device: "Device"
    flips: np.ndarray
    exact: bool

    @classmethod
    def of(cls, ansatz: Ansatz, device: "Device", exact_seconds: float = 1.0) -> "Forecast":
        from qtabq.circuits import AnsatzProgram

        if device.target is None:
            return cls(ansatz, device, np.zeros((ansatz.num_qubits, 2)), exact=False)
        program, angles = AnsatzProgram(ansatz), np.zeros(ansatz.num_angles)
        exact = (
            exact_seconds > 0
            and ansatz.num_qubits <= _MOST_EXACT_QUBITS
            and device.resources(program).transpiled.qubits <= _MOST_EXACT_QUBITS
            and device.simulation_seconds(program, angles, _ENDLESS_SHOTS) <= exact_seconds
        )
        return cls(ansatz, device, _flips(ansatz, device), exact)

    def bits(self, angles: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
        """Return imagined shots (shots, qubits)."""
        from qtabq.circuits import AnsatzProgram

        if self.exact:
            chances = self.device.probabilities(AnsatzProgram(self.ansatz), angles)[0]
            outcomes = draw_indices(chances, shots, rng)
            return (outcomes[:, None] >> np.arange(self.ansatz.num_qubits) & 1).astype(bool)
        ideal = self.ansatz.to_bits(engine_for(self.ansatz).sample(angles, shots, rng))
        return ideal ^ (rng.random(ideal.shape, np.float32) < np.where(ideal, *self.flips.T[::-1]))


def _flips(ansatz: Ansatz, device: "Device") -> np.ndarray:
    """Share the routed circuit's lost fidelity among the qubits, by the gates that touch each."""
    from qtabq.circuits import AnsatzProgram

    program = AnsatzProgram(ansatz)
    misread, circuit = device.readout_errors(program), program.template().circuit
    fidelity = device.resources(program).fidelity / np.prod(1 - misread.mean(axis=1))
    pairs = (qubits for step in circuit.data if len(qubits := step.qubits) == 2)
    uses = Counter(chain.from_iterable(pairs))
    touches = 0.1 + np.array([uses[qubit] for qubit in circuit.qubits])
    binary = _CHAIN_FLIPS if isinstance(engine_for(ansatz), ChainEngine) else _DENSE_FLIPS
    one_hot = [ansatz.registers[home].one_hot for home in ansatz.register_of]
    rate = np.where(one_hot, _ONE_HOT_FLIPS, binary)
    flipped = (1 - max(fidelity, 0) ** (2 * rate * touches / touches.sum()))[:, None] / 2
    return flipped * (1 - misread[:, ::-1]) + (1 - flipped) * misread
