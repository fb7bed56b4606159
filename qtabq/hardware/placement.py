"""Choose qubits and routes: away from the dead and the poor, the best of several seeds."""

import math
from collections.abc import Iterator
from dataclasses import replace

import rustworkx
from qiskit import QuantumCircuit
from qiskit.transpiler import Target, generate_preset_pass_manager

from qtabq.hardware.chip import DEAD, Chip, arity
from qtabq.hardware.errors import TooLargeError
from qtabq.hardware.profiles import Profile

_SEARCH_GATES = 6_000  # larger circuits get fewer seeds; a clock would not be repeatable
_FINALISTS = 3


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
    if chip.all_to_all:
        return _translate(circuit, chip, profile, layout), layout or tuple(range(width))

    seeds = range(max(1, min(profile.layout.seeds, _SEARCH_GATES // max(1, len(circuit)))))
    healthy, qubits = _healthy_region(circuit, chip, profile, layout)
    layouts = [layout]
    if layout is None:
        region = healthy.target(qubits)
        found = [_transpile(circuit, region, profile, seed, None) for seed in seeds]
        found.sort(key=lambda isa: (_size(isa), _error(isa, chip, qubits)))
        starts = (isa.layout.initial_index_layout(filter_ancillas=True) for isa in found)
        layouts = list(dict.fromkeys(tuple(qubits[i] for i in start) for start in starts))
    target = healthy.target()
    routed = [
        (min((_transpile(circuit, target, profile, s, start) for s in seeds[:4]), key=_size), start)
        for start in layouts[:_FINALISTS]
        if start is not None
    ]
    everywhere = list(range(target.num_qubits))
    return min(routed, key=lambda pair: (_size(pair[0]), _error(pair[0], chip, everywhere)))


def two_qubit_depth(circuit: QuantumCircuit) -> int:
    return circuit.depth(lambda step: len(step.qubits) == 2 and not step.is_directive())


def _healthy_region(
    circuit: QuantumCircuit, chip: Chip, profile: Profile, layout: tuple[int, ...] | None
) -> tuple[Chip, list[int]]:
    """Return the chip without its bad couplers, and the good qubits that can hold the circuit."""
    for two_qubit, readout, coherence in _loosening_limits(profile):
        good = {
            q
            for q, times in enumerate(chip.coherence)
            if chip.site("measure", (q,))[0] < readout
            and chip.site("sx", (q,))[0] < two_qubit
            and min(times) >= coherence
        }
        gates = {
            name: {s: v for s, v in sites.items() if s and v[0] < two_qubit and good >= set(s)}
            if arity(name) == 2
            else sites
            for name, sites in chip.gates.items()
        }
        regions = [good]
        if circuit.num_nonlocal_gates():
            graph: rustworkx.PyGraph = rustworkx.PyGraph()
            graph.extend_from_edge_list(
                [(s[0], s[1]) for sites in gates.values() for s in sites if s and len(s) == 2]
            )
            regions = sorted(rustworkx.connected_components(graph), key=len, reverse=True) or [
                set()
            ]
        for region in regions:
            if len(region) >= circuit.num_qubits and region >= set(layout or ()):
                return replace(chip, gates=gates), sorted(region)
    if layout is not None:
        raise ValueError(
            f"The pinned layout {layout} has qubits that are missing, dead or cut off on "
            f"{chip.name}. Drop the layout, and fine-tune again if the model was tied to it."
        )
    raise TooLargeError(
        f"The circuit has {circuit.num_qubits} qubits, but only {len(regions[0])} of {chip.name}'s "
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


def _transpile(
    circuit: QuantumCircuit,
    target: Target,
    profile: Profile,
    seed: int,
    layout: tuple[int, ...] | None,
) -> QuantumCircuit:
    method = profile.layout.method
    return generate_preset_pass_manager(
        profile.optimization.level,
        target=target,
        initial_layout=layout and list(layout),
        layout_method=None if layout or method == "default" else method,
        routing_method=profile.routing.method,
        seed_transpiler=seed,
    ).run(circuit)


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


def _size(isa: QuantumCircuit) -> int:
    return isa.num_nonlocal_gates() + two_qubit_depth(isa)


def _error(isa: QuantumCircuit, chip: Chip, qubits: list[int]) -> float:
    physical = dict(zip(isa.qubits, qubits, strict=True))
    return sum(chip.site(s.name, tuple(physical[q] for q in s.qubits))[0] for s in isa.data)
