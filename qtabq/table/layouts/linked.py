"""The layout for few qubits: each bit of a column tells as much as it can about the others.

A column's labels or bins are split in two, and each half again, wherever the two sides differ
most in the other columns. A register can then stop after any number of bits.
"""

from dataclasses import replace

import numpy as np

from qtabq.table.columns.codecs import NumericColumn
from qtabq.table.draft import Draft
from qtabq.table.layouts.codes import Traits, main_axis, shortest
from qtabq.table.layouts.grown import grown_layout, recoded
from qtabq.table.schema import Schema

_FINE_BITS = 6  # the bins among which a number's cuts are chosen
_LEAST_SHARE = 0.02  # noise flips about this share of bits, which drowns a smaller side


def linked_layout(draft: Draft, depth: int) -> Schema:
    """Give each column a binary register of up to `depth` bits, or of its stated bits."""
    fine, traits = grown_layout(draft, None, _FINE_BITS), Traits(draft)
    values = fine.encode_raw(draft.raw)[0]
    columns = dict(fine.by_name)
    coded: list[np.ndarray | None] = []
    for field in fine.fields:
        name, column, spec = field.name, columns[field.name], draft.spec(field.name)
        if draft.derivation(name) or spec.bits or spec.bounds or spec.binning == "uniform":
            coded.append(None)
            continue
        if isinstance(column, NumericColumn):
            items, size = field.level_of(values[:, field.register]), column.num_levels
            ordered = True
        else:
            items, size, ordered = draft.raw[name], len(column.labels), column.ordered
            columns[name] = replace(column, label_levels=np.arange(size))
        apart = ordered and column.has_missing
        coded.append(_tree(*traits.sums(name, items, size), depth, ordered=ordered, apart=apart))
    return recoded(replace(fine, columns=tuple(columns.values())), coded)


def _tree(
    sums: np.ndarray, counts: np.ndarray, depth: int, *, ordered: bool, apart: bool
) -> np.ndarray:
    """Return a code for each item. If `apart`, the first bit sets the last item apart."""
    codes = (np.arange(len(counts)) == len(counts) - 1) * int(apart)
    least = _LEAST_SHARE * counts.sum()
    for _ in range(depth):
        branches = [np.flatnonzero(codes == code) for code in np.unique(codes)]
        codes, direction = 2 * codes, None
        for items in sorted(branches, key=lambda items: -counts[items].sum()):
            if len(items) < 2:
                continue
            own = counts[items]
            centred = sums[items] - np.outer(own / max(own.sum(), 1), sums[items].sum(axis=0))
            order = np.arange(len(items)) if ordered else main_axis(centred, own)
            below, rows = centred[order].cumsum(axis=0)[:-1], own[order].cumsum()[:-1]
            # The variance between the two sides; the 1 prefers even halves if nothing is linked.
            weight = 1 / (rows + least) + 1 / (own.sum() - rows + least)
            cut = int((np.square(below).sum(axis=1) * weight - weight).argmax())
            upper = np.isin(np.arange(len(items)), order[cut + 1 :])
            # A 1 decays, so it goes to the smaller side. It then means the same in every branch,
            # as far as it can, so that one rotation serves them all.
            if direction is None:
                flip = not ordered and 2 * rows[cut] < own.sum()
                direction = -below[cut] if flip else below[cut]
            else:
                flip = not ordered and below[cut] @ direction < 0
            codes[items] += upper ^ flip
    return shortest(codes.tolist())
