"""Find columns that are another in a new unit, or its logarithm or a power of it."""

from collections.abc import Collection, Hashable, Iterator, Mapping

import numpy as np
from scipy.optimize import minimize_scalar

from qtabq.table.encoding.columns import NumericColumn
from qtabq.table.encoding.rules import Raw
from qtabq.table.encoding.transform import CURVES, Transform
from qtabq.table.privacy import CROWD, Population

_SCREENED_ROWS = 2000  # enough to show ten values of a column that is mostly zero
_LEAST_CASES = 30  # a few sorted rows can follow a curve to within rounding by chance
_SINGLE_PRECISION = 1e-6  # of a column's size: Stata and SAS store computed columns so
_DIGITS = range(16)  # of a double, after its first


def find_transforms(
    columns: Mapping[Hashable, NumericColumn],
    raw: Raw,
    fixed: Collection[Hashable],
    populations: Mapping[Hashable, Population],
) -> Iterator[Transform]:
    """Yield the transforms that give every value of a column outside `fixed`, the plainest first.

    A column may get several, and so may the two directions of a pair.
    """
    names = [name for name, column in columns.items() if column.scale.style.family == "number"]
    if len(names) < 2:
        return
    stride = max(1, len(raw[names[0]]) // _SCREENED_ROWS)
    sample = np.array([raw[name][::stride] for name in names]).T
    probes = {i: _spread_rows(sample[:, i]) for i, name in enumerate(names) if name not in fixed}
    errors = {i: _rounding(columns[names[i]], raw[names[i]]) for i in probes if len(probes[i])}
    for curve in CURVES:
        curved = CURVES[curve].of(sample)
        for index in reversed(errors):  # a computed column usually comes after its source
            target, rows = names[index], probes[index]
            near = _near_a_line(curved[rows], sample[rows, index], errors[index])
            for source in (names[other] for other in np.flatnonzero(near) if other != index):
                cases = populations[target].first_rows(raw[source]) & ~np.isnan(raw[target])
                if cases.sum() < _LEAST_CASES:
                    continue
                x, present = CURVES[curve].of(raw[source]), ~np.isnan(raw[target])
                line = _roundest_line(x[present], raw[target][present], errors[index])
                # Columns that only differ by a little are copies, sums or offsets.
                if line and (curve != "line" or abs(line[1]) != 1):
                    steps = 2 * errors[index], columns[source].scale.grid.step
                    yield Transform(
                        target, (source,), False, (), line[0], False, curve, line[1], *steps
                    )


def _spread_rows(values: np.ndarray) -> np.ndarray:
    """Return rows with `CROWD` values from the least to the greatest, if there are so many."""
    distinct, rows = np.unique(values, return_index=True)
    rows = rows[~np.isnan(distinct)]
    return (
        rows[np.linspace(0, len(rows) - 1, CROWD).astype(int)] if len(rows) >= CROWD else rows[:0]
    )


def _rounding(column: NumericColumn, values: np.ndarray) -> float:
    """Return how far storing a computed value may have moved it."""
    step, error = column.scale.grid.step, _SINGLE_PRECISION * float(np.nanmax(np.abs(values)))
    return step / 2 + (min(error, step * _SINGLE_PRECISION) if step >= 1 else error)


def _near_a_line(x: np.ndarray, y: np.ndarray, error: float) -> np.ndarray:
    """For each column of `x`, whether the chord from the first row to the last passes by `y`."""
    with np.errstate(all="ignore"):
        chords = y[0] + (x - x[0]) / (x[-1] - x[0]) * (y[-1] - y[0])
        return (np.abs(chords - y[:, None]) <= 2 * error).all(axis=0)


def _roundest_line(x: np.ndarray, y: np.ndarray, error: float) -> tuple[float, float] | None:
    """Return the constant and factor with the fewest digits that give `y` to within `error`."""
    if np.isnan(x).any():
        return None
    first, last = x.argmin(), x.argmax()
    chord, reach = (y[last] - y[first]) / (x[last] - x[first]), 2 * error / (x[last] - x[first])
    best = minimize_scalar(
        lambda turn: np.ptp(y - (chord + turn * reach) * x), bounds=(-1, 1), options={"xatol": 1e-9}
    )
    # A line that fits far better than the rounding allows keeps the digits that make it do so.
    error = min(error, best.fun + _SINGLE_PRECISION * np.abs(y).max())
    lines = []
    for factor in _roundings(chord + best.x * reach):
        rest = y - factor * x
        low, high = rest.max() - error, rest.min() + error
        constants = (0.0, *_roundings((low + high) / 2))
        lines += [(constant, factor) for constant in constants if low <= constant <= high]
    return min(lines, key=lambda line: len("{:.15g}{:.15g}".format(*line)), default=None)


def _roundings(number: float) -> list[float]:
    return [float(f"{number:.{digits}e}") for digits in _DIGITS]
