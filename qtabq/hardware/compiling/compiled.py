"""A transpiled template, read once into plain steps whose angles are computed in NumPy."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import cached_property
from numbers import Number
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction, Parameter, ParameterExpression
from qiskit.transpiler import Target
from qiskit.utils import apply_prefix
from scipy import sparse

from qtabq.circuits.template import Template
from qtabq.hardware.chip import Chip
from qtabq.hardware.compiling.gate_counts import GateCounts
from qtabq.hardware.compiling.placement import place
from qtabq.hardware.compiling.profiles import Profile

Durations = Callable[[str, tuple[int, ...]], float]

_ROUNDING = 1e-10  # the slack that Runtime's own check of rzz angles allows
_INSTANT = 1e-15  # a wait this short is rounding error
_KEPT = 64  # compiled circuits; enough for the candidates of a search or the cells of a study
_RECENT: "OrderedDict[tuple, Compiled]" = OrderedDict()


class Operation(NamedTuple):
    """An instruction on physical qubits. `slots` are the columns of its unbound angles."""

    name: str
    qubits: tuple[int, ...]
    gate: Instruction | None = None
    slots: tuple[int, ...] = ()
    wait: float = 0.0


class Compiled:
    """A template's ISA circuit on one chip.

    `kinds` are its distinct steps, without their gates, and `order` has each step's kind. These
    serve counting and pricing, for which a million `steps` would take too long to read.
    """

    def __init__(
        self, template: Template, chip: Chip, profile: Profile, layout: tuple[int, ...] | None
    ) -> None:
        if [register.name for register in template.circuit.cregs] != ["meas"]:
            raise ValueError("A template needs exactly one classical register, named 'meas'.")
        self.key = template.key
        self.circuit, self.layout = place(template.circuit, chip, profile, layout)
        if profile.optimization.fractional_gates:
            self.circuit = _fold_rzz(self.circuit)
        # The transpiler drops the parameters of gates that cannot change the outcome.
        position = {p.name: i for i, p in enumerate(template.circuit.parameters)}
        self._kept = [position[p.name] for p in self.circuit.parameters]
        self._source, self._chip = template.circuit, chip
        self._outline()

    @cached_property
    def logical(self) -> GateCounts:
        return GateCounts.of(self._source)

    @cached_property
    def transpiled(self) -> GateCounts:
        return GateCounts.of(self.circuit)

    @cached_property
    def duration(self) -> float:
        return self.waits("alap", lambda *site: self._chip.site(*site)[1])[1]

    @property
    def steps(self) -> list[Operation]:
        return self._with_gates[0]

    @property
    def num_clbits(self) -> int:
        return self.circuit.num_clbits

    def values(self, template: Template, angles: np.ndarray) -> np.ndarray:
        """Turn the model's angles (rows, angles) into values for `circuit.parameters`."""
        values = np.asarray(template.angle_map(angles), dtype=float)
        expected = (len(angles), template.circuit.num_parameters)
        if values.shape != expected:
            raise ValueError(f"Expected parameter values of shape {expected}; got {values.shape}.")
        return values[:, self._kept]

    def gate_angles(self, values: np.ndarray) -> np.ndarray:
        """Evaluate every slot for each row of parameter values."""
        matrix, offset, curved = self._affine
        angles = values @ matrix + offset
        for row, out in zip(values, angles, strict=True) if curved else ():
            binding = dict(zip(self.circuit.parameters, row, strict=True))
            out[list(curved)] = [expression.bind_all(binding) for expression in curved.values()]
        return angles

    def check(self, target: Target, values: np.ndarray) -> None:
        """Raise unless the circuit, with these values, can run on `target` as it is."""
        for name, qubits in self.sites:
            if not target.instruction_supported(name, qubits):
                raise ValueError(
                    f"The backend has no {name} on qubits {qubits}, so nothing was sent. "
                    "Make a new Device, with a new run name, to compile for the chip as it is now."
                )
        if target.num_qubits and any(step.name == "rzz" for step in self.kinds):
            rzz = [step for step in self.steps if step.name == "rzz"]
            fixed = [float(step.gate.params[0]) for step in rzz if step.gate and not step.slots]
            slots = [slot for step in rzz for slot in step.slots]
            angles = np.append(self.gate_angles(values)[:, slots], fixed)
            if (outside := angles[(angles < 0) | (angles > math.pi / 2 + _ROUNDING)]).size:
                raise ValueError(
                    f"A fractional rzz takes angles from 0 to pi/2; got {outside[0]}. Fold the "
                    "angle in the template, or use a profile without fractional gates."
                )

    @cached_property
    def sites(self) -> list[tuple[str, tuple[int, ...]]]:
        """Each distinct instruction, with its qubits."""
        return sorted({(step.name, step.qubits) for step in self.kinds})

    def waits(self, method: str, duration: Durations) -> tuple[list[tuple[int, int, float]], float]:
        """Return each wait as (step that it precedes, qubit, seconds), and the whole's seconds."""
        late, count = method == "alap", len(self.order)
        timed = [
            (s.qubits[0], s.qubits[-1], s.wait or duration(s.name, s.qubits)) for s in self.kinds
        ]
        busy_until, waits = [0.0] * self.circuit.num_qubits, []
        for index in reversed(range(count)) if late else range(count):
            for qubits in self._barriers.get(index + late, [])[:: -1 if late else 1]:
                start = max(busy_until[qubit] for qubit in qubits)
                for qubit in qubits:
                    if start > (free := busy_until[qubit]) + _INSTANT and (late or free):
                        waits.append((index + late, qubit, start - free))
                    busy_until[qubit] = start
            early, other, seconds = timed[self.order[index]]
            if busy_until[early] > busy_until[other]:
                early, other = other, early
            free, start = busy_until[early], busy_until[other]
            if start > free + _INSTANT and (late or free):
                waits.append((index + late, early, start - free))
            busy_until[early] = busy_until[other] = start + seconds
        # A barrier can make a qubit wait before its first gate, where it rests in |0>.
        waits = [wait for wait in waits if wait[0] > self._first_use.get(wait[1], count)]
        return waits[::-1] if late else waits, max(busy_until, default=0.0)

    def scheduled(self, method: str, duration: Durations) -> list[Operation]:
        """Return the steps, with a delay wherever a qubit waits."""
        padded, done = [], 0
        for index, qubit, seconds in self.waits(method, duration)[0]:
            padded += [*self.steps[done:index], Operation("delay", (qubit,), wait=seconds)]
            done = index
        return padded + self.steps[done:]

    def _outline(self) -> None:
        circuit = self.circuit
        known: dict[tuple, int] = {}
        index = {bit: i for bits in (circuit.qubits, circuit.clbits) for i, bit in enumerate(bits)}
        self.kinds: list[Operation] = []
        self.order: list[int] = []
        self.measured: dict[int, int] = {}  # physical qubit: clbit
        self._first_use: dict[int, int] = {}  # qubit: step
        self._barriers: dict[int, list[list[int]]] = {}  # by the step that they precede
        for item in circuit.data:
            if (name := item.name) == "barrier":
                if unread := [index[q] for q in item.qubits if index[q] not in self.measured]:
                    self._barriers.setdefault(len(self.order), []).append(unread)
                continue
            key = name, item.qubits, name == "delay" and (item.params[0], item.operation.unit)
            if (kind := known.get(key)) is None:
                kind = known[key] = len(self.kinds)
                qubits = tuple(index[q] for q in item.qubits)
                for qubit in qubits:
                    self._first_use.setdefault(qubit, len(self.order))
                self.kinds.append(
                    Operation(name, qubits, wait=apply_prefix(*key[2]) if key[2] else 0.0)
                )
            qubits = self.kinds[kind].qubits
            if self.measured and not self.measured.keys().isdisjoint(qubits):
                raise ValueError("A template measures each qubit at most once, as its last step.")
            if name == "measure":
                self.measured[qubits[0]] = index[item.clbits[0]]
            self.order.append(kind)
        if sorted(self.measured.values()) != list(range(self.num_clbits)):
            raise ValueError("A template measures one qubit into each bit of 'meas'.")

    @cached_property
    def _with_gates(self) -> tuple[list[Operation], list[ParameterExpression | float]]:
        """The steps, and the expression in each of their slots."""
        steps: list[Operation] = []
        expressions: list[ParameterExpression | float] = []
        items = (item for item in self.circuit.data if item.name != "barrier")
        for kind, item in zip(self.order, items, strict=True):
            step, first = self.kinds[kind], len(expressions)
            if step.name not in ("measure", "delay"):
                expressions += item.params if item.is_parameterized() else []
                slots = tuple(range(first, len(expressions)))
                step = Operation(step.name, step.qubits, item.operation, slots)
            steps.append(step)
        return steps, expressions

    @cached_property
    def _affine(self) -> tuple[sparse.csr_array, np.ndarray, dict[int, ParameterExpression]]:
        """Slots as `values @ matrix + offset`, and the few that are not linear."""
        row = {parameter: i for i, parameter in enumerate(self.circuit.parameters)}
        expressions = self._with_gates[1]
        matrix = sparse.dok_array((len(row), len(expressions)))
        offset, curved = np.zeros(len(expressions)), {}
        for slot, expression in enumerate(expressions):
            if not isinstance(expression, ParameterExpression):
                offset[slot] = expression
                continue
            slopes = {p: expression.gradient(p) for p in expression.parameters}
            if not all(isinstance(slope, Number) for slope in slopes.values()):
                curved[slot] = expression
                continue
            offset[slot] = expression.bind_all(dict.fromkeys(slopes, 0.0))
            for parameter, slope in slopes.items():
                matrix[row[parameter], slot] = np.real(slope)
        return matrix.tocsr(), offset, curved


