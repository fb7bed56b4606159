"""Learn a column of numbers or times: its common values, range, precision and histogram."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from qtabq.privacy.budget import PrivacyBudget
from qtabq.privacy.histograms import (
    OCTAVES,
    SURE,
    Histogram,
    Levels,
    Sketch,
    merge_neighbours,
    occupied,
    without_excess,
)
from qtabq.privacy.questions import Reading, WhatNumber, WhichBin, WhichStep
from qtabq.table.columns.scales import Grid, TimeStyle
from qtabq.table.layouts.codes import uniform_starts
from qtabq.table.specs import Numeric

# Parts of the column's allowance. With its kind they mostly come to far less than 1.
_SPIKES_PART, _OCTAVES_PART, _PRECISION_PART, _COUNT_PART = 0.1, 0.2, 0.1, 0.2
_ZOOM_PARTS = (0.12, 0.06, 0.06, 0.06)
_NUMBER_GRIDS = tuple(Grid(10.0**power, max(-power, 0)) for power in range(6, -7, -1))
_TIME_GRIDS = (*map(Grid, (86_400.0, 3_600.0, 60.0, 1.0)), Grid(1e-3, 3), Grid(1e-6, 6))
# In standard deviations: for a cell next to the known ones, and for an end that showed before.
_LIKELY, _KEEP_END = 2.5, 1.5
_MARGIN = 0.5  # of the way from the median to that end
_MOST_SPIKES = 100  # rarer ones are kept well enough by the histogram
_PIECES = 32  # of a cell in one zoom; four zooms find an hour among the years of an octave
_TAIL_CUTS = (1 / 16, 1 / 4)  # of an outermost cell, whose rows often lie close to its inner end
_HEAVY = 0.25  # a cell with this share of the rows hides the column's shape
_HEAVY_END = 0.02  # an outermost cell blurs the range with so much less, if the noise is small
_MOST_OF_THE_RANGE = 0.75  # an octave of a long tail is only half of it
_FOUND_AGAIN = 0.8  # a zoom that shows less of the rows has spread them too thinly, and is dropped
_ROWS_PER_PIECE, _ROWS_PER_CELL = 3, 8  # in standard deviations: to be seen, and to be measured
_MOST_CELLS = 256  # as many as a grown circuit has bins
_MOST_LEVELS, _MOST_DECLARED_LEVELS = 16, 32
# Rows past the common values are a tail, unless they are so many standard deviations that cells can
# show their shape. Its histogram is bought with noise of that share of them, if one allowance does.
_THICK = 20
_TAIL_SPREADS = (0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4)  # in powers of two
_PLACED = 4  # standard deviations, for the best of about ten distinct places
_TAIL_END = 0.01  # the share at either end of a tail that is cut off, as nothing was seen of it


@dataclass(frozen=True)
class Tail:
    """Numbers past `end`, on the side of `sign`, too thinly spread for a histogram.

    The binary logarithm of their distance is normal. Its `middle` is NaN if the noise hides it.
    """

    end: float
    sign: int
    middle: float
    spread: float = 0.0

    def quantiles(self, along: np.ndarray, reading: Reading) -> np.ndarray:
        powers = self.middle + self.spread * ndtri(_TAIL_END + (1 - 2 * _TAIL_END) * along)
        grid, (least, most) = reading.grid, _limits(reading)
        numbers = self.end + self.sign * np.maximum(2**powers, grid.step)
        return grid.nearest(numbers).clip(grid.up(least), grid.down(most))


@dataclass(frozen=True, eq=False)
class NumberColumn:
    """Answer i of the histogram reaches from `edges[i]` up to the next.

    Then come missing, and the words. An outermost answer may stand for one of the `tails` instead.
    """

    levels: Levels
    reading: Reading
    edges: np.ndarray
    tails: Mapping[int, Tail]

    @property
    def missing_share(self) -> float:
        weights = self.levels.histogram.weights
        return float(weights[len(self.edges) - 1 :].sum() / weights.sum())

    @property
    def has_a_hidden_tail(self) -> bool:
        return any(np.isnan(tail.middle) for tail in self.tails.values())

    @property
    def median(self) -> float:
        sketch = Sketch(self.edges, self.levels.histogram.weights[: len(self.edges) - 1])
        return float(sketch.quantiles(2, self.reading.grid)[0])

    def draw(self, levels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return numbers, and for each the place of the word in its stead, or less than 0."""
        answers, grid = self.levels.answers(levels, rng), self.reading.grid
        cells = answers.clip(max=len(self.edges) - 2)
        low, high = self.edges[cells], self.edges[cells + 1]
        along = even = rng.random(len(low))
        # The rows of a thin outermost cell are a tail, which lies mostly at its inner end.
        weights = self.levels.histogram.weights[: len(self.edges) - 1]
        filled = np.flatnonzero(weights)
        density = weights[filled] / np.diff(self.edges)[filled].clip(1e-100)
        if len(filled) > 1 and density[0] < density[1] / 2:
            along = np.where(cells == filled[0], 1 - along**2, along)
        if len(filled) > 1 and density[-1] < density[-2] / 2:
            along = np.where(cells == filled[-1], along**2, along)
        numbers = grid.down(low + along * (high - low)).clip(low, grid.before(high))
        for cell, tail in self.tails.items():
            numbers[cells == cell] = tail.quantiles(even[cells == cell], self.reading)
        return np.where(answers == cells, numbers, np.nan), answers - len(self.edges)


