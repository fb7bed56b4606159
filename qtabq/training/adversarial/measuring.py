"""Measure a circuit and its shifted copies in one Sampler call, and take derivatives from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol

import numpy as np
from scipy import sparse

from qtabq.ansatz import Ansatz
from qtabq.circuits import AnsatzProgram, shift_rule
from qtabq.exact import DenseEngine, engine_for
from qtabq.exact.draws import draw_indices
from qtabq.training.adversarial.epoch import Batch, NoValidShotsError, distinct_rows
from qtabq.training.adversarial.planning import SPSA_DIRECTIONS, price

if TYPE_CHECKING:
    from qtabq.hardware import Device

_SPSA_REACH = 1.0  # radians over all angles: less drowns in shot noise, and more blurs the slope

Gradient = Callable[[np.ndarray], np.ndarray]
"""Takes the shifted circuits' means (circuits, ...) to derivatives (angles, ...)."""


class Shifts(Protocol):
    """The circuits that a gradient takes. Their angles are those of `ansatz`."""

    @property
    def ansatz(self) -> Ansatz: ...

    def around(
        self, angles: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Gradient]:
        """Return the unshifted row of angles, the shifted rows, and how to combine the latter."""
        ...


@dataclass(frozen=True)
class NoShifts:
    ansatz: Ansatz

    def around(
        self, angles: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Gradient]:
        return angles, np.empty((0, len(angles))), np.empty((len(angles), 0)).__matmul__


class ParameterShifts:
    def __init__(self, ansatz: Ansatz) -> None:
        self._rule = shift_rule(ansatz)
        self.ansatz = self._rule.ansatz

    def around(
        self, angles: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Gradient]:
        centre = self._rule.gate_angles(angles)
        return centre, centre + self._rule.shifts, partial(self._rule.gradient, angles)


@dataclass(frozen=True)
class SpsaShifts:
    """Central differences along random directions, each of which moves every angle."""

    ansatz: Ansatz

    def around(
        self, angles: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Gradient]:
        signs = rng.choice([-1.0, 1.0], (SPSA_DIRECTIONS, len(angles)))
        signs, size = np.vstack([signs, -signs]), _SPSA_REACH / np.sqrt(max(len(angles), 16))
        return angles, angles + size * signs, (signs.T / (size * len(signs))).__matmul__


SHIFTS: dict[str, Callable[[Ansatz], Shifts]] = {
    "exact": NoShifts,
    "parameter-shift": ParameterShifts,
    "spsa": SpsaShifts,
}


@dataclass(frozen=True)
class Measurement:
    """The valid shots of one call: the distinct `outcomes`, and how often each circuit gave them.

    Distributions and their derivatives are those of the valid shots, as only those become rows.
    """

    outcomes: np.ndarray
    unshifted: np.ndarray
    shifted: sparse.csr_array
    gradient: Gradient
    seconds: float

    @cached_property
    def counts(self) -> np.ndarray:
        return self.unshifted.sum(axis=0)

    @cached_property
    def shares(self) -> np.ndarray:
        return self.counts / self.counts.sum()

    def batch(self, repeat: int | None = None) -> Batch:
        """Return the shots of one repeat of the unshifted circuit, or of all."""
        own = repeat is not None and self.unshifted[repeat].any()
        seen = np.flatnonzero(counts := self.unshifted[repeat] if own else self.counts)
        return Batch(self.outcomes[seen], counts[seen] / counts.sum())

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """Differentiate the mean of `values`, which has a row for each outcome."""
        return self.gradient(self.shifted @ (values - self.shares @ values)) / self._valid_shots

    def jacobian(self) -> np.ndarray:
        """Differentiate each outcome's share, as (angles, outcomes)."""
        raw = self.gradient(self.shifted.toarray())
        return (raw - np.outer(raw.sum(axis=1), self.shares)) / self._valid_shots

    @property
    def _valid_shots(self) -> float:
        return float(self.counts.sum() / len(self.unshifted))


@dataclass(frozen=True)
class Measurer:
    """Takes `shots` shots of each circuit, on `device` or else from the exact model."""

    shifts: Shifts
    device: "Device | None"
    shots: int
    repeats: int

    def measure(self, angles: np.ndarray, rng: np.random.Generator) -> Measurement:
        centre, shifted, gradient = self.shifts.around(angles, rng)
        rows = np.vstack([np.tile(centre, (self.repeats, 1)), shifted])
        bits, seconds = self._run(rows, rng)
        outcomes, which = distinct_rows(bits.reshape(-1, bits.shape[-1]))
        places = np.repeat(np.arange(len(rows)), self.shots), which
        # A Qiskit circuit can break a register by itself, and must see that to unlearn it.
        ansatz = self.shifts.ansatz
        valid = np.flatnonzero((ansatz.to_values(outcomes) >= 0).all(axis=1) | bool(ansatz.gates))
        counts = sparse.csr_array((np.ones(len(which)), places))[:, valid]
        if not (unshifted := counts[: self.repeats].toarray()).any():
            raise NoValidShotsError(
                f"None of {self.repeats * self.shots:,} shots was valid. Take more shots, or start "
                "from a circuit that suits the chip: QuantumSynthesizer(optimize_for=device)."
            )
        return Measurement(outcomes[valid], unshifted, counts[self.repeats :], gradient, seconds)

    def _run(self, rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        ansatz = self.shifts.ansatz
        if self.device is None:
            engine = engine_for(ansatz)
            if isinstance(engine, DenseEngine):  # its values would not tell broken registers apart
                drawn = [draw_indices(engine.probabilities(row), self.shots, rng) for row in rows]
                return engine.bits(np.concatenate(drawn)), 0.0
            values = [engine.sample(row, self.shots, rng) for row in rows]
            return ansatz.to_bits(np.concatenate(values)), 0.0
        program = AnsatzProgram(ansatz)
        found = self.device.run(program, rows, self.shots, random_state=rng)
        if found.billed_seconds is not None:
            return found.bits, found.billed_seconds
        return found.bits, price(self.device, program, len(rows), self.shots)
