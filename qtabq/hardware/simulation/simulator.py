"""Simulate a compiled circuit: only the qubits in use, and each unconnected part on its own."""

import hashlib
from collections import OrderedDict
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from qtabq.hardware.compiling.compiled import Compiled
from qtabq.hardware.compiling.schedule import Operation
from qtabq.hardware.errors import TooLargeError
from qtabq.hardware.simulation.channels import Channels
from qtabq.hardware.simulation.component import MAX_DENSITY_QUBITS, MAX_VECTOR_QUBITS, Component
from qtabq.hardware.simulation.detuning import is_drawn
from qtabq.hardware.simulation.execution import Execution
from qtabq.hardware.simulation.noise import Noise

MAX_SECONDS = 4 * 3600  # a longer call is more likely a slip than a plan
MAX_PROBABILITIES = 1 << 27  # 1 GiB
_KEPT_PROBABILITIES = 1 << 22  # 32 MiB of recent distributions
_FEW_OUTCOMES = 32  # up to here, comparing with each edge is at least twice as quick as a search
_SIGNATURE_DECIMALS = 13  # above rounding error, and far below any error that shots could show


class Simulation:
    """A compiled circuit under one noise, with its latest exact distributions."""

    def __init__(self, compiled: Compiled, execution: Execution, *, noisy: bool) -> None:
        self._compiled, self._noisy, self._readout = compiled, noisy, execution.readout(compiled)
        if noisy:
            execution.check_noise(compiled)
            steps, channels = execution.steps(compiled)[0], Channels(execution.noise)
        else:
            steps, channels = [step for step in compiled.steps if step.name != "barrier"], None
        self._parts = _split(steps, compiled.measured, channels)
        self._kept: OrderedDict[tuple[int, int, bytes], np.ndarray] = OrderedDict()
        self._kept_size = 0

    @cached_property
    def signature(self) -> str:
        """A hash that two simulations share if they apply the same gates and the same errors."""
        digest = hashlib.sha256(self._compiled.key.encode())
        for part in self._parts:
            wire = {qubit: index for index, qubit in enumerate(part.qubits)}
            channels = part.channels or Channels(Noise())
            for step in part.steps:
                error = (channels.error(step) - np.eye(4 ** len(step.qubits))).astype(complex)
                error = error.round(_SIGNATURE_DECIMALS) + 0  # adding 0 turns -0.0 into 0.0
                if step.name != "delay" or error.any():
                    wires, excess = [wire[q] for q in step.qubits], channels.over_rotation(step)
                    outline = step.name, wires, float(excess), is_drawn(step)
                    digest.update(repr(outline).encode() + error.tobytes())
            digest.update(self._readout.own[self._clbits(part)].tobytes())
        digest.update(repr(sorted(self._readout.joint.items())).encode())
        return digest.hexdigest()

    def seconds(self, values: np.ndarray, shots: int) -> float:
        """Estimate the computing time of `sample`, or refuse what cannot fit."""
        first = self._compiled.gate_angles(values[:1])[0]
        return len(values) * sum(part.seconds(first, shots) for part in self._parts)

    def sample(self, values: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
        """Return bits (rows, shots, clbits)."""
        angles = self._compiled.gate_angles(values)
        self._check_time(len(values) * sum(part.plan(angles[0], shots)[1] for part in self._parts))
        bits = np.empty((self._compiled.num_clbits, len(values), shots), dtype=bool)
        for part in self._parts:
            clbits = self._clbits(part)
            size = max(1, _KEPT_PROBABILITIES // max(2 ** len(clbits), shots))
            done = 0
            while done < len(values):
                # The angles decide what can be measured early, so each row has its own plan.
                method = part.plan(angles[done], shots)[0]
                rows = slice(done, done + (size if method == "exact" else 1))
                if method == "exact":
                    outcomes = _draw(self._distribution(part, angles[rows]), shots, rng)
                    for position, clbit in enumerate(clbits):
                        bits[clbit, rows] = outcomes >> position & 1
                else:
                    true = part.sample(angles[done], shots, method, rng)
                    for clbit, own in zip(clbits, true, strict=True):
                        bits[clbit, done] = self._readout.misread(clbit, own, rng)
                done = rows.stop
        self._readout.flip_pairs(bits, rng)
        return np.ascontiguousarray(bits.transpose(1, 2, 0))

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Return the chance of each outcome (rows, 2**clbits); clbit 0 is the lowest bit."""
        rows, width = len(values), self._compiled.num_clbits
        if rows << width > MAX_PROBABILITIES or not all(p.has_distribution for p in self._parts):
            limit = MAX_DENSITY_QUBITS if self._noisy else MAX_VECTOR_QUBITS
            raise TooLargeError(
                f"An exact distribution holds {limit} connected qubits and {MAX_PROBABILITIES:,} "
                f"numbers; got {max(len(p.qubits) for p in self._parts)} qubits and {rows} x "
                f"2^{width} numbers. Draw shots with run() instead."
                + " Under detuning it holds fewer qubits, as it averages over each one's frequency."
                * any(part.is_detuned for part in self._parts)
            )
        self._check_time(rows * sum(part.exact_seconds for part in self._parts))
        angles = self._compiled.gate_angles(values)
        joint, clbits = np.ones((rows, 1)), []
        for part in self._parts:
            joint = (self._distribution(part, angles)[:, :, None] * joint[:, None]).reshape(
                rows, -1
            )
            clbits += self._clbits(part)
        axes = [width - clbits.index(clbit) for clbit in reversed(range(width))]
        joint = joint.reshape(rows, *[2] * width).transpose(0, *axes).reshape(rows, -1)
        return self._readout.flip_pair_chances(joint)

    def _check_time(self, seconds: float) -> None:
        if seconds > MAX_SECONDS:
            raise TooLargeError(
                f"This simulation would take about {seconds / 3600:.3g} hours; the limit is "
                f"{MAX_SECONDS // 3600}. Use fewer shots, rows, qubits or layers."
                + self._parts[0].advice
            )

    def _clbits(self, part: Component) -> list[int]:
        return [self._compiled.measured[qubit] for qubit in part.measured]

    def _distribution(self, part: Component, angles: np.ndarray) -> np.ndarray:
        key = (id(part), len(angles), angles[:, part.slots].tobytes())
        if (chances := self._kept.get(key)) is not None:
            return chances
        chances = self._readout.misread_chances(self._clbits(part), part.distribution(angles))
        self._kept[key] = chances
        self._kept_size += _size(key, chances)
        while self._kept_size > _KEPT_PROBABILITIES:
            self._kept_size -= _size(*self._kept.popitem(last=False))
        return chances


def _size(key: tuple[int, int, bytes], chances: np.ndarray) -> int:
    return chances.size + len(key[2]) // 8 + 64  # with an entry's own overhead


def _split(
    steps: list[Operation], measured: dict[int, int], channels: Channels | None
) -> list[Component]:
    """Group the steps by connected qubits, leaving out groups that nobody reads."""
    size = 1 + max(q for step in steps for q in step.qubits)
    links = np.array([(step.qubits[0], step.qubits[-1]) for step in steps]).T
    graph = sparse.csr_array((np.ones(len(steps)), tuple(links)), shape=(size, size))
    labels = connected_components(graph, directed=False)[1].tolist()
    # A matrix product state is cheapest with partners close together.
    orders = (np.arange(size), reverse_cuthill_mckee(graph))
    order = min(orders, key=lambda o: np.abs(np.diff(np.argsort(o)[links], axis=0)).sum()).tolist()
    grouped: dict[int, list[Operation]] = {labels[q]: [] for q in sorted(measured)}
    for step in steps:
        grouped.get(labels[step.qubits[0]], []).append(step)
    parts = []
    for label, own in grouped.items():
        qubits = [q for q in order if labels[q] == label]
        parts.append(Component(own, qubits, [q for q in qubits if q in measured], channels))
    return parts


def _draw(chances: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
    """Return independent outcomes (rows, shots) from each row's distribution."""
    uniform = rng.random((len(chances), shots))
    edges = chances.cumsum(axis=1)[:, :-1]
    if edges.shape[1] < _FEW_OUTCOMES:
        return sum((uniform >= edge[:, None] for edge in edges.T), np.zeros(1, np.uint8))
    return np.array([e.searchsorted(u, "right") for e, u in zip(edges, uniform, strict=True)])
