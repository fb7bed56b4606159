"""The three encodings as qiskit-machine-learning kernels."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from qiskit_machine_learning.kernels import BaseKernel

from qtabq.arguments import whole_number
from qtabq.clustering.circuits import feature_map, feature_values
from qtabq.clustering.encodings import Encoding
from qtabq.clustering.meter import DEFAULT_SHOTS, measure_matrix

if TYPE_CHECKING:
    from qtabq.hardware import Device


class EncodingKernel(BaseKernel):
    """The fidelity |<y|x>|^2 of an encoding, in closed form, for `QSVC` and its like.

    Scale the features to [0, 1] first: an angle qubit is RY(pi x), which repeats with period 2.
    `pair` gives the positions of the two features that the hybrid encoding puts on one qubit.

    >>> EncodingKernel(2).evaluate([[0.0, 0.0]], [[0.0, 0.0], [0.5, 0.5]]).round(3)
    array([[1.  , 0.25]])
    """

    def __init__(
        self, num_features: int, *, encoding: str = "angle", pair: Sequence[int] = (0, 1)
    ) -> None:
        whole_number("num_features", num_features)
        self.encoding = Encoding.named(encoding, range(num_features), pair=pair)
        super().__init__(feature_map=feature_map(self.encoding), enforce_psd=True)
        self._num_features = num_features

    def feature_values(self, x_vec: ArrayLike) -> np.ndarray:
        """Return for each row the parameters with which `feature_map` prepares its state."""
        return feature_values(self.encoding, self._rows(x_vec))

    def evaluate(
        self,
        x_vec: ArrayLike,
        y_vec: ArrayLike | None = None,
        *,
        device: "Device | None" = None,
        shots: int = DEFAULT_SHOTS,
        random_state: int | np.random.Generator | None = None,
    ) -> np.ndarray:
        """Return fidelities as (x rows, y rows): exact, or measured if `device` is given."""
        x = self._rows(x_vec)
        y = x if y_vec is None else self._rows(y_vec)
        if device is None:
            overlaps = self.encoding.overlaps(x, y).T
            return np.square(overlaps, order="C")
        measured = measure_matrix(self.encoding, x, y, device, shots, random_state).T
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
