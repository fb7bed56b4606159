"""A user's parameterised circuit as an encoding: storable, and simulated for many rows at once."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter, ParameterVector
from qiskit.exceptions import QiskitError

from qtabq.ansatz.formulas import FUNCTIONS, Formula, Function, evaluate, parse
from qtabq.ansatz.plain import PlainCircuit, standard_gates
from qtabq.ansatz.reading import read_circuit
from qtabq.clustering.encodings.built_in import vectorised
from qtabq.storage import fingerprint, storable
from qtabq.threads import map_chunks

GATES = ("cx", "h", "ry", "rz")
MAX_SIMULATED_QUBITS = 20  # a state is then 16 MiB, and takes about a second
_Printed = tuple[tuple[str, tuple[int, ...], str], ...]
"""Each gate's name, its qubits, and its angle as Qiskit prints it for features x0, x1 and so on."""
_AS_PRINTED = {name.replace("arc", "a"): call for name, call in FUNCTIONS.items()} | {
    "conj": Function(1, operator.pos)
}
_CX, _H, _RY, _RZ = range(len(GATES))
_AMPLITUDES_IN_CACHE = 1 << 13  # 128 KiB, which a core's own cache holds
_AMPLITUDES_PER_CHUNK = 1 << 18
_KEPT_AMPLITUDES = 1 << 25  # 512 MiB


