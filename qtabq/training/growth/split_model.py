"""A split's rotations on its training rows, and their angles by maximum likelihood.

On a row, the split says yes with probability sin^2(t/2), where t adds up the angles of the *terms*
whose literals hold. The Fisher information of t is 1 on every row, so that of the angles is the
count of rows that terms share, whatever the angles are.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from qtabq.engines.intrinsics import pack_rows
from qtabq.training.growth import split_kernels as kernels
from qtabq.training.growth.variables import MOST_SEARCHED_BITS, NUM_KINDS, Split, Variable

_CLASSES = MOST_SEARCHED_BITS * NUM_KINDS
_NEW_PARENT_NATS = 3.0  # most pairs of columns have no link that needs a search
_PRIOR_PICKS = 6.0  # after so many picks, what was picked weighs as much as the first guess
_MOST_STEPS = 25  # conjugate steps seldom need ten
_LEAST_STEP = 0.01  # of Newton's; where less gains nothing, the fit has converged
_RIDGE = 0.01  # rows; keeps long chains of nearly equal terms solvable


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
        self._is_real = np.concatenate([[not v.given] * v.register.size for v in variables])
        self.has_given = not self._is_real.all()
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

    def gated(self, literals: np.ndarray) -> np.ndarray:
        """Count each term's controls that take gates. Those on given columns only move angles."""
        return np.count_nonzero(literals[:, self._is_real], axis=1)

    def count_picks(self, conditions: np.ndarray) -> None:
        np.add.at(self._picks, self.classes[conditions], 1)


