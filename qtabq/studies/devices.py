"""What a study needs to know of a device: whether it is free, and what runs on it."""

from typing import Any

from qtabq.circuits import Program
from qtabq.hardware import Device


def is_free(device: Device) -> bool:
    """Say whether qtabq simulates the device itself. A user's Sampler may lead anywhere."""
    return device.is_simulator and not device.uses_sampler


def circuit_facts(device: Device, program: Program) -> dict[str, Any]:
    """Return the size of the circuit that runs, and its estimated fidelity."""
    found = device.resources(program, ())
    return {
        "gates": found.transpiled.gates,
        "two_qubit_gates": found.transpiled.two_qubit_gates,
        "circuit_depth": found.transpiled.depth,
        "circuit_qubits": found.transpiled.qubits,
        "circuit_fidelity": found.fidelity,
    }
