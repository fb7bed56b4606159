"""Calibration circuits. They are written for physical qubits, and run there exactly as they are.

Readout mitigation takes the four that prepare known bits. Learning a chip's noise takes circuits
that hold one of `qtabq.noise.experiments` on many sites at once.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import rustworkx
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile

from qtabq.hardware.compiling.derived import DerivedProgram, Transpiled
from qtabq.hardware.forms.bundle import Bundle, BundleMember
from qtabq.noise.chip import standard_gate
from qtabq.noise.experiments import EXPERIMENTS, Experiment, ExperimentCounts, reading
from qtabq.noise.parameters import NoiseParameters

Qubits = tuple[int, ...]
Probe = list[tuple[Experiment, Qubits]]
"""The experiments of one circuit, each with its qubits."""

_NO_ANGLES = np.empty(0)


def readout_probes(
    transpiled: Transpiled, gates: Iterable[str]
) -> Iterator[tuple[DerivedProgram, np.ndarray]]:
    """Yield circuits that only prepare and measure known bits, each with those bits.

    They use the qubits on which a circuit ends. Each of those is prepared in 0 and in 1, beside
    neighbours in 0 and in 1, so that crosstalk counts at its average.
    """
    flip, isa = QuantumCircuit(1), transpiled.circuit
    flip.x(0)
    flip = transpile(flip, basis_gates=list(gates), optimization_level=0)  # a chip may lack x
    source = {x.clbits[0]: x.qubits[0] for x in isa.data if x.name == "measure"}
    qubits = [isa.find_bit(source[clbit]).index for clbit in isa.clbits]
    for even, odd in (0, 0), (1, 1), (0, 1), (1, 0):
        bits = np.where(np.array(qubits) % 2, odd, even).astype(bool)
        circuit = isa.copy_empty_like()
        circuit.global_phase = 0
        for qubit in np.compress(bits, qubits).tolist():
            circuit.compose(flip, [qubit], inplace=True)
        circuit.measure(qubits, circuit.clbits)
        yield transpiled.derive(circuit, _without_angles, qubits, even, odd), bits


def misread_shares(prepared: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Return P(read 1 | 0) and P(read 0 | 1), as (bits, 2), from the shots of `readout_probes`."""
    wrong = (bits != prepared[:, None]).mean(axis=1)
    return np.stack([wrong.mean(axis=0, where=prepared == bit) for bit in (0, 1)], axis=1)


@dataclass(frozen=True, eq=False)
class NoiseProbes:
    """The circuits that show all of `parameters`, as one request. Each measures all `qubits`."""

    parameters: NoiseParameters
    qubits: tuple[int, ...]
    probes: list[Probe]
    bundle: Bundle

    @classmethod
    def of(cls, parameters: NoiseParameters, width: int) -> "NoiseProbes":
        """Plan them for a chip of `width` qubits."""
        sites = list(dict.fromkeys(rate.qubits for rate in parameters.rates))
        singles, pairs = ([site for site in sites if len(site) == size] for size in (1, 2))
        planned = list(_readings(singles, pairs))
        for experiment in (each for each in EXPERIMENTS if each.kind in parameters.kinds):
            own = singles if experiment.size == 1 else pairs
            turns = _turns(own, pairs if experiment.isolated else [])
            planned.append((experiment.shares, [[(experiment, s) for s in t] for t in turns]))
        qubits, probes, members = tuple(qubit for (qubit,) in singles), [], []
        for shares, own_probes in planned:
            for probe in own_probes:
                program = _program(probe, qubits, width, parameters.entangler)
                members.append(
                    BundleMember(program, _NO_ANGLES, math.ceil(shares / len(own_probes)))
                )
                probes.append(probe)
        return cls(parameters, qubits, probes, Bundle(members))

    def counts(self, bits: np.ndarray) -> list[ExperimentCounts]:
        """Tally the request's shots, by experiment and site."""
        clbit = {qubit: index for index, qubit in enumerate(self.qubits)}
        found: dict[Experiment, dict[Qubits, np.ndarray]] = defaultdict(dict)
        for probe, shots in zip(self.probes, self.bundle.split(bits), strict=True):
            for experiment, site in probe:
                outcomes = shots[:, [clbit[q] for q in site]] @ (1 << np.arange(len(site)))
                tally = np.bincount(outcomes, minlength=1 << len(site))
                found[experiment][site] = found[experiment].get(site, 0) + tally
        return [
            ExperimentCounts(experiment, list(own), np.array(list(own.values())), self.parameters)
            for experiment, own in found.items()
        ]

    def by_experiment(self, bits: np.ndarray) -> dict[str, list[np.ndarray]]:
        """Return each probe's shots, as (shots, qubits), under the name of its experiment."""
        found = defaultdict(list)
        for probe, shots in zip(self.probes, self.bundle.split(bits), strict=True):
            found[probe[0][0].name].append(shots)
        return found

    def at_rest(self, bits: np.ndarray) -> dict[str, np.ndarray]:
        """Tally the qubits that an experiment leaves in |0>: their 1s and shots, as (2, qubits)."""
        found: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((2, len(self.qubits)), int))
        for probe, shots in zip(self.probes, self.bundle.split(bits), strict=True):
            turned = [site[step.side] for each, site in probe for step in each.steps]
            tally = np.array([shots.sum(axis=0), np.full(len(self.qubits), len(shots))])
            found[probe[0][0].name] += tally * ~np.isin(self.qubits, turned)
        return dict(found)


