"""A transpiled template, read once into plain steps whose angles are computed in NumPy."""

import math
from collections import OrderedDict
from collections.abc import Iterable
from functools import cached_property
from numbers import Number

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterExpression
from qiskit.transpiler import Target
from qiskit.utils import apply_prefix
from scipy import sparse

from qtabq.circuits.template import Template
from qtabq.collector import collector_paused
from qtabq.hardware.compiling.derived import PLACED
from qtabq.hardware.compiling.gate_counts import GateCounts
from qtabq.hardware.compiling.placement import place
from qtabq.hardware.compiling.profiles import Profile
from qtabq.hardware.compiling.schedule import Durations, Operation, Schedule
from qtabq.noise.chip import Chip

_ROUNDING = 1e-10  # the slack that Runtime's own check of rzz angles allows
_KEPT = 96  # compiled circuits; enough for a search's candidates, a study, or a chip's probes
_RECENT: "OrderedDict[tuple, Compiled]" = OrderedDict()


class Compiled:
    """A template's ISA circuit on one chip.

    `kinds` are its distinct steps, without their gates, and `order` has each step's kind. These
    serve counting and pricing, for which a million `steps` would take too long to read.
    """

    @collector_paused()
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
        return self.schedule("alap", lambda *site: self._chip.site(*site)[1]).seconds

    @property
    def steps(self) -> list[Operation]:
        return self._with_gates[0]

    @property
    def is_derived(self) -> bool:
        """Whether it calibrates or folds another circuit, whose noise has been checked."""
        return PLACED in self.circuit.metadata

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
        return sorted({(step.name, step.qubits) for step in self.kinds if step.name != "barrier"})

    def schedule(self, method: str, duration: Durations) -> Schedule:
        return Schedule(self.kinds, self.order, method, duration)

    def _outline(self) -> None:
        circuit = self.circuit
        known: dict[tuple, int] = {}
        index = {bit: i for bits in (circuit.qubits, circuit.clbits) for i, bit in enumerate(bits)}
        self.kinds: list[Operation] = []
        self.measured: dict[int, int] = {}  # physical qubit: clbit
        order = []
        for item in circuit.data:
            name, bits = item.name, item.qubits
            if name == "barrier":  # it holds no qubit back that has been measured
                bits = tuple(bit for bit in bits if index[bit] not in self.measured)
            key = name, bits, name == "delay" and (item.params[0], item.operation.unit)
            if (kind := known.get(key)) is None:
                kind = known[key] = len(self.kinds)
                wait = apply_prefix(*key[2]) if key[2] else 0.0
                self.kinds.append(Operation(name, tuple(index[bit] for bit in bits), wait=wait))
            qubits = self.kinds[kind].qubits
            if self.measured and not self.measured.keys().isdisjoint(qubits):
                raise ValueError("A template measures each qubit at most once, as its last step.")
            if name == "measure":
                self.measured[qubits[0]] = index[item.clbits[0]]
            order.append(kind)
        self.order = np.array(order)
        if sorted(self.measured.values()) != list(range(self.num_clbits)):
            raise ValueError("A template measures one qubit into each bit of 'meas'.")

    @cached_property
    def _with_gates(self) -> tuple[list[Operation], list[ParameterExpression | float]]:
        """The steps, and the expression in each of their slots."""
        steps: list[Operation] = []
        expressions: list[ParameterExpression | float] = []
        for kind, item in zip(self.order.tolist(), self.circuit.data, strict=True):
            step, first = self.kinds[kind], len(expressions)
            if step.name not in ("measure", "delay", "barrier"):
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
    """Transpile a template, unless any device with this chip and these settings did so lately."""
    key = (template.key, chip.key, (profile.layout, profile.routing, profile.optimization), layout)
    compiled = _RECENT.pop(key, None) or Compiled(template, chip, profile, layout)
    _RECENT[key] = compiled
    if not compiled.is_derived:  # two entries each would push a set of probes out of the cache
        _RECENT[(*key[:3], compiled.layout)] = compiled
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
