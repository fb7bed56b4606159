"""A fit by kernel k-means. Its fidelities are all taken before the first iteration."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from qtabq.clustering.kernel.space import (
    KernelSpace,
    cluster_means,
    exact_fidelities,
    kernel_kmeans,
)
from qtabq.clustering.problem import MAX_ITER, Clustering, Problem
from qtabq.clustering.shots.fidelity_estimator import Call, DeviceUsage

# Fewer than a single fidelity would need, since a row's place rests on all the landmarks.
KERNEL_SHOTS = 512


def fit_kernel_exactly(problem: Problem) -> Clustering:
    """Cluster by exact fidelities, or by those of the user's kernel."""
    landmarks = problem.landmarks
    assert landmarks is not None
    own = exact_fidelities(problem.encoding, landmarks, landmarks)
    fidelities = exact_fidelities(problem.encoding, problem.rows, landmarks)
    return _cluster(problem, own, fidelities)


class KernelOnDevice:
    """A fit whose fidelities are measured in one request. It can be priced before it runs."""

    def __init__(self, problem: Problem) -> None:
        assert problem.landmarks is not None
        self._problem, self._landmarks = problem, problem.landmarks
        self._shots, count = problem.settings.shots or KERNEL_SHOTS, len(problem.landmarks)
        self._pairs = len(problem.rows) * count + count * (count - 1) // 2
        self.estimator = problem.estimator(self._pairs)

    def calls(self) -> list[Call]:
        """Return the most that the fit can ask of the device."""
        return [
            *self.estimator.calibration_calls,
            (self.estimator.rows_for(self._pairs), self._shots),
        ]

    def run(self) -> Clustering:
        self.estimator.check(self.calls())
        problem, landmarks, rows = self._problem, self._landmarks, self._problem.rows
        row, landmark = np.indices((len(rows), len(landmarks))).reshape(2, -1)
        upper = np.triu_indices(len(landmarks), 1)
        with self.estimator.device.session():
            values, variances = self.estimator.measure(
                np.vstack([rows[row], landmarks[upper[0]]]),
                landmarks[np.r_[landmark, upper[1]]],
                self._shots,
            )
        own = np.eye(len(landmarks))
        own[upper] = own.T[upper] = values[len(row) :]
        noise = np.sqrt(variances[len(row) :].sum() / max(len(upper[0]), 1))
        fidelities = values[: len(row)].reshape(len(rows), -1)
        found = _cluster(problem, own, fidelities, noise)
        space, agreement = found.kernel_space, np.nan
        assert space is not None
        if self.estimator.encoding.can_simulate:
            exact = exact_fidelities(problem.encoding, rows, landmarks)
            agreement = np.mean(space.squared_distances(exact, rows)[0].argmin(1) == found.labels)
        errors = np.sqrt(variances[: len(row)]).reshape(fidelities.shape)
        in_doubt = _count_in_doubt(space, fidelities, errors, rows)
        usage = DeviceUsage.of(self.estimator, agreement, in_doubt, problem.exact_help)
        return replace(found, usage=usage)


def _cluster(
    problem: Problem, kernel: np.ndarray, fidelities: np.ndarray, noise: float = 0.0
) -> Clustering:
    settings, rows, weights = problem.settings, problem.rows, problem.weights
    assert problem.landmarks is not None
    space = KernelSpace.of(problem.landmarks, kernel, fidelities, weights, noise)
    points, degrees = space.embed(fidelities, rows)
    means = kernel_kmeans(
        points,
        degrees * weights / weights.sum(),
        settings.n_clusters,
        problem.rng,
        starts=settings.n_init or problem.usual_starts,
        max_iter=settings.max_iter or MAX_ITER,
    )
    squared = cdist(points, means.cluster_centers_, "sqeuclidean")
    labels = squared.argmin(axis=1)
    return Clustering(
        cluster_means(rows, weights, labels, settings.n_clusters),
        labels,
        float((weights * degrees) @ squared.min(axis=1)),
        means.n_iter_,
        "converged" if means.n_iter_ < means.max_iter else "max_iter",
        kernel_space=replace(space, centres=means.cluster_centers_),
    )


def _count_in_doubt(
    space: KernelSpace, fidelities: np.ndarray, errors: np.ndarray, rows: np.ndarray
) -> int:
    """Count the rows whose lead for the nearest cluster is under two standard errors."""
    if len(space.centres) < 2:
        return 0
    squared, degrees = space.squared_distances(fidelities, rows)
    first, second = np.argsort(squared, axis=1)[:, :2].T
    # Times the degree, a squared distance is linear in the fidelities, up to a common term.
    slopes = np.outer(np.square(space.centres).sum(1), space.whitening @ space.mean)
    slopes -= 2 * space.centres @ space.whitening.T
    spread = np.linalg.norm((slopes[first] - slopes[second]) * errors, axis=1)
    return int(np.count_nonzero(degrees * np.ptp(np.sort(squared)[:, :2], axis=1) <= 2 * spread))
