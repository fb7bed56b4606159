import numpy as np
import pytest
from qiskit.quantum_info import Statevector

from qtabq.ansatz import WIRINGS, Ansatz
from qtabq.circuits import shift_rule
from tests.circuits.oracle import exact_probabilities, random_angles, random_ansatz, random_grown


def check_jacobian(ansatz, distribution):
    angles, rule = random_angles(ansatz), shift_rule(ansatz)
    found = rule.weights @ np.array([distribution(row) for row in angles + rule.shifts])
    steps = 1e-5 * np.eye(ansatz.num_angles)
    expected = [
        (distribution(angles + step) - distribution(angles - step)) / 2e-5 for step in steps
    ]
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("wiring", WIRINGS)
def test_gradient_matches_finite_differences_of_statevector(wiring):
    ansatz = Ansatz.layered("n2,c3,c2", depth=2, wiring=wiring)
    check_jacobian(
        ansatz, lambda angles: Statevector(ansatz.circuit(angles, measure=False)).probabilities()
    )


@pytest.mark.parametrize("build", [random_ansatz, random_grown])
@pytest.mark.parametrize("seed", range(25))
def test_gradient_is_exact_for_any_rotations(build, seed):
    ansatz = build(seed, max_qubits=6)
    check_jacobian(ansatz, lambda angles: exact_probabilities(ansatz, angles))


def test_four_terms_are_spent_only_where_states_interfere():
    assert len(shift_rule(Ansatz.layered("n6,c4", depth=4)).shifts) == 218
    grown = random_grown(0, max_qubits=30)
    assert len(shift_rule(grown).shifts) == 2 * grown.num_angles
