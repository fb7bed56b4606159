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
from qtabq.clustering.circuits import OverlapProgram
from qtabq.clustering.fitting import DeviceFit, Fit
from qtabq.clustering.packing import pack
from qtabq.hardware import Device
from qtabq.studies.devices import circuit_facts
from qtabq.studies.identity import digest
from qtabq.studies.judges import ClusterJudge
from qtabq.studies.noise_settings import Setting, check_touches
from qtabq.studies.runner import Cell
from qtabq.studies.sweeps import fit_copy
from qtabq.studies.workers import Result

_SECONDS_PER_BIT = 1e-8  # to draw and count


class ClusterStudy:
    """A model's settings and the table that it is fitted to."""

    baseline = "scikit-learn's KMeans"
    variants = 1

    def __init__(self, model: QuantumKMeans, table: Any, labels: Any) -> None:
        self.model, self.table = clone(model).set_params(device=None, shots=None), table
        self.usual_shots, self.judge = model.shots, ClusterJudge(table, labels)
        self.block = OverlapProgram.for_one_pair(Fit(clone(self.model), table, None).encoding)
        self.entangled = self.block.qubits > 1
        self.scores = (*self.judge.metrics[:-1], "agreement", "silhouette")
        self.identity = digest(table, self.judge.truth, self.model)

    @staticmethod
    def place(device: Device) -> Device:
        return device

    def cells(
        self, setting: Setting, shot_counts: Sequence[int | None], seeds: Sequence[int]
    ) -> Iterator[tuple[Cell, Any]]:
        """Yield each cell, with a function that prices its work as seconds by piece."""
        blocks = len(self.judge.rows) * self.model.n_clusters * self.block.copies
        program, placed = pack(setting.device, self.block.qubits, blocks)
        facts, where = circuit_facts(placed, program), digest(setting.device)
        check_touches(setting, facts["circuit_fidelity"])
        prices: dict[int | None, float] = {}

        def price(key: str, model: QuantumKMeans) -> dict[str, float]:
            if model.shots not in prices:
                prices[model.shots] = self._seconds(model, program, placed)
            return {key: prices[model.shots]}

        for shots, seed in product(shot_counts, seeds):
            model = clone(self.model).set_params(device=setting.device, shots=shots)
            own = {"shots": np.nan if shots is None else shots, "seed": seed}
            call = partial(self._measure, model, facts, seed)
            cell = Cell(setting.labels | own, [self.identity, where, own], call)
            yield cell, partial(price, cell.key, model)

    def reference(self, name: str, shots: int | None, seed: int) -> partial[Result]:
        """Return the call that scores the "noiseless" model or the "baseline"."""
        return partial(self._reference, name, seed)

    def _seconds(self, model: QuantumKMeans, program: OverlapProgram, placed: Device) -> float:
        """The most that a fit can take: it usually converges well before `max_iter`."""
        fit = DeviceFit(clone(model), self.table, None)
        fit.meter.check(calls := fit.calls())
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
