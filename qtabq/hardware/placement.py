"""Choose qubits and routes: away from the dead and the poor, the best of several seeds."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import rustworkx
from qiskit import QuantumCircuit
from qiskit.transpiler import StagedPassManager, Target, generate_preset_pass_manager

from qtabq.hardware.chip import DEAD, Chip, Sites, arity
from qtabq.hardware.errors import TooLargeError
from qtabq.hardware.profiles import Profile

T = TypeVar("T")

_SEARCH_GATES = 6_000  # larger circuits get fewer seeds; a clock would not be repeatable
_HOPELESS_GATES = 5_000  # no chip survives these, so minutes of optimisation would buy nothing
_MANY_PARAMETERS = 200
_FINALISTS = 3
_LONG_CHAIN = 30
_WALKS = 2_000


def place(
    circuit: QuantumCircuit, chip: Chip, profile: Profile, layout: tuple[int, ...] | None
) -> tuple[QuantumCircuit, tuple[int, ...]]:
    """Return the ISA circuit and the physical qubit where each of `circuit`'s qubits starts.

    The winner of a search is routed just as a pinned layout is, so pinning changes nothing.
    """
    width = circuit.num_qubits
    if width > (chip.num_qubits or width):
        raise TooLargeError(
            f"The circuit has {width} qubits and {chip.name} has {chip.num_qubits}. "
            "Use fewer columns, bits or categories, or a larger chip."
        )
    if layout is not None and len(layout) != width:
        raise ValueError(f"The pinned layout has {len(layout)} qubits; the circuit has {width}.")
    if circuit.num_nonlocal_gates() > _HOPELESS_GATES and profile.optimization.level > 1:
        quick = profile.optimization.model_copy(update={"level": 1})
        profile = profile.model_copy(update={"optimization": quick})
    if circuit.num_parameters > _MANY_PARAMETERS and {"rz", "sx"} <= set(chip.gates):
        circuit = _with_plain_angles(circuit, {"rx", "ry", "u"} - set(chip.gates))
    if chip.all_to_all:
        return _translate(circuit, chip, profile, layout), layout or tuple(range(width))

    seeds = range(max(1, min(profile.layout.seeds, _SEARCH_GATES // max(1, len(circuit)))))
    everywhere = range(len(chip.coherence))
    routed = []
    for start in [layout] if layout else _best_layouts(circuit, chip, profile, seeds):
        target = _healthy_region(circuit, chip, profile, start)[0].target()
        tries = [_manager(target, profile, seed, start).run(circuit) for seed in seeds[:4]]
        routed.append((_least(tries, _size), start))
    return _least(routed, lambda pair: (_size(pair[0]), _error(pair[0], chip, everywhere)))


def _with_plain_angles(circuit: QuantumCircuit, names: set[str]) -> QuantumCircuit:
    """Write unbound rotations with RZ and SX, up to a phase.

    Qiskit would add that phase up as one expression, in time quadratic in the parameters.
    """
    plain = circuit.copy_empty_like()
    for step in circuit.data:
        if step.name not in names or not step.is_parameterized():
            plain.append(step, copy=False)
            continue
        turn = math.pi / 2 * (step.name == "rx")
        theta, phi, lam = [*step.params, -turn, turn][:3]
        (qubit,) = step.qubits
        plain.rz(lam, qubit)
        plain.sx(qubit)
        plain.rz(theta + math.pi, qubit)
        plain.sx(qubit)
        plain.rz(phi + math.pi, qubit)
    return plain


def two_qubit_depth(circuit: QuantumCircuit) -> int:
    return circuit.depth(lambda step: len(step.qubits) == 2 and not step.is_directive())


def _best_layouts(
    circuit: QuantumCircuit, chip: Chip, profile: Profile, seeds: range
) -> list[tuple[int, ...]]:
    healthy, qubits = _healthy_region(circuit, chip, profile, None)
    region = healthy.target(qubits)
    managers = [_manager(region, profile, seed, None) for seed in seeds]
    if len(seeds) == 1:  # nothing to compare, so the gates are not needed yet
        managers[0].translation = managers[0].optimization = managers[0].scheduling = None
    found = [manager.run(circuit) for manager in managers]
    if len(found) > 1:
        found.sort(key=lambda isa: (_size(isa), _error(isa, chip, qubits)))
    starts = (isa.layout.initial_index_layout(filter_ancillas=True) for isa in found)
    best = list(dict.fromkeys(tuple(qubits[i] for i in start) for start in starts))[:_FINALISTS]
    if circuit.num_qubits >= _LONG_CHAIN and len(circuit) <= _SEARCH_GATES * 4:
        path = _long_path(region, circuit.num_qubits)
        best += [tuple(qubits[i] for i in path)] if path else []
    return best


def _long_path(target: Target, length: int) -> list[int] | None:
    """Walk at random for a line of qubits, which the transpiler's own search misses when long."""
    graph = target.build_coupling_map().graph.to_undirected(multigraph=False)
    neighbours = [sorted(graph.neighbors(qubit)) for qubit in graph.node_indices()]
    rng = random.Random(0)
    for _ in range(_WALKS):
        path = [rng.randrange(len(neighbours))]
        seen = set(path)
        while 0 < len(path) < length:
            if free := [qubit for qubit in neighbours[path[-1]] if qubit not in seen]:
                path.append(rng.choice(free))
                seen.add(path[-1])
            else:
                path.pop()
        if path:
            return path
    return None


