"""Fit a `Marginal` that holds common values exactly, and all others only as means of groups.

A mean of five values gives away one that dwarfs the other four, so extremes are tamed first. In a
tail that falls off as a power, the logarithm of the i-th largest value exceeds the next one's by an
exponentially distributed spacing with mean `index / i` (Renyi's representation). The values further
in give the index (Hill's estimator), so a long tail is allowed wide spacings and a short one not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from qtabq.table.columns.marginals import Marginal
from qtabq.table.columns.scales import Grid
from qtabq.table.parsing import FEW_LABELS
from qtabq.table.thresholds import CROWD, MIN_SUBJECTS, MIN_SUBJECTS_FOR_A_NUMBER, Population

_WIDEST_SPACING = 3.0  # times its mean; one true spacing in twenty is wider
_SPACINGS = 20  # give the index to about a fifth, and still lie in the tail
_HEAVIEST_INDEX = 1.0  # a heavier tail has no mean; assumed where there is little to go by
_HEAVIER = 2  # times a neighbouring group's weight per entry; chance seldom sets them further apart

# These three bound the size of a saved model, and the time to fit it.
_MOST_GROUPS = 2_000
_MOST_SPIKES = 20_000
_MOST_CHASMS = 100
# A chasm is 6 times as wide as 5 neighbouring spacings together. Chance does that to one spacing
# in 7^5 = 17,000, and on both sides far more seldom.
_NEIGHBOURS = 5
_CHASM = 6
_SPARSE_CODES = 4  # whole numbers in their range for each that occurs; measurements leave few out


@dataclass(frozen=True)
class _Entries:
    """Ascending values, each once for every subject that has it, with the weight of its rows."""

    values: np.ndarray
    masses: np.ndarray
    subjects: np.ndarray | None

    @classmethod
    def of(cls, present: np.ndarray, population: Population) -> "_Entries":
        subjects, weights = population.subjects, population.weights
        if subjects is None and weights is None:
            return cls(np.sort(present), np.ones(len(present)), None)
        order = np.lexsort((present,) if subjects is None else (subjects, present))
        rows = cls(present, np.ones(len(present)) if weights is None else weights, subjects)[order]
        starts = np.flatnonzero(population.first_rows(present)[order])
        return replace(rows[starts], masses=np.add.reduceat(rows.masses, starts))

    def __getitem__(self, rows: slice | np.ndarray) -> "_Entries":
        subjects = None if self.subjects is None else self.subjects[rows]
        return _Entries(self.values[rows], self.masses[rows], subjects)

    def spikes(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values, and the weight of each."""
        starts = np.flatnonzero(np.diff(self.values, prepend=-np.inf))
        return self.values[starts], np.add.reduceat(self.masses, starts)

    @property
    def num_subjects(self) -> int:
        return len(self.values if self.subjects is None else pd.unique(self.subjects))


