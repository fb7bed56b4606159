"""What an estimator needs for a user's own circuit in its `ansatz` setting."""

from typing import Any

from qtabq.ansatz.ansatz import Ansatz
from qtabq.ansatz.parts import binary_registers
from qtabq.ansatz.plain import PlainCircuit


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
