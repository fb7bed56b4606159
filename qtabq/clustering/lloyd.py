"""Lloyd's iteration, whatever the overlaps come from.

The mean does not minimise a quantum distance, so unlike classical k-means the iteration can cycle.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qtabq.clustering.assignment import Assignment


@dataclass(frozen=True)
class LloydRun:
    """Where one start ended. `stop` is "converged", "cycle", "max_iter" or "budget"."""

    start: np.ndarray
    assignment: Assignment
    n_iter: int
    stop: str


def iterate(
    assign: Callable[[np.ndarray], Assignment],
    rows: np.ndarray,
    weights: np.ndarray,
    start: np.ndarray,
    *,
    max_iter: int,
    tolerance: float,
    patience: int,
    exact: bool,
    out_of_budget: tuple[type[Exception], ...] = (),
) -> LloydRun:
    """Move the centres until `patience` iterations in a row have converged.

    An iteration has converged if the centres' squared moves add up to at most `tolerance`, if they
    return to an earlier place, or if only rows in doubt change cluster. With `exact` overlaps a
    return would repeat for ever, so it ends the run at once.
    """
    step = assign(start)
    trail: dict[bytes, tuple[int, float, np.ndarray]] = {}
    streak = 0
    for n_iter in range(1, max_iter + 1):
        trail.pop(step.centres.tobytes(), None)
        trail[step.centres.tobytes()] = (step.empty.sum(), step.inertia, step.centres)
        centres = _next_centres(step, rows, weights)
        returned = centres.tobytes() in trail
        try:
            if returned and (exact or streak + 1 >= patience):
                cycle = list(trail.values())[list(trail).index(centres.tobytes()) :]
                best = min(cycle, key=lambda visit: visit[:2])[2]
                step = step if best is step.centres else assign(best)
                wandering = len(cycle) > 1 and step.in_doubt is None
                return LloydRun(start, step, n_iter, "cycle" if wandering else "converged")
            before, step = step, assign(centres)
        except out_of_budget:
            return LloydRun(start, step, n_iter - 1, "budget")
        still = np.square(centres - before.centres).sum() <= tolerance and not step.empty.any()
        streak = streak + 1 if returned or still or _only_doubts_moved(before, step) else 0
        if streak >= patience:
            return LloydRun(start, step, n_iter, "converged")
    return LloydRun(start, step, max_iter, "max_iter")


def _next_centres(step: Assignment, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each cluster's mean; an empty cluster restarts on the row that is served worst."""
    totals = step.sums[:, -1:]
    centres = np.divide(step.sums[:, :-1], totals, out=step.centres.copy(), where=totals > 0)
    if step.empty.any():
        costs = np.where(weights > 0, step.costs, -1.0)
        for cluster in np.flatnonzero(step.empty):
            if costs.max() >= 0:
                centres[cluster] = rows[costs.argmax()]
                costs[(rows == centres[cluster]).all(axis=1)] = -1.0
    return centres


def _only_doubts_moved(before: Assignment, after: Assignment) -> bool:
    if before.in_doubt is None or after.in_doubt is None or after.empty.any():
        return False
    return bool(after.in_doubt[before.labels != after.labels].all())
