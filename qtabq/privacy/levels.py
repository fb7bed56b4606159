"""Group a column's noisy histogram into the few levels that its relations are measured on."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from qtabq.privacy.questions import Question, WhichGroup
from qtabq.table.encoding.columns import pick_within

SURE = 4.5
"""A count of so many standard deviations is real: noise reaches it once in 300,000 times."""


@dataclass(frozen=True, eq=False)
class Histogram:
    """Noisy `counts` of a question's answers, and `weights`, the best estimate of each.

    An answer of no weight is never sampled.
    """

    question: Question
    counts: np.ndarray
    noise: float
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Levels:
    """Answer i of a column's histogram is in level `groups[i]`. The first `ordered` ascend."""

    name: Hashable
    histogram: Histogram
    groups: np.ndarray
    ordered: int = 0

    @property
    def question(self) -> Question:
        return WhichGroup(self.histogram.question, self.groups)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.groups, self.histogram.counts)

    @property
    def noise(self) -> np.ndarray:
        return self.histogram.noise * np.sqrt(np.bincount(self.groups))

    @property
    def shares(self) -> np.ndarray:
        return np.bincount(self.groups, self.histogram.weights) / self.histogram.weights.sum()

    def answers(self, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw an answer within each of `levels`."""
        return pick_within(levels, self.groups, self.histogram.weights, rng)


def merge_neighbours(weights: np.ndarray, most: int, least: float = 0.0) -> np.ndarray:
    """Group a sequence into at most `most` runs, each of which weighs over `least`.

    >>> merge_neighbours(np.array([90, 3, 2, 0, 4, 1]), 3).tolist()
    [0, 1, 1, 1, 2, 2]
    """
    starts = np.arange(len(weights))
    while len(starts) > 1:
        sums = np.add.reduceat(weights, starts)
        joined = sums[:-1] + sums[1:]
        if (light := sums <= least).any():
            joined = np.where(light[:-1] | light[1:], joined, np.inf)
        elif len(starts) <= most:
            break
        starts = np.delete(starts, joined.argmin() + 1)
    return starts.searchsorted(np.arange(len(weights)), "right") - 1


def without_excess(counts: np.ndarray, total: float) -> np.ndarray:
    """Lower all counts alike until the positive ones add up to at most `total`, and clip at 0.

    Clipping alone would turn the noise of many empty cells into rows.

    >>> without_excess(np.array([12.0, 1, -3, 2]), 10).tolist()
    [10.0, 0.0, 0.0, 0.0]
    """
    falling = np.sort(counts)[::-1]
    excess = ((falling.cumsum() - total) / np.arange(1, len(counts) + 1)).max(initial=0)
    return np.maximum(counts - excess, 0)
