"""Quantum k-means as a scikit-learn estimator."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from qtabq.clustering.adaptive import ShotAssigner
from qtabq.clustering.distances import Metric
from qtabq.clustering.encodings import Encoding
from qtabq.clustering.fitting import DeviceFit, Fit, free_metric
from qtabq.clustering.inputs import Scale, read_rows, read_weights
from qtabq.clustering.meter import DEFAULT_SHOTS, FidelityMeter, measure_matrix, replayable_rng
from qtabq.clustering.settings import check_device
from qtabq.storage import StrPath, fingerprint, write_document

if TYPE_CHECKING:
    from qiskit_machine_learning.kernels import BaseKernel

    from qtabq.hardware import Device

_STORED = (
    "cluster_centers_",
    "scaled_centers_",
    "initial_centers_",
    "labels_",
    "inertia_",
    "n_iter_",
    "stop_reason_",
    "device_usage_",
    "rows_hash_",
    "n_features_in_",
    "feature_names_in_",
)
_MIN_AGREEMENT = 0.9


class QuantumKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means on min-max scaled rows, with a distance made from the fidelity F of their states.

    Args:
        n_clusters: How many clusters to find.
        encoding: "angle" (a qubit per column), "amplitude" (log2 of the columns) or "hybrid"
            (two columns as the amplitudes of one qubit, and the rest as angles).
        distance: "bures", sqrt(2 - 2 sqrt(F)); "trace", sqrt(1 - F); or the paper's "weighted",
            twice the Bures distance times the Euclidean one.
        shift: Use the paper's Eq. 5 for the angles. Needs ``distance="weighted"``.
        pair: The hybrid encoding's two columns: their names (positions, for an array), or
            "kurtosis", "skewness" or "spread" for the first two in `pair_order` of that.
        pair_order: "descending" or "ascending".
        kernel: A qiskit-machine-learning kernel to take F from, in place of `encoding`.
        init: "k-means++", "circuit" (a measurement picks each next centre), "random", or
            centres in the table's units.
        n_init: How many starts to make, keeping the one of lowest inertia. By default 10, falling
            to 1 past 100,000 rows or with a kernel; a device then runs just the best of them.
        max_iter: Iterations allowed per start: by default 300, or 20 on a device.
        tol: Centres are still if their squared moves add up to this share of the mean variance.
        patience: How many iterations in a row must converge.
        device: Where `fit` measures F. By default it is computed exactly.
        shots: On a device, shots for every pair in every iteration. By default they go to rows
            in doubt.
        random_state: Seeds the starts, and a simulated device.

    Attributes:
        cluster_centers_, initial_centers_: The last and first centres, in the table's units.
        labels_: Each row's cluster.
        inertia_: The weighted sum of squared distances from rows to their centres.
        n_iter_, stop_reason_: When and why the kept start ended: "converged", "cycle",
            "max_iter" or "budget".
        encoding_: Which columns, by position, are amplitudes and which are angles.
        device_usage_: Executions, jobs and fidelity error; None without a device.

    >>> model = QuantumKMeans(2, random_state=0).fit([[0, 10], [1, 11], [8, 30], [9, 31]])
    >>> sorted(model.cluster_centers_.round(1).tolist())
    [[0.5, 10.5], [8.5, 30.5]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        encoding: str = "angle",
        distance: str = "bures",
        shift: bool = False,
        pair: str | Sequence[Hashable] = "kurtosis",
        pair_order: str = "descending",
        kernel: "BaseKernel | None" = None,
        init: str | ArrayLike = "k-means++",
        n_init: int | None = None,
        max_iter: int | None = None,
        tol: float = 1e-4,
        patience: int = 3,
        device: "Device | None" = None,
        shots: int | None = None,
        random_state: int | np.random.Generator | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.encoding = encoding
        self.distance = distance
        self.shift = shift
        self.pair = pair
        self.pair_order = pair_order
        self.kernel = kernel
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.patience = patience
        self.device = device
        self.shots = shots
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of `X`. On a device, the whole fit is priced before any of it runs."""
        draft = self._draft()
        fit = (Fit if self.device is None else DeviceFit)(draft, X, sample_weight)
        outcome = fit.run()
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(
            {name: value for name, value in vars(draft).items() if name in _STORED}
        )
        self.scale_, self.encoding_ = fit.scale, fit.encoding
        self.scaled_centers_ = outcome.assignment.centres
        self.cluster_centers_ = fit.scale.restore(self.scaled_centers_)
        self.initial_centers_ = fit.scale.restore(outcome.start)
        self.labels_, self.inertia_ = outcome.assignment.labels, outcome.assignment.inertia
        self.n_iter_, self.stop_reason_ = outcome.n_iter, outcome.stop
        self.device_usage_ = fit.usage(outcome) if isinstance(fit, DeviceFit) else None
        # So that a report on the same rows can judge what the device measured.
        self.rows_hash_ = self.device and fingerprint(read_rows(draft, X, reset=False))
        for message in self._doubts(self.n_clusters - outcome.assignment.empty.sum()):
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def estimate_seconds(self, X: Any) -> float:
        """Return the most QPU time that fitting `X` should take. Nothing is run."""
        if self.device is None:
            return 0.0
        fit = DeviceFit(self._draft(), X, None)
        return fit.meter.price(fit.calls())

    def predict(self, X: Any, *, device: "Device | None" = None) -> np.ndarray:
        """Return each row's nearest centre: exactly, unless handed a `device`."""
        rows = self._scaled(X, device)
        weights, centres = np.ones(len(rows)), self._centres
        if device is None:
            return self._metric().assign(rows, weights, centres).labels
        rng = replayable_rng(self.random_state, device)
        meter = FidelityMeter(self.encoding_, device, len(rows) * len(centres), rng)
        assign = ShotAssigner(meter, rows, weights, self.distance, len(centres), self.shots)
        meter.check([meter.calibration_call, *assign.calls()])
        with device.session():
            return assign(centres).labels

    def transform(self, X: Any, *, device: "Device | None" = None) -> np.ndarray:
        """Return each row's distance to each centre: exactly, unless handed a `device`."""
        rows, metric = self._scaled(X, device), self._metric()
        if device is not None:
            shots = self.shots or DEFAULT_SHOTS
            fidelities = measure_matrix(
                self.encoding_, rows, self._centres, device, shots, self.random_state
            )
            metric = Metric(self.distance, lambda *_: np.sqrt(fidelities))
        return np.sqrt(metric.squared(rows, self._centres).T, order="C")

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the inertia of `X`."""
        rows = self._scaled(X, None)
        weights = read_weights(sample_weight, len(rows))
        return -self._metric().assign(rows, weights, self._centres).inertia

    def save(self, path: StrPath) -> None:
        """Write the fitted model, without its device, for `qtabq.load`."""
        check_is_fitted(self)
        if self.kernel is not None:
            raise ValueError(
                "A model with your own kernel cannot be saved, because the kernel is code. Keep "
                "cluster_centers_, and pass it as init to a model with the same kernel."
            )
        settings = self.get_params(deep=False) | {"device": None}
        if not isinstance(self.random_state, int | np.integer):
            settings["random_state"] = None
        if not isinstance(self.pair, str | tuple):
            settings["pair"] = list(self.pair)
        if not isinstance(self.init, str):
            settings["init"] = self.initial_centers_
        state = {
            "settings": settings,
            "scale": asdict(self.scale_),
            "encoding": asdict(self.encoding_),
            "fitted": {name: value for name, value in vars(self).items() if name in _STORED},
        }
        write_document(path, "QuantumKMeans", state)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the model whose `state` was written by `save`."""
        model = cls(**state["settings"])
        model.scale_, model.encoding_ = Scale(**state["scale"]), Encoding(**state["encoding"])
        model.__dict__.update(
            {name: value for name, value in state["fitted"].items() if name in _STORED}
        )
        return model

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    @property
    def _centres(self) -> np.ndarray:
        # A copy, because read-only centres (from a memory map) would compile the loops again.
        return np.array(self.scaled_centers_)

    def _draft(self) -> Self:
        """Return an unfitted twin to read tables with, so that a failed fit changes nothing."""
        return type(self)(**self.get_params(deep=False))

    def _metric(self) -> Metric:
        return free_metric(self.distance, self.encoding_, self.kernel, self.n_features_in_)

    def _scaled(self, X: Any, device: "Device | None") -> np.ndarray:
        check_is_fitted(self)
        if device is not None:
            check_device(self, device)
        return self.scale_.shrink(read_rows(self, X, reset=False))

    def _doubts(self, found: int) -> list[str]:
        doubts = []
        if self.stop_reason_ == "budget":
            doubts.append(
                "The QPU budget ran out, so this is the best model so far. Raise max_qpu_seconds "
                "and fit again under the same run: finished jobs are not paid for twice."
            )
        elif self.stop_reason_ == "max_iter":
            doubts.append(f"No convergence in {self.n_iter_} iterations. Raise max_iter.")
        if self.shots and self.device is None:
            doubts.append(f"This fit was exact: shots={self.shots} applies only on a device.")
        if found < self.n_clusters:
            doubts.append(
                f"Found only {found} of {self.n_clusters} clusters: the rows may have too few "
                f"distinct states under the {self.encoding} encoding."
            )
        if self.device_usage_ and self.device_usage_.agreement < _MIN_AGREEMENT:
            doubts.append(f"Noise has changed many labels. {self.device_usage_}.")
        return doubts
