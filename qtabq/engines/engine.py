"""Pick the engine for an ansatz."""

from functools import lru_cache
from typing import Protocol

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.engines.chain.engine import ChainEngine
from qtabq.engines.chain.splits import find_splits
from qtabq.engines.dense.engine import DenseEngine
from qtabq.engines.draws import PARTICLES, Draws, Evidence, Proposal, RowEvidence


class Engine(Protocol):
    """An ansatz's Born distribution. Outcomes are values: one row of integers per shot."""

    ansatz: Ansatz

    def sample(self, angles: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray: ...

    def log_probabilities(self, angles: np.ndarray, values: np.ndarray) -> np.ndarray: ...

    def log_likelihood(
        self, angles: np.ndarray, values: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Return the weighted sum of the rows' log-probabilities, and its gradient."""
        ...

    def condition(self, angles: np.ndarray, evidence: Evidence) -> Proposal: ...

    def draw_given(
        self,
        angles: np.ndarray,
        evidence: RowEvidence,
        counts: np.ndarray,
        rng: np.random.Generator,
        *,
        particles: int = PARTICLES,
        lenient: bool = False,
    ) -> Draws:
        """Draw `counts[g]` rows given the evidence of group g, for one group after another.

        A row that cannot be drawn exactly gets so many `particles`. With `lenient`, what is
        impossible counts as barely possible.
        """
        ...


@lru_cache(maxsize=8)
def engine_for(ansatz: Ansatz) -> Engine:
    """Return the chain engine where the distribution factorises, else the dense one."""
    splits = find_splits(ansatz)
    return DenseEngine(ansatz) if splits is None else ChainEngine(ansatz, splits)
