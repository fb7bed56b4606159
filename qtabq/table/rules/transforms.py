"""Find columns that are another in a new unit, or its logarithm or a power of it."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from qtabq.table.rules.equations import SINGLE_ERROR, checked, rounding, roundings, written
from qtabq.table.rules.expressions import linear, read_formula, value_of
from qtabq.table.rules.search import ROWS_PER_EXCEPTION, Search, family, steps_of
from qtabq.table.thresholds import CROWD

# Of two curves that undo each other, the one that people usually apply comes first.
_CURVES = ("x0", "log(x0)", "log1p(x0)", "x0**2", "x0**3", "x0**-1", "sqrt(x0)", "exp(x0)")
_LEAST_CASES = 30  # a few sorted rows can follow a curve to within rounding by chance
# The ranks between which ten values are screened. One set may hit a typo, and the ends often do.
_SCREENS = ((0.0, 1.0), (0.04, 0.93))


def find_transforms(search: Search) -> None:
    """Find the plainest transform that gives nearly every value of a column."""
    raw, alike = search.raw, set()
    for curve, source, target, error, ends in _screened(search):
        if (source, target) in alike or not search.can_compute(target, [source]):
            continue
        curved = _curved(curve, raw[source])
        rows = ~np.isnan(curved + raw[target])
        if (search.populations[target].first_rows(raw[source]) & rows).sum() < _LEAST_CASES:
            continue
        line = _line_through_most(
            curved[rows], raw[target][rows], error, curved[ends], raw[target][ends]
        )
        if line and curve == "x0" and abs(line[1]) == 1:
            alike.add((source, target))  # what sets them apart is for an offset to keep
        elif line:
            text = linear([line[1]], line[0])[1].replace("x0", curve)
            if found := checked(replace(written(target, text, source), error=error), search):
                # The constants were fitted to these rows, so other rows get twice the error.
                steps = steps_of(search.columns, [source])
                search.add(replace(found, error=2 * error, steps=steps))


def _curved(curve: str, values: np.ndarray) -> np.ndarray:
    curved = value_of(read_formula(curve)[0], [values])
    return np.where(np.isfinite(curved), curved, np.nan)


def _screened(search: Search) -> Iterator[tuple[str, Hashable, Hashable, float, np.ndarray]]:
    """Yield each curve, source and target that fit on a few rows.

    With them come the target's rounding, and the outermost two of these rows.
    """
    columns = {name: c for name, c in search.numeric.items() if family(c) == "number"}
    if len(names := list(columns)) < 2:
        return
    sample = np.array(list(search.sample(names).values())).T
    targets = []
    for name, values in zip(names, sample.T, strict=True):
        distinct, rows = np.unique(values, return_index=True)
        rows = rows[~np.isnan(distinct)]
        if search.is_open(name) and len(rows) >= CROWD:
            error = rounding(columns[name], search.raw[name])
            for ranks in _SCREENS:
                own = rows[(np.linspace(*ranks, CROWD) * (len(rows) - 1)).round().astype(int)]
                targets.append((name, own, values[own], error))
    for curve in _CURVES:
        curved = _curved(curve, sample)
        for target, rows, values, error in reversed(targets):  # most come after their source
            near, first, last = _near_a_line(curved[rows], values, error)
            for i in np.flatnonzero(near):
                yield curve, names[i], target, error, search.some_rows[rows[[first[i], last[i]]]]


def _near_a_line(x: np.ndarray, y: np.ndarray, error: float) -> tuple[np.ndarray, ...]:
    """For each column of `x`, whether the chord between its outermost rows passes by `y`.

    Those two rows are returned too. Half of the rows may be missing.
    """
    known, columns = ~np.isnan(x), np.arange(x.shape[1])
    first, last = known.argmax(axis=0), len(x) - 1 - known[::-1].argmax(axis=0)
    with np.errstate(all="ignore"):
        along = (x - x[first, columns]) / (x[last, columns] - x[first, columns])
        near = np.abs(y[first] + along * (y[last] - y[first]) - y[:, None]) <= 2 * error
    return (near | ~known).all(axis=0) & (known.mean(axis=0) > 0.5), first, last


def _line_through_most(
    x: np.ndarray, y: np.ndarray, error: float, x_ends: np.ndarray, y_ends: np.ndarray
) -> tuple[float, float] | None:
    """Fit the rows that lie near the chord between two ends, and else the best of these."""
    along = (x - x_ends[0]) / (x_ends[1] - x_ends[0])
    misfit = y - y_ends[0] - along * (y_ends[1] - y_ends[0])
    near = np.abs(misfit) <= error * (1 + np.abs(along) + np.abs(1 - along))
    if near.sum() < len(x) - (most := len(x) // ROWS_PER_EXCEPTION):
        return None
    x, y, along, misfit = x[near], y[near], along[near], misfit[near]
    if line := _roundest_line(x, y, error):
        return line
    # A typo in the last digit is near the chord too.
    best = np.abs(misfit - np.polyval(np.polyfit(along, misfit, 1), along)).argsort()
    best = best[: len(near) - most]
    return _roundest_line(x[best], y[best], error)


def _roundest_line(x: np.ndarray, y: np.ndarray, error: float) -> tuple[float, float] | None:
    """Return the constant and factor with the fewest digits that give `y` to within `error`."""
    first, last = x.argmin(), x.argmax()
    if first == last:
        return None
    chord, reach = (y[last] - y[first]) / (x[last] - x[first]), 2 * error / (x[last] - x[first])
    best = minimize_scalar(
        lambda turn: np.ptp(y - (chord + turn * reach) * x), bounds=(-1, 1), options={"xatol": 1e-9}
    )
    # A line that fits far better than the rounding allows keeps the digits that make it do so.
    error = min(error, best.fun + SINGLE_ERROR * np.abs(y).max())
    lines = []
    for factor in roundings(chord + best.x * reach):
        rest = y - factor * x
        low, high = rest.max() - error, rest.min() + error
        lines += [(c, factor) for c in (0.0, *roundings((low + high) / 2)) if low <= c <= high]
    return min(lines, key=lambda line: len("{:.15g}{:.15g}".format(*line)), default=None)
