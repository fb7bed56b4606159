"""A fitted circuit as an estimator: its parts, its place on a device and its file."""

import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from qtabq.ansatz import Ansatz, restored_ansatz, stored_ansatz
from qtabq.arguments import RandomState
from qtabq.mitigation.correction import Correction
from qtabq.model import Model
from qtabq.privacy import PrivacyReport
from qtabq.storage import StrPath, write_document
from qtabq.table import Schema
from qtabq.table.checks import TableLike

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

    from qtabq.circuits import Program
    from qtabq.hardware import Device, DeviceLike
    from qtabq.synthesis.network import GeneratorNetwork

# These serve `fit` alone, and a file must not bring a device, a path or code to another machine.
_UNSAVED_SETTINGS = ("device", "optimize_for", "checkpoint", "discriminator", "callback")
_ROWS_TO_MATCH = 50_000  # their own sampling error is below that of the shots that must match them


class FittedCircuit(BaseEstimator):
    """The half of `Synthesizer` that gives access to the circuit, and draws no rows."""

    schema_: Schema
    ansatz_: Ansatz
    angles_: np.ndarray
    history_: pd.DataFrame
    stop_reason_: str
    n_rows_: int | None = None
    correction_: Correction | None = None
    trained_under_: str | None = None
    privacy_: PrivacyReport | None = None

    @property
    def model_(self) -> Model:
        """The encoding, the circuit and its ideal angles as one value."""
        check_is_fitted(self)
        return Model(self.schema_, self.ansatz_, self.angles_, self.history_, self.stop_reason_)

    def encode(self, table: TableLike) -> np.ndarray:
        """Return the bits that stand for each row.

        Parameters
        ----------
        table : DataFrame or array
            Rows with the training table's columns.

        Returns
        -------
        numpy.ndarray of bool, shape (rows, qubits)
            Qubit 0 comes first, as in the paper. Qiskit's strings have it last.
        """
        check_is_fitted(self)
        return self.ansatz_.to_bits(self.schema_.encode(table))

    def circuit(self, *, bound: bool = True, measure: bool = True) -> "QuantumCircuit":
        """Return the circuit, before transpiling.

        Parameters
        ----------
        bound : bool, default True
            If false, the circuit keeps a `Parameter` for each angle.
        measure : bool, default True
            Whether it ends by measuring every qubit.

        Returns
        -------
        qiskit.QuantumCircuit
        """
        check_is_fitted(self)
        return self.ansatz_.circuit(self.angles_ if bound else None, measure=measure)

    def program(self) -> "Program":
        """Return the circuit without its angles, in the form that a `Device` runs.

        Returns
        -------
        qtabq.circuits.Program
        """
        return self.model_.program()

    def placed_on(self, device: "DeviceLike") -> "Device":
        """Pin a device to the layout of this model's correction, if it has one for that device.

        Parameters
        ----------
        device : Device or str
            A layout that it already has is kept.

        Returns
        -------
        Device
        """
        from qtabq.hardware import check_device

        check_is_fitted(self)
        device, correction = check_device(device), self.correction_
        if not self.ansatz_.num_qubits:
            raise ValueError("No column varies, so there is no circuit. Sample without a device.")
        if correction is None or not correction.is_for(device) or "layout" in device.settings:
            return device
        return _pinned(device, correction.layout)

    def angles_for(self, device: "DeviceLike | None") -> np.ndarray:
        """Return the angles that a device is given.

        Parameters
        ----------
        device : Device, str or None

        Returns
        -------
        numpy.ndarray
            The corrected angles on their own backend and layout. Any other device gets the ideal
            angles, with a warning if it is noisy.
        """
        check_is_fitted(self)
        if (correction := self.correction_) is None or device is None:
            return self.angles_
        from qtabq.hardware import check_device

        device = check_device(device)
        if not (mismatch := correction.mismatch(device, self.program())):
            return correction.angles
        if device.target is not None:
            warnings.warn(f"{device!r} gets the ideal angles. {mismatch}", stacklevel=2)
        return self.angles_

    def restores_on(self, device: "DeviceLike | None") -> bool:
        """Say whether rows from a device have their columns restored by default.

        Parameters
        ----------
        device : Device, str or None

        Returns
        -------
        bool
            True only on the device that the model was fitted for with `optimize_for`.
        """
        if (correction := self.correction_) is None or device is None:
            return False
        return correction.restore and correction.is_for(self.placed_on(device))

    def neural_network(
        self,
        device: "DeviceLike | None" = None,
        *,
        shots: int = 1024,
        random_state: RandomState = None,
    ) -> "GeneratorNetwork":
        """Return the generator as a network for qiskit-machine-learning's `TorchConnector`.

        Parameters
        ----------
        device : Device or str, optional
            Measure on it: one circuit for a forward pass, and all shifted ones for a backward pass.
        shots : int, default 1024
            The shots of each circuit on `device`.
        random_state : int or numpy.random.Generator, optional
            Makes the sequence of measurements repeatable.

        Returns
        -------
        qiskit_machine_learning.neural_networks.NeuralNetwork
            It has no inputs. Its weights are the angles, and its outputs are the probabilities of
            the valid outcomes, or their shares of a device's valid shots.
        """
        from qtabq.synthesis.network import GeneratorNetwork

        check_is_fitted(self)
        placed = None if device is None else self.placed_on(device)
        return GeneratorNetwork(self.model_, placed, shots, random_state)

    def with_angles(self, angles: ArrayLike | Mapping[Any, Any]) -> Self:
        """Return a copy with other angles, such as those trained under your own loss.

        Parameters
        ----------
        angles : array-like of shape (ansatz_.num_angles,), or dict
            A dict gives every angle by the circuit's `Parameter`, `ParameterVector` or name.

        Returns
        -------
        Synthesizer
            It has no history, no correction and no `privacy_`: the angles may come from real rows.
        """
        check_is_fitted(self)
        copy = type(self)(**self.get_params(deep=False))
        history = pd.DataFrame(columns=self.history_.columns, dtype=float)
        copy._adopt(Model(self.schema_, self.ansatz_, self.ansatz_.check_angles(angles), history))
        copy.n_rows_ = self.n_rows_
        return copy

    def save(self, path: StrPath) -> None:
        """Write the model to a file that `qtabq.load` reads. No training row goes into it.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced only once the new one is whole.
        """
        check_is_fitted(self)
        settings = self.get_params(deep=False)
        if isinstance(settings["random_state"], np.random.Generator | np.random.RandomState):
            del settings["random_state"]
        settings["ansatz"] = stored_ansatz(settings["ansatz"])
        if not isinstance(settings.get("optimizer"), str | None):
            del settings["optimizer"]
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        fitted.pop("discriminator_", None)
        fitted["history_"] = {name: column.to_numpy() for name, column in self.history_.items()}
        settings = {k: v for k, v in settings.items() if k not in _UNSAVED_SETTINGS}
        write_document(path, type(self).__name__, {"settings": settings, "fitted": fitted})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild a model from what `save` wrote. To open a file, call `qtabq.load`.

        Parameters
        ----------
        state : dict
            The file's "settings" and "fitted" attributes.

        Returns
        -------
        Synthesizer
        """
        settings = state["settings"]
        model = cls(**settings | {"ansatz": restored_ansatz(settings["ansatz"])})
        model.__dict__.update(state["fitted"], history_=pd.DataFrame(state["fitted"]["history_"]))
        return model

    def _rows_to_match(self, table: TableLike | None, rng: np.random.Generator) -> TableLike:
        """Return the rows that a later step learns from. A private model reads no real row."""
        if self.privacy_ is None:
            return table
        return self.model_.rows(_ROWS_TO_MATCH, rng)

    def _adopt(self, model: Model) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.schema_, self.ansatz_ = model.schema, model.ansatz
        self.angles_ = model.ansatz.check_angles(model.angles).copy()
        self.history_, self.stop_reason_ = model.history, model.stop_reason


@lru_cache(maxsize=8)
def _pinned(device: "Device", layout: tuple[int, ...]) -> "Device":
    """One copy for all calls, as a device keeps the distributions that it has simulated."""
    return device.replace(layout=layout)
