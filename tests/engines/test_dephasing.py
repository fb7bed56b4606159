import numpy as np
import pytest
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import Operator

from qtabq import Ansatz
from qtabq.engines.dephasing import dephased_shots
from tests.engines.test_engines import assert_drawn_from, case
from tests.random_circuits import library_probabilities, random_chain


@pytest.mark.parametrize("seed", range(5))
def test_a_chain_has_no_interference_to_remove(seed):
    ansatz, angles, rng = case(seed, random_chain)
    values = ansatz.to_values(dephased_shots(ansatz, angles, 20_000, rng))
    assert_drawn_from(values, ansatz, library_probabilities(ansatz, angles))


@pytest.mark.parametrize(
    "ansatz", [Ansatz.layered("n2,c3", 2), Ansatz.from_circuit(efficient_su2(3, reps=1))]
)
def test_each_gate_moves_shots_by_its_squared_amplitudes(ansatz):
    _, angles, rng = case(0, lambda _: ansatz)
    circuit, chances = ansatz.circuit(angles, measure=False), np.eye(1 << ansatz.num_qubits)[0]
    for item in circuit.data:
        alone = circuit.copy_empty_like()
        alone.append(item)
        chances = np.abs(Operator(alone).data) ** 2 @ chances
    shots = dephased_shots(ansatz, angles, 40_000, rng) @ 2 ** np.arange(ansatz.num_qubits)
    np.testing.assert_allclose(np.bincount(shots, minlength=len(chances)) / 4e4, chances, atol=0.01)
