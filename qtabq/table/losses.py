"""What protection took out of a column, where a user would miss it."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from qtabq.table.columns.codecs import CategoricalColumn, Column, NumericColumn
from qtabq.table.columns.intervals import containing
from qtabq.table.columns.kinds import count_labels
from qtabq.table.frames import quoted_cell
from qtabq.table.parsing import FEW_LABELS
from qtabq.table.thresholds import MIN_SUBJECTS, MIN_SUBJECTS_FOR_A_NUMBER, Population

_NOTICED_SHARE = 0.005  # of the rows; smoothing fewer changes no figure
_NOTICED_SHIFT = 0.04  # of a deviation, by which a mean moves
_NOTICED_ERRORS = 1.5  # standard errors; sampling adds to them
_NAMED_LABELS = 3


def describe_loss(
    cells: pd.Series, column: Column, raw: np.ndarray, population: Population, *, guessed: bool
) -> str | None:
    """Say what a fitted column lacks. `guessed` says that nobody has declared the subjects."""
    if not population.private or column.kind == "identifier":
        return None
    if isinstance(column, CategoricalColumn):
        return _lost_labels(cells, column)
    present = ~np.isnan(raw)
    raw, population = raw[present], population[present]
    values = _lost_numbers(raw, population, len(cells)) if guessed else None
    shift = _shifted_mean(column, raw, population) if column.kind == "numeric" else None
    return f"{values or 'outliers'}, {shift}" if shift else values


def gravest_first(losses: Mapping[Hashable, str]) -> dict[Hashable, str]:
    """Put the columns whose values are merely smoothed after those that lose a label or a mean."""
    return dict(sorted(losses.items(), key=lambda loss: loss[1].endswith(" rows")))


def _lost_numbers(raw: np.ndarray, population: Population, length: int) -> str | None:
    if population.subjects is None:
        return None
    distinct, codes, rows = np.unique(raw, return_inverse=True, return_counts=True)
    needed = MIN_SUBJECTS if len(distinct) <= FEW_LABELS else MIN_SUBJECTS_FOR_A_NUMBER
    lost = (rows >= needed) & (population.holders(codes) < needed)
    # Smoothing a value moves the distribution by no more than that value's own share.
    if rows[lost].max(initial=0) < _NOTICED_SHARE * length:
        return None
    return f"the exact value of {rows[lost].sum():,} rows"


def _lost_labels(cells: pd.Series, column: CategoricalColumn) -> str | None:
    """Among many labels a few are always rare, and (other) shows it; among few each is a class."""
    counts, kept = count_labels(cells), set(column.labels)
    is_hidden = column.spreads and column.shares[column.fallback] >= _NOTICED_SHARE
    least = 1 if len(counts) <= FEW_LABELS or is_hidden else MIN_SUBJECTS
    lost = [x for x, rows in counts.items() if x not in kept and rows >= least]
    if not lost:
        return None
    if containing(lost[0], column.labels) is not None:
        return "the outer edges of its intervals"
    more = f" and {len(lost) - _NAMED_LABELS:,} more" if len(lost) > _NAMED_LABELS else ""
    return ", ".join(map(quoted_cell, lost[:_NAMED_LABELS])) + more


def _shifted_mean(column: NumericColumn, raw: np.ndarray, population: Population) -> str | None:
    """Report a mean that is off by more than chance, and not by a trifle."""
    size = np.abs(raw).max() or 1.0  # so that no square overflows
    real = np.average(raw / size, weights=population.weights)
    mean, deviation = column.marginal.moments(size)
    if (
        abs(mean - real)
        <= deviation * max(_NOTICED_ERRORS / len(raw) ** 0.5, _NOTICED_SHIFT) + 1e-9
    ):
        return None
    return f"so that its mean is {mean * size:,.6g} and not {real * size:,.6g}"
