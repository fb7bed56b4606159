"""What every fit starts from: the settings, read against a table."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from qtabq.clustering.bandwidth import (
    BROADENING,
    broad_bandwidth,
    separating_bandwidth,
    simulated_bandwidth,
)
from qtabq.clustering.encodings import STATISTICS, Encoding, leading_pair
from qtabq.clustering.feature_maps import FeatureMap
from qtabq.clustering.features import FeatureSpace, read_table_like, read_weights
from qtabq.clustering.features.scaling import MinMaxScaling
from qtabq.clustering.landmarks import place_landmarks
from qtabq.clustering.meter import FidelityMeter, replayable_rng
from qtabq.clustering.seeding import INITS
from qtabq.clustering.settings import Settings
from qtabq.clustering.user_kernels import UserKernel
from qtabq.table.privacy import MIN_SUBJECTS

AnyEncoding = Encoding | FeatureMap | UserKernel

MAX_ITER = 300  # as in scikit-learn
_USUAL_STARTS = 10  # a single start now and then merges two clusters and splits a third
_ROWS_IN_ALL_STARTS = 200_000  # a long table's starts end alike, and cost the most


@dataclass(frozen=True, eq=False)
class Problem:
    """A table's features and their encoding. Setting it up runs nothing on a device.

    `start` holds the first centres if the user gave them. `cut_ratio` is that of
    `separating_bandwidth`, or else 1. Lloyd's iteration ends on moves whose squares add up to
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
                bandwidth = simulated_bandwidth(encoding, rows, weights, means)
            else:
                bandwidth = broad_bandwidth(means[[*encoding.angle]], variances[[*encoding.angle]])
            encoding = replace(encoding, bandwidth=bandwidth)
            if landmarks is not None:
                narrow, cut_ratio = separating_bandwidth(
                    encoding, rows, weights, landmarks, settings.n_clusters
                )
                broad = bandwidth * (BROADENING if isinstance(encoding, Encoding) else 1)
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

    def meter(self, pairs: int) -> FidelityMeter:
        """Return a meter for up to `pairs` fidelities at a time on the settings' device."""
        device, correct = self.settings.device, self.settings.readout_correction
        assert device is not None and not isinstance(self.encoding, UserKernel)
        # A stream of its own, so that a seed gives the same start with and without a device.
        stream = np.random.default_rng(copy.deepcopy(self.rng).integers(2**63))
        return FidelityMeter(self.encoding, device, pairs, stream, correct=correct)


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
