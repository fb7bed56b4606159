"""SequenceSynthesizer: subjects with their whole histories."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from qtabq.arguments import RandomState, boolean, random_generator, whole_number
from qtabq.privacy import PrivacyReport
from qtabq.privacy.settings import checked_settings
from qtabq.sequences.subjects import SequenceModel, fit_sequences
from qtabq.synthesis.estimator import StoredEstimator
from qtabq.synthesis.fitting import warn_of_omissions
from qtabq.table import ColumnSpec, Rule, Schema
from qtabq.table.frames import TableLike, as_frame, split_columns
from qtabq.table.specs import checked_specs, subject_names
from qtabq.training.bounds import Bounds

if TYPE_CHECKING:
    from qtabq.hardware import DeviceLike


class SequenceSynthesizer(StoredEstimator):
    """Learn a table with several rows for each subject, and sample new subjects with histories.

    Three circuits are grown: for a subject's traits and number of rows, for its first row, and for
    each later row given a summary of the earlier ones.

    Parameters
    ----------
    subject : column name or list of names
        The columns that tell whose row it is. New subjects get placeholders.
    time : column name, optional
        The numbers, dates or ordered labels that order a subject's rows. Without it they are taken
        as they stand.
    columns : dict, optional
        `Numeric`, `Categorical` or `Identifier` for each column whose inferred type is wrong.
    rules : list of rules, optional
        Relations that every synthetic row obeys, as for `QuantumSynthesizer`. Only an `Ordering`
        may join a trait or the time to another column.
    private : bool, default True
        Replace identifiers, and keep no label or number that only a few subjects have.
    epsilon : float, optional
        Make the model differentially private, for adding or removing one subject. It needs the
        extra "privacy".
    delta : float, optional
        The guarantee's other parameter, as for `QuantumSynthesizer`.
    detect_rules : bool, default True
        Find what holds in every row and every history, such as sums, counters and final states.
    max_qubits, max_two_qubit_gates : int, optional
        Bounds on each circuit. What a circuit is given takes no qubit and no gate.
    progress : bool, default True
        Show a progress bar once training has lasted two seconds.
    random_state : int or numpy.random.Generator, optional
        Makes the fit repeatable, unless `epsilon` is set: it never seeds the privacy noise.

    Attributes
    ----------
    model_ : SequenceModel
        The three circuits, with their encodings.
    roles_ : pandas.DataFrame
        Each column's role (key, time, trait or varying), its kind, how later rows store it, and
        what it obeys. Print it to check what was inferred.
    schema_ : Schema
        The columns' types, and the rules within a row.
    n_subjects_ : int
        The subjects of the training table. With `epsilon`, a noisy count.
    privacy_ : PrivacyReport or None
        With `epsilon`, the guarantee and what was spent on what.

    Examples
    --------
    >>> visits = pd.DataFrame({"patient": np.arange(90) // 3, "week": [0, 2, 4] * 30})
    >>> visits["dose"] = 5 * visits["week"] + 10
    >>> model = SequenceSynthesizer(subject="patient", time="week", random_state=0).fit(visits)
    >>> model.sample(1)
       patient  week  dose
    0      100     0    10
    1      100     2    20
    2      100     4    30
    """

    model_: SequenceModel
    n_subjects_: int
    privacy_: PrivacyReport | None

    def __init__(
        self,
        *,
        subject: Hashable | Sequence[Hashable],
        time: Hashable = None,
        columns: Mapping[Hashable, ColumnSpec] | None = None,
        rules: Sequence[Rule] | None = None,
        private: bool = True,
        epsilon: float | None = None,
        delta: float | None = None,
        detect_rules: bool = True,
        max_qubits: int | None = None,
        max_two_qubit_gates: int | None = None,
        progress: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.subject = subject
        self.time = time
        self.columns = columns
        self.rules = rules
        self.private = private
        self.epsilon = epsilon
        self.delta = delta
        self.detect_rules = detect_rules
        self.max_qubits = max_qubits
        self.max_two_qubit_gates = max_two_qubit_gates
        self.progress = progress
        self.random_state = random_state

    def fit(self, table: TableLike, y: None = None) -> Self:
        """Learn a table's subjects and their histories.

        Parameters
        ----------
        table : DataFrame
            The real rows, in any order if there is a `time`.
        y : None
            Ignored; scikit-learn's pipelines pass it.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a row lacks its subject or time, or no subject has several rows.
        """
        self._forget()
        table, keys, specs = (
            as_frame(table, infer=self.epsilon is None),
            self._keys(),
            checked_specs(self.columns, self.rules),
        )
        timed = [] if self.time is None else [self.time]
        # The names are checked on a blank row, as `epsilon` allows no look at the real ones.
        index = pd.MultiIndex.from_tuples([(0,) * table.index.nlevels], names=table.index.names)
        split_columns(pd.DataFrame(0, index, table.columns), [*keys, *timed, *specs])
        options = {name: boolean(name, getattr(self, name)) for name in ("private", "detect_rules")}
        bounds, progress = (
            Bounds(self.max_qubits, self.max_two_qubit_gates),
            boolean("progress", self.progress),
        )
        privacy = checked_settings(
            self.epsilon, self.delta, keys, None if self.epsilon is None else 1
        )
        rng, report = random_generator(self.random_state), None
        # The linear algebra here is many tiny problems, which threads only slow down.
        with threadpool_limits(1, "blas"):
            if privacy is not None:
                from qtabq.sequences.private import stand_in_histories  # OpenDP is an extra

                self._warn_if_changed({"private": "epsilon decides what is kept"})
                # From here on, `table` holds no real row.
                table, specs, report = stand_in_histories(
                    table, privacy, self.time, specs, self.rules or (), rng, progress
                )
                options |= {"private": False, "check_rules": False}
            model = fit_sequences(
                table,
                keys,
                self.time,
                rng,
                columns=specs,
                rules=self.rules,
                bounds=bounds,
                progress=progress,
                on_draft=partial(warn_of_omissions, subject=keys, needs_subjects=True),
                **options,
            )
        count = model.subjects.n_rows if report is None else report.rows
        return self._hold(model_=model, n_subjects_=count, privacy_=report)

    @property
    def schema_(self) -> Schema:
        return self.model_.schema

    @property
    def roles_(self) -> pd.DataFrame:
        return self.model_.roles()

    def sample(
        self,
        n: int | None = None,
        *,
        conditions: Any = None,
        max_tries: int | None = None,
        device: "DeviceLike | None" = None,
        shots: int | None = None,
        allow_noisy: bool = False,
        random_state: RandomState = None,
    ) -> pd.DataFrame:
        """Return the rows of new subjects, with the training table's columns and dtypes.

        Parameters
        ----------
        n : int, optional
            How many subjects. By default, as many as the training table had.
        conditions : dict or DataFrame, optional
            Conditions on traits, as for `QuantumSynthesizer.sample`. A DataFrame gets a subject
            for each of its rows.
        max_tries : int, optional
            The most subjects to draw where conditions are met by rejection. On a device, the most
            shots for that: by default 10 a subject plus 1,000.
        device : Device or str, optional
            Take every row from its shots: one request for the subjects, and one for each step of
            all their histories. The most that this can cost is priced before anything is sent.
        shots : int, optional
            The shots for each row, of which the first valid one is kept. By default 8, or 1 where
            every shot is valid.
        allow_noisy : bool, default False
            Spend QPU time even if noise is predicted to drown a subject's past.
        random_state : int or numpy.random.Generator, optional
            Makes the rows repeatable.

        Returns
        -------
        pandas.DataFrame
            One subject after another, each in order of time. From a device, its `attrs` hold
            backend, job_ids, shots, and the repaired_share of rows that had no valid shot.

        Raises
        ------
        BudgetError
            If the requests could pass the device's budget.
        NoisyCircuitError
            If a circuit is not worth sending and `allow_noisy` is false.
        """
        check_is_fitted(self)
        if n is None and not hasattr(conditions, "columns"):
            n = self.n_subjects_
        n = None if n is None else whole_number("n", n, least=0)
        if device is None or n == 0:
            if device is None and shots is not None:
                raise ValueError("shots= needs a device. Without one, rows are exact.")
            return self.model_.sample(n, conditions, max_tries, random_generator(random_state))
        return self.model_.sample_on(
            device,
            n,
            conditions,
            max_tries,
            shots,
            boolean("allow_noisy", allow_noisy),
            random_state,
        )

    def estimate_seconds(
        self,
        n: int,
        device: "DeviceLike",
        *,
        max_tries: int | None = None,
        shots: int | None = None,
    ) -> float:
        """Return the most QPU seconds that `sample` can take, which it checks against the budget.

        Parameters
        ----------
        n, device, max_tries, shots
            As for `sample`.

        Returns
        -------
        float
            The price if every subject gets the longest history.
        """
        from qtabq.hardware import check_device

        check_is_fitted(self)
        device = check_device(device)
        plan = self.model_.plan(device, whole_number("n", n), max_tries, shots)
        return sum(device.estimate_seconds(*calls) for calls in plan)

    def extend(self, beginnings: TableLike, *, random_state: RandomState = None) -> pd.DataFrame:
        """Continue histories that have begun.

        Parameters
        ----------
        beginnings : DataFrame
            The first rows of some subjects, with the training table's columns.
        random_state : int or numpy.random.Generator, optional
            Makes the rows repeatable.

        Returns
        -------
        pandas.DataFrame
            The given rows unchanged, each subject's followed by its new ones. A history may also
            end where it is. Its length is drawn by importance sampling, and so is approximate.
        """
        check_is_fitted(self)
        return self.model_.extend(as_frame(beginnings), random_generator(random_state))

    def score_samples(self, table: TableLike) -> np.ndarray:
        """Return the natural log of the probability of each row's bins, given its subject's past.

        Parameters
        ----------
        table : DataFrame
            Whole histories, with the training table's columns.

        Returns
        -------
        numpy.ndarray of shape (rows,)
            A subject's first row also counts its traits and length.
        """
        check_is_fitted(self)
        return self.model_.score_samples(as_frame(table))

    def _keys(self) -> list[Hashable]:
        keys = subject_names(self.subject)
        if not keys or not isinstance(self.time, Hashable) or self.time in keys:
            raise ValueError(
                "subject must name the columns that tell whose row it is, and time one other "
                f"column or None; got subject={self.subject!r} and time={self.time!r}."
            )
        return keys
