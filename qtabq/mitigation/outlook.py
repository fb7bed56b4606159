"""How good a model's rows should be on a device, from the model and the calibration alone."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from qtabq.mitigation.forecast import Forecast
from qtabq.mitigation.invalid_shots import valid_values
from qtabq.model import Model

if TYPE_CHECKING:
    from qtabq.hardware import Device

_ROWS = 10_000
_CHANCE_GAP = 0.004  # two samples of this size from one model differ by less in score


class NoisyCircuitWarning(UserWarning):
    """The device's rows are predicted to be worse than columns shuffled one by one."""


@dataclass(frozen=True)
class Outlook:
    """Predicted scores against the model's own exact rows, and the share of valid shots."""

    backend: str
    score: float
    shuffled_score: float
    valid_share: float

    @classmethod
    def of(cls, model: Model, device: "Device", angles: np.ndarray) -> "Outlook":
        from qtabq.evaluation import Scorer

        rng, schema = np.random.default_rng(0), model.schema  # a replay must plan the same job
        bits = Forecast.of(model.ansatz, device).bits(angles, 2 * _ROWS, rng)
        values, valid = valid_values(schema, model.ansatz, model.angles, bits, random_state=rng)
        values = values[:_ROWS]
        scorer = Scorer(model.rows(2 * _ROWS, rng), schema=schema)
        shuffled = model.rows(len(values), rng)
        for index in range(shuffled.shape[1]):
            shuffled.isetitem(index, shuffled.iloc[rng.permutation(len(values)), index].array)
        scores = (scorer.overall_score(rows) for rows in (schema.decode(values, rng), shuffled))
        return cls(device.name, next(scores), next(scores), float(valid.mean()))

    @property
    def worse_than_shuffled(self) -> bool:
        return self.score < self.shuffled_score - _CHANCE_GAP

    @property
    def advice(self) -> str:
        return (
            f"On {self.backend} this circuit is predicted to score {self.score:.3f} against the "
            f"model's exact rows, worse than shuffled columns ({self.shuffled_score:.3f}). Fit "
            "with QuantumSynthesizer(optimize_for=device), or with fewer columns or layers."
        )

    def warn(self) -> None:
        if self.worse_than_shuffled:
            warnings.warn(self.advice, NoisyCircuitWarning, stacklevel=4)
