"""What a feed-forward circuit's own shots say about its qubits' noise.

Given the readings before it, each reading is a coin whose bias depends on one qubit's rates.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.special import xlog1py, xlogy

from qtabq.circuits.feed_forward import record
from qtabq.hardware.compiling.feed_forward import PlacedPlan
from qtabq.hardware.simulation.feed_forward.simulator import FeedForwardSimulation, packed, unpacked
from qtabq.noise.parameters import KINDS, NoiseParameters, Rate

_MOST_SHOTS = 1 << 15  # more would take longer than the rest of the fit, for a little precision
_RAREST = 1e-7  # of a reading: keeps logarithms finite, and is far below one shot
_STEP = 1e-4  # of a kind's scale, for finite differences


class FeedForwardShots:
    """The model's `bits` (shots, qubits) from a plan that ran at `angles`. See `Likelihood`."""

    def __init__(
        self, placed: PlacedPlan, angles: np.ndarray, bits: np.ndarray, parameters: NoiseParameters
    ) -> None:
        self._placed, self._angles, self._parameters = placed, angles, parameters
        self._kinds = [k for k in dict.fromkeys(parameters.kinds.tolist()) if KINDS[k].size < 2]
        count = min(len(bits), _MOST_SHOTS)
        state = np.pad(bits[:count].T, [(0, 0), (0, -count % 64)])
        real = np.arange(state.shape[1]) < count
        self._stages: list[tuple[np.ndarray, np.ndarray]] = []
        # Undo the stages from the last. A reading counts only where the register's 1 reached it.
        for stage in reversed(placed.plan.stages):
            reading, reached = state[stage.target].copy(), real
            if stage.source is not None:
                state[stage.source] |= reading
                reached = state[stage.source] & real
            self._stages.insert(0, (packed(reading), packed(reached)))

    def log_likelihood(self, vector: np.ndarray) -> float:
        terms = (xlogy(ones, p) + xlog1py(~ones, -p) for ones, (p,) in self._chances([vector]))
        return float(sum(own.sum() for own in terms))

    def scoring_terms(self, vector: np.ndarray) -> tuple[np.ndarray, sparse.sparray]:
        # A stage depends on one rate of each kind, so all of a kind's rates can move at once.
        parameters, steps = (
            self._parameters,
            _STEP * np.array([KINDS[k].scale for k in self._kinds]),
        )
        shifts = [h * (parameters.kinds == k) for k, h in zip(self._kinds, steps, strict=True)]
        gradient, information = np.zeros(len(vector)), np.zeros((len(vector), len(vector)))
        found = self._chances([vector, *(vector + shift for shift in shifts)])
        for stage, (ones, chances) in enumerate(found):
            site = (self._placed.qubit_of(stage),)
            own = [parameters.index[Rate(kind, site[: KINDS[kind].size])] for kind in self._kinds]
            slopes = (chances[1:] - chances[0]) / steps[:, None]
            weighted = slopes / (chances[0] * (1 - chances[0]))
            gradient[own] += weighted @ (ones - chances[0])
            information[np.ix_(own, own)] += weighted @ slopes.T
        return gradient, sparse.csr_array(information)

    def _chances(self, vectors: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each stage's readings that count, and their chances of 1 under each vector."""
        simulations = [
            FeedForwardSimulation(self._placed, self._parameters.noise(v)) for v in vectors
        ]
        bits = simulations[0].first_bits(64 * len(self._stages[0][0]))
        for index, (reading, reached) in enumerate(self._stages):
            stages = [simulation.stages_alone[index] for simulation in simulations]
            met, counted = stages[0].met(bits) & reached, unpacked(reached)
            angles = self._angles[list(stages[0].stage.rotations)]
            chances = np.array([stage.chances(met, angles)[counted] for stage in stages])
            yield unpacked(reading)[counted], chances.clip(_RAREST, 1 - _RAREST)
            record(stages[0].stage, reading, bits)
