"""What one circuit takes on a device."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from qtabq.hardware.compiling.compiled import Compiled, Step
from qtabq.hardware.compiling.gate_counts import GateCounts
from qtabq.hardware.simulation.aer_noise import AerNoise
from qtabq.hardware.simulation.channels import Channels
from qtabq.hardware.simulation.noise import Noise


@dataclass(frozen=True)
class CircuitResources:
    """A program's template before and after transpiling, and the cost of some calls of it.

    `duration` is the seconds of one shot. `fidelity` is the product of the average fidelities of
    every gate, wait and readout. `shots` and `qpu_seconds` are totals over the calls.
    """

    backend: str
    profile: str
    layout: tuple[int, ...]
    logical: GateCounts
    transpiled: GateCounts
    duration: float
    fidelity: float
    shots: int
    qpu_seconds: float


def fidelity_and_duration(
    compiled: Compiled, noise: Noise | AerNoise, method: str
) -> tuple[float, float]:
    """Return the two figures of `CircuitResources`, for a scheduling `method`."""
    waits, duration = compiled.waits(method, noise.duration)
    steps = Counter(dict(zip(compiled.kinds, np.bincount(compiled.order).tolist(), strict=True)))
    idle = Counter((qubit, round(seconds, 13)) for _, qubit, seconds in waits)
    steps.update({Step("delay", (q,), wait=seconds): n for (q, seconds), n in idle.items()})
    read = math.prod(1 - sum(noise.misread(qubit)) / 2 for qubit in compiled.measured)
    channels = Channels(noise)
    return float(read * math.prod(channels.fidelity([s]) ** n for s, n in steps.items())), duration
