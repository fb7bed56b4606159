"""A column's rhythm, so that interpolation keeps out of nights, weekends and unused last digits.

A rhythm is two rows: places within one period, and the share of values before each.
"""

from typing import Any

import numpy as np
import scipy  # its submodules load on first use

from qtabq.table.privacy import MIN_SUBJECTS

HOUR, DAY, _WEEK = 3_600.0, 86_400.0, 604_800.0
_NEARLY_NEVER = 1e-6  # an idle stretch keeps a trace of weight, so that the clock can be inverted
_SIGNIFICANCE = 1e-4  # a table has many columns, and a false rhythm would only copy noise
_MOST_STEPS = 1e12  # beyond, a double cannot place a value within its period


def weekly_rhythm(seconds: np.ndarray, step: float) -> np.ndarray | None:
    """Return the rhythm of hours and weekdays, or None if none is clear."""
    days = _shares(seconds // DAY % 7, 7)
    hours = _shares(seconds // HOUR % 24, 24) if step < DAY else np.ones(1)
    return _rhythm(np.outer(days, hours).ravel(), _WEEK, step)


def digit_rhythm(numbers: np.ndarray, step: float) -> np.ndarray | None:
    """Return the rhythm of the last two digits, as prices in .99 and times like 1745 have."""
    if np.abs(numbers).max() >= _MOST_STEPS * step:
        return None
    distinct = np.unique(np.rint(numbers / step))
    counts = np.bincount((distinct % 100).astype(int), minlength=100).reshape(10, 10)
    if not _is_uneven(counts):
        return None
    # Rare endings share their values with the unseen ones that are made of seen digits.
    rare = np.outer(counts.any(axis=1), counts.any(axis=0)) & (counts < MIN_SUBJECTS)
    weights = np.where(rare, counts[rare].sum() / max(rare.sum(), 1), counts)
    return _rhythm(weights.ravel() + _NEARLY_NEVER * counts.mean(), 100 * step, step)


def to_busy_time(x: Any, rhythm: np.ndarray) -> np.ndarray:
    """Count periods on a clock that runs as fast as values arrive."""
    periods, rest = np.divmod(x - rhythm[0, 0], np.ptp(rhythm[0]))
    return periods + np.interp(rest + rhythm[0, 0], *rhythm)


def from_busy_time(busy: np.ndarray, rhythm: np.ndarray) -> np.ndarray:
    periods, share = np.divmod(busy, 1)
    return periods * np.ptp(rhythm[0]) + np.interp(share, *rhythm[::-1])


def _rhythm(weights: np.ndarray, period: float, step: float) -> np.ndarray | None:
    if np.ptp(weights) == 0:
        return None
    shares = np.append(0, weights.cumsum()) / weights.sum()
    return np.array([np.linspace(0, period, len(shares)) - step / 2, shares])


def _shares(slots: np.ndarray, count: int) -> np.ndarray:
    rows = np.bincount(slots.astype(int), minlength=count)
    if not _is_uneven(rows):
        return np.ones(count)
    return np.where(rows >= MIN_SUBJECTS, rows, 0) + _NEARLY_NEVER * rows.mean()


def _is_uneven(counts: np.ndarray) -> bool:
    return bool(scipy.stats.chisquare(counts, axis=None).pvalue < _SIGNIFICANCE)
