"""The kernel's feature space, as far as fidelities to a few landmarks show it.

By Nystrom's method, a row's coordinates are its fidelities to the landmarks times the inverse
square root of the landmarks' own kernel. They are divided by the row's degree, its mean fidelity
with the table, and k-means weights each row by that degree. This form of kernel k-means minimises
the normalised cut, so it does not merely cut out the densest spot.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from qtabq.clustering.encodings import OverlapSource
from qtabq.storage import storable

_LEAST_EIGENVALUE = 1e-6  # as a share of the largest; smaller ones would magnify rounding
# The approximation can make a far row's degree negative; it is kept above this share of the row's
# mean fidelity to the landmarks.
_LEAST_DEGREE = 1e-3
_CHUNK = 16_384  # rows whose overlaps are computed at once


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
