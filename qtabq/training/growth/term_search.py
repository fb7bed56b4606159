"""Choose the controlled rotations of a split: add those that pay, and drop those that cease to.

A score test shortlists candidates, and stepwise selection in a quadratic model picks among them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotri, dtrtrs

from qtabq.table.thresholds import MIN_SUBJECTS
from qtabq.training.growth import split_kernels as kernels
from qtabq.training.growth.split_model import SplitModel, gather, overlaps
from qtabq.training.growth.variables import IS_ONE, IS_ZERO, RANGE

_MOST_PRICED_CONTROLS = 16  # any price is prohibitive by then
_MAX_CONTROLS = 18  # a day among years of dates takes 12, beside the register's own bits
_LEAST_NATS = 0.5  # to name a term that is expected; for less, chance picks breed more of them
_SHORTLIST = 64  # beyond one for each term so far; the exact selection costs its square
_NEAR_MISS = 0.6  # of the price: projecting out the other terms can only raise a gain
_LEAST_SEED_ROWS = 16  # half of fewer rows cannot pay for a term
_INTERACTION_NATS = 0.5  # a term has fewer than one real refinement on average
_MOST_DISCOUNT = 3.0  # nats: more raises the likelihood of the training rows alone
_LEAST_NEW_ROWS = 0.2  # a term that differs from the others by less is their sum, up to rounding
_MOST_TERMS = 1000  # the algebra grows with their cube
_MOST_ROUNDS = 30  # ten would reach that number, if every round doubled the terms
_ROUNDS_PER_PRUNING = 3  # pruning inverts the information, which costs as much as two rounds
_FIRST_PICKS = 4
_ROUGH, _FINE = 1.0, 0.01  # nats that a refit may leave: during the search, and at its end
_TILT_DEPTH = 6  # bits: a tilt is too smooth to be a reason for finer ones


@dataclass(frozen=True)
class Prices:
    """A rotation pays `angle` beyond the nats that name it, and `gate` for each two-qubit gate.

    At the default, noise gets through in about one search in ten, whatever the candidates' number.
    """

    angle: float = 0.5
    gate: float = 0.0

    def of_gates(self, controls: np.ndarray) -> np.ndarray:
        """Return the price of the gates of rotations with so many controls."""
        return self.gate * (controls > 0) * 2.0 ** np.minimum(controls, _MOST_PRICED_CONTROLS)


Cost = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""The prices of terms, from the nats that name them and their numbers of controls on qubits."""


class Shortlist(NamedTuple):
    literals: np.ndarray
    nats: np.ndarray
    seeds: np.ndarray
    conditions: np.ndarray


class Candidates:
    """A split's possible next terms. Each is a *seed* with one more condition.

    Seeds are the whole split, the branches of the register's own tree, the terms so far and their
    opposites. One pass over a seed's rows scores every condition within it. A seed that has just
    offered nothing sleeps, as its rows have hardly changed.
    """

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
        nats = nats.clip(_LEAST_NATS)
        hopeful = np.nonzero(gains > _NEAR_MISS * cost(nats, np.zeros(1)))
        seeds, conditions = seeds[hopeful[0]], self._usable[picks[hopeful]]
        literals = self._seeds[seeds] | parents.literals[conditions]
        gains, nats = gains[hopeful], nats[hopeful]
        costs = cost(nats, parents.gated(literals))
        costs[np.count_nonzero(literals, axis=1) > _MAX_CONTROLS] = np.inf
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


def forward_select(
    gram: np.ndarray, slopes: np.ndarray, prices: np.ndarray, most: int
) -> list[int]:
    """Pick up to `most` terms, each time the one whose gain most exceeds its price.

    A term gains slope^2 / (2 gram) once the terms picked before it are projected out.
    """
    left, slopes = gram.diagonal().copy(), slopes.copy()
    factor = np.empty((most, len(slopes)))
    picked: list[int] = []
    while len(picked) < most:
        profit = (
            np.where(left > _LEAST_NEW_ROWS, slopes**2 / (2 * np.maximum(left, _LEAST_NEW_ROWS)), 0)
            - prices
        )
        best, done = int(profit.argmax()), factor[: len(picked)]
        if profit[best] <= 0:
            break
        row = factor[len(picked)] = (gram[best] - done[:, best] @ done) / np.sqrt(left[best])
        slopes -= row * slopes[best] / row[best]
        left -= row**2
        picked.append(best)
    return picked


