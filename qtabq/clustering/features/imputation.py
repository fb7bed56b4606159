"""Missing numbers, estimated from the rest of their row by probabilistic PCA.

The column's mean would pull every such row towards the middle cluster.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from qtabq.storage import storable

# The centres of k clusters span k - 1 directions, so this serves the usual numbers of clusters.
_MAX_COMPONENTS = 8
_FITTED_ROWS = 2_000  # plenty for so few components
_CHUNK = 16_384  # rows solved at once, to bound memory


@storable
@dataclass(frozen=True)
class Imputation:
    """A row is `means` + z @ `loadings` + noise, where z and the noise have equal variance."""

    means: np.ndarray
    loadings: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray) -> "Imputation":
        """Fit to scaled rows. If they are complete, later missing values get the mean."""
        means = np.einsum("i,ij->j", weights, rows) / weights.sum()
        no_loadings = np.empty((0, len(means)))
        if not np.isnan(means).any():
            return cls(means, no_loadings)
        present = ~np.isnan(rows)
        model = cls(weights @ np.where(present, rows, 0) / (weights @ present), no_loadings)
        some = np.random.default_rng(0).permutation(len(rows))[:_FITTED_ROWS]
        if not (count := min(_MAX_COMPONENTS, len(means) // 2, len(some) - 1)):
            return model
        roots = np.sqrt(weights[some] / weights[some].sum())[:, None]
        centred = roots * (model.fill(rows[some]) - model.means)
        _, lengths, directions = randomized_svd(centred, count, random_state=0)
        left = np.square(centred).sum() - np.square(lengths).sum()
        variance = max(left / (len(means) - count), 1e-12)
        strengths = np.sqrt(np.maximum(lengths**2 / variance - 1, 0))
        return cls(model.means, strengths[:, None] * directions)

    def fill(self, rows: np.ndarray) -> np.ndarray:
        """Replace each NaN, in place, by its expected value given the rest of the row."""
        incomplete = np.flatnonzero(np.isnan(np.einsum("ij->i", rows)))
        count = len(self.loadings)
        products = (self.loadings[:, None] * self.loadings).reshape(count**2, len(self.means)).T
        for start in range(0, len(incomplete), _CHUNK):
            part = incomplete[start : start + _CHUNK]
            present = ~np.isnan(rows[part])
            precision = (present @ products).reshape(len(part), count, count) + np.eye(count)
            seen = np.where(present, rows[part] - self.means, 0) @ self.loadings.T
            latent = np.linalg.solve(precision, seen[:, :, None])[:, :, 0]
            estimates = np.clip(self.means + latent @ self.loadings, 0, 1)
            rows[part] = np.where(present, rows[part], estimates)
        return rows
