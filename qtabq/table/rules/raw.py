"""Raw values as the rules see them: their precision, their range, and how to solve for one."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from qtabq.table.columns.codecs import (
    Column,
    NumericColumn,
)
from qtabq.table.columns.scales import Grid

Raw = dict[Hashable, np.ndarray]
Columns = Mapping[Hashable, Column]
Ends = tuple[float, float]

FAR = 0.05  # of a column's range: more than its private bounds lie inside its true ones
_TINY = 1e-9
_HALVINGS = 60  # narrow any range down to the last digit of a double


def numeric_column(columns: Columns, name: Hashable) -> NumericColumn:
    column = columns[name]
    assert isinstance(column, NumericColumn)
    return column


def grid_and_bounds(term: Column) -> tuple[Grid, Ends]:
    """A term that is no number is a 0/1 flag, whose raw form is its value."""
    return (
        (term.scale.grid, term.bounds) if isinstance(term, NumericColumn) else (Grid(1.0), (0, 1))
    )


def as_numbers(column: Column, raw: np.ndarray) -> np.ndarray:
    """Return raw values as numbers, also where a lookup has made labels of them."""
    if isinstance(column, NumericColumn):
        return raw
    return np.array([*column.labels, None], float)[raw.astype(int)]


def stretched(column: Column, stretch: float) -> Ends:
    """Return a column's range, wider by `stretch` times itself. An amount keeps its sign."""
    low, high = grid_and_bounds(column)[1]
    reach = stretch * (high - low) if isinstance(column, NumericColumn) else 0
    is_amount = low >= 0 and column.kind != "datetime"
    return max(low - reach, 0) if is_amount else low - reach, high + reach


def coarseness(term: Column) -> float:
    """Return a column's step, as a share of its range."""
    grid, (low, high) = grid_and_bounds(term)
    return grid.step / ((high - low) or 1)


def crossing(
    function: Callable[[np.ndarray], np.ndarray], levels: np.ndarray, ends: Ends, step: float
) -> np.ndarray:
    """Return where a monotone function of each row reaches its level, or else the nearer end.

    It is found to a thousandth of `step`: at once on a straight line, and else by bisection.
    """
    low, high = (np.full(len(levels), float(end)) for end in ends)
    first, middle, last = tried = np.array([function(x) for x in (low, (low + high) / 2, high)])
    parts = 1000 * max((ends[1] - ends[0]) / step if step else np.inf, 1)
    with np.errstate(all="ignore"):
        rise, missing = last - first, np.isnan(tried).all(axis=0)
        way = np.nan_to_num((levels - first) / rise, nan=1).clip(0, 1)
        found = (1 - way) * low + way * high
        bends = np.abs([middle - first - rise / 2, function(found) - first - way * rise])
        if ((bends <= np.abs(rise) / parts) | missing).all():
            return found
    sign = np.where((last < middle) | (middle < first), -1, 1)
    for _ in range(int(min(np.log2(parts) + 1, _HALVINGS))):
        middle = (low + high) / 2
        reached = sign * function(middle) >= sign * levels
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return (low + high) / 2


def solutions(
    function: Callable[[np.ndarray], np.ndarray],
    aims: np.ndarray,
    margin: float,
    ends: Ends,
    step: float,
    now: np.ndarray,
) -> np.ndarray:
    """Return where a function of each row is `margin` under its aim, and where so far over it.

    It may turn or jump at zero, as a square or a quotient does. Each sign is then searched by
    itself, and that of the value `now` is kept unless the other comes nearer.
    """

    def search(own: Ends) -> np.ndarray:
        return np.array([crossing(function, aims + x, own, step) for x in (-margin, margin)])

    least = step or _TINY * (ends[1] - ends[0])
    if not ends[0] <= -least < least <= ends[1]:
        return search(ends)
    rises = np.diff(
        [function(np.full(len(aims), x)) for x in (ends[0], -least, least, ends[1])], 1, 0
    )
    if not ((rises > 0).any(axis=0) & (rises < 0).any(axis=0)).any():
        return search(ends)
    below, above = search((ends[0], -least)), search((least, ends[1]))
    misses = [np.abs(function(x.mean(axis=0)) - aims) for x in (below, above)]
    is_tie = np.abs(misses[0] - misses[1]) <= margin + _TINY * np.abs(aims)
    return np.where(np.where(is_tie, now < 0, misses[0] < misses[1]), below, above)


def with_exceptions(text: str, exceptions: int) -> str:
    rows = "1 real row breaks" if exceptions == 1 else f"{exceptions:,} real rows break"
    return f"{text} ({rows} it)" if exceptions else text