def compile_once(
    template: Template, chip: Chip, profile: Profile, layout: tuple[int, ...] | None
) -> Compiled:
    """Transpile a template, unless any device with this chip and profile did so lately."""
    key = (template.key, chip.key, profile, layout)
    compiled = _RECENT.pop(key, None) or Compiled(template, chip, profile, layout)
    _RECENT[key] = _RECENT[(*key[:3], compiled.layout)] = compiled
    while len(_RECENT) > _KEPT:
        _RECENT.popitem(last=False)
    return compiled


def plain_circuit(
    steps: Iterable[Operation], qubits: list[int]
) -> tuple[QuantumCircuit, dict[Parameter, int]]:
    """Rebuild the gates on `qubits` alone, with a bare Parameter for each slot."""
    circuit = QuantumCircuit(len(qubits))
    wire = dict(zip(qubits, circuit.qubits, strict=True))
    slots: dict[Parameter, int] = {}
    for step in steps:
        if (gate := step.gate) is not None:
            if step.slots:
                own = {Parameter(f"s{slot}"): slot for slot in step.slots}
                gate = gate.base_class(*own)
                slots.update(own)
            circuit.append(gate, [wire[q] for q in step.qubits], copy=False)
    return circuit, slots


def _fold_rzz(circuit: QuantumCircuit) -> QuantumCircuit:
    """Bring into range the fixed `rzz` angles that the transpiler's own synthesis chose."""
    fixed = (s.params[0] for s in circuit.data if s.name == "rzz" and not s.is_parameterized())
    if all(0 <= angle <= math.pi / 2 for angle in fixed):
        return circuit
    from qiskit.transpiler import PassManager
    from qiskit.transpiler.passes import RemoveIdentityEquivalent
    from qiskit_ibm_runtime.transpiler.passes import FoldRzzAngle

    folded = PassManager([FoldRzzAngle(), RemoveIdentityEquivalent()]).run(circuit)
    folded._layout = circuit.layout
    return folded
