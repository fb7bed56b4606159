"""The kernel's feature space as fidelities to a few landmarks show it, and k-means there.

By Nystrom's method, a row's coordinates are its fidelities to the landmarks times the inverse
square root of the landmarks' own kernel. They are divided by the row's degree, its mean fidelity
with the table, and k-means weights each row by that degree. This form of kernel k-means minimises
the normalised cut, so it does not merely cut out the densest spot.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from qtabq.clustering.encodings.built_in import OverlapSource
from qtabq.clustering.lloyd.seeding import Seeder
from qtabq.storage import storable
from qtabq.table.thresholds import MIN_SUBJECTS

_LEAST_EIGENVALUE = 1e-6  # as a share of the largest; smaller ones would magnify rounding
# The approximation can make a far row's degree negative; it is kept above this share of the row's
# mean fidelity to the landmarks.
_LEAST_DEGREE = 1e-3
_CHUNK = 16_384  # rows whose overlaps are computed at once


_ROWS_PER_LANDMARK = 100  # in the sample that places them; more would hardly move a mean
_ROUNDS = 5  # of Lloyd's iteration, which turns the real rows that start it into means of several
_BLUR = 0.25  # less than half, so that a blurred point is still nearest to its own row


@storable
@dataclass(frozen=True)
class KernelSpace:
    """Coordinates from fidelities to `landmarks`; the table's `mean` there, and the `centres`."""

    landmarks: np.ndarray
    whitening: np.ndarray
    mean: np.ndarray
    centres: np.ndarray

    @classmethod
    def of(
        cls,
        landmarks: np.ndarray,
        kernel: np.ndarray,
        fidelities: np.ndarray,
        weights: np.ndarray,
        noise: float = 0.0,
    ) -> "KernelSpace":
        """Build the space, without centres yet, from the landmarks' own `kernel`.

        A measured kernel is not positive semidefinite. Errors of standard deviation `noise` shift
        its eigenvalues by up to 2 noise sqrt(size), so the directions below that are dropped.
        """
        values, vectors = np.linalg.eigh((kernel + kernel.T) / 2)
        kept = values > max(_LEAST_EIGENVALUE * values[-1], 2 * noise * np.sqrt(len(kernel)))
        kept[-1] = True
        whitening = vectors[:, kept] / np.sqrt(values[kept])
        mean = weights @ fidelities @ whitening / weights.sum()
        return cls(landmarks, whitening, mean, np.empty((0, len(mean))))

    def embed(self, fidelities: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coordinates and degrees of `rows`, from `fidelities` (rows, landmarks).

        A row that resembles no landmark takes the place of the nearest in Euclidean distance.
        """
        points, least = fidelities @ self.whitening, _LEAST_DEGREE * fidelities.mean(axis=1)
        if (lost := least < np.finfo(float).tiny).any():
            nearest = cdist(rows[lost], self.landmarks, "sqeuclidean").argmin(axis=1)
            points[lost] = np.linalg.pinv(self.whitening).T[nearest]
            least[lost] = _LEAST_DEGREE / len(self.landmarks)
        degrees = np.maximum(points @ self.mean, least)
        points /= degrees[:, None]
        return points, degrees

    def squared_distances(
        self, fidelities: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the squared distances (rows, clusters), and the rows' degrees."""
        points, degrees = self.embed(fidelities, rows)
        return cdist(points, self.centres, "sqeuclidean"), degrees


def exact_fidelities(source: OverlapSource, rows: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return the fidelities as (rows, landmarks)."""
    fidelities = np.empty((len(rows), len(landmarks)))
    for start in range(0, len(rows), _CHUNK):
        part = slice(start, start + _CHUNK)
        np.square(source.overlaps(rows[part], landmarks).T, out=fidelities[part])
    return fidelities


def spectrum(points: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalised kernel's eigenvalues and their directions, largest first.

    `masses` are the rows' degrees times their shares of the weight. Each part of the table that
    the kernel does not connect to the rest has an eigenvalue of 1.
    """
    values, vectors = np.linalg.eigh(points.T @ (masses[:, None] * points))
    return values[::-1], vectors[:, ::-1]


def kernel_kmeans(
    points: np.ndarray,
    masses: np.ndarray,
    clusters: int,
    rng: np.random.Generator,
    *,
    starts: int,
    max_iter: int,
) -> KMeans:
    """Return the better of a spectral start and the best of `starts` by k-means++.

    A narrow kernel is stuck wherever it starts, so it needs the leading eigenvectors to find its
    separate parts. A broad one does better from k-means++.
    """
    seed = int(rng.integers(2**31))
    leading = normalize(points @ spectrum(points, masses)[1][:, :clusters])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the estimator words its own
        usual = KMeans(clusters, n_init=starts, max_iter=max_iter, random_state=seed)
        parts = usual.fit_predict(leading, sample_weight=masses)
        start = cluster_means(points, masses, parts, clusters)
        spectral = KMeans(clusters, init=start, n_init=1, max_iter=max_iter, tol=0)
        fits = [means.fit(points, sample_weight=masses) for means in (spectral, usual)]
    # The margin keeps rounding from choosing between two numberings of one clustering.
    return fits[fits[1].inertia_ < fits[0].inertia_ * (1 - 1e-9)]


def cluster_means(
    points: np.ndarray, weights: np.ndarray, labels: np.ndarray, count: int
) -> np.ndarray:
    """Return each cluster's weighted mean; that of all points for an empty one."""
    members = sparse.csr_array((weights, (labels, np.arange(len(labels)))), (count, len(labels)))
    masses = members.sum(axis=1)[:, None]
    overall = np.tile(weights @ points / weights.sum(), (count, 1))
    return np.divide(members @ points, masses, out=overall, where=masses > 0)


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
