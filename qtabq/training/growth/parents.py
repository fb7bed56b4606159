"""The columns that may control a register's rotations, and what it costs to name a condition."""

from collections.abc import Sequence

import numpy as np

from qtabq.training.growth.controls import MOST_SEARCHED_BITS, NUM_KINDS, Variable

_CLASSES = MOST_SEARCHED_BITS * NUM_KINDS
_NEW_PARENT_NATS = 3.0  # most pairs of columns have no link that needs a search
_PRIOR_PICKS = 6.0  # after so many picks, what was picked weighs as much as the first guess


class Parents:
    """The conditions of `variables` side by side; the last variable is the register itself.

    A *class* is the conditions of one kind and depth on one variable. Naming a condition costs the
    log of one over its chance: that of its class, shared among the members. Classes that were
    picked before get likelier, so a rotation's price follows how many real rivals it had.
    """

    def __init__(self, variables: Sequence[Variable], order: np.ndarray) -> None:
        each = [variable.conditions for variable in variables]
        starts = np.cumsum([0, *(len(own.ones) for own in each)])
        self.qubits = np.concatenate([v.first + np.arange(v.register.size) for v in variables])
        self.offsets = np.cumsum([0, *(v.register.size for v in variables)])
        self.slots_of_rows = np.empty((len(order), len(variables)), np.uint32)
        self.literals = np.zeros((sum(len(own.slots) for own in each), len(self.qubits)), np.uint8)
        done = 0
        for index, (variable, own) in enumerate(zip(variables, each, strict=True)):
            slots = (own.slot_of_level + starts[index]).astype(np.uint32)
            self.slots_of_rows[:, index] = slots[variable.levels[order]]
            columns = slice(*self.offsets[index : index + 2])
            self.literals[done : (done := done + len(own.slots)), columns] = own.literals
        self.ones = np.concatenate([own.ones for own in each]).astype(np.uint64)
        shifted = list(zip(each, starts, strict=False))
        self.merges = np.vstack([own.merges + start for own, start in shifted]).astype(np.uint32)
        self.slots = np.concatenate([own.slots + start for own, start in shifted]).astype(np.uint32)
        self.depths = np.concatenate([own.depths for own in each])
        self.kinds = np.concatenate([own.kinds for own in each])
        self.owners = np.repeat(np.arange(len(each)), [len(own.slots) for own in each])
        self.is_own = self.owners == len(each) - 1
        keys = self.owners * _CLASSES + (self.depths - 1) * NUM_KINDS + self.kinds
        _, members, self.classes, sizes = np.unique(keys, True, True, True)
        self.class_depths, self._class_owners = self.depths[members], self.owners[members]
        self._log_sizes = np.log(sizes)
        guess = 1 / self.class_depths**2  # coarse conditions are the likelier
        self._guess = guess / np.bincount(self._class_owners, guess)[self._class_owners]
        self._picks = np.zeros(len(sizes))

    def naming_costs(self) -> np.ndarray:
        """Return the nats that it takes to name a member of each class."""
        by_owner = np.bincount(self._class_owners, self._picks)
        owner = (by_owner + _PRIOR_PICKS / len(by_owner)) / (by_owner.sum() + _PRIOR_PICKS)
        within = self._picks + _PRIOR_PICKS * self._guess
        within /= by_owner[self._class_owners] + _PRIOR_PICKS
        by_owner = _NEW_PARENT_NATS * (by_owner == 0) - np.log(owner)
        return self._log_sizes - np.log(within) + by_owner[self._class_owners]

    def count_picks(self, conditions: np.ndarray) -> None:
        np.add.at(self._picks, self.classes[conditions], 1)
