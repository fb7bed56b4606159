"""The rule for a column that is another in a new unit, or its logarithm or a power of it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qtabq.storage import storable
from qtabq.table.encoding.columns import Column
from qtabq.table.encoding.rules import Copy, Raw, grid_and_bounds

Function = Callable[[np.ndarray], np.ndarray]


class Curve(NamedTuple):
    """A function that is monotone from `least` on. `text` has a place for the column's name.

    `backward` undoes it, and takes a value past its reach to the nearest end.
    """

    text: str
    forward: Function
    backward: Function
    least: float = 0.0

    def of(self, x: np.ndarray) -> np.ndarray:
        """Return the function's values, with NaN where it has none."""
        with np.errstate(all="ignore"):
            values = self.forward(x)
        return np.where((x >= self.least) & np.isfinite(values), values, np.nan)


# Of two curves that undo each other, the one that people usually apply comes first.
CURVES = {
    "line": Curve("{}", np.positive, np.positive, -np.inf),
    "log": Curve("log({})", np.log, np.exp),
    "log1p": Curve("log(1 + {})", np.log1p, np.expm1, -1.0),
    "square": Curve("{}^2", np.square, lambda y: np.sqrt(y.clip(0))),
    "cube": Curve("{}^3", lambda x: x**3, np.cbrt, -np.inf),
    "inverse": Curve("{}^-1", np.reciprocal, lambda y: 1 / np.abs(y.clip(0))),
    "root": Curve("sqrt({})", np.sqrt, lambda y: np.square(y.clip(0))),
    "exp": Curve("exp({})", np.exp, lambda y: np.log(y.clip(0)), -np.inf),
}


@storable
@dataclass(frozen=True, eq=False)
class Transform(Copy):
    """`target` is `constant` plus `factor` times the `curve` of its one source.

    Rounding moves the target by up to `error`, and the source to a multiple of `source_step`.
    """

    curve: str = "line"
    factor: float = 1.0
    error: float = 0.0
    source_step: float = 0.0

    def __str__(self) -> str:
        size = f"{abs(self.factor):.15g} " * (abs(self.factor) != 1)
        term = f"{'+' if self.factor > 0 else '-'} {size}"
        term += CURVES[self.curve].text.format(self.sources[0])
        return f"= {self.constant:.15g} {term}" if self.constant else f"= {term.removeprefix('+ ')}"

    def value(self, raw: Raw) -> np.ndarray:
        return self.constant + self.factor * CURVES[self.curve].of(raw[self.sources[0]])

    def sources_between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return the least and greatest source that give a value from `low` to `high`."""
        ends = (np.array([low - self.error, high + self.error]) - self.constant) / self.factor
        with np.errstate(all="ignore"):
            return np.sort(CURVES[self.curve].backward(ends), axis=0)

    def differs(self, raw: Raw) -> np.ndarray:
        # The constants were fitted to the training rows, so other rows get twice the error.
        own, source = raw[self.target], raw[self.sources[0]]
        least, most = self.sources_between(own - self.error, own + self.error)
        return (source < least - self.source_step / 2) | (source > most + self.source_step / 2)

    def apply(self, raw: Raw, columns: dict[Hashable, Column], rng: np.random.Generator) -> None:
        own, column = raw[self.target], columns[self.target]
        values = grid_and_bounds(column)[0].nearest(self.value(raw))
        kept = np.isnan(own) | (np.isnan(values) & (not column.has_missing))
        raw[self.target] = np.where(kept, own, values)
