"""Search for the circuit whose rows one chip is predicted to give best. No shot is spent."""

import math
import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
from numpy.random import default_rng

from qtabq.ansatz import Ansatz
from qtabq.ansatz.parts import WIRINGS
from qtabq.engines import MAX_STATES
from qtabq.mitigation.correction import Correction
from qtabq.mitigation.fine_tune import Calibration, calibrate
from qtabq.mitigation.invalid_shots import drop_invalid
from qtabq.model.model import Model
from qtabq.notices import progress_bar
from qtabq.table import Draft, Schema, grown_layout, paper_layout
from qtabq.training.bounds import Bounds
from qtabq.training.fitting import CircuitSettings, fit_fixed, train
from qtabq.training.growth.gate_budget import grow_within
from qtabq.training.growth.grow import grow
from qtabq.training.growth.term_search import Prices

if TYPE_CHECKING:
    from qtabq.evaluation import Scorer
    from qtabq.hardware import Device, FeedForwardResources

_MOST_SCORED_ROWS = 50_000  # about as many as the shots that they are compared with
# Shots for each candidate: chance then moves a score by about 0.0003, at any width.
_CELLS, _LEAST_SHOTS, _MOST_SHOTS = 400_000, 10_000, 60_000
_PRICE_OF_TWICE_THE_SHOTS = 0.002  # in score; dropped shots are paid for, and give no row
_ROUNDS_TO_RANK, _ROUNDS_TO_FINISH = 1, 4  # of correction; the first does most of the good


_SEARCH_RESTARTS = 3  # a search trains a dozen circuits, and only has to rank them


def fit_for_chip(
    source: Draft | Model,
    table: pd.DataFrame,
    weights: np.ndarray | None,
    settings: CircuitSettings,
    device: "Device",
    rng: np.random.Generator,
) -> Model:
    """Return the circuit that `device` is predicted to run best, with its correction."""
    progress, bounds = settings.progress, settings.bounds
    settings = replace(settings, progress=False, keep_on_interrupt=False)
    if device.feed_forward:
        if settings.kind == "grown" and isinstance(source, Draft):
            return grow_for_feed_forward(
                source, table, device, bounds.max_qubits, rng, progress=progress
            )
        model = train(source, table, weights, settings, rng)
        device.compile(model.program(), model.angles)  # refuses what cannot run there
        return model
    search = ChipSearch(table, device, rng, sample_weight=weights, progress=progress)
    if isinstance(source, Model) or settings.kind == "own":
        model, correction = search.corrected(train(source, table, weights, settings, rng))
    elif settings.kind == "grown":
        model, correction = grow_for_chip(search, source, bounds, rng)
    else:
        quick = replace(settings, restarts=min(settings.restarts, _SEARCH_RESTARTS))

        def fit(schema: Schema, ansatz: Ansatz) -> Model | None:
            return None if bounds.excess(ansatz) else fit_fixed(schema, ansatz, source, quick, rng)

        widest = settings.circuit_for(source)[0]
        model, correction = layer_for_chip(
            search, source, widest, settings.encoding, settings.depth, fit
        )
    return replace(model, correction=correction)


