"""The generator as a qiskit-machine-learning network."""

from typing import Any

import numpy as np
from qiskit_machine_learning.neural_networks import NeuralNetwork

from qtabq.ansatz import Ansatz
from qtabq.circuits import shift_rule
from qtabq.exact import DenseEngine

_MAX_JACOBIAN_ENTRIES = 1 << 25  # 256 MB, and the shifted distributions take several times that


class GeneratorNetwork(NeuralNetwork):
    """No inputs; the weights are the angles, and output i is the probability of `bits[i]`."""

    def __init__(self, ansatz: Ansatz) -> None:
        self._engine = DenseEngine(ansatz)
        states = self._engine.num_states
        if states * ansatz.num_angles > _MAX_JACOBIAN_ENTRIES:
            raise ValueError(
                f"A network returns its whole Jacobian, here {states:,} by {ansatz.num_angles}, "
                f"over the limit of {_MAX_JACOBIAN_ENTRIES:,} entries. Use a smaller ansatz, or "
                "qtabq.exact.DenseEngine.differentiate, which needs no Jacobian."
            )
        self._rule = shift_rule(ansatz)
        self._shifted_engine = DenseEngine(self._rule.ansatz)
        super().__init__(0, ansatz.num_angles, sparse=False, output_shape=states)

    @property
    def bits(self) -> np.ndarray:
        """The valid outcomes, as Booleans (outputs, qubits)."""
        return self._engine.bits(np.arange(self._engine.num_states))

    def distribution(self, bits: np.ndarray) -> np.ndarray:
        """Return the share of encoded rows at each output: the target for a loss."""
        indices = self._engine.indices(self._engine.ansatz.to_values(bits))
        return np.bincount(indices, minlength=self._engine.num_states) / len(bits)

    def _forward(self, input_data: np.ndarray | None, weights: Any) -> np.ndarray:
        return self._engine.probabilities(weights)[None]

    def _backward(self, input_data: np.ndarray | None, weights: Any) -> tuple[None, np.ndarray]:
        rows = self._rule.gate_angles(weights) + self._rule.shifts
        shifted = np.array([self._shifted_engine.probabilities(row) for row in rows])
        return None, self._rule.gradient(weights, shifted).T[None]