def common_numbers(budget: PrivacyBudget, reading: Reading, *, as_spelt: bool) -> dict[str, int]:
    """Return the numbers that many subjects share, as text, with their counts."""
    rho = budget.rho(_SPIKES_PART)
    if budget.curator.accountant.threshold(rho) >= budget.subjects / 2:
        return {}
    question = WhatNumber(reading, as_spelt)
    found = budget.curator.common(question, rho, ("common values", (reading.name,)))
    commonest = sorted(found, key=found.__getitem__)[-_MOST_SPIKES:]
    return {key.removesuffix(".0").strip('" '): found[key] for key in commonest}


def learn_numbers(
    budget: PrivacyBudget,
    reading: Reading,
    spec: Numeric,
    common: Iterable[str],
    words: Sequence[str],
) -> NumberColumn | None:
    """Return None if there are no bounds, and too few numbers to show where they lie."""
    bounds = None if reading.lower else spec.bounds
    if (sketch := _by_octaves(budget, reading, bounds, np.array(list(common), float))) is None:
        return None
    reading = replace(reading, grid=_precision(budget, reading, sketch, spec.bounds))
    grid = reading.grid
    coarse = sketch = _without_thin_tails(
        sketch.on(grid), grid, budget.noise(budget.rho(_COUNT_PART))
    )
    for zoom, part in enumerate(_ZOOM_PARTS):
        wide, rho = ~sketch.is_point(grid) & (sketch.masses > 0), budget.rho(part)
        heavy = wide & _hides_shape(sketch, budget.noise(rho))
        if not (heavy if zoom else wide).any():
            break
        if (finer := _zoomed(budget, reading, sketch, heavy, rho)) is None:
            break
        sketch = finer

    rho = budget.rho(_COUNT_PART)
    cells = int(np.clip(sketch.masses.sum() / budget.noise(rho) / _ROWS_PER_CELL, 2, _MOST_CELLS))
    apart = np.concatenate([[True], sketch.is_point(grid) | (sketch.masses == 0), [True]])
    edges = np.concatenate([coarse.edges, sketch.quantiles(cells, grid)])
    edges = np.append(edges.clip(*sketch.edges[[0, -1]]), sketch.edges[apart[:-1] | apart[1:]])
    bins = None
    if bounds and spec.bits and 1 << spec.bits <= _MOST_CELLS:
        bins = uniform_starts(*bounds, 1 << spec.bits, grid).clip(max=grid.down(bounds[1]))
        edges = np.concatenate([edges, bins, [grid.after(grid.down(bounds[1]))]])
    else:
        edges = np.append(edges, _margins(sketch, reading))
    return _counted(budget, reading, sketch.cut(np.unique(edges)), bins, words, rho)


