"""The user's bounds on a circuit's size."""

from dataclasses import dataclass

from qtabq.ansatz import Ansatz
from qtabq.arguments import whole_number


@dataclass(frozen=True)
class Bounds:
    """None is no bound. Gates are counted before routing."""

    max_qubits: int | None = None
    max_two_qubit_gates: int | None = None

    def __post_init__(self) -> None:
        for name, least in (("max_qubits", 1), ("max_two_qubit_gates", 0)):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), least)

    def excess(self, ansatz: Ansatz) -> str | None:
        """Name the bound that `ansatz` is over, if any."""
        width = ansatz.gates.width if ansatz.gates else ansatz.num_qubits
        if self.max_qubits is not None and width > self.max_qubits:
            return f"max_qubits={width}; got {self.max_qubits}"
        if self.max_two_qubit_gates is not None:
            from qtabq.circuits import two_qubit_count

            if (gates := two_qubit_count(ansatz)) > self.max_two_qubit_gates:
                return f"max_two_qubit_gates={gates}; got {self.max_two_qubit_gates}"
        return None

    def check(self, ansatz: Ansatz) -> None:
        if excess := self.excess(ansatz):
            raise ValueError(
                f"This circuit needs {excess}. Lower the depth or the bits, or use "
                "ansatz='grown', which adapts to its bounds."
            )
