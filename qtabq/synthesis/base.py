"""Everything that a fitted synthesizer can do, however it was trained."""

from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState, boolean, random_generator, whole_number
from qtabq.exact.draws import MAX_PARTICLES, PARTICLES
from qtabq.mitigation.fine_tune import ROUNDS, SHOTS, tune, tuning_calls
from qtabq.mitigation.invalid_shots import check_policy
from qtabq.mitigation.outlook import Outlook
from qtabq.model import Model
from qtabq.synthesis.decoding import decode_distribution, decode_shots
from qtabq.synthesis.fitted import FittedCircuit
from qtabq.synthesis.jobs import RowRequest, SampleJob
from qtabq.synthesis.sampling import check_size, complete_rows, impute_rows, sample_rows
from qtabq.synthesis.shot_formats import read_shots
from qtabq.table.checks import TableLike, as_frame, split_columns

if TYPE_CHECKING:
    from qtabq.hardware import DeviceLike


class Synthesizer(FittedCircuit):
    """What `QuantumSynthesizer` and `TabularQGAN` can do once they are fitted.

    Attributes
    ----------
    schema_ : Schema
        How each column is encoded.
    ansatz_ : Ansatz
        The circuit.
    angles_ : numpy.ndarray
        Its ideal angles.
    n_rows_ : int or None
        The training table's length. Files from release 0.1.0 do not have it.
    history_ : pandas.DataFrame
        A row for each step of training.
    stop_reason_ : str
        Why training ended.
    correction_ : Correction or None
        Angles for one noisy device, from `fine_tune` or `optimize_for`.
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
        invalid, restore, shots, keep_shots, allow_noisy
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
        given, particles = _table_of(conditions, n, device), _checked(particles)
        model, n = self.model_, self._row_count(n) if given is None else len(given)
        restore = self._restores(restore, device)
        options = max_tries, invalid, restore, shots, keep_shots, allow_noisy, random_state
        request = RowRequest(n, conditions, *options)
        if device is not None and n:
            return self._job(request, device, wait=True).result()
        if device is None and (shots is not None or keep_shots or restore):
            raise ValueError(
                "Each of shots=, keep_shots= and restore= needs a device. Without one, rows are "
                "exact."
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

    def submit(
        self,
        n: int | None = None,
        *,
        device: "DeviceLike",
        conditions: Any = None,
        max_tries: int | None = None,
        invalid: str = "drop",
        restore: bool | None = None,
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
        shots : int, optional
            Take exactly so many shots. By default enough for `n` rows are planned.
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
            Its `result` returns the rows. Their `attrs` hold backend, job_ids, shots,
            valid_share, repaired_share, restored_share, circuit_bits and decoded_bits.

        Raises
        ------
        NoisyCircuitError
            If the circuit is not worth sending and `allow_noisy` is false.
        BudgetError
            If the request would pass the device's budget.
        """
        _table_of(conditions, n, device)
        n, restore = self._row_count(n), self._restores(restore, device)
        options = max_tries, invalid, restore, shots, keep_shots, allow_noisy, random_state
        return self._job(RowRequest(n, conditions, *options), device, wait=False)

    def decode(
        self,
        shots: Any,
        *,
        n: int | None = None,
        invalid: str | None = None,
        restore: bool | None = None,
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
        device : Device or str, optional
            Where the shots came from. Nothing is run: its readout errors guide repairs.
        random_state : int or numpy.random.Generator, optional
            Seeds the values drawn within bins.

        Returns
        -------
        pandas.DataFrame
            Its `attrs` hold valid_share, repaired_share, restored_share, circuit_bits and
            decoded_bits.

        Raises
        ------
        TooFewRowsError
            If no shot is valid and `invalid` was not given.
        """
        model, rng, misread = self.model_, random_generator(random_state), None
        check_policy("drop" if invalid is None else invalid)
        restore = self._restores(restore, device)
        if device is not None:
            misread = self.placed_on(device).readout_errors(model.program())
        bits, chances = read_shots(shots, model.ansatz.num_qubits, rng)
        if chances is not None:
            check_size(n := self._row_count(n), model.schema)
            drawn = bits, chances, n
            return decode_distribution(model, *drawn, invalid, misread, rng, restore=restore)
        if n is not None:
            raise ValueError(
                "n= is for probabilities. Shots and counts give one row for each shot."
            )
        return decode_shots(model, bits, invalid, misread, rng, restore=restore)

    def fine_tune(
        self,
        table: TableLike,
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
        table : DataFrame or array
            The real rows that the shots should match.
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
        real, start = model.schema.encode(table), self.angles_for(device)
        rounds, shots = whole_number("rounds", rounds), whole_number("shots", shots)
        rng, restore = random_generator(device.seed(random_state)), self.restores_on(device)
        allow_noisy = boolean("allow_noisy", allow_noisy)
        device.check_budget(model.program(), tuning_calls(rounds, shots))
        if not device.is_simulator:
            Outlook.of(model, device, start, restore=restore).check(allow_noisy=allow_noisy)
        tuned = deepcopy(self)
        tuned.correction_ = tune(
            model, start, real, device, rounds=rounds, shots=shots, restore=restore, rng=rng
        )
        return tuned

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

    def _row_count(self, n: int | None) -> int:
        if n is None and self.n_rows_ is None:
            _ = self.model_  # an unfitted model says so
            raise ValueError("This model's file does not say how long its table was. Pass n.")
        return whole_number("n", self.n_rows_ if n is None else n, least=0)

    def _restores(self, restore: bool | None, device: "DeviceLike | None") -> bool:
        return self.restores_on(device) if restore is None else boolean("restore", restore)

    def _job(self, request: RowRequest, device: "DeviceLike", *, wait: bool) -> SampleJob:
        placed = self.placed_on(device)
        return SampleJob(self.model_, self.angles_for(placed), placed, request, wait=wait)


def _checked(particles: int) -> int:
    if whole_number("particles", particles) > MAX_PARTICLES:
        raise ValueError(f"particles must be at most {MAX_PARTICLES:,}; got {particles:,}.")
    return int(particles)


def _table_of(conditions: Any, n: int | None, device: object) -> pd.DataFrame | None:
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


def model_of(init: Synthesizer) -> Model:
    """Return the model that `fit(table, init=...)` starts from."""
    if not isinstance(init, Synthesizer):
        raise TypeError(f"init must be a fitted TabularQGAN or QuantumSynthesizer; got {init!r}.")
    return init.model_
