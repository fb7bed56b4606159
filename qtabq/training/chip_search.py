"""Search for the circuit whose rows one chip is predicted to give best. No shot is spent.

`ChipSearch` judges every candidate alike. Each kind of circuit has a function that proposes them.
"""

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
from qtabq.errors import TooLargeError
from qtabq.mitigation.fine_tune import Calibration, calibrate
from qtabq.mitigation.forecast import PredictedShots
from qtabq.mitigation.invalid_shots import drop_invalid
from qtabq.model.model import Model
from qtabq.notices import progress_bar
from qtabq.table import Draft, Schema, grown_layout
from qtabq.table.layouts.line import layered_layout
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
_MANY_BITS = 16  # with more, one fewer is too small a step for a forecast to tell
_BEARABLE_FLIPS = 0.03  # of each bit; circuits grown on IBM's chips settle near this
_ROUTED_GATES = 3  # that a transpiler makes of one gate, where not every pair is coupled

# For feed-forward: the most qubits for a column, and the nats added to a rotation's price, from
# rich to lean. Each price doubles the one before, and the last leaves the columns independent.
_SIZES = ((None, 0), (None, 1), (7, 2), (6, 4), (5, 8), (4, 16), (3, 32), (2, 64), (1, 1e9))
# What a step between sizes typically divides the broadcasts by: from 1.1 among the rich to over 2
# among the lean. It spares a wide table the growth of sizes that cannot fit.
_SIZE_RATIO = 1.7
# Two samples of this size differ by this much in score. A richer circuit also has detail that the
# score does not see, so a leaner one must beat it by more.
_FEED_FORWARD_SHOTS, _CHANCE_GAIN = 30_000, 0.0005

Shape = tuple[int, int, str]
"""Of a layered circuit: how often its binary qubits were lessened, the depth, and the wiring."""


def fit_for_chip(
    source: Draft | Model,
    table: pd.DataFrame,
    weights: np.ndarray | None,
    settings: CircuitSettings,
    device: "Device",
    rng: np.random.Generator,
) -> Model:
    """Return the circuit that `device` is predicted to run best, with its correction."""
    search = ChipSearch(table, weights, device, rng, progress=settings.progress)
    settings = replace(settings, progress=False, keep_on_interrupt=False)
    proposers = _FEED_FORWARD_PROPOSERS if device.feed_forward else _STATIC_PROPOSERS
    if isinstance(source, Model) or settings.kind not in proposers:
        return search.corrected(train(source, table, weights, settings, rng))
    proposers[settings.kind](search, source, settings, rng)
    return search.winner()


