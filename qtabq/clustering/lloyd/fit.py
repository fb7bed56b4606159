"""Lloyd's iteration and its starts, exactly or on a device.

The mean does not minimise a quantum distance, so unlike classical k-means the iteration can cycle.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from qtabq.clustering.encodings.built_in import squared_distances
from qtabq.clustering.encodings.user_kernels import UserKernel
from qtabq.clustering.lloyd.assignment import Assigner, Assignment, assign_once
from qtabq.clustering.lloyd.seeding import Seeder
from qtabq.clustering.lloyd.shot_assignment import ShotAssigner
from qtabq.clustering.problem import MAX_ITER, Clustering, Problem
from qtabq.clustering.shots.circuits import ChoiceProgram
from qtabq.clustering.shots.fidelity_estimator import Call, DeviceUsage

# A long table's starts are compared on a sample, which places a centre within about a twentieth
# of its cluster's radius. Only the best goes on to all rows.
_CORESET_PER_CLUSTER, _LEAST_CORESET = 400, 4_000
_LONG = 5  # times the sample; a shorter table can afford all of its starts in full

_MAX_ITER_ON_DEVICE = 20  # every one is priced in advance
_SEEDING_SHOTS = 128  # distances only weight a random draw, so they can be rough
_CHOICE_QUBITS = 4  # 11 two-qubit gates, which a chip runs well
_CHOICE_SHOTS = 32  # one would do, but noise can name an option that has no mass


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


def fit_exactly(problem: Problem) -> Clustering:
    """Return the best of the starts, with exact fidelities or those of the user's kernel."""
    settings, encoding = problem.settings, problem.encoding
    built_in = not isinstance(encoding, UserKernel)
    seeder = Seeder(
        problem.rows, problem.weights, problem.rng, _squared(problem, encoding.overlaps)
    )
    size = max(_LEAST_CORESET, _CORESET_PER_CLUSTER * settings.n_clusters)
    by_default = built_in and problem.start is None and not settings.n_init
    if by_default and len(problem.rows) > _LONG * size:
        rows, weights = seeder.coreset(size)
        start = fit_exactly(replace(problem, rows=rows, weights=weights)).centres
        problem = replace(problem, start=start)
    assigner = Assigner(problem.rows, problem.weights, settings.distance, encoding)
    starts = settings.n_init or (problem.usual_starts if built_in else 1)
    best = None
    for _ in range(starts if problem.start is None else 1):
        run = _iterate(problem, seeder, assigner, settings.max_iter or MAX_ITER, exact=built_in)
        best = _better(best, replace(run, assignment=assigner.finish(run.assignment)))
    assert best is not None
    return _clustering(best)


class LloydOnDevice:
    """A fit whose fidelities are all measured. It can be priced before it runs."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._settings = problem, (settings := problem.settings)
        self._starts = (settings.n_init or 1) if problem.start is None else 1
        self._by_circuit = problem.start is None and settings.init == "circuit"
        self.max_iter = settings.max_iter or _MAX_ITER_ON_DEVICE
        self.estimator = problem.estimator(len(problem.rows) * settings.n_clusters)
        qubits = self.estimator.device.num_qubits or _CHOICE_QUBITS
        self._choice = ChoiceProgram(min(_CHOICE_QUBITS, qubits))

    def calls(self) -> list[Call]:
        """Return the most that the fit can ask of the device."""
        calls = self._assigner().calls() * (self.max_iter + 1)
        if self._by_circuit:
            rows = self.estimator.rows_for(len(self._problem.rows))
            seeding = [(rows, self._settings.shots or _SEEDING_SHOTS), (1, _CHOICE_SHOTS)]
            calls += seeding * (self._settings.n_clusters - 1)
        return [*self.estimator.calibration_calls, *calls * self._starts]

    def run(self) -> Clustering:
        self.estimator.check(self.calls())
        problem, exact_help = self._problem, self._problem.exact_help
        chooses = problem.start is None and not self._by_circuit and not self._settings.n_init
        # Unless the user asks for starts on the device, they are compared where that is free.
        if chooses and self.estimator.encoding.can_simulate:
            problem = replace(problem, start=fit_exactly(problem).start)
            exact_help.append("the best start")
        with self.estimator.device.session():
            best = self._best_start(problem)
        measured, agreement = best.assignment, np.nan
        if self.estimator.encoding.can_simulate:
            distance, encoding = self._settings.distance, problem.encoding
            exact = assign_once(problem.rows, problem.weights, distance, encoding, measured.centres)
            agreement = np.mean(exact.labels == measured.labels)
        in_doubt = int(np.count_nonzero(np.asarray(measured.in_doubt)))
        return _clustering(best, DeviceUsage.of(self.estimator, agreement, in_doubt, exact_help))

    def pick(self, masses: np.ndarray) -> int:
        """Return an option, measured with a chance in proportion to its mass."""
        bits = self.estimator.run(self._choice, self._choice.angles(masses), _CHOICE_SHOTS)[0]
        picks = bits @ 2 ** np.arange(self._choice.qubits)
        return int(next(iter(picks[masses[picks] > 0]), masses.argmax()))

    def _best_start(self, problem: Problem) -> LloydRun:
        from qtabq.hardware import BudgetError

        def overlaps(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
            shots = self._settings.shots or _SEEDING_SHOTS
            return np.sqrt(self.estimator.matrix(rows, centres, shots, for_ranking=True))

        choosing = _squared(problem, overlaps), self.pick, 2**self._choice.qubits
        seeder = Seeder(problem.rows, problem.weights, problem.rng, *choosing)
        start = partial(_iterate, problem, seeder, exact=False, out_of_budget=(BudgetError,))
        best = latest = start(self._assigner(), self.max_iter)
        for _ in range(1, self._starts):
            if latest.stop == "budget":
                break
            try:
                latest = start(self._assigner(), self.max_iter)
            except BudgetError:
                latest = replace(best, stop="budget")
            best = _better(best, latest)
        return replace(best, stop="budget") if latest.stop == "budget" else best

    def _assigner(self) -> ShotAssigner:
        problem, settings = self._problem, self._settings
        return ShotAssigner(
            self.estimator,
            problem.rows,
            problem.weights,
            settings.distance,
            settings.n_clusters,
            settings.shots,
        )


def _squared(
    problem: Problem, overlaps: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    distance = problem.settings.distance
    return lambda rows, centres: squared_distances(distance, overlaps(rows, centres), rows, centres)


def _iterate(
    problem: Problem,
    seeder: Seeder,
    assign: Callable[[np.ndarray], Assignment],
    max_iter: int,
    *,
    exact: bool,
    out_of_budget: tuple[type[Exception], ...] = (),
) -> LloydRun:
    settings, start = problem.settings, problem.start
    return iterate(
        assign,
        problem.rows,
        problem.weights,
        seeder.centres(settings.init, settings.n_clusters) if start is None else start,
        max_iter=max_iter,
        tolerance=problem.tolerance,
        patience=settings.patience,
        exact=exact,
        out_of_budget=out_of_budget,
    )


def _better(best: LloydRun | None, other: LloydRun) -> LloydRun:
    # The margin keeps rounding from choosing between two numberings of one clustering.
    if best is None or other.assignment.inertia < best.assignment.inertia * (1 - 1e-9):
        return other
    return best


def _clustering(run: LloydRun, usage: DeviceUsage | None = None) -> Clustering:
    last = run.assignment
    return Clustering(
        last.centres, last.labels, last.inertia, run.n_iter, run.stop, run.start, usage=usage
    )
