"""Short experiments on one qubit or one coupled pair, and the likelihood of their counts.

The chances follow the simulator's model of a chip, for all sites and many parameters at once. A
state is its Pauli expectations (I, X, Y, Z), with an axis for each qubit and the batch last.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from qtabq.noise.chip import standard_gate
from qtabq.noise.parameters import KINDS, NoiseParameters, Rate


class ProbeStep(NamedTuple):
    """An "sx", or an "rz" by `value`, on one `side`; or else "entangle", or "wait" for seconds."""

    name: str
    side: int = 0
    value: float = 0.0


class Experiment(NamedTuple):
    """`steps` on `size` qubits, which are then measured. It is run if `kind` is to be learned.

    It takes about `shares` equal parts of the shots. If `isolated`, its neighbours stay in |0>,
    where their ZZ shifts nothing. If `periodic`, several rates give the same counts, so a fit
    needs a start from the others.
    """

    name: str
    kind: str
    size: int
    steps: tuple[ProbeStep, ...]
    shares: int
    isolated: bool = True
    periodic: bool = False


_SX, _OTHER_SX = ProbeStep("sx"), ProbeStep("sx", 1)
_X, _BOTH = (_SX, _SX), (_SX, _OTHER_SX)
# Waits are multiples of 32 ns, which the clocks of all IBM's chips divide. The longest loses a
# fifth of a good qubit's excitation, and adds a sixth to the price of a shot.
_LONGEST_WAIT = 64e-6
# Half the gates of a sequence. A usual gate then errs in one shot of 20 to 50, and one that is 20
# times as bad still leaves a signal.
_SX_GATES, _ENTANGLERS = 48, 24


def _wait(seconds: float) -> ProbeStep:
    return ProbeStep("wait", value=seconds)


def _ramsey(seconds: float) -> Experiment:
    return Experiment("free dephasing", "t2", 1, (_SX, _wait(seconds), _SX), 3)


def _zz(seconds: float, *, periodic: bool) -> Experiment:
    """Flipping both qubits echoes all but the phase that the second gives the first as a 1."""
    steps = _SX, _wait(seconds), *_BOTH * 2, _wait(seconds), ProbeStep("rz", 0, math.pi / 2), _SX
    return Experiment("ZZ", "zz", 2, steps, 4, periodic=periodic)


def reading(*bits: int) -> Experiment:
    """Return the experiment that prepares one or two known bits."""
    steps = tuple(ProbeStep("sx", side) for side, bit in enumerate(bits) for _ in range(2 * bit))
    return Experiment("readout", "readout_0", len(bits), steps, 3, isolated=False)


_TRAIN, _PAIR_TRAIN = (_SX,) * _SX_GATES, (ProbeStep("entangle"),) * _ENTANGLERS
_HALF = _wait(_LONGEST_WAIT / 2)
EXPERIMENTS = (
    Experiment("decay", "t1", 1, (*_X, _wait(_LONGEST_WAIT)), 2, isolated=False),
    _ramsey(6.4e-6),
    _ramsey(25.6e-6),
    Experiment("echo", "detuning", 1, (_SX, _HALF, *_X, _HALF, _SX), 4),
    # The second half turns back, which cancels over-rotation.
    Experiment(
        "one-qubit gates", "one_qubit", 1, (*_TRAIN, ProbeStep("rz", 0, math.pi), *_TRAIN), 4
    ),
    # Nine quarter turns end on the equator, where a small error shows most.
    Experiment("over-rotation", "over_rotation", 1, (_SX,) * 9, 2),
    Experiment(
        "two-qubit gates",
        "two_qubit",
        2,
        (*_BOTH, *_PAIR_TRAIN, *_BOTH * 2, *_PAIR_TRAIN, *_BOTH),
        10,
        periodic=True,
    ),
    _zz(1.6e-6, periodic=False),  # unambiguous up to 156 kHz
    _zz(8e-6, periodic=True),  # 100 shots of the former rule out its aliases, from 62 kHz on
)

_FLIPS = "flips"  # a qubit's share of the correlated readout of couplers outside its experiment
_RAREST = 1e-7  # of an outcome: keeps logarithms finite, and is far below one shot
_STEP = 1e-5  # of a kind's scale, for finite differences

Local = Callable[..., np.ndarray]
"""Gives a batch of parameters by kind and, for those of one qubit, by side."""


class ExperimentCounts:
    """How often one experiment gave each outcome on each of `sites`. The first qubit is bit 0."""

    def __init__(
        self,
        experiment: Experiment,
        sites: Sequence[tuple[int, ...]],
        counts: np.ndarray,
        parameters: NoiseParameters,
    ) -> None:
        self.experiment, self.sites, self.counts = experiment, sites, counts
        self._entangler, sides = parameters.entangler, range(experiment.size)
        seconds = {
            ("sx", side): [("sx", site[side : side + 1]) for site in sites] for side in sides
        }
        if experiment.size == 2:
            seconds["entangle", 0] = [(self._entangler, site) for site in sites]
        duration = parameters.base.duration
        self._seconds = {key: np.array([duration(*g) for g in own]) for key, own in seconds.items()}
        self._names, self._select = _selection(parameters, sites)
        scales = [KINDS.get(kind, KINDS["correlated_readout"]).scale for kind, _ in self._names]
        self._steps = _STEP * np.array(scales)

    def chances(self, vector: np.ndarray) -> np.ndarray:
        """Return (sites, outcomes)."""
        return self._chances(self._local(vector)[None])[0]

    def log_likelihood(self, vector: np.ndarray) -> float:
        return float(xlogy(self.counts, self.chances(vector)).sum())

    def scoring_terms(self, vector: np.ndarray) -> tuple[np.ndarray, sparse.sparray]:
        """Return the log-likelihood's gradient, and the Fisher information."""
        shifts = np.vstack([np.zeros_like(self._steps), np.diag(self._steps)])
        chances, *moved = self._chances(self._local(vector) + shifts[:, None])
        slopes = (np.array(moved) - chances) / self._steps[:, None, None]
        gradient = np.einsum("kso,so->sk", slopes, self.counts / chances)
        weights = self.counts.sum(axis=1, keepdims=True) / chances
        each = np.einsum("kso,lso,so->skl", slopes, slopes, weights)
        blocks = sparse.bsr_array((each, np.arange(len(each)), np.arange(len(each) + 1))).tocsr()
        return self._select.T @ gradient.ravel(), self._select.T @ blocks @ self._select

    def _local(self, vector: np.ndarray) -> np.ndarray:
        return (self._select @ vector).reshape(len(self.sites), -1)

    def _chances(self, local: np.ndarray) -> np.ndarray:
        """Turn parameters (variants, sites, names) into chances (variants, sites, outcomes)."""
        table = dict(zip(self._names, local.reshape(-1, len(self._names)).T.copy(), strict=True))
        table |= {key: np.tile(own, len(local)) for key, own in self._seconds.items()}
        nothing = np.zeros(len(local) * len(self.sites))

        def get(kind: str, side: int = 0) -> np.ndarray:
            return table.get((kind, side), nothing)

        found = _read(_over_detunings(self.experiment, get, self._entangler), get)
        return found.T.reshape(*local.shape[:2], -1).clip(min=_RAREST)


