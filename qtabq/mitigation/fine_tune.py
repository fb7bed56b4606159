"""Measure one circuit a round on a device, and refit exactly against the bias that it shows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from qtabq.mitigation.correction import ContingencyTables, Correction, corrected
from qtabq.mitigation.forecast import PredictedShots
from qtabq.mitigation.invalid_shots import TooFewRowsError, drop_invalid
from qtabq.mitigation.restoring import restore_columns
from qtabq.notices import warn
from qtabq.table_circuit import TableCircuit

if TYPE_CHECKING:
    from qtabq.hardware import Device

ROUNDS = 2  # the first gives nine tenths of the gain, and further ones almost nothing
SHOTS = 20_000  # a share is then right to 0.004, for about 10 QPU seconds a round
_EXACT_ROWS = 50_000  # their sampling error is below that of the shots that a user takes


@dataclass(frozen=True)
class Round:
    """Angles, the register values of their valid shots, and how far those are from real rows."""

    angles: np.ndarray
    values: np.ndarray
    shares: np.ndarray
    distance: float
    valid_share: float


@dataclass(frozen=True)
class Calibration:
    """A correction, and the restored register `values` of each valid shot predicted under it."""

    correction: Correction
    values: np.ndarray
    valid_share: float


def tuning_calls(rounds: int, shots: int) -> list[tuple[int, int]]:
    """One circuit for the angles as they are, then one for each round's."""
    return [(1, shots)] * (rounds + 1)


def tune(
    model: TableCircuit,
    angles: np.ndarray,
    real: np.ndarray,
    device: "Device",
    *,
    rounds: int,
    shots: int,
    restore: bool,
    rng: np.random.Generator,
) -> Correction:
    """Start from `angles`, and keep those whose own shots came closest to the `real` values."""
    from qtabq.hardware import BudgetError

    program, seeds = model.program(), np.random.default_rng(rng.integers(1 << 62))
    job_ids: list[tuple[str, ...]] = []

    def measure(angles: np.ndarray) -> np.ndarray:
        result = device.run(program, angles, shots, random_state=seeds)
        job_ids.append(result.job_ids)
        return result.bits[0]

    done: list[Round] = []
    reason = "rounds"
    try:
        with device.session():
            done.extend(islice(_rounds(model, angles, real, measure, rng), rounds + 1))
    except (BudgetError, KeyboardInterrupt) as error:
        if not done:
            raise
        reason = "budget" if isinstance(error, BudgetError) else "interrupted"
        warn(
            f"Fine-tuning stopped ({reason}) after {len(done) - 1} of {rounds} rounds, and keeps "
            f"the best angles that it measured. {error}".strip()
        )
    best = min(done, key=lambda each: each.distance)
    if not len(best.values):
        raise TooFewRowsError(
            f"None of {shots:,} shots on {device.name} stood for a row, so there is no bias to "
            "correct. Fit with QuantumSynthesizer(optimize_for=device), or raise shots.",
            model.rows(0, rng),
        )
    log = [
        {"distance": r.distance, "valid_share": r.valid_share, "job_ids": ids, "kept": r is best}
        for r, ids in zip(done, job_ids, strict=False)
    ]
    return Correction.on(device, model, best.angles.copy(), reason, log, restore=restore)


def calibrate(
    model: TableCircuit,
    real: np.ndarray,
    device: "Device",
    *,
    rounds: int,
    shots: int,
    seed: int = 0,
) -> Calibration:
    """Do what `tune` does on forecast shots, so that nothing is run on `device`.

    All forecasts share `seed`, so that chance favours no round and no candidate of a search.
    """

    def simulate(angles: np.ndarray) -> np.ndarray:
        return PredictedShots.of(model, device, angles, shots, seed).bits

    rng = np.random.default_rng([seed, 1])
    tried = islice(_rounds(model, model.angles, real, simulate, rng), rounds + 1)
    best = min(tried, key=lambda each: each.distance)
    values = restore_columns(model.schema, best.values, rng)[0]
    correction = Correction.on(device, model, best.angles, "calibration", [], restore=True)
    return Calibration(correction, values, best.valid_share)


@lru_cache(maxsize=8)
def recalibrated(model: TableCircuit, device: "Device") -> Correction:
    """Correct a model for a device's known noise, towards its own exact rows. No shot is spent."""
    exact = model.engine.sample(model.angles, _EXACT_ROWS, np.random.default_rng(0))
    real = exact[model.schema.is_row(exact)]
    return calibrate(model, real, device, rounds=ROUNDS, shots=_EXACT_ROWS).correction


def _rounds(
    model: TableCircuit,
    angles: np.ndarray,
    real: np.ndarray,
    measure: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> Iterator[Round]:
    """Yield `angles` as measured, then one correction after another of the best round so far."""
    tables, best, step = ContingencyTables(model.schema, model.ansatz, real), None, 1.0
    while True:
        values, valid = drop_invalid(model, measure(angles))
        shares = tables.shares(values)
        distance = tables.distance(shares) if len(values) else 1.0
        yield (last := Round(angles, values, shares, distance, float(valid.mean())))
        if best is None or last.distance < best.distance:
            best = last
        else:
            step /= 2
        if not len(best.values):
            return
        with threadpool_limits(1, "blas"):  # sums in one order, so a replay asks for the same job
            seen = best.shares, len(best.values)
            angles = corrected(model, best.angles, tables, *seen, rng, step=step)
