import numpy as np
import pytest
from qiskit.circuit.library import zz_feature_map
from qiskit.primitives import StatevectorSampler
from sklearn.datasets import load_breast_cancer, load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from qtabq.clustering import (
    EncodingKernel,
    QuantumKMeans,
    cluster_report,
    encoding_resources,
    plot_encoding_resources,
)
from qtabq.clustering.lloyd.fit import LloydOnDevice
from qtabq.clustering.lloyd.shot_assignment import ShotAssigner
from qtabq.clustering.problem import Problem, Settings
from qtabq.clustering.shots.fidelity_estimator import FidelityEstimator
from qtabq.hardware import BudgetError, Device, Noise
from qtabq.storage import read_document
from tests.clustering.oracle import KINDS, encoding_of, fidelities
from tests.hardware.standin import stand_in

IRIS = load_iris().data
BLOBS = make_blobs(24, n_features=3, centers=2, random_state=1)[0]


def estimator_for(encoding, device, pairs):
    return FidelityEstimator(encoding, device, pairs, np.random.default_rng(0))


def plan_of(model, table):
    return LloydOnDevice(Problem.of(Settings(**model.get_params()), table))


@pytest.fixture
def requests(monkeypatch):
    """The (rows, shots) of every call to a device."""
    calls, run = [], Device.run

    def record(device, program, angles, shots, **options):
        calls.append((len(angles), shots))
        return run(device, program, angles, shots, **options)

    monkeypatch.setattr(Device, "run", record)
    return calls


@pytest.mark.parametrize("kind", KINDS)
def test_shots_match_statevector_within_their_stated_variance(kind):
    encoding, (rows, centres) = encoding_of(kind, 5), np.random.default_rng(0).random((2, 100, 5))
    centres = (rows + centres) / 2
    exact = [fidelities(encoding, rows[[i]], centres[[i]]).item() for i in range(100)]
    found, variance = estimator_for(encoding, Device("aer"), 100).measure(rows, centres, 2000)
    scores = (found - exact) / np.sqrt(variance)
    assert abs(scores.mean()) < 0.35 and 0.6 < scores.std() < 1.3


def test_thirty_features_survive_readout_error_that_would_halve_the_fidelity():
    encoding, rng = encoding_of("angle", 30), np.random.default_rng(0)
    rows, centres = rng.uniform(0.4, 0.6, (40, 30)), np.full((2, 30), 0.5)
    device = Device("aer", noise=Noise.uniform(readout=0.03))
    found = estimator_for(encoding, device, 80).matrix(rows, centres, 2000)
    assert np.mean(found / encoding.overlaps(rows, centres) ** 2) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("device", "width", "tolerance"),
    [("fake_fez", 4, 0.03), ("fake_berlin", 8, 0.05), ("line", 9, 0.05)],
)
def test_packed_amplitudes_on_noisy_chips(device, width, tolerance):
    kernel, rows = (
        EncodingKernel(width, encoding="amplitude"),
        np.random.default_rng(0).random((6, width)),
    )
    found = kernel.evaluate(rows, device=Device(device), shots=2000, random_state=0)
    assert 0 < np.abs(found - kernel.evaluate(rows)).mean() < tolerance
    assert np.linalg.eigvalsh(found).min() > -1e-12


