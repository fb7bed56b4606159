import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import minmax_scale

from qtabq import Device, EncodingKernel, Noise, QuantumKMeans
from qtabq.clustering.kernel.space import KernelSpace

IRIS = load_iris().data


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("make", "shape"), [(make_moons, {}), (make_circles, {"factor": 0.5})])
def test_curved_shapes_are_found_and_new_rows_placed(make, shape, seed):
    rows, truth = make(600, noise=0.05, random_state=seed, **shape)
    model = QuantumKMeans(2, algorithm="kernel", random_state=seed).fit(rows[:400])
    assert adjusted_rand_score(truth, np.r_[model.labels_, model.predict(rows[400:])]) > 0.95
    np.testing.assert_array_equal(model.transform(rows[:400]).argmin(axis=1), model.labels_)
    assert model.score(rows[:400]) == pytest.approx(-model.inertia_)


def test_three_rings_are_found_though_a_fourth_cut_would_cost_little_more():
    rng = np.random.default_rng(0)
    ring, turn = rng.integers(3, size=450), rng.uniform(0, 2 * np.pi, 450)
    rows = np.c_[np.cos(turn), np.sin(turn)] * (1 + 1.5 * ring[:, None])
    rows += rng.normal(0, 0.06, rows.shape)
    labels = QuantumKMeans(3, algorithm="kernel", random_state=0).fit_predict(rows)
    assert adjusted_rand_score(ring, labels) > 0.95


def test_clusters_that_touch_get_a_broad_kernel():
    rows, truth = load_breast_cancer(return_X_y=True)
    model = QuantumKMeans(2, algorithm="kernel", random_state=0).fit(rows)
    assert model.bandwidth_ < 1 and adjusted_rand_score(truth, model.labels_) > 0.6


def test_a_fit_is_a_fixed_point_of_weighted_kernel_k_means_on_the_whole_kernel():
    weights = np.arange(150) % 3 + 1.0
    model = QuantumKMeans(3, algorithm="kernel", bandwidth=0.7, random_state=0)
    model.fit(IRIS, sample_weight=weights)
    kernel = EncodingKernel(4, bandwidth=0.7).evaluate(minmax_scale(IRIS))
    degrees = kernel @ weights / weights.sum()
    kernel /= np.outer(degrees, degrees)
    members = weights * degrees * (model.labels_ == np.c_[:3])
    members /= members.sum(axis=1, keepdims=True)
    squared = (
        kernel.diagonal()[:, None] - 2 * kernel @ members.T + np.diag(members @ kernel @ members.T)
    )
    np.testing.assert_array_equal(squared.argmin(axis=1), model.labels_)
    np.testing.assert_allclose(model.transform(IRIS) ** 2, squared, atol=0.02)


def test_a_noisy_kernel_is_made_valid():
    rng = np.random.default_rng(0)
    landmarks = rng.random((40, 2))
    exact = EncodingKernel(2).evaluate(landmarks)
    errors = np.triu(rng.normal(0, 0.03, exact.shape), 1)
    noisy = exact + errors + errors.T
    assert np.linalg.eigvalsh(noisy).min() < -0.1
    points = noisy @ KernelSpace.of(landmarks, noisy, noisy, np.ones(40), noise=0.03).whitening
    assert np.abs(points @ points.T - exact).mean() < 0.7 * np.abs(noisy - exact).mean()


def test_a_row_that_resembles_no_landmark_joins_the_nearest():
    corners = np.repeat([[0, 0, 0, 0], [1, 1, 1, 1.0]], 5, axis=0)
    model = QuantumKMeans(2, algorithm="kernel", bandwidth=1, random_state=0).fit(corners)
    assert list(model.predict([[0, 0, 0, 1], [1, 1, 0, 1]])) == list(model.labels_[[0, -1]])


@pytest.mark.parametrize(("corrected", "jobs"), [(True, 2), (False, 1)])
def test_moons_from_shots_take_a_fixed_number_of_jobs(corrected, jobs):
    rows, truth = make_moons(120, noise=0.04, random_state=0)
    device = Device("aer", noise=Noise.uniform(readout=0.01))
    options = {"device": device, "readout_correction": corrected, "shots": 128}
    model = QuantumKMeans(2, algorithm="kernel", random_state=0, **options).fit(rows)
    usage = model.device_usage_
    assert adjusted_rand_score(truth, model.labels_) > 0.95
    assert (usage.jobs, usage.exact_help) == (jobs, ("the bandwidth",))


def test_fewer_shots_leave_more_rows_in_doubt():
    few, many = (
        QuantumKMeans(
            3, algorithm="kernel", n_landmarks=8, device="aer", shots=shots, random_state=0
        )
        .fit(IRIS)
        .device_usage_
        for shots in (64, 4096)
    )
    assert few.rows_in_doubt > many.rows_in_doubt and few.fidelity_error > many.fidelity_error
