"""Order the columns, and find the earlier ones that each depends on."""

from collections.abc import Iterator, Sequence

import numpy as np

from qtabq.table.layouts.codes import pair_information
from qtabq.training.growth.variables import Variable, feature_rows

_MOST_ROWS = 30_000  # enough to rank links of a thousandth of a nat
_MOST_CELLS = 20_000_000  # of the table of features, which bounds time and memory when it is wide
_ROWS_PER_CELL = 8  # with fewer, the correction for chance is off


def mutual_information(variables: Sequence[Variable]) -> np.ndarray:
    """In nats, less what chance alone would give."""
    return pair_information(np.array([_coarse(variable) for variable in variables], ndmin=2))


def order_by(information: np.ndarray, stages: np.ndarray) -> list[int]:
    """Go by `stages`; within one, take the column that shares most with those before it."""
    shared = information.clip(0)
    pull, order = np.zeros(len(shared)), []
    left = np.argsort(-shared.sum(axis=1)[: len(stages)], stable=True)  # the best linked wins a tie
    while len(left):
        due = left[stages[left] == stages[left].min()]
        order.append(int(due[pull[due].argmax()]))
        pull, left = pull + shared[order[-1]], left[left != order[-1]]
    return order


def choose_parents(
    variables: Sequence[Variable],
    tables: Sequence[np.ndarray],
    information: np.ndarray,
    counts: Sequence[int],
) -> Iterator[list[int]]:
    """Yield up to `counts[i]` earlier variables for each, taken in turn from two rankings.

    Mutual information finds links of any shape, but its leaders often repeat each other. Stepwise
    regression on the feature `tables` finds the columns that add something.
    """
    owners = np.repeat(np.arange(len(tables)), [table.shape[1] for table in tables])
    covariance = None
    for index, count in enumerate(counts):
        closest = np.argsort(-information[index, :index], stable=True).tolist()
        if index > count > 0:
            if covariance is None:
                rows = slice(min(_MOST_ROWS, _MOST_CELLS // (len(owners) + 1)))
                features = feature_rows(variables, tables, rows)
                features -= features.mean(axis=0)
                covariance = (features.T @ features).astype(float)
            first, stop = owners.searchsorted([index, index + 1])
            adding = owners[_stepwise(covariance[:stop, :stop], first, count)].tolist()
            turns = (parent for pair in zip(closest, adding, strict=False) for parent in pair)
            closest = list(dict.fromkeys([*turns, *closest]))
        yield closest[:count]


def _stepwise(covariance: np.ndarray, first: int, count: int) -> list[int]:
    """Pick the features before `first` that explain most of the rest, beyond those picked."""
    whole = covariance.diagonal()
    cross, left = covariance[first:, :first].copy(), whole[:first].copy()
    factor, picked = np.zeros((count, len(covariance))), []
    for step in range(min(count, first) if len(cross) else 0):
        usable = left > 1e-3 * whole[:first]  # single precision leaves this much of a copy
        gains = usable * (1 / (whole[first:] + 1) @ cross**2) / np.where(usable, left, 1)
        if not gains[best := int(gains.argmax())]:
            break
        row = factor[step] = (covariance[best] - factor[:, best] @ factor) / np.sqrt(left[best])
        cross -= np.outer(row[first:], row[:first])
        left -= row[:first] ** 2
        picked.append(best)
    return picked


def _coarse(variable: Variable) -> np.ndarray:
    """Merge neighbouring levels until a table of two such columns has enough rows per cell."""
    levels = variable.levels[:_MOST_ROWS].astype(np.int64)
    most = max(4, int(np.sqrt(len(levels) / _ROWS_PER_CELL)))
    if not variable.register.one_hot:
        levels = levels * min(most, len(variable.codes)) // len(variable.codes)
    return (np.bincount(levels).astype(bool).cumsum() - 1)[levels]