def backward_select(
    inverse: np.ndarray, weights: np.ndarray, prices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Drop terms that no longer pay. Return which stay, and weights that make up for the rest."""
    weights, kept = weights.copy(), np.ones(len(weights), bool)
    left, dropped = inverse.diagonal().copy(), np.empty((0, len(weights)))
    while True:
        profit = np.where(kept, weights**2 / (2 * (left + ~kept)) - prices, np.inf)
        worst = profit.argmin()
        if profit[worst] >= 0:
            return kept, weights[kept]
        row = (inverse[worst] - dropped[:, worst] @ dropped) / np.sqrt(left[worst])
        weights -= row * weights[worst] / row[worst]
        left, dropped = left - row**2, np.vstack([dropped, row])
        kept[worst] = False


class TermSearch:
    """`subjects` numbers the subject of each row, and is None if each row is its own.

    `design_effect` is how many rows carry the evidence of one independent row. It multiplies the
    prices, so that a column which is constant within subjects is in effect fitted to one row each.
    Given columns may hold a subject's past, which explains why its rows agree, so with those it is
    measured again as terms are added.
    """

    def __init__(self, model: SplitModel, prices: Prices, subjects: np.ndarray | None) -> None:
        self.model, self._prices, self._subjects = model, prices, subjects
        self._candidates, self.design_effect = Candidates(model), 1.0
        self._measure_design_effect()

    def _measure_design_effect(self) -> None:
        if self._subjects is not None:
            residuals = self.model.residuals
            together = np.square(np.bincount(self._subjects, residuals)).sum()
            self.design_effect = max(1.0, together / (residuals @ residuals))

    def grow(self, inherited: np.ndarray) -> None:
        """Add terms for as long as they pay. `inherited` served the qubit before, and cost less."""
        model, woken = self.model, False
        for turn in range(_MOST_ROUNDS):
            if self._add_by_likelihood(inherited if turn < 2 else inherited[:0]):
                model.refit(_ROUGH)
                if model.parents.has_given:
                    self._measure_design_effect()
                if not (turn + 1) % _ROUNDS_PER_PRUNING:
                    self._prune()
            elif woken or not turn:
                break
            else:
                self._prune()
                self._candidates.wake()
                woken = True
        if len(model.costs) > len(model.sizes):
            self._prune()
            model.refit(_FINE)

    def extend_towards(self, turns: np.ndarray, share: float) -> None:
        """Add plain terms, at a `share` of their price, that move each row's angle by `turns`."""
        model, cost = self.model, partial(self._cost, share=share)
        left = turns - model.spread(model.solve(gather(model.sets, turns)))
        self._candidates.wake(False)
        found = self._candidates.shortlist(left, model.ones, cost, _TILT_DEPTH)
        costs = cost(found.nats, model.parents.gated(found.literals))
        self._add(found.literals, costs, left, model.ones, len(costs))

    def _add_by_likelihood(self, inherited: np.ndarray) -> bool:
        model = self.model
        found = self._candidates.shortlist(model.slopes, model.curvatures, self._cost)
        literals = np.vstack([found.literals, inherited | model.whole])
        nats = np.append(found.nats, np.full(len(inherited), _LEAST_NATS))
        costs = self._cost(nats, model.parents.gated(literals))
        # The quadratic model holds for small steps only, so the terms at most double.
        most = _FIRST_PICKS + len(model.costs)
        if len(chosen := self._add(literals, costs, model.slopes, model.curvatures, most)):
            new = chosen[chosen < len(found.nats)]
            self._candidates.build_on(literals[chosen], found.seeds[new], found.conditions[new])
        return bool(len(chosen))

    def _add(
        self,
        literals: np.ndarray,
        costs: np.ndarray,
        slopes: np.ndarray,
        curvatures: np.ndarray,
        most: int,
    ) -> np.ndarray:
        """Add the candidates that pay beyond the terms so far and each other, and say which."""
        model = self.model
        room = _MOST_TERMS + len(model.sizes) - len(model.costs)
        if (most := min(most, room, len(costs))) <= 0:
            return np.zeros(0, int)
        sets = model.sets_of(literals)
        gram = overlaps(sets, sets)
        holders = gram.diagonal().copy()
        # The gains below are in Fisher's metric, and the prices are in the observed one.
        bars = costs * gather(sets, curvatures) / np.maximum(holders, 1)
        if self._subjects is not None:
            kernels.count_subjects(sets, self._subjects, MIN_SUBJECTS, holders)
        bars[holders < MIN_SUBJECTS] = np.inf
        both = np.column_stack([overlaps(model.sets, sets), gather(model.sets, slopes)])
        shared = dtrtrs(model.factor, both, lower=True)[0]
        gram -= shared[:, :-1].T @ shared[:, :-1]
        own_slopes = gather(sets, slopes) - shared[:, -1] @ shared[:, :-1]
        if len(chosen := np.array(forward_select(gram, own_slopes, bars, most), int)):
            model.add_terms(literals[chosen], sets[chosen], costs[chosen])
            self._candidates.exclude(literals[chosen])
        return chosen

    def _cost(self, nats: np.ndarray, controls: np.ndarray, share: float = 1.0) -> np.ndarray:
        prices = self._prices
        return share * self.design_effect * (prices.angle + nats) + prices.of_gates(controls)

    def _prune(self) -> None:
        model = self.model
        lower = dpotri(model.factor, lower=True)[0]
        kept, angles = backward_select(lower + np.tril(lower, -1).T, model.angles, model.costs)
        if not kept.all():
            model.keep_terms(kept, angles)
            model.refit(_ROUGH)
