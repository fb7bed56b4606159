"""Give each column of noisy rows its own distribution back, by changing as few cells as possible.

This reads only the shares that the encoding keeps for each column on its own. It knows nothing of
the circuit, so it cannot add a relation between columns that the shots do not have.
"""

import numpy as np

from qtabq.engines.draws import draw_indices
from qtabq.table import Schema
from qtabq.table.columns.codecs import Column, NumericColumn


def restore_columns(
    schema: Schema, values: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return valid register `values` restored, and the share of each row's fields that moved."""
    values, moved = values.copy(), np.zeros(len(values))
    for field in schema.fields:
        column = schema.by_name[field.name]
        if column.kind == "identifier":  # keeps no shares
            continue
        levels = field.level_of(values[:, field.register])
        rows, new = _moves(levels, level_shares(column), rng)
        old_codes = values[rows, field.register] // field.stride % field.radix
        values[rows, field.register] += (field.codes[new] - old_codes) * field.stride
        moved[rows] += 1 / len(schema.fields)
    return values, moved


def level_shares(column: Column) -> np.ndarray:
    """Return the share of each label's level, or of each bin among the numbers present."""
    if not isinstance(column, NumericColumn):
        return np.bincount(column.label_levels, column.shares)
    inner = column.marginal.share_below(column.starts[1:] - column.scale.grid.step / 2)
    return np.diff(inner, prepend=0, append=1).clip(min=0)


def _moves(
    levels: np.ndarray, shares: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Choose the rows to take from levels that are too common, and their new levels."""
    rows = np.flatnonzero(levels < len(shares))
    seen = np.bincount(levels[rows], minlength=len(shares))
    excess = seen - shares * len(rows)
    # Chance alone leaves an excess too. James and Stein's factor removes that part, so that few
    # shots or a clean chip are left nearly as they are.
    chi_squared = (excess**2 / (shares * len(rows) + 1)).sum()
    if chi_squared <= len(shares):
        return rows[:0], rows[:0]
    excess *= 1 - len(shares) / chi_squared
    rows = rows[rng.random(len(rows)) * seen[levels[rows]] < excess[levels[rows]]]
    return rows, draw_indices((-excess).clip(min=0), len(rows), rng)
