"""Grow the best circuit that stays within a number of two-qubit gates."""

import numpy as np

from qtabq.table import Draft, grown_layout
from qtabq.training.growth import Grown, grow
from qtabq.training.growths import CHEAPEST, FULL_WIDTH, USUAL_RUNG, WIDEST, Growths, Widths


def grow_within(
    draft: Draft,
    max_qubits: int | None,
    max_gates: int | None,
    rng: np.random.Generator,
    *,
    progress: bool = False,
) -> Grown:
    growths = Growths(draft, max_qubits, max_gates, rng)
    # A priced circuit is quick to grow, and if it does not fit, the free one will not either.
    if max_gates is None or growths.fits(growths.at(growths.uniform(FULL_WIDTH), USUAL_RUNG)):
        schema = grown_layout(draft, max_qubits)
        free = grow(schema, schema.encode_raw(draft.raw)[0], rng, progress=progress)
        if growths.fits(free):
            return free
    found: list[Grown] = []
    rung = USUAL_RUNG
    for widths in map(growths.uniform, WIDEST):
        if (rung := richest_rung(growths, widths, rung)) < 0:
            break
        found.append(growths.with_free_angles(growths.trimmed(widths, rung)[1]))
        if len(found) > 1 and found[-1].dependence < found[-2].dependence:
            break
    if not found:
        raise too_few_gates(max_gates)
    return max(found, key=lambda grown: grown.dependence)


def richest_rung(growths: Growths, widths: Widths, guess: int, most: int = CHEAPEST) -> int:
    """Return the cheapest price's rung that fits, or -1: stride from `guess`, then bisect."""
    fitting, failing, stride = -1, most + 1, 2
    while failing - fitting > 1:
        if not fitting < guess < failing:
            guess = (fitting + failing) // 2
        if growths.fits(growths.trimmed(widths, guess)[1]):
            fitting, guess = guess, guess + stride
        else:
            failing, guess = guess, guess - stride
        stride *= 2
    return fitting


def too_few_gates(max_gates: int | None) -> ValueError:
    return ValueError(
        f"No circuit has the stated bits and max_two_qubit_gates={max_gates}. "
        "Raise the bound, or state fewer bits."
    )
