"""QuantumSynthesizer: a circuit fitted to a table by likelihood."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from qtabq.ansatz import WIRINGS, Ansatz, is_own_ansatz
from qtabq.arguments import RandomState, boolean, one_of, random_generator, whole_number
from qtabq.mitigation.correction import Correction
from qtabq.model.model import Model
from qtabq.privacy.settings import checked_settings, refuse_other_sources
from qtabq.synthesis.base import Synthesizer, model_of
from qtabq.synthesis.fitting import fixed_circuit, read_columns
from qtabq.table import ColumnSpec, Draft, Rule, Schema
from qtabq.table.draft import checked_weights
from qtabq.table.frames import TableLike, as_frame, split_columns
from qtabq.table.layouts.paper import ENCODINGS
from qtabq.table.specs import SubjectSpec, subject_names
from qtabq.training.bounds import Bounds
from qtabq.training.chip_search import (
    ChipSearch,
    grow_for_chip,
    grow_for_feed_forward,
    layer_for_chip,
)
from qtabq.training.growth.gate_budget import grow_within
from qtabq.training.likelihood import STEPS, fit_angles, random_starts

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

    from qtabq.hardware import Device, DeviceLike

_SEARCH_RESTARTS = 3  # a search trains a dozen circuits, and only has to rank them


class QuantumSynthesizer(Synthesizer):
    """Learn any table as the measurement distribution of one circuit.

    Parameters
    ----------
    ansatz : {"grown", "layered"}, QuantumCircuit or Ansatz, default "grown"
        "grown" builds the circuit from the data, and suits a table of any width. "layered" is the
        circuit of the TabularQGAN paper. Your own may be any parameterised `QuantumCircuit`, such
        as ``efficient_su2(6)``: the table is fitted to its width, and `angles_` follow its
        `parameters`. All but the grown one suit only a few columns.
    columns : dict, optional
        `Numeric`, `Categorical` or `Identifier` for each column whose inferred type is wrong.
    rules : list of Ordering or Sum, optional
        Relations that every synthetic row obeys.
    target : column name, optional
        The column whose relations matter most. It is linked to more of the other columns, and its
        weak associations are kept whole. Only a grown circuit uses it.
    subject : column name, list of names or False, optional
        The columns that tell whose row it is, where a person has several. By default they are
        found from the table's structure. False says that every row is a subject of its own.
    private : bool, default True
        Replace identifiers, and keep no label or number that only a few subjects have.
    epsilon : float, optional
        Make the model differentially private, for adding or removing one row, or with `subject`
        one subject. Smaller is more private, and 1 is usual. It needs the extra "privacy". Subjects
        and rules are then never detected, and `private` has no effect.
    delta : float, optional
        The guarantee's other parameter. By default it is 1e-6, or the power of ten under a tenth
        of one over a noisy count of the subjects, if that is less.
    max_subject_rows : int, optional
        With `epsilon` and `subject`, the most rows of one subject that are used. By default it is
        bought from the budget, so that two thirds of the subjects keep all their rows.
    detect_rules : bool, default True
        Find the orderings, sums, transforms and lookups that hold in every row. Only a grown
        circuit uses them.
    max_qubits : int, optional
        The most qubits. A grown circuit shrinks its widest registers to fit.
    max_two_qubit_gates : int, optional
        The most two-qubit gates, counted before routing.
    optimize_for : Device or str, optional
        Choose the circuit, its qubits and `correction_` for this chip's calibration. No shot is
        spent. For the layered ansatz it chooses the wiring, and up to `depth` layers.
    depth : int, default 4
        The layers of the layered ansatz.
    wiring : {"star", "chain"}, default "star"
        How the layered ansatz joins the qubits of a one-hot register. See `Ansatz.layered`.
    encoding : {"boolean", "one-hot", "row-index"}, default "boolean"
        How labels are placed on qubits, unless the circuit is grown. See `TabularQGAN`.
    restarts : int, default 8
        How many times L-BFGS starts from random angles, unless the circuit is grown.
    steps : int, default 1000
        The most steps of each such start.
    progress : bool, default True
        Show a progress bar once training has lasted two seconds.
    random_state : int or numpy.random.Generator, optional
        Makes the fit repeatable, unless `epsilon` is set: it never seeds the privacy noise.

    Attributes
    ----------
    schema_ : Schema
        Each column's type, levels, qubits and rule. Print it to check what was inferred.
    ansatz_ : Ansatz
        The circuit's registers and rotations.
    angles_ : numpy.ndarray
        The ideal angle of each rotation.
    history_ : pandas.DataFrame
        The mean log-likelihood of a training row at each step. For a grown circuit, step 0 is
        independent columns, and each further step links one more column to those before it.
    stop_reason_ : str
        "converged", or "interrupted" if training was stopped from the keyboard.
    correction_ : Correction or None
        The layout and angles for the chip in `optimize_for`, or from `fine_tune`.
    n_rows_ : int
        The length of the training table. With `epsilon`, a noisy count of the rows used.
    privacy_ : PrivacyReport or None
        With `epsilon`, the guarantee and what was spent on what.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"wet": [True, False] * 20, "sky": ["grey", "blue"] * 20})
    >>> model = QuantumSynthesizer(random_state=0).fit(table)
    >>> model.sample(2, conditions={"wet": True})["sky"].tolist()
    ['grey', 'grey']
    """

    def __init__(
        self,
        *,
        ansatz: "str | Ansatz | QuantumCircuit" = "grown",
        columns: Mapping[Hashable, ColumnSpec] | None = None,
        rules: Sequence[Rule] | None = None,
        target: Hashable = None,
        subject: SubjectSpec = None,
        private: bool = True,
        epsilon: float | None = None,
        delta: float | None = None,
        max_subject_rows: int | None = None,
        detect_rules: bool = True,
        max_qubits: int | None = None,
        max_two_qubit_gates: int | None = None,
        optimize_for: "DeviceLike | None" = None,
        depth: int = 4,
        wiring: str = "star",
        encoding: str = "boolean",
        restarts: int = 8,
        steps: int = STEPS,
        progress: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.ansatz = ansatz
        self.columns = columns
        self.rules = rules
        self.target = target
        self.subject = subject
        self.private = private
        self.epsilon = epsilon
        self.delta = delta
        self.max_subject_rows = max_subject_rows
        self.detect_rules = detect_rules
        self.max_qubits = max_qubits
        self.max_two_qubit_gates = max_two_qubit_gates
        self.optimize_for = optimize_for
        self.depth = depth
        self.wiring = wiring
        self.encoding = encoding
        self.restarts = restarts
        self.steps = steps
        self.progress = progress
        self.random_state = random_state

    def fit(
        self,
        table: TableLike,
        y: None = None,
        *,
        sample_weight: ArrayLike | None = None,
        init: Synthesizer | None = None,
    ) -> Self:
        """Learn a table.

        Parameters
        ----------
        table : DataFrame or array
            The real rows: a pandas or Polars frame, or a NumPy array.
        y : None
            Ignored; scikit-learn's pipelines pass it.
        sample_weight : array-like of shape (rows,), optional
            Samples follow the weighted rows, as survey weights ask. Privacy thresholds and the
            evidence for a rotation still count subjects.
        init : Synthesizer, optional
            Keep this fitted model's encoding and circuit, and refit its angles.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If `sample_weight` or `init` comes with `epsilon`.

        Warns
        -----
        SmallBudgetWarning
            If `epsilon` is too small for the table.
        """
        self._check_settings()
        subject = subject_names(self.subject)
        privacy = checked_settings(self.epsilon, self.delta, subject, self.max_subject_rows)
        table, chip, seed = as_frame(table), None, self.random_state
        if privacy is not None:
            refuse_other_sources(sample_weight, init)
        elif self.target is not None:
            split_columns(table, [self.target])
        if self.optimize_for is not None:
            from qtabq.hardware import check_device

            chip = check_device(self.optimize_for, "optimize_for")
            seed = chip.seed(seed)  # so that the same lines later ask for the same jobs
        weights = None if sample_weight is None else checked_weights(sample_weight, len(table))
        rng, correction, report = random_generator(seed), None, None
        # The linear algebra here is many tiny problems, which threads only slow down.
        with threadpool_limits(1, "blas"):
            source: Draft | Model
            if privacy is None:
                source = self._read(table, weights) if init is None else model_of(init)
            else:
                from qtabq.privacy.release import release

                # From here on, `table` holds no real row.
                table, source, report = release(
                    table, privacy, self.columns, self.rules, self.target, rng, self.progress
                )
            if chip is None or chip.target is None:
                model = self._train(table, weights, source, rng)
            elif chip.feed_forward:
                model = self._train_for_feed_forward(chip, table, weights, source, rng)
            else:
                model, correction = self._train_for(chip, table, weights, source, rng)
        self._adopt(model)
        self.n_rows_ = len(table)
        if report is not None:
            self.n_rows_, self.privacy_ = report.rows, report
        if correction is not None:
            self.correction_ = correction
        return self

    @property
    def _bounds(self) -> Bounds:
        return Bounds(self.max_qubits, self.max_two_qubit_gates)

    def _check_settings(self) -> None:
        """Check every setting, also those that this ansatz ignores: a typo must not pass."""
        if not is_own_ansatz(self.ansatz) and self.ansatz not in ("grown", "layered"):
            raise ValueError(
                f"ansatz must be 'grown', 'layered', a QuantumCircuit or an Ansatz; got "
                f"{self.ansatz!r}."
            )
        one_of("wiring", self.wiring, WIRINGS)
        one_of("encoding", self.encoding, ENCODINGS)
        for name in ("private", "detect_rules", "progress"):
            boolean(name, getattr(self, name))
        for name in ("depth", "restarts", "steps"):
            whole_number(name, getattr(self, name))
        if not isinstance(self.target, Hashable):
            raise TypeError(f"target names one column; got {self.target!r}.")
        _ = self._bounds

    def _read(self, table: pd.DataFrame, weights: np.ndarray | None) -> Draft:
        grown = self.ansatz == "grown"
        draft = read_columns(
            table,
            self.columns,
            self.rules,
            private=self.private,
            detect_rules=self.detect_rules and grown,
            time_parts=grown and self._bounds == Bounds() and self.optimize_for is None,
            subject=self.subject,
            sample_weight=weights,
        )
        return replace(draft, target=self.target)

    def _train(
        self,
        table: pd.DataFrame,
        weights: np.ndarray | None,
        source: Draft | Model,
        rng: np.random.Generator,
    ) -> Model:
        if isinstance(source, Model):
            values = source.schema.encode(table)
            return self._fit_angles(source.schema, source.ansatz, values, weights, [source.angles])
        if self.ansatz == "grown":
            return grow_within(source, self._bounds, rng, progress=self.progress)
        schema, ansatz = fixed_circuit(source, self.ansatz, self.depth, self.wiring, self.encoding)
        starts = random_starts(ansatz, self.restarts, rng)
        return self._fit_angles(
            schema, ansatz, schema.encode_raw(source.raw)[0], source.weights, starts
        )

    def _train_for_feed_forward(
        self,
        chip: "Device",
        table: pd.DataFrame,
        weights: np.ndarray | None,
        source: Draft | Model,
        rng: np.random.Generator,
    ) -> Model:
        if self.ansatz == "grown" and isinstance(source, Draft):
            return grow_for_feed_forward(
                source, table, chip, self.max_qubits, rng, progress=self.progress
            )
        model = self._train(table, weights, source, rng)
        chip.compile(model.program(), model.angles)  # refuses what cannot run there
        return model

    def _train_for(
        self,
        chip: "Device",
        table: pd.DataFrame,
        weights: np.ndarray | None,
        source: Draft | Model,
        rng: np.random.Generator,
    ) -> tuple[Model, Correction]:
        search = ChipSearch(table, chip, rng, sample_weight=weights, progress=self.progress)
        if isinstance(source, Model) or is_own_ansatz(self.ansatz):
            return search.corrected(self._train(table, weights, source, rng))
        if self.ansatz == "grown":
            return grow_for_chip(search, source, self._bounds, rng)

        def train(schema: Schema, ansatz: Ansatz) -> Model | None:
            if self._bounds.excess(ansatz):
                return None
            starts = random_starts(ansatz, min(self.restarts, _SEARCH_RESTARTS), rng)
            return self._fit_angles(
                schema, ansatz, schema.encode_raw(source.raw)[0], source.weights, starts
            )

        widest = fixed_circuit(source, "layered", self.depth, self.wiring, self.encoding)[0]
        return layer_for_chip(search, source, widest, self.encoding, self.depth, train)

    def _fit_angles(
        self,
        schema: Schema,
        ansatz: Ansatz,
        values: np.ndarray,
        weights: np.ndarray | None,
        starts: list[np.ndarray],
    ) -> Model:
        self._bounds.check(ansatz)
        alone = self.optimize_for is None  # a search has its own bar, and stops as a whole
        options = {"progress": self.progress and alone, "keep_on_interrupt": alone}
        return fit_angles(schema, ansatz, values, starts, self.steps, weights=weights, **options)
