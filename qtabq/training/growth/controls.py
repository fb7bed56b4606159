"""A register's column of the training rows, and the conditions on it that can control a rotation.

A condition is held as *literals*, a byte per qubit: 0 if the qubit is free, `IS_ZERO` or `IS_ONE`.
The bitwise or of two conditions is then their conjunction.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qtabq.ansatz import Register
from qtabq.jit import compiled
from qtabq.table.privacy import Population

IS_ZERO, IS_ONE = 1, 2
MOST_SEARCHED_BITS = 10  # a finer bin holds under a thousandth of the rows
NUM_KINDS = 3
RANGE, ONE_BIT, BIT_IN_RANGE = range(NUM_KINDS)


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
    `values` has their typical numbers.
    """

    register: Register
    codes: np.ndarray
    levels: np.ndarray
    holders: np.ndarray
    values: np.ndarray
    first: int = 0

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


def fewest_literals(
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
    literals[:, :size] = fewest_literals(codes, size, masks, values)
    kinds = np.where(pooled, np.where(np.count_nonzero(literals, 1) > 1, BIT_IN_RANGE, ONE_BIT), 0)
    ones = (codes[:, None] >> np.arange(size)[::-1] & 1) @ (1 << np.arange(size))
    ones = np.append(ones, np.zeros(num_slots - len(codes), int))
    return ControlTable(slot_of_level, ones, np.vstack(merges), slots, literals, depths, kinds)
