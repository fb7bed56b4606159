"""Points that stand for a table's rows without being any of them."""

import numpy as np
from scipy.spatial.distance import cdist

from qtabq.clustering.kernel_kmeans import cluster_means
from qtabq.clustering.seeding import Seeder
from qtabq.table.privacy import MIN_SUBJECTS

_ROWS_PER_LANDMARK = 100  # in the sample that places them; more would hardly move a mean
_ROUNDS = 5  # of Lloyd's iteration, which turns the real rows that start it into means of several
_BLUR = 0.25  # less than half, so that a blurred point is still nearest to its own row


def sample_rows(
    rows: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `count` of the rows that have weight, with their weights."""
    some = np.flatnonzero(weights)
    if len(some) > count:
        some = rng.choice(some, count, replace=False)
    return rows[some], weights[some]


def place_landmarks(
    rows: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return up to `count` distinct landmarks: the centres of a brief classical k-means."""
    rows, weights = sample_rows(rows, weights, count * _ROWS_PER_LANDMARK, rng)
    landmarks = Seeder(rows, weights, rng).centres("k-means++", count)
    for _ in range(_ROUNDS):
        nearest = cdist(rows, landmarks, "sqeuclidean").argmin(axis=1)
        used, nearest = np.unique(nearest, return_inverse=True)
        landmarks = cluster_means(rows, weights, nearest, len(used))
    return blur_real_rows(landmarks, rows)


def blur_real_rows(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Move each point that is a row towards its nearest other rows, unless many rows share it."""
    points = points.copy()
    for point in points:
        distances = cdist(point[None], rows, "chebyshev")[0]
        same = distances < 1e-9
        if 0 < same.sum() < min(MIN_SUBJECTS, len(rows)):
            others = rows[~same][np.argsort(distances[~same], kind="stable")[:MIN_SUBJECTS]]
            point += _BLUR * (others.mean(axis=0) - point)
    return points
