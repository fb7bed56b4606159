"""Sampling and compiling through `Device`, against Runtime's local mode."""

import itertools

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeFez

from benchmarks.timing import best_time, timed, verdict
from qtabq.ansatz import Ansatz
from qtabq.circuits import AnsatzProgram
from qtabq.circuits.template import Template
from qtabq.hardware import Device

SHOTS = 4096


class Packed:
    """One rotation on each of many qubits, as k-means packs them."""

    def __init__(self, width: int) -> None:
        self.circuit = QuantumCircuit(width)
        self.circuit.add_register(ClassicalRegister(width, "meas"))
        for qubit, angle in enumerate(ParameterVector("t", width)):
            self.circuit.ry(angle, qubit)
            self.circuit.measure(qubit, qubit)

    def template(self, *, fractional: bool = False) -> Template:
        return Template(self.circuit, lambda angles: angles, f"packed {self.circuit.num_qubits}")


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
    program, device = Packed(100), Device("fake_fez")
    seconds = best_time(lambda: device.run(program, rng.random((200, 100)), 256), seconds=0.3)
    print(f"100 noisy one-qubit circuits, 200 rows, 256 shots: {seconds:.3g} s")


def wide_compile() -> None:
    program = AnsatzProgram(Ansatz.layered("n30," + ",".join(["c6"] * 20), depth=20))
    program.template()
    isa, seconds = timed(lambda: Device("fake_boston").compile(program))
    verdict(f"seconds to compile 150 qubits into {isa.size():,} gates", seconds, at_most=60)


if __name__ == "__main__":
    repeated_calls(np.random.default_rng(0))
    packed_rows(np.random.default_rng(0))
    wide_compile()
