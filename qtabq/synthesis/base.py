"""Everything that a fitted synthesizer can do, however it was trained."""

import warnings
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from qtabq.ansatz import Ansatz
from qtabq.exact import Engine, engine_for
from qtabq.storage import StrPath, write_document
from qtabq.synthesis.sampling import check_size, sample_rows
from qtabq.synthesis.settings import RandomState, whole_number
from qtabq.synthesis.shots import read_shots
from qtabq.table import Schema
from qtabq.table.checks import split_columns

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

    from qtabq.circuits import Program
    from qtabq.hardware import Device
    from qtabq.synthesis.network import GeneratorNetwork

# These serve `fit` alone, and a file must not bring a device or a path to another machine.
_UNSAVED_SETTINGS = ("device", "optimize_for", "checkpoint")


class Synthesizer(BaseEstimator):
    """A table's encoding (`schema_`), a circuit (`ansatz_`) and its angles (`angles_`)."""

    schema_: Schema
    ansatz_: Ansatz
    angles_: np.ndarray
    history_: pd.DataFrame
    stop_reason_: str

    def sample(
        self,
        n: int,
        *,
        conditions: Mapping[Hashable, Any] | None = None,
        max_tries: int | None = None,
        random_state: RandomState = None,
    ) -> pd.DataFrame:
        """Return `n` synthetic rows, with the training table's columns and dtypes.

        `conditions` maps columns to a value, None for missing, a range ``(low, high)`` with both
        ends included, or a list of those. Raises `ImpossibleConditionError` if the model rules
        them out, and `RareConditionError` if rejection would need more than `max_tries`.
        """
        engine, n = self._engine, whole_number("n", n, least=0)
        check_size(n, self.schema_)
        tries = None if max_tries is None else whole_number("max_tries", max_tries)
        rng = np.random.default_rng(random_state)
        return sample_rows(self.schema_, engine, self.angles_, n, rng, conditions, tries)

    def score_samples(self, table: pd.DataFrame) -> np.ndarray:
        """Return the natural log of the probability of each row's bins and labels."""
        engine, schema = self._engine, self.schema_
        values, unknown = schema.encode_known(split_columns(table, schema.by_name))
        logs = engine.log_probabilities(self.angles_, values)
        for rows in unknown.values():
            logs[rows] = -np.inf
        return logs - np.log(engine.condition(self.angles_, schema.row_evidence()).bound)

    def score(self, table: pd.DataFrame, y: None = None) -> float:
        """Return the mean of `score_samples`."""
        return float(self.score_samples(table).mean())

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """Return the rows as Booleans (rows, qubits), qubit 0 first as in the paper."""
        check_is_fitted(self)
        return self.ansatz_.to_bits(self.schema_.encode(table))

    def decode(self, shots: Any, *, random_state: RandomState = None) -> pd.DataFrame:
        """Return a row for each shot; `attrs["valid_share"]` is the share that stood for one.

        `shots` is Qiskit's counts, bitstrings or `BitArray`, or bits as `encode` returns them.
        """
        check_is_fitted(self)
        rng = np.random.default_rng(random_state)
        values = self.ansatz_.to_values(read_shots(shots, self.ansatz_.num_qubits, rng))
        valid = self.schema_.is_row(values)
        if not valid.all():
            warnings.warn(
                f"{np.count_nonzero(~valid)} of {len(valid)} shots stand for no row, as noise "
                "broke a one-hot register or a row index is unused. They were dropped.",
                stacklevel=2,
            )
        rows = self.schema_.decode(values[valid], rng)
        rows.attrs["valid_share"] = float(valid.mean()) if len(valid) else 1.0
        return rows

    def circuit(self, *, bound: bool = True, measure: bool = True) -> "QuantumCircuit":
        """Return the Qiskit circuit; with `bound=False` it keeps a Parameter for each angle."""
        check_is_fitted(self)
        return self.ansatz_.circuit(self.angles_ if bound else None, measure=measure)

    def program(self) -> "Program":
        """Return what a `Device` runs."""
        from qtabq.circuits import AnsatzProgram

        check_is_fitted(self)
        return AnsatzProgram(self.ansatz_)

    def angles_for(self, device: "Device | None") -> np.ndarray:
        """Return the angles to run on `device`."""
        check_is_fitted(self)
        return self.angles_

    def neural_network(self) -> "GeneratorNetwork":
        """Return the generator as a qiskit-machine-learning network, for `TorchConnector`."""
        from qtabq.synthesis.network import GeneratorNetwork

        check_is_fitted(self)
        return GeneratorNetwork(self.ansatz_)

    def with_angles(self, angles: Any) -> Self:
        """Return a copy with other angles, such as those trained under your own loss."""
        check_is_fitted(self)
        copy = type(self)(**self.get_params(deep=False))
        history = pd.DataFrame(columns=self.history_.columns, dtype=float)
        copy._adopt(self.schema_, self.ansatz_, angles, history, "given")
        return copy

    def save(self, path: StrPath) -> None:
        """Write the model to a file that `qtabq.load` reads. No training row goes into it."""
        check_is_fitted(self)
        settings = self.get_params(deep=False)
        if isinstance(settings["random_state"], np.random.Generator | np.random.RandomState):
            del settings["random_state"]
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        fitted["history_"] = {name: column.to_numpy() for name, column in self.history_.items()}
        settings = {k: v for k, v in settings.items() if k not in _UNSAVED_SETTINGS}
        write_document(path, type(self).__name__, {"settings": settings, "fitted": fitted})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild a model from what `save` wrote."""
        model = cls(**state["settings"])
        vars(model).update(state["fitted"], history_=pd.DataFrame(state["fitted"]["history_"]))
        return model

    @property
    def _engine(self) -> Engine:
        check_is_fitted(self)
        return engine_for(self.ansatz_)

    def _adopt(
        self, schema: Schema, ansatz: Ansatz, angles: Any, history: pd.DataFrame, reason: str
    ) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.schema_, self.ansatz_, self.angles_ = (
            schema,
            ansatz,
            ansatz.check_angles(angles).copy(),
        )
        self.history_, self.stop_reason_ = history, reason
