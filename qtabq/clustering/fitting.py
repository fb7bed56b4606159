"""One fit: its starts, what it may ask of a device, and what it did ask."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from qtabq.clustering.adaptive import ShotAssigner
from qtabq.clustering.circuits import ChoiceProgram
from qtabq.clustering.distances import Metric
from qtabq.clustering.encodings import Encoding
from qtabq.clustering.foreign import kernel_overlaps
from qtabq.clustering.inputs import Scale, column_names, read_rows, read_weights
from qtabq.clustering.lloyd import Outcome, iterate
from qtabq.clustering.meter import Call, FidelityMeter, replayable_rng
from qtabq.clustering.screen import MAX_ANGLE_QUBITS, MIN_ROWS, Screen
from qtabq.clustering.seeding import Seeder
from qtabq.clustering.settings import check_settings, choose_encoding, given_centres
from qtabq.storage import storable

if TYPE_CHECKING:
    from qtabq.clustering.estimator import QuantumKMeans

_MAX_ITER_EXACT, _MAX_ITER_ON_DEVICE = 300, 20
_USUAL_STARTS, _ROWS_IN_ALL_STARTS = 10, 200_000
_SEEDING_SHOTS, _CHOICE_SHOTS, _CHOICE_QUBITS = 128, 32, 4


@storable
@dataclass(frozen=True)
class DeviceUsage:
    """What a fit asked of its device, and how true the answers were.

    `executions` counts shots of all circuits. `fidelity_error` is the mean absolute difference
    of measured and exact fidelities, `agreement` the share of rows labelled as exact fidelities
    would label them, and `rows_in_doubt` the number that the shots could not place for sure.
    """

    device: str
    jobs: int
    job_ids: tuple[str, ...]
    executions: int
    fidelity_error: float
    agreement: float
    rows_in_doubt: int

    def __str__(self) -> str:
        return (
            f"Measured on {self.device}: {self.executions:,} executions in {self.jobs} "
            f"jobs; mean fidelity error {self.fidelity_error:.3f}; {self.agreement:.1%} of labels "
            f"as exact fidelities give; rows in doubt: {self.rows_in_doubt}"
        )


def free_metric(distance: str, encoding: Encoding, kernel: Any, width: int) -> Metric:
    """Return the metric that needs no device: the user's kernel, or else the closed form."""
    if kernel is None:
        return Metric(distance, encoding.overlaps, threaded=True)
    return Metric(distance, kernel_overlaps(kernel, width))


