"""From a table's draft to a `Model`, with no chip in mind: grow a circuit, or fit a given one."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qtabq.ansatz import WIRINGS, Ansatz, as_ansatz, is_own_ansatz
from qtabq.ansatz.parts import NARROW_BITS
from qtabq.arguments import boolean, one_of, whole_number
from qtabq.engines.draws import tally
from qtabq.model import Model
from qtabq.table import Draft, Schema
from qtabq.table.layouts.paper import ENCODINGS, paper_entropy
from qtabq.training.bounds import Bounds
from qtabq.training.fixed_circuits import fixed_circuit
from qtabq.training.growth.gate_budget import grow_within
from qtabq.training.likelihood import STEPS, fit_angles, random_starts
from qtabq.training.wide import column_angles, is_wide

if TYPE_CHECKING:
    from qiskit import QuantumCircuit


@dataclass(frozen=True, kw_only=True)
class CircuitSettings:
    """The settings of `QuantumSynthesizer` that shape a circuit and its training.

    All are checked, also those that `ansatz` ignores: a typo must not pass. `keep_on_interrupt` is
    false for the candidates of a search, which stops as a whole.
    """

    ansatz: "str | Ansatz | QuantumCircuit" = "grown"
    depth: int = 4
    wiring: str = "star"
    encoding: str = "boolean"
    restarts: int = 8
    steps: int = STEPS
    bounds: Bounds = field(default_factory=Bounds)
    progress: bool = False
    keep_on_interrupt: bool = True

    def __post_init__(self) -> None:
        if not is_own_ansatz(self.ansatz) and self.ansatz not in ("grown", "layered"):
            raise ValueError(
                f"ansatz must be 'grown', 'layered', a QuantumCircuit or an Ansatz; got "
                f"{self.ansatz!r}."
            )
        one_of("wiring", self.wiring, WIRINGS)
        one_of("encoding", self.encoding, ENCODINGS)
        boolean("progress", self.progress)
        for name in ("depth", "restarts", "steps"):
            whole_number(name, getattr(self, name))

    @property
    def kind(self) -> str:
        """One of "grown", "layered" and "own"."""
        return self.ansatz if isinstance(self.ansatz, str) else "own"

    def is_wide_for(self, draft: Draft) -> bool:
        """Say whether the layered circuit or the user's own would hold a table along a line."""
        if self.kind == "layered":
            return paper_entropy(draft, self.encoding) > NARROW_BITS
        return self.kind == "own" and is_wide(as_ansatz(self.ansatz))

    def circuit_for(self, draft: Draft) -> tuple[Schema, Ansatz]:
        """Lay the table out under the layered circuit or the user's own."""
        return fixed_circuit(draft, self.ansatz, self.depth, self.wiring, self.encoding)


def train(
    source: Draft | Model,
    table: pd.DataFrame,
    weights: np.ndarray | None,
    settings: CircuitSettings,
    rng: np.random.Generator,
) -> Model:
    """Fit a circuit to a draft, or refit a model's angles to `table` and its `weights`."""
    if isinstance(source, Model):
        values = source.schema.encode(table)
        settings.bounds.check(source.ansatz)
        return _fit_from(
            [source.angles], source.schema, source.ansatz, values, weights, settings, rng
        )
    if settings.kind == "grown":
        return grow_within(source, settings.bounds, rng, progress=settings.progress)
    return fit_fixed(*settings.circuit_for(source), source, settings, rng)


def fit_fixed(
    schema: Schema,
    ansatz: Ansatz,
    draft: Draft,
    settings: CircuitSettings,
    rng: np.random.Generator,
) -> Model:
    """Fit the angles of a given circuit to a draft's rows."""
    settings.bounds.check(ansatz)
    values = schema.encode_raw(draft.raw)[0]
    if is_wide(ansatz):
        starts = [column_angles(ansatz, *tally(values, draft.weights), rng, exact=True)]
    else:
        starts = random_starts(ansatz, settings.restarts, rng)
    return _fit_from(starts, schema, ansatz, values, draft.weights, settings, rng)


def _fit_from(
    starts: list[np.ndarray],
    schema: Schema,
    ansatz: Ansatz,
    values: np.ndarray,
    weights: np.ndarray | None,
    settings: CircuitSettings,
    rng: np.random.Generator,
) -> Model:
    return fit_angles(
        schema,
        ansatz,
        values,
        starts,
        settings.steps,
        weights=weights,
        rng=rng,
        progress=settings.progress,
        keep_on_interrupt=settings.keep_on_interrupt,
    )
