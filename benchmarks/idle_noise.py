"""Sampling with ZZ, detuning, decoupling and twirling, against Aer on the same errors.

`python -m benchmarks.idle_noise` times layered circuits; add `adult` for a wide grown one.
"""

import sys

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit.library import RZGate, UnitaryGate
from qiskit.quantum_info import Kraus, SuperOp
from qiskit_aer import AerSimulator

from benchmarks.datasets import load
from benchmarks.timing import timed, verdict
from qtabq import Ansatz, Device, QuantumSynthesizer
from qtabq.circuits import AnsatzProgram
from qtabq.hardware.compiling.compiled import compile_once
from qtabq.hardware.simulation.channels import Channels
from qtabq.hardware.simulation.execution.idling import is_drawn
from qtabq.hardware.simulation.execution.steps import Execution

SHOTS = 4096
AER_DRAWS = 32  # of the detuning; qtabq draws one for every shot
AER_SECONDS = 0.3  # for the shots that its state vector is scaled from, without the set-up
WIDEST_DENSITY = 10  # beyond it, Aer's state vector is the quicker
LONGEST = 60  # seconds; a longer call is only quoted
BOTH = {"zz": 4e3, "detuning": 1e4}
SETTINGS = {
    "ZZ": ({"zz": 4e3}, {"dynamical_decoupling": False}),
    "detuning": ({"detuning": 1e4}, {"dynamical_decoupling": False}),
    "both, decoupled": (BOTH, {"dynamical_decoupling": True}),
    "both, twirled": (BOTH, {"dynamical_decoupling": True, "twirling": True}),
}


def devices(base: Device) -> dict[str, Device]:
    return {
        name: base.replace(noise=base.noise.replace(**rates), **switches)
        for name, (rates, switches) in SETTINGS.items()
    }


def for_aer(device: Device, program: AnsatzProgram, row: np.ndarray) -> tuple[QuantumCircuit, int]:
    """Write each gate and its error on the qubits in use, and count the runs that Aer needs.

    Aer is spared the random circuits of twirling and the pulses: it gets their averaged channels.
    """
    template = program.template()
    compiled = compile_once(template, device.chip, device.profile, None)
    angles = compiled.gate_angles(compiled.values(template, row[None]))[0]
    steps = Execution(device.chip, device.noise, device.profile).steps(compiled)[0]
    qubits, channels = sorted({q for step in steps for q in step.qubits}), Channels(device.noise)
    circuit = QuantumCircuit(len(qubits))
    for step in steps:
        on, error = [qubits.index(q) for q in step.qubits], channels.error(step)
        if step.gate:
            own = step.gate.base_class(*angles[list(step.slots)]) if step.slots else step.gate
            circuit.append(own, on)
        if is_drawn(step):
            circuit.append(RZGate(step.angle), on)
        elif not np.allclose(error, np.eye(len(error)), atol=1e-12):
            kraus = Kraus(SuperOp(error))
            circuit.append(UnitaryGate(kraus.data[0]) if kraus.is_unitary() else kraus, on)
    circuit.add_register(ClassicalRegister(len(compiled.measured)))
    circuit.measure([qubits.index(q) for q in compiled.measured], circuit.clbits)
    return circuit, AER_DRAWS if any(map(is_drawn, steps)) else 1


def aer_seconds(circuit: QuantumCircuit, runs: int) -> tuple[float, str]:
    """Return the time of Aer's quicker method, by its own clock."""

    def seconds(method: str, shots: int) -> float:
        return AerSimulator(method=method).run(circuit, shots=shots).result().results[0].time_taken

    seconds("statevector", 1)
    shots, first = 2, seconds("statevector", 2)
    while (further := seconds("statevector", shots := 4 * shots) - first) < AER_SECONDS:
        pass
    times = {"state vector": further / (shots - 2) * SHOTS}
    if circuit.num_qubits <= WIDEST_DENSITY:
        times["density matrix"] = runs * seconds("density_matrix", SHOTS // runs)
    return min((seconds, method) for method, seconds in times.items())


def our_seconds(device: Device, program: AnsatzProgram, row: np.ndarray) -> float:
    """Time a call with new angles, after one that transpiles."""
    device.run(program, row + 1e-6, 1)
    return timed(lambda: device.run(program, row, SHOTS))[1]


def layered() -> None:
    for spec in ("n3,c3", "n5,c3,c2", "n6,c4,c3"):
        ansatz = Ansatz.layered(spec, depth=2)
        program, row = (
            AnsatzProgram(ansatz),
            np.random.default_rng(0).normal(size=ansatz.num_angles),
        )
        for name, device in devices(Device("fake_boston")).items():
            ours = our_seconds(device, program, row)
            theirs, method = aer_seconds(*for_aer(device, program, row))
            print(f"[{spec}], {name}: qtabq {ours:.3g} s, Aer's {method} {theirs:.3g} s")
            verdict("times faster than Aer", theirs / ours, at_least=10)


def wide(model: QuantumSynthesizer, chip: Device) -> None:
    program, row = model.program(), model.angles_for(chip)
    print(chip.resources(model).transpiled)
    for name, device in devices(model.placed_on(chip)).items():
        if (quote := device.simulation_seconds(program, row, SHOTS)) > LONGEST:
            print(f"{name}: not run, estimated at {quote / 3600:.2g} hours")
        else:
            print(f"{name}: {our_seconds(device, program, row):.3g} s")


if __name__ == "__main__":
    if "adult" in sys.argv:
        boston = Device("fake_boston")
        grown = QuantumSynthesizer(optimize_for=boston, progress=False, random_state=0)
        wide(grown.fit(load("adult")[:8000]), boston)
    else:
        layered()
