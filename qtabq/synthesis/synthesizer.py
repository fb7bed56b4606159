"""QuantumSynthesizer: a circuit fitted to a table by likelihood."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from numpy.typing import ArrayLike

from qtabq.ansatz import Ansatz
from qtabq.arguments import RandomState
from qtabq.privacy.settings import checked_settings
from qtabq.synthesis.base import Synthesizer, model_of
from qtabq.synthesis.fitting import TableSettings, fit_model, ignored_at_width, ignored_settings
from qtabq.table import ColumnSpec, Rule
from qtabq.table.frames import TableLike
from qtabq.table.specs import SubjectSpec, subject_names
from qtabq.training.bounds import Bounds
from qtabq.training.fitting import CircuitSettings
from qtabq.training.likelihood import STEPS

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

    from qtabq.hardware import DeviceLike


class QuantumSynthesizer(Synthesizer):
    """Learn any table as the measurement distribution of one circuit.

    Parameters
    ----------
    ansatz : {"grown", "layered"}, QuantumCircuit or Ansatz, default "grown"
        "grown" builds the circuit from the data, and suits a table of any width. "layered" is the
        circuit of the TabularQGAN paper. Your own may be any parameterised `QuantumCircuit`, such
        as ``efficient_su2(6)``: the table is fitted to its width, and `angles_` follow its
        `parameters`. Past 2^24 outcomes these are *wide*, and must have little entanglement.
    columns : dict, optional
        `Numeric`, `Categorical` or `Identifier` for each column whose inferred type is wrong.
    rules : list of Ordering, Sum, Formula, OnlyIf, FixedBy or Unique, optional
        Relations that every synthetic row obeys.
    target : column name, optional
        The column whose relations matter most. It is linked to more of the other columns, and its
        weak associations are kept whole. Only a grown or a wide circuit uses it.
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
        With `epsilon` and `subject`, the most rows that one subject counts for. The noise grows
        with it, and the model gives larger subjects their weight back. By default it is bought.
    detect_rules : bool, default True
        Find the orderings, formulas, lookups, skip patterns and keys that hold in nearly every row.
        Only a grown or a wide circuit uses them.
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
        How many times L-BFGS starts from random angles, unless the circuit is grown or wide.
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
        For a wide circuit it is that of the held-out rows.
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
            evidence for a rotation still count subjects. With `epsilon`, a cap on them is bought.
        init : Synthesizer, optional
            Keep this fitted model's encoding and circuit, and refit its angles.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If `init` comes with `epsilon`.

        Warns
        -----
        SmallBudgetWarning
            If `epsilon` is too small for the table.
        IgnoredSettingWarning
            If a setting was changed that this circuit ignores, such as `depth` for a grown one.
        """
        start = model_of(init)
        self._forget()
        reading = TableSettings(
            columns=self.columns,
            rules=self.rules,
            target=self.target,
            subject=self.subject,
            private=self.private,
            detect_rules=self.detect_rules,
        )
        circuit = CircuitSettings(
            ansatz=self.ansatz,
            depth=self.depth,
            wiring=self.wiring,
            encoding=self.encoding,
            restarts=self.restarts,
            steps=self.steps,
            bounds=Bounds(self.max_qubits, self.max_two_qubit_gates),
            progress=self.progress,
        )
        subject = subject_names(self.subject)
        privacy = checked_settings(self.epsilon, self.delta, subject, self.max_subject_rows)
        ignored = ignored_settings(circuit.kind, init=start is not None)
        if privacy is not None:
            ignored |= dict.fromkeys(("private", "detect_rules"), "epsilon decides what is kept")
        self._warn_if_changed(ignored, init)
        model, report = fit_model(
            table,
            reading,
            circuit,
            privacy=privacy,
            optimize_for=self.optimize_for,
            sample_weight=sample_weight,
            init=start,
            random_state=self.random_state,
        )
        if start is None and circuit.kind != "grown" and privacy is None:  # target steers a budget
            ignored = ignored_at_width(model.ansatz)
            if self.restarts == 1:  # which is what a wide circuit has
                ignored.pop("restarts", None)
            if circuit.kind == "layered" and model.correction is not None:
                ignored["wiring"] = "optimize_for chooses the wiring"
            self._warn_if_changed(ignored)
        return self._hold(model_=model, privacy_=report)
