"""The cells of a noise study for a fitted synthesizer."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from qtabq.engines import listing_engine
from qtabq.evaluation import Scorer, shuffle_columns
from qtabq.hardware import Device, Noise
from qtabq.mitigation.fine_tune import tuning_calls
from qtabq.mitigation.invalid_shots import guess_invalid
from qtabq.mitigation.requests import MitigatedRequest, calibration_shots
from qtabq.studies.noise.settings import Method, Setting, check_touches
from qtabq.studies.runner.cells import Cell
from qtabq.studies.runner.identity import digest
from qtabq.studies.runner.workers import Result
from qtabq.studies.scoring import ROW_SCORES, circuit_facts, score_rows
from qtabq.synthesis import Synthesizer

_MOST_LISTED_QUBITS = 12  # beyond this, a density matrix costs more than the shots of a study
_ENDLESS_SHOTS = 10**9  # a device prices so many as one exact distribution
_SHARED_SHOTS = 200_000  # about what the cells of one setting take together
_SECONDS_PER_BIT = 2e-7  # to decode and score
_COMPARED_SHOTS = 40_000  # 16 QPU seconds; fewer leave fine-tuning too little to measure its bias


class RowStudy:
    """A model, the table that its rows are scored against, and what is done about the noise."""

    scores = ROW_SCORES
    baseline = "shuffled columns"

    def __init__(self, model: Synthesizer, table: pd.DataFrame, methods: Sequence[Method]) -> None:
        self.model, self.table, self.methods = copy(model), table, methods
        self.fitted = model.model_
        self.model.model_ = replace(model.model_, correction=None)
        # Workers need neither, and a device on IBM's hardware has no business there.
        self.model.set_params(**{k: None for k in ("device", "optimize_for") if k in vars(model)})
        self.scorer = Scorer(table, schema=model.schema_)
        score_rows(self.scorer, model.sample(2, random_state=0))  # other columns are refused now
        if any(method.tuning is not None for method in methods):
            model.schema_.encode(table)
        self.entangled = model.ansatz_.entangles
        self.identity = digest(table, model.schema_, model.ansatz_, model.angles_)
        self.variants, self.has_corrected = len(methods), methods[0].corrected
        self.latest_shots: dict[tuple, np.ndarray] = {}  # one draw, however many settings there are
        self.usual_shots = _COMPARED_SHOTS if methods[0].name else 4096

    def place(self, device: Device) -> Device:
        return self.fitted.placed_on(device)

    def qubits(self, device: Device) -> Sequence[int]:
        return device.layout(self.fitted.program())

    def provenance(self, device: Device) -> dict[str, Any]:
        return device.provenance(self.fitted.program())

    def cells(
        self, setting: Setting, shot_counts: Sequence[int], seeds: Sequence[int]
    ) -> Iterator[tuple[Cell, Any]]:
        """Yield each cell, with a function that prices its work as seconds by piece."""
        models: dict[str, _NoisyModel] = {}  # by the device's switches
        for method, shots, seed in product(self.methods, shot_counts, seeds):
            if (key := str(switches := method.switches(setting.device))) not in models:
                device = setting.device.replace(**switches) if switches else setting.device
                models[key] = _NoisyModel(self, device)
                check_touches(setting, models[key].facts["circuit_fidelity"])
            noisy, (tuning, left) = models[key], method.plan(shots)
            own = {"shots": shots} | method.labels | {"seed": seed}
            circuit = noisy.where, (seed, str(tuning)) if tuning else None
            call = partial(noisy.measure, method, shots, seed)
            group = circuit if noisy.listed else (circuit, left, seed)
            identity = [self.identity, noisy.where, dict(own), tuning]
            identity += [digest(self.fitted.correction)] if method.corrected else []
            own |= {"corrected": method.corrected} if self.has_corrected else {}
            cell = Cell(setting.labels | own, identity, call, group)
            yield cell, partial(noisy.price, cell.key, group, left, tuning)

    def reference(self, name: str, shots: int, seed: int) -> partial[Result]:
        """Return the call that scores the "noiseless" model or the "baseline"."""
        draw = self.model.sample if name == "noiseless" else partial(shuffle_columns, self.table)
        return partial(_score_draw, self.scorer, draw, shots, seed)


class _NoisyModel:
    """One model on one device. Each noisy distribution is worked out once, for all its cells."""

    def __init__(self, study: RowStudy, device: Device) -> None:
        self.model, self.scorer, self.table = study.model, study.scorer, study.table
        self.fitted, self.angles = study.fitted, self.model.angles_
        self._actual = device.settings.get("actual_noise")
        self.device, self.where = device, digest(device)
        self.facts = circuit_facts(device, self.model.program())
        self._tuned: dict[tuple[int, str], np.ndarray] = {}
        self._chances: dict[bytes, np.ndarray] = {}
        self._latest = study.latest_shots
        self._prices: dict[int, float] = {}
        width = max(self.facts["circuit_qubits"], self.model.ansatz_.num_qubits)  # some are reused
        self.listed = width <= _MOST_LISTED_QUBITS
        if self.listed and isinstance(device.actual_noise, Noise) and device.actual_noise.detuning:
            # Its distribution is an average over each qubit's frequency, which few qubits allow.
            self.listed = self._seconds(_ENDLESS_SHOTS) <= self._seconds(_SHARED_SHOTS)

    def price(self, key: str, group: Any, shots: int, tuning: Any) -> dict[Any, float]:
        """Return seconds by piece of work. Cells that share a piece give it the same name."""
        pieces: dict[Any, float] = {
            key: 0.01 + shots * self.model.ansatz_.num_qubits * _SECONDS_PER_BIT
        }
        pieces[group] = self._seconds(_ENDLESS_SHOTS if self.listed else shots)
        if tuning:
            pieces[group, "tuning"] = (tuning["rounds"] + 1) * self._seconds(tuning["shots"])
        return pieces

    def measure(self, method: Method, shots: int, seed: int) -> Result:
        (tuning, left), rng = method.plan(shots), np.random.default_rng([seed, 2])
        angles = self._tuned_angles(seed, tuning) if tuning else self.angles
        angles = self._corrected_angles if method.corrected else angles
        bits, program = self._shots(angles, left, seed), self.model.program()
        calls = [*(tuning_calls(**tuning) if tuning else []), (1, left)]
        errors: Any = False
        if "readout" in method.steps:
            request = MitigatedRequest.of(self.device, program, angles, factors=())
            bundle, rows, each = request.call(calibration_shots(left))
            taken = self.device.run(bundle, rows, each, random_state=rng)
            errors, bits = request.readout_errors(taken.bits), bits[len(rows) * each :]
        found = self._scored(bits, method, errors, rng) | {"distance_from_ideal": np.nan}
        if self.listed:
            shared = np.minimum(self._distribution(angles), self._ideal).sum()
            found["distance_from_ideal"] = max(0.0, 1 - shared)
        if method.name:
            found["overhead_shots"] = sum(count * each for count, each in calls) - len(bits)
            found["qpu_seconds"] = self.device.estimate_seconds(program, calls)
        return Result([found | self.facts])

    def _scored(
        self, bits: np.ndarray, method: Method, errors: Any, rng: np.random.Generator
    ) -> dict[str, float]:
        invalid, measured = method.invalid, {}
        if invalid == "guess":
            bits, valid = guess_invalid(self.model.model_, bits, rng)
            invalid, measured = "drop", {"valid_share": float(valid.mean())}
        restore = "restore" in method.steps or (
            method.corrected and self.fitted.restores_on(self.device)
        )
        cures: dict[str, Any] = {"readout_mitigation": errors, "restore": restore}
        rows = self.model.decode(
            bits, invalid=invalid, **cures, device=self.device, random_state=rng
        )
        found = {name: rows.attrs[name] for name in ("valid_share", "repaired_share")}
        return score_rows(self.scorer, rows) | found | measured | {"rows": len(rows)}

    def _shots(self, angles: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Methods that differ only after measuring get the same shots, simulated once."""
        if (key := (self.where, angles.tobytes(), count, seed)) not in self._latest:
            self._latest.clear()
            rng, program = np.random.default_rng([seed, 1]), self.model.program()
            if self.listed:
                chances = self._distribution(angles)
                bits = (rng.choice(len(chances), count, p=chances)[:, None] & self._bit_values) > 0
            else:
                bits = self.device.run(program, angles, count, random_state=rng).bits[0]
            self._latest[key] = bits
        return self._latest[key]

    def _distribution(self, angles: np.ndarray) -> np.ndarray:
        if (key := angles.tobytes()) not in self._chances:
            self._chances[key] = self.device.probabilities(
                self.model.program(), angles, noise=self._actual
            )[0]
        return self._chances[key]

    def _seconds(self, shots: int) -> float:
        if shots not in self._prices:
            program = self.model.program()
            self._prices[shots] = self.device.simulation_seconds(
                program, self.angles, shots, noise=self._actual
            )
        return self._prices[shots]

    def _tuned_angles(self, seed: int, tuning: dict[str, Any]) -> np.ndarray:
        if (key := (seed, str(tuning))) not in self._tuned:
            tuned = self.model.fine_tune(self.table, self.device, **tuning, random_state=seed)
            assert tuned.correction_ is not None
            if tuned.correction_.stop_reason == "interrupted":
                raise KeyboardInterrupt
            self._tuned[key] = tuned.correction_.angles
        return self._tuned[key]

    @cached_property
    def _corrected_angles(self) -> np.ndarray:
        return self.fitted.angles_for(self.device)

    @property
    def _bit_values(self) -> np.ndarray:
        return 1 << np.arange(self.model.ansatz_.num_qubits)

    @cached_property
    def _ideal(self) -> np.ndarray:
        engine = listing_engine(self.model.ansatz_)
        bits = engine.bits(np.arange(engine.num_states))
        chances = engine.probabilities(self.model.angles_)
        return np.bincount(bits @ self._bit_values, chances, 1 << bits.shape[1])


def _score_draw(scorer: Scorer, draw: Any, shots: int, seed: int) -> Result:
    return Result([score_rows(scorer, draw(shots, random_state=seed))])
