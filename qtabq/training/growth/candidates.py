"""Shortlist a split's next terms. Each candidate is a *seed* with one more condition.

Seeds are the whole split, the branches of the register's own tree, the terms so far and their
opposites. One pass over a seed's rows scores every condition within it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qtabq.training.growth import split_kernels as kernels
from qtabq.training.growth.controls import IS_ONE, IS_ZERO, RANGE
from qtabq.training.growth.split_model import SplitModel

MAX_CONTROLS = 18  # a day among years of dates takes 12, beside the register's own bits
LEAST_NATS = 0.5  # to name a term that is expected; for less, chance picks breed more of themselves
_SHORTLIST = 64  # beyond one for each term so far; the exact selection costs its square
_NEAR_MISS = 0.6  # of the price: projecting out the other terms can only raise a gain
_LEAST_SEED_ROWS = 16  # half of fewer rows cannot pay for a term
_INTERACTION_NATS = 0.5  # a term has fewer than one real refinement on average
_MOST_DISCOUNT = 3.0  # nats: more raises the likelihood of the training rows alone

Cost = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""The prices of terms, from the nats that name them and their numbers of controls."""


class Shortlist(NamedTuple):
    literals: np.ndarray
    nats: np.ndarray
    seeds: np.ndarray
    conditions: np.ndarray


class Candidates:
    """A seed that has just offered nothing sleeps, as its rows have hardly changed."""

    def __init__(self, model: SplitModel) -> None:
        self._model, parents = model, model.parents
        self._usable = np.flatnonzero(~parents.is_own | (parents.depths <= model.split.depth))
        conditions = parents.slots[self._usable], parents.classes[self._usable]
        self._conditions = np.column_stack(conditions).astype(np.uint32)
        self._sums, self._boosts = np.empty((len(parents.ones), 2)), np.ones(len(self._usable))
        self._seeds, self._sets = model.whole, model.sets_of(model.whole)
        self._nats, self._awake = np.zeros(1), np.ones(1, bool)
        self._tried = set(map(bytes, model.literals))
        if len(model.sizes) > 1:
            self._add_branches()
        self._first_seeds = len(self._seeds)

    def wake(self, awake: bool = True) -> None:
        """Wake or silence every seed but the whole split, which never sleeps."""
        self._awake[:] = awake

    def shortlist(
        self, slopes: np.ndarray, curvatures: np.ndarray, cost: Cost, deepest: float = np.inf
    ) -> Shortlist:
        """Return the most hopeful terms whose new condition has at most `deepest` bits."""
        model, parents = self._model, self._model.parents
        self._awake[0] = True
        seeds, terms = np.flatnonzero(self._awake), len(model.costs) - len(model.sizes)
        self.wake(False)
        gains = np.zeros((len(seeds), len(parents.class_depths)))
        picks = np.zeros(gains.shape, np.int64)
        rows = self._sets[seeds], slopes, curvatures, model.slots, parents.merges, self._sums
        kernels.best_refinements(*rows, self._conditions, self._boosts, gains, picks)
        gains[:, parents.class_depths > deepest] = 0
        nats = self._nats[seeds, None] + parents.naming_costs()
        # Where many terms pay, each has fewer rivals to beat: k of n are named in k log(n / k).
        nats[seeds < self._first_seeds] -= min(np.log1p(terms), _MOST_DISCOUNT)
        nats = nats.clip(LEAST_NATS)
        hopeful = np.nonzero(gains > _NEAR_MISS * cost(nats, np.zeros(1)))
        seeds, conditions = seeds[hopeful[0]], self._usable[picks[hopeful]]
        literals = self._seeds[seeds] | parents.literals[conditions]
        gains, nats, controls = gains[hopeful], nats[hopeful], np.count_nonzero(literals, axis=1)
        costs = np.where(controls <= MAX_CONTROLS, cost(nats, controls), np.inf)
        profits = gains - _NEAR_MISS * costs
        ranked = np.argsort(-profits, stable=True)[: np.count_nonzero(profits > 0)]
        listed: dict[bytes, int] = {}
        for position, k in enumerate(ranked.tolist(), 1):
            if (key := bytes(literals[k])) not in self._tried:
                listed.setdefault(key, k)
            if len(listed) == _SHORTLIST + terms:
                rest = ranked[position:]
                self._awake[seeds[rest[gains[rest] > costs[rest]]]] = True
                break
        own = list(listed.values())
        return Shortlist(literals[own], nats[own], seeds[own], conditions[own])

    def exclude(self, terms: np.ndarray) -> None:
        """Never offer these again: one that is dropped later would only come back."""
        self._tried.update(map(bytes, terms))

    def build_on(self, terms: np.ndarray, seeds: np.ndarray, conditions: np.ndarray) -> None:
        """Make seeds of new `terms`, some of which are `seeds` refined by `conditions`."""
        parents = self._model.parents
        self._awake[seeds] = True
        parents.count_picks(conditions)
        opposites = self._seeds[seeds] | _opposite(parents.literals[conditions])
        self._add_seeds(np.vstack([terms, opposites]), _INTERACTION_NATS)

    def _add_seeds(self, literals: np.ndarray, nats: float | np.ndarray) -> None:
        sets = self._model.sets_of(literals)
        sizes = np.bitwise_count(sets).sum(axis=1)
        useful = (sizes >= _LEAST_SEED_ROWS) & (sizes < len(self._model.rows))
        self._seeds = np.vstack([self._seeds, literals[useful]])
        self._sets = np.vstack([self._sets, sets[useful]])
        self._nats = np.append(self._nats, np.broadcast_to(nats, len(sets))[useful])
        self._awake = np.append(self._awake, useful[useful])

    def _add_branches(self) -> None:
        model, parents = self._model, self._model.parents
        own = self._usable[(parents.is_own & (parents.kinds == RANGE))[self._usable]]
        branches = parents.literals[own]
        branches = np.vstack([branches, _opposite(branches[parents.depths[own] == 1])])
        branches = branches[((branches | model.whole) != IS_ZERO | IS_ONE).all(axis=1)]
        branches = branches | model.whole
        self._add_seeds(branches, np.log(2) * (branches != model.whole).sum(axis=1))
        rows = model.sets, model.ones, model.slots, parents.merges, self._sums
        kernels.branch_boosts(*rows, self._conditions, self._boosts)


def _opposite(conditions: np.ndarray) -> np.ndarray:
    """Flip the last literal of each condition."""
    flipped = conditions.copy()
    last = conditions.shape[1] - 1 - conditions[:, ::-1].astype(bool).argmax(axis=1)
    flipped[np.arange(len(last)), last] ^= IS_ZERO | IS_ONE
    return flipped
