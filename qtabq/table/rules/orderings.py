"""Find the orderings that hold in every row, and the columns that are best stored as offsets."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.columns.marginal_fitting import fit_marginal
from qtabq.table.rules.relations import Gap, Raw
from qtabq.table.thresholds import CROWD, MIN_SUBJECTS, Population

Pair = tuple[Hashable, Hashable]

_SCREENED_ROWS = 256  # nearly every pair of columns fails within so many
# The nats of evidence that an ordering needs, besides those for the choice of its pair. Between
# unrelated units, as in fare >= siblings, the ranges hardly overlap, and that takes far more.
_EVIDENCE, _EVIDENCE_IF_APART = 3.0, 12.0
_APART = 0.1  # nats a row: about the share of rows that shuffling would put out of order
_COMMON_SPIKE = 0.25  # an offset would blur a value that this share of rows has
_SHARED_ROWS = 0.8  # of a column's own, in which the source of its offset must be present


def find_orderings(
    numeric: Mapping[Hashable, NumericColumn], raw: Raw, populations: Mapping[Hashable, Population]
) -> Iterator[Pair]:
    """Yield the pairs (lower, upper) that are in order in every row, and not by coincidence."""
    names = list(numeric)
    screened = np.array([raw[name][:_SCREENED_ROWS] for name in names])
    for index, (a, low) in enumerate(numeric.items()):
        for other in np.flatnonzero(~(screened[index] > screened).any(axis=1)):
            b, high = names[other], numeric[names[other]]
            if other == index or low.scale.style.family != high.scale.style.family:
                continue
            if low.bounds[1] <= high.bounds[0] or (raw[a] > raw[b]).any():
                continue
            cases = (raw[a] <= raw[b]) & populations[b].first_rows(raw[a], raw[b])
            if cases.sum() < CROWD:
                continue
            surprise = _surprise(raw[a][cases], raw[b][cases])
            needed = _EVIDENCE_IF_APART if surprise < _APART * cases.sum() else _EVIDENCE
            # Times share their unit, and those in one row belong to one story.
            if low.kind == "datetime" or surprise >= needed + 2 * np.log(len(names)):
                yield a, b


def _surprise(lower: np.ndarray, upper: np.ndarray) -> float:
    """Minus the log of the chance that the pairs stay in order when one column is shuffled."""
    taken = np.arange(len(lower))
    choices = np.sort(lower).searchsorted(np.sort(upper), "right") - taken
    return float(np.log((len(lower) - taken) / choices).sum())


def fit_offsets(
    columns: dict[Hashable, Column],
    free: Mapping[Hashable, NumericColumn],
    pairs: list[Pair],
    raw: Raw,
    populations: Mapping[Hashable, Population],
) -> Iterator[Gap]:
    """Join closely ordered columns into trees, and restate each offset's column in `columns`.

    The tightest offset comes first, and each tree grows from its fullest column.
    """
    options = []
    for low, high in pairs:
        for rule in (_offset(free[high], free[low], 1), _offset(free[low], free[high], -1)):
            column = free[rule.target]
            values = raw[rule.target][~np.isin(raw[rule.target], rule.sentinels)]
            values, offsets = values[~np.isnan(values)], rule.offsets(raw, column.scale.grid)
            known = offsets >= 0
            if known.sum() < max(_SHARED_ROWS * len(values), 1):
                continue
            # An offset costs a number its own spikes and exact shape, so it must halve the spread.
            spiked = np.unique(values, return_counts=True)[1].max() >= _COMMON_SPIKE * len(values)
            limit = 1.0 if column.kind == "datetime" else 0.0 if spiked else 0.5
            tight = (spread := _spread(offsets[known])) < limit * _spread(values)
            if tight and populations[rule.target].count(known) >= MIN_SUBJECTS:
                options.append((spread, rule))
    options.sort(key=lambda option: option[0])
    placed: set[Hashable] = set()
    lows = [low for low, _ in pairs]
    for root in sorted(free, key=lambda name: (np.isnan(raw[name]).sum(), -lows.count(name))):
        placed.add(root)
        while ready := [r for _, r in options if r.sources[0] in placed and r.target not in placed]:
            rule, column = ready[0], free[ready[0].target]
            offsets = rule.offsets(raw, grid := column.scale.grid)
            known = ~np.isnan(offsets)
            marginal = fit_marginal(
                offsets[known], grid, populations[rule.target][known], rule.sentinel_offsets(grid)
            )
            starts = grid.nearest(marginal.points[:1])
            columns[rule.target] = replace(column, marginal=marginal, starts=starts)
            placed.add(rule.target)
            yield rule


def _offset(target: NumericColumn, source: NumericColumn, sign: int) -> Gap:
    sentinels, points = target.scale.sentinels, target.marginal.points
    usual = target.scale.grid.nearest(points[~np.isin(points, sentinels)]).tolist()
    bounds = (usual[0], usual[-1]) if sentinels and usual else None
    return Gap(target.name, (source.name,), sign, sentinels, source.scale.sentinels, bounds)


def _spread(values: np.ndarray) -> float:
    return float(np.abs(values - np.median(values)).mean())
