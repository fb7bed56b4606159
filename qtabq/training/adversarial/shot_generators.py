"""The generator's side of an epoch, from shots."""

from dataclasses import replace
from functools import cache

import numpy as np

from qtabq.training.adversarial.epoch import (
    SKEW,
    Batch,
    Epoch,
    Generator,
    Loss,
    Metric,
    divergence,
    is_listed,
    joined_rows,
)
from qtabq.training.adversarial.measuring import Measurement, Measurer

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
