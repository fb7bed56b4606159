"""QuantumSynthesizer: a circuit fitted to a table by likelihood."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from qtabq.ansatz import Ansatz
from qtabq.arguments import RandomState, whole_number
from qtabq.exact import engine_for
from qtabq.mitigation.chip_search import ChipSearch, grow_for_chip, most_trials
from qtabq.mitigation.layered_search import Trained, layer_for_chip
from qtabq.synthesis.base import Synthesizer
from qtabq.synthesis.jobs import check_device
from qtabq.synthesis.preparation import fixed_circuit, read_columns, starting_point
from qtabq.table import ColumnSpec, Draft, Rule, Schema
from qtabq.training.growth.gate_budget import grow_within
from qtabq.training.growth.grow import Grown
from qtabq.training.likelihood import maximise, random_angles, tally
from qtabq.training.progress import progress_bar

if TYPE_CHECKING:
    from qtabq.hardware import Device

_RESTART_SPREAD = 0.5
_SEARCH_RESTARTS = 3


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
        steps: int = 1000,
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
        if not isinstance(self.ansatz, Ansatz) and self.ansatz not in ("grown", "layered"):
            raise ValueError(
                f"ansatz must be 'grown', 'layered' or an Ansatz; got {self.ansatz!r}."
            )
        for name, least in (("max_qubits", 1), ("max_two_qubit_gates", 0)):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), least)
        device, seed = self.optimize_for, self.random_state
        if device is not None:
            check_device(device, "optimize_for")
            seed = device.seed(seed)  # so that the same lines later ask for the same jobs
        rng = np.random.default_rng(seed)
        # The linear algebra here is many tiny problems, which threads only slow down.
        with threadpool_limits(1, "blas"):
            source: Draft | Synthesizer | None = init
            if source is None:
                source = read_columns(table, self.columns, self.rules, **self._reading)
            if device is None or device.target is None:
                self._adopt(*_kept(self._train(table, source, rng, None)))
                return self
            with progress_bar(most_trials(table), "circuit", self.progress) as bar:
                search: ChipSearch[Any] = ChipSearch(table, device, rng, bar.update)
                search.loss(self._train(table, source, rng, search))
                trained, correction = search.winner()
        self._adopt(*_kept(trained))
        self.correction_ = correction
        return self

    @property
    def _reading(self) -> dict[str, bool]:
        grown = self.ansatz == "grown"
        bounds = self.max_qubits, self.max_two_qubit_gates, self.optimize_for
        return {
            "private": self.private,
            "detect_rules": self.detect_rules and grown,
            "time_parts": grown and all(bound is None for bound in bounds),
        }

    def _train(
        self,
        table: pd.DataFrame,
        draft: Draft | Synthesizer,
        rng: np.random.Generator,
        search: ChipSearch[Any] | None,
    ) -> Any:
        """Return the one circuit there is to train, or None once `search` has seen several."""
        if not isinstance(draft, Draft):
            schema, ansatz, angles = starting_point(draft)
            return self._maximise(schema, ansatz, schema.encode(table), [angles])
        if self.ansatz == "grown":
            bounds = draft, self.max_qubits, self.max_two_qubit_gates, rng
            if search:
                return grow_for_chip(search, *bounds)
            return grow_within(*bounds, progress=self.progress)
        restarts = whole_number("restarts", self.restarts)
        schema, ansatz = fixed_circuit(draft, self.ansatz, self.depth, self.wiring, self.encoding)
        if search is None or isinstance(self.ansatz, Ansatz):
            return self._restart(draft, schema, ansatz, restarts, rng)

        def train(schema: Schema, ansatz: Ansatz) -> Trained | None:
            if self._excess(ansatz):
                return None
            return self._restart(draft, schema, ansatz, min(restarts, _SEARCH_RESTARTS), rng)

        return layer_for_chip(search, draft, schema, self.encoding, self.depth, train)

    def _restart(
        self, draft: Draft, schema: Schema, ansatz: Ansatz, restarts: int, rng: np.random.Generator
    ) -> Trained:
        spreads = [0.1] + [_RESTART_SPREAD] * (restarts - 1)
        starts = [random_angles(ansatz, rng, spread) for spread in spreads]
        return self._maximise(schema, ansatz, schema.encode_raw(draft.raw)[0], starts)

    def _maximise(
        self, schema: Schema, ansatz: Ansatz, values: np.ndarray, starts: list[np.ndarray]
    ) -> Trained:
        if excess := self._excess(ansatz):
            raise ValueError(
                f"This circuit needs {excess}. Lower the depth or the bits, or use "
                "ansatz='grown', which adapts to its bounds."
            )
        engine, steps = engine_for(ansatz), whole_number("steps", self.steps)
        values, shares = tally(values)
        log: list[tuple[int, int, float]] = []
        best, reason = (-np.inf, starts[0]), "converged"

        def record(angles: np.ndarray, log_likelihood: float) -> None:
            nonlocal best
            log.append((len(log), restart, log_likelihood))
            best = max(best, (log_likelihood, angles), key=lambda found: found[0])
            bar.update()

        alone = self.optimize_for is None  # a search has its own bar, and stops as a whole
        try:
            with progress_bar(len(starts) * (steps + 1), "step", self.progress and alone) as bar:
                for restart, angles in enumerate(starts):
                    bar.update(restart * (steps + 1) - bar.n)
                    maximise(engine, angles, values, shares, steps, record)
        except KeyboardInterrupt:
            if not alone:
                raise
            reason = "interrupted"
            warnings.warn(
                "Training was interrupted. The model keeps its best angles.", stacklevel=2
            )
        history = pd.DataFrame(log, columns=["step", "restart", "log_likelihood"])
        return Trained(schema, ansatz, best[1], history, reason)

    def _excess(self, ansatz: Ansatz) -> str | None:
        """Name the bound that `ansatz` is over, if any."""
        sizes = {"max_qubits": ansatz.num_qubits}
        if self.max_two_qubit_gates is not None:
            from qtabq.circuits import two_qubit_count

            sizes["max_two_qubit_gates"] = two_qubit_count(ansatz)
        for name, size in sizes.items():
            if getattr(self, name) is not None and size > getattr(self, name):
                return f"{name}={size}; got {getattr(self, name)}"
        return None


def _kept(found: Trained | Grown) -> Trained:
    if isinstance(found, Trained):
        return found
    history = pd.DataFrame({"log_likelihood": found.log_likelihoods})
    history = history.rename_axis("step").reset_index()
    return Trained(found.schema, found.ansatz, found.angles, history, "converged")
