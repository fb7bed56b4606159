"""Plan a run of the particle filter: which splits matter to some evidence, and in what order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qtabq.exact.draws import RowEvidence
from qtabq.exact.splits import NO_SOURCE, Splits
from qtabq.jit import compiled

FREE, UNREACHED = -1, -2
"""The outcome of a split, or the value of a qubit, that the evidence does not fix as 0 or 1."""


class Wiring(NamedTuple):
    """Where a chain's qubits belong, and when they change.

    `layout` has each register's (first qubit, size, one-hot), and `homes` each qubit's register.
    `filled_by` is the split that can set a qubit, and `final_after` the last that touches it; both
    are -1 where there is none.
    """

    layout: np.ndarray
    homes: np.ndarray
    filled_by: np.ndarray
    final_after: np.ndarray

    @classmethod
    def of(cls, splits: Splits, layout: np.ndarray, homes: Sequence[int]) -> "Wiring":
        filled_by, steps = np.full(len(homes), -1), np.arange(len(splits.targets))
        filled_by[splits.targets] = steps
        final_after, givens = filled_by.copy(), splits.sources != NO_SOURCE
        np.maximum.at(final_after, splits.sources[givens], steps[givens])
        return cls(layout, np.array(homes, np.int64), filled_by, final_after)

    def unreachable(self, register: int, values: np.ndarray) -> np.ndarray:
        """Say which of a register's values need a qubit that no split sets."""
        first, size, one_hot = self.layout[register]
        stuck = np.flatnonzero(self.filled_by[first : first + size] < 0)
        if one_hot:
            return np.isin(values, stuck[stuck > 0])
        return values & (1 << size - 1 - stuck).sum() > 0


@compiled
def fixed_outcomes(
    splits: Splits, wiring: Wiring, evidence: RowEvidence, group: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each qubit's value and each split's outcome, where all allowed values agree on it."""
    qubits, outcomes = np.full(len(wiring.homes), FREE), np.full(len(splits.targets), FREE)
    for register, condition in enumerate(evidence.which[group]):
        if condition < 0:
            continue
        first, size, one_hot = wiring.layout[register]
        allowed = evidence.values[evidence.ends[condition] : evidence.ends[condition + 1]]
        if not one_hot:
            differing = 0
            for value in allowed:
                differing |= value ^ allowed[0]
            for k in range(size):
                if not differing >> (size - 1 - k) & 1:
                    qubits[first + k] = allowed[0] >> (size - 1 - k) & 1
                    if wiring.filled_by[first + k] >= 0:
                        outcomes[wiring.filled_by[first + k]] = qubits[first + k]
        elif len(allowed) == 1:
            for qubit in range(first, first + size):
                qubits[qubit] = qubit == first + allowed[0]
            at = first + allowed[0]  # follow the single 1 back to where it started
            for s in range(len(outcomes) - 1, -1, -1):
                if splits.targets[s] == at:
                    outcomes[s], at = 1, splits.sources[s]
                elif wiring.homes[splits.targets[s]] == register:
                    outcomes[s] = 0 if splits.sources[s] == at else UNREACHED
    return qubits, outcomes


@compiled
def plan_run(
    splits: Splits, wiring: Wiring, conditions: np.ndarray, qubits: np.ndarray, outcomes: np.ndarray
) -> tuple[Splits, np.ndarray, np.ndarray]:
    """Return the splits without their known controls, those that matter in order, and the rest.

    A split with a fixed outcome only weighs particles. It comes as soon as its controls are drawn,
    so that no particle is spent on a value that it rules out.
    """
    splits, count = _pruned(splits, qubits, outcomes), len(outcomes)
    needed, times = np.zeros(len(qubits), np.bool_), np.empty(count, np.int64)
    starts = np.zeros(2 * count + 4, np.int64)
    for s in range(count - 1, -1, -1):
        target, ready = splits.targets[s], -1
        if outcomes[s] != UNREACHED and (needed[target] or conditions[wiring.homes[target]] >= 0):
            for at in range(splits.node_ends[s] + 1, splits.node_ends[s + 1]):
                qubit = np.int64(splits.nodes[at, 1] >> 1)
                ready = max(ready, wiring.final_after[qubit])
                if not needed[qubit]:
                    _need(wiring, needed, qubit)
            times[s] = 2 * s + 1 if outcomes[s] == FREE else 2 * ready + 2
        else:
            times[s] = 2 * count + 1 + (outcomes[s] == UNREACHED)
        starts[times[s] + 1] += 1
    for time in range(1, len(starts)):  # a counting sort, as NumPy's take seconds to compile
        starts[time] += starts[time - 1]
    order, taken, later = np.empty(count, np.int64), starts[-3], starts[-2]
    for s in range(count):
        order[starts[times[s]]] = s
        starts[times[s]] += 1
    return splits, order[:taken], order[taken:later]


@compiled
def _pruned(splits: Splits, qubits: np.ndarray, outcomes: np.ndarray) -> Splits:
    """Drop the controls that are known to hold, and the rotations with one that must fail."""
    nodes, leaves = np.empty_like(splits.nodes), np.empty_like(splits.leaves)
    node_ends, leaf_ends = np.empty_like(splits.node_ends), np.empty_like(splits.leaf_ends)
    fails, frees = np.empty(2 * len(qubits), np.bool_), np.empty(2 * len(qubits), np.bool_)
    for control in range(len(fails)):
        fails[control] = qubits[control >> 1] == 1 - (control & 1)
        frees[control] = qubits[control >> 1] == FREE
    # A node's new number, or -1 if it fails.
    numbers, node_ends[0], leaf_ends[0] = np.empty(len(nodes), np.int32), 0, 0
    for s in range(len(outcomes)):
        old, new = (
            splits.nodes[splits.node_ends[s] : splits.node_ends[s + 1]],
            nodes[node_ends[s] :],
        )
        numbers[0], count, kept = 0, 1, leaf_ends[s]
        for at in range(1, len(old)):
            parent, control = numbers[old[at, 0]], old[at, 1]
            new[np.uint64(count), 0], new[np.uint64(count), 1] = parent, control
            failed, free = (parent < 0) | fails[control], frees[control]
            numbers[np.uint64(at)] = (parent + free * (count - parent)) | -np.int64(failed)
            count += free & ~failed
        for at in range(splits.leaf_ends[s], splits.leaf_ends[s + 1]):
            node = numbers[splits.leaves[at, 0]]
            leaves[kept, 0], leaves[kept, 1] = node, splits.leaves[at, 1]
            kept += node >= 0
        node_ends[s + 1], leaf_ends[s + 1] = node_ends[s] + count, kept
    return Splits(splits.sources, splits.targets, node_ends, nodes, leaf_ends, leaves)


@compiled
def _need(wiring: Wiring, needed: np.ndarray, qubit: int) -> None:
    """A qubit of a one-hot register depends on every earlier split of that register."""
    first, size, one_hot = wiring.layout[wiring.homes[qubit]]
    for other in range(first, first + size):
        needed[other] = needed[other] or one_hot == 1 or other == qubit
