"""Quantum k-means as a scikit-learn estimator: fitting, predicting and saving."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import exceptions
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from qtabq.arguments import RandomState
from qtabq.clustering.encodings.built_in import squared_distances
from qtabq.clustering.encodings.feature_maps import FeatureMap
from qtabq.clustering.encodings.user_kernels import UserKernel
from qtabq.clustering.features import read_table_like, read_weights
from qtabq.clustering.kernel.fit import KERNEL_SHOTS, KernelOnDevice, fit_kernel_exactly
from qtabq.clustering.kernel.space import KernelSpace, blur_real_rows, exact_fidelities
from qtabq.clustering.lloyd.assignment import Assigner, assign_once
from qtabq.clustering.lloyd.fit import LloydOnDevice, fit_exactly
from qtabq.clustering.lloyd.shot_assignment import ShotAssigner
from qtabq.clustering.problem import AnyEncoding, Clustering, Problem, Settings
from qtabq.clustering.shots.fidelity_estimator import (
    DEFAULT_SHOTS,
    FidelityEstimator,
    measure_matrix,
    replayable_rng,
)
from qtabq.notices import QtabqWarning, warn
from qtabq.storage import StrPath, write_document
from qtabq.table.specs import ColumnSpec
from qtabq.table.thresholds import MIN_SUBJECTS

if TYPE_CHECKING:
    from qiskit import QuantumCircuit
    from qiskit_machine_learning.kernels import BaseKernel

    from qtabq.circuits import Program
    from qtabq.hardware import Device, DeviceLike

_TYPICAL_ROWS = 1000  # enough for their pairs to fill any chip, as those of most fits do

_MIN_AGREEMENT = 0.9  # shot noise alone moves only the few rows on a boundary

_FITTED = (
    "features_",
    "encoding_",
    "kernel_space_",
    "labels_",
    "inertia_",
    "n_iter_",
    "stop_reason_",
    "device_usage_",
    "rows_hash_",
    "n_features_in_",
    "feature_names_in_",
)


class ConvergenceWarning(QtabqWarning, exceptions.ConvergenceWarning):
    """A clustering fell short of what was asked. It is scikit-learn's warning too."""


def solve(problem: Problem) -> Clustering:
    """Cluster by the settings' algorithm, on their device if they have one."""
    if problem.settings.device is not None:
        return fit_on_device(problem).run()
    return (fit_kernel_exactly if problem.settings.algorithm == "kernel" else fit_exactly)(problem)


def fit_on_device(problem: Problem) -> LloydOnDevice | KernelOnDevice:
    """Return the fit that the settings ask for, before any of it has run."""
    return (KernelOnDevice if problem.settings.algorithm == "kernel" else LloydOnDevice)(problem)


def _doubts(problem: Problem, found: Clustering) -> Iterator[str]:
    """Yield a message for each way in which `found` falls short of what was asked."""
    settings = problem.settings
    if found.stop == "budget":
        yield (
            "The QPU budget ran out, so this is the best model so far. Raise max_qpu_seconds "
            "and fit again under the same run: finished jobs are not paid for twice."
        )
    elif found.stop == "max_iter":
        yield f"No convergence in {found.n_iter} iterations. Raise max_iter."
    if settings.shots and settings.device is None:
        yield f"This fit was exact: shots={settings.shots} applies only on a device."
    filled = np.count_nonzero(np.bincount(found.labels, problem.weights))
    if filled < settings.n_clusters:
        yield (
            f"Found only {filled} of {settings.n_clusters} clusters: the rows may have too few "
            "distinct states under this encoding."
        )
    if found.usage and found.usage.agreement < _MIN_AGREEMENT:
        yield f"Noise has changed many labels. {found.usage}."


@dataclass(frozen=True, eq=False)
class _Predictor:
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
        estimator = FidelityEstimator(
            self.encoding, device, len(rows) * clusters, rng, correct=correct
        )
        assign = ShotAssigner(estimator, rows, weights, settings.distance, clusters, settings.shots)
        estimator.check([*estimator.calibration_calls, *assign.calls()])
        with device.session():
            return assign(self.centres).labels

    def distances(self) -> np.ndarray:
        """Return the distances as (rows, clusters)."""
        if self.kernel_space is not None:
            return np.sqrt(self._in_kernel_space(self.kernel_space)[0])
        overlaps = np.sqrt(self._fidelities(self.centres, DEFAULT_SHOTS).clip(0, 1)).T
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


class QuantumKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means with distances from the fidelity F of quantum states, for a table of any columns.

    Parameters
    ----------
    n_clusters : int, default 8
        How many clusters to find.
    algorithm : {"lloyd", "kernel"}, default "lloyd"
        "lloyd" gives each row to the nearest centre. "kernel" clusters in the kernel's feature
        space, so it finds curved shapes, and takes two jobs on a device.
    encoding : {"angle", "amplitude", "hybrid"}, default "angle"
        A qubit for each feature; all features as amplitudes; or two as the amplitudes of one
        qubit and the rest as angles.
    feature_map : QuantumCircuit, optional
        A circuit with one parameter for each feature, in place of `encoding`.
    kernel : BaseKernel, optional
        A qiskit-machine-learning kernel to take F from, in place of `encoding`.
    bandwidth : float or "auto", default "auto"
        The factor on the scaled features before they are encoded; amplitudes ignore it. The
        larger it is, the faster F falls with distance. "auto" chooses it from the data.
    scaling : {"minmax", "rank"}, default "minmax"
        How numbers and times are brought into [0, 1]. Ranks suit long tails and outliers.
    columns : dict, optional
        ``Numeric()``, ``Categorical()`` or ``Identifier()`` by column name, where inference is
        not enough. Identifiers are left out.
    distance : {"bures", "trace", "weighted"}, default "bures"
        sqrt(2 - 2 sqrt(F)); sqrt(1 - F); or the paper's twice Bures times Euclidean.
    shift : bool, default False
        Use the paper's Eq. 5 for the angles. It needs ``distance="weighted"``.
    pair : {"kurtosis", "skewness", "spread"} or two column names, default "kurtosis"
        The hybrid encoding's two columns, or the statistic by which they are the first two.
    pair_order : {"descending", "ascending"}, default "descending"
        The order of that statistic.
    n_landmarks : int, default 64
        The most points that kernel k-means compares each row with.
    init : {"k-means++", "circuit", "random"} or table, default "k-means++"
        How the first centres are chosen, or the centres in the table's units.
    n_init : int, optional
        How many starts to make, keeping the best. By default up to 10, or 1 with a `kernel`, and
        Lloyd's iteration compares those of a long table on a weighted sample of its rows. By
        default a device runs only the best of the exact starts.
    max_iter : int, optional
        The iterations allowed in a start: by default 300, or 20 if they run on a device.
    tol : float, default 1e-4
        Centres are still if their squared moves add up to this share of the mean variance.
    patience : int, default 3
        How many of Lloyd's iterations in a row must converge.
    device : Device or str, optional
        Where `fit` measures F. By default F is computed exactly.
    shots : int, optional
        The shots for every pair on a device. By default Lloyd's iteration spends them on the
        rows in doubt, and kernel k-means takes 512.
    readout_correction : bool, default True
        Correct measured fidelities by what the device reads for equal and orthogonal states.
    random_state : int or numpy.random.Generator, optional
        Seeds the starts, the landmarks and a simulated device.

    Attributes
    ----------
    labels_ : numpy.ndarray
        Each row's cluster.
    cluster_centers_ : pandas.DataFrame or numpy.ndarray
        The centres as rows of the table; an array if it held only numbers and Booleans.
    initial_centers_ : pandas.DataFrame or numpy.ndarray
        The first centres of Lloyd's iteration. They can be real rows, so they are not saved.
    inertia_ : float
        The weighted sum of squared distances from rows to their centres.
    n_iter_ : int
        The iterations of the start that was kept.
    stop_reason_ : {"converged", "cycle", "max_iter", "budget"}
        Why that start ended.
    bandwidth_ : float
        The bandwidth that was used.
    left_out_ : list
        The columns that were not clustered: identifiers, and those without values.
    encoding_ : object
        The encoding; a built-in one lists its `amplitude` and `angle` features by position.
    device_usage_ : DeviceUsage or None
        The executions, jobs and errors of a fit on a device.

    Examples
    --------
    >>> model = QuantumKMeans(2, random_state=0).fit([[0, 10], [1, 11], [8, 30], [9, 31]])
    >>> sorted(model.cluster_centers_.round(1).tolist())
    [[0.5, 10.5], [8.5, 30.5]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        algorithm: str = "lloyd",
        encoding: str = "angle",
        feature_map: "QuantumCircuit | None" = None,
        kernel: "BaseKernel | None" = None,
        bandwidth: float | str = "auto",
        scaling: str = "minmax",
        columns: Mapping[Hashable, ColumnSpec] | None = None,
        distance: str = "bures",
        shift: bool = False,
        pair: str | Sequence[Hashable] = "kurtosis",
        pair_order: str = "descending",
        n_landmarks: int = 64,
        init: str | ArrayLike = "k-means++",
        n_init: int | None = None,
        max_iter: int | None = None,
        tol: float = 1e-4,
        patience: int = 3,
        device: "DeviceLike | None" = None,
        shots: int | None = None,
        readout_correction: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.algorithm = algorithm
        self.encoding = encoding
        self.feature_map = feature_map
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.scaling = scaling
        self.columns = columns
        self.distance = distance
        self.shift = shift
        self.pair = pair
        self.pair_order = pair_order
        self.n_landmarks = n_landmarks
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.patience = patience
        self.device = device
        self.shots = shots
        self.readout_correction = readout_correction
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of a table. On a device, the whole fit is priced before any of it runs.

        Parameters
        ----------
        X : DataFrame or array-like
            The table.
        y : None
            Ignored.
        sample_weight : array-like, optional
            A weight of 0 or more for each row.

        Returns
        -------
        QuantumKMeans
            This model. If the fit fails, it is left as it was.

        Raises
        ------
        BudgetError
            If the device's budget cannot cover the fit.
        """
        problem = Problem.of(self._settings(), X, sample_weight)
        found = solve(problem)
        self._adopt(problem, found)
        # So that a report on the same rows can judge what the device measured.
        self.rows_hash_ = found.usage and self.features_.fingerprint(read_table_like(X))
        for message in _doubts(problem, found):
            warn(message, ConvergenceWarning)
        return self

    def estimate_seconds(self, X: Any) -> float:
        """Return the most QPU seconds that fitting the table `X` should take. Nothing is run."""
        if self.device is None:
            return 0.0
        fit = fit_on_device(Problem.of(self._settings(), X))
        return fit.estimator.price(fit.calls())

    def predict(self, X: Any, *, device: "DeviceLike | None" = None) -> np.ndarray:
        """Return each row's cluster.

        Parameters
        ----------
        X : DataFrame or array-like
            Rows of the table. A DataFrame's columns are matched by name.
        device : Device or str, optional
            Where to measure the fidelities. By default they are exact, however the fit ran.

        Returns
        -------
        numpy.ndarray of shape (rows,)
        """
        return self._predictor(X, device).labels()

    def transform(self, X: Any, *, device: "DeviceLike | None" = None) -> np.ndarray:
        """Return each row's distance to each centre, as (rows, clusters). See `predict`."""
        return self._predictor(X, device).distances()

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the inertia of the table `X`, by exact fidelities."""
        predictor = self._predictor(X, None)
        return -predictor.inertia(read_weights(sample_weight, len(predictor.rows)))

    def typical_call(self, device: "Device") -> tuple["Device", "Program", np.ndarray]:
        """Return the placed device, the circuit and a typical row of angles, for `learn_noise`."""
        check_is_fitted(self)
        if isinstance(self.encoding_, UserKernel):
            raise ValueError("A kernel runs its own circuits. Pass its circuit as feature_map=.")
        pairs = len(self.scaled_centers_) * _TYPICAL_ROWS
        return FidelityEstimator(
            self.encoding_, device, pairs, np.random.default_rng(0)
        ).probe_call()

    def save(self, path: StrPath) -> None:
        """Write the fitted model for `qtabq.load`, without its device and without any real row.

        Raises
        ------
        ValueError
            If the model has a `kernel`, which is code.
        """
        check_is_fitted(self)
        if self.kernel is not None:
            raise ValueError(
                "A model with your own kernel cannot be saved, because the kernel is code. Pass "
                "its circuit as feature_map= instead."
            )
        if moved := np.flatnonzero((self.stored_centers_ != self.scaled_centers_).any(1)).tolist():
            warn(
                f"The centres of clusters {moved} are real rows, so they are saved a quarter of "
                "the way to the nearest other rows. Labels near them can differ after loading."
            )
        write_document(path, "QuantumKMeans", _to_state(self.get_params(False), self.__dict__))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the model whose `state` was written by `save`."""
        settings, fitted = _from_state(state)
        model = cls(**settings)
        model.__dict__.update(fitted)
        return model

    @property
    def bandwidth_(self) -> float:
        return self.encoding_.bandwidth

    @property
    def left_out_(self) -> list[Hashable]:
        return list(self.features_.left_out)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.scaled_centers_)

    def _settings(self, **changes: Any) -> Settings:
        return Settings(**self.get_params(deep=False) | changes)

    def _predictor(self, X: Any, device: "DeviceLike | None") -> _Predictor:
        check_is_fitted(self)
        rows = self.features_.rows(read_table_like(X))
        # A copy, because read-only centres (from a memory map) would compile the loops again.
        centres = np.array(self.scaled_centers_)
        settings = self._settings(device=device)
        return _Predictor(settings, self.encoding_, centres, self.kernel_space_, rows)

    def _adopt(self, problem: Problem, found: Clustering) -> None:
        space = self.features_ = problem.space
        for name in "feature_names_in_", "initial_centers_":
            self.__dict__.pop(name, None)
        self.n_features_in_ = len(space.names)
        if all(isinstance(name, str) for name in space.names):
            self.feature_names_in_ = np.array(space.names, object)
        if found.start is not None:
            self.initial_centers_ = space.as_table(found.start)
        self.encoding_, self.kernel_space_ = problem.encoding, found.kernel_space
        self.scaled_centers_, self.cluster_centers_ = found.centres, space.as_table(found.centres)
        self.labels_, self.inertia_ = found.labels, found.inertia
        self.n_iter_, self.stop_reason_, self.device_usage_ = found.n_iter, found.stop, found.usage
        sizes = np.bincount(found.labels[problem.weights > 0], minlength=len(found.centres))
        self.stored_centers_ = found.centres.copy()
        if (small := sizes < MIN_SUBJECTS).any():
            self.stored_centers_[small] = blur_real_rows(found.centres[small], problem.rows)


