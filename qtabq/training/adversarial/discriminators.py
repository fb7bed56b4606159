"""What gives a generator its loss: the paper's discriminator, a user's own, or the MMD."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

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


_RESHAPING = ("View", "UnsafeView", "Reshape", "Squeeze", "Select")
_CERTAIN = 1e-6  # single precision cannot tell a probability that is any nearer to 1


class OwnDiscriminator(Discriminator):
    """Its state has the weights with their moments, the buffers, and a seed for dropout."""

    def __init__(self, module: torch.nn.Module, num_qubits: int, seed: int) -> None:
        self._module, self._seed = deepcopy(module).cpu().eval(), seed
        self._dtype = next((p.dtype for p in self._module.parameters()), torch.float32)
        torch.default_generator.manual_seed(seed)  # lazy layers draw their weights now
        verdicts = self._tried_on(np.zeros((2, num_qubits), bool))
        self._trained = [p for p in self._module.parameters() if p.requires_grad]
        if not self._trained or not verdicts.requires_grad:
            raise ValueError("discriminator has no weights to train. Give it a layer with some.")
        self._gives_probabilities = _ends_in_sigmoid(verdicts)
        layers = [type(layer).__name__ for layer in self._module.modules()]
        self.identity = [layers, [list(p.shape) for p in self._trained]]

    def start(self, rng: np.random.Generator) -> dict[str, Any]:
        weights = with_moments(parameters_to_vector(self._trained).detach().numpy())
        return {"weights": weights, "buffers": self._buffers(), "seed": self._seed}

    def step(
        self, state: dict[str, Any], rows: Contrast, rate: float, number: int
    ) -> tuple[dict[str, Any], float]:
        torch.default_generator.manual_seed(state["seed"] + number)
        self._loaded(state).train()
        loss = cross_entropy(self._forward(rows.bits), rows)
        slopes = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        gradient = torch.cat([slope.reshape(-1) for slope in slopes]).numpy()
        weights = after_adam(state["weights"], gradient, rate, number)
        return state | {"weights": weights, "buffers": self._buffers()}, loss.item()

    def logits(self, state: dict[str, Any], bits: np.ndarray) -> torch.Tensor:
        self._loaded(state)
        with torch.no_grad():
            return self._forward(bits)

    def copy_at(self, state: dict[str, Any]) -> torch.nn.Module:
        """Return a module with the weights and buffers of `state`, ready to evaluate."""
        return deepcopy(self._loaded(state))

    def _loaded(self, state: dict[str, Any]) -> torch.nn.Module:
        vector_to_parameters(torch.tensor(state["weights"][0]), self._trained)
        for buffer, kept in zip(self._module.buffers(), state["buffers"], strict=True):
            buffer.data = torch.tensor(kept)
        return self._module.eval()

    def _forward(self, bits: np.ndarray) -> torch.Tensor:
        verdicts = self._module(signs(bits).to(self._dtype)).reshape(-1)
        return verdicts.logit(_CERTAIN) if self._gives_probabilities else verdicts

    def _buffers(self) -> list[np.ndarray]:
        return [buffer.detach().numpy().copy() for buffer in self._module.buffers()]

    def _tried_on(self, bits: np.ndarray) -> torch.Tensor:
        rows, width = bits.shape
        wanted = (
            f"discriminator must take a tensor of shape (rows, {width}), as this table has {width} "
            "qubits, and return one number for each row. torch.nn.LazyLinear fits any width."
        )
        try:
            verdicts = self._module(signs(bits).to(self._dtype))
        except RuntimeError as error:
            raise ValueError(f"{wanted} It raised: {error}") from error
        if (shape := getattr(verdicts, "shape", None)) not in ((rows,), (rows, 1)):
            got = type(verdicts).__name__ if shape is None else f"the shape {tuple(shape)}"
            raise ValueError(f"{wanted} For {rows} rows it returned {got}.")
        return verdicts


def _ends_in_sigmoid(verdicts: torch.Tensor) -> bool:
    """Many discriminators return a probability, which read as log-odds would mislead silently."""
    node: Any = verdicts.grad_fn
    while node.name().startswith(_RESHAPING):
        node = node.next_functions[0][0]
    return bool(node.name().startswith("Sigmoid"))


_PAIRS_AT_ONCE = 1 << 18  # their distances stay in the cache


def mmd_kernel(num_qubits: int) -> np.ndarray:
    """Return the kernel at each Hamming distance: the mean of three Gaussians.

    The narrowest tells single rows apart. The widest grows with the rows, and so keeps a gradient
    when no fake row is near a real one.
    """
    widths = np.geomspace(0.5, max(num_qubits / 4, 0.5), 3)
    return np.exp(-np.arange(num_qubits + 1)[:, None] / widths).mean(axis=1)


def mmd_slopes(rows: Contrast, bits: np.ndarray) -> np.ndarray:
    """Return the derivative of the squared MMD by the fake share of each row of `bits`."""
    kernel, excess = mmd_kernel(bits.shape[1]), 2 * (rows.fake - rows.real)
    ours, theirs = _words(bits), _words(rows.bits)
    slopes, size = np.empty(len(bits)), max(1, _PAIRS_AT_ONCE // len(excess))
    for start in range(0, len(bits), size):
        pairs = zip(ours[:, start : start + size], theirs, strict=True)
        distances = sum(np.bitwise_count(a[:, None] ^ b).astype(np.intp) for a, b in pairs)
        slopes[start : start + size] = kernel.take(distances) @ excess
    return slopes


def _words(bits: np.ndarray) -> np.ndarray:
    """Pack the rows as (words, rows)."""
    packed = np.packbits(np.pad(bits, ((0, 0), (0, -bits.shape[1] % 64))), axis=1)
    return np.ascontiguousarray(np.ascontiguousarray(packed).view(np.uint64).T)
