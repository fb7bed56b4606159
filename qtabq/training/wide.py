"""Start and train a circuit that has far more outcomes than any table has rows.

From random angles its gradient vanishes, and a likelihood alone leaves single columns off. So it
starts from each column's own distribution, takes in its gates from the last to the first, and pays
for every error in a column's marginal, which the engine gives exactly.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import ceil, prod
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from qtabq.ansatz import Ansatz
from qtabq.ansatz.formulas import angle_index
from qtabq.ansatz.gate_angles import GateAngles, UndefinedAngleError, backing_off
from qtabq.ansatz.parts import NARROW_BITS
from qtabq.engines import Engine, engine_for
from qtabq.engines.chain.splits import find_splits
from qtabq.engines.draws import tally
from qtabq.engines.tensor.engine import TensorEngine
from qtabq.engines.turns import Slots
from qtabq.training.starts import defined_near, random_angles

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]

_NOISE = 0.02  # radians, which take the start off the saddle points at zero
_START_STEPS = 60  # of L-BFGS
_SMALLEST_SHARE = 1e-4  # is added to a marginal's cells, so that an amplitude can change its sign
_BATCH, _UPDATES = 1024, 8  # rows of one of Adam's updates, and the updates of a step
_RATE, _WARMING = 0.05, 50  # radians an update, and the updates over which it rises to that
_DECAYS = 0.9, 0.99  # of Adam's moments
_FLAT = 1e-8  # a smaller slope is rounding
_PRIOR_CELLS = 1.5  # for each angle, so many cells with no relations join those of the table
_COPIES = 16  # of a row in one batch, at most; they differ only in such cells
_STANDARD_ERRORS = 2  # by which held-out rows must prefer an earlier step
_HELD_SHARE, _MOST_HELD = 0.1, 2048  # of the rows; more would rank the steps no better
_HEAVIEST = 3  # mean weights; a row that stands for more than these is held out only in part
# A log-likelihood is infinite at zero, so it keeps each real amplitude at the sign that it has.
# Each round therefore adds so much of the row's chance with shuffled columns, and the next less.
# From over 1, a shallow circuit gives up the rows that it finds hard, and never regains them.
_SOFTENINGS = np.geomspace(0.5, 0.01, 6)
_OPENING = 0.1  # the share of Adam's steps in which the gates are taken in
_LAST_SHARE, _LAST_BATCH, _LAST_SOFTENING = 0.2, 16_384, 0.01  # of the rounds of L-BFGS
_FEWEST = 30  # steps, which bring the marginals within sampling error
_PRICES = 3.0, 30.0  # of the marginals' divergence; a high one at once would undo relations


def is_wide(ansatz: Ansatz) -> bool:
    """Say whether an ansatz has so many outcomes, and interferes. A chain is easy at any width."""
    outcomes = 1 << ansatz.gates.width if ansatz.gates else prod(ansatz.shape)
    return outcomes > 1 << NARROW_BITS and find_splits(ansatz) is None


def column_loss(engine: Engine, values: np.ndarray, shares: np.ndarray) -> Loss:
    """Return the sum over registers of the KL divergence from the rows' marginal."""
    sizes = enumerate(engine.ansatz.shape)
    real = [np.bincount(values[:, register], shares, size) for register, size in sizes]
    groups, whole = [[register] for register in range(len(real))], np.concatenate(real)

    def loss(angles: np.ndarray) -> tuple[float, np.ndarray]:
        found, pullback = engine.marginals(angles, groups)
        odds = (whole + _SMALLEST_SHARE) / (np.concatenate(found) + _SMALLEST_SHARE)
        slopes = np.split(-odds, np.cumsum(engine.ansatz.shape)[:-1])
        return float((whole + _SMALLEST_SHARE) @ np.log(odds)), pullback(slopes)

    return loss


