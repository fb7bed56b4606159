"""Exact likelihoods, gradients, marginals and draws at any width, where entanglement is low."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache
from math import exp, log

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.engines.draws import FLOOR, PARTICLES, ZERO, Draws, Evidence, Proposal, RowEvidence
from qtabq.engines.engine import MarginalPullback, Pullback, group_values
from qtabq.engines.tensor.contraction import State, Walk
from qtabq.engines.tensor.network import Line, Network, best_line
from qtabq.engines.tensor.sampling import Automaton, Sampler
from qtabq.engines.tensor.sites import Sites
from qtabq.engines.turns import Slots, circuit_turns, qubit_homes
from qtabq.errors import TooLargeError
from qtabq.jit import compiled

MAX_BOND = 256  # a gradient of 1,000 rows on 100 qubits then takes seconds
_MOST_NUMBERS = 1 << 26  # in all the tensors, and in the work on one: 1 GB
_MOST_RUNS = 1 << 21  # of all distinct sites, which take some seconds to plan
_TYPICAL_ROWS = 4096
_KEPT_WALKS = 1024  # training asks for each column's marginal at every step
_NUDGE = 1e-4  # radians; what the angles happen to rule out then has a chance of about 1e-8


class TensorEngine:
    """Contracts a matrix product state with a site for each qubit or unbreakable one-hot register.

    >>> TensorEngine(Ansatz.layered("n60,c40", depth=3)).sites.bonds.max()
    np.int64(8)
    """

    def __init__(self, ansatz: Ansatz) -> None:
        self.ansatz, self._slots = ansatz, Slots(ansatz)
        network = Network(circuit := circuit_turns(ansatz))
        self.line = best_line(network, circuit)
        if len(self.line.bits) and self.line.bits.max() > np.log2(MAX_BOND):
            raise TooLargeError(_too_entangled(ansatz, self.line))
        self.sites = sites = Sites(network, self.line)
        numbers = [sites.efforts(shape).numbers for shape in sites.shapes]
        runs = sum(sites.efforts(shape).runs for shape in set(sites.shapes))
        if max(sites.starts[-1], *numbers) > _MOST_NUMBERS or runs > _MOST_RUNS:
            raise TooLargeError(
                f"Its matrix product state has bond dimension {sites.bonds.max()}, but too many "
                "gates or qubits to be built within 1 GB."
            )
        products = _TYPICAL_ROWS * (sites.bonds[:-1] + 8) @ (sites.bonds[1:] + 8)
        self.cost = float(products / 4 + 4 * sum(numbers)) * (1 if sites.is_real else 4)
        self._floor = log(FLOOR) - sum(map(log, sites.dims))  # of an even share
        self._walk = lru_cache(_KEPT_WALKS)(self._plan_walk)
        self._reading = lru_cache(_KEPT_WALKS)(self._plan_reading)
        axes, self._ones = np.transpose(qubit_homes(ansatz))
        self._homes = self.line.order.argsort()[axes]  # the site of each of the model's bits

    def state(self, angles: np.ndarray) -> State:
        return self.differentiable_state(angles)[0]

    def differentiable_state(self, angles: np.ndarray) -> tuple[State, Pullback]:
        """Return the state, and what turns slopes by its tensors into a gradient."""
        slots, chain = self._slots.at(angles)
        state = State(self.sites.extents, self.sites.build(slots))
        return state, lambda slopes: chain(self.sites.pull_back(slots, slopes))

    def shots(self, angles: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._bits(Sampler(self.state(angles), [], 0.0).draw(n, rng))

    def sample(self, angles: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.ansatz.to_values(self.shots(angles, n, rng))

    def log_probabilities(self, angles: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.state(angles).row_logs(*self.digits(values))[0]

    def log_likelihood(
        self, angles: np.ndarray, values: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        state, pull_back = self.differentiable_state(angles)
        logs, slopes = state.row_logs(*self.digits(values), weights, self._floor)
        return float(weights @ np.logaddexp(logs, self._floor)), pull_back(slopes)

    def marginals(
        self, angles: np.ndarray, groups: Sequence[Sequence[int]]
    ) -> tuple[list[np.ndarray], MarginalPullback]:
        state, pull_back = self.differentiable_state(angles)
        found, by_tensors = self.state_marginals(state, groups)
        return found, lambda slopes: pull_back(by_tensors(slopes))

    def state_marginals(
        self, state: State, groups: Sequence[Sequence[int]]
    ) -> tuple[list[np.ndarray], MarginalPullback]:
        """Return `marginals`, with a pullback that ends at the slopes by the state's tensors."""
        chances, scales, pull_back = state.chances([self._walk(tuple(own)) for own in groups])

        def pullback(slopes: Sequence[np.ndarray]) -> np.ndarray:
            return pull_back([np.ravel(x) * exp(s) for x, s in zip(slopes, scales, strict=True)])

        found, shape = zip(chances, scales, groups, strict=True), self.ansatz.shape
        return [(x * exp(s)).reshape([shape[r] for r in own]) for x, s, own in found], pullback

    def condition(self, angles: np.ndarray, evidence: Evidence) -> Proposal:
        """No try is ever rejected."""
        allowed = {r: (np.flatnonzero(own), own[own > 0] * 1.0) for r, own in evidence.items()}
        if not all(len(values) for values, _ in allowed.values()):
            return Proposal(lambda n, rng: np.empty((0, len(self.ansatz.shape)), np.int64), 0.0)
        automata = {r: self._automaton(r, *own) for r, own in allowed.items()}
        sampler = self._sampler(self.state(angles), automata, 0.0)
        return Proposal(lambda n, rng: self._values(sampler.draw(n, rng)), sampler.chance)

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
        """Every row is exact, but for those that only `lenient` makes possible."""
        digits = np.zeros((len(self.sites.dims), counts.sum()), np.int32)
        (found, exact), state = np.ones((2, digits.shape[1]), bool), self.state(angles)
        nudged = cache(lambda: self.state(angles + rng.normal(0, _NUDGE, len(angles))))
        automata: dict[tuple[int, int], Automaton] = {}
        for group, end in enumerate(counts.cumsum()):
            rows, allowed = slice(end - counts[group], end), evidence.allowed(group)
            if not all(len(values) for values, _ in allowed.values()):
                found[rows] = False
                continue
            keys = {register: (register, evidence.which[group, register]) for register in allowed}
            for register, key in keys.items():
                if key not in automata:
                    automata[key] = self._automaton(register, *allowed[register])
            own = {register: automata[key] for register, key in keys.items()}
            sampler = self._sampler(state, own, ZERO)
            if lenient and not sampler.is_possible:
                sampler = self._sampler(nudged(), own, 0.0)
                exact[rows] = not sampler.is_possible
            found[rows] = sampler.is_possible
            if sampler.is_possible:
                digits[:, rows] = sampler.draw(counts[group], rng)
        return Draws(self._values(digits) * found[:, None], found, exact)

    def _plan_walk(self, group: tuple[int, ...]) -> Walk:
        cells = self.digits(group_values(self.ansatz, group), group)
        return Walk.of(self.sites.extents.dims, *cells)

    def _sampler(self, state: State, automata: Mapping[int, Automaton], least: float) -> Sampler:
        return Sampler(state, list({**self._unbroken, **automata}.values()), least)

    @cached_property
    def _unbroken(self) -> dict[int, Automaton]:
        """The evidence that each one-hot register of a Qiskit circuit has a single 1."""
        return {
            index: self._automaton(index, np.arange(register.size), np.ones(register.size))
            for index, register in enumerate(self.ansatz.registers)
            if register.one_hot and self.ansatz.gates
        }

    def _automaton(self, register: int, values: np.ndarray, chances: np.ndarray) -> Automaton:
        return Automaton.of(self.sites.dims, *self.digits(values[:, None], [register]), chances)

    def digits(
        self, values: np.ndarray, registers: Sequence[int] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ascending sites of `registers`, by default all, and the digits of `values`."""
        at, columns, shifts, masks, ones, sizes = self._reading(tuple(registers or ()))
        rows = np.ascontiguousarray(values.T, np.int64)
        if rows.size and (rows.min() < 0 or (rows.max(axis=1) >= sizes).any()):
            raise ValueError(f"Register values must lie within {self.ansatz.shape}.")
        return at, _digits(rows, columns, shifts, masks, ones)

    def _plan_reading(self, registers: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """Return the sites, how `_digits` reads each, and the registers' sizes."""
        ansatz, found = self.ansatz, {}
        registers = registers or tuple(range(len(ansatz.shape)))
        for column, index in enumerate(registers):
            register = ansatz.registers[index]
            for k, site in enumerate(self._homes[ansatz.spans[index]]):
                if register.one_hot:
                    found[site] = column, 0, -1, k if ansatz.gates else -1
                else:
                    found[site] = column, register.size - 1 - k, 1, -1
        table = np.array([(site, *found[site]) for site in sorted(found)])
        return *table.T.copy(), np.array([ansatz.shape[index] for index in registers])

    def _bits(self, digits: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((digits[self._homes] == self._ones[:, None]).T)

    def _values(self, digits: np.ndarray) -> np.ndarray:
        return self.ansatz.to_values(self._bits(digits))


@compiled
def _digits(
    values: np.ndarray, columns: np.ndarray, shifts: np.ndarray, masks: np.ndarray, ones: np.ndarray
) -> np.ndarray:
    """A site has some bits of its column, or says whether that equals its one of `ones`."""
    digits = np.empty((len(columns), values.shape[1]), np.int32)
    for t, column in enumerate(columns):
        own, shift, mask, one = values[column], shifts[t], masks[t], ones[t]
        for row in range(len(own)):
            digits[t, row] = own[row] >> shift & mask if one < 0 else own[row] == one
    return digits


def cut_spectra(
    ansatz: Ansatz, angles: np.ndarray
) -> tuple[list[str], np.ndarray, list[np.ndarray]]:
    """Return the sites' names, each cut's `Line.bits`, and its Schmidt values if those fit."""
    try:
        engine = TensorEngine(ansatz)
        line, spectra = engine.line, engine.state(angles).schmidt_values()
    except TooLargeError:
        line, spectra = best_line(Network(circuit := circuit_turns(ansatz)), circuit), []
    return _site_names(ansatz, line.order), line.bits, spectra


def _site_names(ansatz: Ansatz, order: np.ndarray) -> list[str]:
    """Name each site after its qubit, or the qubits of its one-hot register."""
    qubits: dict[int, list[int]] = {}
    for qubit, (axis, _) in enumerate([] if ansatz.gates else qubit_homes(ansatz)):
        qubits.setdefault(axis, []).append(qubit)
    spans = (qubits.get(axis, [axis]) for axis in order.tolist())
    return [f"qubits {own[0]}-{own[-1]}" if own[1:] else f"qubit {own[0]}" for own in spans]


def _too_entangled(ansatz: Ansatz, line: Line) -> str:
    cut, names = int(line.bits.argmax()), _site_names(ansatz, line.order)
    size = f"{2 ** line.bits[cut]:,.0f}" if line.bits[cut] < 30 else f"2^{line.bits[cut]:.0f}"
    return (
        f"Its matrix product state would need bond dimension {size} at the cut between "
        f"{names[cut]} and {names[cut + 1]}, and the limit is {MAX_BOND}."
    )
