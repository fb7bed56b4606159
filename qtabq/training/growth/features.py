"""A column as the numbers that an analyst's regression would use."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from qtabq.table.privacy import CROWD
from qtabq.training.growth.controls import Variable

_MOST_INDICATORS = 16


def scores(variable: Variable) -> np.ndarray:
    """Return two standardised numbers for each ordered level: its normal score and its value.

    The first is close to the logarithm of a skewed column, which is how analysts often use one.
    """
    counts = variable.counts[: len(variable.values)]
    shares = counts / counts.sum()
    density = np.exp(-(ndtri(np.append(0, shares.cumsum()).clip(0, 1)) ** 2) / 2)
    both = np.column_stack([-np.diff(density) / shares, variable.values])
    both /= np.abs(both).max(axis=0) + np.finfo(float).tiny  # squares of huge numbers overflow
    both -= shares @ both
    return both / np.sqrt(shares @ both**2 + np.finfo(float).tiny)


def feature_table(variable: Variable) -> np.ndarray:
    """Return (levels, features): the scores, and an indicator for each common unordered level."""
    ranked, holders = len(variable.values), variable.holders
    common = ranked + np.argsort(-holders[ranked:], stable=True)[:_MOST_INDICATORS]
    common = common[holders[common] >= CROWD][0 if ranked else 1 :]  # one label is the baseline
    table = np.arange(len(holders))[:, None] == common
    if ranked > 1:
        table = np.hstack([np.pad(scores(variable), ((0, len(holders) - ranked), (0, 0))), table])
    return table.astype(np.float32)


def feature_rows(
    variables: Sequence[Variable], tables: Sequence[np.ndarray], rows: np.ndarray | slice
) -> np.ndarray:
    """Return (rows, features) for all the variables."""
    pairs = zip(variables, tables, strict=True)
    return np.hstack([table.take(variable.levels[rows], axis=0) for variable, table in pairs])
