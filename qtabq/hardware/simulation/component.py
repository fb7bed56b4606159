"""One connected part of a circuit, simulated by the method that its size allows."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Instruction, Parameter

from qtabq.hardware.compiling.compiled import Operation, plain_circuit
from qtabq.hardware.errors import TooLargeError
from qtabq.hardware.simulation.channels import Channels
from qtabq.hardware.simulation.density import outcome_chances
from qtabq.hardware.simulation.early_measurement import Sweep
from qtabq.hardware.simulation.noise import Noise

MAX_DENSITY_QUBITS = 13  # 1 GiB
MAX_VECTOR_QUBITS = 26  # 1 GiB
MAX_BOND = 128
_HOP_SECONDS = 2e-8  # times the bond dimension cubed
_LONGEST_PASS = 120
_FEW_QUBITS = 2  # up to here Aer's start-up outweighs the work
_EXACT_VECTOR_QUBITS = 16
_BATCH_ENTRIES = 1 << 20
# Shots share one state vector until an error tells them apart.
_BRANCHING = {
    "shot_branching_enable": True,
    "shot_branching_sampling_enable": True,
    "fusion_enable": False,
    "max_memory_mb": 2048,
}


class Part:
    """Steps on `qubits`, of which `measured` are read; `channels` is None without noise."""

    def __init__(
        self,
        steps: list[Operation],
        qubits: list[int],
        measured: list[int],
        channels: Channels | None,
    ) -> None:
        self.steps, self.qubits, self.measured, self.channels = steps, qubits, measured, channels
        self.slots = [slot for step in steps for slot in step.slots]
        self._read = [qubits.index(q) for q in measured]
        self._pairs = 1 + sum(len(step.qubits) == 2 for step in steps)
        self._bond: tuple[object, int] = None, 1

    @property
    def has_distribution(self) -> bool:
        return len(self.qubits) <= (MAX_DENSITY_QUBITS if self.channels else MAX_VECTOR_QUBITS)

    def plan(self, angles: np.ndarray, shots: int) -> tuple[str, float]:
        """Return the method for a row, and roughly how many seconds of one core it takes."""
        n, noisy = len(self.qubits), self.channels is not None
        costs = {}
        if n <= (MAX_DENSITY_QUBITS if noisy else _EXACT_VECTOR_QUBITS):
            # A distribution serves every later call, so it is worth a few times its cost.
            costs["exact"] = self.exact_seconds / 4
        if n <= MAX_VECTOR_QUBITS:
            branches = 1 + shots * (1 - self._fidelity) / 2
            each = 1e-4 + 2**n * 1.2e-8 if noisy else 2**n * 3e-9
            costs["statevector"] = 0.01 + self._pairs * (branches * each + noisy * shots * 1e-6)
        wide = n > _EXACT_VECTOR_QUBITS
        if wide and not noisy and self._sweep.width <= _EXACT_VECTOR_QUBITS + 4:
            costs["sweep"] = len(self.steps) * 3e-5 + shots * self._sweep.work * 6e-9
        # The largest bond dimension at which a matrix product state would still be worth it.
        to_beat = min([_LONGEST_PASS, *costs.values()])
        limit = min(MAX_BOND, int(math.cbrt(to_beat / _HOP_SECONDS / self._hops)))
        if wide and to_beat > 0.2 and (bond := self._largest_bond(angles, limit)) <= limit:
            each = self._pairs * n * 6e-6 + self._hops * bond**3 * _HOP_SECONDS
            costs["matrix_product_state"] = each * (shots if noisy else 1)
        if not costs:
            raise TooLargeError(
                f"A connected part of {n} qubits is too wide for a state vector (at most "
                f"{MAX_VECTOR_QUBITS}) and too entangled for a matrix product state. Use fewer "
                "columns, bits or layers, or sample without a device, which is exact."
            )
        method = min(costs, key=costs.__getitem__)
        return method, self.exact_seconds if method == "exact" else costs[method]

    @property
    def exact_seconds(self) -> float:
        n = len(self.qubits)
        return self._pairs * (1e-4 + 4**n * 2e-9 if self.channels else 3e-6 + 2**n * 3e-9)

    def distribution(self, angles: np.ndarray) -> np.ndarray:
        """Return (rows, outcomes) before readout error; `measured[0]` is the lowest bit."""
        n = len(self.qubits)
        if self.channels or n <= _FEW_QUBITS:
            found = [self._evolve(rows) for rows in _batches(angles, max(4**n, 256))]
        else:
            found = [self._state_vectors(rows) for rows in _batches(angles, max(2**n, self._pairs))]
        chances = np.concatenate(found).clip(min=0)
        return chances / chances.sum(axis=1, keepdims=True)

    def sample(self, row: np.ndarray, shots: int, method: str, seed: int) -> np.ndarray:
        """Return one row's bits (shots, measured), before readout error."""
        if method == "sweep":
            return self._sweep.sample(row, shots, np.random.default_rng(seed))
        circuit = self._noisy(row) if self.channels else self._bound(row)
        if method == "matrix_product_state":
            circuit = _between_neighbours(circuit)
        circuit.add_register(ClassicalRegister(len(self._read)))
        circuit.measure(self._read, circuit.clbits)
        branching = _BRANCHING if self.channels and method == "statevector" else {}
        result = _run(circuit, method, shots=shots, seed_simulator=seed, memory=True, **branching)
        size = math.ceil(len(self._read) / 8)
        packed = b"".join(
            int(word, 16).to_bytes(size, "little") for word in result.data()["memory"]
        )
        rows = np.frombuffer(packed, np.uint8).reshape(shots, size)
        rows = np.random.default_rng(seed).permutation(rows)  # no order left by the branches
        return np.unpackbits(rows, axis=1, count=len(self._read), bitorder="little").view(bool)

    @cached_property
    def _plain(self) -> tuple[QuantumCircuit, dict[Parameter, int]]:
        return plain_circuit(self.steps, self.qubits)

    @cached_property
    def _hops(self) -> int:
        """Neighbour-to-neighbour steps that a matrix product state takes for all the gates."""
        site = {qubit: index for index, qubit in enumerate(self.qubits)}
        return 1 + sum(abs(site[step.qubits[0]] - site[step.qubits[-1]]) for step in self.steps)

    @cached_property
    def _sweep(self) -> Sweep:
        return Sweep(self.steps, self.measured)

    @cached_property
    def _fidelity(self) -> float:
        return math.prod(map(self.channels.fidelity, self.steps)) if self.channels else 1.0

    @cached_property
    def _clean(self) -> Channels:
        return Channels(Noise())

    def _bound(self, row: np.ndarray) -> QuantumCircuit:
        circuit, slots = self._plain
        return circuit.assign_parameters(row[[slots[p] for p in circuit.parameters]])

    def _noisy(self, row: np.ndarray) -> QuantumCircuit:
        assert self.channels is not None
        circuit = QuantumCircuit(len(self.qubits))
        for acted, (channel,) in self.channels.fuse(self.steps, row[None]):
            wires = [self.qubits.index(q) for q in acted]
            circuit.append(Instruction("kraus", len(acted), 0, _kraus(channel)), wires, copy=False)
        return circuit

    def _evolve(self, angles: np.ndarray) -> np.ndarray:
        blocks = (self.channels or self._clean).fuse(self.steps, angles)
        return outcome_chances(blocks, self.measured, len(angles))

    def _state_vectors(self, angles: np.ndarray) -> np.ndarray:
        circuit, slots = self._plain
        binds = [{p: angles[:, slot] for p, slot in slots.items()}] if slots else None
        result = _run(self._saving(circuit.copy()), "statevector", parameter_binds=binds)
        found = np.array([row.data.probabilities for row in result.results])
        return np.broadcast_to(found, (len(angles), found.shape[1]))

    def _saving(self, circuit: QuantumCircuit) -> QuantumCircuit:
        from qiskit_aer.library import SaveProbabilities

        circuit.append(SaveProbabilities(len(self._read)), self._read)
        return circuit

    def _largest_bond(self, row: np.ndarray, limit: int) -> int:
        """Run the circuit a slice at a time, to stop as soon as entanglement explodes."""
        from qiskit_aer.library import SaveMatrixProductState, SetMatrixProductState

        if (probed := (limit, row[self.slots].tobytes())) != self._bond[0]:
            whole, bond, state = _between_neighbours(self._bound(row)), 1, None
            length = max(16, len(whole) // 200)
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
            self._bond = probed, bond
        return self._bond[1]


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


def _kraus(channel: np.ndarray) -> list[np.ndarray]:
    """Return Kraus operators, likeliest first, since Aer tries them in order."""
    d = math.isqrt(len(channel))
    choi = channel.reshape(d, d, d, d).transpose(3, 1, 2, 0).reshape(d * d, d * d)
    weights, vectors = np.linalg.eigh(choi)
    pairs = zip(weights[::-1], vectors.T[::-1], strict=True)
    return [math.sqrt(w) * v.reshape(d, d).T.astype(complex, "C") for w, v in pairs if w > 1e-12]


def _batches(angles: np.ndarray, entries_per_row: int) -> Iterator[np.ndarray]:
    size = max(1, _BATCH_ENTRIES // entries_per_row)
    return (angles[start : start + size] for start in range(0, len(angles), size))