class ChipSearch:
    """Judges candidates as they would run: placed, corrected, noisy, unrepaired and decoded."""

    def __init__(
        self,
        table: pd.DataFrame,
        device: "Device",
        rng: np.random.Generator,
        *,
        sample_weight: np.ndarray | None = None,
        progress: bool = False,
    ) -> None:
        self.device, self.progress = device, progress
        self._seed = int(rng.integers(1 << 62))
        self._scorer: Scorer | None = None
        rows, weighted = min(len(table), _MOST_SCORED_ROWS), sample_weight is not None
        self._real = table.sample(rows, replace=weighted, weights=sample_weight, random_state=0)
        self._shots = int(np.clip(_CELLS // table.shape[1], _LEAST_SHOTS, _MOST_SHOTS))
        self._judged: dict[Ansatz, tuple[float, Model]] = {}
        self._refusal: ValueError | None = None

    def loss(self, candidate: Model | None) -> float:
        """Return a candidate's predicted loss, which is infinite if it cannot run."""
        from qtabq.hardware import TooLargeError

        if candidate is None:
            return math.inf
        if candidate.ansatz not in self._judged:
            try:
                self._judged[candidate.ansatz] = self._try(candidate), candidate
            except TooLargeError as error:
                self._refusal = self._refusal or error
                return math.inf
        return self._judged[candidate.ansatz][0]

    def winner(self) -> tuple[Model, Correction]:
        """Return the best candidate so far, with its correction."""
        from qtabq.hardware import Device

        if not self._judged:
            raise self._refusal or ValueError("No circuit fits the bounds. Raise them.")
        best = min(self._judged.values(), key=lambda pair: pair[0])[1]
        if best.ansatz.routes is not None:
            # Its bits were fitted one by one, each to only a few controls, which leaves a column
            # a point or two from its own distribution even without noise.
            ideal = self._calibrate(best, _ROUNDS_TO_FINISH, Device("aer")).correction
            best = replace(best, angles=ideal.angles)
        return self.corrected(best)

    def corrected(self, model: Model) -> tuple[Model, Correction]:
        """Place one circuit, and fit its angles against the predicted noise."""
        return model, self._calibrate(model, _ROUNDS_TO_FINISH, self.device).correction

    def _calibrate(self, model: Model, rounds: int, device: "Device") -> Calibration:
        real = model.schema.encode(self._real)
        return calibrate(model, real, device, rounds=rounds, shots=self._shots, seed=self._seed)

    def _try(self, candidate: Model) -> float:
        from qtabq.evaluation import Scorer

        found = self._calibrate(candidate, _ROUNDS_TO_RANK, self.device)
        if not len(found.values):
            return math.inf
        self._scorer = self._scorer or Scorer(self._real, schema=candidate.schema)
        rows = candidate.schema.decode(found.values, np.random.default_rng(self._seed))
        loss = 1 - self._scorer.overall_score(rows)
        return loss - _PRICE_OF_TWICE_THE_SHOTS * math.log2(found.valid_share)


_BEARABLE_FLIPS = 0.03  # of each bit; circuits grown on IBM's chips settle near this
_ROUTED_GATES = 3  # that a transpiler makes of one gate, where not every pair is coupled


def grow_for_chip(
    search: ChipSearch, draft: Draft, bounds: Bounds, rng: np.random.Generator
) -> tuple[Model, Correction]:
    """Grow on the coupling map. A chip that could bear far more gates also gets a free circuit.

    That one has richer rotations than a walk can make, and is routed by the transpiler.
    """
    from qtabq.circuits import two_qubit_count
    from qtabq.training.lattice.grow import grow_on_chip

    device = search.device
    if "layout" in device.settings:
        raise ValueError(
            f"optimize_for chooses a grown circuit's qubits, but {device!r} pins them. "
            "Pass the device without layout=."
        )
    models, lattice = grow_on_chip(draft, device, bounds, rng, progress=search.progress)
    qubits = max([model.ansatz.num_qubits for model in models] or [2 * len(draft.columns)])
    flips_per_gate = 2 * lattice.usual_flips * (1 if device.chip.all_to_all else _ROUTED_GATES)
    gates = _BEARABLE_FLIPS * qubits / flips_per_gate if flips_per_gate else sys.maxsize
    if not models:  # the stated bits need some gates, however noisy the chip
        gates = max(gates, 2 * sum(2 ** (draft.spec(name).bits or 0) for name in draft.columns))
    if bounds.max_two_qubit_gates is not None:
        gates = min(gates, bounds.max_two_qubit_gates)
    if all(gates > two_qubit_count(model.ansatz) for model in models):
        width = bounds.max_qubits if device.num_qubits is None else len(lattice.qubits)
        width = width and min(width, bounds.max_qubits or width)
        models.append(grow_within(draft, Bounds(width, int(gates)), rng))
    for model in models:
        search.loss(model)
    return search.winner()


Shape = tuple[int, int, str]
"""Which of the ever narrower schemas, the depth, and the wiring."""


def layer_for_chip(
    search: ChipSearch,
    draft: Draft,
    widest: Schema,
    encoding: str,
    most_layers: int,
    train: Callable[[Schema, Ansatz], Model | None],
) -> tuple[Model, Correction]:
    """Try each wiring ever deeper, then ever fewer bits for numbers, then deeper again.

    `train` returns None for a circuit that is over the user's bounds.
    """
    first = widest.registers[0]
    sizes = range(0 if first.one_hot or encoding == "row-index" else first.size - 1, 0, -1)
    fewer = (paper_layout(draft, encoding, MAX_STATES, size) for size in sizes)
    schemas = list({schema.layout: schema for schema in (widest, *fewer)}.values())

    with progress_bar(None, "circuit", search.progress) as bar:

        @cache
        def loss(shape: Shape) -> float:
            schema, (depth, wiring) = schemas[shape[0]], shape[1:]
            bar.update()
            return search.loss(
                train(schema, Ansatz.layered(schema.registers, depth, wiring=wiring))
            )

        def deepened(size: int, depth: int, wiring: str) -> Shape:
            return _descend(((size, d, wiring) for d in range(depth, most_layers + 1)), loss)

        _, depth, wiring = min((deepened(0, 1, wiring) for wiring in WIRINGS), key=loss)
        deepened(*_descend(((size, depth, wiring) for size in range(len(schemas))), loss))
    return search.winner()


def _descend(shapes: Iterator[Shape], loss: Callable[[Shape], float]) -> Shape:
    """Follow `shapes` for as long as the loss does not rise, and return the best."""
    best = next(shapes)
    for shape in shapes:
        if loss(best) < loss(shape):
            break
        best = min(best, shape, key=loss)
    return best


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
