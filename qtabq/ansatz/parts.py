"""What an ansatz is made of: registers, rotations, routes on a chip, and the paper's layer."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

import numpy as np

from qtabq.storage import storable

Control = tuple[int, int]
"""A qubit, and the value (0 or 1) it must have for the rotation to act."""
Controls = Mapping[int, int] | Iterable[int | Control]

MAX_BINARY_QUBITS = 62  # a register's value is one int64
NARROW_BITS = 24
"""A circuit with more outcomes than 2 to this power is *wide*, and is laid out and trained as such.

Checkpoints and job journals of narrower circuits rely on the layout and the start that those have.
"""
_TARGET_COUNTS = {"ry": 1, "yy": 2, "givens": 2}


@storable
@dataclass(frozen=True)
class Register:
    """Neighbouring qubits that hold one value.

    Parameters
    ----------
    size : int
        The number of qubits.
    one_hot : bool, default False
        A binary register holds 0 to ``2**size - 1``, most significant bit first, and starts at
        0. A one-hot register holds the position of its single 1, and starts at position 0.
    labels : tuple of str, default ()
        A name for each qubit, shown in drawings.

    Attributes
    ----------
    num_states : int
        How many values the register can hold.

    Examples
    --------
    >>> Register(3).num_states, Register(3, one_hot=True).num_states
    (8, 3)
    """

    size: int
    one_hot: bool = False
    labels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.size < 1 + self.one_hot:
            raise ValueError(
                f"A binary register needs 1 qubit or more and a one-hot register 2; got {self}."
            )
        if not self.one_hot and self.size > MAX_BINARY_QUBITS:
            raise ValueError(
                f"A binary register has at most {MAX_BINARY_QUBITS} qubits; got {self}. Split it."
            )
        if len(self.labels) not in (0, self.size):
            raise ValueError(f"Register {self} needs {self.size} labels; got {self.labels}.")

    def __str__(self) -> str:
        return f"{'c' if self.one_hot else 'n'}{self.size}"

    @property
    def num_states(self) -> int:
        return self.size if self.one_hot else 1 << self.size

    def bits(self, values: np.ndarray) -> np.ndarray:
        """Return the Booleans (qubits, rows) that hold `values`."""
        places = np.arange(self.size)[:, None]
        return values == places if self.one_hot else values & 1 << places[::-1] != 0


def parse_registers(layout: str | Iterable[Register]) -> tuple[Register, ...]:
    """Read the paper's notation: ``"n5,c3"`` is 5 binary qubits, then 3 one-hot ones."""
    if not isinstance(layout, str):
        return tuple(layout)
    registers = []
    for part in layout.strip("[] ").lower().split(","):
        match = re.fullmatch(r"\s*([nc])(\d+)\s*", part)
        if not match:
            raise ValueError(f"Cannot read {part!r} in layout {layout!r}; write it like 'n5,c3'.")
        registers.append(Register(int(match[2]), one_hot=match[1] == "c"))
    return tuple(registers)


def binary_registers(num_qubits: int) -> list[Register]:
    """Return the fewest binary registers that have so many qubits."""
    starts = range(0, num_qubits, MAX_BINARY_QUBITS)
    return [Register(min(num_qubits - start, MAX_BINARY_QUBITS)) for start in starts]


def excited_qubits(registers: Sequence[Register]) -> list[int]:
    """Return the qubits that start as 1: the first of each one-hot register."""
    stops = accumulate(register.size for register in registers)
    return [stop - r.size for r, stop in zip(registers, stops, strict=True) if r.one_hot]


