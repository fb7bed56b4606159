"""Choosing the bandwidth: the factor by which features are multiplied before they are encoded.

For the angle encoding, -log F is about (pi b / 2)^2 times the squared Euclidean distance.
"""

from dataclasses import replace

import numpy as np

from qtabq.clustering.encodings import MAX_BANDWIDTH, Encoding
from qtabq.clustering.feature_maps import MAX_SIMULATED_QUBITS, FeatureMap
from qtabq.clustering.kernel_kmeans import kernel_kmeans
from qtabq.clustering.kernel_space import KernelSpace, exact_fidelities, spectrum
from qtabq.clustering.landmarks import sample_rows

# The most -log F between a typical row and the table's mean. Distances still grow well there,
# and a device can count such fidelities.
_MAX_DECAY = 2.0
# The same for a feature map, whose fidelities stop falling at 2^-qubits and then oscillate.
_MAX_MAP_DECAY = 0.4
# On the bandwidth of kernel k-means where clusters touch, or outliers would form their own.
BROADENING = 0.5
_STEP = np.sqrt(2)  # between the bandwidths that are tried; it doubles -log F
_MAX_STEPS = 20  # a factor of 1,000 in all
_PROBED_ROWS = 64  # enough for a mean fidelity to a few percent
_SPECTRUM_ROWS = 2_000  # some 30 for each landmark

# The kernel can only follow a curve while a row still resembles a few landmarks, so the search
# for a bandwidth ends there.
_NEIGHBOURS, _NEIGHBOUR_DECAY = 3, 5.0
_MAX_CUT = 0.02  # the share of a separate part's fidelities that may lead out of it
_LEAST_PART = 0.3  # of an even share; smaller parts are outliers, which any narrow kernel isolates


def broad_bandwidth(means: np.ndarray, variances: np.ndarray) -> float:
    """Return 1, or less where fidelities of angle qubits with these moments would vanish.

    They do so in wide tables, and wherever a column holds only 0 and 1: those two states are
    orthogonal, so no row could ever join a cluster that is pure in the other value.
    """
    if not variances.any():
        return 1.0
    has_flags = np.isclose(variances, means * (1 - means), rtol=1e-6, atol=0).any()
    return float(min(0.5 if has_flags else 1, 2 / np.pi * np.sqrt(_MAX_DECAY / variances.sum())))


def simulated_bandwidth(
    feature_map: FeatureMap, rows: np.ndarray, weights: np.ndarray, mean: np.ndarray
) -> float:
    """Return the largest bandwidth, up to 1, at which rows still resemble the table's mean."""
    if not feature_map.can_simulate:
        raise ValueError(
            f"The bandwidth is chosen by simulation, which holds {MAX_SIMULATED_QUBITS} qubits; "
            f"the feature map has {feature_map.num_qubits}. Pass bandwidth= and a device."
        )
    rows, weights = sample_rows(rows, weights, _PROBED_ROWS, np.random.default_rng(0))
    for bandwidth in _STEP ** -np.arange(_MAX_STEPS):
        fidelities = replace(feature_map, bandwidth=bandwidth).overlaps(rows, mean[None])[0] ** 2
        if np.average(fidelities, weights=weights) >= np.exp(-_MAX_MAP_DECAY):
            break
    return float(bandwidth)


def separating_bandwidth(
    encoding: Encoding | FeatureMap,
    rows: np.ndarray,
    weights: np.ndarray,
    landmarks: np.ndarray,
    clusters: int,
) -> tuple[float | None, float]:
    """Return the bandwidth at which the table falls most clearly into `clusters` parts.

    It is the encoding's own or a larger one, or None if no cut is cheap. The second number is the
    cost of the last cut over that of one more, which is the lower the clearer the parts are.
    """
    rows, weights = sample_rows(rows, weights, _SPECTRUM_ROWS, np.random.default_rng(0))
    shares, best, best_ratio = weights / weights.sum(), None, 1.0
    ladder = encoding.bandwidth * _STEP ** np.arange(_MAX_STEPS)
    for bandwidth in ladder[ladder <= MAX_BANDWIDTH] if clusters > 1 else ():
        trial = replace(encoding, bandwidth=float(bandwidth))
        fidelities = exact_fidelities(trial, rows, landmarks)
        neighbour = np.sort(fidelities)[:, -min(_NEIGHBOURS, len(landmarks))]
        if shares @ -np.log(np.maximum(neighbour, 1e-12)) > _NEIGHBOUR_DECAY:
            break
        kernel = exact_fidelities(trial, landmarks, landmarks)
        points, degrees = KernelSpace.of(landmarks, kernel, fidelities, shares).embed(
            fidelities, rows
        )
        # Costs below the floor are within the error of the approximation.
        cuts = np.maximum(1 - spectrum(points, degrees * shares)[0], 1e-4)
        if len(cuts) <= clusters or (ratio := cuts[clusters - 1] / cuts[clusters]) >= best_ratio:
            continue
        # No partition costs less than the eigenvalues say, so they spare most trials of k-means.
        cheap = cuts[:clusters].sum() <= clusters * _MAX_CUT
        if cheap and _has_separate_parts(points, degrees, shares, clusters):
            best, best_ratio = trial.bandwidth, ratio
    return best, best_ratio


def _has_separate_parts(
    points: np.ndarray, degrees: np.ndarray, shares: np.ndarray, clusters: int
) -> bool:
    masses, rng = degrees * shares, np.random.default_rng(0)
    parts = kernel_kmeans(points, masses, clusters, rng, starts=1, max_iter=10)
    inside = np.bincount(parts.labels_, masses, clusters) * np.square(parts.cluster_centers_).sum(1)
    sizes = np.bincount(parts.labels_, shares, clusters)
    return bool(inside.min() >= 1 - _MAX_CUT and sizes.min() >= _LEAST_PART / clusters)
