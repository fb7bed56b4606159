"""Judge circuits by the rows that one chip is predicted to give for them. No shot is spent."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qtabq.ansatz import Ansatz
from qtabq.mitigation.correction import Correction
from qtabq.mitigation.fine_tune import Calibration, calibrate
from qtabq.model import Model

if TYPE_CHECKING:
    from qtabq.evaluation import Scorer
    from qtabq.hardware import Device

_MOST_SCORED_ROWS = 50_000  # about as many as the shots that they are compared with
# Shots for each candidate: chance then moves a score by about 0.0003, at any width.
_CELLS, _LEAST_SHOTS, _MOST_SHOTS = 400_000, 10_000, 60_000
_PRICE_OF_TWICE_THE_SHOTS = 0.002  # in score; dropped shots are paid for, and give no row
_ROUNDS_TO_RANK, _ROUNDS_TO_FINISH = 1, 4  # of correction; the first does most of the good


class ChipSearch:
    """Judges candidates as they would run: placed, corrected, noisy, unrepaired and decoded."""

    def __init__(
        self,
        table: pd.DataFrame,
        device: "Device",
        rng: np.random.Generator,
        *,
        sample_weight: np.ndarray | None = None,
        progress: bool = False,
    ) -> None:
        self.device, self.progress = device, progress
        self._seed = int(rng.integers(1 << 62))
        self._scorer: Scorer | None = None
        rows, weighted = min(len(table), _MOST_SCORED_ROWS), sample_weight is not None
        self._real = table.sample(rows, replace=weighted, weights=sample_weight, random_state=0)
        self._shots = int(np.clip(_CELLS // table.shape[1], _LEAST_SHOTS, _MOST_SHOTS))
        self._judged: dict[Ansatz, tuple[float, Model]] = {}
        self._refusal: ValueError | None = None

    def loss(self, candidate: Model | None) -> float:
        """Return a candidate's predicted loss, which is infinite if it cannot run."""
        from qtabq.hardware import TooLargeError

        if candidate is None:
            return math.inf
        if candidate.ansatz not in self._judged:
            try:
                self._judged[candidate.ansatz] = self._try(candidate), candidate
            except TooLargeError as error:
                self._refusal = self._refusal or error
                return math.inf
        return self._judged[candidate.ansatz][0]

    def winner(self) -> tuple[Model, Correction]:
        """Return the best candidate so far, with its correction."""
        from qtabq.hardware import Device

        if not self._judged:
            raise self._refusal or ValueError("No circuit fits the bounds. Raise them.")
        best = min(self._judged.values(), key=lambda pair: pair[0])[1]
        if best.ansatz.routes is not None:
            # Its bits were fitted one by one, each to only a few controls, which leaves a column
            # a point or two from its own distribution even without noise.
            ideal = self._calibrate(best, _ROUNDS_TO_FINISH, Device("aer")).correction
            best = replace(best, angles=ideal.angles)
        return self.corrected(best)

    def corrected(self, model: Model) -> tuple[Model, Correction]:
        """Place one circuit, and fit its angles against the predicted noise."""
        return model, self._calibrate(model, _ROUNDS_TO_FINISH, self.device).correction

    def _calibrate(self, model: Model, rounds: int, device: "Device") -> Calibration:
        real = model.schema.encode(self._real)
        return calibrate(model, real, device, rounds=rounds, shots=self._shots, seed=self._seed)

    def _try(self, candidate: Model) -> float:
        from qtabq.evaluation import Scorer

        found = self._calibrate(candidate, _ROUNDS_TO_RANK, self.device)
        if not len(found.values):
            return math.inf
        self._scorer = self._scorer or Scorer(self._real, schema=candidate.schema)
        rows = candidate.schema.decode(found.values, np.random.default_rng(self._seed))
        loss = 1 - self._scorer.overall_score(rows)
        return loss - _PRICE_OF_TWICE_THE_SHOTS * math.log2(found.valid_share)
