import pickle
import subprocess
import sys

import numpy as np
import pytest
import rustworkx
from qiskit.transpiler import CouplingMap
from qiskit_aer.primitives import SamplerV2

from benchmarks.gate_counts import library_circuit
from qtabq.ansatz import WIRINGS, Ansatz, Rotation
from qtabq.circuits import AnsatzProgram, two_qubit_count
from tests.circuits.oracle import (
    SPECIAL_ANGLES,
    exact_probabilities,
    probabilities,
    random_angles,
    random_ansatz,
    random_grown,
    sampled_distance,
)


def check_templates(ansatz, seed=0):
    special = np.random.default_rng(seed).choice(SPECIAL_ANGLES, ansatz.num_angles)
    rows = np.array([random_angles(ansatz, seed), special, np.zeros(ansatz.num_angles)])
    for fractional in False, True:
        template = AnsatzProgram(ansatz).template(fractional=fractional)
        for angles, values in zip(rows, template.angle_map(rows), strict=True):
            circuit = template.circuit.assign_parameters(values)
            expected = exact_probabilities(ansatz, angles)
            np.testing.assert_allclose(probabilities(circuit), expected, atol=1e-10, rtol=0)
            turns = [gate.params[0] for gate in circuit.data if gate.name == "rzz"]
            assert all(fractional and 0 <= turn <= np.pi / 2 for turn in turns)
        if not fractional:
            assert two_qubit_count(ansatz) == template.circuit.num_nonlocal_gates()


@pytest.mark.parametrize("wiring", WIRINGS)
@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("layout", ["n1", "n4", "c2", "c5", "n3,c5", "n2,c4,c4", "c4,c2,c3"])
def test_layered_templates_have_the_exact_distribution(layout, depth, wiring):
    check_templates(Ansatz.layered(layout, depth, wiring=wiring))


@pytest.mark.parametrize("seed", range(60))
def test_arbitrary_templates_have_the_exact_distribution(seed):
    check_templates(random_ansatz(seed, max_qubits=7), seed)


@pytest.mark.parametrize("seed", range(40))
def test_damaged_layers_have_the_exact_distribution(seed):
    """Near misses of the patterns that fusion and ladders look for."""
    rng = np.random.default_rng(seed)
    ansatz = Ansatz.layered(["n3,c4", "c4,c3", "n2,c5"][seed % 3], 3, wiring=WIRINGS[seed % 2])
    rotations = list(ansatz.rotations)
    for _ in range(rng.integers(1, 5)):
        old = rotations.pop(rng.integers(len(rotations)))
        controls = tuple((qubit, int(rng.integers(2))) for qubit, _ in old.controls)
        new = Rotation(old.kind, old.targets[:: rng.choice([1, -1])], controls)
        for _ in range(rng.integers(3)):
            rotations.insert(rng.integers(len(rotations)), new)
    check_templates(Ansatz(ansatz.registers, rotations), seed)


@pytest.mark.parametrize("seed", range(12))
def test_grown_templates_have_the_exact_distribution(seed):
    check_templates(random_grown(seed, max_qubits=9, longest=4), seed)


@pytest.mark.parametrize("interferes", [False, True])
def test_groups_of_groups_of_controls(interferes):
    spread = [Rotation.ry(qubit) for qubit in range(9)]
    rare = Rotation.ry(9, controls={qubit: qubit % 2 for qubit in range(9)})
    check_templates(Ansatz("n10", [*spread, rare, *(spread if interferes else [])]))


def test_an_ansatz_without_rotations():
    check_templates(Ansatz("n1,c2", []))


@pytest.mark.parametrize("fractional", [False, True])
@pytest.mark.parametrize("method", ["statevector", "matrix_product_state"])
@pytest.mark.parametrize("ansatz", [Ansatz.layered("n3,c4", 2), random_grown(3, 7)], ids=repr)
def test_aer_binds_templates_correctly(ansatz, method, fractional):
    template = AnsatzProgram(ansatz).template(fractional=fractional)
    rows = np.array([random_angles(ansatz, seed) for seed in range(2)])
    sampler = SamplerV2(seed=1, options={"backend_options": {"method": method}})
    result = sampler.run([(template.circuit, template.angle_map(rows))], shots=5000).result()
    for row, angles in enumerate(rows):
        assert (
            sampled_distance(result[0].data.meas[row], exact_probabilities(ansatz, angles)) < 0.05
        )


def test_a_wide_grown_circuit_runs_as_a_matrix_product_state():
    ansatz = random_grown(0, max_qubits=160, reach=3)
    template = AnsatzProgram(ansatz).template()
    options = {"method": "matrix_product_state", "mps_swap_direction": "mps_swap_right"}
    sampler = SamplerV2(seed=1, options={"backend_options": options})
    values = template.angle_map(random_angles(ansatz)[None])[0]
    shots = sampler.run([(template.circuit, values)], shots=20).result()[0].data.meas
    values = ansatz.to_values(shots.to_bool_array(order="little"))
    assert (values >= 0).all()
    assert len(np.unique(values, axis=0)) == 20


@pytest.mark.parametrize("wiring", WIRINGS)
@pytest.mark.parametrize("layout", ["n6,c4", "n5,c6,c4"])
def test_both_wirings_fit_a_heavy_hex_lattice_without_swaps(layout, wiring):
    ansatz = Ansatz.layered(layout, depth=4, wiring=wiring)
    circuit = AnsatzProgram(ansatz).template().circuit
    pairs = {tuple(sorted(circuit.find_bit(q).index for q in gate.qubits)) for gate in circuit.data}
    needed = CouplingMap([pair for pair in pairs if len(pair) == 2]).graph.to_undirected(False)
    lattice = CouplingMap.from_heavy_hex(5).graph.to_undirected(False)
    assert rustworkx.is_subgraph_isomorphic(lattice, needed, induced=False, id_order=False)


def test_fractional_gates_halve_a_binary_register():
    program = AnsatzProgram(Ansatz.layered("n6", depth=4))
    assert program.template().circuit.num_nonlocal_gates() == 5 + 3 * 10
    assert program.template(fractional=True).circuit.num_nonlocal_gates() == 4 * 5


def test_the_benchmark_baseline_is_the_same_ansatz():
    ansatz = Ansatz.layered("n2,c3,c2", depth=2)
    angles = random_angles(ansatz)
    found = probabilities(library_circuit(ansatz).assign_parameters(angles))
    np.testing.assert_allclose(found, exact_probabilities(ansatz, angles), atol=1e-10)


def test_keys_tell_circuits_apart_and_hold_across_processes():
    programs = [AnsatzProgram(Ansatz.layered("n3,c4", 2, wiring=wiring)) for wiring in WIRINGS]
    keys = [p.template(fractional=choice).key for p in programs for choice in (False, True)]
    assert len(set(keys)) == 4
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).template().key)"
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(programs[0]))
    assert printed.decode().strip() == keys[0]


def test_changing_a_template_leaves_the_next_one_alone():
    program = AnsatzProgram(Ansatz.layered("n2"))
    program.template().circuit.clear()
    assert program.template().circuit.count_ops()["measure"] == 2


@pytest.mark.parametrize(
    ("rows", "message"), [([0.0] * 4, "rows of 4 angles"), ([[0, 0, np.nan, 0]], "finite")]
)
def test_wrong_angles_are_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        AnsatzProgram(Ansatz.layered("n2")).template().angle_map(rows)
