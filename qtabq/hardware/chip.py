"""A chip's gates and calibration as plain data, which can be stored, pruned and rebuilt."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from qiskit.circuit import Gate
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.providers import BackendV2, QubitProperties
from qiskit.transpiler import InstructionProperties, Target

from qtabq.storage import storable

Sites = dict[tuple[int, ...] | None, tuple[float, float]]
"""(error, seconds) by the qubits that an instruction acts on; None stands for any qubits."""

DEAD = 0.4  # an error at which a gate or a readout is no better than a guess
REP_DELAY = 250e-6
DEFAULT_WIDTH = 160

# Round figures of a present-day superconducting chip, for the line and all-to-all stand-ins.
_TYPICAL = {
    "rz": (0.0, 0.0),
    "sx": (3e-4, 32e-9),
    "x": (3e-4, 32e-9),
    "cz": (3e-3, 80e-9),
    "measure": (0.01, 1.5e-6),
}
_TYPICAL_COHERENCE = (200e-6, 150e-6)


@storable
@dataclass(frozen=True, eq=False, repr=False)
class Chip:
    """Instructions by name, then (T1, T2) and (P(1|0), P(0|1)) for each qubit."""

    name: str
    gates: dict[str, Sites]
    coherence: tuple[tuple[float, float], ...] = ()
    readout: tuple[tuple[float, float], ...] = ()
    rep_delay: float = REP_DELAY

    @classmethod
    def from_backend(cls, backend: BackendV2) -> "Chip":
        target = backend.target
        gates = {
            name: {
                qubits: (getattr(site, "error", 0) or 0.0, getattr(site, "duration", 0) or 0.0)
                for qubits, site in target[name].items()
            }
            for name in sorted(target.operation_names)
            if name == "measure" or is_simple_gate(name)
        }
        qubits = range(target.num_qubits)
        reading = gates.get("measure", {})
        configuration = getattr(backend, "configuration", lambda: None)()
        return cls(
            backend.name,
            gates,
            tuple(
                _coherence(target.qubit_properties and target.qubit_properties[q]) for q in qubits
            ),
            tuple((reading.get((q,), (0.0,))[0],) * 2 for q in qubits),
            getattr(configuration, "default_rep_delay", None) or REP_DELAY,
        )

    @classmethod
    def ideal(cls, name: str, gates: Iterable[str]) -> "Chip":
        """Describe a simulator: any number of qubits, all coupled, with no errors."""
        return cls(name, {gate: {None: (0.0, 0.0)} for gate in (*gates, "measure")})

    @classmethod
    def typical(cls, coupling: str, width: int) -> "Chip":
        """Describe a uniform chip, coupled as "line" or "all_to_all"."""
        ones: list[Any] = [None]
        twos: list[Any] = [None]
        if coupling == "line":
            ones = [(q,) for q in range(width)]
            twos = [pair for q in range(1, width) for pair in ((q - 1, q), (q, q - 1))]
        gates = {g: dict.fromkeys(twos if g == "cz" else ones, v) for g, v in _TYPICAL.items()}
        readout = (_TYPICAL["measure"][0],) * 2
        return cls(coupling, gates, (_TYPICAL_COHERENCE,) * width, (readout,) * width)

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(repr((self.gates, self.coherence, self.readout)).encode()).hexdigest()

    @property
    def num_qubits(self) -> int | None:
        return len(self.coherence) or None

    @property
    def all_to_all(self) -> bool:
        return any(None in sites and arity(name) == 2 for name, sites in self.gates.items())

    @property
    def family(self) -> str:
        """The name of the profile that suits this chip."""
        pairs = {frozenset(q) for sites in self.gates.values() for q in sites if q and len(q) == 2}
        degree = max(Counter(q for pair in pairs for q in pair).values(), default=0)
        if self.all_to_all or 3 < degree == len(self.coherence) - 1:
            return "all_to_all"
        if "rzz" in self.gates:
            return "heron_fractional"
        if degree <= 2:
            return "line"
        return "eagle" if "cz" not in self.gates else "heron" if degree == 3 else "nighthawk"

    def site(self, name: str, qubits: tuple[int, ...]) -> tuple[float, float]:
        """Return an instruction's calibrated error and duration."""
        sites = self.gates.get(name, {})
        return sites.get(qubits) or sites.get(None, (0.0, 0.0))

    @cached_property
    def with_fractional_gates(self) -> "Chip":
        """This chip with `rzz` and `rx`, as good and as fast as `cz` and `sx`."""
        if "rzz" in self.gates:
            return self
        if not {"cz", "sx"} <= self.gates.keys():
            raise ValueError(f"{self.name} cannot have fractional gates. Use another profile.")
        return replace(self, gates=self.gates | {"rzz": self.gates["cz"], "rx": self.gates["sx"]})

    def target(self, qubits: Sequence[int] | None = None) -> Target:
        """Build the Qiskit target, or that of `qubits` alone, renumbered from 0."""
        index = {q: i for i, q in enumerate(qubits or range(len(self.coherence)))}
        times = [QubitProperties(*self.coherence[q]) for q in index]
        target = Target(self.name, num_qubits=len(index) or None, qubit_properties=times or None)
        for name, sites in self.gates.items():
            kept = {
                site and tuple(index[q] for q in site): InstructionProperties(seconds, error)
                for site, (error, seconds) in sites.items()
                if all(q in index for q in site or ())
            }
            if kept:
                target.add_instruction(_standard()[name], kept)
        target.add_instruction(_standard()["delay"])
        return target


def is_simple_gate(name: str) -> bool:
    """Say whether `name` is a standard gate on one or two qubits."""
    return isinstance(_standard().get(name), Gate) and arity(name) in (1, 2)


def arity(name: str) -> int:
    return _standard()[name].num_qubits


def fake_backend(name: str) -> BackendV2:
    """Return Runtime's calibration snapshot of that name, such as "fake_fez"."""
    from qiskit_ibm_runtime import fake_provider

    known = {getattr(cls, "backend_name", None): cls for cls in vars(fake_provider).values()}
    if name not in known:
        names = ", ".join(sorted(filter(None, known)))
        raise ValueError(f"No fake backend {name!r}. Choose from {names}.")
    return known[name]()


@cache
def fake_chip(name: str) -> Chip:
    return Chip.from_backend(fake_backend(name))


@cache
def _standard() -> dict[str, Any]:
    return get_standard_gate_name_mapping()


def _coherence(qubit: QubitProperties | None) -> tuple[float, float]:
    t1 = getattr(qubit, "t1", None) or math.inf
    return t1, min(getattr(qubit, "t2", None) or math.inf, 2 * t1)