def _has_no_spread(sketch: Sketch, grid: Grid) -> bool:
    """Whether most rows have single values, which say nothing of how far the others reach."""
    return bool(sketch.masses[sketch.is_point(grid)].sum() > sketch.masses.sum() / 2)


def _without_thin_tails(sketch: Sketch, grid: Grid, noise: float) -> Sketch:
    """Forget what little was seen past the common values: it is a chance part of their tail."""
    if not _has_no_spread(sketch, grid):
        return sketch
    masses = sketch.masses.copy()
    first, last = np.flatnonzero(sketch.is_point(grid) & (masses > 0))[[0, -1]]
    for side in (masses[:first], masses[last + 1 :]):
        if side.sum() < _THICK / 2 * noise:
            side[:] = 0
    return Sketch(sketch.edges, masses).trimmed()


def _limits(reading: Reading) -> tuple[float, float]:
    return (0, np.inf) if reading.lower else reading.bounds


def _hides_shape(sketch: Sketch, noise: float) -> np.ndarray:
    """Mark the cells with many rows, and the outermost or very wide ones that blur the range."""
    limits = np.full(len(sketch.masses), _HEAVY * sketch.masses.sum())
    limits[[0, -1]] = min(limits[0], max(limits[0] * _HEAVY_END, _PIECES * noise))
    limits[np.diff(sketch.edges) > _MOST_OF_THE_RANGE * np.ptp(sketch.edges)] = 0
    return sketch.masses > limits


def _margins(sketch: Sketch, reading: Reading) -> list[float]:
    """Return the outer edges of a cell past either end, for the rows that were not found."""
    grid, (low, high) = reading.grid, sketch.edges[[0, -1]]
    reaches = np.abs([low, grid.before(high)] - sketch.quantiles(2, grid))
    first, last = np.array([low, high]) + [-1, 1] * np.maximum(grid.step, _MARGIN * reaches)
    first, last = min(first, grid.before(low)), max(last, grid.after(high))
    least, most = _limits(reading)
    least = max(least, 0) if low > 0 else least  # too few rows were seen to make up a sign
    below, above = grid.up(max(first, least)), grid.down(min(last, most + grid.step))
    return [min(below, low), max(above, high)]


def _histogram(
    budget: PrivacyBudget, reading: Reading, edges: np.ndarray, rho: float, purpose: str
) -> tuple[np.ndarray, float]:
    question = WhichBin(reading, edges[:-1])
    counts, noise = budget.curator.counts((question,), rho, (purpose, (reading.name,)))
    return counts[:-1], noise


def _by_octaves(
    budget: PrivacyBudget, reading: Reading, bounds: tuple[float, float] | None, spikes: np.ndarray
) -> Sketch | None:
    """Find the powers of two between which the numbers lie, beside the common `spikes`."""
    edges = np.concatenate([OCTAVES, spikes, np.nextafter(spikes, np.inf)])
    if bounds:
        ends = np.array([bounds[0], np.nextafter(bounds[1], np.inf)])
        edges = np.append(edges.clip(*ends), ends)
    edges = np.unique(edges)
    counts, noise = _histogram(budget, reading, edges, budget.rho(_OCTAVES_PART), "ranges")
    known, is_flag = np.isin(edges[:-1], spikes), np.isin(edges[:-1], (0, 1))
    if (counts[is_flag] > SURE * noise).any():  # then the other value of a flag is likely too
        known |= is_flag & (counts > _LIKELY * noise)
    # Zero's neighbours are the least likely cells of all, and must not be taken along with it.
    is_tiny = (np.abs(edges[:-1] + edges[1:]) < 1e-9) & (edges[:-1] != 0)
    counts[is_tiny & (counts < SURE * noise)] = 0
    if (masses := occupied(counts, noise, known)).any():
        return Sketch(edges, masses).trimmed()
    return Sketch(edges[[0, -1]], np.array([budget.total])) if bounds else None


