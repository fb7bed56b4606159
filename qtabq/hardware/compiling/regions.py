"""The part of a chip that is healthy enough for a circuit."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import rustworkx
from qiskit import QuantumCircuit

from qtabq.errors import TooLargeError
from qtabq.hardware.compiling.profiles import Profile
from qtabq.noise.chip import DEAD, Chip, Sites, arity
from qtabq.noise.model import Noise

T = TypeVar("T")

_GONE_BAD = 2.0  # times both its own calibration and the chip's median; less is daily drift


class Region(NamedTuple):
    """A chip without its bad couplers, its good qubits, and the couplers that are left."""

    chip: Chip
    good: set[int]
    graph: rustworkx.PyGraph
    last_resort: bool

    @property
    def connected(self) -> list[int]:
        """The largest set of good qubits that can reach each other."""
        return sorted(max(rustworkx.connected_components(self.graph), key=len) & self.good)


def healthy_qubits(circuit: QuantumCircuit, chip: Chip, profile: Profile) -> tuple[Chip, list[int]]:
    """Return the chip without its bad couplers, and the good qubits that can hold the circuit."""
    for region in regions(chip, profile):
        usable = region.connected if circuit.num_nonlocal_gates() else sorted(region.good)
        if len(usable) >= circuit.num_qubits:
            return region.chip, usable
    raise TooLargeError(
        f"The circuit has {circuit.num_qubits} qubits, but only {len(usable)} of {chip.name}'s "
        "work together. Use fewer columns, bits or categories, or another chip."
    )


def healthy_around(
    circuit: QuantumCircuit, chip: Chip, profile: Profile, layout: tuple[int, ...]
) -> Chip:
    """Return the chip without the bad couplers that this layout can do without."""
    site = dict(zip(circuit.qubits, layout, strict=True))
    joint = (step for step in circuit.data if len(step.qubits) > 1 and not step.is_directive())
    partners = {tuple(site[q] for q in step.qubits) for step in joint}
    fitting = []
    for region in regions(chip, profile):
        parts = rustworkx.connected_components(region.graph)
        home = {q: index for index, part in enumerate(parts) for q in part}
        if region.good >= set(layout) and all(len({home[q] for q in p}) == 1 for p in partners):
            # One poor coupler costs less than the SWAPs that would lead around it.
            if not region.last_resort and all(region.graph.has_edge(*p[:2]) for p in partners):
                return region.chip
            fitting.append(region.chip)
    if not fitting:
        raise ValueError(
            f"The pinned layout {layout} has qubits that are missing, dead or cut off on "
            f"{chip.name}. Drop the layout, and fine-tune again if the model was tied to it."
        )
    return fitting[0]


def with_failures(chip: Chip, noise: Noise, profile: Profile) -> Chip:
    """Return the chip with the qubits and couplers that `noise` shows to have gone bad.

    Placement goes by the calibration otherwise, so that more or less noise everywhere, as in a
    noise study, moves no circuit.
    """
    if chip.all_to_all:
        return chip
    limits, qubits = profile.layout, [(q,) for q in range(len(chip.coherence))]
    gates, readout, coherence = dict(chip.gates), list(chip.readout), list(chip.coherence)
    errors: dict[tuple[int, ...], float]
    for name, sites in chip.gates.items():
        if name == "measure":
            errors = {site: sum(noise.misread(*site)) / 2 for site in qubits}
            limit = limits.max_readout_error
        else:
            errors = {site: noise.infidelity(name, site) for site in sites if site}
            limit = limits.max_two_qubit_error
        failed = _outliers(errors, [chip.site(name, site)[0] for site in errors], limit)
        # Poor, not dead: a circuit that is pinned there must still run.
        failed = {site: min(error, DEAD / 2) for site, error in failed.items()}
        gates[name] = sites | {site: (e, chip.site(name, site)[1]) for site, e in failed.items()}
        for (qubit,), error in failed.items() if name == "measure" else ():
            readout[qubit] = error, error
    rates = {site: 1 / min(noise.times(*site)) for site in qubits}
    fastest = 1e6 / limits.min_coherence_us if limits.min_coherence_us else math.inf
    for (qubit,), rate in _outliers(rates, [1 / min(t) for t in chip.coherence], fastest).items():
        coherence[qubit] = 1 / rate, 1 / rate
    if gates == chip.gates and tuple(coherence) == chip.coherence:
        return chip
    return replace(chip, gates=gates, readout=tuple(readout), coherence=tuple(coherence))


def _outliers(found: dict[T, float], calibrated: list[float], limit: float) -> dict[T, float]:
    """Return the errors that stand out, on the calibration's scale.

    Sites that were too poor to use set no standard, as `learn_noise` leaves their rates alone.
    """
    if not found:
        return {}
    both = np.array([calibrated, list(found.values())])
    usual, level = np.median(both[:, both[0] <= max(limit, both[0].min())], axis=1).tolist()
    scale = usual / level if level > usual else 1.0
    return {
        site: error * scale
        for (site, error), own in zip(found.items(), calibrated, strict=True)
        if error * scale > max(limit, _GONE_BAD * own, _GONE_BAD * usual)
    }


def disjoint_lines(chip: Chip, profile: Profile, length: int) -> list[list[int]]:
    """Cut the healthy part of a chip into lines of qubits; none if every pair is coupled."""
    for region in () if chip.all_to_all else regions(chip, profile):
        free = {q: set(region.graph.neighbors(q)) for q in region.good}
        lines = []
        while free:
            line: list[int] = []
            reachable = set(free)
            while reachable and len(line) < length:
                # Taking the qubit with the fewest neighbours left strands the fewest.
                line.append(min(reachable, key=lambda q: (len(free[q]), q)))
                reachable = free.pop(line[-1])
                for other in reachable:
                    free[other].remove(line[-1])
            if len(line) == length:
                lines.append(line)
        if lines:
            return lines
    return []


def regions(chip: Chip, profile: Profile) -> Iterator[Region]:
    """Admit poor qubits step by step, for circuits that need them, but never dead ones."""
    limits = profile.layout
    # Without the steps between, a wide circuit is offered the very poorest qubits at once.
    for slack in (1, 2, 4, math.inf):
        two_qubit = min(DEAD, limits.max_two_qubit_error * slack)
        good = {
            q
            for q, times in enumerate(chip.coherence)
            if chip.site("measure", (q,))[0] < min(DEAD, limits.max_readout_error * slack)
            and chip.site("sx", (q,))[0] < two_qubit
            and min(times) >= limits.min_coherence_us * 1e-6 / slack
        }
        pairs = {name: sites for name, sites in chip.gates.items() if arity(name) == 2}
        working: dict[str, Sites] = {
            name: {s: v for s, v in sites.items() if s and v[0] < two_qubit and good >= set(s)}
            for name, sites in pairs.items()
        }
        # The transpiler takes a coupler that has lost one of its gates, such as rzz, for a good
        # one. So those come second.
        flawed = {s for name, sites in pairs.items() for s in sites if s not in working[name]}
        whole: dict[str, Sites] = {
            name: {s: v for s, v in sites.items() if s not in flawed}
            for name, sites in working.items()
        }
        for couplers in [whole] if whole == working else [whole, working]:
            graph: rustworkx.PyGraph = rustworkx.PyGraph(multigraph=False)
            graph.add_nodes_from(chip.coherence)
            graph.add_edges_from_no_data(
                [(s[0], s[1]) for own in couplers.values() for s in own if s]
            )
            gates = chip.gates | couplers
            yield Region(replace(chip, gates=gates), good, graph, slack == math.inf)
