"""A user's Qiskit circuit as frozen data that can be hashed, and saved without pickle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from qtabq.ansatz.angle_sums import ONE
from qtabq.ansatz.formulas import Formula, check_formula, evaluate, is_constant
from qtabq.storage import storable

if TYPE_CHECKING:
    from qiskit import QuantumCircuit, QuantumRegister
    from qiskit.circuit import Gate, Parameter

    from qtabq.ansatz.steps import GateStep

BARRIER, PHASE = "barrier", "global_phase"
# A file could ask for any size, and a few bytes must not make Qiskit build millions of objects.
_MOST_QUBITS, _LONGEST_VECTOR = 10_000, 1_000_000


@cache
def standard_gates() -> Mapping[str, "Gate"]:
    """Return Qiskit's standard gates by name, with unbound parameters."""
    from qiskit.circuit import Gate
    from qiskit.circuit.library import get_standard_gate_name_mapping

    return {k: v for k, v in get_standard_gate_name_mapping().items() if isinstance(v, Gate)}


@storable
@dataclass(frozen=True)
class PlainGate:
    """A barrier, or one of Qiskit's standard gates with a formula for each of its angles."""

    name: str
    qubits: tuple[int, ...]
    angles: tuple[Formula, ...] = ()


@storable
@dataclass(frozen=True, repr=False)
class PlainCircuit:
    """Gates on `width` qubits, of which qubit `measured[i]` gives the model's bit i.

    `parameters` names the model's angles in order: (name, None), or (vector's name, index).
    """

    width: int
    measured: tuple[int, ...]
    parameters: tuple[tuple[str, int | None], ...]
    gates: tuple[PlainGate, ...]

    def __post_init__(self) -> None:
        if not 0 < self.width <= _MOST_QUBITS:
            raise ValueError(f"An ansatz has 1 to {_MOST_QUBITS:,} qubits; got {self.width}.")
        if not all(0 <= (index or 0) < _LONGEST_VECTOR for _, index in self.parameters):
            raise ValueError(f"A ParameterVector has at most {_LONGEST_VECTOR:,} elements.")
        for qubits in (self.measured, *(gate.qubits for gate in self.gates)):
            if len({qubit for qubit in qubits if qubit in range(self.width)}) < len(qubits):
                raise ValueError(f"{qubits} are not distinct qubits among {self.width}.")
        for gate in self.gates:
            known = standard_gates().get(gate.name)
            expected = known and (known.num_qubits, len(known.params))
            if gate.name == BARRIER:
                expected = len(gate.qubits), 0
            if expected != (len(gate.qubits), len(gate.angles)):
                raise ValueError(f"{gate} is none of Qiskit's standard gates.")
            for formula in gate.angles:
                check_formula(formula, len(self.parameters))

    def __repr__(self) -> str:
        return f"<PlainCircuit: {self.width} qubits, {len(self.parameters)} parameters>"

    @cached_property
    def acting(self) -> tuple[PlainGate, ...]:
        """The gates that can change an outcome."""
        return tuple(gate for gate in self.gates if gate.name not in (BARRIER, PHASE))

    @cached_property
    def formulas(self) -> tuple[Formula, ...]:
        """The *gate angles*: those angles of the acting gates that depend on the model's."""
        return tuple(f for gate in self.acting for f in gate.angles if not is_constant(f))

    def steps(self) -> list["GateStep"]:
        """Return the gates and barriers, with gate angle k as slot k."""
        from qtabq.ansatz.steps import GateStep

        slots = count()
        return [
            GateStep(
                gate.name,
                gate.qubits,
                tuple(
                    {ONE: float(f[0])} if is_constant(f) else {next(slots): 1.0}
                    for f in gate.angles
                ),
            )
            for gate in self.gates
            if gate.name != PHASE
        ]

    def untied(self) -> "PlainCircuit":
        """Return the same circuit with a parameter of its own for each gate angle."""
        slots = count()
        gates = [
            replace(
                g, angles=tuple(f if is_constant(f) else (f"x{next(slots)}",) for f in g.angles)
            )
            for g in self.gates
            if g.name != PHASE
        ]
        parameters = tuple(("gate", slot) for slot in range(len(self.formulas)))
        return replace(self, parameters=parameters, gates=tuple(gates))

    def circuit(
        self, angles: np.ndarray | None = None, wires: Sequence["QuantumRegister"] = ()
    ) -> "QuantumCircuit":
        """Return the Qiskit circuit without measurements. Without `angles` it is unbound."""
        from qiskit import QuantumCircuit

        circuit = QuantumCircuit(*wires or [self.width], name="ansatz")
        values: Any = self.qiskit_parameters() if angles is None else angles
        for gate in self.gates:
            arguments = [evaluate(formula, values) for formula in gate.angles]
            if gate.name == BARRIER:
                circuit.barrier(*gate.qubits)
            elif gate.name == PHASE:
                circuit.global_phase += arguments[0]
            else:
                circuit.append(standard_gates()[gate.name].base_class(*arguments), gate.qubits)
        return circuit

    def qiskit_parameters(self) -> list["Parameter"]:
        """Return new parameters with the names, and so the order, of the user's."""
        from qiskit.circuit import Parameter, ParameterVector

        lengths = {name: index + 1 for name, index in self.parameters if index is not None}
        vectors = {name: ParameterVector(name, length) for name, length in lengths.items()}
        return [Parameter(n) if i is None else vectors[n][i] for n, i in self.parameters]
