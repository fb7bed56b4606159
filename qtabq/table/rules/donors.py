"""Mend the rows that no single rule could, with the values of a like row that keeps them all.

Each rule moves one column. That fails where a row's orderings contradict each other, or where a
formula leaves its range and none of its arguments may move. Surveys are edited in the same way.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import scipy  # its submodules load on first use

from qtabq.table.columns.codecs import NumericColumn
from qtabq.table.rules.computed import ROUNDING, Equation
from qtabq.table.rules.constraints import Between, Key, Order, Proviso
from qtabq.table.rules.raw import Columns, Raw, numeric_column
from qtabq.table.rules.relations import Relation, findings_of

# Each so many broken rows choose among so many donors of their own, so that few share one.
_TAKERS, _DONORS = 128, 1024

Faults = list[tuple[Hashable, np.ndarray]]
"""Columns, each with the rows in which it breaks a rule."""


def out_of_range(relations: Sequence[Relation], raw: Raw, columns: Columns) -> Faults:
    """Find where a rule has carried a column out of its bounds, or a formula has no value."""
    errors = {x.target: 0.0 for x in relations if isinstance(x, Between)}
    equations = [x for x in relations if isinstance(x, Equation)]
    errors |= {x.column: x.error for x in equations if x.keeps_range}
    faults = [(x.column, x.undefined(raw, columns)) for x in equations if x.always_defined]
    for name, error in errors.items():
        low, high = numeric_column(columns, name).bounds
        margin = error + ROUNDING * (high - low)
        faults.append((name, (raw[name] < low - margin) | (raw[name] > high + margin)))
    return faults


def take_from_donors(
    relations: Sequence[Relation], raw: Raw, columns: Columns, rng: np.random.Generator
) -> None:
    """Give each row that still breaks a rule a donor's values in all the columns tied to it."""
    limits = (x for x in findings_of(relations) if isinstance(x, Order | Proviso))
    faults = [(x.names[0], x.differs(raw)) for x in limits] + out_of_range(relations, raw, columns)
    if not (faults := [(name, rows) for name, rows in faults if rows.any()]):
        return
    for names in _tied(relations):
        if not (own := [rows for name, rows in faults if name in names]):
            continue
        broken = np.any(own, axis=0)
        takers, donors = np.flatnonzero(broken), np.flatnonzero(~broken)
        for start in range(0, len(takers) * bool(len(donors)), _TAKERS):
            rows = takers[start : start + _TAKERS]
            some = rng.choice(donors, min(len(donors), _DONORS), replace=False)
            points = np.hstack([_scaled(columns, x, raw[x][np.r_[rows, some]]) for x in names])
            distances = scipy.spatial.distance.cdist(*np.split(points, [len(rows)]), "cityblock")
            for name in names:
                raw[name][rows] = raw[name][some[distances.argmin(axis=1)]]


def _tied(relations: Sequence[Relation]) -> list[dict[Hashable, None]]:
    """Return the groups of columns that rules connect. Keys are settled later."""
    groups: list[dict[Hashable, None]] = []
    for rule in (rule for rule in relations if not isinstance(rule, Key)):
        orders = (name for order in getattr(rule, "orders", ()) for name in order.names)
        own = dict.fromkeys([rule.target, *rule.sources, *orders])
        apart = [group for group in groups if own.keys().isdisjoint(group)]
        groups = [*apart, {x: None for group in groups if group not in apart for x in group} | own]
    return groups


def _scaled(columns: Columns, name: Hashable, values: np.ndarray) -> np.ndarray:
    """Return coordinates in which a gap, another label and two deviations are about as far."""
    if not isinstance(columns[name], NumericColumn):
        return values[:, None] == np.unique(values[:_TAKERS])
    missing = np.isnan(values)
    if missing.all():
        return missing[:, None]
    centred = np.nan_to_num(values - np.nanmean(values))
    return np.column_stack([centred / (centred.std() or 1), 2 * missing])
