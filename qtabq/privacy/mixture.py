"""A mixture of product distributions, fitted to noisy marginals.

Each of its equally likely components draws every column's level independently. Any marginal is then
a sum of products, however the marginals overlap, where a graphical model's cost grows with its
treewidth.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from qtabq.privacy.levels import Levels
from qtabq.privacy.mixture_kernels import (
    adam_step,
    cell_sums,
    error_slopes,
    logit_slopes,
    normalise,
)

_COMPONENTS = 256  # twice as many fit no better
_RATE = 0.25
_SPREAD = 0.3  # of the first logits: equal components would stay equal


@dataclass(frozen=True, eq=False)
class View:
    """A column with its levels in groups: level i is in group `groups[i]`."""

    column: int
    groups: np.ndarray


class Mixture:
    """A marginal is three indices of `views`, or -1 for none. The first views are the `columns`.

    Two penalties keep the fit from learning the noise, of the usual size `noise`, and from making
    up relations that were not measured. One is each component's divergence from the columns'
    overall shares. The other is the roughness of its logits along ordered levels.
    """

    def __init__(
        self,
        columns: Sequence[Levels],
        views: Sequence[View],
        rows: float,
        noise: float,
        rng: np.random.Generator,
    ) -> None:
        shares = [column.shares for column in columns]
        self._unit, self._rng = rows / _COMPONENTS, rng
        self._starts = np.cumsum([0, *map(len, shares)])
        # The last view has one group, of probability 1.
        self._view_starts = np.cumsum([0, *(view.groups.max() + 1 for view in views), 1])
        self._links = np.array(
            [
                (start + group, self._starts[view.column] + level)
                for view, start in zip(views, self._view_starts, strict=False)
                for level, group in enumerate(view.groups)
            ]
        )
        self._has_next = np.concatenate([np.arange(len(c.shares)) < c.ordered - 1 for c in columns])
        # The errors' weight grows as the square of this ratio. Both laws are fitted to trials.
        ratio = rows / noise
        self._penalties = np.array([ratio**0.87, ratio**0.5], np.float32) / _COMPONENTS
        offsets = _SPREAD * rng.standard_normal((self._starts[-1], _COMPONENTS))
        self._logits = (np.log(np.concatenate(shares))[:, None] + offsets).astype(np.float32)
        self._marginals = np.array([[-1, -1, i] for i in range(len(columns))])
        self._counts = np.concatenate([column.counts for column in columns])
        self._noise = np.concatenate([column.noise for column in columns])

    def add(self, marginal: np.ndarray, counts: np.ndarray, noise: float) -> None:
        """Take in a marginal's noisy counts, with their standard deviation."""
        self._marginals = np.vstack([self._marginals, marginal])
        self._counts = np.append(self._counts, counts)
        self._noise = np.append(self._noise, np.full(len(counts), noise))

    def fit(self, steps: int) -> None:
        """Go on minimising the squared errors, each over its variance, plus the penalties."""
        spans, logits = self._spans(self._marginals), self._logits
        counts = (self._counts / self._unit).astype(np.float32)
        precisions = ((self._unit / self._noise) ** 2).astype(np.float32)
        moments = np.zeros((2, logits.size), np.float32)
        layout = self._links, self._starts, self._has_next
        for step in range(1, steps + 1):
            chances, viewed = self._chances()
            by_group = error_slopes(viewed, spans, counts, precisions)
            slopes = logit_slopes(by_group, logits, chances, *layout, self._penalties)
            rate = _RATE * min(1, 2 * (steps + 1 - step) / steps)
            adam_step(logits.ravel(), slopes.ravel(), moments, step, rate)

    def expected(self, marginals: np.ndarray) -> np.ndarray:
        """Return the marginals' counts, each in C order, one after another."""
        return cell_sums(self._chances()[1], self._spans(marginals)) * self._unit

    def sample(self, n: int) -> list[np.ndarray]:
        """Return each column's levels in `n` rows.

        The marginals of a Sobol sequence are much closer to the mixture's than random rows' are.
        """
        sobol = qmc.Sobol(len(self._starts), seed=self._rng)
        first, *others = sobol.random_base2((n - 1).bit_length())[:n].T
        components = (first * _COMPONENTS).astype(int)
        columns = np.split(self._chances()[0], self._starts[1:-1])
        return [
            (along > chances.cumsum(axis=0)[:-1, components]).sum(axis=0)
            for along, chances in zip(others, columns, strict=True)
        ]

    def _chances(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities of the levels, and of the views' groups."""
        chances = np.exp(self._logits)  # NumPy's is vectorised, and numba's is not
        return chances, normalise(chances, self._starts, self._links, self._view_starts[-1])

    def _spans(self, marginals: np.ndarray) -> np.ndarray:
        views = marginals % (len(self._view_starts) - 1)
        return np.stack([self._view_starts[views], self._view_starts[views + 1]], axis=2)