@pytest.mark.parametrize(("table", "clusters"), [(IRIS, 3), (load_breast_cancer().data, 2)])
def test_fez_agrees_with_the_exact_run_and_within_its_price(table, clusters, requests):
    exact = QuantumKMeans(clusters, random_state=0).fit(table)
    model = QuantumKMeans(clusters, device=Device("fake_fez"), random_state=0)
    price, plan = model.estimate_seconds(table), plan_of(model, table)
    assert not requests
    usage = model.fit(table).device_usage_
    np.testing.assert_array_equal(model.initial_centers_, exact.initial_centers_)
    assert adjusted_rand_score(exact.labels_, model.labels_) >= 0.95
    assert 0 < usage.fidelity_error < 0.04 and f"{usage.executions:,}" in str(
        cluster_report(model, table)
    )
    assert (usage.jobs, usage.executions) == (len(requests), sum(r * s for r, s in requests))
    assert usage.executions * 20 < len(table) * clusters * 1024 * exact.n_iter_
    assert plan.estimator.price(requests) <= price * (model.n_iter_ + 2) / plan.max_iter


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "hybrid", "init": "circuit", "n_init": 2},
        {"encoding": "amplitude", "distance": "trace", "shots": 256},
        {"distance": "weighted", "shift": True, "init": "circuit"},
        {"device": Device(StatevectorSampler()), "patience": 1, "shots": 64},
        {"device": Device("fake_fez", layout=[1, 2, 3, 4, 5]), "encoding": "amplitude"},
    ],
)
def test_other_settings_cluster_as_exactly_and_repeat_with_a_seed(options):
    options = {"device": Device("aer"), "random_state": 0} | options
    model, again = (QuantumKMeans(2, **options).fit(BLOBS) for _ in range(2))
    exact = QuantumKMeans(
        2, **options | {"device": None, "shots": None, "init": model.initial_centers_}
    ).fit(BLOBS)
    np.testing.assert_array_equal(model.labels_, exact.labels_)
    assert model.inertia_ == again.inertia_ != exact.inertia_


def test_without_readout_correction_the_readings_stand_as_they_are(requests):
    device, zero = Device("aer", noise=Noise.uniform(readout=0.1)), np.zeros((1, 3))
    options = {"device": device, "shots": 20_000, "random_state": 0}
    raw = EncodingKernel(3).evaluate(zero, zero, readout_correction=False, **options)
    assert raw.item() == pytest.approx(0.9**3, abs=0.01) and len(requests) == 1
    assert EncodingKernel(3).evaluate(zero, zero, **options).item() == pytest.approx(1, abs=0.03)
    errors = [
        QuantumKMeans(2, device=device, shots=512, readout_correction=on, random_state=0)
        .fit(BLOBS)
        .device_usage_.fidelity_error
        for on in (True, False)
    ]
    assert 3 * errors[0] < errors[1]


def test_usage_says_when_exact_runs_chose_the_start():
    helped, alone = (QuantumKMeans(2, device="aer", n_init=n).fit(BLOBS) for n in (None, 1))
    assert "exact simulation chose the best start" in str(helped.device_usage_)
    assert alone.device_usage_.exact_help == ()


def test_the_seeding_circuit_picks_by_mass():
    fit = plan_of(QuantumKMeans(2, device="aer", random_state=0), BLOBS)
    masses = np.bincount([1, 12, 12, 12], minlength=16).astype(float)
    picks = np.array([fit.pick(masses) for _ in range(100)])
    assert set(picks) == {1, 12} and np.mean(picks == 12) == pytest.approx(0.75, abs=0.13)


def test_only_rows_near_a_boundary_are_measured_again():
    rows = np.r_[np.linspace(0, 0.2, 50), np.linspace(0.8, 1, 50), 0.49][:, None]
    estimator = estimator_for(encoding_of("angle", 1), Device("aer"), 202)
    assign = ShotAssigner(estimator, rows, np.ones(101), "bures", 2, None)
    assert assign(np.array([[0.1], [0.9]])).labels[-1] == 0
    before = estimator.measured_pairs
    assert list(assign(np.array([[0.09], [0.87]])).labels) == [0] * 50 + [1] * 51
    assert 0 < estimator.measured_pairs - before <= 6


def test_noise_does_not_break_ties_at_zero_fidelity():
    corners = np.array([[0, 0, 0, 0], [1, 1, 1, 1.0]])
    model = QuantumKMeans(2, init=corners, bandwidth=1, random_state=0).fit(corners)
    mixed = np.vstack([np.eye(4), 1 - np.eye(4)])
    assert list(model.predict(mixed, device=Device("fake_fez"))) == [0] * 4 + [1] * 4


