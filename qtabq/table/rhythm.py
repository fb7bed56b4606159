"""The weekly rhythm of a time column, so that interpolation keeps out of nights and weekends."""

from typing import Any

import numpy as np

from qtabq.table.privacy import MIN_ROWS

_HOUR, _DAY, _WEEK = 3_600.0, 86_400.0, 604_800.0
_NEARLY_NEVER = 1e-6


def find_rhythm(seconds: np.ndarray, step: float) -> np.ndarray | None:
    """Return (second of the week, share of rows before it), or None if no rhythm is clear."""
    days = _shares(seconds // _DAY % 7, 7)
    hours = _shares(seconds // _HOUR % 24, 24) if step < _DAY else np.ones(1)
    weights = np.outer(days, hours).ravel()
    if np.ptp(weights) == 0:
        return None
    shares = np.append(0, weights.cumsum()) / weights.sum()
    return np.array([np.linspace(0, _WEEK, len(shares)) - step / 2, shares])


def to_busy_time(seconds: Any, rhythm: np.ndarray) -> np.ndarray:
    """Time in weeks, on a clock that runs as fast as rows arrive."""
    weeks, rest = np.divmod(seconds - rhythm[0, 0], _WEEK)
    return weeks + np.interp(rest + rhythm[0, 0], *rhythm)


def from_busy_time(busy: np.ndarray, rhythm: np.ndarray) -> np.ndarray:
    weeks, share = np.divmod(busy, 1)
    return weeks * _WEEK + np.interp(share, *rhythm[::-1])


def _shares(slots: np.ndarray, count: int) -> np.ndarray:
    rows = np.bincount(slots.astype(int), minlength=count)
    chi_square = rows.var() * count / rows.mean()
    if chi_square < count + 5 * np.sqrt(2 * count):
        return np.ones(count)
    return np.where(rows >= MIN_ROWS, rows, 0) + _NEARLY_NEVER * rows.mean()
