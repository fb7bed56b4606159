"""Choose qubits and routes: the best of several seeds on healthy qubits, or Qiskit's if better."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
import rustworkx
from qiskit import QuantumCircuit
from qiskit.circuit import EquivalenceLibrary, ParameterVector
from qiskit.circuit.library import RXGate, RYGate, UGate
from qiskit.transpiler import (
    PassManager,
    StagedPassManager,
    Target,
    TranspilerError,
    generate_preset_pass_manager,
)
from qiskit.transpiler.passes import (
    BasisTranslator,
    InverseCancellation,
    Optimize1qGatesDecomposition,
)

from qtabq.circuits.template import PLANNED
from qtabq.errors import TooLargeError
from qtabq.hardware.compiling.derived import PLACED
from qtabq.hardware.compiling.embedding import embed, line_of
from qtabq.hardware.compiling.gate_counts import GateCounts
from qtabq.hardware.compiling.profiles import Profile
from qtabq.hardware.compiling.regions import Region, healthy_around, healthy_qubits, regions
from qtabq.noise.chip import Chip

T = TypeVar("T")

_SEARCH_GATES = 6_000  # larger circuits get fewer seeds; a clock would not be repeatable
_HOPELESS_GATES = 5_000  # no chip survives these; full optimisation takes 6 times as long for 4%
_MANY_PARAMETERS = 200  # from here on, `_with_plain_angles` saves more time than it takes
_FINALISTS = 3  # layouts that are routed in full; the runners-up can have 8% less error
_ROUTINGS = 4  # seeds for each finalist; they save up to 1.5% of the gates
# Expected errors a shot by which a circuit on poorer qubits must win, as gate errors leave out how
# fast those decay.
_MARGIN = 0.02
_LONG_CHAIN = 30  # qubits; from here on the transpiler misses lines that the chip has
_EMBEDDED_GATES = 24_000  # a larger circuit is dense, and no layout keeps its partners close


def place(
    circuit: QuantumCircuit, chip: Chip, profile: Profile, layout: tuple[int, ...] | None
) -> tuple[QuantumCircuit, tuple[int, ...]]:
    """Return the ISA circuit and the physical qubit where each of `circuit`'s qubits starts.

    The winner of a search is routed just as a pinned layout is, so pinning changes nothing. A
    circuit that was grown on this chip keeps its planned qubits for as long as they all work.
    """
    if PLACED in circuit.metadata:  # a folded or calibration circuit, which is ISA already
        return circuit, circuit.metadata[PLACED]
    width = circuit.num_qubits
    if width > (chip.num_qubits or width):
        raise TooLargeError(
            f"The circuit has {width} qubits and {chip.name} has {chip.num_qubits}. "
            "Use fewer columns, bits or categories, or a larger chip."
        )
    if layout is not None and len(layout) != width:
        raise ValueError(f"The pinned layout has {len(layout)} qubits; the circuit has {width}.")
    backend, planned = circuit.metadata.get(PLANNED, (None, None))
    if layout is None and backend == chip.name and _needs_no_routing(circuit, chip, planned):
        layout = planned
    hopeless = circuit.num_nonlocal_gates() > _HOPELESS_GATES and profile.optimization.level > 0
    if hopeless:
        quick = profile.optimization.model_copy(update={"level": 1})
        profile = profile.model_copy(update={"optimization": quick})
    if circuit.num_parameters > _MANY_PARAMETERS and {"rz", "sx"} <= set(chip.gates):
        circuit = _with_plain_angles(circuit, {"rx", "ry", "u"} - set(chip.gates))
    if chip.all_to_all or chip.num_qubits == 1:
        return _translate(circuit, chip, profile, layout), layout or tuple(range(width))

    if planned and layout and _needs_no_routing(circuit, chip, layout):
        return _manager(chip.target(), profile, 0, layout).run(circuit), layout

    seeds = range(max(1, min(profile.layout.seeds, _SEARCH_GATES // max(1, len(circuit)))))
    route = partial(_route, circuit, chip, profile, seeds[:_ROUTINGS], hopeless)
    try:
        if layout:
            return route(layout), layout
        routed = [(route(start), start) for start in _best_layouts(circuit, chip, profile, seeds)]
        best = _least(routed, lambda pair: (_size(pair[0]), _error(pair[0], chip)))
    except TranspilerError as error:
        if profile.routing.method != "none":
            raise
        raise ValueError(
            f"This circuit needs SWAPs on {chip.name}, and profile {profile.name!r} has "
            "routing.method = 'none'. Change that to 'sabre', or pin a layout that needs none."
        ) from error
    if hopeless or not circuit.num_nonlocal_gates():  # then poor qubits spare no SWAP
        return best
    for start in _qiskits_layouts(circuit, chip, profile, best[0]):
        if _is_better(rival := route(start), best[0], chip):
            best = rival, start
    return best


def _route(
    circuit: QuantumCircuit,
    chip: Chip,
    profile: Profile,
    seeds: range,
    quick: bool,
    layout: tuple[int, ...],
) -> QuantumCircuit:
    """Route around poor couplers, unless they spare every SWAP and cost less than those."""
    healthy, tries = healthy_around(circuit, chip, profile, layout), []
    target = healthy.target()
    for seed in seeds:
        manager = _manager(target, profile, seed, layout)
        if quick:  # one round, in place of a loop
            tidying = [InverseCancellation(), Optimize1qGatesDecomposition(target=target)]
            manager.optimization = PassManager(tidying)
        tries.append(manager.run(circuit))
    best = _least(tries, _size)
    if (
        not quick
        and _needs_no_routing(circuit, chip, layout)
        and not _fits(circuit, healthy, layout)
    ):
        direct = _manager(_alive(chip).chip.target(), profile, 0, layout).run(circuit)
        return direct if _is_better(direct, best, chip) else best
    return best


def _qiskits_layouts(
    circuit: QuantumCircuit, chip: Chip, profile: Profile, to_beat: QuantumCircuit
) -> Iterator[tuple[int, ...]]:
    """Yield the transpiler's own layouts, on the whole chip and on all that works, if better.

    A few poor qubits can spare many SWAPs, and its search ends differently on each graph.
    """
    alive = _alive(chip)
    for qubits, own in (list(range(len(chip.coherence))), chip), (alive.connected, alive.chip):
        if len(qubits) >= circuit.num_qubits:
            with suppress(TranspilerError):  # it needs SWAPs, and the profile allows none
                isa = _manager(own.target(qubits), profile, 0, None).run(circuit)
                start = tuple(qubits[i] for i in isa.layout.initial_index_layout(True))
                if _is_better(isa, to_beat, chip, qubits) and set(start) <= set(alive.connected):
                    yield start


def _is_better(
    isa: QuantumCircuit, usual: QuantumCircuit, chip: Chip, qubits: Sequence[int] | None = None
) -> bool:
    return _error(isa, chip, qubits) < _error(usual, chip) - _MARGIN


def _alive(chip: Chip) -> Region:
    *_, alive = regions(chip, Profile(name="any"))
    return alive


def _fits(circuit: QuantumCircuit, chip: Chip, layout: tuple[int, ...]) -> bool:
    pairs = (sorted((layout[a], layout[b])) for a, b in _partners(circuit))
    return all(tuple(pair) in chip.couplers for pair in pairs)


def _needs_no_routing(circuit: QuantumCircuit, chip: Chip, layout: tuple[int, ...]) -> bool:
    """Say whether every gate and measurement lands where the chip has one that works."""
    if chip.all_to_all:
        return max(layout) < (chip.num_qubits or math.inf)
    alive = _alive(chip)
    return alive.good >= set(layout) and _fits(circuit, alive.chip, layout)


def _partners(circuit: QuantumCircuit) -> Counter[tuple[int, ...]]:
    """Count the gates on each pair of qubits."""
    index = {qubit: position for position, qubit in enumerate(circuit.qubits)}
    pairs = (step for step in circuit.data if len(step.qubits) == 2 and not step.is_directive())
    return Counter(tuple(sorted(index[qubit] for qubit in step.qubits)) for step in pairs)


def _with_plain_angles(circuit: QuantumCircuit, names: set[str]) -> QuantumCircuit:
    """Write these rotations with RZ and SX, up to a phase.

    Qiskit would add up the phases of unbound ones, in time quadratic in the parameters.
    """
    library, angles = EquivalenceLibrary(), ParameterVector("angle", 3)
    for gate in RXGate(angles[0]), RYGate(angles[0]), UGate(*angles):
        turn = math.pi / 2 * (gate.name == "rx")
        theta, phi, lam = [*gate.params, -turn, turn][:3]
        plain = QuantumCircuit(1)
        plain.rz(lam, 0)
        plain.sx(0)
        plain.rz(theta + math.pi, 0)
        plain.sx(0)
        plain.rz(phi + math.pi, 0)
        library.add_equivalence(gate, plain)
    return BasisTranslator(library, list({*circuit.count_ops(), "rz", "sx"} - names))(circuit)


def _best_layouts(
    circuit: QuantumCircuit, chip: Chip, profile: Profile, seeds: range
) -> list[tuple[int, ...]]:
    healthy, qubits = healthy_qubits(circuit, chip, profile)
    region = healthy.target(qubits)
    managers = [_manager(region, profile, seed, None) for seed in seeds]
    if len(seeds) == 1:  # nothing to compare, so the gates are not needed yet
        managers[0].translation = managers[0].optimization = managers[0].scheduling = None
    found = [manager.run(circuit) for manager in managers]
    if len(found) > 1:
        found.sort(key=lambda isa: (_size(isa), _error(isa, chip, qubits)))
    starts = (isa.layout.initial_index_layout(filter_ancillas=True) for isa in found)
    best = list(dict.fromkeys(tuple(qubits[i] for i in start) for start in starts))[:_FINALISTS]
    wide = circuit.num_qubits >= _LONG_CHAIN and len(circuit) <= _EMBEDDED_GATES
    if wide and not _needs_no_routing(circuit, chip, best[0]):
        best += _close_layouts(circuit, chip, profile)
    return best


def _close_layouts(circuit: QuantumCircuit, chip: Chip, profile: Profile) -> list[tuple[int, ...]]:
    """Lay the qubits along a line, on poorer ones too if that keeps it whole, and by annealing."""
    width = circuit.num_qubits
    line: list[int] = []
    for region in regions(chip, profile):
        if len(region.connected) < width or (region.last_resort and line):
            continue
        qubits = np.array(region.connected)
        distance = rustworkx.distance_matrix(region.graph)[np.ix_(qubits, qubits)]
        line = line_of(distance, width)
        if distance[line[:-1], line[1:]].max() == 1:
            break
    layouts = [tuple(qubits[line].tolist())]
    partners = _partners(circuit)
    if any(abs(a - b) > 1 for a, b in partners):
        sites = embed(
            np.array(list(partners)), np.array(list(partners.values()), float), distance, 0
        )
        layouts.append(tuple(qubits[sites[:width]].tolist()))
    return layouts


def _manager(
    target: Target, profile: Profile, seed: int, layout: tuple[int, ...] | None
) -> StagedPassManager:
    method = profile.layout.method
    return generate_preset_pass_manager(
        profile.optimization.level,
        target=target,
        initial_layout=layout and list(layout),
        layout_method=None if layout or method == "default" else method,
        routing_method=profile.routing.method,
        seed_transpiler=seed,
    )


def _translate(
    circuit: QuantumCircuit, chip: Chip, profile: Profile, layout: tuple[int, ...] | None
) -> QuantumCircuit:
    if layout is not None:
        if max(layout) >= (chip.num_qubits or math.inf):
            raise ValueError(f"The pinned layout {layout} has qubits that {chip.name} lacks.")
        wide = QuantumCircuit(max(layout) + 1)
        wide.add_register(*circuit.cregs)
        circuit = wide.compose(circuit, layout)
    return generate_preset_pass_manager(
        profile.optimization.level, basis_gates=list(chip.gates), seed_transpiler=0
    ).run(circuit)


def _least(candidates: list[T], cost: Callable[[T], Any]) -> T:
    return min(candidates, key=cost) if len(candidates) > 1 else candidates[0]


def _size(isa: QuantumCircuit) -> int:
    counts = GateCounts.of(isa)
    return counts.two_qubit_gates + counts.two_qubit_depth


def _error(isa: QuantumCircuit, chip: Chip, qubits: Sequence[int] | None = None) -> float:
    physical = dict(zip(isa.qubits, qubits or range(isa.num_qubits), strict=True))
    return sum(chip.site(s.name, tuple(physical[q] for q in s.qubits))[0] for s in isa.data)
