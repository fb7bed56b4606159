"""Exact gradients from shifted copies of a circuit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import pi, sqrt

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from scipy import sparse

from qtabq.ansatz import Ansatz, as_ansatz
from qtabq.ansatz.formulas import angle_index, is_constant
from qtabq.ansatz.gate_angles import GateAngles
from qtabq.ansatz.plain import standard_gates
from qtabq.circuits.runs import plan_runs

_Terms = Sequence[tuple[float, float]]  # (shift, weight); each is used again with both negated
_TWO_TERM = ((pi / 2, 1 / 2),)
_FOUR_TERM = ((pi / 2, (2 + sqrt(2)) / 8), (3 * pi / 2, -(2 - sqrt(2)) / 8))


@dataclass(frozen=True, eq=False)
class ShiftRule:
    """Run `ansatz` at each row of ``gate_angles(angles) + shifts``, then call `gradient`.

    Attributes
    ----------
    ansatz : Ansatz
        What to run. Where a Qiskit circuit shares parameters or has expressions, it is that
        circuit with a parameter for each gate angle. Otherwise it is the ansatz itself.
    shifts : numpy.ndarray of shape (circuits, ansatz.num_angles)
        What is added to the gate angles for each circuit.
    weights : scipy.sparse.csr_array of shape (ansatz.num_angles, circuits)
        Turns the circuits' means into the gradient by the gate angles.
    """

    ansatz: Ansatz
    shifts: np.ndarray
    weights: sparse.csr_array
    _model: Ansatz
    _formulas: GateAngles | None

    def gate_angles(self, angles: ArrayLike) -> np.ndarray:
        """Return the angles at which `ansatz` equals the model at `angles`."""
        vector = self._model.check_angles(angles)
        return self._formulas.evaluate(vector)[0] if self._formulas else vector

    def gradient(self, angles: ArrayLike, means: np.ndarray) -> np.ndarray:
        """Turn `means`, with a row for each circuit, into a row for each of the model's angles."""
        return self.coefficients(angles) @ means

    def coefficients(self, angles: ArrayLike) -> sparse.csr_array:
        """Return the matrix (model's angles, circuits) that `gradient` applies at `angles`."""
        vector = self._model.check_angles(angles)
        if formulas := self._formulas:
            return formulas.jacobian(formulas.evaluate(vector)[1]) @ self.weights
        return self.weights


def shift_rule(ansatz: Ansatz | QuantumCircuit) -> ShiftRule:
    """Return the rule for the gradient of the mean of any function of the measured bits.

    A gate angle takes two circuits, or four if its gate leaves some states alone (it has controls,
    or is a Givens rotation) and those can later interfere with the states that it turns.

    Parameters
    ----------
    ansatz : Ansatz or QuantumCircuit

    Returns
    -------
    ShiftRule

    Examples
    --------
    >>> shift_rule(Ansatz.layered("n6,c4", depth=4)).shifts.shape
    (218, 80)
    """
    ansatz = as_ansatz(ansatz)
    if (gates := ansatz.gates) is None:
        four = _interfering(ansatz)
        terms = {i: _FOUR_TERM if i in four else _TWO_TERM for i in range(ansatz.num_angles)}
        return ShiftRule(ansatz, *_matrices(terms, ansatz.num_angles), ansatz, None)
    each = [
        _gate_terms(gate.name, position)
        for gate in gates.acting
        for position, formula in enumerate(gate.angles)
        if not is_constant(formula)
    ]
    bare = [i for f in gates.formulas if len(f) == 1 and (i := angle_index(f[0])) is not None]
    if len(set(bare)) == len(each):
        by_angle = dict(zip(bare, each, strict=True))
        return ShiftRule(ansatz, *_matrices(by_angle, ansatz.num_angles), ansatz, None)
    untied = replace(ansatz, gates=gates.untied())
    matrices = _matrices(dict(enumerate(each)), len(each))
    return ShiftRule(untied, *matrices, ansatz, GateAngles(gates))


def _matrices(terms: Mapping[int, _Terms], num_angles: int) -> tuple[np.ndarray, sparse.csr_array]:
    rows = [
        (index, sign * shift, sign * weight)
        for index, own in terms.items()
        for shift, weight in own
        for sign in (1, -1)
    ]
    indices, sizes, weights = np.reshape(rows, (-1, 3)).T
    angles, circuits = indices.astype(int), np.arange(len(rows))
    shifts = np.zeros((len(rows), num_angles))
    shifts[circuits, angles] = sizes
    return shifts, sparse.csr_array((weights, (angles, circuits)), shape=shifts.T.shape)


@cache
def _gate_terms(name: str, position: int) -> _Terms:
    """Find the rule for one angle of a standard gate from the frequencies in its matrix.

    Those are two or three evenly spaced multiples of 1/2. Probabilities have their differences.
    """
    gate, points = standard_gates()[name], 8  # over 4 pi, which resolve frequencies up to 3/2
    angles = np.ones((points, len(gate.params)))  # at 1 radian the others hide no entry
    angles[:, position] = np.arange(points) * 4 * pi / points
    matrices = [gate.base_class(*row).to_matrix() for row in angles]
    present = np.abs(np.fft.fft(matrices, axis=0)).max(axis=(1, 2)) > 1e-9
    frequencies = np.fft.fftfreq(points, 2 / points)[present]
    highest, terms = np.ptp(frequencies), _TWO_TERM if len(frequencies) == 2 else _FOUR_TERM
    return [(shift / highest, weight * highest) for shift, weight in terms]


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
