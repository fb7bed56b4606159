"""A grown circuit that depends on columns which it does not draw.

Growth puts the given columns' registers first, and fits no rotation on them. Drawing the others is
then exact and needs no search. On a device the given registers need no qubits either: a control on
one only decides whether a rotation's angle counts, so each row of given values is a row of angles.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qtabq.ansatz import Ansatz, Rotation
from qtabq.engines import engine_for
from qtabq.engines.chain.engine import ChainEngine
from qtabq.model.model import Model
from qtabq.storage import storable
from qtabq.table import Schema

_CELLS_PER_BATCH = 1 << 22  # rows times rotations: 32 MB


def after_given(schema: Schema, given: Schema | None) -> tuple[Schema, int]:
    """Return one schema with the `given` registers first, and how many those are."""
    if given is None:
        return schema, 0
    if both := [name for name in given.by_name if name in schema.by_name]:
        raise ValueError(f"Column {both[0]!r} is both given and drawn. Rename one of the two.")
    count = len(given.registers)
    fields = (replace(field, register=field.register + count) for field in schema.fields)
    return replace(
        schema,
        columns=(*given.columns, *schema.columns),
        rules=(*given.rules, *schema.rules),
        registers=(*given.registers, *schema.registers),
        fields=(*given.fields, *fields),
    ), count


class _Folding(NamedTuple):
    """Rotations that differ only in their controls on given qubits merge into one of `rotations`.

    `angles[i, j]` is the angle of rotation j if it merges into i. Row j of `controls` marks the
    given qubits that rotation j needs at 0, and in its second half those that it needs at 1.
    """

    rotations: list[Rotation]
    angles: sparse.csr_array
    controls: sparse.csr_array


@storable
@dataclass(frozen=True, eq=False)
class ConditionalModel:
    """Draws the columns of `schema`, given those of `given`. `ansatz` has the registers of both.

    Its methods take the given columns as register values, (rows, registers): from
    `given.encode_raw`, or as the model that shares this encoding drew them.
    """

    given: Schema
    schema: Schema
    ansatz: Ansatz
    angles: np.ndarray

    @classmethod
    def of(cls, grown: Model, given: Schema) -> "ConditionalModel":
        """Split a model that was grown with `given` columns. This undoes `after_given`."""
        wide, count = grown.schema, len(given.registers)
        fields = wide.fields[len(given.fields) :]
        schema = replace(
            wide,
            columns=wide.columns[len(given.columns) :],
            rules=wide.rules[len(given.rules) :],
            registers=wide.registers[count:],
            fields=tuple(replace(field, register=field.register - count) for field in fields),
        )
        return cls(given, schema, grown.ansatz, grown.angles)

    def draw(self, given: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return an exact draw of the other registers for each row."""
        count = len(self.schema.registers)
        return self.redraw(given, np.zeros((len(given), count), np.int64), range(count), rng)

    def redraw(
        self,
        given: np.ndarray,
        values: np.ndarray,
        registers: Iterable[int],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return `values` with these `registers` drawn anew, given those before them."""
        start, drawn = np.hstack([given, values]), self._in_ansatz(registers)
        start[:, drawn] = 0
        return self._engine.extend(self.angles, start, drawn, rng)[:, given.shape[1] :]

    def log_probabilities(
        self, given: np.ndarray, values: np.ndarray, registers: Iterable[int] | None = None
    ) -> np.ndarray:
        """Return the log-probability of each row of `values`, or of only these `registers`."""
        drawn = self._in_ansatz(range(values.shape[1]) if registers is None else registers)
        return self._engine.log_probabilities(self.angles, np.hstack([given, values]), drawn)

    @cached_property
    def folded(self) -> Ansatz:
        """The circuit on the drawn registers alone. `folded_angles` are its angles."""
        return Ansatz(self.schema.registers, self._folding.rotations, borrows=True)

    def folded_angles(self, given: np.ndarray) -> np.ndarray:
        """Return the angles of `folded` for each row: the sums of those whose controls hold."""
        folding, given_qubits = self._folding, Ansatz(self.given.registers, ())
        angles = np.empty((len(given), len(folding.rotations)))
        batch = max(1, _CELLS_PER_BATCH // len(self.angles))
        for start in range(0, len(given), batch):
            bits = given_qubits.to_bits(given[start : start + batch]).T
            unmet = folding.controls @ np.vstack([bits, ~bits]).astype(np.int8)
            angles[start : start + batch] = (folding.angles @ (unmet == 0)).T
        return angles

    @cached_property
    def _folding(self) -> _Folding:
        width = sum(register.size for register in self.given.registers)
        folded: dict[Rotation, int] = {}
        merged_into, controls_on_given = [], []
        for index, rotation in enumerate(self.ansatz.rotations):
            targets = tuple(qubit - width for qubit in rotation.targets)
            kept = tuple((q - width, bit) for q, bit in rotation.controls if q >= width)
            merged_into.append(
                folded.setdefault(Rotation(rotation.kind, targets, kept), len(folded))
            )
            controls_on_given += [
                (index, q + width * bit) for q, bit in rotation.controls if q < width
            ]
        count, entries = len(self.angles), np.array(controls_on_given, int).reshape(-1, 2)
        return _Folding(
            list(folded),
            sparse.csr_array((self.angles, (merged_into, range(count))), (len(folded), count)),
            sparse.csr_array((np.ones(len(entries), np.int8), entries.T), (count, 2 * width)),
        )

    def _in_ansatz(self, registers: Iterable[int]) -> list[int]:
        """Renumber registers of `schema` as those of `ansatz`."""
        return [len(self.given.registers) + register for register in registers]

    @cached_property
    def _engine(self) -> ChainEngine:
        engine = engine_for(self.ansatz)
        assert isinstance(engine, ChainEngine)
        return engine
