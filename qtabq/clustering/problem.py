"""What every fit starts from and returns: the checked settings, read against a table."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState, random_generator, whole_number
from qtabq.clustering.encodings.built_in import (
    DISTANCES,
    ENCODINGS,
    MAX_BANDWIDTH,
    STATISTICS,
    Encoding,
    check_bandwidth,
    leading_pair,
)
from qtabq.clustering.encodings.feature_maps import MAX_SIMULATED_QUBITS, FeatureMap
from qtabq.clustering.encodings.user_kernels import UserKernel, check_kernel
from qtabq.clustering.features import FeatureSpace, read_table_like, read_weights
from qtabq.clustering.features.space import SCALINGS, MinMaxScaling
from qtabq.clustering.kernel.space import (
    KernelSpace,
    exact_fidelities,
    kernel_kmeans,
    place_landmarks,
    sample_rows,
    spectrum,
)
from qtabq.clustering.lloyd.seeding import INITS
from qtabq.clustering.shots.fidelity_estimator import DeviceUsage, FidelityEstimator, replayable_rng
from qtabq.table.specs import ColumnSpec
from qtabq.table.thresholds import MIN_SUBJECTS

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

    from qtabq.hardware import Device

ALGORITHMS = ("lloyd", "kernel")
MAX_LANDMARKS = 1024  # their kernel's eigenvectors take cubic time


# The most -log F between a typical row and the table's mean. Distances still grow well there,
# and a device can count such fidelities.
_MAX_DECAY = 2.0
# The same for a feature map, whose fidelities stop falling at 2^-qubits and then oscillate.
_MAX_MAP_DECAY = 0.4
# On the bandwidth of kernel k-means where clusters touch, or outliers would form their own.
_BROADENING = 0.5
_STEP = np.sqrt(2)  # between the bandwidths that are tried; it doubles -log F
_MAX_STEPS = 20  # a factor of 1,000 in all
_PROBED_ROWS = 64  # enough for a mean fidelity to a few percent
_SPECTRUM_ROWS = 2_000  # some 30 for each landmark

# The kernel can only follow a curve while a row still resembles a few landmarks, so the search
# for a bandwidth ends there.
_NEIGHBOURS, _NEIGHBOUR_DECAY = 3, 5.0
_MAX_CUT = 0.02  # the share of a separate part's fidelities that may lead out of it
_LEAST_PART = 0.3  # of an even share; smaller parts are outliers, which any narrow kernel isolates


AnyEncoding = Encoding | FeatureMap | UserKernel

MAX_ITER = 300  # as in scikit-learn
_USUAL_STARTS = 10  # a single start now and then merges two clusters and splits a third
_ROWS_IN_ALL_STARTS = 200_000  # a long table's starts end alike, and cost the most


@dataclass(frozen=True, eq=False)
class Settings:
    """The arguments of `QuantumKMeans`, which documents them. A `device` is a `Device` here."""

    n_clusters: int
    algorithm: str
    encoding: str
    feature_map: "QuantumCircuit | None"
    kernel: Any
    bandwidth: float | str
    scaling: str
    columns: Mapping[Hashable, ColumnSpec] | None
    distance: str
    shift: bool
    pair: str | Sequence[Hashable]
    pair_order: str
    n_landmarks: int
    init: Any
    n_init: int | None
    max_iter: int | None
    tol: float
    patience: int
    device: "Device | None"
    shots: int | None
    readout_correction: bool
    random_state: RandomState

    def __post_init__(self) -> None:
        self._check_each()
        self._check_together()
        if self.device is not None:
            from qtabq.hardware import check_device

            object.__setattr__(self, "device", check_device(self.device))

    def _check_each(self) -> None:
        for name in "n_clusters", "patience", "n_landmarks":
            whole_number(name, getattr(self, name))
        for name in "n_init", "max_iter", "shots":
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name))
        choices: dict[str, tuple[Any, ...]] = {
            "algorithm": ALGORITHMS,
            "encoding": ENCODINGS,
            "scaling": SCALINGS,
            "distance": DISTANCES,
            "shift": (False, True),
            "readout_correction": (False, True),
            "pair_order": ("descending", "ascending"),
        }
        named = {"init": INITS, "pair": STATISTICS}
        choices |= {
            name: own for name, own in named.items() if isinstance(getattr(self, name), str)
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}; got {getattr(self, name)!r}.")
        if not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ValueError(f"tol must be a number of at least 0; got {self.tol!r}.")
        if self.bandwidth != "auto":
            check_bandwidth(self.bandwidth)
        if self.n_landmarks > MAX_LANDMARKS:
            raise ValueError(
                f"n_landmarks must be at most {MAX_LANDMARKS}; got {self.n_landmarks}."
            )
        specs = {} if self.columns is None else self.columns
        if not isinstance(specs, Mapping) or not all(
            isinstance(spec, ColumnSpec) for spec in specs.values()
        ):
            raise TypeError(
                "columns maps names to Numeric(), Categorical() or Identifier(), as in "
                f"{{'zip': Categorical()}}; got {self.columns!r}."
            )
        if self.kernel is not None:
            check_kernel(self.kernel)
        random_generator(self.random_state)

    def _check_together(self) -> None:
        own = [name for name in ("kernel", "feature_map") if getattr(self, name) is not None]
        if len(own) == 2:
            raise ValueError("A kernel has its own feature map. Pass one or the other.")
        if own and (self.encoding != "angle" or self.shift):
            raise ValueError(f"A {own[0]} brings its own encoding. Leave out encoding and shift.")
        if self.kernel is not None and self.device is not None:
            raise ValueError(
                "A kernel runs its own circuits. Pass a kernel or a device, not both; "
                "feature_map= runs a circuit on a device."
            )
        if self.shift and (self.encoding != "angle" or self.bandwidth not in ("auto", 1)):
            raise ValueError(
                "shift=True is the paper's Eq. 5, which only the angle encoding uses, at a "
                f"bandwidth of 1; got encoding={self.encoding!r} and bandwidth={self.bandwidth!r}."
            )
        if self.shift and self.distance != "weighted":
            raise ValueError(
                f"shift=True cannot cluster with distance={self.distance!r}: the shifted fidelity "
                "is highest for the centre with the largest values, not for the nearest. Use "
                "distance='weighted', or shift=False."
            )
        if self.algorithm == "kernel":
            usual_init = isinstance(self.init, str) and self.init == "k-means++"
            if self.distance == "weighted" or not usual_init:
                raise ValueError(
                    "algorithm='kernel' measures distances and chooses its starts in the kernel's "
                    "feature space. Leave out distance and init."
                )
            if self.n_landmarks < self.n_clusters:
                raise ValueError(
                    f"{self.n_landmarks} landmarks cannot tell {self.n_clusters} clusters apart. "
                    "Raise n_landmarks to several times n_clusters."
                )


def _broad_bandwidth(means: np.ndarray, variances: np.ndarray) -> float:
    """Return 1, or less where fidelities of angle qubits with these moments would vanish.

    They do so in wide tables, and wherever a column holds only 0 and 1: those two states are
    orthogonal, so no row could ever join a cluster that is pure in the other value.
    """
    if not variances.any():
        return 1.0
    has_flags = np.isclose(variances, means * (1 - means), rtol=1e-6, atol=0).any()
    return float(min(0.5 if has_flags else 1, 2 / np.pi * np.sqrt(_MAX_DECAY / variances.sum())))


def _simulated_bandwidth(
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


def _separating_bandwidth(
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


@dataclass(frozen=True, eq=False)
class Problem:
    """A table's features and their encoding. Setting it up runs nothing on a device.

    `start` holds the first centres if the user gave them. `cut_ratio` is that of
    `_separating_bandwidth`, or else 1. Lloyd's iteration ends on moves whose squares add up to
    `tolerance`.
    """

    settings: Settings
    space: FeatureSpace
    rows: np.ndarray
    weights: np.ndarray
    encoding: AnyEncoding
    start: np.ndarray | None
    landmarks: np.ndarray | None
    cut_ratio: float
    tolerance: float
    rng: np.random.Generator

    @classmethod
    def of(cls, settings: Settings, data: Any, sample_weight: Any = None) -> "Problem":
        table = read_table_like(data)
        weights = read_weights(sample_weight, len(table))
        counted = int(np.count_nonzero(weights))
        if counted < settings.n_clusters:
            raise ValueError(
                f"n_samples={counted} should be >= n_clusters={settings.n_clusters}. "
                "Ask for fewer clusters."
            )
        space, rows = FeatureSpace.fit(table, weights, settings.scaling, settings.columns)
        return cls.from_features(settings, space, rows, weights)

    @classmethod
    def from_features(
        cls, settings: Settings, space: FeatureSpace, rows: np.ndarray, weights: np.ndarray
    ) -> "Problem":
        extremes = MinMaxScaling.of(rows if weights.all() else rows[weights > 0])
        varying = np.flatnonzero(extremes.high > extremes.low)
        encoding = _encoding(settings, space, rows, weights, varying)
        rng, landmarks = replayable_rng(settings.random_state, settings.device), None
        if settings.algorithm == "kernel":
            most = max(int(np.count_nonzero(weights)) // MIN_SUBJECTS, 2 * settings.n_clusters)
            count = min(settings.n_landmarks, most)
            landmarks = place_landmarks(rows, weights, count, rng)
        (means, variances), cut_ratio = _moments(rows, weights), 1.0
        if not isinstance(settings.bandwidth, str):
            encoding = replace(encoding, bandwidth=float(settings.bandwidth))
        # The Euclidean factor of the weighted distance needs no help where fidelities vanish.
        elif not isinstance(encoding, UserKernel) and settings.distance != "weighted":
            if isinstance(encoding, FeatureMap):
                bandwidth = _simulated_bandwidth(encoding, rows, weights, means)
            else:
                bandwidth = _broad_bandwidth(means[[*encoding.angle]], variances[[*encoding.angle]])
            encoding = replace(encoding, bandwidth=bandwidth)
            if landmarks is not None:
                narrow, cut_ratio = _separating_bandwidth(
                    encoding, rows, weights, landmarks, settings.n_clusters
                )
                broad = bandwidth * (_BROADENING if isinstance(encoding, Encoding) else 1)
                encoding = replace(encoding, bandwidth=narrow or broad)
        return cls(
            settings,
            space,
            rows,
            weights,
            encoding,
            None if isinstance(settings.init, str) else _given_centres(settings, space),
            landmarks,
            cut_ratio,
            settings.tol * variances.sum() / max(len(varying), 1),
            rng,
        )

    @property
    def usual_starts(self) -> int:
        return min(_USUAL_STARTS, max(1, _ROWS_IN_ALL_STARTS // len(self.rows)))

    @property
    def exact_help(self) -> list[str]:
        """What simulation has chosen so far."""
        simulated = isinstance(self.encoding, FeatureMap) or self.landmarks is not None
        return ["the bandwidth"] * (simulated and self.settings.bandwidth == "auto")

    def estimator(self, pairs: int) -> FidelityEstimator:
        """Return an estimator for up to `pairs` fidelities at a time on the settings' device."""
        device, correct = self.settings.device, self.settings.readout_correction
        assert device is not None and not isinstance(self.encoding, UserKernel)
        # A stream of its own, so that a seed gives the same start with and without a device.
        stream = np.random.default_rng(copy.deepcopy(self.rng).integers(2**63))
        return FidelityEstimator(self.encoding, device, pairs, stream, correct=correct)


