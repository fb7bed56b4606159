"""Choose the controlled rotations of a split: add those that pay, and drop those that cease to."""

from functools import partial

import numpy as np
from scipy.linalg.lapack import dpotri, dtrtrs

from qtabq.table.privacy import MIN_SUBJECTS
from qtabq.training.growth import split_kernels as kernels
from qtabq.training.growth.candidates import LEAST_NATS, Candidates
from qtabq.training.growth.prices import Prices
from qtabq.training.growth.selection import backward_select, forward_select
from qtabq.training.growth.split_model import SplitModel, gather, overlaps

_MOST_TERMS = 1000  # the algebra grows with their cube
_MOST_ROUNDS = 30  # ten would reach that number, if every round doubled the terms
_ROUNDS_PER_PRUNING = 3  # pruning inverts the information, which costs as much as two rounds
_FIRST_PICKS = 4
_ROUGH, _FINE = 1.0, 0.01  # nats that a refit may leave: during the search, and at its end
_TILT_DEPTH = 6  # bits: a tilt is too smooth to be a reason for finer ones


class TermSearch:
    """`subjects` numbers the subject of each row, and is None if each row is its own.

    `design_effect` is how many rows carry the evidence of one independent row. It multiplies the
    prices, so that a column which is constant within subjects is in effect fitted to one row each.
    """

    def __init__(self, model: SplitModel, prices: Prices, subjects: np.ndarray | None) -> None:
        self.model, self._prices, self._subjects = model, prices, subjects
        self._candidates, self.design_effect = Candidates(model), 1.0
        if subjects is not None:
            residuals = model.residuals
            together = np.square(np.bincount(subjects, residuals)).sum()
            self.design_effect = max(1.0, together / (residuals @ residuals))

    def grow(self, inherited: np.ndarray) -> None:
        """Add terms for as long as they pay. `inherited` served the qubit before, and cost less."""
        model, woken = self.model, False
        for turn in range(_MOST_ROUNDS):
            if self._add_by_likelihood(inherited if turn < 2 else inherited[:0]):
                model.refit(_ROUGH)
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
        costs = cost(found.nats, np.count_nonzero(found.literals, axis=1))
        self._add(found.literals, costs, left, model.ones, len(costs))

    def _add_by_likelihood(self, inherited: np.ndarray) -> bool:
        model = self.model
        found = self._candidates.shortlist(model.slopes, model.curvatures, self._cost)
        literals = np.vstack([found.literals, inherited | model.whole])
        nats = np.append(found.nats, np.full(len(inherited), LEAST_NATS))
        costs = self._cost(nats, np.count_nonzero(literals, axis=1))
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
