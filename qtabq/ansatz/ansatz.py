"""The one description of a circuit that the engines, Qiskit and the model file all read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from qtabq.ansatz.parts import Register, Rotation, Routes, binary_registers, layer, parse_registers
from qtabq.ansatz.plain import PlainCircuit
from qtabq.arguments import finite
from qtabq.storage import added, storable

if TYPE_CHECKING:
    from qiskit import QuantumCircuit


MAX_DEPTH = 1000


@storable
@dataclass(frozen=True, init=False, repr=False)
class Ansatz:
    """Registers and the rotations applied to them in order; rotation i takes angle i.

    Qubits are numbered through the registers, and qubit i is Qiskit's qubit i. Outcomes come in
    two forms: *values*, an integer per register, and *bits*, a Boolean per qubit.

    `Ansatz.from_circuit` takes a Qiskit circuit, whose `gates` then stand in for the rotations.

    Parameters
    ----------
    registers : str or iterable of Register
        The registers, or a layout such as "n5,c3": 5 binary qubits, then 3 one-hot ones.
    rotations : iterable of Rotation
        The gates, in the order in which they act.
    routes : Routes, optional
        Where the gates go on one chip. `optimize_for` sets them; the distribution is the same.
    borrows : bool, default False
        Whether the lean circuit may hold shared controls in qubits that are still 0, where that
        saves gates. Grown circuits do; the distribution is the same.
    gates : PlainCircuit, optional
        A Qiskit circuit as plain data. `Ansatz.from_circuit` sets it.

    Attributes
    ----------
    layout : str
        The registers in the notation above.
    num_qubits, num_angles : int
        The qubits of the registers, and the number of rotations or parameters.

    Raises
    ------
    ValueError
        If a rotation lies outside the registers, or could break a one-hot register.

    Examples
    --------
    >>> Ansatz.layered("n6,c4", depth=4).num_angles
    80
    >>> Ansatz("n1,c2", [Rotation.ry(0), Rotation.givens(1, 2, controls=[0])])
    <Ansatz n1,c2: 3 qubits, 2 angles>
    """

    registers: tuple[Register, ...]
    rotations: tuple[Rotation, ...]
    routes: Routes | None = added(None)  # noqa: RUF009
    borrows: bool = added(False)
    gates: PlainCircuit | None = added(None)  # noqa: RUF009

    def __init__(
        self,
        registers: str | Iterable[Register],
        rotations: Iterable[Rotation],
        routes: Routes | None = None,
        *,
        borrows: bool = False,
        gates: PlainCircuit | None = None,
    ) -> None:
        object.__setattr__(self, "borrows", borrows)
        object.__setattr__(self, "gates", gates)
        object.__setattr__(self, "routes", routes)
        object.__setattr__(self, "registers", parse_registers(registers))
        object.__setattr__(self, "rotations", tuple(rotations))
        for rotation in self.rotations:
            self._check(rotation)
        if routes is not None:
            routes.check(self.num_qubits, self.rotations)
        if gates is not None and self.rotations:
            raise ValueError("An ansatz has rotations or gates, and not both.")
        if gates is not None and len(gates.measured) != self.num_qubits:
            raise ValueError(
                f"The registers {self.layout} have {self.num_qubits} qubits, but the circuit "
                f"measures {len(gates.measured)}."
            )

    @classmethod
    def from_circuit(
        cls, circuit: "QuantumCircuit", registers: str | Iterable[Register] | None = None
    ) -> "Ansatz":
        """Take a parameterised Qiskit circuit. Angle i is ``circuit.parameters[i]``.

        Parameters
        ----------
        circuit : qiskit.QuantumCircuit
            It starts in all zeros. If it ends in measurements, the registers lie on the measured
            qubits in the order of their classical bits. Otherwise they lie on all its qubits.
        registers : str or iterable of Register, optional
            How the bits are read, such as "n6,c4". By default they are one binary register.

        Returns
        -------
        Ansatz

        Raises
        ------
        ValueError
            If the circuit has no parameters, or is not unitary up to its final measurements.

        Examples
        --------
        >>> from qiskit.circuit.library import efficient_su2
        >>> Ansatz.from_circuit(efficient_su2(4, reps=1))
        <Ansatz n4: 4 qubits, 16 angles>
        """
        from qtabq.ansatz.reading import read_circuit

        gates = read_circuit(circuit)
        if registers is None:
            registers = binary_registers(len(gates.measured))
        return cls(registers, (), gates=gates)

    @classmethod
    def layered(
        cls, registers: str | Iterable[Register], depth: int = 1, *, wiring: str = "star"
    ) -> "Ansatz":
        """Build the layered circuit of the TabularQGAN paper.

        Parameters
        ----------
        registers : str or iterable of Register
            Binary registers, which are wired as one, followed by one-hot ones.
        depth : int, default 1
            The number of layers.
        wiring : {"star", "chain"}, default "star"
            The star fits better. The chain needs no SWAP on a line of qubits.

        Returns
        -------
        Ansatz
        """
        if not isinstance(depth, Integral) or not 1 <= depth <= MAX_DEPTH:
            raise ValueError(f"depth must be a whole number from 1 to {MAX_DEPTH}; got {depth!r}.")
        parsed = parse_registers(registers)
        return cls(parsed, layer(parsed, wiring) * depth)

    def __repr__(self) -> str:
        return f"<Ansatz {self.layout}: {self.num_qubits} qubits, {self.num_angles} angles>"

    @property
    def layout(self) -> str:
        return ",".join(map(str, self.registers))

    @property
    def num_qubits(self) -> int:
        return len(self.register_of)

    @property
    def num_angles(self) -> int:
        return len(self.gates.parameters if self.gates else self.rotations)

    @property
    def num_gates(self) -> int:
        """The paper's count (Eq. 11): the rotations and one X per one-hot register."""
        if self.gates:
            return len(self.gates.acting)
        return self.num_angles + sum(register.one_hot for register in self.registers)

    @property
    def shape(self) -> tuple[int, ...]:
        """How many values each register has."""
        return tuple(register.num_states for register in self.registers)

    @cached_property
    def spans(self) -> tuple[range, ...]:
        """The qubits of each register."""
        stops = accumulate(register.size for register in self.registers)
        return tuple(range(s - r.size, s) for r, s in zip(self.registers, stops, strict=True))

    @cached_property
    def register_of(self) -> tuple[int, ...]:
        """The index of each qubit's register."""
        return tuple(index for index, span in enumerate(self.spans) for _ in span)

    @property
    def entangles(self) -> bool:
        """Whether any gate acts on several qubits."""
        return any(len(g.qubits) > 1 for g in (self.gates.acting if self.gates else self.rotations))

    @cached_property
    def links(self) -> tuple[frozenset[int], ...]:
        """For each register: itself and those that control it. Any may, in a Qiskit circuit."""
        every = range(len(self.registers))
        linked = [set(every) if self.gates else {register} for register in every]
        for rotation in self.rotations:
            own = linked[self.register_of[rotation.targets[0]]]
            own.update(self.register_of[qubit] for qubit, _ in rotation.controls)
        return tuple(map(frozenset, linked))

    def circuit(self, angles: ArrayLike | None = None, *, measure: bool = True) -> "QuantumCircuit":
        """Return the logical circuit: one Qiskit gate per rotation, or the user's own gates.

        Parameters
        ----------
        angles : array-like of shape (num_angles,), optional
            Without them, angle i is ``circuit.parameters[i]``.
        measure : bool, default True
            Whether to measure qubit i into bit i of the classical register ``meas``.

        Returns
        -------
        qiskit.QuantumCircuit

        Examples
        --------
        >>> dict(Ansatz.layered("n1,c2").circuit(measure=False).count_ops())
        {'x': 1, 'ry': 1, 'givens': 1, 'c1_givens': 1}
        """
        from qtabq.ansatz.logical import logical_circuit

        vector = None if angles is None else self.check_angles(angles)
        return logical_circuit(
            self.registers, self.gates or self.rotations, vector, measure=measure
        )

    def check_angles(self, angles: ArrayLike | Mapping[Any, Any]) -> np.ndarray:
        """Return `angles` as a float vector, or say why they do not fit this ansatz."""
        if isinstance(angles, Mapping):
            angles = in_order(angles, self.circuit(measure=False).parameters)
        vector = np.ascontiguousarray(angles, dtype=float)
        if vector.shape != (self.num_angles,):
            raise ValueError(f"Expected {self.num_angles} angles; got shape {vector.shape}.")
        return finite("Angles", vector)

    def to_bits(self, values: np.ndarray) -> np.ndarray:
        """Turn values (rows, registers) into bits (rows, qubits)."""
        bits = np.empty((len(values), self.num_qubits), dtype=bool)
        for register, span, value in zip(self.registers, self.spans, values.T, strict=True):
            bits[:, span.start : span.stop] = register.bits(value).T
        return bits

    def to_values(self, bits: np.ndarray) -> np.ndarray:
        """Turn bits (rows, qubits) into values; a one-hot register without a single 1 gives -1."""
        values = np.empty((len(bits), len(self.registers)), dtype=np.int64)
        for index, (register, span) in enumerate(zip(self.registers, self.spans, strict=True)):
            own = bits[:, span.start : span.stop]
            if register.one_hot:
                values[:, index] = np.where(own.sum(axis=1) == 1, own.argmax(axis=1), -1)
            else:
                values[:, index] = own @ (1 << np.arange(register.size)[::-1])
        return values

    def _check(self, rotation: Rotation) -> None:
        if not all(0 <= qubit < self.num_qubits for qubit in rotation.qubits):
            raise ValueError(f"{rotation} is outside qubits 0 to {self.num_qubits - 1}.")
        homes = {self.register_of[qubit] for qubit in rotation.targets}
        one_hot = any(self.registers[home].one_hot for home in homes)
        if rotation.kind != "givens":
            if one_hot:
                raise ValueError(f"{rotation} would break a one-hot register; use givens there.")
        elif not one_hot or len(homes) > 1:
            raise ValueError(f"{rotation} must act inside one one-hot register of {self.layout}.")
        elif any(self.register_of[qubit] in homes for qubit, _ in rotation.controls):
            raise ValueError(f"{rotation} cannot be controlled from its own one-hot register.")


