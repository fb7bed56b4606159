"""What a synthesizer of one table can do once it is fitted, however it was trained."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from qtabq.ansatz import Ansatz, restored_ansatz, stored_ansatz
from qtabq.arguments import RandomState, boolean, random_generator, whole_number
from qtabq.engines.draws import MAX_PARTICLES, PARTICLES
from qtabq.mitigation.correction import Correction
from qtabq.mitigation.fine_tune import ROUNDS, SHOTS, tune, tuning_calls
from qtabq.mitigation.forecast import Outlook
from qtabq.mitigation.invalid_shots import check_policy
from qtabq.mitigation.readout import read_errors
from qtabq.mitigation.requests import check_static
from qtabq.model.decoding import Decoding, decode_distribution, decode_shots, read_shots
from qtabq.model.jobs import RowRequest, SampleJob
from qtabq.model.model import Model
from qtabq.model.sampling import check_size, complete_rows, impute_rows, sample_rows
from qtabq.privacy import PrivacyReport
from qtabq.storage import StrPath, write_document
from qtabq.table import Schema
from qtabq.table.frames import TableLike, as_frame, split_columns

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


_TWICE = "This model was trained to make up for the noise of {}, so {} would correct it twice."


class CircuitOnDevice(FittedCircuit):
    """The part of `Synthesizer` that works with shots."""

    def submit(
        self,
        n: int | None = None,
        *,
        device: "DeviceLike",
        conditions: Any = None,
        max_tries: int | None = None,
        invalid: str = "drop",
        restore: bool | None = None,
        readout_mitigation: bool | ArrayLike = False,
        shots: int | None = None,
        keep_shots: bool = False,
        allow_noisy: bool = False,
        random_state: RandomState = None,
    ) -> SampleJob:
        """Ask a device for rows without waiting for them.

        On IBM's hardware this is one priced request, which the same call collects again in a new
        process.

        Parameters
        ----------
        n : int, optional
            How many rows. By default, as many as the training table had.
        device : Device or str
            Where the circuit runs.
        conditions : dict, optional
            As for `sample`. They are met by rejecting shots.
        max_tries : int, optional
            The most shots to take: by default 100 a row plus 100,000.
        invalid : {"drop", "repair", "auto"}, default "drop"
            What becomes of shots that stand for no row. "repair" redraws their broken registers
            from the exact model, and "auto" does so only where too few shots would be left.
        restore : bool, optional
            Move as few cells as needed to give each column its training distribution. By default
            this is done only on the device of `optimize_for`.
        readout_mitigation : bool or array-like, default False
            Undo readout errors in the shots. True measures them in the same request, with a fifth
            of its shots. Or give them as for `decode`, and no shot goes to calibration.
        shots : int, optional
            Take so many shots, calibration included. By default enough for `n` rows are planned.
        keep_shots : bool, default False
            Keep every shot as a bitstring in ``attrs["raw_shots"]``, and the position there of
            each row's shot in ``attrs["row_shots"]``.
        allow_noisy : bool, default False
            Spend QPU time even if the rows are predicted to be worse than shuffled columns.
        random_state : int or numpy.random.Generator, optional
            Seeds simulated shots and decoding. On IBM's hardware it also names the request.

        Returns
        -------
        SampleJob
            Its `result` returns the rows. Their `attrs` hold backend, job_ids, shots, any
            calibration_shots, and those that `decode` lists.

        Raises
        ------
        NoisyCircuitError
            If the circuit is not worth sending and `allow_noisy` is false.
        BudgetError
            If the request would pass the device's budget.
        """
        table_of(conditions, n, device)
        n, restore = self._row_count(n), self._restores(restore, device)
        cures = invalid, restore, self._mitigation(readout_mitigation)
        options = max_tries, *cures, shots, keep_shots, allow_noisy, random_state
        return self._job(RowRequest(n, conditions, *options), device, wait=False)

    def decode(
        self,
        shots: Any,
        *,
        n: int | None = None,
        invalid: str | None = None,
        restore: bool | None = None,
        readout_mitigation: bool | ArrayLike = False,
        device: "DeviceLike | None" = None,
        random_state: RandomState = None,
    ) -> pd.DataFrame:
        """Turn measurements of `circuit` into rows.

        Parameters
        ----------
        shots : counts, bitstrings, BitArray, bits or distribution
            Shots give a row each; bits are as `encode` returns them. A distribution is a dict of
            probabilities or quasi-probabilities, or an array with a probability for each outcome.
        n : int, optional
            The rows to draw from a distribution. By default, as many as the training table had.
        invalid : {"drop", "repair", "auto"}, optional
            As for `submit`. By default invalid shots are dropped with a warning.
        restore : bool, optional
            As for `submit`.
        readout_mitigation : bool or array-like, default False
            Undo readout errors in the shots. True takes them from the calibration of `device`. Or
            give P(read 1 | 0) and P(read 0 | 1) for each bit, or mthree's confusion matrices.
        device : Device or str, optional
            Where the shots came from. Nothing is run: its readout errors guide repairs.
        random_state : int or numpy.random.Generator, optional
            Seeds the values drawn within bins.

        Returns
        -------
        pandas.DataFrame
            Its `attrs` hold valid_share, flipped_share, repaired_share, restored_share,
            circuit_bits, decoded_bits, and the readout_errors that were undone.

        Raises
        ------
        TooFewRowsError
            If no shot is valid and `invalid` was not given.
        """
        model, rng, misread = self.model_, random_generator(random_state), None
        check_policy("drop" if invalid is None else invalid)
        mitigation = self._mitigation(readout_mitigation)
        if mitigation is not False and self.trained_under_:  # the shots are paid for, so go on
            warnings.warn(_TWICE.format(self.trained_under_, "readout mitigation"), stacklevel=2)
        if device is not None:
            misread = (placed := self.placed_on(device)).readout_errors(model.program())
            if mitigation is not False:
                check_static(placed)
        elif mitigation is True:
            raise ValueError(
                "readout_mitigation=True needs device=, for its calibration. Or give the errors "
                "themselves, such as an earlier sample's attrs['readout_errors']."
            )
        misread = mitigation if isinstance(mitigation, np.ndarray) else misread
        how = Decoding(invalid, self._restores(restore, device), misread, mitigation is not False)
        bits, chances = read_shots(shots, model.ansatz.num_qubits, rng)
        if chances is not None:
            check_size(n := self._row_count(n), model.schema)
            return decode_distribution(model, bits, chances, n, how, rng)
        if n is not None:
            raise ValueError(
                "n= is for probabilities. Shots and counts give one row for each shot."
            )
        return decode_shots(model, bits, how, rng)

    def fine_tune(
        self,
        table: TableLike | None,
        device: "DeviceLike",
        *,
        rounds: int = ROUNDS,
        shots: int = SHOTS,
        allow_noisy: bool = False,
        random_state: RandomState = None,
    ) -> Self:
        """Correct the angles for the noise that a device's shots show.

        Parameters
        ----------
        table : DataFrame, array or None
            The real rows that the shots should match. A model fitted with `epsilon` does not read
            them, and takes None.
        device : Device or str
            It runs `rounds` + 1 circuits, which are priced together first.
        rounds : int, default 2
            How often the angles are refitted and measured again.
        shots : int, default 20000
            The shots of each circuit. Only the valid ones are used.
        allow_noisy : bool, default False
            As for `submit`.
        random_state : int or numpy.random.Generator, optional
            Makes the result repeatable on a simulator.

        Returns
        -------
        Synthesizer
            A copy whose `correction_` has the angles whose own shots came closest to `table`.
            Those may be the ones it started from. `angles_` stay ideal.
        """
        model, device = self.model_, self.placed_on(device)
        rounds, shots = whole_number("rounds", rounds), whole_number("shots", shots)
        rng, restore = random_generator(device.seed(random_state)), self.restores_on(device)
        real = model.schema.encode(self._rows_to_match(table, rng))
        own = self.correction_  # another device's is replaced, which needs no warning
        start = own.angles if own and not own.mismatch(device, model.program()) else self.angles_
        allow_noisy = boolean("allow_noisy", allow_noisy)
        device.check_budget(model.program(), tuning_calls(rounds, shots))
        if not device.is_simulator:
            Outlook.of(model, device, start, restore=restore).check(allow_noisy=allow_noisy)
        tuned = deepcopy(self)
        tuned.correction_ = tune(
            model, start, real, device, rounds=rounds, shots=shots, restore=restore, rng=rng
        )
        return tuned

    def _row_count(self, n: int | None) -> int:
        if n is None and self.n_rows_ is None:
            _ = self.model_  # an unfitted model says so
            raise ValueError("This model's file does not say how long its table was. Pass n.")
        return whole_number("n", self.n_rows_ if n is None else n, least=0)

    def _restores(self, restore: bool | None, device: "DeviceLike | None") -> bool:
        return self.restores_on(device) if restore is None else boolean("restore", restore)

    def _mitigation(self, given: bool | ArrayLike) -> bool | np.ndarray:
        is_switch = isinstance(given, bool | np.bool_)
        return bool(given) if is_switch else read_errors(given, self.ansatz_.num_qubits)

    def _job(self, request: RowRequest, device: "DeviceLike", *, wait: bool) -> SampleJob:
        placed = self.placed_on(device)
        angles = self.angles_for(placed)
        if request.mitigates:
            check_ideal(self, "readout mitigation")
        if request.mitigates and not np.array_equal(angles, self.angles_):
            warnings.warn(
                "This model's correction already makes up for readout errors, so under readout "
                f"mitigation {placed.name} gets the ideal angles. The correction alone also makes "
                "up for gate errors, and usually does better.",
                stacklevel=3,
            )
            angles = self.angles_
        return SampleJob(self.model_, angles, placed, request, wait=wait)


def check_ideal(model: FittedCircuit, cure: str) -> None:
    """Refuse to take noise out of a model whose angles already make up for it."""
    if model.trained_under_:
        raise ValueError(
            f"{_TWICE.format(model.trained_under_, cure)} Sample without it, or train without a "
            "device. To do both all the same, use model.with_angles(model.angles_)."
        )


def table_of(conditions: Any, n: int | None, device: object) -> pd.DataFrame | None:
    """Return conditions that come as a table, with a row for each row to draw."""
    if not hasattr(conditions, "columns") and not isinstance(conditions, np.ndarray):
        return None
    given = as_frame(conditions)
    if device is not None:
        raise ValueError(
            "A device meets conditions by rejecting shots, so it takes a dict and not a table of "
            "them. Give each column's shares in a dict, or sample without a device."
        )
    if n is not None and n != len(given):
        raise ValueError(
            f"A table of conditions gives one row for each of its {len(given):,}; got n={n!r}. "
            "Leave n out, or repeat the table's rows."
        )
    return given


class Synthesizer(CircuitOnDevice):
    """What `QuantumSynthesizer` and `TabularQGAN` can do once they are fitted.

    Attributes
    ----------
    schema_ : Schema
        How each column is encoded.
    ansatz_ : Ansatz
        The circuit.
    angles_ : numpy.ndarray
        Its ideal angles, unless `trained_under_` is set.
    trained_under_ : str or None
        The noisy device whose shots `angles_` were trained on, and whose noise they make up for.
    n_rows_ : int or None
        The training table's length. Files from release 0.1.0 do not have it.
    history_ : pandas.DataFrame
        A row for each step of training.
    stop_reason_ : str
        Why training ended.
    correction_ : Correction or None
        Angles for one noisy device, from `fine_tune` or `optimize_for`.
    privacy_ : PrivacyReport or None
        What a fit with `epsilon` spent.
    """

    def sample(
        self,
        n: int | None = None,
        *,
        conditions: Any = None,
        max_tries: int | None = None,
        particles: int = PARTICLES,
        device: "DeviceLike | None" = None,
        invalid: str = "drop",
        restore: bool | None = None,
        readout_mitigation: bool | ArrayLike = False,
        shots: int | None = None,
        keep_shots: bool = False,
        allow_noisy: bool = False,
        random_state: RandomState = None,
    ) -> pd.DataFrame:
        """Return synthetic rows, with the training table's columns and dtypes.

        Parameters
        ----------
        n : int, optional
            How many. By default, as many as the training table had.
        conditions : dict or DataFrame, optional
            A dict maps columns to a value, None for missing, a range ``(low, high)`` with both
            ends included, a list of those, or a dict of their shares. A DataFrame gets a row out
            for each of its rows, with its own cells and index.
        max_tries : int, optional
            The most rows to draw where conditions are met by rejection: by default 50 million
            plus 100 a row. On a device, see `submit`.
        particles : int, default 128
            The work for each row whose conditions cannot be met exactly. More are more accurate.
        device : Device or str, optional
            Take the rows from its shots. Without one they come from the exact model, for free.
        invalid, restore, readout_mitigation, shots, keep_shots, allow_noisy
            These apply to a device: see `submit`.
        random_state : int or numpy.random.Generator, optional
            Makes the rows repeatable.

        Returns
        -------
        pandas.DataFrame
            Under conditions, ``attrs["approximate_share"]`` is the share of rows that are no exact
            draws from the conditional distribution.

        Raises
        ------
        ImpossibleConditionError
            If the model gives the conditions no probability.
        RareConditionError
            If rejection would need more than `max_tries`.

        Examples
        --------
        >>> from qtabq import QuantumSynthesizer
        >>> table = pd.DataFrame({"wet": [True, False] * 20, "sky": ["grey", "blue"] * 20})
        >>> model = QuantumSynthesizer(random_state=0).fit(table)
        >>> model.sample(conditions=pd.DataFrame({"wet": [True, False]}))["sky"].tolist()
        ['grey', 'blue']
        """
        given, particles = table_of(conditions, n, device), _checked(particles)
        model, n = self.model_, self._row_count(n) if given is None else len(given)
        restore, mitigation = self._restores(restore, device), self._mitigation(readout_mitigation)
        options = (
            max_tries,
            invalid,
            restore,
            mitigation,
            shots,
            keep_shots,
            allow_noisy,
            random_state,
        )
        request = RowRequest(n, conditions, *options)
        if device is not None and n:
            return self._job(request, device, wait=True).result()
        if device is None and (shots is not None or keep_shots or restore or request.mitigates):
            raise ValueError(
                "Each of shots=, keep_shots=, restore= and readout_mitigation= needs a device. "
                "Without one, rows are exact."
            )
        if given is not None:
            return complete_rows(model, given, particles, random_generator(random_state))
        return sample_rows(
            model, n, random_generator(random_state), conditions, max_tries, particles
        )

    def impute(
        self, table: TableLike, *, particles: int = PARTICLES, random_state: RandomState = None
    ) -> pd.DataFrame:
        """Fill each missing value with a draw from the model, given the rest of its row.

        Parameters
        ----------
        table : DataFrame or array
            Rows with some or all of the training table's columns. Other columns, and identifiers,
            are passed through.
        particles : int, default 128
            As for `sample`.
        random_state : int or numpy.random.Generator, optional
            Makes the draws repeatable. Use several seeds for multiple imputation.

        Returns
        -------
        pandas.DataFrame
            A copy of `table` in which only missing values have changed. Its
            ``attrs["approximate_share"]`` is the share of filled rows that are no exact draws.

        Examples
        --------
        >>> from qtabq import QuantumSynthesizer
        >>> table = pd.DataFrame({"wet": [True, False] * 20, "sky": ["grey", "blue"] * 20})
        >>> model = QuantumSynthesizer(random_state=0).fit(table)
        >>> model.impute(pd.DataFrame({"wet": [False, True], "sky": None}))["sky"].tolist()
        ['blue', 'grey']
        """
        rng = random_generator(random_state)
        return impute_rows(self.model_, as_frame(table), _checked(particles), rng)

    def score_samples(self, table: TableLike) -> np.ndarray:
        """Return the natural log of the probability of each row's bins and labels.

        Parameters
        ----------
        table : DataFrame or array
            Rows with the training table's columns. A number past either end of its column counts
            as the outermost bin.

        Returns
        -------
        numpy.ndarray of shape (rows,)
            Minus infinity for a row that breaks a rule or has a label that the model lacks.
        """
        engine, schema = self.model_.engine, self.schema_
        raw = schema.read(split_columns(table, schema.visible))
        values, unknown = schema.encode_raw(raw)
        logs = engine.log_probabilities(self.angles_, values)
        for rows in (*unknown.values(), schema.breaks_a_rule(raw)):
            logs[rows] = -np.inf
        return logs - np.log(engine.condition(self.angles_, schema.row_evidence()).bound)

    def score(self, table: TableLike, y: None = None) -> float:
        """Return the mean of `score_samples`.

        Parameters
        ----------
        table : DataFrame or array
            Rows with the training table's columns.
        y : None
            Ignored, and there for scikit-learn.

        Returns
        -------
        float
        """
        return float(self.score_samples(table).mean())


def _checked(particles: int) -> int:
    if whole_number("particles", particles) > MAX_PARTICLES:
        raise ValueError(f"particles must be at most {MAX_PARTICLES:,}; got {particles:,}.")
    return int(particles)


def model_of(init: Synthesizer) -> Model:
    """Return the model that `fit(table, init=...)` starts from."""
    if not isinstance(init, Synthesizer):
        raise TypeError(f"init must be a fitted TabularQGAN or QuantumSynthesizer; got {init!r}.")
    return init.model_
