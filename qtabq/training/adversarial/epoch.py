"""What a generator hands to the trainer in each epoch, and the helpers that all of them share."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from qtabq.ansatz import Ansatz

LISTED_STATES = 4096  # about as many as a batch would show the discriminator
# The bounded loss is the likelihood of the fake rows with this share of real ones mixed in. More
# lets the generator drop groups of rows, and less lets rare outcomes swamp a measured gradient.
SKEW = 0.15
_DRAWN_ROWS = 1024  # for each of many steps; wide rows make a step slow

Loss = Callable[[np.ndarray], np.ndarray]
"""Takes bits (rows, qubits) to a loss for each row."""
Metric = Callable[[np.ndarray], np.ndarray]
"""Multiplies a direction by the Fisher information of the angles."""


class NoValidShotsError(ValueError):
    """Every shot of a circuit had a broken one-hot register."""


class Batch(NamedTuple):
    """Distinct rows as `bits` (rows, qubits), and the share of each."""

    bits: np.ndarray
    shares: np.ndarray

    def draw(self, size: int, rng: np.random.Generator) -> "Batch":
        drawn = np.flatnonzero(counts := rng.multinomial(size, self.shares))
        return Batch(self.bits[drawn], counts[drawn] / size)

    def at(self, bits: np.ndarray) -> np.ndarray:
        """Return the share of each row of `bits`."""
        distinct, wanted, own = joined_rows(bits, self.bits)
        return np.bincount(own, self.shares, len(distinct))[wanted]

    def manageable(self, rng: np.random.Generator) -> "Batch":
        """Return all the rows if they are few enough to list, and else a draw from them."""
        return self if len(self.bits) <= LISTED_STATES else self.draw(_DRAWN_ROWS, rng)


class Contrast(NamedTuple):
    """Rows as `bits`, with the share of each in a real and in a fake batch."""

    bits: np.ndarray
    real: np.ndarray
    fake: np.ndarray

    @classmethod
    def of(cls, real: Batch, fake: Batch) -> "Contrast":
        bits, *places = joined_rows(real.bits, fake.bits)
        sides = zip(places, (real, fake), strict=True)
        return cls(bits, *(np.bincount(rows, side.shares, len(bits)) for rows, side in sides))


@dataclass(frozen=True)
class Epoch:
    """The generator at some angles.

    `batch(k)` gives the k-th fake batch. `descend(loss)` gives the loss's mean and its gradient by
    the angles. `kept` goes to the generator's next epoch, and `seconds` is the QPU time spent.
    """

    kl: float
    batch: Callable[[int], Batch]
    descend: Callable[[Loss], tuple[float, np.ndarray]]
    metric: Metric
    kept: tuple[np.ndarray, ...] | None = None
    seconds: float = 0.0


class Generator(Protocol):
    def run(
        self,
        angles: np.ndarray,
        rng: np.random.Generator,
        kept: tuple[np.ndarray, ...] | None = None,
    ) -> Epoch: ...


def distinct_rows(bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of `bits`, and which of them each row is."""
    packed = np.packbits(bits, axis=1)
    if packed.shape[1] <= 8:
        keys = np.pad(packed, ((0, 0), (0, 8 - packed.shape[1]))).view(np.uint64)
    else:
        keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")
    _, first, which = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return bits[first], which


def joined_rows(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the distinct rows of two arrays of bits, and which of them each array's rows are."""
    distinct, which = distinct_rows(np.concatenate([first, second]))
    return distinct, which[: len(first)], which[len(first) :]


def is_listed(ansatz: Ansatz) -> bool:
    """Say whether a circuit has so few outcomes that each can be counted."""
    return (1 << ansatz.num_qubits if ansatz.gates else prod(ansatz.shape)) <= LISTED_STATES


def divergence(real: np.ndarray, fake: np.ndarray) -> float:
    """Return the KL divergence, given the probabilities of the real outcomes on both sides."""
    return float(real @ np.log(real / fake))
