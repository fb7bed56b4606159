"""The whole state vector, on valid states only: a one-hot register of c qubits has c states."""

from collections.abc import Callable
from math import prod

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.exact import passes
from qtabq.exact.draws import (
    FLOOR,
    PARTICLES,
    ZERO,
    Draws,
    Evidence,
    Proposal,
    RowEvidence,
    draw_indices,
)
from qtabq.exact.plan import make_plan

MAX_STATES = 1 << 24  # a gradient holds three complex vectors, which is 0.8 GB
_THREADED_STATES = 1 << 19  # below this, starting threads costs more than they save

Pullback = Callable[[np.ndarray], np.ndarray]


def _check_size(shape: tuple[int, ...]) -> None:
    """Refuse registers whose joint state would not fit, before anything is allocated."""
    if prod(shape) > MAX_STATES:
        raise ValueError(
            f"This circuit has about 2^{sum(map(np.log2, shape)):.0f} valid states, and exact "
            f"simulation holds 2^{MAX_STATES.bit_length() - 1}. Use fewer or smaller registers."
        )


class DenseEngine:
    """Simulates any small ansatz. A state's index counts through `ansatz.shape` in C order.

    >>> DenseEngine(Ansatz.layered("n1")).probabilities([np.pi / 2]).round(3)
    array([0.5, 0.5])
    """

    def __init__(self, ansatz: Ansatz) -> None:
        _check_size(ansatz.shape)
        self.ansatz = ansatz
        self.num_states = prod(ansatz.shape)
        self._plan = make_plan(ansatz)
        self._steps_back = self._plan.steps[::-1].copy()

    def probabilities(self, angles: np.ndarray) -> np.ndarray:
        return self.differentiate(angles)[0]

    def differentiate(self, angles: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """Return the probabilities, and a function for one adjoint sweep.

        That function takes any loss's derivative by the probabilities and returns its gradient
        by the angles. It uses up the state, so it can be called once.
        """
        angles, plan = self.ansatz.check_angles(angles), self._plan
        if joined := plan.joined.size:
            (plain, partner), angles = plan.joined, angles.copy()
            angles[partner] += angles[plain]
        sweep = passes.sweep_threaded if self.num_states >= _THREADED_STATES else passes.sweep
        work, roles = passes.new_work(plan.parts * self.num_states), np.arange(3)
        sweep(plan.steps, plan.pairs, angles, work, roles, np.empty(0))
        probabilities = np.zeros(self.num_states)
        passes.add_squares(work, roles, probabilities)
        unused = [True]

        def pullback(slopes: np.ndarray) -> np.ndarray:
            if not unused:
                raise RuntimeError("The state is used up. Call differentiate again.")
            slopes = np.ascontiguousarray(slopes, dtype=float)
            if slopes.shape != probabilities.shape:
                raise ValueError(f"Expected {self.num_states} slopes; got shape {slopes.shape}.")
            unused.pop()
            passes.start_adjoint(work, roles, slopes)
            gradient = np.zeros(len(angles))
            if len(angles):
                sweep(self._steps_back, plan.pairs, angles, work, roles, gradient)
            if joined:
                gradient[plain] += gradient[partner]
            return gradient

        return probabilities, pullback

    def indices(self, values: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(values.T), self.ansatz.shape)

    def values(self, indices: np.ndarray) -> np.ndarray:
        return np.array(np.unravel_index(indices, self.ansatz.shape)).T

    def sample(self, angles: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.values(draw_indices(self.probabilities(angles), n, rng))

    def log_probabilities(self, angles: np.ndarray, values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.probabilities(angles)[self.indices(values)])

    def log_likelihood(
        self, angles: np.ndarray, values: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        probabilities, pullback = self.differentiate(angles)
        indices = self.indices(values)
        seen = probabilities[indices] + FLOOR
        slopes = np.bincount(indices, weights / seen, self.num_states)
        return float(weights @ np.log(seen)), pullback(slopes)

    def condition(self, angles: np.ndarray, evidence: Evidence) -> Proposal:
        joint = self.probabilities(angles).reshape(self.ansatz.shape)
        for register, accept in evidence.items():
            joint *= accept.reshape(-1, *[1] * (joint.ndim - 1 - register))
        return Proposal(
            lambda n, rng: self.values(draw_indices(joint.ravel(), n, rng)), joint.sum()
        )

    def draw_given(
        self,
        angles: np.ndarray,
        evidence: RowEvidence,
        counts: np.ndarray,
        rng: np.random.Generator,
        *,
        particles: int = PARTICLES,
        lenient: bool = False,
    ) -> Draws:
        """Every row is exact: it is drawn from the part of the distribution that is allowed."""
        joint = self.probabilities(angles).reshape(self.ansatz.shape)
        least = ZERO / self.num_states  # of an even share, as a state is no single choice
        joint[joint < least] = least if lenient else 0.0
        values = np.zeros((counts.sum(), joint.ndim), np.int64)
        found = np.zeros(len(values), bool)
        for group, end in enumerate(counts.cumsum()):
            allowed, part, rows = evidence.allowed(group), joint, slice(end - counts[group], end)
            # The narrowest first, so that the least is copied.
            for axis in sorted(allowed, key=lambda r: len(allowed[r][0]) / joint.shape[r]):
                options, chances = allowed[axis]
                part = part.take(options, axis) * chances.reshape(
                    -1, *[1] * (joint.ndim - 1 - axis)
                )
            if part.any():
                drawn = draw_indices(part.ravel(), counts[group], rng)
                values[rows], found[rows] = np.transpose(np.unravel_index(drawn, part.shape)), True
                for axis, (options, _) in allowed.items():
                    values[rows, axis] = options[values[rows, axis]]
        return Draws(values, found, np.ones(len(values), bool))