def _precision(
    budget: PrivacyBudget, reading: Reading, sketch: Sketch, bounds: tuple[float, float] | None
) -> Grid:
    """Return the coarsest grid that nearly all numbers lie on, or else one that suits the range."""
    is_time = isinstance(reading.style, TimeStyle)
    grids = _TIME_GRIDS if is_time else _NUMBER_GRIDS
    question = WhichStep(replace(reading, grid=Grid(), lower=()), [grid.step for grid in grids])
    rho = budget.rho_for_a_vote(_PRECISION_PART)
    counts, noise = budget.curator.counts((question,), rho, ("precision", (reading.name,)))
    choices = (*grids, grids[-1] if is_time else Grid())
    needed = [g for g, count in zip(choices, counts, strict=False) if count > SURE * noise]
    if needed and (not bounds or needed[-1].up(bounds[0]) <= bounds[1]):
        return needed[-1]
    if reading.grid.step:  # it follows from the dtype or the style
        return reading.grid
    if (values := sketch.values()) is not None:
        return Grid.of_seconds(values) if is_time else Grid.of_numbers(values)
    step = min(np.ptp(sketch.edges) / 10, np.inf if is_time else 1)
    return next((grid for grid in choices if grid.step <= step), choices[-1])


def _zoomed(
    budget: PrivacyBudget, reading: Reading, sketch: Sketch, heavy: np.ndarray, rho: float
) -> Sketch | None:
    """Cut the cells into pieces and count again, or return None if the pieces show too little."""
    grid, edges = reading.grid, sketch.edges
    rows = max(_ROWS_PER_PIECE * budget.noise(rho), sketch.masses.sum() / _MOST_CELLS)
    pieces = (sketch.masses / rows).astype(int).clip(1, _PIECES)
    # No cut lies further out than the inner cells are wide: years need not begin at 1024.
    reach = max(edges[-2] - edges[1], 0) / _TAIL_CUTS[-1] or np.inf
    widths = (edges[[0, -1]] - edges[[1, -2]]).clip(-reach, reach)
    tails = edges[[1, -2]] + np.outer(_TAIL_CUTS, widths)
    cuts = sketch.split(np.where(heavy, _PIECES, pieces), grid)
    finer = sketch.cut(np.union1d(cuts, grid.up(tails)))
    # Rows outside the range get cells of their own, or they would pass for a peak at its end.
    outer = np.concatenate([[-np.inf], finer.edges, [np.inf]])
    counts, noise = _histogram(budget, reading, outer, rho, "ranges")
    counts, spikes = counts[1:-1], edges[:-1][sketch.is_point(grid) & (sketch.masses > 0)]
    masses = occupied(counts, noise, np.isin(finer.edges[:-1], spikes))
    masses[finer.masses == 0] = 0
    if counts[masses > 0].sum() < _FOUND_AGAIN * sketch.masses.sum():
        return None
    return Sketch(finer.edges, masses).trimmed()


