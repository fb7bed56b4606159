"""Choose the controlled rotations of a split: each new term is a seed with one more condition."""

from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpotri, dtrtrs

from qtabq.table.privacy import MIN_SUBJECTS
from qtabq.training.growth import split_kernels as kernels
from qtabq.training.growth.controls import IS_ONE, IS_ZERO, RANGE
from qtabq.training.growth.prices import Prices
from qtabq.training.growth.selection import backward_select, forward_select
from qtabq.training.growth.split_model import SplitModel, gather, overlaps

MAX_CONTROLS = 18  # a day among years of dates takes 12, beside the register's own bits
_MOST_TERMS = 1000  # the algebra grows with their cube
_MOST_ROUNDS = 30
_SHORTLIST = 64
_NEAR_MISS = 0.6  # projecting out the other terms can only raise a gain
_LEAST_SEED_ROWS = 16
_INHERITED_NATS = 0.5
_INTERACTION = 0.5
_SIBLINGS = True
_MOST_DISCOUNT = 3.0
_STEERING = 0.03
_STEERING_DEPTH = 6


class TermSearch:
    """Seeds are the whole split, the branches of the register's own tree, and the terms so far.

    `subjects` numbers the subject of each row, and is None if each row is its own.
    """

    def __init__(self, model: SplitModel, prices: Prices, subjects: np.ndarray | None) -> None:
        self.model, self._prices, self._subjects = model, prices, subjects
        self.design_effect = 1.0 if subjects is None else _design_effect(model, subjects)
        parents, depth = model.parents, model.split.depth
        self._usable = np.flatnonzero(~parents.is_own | (parents.depths <= depth))
        conditions = parents.slots[self._usable], parents.classes[self._usable]
        self._conditions = np.column_stack(conditions).astype(np.uint32)
        self._sums, self._boosts = np.empty((len(parents.ones), 2)), np.ones(len(self._usable))
        self._seeds = self._whole = model.placed(model.split.shared[None])
        self._seed_sets, self._seed_nats = model.sets_of(self._seeds), np.zeros(1)
        self._awake = np.ones(1, bool)
        self._tried = {literals.tobytes() for literals in model.literals}
        if len(model.sizes) > 1:
            self._add_branch_seeds()
        self._first_seeds = len(self._seeds)

    def grow(self, inherited: np.ndarray) -> None:
        """Add terms for as long as they pay. `inherited` served the qubit before, and cost less."""
        model, woken = self.model, False
        for turn in range(_MOST_ROUNDS):
            if self._add(model.slopes, model.curvatures, self._prices, inherited):
                model.refit(tolerance=1.0)
                inherited = inherited[:0] if turn else inherited
                if turn % 3 == 2:
                    self._prune()
            elif woken or not turn:
                break
            else:
                self._prune()
                self._awake[:], woken = True, True
        if len(model.costs) > len(model.sizes):
            self._prune()
            model.refit(tolerance=0.01)

    def extend_towards(self, wanted: np.ndarray) -> None:
        """Add the coarse terms that it takes to turn each row by about `wanted` more."""
        model = self.model
        left = wanted - model.spread(model.solve(gather(model.sets, wanted)))
        prices, ones = (
            replace(
                self._prices,
                angle=self._prices.angle * _STEERING,
                naming=self._prices.naming * _STEERING,
            ),
            model.padded(np.ones(len(model.rows))),
        )
        self._awake[:] = False
        self._add(left, ones, prices, model.literals[:0], steering=True)

    def _add(
        self,
        slopes: np.ndarray,
        curvatures: np.ndarray,
        prices: Prices,
        inherited: np.ndarray,
        steering: bool = False,
    ) -> bool:
        model = self.model
        if (room := _MOST_TERMS + len(model.sizes) - len(model.costs)) <= 0:
            return False
        literals, nats, seeds, conditions = self._shortlist(slopes, curvatures, prices, steering)
        if len(inherited):
            literals = np.vstack([literals, inherited | self._whole])
            nats = np.append(nats, np.full(len(inherited), _INHERITED_NATS))
        if not len(literals):
            return False
        sets, costs = (
            model.sets_of(literals),
            self._costs(prices, nats, literals.astype(bool).sum(1)),
        )
        chosen = self._select(sets, costs, slopes, curvatures, room)
        if not len(chosen):
            return False
        model.add_terms(literals[chosen], sets[chosen], costs[chosen])
        self._tried.update(term.tobytes() for term in literals[chosen])
        if not steering:
            found = chosen[chosen < len(seeds)]
            self._awake[seeds[found]] = True
            model.parents.count_picks(conditions[found])
            self._add_seeds(literals[chosen], _INTERACTION)
            if _SIBLINGS:
                others = _other_side(model.parents.literals[conditions[found]])
                self._add_seeds(self._seeds[seeds[found]] | others, _INTERACTION)
        return True

    def _shortlist(
        self, slopes: np.ndarray, curvatures: np.ndarray, prices: Prices, steering: bool
    ) -> tuple[np.ndarray, ...]:
        """Return the most hopeful terms, the nats that name them, their seeds and conditions."""
        model, parents = self.model, self.model.parents
        self._awake[0] = True
        seeds = np.flatnonzero(self._awake)
        gains = np.zeros((len(seeds), len(parents.class_depths)))
        picks = np.zeros(gains.shape, np.int64)
        rows = slopes, curvatures, model.slots, parents.merges, self._sums
        kernels.best_refinements(
            self._seed_sets[seeds], *rows, self._conditions, self._boosts, gains, picks
        )
        if steering:
            gains[:, parents.class_depths > _STEERING_DEPTH] = 0
        nats = self._seed_nats[seeds, None] + parents.naming_costs()
        # Where many terms pay, each has to beat fewer rivals: k of n are named in k log(n / k).
        discount = min(np.log1p(len(model.costs) - len(model.sizes)), _MOST_DISCOUNT)
        nats[seeds < self._first_seeds] -= discount
        nats = nats.clip(_INHERITED_NATS)
        hopeful = np.nonzero(gains > _NEAR_MISS * self._costs(prices, nats, np.zeros(1)))
        self._awake[:] = False
        seeds, conditions = seeds[hopeful[0]], self._usable[picks[hopeful]]
        literals, nats = self._seeds[seeds] | parents.literals[conditions], nats[hopeful]
        controls = literals.astype(bool).sum(axis=1)
        profits = gains[hopeful] - _NEAR_MISS * self._costs(prices, nats, controls)
        ranked = np.flatnonzero((profits > 0) & (controls <= MAX_CONTROLS))
        ranked = ranked[np.argsort(-profits[ranked], kind="stable")]
        listed: dict[bytes, int] = {}
        most = _SHORTLIST + len(model.costs) - len(model.sizes)
        for position, k in enumerate(ranked.tolist()):
            if (key := literals[k].tobytes()) not in self._tried:
                listed.setdefault(key, k)
            if len(listed) == most:
                rest = ranked[position + 1 :]
                clear = gains[hopeful][rest] > self._costs(prices, nats[rest], controls[rest])
                self._awake[seeds[rest[clear]]] = True
                break
        own = list(listed.values())
        return literals[own], nats[own], seeds[own], conditions[own]

    def _select(
        self,
        sets: np.ndarray,
        costs: np.ndarray,
        slopes: np.ndarray,
        curvatures: np.ndarray,
        room: int,
    ) -> np.ndarray:
        """Pick among candidates by their gains beyond the terms so far, and beyond each other."""
        model, gram = self.model, overlaps(sets, sets)
        sizes = gram.diagonal().copy()
        both = np.column_stack([overlaps(model.sets, sets), gather(model.sets, slopes)])
        shared = dtrtrs(model.factor, both, lower=True)[0]
        gram -= shared[:, :-1].T @ shared[:, :-1]
        own_slopes = gather(sets, slopes) - shared[:, -1] @ shared[:, :-1]
        costs = costs * gather(sets, curvatures) / np.maximum(sizes, 1)
        if self._subjects is not None:
            kernels.count_subjects(sets, self._subjects, MIN_SUBJECTS, sizes)
        costs[sizes < MIN_SUBJECTS] = np.inf
        # The quadratic model holds for small steps only, so the terms at most double.
        most = min(4 + len(model.costs), room, len(sets))
        return np.array(forward_select(gram, own_slopes, costs, most), int)

    def _costs(self, prices: Prices, nats: np.ndarray, controls: np.ndarray) -> np.ndarray:
        return self.design_effect * (prices.angle + prices.naming * nats) + prices.of_gates(
            controls
        )

    def _prune(self) -> None:
        model = self.model
        lower = dpotri(model.factor, lower=True)[0]
        kept, angles = backward_select(lower + np.tril(lower, -1).T, model.angles, model.costs)
        if not kept.all():
            model.keep_terms(kept, angles)
            model.refit(tolerance=1.0)

    def _add_seeds(self, literals: np.ndarray, nats: float | np.ndarray) -> None:
        sets = self.model.sets_of(literals)
        sizes = np.bitwise_count(sets).sum(axis=1)
        useful = (sizes >= _LEAST_SEED_ROWS) & (sizes < len(self.model.rows))
        self._seeds = np.vstack([self._seeds, literals[useful]])
        self._seed_sets = np.vstack([self._seed_sets, sets[useful]])
        self._seed_nats = np.append(self._seed_nats, np.broadcast_to(nats, len(sets))[useful])
        self._awake = np.append(self._awake, useful[useful])

    def _add_branch_seeds(self) -> None:
        model, parents = self.model, self.model.parents
        own = self._usable[(parents.is_own & (parents.kinds == RANGE))[self._usable]]
        branches = parents.literals[own]
        branches = np.vstack([branches, _other_side(branches[parents.depths[own] == 1])])
        branches = np.unique(branches | self._whole, axis=0)
        branches = branches[(branches != IS_ZERO | IS_ONE).all(axis=1)]
        self._add_seeds(branches, np.log(2) * (branches != self._whole).sum(axis=1))
        ones = model.padded(np.ones(len(model.rows)))
        rows = ones, model.slots, parents.merges, self._sums
        kernels.branch_boosts(model.sets, *rows, self._conditions, self._boosts)


def _other_side(conditions: np.ndarray) -> np.ndarray:
    """Flip the last literal of each condition."""
    flipped = conditions.copy()
    last = conditions.shape[1] - 1 - conditions[:, ::-1].astype(bool).argmax(axis=1)
    flipped[np.arange(len(last)), last] ^= IS_ZERO | IS_ONE
    return flipped


def _design_effect(model: SplitModel, subjects: np.ndarray) -> float:
    """How many of a subject's rows carry the evidence of one independent row."""
    residuals = model.yes[: len(subjects)] - model.chances
    return max(1.0, np.square(np.bincount(subjects, residuals)).sum() / (residuals @ residuals))
