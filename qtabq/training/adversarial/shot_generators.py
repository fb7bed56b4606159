"""The generator's side of an epoch, from one Sampler call of a circuit and its shifted copies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Protocol

import numpy as np
from scipy import sparse

from qtabq.ansatz import Ansatz
from qtabq.circuits import AnsatzProgram, shift_rule
from qtabq.engines import engine_for
from qtabq.training.adversarial.epoch import (
    SKEW,
    Batch,
    Epoch,
    Generator,
    Loss,
    Metric,
    NoValidShotsError,
    distinct_rows,
    divergence,
    is_listed,
    joined_rows,
)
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
            return np.concatenate([engine.shots(row, self.shots, rng) for row in rows]), 0.0
        program = AnsatzProgram(ansatz)
        found = self.device.run(program, rows, self.shots, random_state=rng)
        if found.billed_seconds is not None:
            return found.bits, found.billed_seconds
        return found.bits, price(self.device, program, len(rows), self.shots)


Kept = tuple[np.ndarray, ...]

_MEMORY = 0.75  # the weight that an epoch leaves to earlier Jacobians: about four are averaged
_RARE = 0.1  # of an even share; it bounds the weight of outcomes that neither side has
_DOUBT = 0.02  # is added to the information, as an old Jacobian cannot show flatter directions
_UNRESOLVED = 0.5  # stands for the information that single qubits do not show; at most 1 an angle


class ShotGenerator:
    """One Sampler call an epoch: the unshifted circuit, then every shifted one.

    With `pooled`, each fake batch holds all the unshifted shots. With `remembering`, the gradient
    comes from the mean Jacobian of recent epochs, which changes more slowly than the loss does.
    """

    def __init__(self, measurer: Measurer, real: Batch, *, pooled: bool, remembering: bool) -> None:
        self.measurer, self.real, self.pooled = measurer, real, pooled
        self.listed = is_listed(measurer.shifts.ansatz)
        self.remembering = remembering and self.listed
        self.real_pairs = None if self.listed else _pair_shares(real)

    def run(self, angles: np.ndarray, rng: np.random.Generator, kept: Kept | None = None) -> Epoch:
        found = self.measurer.measure(angles, rng)
        fake, kl = found.batch(), self._divergence(found)

        def batch(k: int) -> Batch:
            return fake if self.pooled else found.batch(k)

        def descend(loss: Loss) -> tuple[float, np.ndarray]:
            losses = loss(found.outcomes).astype(float)
            return float(found.shares @ losses), found.slopes(losses)

        if not self.remembering:
            return Epoch(kl, batch, descend, _qubit_metric(found), seconds=found.seconds)
        outcomes, total, weight = kept = _remember(found, kept)
        jacobian = total / weight
        shares = fake.at(outcomes)
        scales = SKEW * self.real.at(outcomes) + (1 - SKEW) * shares + _RARE / len(outcomes)

        def descend_by_memory(loss: Loss) -> tuple[float, np.ndarray]:
            losses = loss(outcomes)
            return float(shares @ losses), jacobian @ losses

        def metric(direction: np.ndarray) -> np.ndarray:
            return jacobian @ (direction @ jacobian / scales) + _DOUBT * direction

        return Epoch(kl, batch, descend_by_memory, metric, kept, found.seconds)

    def _divergence(self, found: Measurement) -> float:
        """Estimate it with half a shot added to each cell. Wide rows are seen pair by pair."""
        shots = found.counts.sum()
        if self.real_pairs is None:
            counts = shots * found.batch().at(self.real.bits) + 0.5
            return divergence(self.real.shares, counts / (shots + 0.5 * len(counts)))
        fake, seen = (shots * _pair_shares(found.batch()) + 0.5) / (shots + 2), self.real_pairs > 0
        # Each qubit is in so many pairs, which makes the sum exact for independent qubits.
        return divergence(self.real_pairs[seen], fake[seen]) / (found.outcomes.shape[1] - 1)


class SimulatedJacobianGenerator:
    """The distribution is measured, and its derivatives are those of the noiseless circuit."""

    def __init__(self, measured: ShotGenerator, exact: Generator) -> None:
        self.measured, self.exact = measured, exact

    def run(self, angles: np.ndarray, rng: np.random.Generator, kept: object = None) -> Epoch:
        measured, exact = self.measured.run(angles, rng), self.exact.run(angles, rng)

        def descend(loss: Loss) -> tuple[float, np.ndarray]:
            return measured.descend(loss)[0], exact.descend(loss)[1]

        return replace(measured, descend=descend, metric=exact.metric)


def _remember(found: Measurement, kept: Kept | None) -> Kept:
    """Return all outcomes seen so far, the weighted sum of their Jacobians, and the weight."""
    if kept is None:
        return found.outcomes, found.jacobian(), np.ones(1)
    earlier, total, weight = kept
    outcomes, old, new = joined_rows(earlier, found.outcomes)
    merged = np.zeros((len(total), len(outcomes)))
    merged[:, old] = _MEMORY * total
    merged[:, new] += found.jacobian()
    return outcomes, merged, _MEMORY * weight + 1


def _qubit_metric(found: Measurement) -> Metric:
    """Where outcomes seldom repeat, only the information in single qubits can be measured."""

    @cache
    def slopes() -> np.ndarray:
        means = (found.counts @ found.outcomes + 1) / (found.counts.sum() + 2)
        return found.slopes(found.outcomes.astype(float)) / np.sqrt(means * (1 - means))

    return lambda direction: slopes() @ (direction @ slopes()) + _UNRESOLVED * direction


def _pair_shares(batch: Batch) -> np.ndarray:
    """Return the shares of the four values of each pair of qubits, as one flat array."""
    sides = np.hstack([batch.bits, ~batch.bits]).astype(float)
    qubits = np.tile(np.arange(batch.bits.shape[1]), 2)
    return ((sides.T * batch.shares) @ sides)[qubits[:, None] < qubits]
