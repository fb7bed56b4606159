"""A transpiled template, read once into plain steps whose angles are computed in NumPy."""

import math
from collections import OrderedDict, defaultdict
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
from qtabq.hardware.placement import place
from qtabq.hardware.profiles import Profile

_ROUNDING = 1e-10
_KEPT = 64
_RECENT: "OrderedDict[tuple, Compiled]" = OrderedDict()


class Step(NamedTuple):
    """An instruction on physical qubits. `slots` are the columns of its unbound angles."""

    name: str
    qubits: tuple[int, ...]
    gate: Instruction | None = None
    slots: tuple[int, ...] = ()
    wait: float = 0.0


class Compiled:
    """A template's ISA circuit on one chip."""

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
        self._expressions: list[ParameterExpression | float] = []
        self.steps: list[Step] = []
        self.measured: dict[int, int] = {}  # physical qubit: clbit
        self._read_steps()
        self.duration = self.scheduled("alap", lambda *site: chip.site(*site)[1])[1]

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
        rzz = [step for step in self.steps if step.name == "rzz"] if target.num_qubits else []
        if rzz:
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
        return sorted({(step.name, step.qubits) for step in self.steps})

    def scheduled(
        self, method: str, duration: Callable[[str, tuple[int, ...]], float]
    ) -> tuple[list[Step], float]:
        """Return the steps, with a delay wherever a qubit waits, and the seconds they take."""
        late = method == "alap"
        busy_until: dict[int, float] = defaultdict(float)
        padded = []
        for step in reversed(self.steps) if late else self.steps:
            start = max(busy_until[q] for q in step.qubits)
            for q in step.qubits:
                if start > busy_until[q] + 1e-15 and (late or busy_until[q]):
                    padded.append(Step("delay", (q,), wait=start - busy_until[q]))
                busy_until[q] = start + (step.wait or duration(step.name, step.qubits))
            padded.append(step)
        return padded[::-1] if late else padded, max(busy_until.values(), default=0.0)

    def _read_steps(self) -> None:
        index = {
            bit: i
            for bits in (self.circuit.qubits, self.circuit.clbits)
            for i, bit in enumerate(bits)
        }
        for item in self.circuit.data:
            if item.is_directive():
                continue
            qubits = tuple(index[q] for q in item.qubits)
            if not self.measured.keys().isdisjoint(qubits):
                raise ValueError("A template measures each qubit at most once, as its last step.")
            gate, slots = item.operation, range(0)
            if item.name == "measure":
                self.measured[qubits[0]] = index[item.clbits[0]]
                self.steps.append(Step("measure", qubits))
            elif item.name == "delay":
                self.steps.append(
                    Step("delay", qubits, wait=apply_prefix(gate.duration, gate.unit))
                )
            else:
                if item.is_parameterized():
                    slots = range(len(self._expressions), len(self._expressions) + len(item.params))
                    self._expressions += item.params
                self.steps.append(Step(item.name, qubits, gate, tuple(slots)))
        if sorted(self.measured.values()) != list(range(self.num_clbits)):
            raise ValueError("A template measures one qubit into each bit of 'meas'.")

    @cached_property
    def _affine(self) -> tuple[sparse.csr_array, np.ndarray, dict[int, ParameterExpression]]:
        """Slots as `values @ matrix + offset`, and the few that are not linear."""
        row = {parameter: i for i, parameter in enumerate(self.circuit.parameters)}
        matrix = sparse.dok_array((len(row), len(self._expressions)))
        offset, curved = np.zeros(len(self._expressions)), {}
        for slot, expression in enumerate(self._expressions):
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
    steps: Iterable[Step], qubits: list[int]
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
