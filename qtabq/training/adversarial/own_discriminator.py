"""A user's torch module as the discriminator. A copy is trained, and theirs is only read."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from qtabq.training.adversarial.discriminator import (
    Discriminator,
    after_adam,
    cross_entropy,
    signs,
    with_moments,
)
from qtabq.training.adversarial.epoch import Contrast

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
