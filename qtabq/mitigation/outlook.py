"""How good a model's rows should be on a device, from the model and the calibration alone."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from qtabq.mitigation.forecast import Forecast
from qtabq.mitigation.invalid_shots import drop_invalid
from qtabq.mitigation.restoring import restore_columns
from qtabq.model import Model

if TYPE_CHECKING:
    from qtabq.hardware import Device

_SHOTS = 20_000  # chance then moves a score by about 0.003
_CHANCE_ERROR = 0.4  # two samples of n rows differ in score by about this over sqrt(n)
_LEAST_ROWS = 100  # with fewer, that error is as large as the score's whole useful range


class NoisyCircuitError(ValueError):
    """The device's rows are predicted to be worse than shuffled columns, so nothing was sent."""


class NoisyCircuitWarning(UserWarning):
    """Such a circuit is sent all the same, because `allow_noisy` is set."""


@dataclass(frozen=True)
class Outlook:
    """A prediction for the valid shots of a model on a device, none of them repaired.

    Attributes
    ----------
    backend : str
        The device's name.
    score, shuffled_score : float
        The overall scores of those shots' rows and of shuffled columns, both against the model's
        exact rows. They are NaN if too few shots are valid to tell.
    valid_share : float
        The share of shots that stand for a row.
    worse_than_shuffled : bool
        Whether the circuit is not worth running. Restored columns are never much worse than
        shuffled ones, so they must be measurably better.
    simulated : bool
        False if the circuit is too large to simulate, so that the prediction is a rough
        estimate from its fidelity.
    """

    backend: str
    score: float
    shuffled_score: float
    valid_share: float
    worse_than_shuffled: bool
    simulated: bool

    @classmethod
    def of(
        cls, model: Model, device: "Device", angles: np.ndarray, *, restore: bool = False
    ) -> "Outlook":
        """Predict what `device` makes of `model` at `angles`."""
        from qtabq.evaluation import Scorer, shuffle_columns

        rng, schema = np.random.default_rng(0), model.schema  # a replay must plan the same job
        forecast = Forecast.of(model, device, angles, _SHOTS)
        values, valid = drop_invalid(model, forecast.bits)
        if len(values) < _LEAST_ROWS:
            return cls(device.name, np.nan, np.nan, float(valid.mean()), True, forecast.simulated)
        if restore:
            values = restore_columns(schema, values, rng)[0]
        scorer = Scorer(model.rows(_SHOTS, rng), schema=schema)
        exact = model.rows(len(values), rng)
        score = scorer.overall_score(schema.decode(values, rng))
        shuffled = scorer.overall_score(shuffle_columns(exact, random_state=rng))
        chance = _CHANCE_ERROR / np.sqrt(len(values))
        margin = -chance
        if restore:  # where the exact model has no lead, no chip can show one
            margin = min(chance, (scorer.overall_score(exact) - shuffled) / 2 - chance)
        worse = bool(score < shuffled + margin)
        return cls(device.name, score, shuffled, float(valid.mean()), worse, forecast.simulated)

    def __str__(self) -> str:
        if np.isnan(self.score):
            text = (
                f"On {self.backend} only {self.valid_share:.2%} of this circuit's shots are "
                "predicted to be valid, so they are worse than shuffled columns."
            )
        else:
            verdict = "and shuffled columns"
            if self.worse_than_shuffled:
                lower = self.score < self.shuffled_score
                verdict = f"{'worse' if lower else 'no better'} than shuffled columns at"
            text = (
                f"On {self.backend} this circuit is predicted to score {self.score:.3f} against "
                f"the model's exact rows, {verdict} {self.shuffled_score:.3f}."
            )
        if not self.simulated:
            text += " It is too large to simulate, so this is a rough estimate from its fidelity."
        if self.worse_than_shuffled:
            text += (
                " Fit with QuantumSynthesizer(optimize_for=device), or with fewer columns or "
                "layers."
            )
        return text

    def check(self, *, allow_noisy: bool) -> None:
        """Refuse a circuit that is not worth QPU time, or warn of it if it is allowed."""
        if self.worse_than_shuffled and not allow_noisy:
            raise NoisyCircuitError(
                f"{self} Nothing was sent; to send it all the same, pass allow_noisy=True."
            )
        if self.worse_than_shuffled:
            warnings.warn(str(self), NoisyCircuitWarning, stacklevel=4)
