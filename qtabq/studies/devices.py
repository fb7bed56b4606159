"""Which devices a study may use freely."""

from typing import Any

from qiskit.primitives import BaseSamplerV2

from qtabq.circuits import Program
from qtabq.hardware import Device


def as_device(where: Any) -> Device:
    return where if isinstance(where, Device) else Device(where)


def is_free(device: Device) -> bool:
    """Say whether qtabq simulates the device itself. A user's Sampler may lead anywhere."""
    return device.is_simulator and not isinstance(device.settings["target"], BaseSamplerV2)


def simulated(where: Any) -> Device:
    """Return a device that costs nothing: IBM's hardware becomes a copy of its calibration."""
    device = as_device(where)
    if is_free(device):
        return device
    if device.is_simulator:
        raise ValueError(
            f"A study simulates its devices, and cannot tell what the Sampler in {device!r} does "
            "or costs. Pass its backend, or Device('aer', noise=...), instead."
        )
    from qiskit_aer import AerSimulator

    twin = AerSimulator(target=device.target)
    twin.name = device.name
    layout = device.settings.get("layout")
    return Device(twin, profile=device.profile, layout=layout, noise=device.noise)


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
