"""Predict a model's shots on a device, and how good their rows are, without running anything."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from qtabq.engines import has_engine
from qtabq.errors import TooLargeError
from qtabq.mitigation.invalid_shots import drop_invalid
from qtabq.mitigation.restoring import restore_columns
from qtabq.notices import INCOHERENT_NOTE, QtabqWarning, warn
from qtabq.table_circuit import TableCircuit

if TYPE_CHECKING:
    from qtabq.hardware import Device, Noise

# By the simulator's quote and not by a clock, so that a replay plans the same job.
_MOST_SECONDS = 5.0
_MOST_GATES = 100_000  # even to prepare a simulation of more takes that long
_LEAST_SHOTS = 1000  # fewer could not tell a good circuit from shuffled columns
_SHOTS = 40_000  # chance then moves a score by under 0.001
_CHANCE_ERROR = 0.4  # two samples of n rows differ in score by about this over sqrt(n)
_LEAST_ROWS = 100  # with fewer, that error is as large as the score's whole useful range


@dataclass(frozen=True)
class PredictedShots:
    """Predicted `bits` (shots, qubits), and whether they come from a simulation of the noise.

    That is `approximate` if it had to take coherent errors for random ones.
    """

    bits: np.ndarray
    simulated: bool
    approximate: bool = False

    @classmethod
    def of(
        cls, model: TableCircuit, device: "Device", angles: np.ndarray, shots: int, seed: int = 0
    ) -> "PredictedShots":
        """Simulate `shots` shots, or fewer if those would take long, or else estimate them."""
        program, rng = model.program(), np.random.default_rng(seed)
        if device.target is None:
            return cls(model.ansatz.to_bits(model.engine.sample(angles, shots, rng)), True)
        found = simulated_bits(device, program, angles, shots, seed)
        return found or cls(_white_noise_shots(model, device, angles, shots, rng), False)


def simulated_bits(
    device: "Device",
    program: Any,
    angles: Any,
    shots: int,
    seed: int = 0,
    *,
    noise: "Noise | None" = None,
) -> PredictedShots | None:
    """Simulate as many of `shots` as are quick, under `noise` or else the device's own.

    Coherent errors can keep all of a routed circuit entangled. They then count as random ones.
    """
    from qtabq.noise.model import Noise  # it loads Qiskit, which a plain fit does not need

    options, assumed = [noise], device.noise if noise is None else noise
    if isinstance(assumed, Noise) and assumed.has_coherent_errors:
        options = [noise] * assumed.coherent + [assumed.replace(coherent=False)]
    for each in options:
        if count := _affordable_shots(device, program, angles, shots, each):
            bits = device.simulate(program, angles, count, noise=each, random_state=seed).bits[0]
            return PredictedShots(bits, True, each is not noise)
    return None


def can_simulate(device: "Device", program: Any, angles: Any) -> bool:
    """Say whether the circuit is quick to simulate, at least without noise."""
    from qtabq.noise.model import Noise  # it loads Qiskit, which a plain fit does not need

    return bool(_affordable_shots(device, program, angles, _LEAST_SHOTS, Noise()))


def score_of_shots(model: TableCircuit, shots: dict[str, np.ndarray]) -> dict[str, float]:
    """Score the valid ones of each set of shots against the model's exact rows; NaN if too few."""
    from qtabq.evaluation import Scorer

    rng, schema = np.random.default_rng(0), model.schema
    scorer = Scorer(model.rows(_SHOTS, rng), schema=schema)
    found = {name: drop_invalid(model, bits)[0] for name, bits in shots.items()}
    return {
        name: scorer.overall_score(schema.decode(own, rng)) if len(own) >= _LEAST_ROWS else np.nan
        for name, own in found.items()
    }


def _affordable_shots(
    device: "Device", program: Any, angles: Any, shots: int, noise: "Noise | None"
) -> int:
    if device.resources(program).transpiled.gates > _MOST_GATES:
        return 0
    try:
        while device.simulation_seconds(program, angles, shots, noise=noise) > _MOST_SECONDS:
            if (shots := shots // 2) < _LEAST_SHOTS:
                return 0
    except TooLargeError:
        return 0
    return shots


def _white_noise_shots(
    model: TableCircuit, device: "Device", angles: np.ndarray, shots: int, rng: np.random.Generator
) -> np.ndarray:
    """Let a shot be ideal if no gate errs, and random bits otherwise; then misread it.

    What makes a circuit hard to simulate also spreads each error over its qubits. Where errors
    spread less than that, the chip does better than this estimate.
    """
    misread = device.readout_errors(model.program())
    faultless = device.resources(model.program()).fidelity / np.prod(1 - misread.mean(axis=1))
    bits = model.ansatz.to_bits(model.engine.sample(angles, shots, rng))
    scrambled = rng.random(shots) >= faultless
    bits[scrambled] = rng.integers(2, size=(scrambled.sum(), bits.shape[1]), dtype=bool)
    return bits ^ (rng.random(bits.shape, np.float32) < np.where(bits, *misread.T[::-1]))


class NoisyCircuitError(ValueError):
    """The device's rows are predicted to be worse than shuffled columns, so nothing was sent."""


class NoisyCircuitWarning(QtabqWarning):
    """Such a circuit is sent all the same, because `allow_noisy` is set."""


@dataclass(frozen=True)
class Forecast:
    """A prediction for the valid shots of a model on a device, none of them repaired.

    Attributes
    ----------
    backend : str
        The device's name.
    score, shuffled_score : float
        The overall scores of those shots' rows and of shuffled columns, both against the model's
        exact rows, at up to 40,000 rows a side. They are NaN if too few shots are valid to tell.
    valid_share : float
        The share of shots that stand for a row.
    worse_than_shuffled : bool
        Whether the circuit is not worth running. Restored columns are never much worse than
        shuffled ones, so they must be measurably better.
    simulated : bool
        False if the circuit is too large to simulate, so that the prediction is a rough
        estimate from its fidelity.
    approximate : bool
        Whether the simulation took over-rotation, ZZ and detuning for random errors.
    """

    backend: str
    score: float
    shuffled_score: float
    valid_share: float
    worse_than_shuffled: bool
    simulated: bool
    approximate: bool

    @classmethod
    def of(
        cls, model: TableCircuit, device: "Device", angles: np.ndarray, *, restore: bool = False
    ) -> "Forecast":
        """Predict what `device` makes of `model` at `angles`."""
        from qtabq.evaluation import Scorer, shuffle_columns

        if not has_engine(model.ansatz):  # nothing shows that it is worth running
            return cls(device.name, np.nan, np.nan, np.nan, True, False, False)
        rng, schema = np.random.default_rng(0), model.schema  # a replay must plan the same job
        shots = PredictedShots.of(model, device, angles, _SHOTS)
        (values, valid), how = drop_invalid(model, shots.bits), (shots.simulated, shots.approximate)
        if len(values) < _LEAST_ROWS:
            return cls(device.name, np.nan, np.nan, float(valid.mean()), True, *how)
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
        return cls(device.name, score, shuffled, float(valid.mean()), worse, *how)

    def __str__(self) -> str:
        if np.isnan(self.valid_share):
            return (
                f"No engine holds this circuit, so its rows on {self.backend} cannot be foreseen."
            )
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
        if self.approximate:
            text += f" {INCOHERENT_NOTE}"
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
            warn(str(self), NoisyCircuitWarning)
