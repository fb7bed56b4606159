"""Everything that a fitted synthesizer can do, however it was trained."""

import warnings
from collections.abc import Hashable, Mapping
from copy import deepcopy
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from qtabq.ansatz import Ansatz
from qtabq.arguments import RandomState, whole_number
from qtabq.mitigation.correction import Correction
from qtabq.mitigation.fine_tune import ROUNDS, SHOTS, tune, tuning_calls
from qtabq.mitigation.invalid_shots import check_policy, valid_values
from qtabq.mitigation.outlook import Outlook
from qtabq.model import Model
from qtabq.storage import StrPath, write_document
from qtabq.synthesis.jobs import SampleJob, check_device
from qtabq.synthesis.sampling import check_size, sample_rows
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
    correction_: Correction | None = None

    @property
    def model_(self) -> Model:
        """The encoding, the circuit and its ideal angles as one value."""
        check_is_fitted(self)
        return Model(self.schema_, self.ansatz_, self.angles_, self.history_, self.stop_reason_)

    def sample(
        self,
        n: int,
        *,
        conditions: Mapping[Hashable, Any] | None = None,
        max_tries: int | None = None,
        device: "Device | None" = None,
        invalid: str = "auto",
        shots: int | None = None,
        random_state: RandomState = None,
    ) -> pd.DataFrame:
        """Return `n` synthetic rows, with the training table's columns and dtypes.

        `conditions` maps columns to a value, None for missing, a range ``(low, high)`` with both
        ends included, or a list of those. Raises `ImpossibleConditionError` if the model rules
        them out, and `RareConditionError` if rejection would need more than `max_tries`.

        With a `device` the rows are its shots: see `submit`.
        """
        model, n = self.model_, whole_number("n", n, least=0)
        check_policy(invalid)
        if device is not None and n:
            request = conditions, invalid, shots, max_tries, random_state
            device = self.placed_on(device)
            return SampleJob(
                model, self.angles_for(device), n, device, *request, wait=True
            ).result()
        if shots is not None and device is None:
            raise ValueError("shots= needs a device. Without one, rows are exact.")
        check_size(n, self.schema_)
        tries = None if max_tries is None else whole_number("max_tries", max_tries)
        rng = np.random.default_rng(random_state)
        return sample_rows(model, n, rng, conditions, tries)

    def submit(
        self,
        n: int,
        *,
        device: "Device",
        conditions: Mapping[Hashable, Any] | None = None,
        max_tries: int | None = None,
        invalid: str = "auto",
        shots: int | None = None,
        random_state: RandomState = None,
    ) -> SampleJob:
        """Ask `device` for `n` rows without waiting; `.result()` returns them.

        `invalid` says what becomes of shots that noise has broken: "drop", "repair", or "auto",
        which drops them and repairs only where too few would be left. `shots` fixes their number;
        otherwise it is chosen, up to `max_tries`. The rows' `attrs` hold backend, job_ids, shots,
        valid_share and repaired_share. On IBM's hardware this is one priced request, which the
        same call collects again in a new process.
        """
        device = self.placed_on(device)
        request = conditions, invalid, shots, max_tries, random_state
        return SampleJob(self.model_, self.angles_for(device), n, device, *request, wait=False)

    def fine_tune(
        self,
        table: pd.DataFrame,
        device: "Device",
        *,
        rounds: int = ROUNDS,
        shots: int = SHOTS,
        random_state: RandomState = None,
    ) -> Self:
        """Return a copy with a `correction_` for the noise of `device`; `angles_` stay ideal.

        It runs `rounds` + 1 circuits of `shots` shots, priced together first, and keeps the angles
        whose own shots came closest to `table`. Those may be the ones it started from.
        """
        device, values = self.placed_on(device), self.schema_.encode(table)
        rounds, shots = whole_number("rounds", rounds), whole_number("shots", shots)
        start, rng = self.angles_for(device), np.random.default_rng(device.seed(random_state))
        device.check_budget(self.program(), tuning_calls(rounds, shots))
        if not device.is_simulator:
            Outlook.of(self.model_, device, start).warn()
        tuned, model = deepcopy(self), self.model_
        tuned.correction_ = tune(model, start, values, device, rounds=rounds, shots=shots, rng=rng)
        return tuned

    def score_samples(self, table: pd.DataFrame) -> np.ndarray:
        """Return the natural log of the probability of each row's bins and labels."""
        engine, schema = self.model_.engine, self.schema_
        raw = schema.read(split_columns(table, schema.visible))
        values, unknown = schema.encode_raw(raw)
        logs = engine.log_probabilities(self.angles_, values)
        for rows in (*unknown.values(), schema.breaks_a_rule(raw)):
            logs[rows] = -np.inf
        return logs - np.log(engine.condition(self.angles_, schema.row_evidence()).bound)

    def score(self, table: pd.DataFrame, y: None = None) -> float:
        """Return the mean of `score_samples`."""
        return float(self.score_samples(table).mean())

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """Return the rows as Booleans (rows, qubits), qubit 0 first as in the paper."""
        check_is_fitted(self)
        return self.ansatz_.to_bits(self.schema_.encode(table))

    def decode(
        self,
        shots: Any,
        *,
        invalid: str = "auto",
        device: "Device | None" = None,
        random_state: RandomState = None,
    ) -> pd.DataFrame:
        """Return a row for each shot; `attrs["valid_share"]` is the share that stood for one.

        `shots` is Qiskit's counts, bitstrings or `BitArray`, or bits as `encode` returns them.
        `invalid` is as for `submit`. A `device` only lends its readout errors to repairs.
        """
        check_is_fitted(self)
        rng = np.random.default_rng(random_state)
        bits = read_shots(shots, self.ansatz_.num_qubits, rng)
        values, valid = self._valid_values(bits, invalid, device, rng)
        repaired = len(values) - int(valid.sum())
        if invalid == "auto" and not valid.all():
            warnings.warn(
                f"{np.count_nonzero(~valid)} of {len(valid)} shots stand for no row, as noise "
                "broke a one-hot register or a row index is unused. They were "
                f"{'repaired' if repaired else 'dropped'}; invalid= chooses.",
                stacklevel=2,
            )
        rows = self.schema_.decode(values, rng)
        rows.attrs["valid_share"] = float(valid.mean()) if len(valid) else 1.0
        rows.attrs["repaired_share"] = repaired / max(len(values), 1)
        return rows

    def circuit(self, *, bound: bool = True, measure: bool = True) -> "QuantumCircuit":
        """Return the Qiskit circuit; with `bound=False` it keeps a Parameter for each angle."""
        check_is_fitted(self)
        return self.ansatz_.circuit(self.angles_ if bound else None, measure=measure)

    def program(self) -> "Program":
        """Return what a `Device` runs."""
        return self.model_.program()

    def placed_on(self, device: "Device") -> "Device":
        """Return `device`, pinned to the layout of this model's correction if it has one for it."""
        check_is_fitted(self)
        check_device(device)
        if not self.ansatz_.num_qubits:
            raise ValueError("No column varies, so there is no circuit. Sample without a device.")
        fix = self.correction_
        if fix is None or not fix.is_for(device) or "layout" in device.settings:
            return device
        return _pinned(device, fix.layout)

    def angles_for(self, device: "Device | None") -> np.ndarray:
        """Return the corrected angles on their own backend and layout, and else the ideal ones."""
        check_is_fitted(self)
        if (fix := self.correction_) is None or device is None:
            return self.angles_
        if fix.is_for(device) and device.layout(self.program()) == fix.layout:
            return fix.angles
        if device.target is not None:
            warnings.warn(
                f"This model has a {repr(fix)[1:-1].lower()}, so {device!r} gets the ideal "
                "angles. Use model.placed_on(device) for that layout, or fine_tune on this device.",
                stacklevel=2,
            )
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
        copy._adopt(Model(self.schema_, self.ansatz_, angles, history))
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
        model.__dict__.update(state["fitted"], history_=pd.DataFrame(state["fitted"]["history_"]))
        return model

    def _valid_values(
        self, bits: np.ndarray, invalid: str, device: "Device | None", rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        misread = None if device is None else self.placed_on(device).readout_errors(self.program())
        circuit = self.schema_, self.ansatz_, self.angles_
        return valid_values(*circuit, bits, invalid=invalid, misread=misread, random_state=rng)

    def _adopt(self, model: Model) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.schema_, self.ansatz_ = model.schema, model.ansatz
        self.angles_ = model.ansatz.check_angles(model.angles).copy()
        self.history_, self.stop_reason_ = model.history, model.stop_reason


def model_of(init: Synthesizer) -> Model:
    """Return the model that `fit(table, init=...)` starts from."""
    if not isinstance(init, Synthesizer):
        raise TypeError(f"init must be a fitted TabularQGAN or QuantumSynthesizer; got {init!r}.")
    return init.model_


@lru_cache(maxsize=8)
def _pinned(device: "Device", layout: tuple[int, ...]) -> "Device":
    """One copy for all calls, as a device keeps the distributions that it has simulated."""
    return device.replace(layout=layout)
