"""An ansatz that factorises, as measurements and classically conditioned rotations.

Where no qubit changes after it has served as a control, each can be measured as soon as it has
been rotated, and its controls become `if`s on the readings. A run of Givens rotations becomes one
qubit that asks whether the register's 1 moves on, so every reading stands for a valid value.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import IfElseOp, Instruction
from qiskit.circuit.classical import expr

from qtabq.ansatz import Ansatz, Control
from qtabq.engines.chain.splits import find_splits

Path = tuple[tuple[int, int], ...]
"""The readings, as (stage, value), that together make one of the model's bits 1."""


class Stage(NamedTuple):
    """One qubit's rotations and its measurement.

    A reading of 1 sets the model's bit `target`. If there is a `source`, it does so only where
    that bit is 1, and clears it. Rotation `rotations[i]` acts where `conditions[i]` hold.
    """

    target: int
    source: int | None
    rotations: tuple[int, ...]
    conditions: tuple[tuple[Control, ...], ...]

    @property
    def num_tests(self) -> int:
        """The number of `if`s. The rotations without a condition come after them."""
        return sum(map(bool, self.conditions))


@dataclass(frozen=True, eq=False)
class FeedForwardPlan:
    """The stages in order. `paths` has one for each model bit, or None if the bit is always 0."""

    stages: tuple[Stage, ...]
    paths: tuple[Path | None, ...]

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(repr(("feed-forward", self.stages, self.paths)).encode()).hexdigest()

    @property
    def num_tests(self) -> int:
        return sum(stage.num_tests for stage in self.stages)

    def tested_readings(self) -> Iterator[frozenset[int]]:
        """Yield the stages whose readings each `if` looks at."""
        behind = [frozenset(stage for stage, _ in path or ()) for path in self.paths]
        for stage in self.stages:
            for condition in filter(None, stage.conditions):
                yield frozenset().union(*(behind[bit] for bit, _ in condition))

    def model_bits(self, readings: np.ndarray) -> np.ndarray:
        """Turn readings (..., stages) into the model's bits (..., qubits)."""
        by_stage = np.ascontiguousarray(np.moveaxis(readings, -1, 0))
        bits = np.zeros((len(self.paths), *by_stage.shape[1:]), dtype=bool)
        bits[list(self.first_ones)] = True
        for stage, reading in zip(self.stages, by_stage, strict=True):
            record(stage, reading, bits)
        return np.ascontiguousarray(np.moveaxis(bits, 0, -1))

    @cached_property
    def clbits(self) -> list[int]:
        """Each stage's bit in a circuit that a user gets: the order is that of the model's bits.

        So where there are as many readings as model bits, the two cannot be mistaken.
        """
        return np.argsort(np.argsort([stage.target for stage in self.stages])).tolist()

    @cached_property
    def first_ones(self) -> tuple[int, ...]:
        """The bits that are 1 before the first stage: the first of each one-hot register."""
        filled = {stage.target for stage in self.stages}
        return tuple(b for b, path in enumerate(self.paths) if path is not None and b not in filled)

    def circuit(
        self,
        angles: Sequence[Any],
        layout: Sequence[int],
        width: int,
        measure: Instruction,
        clbits: Iterable[int],
    ) -> QuantumCircuit:
        """Build the circuit of `rz` and `sx`.

        Stage i is on `layout[i % len(layout)]`, and is read into the i-th of `clbits`.
        """
        register = ClassicalRegister(len(self.stages), "meas")
        circuit = QuantumCircuit(QuantumRegister(width, "q"), register, name="feed_forward")
        readings = [register[clbit] for clbit in clbits]

        @cache
        def holds(bit: int, value: int) -> expr.Expr:
            if len(path := self.paths[bit] or ()) == 1:
                return _is(expr.lift(readings[path[0][0]]), path[0][1] == value)
            return _is(_all([_is(expr.lift(readings[s]), v) for s, v in path]), value)

        for index, stage in enumerate(self.stages):
            qubit, before = (layout[i % len(layout)] for i in (index, index - 1))
            if index and qubit != before:  # so that no qubit leaves |0> early and waits
                circuit.barrier(before, qubit)
            for rotation, condition in zip(stage.rotations, stage.conditions, strict=True):
                if condition:
                    body = _add_ry(QuantumCircuit(1), angles[rotation], 0)
                    test = _all([holds(*control) for control in condition])
                    circuit.append(IfElseOp(test, body), [qubit], copy=False)
                else:
                    _add_ry(circuit, angles[rotation], qubit)
            circuit.append(measure, [qubit], [readings[index]])
            if index + len(layout) < len(self.stages):
                circuit.reset(qubit)
        return circuit


def record(stage: Stage, reading: np.ndarray, bits: np.ndarray) -> None:
    """Apply a stage's readings to the model's `bits` (qubits, ...), packed or not."""
    if stage.source is None:
        bits[stage.target] = reading
    else:
        bits[stage.target] = reading & bits[stage.source]
        bits[stage.source] &= ~reading


@lru_cache(maxsize=8)
def feed_forward_plan(ansatz: Ansatz) -> FeedForwardPlan | None:
    """Return the plan of an ansatz, or None if its amplitudes can interfere."""
    if find_splits(ansatz) is None:
        return None
    paths: list[Path | None] = [None] * ansatz.num_qubits
    for register, span in zip(ansatz.registers, ansatz.spans, strict=True):
        paths[span[0]] = () if register.one_hot else None
    stages: list[Stage] = []
    for targets, run in groupby(enumerate(ansatz.rotations), lambda pair: pair[1].targets):
        # A control on a bit that no reading decides is always met, or never.
        conditions = {
            index: tuple((bit, value) for bit, value in rotation.controls if paths[bit])
            for index, rotation in run
            if all(paths[bit] or (paths[bit] == ()) == value for bit, value in rotation.controls)
        }
        # A qubit near |0> hardly decoheres. So the particular rotations, which are mostly small
        # corrections, go first, and the general ones last.
        order = sorted(conditions, key=lambda index: (-len(conditions[index]), -index))
        source = targets[0] if len(targets) == 2 else None
        reaching = () if source is None else paths[source] or ()
        if source is not None:
            paths[source] = (*reaching, (len(stages), 0))
        paths[targets[-1]] = (*reaching, (len(stages), 1))
        stages.append(Stage(targets[-1], source, tuple(order), tuple(conditions[i] for i in order)))
    return FeedForwardPlan(tuple(stages), tuple(paths))


def _add_ry(circuit: QuantumCircuit, angle: Any, qubit: int) -> QuantumCircuit:
    circuit.sx(qubit)
    circuit.rz(angle + math.pi, qubit)
    circuit.sx(qubit)
    circuit.rz(math.pi, qubit)
    return circuit


def _is(test: expr.Expr, value: int) -> expr.Expr:
    return test if value else expr.logic_not(test)


def _all(tests: list[expr.Expr]) -> expr.Expr:
    """Join by halves, which keeps a long condition shallow."""
    half = len(tests) // 2
    return expr.logic_and(_all(tests[:half]), _all(tests[half:])) if half else tests[0]
