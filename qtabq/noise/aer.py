"""A user's Aer `NoiseModel`, answering the same questions as `Noise`.

Aer has no public way to look up one error, so this reads the model's tables.
"""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np
from qiskit.circuit import Delay
from qiskit.quantum_info import SuperOp

from qtabq.noise.chip import Chip, arity, is_simple_gate
from qtabq.noise.model import Noise
from qtabq.noise.rates import Site, refuse_missed
from qtabq.storage import fingerprint

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel


class AerNoise:
    """The errors of `model`, with the gate durations of `chip`."""

    over_rotation = zz = detuning = correlated_readout = 0.0
    idle_phases, coherent = False, True

    def __init__(self, model: "NoiseModel", chip: Chip) -> None:
        self._model = copy.deepcopy(model)
        self._chip = chip
        if any(len(qubits) > 1 for qubits in model._local_readout_errors):
            raise ValueError("Readout errors on several qubits at once are not supported.")
        if any(step._ops != (Delay,) for step in model._custom_noise_passes):
            raise ValueError("A NoiseModel's own noise passes may act on delays only.")

    def check_touches(self, sites: list[Site]) -> None:
        """Refuse a model whose errors, or all those of one kind, would miss the circuit."""
        names = self._model.noise_instructions
        # Qiskit's `id` stands for idling, and is in no compiled circuit.
        gates = [(name, arity(name)) for name in names if is_simple_gate(name) and name != "id"]
        refuse_missed(gates + [("measure", 1)] * ("measure" in names), self._covers, sites)
        if not self._model._custom_noise_passes and not any(self._covers(*s) for s in sites):
            raise ValueError(
                f"The NoiseModel touches none of the circuit's gates: it has errors on {names}, "
                f"and the circuit has {sorted({name for name, _ in sites})}. Add errors to those."
            )

    def duration(self, name: str, qubits: tuple[int, ...]) -> float:
        return self._chip.site(name, qubits)[1]

    def misread(self, qubit: int) -> tuple[float, float]:
        error = self._model._local_readout_errors.get((qubit,), self._model._default_readout_error)
        return (
            (0.0, 0.0) if error is None else (error.probabilities[0, 1], error.probabilities[1, 0])
        )

    def idle(self, qubit: int, seconds: float) -> np.ndarray:
        channel = self.channel("delay", (qubit,))
        for step in self._model._custom_noise_passes:
            if error := step._func(Delay(seconds, "s"), [qubit]):
                channel = SuperOp(error).data @ channel
        return channel

    def channel(self, name: str, qubits: tuple[int, ...]) -> np.ndarray:
        error = self._error(name, qubits)
        return np.eye(4 ** len(qubits)) if error is None else SuperOp(error).data

    def _covers(self, name: str, qubits: tuple[int, ...]) -> bool:
        return bool(self._error(name, qubits)) or (name == "measure" and any(self.misread(*qubits)))

    def _error(self, name: str, qubits: tuple[int, ...]) -> object:
        local = self._model._local_quantum_errors.get(name, {})
        return local.get(qubits, self._model._default_quantum_errors.get(name))


AnyNoise = Noise | AerNoise


def basis_of(model: "NoiseModel") -> list[str]:
    """Return the gates to compile to. Aer lists `cx` always, which would bypass a noisy `cz`."""
    entanglers, noisy = {"cx", "cz", "ecr"}, set(model.noise_instructions)
    bypass = entanglers - noisy if entanglers & noisy else set()
    return [name for name in model.basis_gates if is_simple_gate(name) and name not in bypass]


def noise_key(noise: Any) -> str | None:
    """Hash a `Noise` or an Aer model, the same way in every process."""
    if noise is None or isinstance(noise, Noise):
        return None if noise is None else noise.key
    # Aer gives each error a random id, and leaves decay during delays out of `to_dict`.
    errors = [{k: v for k, v in e.items() if k != "id"} for e in noise.to_dict()["errors"]]
    delays = [
        {k: v for k, v in vars(step).items() if isinstance(v, np.ndarray | float)}
        for step in noise._custom_noise_passes
    ]
    return fingerprint([noise.basis_gates, errors, delays])
