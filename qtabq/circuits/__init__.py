"""From an ansatz to Qiskit: the lean circuit that devices run, and its shift rules."""

from qtabq.circuits.lean import run_two_qubit_count, two_qubit_count
from qtabq.circuits.program import AnsatzProgram
from qtabq.circuits.shifts import ShiftRule, shift_rule
from qtabq.circuits.template import Program, Template

__all__ = [
    "AnsatzProgram",
    "Program",
    "ShiftRule",
    "Template",
    "run_two_qubit_count",
    "shift_rule",
    "two_qubit_count",
]
