"""What a synthesizer of one table can do once it is fitted, however it was trained."""

from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from qtabq.ansatz import Ansatz
from qtabq.arguments import RandomState, random_generator
from qtabq.engines.draws import PARTICLES
from qtabq.mitigation.correction import Correction
from qtabq.mitigation.fine_tune import ROUNDS, SHOTS
from qtabq.model import Model
from qtabq.model.jobs import SampleJob
from qtabq.privacy import PrivacyReport
from qtabq.synthesis.estimator import StoredEstimator
from qtabq.synthesis.intervals import REFITS, Statistic, bootstrap
from qtabq.synthesis.resampling import Strategy, in_form_of, labelled_table, rows_to_add
from qtabq.table import Categorical, Schema
from qtabq.table.frames import TableLike

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

    from qtabq.circuits import Program
    from qtabq.hardware import Device, DeviceLike
    from qtabq.synthesis.network import GeneratorNetwork

_PRIVACY_SETTINGS = ("epsilon", "delta", "max_subject_rows")
_ROWS_TO_MATCH = 50_000  # their own sampling error is below that of the shots that must match them


class Synthesizer(StoredEstimator):
    """What `QuantumSynthesizer` and `TabularQGAN` can do once they are fitted.

    Attributes
    ----------
    model_ : Model
        The result of the fit as one value. All the attributes below but `privacy_` are its fields.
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

    model_: Model
    privacy_: PrivacyReport | None = None

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.model_

    @property
    def schema_(self) -> Schema:
        return self._model.schema

    @property
    def ansatz_(self) -> Ansatz:
        return self._model.ansatz

    @property
    def angles_(self) -> np.ndarray:
        return self._model.angles

    @property
    def history_(self) -> pd.DataFrame:
        return self._model.history

    @property
    def stop_reason_(self) -> str:
        return self._model.stop_reason

    @property
    def correction_(self) -> Correction | None:
        return self._model.correction

    @property
    def trained_under_(self) -> str | None:
        return self._model.trained_under

    @property
    def n_rows_(self) -> int | None:
        return self._model.n_rows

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
        return self._model.sample(
            n,
            conditions=conditions,
            max_tries=max_tries,
            particles=particles,
            device=device,
            invalid=invalid,
            restore=restore,
            readout_mitigation=readout_mitigation,
            shots=shots,
            keep_shots=keep_shots,
            allow_noisy=allow_noisy,
            random_state=random_state,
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
        return self._model.impute(table, particles=particles, random_state=random_state)

    def fit_resample(
        self, X: TableLike, y: ArrayLike, *, sampling_strategy: Strategy = "auto"
    ) -> tuple[Any, Any]:
        """Learn a labelled table, and add synthetic rows to its smaller classes.

        This makes the synthesizer a step of an imbalanced-learn pipeline.

        Parameters
        ----------
        X : DataFrame or array
            The real rows, without their classes.
        y : array-like of shape (rows,)
            Each row's class. It becomes the model's last column, and the default `target`.
        sampling_strategy : str, float or dict, default "auto"
            As for imbalanced-learn's over-samplers. "auto" fills every class up to the largest, a
            float is the ratio of the smaller of two classes to the larger, and a dict gives the
            rows that each class is to have.

        Returns
        -------
        X, y
            In the types given: the real rows in their order, and then the synthetic ones.

        Examples
        --------
        >>> from qtabq import QuantumSynthesizer
        >>> X, y = np.arange(40.0)[:, None] % 7, np.arange(40) < 10
        >>> QuantumSynthesizer(random_state=0).fit_resample(X, y)[1].mean().item()
        0.5
        """
        self._forget()
        settings = self.get_params(deep=False)
        if settings.get("epsilon") is not None:
            raise ValueError(
                "fit_resample returns the real rows too, so epsilon would protect nobody. Call "
                "fit, and then sample with the classes' shares as conditions."
            )
        table = labelled_table(X, y)
        lacking = rows_to_add(table[name := table.columns[-1]], sampling_strategy)
        settings["columns"] = {name: Categorical(), **(settings["columns"] or {})}
        if settings["ansatz"] == "grown" and settings["target"] is None:
            settings["target"] = name
        fitted = type(self)(**settings).fit(table)
        if lost := [x for x in lacking if x not in fitted.schema_.by_name[name].labels]:
            raise ValueError(
                f"The class {lost[0]!r} has too few subjects to be learnt without repeating them. "
                "Leave it out of sampling_strategy, or pass private=False."
            )
        self.__dict__.update({k: v for k, v in vars(fitted).items() if k not in settings})
        rng = random_generator(settings["random_state"])
        added = [
            self.sample(n, conditions={name: [x]}, random_state=rng) for x, n in lacking.items()
        ]
        rows = pd.concat([table, *added], ignore_index=True)
        return in_form_of(X, rows.iloc[:, :-1]), in_form_of(y, rows[name])

    def intervals(
        self,
        statistic: Statistic,
        *,
        level: float = 0.95,
        refits: int = REFITS,
        random_state: RandomState = None,
    ) -> pd.DataFrame:
        """Estimate a statistic of the real table, with intervals that include the fit's errors.

        Tables are drawn from the exact model and fitted as the real one was, with `epsilon` if it
        had one. No real row is read, no budget is spent, and no device runs. A relation that the
        model lost altogether stays unseen.

        Parameters
        ----------
        statistic : callable
            Takes a DataFrame as long as the real one, and returns a number, or a Series, dict or
            list of numbers, such as a regression's coefficients.
        level : float, default 0.95
            The intended coverage.
        refits : int, default 16
            The number of fits, which sets the time. More give steadier and narrower intervals.
        random_state : int or numpy.random.Generator, optional
            Makes the result repeatable, except with `epsilon`.

        Returns
        -------
        pandas.DataFrame
            A row for each number, with its "estimate", "low" and "high".

        Examples
        --------
        >>> from qtabq import QuantumSynthesizer
        >>> model = QuantumSynthesizer().fit(pd.DataFrame({"wet": [True, False] * 200}))
        >>> found = model.intervals(lambda rows: rows.mean(), refits=5, random_state=0)
        >>> bool(found.loc["wet", "low"] < 0.5 < found.loc["wet", "high"])
        True
        """
        model, rng = self._model, random_generator(random_state)
        return bootstrap(model, type(self)(**self._settings_at_fit), statistic, level, refits, rng)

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
        return self._model.score_samples(table)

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
            Its `result` returns the rows. Their `attrs` hold shots, any calibration_shots, and
            those that `Device.provenance` and `decode` list.

        Raises
        ------
        NoisyCircuitError
            If the circuit is not worth sending and `allow_noisy` is false.
        BudgetError
            If the request would pass the device's budget.
        """
        return self._model.submit(
            n,
            device=device,
            conditions=conditions,
            max_tries=max_tries,
            invalid=invalid,
            restore=restore,
            readout_mitigation=readout_mitigation,
            shots=shots,
            keep_shots=keep_shots,
            allow_noisy=allow_noisy,
            random_state=random_state,
        )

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
            Where the shots came from. Nothing is run: its readout errors guide repairs. The
            readings of a compiled feed-forward circuit need it.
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
        return self._model.decode(
            shots,
            n=n,
            invalid=invalid,
            restore=restore,
            readout_mitigation=readout_mitigation,
            device=device,
            random_state=random_state,
        )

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
        model = self._model
        rng = random_generator(model.placed_on(device).seed(random_state))
        if self.privacy_ is not None:  # a private model reads no real row
            table = model.rows(_ROWS_TO_MATCH, rng)
        tuned = copy(self)
        tuned.model_ = model.fine_tune(
            table, device, rng, rounds=rounds, shots=shots, allow_noisy=allow_noisy
        )
        return tuned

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
        return self._model.placed_on(device)

    def angles_for(self, device: "DeviceLike | None") -> np.ndarray:
        """Return the angles that a device is given.

        Parameters
        ----------
        device : Device, str or None

        Returns
        -------
        numpy.ndarray
            The corrected angles on their own device and layout. A model from `optimize_for` is
            corrected anew if its chip has another calibration, noise or settings. Any other device
            gets the ideal angles, with a warning if it is noisy.
        """
        return self._model.angles_for(device)

    def restores_on(self, device: "DeviceLike | None") -> bool:
        """Say whether rows from a device have their columns restored by default.

        Parameters
        ----------
        device : Device, str or None

        Returns
        -------
        bool
            True only on the chip that the model was fitted for with `optimize_for`.
        """
        return self._model.restores_on(device)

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
        return self._model.encode(table)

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
        return self.ansatz_.circuit(self.angles_ if bound else None, measure=measure)

    def program(self) -> "Program":
        """Return the circuit without its angles, in the form that a `Device` runs.

        Returns
        -------
        qtabq.circuits.Program
        """
        return self._model.program()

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

        placed = None if device is None else self.placed_on(device)
        return GeneratorNetwork(self._model, placed, shots, random_state)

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
        settings = self.get_params(deep=False)
        settings = {name: x for name, x in settings.items() if name not in _PRIVACY_SETTINGS}
        return type(self)(**settings)._hold(model_=self._model.with_angles(angles))


def model_of(init: Synthesizer | None) -> Model | None:
    """Return the model that `fit(table, init=...)` starts from."""
    if not isinstance(init, Synthesizer | None):
        raise TypeError(f"init must be a fitted TabularQGAN or QuantumSynthesizer; got {init!r}.")
    return None if init is None else init._model
