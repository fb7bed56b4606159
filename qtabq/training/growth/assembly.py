"""Join the columns' fits into one circuit, without the fine bits that nothing depends on.

Decoding draws within a bin from the column's own distribution, so such bits add nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from qtabq.ansatz import Ansatz, Rotation
from qtabq.table import Draft, Schema
from qtabq.table.layouts.grown import coarsened
from qtabq.training.growth.column_fit import FittedSplit


def assemble(
    schema: Schema, draft: Draft, fits: Sequence[FittedSplit]
) -> tuple[Schema, Ansatz, np.ndarray]:
    wide = Ansatz(schema.registers, ())
    home, linked = np.array(wide.register_of, int), np.zeros(wide.num_qubits, bool)
    for fit in fits:
        foreign = fit.literals.any(axis=0) & (home[fit.qubits] != home[fit.targets[0]])
        linked[fit.qubits[foreign]] = True
        linked[fit.targets[0]] |= foreign.any()
    needed = [int(np.flatnonzero(linked[span]).max(initial=-1)) + 1 for span in wide.spans]
    schema = coarsened(schema, draft, needed)
    kept = np.zeros(wide.num_qubits, bool)
    for span, register in zip(wide.spans, schema.registers, strict=True):
        kept[span[: register.size]] = True
    number = kept.cumsum() - 1
    fits = [
        replace(fit, targets=tuple(number[list(fit.targets)].tolist()), qubits=number[fit.qubits])
        for fit in fits
        if kept[fit.targets[0]]
    ]
    rotations = (rotation for fit in fits for rotation in _rotations(fit))
    ansatz = Ansatz(schema.registers, rotations, borrows=True)
    return schema, ansatz, np.concatenate([np.empty(0), *(fit.angles for fit in fits)])


def _rotations(fit: FittedSplit) -> Iterator[Rotation]:
    ascending = fit.qubits.argsort(stable=True)
    literals = fit.literals[:, ascending]
    terms, places = np.nonzero(literals)
    qubits, values = fit.qubits[ascending][places], literals[terms, places] - 1
    controls = list(zip(qubits.tolist(), values.tolist(), strict=True))
    for start, stop in pairwise(terms.searchsorted(np.arange(len(literals) + 1)).tolist()):
        yield Rotation(fit.kind, fit.targets, tuple(controls[start:stop]))