class Fit:
    """Checks settings and table, and sets up a fit without running anything."""

    def __init__(self, model: "QuantumKMeans", table: Any, sample_weight: Any) -> None:
        check_settings(model)
        self.model = model
        rows = read_rows(model, table, reset=True)
        names, self.weights = column_names(table, rows), read_weights(sample_weight, len(rows))
        counted = rows if self.weights.all() else rows[self.weights > 0]
        if len(counted) < model.n_clusters:
            raise ValueError(
                f"n_samples={len(counted)} should be >= n_clusters={model.n_clusters}. "
                "Ask for fewer clusters."
            )
        self.scale = Scale.of(counted, names)
        self.rows = self.scale.shrink(rows)
        self.encoding = choose_encoding(model, rows, self.weights, self.scale, names)
        self.metric = free_metric(model.distance, self.encoding, model.kernel, len(names))
        self.init = model.init if isinstance(model.init, str) else None
        self.given = None if self.init else given_centres(model, self.scale, names)
        usual = min(_USUAL_STARTS, max(1, _ROWS_IN_ALL_STARTS // len(rows)))
        self.starts = (model.n_init or (1 if model.kernel else usual)) if self.init else 1
        self.rng = replayable_rng(model.random_state, model.device)
        self.max_iter = model.max_iter or _MAX_ITER_EXACT

    def run(self) -> Outcome:
        """Return the best of the starts."""
        seeder = self._seeder()
        best = self._start(seeder)
        for _ in range(1, self.starts):
            best = _better(best, self._start(seeder))
        return best

    def _seeder(self) -> Seeder:
        return Seeder(self.rows, self.weights, self.rng, self.metric.squared)

    def _start(self, seeder: Seeder) -> Outcome:
        assign = partial(self.metric.assign, self.rows, self.weights)
        outcome = self._iterate(seeder, self._screen or assign, exact=self.model.kernel is None)
        if self._screen:
            return replace(outcome, assignment=assign(outcome.assignment.centres))
        return outcome

    @cached_property
    def _screen(self) -> Screen | None:
        suits = len(self.rows) >= MIN_ROWS and len(self.encoding.angle) <= MAX_ANGLE_QUBITS
        if suits and self.model.kernel is None:
            return Screen(self.metric, self.encoding, self.rows, self.weights)
        return None

    def _iterate(self, seeder: Seeder, assign: Any, **options: Any) -> Outcome:
        model, rows, shares = self.model, self.rows, self.weights / self.weights.sum()
        variance = np.einsum("i,i->", shares, np.einsum("ij,ij->i", rows, rows))
        # Not by BLAS, whose threads would go on spinning while ours need the cores.
        variance -= np.square(np.einsum("i,ij->j", shares, rows)).sum()
        return iterate(
            assign,
            rows,
            self.weights,
            seeder.centres(str(self.init), model.n_clusters) if self.given is None else self.given,
            max_iter=self.max_iter,
            tolerance=model.tol * variance / max(len(self.scale.varying), 1),
            patience=model.patience,
            **options,
        )


class DeviceFit(Fit):
    """A fit whose fidelities are all measured on the model's device."""

    def __init__(self, model: "QuantumKMeans", table: Any, sample_weight: Any) -> None:
        super().__init__(model, table, sample_weight)
        assert model.device is not None
        # Unless the user asks for starts on the device, they are compared where that is free.
        rehearse = model.n_init is None and self.init in ("k-means++", "random")
        self._rehearsal = Fit(model, table, sample_weight) if rehearse else None
        self.starts = (model.n_init or 1) if self.init else 1
        self.max_iter = model.max_iter or _MAX_ITER_ON_DEVICE
        pairs = len(self.rows) * model.n_clusters
        # A stream of its own, so that a seed gives the same start with and without a device.
        stream = np.random.default_rng(copy.deepcopy(self.rng).integers(2**63))
        self.meter = FidelityMeter(self.encoding, model.device, pairs, stream)
        self._choice = ChoiceProgram(min(_CHOICE_QUBITS, model.device.num_qubits or _CHOICE_QUBITS))

    def calls(self) -> list[Call]:
        """Return the most that the fit can ask of the device."""
        calls = self._assigner().calls() * (self.max_iter + 1)
        if self.init == "circuit":
            survey = self.meter.rows_for(len(self.rows)), self.model.shots or _SEEDING_SHOTS
            calls += [survey, (1, _CHOICE_SHOTS)] * (self.model.n_clusters - 1)
        return [self.meter.calibration_call, *calls * self.starts]

    def run(self) -> Outcome:
        from qtabq.hardware import BudgetError

        self.meter.check(self.calls())
        if self._rehearsal:
            self.given = self._rehearsal.run().start
        seeder = self._seeder()
        with self.meter.device.session():
            best = latest = self._start(seeder)
            for _ in range(1, self.starts):
                if latest.stop == "budget":
                    break
                try:
                    latest = self._start(seeder)
                except BudgetError:
                    latest = replace(best, stop="budget")
                best = _better(best, latest)
        return replace(best, stop="budget") if latest.stop == "budget" else best

    def usage(self, outcome: Outcome) -> DeviceUsage:
        """Compare what was measured with the closed form."""
        meter, measured = self.meter, outcome.assignment
        exact = self.metric.assign(self.rows, self.weights, measured.centres)
        return DeviceUsage(
            meter.device.name,
            meter.jobs,
            tuple(meter.job_ids),
            meter.executions,
            float(meter.total_error / meter.measured_pairs),
            float(np.mean(exact.labels == measured.labels)),
            int(np.count_nonzero(np.asarray(measured.in_doubt))),
        )

    def _assigner(self) -> ShotAssigner:
        model = self.model
        return ShotAssigner(
            self.meter, self.rows, self.weights, model.distance, model.n_clusters, model.shots
        )

    def _seeder(self) -> Seeder:
        def overlaps(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
            return np.sqrt(self.meter.matrix(rows, centres, self.model.shots or _SEEDING_SHOTS))

        squared = Metric(self.model.distance, overlaps).squared
        return Seeder(
            self.rows, self.weights, self.rng, squared, self._pick, 2**self._choice.qubits
        )

    def _pick(self, masses: np.ndarray) -> int:
        bits = self.meter.run(self._choice, self._choice.angles(masses), _CHOICE_SHOTS)[0]
        # Noise can name an option that has no mass; the first shot that does not is the answer.
        picks = bits @ 2 ** np.arange(self._choice.qubits)
        return int(next(iter(picks[masses[picks] > 0]), masses.argmax()))

    def _start(self, seeder: Seeder) -> Outcome:
        from qtabq.hardware import BudgetError

        return self._iterate(seeder, self._assigner(), exact=False, out_of_budget=(BudgetError,))


def _better(best: Outcome, other: Outcome) -> Outcome:
    # The margin keeps rounding from choosing between two numberings of one clustering.
    return other if other.assignment.inertia < best.assignment.inertia * (1 - 1e-9) else best
