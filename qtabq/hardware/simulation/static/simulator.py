"""Simulate a compiled circuit: each connected part on its own, by the cheapest method for it."""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import RZZGate
from scipy import sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from qtabq.errors import TooLargeError
from qtabq.hardware.compiling.compiled import Compiled, plain_circuit
from qtabq.hardware.compiling.schedule import Operation
from qtabq.hardware.simulation.channels import Channels, WithAndWithoutErrors
from qtabq.hardware.simulation.execution.idling import Quadrature, is_drawn, is_zz, uncorrelated
from qtabq.hardware.simulation.execution.steps import Execution
from qtabq.hardware.simulation.static import aer_methods
from qtabq.hardware.simulation.static.density import outcome_chances
from qtabq.hardware.simulation.static.instruments import Transfers, instruments
from qtabq.hardware.simulation.static.trajectories import SHOT_SECONDS, Trajectories
from qtabq.noise.model import Noise

MAX_DENSITY_QUBITS = 13  # 1 GiB
MAX_VECTOR_QUBITS = 26  # 1 GiB
MAX_ENTANGLED_QUBITS = 24  # 256 MiB for a trajectory's state, of which a few are held
MAX_BOND = 128  # the work grows as its cube: here, 40 ms for each two-qubit gate

_FEW_QUBITS = 2  # up to here Aer's start-up outweighs the work
_BATCH_ENTRIES = 1 << 20  # 8 MiB of density matrices or probabilities at a time
_REUSES = 4  # a distribution serves every later call, so it is worth a few times its cost
# Terms of this size bias a bit by about 0.002, less than the shot noise of 20,000 shots. Very
# strong noise has larger ones, which are kept as long as the trajectories stay quick, as is the
# correlation in twirled ZZ.
_SMALL_TERM, _QUICK_WIDTH = 0.02, 8

# Seconds of one core, as measured. They choose the method, and quote the time of long calls.
_SETUP_SECONDS = 3e-5  # to turn one step into trajectories
_DENSITY_SECONDS, _VECTOR_SECONDS = (1e-4, 2e-9), (3e-6, 3e-9)  # for a gate, and for each entry
_NODE_SECONDS = 1e-5  # to multiply out a block's channels for one more value of the detuning
_SITE_SECONDS, _HOP_SECONDS = 6e-6, 2e-8  # the latter times the bond dimension cubed
_LONGEST_QUOTE = 3  # seconds of planning; callers ask for a quote to avoid long waits
_WORTH_A_PROBE = 0.2  # seconds; a quicker method is taken at once, as the probe has to load Aer
_LONGEST_PASS = 120  # seconds; the probe is one pass, so this bounds the wait for a refusal

MAX_SECONDS = 4 * 3600  # a longer call is more likely a slip than a plan
MAX_PROBABILITIES = 1 << 27  # 1 GiB
_KEPT_PROBABILITIES = 1 << 22  # 32 MiB of recent distributions
_FEW_OUTCOMES = 32  # up to here, comparing with each edge is at least twice as quick as a search
_SIGNATURE_DECIMALS = 13  # above rounding error, and far below any error that shots could show


