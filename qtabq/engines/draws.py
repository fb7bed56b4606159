"""What both engines share about drawing outcomes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

FLOOR = 1e-14
"""Added to probabilities in a training loss, so that an impossible row still has a gradient."""

ZERO = 1e-10
"""A single choice that is less likely than this is impossible. Fitting stops near zero and not at
it, and no table is long enough to show so rare an event. A product of choices may be far smaller.
"""

PARTICLES = 128
"""The usual particles for a row: they give about 1,000 rows a second a core on 25 columns."""

MAX_PARTICLES = 1 << 20

Evidence = Mapping[int, np.ndarray]
"""For some registers, the chance that each of their values meets a condition."""


class RowEvidence(NamedTuple):
    """Evidence for many groups of rows at once.

    Group g puts condition `which[g, r]` on register r, or none for -1. Condition c allows the
    `values[ends[c]:ends[c + 1]]`, each with its one of `chances`.
    """

    which: np.ndarray
    ends: np.ndarray
    values: np.ndarray
    chances: np.ndarray

    @classmethod
    def of(cls, which: np.ndarray, conditions: Iterable[np.ndarray]) -> "RowEvidence":
        """Take each condition as a chance for every value of its register."""
        values, chances = [np.empty(0, np.int64)], [np.empty(0)]
        for condition in conditions:
            values.append(np.flatnonzero(condition))
            chances.append(condition[values[-1]])
        ends = np.cumsum([len(own) for own in values])
        which = np.ascontiguousarray(which, np.int64)
        return cls(which, ends, np.concatenate(values), np.concatenate(chances))

    def allowed(self, group: int) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Return one group's values and their chances, by register."""
        return {
            register: (self.values[own], self.chances[own])
            for register, c in enumerate(self.which[group].tolist())
            if c >= 0
            for own in [slice(self.ends[c], self.ends[c + 1])]
        }


class Draws(NamedTuple):
    """The `values` drawn for each row, whether any was `found`, and whether that is `exact`.

    So a row that is exactly not found has evidence of probability zero.
    """

    values: np.ndarray
    found: np.ndarray
    exact: np.ndarray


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


def out_of_reach(found: int, tries: int, needed: int, limit: int) -> bool:
    """Say whether even a generous estimate of the rate finds too few within `limit` tries."""
    return tries >= limit or (found + 4 * found**0.5 + 8) * limit < needed * tries


def next_tries(found: int, tries: int, needed: int) -> int:
    """Return how many more tries should find the rest, at the rate so far and with a margin."""
    return int((needed - found) * 1.1 * tries / max(found, 1)) + 64 if tries else needed


def tally(values: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of register values, and the share of each."""
    ordered = values[order := np.lexsort(values.T[::-1])]
    firsts = np.flatnonzero(np.append(True, np.diff(ordered, axis=0).any(axis=1)))
    masses = np.add.reduceat(np.ones(len(order)) if weights is None else weights[order], firsts)
    return ordered[firsts], masses / masses.sum()