def column_angles(
    ansatz: Ansatz, values: np.ndarray, shares: np.ndarray, rng: np.random.Generator, *, exact: bool
) -> np.ndarray:
    """Return angles at which each register has about the rows' own distribution.

    The gates that join no two sites are fitted first, which takes no simulation of the circuit,
    and the others stay near zero. With `exact`, an engine then refits them all.
    """
    noise = rng.normal(0, _NOISE, ansatz.num_angles)
    alone, own, free = _unentangled(ansatz)
    angles = defined_near(ansatz, np.zeros(len(noise)), noise)
    if alone.rotations:  # or a long ladder of Givens rotations would never reach its last labels
        angles[own] += _shared(alone, random_angles(alone, rng, 0))
    if free.any():
        loss = column_loss(engine_for(alone), values, shares)
        angles[own] = _minimum(loss, angles[own], free, _START_STEPS)
    if exact:
        angles = _minimum(
            column_loss(engine_for(ansatz), values, shares), angles, True, _START_STEPS
        )
    return angles


class _Rows(NamedTuple):
    """Rows as the sites' digits, their shares, and their logs with shuffled columns."""

    digits: np.ndarray
    shares: np.ndarray
    shuffled: np.ndarray

    def floors(self, soften: float) -> np.ndarray:
        return np.asarray(self.shuffled + np.log(soften))