class SplitModel:
    """The first terms are the split's branches; `costs` has the prices that the others paid.

    `rows` are positions in the column's rows, which are sorted by `levels`. `whole` has the
    literals that all of them meet, and `turns` each one's summed angle.
    """

    angles: np.ndarray

    def __init__(
        self, split: Split, parents: Parents, rows: np.ndarray, levels: np.ndarray
    ) -> None:
        self.split, self.parents, self.rows = split, parents, rows
        self.starts = levels.searchsorted(split.edges)
        self.sizes = np.diff(self.starts)
        self.yes = self.padded(levels >= np.repeat(split.middles, self.sizes))
        self.slots = parents.slots_of_rows[rows]
        self._everything = pack_rows(np.ones((1, len(rows)), bool))
        self._planes = np.zeros((len(parents.qubits), self._everything.size), np.uint64)
        kernels.fill_planes(self.slots, parents.ones, parents.offsets, self._planes)
        self.ones = self.padded(np.ones(len(rows)))
        self.whole, self.literals = self._placed(split.shared[None]), self._placed(split.branches)
        self.sets, self.costs = self.sets_of(self.literals), np.full(len(self.sizes), -np.inf)
        self.gram = np.diag(self.sizes.astype(float))
        self.factor = np.sqrt(self.gram)
        self.slopes, self.curvatures = np.zeros((2, len(self.yes)), np.float32)
        self.move_to(2 * np.arcsin(np.sqrt(self.by_branch(self.yes) / self.sizes)))
        self.plain_log_likelihood = self.log_likelihood

    @property
    def residuals(self) -> np.ndarray:
        """Each row's answer, less its probability of yes."""
        return (self.yes - np.sin(self.turns / 2) ** 2)[: len(self.rows)]

    @property
    def rates(self) -> np.ndarray:
        """How fast each row's probability of yes rises with its angle."""
        return np.sin(self.turns[: len(self.rows)]) / 2

    def padded(self, by_row: np.ndarray) -> np.ndarray:
        """Return a number for each row, and zeros to fill the last word."""
        full = np.zeros(-(-len(self.rows) // 64) * 64, np.float32)
        full[: len(by_row)] = by_row
        return full

    def _placed(self, own: np.ndarray) -> np.ndarray:
        """Return literals on the register's own qubits as literals on all the parents'."""
        literals = np.zeros((len(own), len(self.parents.qubits)), np.uint8)
        literals[:, self.parents.offsets[-2] :] = own
        return literals

    def sets_of(self, literals: np.ndarray) -> np.ndarray:
        sets = self._everything.repeat(len(literals), axis=0)
        kernels.narrow(literals, self._planes, sets)
        return sets

    def by_branch(self, by_row: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_row, self.starts[:-1], dtype=float)

    def spread(self, amounts: np.ndarray) -> np.ndarray:
        """Return each row's sum of the `amounts` of its terms."""
        by_row = np.zeros(len(self.yes), np.float32)
        kernels.spread(self.sets.view(np.uint32), amounts, by_row.reshape(-1, 32))
        return by_row

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """Return the inverse of the Fisher information times `vector`."""
        return dpotrs(self.factor, vector, lower=True)[0]

    def add_terms(self, literals: np.ndarray, sets: np.ndarray, costs: np.ndarray) -> None:
        """Add terms at angles of zero."""
        old = len(self.sets)
        self.literals, self.sets = (
            np.vstack([self.literals, literals]),
            np.vstack([self.sets, sets]),
        )
        gram, shared = np.empty((len(self.sets),) * 2), overlaps(sets, self.sets)
        gram[:old, :old], gram[old:], gram[:, old:] = self.gram, shared, shared.T
        self.costs = np.append(self.costs, costs)
        self.angles = np.append(self.angles, np.zeros(len(costs)))
        self._set_gram(gram)

    def keep_terms(self, kept: np.ndarray, angles: np.ndarray) -> None:
        self.literals, self.sets, self.costs = (
            self.literals[kept],
            self.sets[kept],
            self.costs[kept],
        )
        self._set_gram(self.gram[np.ix_(kept, kept)])
        self.move_to(angles)

    def replace_terms(self, literals: np.ndarray, angles: np.ndarray) -> None:
        """Take other terms, for which `costs` and the branches' first places no longer hold."""
        self.literals, self.sets = literals, self.sets_of(literals)
        self._set_gram(overlaps(self.sets, self.sets))
        self.move_to(angles)

    def move_to(self, angles: np.ndarray) -> None:
        self.angles = angles
        self._evaluate(self.spread(angles))

    def refit(self, tolerance: float) -> None:
        """Climb by conjugate gradients, until a step gains under `tolerance` nats."""
        direction, last_gradient, last_norm = 0 * self.angles, 0 * self.angles, 1.0
        for _ in range(_MOST_STEPS):
            step = self.solve(gradient := gather(self.sets, self.slopes))
            if (norm := step @ gradient) / 2 < tolerance:
                return
            direction = step + max(0, step @ (gradient - last_gradient) / last_norm) * direction
            last_gradient, last_norm = gradient, norm
            if self._climb(direction) < tolerance:
                return

    def _climb(self, direction: np.ndarray) -> float:
        """Take Newton's step along `direction`, or the part of it that gains; return the gain."""
        start, before, change = self.turns, self.log_likelihood, self.spread(direction)
        size = float(self.slopes @ change) / max(float(self.curvatures @ change**2), 1e-30)
        part = 1.0
        while part > _LEAST_STEP:
            self._evaluate(start + np.float32(part * size) * change)
            if self.log_likelihood >= before:
                self.angles = self.angles + part * size * direction
                return self.log_likelihood - before
            part /= 3
        self._evaluate(start)
        return 0.0

    def _evaluate(self, turns: np.ndarray) -> None:
        self.turns = turns
        self.log_likelihood: float = kernels.likelihood_terms(
            turns, self.yes, len(self.rows), self.slopes, self.curvatures
        )

    def _set_gram(self, gram: np.ndarray) -> None:
        self.gram, self.factor = gram, dpotrf(gram + _RIDGE * np.eye(len(gram)), lower=True)[0]


def gather(sets: np.ndarray, by_row: np.ndarray) -> np.ndarray:
    """Return the sum of padded `by_row` over each set."""
    sums = np.empty(len(sets))
    kernels.gather(sets.view(np.uint32), by_row.reshape(-1, 32), sums)
    return sums


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    counts = np.empty((len(first), len(second)))
    kernels.overlaps(first, second, counts)
    return counts