def _moments(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's weighted mean and variance."""
    # Not by BLAS, whose threads would go on spinning while ours need the cores.
    shares = weights / weights.sum()
    means = np.einsum("i,ij->j", shares, rows)
    return means, np.maximum(np.einsum("i,ij,ij->j", shares, rows, rows) - means**2, 0)


def _encoding(
    settings: Settings,
    space: FeatureSpace,
    rows: np.ndarray,
    weights: np.ndarray,
    varying: np.ndarray,
) -> AnyEncoding:
    """Return the encoding at a bandwidth of 1. In a built-in one, constants get no qubit."""
    if settings.kernel is not None:
        _check_width("kernel", settings.kernel.num_features, space)
        return UserKernel(settings.kernel)
    if settings.feature_map is not None:
        feature_map = FeatureMap.of(settings.feature_map)
        _check_width("feature map", feature_map.num_features, space)
        return feature_map
    name, pair = settings.encoding, []
    usable = varying[varying < len(space.numbers)] if name == "hybrid" else varying
    if name != "angle" and len(usable) < 2:
        raise ValueError(
            f"The {name} encoding needs two columns of numbers that vary, since one alone "
            f"normalises to the same state in every row; got {len(usable)} feature(s) that vary "
            f"over {len(rows)} sample(s). Use encoding='angle'."
        )
    if name == "hybrid" and isinstance(settings.pair, str):
        pair = list(leading_pair(rows, weights, usable, settings.pair, settings.pair_order))
    elif name == "hybrid":
        positions = {space.numbers[column].name: column for column in usable}
        given = list(settings.pair) if np.iterable(settings.pair) else [settings.pair]
        if not len(given) == len(set(given) & set(positions)) == 2:
            raise ValueError(
                f"pair must be one of {STATISTICS}, or two different columns that vary, out of "
                f"{list(positions)}; got {settings.pair!r}."
            )
        pair = [positions[column] for column in given]
    # A table of equal rows still needs a circuit to run.
    return Encoding.named(name, list(varying) or [0], pair=pair, shift=settings.shift)


def _check_width(what: str, expected: int, space: FeatureSpace) -> None:
    names = space.feature_names
    if expected != len(names):
        left_out = f", without {list(space.left_out)}" if space.left_out else ""
        raise ValueError(
            f"The {what} takes {expected} features, but the table has {len(names)}: one for each "
            f"column of numbers and one for each label{left_out}. Build it for {len(names)}."
        )


def _given_centres(settings: Settings, space: FeatureSpace) -> np.ndarray:
    """Return the features of `init`, which is in the table's units."""
    init, shape = settings.init, (settings.n_clusters, len(space.names))
    found = np.shape(init)
    if found[:1] != shape[:1] or (found != shape and not isinstance(init, pd.DataFrame)):
        raise ValueError(
            f"init must be one of {INITS}, or centres of shape {shape}; got shape {found}."
        )
    return space.rows(read_table_like(init))


@dataclass(frozen=True, eq=False)
class Clustering:
    """Labels, and centres as features. `stop` is "converged", "cycle", "max_iter" or "budget"."""

    centres: np.ndarray
    labels: np.ndarray
    inertia: float
    n_iter: int
    stop: str
    start: np.ndarray | None = None
    kernel_space: KernelSpace | None = None
    usage: DeviceUsage | None = None
