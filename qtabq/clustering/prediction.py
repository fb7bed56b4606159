"""Labels and distances of rows under a fitted model, exactly or on a device."""

from dataclasses import dataclass

import numpy as np

from qtabq.clustering.adaptive import ShotAssigner
from qtabq.clustering.assignment import Assigner, assign_once
from qtabq.clustering.distances import squared_distances
from qtabq.clustering.kernel_fit import KERNEL_SHOTS
from qtabq.clustering.kernel_space import KernelSpace, exact_fidelities
from qtabq.clustering.meter import DEFAULT_SHOTS, FidelityMeter, measure_matrix, replayable_rng
from qtabq.clustering.problem import AnyEncoding
from qtabq.clustering.settings import Settings
from qtabq.clustering.user_kernels import UserKernel


@dataclass(frozen=True, eq=False)
class Predictor:
    """`rows` against a model's centres. Fidelities are measured if the settings have a device."""

    settings: Settings
    encoding: AnyEncoding
    centres: np.ndarray
    kernel_space: KernelSpace | None
    rows: np.ndarray

    def labels(self) -> np.ndarray:
        if self.kernel_space is not None:
            return self._in_kernel_space(self.kernel_space)[0].argmin(axis=1)
        settings, rows, weights = self.settings, self.rows, np.ones(len(self.rows))
        if (device := settings.device) is None:
            assigner = Assigner(rows, weights, settings.distance, self.encoding)
            return assigner(self.centres).labels.astype(np.int64)
        assert not isinstance(self.encoding, UserKernel)
        rng, clusters = replayable_rng(settings.random_state, device), len(self.centres)
        correct = settings.readout_correction
        meter = FidelityMeter(self.encoding, device, len(rows) * clusters, rng, correct=correct)
        assign = ShotAssigner(meter, rows, weights, settings.distance, clusters, settings.shots)
        meter.check([*meter.calibration_calls, *assign.calls()])
        with device.session():
            return assign(self.centres).labels

    def distances(self) -> np.ndarray:
        """Return the distances as (rows, clusters)."""
        if self.kernel_space is not None:
            return np.sqrt(self._in_kernel_space(self.kernel_space)[0])
        overlaps = np.sqrt(self._fidelities(self.centres, DEFAULT_SHOTS)).T
        squared = squared_distances(self.settings.distance, overlaps, self.rows, self.centres)
        return np.sqrt(squared.T, order="C")

    def inertia(self, weights: np.ndarray) -> float:
        if self.kernel_space is not None:
            squared, degrees = self._in_kernel_space(self.kernel_space)
            return float((weights * degrees) @ squared.min(axis=1))
        distance = self.settings.distance
        return assign_once(self.rows, weights, distance, self.encoding, self.centres).inertia

    def _in_kernel_space(self, space: KernelSpace) -> tuple[np.ndarray, np.ndarray]:
        fidelities = self._fidelities(np.array(space.landmarks), KERNEL_SHOTS)
        return space.squared_distances(fidelities, self.rows)

    def _fidelities(self, points: np.ndarray, usual_shots: int) -> np.ndarray:
        """Return the fidelities as (rows, points)."""
        settings = self.settings
        if settings.device is None:
            return exact_fidelities(self.encoding, self.rows, points)
        assert not isinstance(self.encoding, UserKernel)
        return measure_matrix(
            self.encoding,
            self.rows,
            points,
            settings.device,
            settings.shots or usual_shots,
            settings.random_state,
            correct=settings.readout_correction,
        ).T
