import numpy as np
import pytest
from qiskit.quantum_info import Statevector

from qtabq.clustering.shots.circuits import (
    ChoiceProgram,
    OverlapProgram,
    SwapTestProgram,
    TreeBlock,
    feature_values,
    pair_angles,
    state_circuit,
)
from tests.clustering.oracle import KINDS, encoding_of, fidelities, state

CASES = [*((kind, 3) for kind in KINDS), *(("amplitude", width) for width in (2, 5, 8, 13))]


def probabilities(program, angles, qubits=None):
    template = program.template()
    circuit = template.circuit.remove_final_measurements(inplace=False)
    values = template.angle_map(np.reshape(angles, (1, -1)))[0]
    return Statevector(circuit.assign_parameters(values)).probabilities(qubits)


@pytest.mark.parametrize(("kind", "width"), CASES)
def test_both_methods_measure_the_fidelity(kind, width):
    encoding, (rows, centres) = (
        encoding_of(kind, width),
        np.random.default_rng(0).random((2, 3, width)),
    )
    rows[0], centres[1, 1:] = 0, 0
    merged = pair_angles(encoding, rows, centres)
    apart = np.hstack(
        [feature_values(encoding, rows), feature_values(encoding, centres, centres=True)]
    )
    for i, fidelity in enumerate(fidelities(encoding, rows, centres).diagonal()):
        zeros = probabilities(OverlapProgram.for_one_pair(encoding), merged[i])[0]
        assert zeros == pytest.approx(fidelity)
        swapped = probabilities(SwapTestProgram(encoding), apart[i], [0])[0]
        assert swapped == pytest.approx((1 + fidelity) / 2)


@pytest.mark.parametrize(("kind", "width"), CASES)
def test_the_circuit_prepares_the_state_with_signs(kind, width):
    encoding, rows = encoding_of(kind, width), np.random.default_rng(1).normal(size=(1, width))
    circuit = state_circuit(encoding).assign_parameters(feature_values(encoding, rows)[0])
    assert Statevector(circuit).equiv(state(encoding, rows[0]))


def test_packed_blocks_keep_their_own_angles():
    encoding, (rows, centres) = (
        encoding_of("amplitude", 4),
        np.random.default_rng(2).random((2, 4, 4)),
    )
    angles = pair_angles(encoding, rows, centres)
    found = [
        probabilities(OverlapProgram(TreeBlock(2), 4), angles, [2 * i, 2 * i + 1])[0]
        for i in range(4)
    ]
    np.testing.assert_allclose(found, fidelities(encoding, rows, centres).diagonal())


def test_the_angle_encoding_is_one_rotation_per_qubit():
    circuit = OverlapProgram.for_one_pair(encoding_of("angle", 30)).template().circuit
    assert circuit.count_ops() == {"ry": 30, "measure": 30}


def test_choice_is_in_proportion_to_mass():
    program, masses = ChoiceProgram(3), np.array([0, 1, 5, 0, 0, 0, 2, 2.0])
    np.testing.assert_allclose(
        probabilities(program, program.angles(masses)), masses / 10, atol=1e-14
    )