def _readings(singles: list[Qubits], pairs: list[Qubits]) -> Iterator[tuple[int, list[Probe]]]:
    """Yield the shares and the probes of each pattern of two bits. Every qubit is in every one."""
    matchings = _turns(pairs, []) or [[]]
    for bits in product((0, 1), repeat=2):
        both, one, probes = reading(*bits), reading(bits[0]), []
        for matching in matchings:
            paired = {qubit for pair in matching for qubit in pair}
            alone = [(one, site) for site in singles if site[0] not in paired]
            probes.append([(both, pair) for pair in matching] + alone)
        yield both.shares, probes


def _turns(sites: Sequence[Qubits], couplers: Sequence[Qubits]) -> list[list[Qubits]]:
    """Split `sites` into a few sets, in which none share a qubit or are joined by a coupler."""
    holding = defaultdict(list)
    for index, site in enumerate(sites):
        for qubit in site:
            holding[qubit].append(index)
    graph: rustworkx.PyGraph = rustworkx.PyGraph(multigraph=False)
    graph.add_nodes_from(sites)
    for a, b in [*couplers, *((qubit, qubit) for qubit in holding)]:
        graph.add_edges_from_no_data([(i, j) for i, j in product(holding[a], holding[b]) if i != j])
    colours = rustworkx.graph_greedy_color(graph, strategy=rustworkx.ColoringStrategy.Saturation)
    turns = defaultdict(list)
    for index, site in enumerate(sites):
        turns[colours[index]].append(site)
    return list(turns.values())


def _program(probe: Probe, qubits: tuple[int, ...], width: int, entangler: str) -> DerivedProgram:
    circuit = QuantumCircuit(QuantumRegister(width, "q"), ClassicalRegister(len(qubits), "meas"))
    for experiment, site in probe:
        for name, side, value in experiment.steps:
            if name == "sx":
                circuit.sx(site[side])
            elif name == "rz":
                circuit.rz(value, site[side])
            elif name == "entangle":
                circuit.append(standard_gate(entangler), site, copy=False)
            else:
                circuit.barrier(site)  # so that two qubits wait together
                circuit.delay(value, site, unit="s")
                circuit.barrier(site)
    circuit.measure(qubits, circuit.clbits)
    outline = width, entangler, qubits, [(experiment.steps, site) for experiment, site in probe]
    return DerivedProgram.of(circuit, qubits, _without_angles, outline)


def _without_angles(angles: np.ndarray) -> np.ndarray:
    return angles[:, :0]
