from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import efficient_su2, pauli_feature_map, zz_feature_map
from qiskit.quantum_info import Statevector, random_unitary
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import minmax_scale

import qtabq
from qtabq import BudgetError, Device, EncodingKernel, Noise, QuantumKMeans
from qtabq.clustering.encodings.feature_maps import FeatureMap
from qtabq.clustering.shots.circuits import FeatureMapBlock
from tests.hardware.standin import stand_in

IRIS, SPECIES = load_iris(return_X_y=True)
BLOBS, KINDS = make_blobs(24, n_features=2, centers=[[0, 0], [9, 9]], random_state=1)


def awkward():
    """Names out of order, every function, fixed gates, and a parameter that turns nothing."""
    a, b, unused = Parameter("x1"), Parameter("x0"), Parameter("z")
    circuit = QuantumCircuit(3, global_phase=unused)
    circuit.u(np.arcsin(a / 2) * abs(b - 0.5), -(a**2), np.exp(-b) / (1 + a), 0)
    circuit.barrier()
    circuit.crx(np.log(1 + a) - np.arctan(b) * (a - 0.4).sign(), 0, 2)
    circuit.unitary(random_unitary(4, seed=0), [2, 1])
    circuit.ryy(np.cos(a) ** b + np.tan(b) * np.arccos(a / 3) - np.sin(2**a), 1, 0)
    circuit.cswap(0, 1, 2)
    return circuit


MAPS = [
    zz_feature_map(3),
    pauli_feature_map(2, paulis=["Y", "XZ"]),
    efficient_su2(3, reps=1),
    awkward(),
]


def fidelities(circuit, rows, others):
    a, b = ([Statevector(circuit.assign_parameters(r)).data for r in x] for x in (rows, others))
    return np.abs(np.conj(a) @ np.transpose(b)) ** 2


@pytest.mark.parametrize("circuit", MAPS)
def test_exact_fidelities_are_qiskits_also_after_storing(circuit):
    rows = np.random.default_rng(0).random((5, circuit.num_parameters))
    expected = fidelities(circuit, 0.8 * rows, 0.8 * rows[:2])
    for same in circuit, FeatureMap.of(circuit).plain.circuit():
        kernel = EncodingKernel(circuit.num_parameters, feature_map=same, bandwidth=0.8)
        np.testing.assert_allclose(kernel.evaluate(rows, rows[:2]), expected, atol=1e-10)


def test_many_rows_span_several_batches():
    rows, circuit = np.random.default_rng(0).random((2100, 7)), zz_feature_map(7, reps=1)
    feature_map, some = FeatureMap.of(circuit), [0, 65, 2099]
    expected = fidelities(circuit, rows[:1], rows[some])
    for found in feature_map.overlaps(rows, rows[:1]), feature_map.against(rows)(rows[:1]):
        np.testing.assert_allclose(found[:, some] ** 2, expected, atol=1e-10)


@pytest.mark.parametrize("circuit", MAPS[::3])
def test_compute_uncompute_and_its_probes(circuit):
    block = FeatureMapBlock(FeatureMap.of(circuit))
    rows = np.random.default_rng(0).random((2, 3))
    angles = np.vstack([block.angles(rows[:1], rows[1:]), block.probes(2)])
    zeros = [Statevector(block.circuit().assign_parameters(a)).probabilities()[0] for a in angles]
    expected = [fidelities(circuit, rows[:1], rows[1:]).item(), 0, 0, 1, 1]
    np.testing.assert_allclose(zeros, expected, atol=1e-10)


@pytest.mark.parametrize("algorithm", ["lloyd", "kernel"])
def test_an_entangling_map_clusters_iris_and_is_saved(algorithm, tmp_path):
    model = QuantumKMeans(3, feature_map=zz_feature_map(4), algorithm=algorithm, random_state=0)
    assert adjusted_rand_score(SPECIES, model.fit_predict(IRIS)) > 0.55
    model.save(tmp_path / "model.qtabq")
    loaded = qtabq.load(tmp_path / "model.qtabq")
    np.testing.assert_array_equal(loaded.transform(IRIS), model.transform(IRIS))
    np.testing.assert_array_equal(loaded.fit_predict(IRIS), model.labels_)