def _to_state(settings: dict[str, Any], fitted: dict[str, Any]) -> dict[str, Any]:
    """Return what can be stored of a model, and holds none of its rows."""
    settings = settings | {"device": None, "feature_map": None}
    if not isinstance(settings["random_state"], int | np.integer):
        settings["random_state"] = None
    if not isinstance(settings["pair"], str | tuple):
        settings["pair"] = list(settings["pair"])
    if not isinstance(settings["init"], str):
        settings["init"] = None
    if settings["columns"] is not None:
        settings["columns"] = dict(settings["columns"])
    kept = {name: fitted[name] for name in _FITTED if name in fitted}
    return {"settings": settings, "fitted": kept | {"scaled_centers_": fitted["stored_centers_"]}}


def _from_state(state: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a stored model's settings and fitted attributes."""
    settings, stored = dict(state["settings"]), state["fitted"]
    fitted = {name: stored[name] for name in (*_FITTED, "initial_centers_") if name in stored}
    fitted["scaled_centers_"] = fitted["stored_centers_"] = centres = stored["scaled_centers_"]
    fitted["cluster_centers_"] = fitted["features_"].as_table(centres)
    if settings["init"] is None:
        settings["init"] = fitted["cluster_centers_"]
    if "printed_map" in state:
        fitted["encoding_"] = FeatureMap.from_printed(**state["printed_map"])
    if isinstance(fitted["encoding_"], FeatureMap):
        settings["feature_map"] = fitted["encoding_"].plain.circuit()
    return settings, fitted
