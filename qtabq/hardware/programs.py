"""Take an ansatz or a plain Qiskit circuit wherever a program is expected."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit.library import get_standard_gate_name_mapping

from qtabq.ansatz import Ansatz
from qtabq.ansatz.ansatz import in_order
from qtabq.circuits import AnsatzProgram, Program, Template
from qtabq.noise.chip import is_simple_gate


def as_program(value: Any) -> Program:
    if hasattr(value, "template"):
        return value
    if isinstance(value, Ansatz):
        return AnsatzProgram(value)
    if isinstance(value, QuantumCircuit):
        return CircuitProgram(value)
    raise TypeError(
        "Expected a fitted synthesizer, an Ansatz, a QuantumCircuit or a program; got "
        f"{type(value).__name__}."
    )


def named_row(program: Any, angles: Mapping[Any, Any]) -> ArrayLike:
    """Return the row of angles that a dict by parameter stands for."""
    if isinstance(program, Ansatz):
        return program.check_angles(angles)
    if isinstance(program, QuantumCircuit):
        return in_order(angles, program.parameters)
    raise TypeError("A program's angles have no names. Pass them as an array, not as a dict.")


class CircuitProgram:
    """A circuit whose angles are its `parameters`, and whose bits are its measured clbits.

    Without measurements, every qubit is measured. A circuit that was transpiled before is cut
    down to the qubits that it uses, which are then placed like any others.
    """

    def __init__(self, circuit: QuantumCircuit) -> None:
        self._template = _template(circuit)

    def template(self, *, fractional: bool = False) -> Template:
        return self._template


def _template(given: QuantumCircuit) -> Template:
    for item in given.data:
        if item.is_control_flow() or item.name in ("reset", "measure_2"):
            raise ValueError(
                f"A Device runs circuits of gates and final measurements; got {item.name}. For a "
                "dynamic circuit, pass the model itself to a Device with profile='heron_dynamic'."
            )
    # A gate that the user defined is known by its definition alone, as its name may be reused.
    basis = list(filter(is_simple_gate, get_standard_gate_name_mapping()))
    plain = transpile(given, basis_gates=basis, optimization_level=0)
    if "reset" in plain.count_ops():
        raise ValueError("A Device runs no resets, and `initialize` has them. Use `prepare_state`.")
    used = {qubit for item in plain.data if item.name != "barrier" for qubit in item.qubits}
    qubits = [qubit for qubit in plain.qubits if qubit in used or given.layout is None]
    if not qubits:
        raise ValueError("The circuit has no qubits.")
    measured = {item.clbits[0] for item in plain.data if item.name == "measure"}
    clbits = [clbit for clbit in plain.clbits if clbit in measured]
    register = ClassicalRegister(len(clbits) or len(qubits), "meas")
    circuit = QuantumCircuit(QuantumRegister(len(qubits), "q"), register, name=given.name)
    index = {bit: i for bits in (qubits, clbits) for i, bit in enumerate(bits)}
    outline: list[Any] = [len(qubits), [parameter.name for parameter in plain.parameters]]
    for item in plain.data:
        on, into = ([index[b] for b in bits if b in index] for bits in (item.qubits, item.clbits))
        if item.name == "barrier":
            circuit.barrier(on)
        else:
            circuit.append(item.operation, on, into, copy=False)
        outline.append((item.name, on, into, item.params, getattr(item.operation, "unit", None)))
    if not clbits:
        circuit.measure(circuit.qubits, register)
    position = {parameter: i for i, parameter in enumerate(given.parameters)}
    columns = [position[parameter] for parameter in circuit.parameters]

    def angle_map(angles: np.ndarray) -> np.ndarray:
        if angles.shape[1] != len(position):
            raise ValueError(
                f"The circuit has {len(position)} parameters; got rows of {angles.shape[1]} angles."
            )
        return angles[:, columns]

    return Template(circuit, angle_map, hashlib.sha256(repr(outline).encode()).hexdigest())
