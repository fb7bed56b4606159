"""Find the angles at which a noisy feed-forward circuit reads what the ideal one would.

Later stages see what was read, not what was there. So each stage can be mended on its own: its
angles are fitted to the ideal chances of reading 1, over shots of the ideal circuit.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from qtabq.circuits.feed_forward import record
from qtabq.hardware.simulation.feed_forward.bloch import newton_terms
from qtabq.hardware.simulation.feed_forward.simulator import (
    FeedForwardSimulation,
    NoisyStage,
    packed,
    unpacked,
)

_SHOTS = 8192  # a condition that none of them meets is too rare to matter, and keeps its angle
_MOST_ROUNDS = 8  # of Newton's method; three give nearly all of the gain
_TOLERANCE = 1e-6  # nats a shot: it would take a million shots to see a smaller gain
_FLOOR = 1e-9  # keeps logarithms finite where there is no noise


def compensated(
    angles: np.ndarray, ideal: FeedForwardSimulation, noisy: FeedForwardSimulation
) -> np.ndarray:
    """Return one row of angles, changed so that `noisy` comes closest to `ideal`."""
    result, bits, rng = angles.copy(), ideal.first_bits(_SHOTS), np.random.default_rng(0)
    for clean, stage in zip(ideal.stages, noisy.stages_alone, strict=True):
        own, source = list(clean.stage.rotations), clean.stage.source
        # Where the register's 1 is not at the source, the reading is ignored.
        reached = ~np.zeros_like(bits[0]) if source is None else bits[source]
        met = clean.met(bits) & reached
        wanted = clean.chances(met, angles[own]).clip(0, 1)
        if own:
            result[own] = _fit(stage, met, wanted, unpacked(reached), angles[own])
        record(clean.stage, packed(rng.random(_SHOTS) < wanted), bits)
    return result


def _fit(
    stage: NoisyStage, met: np.ndarray, wanted: np.ndarray, counted: np.ndarray, angles: np.ndarray
) -> np.ndarray:
    """Minimise the cross-entropy of the noisy readings, by Gauss-Newton steps."""

    def judge(angles: np.ndarray) -> tuple[float, np.ndarray]:
        got = stage.chances(met, angles).clip(_FLOOR, 1 - _FLOOR)
        p, q = wanted[counted], got[counted]
        return -float(np.sum(p * np.log(q) + (1 - p) * np.log1p(-q))), got

    loss, got = judge(angles)
    for _ in range(_MOST_ROUNDS):
        weight = 1 / (got * (1 - got))
        pull = weight * (wanted - got)
        maps = stage.gates(angles), stage.gates(angles, slopes=True), stage.waits
        ends = stage.stage.num_tests, stage.start, stage.readout
        # A chance's second derivative is at most 1/2. Adding that bound keeps the steps short
        # where noise puts the wanted chance out of reach, and the first derivative vanishes.
        gradient, curvature = newton_terms(met, *maps, *ends, pull, weight, np.abs(pull) / 2)
        # One shot's worth of ridge holds back angles that few shots see.
        step = cho_solve(cho_factor(curvature + np.eye(len(angles)), lower=True), gradient)
        if step @ gradient / 2 < _TOLERANCE * _SHOTS:
            break
        for size in (1, 1 / 2, 1 / 4):
            if (trial := judge(angles + size * step))[0] < loss:
                angles, (loss, got) = angles + size * step, trial
                break
        else:
            break
    return angles
