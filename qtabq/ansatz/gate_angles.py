"""The gate angles of a user's circuit and their derivatives, from the model's angles."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from qtabq.ansatz.formulas import GATE_OPERATIONS, angle_index, evaluate
from qtabq.ansatz.plain import PlainCircuit
from qtabq.jit import compiled

_OPERATIONS = tuple(GATE_OPERATIONS)
_NUMBER, _ANGLE = -1, -2
_Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


class UndefinedAngleError(ValueError):
    """A gate's expression, such as log(t), has no real value or derivative at these angles."""


def backing_off(loss: _Loss) -> _Loss:
    """Make a loss and its gradient high and flat where they are undefined, for a line search."""
    highest = -np.inf

    def guarded(angles: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal highest
        try:
            value, gradient = loss(angles)
        except UndefinedAngleError:
            if highest == -np.inf:
                raise
            return highest + 1, np.zeros(len(angles))  # infinity would end the search
        highest = max(highest, value)
        return value, gradient

    return guarded


class GateAngles:
    """Evaluates all the `formulas` of a circuit as one list of nodes, children first."""

    def __init__(self, circuit: PlainCircuit) -> None:
        self._circuit, self._num_angles = circuit, len(circuit.parameters)
        nodes: list[tuple[int, int, int]] = []  # operation, and its operands or its angle
        numbers, leaves, roots = [], [], []
        for slot, formula in enumerate(circuit.formulas):
            stack: list[int] = []
            for token in formula:
                if token in _OPERATIONS:
                    right = stack.pop()
                    left = stack.pop() if GATE_OPERATIONS[str(token)].arity == 2 else right
                    nodes.append((_OPERATIONS.index(token), left, right))
                elif (index := angle_index(token)) is None:
                    nodes.append((_NUMBER, 0, 0))
                else:
                    leaves.append((len(nodes), slot, index))
                    nodes.append((_ANGLE, index, 0))
                numbers.append(0.0 if isinstance(token, str) else token)
                stack.append(len(nodes) - 1)
            roots.append(len(nodes) - 1)
        self._tape = np.array(nodes), np.array(numbers), np.array(roots)
        self._leaves, self._slots, self._angles = np.array(leaves, np.intp).reshape(-1, 3).T.copy()

    def evaluate(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gate angles, and the partial derivatives that `chain` takes."""
        values, slopes = _evaluate(*self._tape, angles)
        if not (defined := np.isfinite(values)).all():
            raise self._undefined(int(defined.argmin()), "value")
        return values, slopes[self._leaves]

    def chain(self, partials: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Turn a gradient by the gate angles into one by the model's."""
        terms = self._finite(partials) * gradient[self._slots]
        return np.bincount(self._angles, terms, self._num_angles)

    def jacobian(self, partials: np.ndarray) -> sparse.csr_array:
        """Return the matrix of `chain`: (model's angles, gate angles)."""
        shape = self._num_angles, len(self._circuit.formulas)
        return sparse.csr_array((self._finite(partials), (self._angles, self._slots)), shape=shape)

    def _finite(self, partials: np.ndarray) -> np.ndarray:
        if not (defined := np.isfinite(partials)).all():
            raise self._undefined(self._slots[defined.argmin()], "derivative")
        return partials

    def _undefined(self, slot: int, what: str) -> UndefinedAngleError:
        text = evaluate(self._circuit.formulas[slot], self._circuit.qiskit_parameters())
        return UndefinedAngleError(
            f"The gate angle {text} has no real {what} at these angles. Write it so that it has "
            "one at all angles."
        )


@compiled(error_model="numpy")
def _apply(operation: int, x: float, y: float) -> tuple[float, float, float]:
    """Return a value and its derivatives by x and y, in the order of `_OPERATIONS`."""
    match operation:
        case 0:
            return x + y, 1.0, 1.0
        case 1:
            return x * y, y, x
        case 2:
            return x**y, y * x ** (y - 1), x**y * np.log(x)
        case 3:
            return np.sin(x), np.cos(x), 0.0
        case 4:
            return np.cos(x), -np.sin(x), 0.0
        case 5:
            return np.tan(x), 1 / np.cos(x) ** 2, 0.0
        case 6:
            return np.arcsin(x), 1 / np.sqrt(1 - x * x), 0.0
        case 7:
            return np.arccos(x), -1 / np.sqrt(1 - x * x), 0.0
        case 8:
            return np.arctan(x), 1 / (1 + x * x), 0.0
        case 9:
            return np.exp(x), np.exp(x), 0.0
        case 10:
            return np.log(x), 1 / x, 0.0
        case 11:
            return abs(x), np.sign(x), 0.0
        case 12:
            return np.sign(x), 0.0, 0.0
        case 13:
            return x - y, 1.0, -1.0
        case 14:
            return x / y, 1 / y, -x / y**2
    return -x, -1.0, 0.0


@compiled
def _evaluate(
    nodes: np.ndarray, numbers: np.ndarray, roots: np.ndarray, angles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each formula's value, and for each node the derivative of its formula by it."""
    values, local = numbers.copy(), np.empty((len(nodes), 2))
    for k in range(len(nodes)):
        operation, left, right = nodes[k, 0], nodes[k, 1], nodes[k, 2]
        if operation == _ANGLE:
            values[k] = angles[left]
        elif operation != _NUMBER:
            values[k], local[k, 0], local[k, 1] = _apply(operation, values[left], values[right])
    results, slopes = np.empty(len(roots)), np.zeros(len(nodes))
    for slot in range(len(roots)):
        results[slot], slopes[roots[slot]] = values[roots[slot]], 1.0
    for k in range(len(nodes) - 1, -1, -1):
        if nodes[k, 0] >= 0:
            slopes[nodes[k, 1]] += slopes[k] * local[k, 0]
            slopes[nodes[k, 2]] += slopes[k] * local[k, 1]
    return results, slopes
