"""Grow the best circuit that one chip can run with feed-forward. No shot is spent.

This form has no routing and no two-qubit gates, so the default circuit is often the best. But it
must fit IBM's limit on broadcasts, and a qubit decoheres while it waits through many `if`s. Both
call for fewer bits and fewer rotations.
"""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
from numpy.random import default_rng

from qtabq.mitigation.invalid_shots import drop_invalid
from qtabq.model import Model
from qtabq.table import Draft, grown_layout
from qtabq.training.growth.grow import grow
from qtabq.training.growth.prices import Prices
from qtabq.training.progress import progress_bar

if TYPE_CHECKING:
    from qtabq.hardware import Device, FeedForwardResources

# The most qubits for a column, and the nats added to a rotation's price, from rich to lean. Each
# price doubles the one before, and the last leaves the columns independent.
_SIZES = ((None, 0), (None, 1), (7, 2), (6, 4), (5, 8), (4, 16), (3, 32), (2, 64), (1, 1e9))
# What a step between sizes typically divides the broadcasts by: from 1.1 among the rich to over 2
# among the lean. It spares a wide table the growth of sizes that cannot fit.
_SIZE_RATIO = 1.7
# Two samples of this size differ by this much in score. A finer circuit also has detail that the
# score does not see, so a coarser one must beat it by more, and the search ends where none can.
_SHOTS, _CHANCE_GAIN = 30_000, 0.0005


def grow_for_feed_forward(
    draft: Draft,
    table: pd.DataFrame,
    device: "Device",
    max_qubits: int | None,
    rng: np.random.Generator,
    *,
    progress: bool = False,
) -> Model:
    """Return the richest circuit within the limit, or a leaner one if its noisy rows are better."""
    from qtabq.evaluation import Scorer
    from qtabq.hardware import TooLargeError

    seed, scorer = int(rng.integers(1 << 62)), None
    best, best_score = None, -np.inf
    with progress_bar(len(_SIZES), "circuit", progress) as bar:
        for model in _fitting_circuits(draft, device, max_qubits, rng, bar.update):
            scorer = scorer or Scorer(table, schema=model.schema)
            shots = device.simulate(model.program(), model.angles, _SHOTS, random_state=seed)
            rows = model.schema.decode(drop_invalid(model, shots.bits[0])[0], default_rng(seed))
            if (score := scorer.overall_score(rows)) > best_score + _CHANCE_GAIN or best is None:
                best, best_score = model, score
            noiseless = scorer.overall_score(model.rows(_SHOTS, default_rng(seed)))
            if noiseless <= best_score + _CHANCE_GAIN:  # leaner ones cannot win, even without noise
                break
    if best is None:
        raise TooLargeError(
            f"No circuit for this table fits the broadcasts that {device.name} allows. Select "
            "fewer columns, or state fewer bits."
        )
    return best


def _fitting_circuits(
    draft: Draft,
    device: "Device",
    max_qubits: int | None,
    rng: np.random.Generator,
    advance: Callable[[int], object],
) -> Iterator[Model]:
    """Yield, from rich to lean, the circuits that fit however IBM counts its broadcasts."""
    index = 0
    while index < len(_SIZES):
        widest, extra = _SIZES[index]
        schema = grown_layout(draft, max_qubits, widest)
        if not schema.registers:
            raise ValueError("No column varies, so there is no circuit to optimise.")
        prices = Prices(angle=Prices().angle + extra)
        model = grow(schema, draft, deepcopy(rng), prices)
        found = cast("FeedForwardResources", device.resources(model.program(), ()))
        if (share := found.worst_broadcast_share) <= 1:
            yield model
        hopeless = int(math.log(max(share, 1), _SIZE_RATIO))
        step = max(1, min(hopeless, len(_SIZES) - 1 - index))
        index += step
        advance(step)
