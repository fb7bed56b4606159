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

from qtabq.table.columns.codecs import CategoricalColumn, Column, NumericColumn
from qtabq.table.rules.relations import ROUNDING, Raw, Total, grid_and_bounds
from qtabq.table.thresholds import Population

Signs = dict[Hashable, int]
"""Columns whose sum, each with its sign, is the same in every row."""

_SPARE_ROWS = 1000  # beyond one a column, so that few dependencies arise by chance
_LEAST_SPARE_ROWS = 30  # the same where complete rows are scarce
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
    names = [n for n, c in columns.items() if is_flag(c) or is_number(c)]
    if not any(is_number(column) for column in columns.values()):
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
    basis, dependent = np.flatnonzero(own_part > ROUNDING), np.flatnonzero(own_part <= ROUNDING)
    if not len(dependent):
        return
    rotation, solvable = qr(triangle[:, basis], mode="economic")
    factors = solve_triangular(solvable, rotation.T @ triangle[:, dependent])
    for column, scaled in zip(dependent, factors.T, strict=True):
        signs = np.rint(exact := scaled * sizes[column] / sizes[basis])
        if np.abs(signs).max() == 1 and np.allclose(signs, exact, atol=1e-3):
            terms = {names[i]: int(sign) for i, sign in zip(basis, signs, strict=True) if sign}
            yield terms | {names[column]: -1}


def is_beyond_chance(samples: list[np.ndarray], terms: int, columns: int) -> bool:
    """Whether `samples` hold more information than it takes to pick `terms` from the `columns`."""
    nats = [len(x) * entropy(pd.Series(x).value_counts(dropna=False)) for x in samples]
    choice = np.log(2 * columns)
    return bool(min(nats) >= choice + _EVIDENCE and max(nats) >= terms * choice + _EVIDENCE)


def is_number(column: Column) -> bool:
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
    if (column := _best_target(signs, open_, columns, raw)) is None:
        return None
    target = column.name
    terms = (name for name in columns if name in signs and name != target)
    sources = tuple(sorted(terms, key=lambda name: signs[name] == signs[target]))
    total = Total(target, sources, False, tuple(-signs[name] * signs[target] for name in sources))
    rest = raw[target] - total.value(raw)
    complete, present = ~np.isnan(rest), ~np.isnan(raw[target])
    total = replace(total, skips_missing=True)
    rest = rest[complete] if complete.any() else (raw[target] - total.value(raw))[present]
    size = np.nanmax(np.abs(raw[target]))
    constant = float(column.scale.grid.nearest(np.median(rest)))
    total = replace(total, constant=constant if abs(constant) > ROUNDING * size else 0.0)
    if not total.differs(raw).any():
        return replace(total, skips_missing=bool(present.all() or (present & ~complete).any()))
    total = replace(total, skips_missing=False, partial=True)
    mostly_complete = complete.sum() >= _COMPLETE * present.sum()
    return total if mostly_complete and not total.differs(raw).any() else None


def _best_target(
    signs: Signs, open_: list[Hashable], columns: Mapping[Hashable, Column], raw: Raw
) -> NumericColumn | None:
    """The column that loses least by being computed, and whose precision can hold any such sum."""
    steps = [grid_and_bounds(columns[name])[0].step for name in signs]
    merits = {}
    for name in open_:
        if not isinstance(column := columns[name], NumericColumn):
            continue
        if not (own := column.scale.grid.step) or all(_is_multiple(step, own) for step in steps):
            # The terms' errors add up. They matter least in a wide column without a spike.
            merits[column] = np.nanstd(raw[name]) * (1 - column.marginal.largest_spike)
            if list(signs.values()).count(signs[name]) == 1:
                merits[column] *= 2  # in doubt, the true total, which is what users expect
    return max(merits, key=merits.__getitem__, default=None)


def _is_multiple(step: float, of: float) -> bool:
    return step > 0 and bool(np.isclose(step / of, max(round(step / of), 1)))
