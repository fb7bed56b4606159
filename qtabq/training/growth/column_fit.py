"""Fit all the splits that prepare one register."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from qtabq.ansatz import Control, Rotation
from qtabq.training.growth.controls import Variable, branches, prefix_controls
from qtabq.training.growth.split_fit import Parents, Prices, fit_split

MOST_ROWS_PER_SPLIT = 60_000


@dataclass(frozen=True)
class Split:
    """Among the register's levels `low` to `high`, those from `middle` on say yes."""

    kind: str
    targets: tuple[int, ...]
    controls: tuple[Control, ...]
    low: int
    middle: int
    high: int


@dataclass(frozen=True)
class FittedSplit:
    """`profit` is the log-likelihood less prices; `gain` is what controls add to it, per row."""

    rotations: list[Rotation]
    angles: np.ndarray
    profit: float
    gain: float


def splits_of(variable: Variable, first: int) -> Iterator[Split]:
    """The splits of a register that starts at qubit `first`, in circuit order."""
    codes, size = variable.codes, variable.register.size
    if variable.register.one_hot:
        for position in range(int(codes[-1])):
            low, middle = codes.searchsorted([position, position + 1]).tolist()
            targets = (first + position, first + position + 1)
            yield Split("givens", targets, (), low, middle, len(codes))
        return
    for depth in range(size):
        for low, high in branches(codes, size, depth):
            middle = high - int((codes[low:high] >> (size - 1 - depth) & 1).sum())
            own = prefix_controls(codes, size, depth, low, high)
            if middle < high:
                controls = tuple((first + position, value) for position, value in own)
                yield Split("ry", (first + depth,), controls, low, middle, high)


def fit_splits(
    splits: list[Split], levels: np.ndarray, parents: Parents, prices: Prices
) -> list[FittedSplit]:
    """Fit splits to rows in random order, which lets a long table stop at its first rows."""
    fitted = []
    for split in splits:
        reaching = np.flatnonzero((split.low <= levels) & (levels < split.high))
        if not len(rows := reaching[:MOST_ROWS_PER_SPLIT]):
            continue
        own_prices = replace(prices, gate=prices.gate * len(rows) / len(reaching))
        fit = fit_split(
            levels[rows] >= split.middle, parents, rows, own_prices, len(split.controls)
        )
        controls = (tuple(sorted(term.union(split.controls))) for term in fit.terms)
        rotations = [Rotation(split.kind, split.targets, each) for each in controls]
        gain = fit.gain / len(rows) * len(reaching) / len(levels)
        fitted.append(FittedSplit(rotations, fit.angles, fit.profit, gain))
    return fitted
