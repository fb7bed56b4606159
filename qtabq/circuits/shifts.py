"""Exact gradients from shifted copies of a circuit."""

from dataclasses import dataclass
from math import pi, sqrt

import numpy as np
from scipy import sparse

from qtabq.ansatz import Ansatz
from qtabq.circuits.runs import plan_runs

# (shift, weight); each is used again with both signs reversed.
_TWO_TERM = ((pi / 2, 1 / 2),)
_FOUR_TERM = ((pi / 2, (2 + sqrt(2)) / 8), (3 * pi / 2, -(2 - sqrt(2)) / 8))


@dataclass(frozen=True, eq=False)
class ShiftRule:
    """Run `angles + shifts`, a circuit per row; then gradient = weights @ expectations.

    `shifts` is (circuits, angles) and `weights` is (angles, circuits).
    """

    shifts: np.ndarray
    weights: sparse.csr_array


def shift_rule(ansatz: Ansatz) -> ShiftRule:
    """Return the rule for the gradient of the mean of any function of the measured bits.

    An angle takes two circuits, or four if its rotation leaves some states alone (it has controls,
    or is a Givens rotation) and those can later interfere with the states that it turns.

    >>> shift_rule(Ansatz.layered("n6,c4", depth=4)).shifts.shape
    (218, 80)
    """
    interfering = _interfering(ansatz)
    terms = [
        (index, sign * shift, sign * weight)
        for index in range(ansatz.num_angles)
        for shift, weight in (_FOUR_TERM if index in interfering else _TWO_TERM)
        for sign in (1, -1)
    ]
    indices, sizes, weights = np.reshape(terms, (-1, 3)).T
    angles, circuits = indices.astype(int), np.arange(len(terms))
    shifts = np.zeros((len(terms), ansatz.num_angles))
    shifts[circuits, angles] = sizes
    return ShiftRule(shifts, sparse.csr_array((weights, (angles, circuits)), shape=shifts.T.shape))


def _interfering(ansatz: Ansatz) -> set[int]:
    """Find the angles in which the distribution may have period 4 pi rather than 2 pi.

    Adding 2 pi negates the states that the rotation turns, which is a phase on the qubits that
    tell those states from the rest.
    """
    found = set()
    for run in plan_runs(ansatz, enumerate(ansatz.rotations)):
        leaves_some = run.kind == "givens" and run.known.get(run.targets[0]) != 1
        for member in run.live_members():
            telling = [qubit for qubit, _ in member.controls]
            if run.mixed.intersection(telling) or (leaves_some and run.mixed & set(run.targets)):
                found.add(member.slot)
    return found
