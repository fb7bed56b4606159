"""Exact likelihood and sampling at any width, for circuits that are chains of splits."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.engines.chain import sampling
from qtabq.engines.chain.particles import Wiring, run_filter
from qtabq.engines.chain.splits import Splits, find_splits
from qtabq.engines.draws import (
    FLOOR,
    PARTICLES,
    ZERO,
    Draws,
    Evidence,
    Proposal,
    RowEvidence,
    draw_indices,
    next_tries,
    out_of_reach,
)
from qtabq.engines.engine import MarginalPullback, group_values
from qtabq.errors import TooLargeError
from qtabq.threads import map_chunks

_MOST_PARTICLES = 1 << 14  # a run: more would not stay in the processor's cache
_RETRY = 8  # times the room, if every particle died by chance
_LARGE_GROUP = 1000  # rows, whose particles would take longer than setting up a rejection
_MOST_TRIES = 1 << 17  # at a time; so many take under a second, which any group may have
_RUNS_PER_TASK = 16  # a few hundredths of a second, so that an interrupt is soon heard
_MAX_ENUMERATED_ENTRIES = 1 << 21  # 16 MB, which take a few hundredths of a second
_CHUNK = 256  # words of 64 shots that a thread takes at a time
_ROUNDING = 1e-32  # what rounding leaves of a probability of zero, as in cos(pi / 2) squared


class ChainEngine:
    """Simulates a circuit in time linear in its rotations; see `find_splits` for which ones."""

    def __init__(self, ansatz: Ansatz) -> None:
        if (splits := find_splits(ansatz)) is None:
            raise TooLargeError("It is no chain of splits, as its amplitudes can interfere.")
        self.ansatz, self._splits, self.cost = ansatz, splits, 0.0
        registers = zip(ansatz.spans, ansatz.registers, strict=True)
        self._layout = np.array([(s.start, r.size, r.one_hot) for s, r in registers], np.int64)
        self._layout = self._layout.reshape(-1, 3)
        self._wiring = Wiring.of(splits, self._layout, ansatz.register_of)
        self._owners = self._wiring.homes[splits.targets]
        self._everything = range(len(ansatz.registers))

    def shots(self, angles: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.ansatz.to_bits(self.sample(angles, n, rng))

    def sample(self, angles: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        start = np.zeros((n, len(self._layout)), np.int64, order="F")
        return self.extend(angles, start, self._everything, rng)

    def extend(
        self,
        angles: np.ndarray,
        values: np.ndarray,
        registers: Iterable[int],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return `values` with `registers`, which must still be 0, drawn given the others."""
        words = self._words(values)
        seeds = rng.integers(2**64, size=len(words), dtype=np.uint64)
        circuit = self._splits, self._of(registers), self.ansatz.check_angles(angles)

        def toss(own: slice) -> None:
            shots = words[own], seeds[own], len(values) - 64 * own.start
            sampling.toss(*circuit, *shots, sampling.Scratch.of(self._splits))

        map_chunks(toss, len(words), _CHUNK)
        result = np.zeros((len(self._layout), 64 * len(words)), np.int64)
        sampling.read_values(words, self._layout, result)
        return result.T[: len(values)]

    def log_probabilities(
        self, angles: np.ndarray, values: np.ndarray, registers: Iterable[int] | None = None
    ) -> np.ndarray:
        """Each row's log-probability; with `registers`, that of those given their controls."""
        registers = list(self._everything if registers is None else registers)
        logs = self._retrace(angles, values, None, registers)[0]
        for register in registers:
            logs[self._wiring.unreachable(register, values[:, register])] = -np.inf
        return logs

    def log_likelihood(
        self,
        angles: np.ndarray,
        values: np.ndarray,
        weights: np.ndarray,
        registers: Iterable[int] | None = None,
    ) -> tuple[float, np.ndarray]:
        own = self._everything if registers is None else registers
        logs, gradient = self._retrace(angles, values, weights, own)
        return float(weights @ logs), gradient

    def marginals(
        self, angles: np.ndarray, groups: Sequence[Sequence[int]]
    ) -> tuple[list[np.ndarray], MarginalPullback]:
        """Each is a sum over all values of its group's ancestors, so those must be few."""
        found, terms = [], []
        for group in map(list, groups):
            needed = set(group)
            while needed < (needed := self._ancestors(needed)):
                pass  # interleaved registers can depend on each other
            cells = group_values(self.ansatz, registers := sorted(needed))
            values = np.zeros((len(cells), len(self._layout)), np.int64)
            values[:, registers] = cells
            chances = np.exp(self.log_probabilities(angles, values, registers))
            found.append(np.zeros([self.ansatz.shape[register] for register in group]))
            np.add.at(found[-1], places := tuple(values[:, group].T), chances)
            terms.append((values, chances, places, registers))

        def pullback(slopes: Sequence[np.ndarray]) -> np.ndarray:
            gradient = np.zeros(self.ansatz.num_angles)
            for own, (values, chances, places, registers) in zip(slopes, terms, strict=True):
                gradient += self._retrace(angles, values, chances * own[places], registers)[1]
            return gradient

        return found, pullback

    def condition(self, angles: np.ndarray, evidence: Evidence) -> Proposal:
        """Enumerate the evidence's ancestors for as long as they fit, and reject for the rest."""
        idle = [register for register in self._everything if register not in self._owners]
        stages = [[register] for register in dict.fromkeys([*idle, *self._owners.tolist()])]
        if np.count_nonzero(np.diff(self._owners)) >= len(set(self._owners)) > 0:
            stages = [list(self._everything)]  # interleaved registers can only be drawn together
        needed = self._ancestors(evidence)
        stages.sort(key=lambda stage: needed.isdisjoint(stage))
        known, weights = np.zeros((1, len(self._layout)), np.int64), np.ones(1)
        while stages and len(stages[0]) == 1 and (register := stages[0][0]) in needed:
            accept = evidence.get(register, np.ones(self.ansatz.shape[register]))
            options = np.flatnonzero(accept)
            if known.size * len(options) > _MAX_ENUMERATED_ENTRIES:
                break
            known = np.repeat(known, len(options), axis=0)
            known[:, register] = np.tile(options, len(weights))
            chances = np.exp(self.log_probabilities(angles, known, stages.pop(0)))
            weights = np.outer(weights, accept[options]).ravel() * chances
            possible = (chances >= ZERO) & (weights > 0)
            known, weights = known[possible], weights[possible]

        def draw(n: int, rng: np.random.Generator) -> np.ndarray:
            values, pending = known[draw_indices(weights, n, rng)], []
            for stage in stages:
                pending += stage
                if tested := [register for register in stage if register in evidence]:
                    values, pending = self.extend(angles, values, pending, rng), []
                    chance = np.prod([evidence[r][values[:, r]] for r in tested], axis=0)
                    values = values[rng.random(len(values)) < chance]
            return self.extend(angles, values, pending, rng)

        return Proposal(draw, weights.sum())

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
        """Rows are exact where `condition` finds them quickly, or the particles hold all cases."""
        circuit = self._splits, self._wiring, self.ansatz.check_angles(angles)
        propose = partial(self.condition, angles)
        return _draw_given(
            *circuit, propose, evidence, counts, rng, particles=particles, lenient=lenient
        )

    def _ancestors(self, registers: Iterable[int]) -> set[int]:
        home, found = self.ansatz.register_of, set(registers)
        for rotation in reversed(self.ansatz.rotations):
            if home[rotation.targets[0]] in found:
                found.update(home[qubit] for qubit, _ in rotation.controls)
        return found

    def _of(self, registers: Iterable[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self._owners, list(registers)))

    def _words(self, values: np.ndarray) -> np.ndarray:
        if len(values) and ((values.min(0) < 0) | (values.max(0) >= self.ansatz.shape)).any():
            raise ValueError(f"Register values must lie within {self.ansatz.shape}.")
        words = np.zeros((-(-len(values) // 64), self.ansatz.num_qubits), np.uint64)
        sampling.write_values(words, self._layout, np.asfortranarray(values, np.int64).T)
        return words

    def _retrace(
        self,
        angles: np.ndarray,
        values: np.ndarray,
        weights: np.ndarray | None,
        registers: Iterable[int],
    ) -> tuple[np.ndarray, np.ndarray]:
        angles, words = self.ansatz.check_angles(angles), self._words(values)
        padded, logs = np.zeros((2, len(words), 64))
        floor, wanted, chosen = _ROUNDING, 0, self._of(registers)
        if weights is not None:
            floor, wanted = FLOOR, len(angles)
            padded.ravel()[: len(values)] = weights

        def retrace(own: slice) -> np.ndarray:
            shots, gradient = (words[own], padded[own], floor, logs[own]), np.zeros(wanted)
            scratch = sampling.Scratch.of(self._splits)
            sampling.retrace(self._splits, chosen, angles, *shots, gradient, scratch)
            return gradient

        gradient = sum(map_chunks(retrace, len(words), _CHUNK), np.zeros(wanted))
        return logs.ravel()[: len(values)], gradient


def _draw_given(
    splits: Splits,
    wiring: Wiring,
    angles: np.ndarray,
    propose: Callable[[Evidence], Proposal],
    evidence: RowEvidence,
    counts: np.ndarray,
    rng: np.random.Generator,
    *,
    particles: int,
    lenient: bool,
) -> Draws:
    """See `Engine.draw_given`. `propose` is the chain's `condition` at these `angles`."""
    ends = counts.cumsum()
    values = np.zeros((counts.sum(), len(wiring.layout)), np.int64)
    found, exact = np.ones((2, len(values)), bool)
    evidence, empty = _reachable(wiring, evidence)
    runs = []
    for group, (count, end) in enumerate(zip(counts.tolist(), ends.tolist(), strict=True)):
        start = end - count
        if empty[group]:
            found[start:end] = False
            continue
        if count >= _LARGE_GROUP or len(counts) == 1:
            proposal = propose(_as_vectors(wiring, evidence, group))
            start += _reject(proposal, values[start:end], count * particles, rng)
        step = max(_MOST_PARTICLES // particles, 1)
        runs += [(group, slice(at, min(at + step, end))) for at in range(start, end, step)]
    seeds = rng.integers(2**64, size=(len(runs), 2), dtype=np.uint64)

    def run(own: slice) -> None:
        scratch = sampling.Scratch.of(splits)
        for (group, rows), seed, again in zip(runs[own], *seeds[own].T, strict=True):
            task, out = (splits, wiring, angles, scratch, evidence, group), values[rows]
            room = -(-len(out) * particles // 64) * 64
            alive, whole = run_filter(*task, room, 0.0, seed, out)
            if not alive and not whole:
                alive, whole = run_filter(*task, _RETRY * room, 0.0, again, out)
            if lenient and not alive:
                alive, whole = run_filter(*task, room, ZERO, again, out)[0], False
            found[rows], exact[rows] = alive, whole

    map_chunks(run, len(runs), _RUNS_PER_TASK)
    return Draws(values, found, exact)


def _reject(proposal: Proposal, out: np.ndarray, tries: int, rng: np.random.Generator) -> int:
    """Fill as much of `out` as about `tries` tries can, and return how many rows that is."""
    found, tried, limit = 0, 0, max(tries, _MOST_TRIES)
    while proposal.bound and found < len(out) and not out_of_reach(found, tried, len(out), limit):
        size = min(next_tries(found, tried, len(out)), _MOST_TRIES)
        drawn = proposal.draw(size, rng)[: len(out) - found]
        out[found : found + len(drawn)] = drawn
        found, tried = found + len(drawn), tried + size
    return found


def _as_vectors(wiring: Wiring, evidence: RowEvidence, group: int) -> Evidence:
    return {
        register: np.bincount(values, chances, size if one_hot else 1 << size)
        for register, (values, chances) in evidence.allowed(group).items()
        for _, size, one_hot in [wiring.layout[register]]
    }


def _reachable(wiring: Wiring, evidence: RowEvidence) -> tuple[RowEvidence, np.ndarray]:
    """Take out the values that the circuit cannot give, and say which groups that leaves none."""
    which, ends, values, chances = evidence
    homes, kept = np.zeros(len(ends), np.int64), np.ones(len(values), bool)
    homes[which] = np.arange(which.shape[1])  # -1 lands on the spare last place
    owners = np.repeat(homes[:-1], np.diff(ends))
    for register in np.unique(wiring.homes[wiring.filled_by < 0]):
        kept[owners == register] = ~wiring.unreachable(register, values[owners == register])
    ends = np.append(0, kept.cumsum())[ends]
    empty = np.append(np.diff(ends) == 0, False)[which].any(axis=1)
    return RowEvidence(which, ends, values[kept], chances[kept]), empty