@storable
@dataclass(frozen=True)
class Rotation:
    """One gate with one angle t, acting where all its controls hold.

    Build one with `Rotation.ry`, `Rotation.yy` or `Rotation.givens`. Those take `controls` as a
    list of qubits that must be 1, or as ``{qubit: value}``.

    Parameters
    ----------
    kind : {"ry", "yy", "givens"}
        "ry" is exp(-i t Y / 2) on a binary qubit. "yy" is exp(-i t YY / 2), or IsingYY, on two
        binary qubits. "givens" acts on qubits (a, b) of one one-hot register, and takes "1 at a"
        to cos(t/2) "1 at a" + sin(t/2) "1 at b".
    targets : tuple of int
        The qubits that it rotates.
    controls : tuple of (int, int), default ()
        Pairs of a qubit and the value, 0 or 1, that it must have.

    Examples
    --------
    >>> Rotation.ry(2, controls={0: 1, 1: 0}).controls
    ((0, 1), (1, 0))
    """

    kind: str
    targets: tuple[int, ...]
    controls: tuple[Control, ...] = ()

    def __post_init__(self) -> None:
        if _TARGET_COUNTS.get(self.kind) != len(self.targets):
            raise ValueError(f"Expected ry on one qubit, or yy or givens on two; got {self}.")
        if len(set(self.qubits)) != len(self.qubits):
            raise ValueError(f"{self} uses a qubit twice.")
        if any(value not in (0, 1) for _, value in self.controls):
            raise ValueError(f"Control values are 0 or 1; got {self}.")

    @property
    def qubits(self) -> tuple[int, ...]:
        """The control qubits, then the targets."""
        return (*(qubit for qubit, _ in self.controls), *self.targets)

    @classmethod
    def ry(cls, target: int, *, controls: Controls = ()) -> "Rotation":
        """Return an RY rotation of a binary qubit."""
        return cls("ry", (target,), _as_pairs(controls))

    @classmethod
    def yy(cls, first: int, second: int, *, controls: Controls = ()) -> "Rotation":
        """Return an IsingYY rotation of two binary qubits."""
        return cls("yy", (first, second), _as_pairs(controls))

    @classmethod
    def givens(cls, source: int, destination: int, *, controls: Controls = ()) -> "Rotation":
        """Return a Givens rotation between two qubits of a one-hot register."""
        return cls("givens", (source, destination), _as_pairs(controls))


def _as_pairs(controls: Controls) -> tuple[Control, ...]:
    items = controls.items() if isinstance(controls, Mapping) else controls
    pairs = (item if isinstance(item, tuple) else (item, 1) for item in items)
    return tuple(sorted((int(qubit), int(value)) for qubit, value in pairs))


@storable
@dataclass(frozen=True)
class Routes:
    """The physical qubits of a grown circuit, and the walk of each qubit past its controls.

    Attributes
    ----------
    backend : str
        The chip that the circuit was grown on.
    layout : tuple of int
        The physical qubit where each qubit starts. After the ansatz's own qubits come any spare
        ones, which walks pass through and which are not measured.
    walks : tuple of tuple of (int, bool)
        The steps of each of the ansatz's qubits, taken when it is rotated. A step names the
        qubit that shares a CZ with it, and says whether the two then change places.
    """

    backend: str
    layout: tuple[int, ...]
    walks: tuple[tuple[tuple[int, bool], ...], ...]

    def check(self, num_qubits: int, rotations: Sequence[Rotation]) -> None:
        """Raise unless every qubit has one walk, and one stretch of RY rotations to make on it."""
        runs = sorted(key for key, _ in groupby(rotations, lambda r: (r.targets, r.kind)))
        one_each = runs == [((qubit,), "ry") for qubit in range(num_qubits)]
        if not one_each or not len(self.walks) == num_qubits <= len(self.layout):
            raise ValueError(
                "These routes were planned for other rotations. Build the Ansatz without routes."
            )


WIRINGS = ("star", "chain")


def layer(registers: tuple[Register, ...], wiring: str) -> list[Rotation]:
    """Return a layer's rotations: 3n - 2 for n binary qubits, and c for c one-hot ones.

    A one-hot register that comes first has nothing to be controlled by, and gets c - 1.
    """
    if wiring not in WIRINGS:
        raise ValueError(f"wiring must be one of {WIRINGS}; got {wiring!r}.")
    sizes = [register.size for register in registers if register.one_hot]
    if any(not register.one_hot for register in registers[len(registers) - len(sizes) :]):
        raise ValueError(
            "In the layered ansatz the binary registers come first; got "
            f"{','.join(map(str, registers))}. Put them in front, as in 'n7,c3'."
        )
    previous = range(sum(register.size for register in registers if not register.one_hot))
    rotations = [Rotation.ry(qubit) for qubit in previous]
    rotations += [Rotation.yy(*pair) for pair in pairwise(previous)]
    rotations += [Rotation.ry(low, controls=[high]) for high, low in pairwise(previous)]
    for size in sizes:
        qubits = range(previous.stop, previous.stop + size)
        pairs = pairwise(qubits) if wiring == "chain" else ((qubits[0], q) for q in qubits[1:])
        rotations += [Rotation.givens(*pair) for pair in pairs]
        if previous:
            control = previous[-1 if wiring == "chain" else 0]
            rotations.append(Rotation.givens(*qubits[:2], controls=[control]))
        previous = qubits
    return rotations
