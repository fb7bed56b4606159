"""Giving each row its nearest centre, whatever the overlaps come from."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import config
from scipy.spatial.distance import cdist

from qtabq.clustering.encodings.built_in import (
    FULL_OVERLAP,
    Encoding,
    OverlapSource,
    squared_distances,
    vectorised,
)
from qtabq.clustering.encodings.feature_maps import FeatureMap
from qtabq.clustering.features.space import MinMaxScaling
from qtabq.engines.intrinsics import SINGLE_WIDTH, load, spread, store, where_greater
from qtabq.threads import map_chunks, thread_map

_BLOCK = SINGLE_WIDTH
_GROUP = 4  # qubits whose centre's sines are multiplied in as one factor
_ONE = np.uint64(1)  # unsigned indices spare numba its test for negative ones
_LEAST_SINE = 1e-8  # below rounding, yet a group's cotangents multiply without overflow
_ROWS_PER_CHUNK = 128 * _BLOCK
_MAX_HALVINGS = 50  # of the product of cosines, before single precision underflows
_ERROR_PER_COLUMN = 5e-7  # four roundings of 2^-24, in each of two overlaps


_PAIRS_PER_CHUNK = 1 << 20  # overlaps held at once
_TERMS_PER_THREAD = 3_000_000  # rows x features x centres: enough to repay waking a thread


class _PackedRows:
    """Rows in [0, 1], in blocks of lines: a product of cosines, tangents, amplitudes, features."""

    def __init__(
        self, encoding: Encoding, rows: np.ndarray, middles: np.ndarray, weighted: bool
    ) -> None:
        self._encoding, self._middles = encoding, middles
        tangents = -(-len(encoding.angle) // _GROUP) * _GROUP
        self._sizes = tangents, len(encoding.amplitude), rows.shape[1] * weighted
        self._blocks = _aligned_zeros((-(-len(rows) // _BLOCK), 1 + sum(self._sizes), _BLOCK))

        def pack(part: slice) -> None:
            lines = self._lines(rows[part])
            blocks = lines.reshape(len(lines), -1, _BLOCK).swapaxes(0, 1)
            self._blocks[part.start // _BLOCK :][: len(blocks)] = blocks

        map_chunks(pack, len(rows), _ROWS_PER_CHUNK)

    @classmethod
    def of(cls, encoding: Encoding, rows: np.ndarray, *, weighted: bool) -> "_PackedRows | None":
        """Return None unless every tangent is at most 1, and no product underflows."""
        if encoding.bandwidth > 1:
            return None
        extremes = MinMaxScaling.of(rows)
        low, high = encoding.turns(np.array([extremes.low, extremes.high]))
        if -np.log2(np.cos(np.pi / 4 * (high - low))).sum() > _MAX_HALVINGS:
            return None
        return cls(encoding, rows, (low + high) / 2, weighted)

    def search(self, centres: np.ndarray) -> Callable[[int, np.ndarray, np.ndarray], None]:
        """Return a function that fills labels and costs from a multiple of `_BLOCK` rows on.

        A label is -1 where the two nearest centres are within the rounding error.
        """
        tangents, encoding = self._sizes[0], self._encoding
        halves = self._half_angles(encoding.turns(centres, centres=True))
        sines, cosines = np.ones((2, len(centres), tangents))
        sines[:, : halves.shape[1]] = np.sin(
            np.where(abs(halves) < _LEAST_SINE, _LEAST_SINE, halves)
        )
        cosines[:, : halves.shape[1]] = np.cos(halves)
        targets = np.hstack([cosines / sines, self._other_lines(centres).T], dtype=np.float32)
        factors = sines.reshape(len(centres), -1, _GROUP).prod(axis=2).astype(np.float32)
        farthest = np.square(np.maximum(centres, 1 - centres)).sum(axis=1).max()
        scale = max(1, 2 * farthest) if self._sizes[2] else 1
        margin = np.float32(_ERROR_PER_COLUMN * (centres.shape[1] + 2) * scale)

        def fill(start: int, labels: np.ndarray, costs: np.ndarray) -> None:
            blocks = self._blocks[start // _BLOCK :]
            _search(blocks, targets, factors, self._sizes, margin, labels, costs)

        return fill

    def _lines(self, rows: np.ndarray) -> np.ndarray:
        """Return the lines of some rows, padded to whole blocks."""
        tangents = self._sizes[0]
        padded = np.zeros((1 + sum(self._sizes), -(-len(rows) // _BLOCK) * _BLOCK), np.float32)
        lines = padded[:, : len(rows)]
        halves = self._half_angles(self._encoding.turns(rows)).T.astype(np.float32, order="C")
        cosines = np.cos(halves)
        lines[0], lines[1 : 1 + len(halves)] = cosines.prod(axis=0), np.sin(halves) / cosines
        lines[1 + tangents :] = self._other_lines(rows)
        return padded

    def _half_angles(self, turns: np.ndarray) -> np.ndarray:
        """Measured from the middle of their range, where tangents are smallest."""
        return np.pi / 2 * (turns - self._middles)

    def _other_lines(self, rows: np.ndarray) -> np.ndarray:
        _, amplitudes, features = self._sizes
        lines = np.zeros((amplitudes + features, len(rows)), np.float32)
        if amplitudes:
            lines[:amplitudes] = self._encoding.amplitudes(rows).T[:amplitudes]
        if features:
            lines[amplitudes:] = rows.T
        return lines


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Return an array that starts on a cache line; loads that straddle two take longer."""
    size = math.prod(shape)
    room = np.zeros(size + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size].reshape(shape)


