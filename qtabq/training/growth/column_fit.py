"""Fit all the splits that prepare one register."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from qtabq.training.growth.matching import exclude_unseen, match_covariances, match_shares
from qtabq.training.growth.split_model import Parents, SplitModel
from qtabq.training.growth.term_search import Prices, TermSearch
from qtabq.training.growth.variables import (
    MOST_SEARCHED_BITS,
    Split,
    Variable,
    feature_rows,
    scores,
    splits_of,
)

MOST_ROWS_PER_SPLIT = 60_000  # more rows would find terms that change under a hundredth
_ALWAYS_SEARCHED_BITS = 5  # a value that 3% of the rows share has its own bin by then
_PROFIT_OF_A_BIT = 5.0  # nats; a finer bit doubles the register's rotations
_LEAST_SEARCHED_ROWS = 8  # fewer cannot pay the lowest price


@dataclass(frozen=True)
class FittedSplit:
    """Rotation k has `angles[k]`, and is controlled by `literals[k]` on `qubits`.

    The controls from other columns add `gain` to the log-likelihood of a row.
    """

    kind: str
    targets: tuple[int, ...]
    literals: np.ndarray
    qubits: np.ndarray
    angles: np.ndarray
    gain: float = 0.0


def fit_column(
    variable: Variable,
    others: Sequence[Variable],
    tables: Sequence[np.ndarray],
    subjects: np.ndarray | None,
    prices: Prices,
    shrinkage: np.ndarray,
) -> list[FittedSplit]:
    """Fit `variable` given `others`, which have the feature `tables`.

    `shrinkage` has a number for each of `others`, as for `match_covariances`.
    """
    splits, searches = list(splits_of(variable)), {}
    if others and prices.angle < np.inf:
        narrow = variable.levels.astype(np.min_scalar_type(len(variable.codes)))  # sorts by radix
        order = narrow.argsort(stable=True)
        parents = Parents([*others, variable], order)
        subjects = None if subjects is None else subjects[order]
        searches = dict(_search(variable, splits, parents, prices, subjects))
        shrinkage = shrinkage.repeat([table.shape[1] for table in tables])
        for group, levers in _scored_groups(variable, list(searches.values())):
            match_covariances(
                group, levers, lambda rows: feature_rows(others, tables, order[rows]), shrinkage
            )
    before, fits = np.append(0, variable.counts.cumsum()), []
    for split in splits:
        if search := searches.get(split):
            model = search.model
            if not prices.gate:
                exclude_unseen(model, search.design_effect)
            match_shares(model)
            gained = (model.log_likelihood - model.plain_log_likelihood) / len(model.rows)
            gain = gained * _reach(variable, split) / before[-1]
            terms = model.literals, model.parents.qubits, model.angles
            fits.append(FittedSplit(split.kind, split.targets, *terms, gain))
        else:
            shares = (before[split.edges[1:]] - before[split.middles]) / np.diff(
                before[split.edges]
            )
            qubits = variable.first + np.arange(variable.register.size)
            angles = 2 * np.arcsin(np.sqrt(shares))
            fits.append(FittedSplit(split.kind, split.targets, split.branches, qubits, angles))
    return fits


def _search(
    variable: Variable,
    splits: list[Split],
    parents: Parents,
    prices: Prices,
    subjects: np.ndarray | None,
) -> Iterator[tuple[Split, TermSearch]]:
    """Go down the tree for as long as finer bits depend on other columns."""
    levels = np.repeat(np.arange(len(variable.codes)), variable.counts)
    inherited, own = parents.literals[:0], parents.offsets[-2]
    for depth, group in groupby(splits, lambda split: split.depth):
        found, profit = [], 0.0
        for split in group:
            reach = _reach(variable, split)
            if split.middles[0] == split.edges[0] or reach < _LEAST_SEARCHED_ROWS:
                continue
            rows = _rows_of(split, variable)
            model = SplitModel(split, parents, rows, levels[rows])
            own_prices = replace(prices, gate=prices.gate * len(rows) / reach)
            search = TermSearch(model, own_prices, None if subjects is None else subjects[rows])
            search.grow(inherited)
            paid = model.costs[len(model.sizes) :].sum()
            profit += model.log_likelihood - model.plain_log_likelihood - paid
            found.append((split, search))
            if variable.register.one_hot:
                inherited = model.literals[1:]
        if depth >= _ALWAYS_SEARCHED_BITS and profit < _PROFIT_OF_A_BIT:
            return
        yield from found
        if depth + 1 == MOST_SEARCHED_BITS:
            return
        terms = np.vstack([inherited[:0], *(search.model.literals for _, search in found)])
        inherited = terms[terms[:, :own].any(axis=1)]


def _reach(variable: Variable, split: Split) -> int:
    return int(variable.counts[split.edges[0] : split.edges[-1]].sum())


def _rows_of(split: Split, variable: Variable) -> np.ndarray:
    """Return the split's sorted rows, or in a long table the same share of each level's."""
    low, high = split.edges[[0, -1]]
    counts, first = variable.counts[low:high], int(variable.counts[:low].sum())
    taken = np.ceil(counts * min(1, MOST_ROWS_PER_SPLIT / counts.sum())).astype(int)
    skipped = counts - taken
    return first + np.arange(taken.sum()) + np.repeat(skipped.cumsum() - skipped, taken)


def _scored_groups(
    variable: Variable, searches: list[TermSearch]
) -> Iterator[tuple[list[TermSearch], list[np.ndarray]]]:
    """Yield the splits of each score, and by how much a yes raises it in each of their branches.

    The ordered levels have their scores between them. Every other split is a score of its own.
    """
    ranked = len(variable.values)
    ordered = [search for search in searches if search.model.split.edges[-1] <= ranked]
    yield from (([search], [np.ones(1)]) for search in searches if search not in ordered)
    counts = variable.counts[:ranked]
    for score in scores(variable).T if ordered else ():
        rows, sums = np.append(0, counts.cumsum()), np.append(0, (counts * score).cumsum())
        levers = []
        for split in (search.model.split for search in ordered):
            low, middle, high = split.edges[:-1], split.middles, split.edges[1:]
            upper = (sums[high] - sums[middle]) / (rows[high] - rows[middle])
            levers.append(upper - (sums[middle] - sums[low]) / (rows[middle] - rows[low]))
        yield ordered, levers
