"""The cells of a noise study for a fitted synthesizer."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from qtabq.arguments import whole_number
from qtabq.evaluation import Scorer, shuffle_columns
from qtabq.exact import DenseEngine
from qtabq.mitigation.fine_tune import ROUNDS, SHOTS
from qtabq.mitigation.invalid_shots import check_policy
from qtabq.studies.devices import circuit_facts
from qtabq.studies.identity import digest
from qtabq.studies.judges import ROW_SCORES, score_rows
from qtabq.studies.noise_settings import Setting, check_touches
from qtabq.studies.runner import Cell
from qtabq.studies.workers import Result
from qtabq.synthesis import Synthesizer

_MOST_LISTED_QUBITS = 12  # beyond this, a density matrix costs more than the shots of a study
_ENDLESS_SHOTS = 10**9  # a device prices so many as one exact distribution
_SECONDS_PER_BIT = 2e-7  # to decode and score


class RowStudy:
    """A model and the table that its rows are scored against."""

    scores = ROW_SCORES
    baseline = "shuffled columns"
    usual_shots = 4096

    def __init__(
        self,
        model: Synthesizer,
        table: pd.DataFrame,
        invalid: Sequence[str],
        fine_tune: bool | Mapping[str, int],
    ) -> None:
        check_is_fitted(model)
        for policy in invalid:
            check_policy(policy)
        self.model, self.invalid = copy(model), list(dict.fromkeys(invalid))
        self.model.correction_ = None
        # Workers need neither, and a device on IBM's hardware has no business there.
        self.model.set_params(**{k: None for k in ("device", "optimize_for") if k in vars(model)})
        self.scorer = Scorer(table, schema=model.schema_)
        score_rows(self.scorer, model.sample(2, random_state=0))  # other columns are refused now
        self.table, self.tuning = table, _tuning(fine_tune)
        if self.tuning:
            model.schema_.encode(table)
        self.entangled = any(len(rotation.qubits) > 1 for rotation in model.ansatz_.rotations)
        self.identity = digest(table, model.schema_, model.ansatz_, model.angles_)
        self.place, self.variants = model.placed_on, len(self.invalid) * (1 + bool(self.tuning))

    def cells(
        self, setting: Setting, shot_counts: Sequence[int], seeds: Sequence[int]
    ) -> Iterator[tuple[Cell, Any]]:
        """Yield each cell, with a function that prices its work as seconds by piece."""
        tune = self.tuning and partial(self.model.fine_tune, self.table, **self.tuning)
        noisy = _NoisyModel(self.model, self.scorer, setting, tune)
        where = digest(setting.device)
        for tuned, shots, invalid, seed in product(
            [False, True] if self.tuning else [False], shot_counts, self.invalid, seeds
        ):
            own = {"shots": shots, "invalid": invalid, "fine_tuned": tuned, "seed": seed}
            tuning = self.tuning if tuned else None
            circuit = where, seed if tuned else None
            call = partial(noisy.measure, tuned, shots, invalid, seed)
            group = circuit if tuned or noisy.listed else None
            cell = Cell(setting.labels | own, [self.identity, where, own, tuning], call, group)
            yield cell, partial(noisy.price, cell.key, circuit, shots, tuning)

    def reference(self, name: str, shots: int, seed: int) -> partial[Result]:
        """Return the call that scores the "noiseless" model or the "baseline"."""
        draw = self.model.sample if name == "noiseless" else partial(shuffle_columns, self.table)
        return partial(_score_draw, self.scorer, draw, shots, seed)


class _NoisyModel:
    """One model on one device. Each noisy distribution is worked out once, for all its cells."""

    def __init__(self, model: Synthesizer, scorer: Scorer, setting: Setting, tune: Any) -> None:
        self.model, self.scorer, self.device = model, scorer, setting.device
        self.angles = model.angles_  # a correction fits one noise, and a study tries many
        self.facts, self.tune = circuit_facts(self.device, model.program()), tune
        check_touches(setting, self.facts["circuit_fidelity"])
        width = max(self.facts["circuit_qubits"], model.ansatz_.num_qubits)  # qubits may be reused
        self.listed = width <= _MOST_LISTED_QUBITS
        self._tuned: dict[int, np.ndarray] = {}
        self._chances: dict[bytes, np.ndarray] = {}
        self._prices: dict[int, float] = {}

    def price(self, key: str, circuit: Any, shots: int, tuning: Any) -> dict[Any, float]:
        """Return seconds by piece of work. Cells that share a piece give it the same name."""
        pieces: dict[Any, float] = {
            key: 0.01 + shots * self.model.ansatz_.num_qubits * _SECONDS_PER_BIT
        }
        pieces[circuit if self.listed else (key, "shots")] = self._seconds(
            _ENDLESS_SHOTS if self.listed else shots
        )
        if tuning:
            pieces[circuit, "tuning"] = (tuning["rounds"] + 1) * self._seconds(tuning["shots"])
        return pieces

    def measure(self, tuned: bool, shots: int, invalid: str, seed: int) -> Result:
        angles = self._tuned_angles(seed) if tuned else self.angles
        rng, program = np.random.default_rng([seed, 1]), self.model.program()
        if self.listed:
            if (key := angles.tobytes()) not in self._chances:
                self._chances[key] = self.device.probabilities(program, angles)[0]
            chances = self._chances[key]
            outcomes = rng.choice(len(chances), shots, p=chances)
            bits = (outcomes[:, None] & self._bit_values) > 0
            distance = max(0.0, 1 - np.minimum(chances, self._ideal).sum())
        else:
            bits = self.device.run(program, angles, shots, random_state=rng).bits[0]
            distance = np.nan
        rows = self.model.decode(bits, invalid=invalid, device=self.device, random_state=rng)
        found = {name: rows.attrs[name] for name in ("valid_share", "repaired_share")}
        found |= {"rows": len(rows), "distance_from_ideal": distance}
        return Result([score_rows(self.scorer, rows) | found | self.facts])

    def _seconds(self, shots: int) -> float:
        if shots not in self._prices:
            program = self.model.program()
            self._prices[shots] = self.device.simulation_seconds(program, self.angles, shots)
        return self._prices[shots]

    def _tuned_angles(self, seed: int) -> np.ndarray:
        if seed not in self._tuned:
            correction = self.tune(self.device, random_state=seed).correction_
            if correction.stop_reason == "interrupted":
                raise KeyboardInterrupt
            self._tuned[seed] = correction.angles
        return self._tuned[seed]

    @property
    def _bit_values(self) -> np.ndarray:
        return 1 << np.arange(self.model.ansatz_.num_qubits)

    @cached_property
    def _ideal(self) -> np.ndarray:
        engine = DenseEngine(self.model.ansatz_)
        bits = engine.ansatz.to_bits(engine.values(np.arange(engine.num_states)))
        chances = engine.probabilities(self.model.angles_)
        return np.bincount(bits @ self._bit_values, chances, 1 << bits.shape[1])


def _score_draw(scorer: Scorer, draw: Any, shots: int, seed: int) -> Result:
    return Result([score_rows(scorer, draw(shots, random_state=seed))])


def _tuning(fine_tune: bool | Mapping[str, int]) -> dict[str, Any] | None:
    usual = {"rounds": ROUNDS, "shots": SHOTS}
    if isinstance(fine_tune, bool):
        return usual if fine_tune else None
    if not isinstance(fine_tune, Mapping) or not fine_tune.keys() <= usual.keys():
        raise ValueError(
            f"fine_tune must be True, False or a dict like {usual}; got {fine_tune!r}."
        )
    return usual | {name: whole_number(name, value) for name, value in fine_tune.items()}
