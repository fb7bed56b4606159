"""A register's column of the training rows: its conditions, its features and its splits.

A condition is held as *literals*, a byte per qubit: 0 if the qubit is free, `IS_ZERO` or `IS_ONE`.
The bitwise or of two conditions is then their conjunction.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from qtabq.ansatz import Register
from qtabq.jit import compiled
from qtabq.table.thresholds import CROWD, Population

IS_ZERO, IS_ONE = 1, 2
MOST_SEARCHED_BITS = 10  # a finer bin holds under a thousandth of the rows
NUM_KINDS = 3
RANGE, ONE_BIT, BIT_IN_RANGE = range(NUM_KINDS)
_MOST_INDICATORS = 16


@dataclass(frozen=True, eq=False)
class ControlTable:
    """The conditions on one register, arranged so that sums over all of them take one pass.

    A *slot* holds a sum over rows. Level i adds to `slot_of_level[i]`, whose rows have the ones
    `ones[slot]`; then each row (slot, left, right) of `merges` adds two slots into a third.
    Condition k is `literals[k]`, and its sum is in `slots[k]`.

    On a binary register a condition is a branch of the code tree (`RANGE`), one qubit (`ONE_BIT`)
    or both. The last two add up to a slope over all bins with few rotations. `depths[k]` is how
    many of the register's bits must be known to test it.
    """

    slot_of_level: np.ndarray
    ones: np.ndarray
    merges: np.ndarray
    slots: np.ndarray
    literals: np.ndarray
    depths: np.ndarray
    kinds: np.ndarray


@dataclass(frozen=True, eq=False)
class Variable:
    """Row i has the value `codes[levels[i]]` in a register that starts at qubit `first`.

    `holders` counts the subjects of each level. The first `len(values)` levels are ordered, and
    `values` has their typical numbers. A `given` variable is known, and only serves as a parent.
    """

    register: Register
    codes: np.ndarray
    levels: np.ndarray
    holders: np.ndarray
    values: np.ndarray
    first: int = 0
    given: bool = False

    @classmethod
    def of(cls, register: Register, rows: np.ndarray, subjects: np.ndarray | None) -> "Variable":
        """Take a register's value in each row. No level is ordered yet."""
        seen = np.bincount(rows).astype(bool)
        levels = (seen.cumsum() - 1)[rows].astype(np.uint32)
        holders = Population(subjects=subjects).holders(levels)
        return cls(register, np.flatnonzero(seen), levels, holders, np.empty(0))

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.levels)

    @cached_property
    def conditions(self) -> ControlTable:
        if self.register.one_hot:
            return _label_conditions(self.codes, self.register.size)
        return _bit_conditions(self.codes, self.register.size)