def fit_marginal(
    present: np.ndarray, grid: Grid, population: Population, sentinels: Sequence[float] = ()
) -> Marginal:
    """Fit the values in `present`, which must be enough subjects' to be kept at all.

    `sentinels` are kept as they are, and nothing is interpolated towards them.
    """
    special = np.isin(present, sentinels)
    if special.any() and population.count(~special) >= population.needed():
        spikes, codes = np.unique(np.where(special, present, np.inf), return_inverse=True)
        usual = fit_marginal(present[~special], grid, population[~special])
        return _with_spikes(usual, spikes[:-1], population.shares(codes)[:-1])
    entries = _Entries.of(present, population)
    starts = np.flatnonzero(np.diff(entries.values, prepend=-np.inf))
    holders = np.diff(starts, append=len(entries.values))
    needed = MIN_SUBJECTS if len(starts) <= FEW_LABELS else MIN_SUBJECTS_FOR_A_NUMBER
    needed = population.needed(max(needed, len(entries.values) // _MOST_SPIKES))
    kept = np.repeat(holders >= needed, holders)
    if _are_codes(entries.values[starts], holders, needed, grid):
        spikes, below, upto = _nearest_spikes(entries[kept], entries[~kept])
        return Marginal(spikes, below / upto[-1], upto / upto[-1])
    group_size = max(CROWD, int((~kept).sum()) // _MOST_GROUPS)
    stretches, before = [], 0
    for start, stop in pairwise(_cuts_at_chasms(entries, starts)):
        points, below, upto = _stretch(entries[start:stop], kept[start:stop], grid, group_size)
        stretches.append([points, before + below, before + upto])
        before += upto[-1]
    chasms = tuple((float(a[0][-1]), float(b[0][0])) for a, b in pairwise(stretches))
    points, below, upto = np.hstack(stretches)
    return Marginal(points, below / before, upto / before, chasms=chasms)


def _are_codes(distinct: np.ndarray, holders: np.ndarray, needed: int, grid: Grid) -> bool:
    """Whether numbers come from a list, so that none lies between them.

    Most are shared, though they are whole numbers of one length, not round, and far apart.
    """
    common = distinct[holders >= needed]
    if (
        grid.step != 1
        or len(common) < CROWD
        or 2 * holders[holders >= needed].sum() < holders.sum()
    ):
        return False
    one_length = 0 < distinct[-1] < 10 * distinct[0]
    # A measurement's tails are sparse too, so only the range of the shared values tells.
    among = (common[0] <= distinct) & (distinct <= common[-1])
    sparse = np.ptp(common) >= _SPARSE_CODES * among.sum()
    return bool(one_length and sparse and np.mean(common % 5 == 0) < 0.5)


def _nearest_spikes(common: _Entries, rest: _Entries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the common values, and the weight below and up to each once the rest joins them."""
    spikes, masses = common.spikes()
    nearest = (spikes[:-1] / 2 + spikes[1:] / 2).searchsorted(rest.values)
    masses = masses + np.bincount(nearest, rest.masses, len(spikes))
    return spikes, masses.cumsum() - masses, masses.cumsum()


def _with_spikes(usual: Marginal, spikes: np.ndarray, shares: np.ndarray) -> Marginal:
    """Add `spikes`, each with a chasm on both sides, and scale the rest down to make room."""
    rest = 1 - shares.sum()
    points = np.append(usual.points, spikes)
    order = points.argsort(kind="stable")
    added = np.append(np.zeros(len(usual.points)), shares)[order]
    at_spikes = np.interp(spikes, usual.points, usual.upto, left=0)
    below = rest * np.append(usual.below, at_spikes)[order] + added.cumsum() - added
    upto = rest * np.append(usual.upto, at_spikes)[order] + added.cumsum()
    chasms = tuple(
        ends
        for ends in pairwise(points[order].tolist())
        if ends in usual.chasms or ends[0] in spikes or ends[1] in spikes
    )
    return Marginal(points[order], below, upto, chasms=chasms)


def _cuts_at_chasms(entries: _Entries, starts: np.ndarray) -> list[int]:
    """Cut the entries where the step to the next value dwarfs the spacing on both its sides."""
    cuts = [0, len(entries.values)]
    if len(starts) <= FEW_LABELS:
        return cuts
    values = entries.values[starts]
    padded, count = np.pad(values, 2 * _NEIGHBOURS, "edge"), len(values) - 1
    spreads = padded[_NEIGHBOURS:] - padded[:-_NEIGHBOURS]
    # Each side has two spreads, and the narrower counts: the other may hold a stray value.
    far_left, left, right, far_right = (
        spreads[start : start + count] for start in _NEIGHBOURS * np.arange(4) + [0, 0, 1, 1]
    )
    steps = np.diff(values)
    usual = np.maximum(np.minimum(far_left, left), np.minimum(right, far_right))
    wide = np.flatnonzero(steps > _CHASM * usual)
    for cut in starts[wide[np.argsort(-steps[wide], kind="stable")[:_MOST_CHASMS]] + 1].tolist():
        place = int(np.searchsorted(cuts, cut))
        sides = entries[cuts[place - 1] : cut], entries[cut : cuts[place]]
        if min(side.num_subjects for side in sides) >= MIN_SUBJECTS_FOR_A_NUMBER:
            cuts.insert(place, cut)
    return cuts


def _stretch(
    entries: _Entries, kept: np.ndarray, grid: Grid, group_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return points, and the weight below and up to each, for values with no chasm among them."""
    entries, kept = _onto_neighbours(entries, kept, group_size)
    common, rest = entries[kept], entries[~kept]
    if rest.num_subjects < MIN_SUBJECTS:
        return _nearest_spikes(common, rest)
    spikes, masses = common.spikes()
    tamed = tame_extremes(entries.values, entries.subjects, grid.step)
    rest = replace(rest, values=tamed[~kept])
    edges = _group_edges(rest, group_size)
    # Rounding must not carry an outer mean back to a rare minimum or maximum.
    low = entries.values[0] if kept[0] else grid.after(entries.values[0])
    high = entries.values[-1] if kept[-1] else grid.before(entries.values[-1])
    means = np.maximum.accumulate(_group_means(rest, edges).clip(min(low, high), high))
    held, between = _spread_between_groups(rest, edges)
    spikes, masses = np.append(spikes, means), np.append(masses, held)
    points = np.unique(spikes)
    jumps = np.bincount(points.searchsorted(spikes), masses, len(points))
    upto = jumps.cumsum() + np.interp(points, means, np.append(0, between.cumsum()))
    return points, np.append(0, (upto - jumps)[1:]), upto


def _spread_between_groups(entries: _Entries, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight that stays at each group's mean, and that between each mean and the next.

    A group spreads half its weight to either side. That moves the column's mean unless the
    neighbour spreads about as much back, so far heavier entries keep their excess.
    """
    halves, sizes = np.add.reduceat(entries.masses, edges[:-1]) / 2, np.diff(edges)
    most = _HEAVIER * halves / sizes
    up = np.minimum(halves, sizes * np.append(most[1:], 0))
    down = np.minimum(halves, sizes * np.append(0, most[:-1]))
    return 2 * halves - up - down, up[:-1] + down[1:]


def _onto_neighbours(
    entries: _Entries, kept: np.ndarray, group_size: int
) -> tuple[_Entries, np.ndarray]:
    """Among many spikes, move a value with a spike's weight but few subjects to the nearest one.

    Too few others lie beside it to fill a group, whose mean would carry that weight far away.
    """
    if entries.subjects is None or not kept.any():
        return entries, kept
    spikes, masses = entries[kept].spikes()
    if len(spikes) <= FEW_LABELS:
        return entries, kept
    gaps = spikes.searchsorted(entries.values)
    inner = ~kept & (gaps > 0) & (gaps < len(spikes))
    counts = np.bincount(gaps[inner], minlength=len(spikes) + 1)
    is_heavy = np.isin(gaps, gaps[inner & (entries.masses >= np.median(masses) / 2)])
    moved = inner & is_heavy & (counts[gaps] < group_size)
    nearest = spikes[(spikes[:-1] / 2 + spikes[1:] / 2).searchsorted(entries.values)]
    return replace(entries, values=np.where(moved, nearest, entries.values)), kept | moved


def _group_means(entries: _Entries, edges: np.ndarray) -> np.ndarray:
    """Weigh the entries by their rows, but give no subject over a third of a mean."""
    groups = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    votes = entries.masses
    if entries.subjects is not None or np.ptp(votes) > 0:
        who = np.arange(len(groups)) if entries.subjects is None else entries.subjects
        members = pd.factorize(who * len(edges) + groups)[0]
        own = np.bincount(members, votes)[members]
        leaders = np.unique(members, return_index=True)[1]
        votes = votes * np.minimum(_caps(own[leaders], groups[leaders])[groups] / own, 1)
    return np.bincount(groups, votes * entries.values) / np.bincount(groups, votes)


def _caps(masses: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each group, the cap on its members' masses that is a third of their capped sum."""
    masses = masses[np.lexsort((masses, groups))]
    ends, caps = np.bincount(groups).cumsum(), np.full(groups[-1] + 1, np.inf)
    for heaviest in range(MIN_SUBJECTS):
        caps = np.minimum(caps, np.bincount(groups, masses) / (MIN_SUBJECTS - heaviest))
        masses[ends - 1 - heaviest] = 0
    return caps


def _group_edges(entries: _Entries, size: int) -> np.ndarray:
    """Split the entries into groups that are small in the tails, where values lie far apart."""
    count = len(entries.values)
    outer = min(MIN_SUBJECTS_FOR_A_NUMBER, entries.num_subjects // 2)
    if outer < MIN_SUBJECTS:
        return np.array([0, count])
    tail = [0, outer]
    while (step := max(CROWD, tail[-1] // 2)) < size:
        tail.append(tail[-1] + step)
    inner = count - 2 * tail[-1]
    if inner < MIN_SUBJECTS_FOR_A_NUMBER:
        edges = np.array([0, count // 2, count])
    else:
        middle = np.linspace(tail[-1], count - tail[-1], max(1, inner // size) + 1).round()
        edges = np.unique([*tail, *middle, *(count - np.array(tail))]).astype(int)
    return edges if entries.subjects is None else _widened(edges, entries.subjects, outer)


def _widened(edges: np.ndarray, subjects: np.ndarray, least: int) -> np.ndarray:
    """Drop edges until every group has `least` subjects."""
    kept, members = [0], set()
    for start, stop in pairwise(edges):
        members.update(subjects[start:stop].tolist())
        if len(members) >= least:
            kept.append(stop)
            members.clear()
    return np.array([*kept[:-1], len(subjects)])


def tame_extremes(values: np.ndarray, subjects: np.ndarray | None, step: float) -> np.ndarray:
    """Return ascending `values`, with the implausible ones at both ends moved to a typical place.

    Where such a value lands depends on the other subjects alone. `step` is the values' precision.
    """
    values = -_tame_top(-values[::-1], None if subjects is None else subjects[::-1], step)[::-1]
    return _tame_top(values, subjects, step)


def _tame_top(values: np.ndarray, subjects: np.ndarray | None, step: float) -> np.ndarray:
    tops = values[::-1]
    if subjects is not None:
        tops = tops[~pd.Series(subjects[::-1]).duplicated().to_numpy()]
    # Distances count from the median, or from the far end if that leaves too few.
    centre = tops[min(max(len(tops) // 2, _SPACINGS), len(tops) - 1)]
    distances = tops[tops > centre] - centre
    trusted = min(MIN_SUBJECTS_FOR_A_NUMBER - 1, (len(tops) - 1) // 2, len(distances) - 1)
    if len(distances) < min(MIN_SUBJECTS, len(tops) - 1):
        return np.minimum(values, centre + step)
    inner = np.log(distances[trusted : min(trusted + _SPACINGS, len(distances) // 2) + 1])
    spacings = -np.diff(inner) * (trusted + np.arange(1, len(inner)))
    index = min(np.mean([*spacings, _HEAVIEST_INDEX]), _HEAVIEST_INDEX)
    tamed, below = values.copy(), distances[trusted]
    for rank in range(trusted, 0, -1):
        own = distances[rank - 1]
        if own > below * np.exp(_WIDEST_SPACING * index / rank) + step:
            own = below * np.exp(index / rank)
        further = values > tops[rank]
        tamed[further] = np.minimum(values[further], centre + own)
        below = own
    return tamed
