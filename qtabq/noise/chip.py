"""A chip's gates and calibration as plain data, which can be stored, pruned and rebuilt."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from functools import cache, cached_property
from typing import Any

from qiskit.circuit import Gate
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.providers import BackendV2, QubitProperties
from qiskit.transpiler import InstructionProperties, Target
from qiskit.utils import apply_prefix

from qtabq.storage import added, storable

Sites = dict[tuple[int, ...] | None, tuple[float, float]]
"""(error, seconds) by the qubits that an instruction acts on; None stands for any qubits."""
_Partial = dict[tuple[int, ...] | None, tuple[float | None, float | None]]

DEAD = 0.4  # an error at which a gate or a readout is no better than a guess
REP_DELAY = 250e-6  # seconds between shots on IBM's Heron and Eagle chips

_FAILED = 1.0  # the error that IBM reports for a calibration that failed
_VIRTUAL = ("rz", "p", "u1")  # changes of frame, which take no time and have no error
_DYNAMIC = ("if_else", "measure_2", "reset")
FRACTIONAL = {"rzz": "cz", "rx": "sx"}  # each with the fixed gate that it generalises


@storable
@dataclass(frozen=True, eq=False, repr=False)
class Chip:
    """Instructions by name, then (T1, T2) and (P(1|0), P(0|1)) for each qubit.

    `fractional` has the calibration of `rzz` and `rx` where `gates` leaves them out, and `dynamic`
    those of `if_else`, `measure_2` and `reset` that the chip has. None means that it is not known.
    """

    name: str
    gates: dict[str, Sites]
    coherence: tuple[tuple[float, float], ...] = ()
    readout: tuple[tuple[float, float], ...] = ()
    rep_delay: float = REP_DELAY
    fractional: dict[str, Sites] | None = added(None)  # noqa: RUF009
    dynamic: dict[str, Sites] | None = added(None)  # noqa: RUF009
    calibration_date: str | None = added(None)

    @classmethod
    def from_backend(cls, backend: BackendV2) -> "Chip":
        """Read a backend. Unless it has no calibration at all, what is missing counts as bad."""
        target = backend.target
        listed: dict[str, _Partial] = {
            name: {
                qubits: (getattr(site, "error", None), getattr(site, "duration", None))
                for qubits, site in target[name].items()
            }
            for name in sorted(target.operation_names)
            if name in ("measure", *_DYNAMIC) or is_simple_gate(name)
        }
        conditional = {name: listed.pop(name) for name in _DYNAMIC if name in listed}
        calibrated = any(error for sites in listed.values() for error, _ in sites.values())
        gates, fractional, dynamic = (
            {name: _complete(name, sites, calibrated) for name, sites in part.items()}
            for part in (listed, _fractional(backend), conditional)
        )
        qubits = range(target.num_qubits)
        reading = gates.get("measure", {})
        properties = getattr(backend, "properties", lambda: None)()
        date = getattr(properties, "last_update_date", None)
        configuration = getattr(backend, "configuration", lambda: None)()
        return cls(
            backend.name,
            gates,
            _coherence(target.qubit_properties or [None for _ in qubits]),
            tuple((min(reading.get((q,), (0.0,))[0], 0.5),) * 2 for q in qubits),
            getattr(configuration, "default_rep_delay", None) or REP_DELAY,
            fractional,
            dynamic,
            date and date.astimezone(UTC).isoformat(timespec="seconds"),
        )

    @classmethod
    def ideal(cls, name: str, gates: Iterable[str]) -> "Chip":
        """Describe a simulator: any number of qubits, all coupled, with no errors."""
        perfect: Sites = {None: (0.0, 0.0)}
        fractional = dict.fromkeys(FRACTIONAL, perfect)
        return cls(name, dict.fromkeys((*gates, "measure"), perfect), fractional=fractional)

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(repr((self.gates, self.coherence, self.readout)).encode()).hexdigest()

    @property
    def num_qubits(self) -> int | None:
        return len(self.coherence) or None

    @property
    def all_to_all(self) -> bool:
        return any(None in sites and arity(name) == 2 for name, sites in self.gates.items())

    @cached_property
    def couplers(self) -> frozenset[tuple[int, int]]:
        """The pairs that have a gate of their own, with the lower qubit first."""
        sites = (site for own in self.gates.values() for site in own if site and len(site) == 2)
        return frozenset((min(site), max(site)) for site in sites)

    @property
    def family(self) -> str:
        """The name of the profile that suits this chip."""
        degree = max(Counter(q for pair in self.couplers for q in pair).values(), default=0)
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
        """This chip with `rzz` and `rx`, each with its own calibration."""
        if "rzz" in self.gates:
            return self
        own = self.fractional or {}
        if all(error >= DEAD for error, _ in own.get("rzz", {}).values()):
            raise ValueError(
                f"{self.name} has no working calibration for rzz, so it cannot have fractional "
                "gates. Use another profile, or a chip such as 'fake_fez'."
            )
        return replace(self, gates=self.gates | own)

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


def standard_gate(name: str) -> Gate:
    """Return Qiskit's gate of that name, with unbound parameters."""
    return _standard()[name]


@cache
def _standard() -> dict[str, Any]:
    return get_standard_gate_name_mapping()


def _fractional(backend: BackendV2) -> dict[str, _Partial]:
    """Read the fractional gates, which IBM calibrates even where the target leaves them out."""
    found: dict[str, _Partial] = {}
    for gate in getattr(getattr(backend, "properties", lambda: None)(), "gates", ()):
        if gate.gate in FRACTIONAL:
            values = {p.name: apply_prefix(p.value, p.unit) for p in gate.parameters}
            site = values.get("gate_error"), values.get("gate_length")
            found.setdefault(gate.gate, {})[tuple(gate.qubits)] = site
    return found


def _complete(name: str, sites: _Partial, calibrated: bool) -> Sites:
    """Take a missing error for a failed calibration, and a missing duration for the longest."""
    # IBM never gives `reset` or `if_else` an error.
    unknown = _FAILED if calibrated and name not in (*_VIRTUAL, "reset", "if_else") else 0.0
    longest = max((seconds or 0.0 for _, seconds in sites.values()), default=0.0)
    return {
        qubits: (unknown if error is None else error, longest if seconds is None else seconds)
        for qubits, (error, seconds) in sites.items()
    }


def _coherence(qubits: Sequence[QubitProperties | None]) -> tuple[tuple[float, float], ...]:
    """Return each qubit's T1 and T2. A missing one is the shortest on the chip."""
    times = []
    for name in ("t1", "t2"):
        known = [getattr(qubit, name, None) for qubit in qubits]
        shortest = min(filter(None, known), default=math.inf)
        times.append([seconds or shortest for seconds in known])
    return tuple((t1, min(t2, 2 * t1)) for t1, t2 in zip(*times, strict=True))
