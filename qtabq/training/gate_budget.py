"""Grow the best circuit that stays within a number of two-qubit gates.

Two things are traded. Fewer qubits per column make its own distribution cheaper and lose nothing
of it, as decoding draws within bins. A price per gate thins out the controlled rotations.
"""

from collections.abc import Callable

import numpy as np

from qtabq.table import Draft, Schema, grown_layout
from qtabq.training.growth import Grown, grow
from qtabq.training.split_fit import Prices

_WIDEST_REGISTERS = (1, 2, 3, 4, None)
_NATS_PER_GATE = (1e-6, 1.0)  # per row: nearly free, and more than any rotation can gain
_BISECTIONS = 8


def grow_within(
    draft: Draft,
    max_qubits: int | None,
    max_gates: int | None,
    rng: np.random.Generator,
    *,
    progress: bool = False,
) -> Grown:
    schema = grown_layout(draft, max_qubits)
    free = grow(schema, schema.encode_raw(draft.raw)[0], rng, progress=progress)
    if max_gates is None:
        return free
    from qtabq.circuits import two_qubit_count

    def fits(grown: Grown) -> bool:
        return two_qubit_count(grown.ansatz) <= max_gates

    if fits(free):
        return free
    best: Grown | None = None
    for widest in _WIDEST_REGISTERS:
        found = _cheapest_price(grown_layout(draft, max_qubits, widest), draft, fits, rng)
        if found is None or (best and found.dependence < best.dependence):
            break
        best = found
    if best is None:
        raise ValueError(
            f"No circuit has the stated bits and max_two_qubit_gates={max_gates}. "
            "Raise the bound, or state fewer bits."
        )
    return best


def _cheapest_price(
    schema: Schema, draft: Draft, fits: Callable[[Grown], bool], rng: np.random.Generator
) -> Grown | None:
    values, (low, high) = schema.encode_raw(draft.raw)[0], _NATS_PER_GATE
    best = grow(schema, values, rng, Prices(gate=high * draft.rows))
    if not fits(best):
        return None
    for _ in range(_BISECTIONS):
        price = (low * high) ** 0.5
        if fits(grown := grow(schema, values, rng, Prices(gate=price * draft.rows))):
            best, high = max(best, grown, key=lambda option: option.dependence), price
        else:
            low = price
    return best
