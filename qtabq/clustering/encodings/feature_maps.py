"""A user's parameterised circuit as an encoding: storable, and simulated for many rows at once."""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter, ParameterVector
from qiskit.exceptions import QiskitError

from qtabq.clustering.encodings.built_in import vectorised
from qtabq.storage import fingerprint, storable
from qtabq.threads import map_chunks

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}
# Each has one name as a NumPy function and as a method of Qiskit's expressions.
_FUNCTIONS = {name: name for name in ("sin", "cos", "tan", "exp", "log", "sign", "abs")} | {
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "conj": "conjugate",
}


GATES = ("cx", "h", "ry", "rz")
MAX_SIMULATED_QUBITS = 20  # a state is then 16 MiB, and takes about a second
_CX, _H, _RY, _RZ = range(len(GATES))
_AMPLITUDES_IN_CACHE = 1 << 13  # 128 KiB, which a core's own cache holds
_AMPLITUDES_PER_CHUNK = 1 << 18
_KEPT_AMPLITUDES = 1 << 25  # 512 MiB


def evaluate_formula(formula: str, features: Any) -> Any:
    """Return the value of `formula`, where x0 is ``features[0]``: an array, or a Parameter.

    >>> evaluate_formula("2*(1 - x0)*x1", np.array([[0.0, 0.5], [1.0, 3.0]]))
    array([2., 3.])
    """

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number) | float(number)):
                return float(number)
            case ast.Name(name) if name[0] == "x" and name[1:].isdecimal():
                return features[int(name[1:])]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name(name), [argument]) if name in _FUNCTIONS:
                inner, function = value(argument), _FUNCTIONS[name]
                method = getattr(inner, function, None)
                return method() if method else getattr(np, function)(inner)
        raise ValueError(f"Cannot evaluate {ast.unparse(node)!r} in the angle {formula!r}.")

    return value(_parsed(formula))


@lru_cache(maxsize=4096)
def _parsed(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


@storable
@dataclass(frozen=True)
class FeatureMap:
    """A circuit of `GATES`, each with its qubits and its angle as a formula of x0, x1 and so on.

    The formulas are evaluated at `bandwidth` times a row's features.
    """

    num_qubits: int
    num_features: int
    gates: tuple[tuple[str, tuple[int, ...], str], ...]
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
            plain = transpile(circuit, basis_gates=list(GATES), optimization_level=0)
        except QiskitError as error:
            raise ValueError(
                f"feature_map cannot be written with standard gates: {error} Decompose it first; "
                "for raw_feature_vector, use encoding='amplitude'."
            ) from error
        if others := sorted(set(plain.count_ops()) - {*GATES, "barrier", "delay"}):
            raise ValueError(f"feature_map must be unitary, but holds {others}. Remove them.")
        symbols = {old: Parameter(f"x{i}") for i, old in enumerate(circuit.parameters)}
        # In two steps, since the user's own parameters may have these very names.
        spare = dict(zip(symbols, ParameterVector("spare", len(symbols)), strict=True))
        plain = plain.assign_parameters(spare, strict=False)
        plain = plain.assign_parameters({spare[p]: symbols[p] for p in spare}, strict=False)
        gates = tuple(
            (
                step.name,
                tuple(plain.find_bit(qubit).index for qubit in step.qubits),
                str(step.params[0]) if step.params else "",
            )
            for step in plain.data
            if step.name in GATES
        )
        return cls(circuit.num_qubits, circuit.num_parameters, gates)

    @cached_property
    def formulas(self) -> tuple[str, ...]:
        """The distinct angles that depend on the row."""
        return tuple(dict.fromkeys(f for *_, f in self.gates if "x" in f))

    @property
    def key(self) -> str:
        """Equal for maps whose `template` is the same, in any process."""
        return fingerprint([self.num_qubits, self.gates])[:16]

    @property
    def can_simulate(self) -> bool:
        return self.num_qubits <= MAX_SIMULATED_QUBITS

    def angles(self, rows: np.ndarray) -> np.ndarray:
        """Return the value of each of `formulas`, as (rows, formulas)."""
        features = np.ascontiguousarray(self.bandwidth * rows.T)
        angles = np.empty((len(self.formulas), len(rows)))
        with np.errstate(all="ignore"):
            for line, formula in zip(angles, self.formulas, strict=True):
                line[:] = evaluate_formula(formula, features)
        if not np.isfinite(angles).all():
            formula = self.formulas[np.isfinite(angles).all(axis=1).argmin()]
            raise ValueError(
                f"The feature map's angle {formula} is not finite for some rows. It must be "
                "defined for all features from 0 to the bandwidth."
            )
        return angles.T

    def template(self, angles: "ParameterVector | list") -> QuantumCircuit:
        """Return the circuit, with `angles` in the places of `formulas`."""
        given = dict(zip(self.formulas, angles, strict=True))
        circuit = QuantumCircuit(self.num_qubits)
        for name, qubits, formula in self.gates:
            angle = [given[formula] if formula in given else float(formula)] if formula else []
            getattr(circuit, GATES[GATES.index(name)])(*angle, *qubits)
        return circuit

    def circuit(self) -> QuantumCircuit:
        """Return a circuit equal, up to a phase, to the one that was read."""
        features = ParameterVector("x", self.num_features)
        circuit = self.template([evaluate_formula(f, features) for f in self.formulas])
        # A feature that turns no gate is still a parameter.
        circuit.global_phase = sum(x for x in features if x not in circuit.parameters)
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
        for *_, formula in self.gates:
            columns.setdefault(formula, len(columns))
        steps = np.array([(GATES.index(g), q[0], q[-1], columns[f]) for g, q, f in self.gates], int)
        steps = steps.reshape(-1, 4)
        if not np.isin(steps[:, 1:3], range(self.num_qubits)).all():  # only in a damaged file
            raise ValueError(f"The feature map has a gate outside its {self.num_qubits} qubits.")
        return steps, np.array([float(f or 0) for f in list(columns)[len(self.formulas) :]])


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
