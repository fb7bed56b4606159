"""Two-qubit gates on FakeFez: the paper's circuit against library gates, and default circuits."""

from math import pi

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import RYGate, RYYGate, XXPlusYYGate

from benchmarks.datasets import split
from benchmarks.timing import verdict
from qtabq import QuantumSynthesizer
from qtabq.ansatz import WIRINGS, Ansatz
from qtabq.ansatz.parts import excited_qubits
from qtabq.circuits import AnsatzProgram
from qtabq.hardware import Device, GateCounts

LAYOUTS = {"Adult10": "n6,c4", "Adult15": "n5,c6,c4"}
LIBRARY = {"ry": RYGate, "yy": RYYGate, "givens": lambda angle: XXPlusYYGate(angle, pi / 2)}


def library_circuit(ansatz: Ansatz) -> QuantumCircuit:
    """Return a layered ansatz as a user would write it from Qiskit's library."""
    circuit = QuantumCircuit(ansatz.num_qubits)
    for qubit in excited_qubits(ansatz.registers):
        circuit.x(qubit)
    angles = ParameterVector("t", ansatz.num_angles)
    for rotation, angle in zip(ansatz.rotations, angles, strict=True):
        gate = LIBRARY[rotation.kind](angle)
        circuit.append(
            gate.control(annotated=False) if rotation.controls else gate, rotation.qubits
        )
    circuit.measure_all()
    return circuit


def two_qubit_size(circuit: QuantumCircuit) -> tuple[int, int]:
    """Return the number of two-qubit gates, and their depth."""
    counts = GateCounts.of(circuit)
    return counts.two_qubit_gates, counts.two_qubit_depth


def main() -> None:
    device = Device("fake_fez")
    for table, layout in LAYOUTS.items():
        for wiring in WIRINGS:
            ansatz = Ansatz.layered(layout, depth=4, wiring=wiring)
            library = library_circuit(ansatz)
            tries = [
                transpile(library, target=device.target, optimization_level=3, seed_transpiler=seed)
                for seed in range(3)
            ]
            # The baseline gets its best count and its best depth, even from different seeds.
            best = map(min, zip(*map(two_qubit_size, tries), strict=True))
            lean = two_qubit_size(device.compile(AnsatzProgram(ansatz)))
            rows = zip(("gates", "depth"), lean, best, (0.5, 0.4), strict=True)
            for measure, ours, theirs, limit in rows:
                what = f"{table} {wiring}, two-qubit {measure}, {ours} against {theirs}"
                verdict(what, ours / theirs, at_most=limit)
    for table in "adult", "magic":
        model = QuantumSynthesizer(random_state=0, progress=False).fit(split(table)[0])
        found = device.resources(model)
        print(
            f"{table}: {len(model.angles_):,} rotations, {found.logical.two_qubit_gates:,} "
            f"two-qubit gates, {found.transpiled.two_qubit_gates:,} after routing"
        )


if __name__ == "__main__":
    main()
