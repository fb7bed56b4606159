"""Giving each row its nearest centre, whatever the overlaps come from."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import config
from scipy.spatial.distance import cdist

from qtabq.clustering.distances import FULL_OVERLAP, squared_distances
from qtabq.clustering.encodings import Encoding, OverlapSource
from qtabq.clustering.feature_maps import FeatureMap
from qtabq.clustering.loops import vectorised
from qtabq.clustering.single_precision import BLOCK, PackedRows
from qtabq.threads import thread_map

_PAIRS_PER_CHUNK = 1 << 20  # overlaps held at once
_TERMS_PER_THREAD = 3_000_000  # rows x features x centres: enough to repay waking a thread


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
        self._packed: PackedRows | None = None
        self._against: Callable[[np.ndarray], np.ndarray] | None = None
        if isinstance(source, Encoding):
            self._packed = PackedRows.of(source, rows, weighted=distance == "weighted")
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

    def _search(self, packed: PackedRows, centres: np.ndarray) -> list[np.ndarray]:
        """Label the rows that single precision can, and return the changes to the sums."""
        search, count = packed.search(centres), len(self._rows)

        def assign(part: slice) -> np.ndarray:
            search(part.start, self._new[part], self._costs[part])
            return self._move(part, len(centres))

        terms = self._rows.size * len(centres)
        threads = min(config.NUMBA_NUM_THREADS, max(1, terms // _TERMS_PER_THREAD))
        size = -(-count // (BLOCK * threads)) * BLOCK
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