@storable
@dataclass(frozen=True)
class FeatureMap:
    """A circuit of `GATES`, whose parameters are `bandwidth` times a row's features.

    `key` is the same for the same circuit in any process, and names its jobs in a journal.
    """

    plain: PlainCircuit
    key: str
    bandwidth: float = 1.0

    @classmethod
    def of(cls, circuit: QuantumCircuit) -> "FeatureMap":
        """Read a circuit whose parameters, in Qiskit's order, are a row's features."""
        if not isinstance(circuit, QuantumCircuit):
            raise TypeError(
                f"feature_map must be a QuantumCircuit, such as zz_feature_map(4); got {circuit!r}."
            )
        if not circuit.num_parameters:
            raise ValueError("feature_map has no parameters. It needs one for each feature.")
        try:
            lowered = transpile(circuit, basis_gates=list(GATES), optimization_level=0)
        except QiskitError as error:
            raise ValueError(
                f"feature_map cannot be written with standard gates: {error} Decompose it first; "
                "for raw_feature_vector, use encoding='amplitude'."
            ) from error
        if others := sorted(set(lowered.count_ops()) - {*GATES, "barrier", "delay"}):
            raise ValueError(f"feature_map must be unitary, but holds {others}. Remove them.")
        gates = QuantumCircuit(lowered.qubits, global_phase=sum(circuit.parameters))  # keeps all
        for step in lowered.data:
            if step.name in GATES:
                gates.append(step, copy=False)
        return cls(read_circuit(gates), fingerprint([circuit.num_qubits, _printed(gates)])[:16])

    @classmethod
    def from_printed(
        cls, num_qubits: int, num_features: int, gates: _Printed, bandwidth: float
    ) -> "FeatureMap":
        """Read a map as files of format 2 hold it."""
        features = ParameterVector("x", num_features)
        circuit = QuantumCircuit(num_qubits, global_phase=sum(features))
        for name, qubits, text in gates:
            formulas = [parse(text, lambda x: int(x[1:]), _AS_PRINTED)] if text else []
            angles = [evaluate(formula, features, _AS_PRINTED) for formula in formulas]
            circuit.append(standard_gates()[name].base_class(*angles), qubits)
        return cls(cls.of(circuit).plain, fingerprint([num_qubits, gates])[:16], bandwidth)

    @property
    def num_qubits(self) -> int:
        return self.plain.width

    @property
    def num_features(self) -> int:
        return len(self.plain.parameters)

    @cached_property
    def formulas(self) -> tuple[Formula, ...]:
        """The distinct angles that depend on the row."""
        return tuple(dict.fromkeys(self.plain.formulas))

    @property
    def can_simulate(self) -> bool:
        return self.num_qubits <= MAX_SIMULATED_QUBITS

    def angles(self, rows: np.ndarray) -> np.ndarray:
        """Return the value of each of `formulas`, as (rows, formulas)."""
        features = np.ascontiguousarray(self.bandwidth * rows.T)
        angles = np.empty((len(self.formulas), len(rows)))
        with np.errstate(all="ignore"):
            for line, formula in zip(angles, self.formulas, strict=True):
                line[:] = evaluate(formula, features)
        if not np.isfinite(angles).all():
            formula = self.formulas[np.isfinite(angles).all(axis=1).argmin()]
            angle = evaluate(formula, self.plain.qiskit_parameters())
            raise ValueError(
                f"The feature map's angle {angle} is not finite for some rows. It must be "
                "defined for all features from 0 to the bandwidth."
            )
        return angles.T

    def template(self, angles: "ParameterVector | list") -> QuantumCircuit:
        """Return the circuit, with `angles` in the places of `formulas`."""
        given = dict(zip(self.formulas, angles, strict=True))
        circuit = QuantumCircuit(self.num_qubits)
        for gate in self.plain.acting:
            own = [given.get(formula, formula[0]) for formula in gate.angles]
            circuit.append(standard_gates()[gate.name].base_class(*own), gate.qubits)
        return circuit

    def states(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's statevector, up to a phase."""
        if not self.can_simulate:
            raise ValueError(
                f"The feature map has {self.num_qubits} qubits, and at most "
                f"{MAX_SIMULATED_QUBITS} are simulated exactly. Pass a device."
            )
        steps, fixed = self._steps
        angles = np.hstack([self.angles(rows), np.tile(fixed, (len(rows), 1))])
        states = np.empty((len(rows), 2**self.num_qubits), complex)
        _simulate(steps, angles, max(1, _AMPLITUDES_IN_CACHE >> self.num_qubits), states)
        return states

    def overlaps(self, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Return |<centre|row>|, the square root of the fidelity, as (centres, rows)."""
        others = self.states(centres).conj()
        size = max(1, _AMPLITUDES_PER_CHUNK >> self.num_qubits)
        # Not in threads, which would compete with those of the matrix product.
        parts = [rows[start : start + size] for start in range(0, len(rows), size)]
        return np.hstack([np.abs(others @ self.states(part).T) for part in parts])

    def against(self, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return `overlaps` of `rows` with any centres. Their states are kept if they fit."""
        if len(rows) << self.num_qubits > _KEPT_AMPLITUDES:
            return lambda centres: self.overlaps(rows, centres)
        size = max(1, _AMPLITUDES_PER_CHUNK >> self.num_qubits)
        states = np.vstack(map_chunks(lambda part: self.states(rows[part]), len(rows), size))
        return lambda centres: np.abs(self.states(centres).conj() @ states.T)

    @cached_property
    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Each gate's kind, control, target and column of angles; and the fixed angles."""
        columns = {formula: column for column, formula in enumerate(self.formulas)}
        steps = []
        for gate in self.plain.acting:
            (formula,) = gate.angles or [(0.0,)]
            column = columns.setdefault(formula, len(columns))
            steps.append((GATES.index(gate.name), gate.qubits[0], gate.qubits[-1], column))
        return np.array(steps), np.array([f[0] for f in list(columns)[len(self.formulas) :]])


def _printed(circuit: QuantumCircuit) -> _Printed:
    # In two steps, since the user's own parameters may have these very names.
    count = circuit.num_parameters
    circuit = circuit.assign_parameters(ParameterVector("spare", count))
    circuit = circuit.assign_parameters([Parameter(f"x{index}") for index in range(count)])
    return tuple(
        (x.name, tuple(circuit.find_bit(q).index for q in x.qubits), "".join(map(str, x.params)))
        for x in circuit.data
    )


@vectorised
def _simulate(steps: np.ndarray, angles: np.ndarray, lanes: int, out: np.ndarray) -> None:
    """Fill `out` (rows, amplitudes), `lanes` rows at a time so that the inner loops vectorise."""
    size = out.shape[1]
    real, imag = np.empty((size, lanes)), np.empty((size, lanes))
    cos, sin = np.empty(lanes), np.empty(lanes)
    for start in range(0, len(out), lanes):
        count = min(lanes, len(out) - start)
        real[:], imag[:], real[0] = 0.0, 0.0, 1.0
        home = np.arange(size)  # where each amplitude is kept: a CX only swaps these
        for step in range(len(steps)):
            kind, control, target = steps[step, 0], 1 << steps[step, 1], 1 << steps[step, 2]
            for i in range(count if kind >= _RY else 0):
                angle = angles[start + i, steps[step, 3]] * (0.5 if kind == _RY else 1.0)
                cos[i], sin[i] = np.cos(angle), np.sin(angle)
            for pair in range(size // 2):
                low = pair + (pair & -target)
                zero, one = home[low], home[low + target]
                if kind == _CX:
                    if low & control:
                        home[low], home[low + target] = one, zero
                elif kind == _RZ:  # up to a global phase
                    for i in range(count):
                        a, b = real[one, i], imag[one, i]
                        real[one, i] = cos[i] * a - sin[i] * b
                        imag[one, i] = sin[i] * a + cos[i] * b
                elif kind == _RY:
                    for part in (real, imag):
                        for i in range(count):
                            a, b = part[zero, i], part[one, i]
                            part[zero, i] = cos[i] * a - sin[i] * b
                            part[one, i] = sin[i] * a + cos[i] * b
                else:
                    for part in (real, imag):
                        for i in range(count):
                            a, b = part[zero, i], part[one, i]
                            part[zero, i] = (a + b) * np.sqrt(0.5)
                            part[one, i] = (a - b) * np.sqrt(0.5)
        for i in range(count):
            for index in range(size):
                out[start + i, index] = complex(real[home[index], i], imag[home[index], i])
