"""Predict the shots of a device from its calibration, without running anything on it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from qtabq.model import Model

if TYPE_CHECKING:
    from qtabq.hardware import Device

# By the simulator's quote and not by a clock, so that a replay plans the same job.
_MOST_SECONDS = 5.0
_MOST_GATES = 100_000  # even to prepare a simulation of more takes that long
_LEAST_SHOTS = 1000  # fewer could not tell a good circuit from shuffled columns


@dataclass(frozen=True)
class Forecast:
    """Predicted `bits` (shots, qubits), and whether they come from a simulation of the noise."""

    bits: np.ndarray
    simulated: bool

    @classmethod
    def of(
        cls, model: Model, device: "Device", angles: np.ndarray, shots: int, seed: int = 0
    ) -> "Forecast":
        """Simulate `shots` shots, or fewer if those would take long, or else estimate them."""
        program, rng = model.program(), np.random.default_rng(seed)
        if device.target is None:
            return cls(model.ansatz.to_bits(model.engine.sample(angles, shots, rng)), True)
        if affordable := _affordable_shots(model, device, angles, shots):
            return cls(device.simulate(program, angles, affordable, random_state=rng).bits[0], True)
        return cls(_white_noise_shots(model, device, angles, shots, rng), False)


def _affordable_shots(model: Model, device: "Device", angles: np.ndarray, shots: int) -> int:
    from qtabq.hardware import TooLargeError

    if device.resources(model.program()).transpiled.gates > _MOST_GATES:
        return 0
    try:
        while device.simulation_seconds(model.program(), angles, shots) > _MOST_SECONDS:
            if (shots := shots // 2) < _LEAST_SHOTS:
                return 0
    except TooLargeError:
        return 0
    return shots


def _white_noise_shots(
    model: Model, device: "Device", angles: np.ndarray, shots: int, rng: np.random.Generator
) -> np.ndarray:
    """Let a shot be ideal if no gate errs, and random bits otherwise; then misread it.

    What makes a circuit hard to simulate also spreads each error over its qubits. Where errors
    spread less than that, the chip does better than this estimate.
    """
    misread = device.readout_errors(model.program())
    faultless = device.resources(model.program()).fidelity / np.prod(1 - misread.mean(axis=1))
    bits = model.ansatz.to_bits(model.engine.sample(angles, shots, rng))
    scrambled = rng.random(shots) >= faultless
    bits[scrambled] = rng.integers(2, size=(scrambled.sum(), bits.shape[1]), dtype=bool)
    return bits ^ (rng.random(bits.shape, np.float32) < np.where(bits, *misread.T[::-1]))
