"""Find the circuit whose rows are predicted to be best on one chip. No shot is spent."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

from qtabq.ansatz import Ansatz
from qtabq.mitigation.correction import Correction
from qtabq.mitigation.fine_tune import calibrate
from qtabq.model import Model
from qtabq.table import Draft, grown_layout
from qtabq.training.bounds import Bounds
from qtabq.training.growth.gate_budget import richest_rung, too_few_gates
from qtabq.training.growth.sizes import CHEAPEST, FULL_WIDTH, USUAL_RUNG, WIDEST, Growths, Widths

if TYPE_CHECKING:
    from qtabq.evaluation import Scorer
    from qtabq.hardware import Device

_IMAGINED_CELLS = 400_000
_MOST_SCORED_ROWS = 50_000
_JOINT_WEIGHT = 0.1  # the score sees only columns and pairs
_TRIALS_TO_REFINE = 6
_FINALISTS = 4


K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Trial:
    """A candidate, its angles corrected for the calibration, and the loss predicted for those."""

    candidate: Model
    correction: Correction
    loss: float


class ChipSearch:
    """Judges candidates as they would run: placed, routed, corrected, noisy and decoded."""

    def __init__(
        self, table: pd.DataFrame, device: "Device", rng: np.random.Generator, on_trial: Callable
    ) -> None:
        self.device, self._on_trial = device, on_trial
        self._seed = int(rng.integers(1 << 62))
        self._scorer: Scorer | None = None
        self._real = table.sample(min(len(table), _MOST_SCORED_ROWS), random_state=0)
        self._shots = int(np.clip(_IMAGINED_CELLS // table.shape[1], 10_000, 60_000))
        self._trials: dict[Ansatz, Trial] = {}
        self._refusal: ValueError | None = None
        # A count, as a clock would make the result differ from run to run.
        self.trials_left = most_trials(table)

    def loss(self, candidate: Model | None) -> float:
        """Return the estimated loss; infinite if the candidate cannot run or no trial is left."""
        from qtabq.hardware import TooLargeError

        if candidate is None:
            return np.inf
        if candidate.ansatz not in self._trials:
            if self.trials_left <= 0 and self._trials:
                return np.inf
            try:
                self._trials[candidate.ansatz] = self._try(candidate, rounds=1)
            except TooLargeError as error:
                self._refusal = self._refusal or error
                return np.inf
            self.trials_left -= 1
            self._on_trial()
        return self._trials[candidate.ansatz].loss

    def walk(self, settings: Iterable[K], make: Callable[[K], Model | None], start: K) -> K:
        """Follow `settings` from `start` for as long as the loss does not rise."""
        best, least = start, self.loss(make(start))
        for setting in settings:
            if self.trials_left <= 0 or (loss := self.loss(make(setting))) > least:
                break
            if loss < least:
                best, least = setting, loss
        return best

    def winner(self) -> tuple[Model, Correction]:
        """Judge the best few again, with one more round of correction."""
        if not self._trials:
            raise self._refusal or ValueError("No circuit fits the bounds. Raise them.")
        ranked = [trial.candidate for trial in sorted(self._trials.values(), key=lambda t: t.loss)]
        trials = (self._try(candidate, rounds=2) for candidate in ranked[:_FINALISTS])
        best = min(trials, key=lambda trial: trial.loss)
        return best.candidate, best.correction

    def _try(self, candidate: Model, rounds: int) -> Trial:
        from qtabq.evaluation import Scorer

        if self._scorer is None:
            self._scorer = Scorer(self._real, schema=candidate.schema)
        real, size = candidate.schema.encode(self._real), {"rounds": rounds, "shots": self._shots}
        found = calibrate(candidate, real, self.device, **size, restore=True, seed=self._seed)
        if not len(found.values):
            return Trial(candidate, found.correction, np.inf)
        rows = candidate.schema.decode(found.values, np.random.default_rng(self._seed))
        joint = self._scorer.joint_total_variation(rows)
        loss = 1 - self._scorer.overall_score(rows) + _JOINT_WEIGHT * joint
        return Trial(candidate, found.correction, loss)


def most_trials(table: pd.DataFrame) -> int:
    return int(np.clip(180 // table.shape[1], 8, 24))


def correct_for_chip(search: ChipSearch, model: Model) -> tuple[Model, Correction]:
    """Place and correct the one circuit that the user gave."""
    search.loss(model)
    return search.winner()


def grow_for_chip(
    search: ChipSearch,
    draft: Draft,
    bounds: Bounds,
    rng: np.random.Generator,
) -> tuple[Model, Correction]:
    """Try each width with its best price, then one qubit more or less for single columns."""
    max_qubits, max_gates = bounds.max_qubits, bounds.max_two_qubit_gates
    narrowest, chip = grown_layout(draft, None, 1), search.device
    if not narrowest.registers:
        raise ValueError("No column varies, so there is no circuit to optimise. Add one that does.")
    if chip.num_qubits is not None:
        if (least := sum(register.size for register in narrowest.registers)) > chip.num_qubits:
            raise ValueError(
                f"This table needs at least {least} qubits, and {chip.name} has "
                f"{chip.num_qubits}. Select fewer columns, state fewer bits, or use a larger chip."
            )
        max_qubits = min(max_qubits or chip.num_qubits, chip.num_qubits)
    growths = Growths(draft, max_qubits, max_gates, rng)

    @cache
    def make(size: tuple[Widths, int]) -> Model | None:
        grown = growths.trimmed(*size)[1]
        return growths.with_free_angles(grown) if growths.fits(grown) else None

    def priced(start: tuple[Widths, int]) -> tuple[Widths, int]:
        widths, rung = start
        richer = search.walk(((widths, r) for r in range(rung + 2, CHEAPEST + 1, 2)), make, start)
        leaner = ((widths, r) for r in range(rung - 2, -1, -2))
        return richer if richer != start else search.walk(leaner, make, start)

    sizes: list[tuple[Widths, int]] = []
    losses: list[float] = []
    rung = USUAL_RUNG
    for widths in map(growths.uniform, WIDEST):
        # Once wider stops paying, the full width may still: it brings one-hot registers.
        stalled = bool(losses) and losses[-1] > min(losses)
        if stalled and (search.trials_left < _TRIALS_TO_REFINE or 3 < widths[0] < FULL_WIDTH):
            continue
        if search.trials_left <= 0 or (rung := richest_rung(growths, widths, rung, rung)) < 0:
            break
        # One qubit a column is seldom the winner, so its price waits until it is.
        sizes.append(priced((widths, rung)) if sizes else (widths, rung))
        losses.append(search.loss(make(sizes[-1])))
        rung = sizes[-1][1]
    if not sizes:
        raise too_few_gates(max_gates)
    best = priced(sizes[np.argmin(losses)])
    for change in (1, -1):
        for index, name in enumerate(draft.columns):
            if (width := len(growths.trimmed(*best)[1].schema.qubits(name)) + change) > 0:
                widths = (*best[0][:index], width, *best[0][index + 1 :])
                best = search.walk([(widths, best[1])], make, best)
    return search.winner()