def is_own_ansatz(value: object) -> bool:
    """Say whether a setting is an `Ansatz` or a `QuantumCircuit`."""
    return isinstance(value, Ansatz) or _is_circuit(value)


def as_ansatz(value: Any) -> Any:
    """Return a circuit as an `Ansatz`, and anything else as it is."""
    return Ansatz.from_circuit(value) if _is_circuit(value) else value


def stored_ansatz(value: Any) -> Any:
    """Return a circuit as plain data, and anything else as it is."""
    return Ansatz.from_circuit(value).gates if _is_circuit(value) else value


def restored_ansatz(value: Any) -> Any:
    """Invert `stored_ansatz`."""
    if not isinstance(value, PlainCircuit):
        return value
    if value.measured == tuple(range(value.width)):
        return value.circuit()
    return Ansatz(binary_registers(len(value.measured)), (), gates=value).circuit()


def _is_circuit(value: object) -> bool:
    if isinstance(value, str | Ansatz | None):  # the usual settings, for which Qiskit is not loaded
        return False
    from qiskit import QuantumCircuit

    return isinstance(value, QuantumCircuit)


def in_order(angles: Mapping[Any, Any], parameters: Iterable[Any]) -> list[Any]:
    """Return the value of each of `parameters`. A key is a Parameter, a vector of them or a name.

    Parameters match by name, because a model keeps the names and not the user's objects.
    """
    names, found = dict.fromkeys(map(str, parameters)), {}
    for key, value in angles.items():
        members, values = getattr(key, "params", [key]), np.ravel(value)
        if len(values) != len(members):
            raise ValueError(f"Expected {len(members)} angle(s) for {key}; got {len(values)}.")
        for name, own in zip(map(str, members), values, strict=True):
            if name not in names:
                raise ValueError(
                    f"The circuit has no parameter {name!r}. Its {len(names)} parameters begin "
                    f"with {list(names)[:3]}."
                )
            if name in found:
                raise ValueError(f"The angles give the parameter {name!r} twice.")
            found[name] = own
    if missing := [name for name in names if name not in found]:
        raise ValueError(
            f"The angles have no value for {missing[0]!r}. Give all {len(names)} parameters one."
        )
    return [found[name] for name in names]
