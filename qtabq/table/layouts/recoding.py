"""Change the binary codes of a layout that has one register for each column."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from qtabq.ansatz import Register
from qtabq.table.encoding.columns import NumericColumn
from qtabq.table.encoding.schema import Schema
from qtabq.table.layouts.paper import bit_labels


def binary_register(name: Hashable, size: int) -> Register:
    return Register(size, labels=tuple(bit_labels(name, size)))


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
