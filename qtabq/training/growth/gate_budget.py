"""Grow the best circuit that stays within a number of two-qubit gates."""

import numpy as np

from qtabq.model import Model
from qtabq.table import Draft, grown_layout
from qtabq.training.bounds import Bounds
from qtabq.training.growth.grow import dependence, grow
from qtabq.training.growth.priced import (
    FULL_WIDTH,
    MOST_DISCOUNT,
    USUAL_DISCOUNT,
    WIDEST,
    PricedCircuits,
    Widths,
)

_GATES_PER_DISCOUNT = 1.3  # how much a circuit usually grows from one price to the next
_NEARLY_FULL = 1.15  # half such a step


def grow_within(
    draft: Draft,
    bounds: Bounds,
    rng: np.random.Generator,
    *,
    progress: bool = False,
) -> Model:
    max_qubits, max_gates = bounds.max_qubits, bounds.max_two_qubit_gates
    circuits = PricedCircuits(draft, bounds, rng)
    # A priced circuit is quick to grow, and if it does not fit, the free one will not either.
    if max_gates is None or circuits.fits(
        circuits.at(circuits.uniform(FULL_WIDTH), USUAL_DISCOUNT)
    ):
        schema = grown_layout(draft, max_qubits)
        free = grow(schema, draft, rng, progress=progress)
        if max_gates is None or circuits.fits(free):
            return free
    found: list[Model] = []
    discount = USUAL_DISCOUNT
    for widths in map(circuits.uniform, WIDEST):
        if (discount := _lowest_price(circuits, widths, discount, max_gates)) < 0:
            break
        found.append(circuits.with_free_angles(_filled(circuits, widths, discount, max_gates)))
        if len(found) > 1 and dependence(found[-1]) < dependence(found[-2]):
            break
    if not found:
        raise ValueError(
            f"No circuit has the stated bits and max_two_qubit_gates={max_gates}. "
            "Raise the bound, or state fewer bits."
        )
    return max(found, key=dependence)


def _lowest_price(circuits: PricedCircuits, widths: Widths, guess: int, max_gates: int) -> int:
    """Return the discount of about the cheapest price that fits, or -1 if none does."""
    from qtabq.circuits import two_qubit_count

    fitting, failing, stride = -1, MOST_DISCOUNT + 1, 1
    while failing - fitting > 1:
        guess = min(max(guess, fitting + 1), failing - 1)
        grown = circuits.trimmed(widths, guess)
        room = (max_gates + 0.5) / (two_qubit_count(grown.ansatz) + 0.5)
        # The stride is for stretches where the price changes nothing.
        jump = max(round(abs(np.log(room)) / np.log(_GATES_PER_DISCOUNT)), stride // 2, 1)
        if not circuits.fits(grown):
            failing, guess = guess, guess - jump
        elif room < _NEARLY_FULL:
            return guess
        else:
            fitting, guess = guess, guess + jump
        stride += 1
    return fitting


def _filled(circuits: PricedCircuits, widths: Widths, discount: float, max_gates: int) -> Model:
    """Where the next discount overshoots and this one leaves much unused, try prices in between."""
    from qtabq.circuits import two_qubit_count

    grown = circuits.trimmed(widths, discount)
    for step in (0.5, 0.25, 0.125) if discount < MOST_DISCOUNT else ():
        if two_qubit_count(grown.ansatz) * _GATES_PER_DISCOUNT >= max_gates:
            break
        if circuits.fits(richer := circuits.trimmed(widths, discount + step)):
            grown, discount = richer, discount + step
    return grown
