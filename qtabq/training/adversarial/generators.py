"""The generator's side of an epoch: exactly, or from shots by parameter shift."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from qtabq.exact import DenseEngine
from qtabq.exact.draws import FLOOR

if TYPE_CHECKING:
    from qtabq.hardware import Device

Loss = Callable[[np.ndarray], np.ndarray]
"""Takes bits (rows, qubits) to a loss for each row."""

_MOST_LISTED_STATES = 4096  # about as many as a batch would show the discriminator


@dataclass(frozen=True)
class Epoch:
    """The generator at some angles.

    `seen` is the probability of each real outcome. `batch(k)` gives the k-th fake batch as bits
    and their shares. `descend(loss)` gives the loss's mean and its gradient by the angles.
    """

    seen: np.ndarray
    batch: Callable[[int], tuple[np.ndarray, np.ndarray]]
    descend: Callable[[Loss], tuple[float, np.ndarray]]


class Generator(Protocol):
    def run(self, angles: np.ndarray, rng: np.random.Generator) -> Epoch: ...


class ExactGenerator:
    """Batches are drawn from the exact distribution, and the gradient is one adjoint sweep."""

    def __init__(self, engine: DenseEngine, real: np.ndarray, batch_size: int) -> None:
        self.engine, self.real, self.batch_size = engine, engine.indices(real), batch_size
        small = engine.num_states <= _MOST_LISTED_STATES
        self.listed = self._bits(np.arange(engine.num_states)) if small else None

    def run(self, angles: np.ndarray, rng: np.random.Generator) -> Epoch:
        probabilities, pullback = self.engine.differentiate(angles)

        def draw() -> np.ndarray:
            return rng.multinomial(self.batch_size, probabilities / probabilities.sum())

        def batch(_: int) -> tuple[np.ndarray, np.ndarray]:
            drawn = np.flatnonzero(counts := draw())
            bits = self._bits(drawn) if self.listed is None else self.listed[drawn]
            return bits, counts[drawn] / self.batch_size

        def descend(loss: Loss) -> tuple[float, np.ndarray]:
            if self.listed is not None:
                losses = loss(self.listed)
                return float(probabilities @ losses), pullback(losses)
            # Too many states to show the discriminator: estimate the same sum from a batch.
            drawn = np.flatnonzero(counts := draw())
            losses, shares = loss(self._bits(drawn)), counts[drawn] / self.batch_size
            slopes = np.zeros(len(probabilities))
            slopes[drawn] = (losses - shares @ losses) * shares / probabilities[drawn]
            return float(shares @ losses), pullback(slopes)

        return Epoch(probabilities[self.real] + FLOOR, batch, descend)

    def _bits(self, indices: np.ndarray) -> np.ndarray:
        return self.engine.bits(indices)


class ShotGenerator:
    """One Sampler call an epoch: the fake batches, then every shifted circuit."""

    def __init__(
        self, engine: DenseEngine, real: np.ndarray, shots: int, batches: int, device: "Device"
    ) -> None:
        from qtabq.circuits import AnsatzProgram, shift_rule

        self.engine, self.real = engine, engine.indices(real)
        self.shots, self.batches, self.device = shots, batches, device
        self.rule = rule = shift_rule(engine.ansatz)
        self.program = AnsatzProgram(rule.ansatz)
        self.offsets = np.vstack([np.zeros((batches, rule.ansatz.num_angles)), rule.shifts])

    def run(self, angles: np.ndarray, rng: np.random.Generator) -> Epoch:
        bits = self.device.run(
            self.program, self.rule.gate_angles(angles) + self.offsets, self.shots, random_state=rng
        ).bits
        distinct, which = _distinct_rows(bits.reshape(-1, bits.shape[-1]))
        which = which.reshape(bits.shape[:2])

        def batch(k: int) -> tuple[np.ndarray, np.ndarray]:
            drawn, counts = np.unique(which[k], return_counts=True)
            return distinct[drawn], counts / self.shots

        def descend(loss: Loss) -> tuple[float, np.ndarray]:
            means = loss(distinct)[which].mean(axis=1, dtype=float)
            return means[: self.batches].mean(), self.rule.gradient(angles, means[self.batches :])

        return Epoch(self._seen(bits[: self.batches]), batch, descend)

    def _seen(self, bits: np.ndarray) -> np.ndarray:
        """Estimate the real outcomes' probabilities from the valid shots, plus half a shot each."""
        values = self.engine.ansatz.to_values(bits.reshape(-1, bits.shape[-1]))
        valid = self.engine.indices(values[(values >= 0).all(axis=1)])
        counts = np.bincount(valid, minlength=self.engine.num_states)[self.real] + 0.5
        return counts / (len(valid) + 0.5 * len(self.real))


def _distinct_rows(bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    packed = np.packbits(bits, axis=1)
    if packed.shape[1] <= 8:
        keys = np.pad(packed, ((0, 0), (0, 8 - packed.shape[1]))).view(np.uint64)
    else:
        keys = packed.view(f"V{packed.shape[1]}")
    _, first, which = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return bits[first], which
