"""Discriminators as pure functions of their state, and the losses that they give a generator."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional

from qtabq.training.adversarial.epoch import SKEW, Contrast

_BETAS = (0.5, 0.999)  # the paper's authors use these for Adam
_LEAK = 0.2  # the usual slope of a GAN's leaky ReLU
_MOST_LOG_ODDS = 3.0  # or one outcome that the generator lacks would take over its gradient
_ROWS_AT_ONCE = 1 << 15  # bounds the memory of the hidden layers


@contextmanager
def one_thread() -> Iterator[None]:
    """Work this small runs faster on one thread, and gives the same sums on every machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad(), torch.random.fork_rng(devices=[]), threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(before)


class Discriminator(ABC):
    """Gives the log-odds that a row is real. No step changes the state that it is given.

    That makes a checkpoint, and an interrupt between steps, exact.
    """

    @abstractmethod
    def start(self, rng: np.random.Generator) -> Any: ...

    @abstractmethod
    def step(self, state: Any, rows: Contrast, rate: float, number: int) -> tuple[Any, float]:
        """Take Adam's `number`-th step on Eq. 13, and return the next state and the loss."""

    @abstractmethod
    def logits(self, state: Any, bits: np.ndarray) -> torch.Tensor: ...

    def generator_loss(self, state: Any, bits: np.ndarray, kind: str) -> np.ndarray:
        """For each row: -log D (Eq. 14), or else minus half the odds D / (1 - D), which "bounded"
        lets level off.

        All have the same slope at D = 1/2. Against a perfect discriminator "likelihood" has the
        gradient of half the KL divergence.
        """
        starts = range(0, len(bits), _ROWS_AT_ONCE)
        logits = torch.cat([self.logits(state, bits[i : i + _ROWS_AT_ONCE]) for i in starts])
        if kind == "likelihood":
            return (-logits.clamp(max=_MOST_LOG_ODDS).exp() / 2).numpy()
        if kind == "paper":
            return functional.softplus(-logits).numpy()
        return (-1 / (SKEW + (1 - SKEW) * (-logits).exp()) / (2 * (1 - SKEW))).numpy()


class PaperDiscriminator(Discriminator):
    """Q inputs, hidden layers of 2Q and 4Q, one output. Its state is the weights and moments."""

    def __init__(self, num_qubits: int) -> None:
        self._layers = list(pairwise([num_qubits, 2 * num_qubits, 4 * num_qubits, 1]))
        self._sizes = [size for m, n in self._layers for size in (m * n, n)]

    def start(self, rng: np.random.Generator) -> np.ndarray:
        limits = [m**-0.5 for m, _ in self._layers for _ in range(2)]
        weights = rng.uniform(-1, 1, sum(self._sizes)) * np.repeat(limits, self._sizes)
        return with_moments(weights.astype(np.float32))

    def step(
        self, state: np.ndarray, rows: Contrast, rate: float, number: int
    ) -> tuple[np.ndarray, float]:
        weights = torch.from_numpy(state[0]).requires_grad_()
        loss = cross_entropy(self._forward(weights, rows.bits), rows)
        gradient = torch.autograd.grad(loss, weights)[0].numpy()
        return after_adam(state, gradient, rate, number), loss.item()

    def logits(self, state: np.ndarray, bits: np.ndarray) -> torch.Tensor:
        return self._forward(torch.from_numpy(state[0]), bits)

    def _forward(self, weights: torch.Tensor, bits: np.ndarray) -> torch.Tensor:
        parts, signal = weights.split(self._sizes), signs(bits)
        for layer, shape in enumerate(self._layers):
            if layer:
                signal = functional.leaky_relu(signal, _LEAK)
            signal = torch.addmm(parts[2 * layer + 1], signal, parts[2 * layer].view(shape))
        return signal.view(-1)


def signs(bits: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(2 * bits.astype(np.float32) - 1)


def cross_entropy(logits: torch.Tensor, rows: Contrast) -> torch.Tensor:
    real, fake = torch.from_numpy(np.array(rows[1:])).to(logits.dtype)
    return (real + fake) @ functional.softplus(-logits) + fake @ logits


def with_moments(weights: np.ndarray) -> np.ndarray:
    """Return the rows of Adam's first state: the weights, and two moments of zero."""
    return np.pad(weights[None], ((0, 2), (0, 0)))


def after_adam(state: np.ndarray, gradient: np.ndarray, rate: float, number: int) -> np.ndarray:
    # Written out, as torch's Adam takes four times as long on so few weights.
    mean = _BETAS[0] * state[1] + (1 - _BETAS[0]) * gradient
    square = _BETAS[1] * state[2] + (1 - _BETAS[1]) * gradient**2
    scale = np.sqrt(square / (1 - _BETAS[1] ** number)) + 1e-8
    moved = state[0] - rate / (1 - _BETAS[0] ** number) * mean / scale
    return np.array([moved, mean, square])
