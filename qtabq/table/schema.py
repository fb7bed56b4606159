"""A table's encoding: which qubits hold each column, and the way there and back."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from qtabq.ansatz import Ansatz, Register
from qtabq.notices import warn
from qtabq.storage import added, storable
from qtabq.table.columns.calendars import Part, read_parts
from qtabq.table.columns.codecs import UNKNOWN, Column, NumericColumn
from qtabq.table.columns.words import Word, write_with_words
from qtabq.table.frames import TableLike, quoted_cell, split_columns
from qtabq.table.rules.computed import Choice, Equation, Lookup
from qtabq.table.rules.constraints import Gap, Key
from qtabq.table.rules.donors import take_from_donors
from qtabq.table.rules.raw import Raw
from qtabq.table.rules.relations import Finding, Relation, computing, findings_of, is_certain, obey

_WIDEST_CELL = 70  # characters in print; `to_frame` has the whole text

Modelled = Part | Choice | Word
"""The names of the columns that are modelled beside the table's own, and never written."""


@storable
@dataclass(frozen=True, eq=False)
class Field:
    """Where a column lives: its code is `value // stride % radix` of its register's value.

    Level i has the code `codes[i]`. They ascend, and a code between two reads as the lower.
    """

    name: Hashable
    register: int
    codes: np.ndarray
    radix: int
    stride: int = 1

    def level_of(self, value: np.ndarray) -> np.ndarray:
        by_code = self.codes.searchsorted(np.arange(self.radix), "right") - 1
        return by_code[value // self.stride % self.radix]


@storable
@dataclass(frozen=True, eq=False, repr=False)
class Schema:
    """What was inferred about each column, and which qubits hold it. Print it, or call `to_frame`.

    Attributes
    ----------
    columns : tuple
        Each column's codec, with its `name`, `kind`, `num_levels` and `has_missing`.
    rules : tuple
        The exact relations that decoding applies, in order.
    registers : tuple of Register
        The circuit's registers, in the order of their qubits.
    fields : tuple of Field
        Where in the registers each column's level is stored.
    level_names : tuple
        The names of the levels of the table's column index, as in ``DataFrame.columns.names``.

    Examples
    --------
    >>> import qtabq
    >>> table = pd.DataFrame({"size": list("smml") * 9, "gift": [True, False, False] * 12})
    >>> schema = qtabq.QuantumSynthesizer(random_state=0).fit(table).schema_
    >>> schema.to_frame()["levels"].to_dict()
    {'size': 3, 'gift': 2}
    """

    columns: tuple[Column, ...]
    rules: tuple[Relation, ...]
    registers: tuple[Register, ...]
    fields: tuple[Field, ...]
    level_names: tuple[Hashable, ...] = added((None,))

    @cached_property
    def by_name(self) -> dict[Hashable, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def visible(self) -> dict[Hashable, Column]:
        """The table's own columns, without those that are only modelled beside them."""
        return {name: c for name, c in self.by_name.items() if not isinstance(name, Modelled)}

    @cached_property
    def rule_for(self) -> dict[Hashable, Gap | Equation | Lookup]:
        """The rule that computes a column from others, for the columns that have one."""
        return {rule.target: rule for rule in self.rules if isinstance(rule, Gap)} | computing(
            self.rules
        )

    @cached_property
    def findings(self) -> list[Finding]:
        """What the rules keep true."""
        return findings_of(self.rules)

    @property
    def layout(self) -> str:
        return ",".join(map(str, self.registers))

    @property
    def identifiers(self) -> list[Hashable]:
        """The columns whose values are replaced by placeholders."""
        return [column.name for column in self.columns if column.kind == "identifier"]

    def qubits(self, name: Hashable) -> range:
        """Return the qubits that hold a column.

        Parameters
        ----------
        name : hashable
            The column's name.

        Returns
        -------
        range
            Empty if the column is constant or follows from others.
        """
        for field in self.fields:
            if field.name == name:
                register, span = self.registers[field.register], self._spans[field.register]
                if register.one_hot or self._capacities[field.register] < register.num_states:
                    return span
                stop = span.stop - (field.stride - 1).bit_length()
                return range(stop - (field.radix - 1).bit_length(), stop)
        if name not in self.by_name:
            raise KeyError(f"No column is named {name!r}; the columns are {list(self.visible)}.")
        return range(0)

    def to_frame(self) -> pd.DataFrame:
        """Describe the columns.

        Returns
        -------
        pandas.DataFrame
            A row for each column, with its kind, levels, missing, coding, qubits and rule.
        """
        coding = {
            f.name: "one-hot" if self.registers[f.register].one_hot else "binary"
            for f in self.fields
        }
        rows = [
            {
                "kind": column.kind,
                "levels": column.num_levels,
                "missing": column.has_missing,
                "coding": coding.get(column.name, ""),
                "qubits": "-".join(map(str, dict.fromkeys([*span[:1], *span[-1:]]))),
                "rule": ", ".join(str(rule) for rule in self.rules if rule.target == column.name),
            }
            for column in self.columns
            for span in [self.qubits(column.name)]
        ]
        return pd.DataFrame(
            rows,
            index=pd.Index([str(n) if isinstance(n, Modelled) else n for n in self.by_name]),
        )

    def __repr__(self) -> str:
        return self.to_frame().to_string(max_colwidth=_WIDEST_CELL)

    def _repr_html_(self) -> str:
        return self.to_frame().to_html()

    def reordered(self, order: Sequence[int]) -> "Schema":
        """Return the same encoding with its registers in `order`."""
        fields = (replace(f, register=list(order).index(f.register)) for f in self.fields)
        return replace(
            self, registers=tuple(self.registers[i] for i in order), fields=tuple(fields)
        )

    def encode(self, table: TableLike) -> np.ndarray:
        """Return the rows' register values, or say which cell the encoding has no place for."""
        cells = split_columns(table, self.visible)
        values, unknown = self.encode_raw(self.read(cells))
        for name, rows in unknown.items():
            raise ValueError(
                f"Column {name!r} holds {quoted_cell(cells[name].iloc[rows.argmax()])} in row "
                f"{cells[name].index[rows.argmax()]}, which the model did not see in training. "
                "Drop such rows, or fit on data that has them."
            )
        return values

    def read(self, cells: Mapping[Hashable, pd.Series]) -> Raw:
        """Return each column's raw values, with those that are only modelled."""
        raw = {name: column.read(cells[name]) for name, column in self.visible.items()}
        choices = {name: name.of(raw) for name in self.by_name if isinstance(name, Choice)}
        words = {
            name: name.of(cells[name.column], raw[name.column], column)
            for name, column in self.by_name.items()
            if isinstance(name, Word)
        }
        return raw | read_parts(raw, self.by_name) | choices | words

    def encode_raw(self, raw: Raw) -> tuple[np.ndarray, dict[Hashable, np.ndarray]]:
        """Return register values, and for each column with cells it cannot hold, those rows."""
        levels = {column.name: column.levels(self.modelled(column, raw)) for column in self.columns}
        values = np.zeros((len(raw[self.columns[0].name]), len(self.registers)), np.int64, "F")
        for field in self.fields:
            values[:, field.register] += field.codes[levels[field.name]] * field.stride
        return values, {name: x == UNKNOWN for name, x in levels.items() if (x == UNKNOWN).any()}

    def breaks_a_rule(self, raw: Raw) -> np.ndarray:
        """Which rows break a rule that no real row breaks, and so are impossible."""
        broken = np.zeros(len(raw[self.columns[0].name]), bool)
        for finding in self.findings:
            if is_certain(finding) and not isinstance(finding, Key):
                broken |= finding.differs(raw, self.by_name)
        return broken

    def is_row(self, values: np.ndarray) -> np.ndarray:
        """Which outcomes stand for a row: not a broken one-hot register or an unused row index."""
        return np.logical_and.reduce((values >= 0) & (values < self._capacities), axis=1)

    def row_evidence(self) -> dict[int, np.ndarray]:
        """The same test as a weight on each value of the registers that have unused ones."""
        sizes = enumerate(zip(self.registers, self._capacities, strict=True))
        return {i: np.arange(r.num_states) < used for i, (r, used) in sizes if used < r.num_states}

    def decode(self, values: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
        """Return one row for each outcome, drawing within bins."""
        return self.write(self.draw(values, rng), rng)

    def draw(self, values: np.ndarray, rng: np.random.Generator) -> Raw:
        levels = {field.name: field.level_of(values[:, field.register]) for field in self.fields}
        raw = {
            name: column.draw(
                levels[name] if name in levels else np.zeros(len(values), np.int64), rng
            )
            for name, column in self.by_name.items()
            if not isinstance(self.rule_for.get(name), Lookup)
        }
        obey(self.rules, raw, self.by_name, rng)
        take_from_donors(self.rules, raw, self.by_name, rng)
        return raw

    def write(self, raw: Raw, rng: np.random.Generator) -> pd.DataFrame:
        cells = [
            write_with_words(column, raw[name], self.by_name[Word(name)], raw[Word(name)], rng)
            if Word(name) in self.by_name
            else self._with_room(column, raw[name]).write(raw[name], rng)
            for name, column in self.visible.items()
        ]
        names = pd.Index(list(self.visible))
        if names.nlevels == len(self.level_names):
            names = names.set_names(list(self.level_names))
        return pd.DataFrame(dict(enumerate(cells)), copy=False).set_axis(names, axis=1)

    def _with_room(self, column: Column, values: np.ndarray) -> Column:
        """Widen a computed column's dtype, if clipping its values to it would break the formula."""
        rule = self.rule_for.get(column.name)
        if not isinstance(rule, Equation) or not isinstance(column, NumericColumn):
            return column
        scale = column.scale.holding(values)
        if scale.dtype != column.scale.dtype:
            warn(
                f"{rule.statement} gives values that {column.scale.dtype} cannot hold, so "
                f"{column.name!r} is written as {scale.dtype}."
            )
        return replace(column, scale=scale)

    def modelled(self, column: Column, raw: Raw) -> np.ndarray:
        """Return a column's raw values, or its offsets if a rule stores it so."""
        rule = self.rule_for.get(column.name)
        return rule.drawn(raw, self.by_name) if isinstance(rule, Gap) else raw[column.name]

    @cached_property
    def _spans(self) -> tuple[range, ...]:
        return Ansatz(self.registers, ()).spans

    @cached_property
    def _capacities(self) -> np.ndarray:
        capacities = np.ones(len(self.registers), np.int64)
        for field in self.fields:
            capacities[field.register] *= field.radix
        return capacities
