"""A fitted synthesizer, however it was trained: its rows, and the probabilities of rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qtabq.arguments import RandomState, random_generator, whole_number
from qtabq.exact.draws import MAX_PARTICLES, PARTICLES
from qtabq.model import Model
from qtabq.synthesis.on_device import CircuitOnDevice, table_of
from qtabq.synthesis.row_request import RowRequest
from qtabq.synthesis.sampling import complete_rows, impute_rows, sample_rows
from qtabq.table.checks import TableLike, as_frame, split_columns

if TYPE_CHECKING:
    from qtabq.hardware import DeviceLike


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
