"""Order the columns, and find whom each depends on, by mutual information."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import entr

from qtabq.training.growth.controls import Variable

_MOST_ROWS = 30_000
_ROWS_PER_CELL = 8


def mutual_information(variables: Sequence[Variable]) -> np.ndarray:
    """In nats, less what chance alone would give."""
    coarse = [_coarse(variable) for variable in variables]
    sizes = [int(levels.max()) + 1 for levels in coarse]
    entropies = [entr(np.bincount(levels) / len(levels)).sum() for levels in coarse]
    information = np.zeros((len(variables), len(variables)))
    for i, j in combinations(range(len(variables)), 2):
        joint = np.bincount(coarse[i] * sizes[j] + coarse[j]) / len(coarse[i])
        chance = (np.count_nonzero(joint) - sizes[i] - sizes[j] + 1) / (2 * len(coarse[i]))
        shared = entropies[i] + entropies[j] - entr(joint).sum() - max(chance, 0)
        information[i, j] = information[j, i] = shared
    return information


def order_by(information: np.ndarray, early: np.ndarray) -> list[int]:
    """Take the `early` columns first; each time, the one that shares most with those before it."""
    shared = information.clip(0)
    order: list[int] = []
    pull = 1e-6 * shared.sum(axis=1) + 1e6 * early
    for _ in shared:
        order.append(int(pull.argmax()))
        pull += shared[order[-1]]
        pull[order[-1]] = -np.inf
    return order


def _coarse(variable: Variable) -> np.ndarray:
    """Merge neighbouring levels until a table of two such columns has enough rows per cell."""
    levels = variable.levels[:_MOST_ROWS].astype(np.int64)
    most = max(4, int(np.sqrt(len(levels) / _ROWS_PER_CELL)))
    if not variable.register.one_hot:
        levels = levels * min(most, len(variable.codes)) // len(variable.codes)
    return (np.bincount(levels).astype(bool).cumsum() - 1)[levels]
