"""Spend the rest of the budget on the relations between columns.

Each round picks a marginal of up to three columns that the mixture gets wrong, measures it with
noise, and refits the mixture to all that has been measured. A marginal is a row of three indices of
views, in which -1 stands for no column.
"""

from collections.abc import Hashable, Sequence
from math import ceil

import numpy as np

from qtabq.notices import progress_bar
from qtabq.privacy.budget import PrivacyBudget
from qtabq.privacy.curator import EXCESS
from qtabq.privacy.histograms import Levels, merge_neighbours
from qtabq.privacy.mixture import Mixture, View
from qtabq.privacy.questions import WhichGroup

_CHOICE_SHARE = 0.07  # a nearly worst marginal serves as well as the worst, so choosing is cheap
# Measuring a cell adds 0.8 standard deviations of error, but the mixture smooths most of it away.
_ALLOWANCE = 0.25
_COARSE_LEVELS = 4  # enough for a trend, with a quarter of the noisy cells of a fine view
_TARGET_WEIGHT = 2
# These bound the time. Past the most rounds, a round measures several marginals.
_MOST_MARGINALS, _MOST_ROUNDS, _STEPS, _LAST_STEPS = 300, 50, 25, 200
_MOST_PAIRS, _MOST_TRIPLES, _MOST_CELLS = 6_000, 500, 2_048


def fit_relations(
    budget: PrivacyBudget,
    columns: Sequence[Levels],
    target: Hashable,
    rng: np.random.Generator,
    progress: bool,
) -> Mixture:
    """Return a mixture over the columns' levels, and last over the budget's excess, if any."""
    columns = [*columns, budget.excess.levels] if budget.excess else columns
    curator, views = budget.curator, _views(columns)
    questions = [WhichGroup(columns[view.column].question, view.groups) for view in views]
    count = _how_many(len(columns), budget.signal)
    rho = curator.accountant.left / count
    choosing, measuring = rho * _CHOICE_SHARE, rho * (1 - _CHOICE_SHARE)
    noise = budget.noise(measuring)
    mixture = Mixture(columns, views, budget.total, noise, rng)
    candidates = _Candidates(views, min(_MOST_CELLS, budget.total / noise), rng)
    is_target = np.array([*(column.name in (target, EXCESS) for column in columns), False])
    rounds = np.array_split(np.arange(count), min(count, _MOST_ROUNDS))
    with progress_bar(len(rounds), "round", progress) as bar:
        for batch in rounds:
            mixture.fit(_STEPS)
            marginals = candidates.draw()
            owners = candidates.owners[marginals]
            asked = [tuple(questions[i] for i in row if i >= 0) for row in marginals.tolist()]
            expected = mixture.expected(marginals)
            allowances = _ALLOWANCE * noise * candidates.cells(marginals)
            weights = np.where(is_target[owners].any(axis=1), _TARGET_WEIGHT, 1)
            for _ in batch:
                topic = "choosing relations", ()
                pick = curator.worst(asked, expected, allowances, weights, choosing, topic)
                own = owners[pick][owners[pick] >= 0]
                names = tuple(columns[i].name for i in own)
                counts, _ = curator.counts(asked[pick], measuring, ("relations", names))
                mixture.add(marginals[pick], counts, noise)
                candidates.linked[np.ix_(own, own)] = True
                # Until the next refit, these would be picked again for the same error.
                overlapping = np.isin(owners, own).sum(axis=1) >= min(2, len(own))
                allowances[overlapping] += 2 * budget.total
            bar.update()
    mixture.fit(_LAST_STEPS)
    return mixture


def _how_many(width: int, signal: float) -> int:
    """More marginals leave fewer relations out, and each is noisier. The law is from trials."""
    return min(ceil(width * signal**0.3 / 3.3), width**3, _MOST_MARGINALS)


def _views(columns: Sequence[Levels]) -> list[View]:
    """Each column by its levels, and then the ordered ones by a few groups of levels."""
    views = [View(i, np.arange(len(column.shares))) for i, column in enumerate(columns)]
    for i, column in enumerate(columns):
        if column.ordered > 1.5 * _COARSE_LEVELS:
            groups = merge_neighbours(column.shares[: column.ordered], _COARSE_LEVELS)
            missing = np.full(len(column.shares) - column.ordered, groups[-1] + 1)
            views.append(View(i, np.append(groups, missing)))
    return views


class _Candidates:
    """The marginals to choose from. `linked` marks the pairs of columns that were measured."""

    def __init__(self, views: Sequence[View], most_cells: float, rng: np.random.Generator) -> None:
        self._most_cells, self._rng, self._count = most_cells, rng, len(views)
        self._sizes = np.array([*(view.groups.max() + 1 for view in views), 1])
        self.owners = np.array([*(view.column for view in views), -1])
        self.linked = np.zeros((self.owners.max() + 1,) * 2, bool)
        pairs = rng.permutation(np.column_stack(np.triu_indices(len(views), 1)))
        pairs = pairs[np.diff(self.owners[pairs])[:, 0] != 0]
        pairs = pairs[(self._sizes[pairs] > 1).all(axis=1)]
        self._pairs = pairs[self.cells(pairs).argsort(kind="stable")[:_MOST_PAIRS]]

    def cells(self, marginals: np.ndarray) -> np.ndarray:
        return self._sizes[marginals].prod(axis=1)

    def draw(self) -> np.ndarray:
        """Return every view, the pairs, and random triples, half of which extend a linked pair."""
        linked = self._pairs[self.linked[*self.owners[self._pairs].T]]
        pairs = [self._rng.choice(p, _MOST_TRIPLES // 2) for p in (self._pairs, linked) if len(p)]
        bases = np.vstack([self._pairs[:0], *pairs])
        triples = np.column_stack([bases, self._rng.integers(self._count, size=len(bases))])
        apart = (self.owners[bases] != self.owners[triples[:, 2:]]).all(axis=1)
        triples = np.sort(triples[apart & (self.cells(triples) <= self._most_cells)])
        parts = np.arange(self._count)[:, None], self._pairs, np.unique(triples, axis=0)
        padded = (np.pad(p, ((0, 0), (3 - p.shape[1], 0)), constant_values=-1) for p in parts)
        return np.vstack(list(padded))
