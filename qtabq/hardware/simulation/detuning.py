"""Detuning as a few weighted frequency offsets for each qubit: Gauss-Hermite quadrature."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from itertools import count

import numpy as np
from qiskit.circuit.library import RZGate
from scipy.special import roots_hermitenorm

from qtabq.hardware.compiling.schedule import Operation

_TOLERANCE = 1e-6  # in a probability, for each qubit: it would take 10^12 shots to see


def is_drawn(step: Operation) -> bool:
    """Say whether a step is an RZ by its `angle` times a normal number, the same all shot long.

    Twirling reverses such angles at random, which makes them independent errors.
    """
    return step.name == "detuning" and not step.twirled


class Quadrature:
    """Frequency offsets at which to run `steps`; there are `size` combinations of them."""

    def __init__(self, steps: list[Operation]) -> None:
        self._given, self._drawn = steps, list(filter(is_drawn, steps))
        self._counts = node_counts((step.qubits[0], step.angle) for step in self._drawn)
        self.size = math.prod(self._counts.values())

    @cached_property
    def steps(self) -> list[Operation]:
        """The steps, in which detuning is a gate whose angle is in the last columns."""
        slots, gate = count(-len(self._drawn)), RZGate(0.0)
        return [
            Operation("rz", step.qubits, gate, (next(slots),), ideal=True)
            if is_drawn(step)
            else step
            for step in self._given
        ]

    def batches(self, row: np.ndarray, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield weights, and for each a copy of `row` with the angles of detuning appended."""
        rules = [roots_hermitenorm(nodes) for nodes in self._counts.values()]
        weights = reduce(np.kron, [own / own.sum() for _, own in rules])
        grids = np.meshgrid(*(nodes for nodes, _ in rules), indexing="ij")
        offsets = dict(zip(self._counts, map(np.ravel, grids), strict=True))
        for start in range(0, self.size, most):
            own = slice(start, start + most)
            drawn = np.transpose([offsets[s.qubits[0]][own] * s.angle for s in self._drawn])
            yield weights[own], np.hstack([np.tile(row, (len(drawn), 1)), drawn])


def node_counts(turns: Iterable[tuple[int, float]]) -> dict[int, int]:
    """Return how many offsets each qubit needs, given the qubit and the angle of every turn."""
    spreads: dict[int, float] = defaultdict(float)
    for qubit, angle in turns:
        spreads[qubit] += angle
    return {qubit: _nodes_for(spread) for qubit, spread in spreads.items()}


def draw_offsets(nodes: int, shots: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return offsets, and which of them each shot has. Shots with the same can share a state."""
    if nodes > shots:
        return rng.standard_normal(shots), np.arange(shots, dtype=np.uint32)
    offsets, weights = roots_hermitenorm(nodes)
    return offsets, rng.choice(nodes, shots, p=weights / weights.sum()).astype(np.uint32)


def _nodes_for(spread: float) -> int:
    """A probability is a sum of waves in the offset, of frequency `spread` at most.

    On such a wave, n nodes err by at most spread^(2n) n! / (2n)!.
    """
    nodes = max(2, int(math.e * spread**2 / 4))  # below this the bound exceeds 1
    while 2 * nodes * math.log(spread) + math.lgamma(nodes + 1) - math.lgamma(
        2 * nodes + 1
    ) > math.log(_TOLERANCE):
        nodes += 1
    return nodes