class ChipSearch:
    """Judges candidates by their rows as `sample` would give them, against the weighted table.

    So they are placed, corrected, noisy and unrepaired. All are judged from the same seed.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        weights: np.ndarray | None,
        device: "Device",
        rng: np.random.Generator,
        *,
        progress: bool = False,
    ) -> None:
        self.device, self.progress = device, progress
        self._seed = int(rng.integers(1 << 62))
        self._scorer: Scorer | None = None
        rows, weighted = min(len(table), _MOST_SCORED_ROWS), weights is not None
        self._real = table.sample(rows, replace=weighted, weights=weights, random_state=0)
        self._shots = int(np.clip(_CELLS // table.shape[1], _LEAST_SHOTS, _MOST_SHOTS))
        self._margin = 0.0
        if device.feed_forward:
            self._shots, self._margin = _FEED_FORWARD_SHOTS, _CHANCE_GAIN
        self._losses: dict[Ansatz, float] = {}
        self._best: Model | None = None
        self._refusal: ValueError | None = None

    def loss(self, candidate: Model) -> float:
        """Enter a candidate, and return its predicted loss: infinite if it cannot run."""
        if candidate.ansatz not in self._losses:
            try:
                self._losses[candidate.ansatz] = loss = self._predicted_loss(candidate)
            except TooLargeError as error:
                self.refuse(error)
                return math.inf
            if self._beats_the_best(loss):
                self._best = candidate
        return self._losses[candidate.ansatz]

    def refuse(self, reason: ValueError) -> None:
        """Note why a candidate is out. The first reason is raised if all of them are."""
        self._refusal = self._refusal or reason

    def would_win_without_noise(self, candidate: Model) -> bool:
        rows = candidate.rows(self._shots, default_rng(self._seed))
        return self._beats_the_best(1 - self._score(candidate, rows))

    def winner(self) -> Model:
        """Return the best candidate so far, with its correction."""
        from qtabq.hardware import Device

        if (best := self._best) is None:
            raise self._refusal or ValueError("No circuit fits the bounds. Raise them.")
        if best.ansatz.routes is not None:
            # Its bits were fitted one by one, each to only a few controls, which leaves a column
            # a point or two from its own distribution even without noise.
            ideal = self._calibrate(best, _ROUNDS_TO_FINISH, Device("aer")).correction
            best = replace(best, angles=ideal.angles)
        return self.corrected(best)

    def corrected(self, model: Model) -> Model:
        """Place one circuit, and fit its angles against the predicted noise."""
        if self.device.feed_forward:  # the device compensates, so it only has to take the circuit
            self.device.compile(model.program(), model.angles)
            return model
        found = self._calibrate(model, _ROUNDS_TO_FINISH, self.device)
        return replace(model, correction=found.correction)

    def _beats_the_best(self, loss: float) -> bool:
        return self._best is None or loss < self._losses[self._best.ansatz] - self._margin

    def _calibrate(self, model: Model, rounds: int, device: "Device") -> Calibration:
        real = model.schema.encode(self._real)
        return calibrate(model, real, device, rounds=rounds, shots=self._shots, seed=self._seed)

    def _predicted_loss(self, candidate: Model) -> float:
        if self.device.feed_forward:
            shots = PredictedShots.of(
                candidate, self.device, candidate.angles, self._shots, self._seed
            )
            values, valid = drop_invalid(candidate, shots.bits)
            valid_share = float(valid.mean())
        else:
            found = self._calibrate(candidate, _ROUNDS_TO_RANK, self.device)
            values, valid_share = found.values, found.valid_share
        if not len(values):
            return math.inf
        score = self._score(candidate, candidate.schema.decode(values, default_rng(self._seed)))
        return 1 - score - _PRICE_OF_TWICE_THE_SHOTS * math.log2(valid_share)

    def _score(self, candidate: Model, rows: pd.DataFrame) -> float:
        from qtabq.evaluation import Scorer

        self._scorer = self._scorer or Scorer(self._real, schema=candidate.schema)
        return self._scorer.overall_score(rows)


def _propose_on_lattice(
    search: ChipSearch, draft: Draft, settings: CircuitSettings, rng: np.random.Generator
) -> None:
    """Grow on the coupling map. A chip that could bear far more gates also gets a free circuit.

    That one has richer rotations than a walk can make, and is routed by the transpiler.
    """
    from qtabq.circuits import two_qubit_count  # Qiskit loads slowly, and exact work needs none
    from qtabq.training.lattice.grow import grow_on_chip

    device, bounds = search.device, settings.bounds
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


def _propose_layered(
    search: ChipSearch, draft: Draft, settings: CircuitSettings, rng: np.random.Generator
) -> None:
    """Try each wiring ever deeper, then ever fewer bits for numbers, then deeper again."""
    quick = replace(settings, restarts=min(settings.restarts, _SEARCH_RESTARTS))

    @cache
    def narrowing(wiring: str) -> list[Schema]:
        found = [layered_layout(draft, settings.encoding, wiring)]
        size = sum(register.size for register in found[0].registers if not register.one_hot)
        while settings.encoding != "row-index" and (size := size - 1 - size // _MANY_BITS) > 0:
            found.append(layered_layout(draft, settings.encoding, wiring, size))
        return list({schema.layout: schema for schema in found}.values())

    settings.circuit_for(draft)  # refuses a table in which nothing varies
    with progress_bar(None, "circuit", search.progress) as bar:

        @cache
        def loss(shape: Shape) -> float:
            size, depth, wiring = shape
            schema = narrowing(wiring)[size]
            ansatz = Ansatz.layered(schema.registers, depth, wiring=wiring)
            bar.update()
            if settings.bounds.excess(ansatz):
                return math.inf
            return search.loss(fit_fixed(schema, ansatz, draft, quick, rng))

        def deepened(size: int, depth: int, wiring: str) -> Shape:
            return _descend(((size, d, wiring) for d in range(depth, settings.depth + 1)), loss)

        _, depth, wiring = min((deepened(0, 1, wiring) for wiring in WIRINGS), key=loss)
        sizes = range(len(narrowing(wiring)))
        deepened(*_descend(((size, depth, wiring) for size in sizes), loss))


def _descend(shapes: Iterator[Shape], loss: Callable[[Shape], float]) -> Shape:
    """Follow `shapes` for as long as the loss does not rise, and return the best."""
    best = next(shapes)
    for shape in shapes:
        if loss(best) < loss(shape):
            break
        best = min(best, shape, key=loss)
    return best


def _propose_feed_forward(
    search: ChipSearch, draft: Draft, settings: CircuitSettings, rng: np.random.Generator
) -> None:
    """Grow from rich to lean, and enter the circuits that fit however IBM counts its broadcasts.

    This form has no routing and no two-qubit gates, so the default circuit is often the best. But
    a qubit decoheres while it waits through many `if`s.
    """
    device, index = search.device, 0
    search.refuse(
        TooLargeError(
            f"No circuit for this table fits the broadcasts that {device.name} allows. Select "
            "fewer columns, or state fewer bits."
        )
    )
    with progress_bar(len(_SIZES), "circuit", search.progress) as bar:
        while index < len(_SIZES):
            widest, extra = _SIZES[index]
            schema = grown_layout(draft, settings.bounds.max_qubits, widest)
            if not schema.registers:
                raise ValueError("No column varies, so there is no circuit to optimise.")
            prices = Prices(angle=Prices().angle + extra)
            model = grow(schema, draft, deepcopy(rng), prices)
            found = cast("FeedForwardResources", device.resources(model.program(), ()))
            if (share := found.worst_broadcast_share) <= 1:
                search.loss(model)
                if not search.would_win_without_noise(model):  # nor would a leaner one
                    return
            hopeless = int(math.log(max(share, 1), _SIZE_RATIO))
            step = max(1, min(hopeless, len(_SIZES) - 1 - index))
            index += step
            bar.update(step)


_STATIC_PROPOSERS = {"grown": _propose_on_lattice, "layered": _propose_layered}
_FEED_FORWARD_PROPOSERS = {"grown": _propose_feed_forward}
