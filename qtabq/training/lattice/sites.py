"""A chip as growth sees it: which qubits are coupled, and how often each step flips a bit."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import shortest_path

from qtabq.hardware.compiling.regions import regions
from qtabq.hardware.compiling.schedule import Operation
from qtabq.hardware.device import Device
from qtabq.hardware.simulation.channels import Channels
from qtabq.noise.aer import AerNoise
from qtabq.noise.chip import arity
from qtabq.noise.model import Noise

# An average infidelity e is a Pauli error with chance 5e/4 on two qubits, and 8 of those 15
# errors flip a given qubit. On one qubit the chance is 3e/2, and 2 of the 3 errors flip it.
_FLIPS_PER_TWO_QUBIT_ERROR = 5 / 4 * 8 / 15
_SX_PER_CZ = 1.5  # a Hadamard takes one SX gate, and a free rotation two


class Lattice(NamedTuple):
    """A connected part of a chip. Site i is the physical qubit `qubits[i]`.

    `neighbours[a]` lists the sites coupled to a, repeated to fill the row. `toward[a, b]` is the
    next site on the best path from a to b, which has `distance[a, b]` couplers. The rest are
    chances that a bit flips: `flips[a, b]` in one CZ with its one-qubit gates, `decay` (from 1)
    and `dephasing` (in superposition) while it waits as long as that takes, and `misread` in its
    measurement.
    """

    qubits: np.ndarray
    neighbours: np.ndarray
    toward: np.ndarray
    distance: np.ndarray
    flips: np.ndarray
    decay: np.ndarray
    dephasing: np.ndarray
    misread: np.ndarray

    @property
    def usual_flips(self) -> float:
        """The median of `flips` over the couplers."""
        return float(np.median(np.take_along_axis(self.flips, self.neighbours, axis=1)))


def lattice_of(device: Device, wanted: int) -> Lattice:
    """Describe the healthy part of a noisy chip, with poorer qubits if it has under `wanted`."""
    chip, given = device.chip, device.noise
    noise = given if isinstance(given, Noise) else AerNoise(given, chip)
    channels = Channels(noise)

    def worst(qubits: tuple[int, ...], measure: Callable[[str], float]) -> float:
        sites = ((name, own) for name, own in chip.gates.items() if name != "measure")
        names = (n for n, own in sites if arity(n) == len(qubits) and {qubits, None} & own.keys())
        return max(map(measure, names), default=0.0)

    def error(*qubits: int) -> float:
        return worst(qubits, lambda name: 1 - channels.fidelity(Operation(name, qubits)))

    def seconds(*qubits: int) -> float:
        return worst(qubits, lambda name: noise.duration(name, qubits))

    qubits, coupled, errors = _couplers(device, wanted, error)
    single = np.array([error(qubit) for qubit in qubits])
    flips = _FLIPS_PER_TWO_QUBIT_ERROR * errors + _SX_PER_CZ * np.add.outer(single, single) / 2
    a, b = qubits[0], qubits[coupled[0].argmax()]
    layer = max(seconds(a, b), seconds(b, a)) + _SX_PER_CZ * seconds(a)
    idle = np.array([noise.idle(qubit, layer).real for qubit in qubits])
    # A path pays for its time as well as its errors, so it avoids only couplers that are bad.
    lengths = np.where(coupled, 1 + flips / (np.median(flips[coupled]) or 1), 0)
    toward = np.ascontiguousarray(shortest_path(lengths, return_predecessors=True)[1].T)
    np.fill_diagonal(toward, np.arange(len(qubits)))
    row = 2 * coupled.sum(axis=1).max()  # on heavy hex, a multiple of every site's degree
    return Lattice(
        qubits=np.array(qubits),
        neighbours=np.array([np.resize(np.flatnonzero(own), row) for own in coupled]),
        toward=toward,
        distance=_count_couplers(toward),
        flips=flips,
        decay=1 - idle[:, 3, 3],
        dephasing=(1 - idle[:, 1, 1]) / 2,
        misread=np.array([np.mean(noise.misread(qubit)) for qubit in qubits], float),
    )


def _couplers(
    device: Device, wanted: int, error: Callable[[int, int], float]
) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Return the qubits, which of them are coupled, and the errors of those pairs."""
    if device.chip.all_to_all:
        qubits = list(range(min(wanted, device.num_qubits or wanted)))
        # Reading every pair would take quadratic time, so a qubit is judged by one of its own.
        own = np.resize([error(*pair) for pair in pairwise(qubits)], len(qubits))
        errors, coupled = np.add.outer(own, own) / 2, ~np.eye(len(qubits), dtype=bool)
    else:
        for region in regions(device.chip, device.profile):
            if len(qubits := region.connected) >= wanted:
                break
        # A line is of any length and alike all along, and the tables of paths are quadratic in it.
        if device.chip.family == "line":
            qubits = qubits[: max(2 * wanted, 200)]
        site = {qubit: index for index, qubit in enumerate(qubits)}
        errors, coupled = np.zeros((len(site), len(site))), np.zeros((len(site), len(site)), bool)
        for a, b in region.graph.edge_list():
            if a in site and b in site:
                both = [site[a], site[b]], [site[b], site[a]]
                errors[both], coupled[both] = max(error(a, b), error(b, a)), True
    return qubits, coupled | (len(qubits) == 1), errors


def _count_couplers(toward: np.ndarray) -> np.ndarray:
    here, there = np.indices(toward.shape)
    count = np.zeros_like(toward)
    while (away := here != there).any():
        count += away
        here = toward[here, there]
    return count
