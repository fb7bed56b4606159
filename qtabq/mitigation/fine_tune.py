"""Measure one circuit a round on a device, and refit exactly against the bias that it shows."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from qtabq.mitigation.contingency import Margins
from qtabq.mitigation.correction import Correction, corrected
from qtabq.mitigation.invalid_shots import LEAST_VALID_SHARE, valid_values
from qtabq.model import Model

if TYPE_CHECKING:
    from qtabq.hardware import Device

ROUNDS = 2
SHOTS = 20_000


@dataclass(frozen=True)
class Round:
    """Angles, the register values of their shots, and how far those are from the real rows."""

    angles: np.ndarray
    values: np.ndarray
    shares: np.ndarray
    distance: float
    valid_share: float


def tuning_calls(rounds: int, shots: int) -> list[tuple[int, int]]:
    """One circuit for the angles as they are, then one for each round's."""
    return [(1, shots)] * (rounds + 1)


def tuning_rounds(
    model: Model,
    angles: np.ndarray,
    values: np.ndarray,
    measure: Callable[[np.ndarray], np.ndarray],
    misread: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[Round]:
    """Yield `angles` as measured, then one correction after another of the best round so far."""
    margins, best = Margins(model.schema, model.ansatz, values), None
    step, invalid = 1.0, "auto"
    while True:
        found, valid = valid_values(
            model.schema,
            model.ansatz,
            model.angles,
            measure(angles),
            invalid=invalid,
            misread=misread,
            random_state=rng,
        )
        if best is None and valid.mean() < LEAST_VALID_SHARE:
            invalid = "repair"  # later rounds are judged in the same way
        shares = margins.shares(found)
        yield (last := Round(angles, found, shares, margins.distance(shares), float(valid.mean())))
        if best is None or last.distance < best.distance:
            best = last
        else:
            step /= 2
        with threadpool_limits(1, "blas"):  # sums in one order, so a replay asks for the same job
            seen = best.shares, len(best.values)
            angles = corrected(
                model.schema, model.ansatz, best.angles, margins, *seen, rng, step=step
            )


def tune(
    model: Model,
    angles: np.ndarray,
    values: np.ndarray,
    device: "Device",
    *,
    rounds: int,
    shots: int,
    rng: np.random.Generator,
) -> Correction:
    """Start from `angles`, and keep those whose own shots came closest to the real `values`."""
    from qtabq.hardware import BudgetError

    program, seeds = model.program(), np.random.default_rng(rng.integers(1 << 62))
    job_ids: list[tuple[str, ...]] = []

    def measure(angles: np.ndarray) -> np.ndarray:
        result = device.run(program, angles, shots, random_state=seeds)
        job_ids.append(result.job_ids)
        return result.bits[0]

    done: list[Round] = []
    reason, misread = "rounds", device.readout_errors(program)
    try:
        with device.session():
            coming = tuning_rounds(model, angles, values, measure, misread, rng)
            done.extend(islice(coming, rounds + 1))
    except (BudgetError, KeyboardInterrupt) as error:
        if not done:
            raise
        reason = "budget" if isinstance(error, BudgetError) else "interrupted"
        warnings.warn(
            f"Fine-tuning stopped ({reason}) after {len(done) - 1} of {rounds} rounds, and keeps "
            f"the best angles that it measured. {error}".strip(),
            stacklevel=3,
        )
    best = min(done, key=lambda each: each.distance)
    log = [
        {"distance": r.distance, "valid_share": r.valid_share, "job_ids": ids, "kept": r is best}
        for r, ids in zip(done, job_ids, strict=False)
    ]
    return Correction.on(device, model.ansatz, best.angles.copy(), reason, log)
