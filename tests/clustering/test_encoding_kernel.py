import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Statevector
from qiskit_machine_learning.algorithms import QSVC
from qiskit_machine_learning.kernels import FidelityQuantumKernel, FidelityStatevectorKernel
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from sklearn.datasets import load_iris
from sklearn.preprocessing import minmax_scale

from qtabq.clustering import EncodingKernel, QuantumKMeans

IRIS, SPECIES = load_iris(return_X_y=True)


@pytest.mark.parametrize("encoding", ["angle", "amplitude", "hybrid"])
def test_kernels_match_fidelity_quantum_kernel_even_out_of_range(encoding):
    kernel, rows = (
        EncodingKernel(3, encoding=encoding),
        np.random.default_rng(0).normal(0, 3, (4, 3)),
    )
    theirs = FidelityQuantumKernel(feature_map=kernel.feature_map)
    expected = theirs.evaluate(kernel.feature_values(rows))
    np.testing.assert_allclose(kernel.evaluate(rows), expected, atol=1e-9)
    np.testing.assert_allclose(kernel.evaluate(rows[0], rows[1:]), expected[:1, 1:], atol=1e-9)


@pytest.mark.parametrize("encoding", ["angle", "amplitude", "hybrid"])
def test_kernels_work_in_qsvc(encoding):
    rows = minmax_scale(IRIS)
    model = QSVC(quantum_kernel=EncodingKernel(4, encoding=encoding), C=10)
    assert model.fit(rows[::2], SPECIES[::2]).score(rows[1::2], SPECIES[1::2]) > 0.75


@pytest.mark.parametrize("bandwidth", [0.3, 2, 3.5])
def test_a_bandwidth_narrows_the_kernel_without_making_far_values_alike(bandwidth):
    kernel, rows = EncodingKernel(1, bandwidth=bandwidth), np.linspace(0, 1, 101)[:, None]
    found = kernel.evaluate(rows, [[0]])[:, 0]
    states = [
        Statevector(kernel.feature_map.assign_parameters(v))
        for v in kernel.feature_values(rows[::10])
    ]
    np.testing.assert_allclose(
        found[::10], [abs(states[0].inner(s)) ** 2 for s in states], atol=1e-12
    )
    np.testing.assert_allclose(
        found, np.exp(-((np.pi / 2 * bandwidth * rows[:, 0]) ** 2)), atol=0.1
    )


def test_kernel_refuses_bad_rows():
    with pytest.raises(ValueError, match="rows of 3 features"):
        EncodingKernel(3).evaluate([[0, 1]])
    with pytest.raises(ValueError, match="Column 1 has missing"):
        EncodingKernel(2).evaluate([[0, np.nan]])


@pytest.mark.parametrize("kernel_class", [FidelityStatevectorKernel, FidelityQuantumKernel])
def test_a_users_kernel_gives_the_closed_forms_clusters(kernel_class):
    circuit = QuantumCircuit(4)
    for qubit, value in enumerate(ParameterVector("x", 4)):
        circuit.ry(np.pi * value, qubit)
    rows = IRIS[::15]
    theirs = QuantumKMeans(2, kernel=kernel_class(feature_map=circuit), random_state=0).fit(rows)
    ours = QuantumKMeans(2, n_init=1, random_state=0).fit(rows)
    assert list(theirs.labels_) == list(ours.labels_)
    assert theirs.inertia_ == pytest.approx(ours.inertia_)


def test_a_users_kernel_sets_the_distances_and_cannot_be_saved(tmp_path):
    circuit, rows = zz_feature_map(2), minmax_scale(IRIS[::15, :2])
    kernel = FidelityStatevectorKernel(feature_map=circuit)
    model = QuantumKMeans(2, kernel=kernel, distance="trace", random_state=0).fit(rows)
    row, centre = (
        Statevector(circuit.assign_parameters(v)) for v in (rows[0], model.cluster_centers_[1])
    )
    assert model.transform(rows)[0, 1] ** 2 == pytest.approx(1 - abs(row.inner(centre)) ** 2)
    with pytest.raises(ValueError, match="cannot be saved"):
        model.save(tmp_path / "model.qtabq")
    with pytest.raises(ValueError, match="takes 2 features, but the table has 4"):
        model.fit(IRIS)


@pytest.mark.parametrize("in_fidelity", [False, True])
def test_a_kernel_with_a_runtime_sampler_is_refused(in_fidelity):
    from qiskit_ibm_runtime import Sampler
    from qiskit_ibm_runtime.fake_provider import FakeManilaV2

    sampler, kernel = (
        Sampler(FakeManilaV2()),
        FidelityStatevectorKernel(feature_map=zz_feature_map(4)),
    )
    if in_fidelity:
        kernel = FidelityQuantumKernel(
            feature_map=zz_feature_map(4), fidelity=ComputeUncompute(sampler)
        )
    else:
        kernel.sampler = sampler
    with pytest.raises(ValueError, match="outside any budget"):
        QuantumKMeans(2, kernel=kernel).fit(IRIS)