def test_calls_after_fit_are_free_unless_handed_a_device(requests, tmp_path):
    model = QuantumKMeans(2, device=Device("aer"), random_state=0).fit(BLOBS)
    requests.clear()
    exact = model.transform(BLOBS)
    model.predict(BLOBS), model.score(BLOBS), model.save(tmp_path / "model.qtabq")
    assert not requests
    loaded = QuantumKMeans.from_state(read_document(tmp_path / "model.qtabq", "QuantumKMeans")[1])
    assert loaded.device is None and loaded.device_usage_ == model.device_usage_
    assert 0 < np.abs(loaded.transform(BLOBS, device=Device("aer")) - exact).mean() < 0.03


def test_what_cannot_run_is_refused(requests):
    with pytest.raises(ValueError, match="Fit a sample of the rows"):
        QuantumKMeans(3, device=Device("aer"), shots=10**7).fit(IRIS)
    with pytest.raises(ValueError, match="amplitudes need 2 qubits"):
        QuantumKMeans(3, encoding="amplitude", device=Device("line", layout=[0])).fit(IRIS)
    with pytest.raises(TypeError, match="must be a Device"):
        QuantumKMeans(3, device=27).fit(IRIS)
    assert not requests
    with pytest.raises(RuntimeError, match="too noisy"):
        QuantumKMeans(3, device=Device("aer", noise=Noise.uniform(readout=0.49))).fit(IRIS)


def test_an_unseeded_fit_is_priced_first_survives_its_budget_and_resumes(tmp_path):
    def model(budget):
        return QuantumKMeans(2, max_iter=4, shots=64, device=ibm.device(max_qpu_seconds=budget))

    with stand_in(tmp_path) as ibm:
        price = model(0).estimate_seconds(BLOBS)
        with pytest.raises(BudgetError, match=f"{price:g} QPU seconds"):
            model(price - 1).fit(BLOBS)
        assert not ibm.jobs

        ibm.slowdown = 1.9
        with pytest.warns(ConvergenceWarning, match="budget ran out"):
            partial = model(price).fit(BLOBS)
        assert partial.stop_reason_ == "budget" and ibm.billed <= price
        assert set(partial.labels_) == {0, 1}

        ibm.slowdown = 1
        finished = model(3 * price).fit(BLOBS)
        paid, jobs = partial.device_usage_.job_ids, finished.device_usage_.job_ids
        assert finished.stop_reason_ == "converged" and jobs[: len(paid)] == paid != jobs
        assert model(3 * price).fit(BLOBS).inertia_ == finished.inertia_
        assert list(jobs) == list(ibm.jobs)


def test_resources_compare_the_swap_test_with_compute_uncompute():
    table = encoding_resources(Device("line", num_qubits=9), features=[2, 4, 8])
    lines = table.set_index(["encoding", "method", "features"]).sort_index()
    angle, amplitude = (lines.loc[name, "compute-uncompute"] for name in ("angle", "amplitude"))
    assert list(angle["qubits"]) == [2, 4, 8] and not angle["two_qubit_gates"].any()
    assert list(amplitude["qubits"]) == [1, 2, 3] and amplitude["two_qubit_gates"][4] == 2
    assert list(lines.loc["angle", "swap test"]["qubits"]) == [5, 9]
    assert (lines.loc["amplitude", "swap test"] > amplitude).all(axis=None)
    assert len(plot_encoding_resources(table).axes[0].lines) == 6


@pytest.mark.parametrize(
    ("noise", "correct"),
    [(None, False), (Noise.uniform(two_qubit=0.004, readout=(0.01, 0.08)), True)],
)
def test_small_fidelities_are_measured_without_bias(noise, correct):
    kernel = EncodingKernel(5, feature_map=zz_feature_map(5, reps=1, entanglement="linear"))
    x, y = np.random.default_rng(0).uniform(0, 3, (2, 8, 5))
    device, exact = Device("aer", noise=noise, layout=range(5)), kernel.evaluate(x, y)
    found = kernel.evaluate(x, y, device=device, readout_correction=correct, random_state=0)
    small = exact < 0.008
    assert small.sum() > 10 and abs(found - exact).mean() < 0.008
    assert found[small].mean() == pytest.approx(exact[small].mean(), abs=0.002 if noise else 4e-4)
