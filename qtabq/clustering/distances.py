"""Distances from overlaps, and the assignment of rows to their nearest centres."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from qtabq.clustering._loops import nearest
from qtabq.threads import map_chunks

DISTANCES = ("bures", "trace", "weighted")

_CHUNK = 16_384

Overlaps = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Assignment:
    """Rows assigned to `centres`.

    `costs` are squared distances. `sums` holds each cluster's weighted column sums, then its
    total weight. `in_doubt` marks rows that shots could not place with confidence.
    """

    centres: np.ndarray
    labels: np.ndarray
    costs: np.ndarray
    sums: np.ndarray
    inertia: float
    in_doubt: np.ndarray | None = None

    @property
    def empty(self) -> np.ndarray:
        return self.sums[:, -1] == 0


def squared_distances(distance: str, overlaps: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return one of `DISTANCES`, squared, from sqrt(fidelity) and squared Euclidean `gaps`."""
    if distance == "trace":
        return np.maximum(1 - overlaps * overlaps, 0)
    bures = np.maximum(2 - 2 * overlaps, 0)
    return 4 * bures * gaps if distance == "weighted" else bures


@dataclass(frozen=True)
class Metric:
    """A distance, and where its overlaps come from. `threaded` if that source allows threads."""

    distance: str
    overlaps: Overlaps
    threaded: bool = False

    def squared(self, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Return squared distances as (centres, rows)."""
        gaps = cdist(centres, rows, "sqeuclidean")
        return squared_distances(self.distance, self.overlaps(rows, centres), gaps)

    def assign(self, rows: np.ndarray, weights: np.ndarray, centres: np.ndarray) -> Assignment:
        """Give each row its nearest centre."""
        labels, costs = np.empty(len(rows), np.int64), np.empty(len(rows))

        def assign_chunk(part: slice) -> tuple[np.ndarray, float]:
            chunk, sums = rows[part], np.zeros((len(centres), rows.shape[1] + 1))
            overlaps, (found, gaps) = self.overlaps(chunk, centres), np.empty((2, len(chunk)))
            weighted = self.distance == "weighted"
            nearest(
                overlaps, chunk, weights[part], centres, weighted, labels[part], found, gaps, sums
            )
            costs[part] = squared_distances(self.distance, found, gaps)
            return sums, (costs[part] * weights[part]).sum()

        parts = map_chunks(assign_chunk, len(rows), _CHUNK if self.threaded else len(rows))
        sums, inertias = zip(*parts, strict=True)
        return Assignment(centres, labels, costs, np.sum(sums, axis=0), float(sum(inertias)))
