"""The cells of a noise study for `QuantumKMeans`: each is a whole fit on a simulated device."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from qtabq.clustering import QuantumKMeans
from qtabq.clustering.estimator import fit_on_device
from qtabq.clustering.kernel.fit import KernelOnDevice
from qtabq.clustering.lloyd.fit import LloydOnDevice
from qtabq.clustering.problem import Problem, Settings
from qtabq.hardware import Device
from qtabq.studies.noise.settings import Setting, check_touches
from qtabq.studies.runner.cells import Cell, fit_copy
from qtabq.studies.runner.identity import digest
from qtabq.studies.runner.workers import Result
from qtabq.studies.scoring import ClusterJudge, circuit_facts

_SECONDS_PER_BIT = 1e-8  # to draw and count


class ClusterStudy:
    """A model's settings and its table, fitted with and without readout correction."""

    baseline = "scikit-learn's KMeans"
    variants = 2

    def __init__(self, model: QuantumKMeans, table: Any, labels: Any) -> None:
        self.model = clone(model).set_params(device=None, shots=None, readout_correction=True)
        self.table = table
        self.usual_shots, self.judge = model.shots, ClusterJudge(table, labels)
        self.entangled = self._plan(device=Device("aer")).estimator.program.qubits > 1
        self.scores = (*self.judge.metrics[:-1], "agreement", "silhouette")
        self.identity = digest(table, self.judge.truth, self.model)

    def place(self, device: Device) -> Device:
        return device

    def qubits(self, device: Device) -> Sequence[int]:
        return self.provenance(device)["layout"]

    def provenance(self, device: Device) -> dict[str, Any]:
        estimator = self._plan(device=device).estimator
        return estimator.placed.provenance(estimator.program)

    def cells(
        self, setting: Setting, shot_counts: Sequence[int | None], seeds: Sequence[int]
    ) -> Iterator[tuple[Cell, Any]]:
        """Yield each cell, with a function that prices its work as seconds by piece."""
        estimator = self._plan(device=setting.device).estimator
        facts, where = circuit_facts(estimator.placed, estimator.program), digest(setting.device)
        check_touches(setting, facts["circuit_fidelity"])
        prices: dict[int | None, float] = {}

        def price(key: str, model: QuantumKMeans) -> dict[str, float]:
            if model.shots not in prices:
                prices[model.shots] = self._seconds(setting.device, model.shots)
            return {key: prices[model.shots]}

        for corrected, shots, seed in product((True, False), shot_counts, seeds):
            model = clone(self.model).set_params(
                device=setting.device, shots=shots, readout_correction=corrected
            )
            own = {"corrected": corrected, "shots": shots or np.nan, "seed": seed}
            call = partial(self._measure, model, facts, seed)
            cell = Cell(setting.labels | own, [self.identity, where, own], call)
            yield cell, partial(price, cell.key, model)

    def reference(self, name: str, shots: int | None, seed: int) -> partial[Result]:
        """Return the call that scores the "noiseless" model or the "baseline"."""
        return partial(self._reference, name, seed)

    def _plan(self, **changes: Any) -> LloydOnDevice | KernelOnDevice:
        settings = Settings(**self.model.get_params(deep=False) | {"random_state": 0} | changes)
        return fit_on_device(Problem.of(settings, self.table))

    def _seconds(self, device: Device, shots: int | None) -> float:
        """The most that a fit can take: it usually converges well before `max_iter`."""
        fit = self._plan(device=device, shots=shots)
        program, placed = fit.estimator.program, fit.estimator.placed
        fit.estimator.check(calls := fit.calls())
        circuit, total = program.template().circuit, 0.0
        for (rows, shots), times in Counter(calls).items():
            each = placed.simulation_seconds(program, np.ones(circuit.num_parameters), shots)
            total += times * rows * (each + shots * circuit.num_clbits * _SECONDS_PER_BIT)
        return total

    def _measure(self, model: QuantumKMeans, facts: dict[str, Any], seed: int) -> Result:
        fitted = fit_copy(model, self.table, seed)
        usage = fitted.device_usage_
        found = {"fidelity_error": usage.fidelity_error, "executions": usage.executions}
        found |= {"iterations": fitted.n_iter_, "stop_reason": fitted.stop_reason_}
        return Result([self._scores(fitted.labels_, seed) | found | facts])

    def _reference(self, name: str, seed: int) -> Result:
        if name == "noiseless":
            return Result([self._scores(fit_copy(self.model, self.table, seed).labels_, seed)])
        return Result([self._scores(self.judge.classical(self.model.n_clusters, seed), seed)])

    def _scores(self, found: np.ndarray, seed: int) -> dict[str, float]:
        exact = fit_copy(self.model, self.table, seed).labels_
        return self.judge.scores(found) | {"agreement": adjusted_rand_score(exact, found)}
