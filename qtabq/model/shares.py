"""Turn conditions that give a column's shares into plain conditions, each with its count."""

from collections.abc import Callable, Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import LinearConstraint, milp

from qtabq.table import Schema
from qtabq.table.conditions.given_cells import read_filter
from qtabq.table.rules.raw import Raw

Plain = dict[Hashable, Any]

_ROUNDING = 0.011  # lets 0.33, 0.33 and 0.33 pass for thirds
_MOST_COMBINATIONS = 1000  # each is sampled by a call of its own
_TRIAL_ROWS = 4000  # place about 99% of the rows in the right combination; 400 place 97%
_RAKING_ROUNDS = 100  # after 20, a few rows in a thousand still move
_UNSEEN = 1e-9  # the weight of a combination that no trial row had: it is used only if it must be


def split_shares(
    schema: Schema, conditions: Any, n: int, draw: Callable[[Plain, int], Raw]
) -> list[tuple[Plain, int]]:
    """Return conditions without shares, whose counts meet every column's shares to the row.

    With shares for several columns, their combinations keep the odds ratios that they have in
    rows from `draw`.
    """
    if isinstance(conditions, pd.Series):
        conditions = conditions.to_dict()
    if not isinstance(conditions, Mapping):
        raise TypeError(
            f"conditions must be a dict of columns, or a DataFrame; got {conditions!r}."
        )
    shared = {k: dict(v) for k, v in conditions.items() if isinstance(v, Mapping | pd.Series)}
    plain = {name: wanted for name, wanted in conditions.items() if name not in shared}
    totals = [_counts(name, list(shares.values()), n) for name, shares in shared.items()]
    keys = {name: list(shares) for name, shares in shared.items()}
    for name, own in keys.items():
        read_filter(schema, {name: own})  # also a value whose share comes to no row is checked
    if not shared or not n:
        return [(plain, n)]
    counts = (
        totals[0] if len(totals) == 1 else _raked(_joint(schema, plain, keys, totals, draw), totals)
    )
    return [
        (plain | {name: keys[name][i] for name, i in zip(keys, cell, strict=True)}, int(count))
        for cell, count in np.ndenumerate(counts)
        if count
    ]


def _counts(name: Hashable, shares: list[Any], n: int) -> np.ndarray:
    """Round shares to counts that add up to `n`, by largest remainders."""
    if (
        not all(isinstance(x, Real) and float(x) >= 0 for x in shares)
        or abs(sum(shares) - 1) > _ROUNDING
    ):
        raise ValueError(
            f"The shares of {name!r} must be numbers that add up to 1; got {shares[:10]}. "
            "To allow several values in whatever shares the model gives them, use a list."
        )
    exact = np.array(shares, float) / sum(shares) * n
    counts = exact.astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: n - counts.sum()]] += 1
    return counts


def _joint(
    schema: Schema,
    plain: Plain,
    keys: dict[Hashable, list[Any]],
    totals: list[np.ndarray],
    draw: Callable[[Plain, int], Raw],
) -> np.ndarray:
    """Count the combinations, in equally many rows for each value of the rarest column."""
    if (size := np.prod([len(own) for own in totals], dtype=float)) > _MOST_COMBINATIONS:
        raise ValueError(
            f"The shares of {list(keys)} make {size:,.0f} combinations, over the limit of "
            f"{_MOST_COMBINATIONS:,}. Pass a DataFrame of conditions instead."
        )
    tests = [[read_filter(schema, {name: key}) for key in own] for name, own in keys.items()]

    def hits(conditions: Plain) -> list[np.ndarray]:
        raw = draw(conditions, _TRIAL_ROWS)
        return [np.array([test.holds(raw) for test in own]) for own in tests]

    rarest = int(np.argmin([own.sum(axis=1).min() for own in hits(plain)]))
    name, joint = list(keys)[rarest], np.full([len(own) for own in totals], _UNSEEN)
    for index in np.flatnonzero(totals[rarest]):
        found = hits(plain | {name: keys[name][index]})
        cells = np.array([own.argmax(axis=0) for own in found])
        cells[rarest] = index
        np.add.at(joint, tuple(cells[:, np.all([own.any(axis=0) for own in found], axis=0)]), 1)
    return joint


def _raked(joint: np.ndarray, totals: list[np.ndarray]) -> np.ndarray:
    """Scale `joint` to the `totals` along each axis, and round it so that they still hold."""
    unseen, places = joint.ravel() < 1, np.indices(joint.shape).reshape(joint.ndim, -1)
    table = joint.ravel()
    for _ in range(_RAKING_ROUNDS):  # iterative proportional fitting
        for place, total in zip(places, totals, strict=True):
            table = table * (total / np.maximum(np.bincount(place, table), 1e-300))[place]
    for place, total in zip(places, totals, strict=True):  # end on no more than the totals
        table = table * np.minimum(total / np.maximum(np.bincount(place, table), 1e-300), 1)[place]
    sums = np.vstack([p == np.arange(len(t))[:, None] for p, t in zip(places, totals, strict=True)])
    left = np.concatenate(totals) - sums @ (whole := np.floor(table))
    costs = 1 + whole - table + unseen * left.sum()
    extra = milp(costs, constraints=LinearConstraint(sums, left, left), integrality=1).x
    return (whole + extra.round()).astype(int).reshape(joint.shape)
