"""The generator as a qiskit-machine-learning network."""

from typing import Any

import numpy as np
from qiskit_machine_learning.neural_networks import NeuralNetwork

from qtabq.arguments import RandomState, random_generator, whole_number
from qtabq.circuits import shift_rule
from qtabq.engines import listing_engine
from qtabq.hardware import Device
from qtabq.model.model import Model
from qtabq.table.frames import TableLike
from qtabq.training.adversarial.epoch import joined_rows
from qtabq.training.adversarial.planning import pooled_repeats
from qtabq.training.adversarial.shot_generators import (
    Measurement,
    Measurer,
    NoShifts,
    ParameterShifts,
    Shifts,
)

_MAX_JACOBIAN_ENTRIES = 1 << 25  # 256 MB, and the shifted distributions take several times that


class GeneratorNetwork(NeuralNetwork):
    """No inputs; the weights are the angles, and output i is the probability of `bits[i]`."""

    def __init__(
        self,
        model: Model,
        device: Device | None = None,
        shots: int = 1024,
        random_state: RandomState = None,
    ) -> None:
        self._device, self._shots = device, whole_number("shots", shots)
        self._rng = random_generator(device.seed(random_state) if device else random_state)
        ansatz, self._schema = model.ansatz, model.schema
        self._engine = listing_engine(ansatz)
        states = self._engine.num_states
        if states * ansatz.num_angles > _MAX_JACOBIAN_ENTRIES:
            raise ValueError(
                f"A network returns its whole Jacobian, here {states:,} by {ansatz.num_angles}, "
                f"over the limit of {_MAX_JACOBIAN_ENTRIES:,} entries. Use a smaller ansatz, or "
                "qtabq.engines.listing_engine(ansatz).differentiate, which needs no Jacobian."
            )
        self._rule = shift_rule(ansatz)
        self._shifted_engine = listing_engine(self._rule.ansatz)
        super().__init__(0, ansatz.num_angles, sparse=False, output_shape=states)

    @property
    def bits(self) -> np.ndarray:
        """The valid outcomes, as Booleans (outputs, qubits)."""
        return self._engine.bits(np.arange(self._engine.num_states))

    def distribution(self, bits: TableLike) -> np.ndarray:
        """Return each output's share of a table, or of its encoded `bits`: a loss's target."""
        ansatz = self._engine.ansatz
        encoded = isinstance(bits, np.ndarray) and bits.shape[1:] == (ansatz.num_qubits,)
        values = ansatz.to_values(np.asarray(bits)) if encoded else self._schema.encode(bits)
        counts = np.bincount(self._engine.indices(values), minlength=self._engine.num_states)
        return counts / len(values)

    def _forward(self, input_data: np.ndarray | None, weights: Any) -> np.ndarray:
        if self._device is None:
            return self._engine.probabilities(weights)[None]
        found = self._measure(NoShifts(self._engine.ansatz), 1, weights)
        return self._by_output(found, found.shares[None])

    def _backward(self, input_data: np.ndarray | None, weights: Any) -> tuple[None, np.ndarray]:
        if self._device is None:
            rows = self._rule.gate_angles(weights) + self._rule.shifts
            shifted = np.array([self._shifted_engine.probabilities(row) for row in rows])
            return None, self._rule.gradient(weights, shifted).T[None]
        repeats = pooled_repeats(len(self._rule.shifts))
        found = self._measure(ParameterShifts(self._engine.ansatz), repeats, weights)
        return None, self._by_output(found, found.jacobian()).T[None]

    def _measure(self, shifts: Shifts, repeats: int, weights: Any) -> Measurement:
        measurer = Measurer(shifts, self._device, self._shots, repeats)
        return measurer.measure(self._engine.ansatz.check_angles(weights), self._rng)

    def _by_output(self, found: Measurement, columns: np.ndarray) -> np.ndarray:
        """Spread `columns`, one for each measured outcome, over all outputs."""
        outcomes, outputs, measured = joined_rows(self.bits, found.outcomes)
        spread = np.zeros((len(columns), len(outcomes)))
        spread[:, measured] = columns
        return spread[:, outputs]
