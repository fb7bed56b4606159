"""The encodings as qiskit-machine-learning kernels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit_machine_learning.kernels import BaseKernel

from qtabq.arguments import RandomState, whole_number
from qtabq.clustering.encodings.built_in import Encoding, check_bandwidth
from qtabq.clustering.encodings.feature_maps import FeatureMap
from qtabq.clustering.kernel.space import exact_fidelities
from qtabq.clustering.shots.circuits import feature_values, state_circuit
from qtabq.clustering.shots.fidelity_estimator import DEFAULT_SHOTS, measure_matrix

if TYPE_CHECKING:
    from qtabq.hardware import DeviceLike


class EncodingKernel(BaseKernel):
    """The fidelity |<y|x>|^2 of an encoding or a feature map, for `QSVC` and its like.

    It does not scale its input. Scale the features to [0, 1] first: an angle qubit is RY(pi x),
    which repeats with period 2.

    Parameters
    ----------
    num_features : int
        The length of a row.
    encoding : {"angle", "amplitude", "hybrid"}, default "angle"
        As for `QuantumKMeans`.
    pair : two ints, default (0, 1)
        The positions of the features that the hybrid encoding puts on one qubit.
    feature_map : QuantumCircuit, optional
        A circuit with `num_features` parameters, in place of `encoding`.
    bandwidth : float, default 1
        The factor on the features before they are encoded; amplitudes ignore it.

    Examples
    --------
    >>> EncodingKernel(2).evaluate([[0.0, 0.0]], [[0.0, 0.0], [0.5, 0.5]]).round(3)
    array([[1.  , 0.25]])
    """

    def __init__(
        self,
        num_features: int,
        *,
        encoding: str = "angle",
        pair: Sequence[int] = (0, 1),
        feature_map: QuantumCircuit | None = None,
        bandwidth: float = 1.0,
    ) -> None:
        whole_number("num_features", num_features)
        bandwidth = check_bandwidth(bandwidth)
        self.encoding: Encoding | FeatureMap
        if feature_map is None:
            built_in = Encoding.named(encoding, range(num_features), pair=pair)
            self.encoding = built_in = replace(built_in, bandwidth=bandwidth)
            feature_map = state_circuit(built_in)
        else:
            self.encoding = replace(FeatureMap.of(feature_map), bandwidth=bandwidth)
            if encoding != "angle" or feature_map.num_parameters != num_features:
                raise ValueError(
                    f"feature_map replaces encoding, and needs {num_features} parameters; "
                    f"got encoding={encoding!r} and {feature_map.num_parameters} parameters."
                )
        super().__init__(feature_map=feature_map, enforce_psd=True)
        self._num_features = num_features

    def feature_values(self, x_vec: ArrayLike) -> np.ndarray:
        """Return for each row the parameters with which `feature_map` prepares its state."""
        if isinstance(self.encoding, FeatureMap):
            return self.encoding.bandwidth * self._rows(x_vec)
        return feature_values(self.encoding, self._rows(x_vec))

    def evaluate(
        self,
        x_vec: ArrayLike,
        y_vec: ArrayLike | None = None,
        *,
        device: "DeviceLike | None" = None,
        shots: int = DEFAULT_SHOTS,
        readout_correction: bool = True,
        random_state: RandomState = None,
    ) -> np.ndarray:
        """Return the fidelity of each row of `x_vec` with each row of `y_vec`.

        Parameters
        ----------
        x_vec, y_vec : array-like of shape (rows, num_features)
            By default `y_vec` is `x_vec`. A measured matrix is then made positive semidefinite.
        device : Device or str, optional
            Where to measure. By default the fidelities are exact.
        shots : int, default 1024
            The shots for each pair on a device.
        readout_correction : bool, default True
            Correct by what the device reads for equal and for orthogonal states. An estimate can
            then lie just outside [0, 1], since clipping would bias it.
        random_state : int or numpy.random.Generator, optional
            Seeds a simulated device.

        Returns
        -------
        numpy.ndarray of shape (x rows, y rows)
        """
        x, shots = self._rows(x_vec), whole_number("shots", shots)
        y = x if y_vec is None else self._rows(y_vec)
        if device is None:
            return exact_fidelities(self.encoding, x, y)
        from qtabq.hardware import check_device

        measured = measure_matrix(
            self.encoding,
            x,
            y,
            check_device(device),
            shots,
            random_state,
            correct=readout_correction,
        ).T
        if y_vec is not None:
            return measured
        values, vectors = np.linalg.eigh((measured + measured.T) / 2)
        return vectors * np.maximum(values, 0) @ vectors.T

    def _rows(self, vectors: ArrayLike) -> np.ndarray:
        rows = np.array(vectors, dtype=float, order="C", ndmin=2)
        if rows.shape[1:] != (self.num_features,):
            raise ValueError(
                f"Expected rows of {self.num_features} features; got shape {rows.shape}."
            )
        if not np.isfinite(rows).all():
            column = np.isfinite(rows).all(axis=0).argmin()
            raise ValueError(f"Column {column} has missing or infinite values. Drop or fill them.")
        return rows