def _selection(
    parameters: NoiseParameters, sites: Sequence[tuple[int, ...]]
) -> tuple[list[tuple[str, int]], sparse.csr_array]:
    """Return the kinds and sides of a site's parameters, and the matrix that picks them out."""
    size, present, index = len(sites[0]), set(parameters.kinds), parameters.index
    names = [
        (kind, side)
        for kind, own in KINDS.items()
        if kind in present and own.size <= size
        for side in range(size if own.size == 1 else 1)
    ]
    names += [(_FLIPS, side) for side in range(size)]
    around: dict[int, list[Rate]] = {}
    for rate in (rate for rate in parameters.rates if rate.kind == "correlated_readout"):
        for qubit in rate.qubits:
            around.setdefault(qubit, []).append(rate)
    rows, columns = [], []
    for row, (site, (kind, side)) in enumerate(product(sites, names)):
        if kind == _FLIPS:
            own = [rate for rate in around.get(site[side], ()) if rate.qubits != site]
        else:
            own = [Rate(kind, site[side : side + KINDS[kind].size])]
        rows += [row] * len(own)
        columns += [index[rate] for rate in own]
    shape = len(sites) * len(names), len(index)
    return names, sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def _over_detunings(experiment: Experiment, get: Local, entangler: str) -> np.ndarray:
    """Return the final state, averaged over the phase that detuning gives qubit 0 in each wait.

    After n equal waits the state is a sum of waves in that phase, of orders up to n. So 2n + 1
    even phases give each wave, whose mean under a normal distribution is known.
    """
    waits = [step.value for step in experiment.steps if step.name == "wait"]
    orders = np.arange(-len(waits), len(waits) + 1)
    phases = 2 * math.pi * orders / len(orders)
    means = np.exp(-2 * np.outer((math.pi * orders * max(waits, default=0)) ** 2, get("detuning")))
    weights = np.cos(np.outer(phases, orders)) @ means / len(orders)
    states = [_evolved(experiment, get, entangler, phase) for phase in phases]
    return np.einsum("pb,p...b->...b", weights, states)


