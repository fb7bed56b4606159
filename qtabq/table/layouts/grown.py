"""The layout for grown circuits: a register per column, coded as a tree of yes-or-no splits."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from qtabq.ansatz import Register
from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.draft import Draft
from qtabq.table.layouts.codes import Traits, code_labels, number_tree, shortest
from qtabq.table.layouts.paper import bit_labels, cut_evenly, one_hot_register
from qtabq.table.rules.computed import Lookup
from qtabq.table.schema import Field, Schema
from qtabq.table.specs import Numeric
from qtabq.table.thresholds import MIN_SUBJECTS, Population

MAX_ONE_HOT = 16  # past this, a qubit for each label costs more than it helps
MAX_LABEL_BITS = 10
_FEWEST_BITS = 5  # coarser bins take more than a hundredth off every correlation
_MOST_BITS = 8  # finer bins are not told apart from these, and each bit doubles the rotations
_SUBJECTS_PER_BIN = 16  # as the bits are chosen; fewer leave a split nothing to learn from
# Each bin's share is fitted to the training rows, and so favours them a little. A bin therefore
# holds as many subjects as the table has columns, but no fewer than this.
_LEAST_SUBJECTS_PER_BIN = 8
_BIG_SPIKE = 0.25  # such a value uses up a bit by itself


def grown_layout(draft: Draft, max_qubits: int | None = None, widest: int | None = None) -> Schema:
    """Place the columns, each on at most `widest` qubits unless its bits were stated.

    Past `max_qubits`, the widest registers are made smaller first.
    """
    sizes = {name: _wanted_qubits(column, draft) for name, column in draft.columns.items()}
    sizes = {n: s if draft.spec(n).bits else min(s, widest or s) for n, s in sizes.items()}
    traits = Traits(draft)
    coded = {name: _code(draft.columns[name], draft, traits, size) for name, size in sizes.items()}
    sizes = {name: register.size for name, (_, register, _) in coded.items() if register}
    while max_qubits is not None and sum(sizes.values()) > max_qubits:
        free = [name for name in sizes if sizes[name] > 1 and draft.spec(name).bits is None]
        if not free:
            raise ValueError(
                f"This table needs at least {sum(sizes.values())} qubits, but max_qubits is "
                f"{max_qubits}. Raise it, select fewer columns, or state fewer bits."
            )
        name = max(free, key=sizes.__getitem__)
        coded[name] = _code(draft.columns[name], draft, traits, sizes[name] - 1)
        sizes[name] = getattr(coded[name][1], "size", 0)
    placed = [(name, register, codes) for name, (_, register, codes) in coded.items() if register]
    return Schema(
        tuple(column for column, _, _ in coded.values()),
        draft.rules,
        tuple(register for _, register, _ in placed),
        tuple(Field(name, i, codes, r.num_states) for i, (name, r, codes) in enumerate(placed)),
        draft.level_names,
    )


def coarsened(schema: Schema, draft: Draft, needed: Sequence[int]) -> Schema:
    """Cut each register of numbers towards its `needed` qubits, unless its bins were stated."""
    widths = [register.size for register in schema.registers]
    for field in schema.fields:
        column = schema.by_name[field.name]
        if isinstance(column, NumericColumn) and draft.spec(field.name) == Numeric():
            widths[field.register] = max(needed[field.register], _FEWEST_BITS + column.has_missing)
    return narrowed(schema, widths)


def narrowed(schema: Schema, widths: Sequence[int]) -> Schema:
    """Keep the first `widths` bits of each binary register; one that is as wide stays as it is."""
    spare = [schema.registers[f.register].size - widths[f.register] for f in schema.fields]
    fields = zip(schema.fields, spare, strict=True)
    return recoded(schema, [field.codes >> bits if bits > 0 else None for field, bits in fields])


def recoded(schema: Schema, coded: Sequence[np.ndarray | None]) -> Schema:
    """Give the levels of each field these codes, if any, and merge the levels that share one."""
    columns, fields, registers = dict(schema.by_name), list(schema.fields), list(schema.registers)
    for index, (field, own) in enumerate(zip(schema.fields, coded, strict=True)):
        if own is None:
            continue
        codes, first, levels = np.unique(own, return_index=True, return_inverse=True)
        if isinstance(column := columns[field.name], NumericColumn):
            starts = column.starts[first[first < len(column.starts)]]
            columns[field.name] = replace(column, starts=starts)
        else:
            columns[field.name] = replace(column, label_levels=levels[column.label_levels])
        size = int(codes[-1]).bit_length()
        registers[field.register] = binary_register(field.name, size)
        fields[index] = replace(field, codes=codes, radix=1 << size)
    return replace(
        schema, columns=tuple(columns.values()), registers=tuple(registers), fields=tuple(fields)
    )


def binary_register(name: Hashable, size: int) -> Register:
    return Register(size, labels=tuple(bit_labels(name, size)))


def _holders(column: NumericColumn, draft: Draft) -> int:
    """Count the column's numbers, with one that a subject repeats counted once."""
    raw, owners = draft.raw[column.name], draft.owners.get(column.name, draft.subjects)
    # A given column may be empty in these rows.
    return max(int((Population(subjects=owners).first_rows(raw) & ~np.isnan(raw)).sum()), 1)


