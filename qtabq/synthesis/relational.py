"""RelationalSynthesizer: circuits for the related tables of a database."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from qtabq.arguments import RandomState, boolean, positive_number, random_generator
from qtabq.database import Database
from qtabq.database.roles import FEWEST_ROWS, person_tables
from qtabq.notices import QtabqWarning, warn
from qtabq.privacy import PrivacyReport
from qtabq.privacy.settings import checked_settings
from qtabq.relational import DatabaseModel, DatabaseSettings, fit_database
from qtabq.relational.model import Fakes
from qtabq.synthesis.estimator import StoredEstimator
from qtabq.synthesis.fitting import ReplacedColumnsWarning
from qtabq.table import ColumnSpec, Rule
from qtabq.table.specs import checked_specs
from qtabq.training.bounds import Bounds

if TYPE_CHECKING:
    from qtabq.hardware import DeviceLike


class SmallTablesWarning(QtabqWarning):
    """Some tables have too few rows to learn without repeating them, and get placeholders."""


class RelationalSynthesizer(StoredEstimator):
    """Learn a database of related tables, and sample copies whose keys and links are all valid.

    Parameters
    ----------
    reference : list of table names, optional
        Public tables, such as countries or products, to keep as they are. They are saved with the
        model. No other table's rows are copied.
    subject : table name or list of names, optional
        The tables whose rows are people. Each is protected in all the tables that descend from
        it. By default they are those named like people, and elsewhere a row's topmost ancestor.
    columns : dict, optional
        For each table, the `columns` argument of `QuantumSynthesizer`.
    rules : dict, optional
        For each table, its `rules` argument.
    time : dict, optional
        For each child table, the column that orders a parent's rows, or None for the order in
        which they stand. By default it is the first column of times that is never empty.
    private : bool, default True
        Keep no label or number that only a few subjects have, and learn no table of under 30 rows.
    epsilon, delta : float, optional
        Make the model differentially private, for adding or removing one subject with all their
        rows. One table must own the rest, apart from those in `reference`.
    detect_rules : bool, default True
        Find the rules that hold within each table and across tables.
    max_qubits, max_two_qubit_gates : int, optional
        Bounds on each circuit.
    progress : bool, default True
        Show a progress bar once training has lasted two seconds.
    random_state : int or numpy.random.Generator, optional
        Makes the fit repeatable, unless `epsilon` is set.

    Attributes
    ----------
    tables_ : pandas.DataFrame
        For each table: what becomes of it, its owner, its time and its subjects.
    rules_ : list of str
        The rules across tables that samples obey.
    privacy_ : PrivacyReport or None
        With `epsilon`, the guarantee and what was spent on what.
    model_ : DatabaseModel
        The circuits of all tables.

    Examples
    --------
    >>> from qtabq import Database
    >>> people = pd.DataFrame({"id": range(40), "member": [True, False] * 20})
    >>> visits = pd.DataFrame({"person": [*range(0, 40, 2)] * 3, "paid": [5, 5, 8] * 20})
    >>> frames, links = {"people": people, "visits": visits}, {("visits", "person"): "people"}
    >>> real = Database(frames, keys={"people": "id"}, links=links)
    >>> copy = RelationalSynthesizer(random_state=0).fit(real).sample(scale=2)
    >>> len(copy["people"]), copy.violations().empty
    (80, True)
    """

    model_: DatabaseModel
    privacy_: PrivacyReport | None = None

    def __init__(
        self,
        *,
        reference: str | Sequence[str] | None = None,
        subject: str | Sequence[str] | None = None,
        columns: Mapping[str, Mapping[Hashable, ColumnSpec]] | None = None,
        rules: Mapping[str, Sequence[Rule]] | None = None,
        time: Mapping[str, Hashable] | None = None,
        private: bool = True,
        epsilon: float | None = None,
        delta: float | None = None,
        detect_rules: bool = True,
        max_qubits: int | None = None,
        max_two_qubit_gates: int | None = None,
        progress: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.reference = reference
        self.subject = subject
        self.columns = columns
        self.rules = rules
        self.time = time
        self.private = private
        self.epsilon = epsilon
        self.delta = delta
        self.detect_rules = detect_rules
        self.max_qubits = max_qubits
        self.max_two_qubit_gates = max_two_qubit_gates
        self.progress = progress
        self.random_state = random_state

    def fit(self, database: Database, y: None = None) -> Self:
        """Learn a database.

        Parameters
        ----------
        database : Database
            The real tables, as from `read_database`.
        y : None
            Ignored, and there for scikit-learn.

        Returns
        -------
        self

        Warns
        -----
        SmallTablesWarning
            If a table gets placeholders.
        """
        self._forget()
        settings, rng = self._settings(database), random_generator(self.random_state)
        privacy, report = checked_settings(self.epsilon, self.delta, [], None), None
        # The linear algebra here is many tiny problems, which threads only slow down.
        with threadpool_limits(1, "blas"):
            if privacy is not None:
                from qtabq.relational.private import stand_in_database  # OpenDP is an extra

                if self.rules:
                    raise ValueError("epsilon takes no rules for a database. Fit without them.")
                self._warn_if_changed(
                    dict.fromkeys(("private", "detect_rules"), "epsilon decides what is kept")
                )
                # From here on, `database` holds no real row but those of the reference tables.
                database, settings, report = stand_in_database(database, privacy, settings, rng)
            else:
                database.check_keys()
                if self.subject is None:
                    settings = replace(settings, persons=person_tables(database))
            model = fit_database(database, settings, rng)
        if report is not None:
            (root,) = model.persons
            model.tables[root] = replace(model.tables[root], size=report.rows)
        _warn_of_placeholders(model, settings)
        return self._hold(model_=model, privacy_=report)

    @property
    def tables_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return self.model_.describe()

    @property
    def rules_(self) -> list[str]:
        check_is_fitted(self)
        return list(map(str, self.model_.rules))

    def sample(
        self,
        scale: float = 1.0,
        *,
        fake: Fakes = False,
        device: "DeviceLike | None" = None,
        allow_noisy: bool = False,
        random_state: RandomState = None,
    ) -> Database:
        """Return a synthetic database, with the real one's tables, dtypes and constraints.

        Parameters
        ----------
        scale : float, default 1
            Its size against the real one. Reference tables and most placeholders keep theirs.
        fake : bool or dict, default False
            Let Faker fill the placeholders of columns that are named like names, addresses, phone
            numbers and e-mails. Or map ``(table, column)`` to Faker's method, such as "city".
        device : Device or str, optional
            Draw every circuit's rows from its shots. That takes a request for each table without
            an owner, and one for each step of the others. All are priced together first.
        allow_noisy : bool, default False
            Spend QPU time even if noise is predicted to outweigh what a circuit has learnt.
        random_state : int or numpy.random.Generator, optional
            Makes the copy repeatable.

        Returns
        -------
        Database
            From a device, its `attrs` hold backend, job_ids, shots and repaired_share.
        """
        check_is_fitted(self)
        scale = positive_number("scale", scale)
        fake = fake if isinstance(fake, Mapping) else boolean("fake", fake)
        if device is None:
            return self.model_.sample(scale, random_generator(random_state), fake=fake)
        from qtabq.relational.on_device import sample_on

        return sample_on(
            self.model_, device, scale, fake, boolean("allow_noisy", allow_noisy), random_state
        )

    def estimate_seconds(self, device: "DeviceLike", scale: float = 1.0) -> float:
        """Return the QPU seconds that `sample` should take on a device. Nothing is run.

        Parameters
        ----------
        device : Device or str
        scale : float, default 1

        Returns
        -------
        float
        """
        from qtabq.relational.on_device import Rehearsal

        check_is_fitted(self)
        return Rehearsal.of(self.model_, device, positive_number("scale", scale)).seconds

    def _settings(self, database: Database) -> DatabaseSettings:
        if not isinstance(database, Database):
            raise TypeError(
                f"fit takes a Database; got {type(database).__name__}. Use qtabq.read_database, or "
                "qtabq.Database(frames). For one table, use QuantumSynthesizer."
            )
        by_table = {
            name: _by_table(name, getattr(self, name), database)
            for name in ("columns", "rules", "time")
        }
        for table, frame in database.tables.items():
            rules, time = by_table["rules"].get(table, ()), by_table["time"].get(table)
            named = [
                *checked_specs(by_table["columns"].get(table), rules),
                *(x for rule in rules for x in rule.names),
            ]
            for name in named if time is None else (*named, time):
                if name not in frame or name in database.structure.link_columns(table):
                    raise ValueError(
                        f"Table {table!r} has no column {name!r} outside its links; it has "
                        f"{list(frame)}."
                    )
        return DatabaseSettings(
            kept=_tables("reference", self.reference, database),
            persons=_tables("subject", self.subject, database),
            **by_table,
            private=boolean("private", self.private),
            detect_rules=boolean("detect_rules", self.detect_rules),
            progress=boolean("progress", self.progress),
            bounds=Bounds(self.max_qubits, self.max_two_qubit_gates),
        )


def _tables(setting: str, given: Any, database: Database) -> list[str]:
    names = [given] if isinstance(given, str) else list(given or ())
    for name in names:
        if name not in database.tables:
            raise ValueError(f"{setting} names {name!r}, but the tables are {list(database)}.")
    return names


def _by_table(setting: str, given: Any, database: Database) -> Any:
    if not isinstance(given, Mapping | None):
        raise TypeError(
            f"{setting} must be a dict by table, as in {{'orders': ...}}; got {given!r}."
        )
    return {table: given[table] for table in _tables(setting, given, database)}  # type: ignore[index]


def _warn_of_placeholders(model: DatabaseModel, settings: DatabaseSettings) -> None:
    tables = model.tables.items()
    if small := [name for name, x in tables if x.fixed is not None and x.size and not x.kept]:
        warn(
            f"The tables {small} have under {FEWEST_ROWS} rows, or rows of only a few subjects, so "
            "they get placeholders. Name those that are public in reference= to keep them.",
            SmallTablesWarning,
        )
    replaced = [
        f"{name}.{column}"
        for name, table in tables
        for column in table.identifiers
        if column not in settings.columns.get(name, ())
    ]
    if replaced:
        warn(
            f"These columns look like identifiers or free text, and are sampled as placeholders: "
            f"{replaced}. fake=True makes names and addresses look real. If a column is "
            "neither, declare it Categorical() or Numeric() in columns=.",
            ReplacedColumnsWarning,
        )
