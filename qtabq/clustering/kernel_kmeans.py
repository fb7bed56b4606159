"""Weighted k-means on coordinates in a kernel's feature space."""

import warnings

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from qtabq.clustering.kernel_space import spectrum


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