def _wanted_qubits(column: Column, draft: Draft) -> int:
    if rule := draft.derivation(column.name):
        return 0 if isinstance(rule, Lookup) else int(column.has_missing)
    if isinstance(column, NumericColumn):
        spiked = column.marginal.largest_spike >= _BIG_SPIKE
        usual = int(
            np.clip(np.log2(_holders(column, draft) / _SUBJECTS_PER_BIN), _FEWEST_BITS, _MOST_BITS)
        )
        return draft.spec(column.name).bits or usual + spiked + column.has_missing
    enough = (column.num_levels - 1).bit_length()
    if 2 < column.num_levels <= MAX_ONE_HOT and not column.ordered:
        return column.num_levels
    return min(enough + (enough > 2), MAX_LABEL_BITS) + (column.ordered and column.has_missing)


def _code(
    column: Column, draft: Draft, traits: Traits, qubits: int
) -> tuple[Column, Register | None, np.ndarray]:
    if isinstance(column, NumericColumn):
        column, codes = _code_numbers(column, draft, qubits)
    elif not qubits:
        codes = [0]
    elif 2 < column.num_levels == qubits and not column.ordered:
        # Common labels first: most rows then leave the ladder of Givens rotations early.
        column = replace(column, label_levels=np.argsort(-column.shares, kind="stable").argsort())
        return column, one_hot_register(column), np.arange(qubits)
    else:
        bits = min(qubits, (column.num_levels - 1).bit_length() + 2)
        column, codes = code_labels(column, draft.raw[column.name], traits, bits)
    short = shortest(codes)
    return (
        column,
        binary_register(column.name, size) if (size := int(short[-1]).bit_length()) else None,
        short,
    )


def _code_numbers(column: NumericColumn, draft: Draft, qubits: int) -> tuple[Column, list[int]]:
    """The first qubit says "missing", if anything is; the others halve the values."""
    spec, bits = draft.spec(column.name), qubits - column.has_missing
    if spec.binning == "uniform" or spec.bounds:
        column, codes = cut_evenly(column, draft, 1 << bits), list(range(1 << bits))
    else:
        present = _holders(column, draft)
        few_values = column.marginal.is_discrete and len(column.marginal.points) <= 1 << bits
        least = np.clip(len(draft.columns), _LEAST_SUBJECTS_PER_BIN, _SUBJECTS_PER_BIN)
        least = MIN_SUBJECTS if few_values or spec.bits else least
        tree = number_tree(column.marginal, column.scale.grid, bits, (least - 0.1) / present)
        column, codes = replace(column, starts=tree[0]), tree[1].tolist()
    return column, codes + [1 << bits] * column.has_missing
