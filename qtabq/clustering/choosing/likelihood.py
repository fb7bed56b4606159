"""One yardstick for clusterings that were made under different scalings and encodings.

Inertia and silhouette favour whichever clustering was made in their own space. So a clustering is
judged by how well it describes the table: each cluster as a Gaussian in the numbers, once their
skew is taken out, and as shares of the labels. This is the classification likelihood.

A value stands for the whole interval up to its neighbours. Otherwise a cluster that gathers the
rows of one rating or count would have no variance there, and would win by that alone.
"""

import numpy as np
from scipy.special import xlogy
from sklearn.preprocessing import PowerTransformer, scale
from sklearn.utils.extmath import randomized_svd

_MAX_DIMENSIONS = 32  # a determinant takes cubic time, and more dimensions change no choice
_RIDGE = 0.01  # of a column's variance, so that a column that others determine earns nothing


class Yardstick:
    """Scores labellings of one table, from its scaled `numbers` and its categories' `codes`."""

    def __init__(self, numbers: np.ndarray, codes: list[np.ndarray]) -> None:
        distinct = np.array([len(np.unique(column)) for column in numbers.T], int)
        flags = list(numbers.T[distinct == 2])
        self._codes = [np.unique(column, return_inverse=True)[1] for column in (*codes, *flags)]
        points = numbers[:, distinct > 2]
        if points.size:
            points = PowerTransformer().fit_transform(scale(points))
        self._axes = np.eye(min(points.shape[1], _MAX_DIMENSIONS))
        if points.shape[1] > _MAX_DIMENSIONS:
            self._axes = randomized_svd(points, _MAX_DIMENSIONS, random_state=0)[2]
        self._points, self._rounding = points @ self._axes.T, _rounding_variances(points)
        self._one_cluster = self._log_likelihood(np.zeros(len(points), int))

    def gain(self, labels: np.ndarray) -> float:
        """Return the log-likelihood per row, in nats, above that of a single cluster."""
        return self._log_likelihood(np.unique(labels, return_inverse=True)[1]) - self._one_cluster

    @property
    def price(self) -> float:
        """What the Bayesian information criterion charges per row for one more cluster.

        A cluster's covariance is mostly the pooled one, so only its share and its means count.
        """
        rows, width = self._points.shape
        parameters = 1 + width + sum(int(codes.max()) for codes in self._codes)
        return parameters * np.log(rows) / (2 * rows)

    def _log_likelihood(self, labels: np.ndarray) -> float:
        sizes, width = np.bincount(labels), self._points.shape[1]
        total = sizes @ np.log(sizes / len(labels))
        scatters = np.array([self._scatter(labels == cluster) for cluster in range(len(sizes))])
        # Each covariance is drawn towards the pooled one, as if by `width` more rows.
        covariances = scatters + width * scatters.sum(axis=0) / len(labels)
        covariances /= (sizes + width)[:, None, None]
        total -= sizes @ np.linalg.slogdet(covariances + _RIDGE * np.eye(width))[1] / 2
        for codes in self._codes:
            counts = np.zeros((len(sizes), codes.max() + 1))
            np.add.at(counts, (labels, codes), 1)
            total += xlogy(counts, counts / sizes[:, None]).sum()
        return float(total / len(labels))

    def _scatter(self, members: np.ndarray) -> np.ndarray:
        centred = self._points[members] - self._points[members].mean(axis=0)
        return centred.T @ centred + self._axes * self._rounding[members].sum(axis=0) @ self._axes.T


def _rounding_variances(points: np.ndarray) -> np.ndarray:
    """Return each cell's variance if it lay anywhere up to halfway to its column's next values."""
    variances = np.zeros(points.shape)
    for column, own in zip(points.T, variances.T, strict=True):
        values, positions = np.unique(column, return_inverse=True)
        if len(values) > 1:
            own[:] = np.gradient(values)[positions] ** 2 / 12
    return variances
