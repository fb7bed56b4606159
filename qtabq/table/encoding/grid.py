"""The values that a column's precision allows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qtabq.storage import storable

EXACT_INTEGERS = 2**53
"""Doubles hold every whole number up to here."""

_MAX_DECIMALS = 9  # with more, a double of everyday size has no digits left to tell a grid by
_TIME_STEPS = (86_400.0, 3_600.0, 900.0, 60.0, 1.0, 1e-3)
_VALUES_TO_TRUST_A_MULTIPLE = 10  # that ten values are all even by chance has odds of 1 in 1,024


@storable
@dataclass(frozen=True)
class Grid:
    """The multiples of `step`, which has `decimals` decimals; or all numbers, if `step` is 0."""

    step: float = 0.0
    decimals: int = 0

    @classmethod
    def of_numbers(cls, distinct: np.ndarray, precision: Any = float) -> "Grid":
        largest = float(np.abs(distinct).max(initial=0))
        for decimals in range(_MAX_DECIMALS + 1):
            if decimals and largest * 10**decimals * float(np.finfo(precision).eps) > 0.1:
                break  # the floats themselves are about this coarse
            # Arithmetic leaves such values as 5.422999999999999.
            error = np.abs(distinct.round(decimals).astype(precision) - distinct)
            if (error <= np.minimum(1e-12 * np.abs(distinct), 1e-4 / 10**decimals)).all():
                multiple = 1
                if len(distinct) >= _VALUES_TO_TRUST_A_MULTIPLE and largest < EXACT_INTEGERS:
                    multiple = np.gcd.reduce(np.rint(distinct * 10**decimals).astype(np.int64))
                return cls(int(multiple) / 10**decimals, decimals)
        return cls()

    @classmethod
    def of_seconds(cls, distinct: np.ndarray) -> "Grid":
        whole, fraction = np.divmod(distinct, 1)
        micros = whole.astype(np.int64) % 86_400 * 10**6 + np.rint(fraction * 1e6).astype(np.int64)
        step = next((s for s in _TIME_STEPS if not (micros % round(s * 1e6)).any()), 1e-6)
        return cls(step, 0 if step >= 1 else 3 if step == 1e-3 else 6)

    def nearest(self, x: Any) -> Any:
        """Round to the grid. Where doubles are coarser than it, every value is allowed."""
        if not self.step:
            return x
        coarse = np.abs(x) >= EXACT_INTEGERS / 10**self.decimals
        if np.any(coarse):
            return np.where(coarse, x, self.nearest(np.where(coarse, 0.0, x)))[()]
        return np.round(np.rint(x / self.step) * self.step, self.decimals)

    def up(self, x: Any) -> Any:
        """The least allowed value at or above x."""
        near = self.nearest(x)
        return np.where(near < x, self.after(near), near)

    def down(self, x: Any) -> Any:
        return 0.0 - self.up(-x)

    def after(self, x: Any) -> Any:
        """The next allowed value after the allowed value x."""
        with np.errstate(over="ignore"):  # infinity follows the largest double
            return np.maximum(self.nearest(x + self.step), np.nextafter(x, np.inf))

    def before(self, x: Any) -> Any:
        return 0.0 - self.after(-x)
