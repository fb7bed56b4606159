"""Measure one circuit a round on a device, and refit exactly against the bias that it shows."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from qtabq.ansatz import Ansatz
from qtabq.table import Schema
from qtabq.training.correction import Correction, corrected
from qtabq.training.margins import Margins
from qtabq.training.repair import LEAST_VALID_SHARE, valid_values

if TYPE_CHECKING:
    from qtabq.hardware import Device

ROUNDS = 2
SHOTS = 20_000


def tuning_calls(rounds: int, shots: int) -> list[tuple[int, int]]:
    """One circuit for the angles as they are, then one for each round's."""
    return [(1, shots)] * (rounds + 1)


def tune(
    schema: Schema,
    ansatz: Ansatz,
    ideal: np.ndarray,
    angles: np.ndarray,
    values: np.ndarray,
    device: "Device",
    *,
    rounds: int,
    shots: int,
    rng: np.random.Generator,
) -> Correction:
    """Start from `angles`, and keep those whose own shots came closest to the real `values`."""
    from qtabq.circuits import AnsatzProgram
    from qtabq.hardware import BudgetError

    program, margins = AnsatzProgram(ansatz), Margins(schema, ansatz, values)
    misread = device.readout_errors(program)
    log: list[dict[str, Any]] = []
    best, step, invalid, reason = 0, 1.0, "auto", "rounds"
    tried: list[tuple[np.ndarray, np.ndarray, int]] = []
    # Drawn first, so that a replay asks for the same jobs.
    seeds = rng.integers(1 << 62, size=rounds + 1).tolist()
    try:
        for index, seed in enumerate(seeds):
            if tried:
                start, shares, count = tried[best]
                with threadpool_limits(1, "blas"):  # sums in one order, for the same reason
                    angles = corrected(
                        schema, ansatz, start, margins, shares, count, rng, step=step
                    )
            result = device.run(program, angles, shots, random_state=seed)
            measured, valid = valid_values(
                schema,
                ansatz,
                ideal,
                result.bits[0],
                invalid=invalid,
                misread=misread,
                random_state=rng,
            )
            if valid.mean() < LEAST_VALID_SHARE and not index:
                invalid = "repair"  # every round is judged in the same way
            shares = margins.shares(measured)
            tried.append((angles, shares, len(measured)))
            log.append(
                {
                    "round": index,
                    "distance": margins.distance(shares),
                    "valid_share": float(valid.mean()),
                    "job_ids": result.job_ids,
                }
            )
            if log[index]["distance"] <= log[best]["distance"]:
                best = index
            else:
                step /= 2
    except (BudgetError, KeyboardInterrupt) as error:
        if not log:
            raise
        reason = "budget" if isinstance(error, BudgetError) else "interrupted"
        warnings.warn(
            f"Fine-tuning stopped ({reason}) after {len(log) - 1} of {rounds} rounds, and keeps "
            f"the best angles that it measured. {error}".strip(),
            stacklevel=4,
        )
    rows = [row | {"kept": row["round"] == best} for row in log]
    return Correction.on(device, ansatz, tried[best][0].copy(), reason, rows)
