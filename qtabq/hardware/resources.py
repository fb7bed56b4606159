"""What one circuit takes on a device."""

import math
from dataclasses import dataclass

from qiskit import QuantumCircuit

from qtabq.hardware.aer_noise import AerNoise
from qtabq.hardware.channels import Channels
from qtabq.hardware.compiled import Step
from qtabq.hardware.noise import Noise
from qtabq.hardware.placement import two_qubit_depth


@dataclass(frozen=True)
class GateCounts:
    """A circuit's size, without measurements, barriers and delays."""

    qubits: int
    gates: int
    two_qubit_gates: int
    depth: int
    two_qubit_depth: int
    by_name: dict[str, int]

    @classmethod
    def of(cls, circuit: QuantumCircuit) -> "GateCounts":
        skipped = ("measure", "barrier", "delay")
        by_name = {name: n for name, n in circuit.count_ops().items() if name not in skipped}
        return cls(
            len({q for step in circuit.data if step.name not in skipped[1:] for q in step.qubits}),
            sum(by_name.values()),
            circuit.num_nonlocal_gates(),
            circuit.depth(lambda step: step.name not in skipped),
            two_qubit_depth(circuit),
            by_name,
        )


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


def estimated_fidelity(steps: list[Step], noise: Noise | AerNoise) -> float:
    read = (1 - sum(noise.misread(*step.qubits)) / 2 for step in steps if step.name == "measure")
    return Channels(noise).fidelity(steps) * float(math.prod(read))
