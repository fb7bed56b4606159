"""The whole state vector, on valid states only: a one-hot register of c qubits has c states."""

from collections.abc import Sequence
from functools import cached_property
from math import log2, prod

import numpy as np

from qtabq.ansatz import Ansatz, Register
from qtabq.engines.dense import passes
from qtabq.engines.dense.plan import Plan, make_plan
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
from qtabq.engines.engine import MarginalPullback, Pullback, group_values
from qtabq.engines.turns import Slots, circuit_turns
from qtabq.errors import TooLargeError

_JOINED_STATES = 2048  # below this, the shorter runs of joined gates cost more than a pass saves
_MOST_STATES = 1 << 24  # a gradient holds three complex vectors, which is 0.8 GB
_THREADED_STATES = 1 << 19  # below this, starting threads costs more than they save


class DenseEngine:
    """Simulates any small ansatz. A state's index counts through `ansatz.shape` in C order.

    A Qiskit circuit may break a one-hot register. So its states are all the strings of bits, with
    qubit 0 as the most significant, and their probabilities always add up to 1.

    >>> DenseEngine(Ansatz.layered("n1")).probabilities([np.pi / 2]).round(3)
    array([0.5, 0.5])
    """

    def __init__(self, ansatz: Ansatz) -> None:
        gates, self.ansatz = ansatz.gates, ansatz
        self._size = 1 << gates.width if gates else prod(ansatz.shape)
        if self._size > _MOST_STATES:
            raise TooLargeError(
                f"It has about 2^{log2(self._size):.0f} valid states, and a state vector holds "
                f"2^{log2(_MOST_STATES):.0f}."
            )
        self.num_states = 1 << ansatz.num_qubits if gates else self._size
        self.cost = float(self._size * ansatz.num_gates)
        self._has_broken_states = self.num_states > prod(ansatz.shape)
        self._slots = Slots(ansatz)
        self._sweep = passes.sweep_threaded if self._size >= _THREADED_STATES else passes.sweep

    @cached_property
    def _plan(self) -> Plan:
        return make_plan(circuit_turns(self.ansatz, join=self._size >= _JOINED_STATES))

    def probabilities(self, angles: np.ndarray) -> np.ndarray:
        return self.differentiate(angles)[0]

    def differentiate(self, angles: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """The pullback is one adjoint sweep, which uses up the state."""
        (slots, chain), plan = self._slots.at(angles), self._plan
        turns = plan.angles.at(slots)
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
            return chain(plan.angles.pull_back(by_step, len(slots)))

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
        indices = np.zeros(1, np.int64)
        for register in self.ansatz.registers:
            count = 1 << register.size if self._has_broken_states else register.num_states
            indices = np.add.outer(indices * count, self._codes(register)).ravel()
        return indices

    def shots(self, angles: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.bits(draw_indices(self.probabilities(angles), n, rng))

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

    def marginals(
        self, angles: np.ndarray, groups: Sequence[Sequence[int]]
    ) -> tuple[list[np.ndarray], MarginalPullback]:
        probabilities, by_state = self.differentiate(angles)
        registers, broken = self.ansatz.registers, self._has_broken_states
        joint = probabilities.reshape([1 << r.size if broken else r.num_states for r in registers])
        axes, found, terms = range(joint.ndim), [], []
        for group in map(list, groups):
            values = zip(group, group_values(self.ansatz, group).T, strict=True)
            cells = tuple(self._codes(registers[r])[own] for r, own in values)
            sums = np.einsum(joint, axes, group)[cells]
            found.append(sums.reshape([registers[r].num_states for r in group]))
            terms.append((group, cells))

        def pullback(slopes: Sequence[np.ndarray]) -> np.ndarray:
            total = np.zeros_like(joint)
            for own, (group, cells) in zip(slopes, terms, strict=True):
                np.moveaxis(total, group, range(-len(group), 0))[(..., *cells)] += np.ravel(own)
            return by_state(total.ravel())

        return found, pullback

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

    def _codes(self, register: Register) -> np.ndarray:
        """Return the index of each value among all that the register's qubits can show."""
        codes = np.arange(register.num_states)
        return 1 << codes[::-1] if register.one_hot and self._has_broken_states else codes

    def _unravel(self, indices: np.ndarray) -> np.ndarray:
        return np.array(np.unravel_index(indices, self.ansatz.shape)).T

    @property
    def _place_values(self) -> np.ndarray:
        return 1 << np.arange(self.ansatz.num_qubits)[::-1]
