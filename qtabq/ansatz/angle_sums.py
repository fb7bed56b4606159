"""Gate angles as functions of a model's angles, evaluated for many rows at once."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import sparse

Angle = dict[int, float]
"""A weighted sum of slots. Slot i is the model's angle i; derived values come after those."""

ONE = -1  # the slot that holds the constant 1

Formula = Callable[..., Sequence[np.ndarray]]


def scaled(angle: Angle, factor: float) -> Angle:
    return {slot: weight * factor for slot, weight in angle.items()}


class AngleTape:
    """Records the non-linear formulas that fill the slots after the model's own angles."""

    def __init__(self, num_angles: int) -> None:
        self.num_angles = self.num_slots = num_angles
        self._stages: list[tuple[Formula, sparse.csr_array, int, slice]] = []

    def derive(
        self, formula: Formula, cases: Sequence[Sequence[Angle]], num_results: int
    ) -> list[range]:
        """Reserve slots for `formula(*arguments)` of each case, and return them case by case.

        The formula is called once, on arrays (cases, rows).
        """
        if not cases:
            return []
        start = self.num_slots
        arguments = self._matrix([angle for column in zip(*cases, strict=True) for angle in column])
        self.num_slots += len(cases) * num_results
        self._stages.append((formula, arguments, len(cases), slice(start + 1, self.num_slots + 1)))
        return [range(start + i, self.num_slots, len(cases)) for i in range(len(cases))]

    def angle_map(self, outputs: Sequence[Angle]) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function from the model's angles (rows, angles) to (rows, outputs)."""
        return partial(self._evaluate, self._matrix(outputs))

    def _evaluate(self, outputs: sparse.csr_array, angles: np.ndarray) -> np.ndarray:
        angles = np.asarray(angles, dtype=float)
        if angles.ndim != 2 or angles.shape[1] != self.num_angles:
            raise ValueError(
                f"Expected rows of {self.num_angles} angles; got shape {angles.shape}."
            )
        if not np.isfinite(angles).all():
            raise ValueError(f"Angles must be finite; got {angles[~np.isfinite(angles)][0]}.")
        values = np.ones((1 + self.num_slots, len(angles)))
        values[1 : 1 + self.num_angles] = angles.T
        for formula, matrix, num_cases, results in self._stages:
            arguments = matrix @ values[: matrix.shape[1]]
            values[results] = np.concatenate(
                formula(*np.split(arguments, len(arguments) // num_cases))
            )
        return np.ascontiguousarray((outputs @ values).T)

    def _matrix(self, angles: Sequence[Angle]) -> sparse.csr_array:
        weights = np.array([weight for angle in angles for weight in angle.values()], dtype=float)
        columns = np.array([slot - ONE for angle in angles for slot in angle], dtype=int)
        starts = np.cumsum([0, *map(len, angles)])
        return sparse.csr_array((weights, columns, starts), shape=(len(angles), 1 + self.num_slots))