def _counted(
    budget: PrivacyBudget,
    reading: Reading,
    sketch: Sketch,
    bins: np.ndarray | None,
    words: Sequence[str],
    rho: float,
) -> NumberColumn:
    """Count the sketch's cells, and group them into levels, along the declared `bins` if any."""
    question, size = WhichBin(reading, sketch.edges[:-1], words), len(sketch.masses)
    counts, noise = budget.curator.counts((question,), rho, ("histograms", (reading.name,)))
    kept, tails = counts > SURE * noise, dict[int, Tail]()
    kept[size + 1 :] = True
    if bins is None:
        kept[:size], tails = _range(budget, reading, sketch, counts[:size], noise)
    else:
        kept[:size] = True
    weights = np.zeros(len(counts))
    weights[kept] = without_excess(counts[kept], budget.total + noise)
    weights[:size] = np.maximum(
        weights[:size], kept[:size] * sketch.masses / 10
    )  # noise empties none
    weights[size + 1 :] = np.maximum(weights[size + 1 :], noise / 10)
    if bins is None:
        most = int(np.clip(np.sqrt(budget.signal) / 2, 2, _MOST_LEVELS))
        groups = merge_neighbours(weights[:size], most, noise)
    else:
        in_bin = np.unique(bins).searchsorted(sketch.edges[:-1], "right") - 1
        groups = merge_neighbours(np.bincount(in_bin, weights[:size]), _MOST_DECLARED_LEVELS, noise)
        groups = groups[in_bin]
    ordered, own = int(groups[-1]) + 1, weights[size:] > 0
    commonest = np.bincount(groups, weights[:size]).argmax()
    groups = np.append(groups, np.where(own, ordered + own.cumsum() - 1, commonest))
    levels = Levels(reading.name, Histogram(question, counts, noise, weights), groups, ordered)
    return NumberColumn(levels, reading, sketch.edges, tails)


def _range(
    budget: PrivacyBudget, reading: Reading, sketch: Sketch, counts: np.ndarray, noise: float
) -> tuple[np.ndarray, dict[int, Tail]]:
    """Mark the cells that hold rows, and find where those in a margin lie, if it may be far."""
    seen, sure, tails = sketch.masses > 0, counts > SURE * noise, {}
    kept, likely = seen | sure, counts > np.where(seen, _KEEP_END, _LIKELY) * noise
    likely[0] &= kept[0] or sketch.edges[1] != 0  # a new sign must be sure
    for cell, sign in ((0, -1), (len(counts) - 1, 1)):
        if not seen[cell] and likely[cell] and (sure[cell] or _has_no_spread(sketch, reading.grid)):
            tail = _tail(
                budget, reading, sketch.edges[cell : cell + 2], sign, counts[cell], sure[cell]
            )
            likely[cell] = tail is None or sure[cell] or not np.isnan(tail.middle)
            if tail and likely[cell]:
                tails[cell] = tail
    kept[[0, -1]] |= likely[[0, -1]]
    # From either end, the range goes on only as far as rows show.
    if (shown := likely & kept).any():
        kept &= np.logical_or.accumulate(shown) & np.logical_or.accumulate(shown[::-1])[::-1]
    return kept, tails


def _tail(
    budget: PrivacyBudget, reading: Reading, margin: np.ndarray, sign: int, rows: float, sure: bool
) -> Tail | None:
    """Place the `rows` that were counted in a margin, or return None if most do lie in it."""
    grid = reading.grid
    end = float(grid.before(margin[0]) if sign > 0 else margin[1])
    room = min(abs(_limits(reading)[sign > 0] - end), OCTAVES[-1])
    distances = max(np.ptp(margin) + grid.step / 2, 1e-6) * 4.0 ** np.arange(64)
    if not len(distances := distances[distances < room]):
        return None
    starts = np.sort([-np.inf, margin[int(sign < 0)], *(end + sign * distances)])
    rho = min(budget.rho(1), (_THICK / rows) ** 2 / 2)
    counts, noise = _histogram(budget, reading, np.append(starts, np.inf), rho, "ranges")
    counts = counts[::sign][1:]  # outwards from the margin

    powers = np.log2(distances)
    middles = np.arange(powers[0] - 2, np.log2(room), 0.25)
    middle, spread = (x.reshape(-1, 1) for x in np.meshgrid(middles, _TAIL_SPREADS))
    shapes = np.diff(ndtr((powers - middle) / spread), prepend=0, append=1)
    best = np.square(counts - rows * shapes).sum(axis=1).argmin()
    shown = shapes[best] @ counts / np.linalg.norm(shapes[best]) > _PLACED * noise
    if not shown and not (sure and room < OCTAVES[-1]):  # between bounds, the best guess is safe
        return Tail(end, sign, np.nan)
    return None if counts[0] > rows / 2 else Tail(end, sign, middle[best, 0], spread[best, 0])