def _fewest_literals(
    codes: np.ndarray, size: int, masks: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return literals that pick the same `codes` as each `code & mask == value` does."""
    masks = _without_needless_bits(codes, size, masks.astype(np.int64), values.astype(np.int64))
    shifts = np.arange(size)[::-1]
    return ((masks[:, None] >> shifts & 1) * (1 + (values[:, None] >> shifts & 1))).astype(np.uint8)


@compiled
def _without_needless_bits(
    codes: np.ndarray, size: int, masks: np.ndarray, values: np.ndarray
) -> np.ndarray:
    for k in range(len(masks)):
        for position in range(size):
            bit = 1 << (size - 1 - position)
            if masks[k] & bit:
                let_in = 0
                for code in codes:
                    let_in += (code ^ values[k]) & masks[k] == bit
                if not let_in:
                    masks[k] ^= bit
    return masks


def _label_conditions(codes: np.ndarray, size: int) -> ControlTable:
    slots, count = np.arange(len(codes)), len(codes)
    literals = IS_ONE * np.eye(size, dtype=np.uint8)[codes]
    kinds = np.full(count, RANGE)
    return ControlTable(
        slots, 1 << codes, np.empty((0, 3), int), slots, literals, np.ones(count, int), kinds
    )


def _bit_conditions(codes: np.ndarray, register_size: int) -> ControlTable:
    size = min(register_size, MOST_SEARCHED_BITS)
    codes, slot_of_level = np.unique(codes >> register_size - size, return_inverse=True)
    merges: list[np.ndarray] = [np.empty((0, 3), int)]
    found: list[np.ndarray] = []
    num_slots = len(codes)

    def merged(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Join neighbouring slots, -1 being empty; say where both had rows."""
        nonlocal num_slots
        left, right = slots[::2], slots[1::2]
        joined, both = np.maximum(left, right), np.flatnonzero((left >= 0) & (right >= 0))
        joined[both] = num_slots + np.arange(len(both))
        merges.append(np.column_stack([joined[both], left[both], right[both]]))
        num_slots += len(both)
        return joined, both

    def note(slots: np.ndarray, prefixes: np.ndarray, length: int, depth: int) -> None:
        bit = (length < depth) << size - depth
        mask, values = (1 << size) - (1 << size - length) | bit, prefixes << size - length | bit
        found.append(np.stack(np.broadcast_arrays(slots[prefixes], mask, values, depth, bit > 0)))

    branches = np.full(1 << size, -1)
    branches[codes] = np.arange(len(codes))
    for depth in range(size, 0, -1):
        above, forks = merged(branches)
        note(
            branches, np.append(2 * forks + 1, 2 * forks if depth > 1 else forks[:0]), depth, depth
        )
        with_bit = branches[1::2]
        for length in range(depth - 2, -1, -1):
            with_bit, new = merged(with_bit)
            note(with_bit, new, length, depth)
        branches = above
    slots, masks, values, depths, pooled = np.hstack(found[::-1])
    literals = np.zeros((len(slots), register_size), np.uint8)
    literals[:, :size] = _fewest_literals(codes, size, masks, values)
    kinds = np.where(pooled, np.where(np.count_nonzero(literals, 1) > 1, BIT_IN_RANGE, ONE_BIT), 0)
    ones = (codes[:, None] >> np.arange(size)[::-1] & 1) @ (1 << np.arange(size))
    ones = np.append(ones, np.zeros(num_slots - len(codes), int))
    return ControlTable(slot_of_level, ones, np.vstack(merges), slots, literals, depths, kinds)


def scores(variable: Variable) -> np.ndarray:
    """Return two standardised numbers for each ordered level: its normal score and its value.

    The first is close to the logarithm of a skewed column, which is how analysts often use one.
    """
    counts = variable.counts[: len(variable.values)]
    shares = counts / counts.sum()
    density = np.exp(-(ndtri(np.append(0, shares.cumsum()).clip(0, 1)) ** 2) / 2)
    both = np.column_stack([-np.diff(density) / shares, variable.values])
    both /= np.abs(both).max(axis=0) + np.finfo(float).tiny  # squares of huge numbers overflow
    both -= shares @ both
    return both / np.sqrt(shares @ both**2 + np.finfo(float).tiny)


def feature_table(variable: Variable) -> np.ndarray:
    """Return (levels, features): the scores, and an indicator for each common unordered level."""
    ranked, holders = len(variable.values), variable.holders
    common = ranked + np.argsort(-holders[ranked:], stable=True)[:_MOST_INDICATORS]
    common = common[holders[common] >= CROWD][0 if ranked else 1 :]  # one label is the baseline
    table = np.arange(len(holders))[:, None] == common
    if ranked > 1:
        table = np.hstack([np.pad(scores(variable), ((0, len(holders) - ranked), (0, 0))), table])
    return table.astype(np.float32)


def feature_rows(
    variables: Sequence[Variable], tables: Sequence[np.ndarray], rows: np.ndarray | slice
) -> np.ndarray:
    """Return (rows, features) for all the variables."""
    pairs = zip(variables, tables, strict=True)
    return np.hstack([table.take(variable.levels[rows], axis=0) for variable, table in pairs])


@dataclass(frozen=True, eq=False)
class Split:
    """One qubit's answer on neighbouring branches of the code tree, which share rotations.

    Branch b holds the levels from `edges[b]` up to `edges[b + 1]`, and those from `middles[b]` on
    say yes. `branches` has its literals, and `shared` those of all branches together. `depth` bits
    of the register come before this one.
    """

    kind: str
    targets: tuple[int, ...]
    depth: int
    edges: np.ndarray
    middles: np.ndarray
    branches: np.ndarray
    shared: np.ndarray


def splits_of(variable: Variable) -> Iterator[Split]:
    return _ladder(variable) if variable.register.one_hot else _tree(variable)


def _ladder(variable: Variable) -> Iterator[Split]:
    codes, free = variable.codes, np.zeros((1, variable.register.size), np.uint8)
    for position in range(int(codes[-1])):
        low, middle = codes.searchsorted([position, position + 1])
        targets = (variable.first + position, variable.first + position + 1)
        edges = np.array([low, len(codes)])
        yield Split("givens", targets, 0, edges, np.array([middle]), free, free[0])


def _tree(variable: Variable) -> Iterator[Split]:
    codes, size, ranked = variable.codes, variable.register.size, len(variable.values)
    for depth in range(size):
        prefixes, lows = np.unique(codes >> size - depth, return_index=True)
        edges = np.append(lows, len(codes))
        middles = codes.searchsorted((2 * prefixes + 1) << size - depth - 1)
        left, right = middles - lows, edges[1:] - middles
        # Halves of ordered values respond alike to other columns; a spike beside a range does not.
        alike = (left > 0) & (right > 0) & ((left > 1) == (right > 1)) & (edges[1:] <= ranked)
        groups = [g for g in _groups(prefixes, alike, 0, len(lows)) if right[g[0] : g[1]].any()]
        if not groups:
            continue
        spans = np.array([int(prefixes[a] ^ prefixes[b - 1]).bit_length() for a, b in groups])
        masks = (1 << size) - (1 << size - depth + np.append(np.zeros_like(lows), spans))
        values = codes[np.append(lows, [lows[first] for first, _ in groups])] & masks
        literals = _fewest_literals(codes, size, masks, values)
        for (first, stop), shared in zip(groups, literals[len(lows) :], strict=True):
            own = edges[first : stop + 1], middles[first:stop], literals[first:stop]
            yield Split("ry", (variable.first + depth,), depth, *own, shared)


def _groups(
    prefixes: np.ndarray, alike: np.ndarray, first: int, stop: int
) -> list[tuple[int, int]]:
    """Return the largest subtrees whose branches are all alike, and the other branches singly."""
    if stop - first == 1 or alike[first:stop].all():
        return [(first, stop)]
    shift = int(prefixes[first] ^ prefixes[stop - 1]).bit_length() - 1
    middle = int(prefixes.searchsorted(prefixes[stop - 1] >> shift << shift))
    return _groups(prefixes, alike, first, middle) + _groups(prefixes, alike, middle, stop)
