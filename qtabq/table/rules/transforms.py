"""Find columns that are another in a new unit, or its logarithm or a power of it."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from qtabq.table.columns.codecs import NumericColumn
from qtabq.table.rules.relations import CURVES, Raw, Transform
from qtabq.table.rules.sums import is_number
from qtabq.table.thresholds import CROWD, Population

_SCREENED_ROWS = 2000  # enough to show ten values of a column that is mostly zero
_LEAST_CASES = 30  # a few sorted rows can follow a curve to within rounding by chance
_SINGLE_ERROR = 1e-6  # of a column's size, after a few steps in single precision, as Stata takes
_PRINTED_ERROR = 1e-8  # of a column's range: files often keep nine or ten digits of a double
_DIGITS = range(16)  # of a double, after its first


def find_transforms(
    columns: Mapping[Hashable, NumericColumn],
    raw: Raw,
    fixed: Collection[Hashable],
    populations: Mapping[Hashable, Population],
) -> dict[Hashable, Transform]:
    """Return the plainest transform that gives every value of a column, for those not `fixed`."""
    found: dict[Hashable, Transform] = {}
    alike: set[tuple[Hashable, Hashable]] = set()
    numbers = {name: c for name, c in columns.items() if is_number(c)}
    for curve, source, target, error in _screened(numbers, raw, fixed):
        if target in found or (source, target) in alike or _follows(source, target, found):
            continue
        present = ~np.isnan(raw[target])
        if np.count_nonzero(populations[target].first_rows(raw[source]) & present) < _LEAST_CASES:
            continue
        line = _roundest_line(CURVES[curve].of(raw[source][present]), raw[target][present], error)
        if line and curve == "line" and abs(line["factor"]) == 1:
            alike.add((source, target))  # what sets them apart is for an offset to keep
        elif line:
            line.update(curve=curve, error=error, source_step=columns[source].scale.grid.step)
            found[target] = Transform(target, (source,), skips_missing=False, **line)
    return found


def _screened(
    columns: Mapping[Hashable, NumericColumn], raw: Raw, fixed: Collection[Hashable]
) -> Iterator[tuple[str, Hashable, Hashable, float]]:
    """Yield each curve, source and target that fit on a few rows, with the target's rounding."""
    if len(names := list(columns)) < 2:
        return
    stride = max(1, len(raw[names[0]]) // _SCREENED_ROWS)
    sample = np.array([raw[name][::stride] for name in names]).T
    targets = []
    for name, values in zip(names, sample.T, strict=True):
        distinct, rows = np.unique(values, return_index=True)
        rows = rows[~np.isnan(distinct)]
        if name not in fixed and len(rows) >= CROWD:
            rows = rows[np.linspace(0, len(rows) - 1, CROWD).astype(int)]
            targets.append((name, rows, values[rows], _rounding(columns[name], raw[name])))
    for curve in CURVES:
        curved = CURVES[curve].of(sample)
        for target, rows, values, error in reversed(targets):  # most come after their source
            for index in np.flatnonzero(_near_a_line(curved[rows], values, error)):
                yield curve, names[index], target, error


def _follows(name: Hashable, other: Hashable, found: Mapping[Hashable, Transform]) -> bool:
    """Whether a column is `other`, or is computed from it."""
    while name != other and name in found:
        name = found[name].sources[0]
    return name == other


def _rounding(column: NumericColumn, values: np.ndarray) -> float:
    """Return how far computing and storing a value may have moved it."""
    step, values = column.scale.grid.step, values[~np.isnan(values)]
    if step >= 1:  # whole numbers are exact, however large
        return step * (0.5 + _PRINTED_ERROR)
    with np.errstate(over="ignore"):
        if np.allclose(values.astype(np.float32), values, _PRINTED_ERROR / 10, step):
            return step / 2 + _SINGLE_ERROR * float(np.abs(values).max())
        return step / 2 + _PRINTED_ERROR * float(np.ptp(values))


def _near_a_line(x: np.ndarray, y: np.ndarray, error: float) -> np.ndarray:
    """For each column of `x`, whether the chord from the first row to the last passes by `y`."""
    with np.errstate(all="ignore"):
        chords = y[0] + (x - x[0]) / (x[-1] - x[0]) * (y[-1] - y[0])
        return (np.abs(chords - y[:, None]) <= 2 * error).all(axis=0)


def _roundest_line(x: np.ndarray, y: np.ndarray, error: float) -> dict[str, Any] | None:
    """Return the constant and factor with the fewest digits that give `y` to within `error`."""
    if np.isnan(x).any():
        return None
    first, last = x.argmin(), x.argmax()
    chord, reach = (y[last] - y[first]) / (x[last] - x[first]), 2 * error / (x[last] - x[first])
    best = minimize_scalar(
        lambda turn: np.ptp(y - (chord + turn * reach) * x), bounds=(-1, 1), options={"xatol": 1e-9}
    )
    # A line that fits far better than the rounding allows keeps the digits that make it do so.
    error = min(error, best.fun + _SINGLE_ERROR * np.abs(y).max())
    lines = []
    for factor in _roundings(chord + best.x * reach):
        rest = y - factor * x
        low, high = rest.max() - error, rest.min() + error
        constants = (0.0, *_roundings((low + high) / 2))
        lines += [{"constant": c, "factor": factor} for c in constants if low <= c <= high]
    return min(
        lines, key=lambda line: len("{constant:.15g}{factor:.15g}".format(**line)), default=None
    )


def _roundings(number: float) -> list[float]:
    return [float(f"{number:.{digits}e}") for digits in _DIGITS]
