"""Random ansätze, and their states computed from the definitions alone."""

import numpy as np
from qiskit.quantum_info import Statevector

from qtabq.ansatz import Ansatz, Register, Rotation

SPECIAL_ANGLES = np.pi / 2 * np.arange(-8, 9)


def exact_state(ansatz, angles):
    index = np.arange(1 << ansatz.num_qubits)
    start = [s[0] for r, s in zip(ansatz.registers, ansatz.spans, strict=True) if r.one_hot]
    state = (index == sum(1 << qubit for qubit in start)).astype(complex)
    for rotation, angle in zip(ansatz.rotations, angles, strict=True):
        first, last = (index >> q & 1 for q in (rotation.targets[0], rotation.targets[-1]))
        active = first != last if rotation.kind == "givens" else np.ones(len(index), bool)
        for qubit, value in rotation.controls:
            active &= (index >> qubit & 1) == value
        factor = np.where(first == last, 1j, -1j) if rotation.kind == "yy" else 2 * last - 1
        partner = state[index ^ sum(1 << qubit for qubit in rotation.targets)]
        turned = np.cos(angle / 2) * state + np.sin(angle / 2) * factor * partner
        state = np.where(active, turned, state)
    return state


def exact_probabilities(ansatz, angles):
    return np.abs(exact_state(ansatz, angles)) ** 2


def probabilities(circuit):
    return Statevector(circuit.remove_final_measurements(inplace=False)).probabilities()


def random_registers(rng, max_qubits):
    registers = []
    while (room := max_qubits - sum(register.size for register in registers)) >= 2:
        one_hot = bool(rng.integers(2))
        registers.append(Register(int(rng.integers(1 + one_hot, min(room, 5) + 1)), one_hot))
    return registers


def random_controls(rng, candidates, most):
    count = rng.integers(min(most, len(candidates)) + 1)
    return {int(q): int(rng.random() < 0.7) for q in rng.choice(candidates, count, replace=False)}


def random_ansatz(seed, max_qubits=8):
    """Any rotations in any order, often repeating qubits so that gates can merge."""
    rng = np.random.default_rng(seed)
    empty = Ansatz(random_registers(rng, rng.integers(2, max_qubits + 1)), [])
    most, share = rng.choice([1, 1, 2, 7]), rng.choice([0.2, 0.6, 1])
    rotations = []
    for _ in range(rng.integers(1, 25)):
        home = rng.integers(len(empty.registers))
        span = empty.spans[home]
        if empty.registers[home].one_hot:
            kind, pool = "givens", span
        else:
            pool = [q for q, r in enumerate(empty.register_of) if not empty.registers[r].one_hot]
            kind = "yy" if len(pool) > 1 and rng.random() < 0.4 else "ry"
        targets = tuple(rng.choice(pool, 1 if kind == "ry" else 2, replace=False).tolist())
        barred = span if kind == "givens" else targets
        others = [qubit for qubit in range(empty.num_qubits) if qubit not in barred]
        for _ in range(rng.choice([1, 1, 3])):
            controls = random_controls(rng, others, most) if rng.random() < share else {}
            rotations.append(getattr(Rotation, kind)(*targets, controls=controls))
    return Ansatz(empty.registers, rotations)


def random_runs(seed, max_qubits=10, *, most_controls=8, longest=6, reach=None):
    """The registers and runs of a grown circuit, with controls at most `reach` qubits back."""
    rng = np.random.default_rng(seed)
    empty = Ansatz(random_registers(rng, max_qubits), [])
    runs = []
    for register, span in zip(empty.registers, empty.spans, strict=True):
        for qubit in span[register.one_hot :]:
            stop = span[0] if register.one_hot else qubit
            earlier = list(range(max(0, stop - (reach or stop)), stop))
            targets = (int(rng.integers(span[0], qubit)), qubit) if register.one_hot else (qubit,)
            build = Rotation.givens if register.one_hot else Rotation.ry
            count = rng.integers(1, longest + 1)
            controls = [random_controls(rng, earlier, most_controls) for _ in range(count)]
            runs.append([build(*targets, controls=each) for each in controls])
    return empty.registers, runs


def random_grown(seed, max_qubits=10, **options):
    registers, runs = random_runs(seed, max_qubits, **options)
    return Ansatz(registers, [rotation for run in runs for rotation in run])


def random_angles(ansatz, seed=0):
    return np.random.default_rng(seed).uniform(-7, 7, ansatz.num_angles)


def sampled_distance(bit_array, expected):
    """Total variation between Sampler shots and a distribution over Qiskit's basis states."""
    seen = np.zeros(len(expected))
    for outcome, count in bit_array.get_int_counts().items():
        seen[outcome] = count / bit_array.num_shots
    return np.abs(seen - expected).sum() / 2
