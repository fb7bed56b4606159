"""Noisy sampling and compiling through `Device`, against Aer and Runtime's local mode.

Name the parts to run, as in `python -m benchmarks.noisy_sampling whole_adult`; by default all.
"""

import itertools
import multiprocessing
import sys

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.converters import circuit_to_dag, dag_to_circuit
from qiskit.transpiler import PassManager
from qiskit.transpiler.passes import ALAPScheduleAnalysis, PadDelay
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeBoston, FakeFez

from benchmarks.datasets import ADULT_TRAINING_ROWS, load
from benchmarks.timing import best_time, timed, verdict
from qtabq import QuantumSynthesizer
from qtabq.ansatz import Ansatz
from qtabq.circuits import AnsatzProgram
from qtabq.hardware import Device, GateCounts

SHOTS, TABLE_SHOTS = 4096, 20_000
WIDEST_VECTOR = 22  # beyond it, each noisy shot of a state vector takes many seconds
NARROW = 16
AER_METHODS = {
    "matrix product state": {"method": "matrix_product_state"},
    "state vector": {"method": "statevector"},
    "state vector with shot branching": {"method": "statevector", "shot_branching_enable": True},
}
AER_PATIENCE = 40  # seconds for one method


def whole_adult(rng: np.random.Generator) -> None:
    """Time the circuit that a user gets, and one narrow enough for Aer's state vector."""
    device, table = Device("fake_boston"), load("adult")[:ADULT_TRAINING_ROWS]
    for most in (None, NARROW):
        model = QuantumSynthesizer(
            optimize_for=device, max_qubits=most, progress=False, random_state=0
        )
        against_aer(model.fit(table), device, rng)


def against_aer(model: QuantumSynthesizer, device: Device, rng: np.random.Generator) -> None:
    """Time all of our shots with new angles, and scale Aer's time up from a few shots."""
    placed, program, angles = model.placed_on(device), model.program(), model.angles_for(device)
    circuit = placed.compile(program, angles)
    counts = GateCounts.of(circuit)
    print(f"Whole Adult on FakeBoston: {counts.qubits} qubits, {counts.two_qubit_gates} CZ")
    ours = best_time(
        lambda: placed.run(program, angles + rng.normal(0, 1e-6, len(angles)), TABLE_SHOTS)
    )
    print(f"qtabq: {ours:.3g} s for {TABLE_SHOTS:,} shots, set-up included")
    circuit, noise = scheduled_with_noise(circuit)
    times = []
    for method, options in AER_METHODS.items():
        if options["method"] == "statevector" and counts.qubits > WIDEST_VECTOR:
            print(f"Aer, {method}: not tried, at {2 ** (counts.qubits - 26):g} GiB a state")
            continue
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                job = pool.apply_async(aer_seconds_per_shot, (circuit, noise, options))
                each, shots = job.get(AER_PATIENCE)
            except (multiprocessing.TimeoutError, MemoryError) as error:
                print(f"Aer, {method}: {str(error) or f'too slow to time in {AER_PATIENCE} s'}")
                continue
        times.append(each * TABLE_SHOTS)
        print(f"Aer, {method}: {times[-1]:.3g} s, scaled from {shots} shots, set-up left out")
    if times:
        verdict("times faster than Aer's fastest method", min(times) / ours, at_least=100)


def scheduled_with_noise(circuit: QuantumCircuit) -> tuple[QuantumCircuit, NoiseModel]:
    """Add the waits of the qubits in use, to which Aer's model of the chip adds relaxation."""
    backend = FakeBoston()
    passes = [ALAPScheduleAnalysis(target=backend.target), PadDelay(False, backend.target)]
    dag, idle = circuit_to_dag(PassManager(passes).run(circuit)), set(circuit.qubits)
    for node in dag.topological_op_nodes():
        if node.name not in ("delay", "barrier"):
            idle -= set(node.qargs)
        elif node.name == "barrier" or node.qargs[0] in idle:  # a qubit in |0> cannot decay
            dag.remove_op_node(node)
    return dag_to_circuit(dag), NoiseModel.from_backend(backend)


def aer_seconds_per_shot(
    circuit: QuantumCircuit, noise: NoiseModel, options: dict
) -> tuple[float, int]:
    """Return the time of each further shot, from the two largest of a few growing runs."""
    simulator, runs = AerSimulator(noise_model=noise, **options), []
    while len(runs) < 2 or runs[-1][0] < runs[0][0] + 2:
        shots = 4 ** len(runs)
        result = simulator.run(circuit, shots=shots).result()
        if not result.success:
            raise MemoryError(result.status)
        runs.append((result.results[0].time_taken, shots))
    (before, fewer), (seconds, shots) = runs[-2:]
    return (seconds - before) / (shots - fewer), shots


def repeated_calls(rng: np.random.Generator) -> None:
    ansatz = Ansatz.layered("n3,c3", depth=2)
    program, device, local = AnsatzProgram(ansatz), Device("fake_fez"), Sampler(FakeFez())
    angles = rng.normal(size=ansatz.num_angles)
    isa = device.compile(program, angles)
    theirs = best_time(lambda: local.run([isa], shots=SHOTS).result(), at_least=2)
    same = best_time(lambda: device.run(program, angles, SHOTS), seconds=0.3)
    nudges = itertools.count(1)
    fresh = best_time(lambda: device.run(program, angles + next(nudges), SHOTS), seconds=0.3)
    print(f"6 qubits: local mode {theirs:.3g} s, same angles {same:.3g} s, new {fresh:.3g} s")
    verdict("times faster than local mode, same angles", theirs / same, at_least=10)
    verdict("times faster than local mode, new angles each call", theirs / fresh, at_least=10)


def packed_rows(rng: np.random.Generator) -> None:
    program, device = QuantumCircuit(100), Device("fake_fez")
    program.add_register(ClassicalRegister(100, "meas"))
    for qubit, angle in enumerate(ParameterVector("t", 100)):  # as k-means packs them
        program.ry(angle, qubit)
        program.measure(qubit, qubit)
    seconds = best_time(lambda: device.run(program, rng.random((200, 100)), 256), seconds=0.3)
    print(f"100 noisy one-qubit circuits, 200 rows, 256 shots: {seconds:.3g} s")


def wide_compile(_: np.random.Generator) -> None:
    program = AnsatzProgram(Ansatz.layered("n30," + ",".join(["c6"] * 20), depth=20))
    program.template()
    isa, seconds = timed(lambda: Device("fake_boston").compile(program))
    verdict(f"seconds to compile 150 qubits into {isa.size():,} gates", seconds, at_most=60)


if __name__ == "__main__":
    parts = {f.__name__: f for f in (whole_adult, repeated_calls, packed_rows, wide_compile)}
    for name in sys.argv[1:] or parts:
        parts[name](np.random.default_rng(0))
