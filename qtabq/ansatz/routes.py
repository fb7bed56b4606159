"""Where a circuit that was grown on a chip puts its gates."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from qtabq.ansatz.parts import Rotation
from qtabq.storage import storable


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
