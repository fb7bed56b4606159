"""Giving each row its nearest centre, whatever the overlaps come from."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from qtabq.clustering.distances import FULL_OVERLAP, squared_distances
from qtabq.clustering.encodings import Encoding, OverlapSource
from qtabq.clustering.feature_maps import FeatureMap
from qtabq.clustering.loops import vectorised
from qtabq.clustering.single_precision import PackedRows
from qtabq.threads import map_chunks

_PAIRS_PER_CHUNK = 1 << 20  # overlaps held at once
_ROWS_PER_TASK = 1 << 15  # enough work to repay handing it to a thread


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
        self._labels, self._costs = np.full(len(rows), -1, np.int32), np.empty(len(rows))
        self._sums: np.ndarray = np.zeros(1)
        self._ceiling = 2.0 ** np.ceil(np.log2(weights.sum()))
        self._packed: PackedRows | None = None
        self._against: Callable[[np.ndarray], np.ndarray] | None = None
        if isinstance(source, Encoding) and PackedRows.suits(source):
            self._packed = PackedRows(source, rows, weighted=distance == "weighted")
        elif isinstance(source, FeatureMap):
            self._against = source.against(rows)

    def __call__(self, centres: np.ndarray, overlaps: np.ndarray | None = None) -> Assignment:
        """Assign every row, by the source's overlaps or by measured `overlaps` (centres, rows)."""
        if overlaps is None and self._against:
            overlaps = self._against(centres)
        rows, costs = self._rows, self._costs
        search = self._packed and self._packed.search(centres)
        size = _ROWS_PER_TASK if search else len(rows)

        def assign(part: slice) -> tuple[np.ndarray, float]:
            new = np.full(len(costs[part]), -1, np.int32)
            if search:
                search(part.start, new, costs[part])
            unsure, step = np.flatnonzero(new < 0), max(1, _PAIRS_PER_CHUNK // len(centres))
            for start in range(0, len(unsure), step):
                some = unsure[start : start + step] + part.start
                given = None if overlaps is None else overlaps[:, some]
                new[some - part.start], costs[some] = self._nearest(rows[some], centres, given)
            change = np.zeros((len(centres), rows.shape[1] + 1))
            tally = self._weights[part], costs[part], self._labels[part]
            return change, _move_rows(rows[part], *tally, new, self._ceiling, change)

        changes, inertias = zip(*map_chunks(assign, len(rows), size), strict=True)
        self._sums = sum(changes, self._sums)
        return Assignment(centres, self._labels, costs, self._sums, sum(inertias))

    def finish(self, latest: Assignment) -> Assignment:
        """Return the latest assignment with arrays of its own, and costs in double precision."""
        labels, costs = latest.labels.astype(np.int64), latest.costs.copy()
        for cluster in range(len(latest.centres) if self._packed else 0):
            members, centre = np.flatnonzero(labels == cluster), latest.centres[[cluster]]
            rows = self._rows.take(members, axis=0)
            overlaps = self._overlaps(rows, centre)
            costs[members] = squared_distances(self._distance, overlaps, rows, centre)[0]
        inertia = float(np.einsum("i,i->", costs, self._weights))
        return replace(latest, labels=labels, costs=costs, inertia=inertia)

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
    costs: np.ndarray,
    labels: np.ndarray,
    new: np.ndarray,
    ceiling: float,
    sums: np.ndarray,
) -> float:
    """Set `labels` to `new`, move the rows that change between `sums`, and return the total cost.

    Terms are rounded to the last bit of `ceiling`, which no sum exceeds. Sums are then exact, so
    the same labels always give the same centres, however they were reached.
    """
    width, inertia = rows.shape[1], 0.0
    for i in range(len(rows)):
        inertia += weights[i] * costs[i]
        before, after = labels[i], new[i]
        if before != after:
            labels[i] = after
            for j in range(width + 1):
                term = weights[i] * (rows[i, j] if j < width else 1.0) + ceiling - ceiling
                if before >= 0:
                    sums[before, j] -= term
                sums[after, j] += term
    return inertia
