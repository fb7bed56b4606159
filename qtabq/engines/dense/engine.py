"""The whole state vector, on valid states only: a one-hot register of c qubits has c states."""

from collections.abc import Callable
from functools import cached_property
from math import prod

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.ansatz.gate_angles import GateAngles
from qtabq.engines.dense import passes
from qtabq.engines.dense.plan import make_plan
from qtabq.engines.dense.turns import rotation_turns
from qtabq.engines.draws import (
    FLOOR,
    PARTICLES,
    ZERO,
    Draws,
    Evidence,
    Proposal,
    RowEvidence,
    draw_indices,
)

MAX_STATES = 1 << 24  # a gradient holds three complex vectors, which is 0.8 GB
_THREADED_STATES = 1 << 19  # below this, starting threads costs more than they save

Pullback = Callable[[np.ndarray], np.ndarray]


def check_size(ansatz: Ansatz) -> None:
    """Refuse an ansatz whose state would not fit, before anything is allocated."""
    if ansatz.gates and 1 << ansatz.gates.width > MAX_STATES:
        raise ValueError(
            f"This circuit has {ansatz.gates.width} qubits, and exact simulation holds "
            f"{MAX_STATES.bit_length() - 1}. Use fewer, or ansatz='grown', which has no such limit."
        )
    if prod(shape := ansatz.shape) > MAX_STATES:
        raise ValueError(
            f"This circuit has about 2^{sum(map(np.log2, shape)):.0f} valid states, and exact "
            f"simulation holds 2^{MAX_STATES.bit_length() - 1}. Use fewer or smaller registers."
        )


class DenseEngine:
    """Simulates any small ansatz. A state's index counts through `ansatz.shape` in C order.

    A Qiskit circuit may break a one-hot register. So its states are all the strings of bits, with
    qubit 0 as the most significant, and their probabilities always add up to 1.

    >>> DenseEngine(Ansatz.layered("n1")).probabilities([np.pi / 2]).round(3)
    array([0.5, 0.5])
    """

    def __init__(self, ansatz: Ansatz) -> None:
        gates, self.ansatz = ansatz.gates, ansatz
        check_size(ansatz)
        self.num_states = 1 << ansatz.num_qubits if gates else prod(ansatz.shape)
        self._has_broken_states = self.num_states > prod(ansatz.shape)
        self._gate_angles = gates and GateAngles(gates)
        if gates:
            from qtabq.engines.dense.gate_turns import gate_turns

            self._plan = make_plan(gate_turns(gates))
        else:
            self._plan = make_plan(rotation_turns(ansatz))
        threaded = len(self._plan.outcomes) >= _THREADED_STATES
        self._sweep = passes.sweep_threaded if threaded else passes.sweep

    def probabilities(self, angles: np.ndarray) -> np.ndarray:
        return self.differentiate(angles)[0]

    def differentiate(self, angles: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """Return the probabilities, and a function for one adjoint sweep.

        That function takes any loss's derivative by the probabilities and returns its gradient
        by the angles. It uses up the state, so it can be called once.
        """
        slots, plan = self.ansatz.check_angles(angles), self._plan
        if formulas := self._gate_angles:
            slots, partials = formulas.evaluate(slots)
        of_step, of_slot, weights = plan.terms
        turns = passes.add_terms(plan.constants.copy(), of_step, slots, of_slot, weights)
        work, roles = passes.new_work(len(plan.outcomes), plan.parts), np.arange(3)
        self._sweep(plan.steps, plan.pairs, turns, work, roles, np.empty(0))
        probabilities = passes.squares(work, roles, plan.outcomes, self.num_states)
        unused = [True]

        def pullback(slopes: np.ndarray) -> np.ndarray:
            if not unused:
                raise RuntimeError("The state is used up. Call differentiate again.")
            slopes = np.ascontiguousarray(slopes, dtype=float)
            if slopes.shape != probabilities.shape:
                raise ValueError(f"Expected {self.num_states} slopes; got shape {slopes.shape}.")
            unused.pop()
            passes.start_adjoint(work, roles, plan.outcomes, slopes)
            by_step = np.zeros(len(turns))
            self._sweep(plan.steps, plan.pairs, turns, work, roles, by_step)
            gradient = passes.add_terms(np.zeros(len(slots)), of_slot, by_step, of_step, weights)
            return formulas.chain(partials, gradient) if formulas else gradient

        return probabilities, pullback

    def indices(self, values: np.ndarray) -> np.ndarray:
        if self._has_broken_states:
            return self.ansatz.to_bits(values) @ self._place_values
        return np.ravel_multi_index(tuple(values.T), self.ansatz.shape)

    def values(self, indices: np.ndarray) -> np.ndarray:
        """Return the states' register values, with -1 for a broken one-hot register."""
        if self._has_broken_states:
            return self.ansatz.to_values(self.bits(indices))
        return self._unravel(indices)

    def bits(self, indices: np.ndarray) -> np.ndarray:
        if self.ansatz.gates:
            return indices[:, None] & self._place_values > 0
        return self.ansatz.to_bits(self._unravel(indices))

    @cached_property
    def whole_states(self) -> np.ndarray:
        """The indices of the states with no broken register, in the C order of `ansatz.shape`."""
        indices = np.zeros(1, np.int64)
        for register in self.ansatz.registers:
            count, codes = register.num_states, np.arange(register.num_states)
            if register.one_hot and self._has_broken_states:
                count, codes = 1 << register.size, 1 << codes[::-1]
            indices = np.add.outer(indices * count, codes).ravel()
        return indices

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
        joint = self._joint(angles)
        for register, accept in evidence.items():
            joint *= accept.reshape(-1, *[1] * (joint.ndim - 1 - register))
        return Proposal(
            lambda n, rng: self._unravel(draw_indices(joint.ravel(), n, rng)), joint.sum()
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
        joint = self._joint(angles)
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

    def _joint(self, angles: np.ndarray) -> np.ndarray:
        """Return the probability of each combination of register values."""
        probabilities = self.probabilities(angles)
        if self._has_broken_states:
            probabilities = probabilities[self.whole_states]
        return probabilities.reshape(self.ansatz.shape)

    def _unravel(self, indices: np.ndarray) -> np.ndarray:
        return np.array(np.unravel_index(indices, self.ansatz.shape)).T

    @property
    def _place_values(self) -> np.ndarray:
        return 1 << np.arange(self.ansatz.num_qubits)[::-1]
