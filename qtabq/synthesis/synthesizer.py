"""QuantumSynthesizer: a circuit fitted to a table by likelihood."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from qtabq.ansatz import WIRINGS, Ansatz
from qtabq.arguments import RandomState, whole_number
from qtabq.mitigation.chip_search import ChipSearch, correct_for_chip, grow_for_chip, most_trials
from qtabq.mitigation.correction import Correction
from qtabq.mitigation.layered_search import layer_for_chip
from qtabq.model import Model
from qtabq.synthesis.base import Synthesizer, model_of
from qtabq.synthesis.jobs import check_device
from qtabq.synthesis.preparation import fixed_circuit, read_columns
from qtabq.table import ColumnSpec, Draft, Rule, Schema
from qtabq.table.layouts.paper import ENCODINGS
from qtabq.training.bounds import Bounds
from qtabq.training.growth.gate_budget import grow_within
from qtabq.training.likelihood import STEPS, fit_angles, random_starts
from qtabq.training.progress import progress_bar

if TYPE_CHECKING:
    from qtabq.hardware import Device

_SEARCH_RESTARTS = 3  # a search trains a dozen circuits, and only has to rank them


class QuantumSynthesizer(Synthesizer):
    """Learn any table as the measurement distribution of one circuit.

    Parameters
    ----------
    ansatz : "grown" builds the circuit from the data, at any width. "layered" is the paper's
        circuit, and an `Ansatz` is your own; both suit a few columns.
    columns : `Numeric`, `Categorical` or `Identifier` for columns whose inferred type is wrong.
    rules : `Ordering` and `Sum` rules that every row obeys.
    private : replace identifiers, and keep no label or number that only one or two rows have.
    detect_rules : find the orderings and lookups that hold in every row (grown only).
    max_qubits, max_two_qubit_gates : bounds on the circuit; gates are counted before routing.
    optimize_for : a `Device`. Its calibration decides the qubits per column, the gates (layered:
        the wiring, and up to `depth` layers), the placement and `correction_`. No shot is spent.
    depth, wiring, encoding : as for `TabularQGAN` (not grown).
    restarts, steps : L-BFGS runs from random angles, and the most steps of each (not grown).
    progress : show a bar once training has lasted two seconds.

    >>> table = pd.DataFrame({"wet": [True, False] * 20, "sky": ["grey", "blue"] * 20})
    >>> model = QuantumSynthesizer(random_state=0).fit(table)
    >>> model.sample(2, conditions={"wet": True})["sky"].tolist()
    ['grey', 'grey']
    """

    def __init__(
        self,
        *,
        ansatz: str | Ansatz = "grown",
        columns: Mapping[Hashable, ColumnSpec] | None = None,
        rules: Sequence[Rule] | None = None,
        private: bool = True,
        detect_rules: bool = True,
        max_qubits: int | None = None,
        max_two_qubit_gates: int | None = None,
        optimize_for: "Device | None" = None,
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
        self.private = private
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

    def fit(self, table: pd.DataFrame, y: None = None, *, init: Synthesizer | None = None) -> Self:
        """Learn `table`. With `init`, refit that model's angles in its encoding and circuit."""
        self._check_settings()
        device, seed = self.optimize_for, self.random_state
        if device is not None:
            check_device(device, "optimize_for")
            seed = device.seed(seed)  # so that the same lines later ask for the same jobs
        rng, correction = np.random.default_rng(seed), None
        # The linear algebra here is many tiny problems, which threads only slow down.
        with threadpool_limits(1, "blas"):
            source = self._read(table) if init is None else model_of(init)
            if device is None or device.target is None:
                model = self._train(table, source, rng)
            else:
                model, correction = self._train_for(device, table, source, rng)
        self._adopt(model)
        if correction is not None:
            self.correction_ = correction
        return self

    @property
    def _bounds(self) -> Bounds:
        return Bounds(self.max_qubits, self.max_two_qubit_gates)

    def _check_settings(self) -> None:
        """Check every setting, also those that this ansatz ignores: a typo must not pass."""
        if not isinstance(self.ansatz, Ansatz) and self.ansatz not in ("grown", "layered"):
            raise ValueError(
                f"ansatz must be 'grown', 'layered' or an Ansatz; got {self.ansatz!r}."
            )
        for name, choices in (("wiring", WIRINGS), ("encoding", ENCODINGS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}; got {getattr(self, name)!r}.")
        for name in ("depth", "restarts", "steps"):
            whole_number(name, getattr(self, name))
        _ = self._bounds

    def _read(self, table: pd.DataFrame) -> Draft:
        grown = self.ansatz == "grown"
        return read_columns(
            table,
            self.columns,
            self.rules,
            private=self.private,
            detect_rules=self.detect_rules and grown,
            time_parts=grown and self._bounds == Bounds() and self.optimize_for is None,
        )

    def _train(self, table: pd.DataFrame, source: Draft | Model, rng: np.random.Generator) -> Model:
        if isinstance(source, Model):
            values = source.schema.encode(table)
            return self._fit_angles(source.schema, source.ansatz, values, [source.angles])
        if self.ansatz == "grown":
            return grow_within(source, self._bounds, rng, progress=self.progress)
        schema, ansatz = fixed_circuit(source, self.ansatz, self.depth, self.wiring, self.encoding)
        starts = random_starts(ansatz, self.restarts, rng)
        return self._fit_angles(schema, ansatz, schema.encode_raw(source.raw)[0], starts)

    def _train_for(
        self, chip: "Device", table: pd.DataFrame, source: Draft | Model, rng: np.random.Generator
    ) -> tuple[Model, Correction]:
        with progress_bar(most_trials(table), "circuit", self.progress) as bar:
            search = ChipSearch(table, chip, rng, bar.update)
            if isinstance(source, Model) or isinstance(self.ansatz, Ansatz):
                return correct_for_chip(search, self._train(table, source, rng))
            if self.ansatz == "grown":
                return grow_for_chip(search, source, self._bounds, rng)

            def train(schema: Schema, ansatz: Ansatz) -> Model | None:
                if self._bounds.excess(ansatz):
                    return None
                starts = random_starts(ansatz, min(self.restarts, _SEARCH_RESTARTS), rng)
                return self._fit_angles(schema, ansatz, schema.encode_raw(source.raw)[0], starts)

            widest = fixed_circuit(source, "layered", self.depth, self.wiring, self.encoding)[0]
            return layer_for_chip(search, source, widest, self.encoding, self.depth, train)

    def _fit_angles(
        self, schema: Schema, ansatz: Ansatz, values: np.ndarray, starts: list[np.ndarray]
    ) -> Model:
        self._bounds.check(ansatz)
        alone = self.optimize_for is None  # a search has its own bar, and stops as a whole
        options = {"progress": self.progress and alone, "keep_on_interrupt": alone}
        return fit_angles(schema, ansatz, values, starts, self.steps, **options)
