"""The layout for a wide given circuit, whose gates join neighbours on a line.

Each column has a register of its own, and its bits are those of `linked_layout`. Related columns
lie side by side, as a shallow circuit carries little past a few qubits.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qtabq.ansatz.parts import NARROW_BITS
from qtabq.table.columns.codecs import NumericColumn
from qtabq.table.draft import Draft
from qtabq.table.layouts.codes import pair_information
from qtabq.table.layouts.grown import recoded
from qtabq.table.layouts.linked import linked_layout
from qtabq.table.layouts.paper import (
    MOST_PACKED_LABELS,
    one_hot_register,
    paper_entropy,
    paper_layout,
)
from qtabq.table.schema import Schema

_MOST_BITS = 10  # of a column
_USUAL_BITS = 2  # of a number; a third lies between neighbours, and costs more than it tells
_TELLING_BITS = 3  # of a column; later ones part rare values, which a line learns badly
_MOST_ROWS = 10_000  # enough to rank links of a thousandth of a nat
_MOST_ONE_HOT = 64  # qubits of a register; rarer labels share the last
_REACH = 8  # columns; links that are longer count for nothing
_FADING = 0.93  # what each qubit between two columns leaves of their link


def layered_layout(
    draft: Draft, encoding: str, wiring: str, binary_qubits: int | None = None
) -> Schema:
    """Return the paper's own layout, or for a wide table the same registers along a line."""
    tried = binary_qubits and min(binary_qubits, NARROW_BITS + 1)
    if paper_entropy(draft, encoding, tried) <= NARROW_BITS:
        return paper_layout(draft, encoding, binary_qubits)
    return line_layout(draft, encoding, binary_qubits, wiring)


def line_layout(
    draft: Draft, encoding: str, binary_qubits: int | None, wiring: str = "chain"
) -> Schema:
    """Place the binary registers, on `binary_qubits` in all if possible, and then the one-hot ones.

    The star `wiring` links the two parts at the first qubit, so its binary part runs backwards.
    """
    schema = _with_one_hot(linked_layout(draft, _MOST_BITS), draft, encoding, wiring)
    if not schema.registers:
        return schema
    schema = _resized(schema, _widths(schema, draft, binary_qubits))
    information = pair_information(schema.encode_raw(draft.raw)[0][:_MOST_ROWS].T)
    # Relations with the target count twice, which lets them win where it is close.
    is_target = np.array([field.name == draft.target for field in schema.fields], bool)
    information *= 1 + np.logical_or.outer(is_target, is_target)
    is_one_hot = np.array([register.one_hot for register in schema.registers], bool)
    widths = np.log2([register.num_states for register in schema.registers])
    order, count = _neighbourly(information, widths, is_one_hot).tolist(), int((~is_one_hot).sum())
    return schema.reordered(order[:count][:: -1 if wiring == "star" else 1] + order[count:])


def _with_one_hot(schema: Schema, draft: Draft, encoding: str, wiring: str) -> Schema:
    """Common labels come first, as the link from the register before turns the first two.

    The chain's link to the next register leaves from the last label, which is thus a common one.
    """
    columns, fields, registers = dict(schema.by_name), list(schema.fields), list(schema.registers)
    for index, field in enumerate(fields):
        column = draft.columns[field.name]
        if (
            not isinstance(column, NumericColumn)
            and column.num_levels > MOST_PACKED_LABELS[encoding]
        ):
            count = min(column.num_levels, _MOST_ONE_HOT)
            ranks = np.argsort(-column.shares, kind="stable").argsort().clip(max=count - 1)
            if wiring == "chain":
                ranks = np.array([0, count - 1, *range(1, count - 1)])[ranks]
            columns[field.name] = column = replace(column, label_levels=ranks)
            registers[index] = one_hot_register(column)
            fields[index] = replace(field, codes=np.arange(count), radix=count)
    return replace(
        schema, columns=tuple(columns.values()), registers=tuple(registers), fields=tuple(fields)
    )


def _widths(schema: Schema, draft: Draft, binary_qubits: int | None) -> Sequence[int]:
    """Give one qubit after another to the column whose next bit says most about the others.

    Telling bits come first, then the rest, and last those that only fill the circuit.
    """
    sizes, is_binary = np.array([(r.size, not r.one_hot) for r in schema.registers], int).T
    stated = is_binary * [draft.spec(field.name).bits or 0 for field in schema.fields]
    is_free, sizes = is_binary > stated, np.maximum(sizes, stated)
    if binary_qubits is None:
        return np.asarray(np.where(is_free, np.minimum(sizes, _USUAL_BITS), sizes)).tolist()
    widths, values = np.where(is_free, 1, sizes), schema.encode_raw(draft.raw)[0][:_MOST_ROWS].T
    others = values >> (is_binary * (sizes - _TELLING_BITS).clip(min=0))[:, None]

    def gain(register: int) -> tuple[int, float]:
        if not is_free[register] or widths[register] == _MOST_BITS:
            return 0, 0.0
        if (spare := sizes[register] - widths[register]) <= 0:
            return 1, -widths[register]
        both = values[register] >> np.array([[spare], [spare - 1]])
        before, after = pair_information(both, np.delete(others, register, axis=0)).sum(axis=1)
        return 2 + (widths[register] < _TELLING_BITS), after - before

    gains = [gain(register) for register in range(len(sizes))]
    while widths @ is_binary < binary_qubits and max(gains)[0]:
        widths[best := gains.index(max(gains))] += 1
        gains[best] = gain(best)
    return list(map(int, widths))


def _resized(schema: Schema, widths: Sequence[int]) -> Schema:
    """Drop the last bits of each register that is too wide, and add zeros to the others."""
    sizes = zip(schema.fields, schema.registers, widths, strict=True)
    coded = [f.codes << width >> r.size if width != r.size else None for f, r, width in sizes]
    return recoded(schema, coded)


def _neighbourly(information: np.ndarray, widths: np.ndarray, is_late: np.ndarray) -> np.ndarray:
    """Order the columns, with the late ones last, by moving or turning stretches while it helps."""
    order, places = np.argsort(is_late, kind="stable"), np.arange(len(is_late))

    def worth(orders: np.ndarray) -> np.ndarray:
        edges, total = widths[orders].cumsum(axis=1), np.zeros(len(orders))
        for k in range(1, min(_REACH + 1, len(order))):
            fading = _FADING ** (edges[:, k - 1 : -1] - edges[:, :-k])
            total += (information[orders[:, :-k], orders[:, k:]] * fading).sum(axis=1)
        return total

    best, before = worth(order[None])[0], -np.inf
    while best > before:
        before = best
        for first in places:
            last = places[(places > first) & (is_late[order] == is_late[order[first]]), None]
            inside, size = (first <= places) & (places <= last), last - first + 1
            rolled = (first + (places - first + step) % size for step in (1, -1, size // 2))
            moves = [np.where(inside, own, places) for own in (first + last - places, *rolled)]
            worths = worth(orders := order[np.vstack([places, *moves])])
            if worths.max() > best + 1e-9:
                order, best = orders[worths.argmax()], worths.max()
    return order