@vectorised
def _search(
    blocks: np.ndarray,
    targets: np.ndarray,
    factors: np.ndarray,
    sizes: tuple[int, ...],
    margin: np.float32,
    labels: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Find each row's best and second best merit: overlap, or (overlap - 1) times Euclidean^2."""
    tangents, amplitudes, features = sizes
    zero, one, lowest = spread(np.float32(0)), spread(np.float32(1)), spread(np.float32(-np.inf))
    found = np.empty(2 * _BLOCK, np.float32)
    for start in range(0, len(labels), _BLOCK):
        first = start * blocks.shape[1]
        best, second, label = lowest, lowest, zero
        for centre in range(np.uint64(len(targets))):
            merit, at, t = load(blocks, first), first + _BLOCK, np.uint64(0)
            for group in range(np.uint64(tangents // _GROUP)):
                product = spread(factors[centre, group])
                for _ in range(_GROUP):
                    product = product * (load(blocks, at) + spread(targets[centre, t]))
                    at, t = at + _BLOCK, t + _ONE
                merit = merit * product
            if amplitudes:
                total = zero
                for _ in range(amplitudes):
                    total = total + load(blocks, at) * spread(targets[centre, t])
                    at, t = at + _BLOCK, t + _ONE
                merit = merit * total
            if features:
                total = zero
                for _ in range(features):
                    difference = load(blocks, at) - spread(targets[centre, t])
                    total = total + difference * difference
                    at, t = at + _BLOCK, t + _ONE
                merit = (merit - one) * total
            label = where_greater(merit, best, spread(np.float32(centre)), label)
            loser = where_greater(merit, best, best, merit)
            second = where_greater(loser, second, loser, second)
            best = where_greater(merit, best, merit, best)
        store(found, 0, where_greater(best - second, spread(margin), label, zero - one))
        store(
            found,
            _BLOCK,
            best * spread(np.float32(-8)) if features else (one - best) + (one - best),
        )
        for i in range(min(_BLOCK, len(labels) - start)):
            labels[np.uint64(start + i)], costs[np.uint64(start + i)] = found[i], found[_BLOCK + i]


@dataclass(frozen=True)
class Assignment:
    """Rows assigned to `centres`.

    `costs` are squared distances. `sums` holds each cluster's weighted column sums, then its
    total weight. `in_doubt` marks rows that shots could not place with confidence.
    """

    centres: np.ndarray
    labels: np.ndarray
    costs: np.ndarray
    sums: np.ndarray
    inertia: float
    in_doubt: np.ndarray | None = None

    @property
    def empty(self) -> np.ndarray:
        return self.sums[:, -1] == 0


class Assigner:
    """Assigns `rows` to centres, over and over. Ties go to the centre nearer in Euclidean distance.

    Where the encoding allows, overlaps are computed in single precision, and again in double only
    for the rows whose two nearest centres that cannot tell apart. So labels are exact, but costs
    serve only to rank rows and iterations. Results share their arrays until `finish` is called.
    """

    def __init__(
        self, rows: np.ndarray, weights: np.ndarray, distance: str, source: OverlapSource | None
    ) -> None:
        self._rows, self._weights, self._distance, self._source = rows, weights, distance, source
        self._labels, self._new = np.full((2, len(rows)), -1, np.int32)
        self._costs = np.empty(len(rows))
        self._sums: np.ndarray = np.zeros(1)
        self._ceiling = 2.0 ** np.ceil(np.log2(weights.sum()))
        self._packed: _PackedRows | None = None
        self._against: Callable[[np.ndarray], np.ndarray] | None = None
        if isinstance(source, Encoding):
            self._packed = _PackedRows.of(source, rows, weighted=distance == "weighted")
        elif isinstance(source, FeatureMap):
            self._against = source.against(rows)

    def __call__(self, centres: np.ndarray, overlaps: np.ndarray | None = None) -> Assignment:
        """Assign every row, by the source's overlaps or by measured `overlaps` (centres, rows)."""
        if overlaps is None and self._against:
            overlaps = self._against(centres)
        if self._packed:
            changes = self._search(self._packed, centres)
            unsure = np.flatnonzero(self._new < 0)
        else:
            changes, unsure = [], np.arange(len(self._rows))
        step = max(1, _PAIRS_PER_CHUNK // len(centres))
        for some in (unsure[start : start + step] for start in range(0, len(unsure), step)):
            given = None if overlaps is None else overlaps[:, some]
            self._new[some], self._costs[some] = self._nearest(self._rows[some], centres, given)
            changes.append(self._move(some, len(centres)))
        self._sums = sum(changes, self._sums)
        return Assignment(
            centres, self._labels, self._costs, self._sums, self._inertia(self._costs)
        )

    def finish(self, latest: Assignment) -> Assignment:
        """Return the latest assignment with arrays of its own, and costs in double precision."""
        labels, costs = latest.labels.astype(np.int64), latest.costs.copy()

        def recompute(cluster: int) -> None:
            members, centre = np.flatnonzero(latest.labels == cluster), latest.centres[[cluster]]
            rows = self._rows.take(members, axis=0)
            overlaps = self._overlaps(rows, centre)
            costs[members] = squared_distances(self._distance, overlaps, rows, centre)[0]

        if self._packed:
            each = thread_map if self._rows.size > _TERMS_PER_THREAD // 3 else map
            list(each(recompute, range(len(latest.centres))))
        return replace(latest, labels=labels, costs=costs, inertia=self._inertia(costs))

    def _search(self, packed: _PackedRows, centres: np.ndarray) -> list[np.ndarray]:
        """Label the rows that single precision can, and return the changes to the sums."""
        search, count = packed.search(centres), len(self._rows)

        def assign(part: slice) -> np.ndarray:
            search(part.start, self._new[part], self._costs[part])
            return self._move(part, len(centres))

        terms = self._rows.size * len(centres)
        threads = min(config.NUMBA_NUM_THREADS, max(1, terms // _TERMS_PER_THREAD))
        size = -(-count // (_BLOCK * threads)) * _BLOCK
        first, *others = (slice(start, start + size) for start in range(0, count, size))
        waiting = [self._pool.submit(assign, part) for part in others]
        return [assign(first), *(future.result() for future in waiting)]

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        """Kept between calls, since starting threads takes as long as a short iteration."""
        return ThreadPoolExecutor(config.NUMBA_NUM_THREADS - 1)

    def _move(self, part: slice | np.ndarray, clusters: int) -> np.ndarray:
        change, labels = np.zeros((clusters, self._rows.shape[1] + 1)), self._labels[part]
        rows, weights = self._rows[part], self._weights[part]
        _move_rows(rows, weights, labels, self._new[part], self._ceiling, change)
        if not isinstance(part, slice):
            self._labels[part] = labels
        return change

    def _inertia(self, costs: np.ndarray) -> float:
        return float(np.einsum("i,i->", costs, self._weights))

    def _overlaps(self, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        assert self._source is not None
        return self._source.overlaps(rows, centres)

    def _nearest(
        self, rows: np.ndarray, centres: np.ndarray, overlaps: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        overlaps = self._overlaps(rows, centres) if overlaps is None else overlaps
        costs = squared_distances(self._distance, overlaps, rows, centres)
        # The overlap still orders centres where 1 - overlap would round to 1.
        keys = costs if self._distance == "weighted" else -np.minimum(overlaps, FULL_OVERLAP)
        best = keys == keys.min(axis=0)
        labels, tied = best.argmax(axis=0), np.flatnonzero(best.sum(axis=0) > 1)
        euclidean = cdist(centres, rows[tied], "sqeuclidean")
        labels[tied] = np.where(best[:, tied], euclidean, np.inf).argmin(axis=0)
        return labels, costs[labels, np.arange(len(rows))]


def assign_once(
    rows: np.ndarray, weights: np.ndarray, distance: str, source: OverlapSource, centres: np.ndarray
) -> Assignment:
    """Return the finished assignment of `rows` to one set of centres."""
    assigner = Assigner(rows, weights, distance, source)
    return assigner.finish(assigner(centres))


@vectorised
def _move_rows(
    rows: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    new: np.ndarray,
    ceiling: float,
    sums: np.ndarray,
) -> None:
    """Set `labels` to `new` unless that is -1, and move the rows that change between `sums`.

    Terms are rounded to the last bit of `ceiling`, which no sum exceeds. Sums are then exact, so
    the same labels always give the same centres, however they were reached.
    """
    width, changed, count = np.uint64(rows.shape[1]), np.empty(len(rows), np.uint32), 0
    # Listed first, without a branch, so that the processor can fetch several rows at once.
    for i in range(len(rows)):
        changed[np.uint64(count)] = i
        count += (labels[i] != new[i]) & (new[i] >= 0)
    for i in changed[:count]:
        weight, before, labels[i] = weights[i], labels[i], new[i]
        for cluster, sign in (
            (np.uint64(new[i]), 1.0),
            (np.uint64(max(before, 0)), -1.0 * (before >= 0)),
        ):
            for j in range(width):
                sums[cluster, j] += sign * (weight * rows[i, j] + ceiling - ceiling)
            sums[cluster, width] += sign * (weight + ceiling - ceiling)