def test_distances_are_those_of_the_circuit_at_the_chosen_bandwidth():
    circuit = zz_feature_map(4)
    model = QuantumKMeans(2, feature_map=circuit, distance="trace", random_state=0).fit(IRIS)
    points = model.bandwidth_ * minmax_scale(np.vstack([IRIS, model.cluster_centers_]))
    expected = 1 - fidelities(circuit, points[:3], points[-2:])
    np.testing.assert_allclose(model.transform(IRIS[:3]) ** 2, expected, atol=1e-10)


@pytest.mark.parametrize("algorithm", ["lloyd", "kernel"])
def test_packed_copies_on_a_noisy_line(algorithm):
    device = Device("line", num_qubits=8, noise=Noise.uniform(two_qubit=0.01, readout=0.02))
    options = {"feature_map": zz_feature_map(2), "algorithm": algorithm, "random_state": 0}
    model = QuantumKMeans(2, device=device, shots=512, **options).fit(BLOBS)
    assert adjusted_rand_score(KINDS, model.labels_) == 1
    assert 0 < model.device_usage_.fidelity_error < 0.04
    np.testing.assert_array_equal(model.predict(BLOBS, device=device), model.labels_)


def test_a_kernel_fit_is_two_priced_and_journalled_jobs(tmp_path):
    def model(budget):
        device = ibm.device(max_qpu_seconds=budget)
        options = {"algorithm": "kernel", "n_landmarks": 3, "shots": 256, "bandwidth": 0.3}
        return QuantumKMeans(2, feature_map=zz_feature_map(2, reps=1), device=device, **options)

    with stand_in(tmp_path) as ibm:
        price = model(0).estimate_seconds(BLOBS[:12])
        with pytest.raises(BudgetError):
            model(price - 1).fit(BLOBS[:12])
        assert not ibm.jobs
        first, again = (model(2 * price).fit(BLOBS[:12]) for _ in range(2))
        assert len(ibm.jobs) == 2 and first.inertia_ == again.inertia_
        assert adjusted_rand_score(KINDS[:12], first.labels_) == 1


def test_a_map_too_wide_to_simulate_runs_on_a_device_only():
    circuit, x = QuantumCircuit(21), ParameterVector("x", 2)
    for qubit in range(21):
        circuit.ry(x[qubit % 2] / 2, qubit)
    with pytest.raises(ValueError, match="Pass bandwidth= and a device"):
        QuantumKMeans(2, feature_map=circuit).fit(BLOBS)
    model = QuantumKMeans(
        2, feature_map=circuit, bandwidth=1, device="aer", shots=64, random_state=0
    )
    assert adjusted_rand_score(KINDS, model.fit_predict(BLOBS)) == 1
    assert np.isnan(model.device_usage_.agreement) and "nan" not in str(model.device_usage_)


def test_unusable_maps_are_refused():
    measured, logarithm = zz_feature_map(4), zz_feature_map(4)
    measured.measure_all()
    logarithm.rz(np.log(logarithm.parameters[0]), 0)
    for circuit, message in [
        (zz_feature_map(3), "takes 3 features, but the table has 4"),
        (measured, r"must be unitary, but holds \['measure'\]"),
        (QuantumCircuit(4), "no parameters"),
        (logarithm, r"log\(x\[0\]\) is not finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            QuantumKMeans(2, feature_map=circuit).fit(IRIS)


def test_a_map_of_format_2_keeps_its_angles_and_the_key_of_its_jobs():
    stored = qtabq.load(Path(__file__).parents[2] / "formats/v2/feature_map.qtabq").encoding_
    fresh, rows = FeatureMap.of(zz_feature_map(2)), np.random.default_rng(0).random((3, 2))
    assert stored.key == fresh.key == "a17005341ae5f7d8"
    np.testing.assert_allclose(stored.angles(rows), fresh.angles(stored.bandwidth * rows))
    gates = (("ry", (0,), "asin(x0)/conj(1 + x1)"),)
    angles = FeatureMap.from_printed(1, 2, gates, 1.0).angles(rows)
    np.testing.assert_allclose(angles[:, 0], np.arcsin(rows[:, 0]) / (1 + rows[:, 1]))
    with pytest.raises(ValueError, match="Cannot evaluate"):
        FeatureMap.from_printed(1, 1, (("ry", (0,), "x0.real + len(x0)"),), 1.0)
