"""Distances from the overlaps of quantum states."""

import numpy as np
from scipy.spatial.distance import cdist

DISTANCES = ("bures", "trace", "weighted")
FULL_OVERLAP = 1 - 1e-14  # overlaps above this differ by rounding alone, so they count as 1


def squared_distances(
    distance: str, overlaps: np.ndarray, rows: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """Return one of `DISTANCES`, squared, from the square roots of fidelities (centres, rows)."""
    overlaps = np.where(overlaps < FULL_OVERLAP, overlaps, 1)
    if distance == "trace":
        return 1 - overlaps * overlaps
    bures = 2 - 2 * overlaps
    return 4 * bures * cdist(centres, rows, "sqeuclidean") if distance == "weighted" else bures
