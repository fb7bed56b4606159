"""A model's own circuit in `learn_noise`: its shots test the probes' rates, then refine them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from qtabq.hardware import Device
from qtabq.mitigation.forecast import PredictedShots, score_of_shots, simulated_bits
from qtabq.noise.fitting import SIGNIFICANCE, p_value_of_largest
from qtabq.noise.model import Noise
from qtabq.noise.parameters import NoiseParameters, Rate
from qtabq.table_circuit import TableCircuit

_PREDICTED_SHOTS = 40_000  # so that most of a difference from the measured shots is their own
_LEAST_SCORED = 2000  # shots; with fewer, chance moves a score by 0.01, as much as noise does
# The share of the noise's effect on a bit that a right model may miss, as its rates have intervals
# of about that width.
_RATE_ERROR = 0.1


@dataclass(frozen=True, eq=False)
class OwnCircuit:
    """The model's circuit as it runs on `device`. `table` is None if it stands for no rows."""

    device: Device
    program: Any
    angles: Any
    table: TableCircuit | None = None

    @classmethod
    def of(cls, model: Any, device: Device, angles: ArrayLike | None) -> "OwnCircuit":
        is_estimator = hasattr(model, "placed_on") or hasattr(model, "typical_call")
        if angles is not None and is_estimator:
            raise ValueError("angles= is for an Ansatz or a QuantumCircuit; a model has its own.")
        if hasattr(model, "typical_call"):
            return cls(*model.typical_call(device))
        if is_estimator:
            placed = model.placed_on(device)
            table = getattr(model, "model_", model)
            return cls(placed, model.program(), model.angles_for(placed), table)
        device.compile(model, () if angles is None else angles)  # one row, and the right angles
        return cls(device, model, angles)

    def predict(self, noise: Noise, measured: np.ndarray) -> PredictedShots | None:
        """Simulate enough shots to compare the `measured` ones with, if that is quick."""
        shots = max(_PREDICTED_SHOTS, 2 * len(measured))
        return simulated_bits(self.device, self.program, self.angles, shots, noise=noise)

    def summary(self, shots: dict[str, np.ndarray]) -> tuple[pd.DataFrame, pd.Series]:
        """Return the shares of 1s and the scores of each set of shots."""
        shares = pd.DataFrame({name: own.mean(axis=0) for name, own in shots.items()})
        scores = {}
        count = min(map(len, shots.values()), default=0)  # a score grows with the number of shots
        if self.table is not None and count >= _LEAST_SCORED:
            scores = score_of_shots(self.table, {name: own[:count] for name, own in shots.items()})
        return shares, pd.Series(scores, dtype=float)


class StaticShares:
    """What a static circuit's `measured` shots say about its readout errors. See `Likelihood`.

    Each bit's share of 1s is linear in its qubit's two errors. The other rates enter through the
    shots `predicted` at `vector`, as each would need a simulation of its own. Their uncertainty
    and that of the simulation add to the shots' variance.
    """

    def __init__(
        self,
        own: OwnCircuit,
        parameters: NoiseParameters,
        vector: np.ndarray,
        measured: np.ndarray,
        predicted: np.ndarray,
        noiseless: np.ndarray,
    ) -> None:
        circuit, twirled = own.device.compile(own.program), own.device.profile.twirling.measure
        source = {x.clbits[0]: x.qubits[0] for x in circuit.data if x.name == "measure"}
        qubits = [(circuit.find_bit(source[clbit]).index,) for clbit in circuit.clbits]
        columns = np.array(
            [
                [parameters.index[Rate(kind, q)] for q in qubits]
                for kind in ("readout_0", "readout_1")
            ]
        )
        # Twirling flips a qubit before half of its readings, which averages its two errors.
        mixing = np.full((2, 2), 0.5) if twirled else np.eye(2)
        (up, down), expected = mixing @ vector[columns], predicted.mean(axis=0)
        true = np.divide(expected - up, 1 - up - down, out=expected.copy(), where=up + down < 1)
        slopes = mixing @ [1 - true.clip(0, 1), -true.clip(0, 1)]
        places = np.tile(np.arange(len(qubits)), 2), columns.ravel()
        self._slopes = sparse.csr_array((slopes.ravel(), places), (len(qubits), len(vector)))
        self._wanted = measured.mean(axis=0) - expected + self._slopes @ vector
        both = np.concatenate([measured, predicted[: len(measured)]])
        spread = np.atleast_2d(np.cov(both.T)) + np.eye(len(qubits)) / len(measured)
        unknown = (_RATE_ERROR * (true - noiseless.mean(axis=0))) ** 2
        covariance = spread * (1 / len(measured) + 1 / len(predicted)) + np.diag(unknown)
        self._precision = np.linalg.inv(covariance)

    def log_likelihood(self, vector: np.ndarray) -> float:
        gap = self._wanted - self._slopes @ vector
        return -float(gap @ self._precision @ gap) / 2

    def scoring_terms(self, vector: np.ndarray) -> tuple[np.ndarray, sparse.sparray]:
        weighted = self._slopes.T @ sparse.csr_array(self._precision)
        return weighted @ (self._wanted - self._slopes @ vector), weighted @ self._slopes


def deviations(
    measured: np.ndarray, predicted: np.ndarray, noiseless: np.ndarray | None = None
) -> np.ndarray:
    """Compare two sets of shots in each bit and each parity of two, in standard errors.

    With `noiseless` shots, allow for the errors of the rates behind `predicted`.
    """
    seen, expected = _odd_shares(measured), _odd_shares(predicted)
    counts = len(measured), len(predicted)
    pooled = (counts[0] * seen + counts[1] * expected + 0.5) / (sum(counts) + 1)
    variance = pooled * (1 - pooled) * (1 / counts[0] + 1 / counts[1])
    if noiseless is not None:
        variance += (_RATE_ERROR * (expected - _odd_shares(noiseless))) ** 2
    return (seen - expected) / np.sqrt(variance)


def agree(earlier: np.ndarray, now: np.ndarray) -> bool:
    """Say whether two sets of one circuit's shots differ by no more than chance."""
    return p_value_of_largest(deviations(earlier, now)) >= SIGNIFICANCE


def _odd_shares(bits: np.ndarray) -> np.ndarray:
    """Return how often each bit is 1, and how often each two differ."""
    signs = np.ones((len(bits), bits.shape[1] + 1), np.float32)
    signs[:, 1:] -= 2 * bits
    products = (signs.T @ signs).astype(float) / len(bits)
    return (1 - products[np.triu_indices(len(products), 1)]) / 2
