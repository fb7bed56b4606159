"""Layouts for a circuit that is given, and not grown.

The paper's has one binary register for numbers and Booleans, then one-hot registers.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from qtabq.ansatz import Register
from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.draft import Draft
from qtabq.table.layouts.codes import quantile_starts, uniform_starts
from qtabq.table.schema import Field, Schema
from qtabq.table.specs import Numeric

MOST_PACKED_LABELS = {"boolean": 2, "one-hot": 0, "row-index": np.inf}  # in a binary register
ENCODINGS = tuple(MOST_PACKED_LABELS)
_PAPER_BITS = 5  # the most that the paper gives a numeric column
_COMFORTABLE_STATES = 1 << 14  # a layered circuit with no more trains in seconds


def paper_layout(draft: Draft, encoding: str, binary_qubits: int | None = None) -> Schema:
    """Place the columns. Numeric ones without stated bits share `binary_qubits`, if given."""
    columns = _cut(draft, _paper_bits(draft, encoding, binary_qubits))
    registers, fields = _place([c for c in columns if c.num_levels > 1], encoding)
    return Schema(columns, draft.rules, tuple(registers), tuple(fields), draft.level_names)


def paper_entropy(draft: Draft, encoding: str, binary_qubits: int | None = None) -> float:
    """Return the binary logarithm of the rows that `paper_layout` would tell apart."""
    bits = _paper_bits(draft, encoding, binary_qubits)
    return float(sum(bits.values()) + sum(map(np.log2, _label_counts(draft))))


def _paper_bits(draft: Draft, encoding: str, binary_qubits: int | None) -> dict[Hashable, int]:
    if encoding not in ENCODINGS:
        raise ValueError(f"encoding must be one of {ENCODINGS}; got {encoding!r}.")
    labelled = _label_counts(draft)
    if binary_qubits is None:
        # With many more states than rows, most bins are empty and training chases single rows.
        states = min(_COMFORTABLE_STATES, 2 * draft.rows)
        return _share_bits(draft, np.log2(states) - sum(map(np.log2, labelled)), least=2)
    packed = [count for count in labelled if count <= MOST_PACKED_LABELS[encoding]]
    return _share_bits(draft, binary_qubits - (prod(packed) - 1).bit_length(), fill=True)


def binary_layout(draft: Draft, qubits: int) -> Schema:
    """Give each column a binary register, in the table's order, on `qubits` in all if possible."""
    room = qubits - sum((count - 1).bit_length() for count in _label_counts(draft))
    # A column that already has a bin for each value gets more only if no other can take them.
    enough = [
        n
        for n, c in draft.columns.items()
        if isinstance(c, NumericColumn) and _few_values(c, draft)
    ]
    columns = _cut(draft, _share_bits(draft, room, fill=True, enough=enough))
    registers: list[Register] = []
    fields = []
    for column in (c for c in columns if c.num_levels > 1):
        count, size = column.num_levels, (column.num_levels - 1).bit_length()
        fields.append(Field(column.name, len(registers), np.arange(count), count))
        registers.append(Register(size, labels=tuple(bit_labels(column.name, size))))
    return Schema(columns, draft.rules, tuple(registers), tuple(fields), draft.level_names)


def _label_counts(draft: Draft) -> list[int]:
    return [c.num_levels for c in draft.columns.values() if not isinstance(c, NumericColumn)]


def _share_bits(
    draft: Draft,
    room: float,
    *,
    least: int = 1,
    fill: bool = False,
    enough: Collection[Hashable] = (),
) -> dict[Hashable, int]:
    """Give the numeric columns at most `room` bits, or with `fill` exactly so many, if possible."""
    bits = {
        n: _most_bits(c, draft) for n, c in draft.columns.items() if isinstance(c, NumericColumn)
    }
    free = [name for name in bits if draft.spec(name).bits is None and not draft.derivation(name)]
    while fill and free and sum(bits.values()) < room:
        bits[min(free, key=lambda name: (name in enough, bits[name]))] += 1
    while (
        free
        and sum(bits.values()) > room
        and bits[widest := max(free, key=bits.__getitem__)] > least
    ):
        bits[widest] -= 1
    return bits


