"""Choose the controlled rotations of one yes-or-no split, and their angles, by likelihood.

On a row, the split says yes with probability sin^2(t/2), where t adds up the angles of the terms
whose controls hold. A new term is an old one with one more atom.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from qtabq.ansatz import Control
from qtabq.exact.bitsets import pack_rows
from qtabq.training.growth import split_kernels as kernels
from qtabq.training.growth.controls import Variable
from qtabq.training.growth.selection import backward_select, forward_select

Term = frozenset[Control]

MAX_CONTROLS = 8
_MOST_TERMS = 120
_MOST_ROUNDS = 12
_SHORTLIST = 48
_LEADERS = 4 * _SHORTLIST


@dataclass(frozen=True)
class Prices:
    """What a rotation must add to the log-likelihood, in nats, to be worth having.

    The first one to use a parent column pays `parent` too. Without that, chance alone would tie
    most columns to most others, at great cost in routing.
    """

    angle: float = 2.5
    interaction: float = 1.5
    control: float = 0.25
    parent: float = 4.0
    gate: float = 0.0

    def of(self, controls: np.ndarray, atoms: np.ndarray, fixed_controls: int) -> np.ndarray:
        sizes = np.arange(controls.max() + 1)
        gates = 2.0 ** np.minimum(sizes + fixed_controls, 16)
        by_size = self.angle + self.control * sizes + self.gate * gates
        return by_size[controls] + self.interaction * (atoms - 1)


@dataclass(frozen=True)
class Parents:
    """The atoms that a split may use, with each row's levels numbered through all parents.

    `unused` says which parents no split of the register has taken up yet.
    """

    levels: np.ndarray
    num_levels: int
    atoms: np.ndarray
    controls: list[Term]
    sizes: np.ndarray
    unused: np.ndarray

    @classmethod
    def of(cls, variables: Sequence[Variable], first_qubits: Sequence[int], rows: int) -> "Parents":
        levels = np.empty((rows, len(variables)), np.uint32)
        atoms, controls, offset = [], [], 0
        for index, (variable, first) in enumerate(zip(variables, first_qubits, strict=True)):
            levels[:, index] = variable.levels + offset
            for atom in variable.atoms:
                atoms.append((atom.low + offset, atom.high + offset, atom.outside, index))
                controls.append(frozenset((first + q, value) for q, value in atom.controls))
            offset += len(variable.codes)
        sizes = np.array([len(term) for term in controls])
        table = np.array(atoms, np.int64).reshape(-1, 4)
        return cls(levels, offset, table, controls, sizes, np.ones(len(variables), bool))


@dataclass(frozen=True)
class SplitFit:
    """The first term has no controls; the others add `gain` to the log-likelihood.

    `profit` is the log-likelihood less their prices.
    """

    terms: list[Term]
    angles: np.ndarray
    profit: float
    gain: float


def fit_split(
    outcome: np.ndarray, parents: Parents, rows: np.ndarray, prices: Prices, fixed_controls: int
) -> SplitFit:
    """Fit `outcome`, the answers of the `rows` that reach a split with `fixed_controls`."""
    search = _Search(outcome, parents, parents.levels[rows], prices, fixed_controls)
    plain = search.log_likelihood
    for _ in range(_MOST_ROUNDS):
        if not search.add_terms():
            break
        search.refit(tolerance=1.0)
        search.drop_terms()
        parents.unused[search.sources] = False
    if len(search.terms) > 1:
        search.refit(tolerance=1e-4)
    profit = search.log_likelihood - search.costs[1:].sum()
    return SplitFit(search.terms, search.angles, profit, search.log_likelihood - plain)


def _best_first(profit: np.ndarray, hopeful: np.ndarray) -> Iterator[int]:
    """Sort the leaders alone at first, as the others are seldom asked for."""
    own = profit[hopeful]
    bar = np.partition(own, -_LEADERS)[-_LEADERS] if len(own) > _LEADERS else 0
    for part in own >= bar, own < bar:
        yield from hopeful[part][np.argsort(-own[part], kind="stable")].tolist()


class _Search:
    def __init__(
        self, outcome: np.ndarray, parents: Parents, levels: np.ndarray, prices: Prices, fixed: int
    ) -> None:
        self.outcome, self.parents, self.levels = outcome, parents, levels
        self.prices, self.fixed = prices, fixed
        self.terms: list[Term] = [frozenset()]
        self.tried: set[Term] = {frozenset()}
        self.rows = pack_rows(np.ones((1, len(outcome)), bool))
        self.depths, self.costs = np.zeros(1), np.array([-np.inf])
        self.sources = np.zeros(0, int)  # the parent that each later term brought in
        self.angles = np.array([2 * np.arcsin(np.sqrt(outcome.mean()))])
        self.packed: dict[int, np.ndarray] = {}
        self.columns: dict[int, np.ndarray] = {}
        self.row_terms = np.empty((len(outcome), 2))
        self._evaluate(self.angles)

    def add_terms(self) -> bool:
        atoms, count = self.parents.atoms, len(self.terms)
        if not len(atoms) or count >= _MOST_TERMS:
            return False
        tests = np.zeros((count, len(atoms), 3))
        kernels.rank_candidates(
            self.rows, self.row_terms, self.levels, self.parents.num_levels, atoms, tests
        )
        controls = np.add.outer([len(term) for term in self.terms], self.parents.sizes)
        costs = self.prices.of(controls, self.depths[:, None] + 1, self.fixed)
        costs += self.prices.parent * self.parents.unused[atoms[:, 3]]
        # Projecting out the other terms can only raise a gain, so near misses stay in the race.
        profit = np.where(controls <= MAX_CONTROLS, tests[..., 0] - 0.6 * costs, 0).ravel()
        hopeful = np.flatnonzero(profit > 0)
        shortlist: dict[Term, tuple[int, int]] = {}
        for flat in _best_first(profit, hopeful):
            term, atom = divmod(flat, len(atoms))
            if (joined := self.terms[term] | self.parents.controls[atom]) not in self.tried:
                shortlist.setdefault(joined, (term, atom))
                if len(shortlist) == _SHORTLIST:
                    break
        if not shortlist:
            return False
        picks = np.array(list(shortlist.values()))
        refined = [self.rows[term] & self._atom_rows(atom) for term, atom in shortlist.values()]
        rows = np.vstack([self.rows, *refined])
        gram = np.empty((len(rows), len(rows)))
        kernels.overlaps(rows, gram)
        cross = gram[:count, count:]
        new = gram[count:, count:] - cross.T @ np.linalg.solve(gram[:count, :count], cross)
        (_, slopes, weights), costs = tests[*picks.T].T, costs[*picks.T]
        most = min(2 + count, 16, _MOST_TERMS - count)
        chosen = forward_select(new, slopes, costs * weights / gram.diagonal()[count:], most)
        kept = [*range(count), *(count + k for k in chosen)]
        self.terms += [list(shortlist)[k] for k in chosen]
        self.tried.update(self.terms)
        self.rows, self.gram = rows[kept], gram[np.ix_(kept, kept)]
        self.depths = np.append(self.depths, self.depths[picks[chosen, 0]] + 1)
        self.costs = np.append(self.costs, costs[chosen])
        self.sources = np.append(self.sources, atoms[picks[chosen, 1], 3])
        if chosen:
            # Fisher scoring gives the first step, as the curvature has no entries for new terms.
            step = np.linalg.solve(self.gram, np.append(self.gradient, slopes[chosen]))
            self._advance(np.append(self.angles, np.zeros(len(chosen))), step)
        return bool(chosen)

    def drop_terms(self) -> None:
        kept, angles = backward_select(self.gram, self.angles, self.costs)
        if not kept.all():
            self.terms = [term for term, keep in zip(self.terms, kept, strict=True) if keep]
            self.rows, self.depths, self.costs = (
                self.rows[kept],
                self.depths[kept],
                self.costs[kept],
            )
            self.sources = self.sources[kept[1:]]
            self._evaluate(angles)
            self.refit(tolerance=1.0)

    def refit(self, tolerance: float) -> None:
        for _ in range(30):
            step = np.linalg.solve(self.curvature, self.gradient)
            if step @ self.gradient / 2 < tolerance:
                return
            self._advance(self.angles, step)

    def _atom_rows(self, atom: int) -> np.ndarray:
        if atom not in self.packed:
            low, high, outside, parent = self.parents.atoms[atom].tolist()
            if parent not in self.columns:
                self.columns[parent] = self.levels[:, parent].copy()
            inside = pack_rows((self.columns[parent] - low < high - low)[None])[0]  # unsigned
            self.packed[atom] = ~inside if outside else inside
        return self.packed[atom]

    def _advance(self, start: np.ndarray, step: np.ndarray) -> None:
        before = self.log_likelihood
        for size in (1, 0.5, 0.2, 0.05, 0):
            self._evaluate(start + size * step)
            if self.log_likelihood >= before:
                return

    def _evaluate(self, angles: np.ndarray) -> None:
        self.angles, self.gradient = angles, np.zeros(len(angles))
        lower = np.zeros((len(angles), len(angles)))
        self.log_likelihood: float = kernels.newton_terms(
            self.rows, self.outcome, angles, self.row_terms, self.gradient, lower
        )
        self.curvature = lower + lower.T - np.diag(lower.diagonal())
