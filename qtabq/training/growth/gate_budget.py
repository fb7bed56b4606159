"""Grow the best circuit that stays within a number of two-qubit gates."""

import numpy as np

from qtabq.model import Model
from qtabq.table import Draft, grown_layout
from qtabq.training.bounds import Bounds
from qtabq.training.growth.grow import dependence, grow
from qtabq.training.growth.sizes import CHEAPEST, FULL_WIDTH, USUAL_RUNG, WIDEST, Growths, Widths

_GATES_PER_RUNG = 1.3  # how much a circuit usually grows from one price to the next
_NEARLY_FULL = 1.15


def grow_within(
    draft: Draft,
    bounds: Bounds,
    rng: np.random.Generator,
    *,
    progress: bool = False,
) -> Model:
    max_qubits, max_gates = bounds.max_qubits, bounds.max_two_qubit_gates
    growths = Growths(draft, max_qubits, max_gates, rng)
    # A priced circuit is quick to grow, and if it does not fit, the free one will not either.
    if max_gates is None or growths.fits(growths.at(growths.uniform(FULL_WIDTH), USUAL_RUNG)):
        schema = grown_layout(draft, max_qubits)
        free = grow(schema, draft, rng, progress=progress)
        if growths.fits(free):
            return free
    found: list[Model] = []
    rung = USUAL_RUNG
    for widths in map(growths.uniform, WIDEST):
        if (rung := richest_rung(growths, widths, rung)) < 0:
            break
        found.append(growths.with_free_angles(_filled(growths, widths, rung)))
        if len(found) > 1 and dependence(found[-1]) < dependence(found[-2]):
            break
    if not found:
        raise too_few_gates(max_gates)
    return max(found, key=dependence)


def richest_rung(growths: Growths, widths: Widths, guess: int, most: int = CHEAPEST) -> int:
    """Return the rung of about the cheapest price that fits, or -1 if none does."""
    from qtabq.circuits import two_qubit_count

    fitting, failing, stride = -1, most + 1, 1
    while failing - fitting > 1:
        guess = min(max(guess, fitting + 1), failing - 1)
        grown = growths.trimmed(widths, guess)[1]
        room = ((growths.max_gates or 0) + 0.5) / (two_qubit_count(grown.ansatz) + 0.5)
        # The stride is for stretches where the price changes nothing.
        rungs = max(round(abs(np.log(room)) / np.log(_GATES_PER_RUNG)), stride // 2, 1)
        if not growths.fits(grown):
            failing, guess = guess, guess - rungs
        elif growths.max_gates is None or room < _NEARLY_FULL:
            return guess
        else:
            fitting, guess = guess, guess + rungs
        stride += 1
    return fitting


def _filled(growths: Growths, widths: Widths, rung: float) -> Model:
    """Where the next rung overshoots and this one leaves much unused, try prices in between."""
    from qtabq.circuits import two_qubit_count

    grown = growths.trimmed(widths, rung)[1]
    for step in (0.5, 0.25, 0.125) if rung < CHEAPEST else ():
        if two_qubit_count(grown.ansatz) * _GATES_PER_RUNG >= (growths.max_gates or 0):
            break
        if growths.fits(richer := growths.trimmed(widths, rung + step)[1]):
            grown, rung = richer, rung + step
    return grown


def too_few_gates(max_gates: int | None) -> ValueError:
    return ValueError(
        f"No circuit has the stated bits and max_two_qubit_gates={max_gates}. "
        "Raise the bound, or state fewer bits."
    )