def _cut(draft: Draft, bits: Mapping[Hashable, int]) -> tuple[Column, ...]:
    return tuple(
        cut_evenly(c, draft, (1 << bits[name]) - c.has_missing)
        if isinstance(c, NumericColumn)
        else c
        for name, c in draft.columns.items()
    )


def cut_evenly(column: NumericColumn, draft: Draft, count: int) -> NumericColumn:
    """Cut a column into `count` bins: of equal width, unless its spec asks for quantiles."""
    spec, grid = draft.spec(column.name), column.scale.grid
    count = max(count, 1)
    if spec.binning == "quantile":
        return replace(column, starts=quantile_starts(column.marginal, count, grid))
    if _few_values(column, draft):
        points = column.marginal.points
        return replace(column, starts=grid.nearest(points[np.arange(count) * len(points) // count]))
    if spec.bounds:
        return replace(column, starts=uniform_starts(*spec.bounds, count, grid))
    # Bins that reached out to a sentinel would be empty. It gets its own, if one is to spare.
    points = grid.nearest(column.marginal.points)
    is_sentinel = np.isin(points, column.scale.sentinels)
    own = np.unique(points[is_sentinel])[: count // 2]
    low, high = points[~is_sentinel][[0, -1]]
    starts = np.sort([*own, *uniform_starts(low, high, count - len(own), grid)])
    return replace(column, starts=np.append(points[0], starts[1:]))


def bit_labels(name: Hashable, bits: int) -> list[str]:
    return [f"{name}[{place}]" if bits > 1 else str(name) for place in reversed(range(bits))]


def one_hot_register(column: Column) -> Register:
    assert not isinstance(column, NumericColumn)
    labels = (
        column.labels[index] for index in np.unique(column.label_levels, return_index=True)[1]
    )
    names = (f"{column.name}={'missing' if label is None else label}" for label in labels)
    return Register(column.num_levels, one_hot=True, labels=tuple(names))


def _few_values(column: NumericColumn, draft: Draft) -> bool:
    """Whether a bin for each value serves better than equal widths, which would mostly be empty."""
    marginal = column.marginal
    few = len(marginal.points) + column.has_missing <= 1 << _PAPER_BITS - 1
    return bool(few and marginal.is_discrete and draft.spec(column.name) == Numeric())


def _most_bits(column: NumericColumn, draft: Draft) -> int:
    if draft.derivation(column.name):
        return int(column.has_missing)
    low, high = column.marginal.points[[0, -1]]
    step = column.scale.grid.step
    values = 1 << _PAPER_BITS
    if high - low < step * (values - 1):
        values = round((high - low) / step) + 1
    values = len(column.marginal.points) if _few_values(column, draft) else values
    enough = min((values + column.has_missing - 1).bit_length(), _PAPER_BITS)
    return draft.spec(column.name).bits or enough


def _place(columns: list[Column], encoding: str) -> tuple[list[Register], list[Field]]:
    packed: list[Column] = [column for column in columns if isinstance(column, NumericColumn)]
    packed += [
        c for c in columns if c not in packed and c.num_levels <= MOST_PACKED_LABELS[encoding]
    ]
    registers, fields = [], []
    stride = prod(column.num_levels for column in packed)
    if packed:
        size = (stride - 1).bit_length()
        labels = [x for c in packed for x in bit_labels(c.name, (c.num_levels - 1).bit_length())]
        labels = bit_labels("row index", size) if encoding == "row-index" else labels
        registers.append(Register(size, labels=tuple(labels)))
    for column in packed:
        stride //= column.num_levels
        fields.append(
            Field(column.name, 0, np.arange(column.num_levels), column.num_levels, stride)
        )
    for column in sorted((c for c in columns if c not in packed), key=lambda c: -c.num_levels):
        count = column.num_levels
        fields.append(Field(column.name, len(registers), np.arange(count), count))
        registers.append(one_hot_register(column))
    return registers, fields