def _healthy_region(
    circuit: QuantumCircuit, chip: Chip, profile: Profile, layout: tuple[int, ...] | None
) -> tuple[Chip, list[int]]:
    """Return the chip without its bad couplers, and the good qubits that can hold the circuit."""
    index = {qubit: i for i, qubit in enumerate(circuit.qubits)}
    joint = (step for step in circuit.data if len(step.qubits) > 1 and not step.is_directive())
    partners = {tuple(index[q] for q in step.qubits) for step in joint}
    for two_qubit, readout, coherence in _loosening_limits(profile):
        good = {
            q
            for q, times in enumerate(chip.coherence)
            if chip.site("measure", (q,))[0] < readout
            and chip.site("sx", (q,))[0] < two_qubit
            and min(times) >= coherence
        }
        gates: dict[str, Sites] = {
            name: {s: v for s, v in sites.items() if s and v[0] < two_qubit and good >= set(s)}
            if arity(name) == 2
            else sites
            for name, sites in chip.gates.items()
        }
        graph: rustworkx.PyGraph = rustworkx.PyGraph()
        graph.add_nodes_from(chip.coherence)
        graph.add_edges_from_no_data(
            [(s[0], s[1]) for sites in gates.values() for s in sites if s and len(s) == 2]
        )
        regions = rustworkx.connected_components(graph)
        usable = max(regions, key=len) & good if partners else good
        if layout is None:
            fits = len(usable) >= circuit.num_qubits
        else:
            home = {q: index for index, region in enumerate(regions) for q in region}
            fits = good >= set(layout) and all(
                len({home[layout[q]] for q in group}) == 1 for group in partners
            )
        if fits:
            return replace(chip, gates=gates), sorted(usable)
    if layout is not None:
        raise ValueError(
            f"The pinned layout {layout} has qubits that are missing, dead or cut off on "
            f"{chip.name}. Drop the layout, and fine-tune again if the model was tied to it."
        )
    raise TooLargeError(
        f"The circuit has {circuit.num_qubits} qubits, but only {len(usable)} of {chip.name}'s "
        "work together. Use fewer columns, bits or categories, or another chip."
    )


def _loosening_limits(profile: Profile) -> Iterator[tuple[float, float, float]]:
    """Admit poor qubits step by step, for circuits that need them, but never dead ones."""
    limits = profile.layout
    for slack in (1, 2, 4, math.inf):
        yield (
            min(DEAD, limits.max_two_qubit_error * slack),
            min(DEAD, limits.max_readout_error * slack),
            limits.min_coherence_us * 1e-6 / slack,
        )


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
    return isa.num_nonlocal_gates() + two_qubit_depth(isa)


def _error(isa: QuantumCircuit, chip: Chip, qubits: Sequence[int]) -> float:
    physical = dict(zip(isa.qubits, qubits, strict=True))
    return sum(chip.site(s.name, tuple(physical[q] for q in s.qubits))[0] for s in isa.data)
