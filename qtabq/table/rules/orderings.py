"""Find the orderings that nearly always hold, and the columns that are best stored as offsets."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from qtabq.table.columns.codecs import NumericColumn
from qtabq.table.rules.constraints import Gap, Order
from qtabq.table.rules.search import ROWS_PER_EXCEPTION, Search, family
from qtabq.table.thresholds import CROWD, MIN_SUBJECTS

# Nearly every pair of columns fails so often within so many rows, and a rule hardly ever does.
_SCREENED_ROWS, _MOST_SCREENED_OUT = 256, 16
# The nats of evidence that an ordering needs, besides those for the choice of its pair. Between
# unrelated units, as in fare >= siblings, the ranges hardly overlap, and that takes far more.
_EVIDENCE, _EVIDENCE_IF_APART = 3.0, 12.0
_APART = 0.1  # nats a row: about the share of rows that shuffling would put out of order
_BY_CHANCE_PER_EXCEPTION = ROWS_PER_EXCEPTION / 2  # shuffling reverses half of all stays
_CLIFF = 10  # times as many rows just inside a limit as just outside; a normal tail has two
_LARGEST_SHIFT, _DEEPEST = 0.04, 4  # deviations: of a mean, and the most that one typo counts
_COMMON_SPIKE = 0.25  # an offset would blur a value that this share of rows has
_SHARED_ROWS = 0.8  # of a column's own, in which the source of its offset must be present


def fit_order(search: Search, lower: Hashable, upper: Hashable) -> Order:
    """Count the rows that break an ordering, at the coarser precision if that leaves fewer."""
    low, high = search.numeric[lower], search.numeric[upper]
    order = Order(lower, upper, sentinels=(*low.scale.sentinels, *high.scale.sentinels))
    options = [order, replace(order, slack=_slack(low, high))][: 1 + bool(_slack(low, high))]
    options = [replace(x, exceptions=int(x.differs(search.raw).sum())) for x in options]
    order = min(options, key=lambda option: option.exceptions)
    equal = order.amounts(search.raw[lower]) == search.raw[upper]
    return replace(order, strict=not (order.slack or equal.any()))


def _slack(low: NumericColumn, high: NumericColumn) -> float:
    """A date stands for all of its day: for every finer time before the next."""
    fine, coarse = low.scale.grid.step, high.scale.grid.step
    return coarse - fine / 2 if high.kind == "datetime" and coarse > fine else 0.0


def find_orderings(search: Search) -> Iterator[Order]:
    """Yield the pairs that are in order in nearly every row, and not by coincidence."""
    numeric = search.numeric
    names, some = list(numeric), search.sample(numeric, _SCREENED_ROWS)
    amounts = np.array(
        [np.where(np.isin(some[n], c.scale.sentinels), np.nan, some[n]) for n, c in numeric.items()]
    )
    steps = np.array([[c.scale.grid.step if c.kind == "datetime" else 0] for c in numeric.values()])
    for index, low in enumerate(numeric.values()):
        reversed_ = (amounts[index] > amounts + steps).sum(axis=1)
        for other in np.flatnonzero(reversed_ <= _MOST_SCREENED_OUT):
            high = numeric[names[other]]
            if other != index and family(low) == family(high) and low.bounds[1] > high.bounds[0]:
                order = fit_order(search, low.name, high.name)
                if _is_a_rule(order, search, 2 * np.log(len(names))):
                    yield order


def _is_a_rule(order: Order, search: Search, choice: float) -> bool:
    lower, upper = (order.amounts(search.raw[name]) for name in order.names)
    upper += order.slack
    gaps, count = upper - lower, order.exceptions
    if (rows := np.count_nonzero(gaps >= 0)) < ROWS_PER_EXCEPTION * count:
        return False
    if count:
        # Only the rows that chance would put out of order test the rule. Between unrelated units
        # these are few, such as those with a zero, and the rest would excuse any exceptions.
        both = ~np.isnan(gaps)
        by_chance = np.sort(upper[both]).searchsorted(lower[both]).mean()
        if by_chance < _BY_CHANCE_PER_EXCEPTION * count:
            return False
        # Rows that fade out gradually across the limit are a tail, such as years with a loss.
        depths = np.sort(-gaps[gaps < 0])
        inside = np.sort(gaps[gaps >= 0]).searchsorted(depths, "right")
        if np.median(inside / np.arange(1, count + 1)) < _CLIFF:
            return False
        # Those that would move a mean are a kind of row, such as flights that land the next day.
        deviation = max(np.nanstd(lower), np.nanstd(upper))
        if np.minimum(depths / deviation, _DEEPEST).sum() > _LARGEST_SHIFT * rows:
            return False
        choice += gammaln(rows + count + 1) - gammaln(rows + 1) - gammaln(count + 1)
    cases = (gaps >= 0) & search.populations[order.upper].first_rows(lower, upper)
    if cases.sum() < CROWD:
        return False
    if search.columns[order.lower].kind == "datetime":
        return True  # times share their unit, and those in one row belong to one story
    surprise = _surprise(lower[cases], upper[cases])
    return surprise >= choice + (
        _EVIDENCE_IF_APART if surprise < _APART * cases.sum() else _EVIDENCE
    )


def _surprise(lower: np.ndarray, upper: np.ndarray) -> float:
    """Minus the log of the chance that the pairs stay in order when one column is shuffled."""
    taken = np.arange(len(lower))
    choices = np.sort(lower).searchsorted(np.sort(upper), "right") - taken
    return float(np.log((len(lower) - taken) / choices).sum())


def fit_offsets(
    search: Search, orders: list[Order], free: Collection[Hashable]
) -> dict[Hashable, Gap]:
    """Join closely ordered `free` columns into trees, and restate each offset's column.

    The tightest offset comes first, and each tree grows from its fullest column.
    """
    numeric, raw, options = search.numeric, search.raw, []
    orders = [order for order in orders if order.lower in free and order.upper in free]
    for order in orders:
        for rule in (
            _offset(numeric[n], numeric[order.other(n)], order) for n in order.names[::-1]
        ):
            column = numeric[rule.target]
            values = raw[rule.target][~np.isin(raw[rule.target], rule.sentinels)]
            values, offsets = values[~np.isnan(values)], rule.offsets(raw, column.scale.grid)
            known = offsets >= 0
            if known.sum() < max(_SHARED_ROWS * len(values), 1):
                continue
            # An offset costs a number its own spikes and exact shape, so it must halve the spread.
            spiked = np.unique(values, return_counts=True)[1].max() >= _COMMON_SPIKE * len(values)
            limit = 1.0 if column.kind == "datetime" else 0.0 if spiked else 0.5
            tight = (spread := _spread(offsets[known])) < limit * _spread(values)
            if tight and search.populations[rule.target].count(known) >= MIN_SUBJECTS:
                options.append((spread, rule))
    options.sort(key=lambda option: option[0])
    placed: set[Hashable] = set()
    gaps, lows = {}, [order.lower for order in orders]
    for root in sorted(free, key=lambda name: (np.isnan(raw[name]).sum(), -lows.count(name))):
        placed.add(root)
        while ready := [
            rule
            for _, rule in options
            if rule.sources[0] in placed and rule.target not in placed
            if not search.reaches(rule.sources, rule.target)
        ]:
            rule = ready[0]
            offsets = rule.offsets(raw, grid := numeric[rule.target].scale.grid)
            holders = search.populations[rule.target][known := ~np.isnan(offsets)]
            search.restate(rule.target, offsets[known], holders, rule.sentinel_offsets(grid))
            placed.add(rule.target)
            search.needs[rule.target] |= set(rule.sources)
            gaps[rule.target] = rule
    return gaps


def _offset(target: NumericColumn, source: NumericColumn, order: Order) -> Gap:
    sentinels, points = target.scale.sentinels, target.marginal.points
    usual = target.scale.grid.nearest(points[~np.isin(points, sentinels)]).tolist()
    bounds = (usual[0], usual[-1]) if sentinels and usual else None
    sign, others = order.sign(target.name), source.scale.sentinels
    return Gap(target.name, (source.name,), sign, sentinels, others, bounds, order.slack)


def _spread(values: np.ndarray) -> float:
    return float(np.abs(values - np.median(values)).mean())
