"""Start and train a circuit that has far more outcomes than any table has rows.

From random angles its gradient vanishes, and a likelihood alone leaves single columns off. So it
starts from each column's own distribution, takes in its gates from the last to the first, and pays
for every error in a column's marginal, which the engine gives exactly.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from math import ceil, prod
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from qtabq.ansatz import Ansatz
from qtabq.ansatz.formulas import angle_index
from qtabq.ansatz.gate_angles import backing_off
from qtabq.ansatz.parts import NARROW_BITS
from qtabq.engines import Engine, engine_for
from qtabq.engines.chain.splits import find_splits
from qtabq.training.starts import defined_near, random_angles

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]

_NOISE = 0.02  # radians, which take the start off the saddle points at zero
_START_STEPS = 60  # of L-BFGS
_SMALLEST_SHARE = 1e-4  # is added to a marginal's cells, so that an amplitude can change its sign
_BATCH = 4096  # rows of a round, some ten for each angle


class _Round(NamedTuple):
    """Frees this last share of the `gates`, and gives the marginals' divergence this `price`.

    A log-likelihood is infinite at zero, so it keeps each real amplitude at the sign that it has.
    Early rounds therefore `soften` it: they add so much of the row's chance with shuffled columns.
    """

    gates: float
    soften: float
    price: float
    steps: float


_ROUNDS = (
    _Round(1 / 3, 1.0, 1.0, 0.05),
    _Round(2 / 3, 1.0, 1.0, 0.05),
    _Round(1.0, 1.0, 1.0, 0.3),
    _Round(1.0, 0.03, 2.0, 0.45),
    _Round(1.0, 0.01, 30.0, 0.15),
)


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


def train_wide(
    rng: np.random.Generator,
    engine: Engine,
    angles: np.ndarray,
    values: np.ndarray,
    shares: np.ndarray,
    steps: int,
    record: Callable[[np.ndarray, float], None],
) -> None:
    """Pass the angles of each step of L-BFGS to `record`, with their batch's log-likelihood."""
    marginal_loss, lateness = column_loss(engine, values, shares), _lateness(engine.ansatz)
    shuffled = sum(np.log(np.bincount(column, shares)[column]) for column in values.T)
    mean = 0.0

    def loss(angles: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal mean
        logs = engine.log_probabilities(angles, batch)
        mean, softened = float(weights @ logs), np.logaddexp(logs, floors)
        gradient = engine.log_likelihood(angles, batch, weights * np.exp(logs - softened))[1]
        divergence, slopes = marginal_loss(angles)
        return own.price * divergence - weights @ softened, own.price * slopes - gradient

    for own in _ROUNDS:
        rows, weights = _batch(shares, rng)
        batch, floors = values[rows], np.log(own.soften) + np.asarray(shuffled)[rows]
        free, count = lateness > 1 - own.gates, ceil(own.steps * steps)
        angles = _minimum(loss, angles, free, count, lambda found: record(found, mean))


def _batch(shares: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and their weights. A draw is spread evenly, which lessens its noise."""
    if len(shares) <= _BATCH:
        return np.arange(len(shares)), shares
    points = (np.arange(_BATCH) + rng.random(_BATCH)) / _BATCH
    rows, counts = np.unique(shares.cumsum()[:-1].searchsorted(points), return_counts=True)
    return rows, counts / _BATCH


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
