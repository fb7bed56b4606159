"""A compiled feed-forward circuit with its noise written in, from Aer's own errors.

The benchmark times Aer on it, and the tests compare qtabq's simulation with it.
"""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import IfElseOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import (
    NoiseModel,
    ReadoutError,
    depolarizing_error,
    pauli_error,
    thermal_relaxation_error,
)

from qtabq import Device, Noise

LATENCY = 600e-9


def with_noise(circuit: QuantumCircuit, device: Device) -> tuple[QuantumCircuit, list[int]]:
    """Return the circuit with all errors but readout's, on the qubits in use, and those qubits."""
    noise, resets = device.noise, device.target["reset"]
    used = sorted({circuit.find_bit(q).index for item in circuit.data for q in item.qubits})
    noisy, now, reset_at = QuantumCircuit(len(used)), 0.0, {}
    noisy.add_register(*circuit.cregs)

    def wait(into: QuantumCircuit, wire: int, seconds: float) -> None:
        t1, t2 = noise.coherence.get(qubit) or noise.coherence[None]
        into.append(thermal_relaxation_error(t1, t2, seconds), [wire])

    def gate(into: QuantumCircuit, wire: int, operation: object) -> None:
        into.append(operation, [wire])
        if operation.name == "sx":
            sites = noise.gates.get("sx") or noise.gates["one_qubit"]
            error, seconds = sites.get((qubit,)) or sites[None]
            if noise.over_rotation:
                into.rx(noise.over_rotation * np.pi / 2, wire)
            into.append(depolarizing_error(2 * error, 1), [wire])
            wait(into, wire, seconds)

    for item in (item for item in circuit.data if item.name != "barrier"):
        qubit = circuit.find_bit(item.qubits[0]).index
        wire, sx = used.index(qubit), noise.duration("sx", (qubit,))
        if qubit in reset_at:
            wait(noisy, wire, now - reset_at.pop(qubit))
        if item.name == "if_else":
            met, unmet = QuantumCircuit(1), QuantumCircuit(1)
            for inner in item.operation.blocks[0].data:
                gate(met, 0, inner.operation)
            wait(unmet, 0, 2 * sx)
            wait(noisy, wire, LATENCY)
            noisy.append(IfElseOp(item.operation.condition, met, unmet), [wire])
            now += LATENCY + 2 * sx
        elif item.name.startswith("measure"):
            noisy.measure(wire, item.clbits[0])
            now += noise.duration("measure", (qubit,))
        elif item.name == "reset":
            noisy.reset(wire)
            failure = np.mean(noise.misread(qubit))
            noisy.append(pauli_error([("X", failure), ("I", 1 - failure)]), [wire])
            calibrated = getattr(resets.get((qubit,)), "duration", None)
            reset_at[qubit] = now = now + (calibrated or noise.duration("measure", (qubit,)))
        else:
            gate(noisy, wire, item.operation)
            now += noise.duration(item.name, (qubit,))
    return noisy, used


def aer_readings(
    noisy: QuantumCircuit, used: list[int], noise: Noise, shots: int, method: str
) -> np.ndarray:
    """Return Aer's readings, as (shots, clbits)."""
    model = NoiseModel()
    for wire, qubit in enumerate(used):
        zero, one = noise.misread(qubit)
        model.add_readout_error(ReadoutError([[1 - zero, zero], [one, 1 - one]]), [wire])
    simulator = AerSimulator(method=method, noise_model=model)
    result = simulator.run(noisy, shots=shots, memory=True, seed_simulator=0).result()
    return np.array([[bit == "1" for bit in shot[::-1]] for shot in result.get_memory()])
