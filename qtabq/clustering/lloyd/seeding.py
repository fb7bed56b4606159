"""Choosing the first centres."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

INITS = ("k-means++", "circuit", "random")

Squared = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Seeder:
    """Draws centres from the rows. Neither their order nor repeats in place of weights matter.

    `squared(rows, centres)` is the squared quantum distance, which "circuit" needs.
    `measure(masses)` runs a circuit that picks one of `options` in proportion to its mass; without
    it, that distribution is sampled exactly.
    """

    def __init__(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
        squared: Squared | None = None,
        measure: Callable[[np.ndarray], int] | None = None,
        options: int = 1,
    ) -> None:
        self._rows, self._weights, self._rng = rows, weights, rng
        self._squared, self._measure, self._options = squared, measure, options

    def centres(self, init: str, count: int) -> np.ndarray:
        """Return `count` rows chosen by one of `INITS`, distinct where the table allows."""
        rows, weights = self._rows, self._weights
        chosen = [self._draw(weights)[0]]
        nearest = cdist(rows[chosen], rows, "sqeuclidean")[0]
        costs = np.inf
        while len(chosen) < count:
            unused = weights * (nearest > 0)
            if not unused.any():
                candidates = self._draw(weights)
            elif init == "k-means++":
                tries = 2 + int(np.log(count))  # as in scikit-learn
                candidates = self._draw(weights * nearest, tries)
            elif init == "circuit":
                assert self._squared is not None
                costs = np.minimum(costs, self._squared(rows, rows[chosen[-1:]])[0])
                masses = unused * costs
                candidates = self._collapse(masses if masses.any() else unused)
            else:
                candidates = self._draw(unused)
            trials = np.minimum(nearest, cdist(rows[candidates], rows, "sqeuclidean"))
            totals = trials @ weights
            best = np.argmax(totals <= totals.min() * (1 + 1e-9))
            chosen.append(candidates[best])
            nearest = trials[best]
        return rows[chosen]

    def coreset(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return at most `size` rows, with weights that make them stand for the whole table.

        Half are drawn by their squared distance from the mean, so that a small and distant cluster
        is not missed: the lightweight coreset of Bachem, Lucic and Krause (2018).
        """
        rows, shares = self._rows, self._weights / self._weights.sum()
        costs = shares * cdist(np.einsum("i,ij->j", shares, rows)[None], rows, "sqeuclidean")[0]
        masses = shares + costs / (costs.sum() or 1)
        even_steps = (np.arange(size) + 1 - self._rng.random()) / size
        drawn, counts = np.unique(self._at(masses, even_steps), return_counts=True)
        return rows[drawn], counts * shares[drawn] / masses[drawn]

    @cached_property
    def _order(self) -> np.ndarray:
        # Distinct rows almost never share a projection on these unrelated directions.
        directions = np.cos(np.arange(1, self._rows.shape[1] + 1))
        return np.argsort(np.einsum("ij,j->i", self._rows, directions))

    def _draw(self, masses: np.ndarray, count: int = 1) -> np.ndarray:
        return self._at(masses, 1 - self._rng.random(count))

    def _at(self, masses: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """Return the rows at these shares, in (0, 1], of the total mass."""
        totals = np.cumsum(masses[self._order])
        return self._order[np.searchsorted(totals, quantiles * totals[-1])]

    def _collapse(self, masses: np.ndarray) -> np.ndarray:
        """Pick a row in proportion to its mass.

        A superposition of every row would be too deep for a chip. So the circuit picks a group of
        rows, and a row is drawn within it, which gives the same distribution.
        """
        if self._measure is not None:
            groups = np.arange(len(masses)) % self._options
            masses = masses * (groups == self._measure(np.bincount(groups, masses, self._options)))
        return self._draw(masses)