def _evolved(experiment: Experiment, get: Local, entangler: str, phase: float) -> np.ndarray:
    size, stretch = experiment.size, 1 + get("over_rotation")
    ground = reduce(np.multiply.outer, [np.array([1.0, 0, 0, 1])] * size)
    state = np.repeat(ground[..., None], len(stretch), axis=-1)

    def relax(side: int, seconds: np.ndarray | float) -> None:
        own, kept = state.swapaxes(0, side), np.exp(-seconds * get("t1", side))
        own[1:3] *= np.exp(-seconds * get("t2", side))
        own[3] = kept * own[3] + (1 - kept) * own[0]

    for name, side, value in experiment.steps:
        own = state.swapaxes(0, side)
        if name == "rz":
            _turn(own[1:3], value)
        elif name == "sx":
            _turn(own[2:4], stretch * math.pi / 2)
            own[1:] *= 1 - 2 * get("one_qubit", side)
            relax(side, get("sx", side))
        elif name == "entangle":
            state = _phased(state, entangler, stretch * math.pi) * (1 - 4 / 3 * get("two_qubit"))
            state[0, 0] = 1
            for each in range(size):
                relax(each, get("entangle"))
        else:
            for each in range(size):
                relax(each, value)
            _turn(state[1:3], phase)
            if size == 2:
                state = _phased(state, "cz", -2 * math.pi * value * get("zz"))
    return state


def _turn(plane: np.ndarray, angle: np.ndarray | float) -> None:
    cos, sin = np.cos(angle), np.sin(angle)
    plane[0], plane[1] = cos * plane[0] - sin * plane[1], sin * plane[0] + cos * plane[1]


def _phased(state: np.ndarray, gate: str, phase: np.ndarray) -> np.ndarray:
    """Give a gate's eigenvalue -1 this `phase`, so that pi is the gate itself."""
    fixed, by_cos, by_sin = (_phase_maps(gate) @ state.reshape(16, -1)).reshape(3, *state.shape)
    return fixed + by_cos * np.cos(phase) + by_sin * np.sin(phase)


@cache
def _phase_maps(gate: str) -> np.ndarray:
    paulis = [standard_gate(name).to_matrix() for name in ("id", "x", "y", "z")]
    words = np.array([np.kron(second, first) for first in paulis for second in paulis])
    flipped = (np.eye(4) - standard_gate(gate).to_matrix()) / 2

    def transfer(factor: complex) -> np.ndarray:
        unitary = np.eye(4) + (factor - 1) * flipped
        return np.einsum("iab,jba->ij", words, unitary @ words @ unitary.conj().T).real / 4

    fixed = (transfer(1) + transfer(-1)) / 2
    return np.vstack([fixed, transfer(1) - fixed, transfer(1j) - fixed])


def _read(state: np.ndarray, get: Local) -> np.ndarray:
    """Return the chances of the outcomes, as (outcomes, batch)."""
    size = state.ndim - 1
    state = state[(slice(None, None, 3),) * size]
    for side in range(size):
        own, zero, one = state.swapaxes(0, side), get("readout_0", side), get("readout_1", side)
        own[1] = ((1 - zero - one) * own[1] + (one - zero) * own[0]) * (1 - 2 * get(_FLIPS, side))
    if size == 2:
        state[[0, 1], [1, 0]] *= 1 - 2 * get("correlated_readout")
    for side in range(size):
        own = state.swapaxes(0, side)
        own[0], own[1] = (own[0] + own[1]) / 2, (own[0] - own[1]) / 2
    return state.swapaxes(0, size - 1).reshape(2**size, -1)
