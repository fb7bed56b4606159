"""What Aer computes for a connected part of a circuit: state vectors and matrix product states."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Instruction, Parameter

from qtabq.hardware.simulation.channels import Block, kraus_operators

# The probe of a bond dimension stops Aer this often at most, and after no fewer gates than that,
# as each restart costs more than a gate.
_MOST_SLICES, _SHORTEST_SLICE = 200, 16


def state_vector_chances(
    circuit: QuantumCircuit, values: dict[Parameter, np.ndarray], read: list[int]
) -> np.ndarray:
    """Return the outcomes' chances for each row of `values`; one row if there are no parameters."""
    from qiskit_aer.library import SaveProbabilities

    saving = circuit.copy()
    saving.append(SaveProbabilities(len(read)), read)
    result = _run(saving, "statevector", parameter_binds=[values] if values else None)
    return np.array([row.data.probabilities for row in result.results])


def channel_circuit(blocks: Iterable[Block], qubits: list[int]) -> QuantumCircuit:
    """Write one row's channels as Kraus instructions, which Aer tries in order."""
    circuit = QuantumCircuit(len(qubits))
    for acted, channel in blocks:
        (operators,), (chances,) = kraus_operators(channel)
        kraus = [operator.astype(complex, "C") for operator in operators[chances > 0]]
        wires = [qubits.index(q) for q in acted]
        circuit.append(Instruction("kraus", len(acted), 0, kraus), wires, copy=False)
    return circuit


def matrix_product_shots(
    circuit: QuantumCircuit, read: list[int], shots: int, rng: np.random.Generator
) -> np.ndarray:
    """Return bits (shots, read)."""
    line = _between_neighbours(circuit)
    line.add_register(ClassicalRegister(len(read)))
    line.measure(read, line.clbits)
    seed = int(rng.integers(1 << 62))  # Aer seeds shot i with seed + i, so seeds must be far apart
    result = _run(line, "matrix_product_state", shots=shots, seed_simulator=seed, memory=True)
    size = math.ceil(len(read) / 8)
    packed = b"".join(int(word, 16).to_bytes(size, "little") for word in result.data()["memory"])
    rows = rng.permutation(np.frombuffer(packed, np.uint8).reshape(shots, size))
    return np.unpackbits(rows, axis=1, count=len(read), bitorder="little").view(bool)


def largest_bond(circuit: QuantumCircuit, limit: int) -> int:
    """Run the circuit a slice at a time, to stop as soon as its bond dimension passes `limit`."""
    from qiskit_aer.library import SaveMatrixProductState, SetMatrixProductState

    whole, bond, state = _between_neighbours(circuit), 1, None
    length = max(_SHORTEST_SLICE, len(whole) // _MOST_SLICES)
    for start in range(0, len(whole), length):
        piece = whole.copy_empty_like()
        if state:
            piece.append(SetMatrixProductState(state), piece.qubits)
        for step in whole.data[start : start + length]:
            piece.append(step)
        piece.append(SaveMatrixProductState(piece.num_qubits, "state"), piece.qubits)
        cap = {"matrix_product_state_max_bond_dimension": limit + 1}
        state = _run(piece, "matrix_product_state", **cap).data()["state"]
        if (bond := max(bond, *map(len, state[1]))) > limit:
            break
    return bond


def _run(circuit: QuantumCircuit, method: str, *, shots: int = 1, **options: Any) -> Any:
    from qiskit_aer import AerSimulator

    result = AerSimulator(method=method).run(circuit, shots=shots, **options).result()
    if not result.success:
        raise RuntimeError(f"Aer could not simulate the circuit by {method}: {result.status}")
    return result


def _between_neighbours(circuit: QuantumCircuit) -> QuantumCircuit:
    """Swap distant partners together, and back again.

    Aer would leave them where they met, and in that order the bond dimension can explode.
    """
    line, index = circuit.copy_empty_like(), {q: i for i, q in enumerate(circuit.qubits)}
    low = high = 0  # qubit `high` is visiting the site after `low`

    def move(sites: Iterable[int]) -> None:
        for site in sites:
            line.swap(site, site + 1)

    for step in circuit.data:
        qubits = [index[q] for q in step.qubits]
        if len(qubits) == 2 and sorted(qubits) != [low, high]:
            move(range(low + 1, high))
            low, high = sorted(qubits)
            move(reversed(range(low + 1, high)))
        sites = [low + 1 if q == high > low else q + (low < q < high) for q in qubits]
        line.append(step.operation, sites, copy=False)
    move(range(low + 1, high))
    return line