class Component:
    """Steps on `qubits`, of which `measured` are read; `channels` is None without noise."""

    def __init__(
        self,
        steps: list[Operation],
        qubits: list[int],
        measured: list[int],
        channels: Channels | None,
    ) -> None:
        self.steps, self.qubits, self.measured, self.channels = steps, qubits, measured, channels
        self.slots = [slot for step in steps for slot in step.slots]
        self._read = [qubits.index(q) for q in measured]
        self._pairs = 1 + sum(len(step.qubits) == 2 for step in steps)
        self._quadrature = Quadrature(steps)
        # A row is quoted before it is run, and both need these.
        self._trajectories = lru_cache(maxsize=1)(self._make_trajectories)
        self._bond = lru_cache(maxsize=1)(self._probe_bond)

    @property
    def has_distribution(self) -> bool:
        if not self.channels:
            return len(self.qubits) <= MAX_VECTOR_QUBITS
        return self._quadrature.size * self._entries <= 4**MAX_DENSITY_QUBITS

    @property
    def is_detuned(self) -> bool:
        return self._quadrature.size > 1

    @property
    def advice(self) -> str:
        """A sentence to end a refusal with, if coherent errors make the simulation harder."""
        noise = (self.channels or self._clean).noise
        return (
            " Over-rotation, ZZ and detuning entangle every qubit that a SWAP moves: try without "
            "them, with twirling=True, or approximately with noise.replace(coherent=False)."
        ) * bool(noise.over_rotation or noise.idle_phases)

    @property
    def exact_seconds(self) -> float:
        fixed, each = _DENSITY_SECONDS if self.channels else _VECTOR_SECONDS
        entries = (4 if self.channels else 2) ** len(self.qubits)
        further = (self._quadrature.size - 1) * (_NODE_SECONDS + each * entries)
        return self._pairs * (fixed + each * entries + further)

    def plan(self, row: np.ndarray, shots: int) -> tuple[str, float]:
        """Return the method for a row, and roughly how many seconds of one core it takes."""
        costs = {"exact": self.exact_seconds / _REUSES} if self.has_distribution else {}
        if costs.get("exact", math.inf) > (setup := len(self.steps) * _SETUP_SECONDS):
            trajectories = self._trajectories(row.tobytes())
            if trajectories.width <= MAX_ENTANGLED_QUBITS:
                costs["trajectories"] = setup + trajectories.seconds(shots)
            costs |= self._matrix_product_cost(row, shots, min(costs.values(), default=math.inf))
            if not costs:
                raise TooLargeError(
                    f"A connected part of {len(self.qubits)} qubits is too entangled to simulate: "
                    f"{trajectories.width} of them would have to be held at once (at most "
                    f"{MAX_ENTANGLED_QUBITS}), and a matrix product state grows too large. Use "
                    "fewer columns, bits or layers, or sample without a device, which is exact."
                    + self.advice
                )
        method = min(costs, key=costs.__getitem__)
        return method, self.exact_seconds if method == "exact" else costs[method]

    def seconds(self, row: np.ndarray, shots: int) -> float:
        """Quote a row. A circuit that is slow even to plan is taken to be little entangled."""
        if (
            setup := len(self.steps) * _SETUP_SECONDS
        ) > _LONGEST_QUOTE and not self.has_distribution:
            return setup + self._pairs * shots * SHOT_SECONDS
        return self.plan(row, shots)[1]

    def distribution(self, angles: np.ndarray) -> np.ndarray:
        """Return (rows, outcomes) before readout error; `measured[0]` is the lowest bit."""
        n = len(self.qubits)
        if self.is_detuned:
            found = [self._averaged(row) for row in angles]
        elif self.channels or n <= _FEW_QUBITS:
            found = [self._evolve(rows) for rows in _batches(angles, self._entries)]
        else:
            found = [self._state_vectors(rows) for rows in _batches(angles, max(2**n, self._pairs))]
        chances = np.concatenate(found).clip(min=0)
        return chances / chances.sum(axis=1, keepdims=True)

    def sample(
        self, row: np.ndarray, shots: int, method: str, rng: np.random.Generator
    ) -> np.ndarray:
        """Return one row's bits (measured, shots) before readout error, by a method of `plan`."""
        if method == "trajectories":
            return self._trajectories(row.tobytes()).sample(shots, rng)[self._read]
        if self.channels:
            blocks = self.channels.fuse(self.steps, row[None])
            circuit = aer_methods.channel_circuit(blocks, self.qubits)
        else:
            circuit = self._bound(row)
        return aer_methods.matrix_product_shots(circuit, self._read, shots, rng).T

    @property
    def _entries(self) -> int:
        """The numbers in a density matrix, or in a block's channel if that has more."""
        return max(4 ** len(self.qubits), 16 * 16)

    @cached_property
    def _plain(self) -> tuple[QuantumCircuit, dict[Parameter, int]]:
        """The gates, and the ZZ, which entangles as they do."""
        steps = (
            step._replace(gate=RZZGate(step.angle)) if is_zz(step) and not step.twirled else step
            for step in self.steps
        )
        return plain_circuit(steps, self.qubits)

    @cached_property
    def _clean(self) -> Channels:
        return Channels(Noise())

    @cached_property
    def _both(self) -> Channels:
        return WithAndWithoutErrors((self.channels or self._clean).noise)

    def _make_trajectories(self, row: bytes) -> Trajectories:
        steps = self.steps if len(self.qubits) <= _QUICK_WIDTH else uncorrelated(self.steps)
        blocks = self._both.fuse(steps, np.frombuffer(row)[None])
        circuit = Transfers.of(blocks, self.qubits, self.measured)
        careful = Trajectories(instruments(circuit, _SMALL_TERM))
        if careful.width <= _QUICK_WIDTH or not self.channels:
            return careful
        loose = Trajectories(instruments(circuit, math.inf))
        return loose if loose.width < careful.width else careful

    def _matrix_product_cost(self, row: np.ndarray, shots: int, to_beat: float) -> dict[str, float]:
        """Quote a matrix product state, if its bond dimension is small enough to beat the rest."""
        site = {qubit: index for index, qubit in enumerate(self.qubits)}
        hops = 1 + sum(abs(site[step.qubits[0]] - site[step.qubits[-1]]) for step in self.steps)
        passes, fixed = shots if self.channels else 1, self._pairs * len(site) * _SITE_SECONDS
        if self.is_detuned or to_beat <= max(_WORTH_A_PROBE, passes * fixed):
            return {}
        allowed = min(to_beat / passes, _LONGEST_PASS)
        limit = min(MAX_BOND, int(math.cbrt(allowed / _HOP_SECONDS / hops)))
        if (bond := self._bond(row.tobytes(), limit)) > limit:
            return {}
        return {"matrix_product_state": passes * (fixed + hops * bond**3 * _HOP_SECONDS)}

    def _probe_bond(self, row: bytes, limit: int) -> int:
        return aer_methods.largest_bond(self._bound(np.frombuffer(row)), limit)

    def _bound(self, row: np.ndarray) -> QuantumCircuit:
        circuit, slots = self._plain
        return circuit.assign_parameters(row[[slots[p] for p in circuit.parameters]])

    def _evolve(self, angles: np.ndarray) -> np.ndarray:
        blocks = (self.channels or self._clean).fuse(self._quadrature.steps, angles)
        return outcome_chances(blocks, self.measured, len(angles))

    def _averaged(self, row: np.ndarray) -> np.ndarray:
        # All of a batch's blocks are held at once, and most now differ from row to row.
        most = max(1, _BATCH_ENTRIES // (self._entries + 16 * 16 * self._pairs))
        batches = self._quadrature.batches(row, most)
        return np.sum([weights[None] @ self._evolve(rows) for weights, rows in batches], axis=0)

    def _state_vectors(self, angles: np.ndarray) -> np.ndarray:
        circuit, slots = self._plain
        values = {parameter: angles[:, slot] for parameter, slot in slots.items()}
        found = aer_methods.state_vector_chances(circuit, values, self._read)
        return np.broadcast_to(found, (len(angles), found.shape[1]))


def _batches(angles: np.ndarray, entries_per_row: int) -> Iterator[np.ndarray]:
    size = max(1, _BATCH_ENTRIES // entries_per_row)
    return (angles[start : start + size] for start in range(0, len(angles), size))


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
