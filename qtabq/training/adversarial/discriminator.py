"""The paper's discriminator: Q inputs, hidden layers of 2Q and 4Q, one output."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

_BETAS = (0.5, 0.999)  # the paper's authors use these for Adam
_LEAK = 0.2  # the usual slope of a GAN's leaky ReLU
_MOST_LOG_ODDS = 3.0  # or one outcome that the generator lacks would take over its gradient


@contextmanager
def one_thread() -> Iterator[None]:
    """Layers this small run faster on one thread, and give the same sums on every machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)


class Discriminator:
    """The network as pure functions of its `state`: rows of weights and Adam's two moments.

    Keeping all state in one array makes a checkpoint, and an interrupt between steps, exact.
    """

    def __init__(self, num_qubits: int) -> None:
        self._layers = list(pairwise([num_qubits, 2 * num_qubits, 4 * num_qubits, 1]))
        self._sizes = [size for m, n in self._layers for size in (m * n, n)]

    def start(self, rng: np.random.Generator) -> np.ndarray:
        limits = [m**-0.5 for m, _ in self._layers for _ in range(2)]
        state = np.zeros((3, sum(self._sizes)), np.float32)
        state[0] = rng.uniform(-1, 1, sum(self._sizes)) * np.repeat(limits, self._sizes)
        return state

    def generator_loss(self, state: np.ndarray, bits: np.ndarray, kind: str) -> np.ndarray:
        """For each row of `bits`: -log D (Eq. 14), or for "likelihood" -D / (1 - D) / 2.

        Against a perfect discriminator the second has the gradient of half the KL divergence.
        """
        logits = self._logits(torch.from_numpy(state[0]), bits)
        if kind == "likelihood":
            return (-logits.clamp(max=_MOST_LOG_ODDS).exp() / 2).numpy()
        return functional.softplus(-logits).numpy()

    def step(
        self,
        state: np.ndarray,
        bits: np.ndarray,
        shares: np.ndarray,
        rate: float,
        number: int,
    ) -> tuple[np.ndarray, float]:
        """Take Adam's `number`-th step on Eq. 13; `shares` is each row's real and fake weight."""
        weights = torch.from_numpy(state[0]).requires_grad_()
        logits = self._logits(weights, bits)
        real, fake = torch.from_numpy(shares.astype(np.float32))
        loss = (real + fake) @ functional.softplus(-logits) + fake @ logits
        gradient = torch.autograd.grad(loss, weights)[0].numpy()
        # Written out, as torch's Adam takes four times as long on so few weights.
        mean = _BETAS[0] * state[1] + (1 - _BETAS[0]) * gradient
        square = _BETAS[1] * state[2] + (1 - _BETAS[1]) * gradient**2
        scale = np.sqrt(square / (1 - _BETAS[1] ** number)) + 1e-8
        moved = state[0] - rate / (1 - _BETAS[0] ** number) * mean / scale
        return np.array([moved, mean, square]), loss.item()

    def _logits(self, weights: torch.Tensor, bits: np.ndarray) -> torch.Tensor:
        parts = weights.split(self._sizes)
        signal = torch.from_numpy(2 * bits.astype(np.float32) - 1)
        for layer, shape in enumerate(self._layers):
            if layer:
                signal = functional.leaky_relu(signal, _LEAK)
            signal = torch.addmm(parts[2 * layer + 1], signal, parts[2 * layer].view(shape))
        return signal.view(-1)
