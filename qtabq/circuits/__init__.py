"""From an ansatz to Qiskit: the readable circuit, the lean one that runs, and shift rules."""

from qtabq.circuits.lean import run_two_qubit_count, two_qubit_count
from qtabq.circuits.logical import logical_circuit
from qtabq.circuits.program import AnsatzProgram
from qtabq.circuits.shifts import ShiftRule, shift_rule
from qtabq.circuits.template import Program, Template

__all__ = [
    "AnsatzProgram",
    "Program",
    "ShiftRule",
    "Template",
    "logical_circuit",
    "run_two_qubit_count",
    "shift_rule",
    "two_qubit_count",
]
