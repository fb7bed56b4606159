"""Labels that are intervals, as `pandas.cut` and `qcut` make them, also once written as text.

Where pandas chose the edges, the outermost two are the least and greatest value of the data.
"""

import re
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from qtabq.table.columns.identifiers import counts_time

_NUMBER = r"-?(?:[\d.]*\d\.?(?:e[-+]?\d+)?|inf)"
_INTERVAL = re.compile(rf"([(\[])({_NUMBER})(, ?)({_NUMBER})([)\]])")
_NUDGE = 1e-3  # by which pandas lowers the first edge
_CHOSEN_DIGITS = 3  # of an edge that somebody typed, such as 18.5
_FIRST_AND_LAST_YEAR = "1678", "2262"  # times have no infinity


def edges(label: Any) -> tuple[Any, Any] | None:
    """Return a label's two edges, or None if it is no interval."""
    if isinstance(label, pd.Interval):
        return label.left, label.right
    found = _INTERVAL.fullmatch(label) if isinstance(label, str) else None
    return (float(found[2]), float(found[4])) if found and found[0].count(".") <= 2 else None


def containing(label: Any, labels: Sequence[Hashable]) -> int | None:
    """The place of the first of `labels` that holds all of the interval `label`."""
    if (own := edges(label)) is None:
        return None
    others = ((i, edges(x)) for i, x in enumerate(labels) if type(x) is type(label))
    return next((i for i, x in others if x and x[0] <= own[0] and own[1] <= x[1]), None)


def are_computed(labels: Collection[Hashable]) -> bool:
    """Whether these are all intervals, with edges that were taken from the data."""
    if not len(labels) or not all(map(edges, labels)):
        return False
    ends = [end for label in labels for end in edges(label) or ()]
    if isinstance(ends[0], pd.Timestamp):
        return any(end.day != 1 or end != end.normalize() for end in ends)
    numbers = np.array(
        [x.total_seconds() / 3600 if isinstance(x, pd.Timedelta) else x for x in ends]
    )
    numbers = np.unique(numbers[np.isfinite(numbers)])
    if not len(numbers) or (counts_time(None, numbers) and not (numbers % 1).any()):
        return False
    return not all(_is_typed(x) or _is_typed(x + _NUDGE) for x in numbers.tolist())


def opened(labels: Collection[Hashable]) -> dict[Hashable, Hashable]:
    """Map each of these intervals to itself, but for the two outermost edges, which go."""
    spans: dict[Hashable, Any] = {label: edges(label) for label in labels}
    low, high = min(x[0] for x in spans.values()), max(x[1] for x in spans.values())
    return {label: _open(label, a == low, b == high) for label, (a, b) in spans.items()}


def _is_typed(number: float) -> bool:
    return bool(np.isclose(float(f"{number:.{_CHOSEN_DIGITS}g}"), number, rtol=1e-9, atol=1e-12))


def _open(label: Any, left: bool, right: bool) -> Hashable:
    if isinstance(label, str):
        opening, low, comma, high, closing = _INTERVAL.findall(label)[0]
        return opening + ("-inf" if left else low) + comma + ("inf" if right else high) + closing
    ends: Any = -np.inf, np.inf
    if isinstance(label.left, pd.Timestamp):
        ends = [pd.Timestamp(year, tz=label.left.tz) for year in _FIRST_AND_LAST_YEAR]
    elif isinstance(label.left, pd.Timedelta):
        ends = pd.Timedelta.min.ceil("D"), pd.Timedelta.max.floor("D")
    return pd.Interval(
        ends[0] if left else label.left, ends[1] if right else label.right, label.closed
    )