class _Table:
    """Distinct rows, in whose batches some cells come from other rows: the more, the fewer rows."""

    def __init__(self, engine: TensorEngine, values: np.ndarray, weights: np.ndarray) -> None:
        self._engine, is_there = engine, weights > 0
        self._values, self._shares = tally(values[is_there], weights[is_there])
        self._edges, self._count = self._shares.cumsum()[:-1], int(is_there.sum())
        prior = _PRIOR_CELLS * engine.ansatz.num_angles
        self._swapped = prior / (prior + self._count * values.shape[1])

    def batch(self, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A draw is spread evenly, which lessens its noise."""
        size = min(most, _COPIES * self._count)
        values = self._values[self._edges.searchsorted((np.arange(size) + rng.random(size)) / size)]
        count = rng.binomial(values.size, self._swapped)
        rows, others, columns = rng.integers([[size], [size], [values.shape[1]]], size=(3, count))
        values[rows, columns] = values[others, columns]
        return values, np.full(size, 1 / size)


def train_wide(
    engine: TensorEngine,
    angles: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray | None,
    steps: int,
    record: Callable[[np.ndarray, float], None],
    rng: np.random.Generator,
) -> None:
    """After each step, `record` the angles to keep and the held-out rows' log-likelihood at them.

    Adam learns the relations, and L-BFGS then puts the marginals right. The last round takes in
    the held-out rows, and is as long as they let the one before be.
    """
    weights = np.ones(len(values)) if weights is None else weights
    every = tally(values, weights)
    columns = [np.bincount(column, every[1]) for column in every[0].T]
    marginal_loss, at = column_loss(engine, *every), engine.digits(values[:1])[0]

    def rows_of(own: np.ndarray, shares: np.ndarray) -> _Rows:
        shuffled = np.log([column[value] for column, value in zip(columns, own.T, strict=True)])
        return _Rows(engine.digits(own)[1], shares, shuffled.sum(axis=0))

    def row_loss(rows: _Rows, soften: float, angles: np.ndarray) -> tuple[float, np.ndarray]:
        (state, pull_back), floors = engine.differentiable_state(angles), rows.floors(soften)
        logs, slopes = state.row_logs(at, rows.digits, rows.shares, floors)
        return -rows.shares @ np.logaddexp(logs, floors), -pull_back(slopes)

    def goes_on(watch: _Watch, angles: np.ndarray) -> bool:
        watch.see(angles, engine.state(angles).row_logs(at, held.digits)[0])
        record(watch.kept.angles, watch.kept.log_likelihood)
        return not watch.is_over

    def settled(start: np.ndarray, rows: _Table, price: float, count: int) -> _Step:
        batch, watch = (
            rows_of(*tally(*rows.batch(_LAST_BATCH, rng))),
            _Watch(held, _LAST_SOFTENING, count),
        )

        def loss(angles: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = row_loss(batch, _LAST_SOFTENING, angles)
            divergence, slopes = marginal_loss(angles)
            return value + price * divergence, gradient + price * slopes

        def after_step(angles: np.ndarray) -> None:
            if rows is not trained:  # no row is left to judge by
                watch.steps.clear()
            if not goes_on(watch, angles):
                raise StopIteration

        found = _minimum(loss, start, True, count, after_step)
        if not watch.steps:  # it began at a minimum
            goes_on(watch, found)
        return watch.kept

    kept, out = _held_out(weights, rng)
    trained, held = _Table(engine, values, kept), rows_of(*tally(values[out > 0], out[out > 0]))
    count = int(max(steps - max(_LAST_SHARE * steps, 2 * _FEWEST), 0) / len(_SOFTENINGS))
    adam, total = _Adam(engine.ansatz, angles), count * len(_SOFTENINGS)
    lateness = _lateness(engine.ansatz)
    for number, soften in enumerate(_SOFTENINGS if count else ()):
        watch = _Watch(held, soften, count)
        for step in range(number * count, (number + 1) * count):
            free = lateness > 1 - (step + 1) / (_OPENING * total)
            for _ in range(_UPDATES):
                loss = partial(row_loss, rows_of(*trained.batch(_BATCH, rng)), soften)
                angles = adam.update(loss, angles, free * min(1, 2 * (1 - step / total)))
            if not goes_on(watch, angles):
                break
        angles = watch.kept.angles
    count = ceil((steps - total) / 2)
    last = settled(angles, trained, _PRICES[0], count)
    settled(
        last.angles,
        _Table(engine, values, weights),
        _PRICES[1],
        min(max(last.number, _FEWEST), count),
    )


def _held_out(weights: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Split the rows' weights into those to train on and those to judge by."""
    present, held = np.flatnonzero(weights), np.zeros(len(weights))
    rows = rng.choice(present, min(ceil(_HELD_SHARE * len(present)), _MOST_HELD), replace=False)
    held[rows] = np.minimum(weights[rows], _HEAVIEST * weights[present].mean())
    return weights - held if len(present) > 1 else held, held


class _Step(NamedTuple):
    """The angles after so many steps of a round, and the held-out rows' softened `logs`."""

    number: int
    angles: np.ndarray
    logs: np.ndarray
    log_likelihood: float


class _Watch:
    """Keeps a round's last step, unless the `held` rows clearly prefer an earlier one.

    The round is over when they do so for half of its `planned` steps.
    """

    def __init__(self, held: _Rows, soften: float, planned: int) -> None:
        self._shares, self._floors, self._planned = held.shares, held.floors(soften), planned
        self.steps: list[_Step] = []  # the best and the last

    def see(self, angles: np.ndarray, logs: np.ndarray) -> None:
        number = self.steps[-1].number + 1 if self.steps else 1
        step = _Step(number, angles, np.logaddexp(logs, self._floors), float(self._shares @ logs))
        self.steps = [max([*self.steps[:1], step], key=lambda own: self._shares @ own.logs), step]

    @property
    def kept(self) -> _Step:
        best, last = self.steps
        mean = self._shares @ (losses := best.logs - last.logs)
        return (
            best
            if mean > _STANDARD_ERRORS * np.linalg.norm(self._shares * (losses - mean))
            else last
        )

    @property
    def is_over(self) -> bool:
        return self.steps[-1].number - self.kept.number > self._planned / 2


class _Adam:
    """An angle that turns many gates, or one gate fast, takes shorter steps."""

    def __init__(self, ansatz: Ansatz, angles: np.ndarray) -> None:
        self._moments, self._count, self._rates = np.zeros((2, len(angles))), 0, np.array(_RATE)
        self._slots = Slots(ansatz)
        if ansatz.gates:
            formulas = GateAngles(ansatz.gates)
            squares = formulas.jacobian(formulas.evaluate(angles)[1]).power(2).sum(axis=1)
            self._rates = _RATE / np.sqrt(np.maximum(squares, 1))

    def update(self, loss: Loss, angles: np.ndarray, scale: np.ndarray) -> np.ndarray:
        gradient, decays = loss(angles)[1], np.array(_DECAYS)[:, None]
        self._count += 1
        self._moments = decays * self._moments + (1 - decays) * [gradient, gradient**2]
        mean, square = self._moments / (1 - decays**self._count)
        change = self._rates * scale * min(1, self._count / _WARMING) * mean
        change /= np.sqrt(square) + _FLAT
        while True:  # an expression such as log(t) may have no value at a whole step
            with suppress(UndefinedAngleError):
                slots, chain = self._slots.at(angles - change)
                chain(slots)
                return angles - change
            change /= 2


def _minimum(
    loss: Loss,
    start: np.ndarray,
    free: np.ndarray | bool,
    steps: int,
    after_step: Callable[[np.ndarray], None] | None = None,
) -> np.ndarray:
    """Run L-BFGS on the `free` angles."""

    def masked(angles: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(angles)
        return value, gradient * free

    options = {"maxiter": steps, "maxcor": 30}
    return minimize(
        backing_off(masked),
        start,
        jac=True,
        method="L-BFGS-B",
        callback=after_step,
        options=options,
    ).x


def _gates(ansatz: Ansatz) -> list[tuple[tuple[int, ...], list[int]]]:
    """Return each gate's qubits and the angles that it depends on."""
    if not ansatz.gates:
        return [(rotation.qubits, [index]) for index, rotation in enumerate(ansatz.rotations)]
    return [
        (gate.qubits, [i for f in gate.angles for x in f if (i := angle_index(x)) is not None])
        for gate in ansatz.gates.acting
    ]


def _unentangled(ansatz: Ansatz) -> tuple[Ansatz, np.ndarray, np.ndarray]:
    """Return the gates that join no sites as an ansatz, its angles, and which of them to fit.

    Those before a fixed gate such as CX stay at zero, as that gate would spread their effect.
    """
    if not (gates := ansatz.gates):
        own = np.flatnonzero([r.kind != "yy" and not r.controls for r in ansatz.rotations])
        return Ansatz(ansatz.registers, (ansatz.rotations[i] for i in own)), own, own >= 0
    free, spread = np.zeros(ansatz.num_angles, bool), set[int]()
    for qubits, angles in reversed(_gates(ansatz)):
        if len(qubits) > 1 and not angles:
            spread.update(qubits)
        elif len(qubits) == 1 and qubits[0] not in spread:
            free[angles] = True
    single = replace(gates, gates=tuple(gate for gate in gates.acting if len(gate.qubits) == 1))
    return replace(ansatz, gates=single), np.arange(len(free)), free


def _shared(ansatz: Ansatz, angles: np.ndarray) -> np.ndarray:
    """Share each angle among all rotations of its targets, so that every layer acts."""
    kinds = np.unique(
        [(r.targets[0], r.targets[-1]) for r in ansatz.rotations], axis=0, return_inverse=True
    )[1].ravel()
    return (np.bincount(kinds, angles) / np.bincount(kinds))[kinds]


def _lateness(ansatz: Ansatz) -> np.ndarray:
    """Say for each angle how far through the gates of its qubit it last acts, from 0 to 1."""
    gates, lateness, seen = _gates(ansatz), np.zeros(ansatz.num_angles), Counter[int]()
    totals = Counter(qubit for qubits, _ in gates for qubit in qubits)
    for qubits, angles in gates:
        seen.update(qubits)
        lateness[angles] = seen[qubits[-1]] / totals[qubits[-1]]
    return lateness
