"""A grown circuit that depends on columns which it does not draw.

Growth puts the given columns' registers first, and fits no rotation on them. Drawing the others is
then exact and needs no search. On a device the given registers need no qubits either: a control on
one only decides whether a rotation's angle counts, so each row of given values is a row of angles.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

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
        """Take what growth made of a draft that has `given` columns."""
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
        start, drawn = np.hstack([given, values]), self._placed(registers)
        start[:, drawn] = 0
        return self._engine.extend(self.angles, start, drawn, rng)[:, given.shape[1] :]

    def log_probabilities(
        self, given: np.ndarray, values: np.ndarray, registers: Iterable[int] | None = None
    ) -> np.ndarray:
        """Return the log-probability of each row of `values`, or of only these `registers`."""
        drawn = self._placed(range(values.shape[1]) if registers is None else registers)
        return self._engine.log_probabilities(self.angles, np.hstack([given, values]), drawn)

    @cached_property
    def folded(self) -> Ansatz:
        """The circuit on the drawn registers alone. `folded_angles` are its angles."""
        return Ansatz(self.schema.registers, self._folding[0], borrows=True)

    def folded_angles(self, given: np.ndarray) -> np.ndarray:
        """Return the angles of `folded` for each row: the sums of those whose controls hold."""
        rotations, sums, tests = self._folding
        front = Ansatz(self.given.registers, ())
        angles = np.empty((len(given), len(rotations)))
        height = max(1, _CELLS_PER_BATCH // len(self.angles))
        for start in range(0, len(given), height):
            bits = front.to_bits(given[start : start + height]).T
            failed = tests @ np.vstack([bits, ~bits]).astype(np.int8)
            angles[start : start + height] = (sums @ (failed == 0)).T
        return angles

    @cached_property
    def _folding(self) -> tuple[list[Rotation], sparse.csr_array, sparse.csr_array]:
        """The folded rotations, the angles that each adds up, and the bits that fail each angle."""
        width, count = sum(r.size for r in self.given.registers), len(self.angles)
        folded: dict[Rotation, int] = {}
        places, tests = [], []
        for index, rotation in enumerate(self.ansatz.rotations):
            targets = tuple(qubit - width for qubit in rotation.targets)
            controls = tuple((q - width, value) for q, value in rotation.controls if q >= width)
            own = Rotation(rotation.kind, targets, controls)
            places.append(folded.setdefault(own, len(folded)))
            tests += [(index, q + width * value) for q, value in rotation.controls if q < width]
        failing = np.ones(len(tests), np.int8), np.array(tests, int).reshape(-1, 2).T
        return (
            list(folded),
            sparse.csr_array((self.angles, (places, range(count))), (len(folded), count)),
            sparse.csr_array(failing, (count, 2 * width)),
        )

    def _placed(self, registers: Iterable[int]) -> list[int]:
        return [len(self.given.registers) + register for register in registers]

    @cached_property
    def _engine(self) -> ChainEngine:
        engine = engine_for(self.ansatz)
        assert isinstance(engine, ChainEngine)
        return engine
