"""Circuits that are made from a transpiled one, and must run on its qubits exactly as written."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import RZGate, XGate

from qtabq.circuits.template import Template

AngleMap = Callable[[np.ndarray], np.ndarray]

PLACED = "placed"
"""The key in a circuit's metadata for its layout, if it must not be transpiled again."""

_NOT_FOLDED = ("rz", "barrier", "measure")  # rz is a change of frame, which has no error
# Chips lack the inverses of these gates, but a half turn on either side reverses them.
_REVERSERS = dict.fromkeys(("sx", "x", "rx"), RZGate(math.pi)) | {"rzz": XGate()}


@dataclass(frozen=True, eq=False)
class DerivedProgram:
    """An ISA circuit as a program. Its angles are those of the program that it came from."""

    fixed: Template

    @classmethod
    def of(
        cls, circuit: QuantumCircuit, layout: tuple[int, ...], angle_map: AngleMap, outline: object
    ) -> "DerivedProgram":
        """`outline` tells this circuit from all others, in any process."""
        circuit.metadata = {PLACED: layout}
        return cls(Template(circuit, angle_map, hashlib.sha256(repr(outline).encode()).hexdigest()))

    def template(self, *, fractional: bool = False) -> Template:
        return self.fixed


@dataclass(frozen=True, eq=False)
class Transpiled:
    """A template, with the unbound ISA `circuit` and the `layout` that a device gave it."""

    source: Template
    circuit: QuantumCircuit
    layout: tuple[int, ...]

    def folded(self, factor: float) -> tuple[DerivedProgram, float]:
        """Return the same circuit with about `factor` times the noise, and the factor reached.

        A gate G becomes G, its inverse and G again. Waits grow with the gates that cause them.
        Unless `factor` is odd, the last fold goes to gates that are evenly spread.
        """
        circuit, seen = self.circuit.copy_empty_like(), Counter[str]()
        folds = Counter[tuple[int, int]]()  # gates, by their number of qubits and of folds
        for item in self.circuit.data:
            circuit.append(item, copy=False)
            if item.name not in _NOT_FOLDED:
                due = [int(0.5 + (seen[item.name] + i) * (factor - 1) / 2) for i in (0, 1)]
                seen[item.name] += 1
                folds[len(item.qubits), due[1] - due[0]] += 1
                for step in [*_inverse(item), item] * (due[1] - due[0]):
                    circuit.append(step, copy=False)
        widest = {n: count for (size, n), count in folds.items() if size == max(folds)[0]}
        reached = 1 + 2 * sum(n * count for n, count in widest.items()) / sum(
            widest.values() or [1]
        )
        place = {parameter.name: i for i, parameter in enumerate(self.source.circuit.parameters)}
        kept = [place[parameter.name] for parameter in circuit.parameters]
        program = self.derive(circuit, lambda x: self.source.angle_map(x)[:, kept], float(factor))
        return program, reached

    def derive(self, circuit: QuantumCircuit, angle_map: AngleMap, *how: object) -> DerivedProgram:
        """Return a circuit on the same qubits, which `how` tells from the other derived ones."""
        return DerivedProgram.of(
            circuit, self.layout, angle_map, (self.source.key, self.layout, how)
        )


def _inverse(item: CircuitInstruction) -> list[CircuitInstruction]:
    if item.name not in _REVERSERS:
        return [item.replace(operation=item.operation.inverse())]
    turn = CircuitInstruction(_REVERSERS[item.name], item.qubits[:1])
    return [turn, item, turn]
