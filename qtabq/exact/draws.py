"""What both engines share about drawing outcomes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

FLOOR = 1e-14
"""Added to probabilities in a training loss, so that an impossible row still has a gradient."""

Evidence = Mapping[int, np.ndarray]
"""For some registers, the chance that each of their values meets a condition."""


@dataclass(frozen=True)
class Proposal:
    """Draws from a conditional distribution.

    `draw(n, rng)` makes n tries and returns the values of those accepted. `bound` is an upper
    bound on the evidence's probability, and equals it where no try is ever rejected.
    """

    draw: Callable[[int, np.random.Generator], np.ndarray]
    bound: float


def draw_indices(weights: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Draw n independent indices in proportion to `weights`."""
    support = np.flatnonzero(weights)
    counts = rng.multinomial(n, weights[support] / weights[support].sum())
    return rng.permuted(np.repeat(support, counts))
