"""What every engine can do."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Protocol, runtime_checkable

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.engines.draws import PARTICLES, Draws, Evidence, Proposal, RowEvidence
from qtabq.errors import TooLargeError

_MOST_CELLS = 1 << 18  # of a marginal that is summed cell by cell

Pullback = Callable[[np.ndarray], np.ndarray]
"""Takes a loss's derivative by some probabilities, and returns its gradient by the angles."""
MarginalPullback = Callable[[Sequence[np.ndarray]], np.ndarray]
"""The same, with an array for each marginal."""


class Engine(Protocol):
    """An ansatz's Born distribution. Outcomes are values: one row of integers per shot.

    An engine is made from an ansatz, and raises a `TooLargeError` at once if it cannot hold it.
    Its `cost` is about the arithmetic operations of a gradient, or 0 if no engine could be quicker.
    """

    ansatz: Ansatz
    cost: float

    def shots(self, angles: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return bits (n, qubits), which unlike values tell broken one-hot registers apart."""
        ...

    def sample(self, angles: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray: ...

    def log_probabilities(self, angles: np.ndarray, values: np.ndarray) -> np.ndarray: ...

    def log_likelihood(
        self, angles: np.ndarray, values: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Return the weighted sum of the rows' log-probabilities, and its gradient."""
        ...

    def marginals(
        self, angles: np.ndarray, groups: Sequence[Sequence[int]]
    ) -> tuple[list[np.ndarray], MarginalPullback]:
        """Return each group of registers' distribution, with an axis for each, and a pullback.

        A distribution lacks the shots that break one of its own registers.
        """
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


@runtime_checkable
class ListingEngine(Engine, Protocol):
    """An engine that numbers all `num_states` outcomes, and gives their probabilities at once."""

    num_states: int

    @property
    def whole_states(self) -> np.ndarray:
        """The indices of the states with no broken register, in the C order of `ansatz.shape`."""
        ...

    def probabilities(self, angles: np.ndarray) -> np.ndarray: ...

    def differentiate(self, angles: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """Return the probabilities, and a pullback that can be called once."""
        ...

    def indices(self, values: np.ndarray) -> np.ndarray: ...

    def bits(self, indices: np.ndarray) -> np.ndarray: ...


def group_values(ansatz: Ansatz, registers: Sequence[int]) -> np.ndarray:
    """Return every combination of some registers' values, as (combinations, registers)."""
    shape = [ansatz.shape[register] for register in registers]
    if prod(shape) > _MOST_CELLS:
        raise TooLargeError(
            f"This marginal is a sum over {prod(shape):,} values of the registers "
            f"{list(registers)}, and the limit is {_MOST_CELLS:,}. Estimate it from samples."
        )
    return np.indices(shape).reshape(len(shape), -1).T
