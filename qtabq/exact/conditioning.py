"""Draw from a chain given evidence: by rejection where that is quick, and else from particles."""

from collections.abc import Callable

import numpy as np

from qtabq.exact.draws import ZERO, Draws, Evidence, Proposal, RowEvidence, next_tries, out_of_reach
from qtabq.exact.particles import run_filter
from qtabq.exact.schedule import Wiring
from qtabq.exact.splits import Splits
from qtabq.threads import map_chunks

_MOST_PARTICLES = 1 << 14  # a run: more would not stay in the processor's cache
_RETRY = 8  # times the room, if every particle died by chance
_LARGE_GROUP = 1000  # rows, whose particles would take longer than setting up a rejection
_MOST_TRIES = 1 << 17  # at a time; so many take under a second, which any group may have
_RUNS_PER_TASK = 16  # a few hundredths of a second, so that an interrupt is soon heard


def draw_given(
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
    for group, end in enumerate(ends.tolist()):
        start, count = end - counts[group], counts[group]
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
        for (group, rows), (seed, again) in zip(runs[own], seeds[own], strict=True):
            task, out = (splits, wiring, angles, evidence, group), values[rows]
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
