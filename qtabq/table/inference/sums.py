"""Find columns that add up exactly, to another column or to a constant.

Such columns are linearly dependent, so one QR decomposition finds them however many there are.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import qr, solve_triangular
from scipy.stats import entropy

from qtabq.table.encoding.columns import CategoricalColumn, Column, NumericColumn
from qtabq.table.encoding.rules import Raw, Total, grid_and_bounds
from qtabq.table.privacy import Population

Signs = dict[Hashable, int]
"""Columns whose sum, each with its sign, is the same in every row."""

_SPARE_ROWS = 1000  # beyond one a column, so that few dependencies arise by chance
_LEAST_SPARE_ROWS = 30
_ROUNDING = 1e-9  # of the terms' size
_EVIDENCE = 7.0  # nats, besides those for the choice of terms: one table in a thousand
_COMPLETE = 0.8  # of a total's rows must have all terms, as the others lose their relations


def is_flag(column: Column) -> bool:
    """Whether a column is 0 or 1 in every row, so that its raw form is its value."""
    return isinstance(column, CategoricalColumn) and column.labels == (0, 1)


def find_sums(
    columns: Mapping[Hashable, Column],
    raw: Raw,
    fixed: Collection[Hashable],
    populations: Mapping[Hashable, Population],
) -> Iterator[Total]:
    """Yield a rule for each exact sum. No total is in `fixed`, or is a term of another."""
    names = [n for n, c in columns.items() if is_flag(c) or _is_number(c)]
    if not any(_is_number(column) for column in columns.values()):
        return
    fixed, missing = set(fixed), {name: np.isnan(raw[name]) for name in names}
    # Missing terms may count as zero, or else leave the sum unknown.
    for complete_rows in (False, True)[: 1 + any(rows.any() for rows in missing.values())]:
        names, rows = _most_complete(names, missing) if complete_rows else (names, slice(None))
        found = list(constant_sums({name: raw[name][rows] for name in names}))
        uses = Counter(name for signs in found for name in signs)
        for signs in found:
            open_ = [name for name in signs if uses[name] == 1 and name not in fixed]
            total = _solved(signs, open_, columns, raw)
            if total is None:
                continue
            cases = populations[total.target].first_rows(*(raw[name] for name in signs))
            cases &= ~missing[total.target]
            if is_beyond_chance([raw[name][cases] for name in signs], len(signs), len(columns)):
                fixed |= set(signs)
                names = [name for name in names if name != total.target]
                yield total


def constant_sums(values: Mapping[Hashable, np.ndarray]) -> Iterator[Signs]:
    """Yield signed sums that are constant in a sample of rows, with missing values as zero."""
    if len(values) < 2:
        return
    count = len(next(iter(values.values())))
    # Each column's largest value brings in the rows where a rare one is not zero.
    peaks = [np.nan_to_num(column).argmax() for column in values.values()]
    rows = np.union1d(np.arange(0, count, max(1, count // (len(values) + _SPARE_ROWS))), peaks)
    sample = np.nan_to_num(np.array([column[rows] for column in values.values()], float))
    sample /= (largest := np.maximum(np.abs(sample).max(axis=1), 1e-300))[:, None]
    sample -= sample.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(sample, axis=1)
    # Narrow columns come first, so that a total is expressed by its parts.
    order = [i for i in np.argsort(norms * largest, kind="stable") if norms[i] > 0]
    if len(order) < 2:
        return
    names, sizes = [list(values)[i] for i in order], (norms * largest)[order]
    triangle = qr((sample[order] / norms[order, None]).T, mode="r")[0][: len(order)]
    own_part = np.pad(np.abs(triangle.diagonal()), (0, len(order) - len(triangle)))
    basis, dependent = np.flatnonzero(own_part > _ROUNDING), np.flatnonzero(own_part <= _ROUNDING)
    if not len(dependent):
        return
    rotation, solvable = qr(triangle[:, basis], mode="economic")
    factors = solve_triangular(solvable, rotation.T @ triangle[:, dependent])
    for column, scaled in zip(dependent, factors.T, strict=True):
        signs = np.rint(exact := scaled * sizes[column] / sizes[basis])
        if np.abs(signs).max() == 1 and np.allclose(signs, exact, atol=1e-3):
            terms = {names[i]: int(sign) for i, sign in zip(basis, signs, strict=True) if sign}
            yield terms | {names[column]: -1}


def differs(total: Total, raw: Raw) -> np.ndarray:
    """Mark the rows in which a total and the sum of its terms are both known, and differ."""
    size = np.nansum(np.abs([raw[name] for name in total.sources]), axis=0) + abs(total.constant)
    return np.abs(raw[total.target] - total.value(raw)) > _ROUNDING * size


def is_beyond_chance(samples: list[np.ndarray], terms: int, columns: int) -> bool:
    """Whether `samples` hold more information than it takes to pick `terms` from the `columns`."""
    nats = [len(x) * entropy(pd.Series(x).value_counts(dropna=False)) for x in samples]
    choice = np.log(2 * columns)
    return bool(min(nats) >= choice + _EVIDENCE and max(nats) >= terms * choice + _EVIDENCE)


def _is_number(column: Column) -> bool:
    return isinstance(column, NumericColumn) and column.scale.style.family == "number"


def _most_complete(
    names: list[Hashable], missing: Mapping[Hashable, np.ndarray]
) -> tuple[list[Hashable], np.ndarray]:
    """Return as many of the fullest columns as leave enough complete rows, and those rows."""
    chosen: list[Hashable] = []
    complete = np.ones(len(missing[names[0]]), bool)
    for name in sorted(names, key=lambda name: missing[name].sum()):
        if (complete & ~missing[name]).sum() >= len(chosen) + _LEAST_SPARE_ROWS:
            chosen.append(name)
            complete &= ~missing[name]
    return chosen, complete


def _solved(
    signs: Signs, open_: list[Hashable], columns: Mapping[Hashable, Column], raw: Raw
) -> Total | None:
    """Solve a sum for one of the `open_` columns, if it then holds in every row."""
    grids = [grid_and_bounds(columns[name])[0] for name in signs]
    spreads = {
        name: np.nanstd(raw[name])
        for name in open_
        if isinstance(column := columns[name], NumericColumn)
        # Its precision must be able to hold any sum of the others.
        and all(
            not column.scale.grid.step or _is_multiple(g.step, column.scale.grid.step)
            for g in grids
        )
    }
    if not spreads:
        return None
    # Errors in the terms add up, and matter least in a wide column. A true total is preferred.
    lone = {name for name in spreads if list(signs.values()).count(signs[name]) == 1}
    target = max(spreads, key=lambda name: spreads[name] * (2 if name in lone else 1))
    terms = (name for name in columns if name in signs and name != target)
    sources = tuple(sorted(terms, key=lambda name: signs[name] == signs[target]))
    total = Total(target, sources, False, tuple(-signs[name] * signs[target] for name in sources))
    rest = raw[target] - total.value(raw)
    complete, present = ~np.isnan(rest), ~np.isnan(raw[target])
    total = replace(total, skips_missing=True)
    rest = rest[complete] if complete.any() else (raw[target] - total.value(raw))[present]
    size = np.nanmax(np.abs(raw[target]))
    constant = float(grid_and_bounds(columns[target])[0].nearest(np.median(rest)))
    total = replace(total, constant=constant if abs(constant) > _ROUNDING * size else 0.0)
    if not differs(total, raw).any():
        return replace(total, skips_missing=bool(present.all() or (present & ~complete).any()))
    total = replace(total, skips_missing=False, partial=True)
    mostly_complete = complete.sum() >= _COMPLETE * present.sum()
    return total if mostly_complete and not differs(total, raw).any() else None


def _is_multiple(step: float, of: float) -> bool:
    return step > 0 and bool(np.isclose(step / of, max(round(step / of), 1)))
